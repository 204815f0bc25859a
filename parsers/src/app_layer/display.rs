//! Renders a message as one line of text, and lists its header fields for JSON.

use std::fmt::Write;

use super::dispatch::dispatch_header;
use super::{EventBatch, Message};
use crate::event::{MessageAttribute, ObjectRange, Point, Protocol, ValueKind};

/// The number of items shown of each list, which bounds the length of the line.
const MAX_ITEMS: usize = 8;
/// The number of characters shown of untrusted text.
const MAX_TEXT_LENGTH: usize = 40;

/// The value of a protocol header field.
pub enum FieldValue<'a> {
    Integer(u32),
    Boolean(bool),
    /// Text that needs no escaping.
    Name(&'static str),
    /// The uppercase names of the flags that are set.
    Flags(&'a mut dyn Iterator<Item = &'static str>),
}

/// Implemented by each protocol's header type, in its `display` module.
pub(super) trait MessageDisplay {
    /// Calls `visit` with the JSON key and the value of each protocol-specific field of `message`.
    fn for_each_field(&self, message: &Message, visit: impl FnMut(&'static str, FieldValue));

    /// Returns the name of the message's `function`, which is `None` for a link-only frame.
    fn format_function(&self, function: Option<u8>) -> String;

    /// Returns a phrase for each header field that is shown after the message's content.
    fn format_details(&self, function: Option<u8>) -> Vec<String>;

    /// Returns the name of the objects in `range`, without their addresses.
    fn format_object_type(&self, range: &ObjectRange) -> String;

    /// Formats the value of `point`. `is_relay_control` is true if it has a relay control attribute.
    fn format_value(&self, _function: Option<u8>, point: &Point, _is_relay_control: bool) -> String {
        format_number(point.value)
    }
}

impl Message {
    /// Calls `visit` with the JSON key and the value of each protocol-specific field, in output order.
    #[inline]
    pub fn for_each_header_field(&self, visit: impl FnMut(&'static str, FieldValue)) {
        dispatch_header!(&self.header, header => header.for_each_field(self, visit));
    }

    /// Returns the name of the function, or that of the frame if the message has no function.
    pub fn format_function(&self) -> String {
        dispatch_header!(&self.header, header => header.format_function(self.function))
    }
}

impl EventBatch {
    /// Returns a line such as `read holding registers: holding_register 100=230 101=231`. Untrusted text is quoted and
    /// escaped.
    pub fn format_message(&self, message: &Message) -> String {
        dispatch_header!(&message.header, header => format_message(header, message, self))
    }
}

fn format_message(header: &impl MessageDisplay, message: &Message, batch: &EventBatch) -> String {
    let points = batch.get_points(message);
    let attributes = batch.get_attributes(message);
    let mut phrases = Vec::new();
    if !points.is_empty() {
        phrases.push(format_points(header, message.function, points, attributes));
    }
    // A range is omitted if the points already show its addresses.
    let has_points = |range: &ObjectRange| {
        points
            .first()
            .is_some_and(|point| range.point_type.is_some() && range.is_write == (point.kind == ValueKind::Write))
    };
    let is_shown = |range: &&ObjectRange| if message.is_request() { !has_points(range) } else { points.is_empty() };
    let ranges = batch.get_ranges(message).iter().filter(is_shown);
    phrases.extend(join_items(ranges.map(|range| format_range(header, range))));
    phrases.extend(join_items(attributes.iter().filter_map(format_attribute)));
    phrases.extend(header.format_details(message.function));
    phrases.extend(format_flags("protocol violation:", message.violations.iter_names().map(|(name, _)| name)));
    let function_name = header.format_function(message.function);
    if phrases.is_empty() { function_name } else { format!("{function_name}: {}", phrases.join("; ")) }
}

/// Returns `name`, or `label` followed by `code` if the code has no name.
pub(super) fn format_code(name: Option<&str>, label: &str, code: u8) -> String {
    name.map_or_else(|| format!("{label} {code}"), String::from)
}

pub(super) fn format_function_code(protocol: Protocol, function: u8) -> String {
    format_code(protocol.get_function_name(function), "function", function)
}

/// Returns `label` followed by the flag `names` in lowercase, or `None` if there are none.
pub(super) fn format_flags(label: &str, names: impl Iterator<Item = &'static str>) -> Option<String> {
    join_items(names.map(|name| name.to_lowercase().replace('_', " "))).map(|list| format!("{label} {list}"))
}

/// Formats very large and very small values with an exponent, and other fractions in single precision.
pub(super) fn format_number(value: f64) -> String {
    if value != 0.0 && !(1e-6..1e12).contains(&value.abs()) {
        format!("{value:.6e}")
    } else if value.fract() != 0.0 {
        (value as f32).to_string()
    } else {
        value.to_string()
    }
}

/// Joins up to [`MAX_ITEMS`] of `items`. Returns `None` if there are none.
fn join_items(mut items: impl Iterator<Item = String>) -> Option<String> {
    let shown_items: Vec<_> = items.by_ref().take(MAX_ITEMS).collect();
    let suffix = if items.next().is_some() { " and more" } else { "" };
    (!shown_items.is_empty()).then(|| shown_items.join(", ") + suffix)
}

fn format_range(header: &impl MessageDisplay, range: &ObjectRange) -> String {
    let object_type = header.format_object_type(range);
    match range.count {
        0 => object_type,
        1 => format!("{object_type} {}", range.start),
        count => format!("{object_type} {}-{}", range.start, range.start.saturating_add(count - 1)),
    }
}

fn format_points(
    header: &impl MessageDisplay,
    function: Option<u8>,
    points: &[Point],
    attributes: &[MessageAttribute],
) -> String {
    // Writing to a `String` cannot fail.
    let mut line = String::new();
    let mut previous_type = None;
    for (index, point) in (0..).zip(points).take(MAX_ITEMS) {
        if previous_type.replace(point.point_type) != Some(point.point_type) {
            let separator = if index == 0 { "" } else { ", " };
            let _ = write!(line, "{separator}{}", point.point_type);
        }
        let is_relay_control = attributes.iter().any(
            |attribute| matches!(attribute, MessageAttribute::RelayControl { point_index, .. } if *point_index == index),
        );
        let value = header.format_value(function, point, is_relay_control);
        let _ = match point.get_address() {
            Some(address) => write!(line, " {address}={value}"),
            None => write!(line, " ?={value}"),
        };
    }
    if points.len() > MAX_ITEMS {
        let _ = write!(line, " and {} more", points.len() - MAX_ITEMS);
    }
    line
}

/// Returns `None` for an attribute that belongs to a point.
fn format_attribute(attribute: &MessageAttribute) -> Option<String> {
    let quote_text = |text: &str| format!("{:?}", text.chars().take(MAX_TEXT_LENGTH).collect::<String>());
    Some(match attribute {
        MessageAttribute::PointTime { .. } | MessageAttribute::RelayControl { .. } => return None,
        MessageAttribute::Clock(time) => format!("time {time}"),
        MessageAttribute::IndexedTime { index, time } => format!("indexed time {index}={time}"),
        MessageAttribute::Identity { name, value } => format!("{name} {}", quote_text(value)),
        MessageAttribute::File { name, is_write: true } => format!("modifies {}", quote_text(name)),
        MessageAttribute::File { name, is_write: false } => format!("references {}", quote_text(name)),
        MessageAttribute::FileError { code } => format!("file error {code}"),
        MessageAttribute::AuthenticationError { code } => format!("authentication error {code}"),
        MessageAttribute::Mask { and, or } => format!("and {and:#06x} or {or:#06x}"),
        MessageAttribute::SequenceBreak { expected } => format!("out of sequence, expected {expected}"),
    })
}
