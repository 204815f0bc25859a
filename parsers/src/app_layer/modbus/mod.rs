//! Modbus, in MBAP, RTU and ASCII framing.

mod ascii;
pub mod codes;
mod direction;
mod display;
mod echo;
mod enron;
mod header;
mod length;
mod mbap;
mod operation;
mod parser;
mod partial;
mod pdu;
mod rtu;
mod transaction;
mod umas;
mod write_response;

pub use header::ModbusHeader;
pub(super) use parser::ModbusParser as Parser;

use super::ProtocolMetadata;
use crate::event::PointType;

pub(super) const METADATA: ProtocolMetadata = ProtocolMetadata {
    name: "Modbus",
    default_port: 502,
    tls_port: 802,
    unit_label: "unit",
    device_label: "server",
    object_label: "subfunction",
    point_types: &[PointType::Coil, PointType::DiscreteInput, PointType::HoldingRegister, PointType::InputRegister],
    max_address: u16::MAX as u32,
    has_object_groups: false,
    zero_count_means_all: false,
    reports_by_exception: false,
    reports_outputs: true,
    streams_events: false,
    global_unit: None,
    max_frame_length: if mbap::MAX_FRAME_LENGTH > ascii::MAX_FRAME_LENGTH {
        mbap::MAX_FRAME_LENGTH
    } else {
        ascii::MAX_FRAME_LENGTH
    },
    read_functions: &operation::READ_FUNCTIONS,
    write_functions: &operation::WRITE_FUNCTIONS,
    select_functions: &[],
    tunnel_functions: &[codes::function::UMAS],
    find_subfunction: operation::find_subfunction,
    get_function_name: codes::get_function_name,
    get_object_name: codes::get_diagnostic_name,
    get_state_name: |_, _| None,
};
