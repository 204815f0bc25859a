//! The addresses and the encoding of a value, from the point list or inferred from its samples.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use parsers::{Operation, Point, ValueKind};

use crate::asset::device::{DeviceId, PointKey};
use crate::asset::point_list::{ByteOrder, DataType, PointList};
use crate::asset::value_cache::ValueCache;
use crate::detectors::process::register_format::{RegisterFormat, count_addresses, find_listed_value};
use crate::detectors::write_audit::format_point_value;
use crate::handler::MessageContext;
use crate::storage::stored_schema;

/// Two registers are taken as a float only if every sample is zero or has such a magnitude.
const FLOAT_MAGNITUDES: RangeInclusive<f64> = 1e-4..=1e7;
/// A float at an odd address is chosen only if its total variation is this fraction of that at the even address.
const ODD_ADDRESS_VARIATION: f64 = 0.9;
/// An integer that fits both types is unsigned from here, so that it is far from the wrap-around of its type.
const MIN_UNSIGNED_VALUE: f64 = 16_384.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ValueLayout {
    /// The value's first address.
    pub key: PointKey,
    pub device_id: DeviceId,
    /// `None` unless the point is a register.
    pub format: Option<RegisterFormat>,
}

impl ValueLayout {
    pub fn get_addresses(&self) -> Range<u32> {
        self.key.address..self.key.address.saturating_add(count_addresses(self.format))
    }

    pub fn iter_keys(&self) -> impl Iterator<Item = PointKey> + use<> {
        let key = self.key;
        self.get_addresses().map(move |address| PointKey { address, ..key })
    }

    /// Decodes the contents of the addresses. Returns `None` if one is missing, or if the result is not finite.
    pub fn decode(&self, raw_values: impl Iterator<Item = Option<f64>>) -> Option<f64> {
        let mut buffer = [0.0; DataType::MAX_REGISTER_COUNT];
        let mut value_count = 0;
        for (slot, raw_value) in buffer.iter_mut().zip(raw_values) {
            *slot = raw_value?;
            value_count += 1;
        }
        let raw_values = &buffer[..value_count];
        let value = self.format.map_or(*raw_values.first()?, |format| format.decode(raw_values.iter().copied()));
        value.is_finite().then_some(value)
    }

    pub fn read_cached_value(&self, values: &ValueCache) -> Option<f64> {
        self.decode(self.get_addresses().map(|address| values.get_value(self.device_id, self.key.table, address)))
    }

    /// Formats a result of [`ValueLayout::decode`] in the units of `points`.
    pub fn format_value(&self, points: &PointList, value: f64) -> String {
        let info = points.get_info(&self.key);
        format_point_value(self.key.table, info, info.map_or(value, |info| info.to_engineering_units(value)))
    }
}

/// Returns the values that the request sets, or none if it is not a write.
pub fn get_written_points<'a>(context: &MessageContext<'a>) -> &'a [Point] {
    let points = context.batch.get_points(context.message);
    let is_write = points.iter().all(|point| point.kind == ValueKind::Write && point.get_address().is_some())
        && Operation::from_request(context.message, context.batch).is_write();
    if is_write { points } else { &[] }
}

/// Returns the lowest and the highest of `values`.
pub fn find_extremes(values: impl IntoIterator<Item = f64>) -> Option<(f64, f64)> {
    values.into_iter().map(|value| (value, value)).reduce(|(min, max), (value, _)| (min.min(value), max.max(value)))
}

/// Returns the layouts of the values that include `keys`, which must be sorted.
///
/// `read_series` returns the samples of a candidate, in time order. It returns no
/// samples if the candidate's addresses do not belong together.
pub fn infer_layouts(
    keys: impl Iterator<Item = (PointKey, DeviceId)>,
    points: &PointList,
    read_series: impl Fn(&ValueLayout) -> Vec<f64>,
) -> Vec<ValueLayout> {
    let mut layouts = Vec::new();
    let mut covered_keys = BTreeSet::new();
    for (key, device_id) in keys {
        if covered_keys.contains(&key) {
            continue;
        }
        let raw_layout = ValueLayout { key, device_id, format: None };
        let layout = if !key.table.is_register() {
            raw_layout
        } else if let Some(listed) = find_listed_value(points, &key)
            && let Some(format) = RegisterFormat::from_point_info(listed.info)
        {
            ValueLayout { key: listed.start, device_id, format: Some(format) }
        } else {
            let high_words = [Some(key.address), key.address.checked_add(1), key.address.checked_sub(1)];
            let mut floats =
                high_words.into_iter().filter_map(|address| infer_float(raw_layout, address?, &read_series));
            let is_available = |float: &ValueLayout| {
                float.get_addresses().contains(&key.address)
                    && float.iter_keys().all(|key| !covered_keys.contains(&key))
            };
            floats.find(is_available).unwrap_or_else(|| infer_integer(raw_layout, &read_series))
        };
        covered_keys.extend(layout.iter_keys());
        layouts.push(layout);
    }
    layouts
}

/// Returns the float whose high word is at `high_address` in the table of `register`, if the samples fit one.
fn infer_float(
    register: ValueLayout,
    high_address: u32,
    read_series: &impl Fn(&ValueLayout) -> Vec<f64>,
) -> Option<ValueLayout> {
    let starts = [(Some(high_address), ByteOrder::Abcd), (high_address.checked_sub(1), ByteOrder::Cdab)];
    let candidates = starts.into_iter().filter_map(|(address, byte_order)| {
        let key = PointKey { address: address?, ..register.key };
        let layout = ValueLayout { key, format: Some(RegisterFormat::new(DataType::Float32, byte_order)), ..register };
        let series = read_series(&layout);
        let is_plausible = series.iter().any(|value| *value != 0.0)
            && series.iter().all(|value| *value == 0.0 || FLOAT_MAGNITUDES.contains(&value.abs()));
        // The wrong low word adds noise.
        let variation: f64 = series.array_windows().map(|[previous, next]| (next - previous).abs()).sum();
        let is_odd = !key.address.is_multiple_of(2);
        is_plausible.then_some((if is_odd { variation / ODD_ADDRESS_VARIATION } else { variation }, is_odd, layout))
    });
    candidates.min_by(|left, right| left.0.total_cmp(&right.0).then(left.1.cmp(&right.1))).map(|(_, _, layout)| layout)
}

/// Returns `register` with the signedness that gives its samples the smaller range.
fn infer_integer(register: ValueLayout, read_series: &impl Fn(&ValueLayout) -> Vec<f64>) -> ValueLayout {
    let unsigned = ValueLayout { format: Some(RegisterFormat::UINT16), ..register };
    let signed = ValueLayout { format: Some(RegisterFormat::INT16), ..register };
    let (min, max) = find_extremes(read_series(&unsigned)).unwrap_or_default();
    let (signed_min, signed_max) = find_extremes(read_series(&signed)).unwrap_or_default();
    let is_near_sign_change = signed_min.abs().min(signed_max.abs()) >= MIN_UNSIGNED_VALUE;
    let range = max - min;
    let signed_range = signed_max - signed_min;
    if range < signed_range || range == signed_range && is_near_sign_change { unsigned } else { signed }
}

stored_schema! {
    struct ValueLayout { key: PointKey, device_id: DeviceId, format: Option<RegisterFormat> }
}
