//! Reads the `[[rule]]` tables of a policy.

use std::sync::Arc;

use anyhow::Result;
use detector::alert::Severity;
use detector::asset::point_list::{DataType, PointAddress, PointInfo, PointList};
use detector::baseline::{AddressInterval, Interval};
use detector::behaviour::Behaviour;
use detector::detectors::policy::{
    PointSelector, Rule, RuleOperation, RuleOrigin, RuleProtocol, ValueFilter, ValueSelector,
};
use detector::util::range_set::{RangeFilter, RangeSet, to_key_range};
use parsers::{PointType, Protocol, Transport};
use strum::IntoEnumIterator;

use super::document::{Item, Table};
use super::hosts::AddressNames;
use super::hours::parse_weekly_window;

pub const RULE_KEYS: [&str; 19] = [
    "name",
    "severity",
    "source",
    "except_source",
    "target",
    "except_target",
    "operation",
    "protocol",
    "port",
    "except_port",
    "unit",
    "function",
    "table",
    "addresses",
    "point",
    "values",
    "outside_values",
    "hours",
    "outside_hours",
];

const ALL_ADDRESSES: AddressInterval = Interval { first: 0, last: u32::MAX };
const TRANSPORTS: [Transport; 3] = [Transport::Tcp, Transport::Udp, Transport::Icmp];

/// Returns the `severity` of `table`, or that of a violation by default.
pub fn parse_severity(table: Table) -> Result<Severity> {
    let default_severity = Behaviour::PolicyContact.metadata().severity;
    table.get_item("severity")?.map_or(Ok(default_severity), |item| item.parse_choice(Severity::iter()))
}

pub fn parse_rule(table: Table, names: &AddressNames, point_list: &PointList) -> Result<Rule> {
    let parse_windows = |key| table.parse_items(key, |item| item.parse_with(parse_weekly_window).map(Arc::new));
    let parse_values = |key| table.parse_items(key, |item| parse_value(item, point_list));
    let rule = Rule {
        name: table.require_item("name")?.parse_name()?.into(),
        origin: RuleOrigin::Rule,
        severity: parse_severity(table)?,
        source: names.parse_filter(table, "source", "except_source")?,
        target: names.parse_filter(table, "target", "except_target")?,
        minutes: RangeFilter { included: parse_windows("hours")?, excluded: parse_windows("outside_hours")? },
        protocols: table.parse_items("protocol", parse_protocol)?,
        port: RangeFilter {
            excluded: parse_integer_filter(table, "except_port", u16::MAX.into())?.included,
            ..parse_integer_filter(table, "port", u16::MAX.into())?
        },
        unit: parse_integer_filter(table, "unit", u16::MAX.into())?,
        function: parse_integer_filter(table, "function", u8::MAX.into())?,
        operations: table.parse_items("operation", |item| item.parse_choice(RuleOperation::iter()))?,
        points: parse_points(table, point_list)?,
        values: ValueFilter { included: parse_values("values")?, excluded: parse_values("outside_values")? },
    };
    if is_read_only(&rule) && !rule.values.is_unrestricted() {
        return Err(table.build_error("operation", "`values` and `outside_values` apply only to writes"));
    }
    Ok(rule)
}

fn is_read_only(rule: &Rule) -> bool {
    let is_read = |operation: &RuleOperation| matches!(operation, RuleOperation::Read | RuleOperation::Identify);
    !rule.operations.is_empty() && rule.operations.iter().all(is_read)
}

fn parse_protocol(item: &Item) -> Result<RuleProtocol> {
    let name = item.text.trim();
    let transport = name.parse().ok().filter(|transport| TRANSPORTS.contains(transport));
    let protocol = name.parse().ok().map(RuleProtocol::Application).or(transport.map(RuleProtocol::Transport));
    protocol.ok_or_else(|| {
        let names = Protocol::ALL.iter().map(Protocol::to_string).chain(TRANSPORTS.iter().map(Transport::to_string));
        let names = Vec::from_iter(names).join(", ");
        item.build_error(format!(
            "unknown value `{name}`; expected one of {names}. For another protocol, give its `port`"
        ))
    })
}

/// Returns the integers and inclusive ranges of `key`. One item can list several, separated by commas.
fn parse_integer_ranges(table: Table, key: &'static str, max: u32) -> Result<Vec<AddressInterval>> {
    let parse_range = |text: &str| {
        let (first, last) = text.split_once("..").or_else(|| text.split_once('-')).unwrap_or((text, text));
        let range = Interval { first: first.trim().parse().ok()?, last: last.trim().parse().ok()? };
        (range.first <= range.last && range.last <= max).then_some(range)
    };
    let parse_list = |text: &str| {
        let ranges: Option<Vec<_>> = text.split(',').map(parse_range).collect();
        ranges.ok_or_else(|| format!("expected an integer from 0 to {max}, or an ascending range such as \"0..7\""))
    };
    Ok(table.parse_items(key, |item| item.parse_with(parse_list))?.concat())
}

