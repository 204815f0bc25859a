//! Maps IEC 104 types, qualifiers and causes of transmission to their protocol-neutral meaning.

use super::asdu::is_file_change;
use super::codes::type_id::*;
use super::codes::{cause, get_cause_name, get_type_name, is_file_type, is_process_command};
use super::header::{AsduFlags, Iec104Header, ReportStatus};
use crate::app_layer::semantics::MessageSemantics;
use crate::app_layer::{EventBatch, Message, Subfunction};
use crate::event::{DeviceCommand, MessageAttribute, ObjectRange, Operation, RequestOutcome};

/// The process commands, and the authenticated request that carries one.
pub(super) const WRITE_TYPES: [u8; 15] = [
    C_SC_NA_1, C_DC_NA_1, C_RC_NA_1, C_SE_NA_1, C_SE_NB_1, C_SE_NC_1, C_BO_NA_1, C_SC_TA_1, C_DC_TA_1, C_RC_TA_1,
    C_SE_TA_1, C_SE_TB_1, C_SE_TC_1, C_BO_TA_1, S_AR_NA_1,
];
/// The subfunction of a process command that selects a point or cancels its selection. It is not a wire code.
pub const SELECT_SUBFUNCTION: u16 = 1;
/// The qualifier of a station interrogation, as opposed to that of a group.
const STATION_QUALIFIER: u8 = 20;
/// Set in the qualifier of a counter interrogation that resets the counters, with or without a freeze.
const COUNTER_RESET_BIT: u16 = 0x80;
/// The qualifier of a reset process command that discards the buffered events.
const EVENT_BUFFER_QUALIFIER: u16 = 2;

/// Returns the meaning of the subfunctions that change what their type does.
pub(super) fn find_subfunction(type_id: u8, code: u16) -> Option<Subfunction> {
    use DeviceCommand::*;
    use Operation::*;
    let (name, operation) = match (type_id, code) {
        (C_SC_NA_1 | C_SC_TA_1, SELECT_SUBFUNCTION) => ("single command selection", Select),
        (C_DC_NA_1 | C_DC_TA_1, SELECT_SUBFUNCTION) => ("double command selection", Select),
        (C_RC_NA_1 | C_RC_TA_1, SELECT_SUBFUNCTION) => ("regulating step selection", Select),
        (_, SELECT_SUBFUNCTION) if is_process_command(type_id) => ("setpoint selection", Select),
        (C_CI_NA_1, _) if code & COUNTER_RESET_BIT != 0 => ("counter reset", Command(SettingsChange)),
        (C_RP_NA_1, EVENT_BUFFER_QUALIFIER) => ("reset event buffer", Command(InitializeData)),
        _ => return None,
    };
    Some(Subfunction { name, operation })
}

impl MessageSemantics for Iec104Header {
    fn classify_request(&self, function: u8, _request: &Message, _batch: &EventBatch) -> Operation {
        use DeviceCommand::*;
        use Operation::*;
        if let Some(subfunction) =
            self.get_subfunction(Some(function)).and_then(|code| find_subfunction(function, code))
        {
            return subfunction.operation;
        }
        match function {
            _ if is_process_command(function) => Write,
            C_IC_NA_1 | C_CI_NA_1 | C_TS_NA_1 | C_CD_NA_1 | C_TS_TA_1 => Housekeeping,
            C_CS_NA_1 => SetClock,
            C_RP_NA_1 => Command(Restart),
            P_ME_NA_1..=P_AC_NA_1 | S_US_NA_1..=S_UC_NA_1 => Command(SettingsChange),
            // It carries another ASDU, which is normally a command.
            S_AR_NA_1 => Write,
            _ if is_file_change(function, self.qualifier) => Command(FileTransfer),
            _ => Read,
        }
    }

    #[inline]
    fn is_refusal(&self) -> bool {
        self.is_negative() || self.has_error_cause()
    }

    #[inline]
    fn is_function_unsupported(&self) -> bool {
        self.get_cause() == cause::UNKNOWN_TYPE
    }

