//! The protocol-neutral meaning of a message, which is all that code outside a protocol's own rules needs.

use super::dispatch::dispatch_header;
use super::{EventBatch, Message};
use crate::event::{MessageAttribute, ObjectRange, Operation, Point, Protocol, RequestOutcome, ValueKind};

/// Implemented by each protocol's header type, in its `operation` module. A method has the contract of the [`Message`]
/// method of the same name, and its default is for a protocol that lacks the concept.
pub(super) trait MessageSemantics {
    /// Classifies `request`, whose function code is `function`.
    fn classify_request(&self, function: u8, request: &Message, batch: &EventBatch) -> Operation;

    fn is_refusal(&self) -> bool;

    fn is_function_unsupported(&self) -> bool;

    fn is_address_rejected(&self) -> bool;

    fn get_outcome(&self, attributes: &[MessageAttribute]) -> RequestOutcome;

    fn expects_response(&self, function: Option<u8>) -> bool;

    fn get_sequence_number(&self, function: Option<u8>) -> Option<u16>;

    fn is_error(&self) -> bool {
        self.is_refusal()
    }

    fn get_control_outcome(&self, _echo: &Point) -> Option<RequestOutcome> {
        None
    }

    fn may_fail_partially(&self, _function: Option<u8>, _ranges: &[ObjectRange]) -> bool {
        false
    }

    /// Returns true if `function` changes the device's state even when it is classified as housekeeping or as a read.
    fn has_side_effect(&self, _function: Option<u8>) -> bool {
        false
    }

    fn is_unit_unreachable(&self) -> bool {
        false
    }

    fn is_broadcast(&self) -> bool {
        false
    }

    fn is_unsolicited(&self) -> bool {
        false
    }

    #[inline]
    fn is_command_feedback(&self) -> bool {
        false
    }

    fn is_first_fragment(&self) -> bool {
        true
    }

    fn is_final_fragment(&self) -> bool {
        true
    }

    fn is_authenticated(&self, _ranges: &[ObjectRange]) -> bool {
        false
    }

    fn is_authentication_challenge(&self, _function: Option<u8>) -> bool {
        false
    }

    fn is_integrity_poll(&self, _function: Option<u8>, _ranges: &[ObjectRange]) -> bool {
        false
    }

    fn carries_control_codes(&self, _function: Option<u8>) -> bool {
        false
    }

    fn get_link_source(&self) -> Option<u16> {
        None
    }

    fn get_subfunction(&self, _function: Option<u8>) -> Option<u16> {
        None
    }

    fn get_status_bits(&self) -> u16 {
        0
    }
}

impl Operation {
    /// Classifies `request`, which must be from `batch`. A link-only frame is [`Operation::Housekeeping`].
    #[inline]
    pub fn from_request(request: &Message, batch: &EventBatch) -> Operation {
        let Some(function) = request.function else { return Operation::Housekeeping };
        dispatch_header!(&request.header, header => header.classify_request(function, request, batch))
    }
}

impl Message {
    #[inline]
    pub fn get_protocol(&self) -> Protocol {
        self.header.get_protocol()
    }

    /// Returns true if the response is a refusal, or an exception that leaves the outcome open.
    #[inline]
    pub fn is_error(&self) -> bool {
        dispatch_header!(&self.header, header => header.is_error())
    }

    /// Returns true if the device rejected the request, or a part of it.
    #[inline]
    pub fn is_refusal(&self) -> bool {
        dispatch_header!(&self.header, header => header.is_refusal())
    }

    /// Returns true if the device rejected the request's function code.
    #[inline]
    pub fn is_function_unsupported(&self) -> bool {
        dispatch_header!(&self.header, header => header.is_function_unsupported())
    }

    /// Returns true if the device rejected the request in a way that an invalid address causes.
    #[inline]
    pub fn is_address_rejected(&self) -> bool {
        dispatch_header!(&self.header, header => header.is_address_rejected())
    }

    /// Returns true if a gateway reports that it has no path to the unit, or that the unit did not respond.
    #[inline]
    pub fn is_unit_unreachable(&self) -> bool {
        dispatch_header!(&self.header, header => header.is_unit_unreachable())
    }

    /// Returns the outcome of the request, except for the controls that have a [`Message::get_control_outcome`].
    pub fn get_outcome(&self, batch: &EventBatch) -> RequestOutcome {
        dispatch_header!(&self.header, header => header.get_outcome(batch.get_attributes(self)))
    }

    /// Returns the outcome of the control that this response repeats as `echo`, or `None` if echoes have no status.
    pub fn get_control_outcome(&self, echo: &Point) -> Option<RequestOutcome> {
        dispatch_header!(&self.header, header => header.get_control_outcome(echo))
    }

    /// Returns true if the response is a refusal, and accepts none of the request's controls.
    pub fn rejects_all(&self, batch: &EventBatch) -> bool {
        let mut echoes = batch.get_points(self).iter().filter(|point| point.kind == ValueKind::Write);
        self.is_refusal() && !echoes.any(|echo| self.get_control_outcome(echo) == Some(RequestOutcome::Accepted))
    }

