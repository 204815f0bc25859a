//! The condition that a rule puts on written values.

use parsers::{INVALID_STATE, PointType, format_control_code};

use super::query::AccessedPoints;
use super::rule::Rule;
use crate::asset::device::Device;
use crate::asset::point_list::{DataType, PointInfo};
use crate::baseline::{Access, Interval, RequestAction, ValueInterval};
use crate::detectors::write_audit::{PointContext, ResultingValue, WriteTracker, iter_written_values};
use crate::handler::MessageContext;

/// The relative rounding error of a 32-bit float, with a margin. A value such as 49.9 is inexact on the wire.
const RELATIVE_TOLERANCE: f64 = f32::EPSILON as f64;

/// The control codes CLOSE, TRIP, PULSE ON, PULSE OFF, LATCH ON and LATCH OFF, with the state that each commands. A trip
/// or close code takes precedence over the operation type.
const NAMED_CONTROLS: [NamedControl; 6] = [
    NamedControl { code: 0x41, mask: 0xC0, state: 1.0 },
    NamedControl { code: 0x81, mask: 0xC0, state: 0.0 },
    NamedControl { code: 0x01, mask: 0xCF, state: 1.0 },
    NamedControl { code: 0x02, mask: 0xCF, state: 0.0 },
    NamedControl { code: 0x03, mask: 0xCF, state: 1.0 },
    NamedControl { code: 0x04, mask: 0xCF, state: 0.0 },
];

struct NamedControl {
    code: u8,
    /// The bits in which another code must equal `code` to have the same name.
    mask: u8,
    state: f64,
}

impl NamedControl {
    fn from_code(code: u8) -> Option<&'static NamedControl> {
        NAMED_CONTROLS.iter().find(|control| code & control.mask == control.code & control.mask)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ValueSelector {
    /// In engineering units. A relay control has the value of the state that it commands.
    Range(ValueInterval),
    /// A state in the point list, a relay control, `on`, `off`, `lower` or `higher`. `name` is in lower case, and `control_code` is set if
    /// [`ValueSelector::iter_controls`] has it.
    Name { name: String, control_code: Option<u8> },
}

impl ValueSelector {
    /// Iterates over the names of the relay controls, such as `TRIP`, and their codes.
    pub fn iter_controls() -> impl Iterator<Item = (String, u8)> {
        NAMED_CONTROLS.iter().map(|control| (format_control_code(control.code).to_string(), control.code))
    }

    fn matches_value(&self, written: &KnownValue) -> bool {
        let KnownValue { value, control_code, state_name, info } = *written;
        match self {
            ValueSelector::Range(range) => {
                let tolerance = if value.fract() == 0.0 { 0.0 } else { value.abs() * RELATIVE_TOLERANCE };
                value.is_finite() && range.first - tolerance <= value && value <= range.last + tolerance
            }
            ValueSelector::Name { control_code: Some(code), .. } if control_code.is_some() => {
                control_code == Some(*code)
            }
            ValueSelector::Name { name, .. } => {
                let states = info.iter().flat_map(|info| &info.states);
                let mut named_states = states.filter(|(_, label)| label.to_lowercase() == *name).peekable();
                match (named_states.peek(), name.as_str()) {
                    (None, _) if state_name.is_some() => state_name == Some(name),
                    (None, "on") => value != 0.0,
                    (None, "off") => value == 0.0,
                    _ => named_states.any(|(state, _)| *state as f64 == value),
                }
            }
        }
    }
}

struct KnownValue<'a> {
    value: f64,
    control_code: Option<u8>,
    /// The name that the protocol gives to `value`.
    state_name: Option<&'static str>,
    info: Option<&'a PointInfo>,
}

#[derive(Clone, Debug, Default)]
pub struct ValueFilter {
    /// The value must match one of these. Empty if any value will do.
    pub included: Vec<ValueSelector>,
    /// The value must match none of these.
    pub excluded: Vec<ValueSelector>,
}

impl ValueFilter {
    pub fn is_unrestricted(&self) -> bool {
        self.included.is_empty() && self.excluded.is_empty()
    }

    /// An unknown value matches, or a truncated or partial write would evade the rule.
    fn matches_value(&self, written: Option<KnownValue>) -> bool {
        written.is_none_or(|written| {
            let matches_any = |list: &[ValueSelector]| list.iter().any(|selector| selector.matches_value(&written));
            (self.included.is_empty() || matches_any(&self.included)) && !matches_any(&self.excluded)
        })
    }
}

/// Calls `visit` for each value that the request of `context` writes to a point of `rule`, if the rule's values match.
pub fn for_each_matching_value(
    rule: &Rule,
    context: &MessageContext,
    points: PointContext,
    tracker: &WriteTracker,
    mut visit: impl FnMut(Access),
) {
    let request = context.message;
    let device = Device::from_message(request);
    for written in iter_written_values(context, points.list) {
        let table = written.key.table;
        let data_type = written.info.and_then(|info| info.data_type).filter(|_| table.is_register());
        let first = written.key.address;
        let last = first.saturating_add(data_type.map_or(1, DataType::register_count) as u32 - 1);
        let accessed = AccessedPoints { table: Some(table), first, last, is_write: true };
        let mut selectors =
            rule.iter_selectors(device).filter(|selector| selector.bit.is_none_or(|bit| written.bit == Some(bit)));
        let has_point =
            rule.points.is_empty() || selectors.any(|selector| selector.overlaps(device.protocol, accessed));
        if !has_point || written.is_unchanged_bit(context, points.values) {
            continue;
        }
        let value = match tracker.compute_result(context, points, written) {
            ResultingValue::Exact(value) => Some(value),
            ResultingValue::Bounded(_) | ResultingValue::Unknown => None,
        };
        let to_known_value = |value: f64| {
            if table == PointType::BinaryOutput && request.carries_control_codes() {
                let control = NamedControl::from_code(value as u8)?;
                Some(KnownValue {
                    value: control.state,
                    control_code: Some(control.code),
                    state_name: None,
                    info: written.info,
                })
            } else {
                let state_name = request.get_state_name(value);
                let known = KnownValue { value, control_code: None, state_name, info: written.info };
                (state_name != Some(INVALID_STATE)).then_some(known)
            }
        };
        if rule.values.matches_value(value.and_then(to_known_value)) {
            let action = RequestAction { function: request.function, table: Some(table), is_write: true, object: None };
            visit(Access { action, addresses: Some(Interval { first, last }), value });
        }
    }
}
