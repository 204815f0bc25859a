//! The constant properties of each protocol, and the [`Protocol`] methods that read them.

use std::fmt;

use super::dispatch::dispatch_protocol;
use crate::event::{ObjectRange, Operation, PointType, Protocol};

/// See [`Protocol::get_state_name`].
pub const INVALID_STATE: &str = "invalid";

/// Each protocol's module defines one as `METADATA`.
pub struct ProtocolMetadata {
    /// The name for use in a sentence.
    pub name: &'static str,
    pub default_port: u16,
    pub tls_port: u16,
    /// The word before a unit address, as in `10.0.0.1 unit 3`. It is part of stored inventory keys.
    pub unit_label: &'static str,
    /// The specification's term for the station that responds to requests.
    pub device_label: &'static str,
    /// The term for the number that qualifies a request without points. See [`Protocol::format_object`].
    pub object_label: &'static str,
    pub point_types: &'static [PointType],
    pub max_address: u32,
    /// Object ranges have a group and a variation.
    pub has_object_groups: bool,
    /// An [`ObjectRange::count`] of zero selects all addresses. Otherwise it is malformed.
    pub zero_count_means_all: bool,
    /// Devices report a change only once, so a capture gap can lose it permanently.
    pub reports_by_exception: bool,
    /// Devices report the value of an output in the table that a master writes, and not only as an input.
    pub reports_outputs: bool,
    /// Devices send each event at once and often in a message of its own, so a fault causes a burst of messages.
    pub streams_events: bool,
    /// The unit of the messages that concern all units of a host, such as the keep-alives of a connection. It is not a
    /// device. The units of such a protocol share their connections, and so their masters and their liveness.
    pub global_unit: Option<u16>,
    /// The length in bytes of the longest frame that the parser accepts.
    pub(super) max_frame_length: usize,
    pub(super) read_functions: &'static [u8],
    pub(super) write_functions: &'static [u8],
    pub(super) select_functions: &'static [u8],
    pub(super) tunnel_functions: &'static [u8],
    pub(super) find_subfunction: fn(u8, u16) -> Option<Subfunction>,
    pub(super) get_function_name: fn(u8) -> Option<&'static str>,
    pub(super) get_object_name: fn(u16) -> Option<&'static str>,
    pub(super) get_state_name: fn(u8, f64) -> Option<&'static str>,
}

/// A subfunction that has its own name and meaning, whatever its function does otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subfunction {
    /// In lowercase.
    pub name: &'static str,
    pub operation: Operation,
}

