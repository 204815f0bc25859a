//! IEC 60870-5-104: the APCI, and the ASDUs that it takes from IEC 60870-5-101.

mod apci;
mod asdu;
pub mod codes;
mod display;
mod elements;
mod header;
mod layout;
mod operation;
mod parser;
mod roles;
mod time_tag;
mod transaction;
mod write_response;

pub use elements::iter_quality_names;
pub use header::{ControlFunction, Frame, Iec104Header, ReportStatus};
pub use layout::get_point_type;
pub use operation::SELECT_SUBFUNCTION;
pub(super) use parser::Iec104Parser as Parser;

use super::ProtocolMetadata;
use crate::event::PointType;
use codes::type_id::{C_CI_NA_1, C_IC_NA_1, C_RD_NA_1};

/// The common address of a broadcast. It is also the unit of S and U frames, which concern every station of a
/// connection.
pub const GLOBAL_ADDRESS: u16 = 0xFFFF;

pub(super) const METADATA: ProtocolMetadata = ProtocolMetadata {
    name: "IEC 104",
    default_port: 2404,
    tls_port: 19_998,
    unit_label: "station",
    device_label: "station",
    object_label: "qualifier",
    point_types: &[
        PointType::BinaryInput,
        PointType::DoubleBitInput,
        PointType::BinaryOutput,
        PointType::AnalogInput,
        PointType::AnalogOutput,
        PointType::Counter,
        PointType::Deadband,
        PointType::InformationObject,
    ],
    max_address: asdu::MAX_OBJECT_ADDRESS,
    has_object_groups: false,
    zero_count_means_all: false,
    reports_by_exception: true,
    reports_outputs: false,
    streams_events: true,
    global_unit: Some(GLOBAL_ADDRESS),
    max_frame_length: apci::MAX_FRAME_LENGTH,
    read_functions: &[C_IC_NA_1, C_CI_NA_1, C_RD_NA_1],
    write_functions: &operation::WRITE_TYPES,
    select_functions: &[],
    tunnel_functions: &[],
    find_subfunction: operation::find_subfunction,
    get_function_name: codes::get_type_name,
    get_object_name: |_| None,
    get_state_name: codes::get_state_name,
};
