//! The DNP3-specific parts of a message's text and JSON.

use super::codes::{format_control_code, get_control_status_name, get_link_function_name, group};
use super::{Dnp3Header, object_layout};
use crate::app_layer::Message;
use crate::app_layer::display::{
    FieldValue, MessageDisplay, format_code, format_flags, format_function_code, format_number,
};
use crate::event::{ObjectRange, Point, PointType, Protocol, ValueKind};

/// Selects the function code, without the primary bit, from the link control byte.
const LINK_FUNCTION_CODE_MASK: u8 = 0x0F;

impl MessageDisplay for Dnp3Header {
    #[inline]
    fn for_each_field(&self, message: &Message, mut visit: impl FnMut(&'static str, FieldValue)) {
        visit("link_src", FieldValue::Integer(self.link_src.into()));
        visit("link_dst", FieldValue::Integer(self.link_dst.into()));
        visit("link_control", FieldValue::Integer(self.link_control.into()));
        if message.function.is_some() {
            visit("control", FieldValue::Integer(self.control.into()));
            visit("sequence", FieldValue::Integer(self.get_sequence().into()));
            if !message.is_request() {
                visit("iin", FieldValue::Flags(&mut self.iin.iter_names().map(|(name, _)| name)));
            }
        }
    }

    fn format_function(&self, function: Option<u8>) -> String {
        match function {
            Some(code) => format_function_code(Protocol::Dnp3, code),
            None => {
                let name = get_link_function_name(self.get_link_function());
                format_code(name, "link function", self.link_control & LINK_FUNCTION_CODE_MASK)
            }
        }
    }

    fn format_details(&self, _function: Option<u8>) -> Vec<String> {
        Vec::from_iter(format_flags("indicates", self.iin.iter_names().map(|(name, _)| name)))
    }

    fn format_object_type(&self, range: &ObjectRange) -> String {
        let is_event = object_layout::get_point_group(range.group).is_some_and(|group| group.kind.is_event());
        match (range.point_type, range.group, range.variation) {
            (Some(point_type), group::BINARY_COMMAND_EVENT | group::ANALOG_COMMAND_EVENT, _) => {
                format!("{point_type} command events")
            }
            (Some(point_type), ..) if is_event => format!("{point_type} events"),
            (Some(point_type), ..) => point_type.to_string(),
            (None, group::DEVICE_ATTRIBUTES, 0) => "record".into(),
            (None, group::CLASS_DATA, variation @ 1..=4) => format!("class {}", variation - 1),
            (None, group::INTERNAL_INDICATIONS, _) => "internal indication".into(),
            (None, group, variation) => format!("g{group}v{variation}"),
        }
    }

    fn format_value(&self, _function: Option<u8>, point: &Point, is_relay_control: bool) -> String {
        let value = if is_relay_control {
            format_control_code(point.value as u8).to_string()
        } else {
            format_number(point.value)
        };
        let is_command = point.kind == ValueKind::CommandEvent
            || point.kind == ValueKind::Write && (is_relay_control || point.point_type == PointType::AnalogOutput);
        if is_command && point.flags != 0 {
            format!("{value} ({})", format_code(get_control_status_name(point.flags), "status", point.flags))
        } else {
            value
        }
    }
}
