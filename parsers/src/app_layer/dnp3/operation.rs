//! Maps DNP3 function codes, objects and internal indications to their protocol-neutral meaning.

use super::codes::function::*;
use super::codes::{get_control_status_name, group};
use super::{Dnp3Header, Iin};
use crate::app_layer::semantics::MessageSemantics;
use crate::app_layer::{EventBatch, Message};
use crate::event::{DeviceCommand, MessageAttribute, ObjectRange, Operation, Point, PointType, RequestOutcome};

/// The functions that execute controls. [`WRITE`] is not one, because its effect depends on its objects.
pub const OPERATE_FUNCTIONS: [u8; 3] = [OPERATE, DIRECT_OPERATE, DIRECT_OPERATE_NO_RESPONSE];

const REFUSAL_INDICATIONS: Iin = Iin::FUNCTION_NOT_SUPPORTED.union(Iin::OBJECT_UNKNOWN).union(Iin::PARAMETER_ERROR);
/// The top bit of a control's status octet is reserved.
const CONTROL_STATUS_MASK: u8 = 0x7F;

/// A master may clear the restart indication in the request that sets the clock.
fn is_part_of_clock_write(range: &ObjectRange) -> bool {
    match range.group {
        group::TIME => range.variation != group::INDEXED_TIME_VARIATION,
        group::INTERNAL_INDICATIONS | group::AUTHENTICATION => true,
        _ => false,
    }
}

impl MessageSemantics for Dnp3Header {
    fn classify_request(&self, function: u8, request: &Message, batch: &EventBatch) -> Operation {
        use DeviceCommand::*;
        use Operation::*;
        let ranges = batch.get_ranges(request);
        let has_group = |number| ranges.iter().any(|range| range.group == number);
        let has_only_group = |number| ranges.iter().all(|range| [number, group::AUTHENTICATION].contains(&range.group));
        let has_deadband = || ranges.iter().any(|range| range.point_type == Some(PointType::Deadband));
        let is_file_write = |attribute: &_| matches!(attribute, MessageAttribute::File { is_write: true, .. });
        match function {
            READ if has_only_group(group::CLASS_DATA) => Housekeeping,
            READ if has_group(group::DEVICE_ATTRIBUTES) => Identify,
            WRITE if has_only_group(group::INTERNAL_INDICATIONS) => Housekeeping,
            WRITE if ranges.iter().all(is_part_of_clock_write) => SetClock,
            WRITE if has_group(group::FILE) => Command(FileTransfer),
            WRITE if has_deadband() => Command(SettingsChange),
            WRITE | DIRECT_OPERATE | DIRECT_OPERATE_NO_RESPONSE => Write,
            SELECT => Select,
            OPERATE => Operate,
            CONFIRM | DELAY_MEASUREMENT | RECORD_CURRENT_TIME => Housekeeping,
            IMMEDIATE_FREEZE | IMMEDIATE_FREEZE_NO_RESPONSE | FREEZE_AT_TIME => Housekeeping,
            FREEZE_AT_TIME_NO_RESPONSE | AUTHENTICATE_REQUEST | AUTHENTICATE_REQUEST_NO_RESPONSE => Housekeeping,
            FREEZE_CLEAR | FREEZE_CLEAR_NO_RESPONSE | ASSIGN_CLASS => Command(SettingsChange),
            COLD_RESTART | WARM_RESTART | START_APPLICATION => Command(Restart),
            INITIALIZE_DATA | INITIALIZE_APPLICATION => Command(InitializeData),
            STOP_APPLICATION => Command(StopApplication),
            SAVE_CONFIGURATION | DELETE_FILE | ACTIVATE_CONFIGURATION => Command(FileTransfer),
            OPEN_FILE if batch.get_attributes(request).iter().any(is_file_write) => Command(FileTransfer),
            ENABLE_UNSOLICITED => EnableUnsolicited,
            DISABLE_UNSOLICITED => DisableUnsolicited,
            _ => Read,
        }
    }

