//! DNP3 (IEEE 1815): its link layer, transport function and application layer.

pub mod codes;
mod display;
mod header;
mod link;
mod object_layout;
mod objects;
mod operation;
mod parser;
mod transaction;
mod transport;
mod values;
mod write_response;

pub use header::{Dnp3Header, Iin};
pub(super) use parser::Dnp3Parser as Parser;
pub(super) use transport::FragmentAssembler;

use super::ProtocolMetadata;
use crate::event::{Point, PointType};

pub(super) const METADATA: ProtocolMetadata = ProtocolMetadata {
    name: "DNP3",
    default_port: 20_000,
    tls_port: 19_999,
    unit_label: "outstation",
    device_label: "outstation",
    object_label: "group",
    point_types: &[
        PointType::BinaryInput,
        PointType::DoubleBitInput,
        PointType::BinaryOutput,
        PointType::AnalogInput,
        PointType::AnalogOutput,
        PointType::Counter,
        PointType::FrozenCounter,
        PointType::FrozenAnalog,
        PointType::Deadband,
    ],
    max_address: Point::NO_ADDRESS - 1,
    has_object_groups: true,
    zero_count_means_all: true,
    reports_by_exception: true,
    reports_outputs: true,
    streams_events: false,
    global_unit: None,
    max_frame_length: link::MAX_FRAME_LENGTH,
    read_functions: &[codes::function::READ],
    write_functions: &operation::OPERATE_FUNCTIONS,
    select_functions: &[codes::function::SELECT],
    tunnel_functions: &[],
    find_subfunction: |_, _| None,
    get_function_name: codes::get_function_name,
    get_object_name: codes::get_group_name,
    get_state_name: |_, _| None,
};