    /// Many stations answer an unknown address with a plain negative confirmation.
    #[inline]
    fn is_address_rejected(&self) -> bool {
        self.get_cause() == cause::UNKNOWN_OBJECT_ADDRESS
            || self.is_negative() && !self.has_error_cause() && self.flags.contains(AsduFlags::ADDRESSES_POINT)
    }

    fn get_outcome(&self, _attributes: &[MessageAttribute]) -> RequestOutcome {
        match self.get_cause() {
            code if self.has_error_cause() => RequestOutcome::Rejected(get_cause_name(code).unwrap_or_default()),
            cause::ACTIVATION_TERMINATION if self.is_negative() => RequestOutcome::Rejected("negative termination"),
            _ if self.is_negative() => RequestOutcome::Rejected("negative confirmation"),
            _ => RequestOutcome::Accepted,
        }
    }

    /// The steps of a file transfer are not paired.
    fn expects_response(&self, function: Option<u8>) -> bool {
        function.is_some_and(|type_id| !is_file_type(type_id))
    }

    #[inline]
    fn get_sequence_number(&self, function: Option<u8>) -> Option<u16> {
        self.expects_response(function).then_some(self.request_sequence << 1)
    }

    /// The effect of a private type is unknown.
    #[inline]
    fn has_side_effect(&self, function: Option<u8>) -> bool {
        function.is_some_and(|type_id| get_type_name(type_id).is_none())
    }

    #[inline]
    fn is_unit_unreachable(&self) -> bool {
        self.get_cause() == cause::UNKNOWN_COMMON_ADDRESS
    }

    #[inline]
    fn is_broadcast(&self) -> bool {
        self.flags.contains(AsduFlags::BROADCAST)
    }

    #[inline]
    fn is_unsolicited(&self) -> bool {
        matches!(self.get_cause(), cause::PERIODIC..=cause::INITIALIZED | cause::REMOTE_COMMAND | cause::LOCAL_COMMAND)
    }

    #[inline]
    fn is_command_feedback(&self) -> bool {
        self.get_cause() == cause::REMOTE_COMMAND
    }

    #[inline]
    fn is_first_fragment(&self) -> bool {
        !self.flags.contains(AsduFlags::CONTINUES_RESPONSE)
    }

    #[inline]
    fn is_final_fragment(&self) -> bool {
        !self.flags.contains(AsduFlags::AWAITS_TERMINATION)
    }

    #[inline]
    fn is_integrity_poll(&self, function: Option<u8>, _ranges: &[ObjectRange]) -> bool {
        function == Some(C_IC_NA_1) && self.qualifier == STATION_QUALIFIER
    }

    #[inline]
    fn get_subfunction(&self, function: Option<u8>) -> Option<u16> {
        // A deactivation cancels a select, so it needs the same permission and changes as little.
        let is_deactivation = matches!(self.get_cause(), cause::DEACTIVATION | cause::DEACTIVATION_CONFIRMATION);
        match function? {
            C_IC_NA_1 | C_CI_NA_1 | C_RP_NA_1 => Some(self.qualifier.into()),
            type_id if is_process_command(type_id) && (self.is_select() || is_deactivation) => Some(SELECT_SUBFUNCTION),
            _ => None,
        }
    }

    #[inline]
    fn get_status_bits(&self) -> u16 {
        let mut status = match self.get_cause() {
            cause::PERIODIC | cause::BACKGROUND_SCAN => ReportStatus::PERIODIC,
            cause::SPONTANEOUS | cause::REMOTE_COMMAND | cause::LOCAL_COMMAND => ReportStatus::SPONTANEOUS,
            cause::STATION_INTERROGATION..=cause::LAST_COUNTER_GROUP => ReportStatus::INTERROGATED,
            cause::INITIALIZED => ReportStatus::INITIALIZED,
            _ => ReportStatus::empty(),
        };
        status.set(ReportStatus::INVALID_VALUE, self.flags.contains(AsduFlags::HAS_INVALID_VALUE));
        status.set(ReportStatus::TEST, self.is_test());
        status.bits()
    }
}