fn parse_integer_filter(table: Table, key: &'static str, max: u32) -> Result<RangeFilter> {
    let ranges = parse_integer_ranges(table, key, max)?;
    let ranges = Vec::from_iter(ranges.iter().map(|range| to_key_range(range.first, range.last)));
    let included = Vec::from_iter((!ranges.is_empty()).then(|| Arc::new(RangeSet::new(ranges))));
    Ok(RangeFilter { included, excluded: Vec::new() })
}

fn parse_points(table: Table, point_list: &PointList) -> Result<Vec<PointSelector>> {
    let has_addresses = table.has_key("table") || table.has_key("addresses");
    if has_addresses && table.has_key("point") {
        return Err(
            table.build_error("point", "a named point has its own table and address; remove `table` and `addresses`")
        );
    }
    if !has_addresses {
        return Ok(table.parse_items("point", |item| find_named_points(item, point_list))?.concat());
    }
    let point_types = table.parse_items("table", |item| item.parse_choice(PointType::iter()))?;
    let mut point_types = Vec::from_iter(PointType::iter().filter(|known| point_types.contains(known)).map(Some));
    let mut ranges = parse_integer_ranges(table, "addresses", u32::MAX)?;
    if point_types.is_empty() {
        point_types.push(None);
    }
    if ranges.is_empty() {
        ranges.push(ALL_ADDRESSES);
    }
    let to_selector = |table, addresses| PointSelector { ip: None, unit: None, table, addresses, bit: None };
    Ok(point_types.iter().flat_map(|table| ranges.iter().map(|range| to_selector(*table, *range))).collect())
}

/// Returns every point of `point_list` whose name matches `item`, in which `*` stands for any text.
fn find_named_points(item: &Item, point_list: &PointList) -> Result<Vec<PointSelector>> {
    let pattern = item.text.trim();
    let to_selector = |(point, info): (&PointAddress, &PointInfo)| {
        let PointAddress { ip, unit, table, address, bit } = *point;
        let register_count = info.data_type.filter(|_| table.is_register()).map_or(1, DataType::register_count);
        let addresses = Interval { first: address, last: address.saturating_add(register_count as u32 - 1) };
        PointSelector { ip: Some(ip), unit, table: Some(table), addresses, bit }
    };
    let parts = Vec::from_iter(pattern.split('*').map(str::as_bytes));
    let rows = point_list.0.iter().filter(|(_, info)| matches_pattern(info.name.as_bytes(), &parts));
    let selectors = Vec::from_iter(rows.map(to_selector));
    match selectors.is_empty() {
        true if point_list.0.is_empty() => {
            Err(item.build_error(format!("`{pattern}` needs a point list; give one with --points or in the profile")))
        }
        true => Err(item.build_error(format!("unknown point `{pattern}`; the point list has no such name"))),
        false => Ok(selectors),
    }
}

/// Returns true if `name` consists of `parts` with any bytes between them, ignoring ASCII case.
fn matches_pattern(name: &[u8], parts: &[&[u8]]) -> bool {
    let [first, middle @ .., last] = parts else { return parts.iter().all(|part| name.eq_ignore_ascii_case(part)) };
    let Some(end) = name.len().checked_sub(last.len()).filter(|end| *end >= first.len()) else { return false };
    let skip_part = |start: usize, part: &&[u8]| {
        let is_match = |offset: &usize| name[*offset..][..part.len()].eq_ignore_ascii_case(part);
        (start..=end.checked_sub(part.len())?).find(is_match).map(|offset| offset + part.len())
    };
    name[..first.len()].eq_ignore_ascii_case(first)
        && name[end..].eq_ignore_ascii_case(last)
        && middle.iter().try_fold(first.len(), skip_part).is_some()
}

/// Parses a number, a range whose ends are optional, the name of a relay control, or the label of a state.
fn parse_value(item: &Item, point_list: &PointList) -> Result<ValueSelector> {
    item.parse_with(|text| {
        let parse_number = |text: &str| text.trim().parse().ok().filter(|number: &f64| number.is_finite());
        let parse_bound = |text: &str, default| if text.is_empty() { Some(default) } else { parse_number(text) };
        let parse_range = |(first, last)| {
            Some(Interval { first: parse_bound(first, f64::MIN)?, last: parse_bound(last, f64::MAX)? })
        };
        let range = parse_number(text).map(Interval::from_value).or_else(|| text.split_once("..").and_then(parse_range));
        if let Some(range) = range.filter(|range| range.first <= range.last) {
            return Ok(ValueSelector::Range(range));
        }
        let name = text.to_lowercase();
        let control_name = name.replace(['_', '-'], " ");
        let control = ValueSelector::iter_controls().find(|(known, _)| known.eq_ignore_ascii_case(&control_name));
        let mut labels = point_list.0.values().flat_map(|info| &info.states);
        if control.is_some() || matches!(name.as_str(), "on" | "off" | "lower" | "higher") || labels.any(|(_, label)| label.to_lowercase() == name) {
            return Ok(ValueSelector::Name { control_code: control.map(|(_, code)| code), name });
        }
        Err("expected a number, an ascending range such as \"0..100\", on, off, a control such as TRIP, or a state in the point list")
    })
}
