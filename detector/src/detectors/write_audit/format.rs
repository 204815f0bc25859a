//! Formats point values and writes for alerts and write records.

use parsers::{Message, Operation, PointType, format_control_code};

use super::registers::RegisterBits;
use super::values::{WrittenContent, WrittenValue, iter_written_values};
use crate::asset::device::PointKey;
use crate::asset::point_list::{DataType, PointInfo, PointList};
use crate::asset::value_cache::ValueCache;
use crate::handler::MessageContext;
use crate::util::format::format_number;

/// Indexed by the value of a double-bit input.
const DOUBLE_BIT_STATES: [&str; 4] = ["in transit", "off", "on", "indeterminate"];

/// Formats `value`, which is in engineering units, as in `open`, `on` or `230.5 V`.
pub fn format_point_value(table: PointType, info: Option<&PointInfo>, value: f64) -> String {
    let has_labels = info.is_some_and(|info| !info.states.is_empty());
    let is_bit = table.is_register() && info.is_some_and(|info| info.data_type == Some(DataType::Bit));
    if !has_labels && table == PointType::DoubleBitInput {
        DOUBLE_BIT_STATES[value as usize % DOUBLE_BIT_STATES.len()].into()
    } else if !has_labels && (table.is_binary_control() || table.is_binary_status() || is_bit) {
        if value == 0.0 { "off" } else { "on" }.into()
    } else {
        info.map_or_else(|| format_number(value), |info| info.format_value(value))
    }
}

/// Like [`format_point_value`], but the value of a relay control in `request` is a control code, not a state. A partial
/// write is formatted as its bits: `0x4B00 in register 1`, `0x0004 under mask 0x000C in register 7`.
pub fn format_written_value(request: &Message, WrittenValue { key, info, content, .. }: WrittenValue) -> String {
    match content {
        WrittenContent::Whole(value) if key.table == PointType::BinaryOutput && request.carries_control_codes() => {
            format_control_code(value as u8).to_string()
        }
        WrittenContent::Whole(value) => match request.get_state_name(value) {
            Some(name) if info.is_none_or(|info| info.find_state(value).is_none()) => name.to_uppercase(),
            _ => format_point_value(key.table, info, value),
        },
        WrittenContent::Unscaled(raw_value) => format!("{} before its scale factor", format_number(raw_value)),
        WrittenContent::Partial(updates) => {
            let changed = (u64::from(key.address)..).zip(updates).filter(|(_, update)| update.mask != 0);
            let parts = Vec::from_iter(changed.map(|(address, RegisterBits { value, mask })| match mask {
                u16::MAX => format!("{value:#06X} in register {address}"),
                _ => format!("{value:#06X} under mask {mask:#06X} in register {address}"),
            }));
            if parts.is_empty() { "its current value".into() } else { parts.join(", ") }
        }
        WrittenContent::Unknown => "unknown".into(),
    }
}

/// Returns a predicate such as `sent TRIP to Feeder 12 breaker` or `set Voltage setpoint to 11.2 kV`, or `None` if the
/// request sets no point. It names the value that includes `primary_point`, or else the first value. Of the bits of
/// a register, it prefers one that changes. `values` has the scale factors and the bits before the request.
pub fn describe_write(
    context: &MessageContext,
    operation: Operation,
    point_list: &PointList,
    values: Option<&ValueCache>,
    primary_point: Option<PointKey>,
) -> Option<String> {
    let iter_values = || iter_written_values(context, point_list);
    let get_primary_offset = |written: &WrittenValue| {
        primary_point.filter(|primary| primary.table == written.key.table)?.address.checked_sub(written.key.address)
    };
    let is_unchanged = |written: &WrittenValue| values.is_some_and(|values| written.is_unchanged_bit(context, values));
    let primary = (iter_values().filter(|written| get_primary_offset(written).is_some()))
        .min_by_key(|written| (get_primary_offset(written), is_unchanged(written)));
    let written = primary.or_else(|| iter_values().min_by_key(is_unchanged))?;
    let written = values.map_or(written, |values| written.apply_scale_factor(context, values));
    let name = written.get_name();
    let value = match written.content {
        WrittenContent::Unknown => "an unknown value".into(),
        _ => format_written_value(context.message, written),
    };
    let others = match iter_values().count() - 1 {
        0 => String::new(),
        1 => ", and 1 more point".into(),
        other_count => format!(", and {other_count} more points"),
    };
    Some(match (operation, written.key.table) {
        (Operation::Select, _) => format!("selected {name} for {value}{others}"),
        (_, PointType::BinaryOutput) => format!("sent {value} to {name}{others}"),
        _ => format!("set {name} to {value}{others}"),
    })
}
