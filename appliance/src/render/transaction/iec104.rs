//! The `iec104` object of an EVE record. Suricata has none, so an ASDU has the keys that `decode` gives it.

use super::pairing::{MessageContent, Transaction};
use crate::render::json_buffer::JsonBuffer;
use crate::render::message_json::{write_header_field, write_points};

pub fn write_transaction(json: &mut JsonBuffer, transaction: Transaction) {
    json.write_raw(",\"event_type\":\"iec104\",\"iec104\":{");
    if let Some(request) = &transaction.request {
        json.write_raw("\"request\":");
        write_asdu(json, request);
        json.write_raw(",");
    }
    json.write_array("\"responses\":[", transaction.responses, write_asdu);
    json.write_raw("}");
}

fn write_asdu(json: &mut JsonBuffer, &MessageContent { message, ranges, points, attributes }: &MessageContent) {
    json.write_value("{\"function\":", message.function);
    message.for_each_header_field(|key, value| write_header_field(json, key, value));
    if let ([range], []) = (ranges, points) {
        json.write_integer(",\"address\":", range.start);
    }
    write_points(json, message, points, attributes);
    json.write_raw("}");
}
