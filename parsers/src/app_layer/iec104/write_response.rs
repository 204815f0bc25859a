//! What an IEC 104 response shows of a command: a confirmation or a refusal mirrors its whole ASDU.

use super::codes::{cause, is_process_command};
use super::header::{AsduFlags, Iec104Header};
use crate::app_layer::write_response::{EchoedFunctions, WriteEcho};
use crate::event::ObjectRange;

impl WriteEcho for Iec104Header {
    #[inline]
    fn is_echoed_request(&self, function: u8) -> bool {
        is_process_command(function) && !self.is_select() && self.get_cause() != cause::DEACTIVATION
    }

    #[inline]
    fn get_echoed_functions(&self, function: u8, _ranges: &[ObjectRange]) -> Option<EchoedFunctions> {
        let is_first_response = || {
            (self.get_cause() == cause::ACTIVATION_CONFIRMATION || self.has_error_cause())
                && !self.flags.contains(AsduFlags::CONTINUES_RESPONSE)
        };
        (self.is_echoed_request(function) && is_first_response())
            .then_some(EchoedFunctions { direct: function, after_select: None })
    }

    fn convert_to_request(&mut self) {
        self.cause_octet = cause::ACTIVATION;
        self.flags -= AsduFlags::SEQUENCE_BREAK;
    }
}
