//! The parts of a message's text and JSON that are specific to IEC 104.

use super::codes::type_id::{C_CI_NA_1, C_IC_NA_1, C_RP_NA_1, M_EI_NA_1, P_AC_NA_1, P_ME_NA_1};
use super::codes::{get_cause_name, get_state_name, get_type_mnemonic, get_type_name, is_process_command};
use super::elements::iter_quality_names;
use super::header::{Frame, Iec104Header};
use crate::app_layer::Message;
use crate::app_layer::display::{FieldValue, MessageDisplay, format_code, format_number};
use crate::event::{ObjectRange, Point};

/// Returns true if `type_id` is a system or parameter type with a qualifier.
fn has_system_qualifier(type_id: u8) -> bool {
    matches!(type_id, M_EI_NA_1 | C_IC_NA_1 | C_CI_NA_1 | C_RP_NA_1 | P_ME_NA_1..=P_AC_NA_1)
}

impl MessageDisplay for Iec104Header {
    #[inline]
    fn for_each_field(&self, message: &Message, mut visit: impl FnMut(&'static str, FieldValue)) {
        match self.get_frame() {
            Frame::Information { send_sequence, receive_sequence } => {
                visit("format", FieldValue::Name("I"));
                visit("send_sequence", FieldValue::Integer(send_sequence.into()));
                visit("receive_sequence", FieldValue::Integer(receive_sequence.into()));
            }
            Frame::Supervisory { receive_sequence } => {
                visit("format", FieldValue::Name("S"));
                visit("receive_sequence", FieldValue::Integer(receive_sequence.into()));
            }
            Frame::Unnumbered(function) => {
                visit("format", FieldValue::Name("U"));
                visit("control_function", FieldValue::Name(function.get_name()));
            }
        }
        let Some(type_id) = message.function else { return };
        if let Some(mnemonic) = get_type_mnemonic(type_id) {
            visit("type", FieldValue::Name(mnemonic));
        }
        visit("unit", FieldValue::Integer(message.unit.into()));
        visit("cause", FieldValue::Integer(self.get_cause().into()));
        visit("negative", FieldValue::Boolean(self.is_negative()));
        visit("test", FieldValue::Boolean(self.is_test()));
        visit("originator", FieldValue::Integer(self.originator.into()));
        if is_process_command(type_id) {
            visit("select", FieldValue::Boolean(self.is_select()));
        }
        if is_process_command(type_id) || has_system_qualifier(type_id) {
            visit("qualifier", FieldValue::Integer(self.qualifier.into()));
        }
    }

    fn format_function(&self, function: Option<u8>) -> String {
        match (function, self.get_frame()) {
            (Some(type_id), _) => format_code(get_type_name(type_id), "type", type_id),
            (None, Frame::Unnumbered(function)) => function.get_name().into(),
            (None, _) => "S frame".into(),
        }
    }

    fn format_details(&self, function: Option<u8>) -> Vec<String> {
        let Some(type_id) = function else {
            let Frame::Supervisory { receive_sequence } = self.get_frame() else { return Vec::new() };
            return vec![format!("receive sequence {receive_sequence}")];
        };
        let mut phrases = Vec::new();
        if is_process_command(type_id) {
            phrases.push(if self.is_select() { "select" } else { "execute" }.into());
        } else if has_system_qualifier(type_id) {
            phrases.push(format!("qualifier {}", self.qualifier));
        }
        let cause_name = format_code(get_cause_name(self.get_cause()), "cause", self.get_cause());
        phrases.push(if self.is_negative() { format!("{cause_name} (negative)") } else { cause_name });
        phrases.extend(self.is_test().then(|| "test".into()));
        phrases.extend((self.originator != 0).then(|| format!("originator {}", self.originator)));
        phrases
    }

    fn format_object_type(&self, range: &ObjectRange) -> String {
        range.point_type.map_or_default(|point_type| point_type.to_string())
    }

    fn format_value(&self, function: Option<u8>, point: &Point, _is_relay_control: bool) -> String {
        let state_name = function.and_then(|type_id| get_state_name(type_id, point.value));
        let value = state_name.map_or_else(|| format_number(point.value), str::to_uppercase);
        let quality_names = Vec::from_iter(iter_quality_names(point));
        if quality_names.is_empty() { value } else { format!("{value} ({})", quality_names.join(" ")) }
    }
}