    #[inline]
    fn is_refusal(&self) -> bool {
        self.iin.intersects(REFUSAL_INDICATIONS)
    }

    #[inline]
    fn is_function_unsupported(&self) -> bool {
        self.iin.contains(Iin::FUNCTION_NOT_SUPPORTED)
    }

    #[inline]
    fn is_address_rejected(&self) -> bool {
        self.is_refusal()
    }

    fn get_outcome(&self, attributes: &[MessageAttribute]) -> RequestOutcome {
        if self.is_refusal() {
            RequestOutcome::Rejected("not supported")
        } else if attributes.iter().any(|attribute| matches!(attribute, MessageAttribute::FileError { .. })) {
            RequestOutcome::Rejected("file error")
        } else {
            RequestOutcome::Accepted
        }
    }

    fn get_control_outcome(&self, echo: &Point) -> Option<RequestOutcome> {
        Some(match echo.flags & CONTROL_STATUS_MASK {
            0 => RequestOutcome::Accepted,
            status => RequestOutcome::Rejected(get_control_status_name(status).unwrap_or("an unknown status")),
        })
    }

    fn expects_response(&self, function: Option<u8>) -> bool {
        const NO_RESPONSE_FUNCTIONS: [u8; 6] = [
            CONFIRM,
            DIRECT_OPERATE_NO_RESPONSE,
            IMMEDIATE_FREEZE_NO_RESPONSE,
            FREEZE_CLEAR_NO_RESPONSE,
            FREEZE_AT_TIME_NO_RESPONSE,
            AUTHENTICATE_REQUEST_NO_RESPONSE,
        ];
        !self.has_broadcast_destination() && !function.is_some_and(|code| NO_RESPONSE_FUNCTIONS.contains(&code))
    }

    fn may_fail_partially(&self, function: Option<u8>, ranges: &[ObjectRange]) -> bool {
        // A control that was executed is echoed with its status.
        let is_control = function.is_some_and(|code| code == SELECT || OPERATE_FUNCTIONS.contains(&code));
        !is_control && ranges.iter().filter(|range| range.group != group::AUTHENTICATION).count() > 1
    }

    #[inline]
    fn has_side_effect(&self, function: Option<u8>) -> bool {
        matches!(function, Some(WRITE | IMMEDIATE_FREEZE..=ASSIGN_CLASS | OPEN_FILE | CLOSE_FILE | ABORT_FILE))
    }

    #[inline]
    fn is_broadcast(&self) -> bool {
        self.has_broadcast_destination()
    }

    #[inline]
    fn is_unsolicited(&self) -> bool {
        Dnp3Header::is_unsolicited(self)
    }

    #[inline]
    fn is_first_fragment(&self) -> bool {
        self.is_first()
    }

    #[inline]
    fn is_final_fragment(&self) -> bool {
        self.is_final()
    }

    #[inline]
    fn is_authenticated(&self, ranges: &[ObjectRange]) -> bool {
        ranges.iter().any(|range| range.group == group::AUTHENTICATION)
    }

    #[inline]
    fn is_authentication_challenge(&self, function: Option<u8>) -> bool {
        function == Some(AUTHENTICATE_RESPONSE)
    }

    #[inline]
    fn is_integrity_poll(&self, _function: Option<u8>, ranges: &[ObjectRange]) -> bool {
        ranges.iter().any(|range| range.group == group::CLASS_DATA && range.variation == group::CLASS_0_VARIATION)
    }

    #[inline]
    fn carries_control_codes(&self, function: Option<u8>) -> bool {
        function != Some(WRITE)
    }

    #[inline]
    fn get_link_source(&self) -> Option<u16> {
        Some(self.link_src)
    }

    #[inline]
    fn get_sequence_number(&self, function: Option<u8>) -> Option<u16> {
        // A confirmation has the number of the response that it confirms. The shift scales four bits to sixteen.
        function.filter(|&code| code != CONFIRM).map(|_| u16::from(self.get_sequence()) << 12)
    }

    #[inline]
    fn get_status_bits(&self) -> u16 {
        self.iin.bits()
    }
}
