//! Maps Modbus function and exception codes to their protocol-neutral meaning.

use super::codes::function::*;
use super::codes::{MEI_CANOPEN, MEI_DEVICE_IDENTIFICATION, diagnostic, exception, get_exception_name};
use super::{ModbusHeader, umas};
use crate::app_layer::semantics::MessageSemantics;
use crate::app_layer::{EventBatch, Message, Subfunction};
use crate::event::{DeviceCommand, MessageAttribute, Operation, RequestOutcome};

/// The functions whose response is a byte count followed by point values.
pub const READ_FUNCTIONS: [u8; 5] =
    [READ_COILS, READ_DISCRETE_INPUTS, READ_HOLDING_REGISTERS, READ_INPUT_REGISTERS, READ_WRITE_MULTIPLE_REGISTERS];
pub const WRITE_FUNCTIONS: [u8; 6] = [
    WRITE_SINGLE_COIL,
    WRITE_SINGLE_REGISTER,
    WRITE_MULTIPLE_COILS,
    WRITE_MULTIPLE_REGISTERS,
    MASK_WRITE_REGISTER,
    READ_WRITE_MULTIPLE_REGISTERS,
];

/// Returns `None` if the diagnostics subfunction `code` changes nothing.
pub fn find_diagnostic_command(code: u16) -> Option<DeviceCommand> {
    match code {
        diagnostic::RESTART_COMMUNICATIONS => Some(DeviceCommand::Restart),
        diagnostic::FORCE_LISTEN_ONLY => Some(DeviceCommand::StopApplication),
        diagnostic::CLEAR_COUNTERS => Some(DeviceCommand::InitializeData),
        diagnostic::CHANGE_ASCII_DELIMITER | diagnostic::CLEAR_OVERRUN_COUNTER => Some(DeviceCommand::SettingsChange),
        _ => None,
    }
}

/// Implements `Protocol::find_subfunction`.
pub fn find_subfunction(function: u8, code: u16) -> Option<Subfunction> {
    match function {
        UMAS => umas::find_subfunction(code),
        ENCAPSULATED_INTERFACE => match u8::try_from(code) {
            Ok(MEI_DEVICE_IDENTIFICATION) => None,
            // Its content is not decoded, so a read cannot be told from a write.
            Ok(MEI_CANOPEN) => Some(Subfunction { name: "canopen general reference", operation: Operation::Write }),
            _ => Some(Subfunction { name: "encapsulated interface transport", operation: Operation::Read }),
        },
        _ => None,
    }
}

impl MessageSemantics for ModbusHeader {
    #[inline]
    fn classify_request(&self, function: u8, _request: &Message, _batch: &EventBatch) -> Operation {
        let classify_subfunction = |default| {
            self.subfunction.and_then(|code| find_subfunction(function, code)).map_or(default, |found| found.operation)
        };
        match function {
            _ if WRITE_FUNCTIONS.contains(&function) => Operation::Write,
            DIAGNOSTICS => {
                self.subfunction.and_then(find_diagnostic_command).map_or(Operation::Identify, Operation::Command)
            }
            READ_EXCEPTION_STATUS | GET_COMM_EVENT_COUNTER | GET_COMM_EVENT_LOG | REPORT_SERVER_ID => {
                Operation::Identify
            }
            ENCAPSULATED_INTERFACE => classify_subfunction(Operation::Identify),
            // An unknown subfunction may change the program.
            UMAS => classify_subfunction(Operation::Command(DeviceCommand::FileTransfer)),
            WRITE_FILE_RECORD => Operation::Command(DeviceCommand::FileTransfer),
            _ if VENDOR_PROGRAM_TRANSFER.contains(&function) => Operation::Command(DeviceCommand::FileTransfer),
            _ => Operation::Read,
        }
    }

    #[inline]
    fn is_refusal(&self) -> bool {
        matches!(self.get_outcome(&[]), RequestOutcome::Rejected(_))
    }

    #[inline]
    fn is_error(&self) -> bool {
        self.exception.is_some() || self.is_umas_error
    }

    #[inline]
    fn is_function_unsupported(&self) -> bool {
        self.exception == Some(exception::ILLEGAL_FUNCTION)
    }

    #[inline]
    fn is_address_rejected(&self) -> bool {
        self.exception == Some(exception::ILLEGAL_DATA_ADDRESS)
    }

    #[inline]
    fn is_unit_unreachable(&self) -> bool {
        matches!(self.exception, Some(exception::GATEWAY_PATH_UNAVAILABLE | exception::GATEWAY_TARGET_FAILED))
    }

    #[inline]
    fn get_outcome(&self, _attributes: &[MessageAttribute]) -> RequestOutcome {
        match self.exception {
            None if self.is_umas_error => RequestOutcome::Rejected("a UMAS error"),
            None => RequestOutcome::Accepted,
            Some(exception::ACKNOWLEDGE) => RequestOutcome::InProgress,
            Some(exception::GATEWAY_TARGET_FAILED) => RequestOutcome::Unknown("the gateway's target did not respond"),
            Some(code) => RequestOutcome::Rejected(get_exception_name(code).unwrap_or("an unknown exception")),
        }
    }

    fn expects_response(&self, function: Option<u8>) -> bool {
        !(function == Some(DIAGNOSTICS) && self.subfunction == Some(diagnostic::FORCE_LISTEN_ONLY))
    }

    #[inline]
    fn get_subfunction(&self, _function: Option<u8>) -> Option<u16> {
        self.subfunction
    }

    #[inline]
    fn get_sequence_number(&self, _function: Option<u8>) -> Option<u16> {
        self.transaction_id
    }
}
