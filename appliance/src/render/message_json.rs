//! Formats decoded messages as JSON lines.

use parsers::iec104::iter_quality_names;
use parsers::{
    EventBatch, FieldValue, Message, MessageAttribute, ObjectRange, Point, Protocol, ValueKind, format_control_code,
};
use serde_json::json;

use super::json_buffer::JsonBuffer;

/// Incremented when a field is removed or changes its meaning.
const SCHEMA_VERSION: u8 = 1;

/// Appends one line.
pub fn write_message(json: &mut JsonBuffer, batch: &EventBatch, message: &Message) {
    json.write_integer("{\"schema\":", SCHEMA_VERSION);
    json.write_timestamp(",\"time\":", message.time, "Z");
    json.write_integer(",\"frame\":", message.frame_number);
    json.write_value(",\"protocol\":", message.get_protocol());
    json.write_value(",\"transport\":", message.transport);
    json.write_integer(",\"conversation\":", message.flow_id);
    json.write_ip_address(",\"src\":", message.src.ip);
    json.write_integer(",\"src_port\":", message.src.port);
    json.write_ip_address(",\"dst\":", message.dst.ip);
    json.write_integer(",\"dst_port\":", message.dst.port);
    json.write_value(",\"direction\":", message.direction);
    if let Some(function) = message.function {
        json.write_integer(",\"function\":", function);
        if let Some(name) = message.get_function_name() {
            json.write_value(",\"function_name\":", name);
        }
    }
    message.for_each_header_field(|key, value| write_header_field(json, key, value));
    if let Some(request) = message.request {
        json.write_integer(",\"request_frame\":", request.frame_number);
        json.write_value(",\"pairing\":", request.pairing);
    }
    if !message.violations.is_empty() {
        json.write_flag_names(",\"flaws\":[", message.violations.iter_names().map(|(name, _)| name));
    }
    json.write_array(",\"spans\":[", batch.get_ranges(message), write_range);
    let attributes = batch.get_attributes(message);
    write_points(json, message, batch.get_points(message), attributes);
    let mut other_attributes = attributes.iter().filter_map(convert_message_attribute).peekable();
    if other_attributes.peek().is_some() {
        json.write_array(",\"notes\":[", other_attributes, |json, object| json.write_value("", object));
    }
    json.write_raw("}\n");
}

/// `key` must need no escaping. Inlining makes its length a constant.
#[inline(always)]
pub(super) fn write_header_field(json: &mut JsonBuffer, key: &str, value: FieldValue) {
    json.write_name(",", key);
    match value {
        FieldValue::Integer(integer) => json.write_integer(":", integer),
        FieldValue::Boolean(value) => json.write_bool(":", value),
        FieldValue::Name(name) => json.write_name(":", name),
        FieldValue::Flags(names) => json.write_flag_names(":[", names),
    }
}

fn write_range(json: &mut JsonBuffer, range: &ObjectRange) {
    json.write_value("{\"table\":", range.point_type);
    if range.group != 0 || range.variation != 0 {
        json.write_integer(",\"group\":", range.group);
        json.write_integer(",\"variation\":", range.variation);
    }
    json.write_integer(",\"start\":", range.start);
    json.write_integer(",\"count\":", range.count);
    json.write_raw(if range.is_write { ",\"write\":true}" } else { "}" });
}

/// Writes the key `points`, after a comma.
pub(super) fn write_points(
    json: &mut JsonBuffer,
    message: &Message,
    points: &[Point],
    attributes: &[MessageAttribute],
) {
    let protocol = message.get_protocol();
    let points = zip_point_attributes(points, attributes);
    json.write_array(",\"points\":[", points, |json, point| write_point(json, protocol, point));
}

fn write_point(json: &mut JsonBuffer, protocol: Protocol, AttributedPoint { point, attribute }: AttributedPoint) {
    json.write_name("{\"table\":", point.point_type.into());
    match point.get_address() {
        Some(address) => json.write_integer(",\"address\":", address),
        None => json.write_raw(",\"address\":null"),
    }
    json.write_number(",\"value\":", point.value);
    match point.kind {
        ValueKind::Reading => {}
        ValueKind::Change => json.write_raw(",\"role\":\"change\""),
        ValueKind::CommandEvent => json.write_raw(",\"role\":\"command-event\""),
        ValueKind::Write => json.write_raw(",\"role\":\"write\""),
    }
    if !point.has_default_flags() {
        json.write_integer(if point.kind.is_measurement() { ",\"flags\":" } else { ",\"status\":" }, point.flags);
        if protocol == Protocol::Iec104 {
            json.write_array(",\"quality\":[", iter_quality_names(point), |json, name| json.write_name("", name));
        }
    }
    match attribute {
        Some(&MessageAttribute::PointTime { time, .. }) => json.write_value(",\"time\":", time),
        Some(&MessageAttribute::RelayControl { count, on_ms, off_ms, .. }) => {
            json.write_value(",\"control\":", format_args!("{}", format_control_code(point.value as u8)));
            json.write_integer(",\"count\":", count);
            json.write_integer(",\"on_ms\":", on_ms);
            json.write_integer(",\"off_ms\":", off_ms);
        }
        _ => {}
    }
    json.write_raw("}");
}

#[derive(Clone, Copy)]
pub(super) struct AttributedPoint<'a> {
    pub point: &'a Point,
    pub attribute: Option<&'a MessageAttribute>,
}

/// Iterates over the `points` of a message, each with its item of that message's `attributes`.
pub(super) fn zip_point_attributes<'a>(
    points: &'a [Point],
    attributes: &'a [MessageAttribute],
) -> impl Iterator<Item = AttributedPoint<'a>> {
    // The attributes of points are in the order of their points.
    let mut attributes = attributes.iter().filter(|attribute| get_point_index(attribute).is_some()).peekable();
    (0..).zip(points).map(move |(index, point)| AttributedPoint {
        point,
        attribute: attributes.next_if(|attribute| get_point_index(attribute) == Some(index)),
    })
}

/// Returns `None` for an attribute of the whole message.
fn get_point_index(attribute: &MessageAttribute) -> Option<u32> {
    match *attribute {
        MessageAttribute::PointTime { point_index, .. } | MessageAttribute::RelayControl { point_index, .. } => {
            Some(point_index)
        }
        _ => None,
    }
}

/// Returns `None` for an attribute of a point.
pub(super) fn convert_message_attribute(attribute: &MessageAttribute) -> Option<serde_json::Value> {
    Some(match attribute {
        MessageAttribute::PointTime { .. } | MessageAttribute::RelayControl { .. } => return None,
        MessageAttribute::Clock(time) => json!({"kind": "clock", "time": time}),
        MessageAttribute::IndexedTime { index, time } => json!({"kind": "indexed-time", "index": index, "time": time}),
        MessageAttribute::Identity { name, value } => json!({"kind": "identity", "name": name, "value": value}),
        MessageAttribute::File { name, is_write } => json!({"kind": "file", "name": name, "write": is_write}),
        MessageAttribute::FileError { code } => json!({"kind": "file-error", "code": code}),
        MessageAttribute::AuthenticationError { code } => json!({"kind": "authentication-error", "code": code}),
        MessageAttribute::Mask { and, or } => json!({"kind": "mask", "and": and, "or": or}),
        MessageAttribute::SequenceBreak { expected } => json!({"kind": "sequence-break", "expected": expected}),
    })
}
