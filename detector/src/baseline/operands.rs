//! Names the function, the points and the values of an `allow` entry.

use parsers::app_layer::dnp3::codes::function::WRITE;
use parsers::{PointType, Protocol, format_control_code};

use super::{AddressInterval, RequestAction, ValueInterval};
use crate::asset::device::Device;
use crate::asset::point_list::{DataType, PointAddress, PointInfo, PointList};
use crate::util::format::format_list;

const MAX_NAMED_POINTS: usize = 4;

/// The operands of one `allow` entry.
#[derive(Clone, Copy)]
pub(crate) struct Operands<'a> {
    pub device: Device,
    pub action: RequestAction,
    pub addresses: Option<AddressInterval>,
    pub points: &'a PointList,
}

impl Operands<'_> {
    pub fn format_function(self) -> String {
        let Some(code) = self.action.function else {
            return if self.device.is_global_unit() { "connection control frames" } else { "link layer only" }.into();
        };
        let name = self.device.protocol.get_request_name(code, self.action.object);
        name.map_or_else(|| format!("function {code}"), String::from)
    }

    /// Returns the rows of the point list whose value has one of the addresses, in order of address.
    fn list_rows(&self) -> Vec<&PointInfo> {
        let Some(table) = self.action.table else { return Vec::new() };
        let AddressInterval { first, last } = self.addresses.unwrap_or(AddressInterval { first: 0, last: u32::MAX });
        let iter_rows = |unit| {
            let to_address = |address, bit| PointAddress { ip: self.device.ip, unit, table, address, bit };
            let lowest = first.saturating_sub(DataType::MAX_REGISTER_COUNT as u32 - 1);
            self.points.0.range(to_address(lowest, None)..=to_address(last, Some(u8::MAX)))
        };
        let mut rows = Vec::from_iter(iter_rows(Some(self.device.unit)).chain(iter_rows(None)));
        rows.retain(|(point, info)| point.address.saturating_add(count_addresses(table, info)) > first);
        rows.sort_by_key(|(point, _)| (point.address, point.bit));
        rows.dedup_by_key(|(point, _)| (point.address, point.bit));
        rows.into_iter().map(|(_, info)| info).collect()
    }

    /// Returns `None` if the point list names none of the points.
    pub fn format_point_names(self) -> Option<String> {
        let rows = self.list_rows();
        (!rows.is_empty()).then(|| format_list(rows.iter().map(|info| &info.name), MAX_NAMED_POINTS))
    }

    /// Returns the ends of the raw `values` as control codes, as states or in engineering units. Returns `None` if
    /// only their raw form is known, as for one register of a float.
    pub fn format_values(self, values: ValueInterval) -> Option<String> {
        let table = self.action.table?;
        let format_ends = |separator: &str, format_value: &dyn Fn(f64) -> String| {
            let mut ends = vec![format_value(values.first), format_value(values.last)];
            ends.dedup();
            Some(ends.join(separator))
        };
        let has_control_codes = self.device.protocol == Protocol::Dnp3 && self.action.function != Some(WRITE);
        if table == PointType::BinaryOutput && has_control_codes {
            return format_ends(", ", &|value| format_control_code(value as u8).to_string());
        }
        let get_state_name = |value| self.device.protocol.get_state_name(self.action.function?, value);
        if get_state_name(values.first).is_some() && self.list_rows().iter().all(|info| info.states.is_empty()) {
            return format_ends(", ", &|value| get_state_name(value).unwrap_or_default().to_uppercase());
        }
        let [info] = self.list_rows()[..] else { return None };
        let is_signed = table.is_register() && info.data_type == Some(DataType::Int16);
        let is_raw_value = count_addresses(table, info) == 1
            && !(table.is_register() && info.data_type == Some(DataType::Bit))
            && info.exponent_address.is_none()
            && !(is_signed && values.last > f64::from(i16::MAX));
        let separator = if table.is_binary_control() { ", " } else { " to " };
        format_ends(separator, &|value| info.format_value(info.to_engineering_units(value))).filter(|_| is_raw_value)
    }
}

fn count_addresses(table: PointType, info: &PointInfo) -> u32 {
    info.data_type.filter(|_| table.is_register()).map_or(1, DataType::register_count) as u32
}
