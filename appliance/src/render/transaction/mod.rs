//! Formats each request with its response as one record of Suricata's EVE log.
//!
//! EVE's schema allows keys of our own only in `metadata` and in a DNP3 object's `points`. It has no IEC 104 object.

mod dnp3;
mod iec104;
mod modbus;
mod pairing;

use detector::asset::device::Device;
use detector::asset::listed_values::{DecodedValue, ListedValue};
use detector::asset::point_list::PointList;
use parsers::{Event, EventBatch, Point, Protocol, ProtocolViolations, Transport, ValueKind, format_control_code};

use super::json_buffer::JsonBuffer;
use super::message_json::convert_message_attribute;
use crate::config::SafeName;
use pairing::{MessageContent, Transaction, TransactionPairer};

pub struct TransactionFormatter {
    /// The completed lines. The caller drains it.
    pub json: JsonBuffer,
    pairer: TransactionPairer,
    sensor_name: String,
}

impl TransactionFormatter {
    pub fn new(sensor_name: &SafeName) -> TransactionFormatter {
        let sensor_name = sensor_name.to_string();
        TransactionFormatter { json: JsonBuffer::default(), pairer: TransactionPairer::default(), sensor_name }
    }

    /// Appends a line for each transaction that `event`, which is from `batch`, completes or times out.
    #[inline]
    pub fn process_event(&mut self, event: &Event, batch: &EventBatch, point_list: &PointList) {
        let TransactionFormatter { json, pairer, sensor_name } = self;
        pairer.on_event(event, batch, &mut |transaction| write_record(json, transaction, sensor_name, point_list));
    }

    /// Appends a line for each request that still awaits its response.
    pub fn flush_requests(&mut self, point_list: &PointList) {
        let TransactionFormatter { json, pairer, sensor_name } = self;
        pairer.remove_all(&mut |transaction| write_record(json, transaction, sensor_name, point_list));
    }
}

fn write_record(json: &mut JsonBuffer, transaction: Transaction, sensor_name: &str, point_list: &PointList) {
    let Some(MessageContent { message: first, .. }) = transaction.iter_messages().next() else { return };
    json.write_timestamp("{\"timestamp\":", first.time, "+0000");
    json.write_integer(",\"flow_id\":", first.flow_id);
    json.write_integer(",\"pcap_cnt\":", first.frame_number);
    json.write_name(",\"host\":", sensor_name);
    json.write_ip_address(",\"src_ip\":", first.get_master().ip);
    json.write_integer(",\"src_port\":", first.get_master().port);
    json.write_ip_address(",\"dest_ip\":", first.get_device().ip);
    json.write_integer(",\"dest_port\":", first.get_device().port);
    json.write_name(",\"proto\":", if first.transport == Transport::Tcp { "TCP" } else { "UDP" });
    match first.get_protocol() {
        Protocol::Modbus => modbus::write_transaction(json, transaction),
        Protocol::Dnp3 => dnp3::write_transaction(json, transaction),
        Protocol::Iec104 => iec104::write_transaction(json, transaction),
    }
    write_metadata(json, transaction, point_list);
    json.write_raw("}\n");
}

fn write_metadata(json: &mut JsonBuffer, transaction: Transaction, point_list: &PointList) {
    json.write_raw(",\"metadata\":{\"flowvars\":[");
    let mut violations = ProtocolViolations::empty();
    for content in transaction.iter_messages() {
        violations |= content.message.violations;
        // A response repeats the values of a write.
        let is_echo = |point: &Point| point.kind == ValueKind::Write && !content.message.is_request();
        if transaction.request.is_none() || !content.points.first().is_some_and(is_echo) {
            write_values(json, content, point_list);
        }
        for attribute in content.attributes.iter().filter_map(convert_message_attribute) {
            json.write_value("", attribute);
            json.write_raw(",");
        }
    }
    json.end_list("]");
    if let (Some(request), Some(response)) = (transaction.request, transaction.responses.first()) {
        let response_time = response.message.time - request.message.time;
        json.write_integer(",\"flowints\":{\"response_us\":", response_time.as_micros());
        json.write_raw("}");
    }
    if !violations.is_empty() {
        json.write_flag_names(",\"flowbits\":[", violations.iter_names().map(|(name, _)| name));
    }
    json.write_raw("}");
}

/// Writes the items of `flowvars` for the points of one message, each followed by a comma.
fn write_values(json: &mut JsonBuffer, MessageContent { message, points, .. }: MessageContent, point_list: &PointList) {
    // EVE's Modbus object has no field for decoded values.
    let needs_raw_values = message.get_protocol() == Protocol::Modbus;
    if !needs_raw_values && point_list.0.is_empty() {
        return;
    }
    for run in points.chunk_by(Point::is_followed_by) {
        if needs_raw_values {
            json.write_name("{\"table\":", run[0].point_type.into());
            run[0].get_address().into_iter().for_each(|address| json.write_integer(",\"address\":", address));
            json.write_array(",\"raw\":[", run, |json, point| json.write_number("", point.value));
            json.write_raw("},");
        }
        let is_control_code = run[0].kind == ValueKind::Write && message.carries_control_codes();
        for listed in point_list.iter_listed_values(Device::from_message(message), run) {
            write_listed_value(json, listed, is_control_code && listed.point.point_type.is_binary_control());
        }
    }
}

fn write_listed_value(json: &mut JsonBuffer, listed: ListedValue, is_control_code: bool) {
    let ListedValue { point, bit, info, value } = listed;
    json.write_value("{\"key\":", &info.name);
    json.write_name(",\"table\":", point.point_type.into());
    json.write_integer(",\"address\":", point.address);
    bit.into_iter().for_each(|bit| json.write_integer(",\"bit\":", bit));
    if is_control_code {
        json.write_value(",\"state\":", format_args!("{}", format_control_code(point.value as u8)));
    } else if let Some(DecodedValue::Number(value)) = value
        && value.is_finite()
    {
        // The schema makes `value` a string.
        json.write_number(",\"value\":\"", value);
        json.write_raw("\"");
        if let Some(state) = info.find_state(value) {
            json.write_value(",\"state\":", state);
        } else if !info.units.is_empty() {
            json.write_value(",\"units\":", &info.units);
        }
    }
    json.write_raw("},");
}