impl Protocol {
    #[inline]
    pub const fn get_metadata(self) -> &'static ProtocolMetadata {
        dispatch_protocol!(self, module => &module::METADATA)
    }

    /// Returns the first protocol whose [`ProtocolMetadata::unit_label`] is `label`.
    pub fn from_unit_label(label: &str) -> Option<Protocol> {
        Protocol::ALL.into_iter().find(|protocol| protocol.get_metadata().unit_label == label)
    }

    /// Returns the name for use in a sentence. `Display` gives the lowercase identifier.
    pub fn get_name(self) -> &'static str {
        self.get_metadata().name
    }

    /// Returns the specification's name for `function` in lowercase, or `None` if it defines none.
    pub fn get_function_name(self, function: u8) -> Option<&'static str> {
        (self.get_metadata().get_function_name)(function)
    }

    /// Returns `None` unless the subfunction `code` of `function` has its own name and meaning.
    pub fn find_subfunction(self, function: u8, code: u16) -> Option<Subfunction> {
        (self.get_metadata().find_subfunction)(function, code)
    }

    /// Returns the name of `subfunction` if it has its own, and otherwise that of `function`.
    pub fn get_request_name(self, function: u8, subfunction: Option<u16>) -> Option<&'static str> {
        let subfunction = subfunction.and_then(|code| self.find_subfunction(function, code));
        subfunction.map(|subfunction| subfunction.name).or_else(|| self.get_function_name(function))
    }

    /// Returns the name in lowercase, such as `on` or `higher`, of the state that a request with `function` sets by
    /// writing `value`. Returns `None` unless the function names its states. One that it forbids is
    /// [`INVALID_STATE`].
    pub fn get_state_name(self, function: u8, value: f64) -> Option<&'static str> {
        (self.get_metadata().get_state_name)(function, value)
    }

    /// Returns true if `function` carries another protocol, whose requests are its subfunctions.
    pub fn is_tunnel_function(self, function: u8) -> bool {
        self.get_metadata().tunnel_functions.contains(&function)
    }

    /// Returns true if `function` polls point values.
    #[inline]
    pub fn is_read_function(self, function: u8) -> bool {
        dispatch_protocol!(self, module => module::METADATA.read_functions.contains(&function))
    }

    /// Returns true if `function` changes points regardless of its objects, so its response alone shows a write.
    #[inline]
    pub fn is_write_function(self, function: u8) -> bool {
        dispatch_protocol!(self, module => module::METADATA.write_functions.contains(&function))
    }

    /// Returns true if `function` is the first step of select-before-operate.
    #[inline]
    pub fn is_select_function(self, function: u8) -> bool {
        self.get_metadata().select_functions.contains(&function)
    }

    /// Returns the first and last address of `range`, or `None` if it selects all addresses. Where a count of zero is
    /// malformed, it selects only the first address, so that it cannot authorize them all.
    #[inline]
    pub fn get_address_bounds(self, range: &ObjectRange) -> Option<(u32, u32)> {
        if range.count == 0 && self.get_metadata().zero_count_means_all {
            return None;
        }
        Some((range.start, range.start.saturating_add(range.count.saturating_sub(1))))
    }

    /// Formats an object group or a subfunction, such as `group 50 (time and date)`.
    pub fn format_object(self, object: u16) -> impl fmt::Display {
        let metadata = self.get_metadata();
        fmt::from_fn(move |f| match (metadata.get_object_name)(object) {
            Some(name) => write!(f, "{} {object} ({name})", metadata.object_label),
            None => write!(f, "{} {object}", metadata.object_label),
        })
    }

    /// Lists the names of all protocols, with `conjunction` before the last: `Modbus or DNP3`.
    pub fn format_names(conjunction: &str) -> impl fmt::Display {
        format_list(Protocol::ALL.map(Protocol::get_name), conjunction)
    }

    /// Lists the default ports of all protocols, with `conjunction` before the last: `502 or 20000`.
    pub fn format_ports(conjunction: &str) -> impl fmt::Display {
        format_list(Protocol::ALL.map(|protocol| protocol.get_metadata().default_port), conjunction)
    }
}

impl PointType {
    /// Returns the first protocol that has this point type.
    pub fn get_protocol(self) -> Protocol {
        let has_type = |protocol: &Protocol| protocol.get_metadata().point_types.contains(&self);
        Protocol::ALL.into_iter().find(has_type).expect("every point type is listed in a protocol's metadata")
    }
}

fn format_list<T: fmt::Display, const N: usize>(items: [T; N], conjunction: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        items.iter().enumerate().try_for_each(|(index, item)| match index {
            0 => write!(f, "{item}"),
            _ if index == N - 1 => write!(f, " {conjunction} {item}"),
            _ => write!(f, ", {item}"),
        })
    })
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn protocols_are_listed_in_index_order() {
        assert!(Protocol::ALL.iter().map(|&protocol| protocol as usize).eq(0..Protocol::COUNT));
    }

    #[test]
    fn every_point_type_belongs_to_a_protocol() {
        for point_type in PointType::iter() {
            assert!(point_type.get_protocol().get_metadata().point_types.contains(&point_type));
        }
    }

    #[test]
    fn list_has_the_conjunction_only_before_its_last_item() {
        assert_eq!(format_list([1, 2], "or").to_string(), "1 or 2");
        assert_eq!(format_list([1, 2, 3], "and").to_string(), "1, 2 and 3");
    }

    #[test]
    fn zero_count_selects_all_addresses_only_where_it_is_legal() {
        let range = ObjectRange { point_type: None, group: 0, variation: 0, is_write: false, start: 7, count: 0 };
        assert_eq!(Protocol::Modbus.get_address_bounds(&range), Some((7, 7)));
        assert_eq!(Protocol::Dnp3.get_address_bounds(&range), None);
        assert_eq!(Protocol::Dnp3.get_address_bounds(&ObjectRange { count: 3, ..range }), Some((7, 9)));
    }
}