    /// Returns false if the protocol forbids a response to this request.
    #[inline]
    pub fn expects_response(&self) -> bool {
        dispatch_header!(&self.header, header => header.expects_response(self.function))
    }

    /// Returns true if the device may execute some objects of this request, and refuse it without saying which.
    pub fn may_fail_partially(&self, batch: &EventBatch) -> bool {
        dispatch_header!(&self.header, header => header.may_fail_partially(self.function, batch.get_ranges(self)))
    }

    /// Returns true if this request, which is classified as `operation`, changes the state of the device.
    #[inline]
    pub fn is_state_change(&self, operation: Operation) -> bool {
        match operation {
            Operation::Housekeeping | Operation::Read | Operation::Identify | Operation::Select => {
                dispatch_header!(&self.header, header => header.has_side_effect(self.function))
            }
            _ => true,
        }
    }

    /// Returns true if `range`, which is from this message, authenticates it and is not an operand.
    pub fn is_authentication_object(&self, range: &ObjectRange) -> bool {
        dispatch_header!(&self.header, header => header.is_authenticated(std::slice::from_ref(range)))
    }

    /// Returns true if the message is addressed to all devices.
    #[inline]
    pub fn is_broadcast(&self) -> bool {
        dispatch_header!(&self.header, header => header.is_broadcast())
    }

    /// Returns true for an unsolicited response and for its confirmation.
    #[inline]
    pub fn is_unsolicited(&self) -> bool {
        dispatch_header!(&self.header, header => header.is_unsolicited())
    }

    /// Returns true if the device states that a master's command caused the changes in this response.
    #[inline]
    pub fn is_command_feedback(&self) -> bool {
        dispatch_header!(&self.header, header => header.is_command_feedback())
    }

    /// Returns true if the unit is the protocol's [`global_unit`](super::ProtocolMetadata::global_unit).
    #[inline]
    pub fn has_global_unit(&self) -> bool {
        self.get_protocol().get_metadata().global_unit == Some(self.unit)
    }

    /// Returns false if the message continues a response of several fragments.
    #[inline]
    pub fn is_first_fragment(&self) -> bool {
        dispatch_header!(&self.header, header => header.is_first_fragment())
    }

    /// Returns false if more fragments of the response follow.
    #[inline]
    pub fn is_final_fragment(&self) -> bool {
        dispatch_header!(&self.header, header => header.is_final_fragment())
    }

    /// Returns true if the message contains secure authentication objects.
    #[inline]
    pub fn is_authenticated(&self, batch: &EventBatch) -> bool {
        dispatch_header!(&self.header, header => header.is_authenticated(batch.get_ranges(self)))
    }

    /// Returns true for an authentication message from the device, which is not the result of the request.
    #[inline]
    pub fn is_authentication_challenge(&self) -> bool {
        dispatch_header!(&self.header, header => header.is_authentication_challenge(self.function))
    }

    /// Returns true if the message refers to all of the device's static data.
    #[inline]
    pub fn is_integrity_poll(&self, batch: &EventBatch) -> bool {
        dispatch_header!(&self.header, header => header.is_integrity_poll(self.function, batch.get_ranges(self)))
    }

    /// Returns true if the values that the message writes to binary outputs are control codes, not states.
    #[inline]
    pub fn carries_control_codes(&self) -> bool {
        dispatch_header!(&self.header, header => header.carries_control_codes(self.function))
    }

    /// Returns the sender's link address, or `None` if the protocol has none.
    #[inline]
    pub fn get_link_source(&self) -> Option<u16> {
        dispatch_header!(&self.header, header => header.get_link_source())
    }

    /// Returns the name of the function or of its subfunction. See [`Protocol::get_request_name`].
    pub fn get_function_name(&self) -> Option<&'static str> {
        self.get_protocol().get_request_name(self.function?, self.get_subfunction())
    }

    /// Returns the name of the state that this message writes with `value`. See [`Protocol::get_state_name`].
    pub fn get_state_name(&self, value: f64) -> Option<&'static str> {
        self.get_protocol().get_state_name(self.function?, value)
    }

    /// Returns the code that qualifies the function, if it has one.
    #[inline]
    pub fn get_subfunction(&self) -> Option<u16> {
        dispatch_header!(&self.header, header => header.get_subfunction(self.function))
    }

    /// Returns the number that the master advances with each request, scaled to wrap at 2^16, if the message has one.
    #[inline]
    pub fn get_sequence_number(&self) -> Option<u16> {
        dispatch_header!(&self.header, header => header.get_sequence_number(self.function))
    }

    /// Returns the device's status flags, or zero if the message has none.
    #[inline]
    pub fn get_status_bits(&self) -> u16 {
        dispatch_header!(&self.header, header => header.get_status_bits())
    }
}
