//! Describes the differences between two baselines as sentences.

use std::collections::BTreeSet;
use std::net::IpAddr;

use parsers::Duration;

use crate::asset::host_list::format_protocol_label;
use crate::asset::point_list::PointList;
use crate::baseline::{
    Baseline, BaselineEntry, Interval, Operands, RequestAction, Service, ServiceRange, SubjectIndex,
};
use crate::detectors::profile_change::{ChangeCategory, ChangeKind, ProfileChange};
use crate::util::format::{format_count, format_duration};

/// A peak or a timeout has changed if it differs by this factor.
const MIN_LIMIT_RATIO: f64 = 1.25;
/// A peak has changed only if it also differs by this count, since a window can catch one more poll.
const MIN_PEAK_CHANGE: u32 = 3;

pub fn list_baseline_changes(old: &Baseline, new: &Baseline, points: &PointList) -> Vec<ProfileChange> {
    let [old_index, new_index] = [old, new].map(|baseline| SubjectIndex::new(&baseline.entries));
    let create_change = |kind: ChangeKind, entry: &BaselineEntry| {
        let (category, host) = classify_entry(entry);
        ProfileChange {
            kind,
            category,
            host,
            summary: describe_entry(entry, points) + ".",
            lines: vec![entry.to_string()],
        }
    };
    let mut changes = Vec::new();
    for entry in &new.entries {
        let mut previous = old_index.find_entries(&old.entries, entry);
        let is_equivalent = |other: &BaselineEntry| other.covers(entry) && entry.covers(other);
        match previous.find(|previous| has_same_subject(previous, entry)) {
            Some(_) if old_index.find_entries(&old.entries, entry).any(is_equivalent) => {}
            Some(previous) if previous.has_limits() => {
                let change =
                    ProfileChange { category: ChangeCategory::Rate, ..create_change(ChangeKind::Changed, entry) };
                changes.extend(
                    describe_limit_changes(previous, entry).map(|summary| ProfileChange { summary, ..change.clone() }),
                );
            }
            Some(previous) => {
                let mut change = create_change(ChangeKind::Changed, entry);
                change.summary =
                    format!("{} (was {}).", describe_entry(entry, points), describe_values(previous, points));
                changes.push(change);
            }
            None if !old_index.is_covered(&old.entries, entry) => changes.push(create_change(ChangeKind::Added, entry)),
            None => {}
        }
    }
    for entry in &old.entries {
        if !new_index
            .find_entries(&new.entries, entry)
            .any(|other| other.covers(entry) || has_same_subject(other, entry))
        {
            changes.push(create_change(ChangeKind::Removed, entry));
        }
    }
    let old_withheld = BTreeSet::from_iter(old.withheld.iter().map(BaselineEntry::to_string));
    let withheld = new.withheld.iter().filter(|entry| !old_withheld.contains(&entry.to_string()));
    changes.extend(withheld.map(|entry| create_change(ChangeKind::Withheld, entry)));
    changes
}

impl BaselineEntry {
    /// Returns true if it holds a rate or a timeout.
    fn has_limits(&self) -> bool {
        use BaselineEntry::{Controls, Device, Learning, Link, Rate, Server};
        matches!(self, Learning { .. } | Server { .. } | Device { .. } | Link { .. } | Rate { .. } | Controls { .. })
    }
}

/// Both entries must have one subject in a [`SubjectIndex`]. Returns true if they differ at most in limits or values.
fn has_same_subject(left: &BaselineEntry, right: &BaselineEntry) -> bool {
    match (left, right) {
        (
            BaselineEntry::Allow { action, addresses, .. },
            BaselineEntry::Allow { action: other_action, addresses: other_addresses, .. },
        ) => action == other_action && addresses == other_addresses,
        _ => left.has_limits() || left == right,
    }
}

fn classify_entry(entry: &BaselineEntry) -> (ChangeCategory, Option<IpAddr>) {
    match *entry {
        BaselineEntry::Allow { device, action, .. } => {
            let category =
                if action.only_reads(device.protocol) { ChangeCategory::Read } else { ChangeCategory::Write };
            (category, Some(device.ip))
        }
        BaselineEntry::Host { ip, .. } | BaselineEntry::Standby { ip, .. } => (ChangeCategory::Host, Some(ip)),
        BaselineEntry::Device { device, .. } | BaselineEntry::Link { device, .. } => {
            (ChangeCategory::Device, Some(device.ip))
        }
        BaselineEntry::Service(first) | BaselineEntry::ServiceRange(ServiceRange { first, .. }) => {
            (ChangeCategory::Service, Some(first.server))
        }
        BaselineEntry::Layer2Learned | BaselineEntry::Layer2Sender { .. } => (ChangeCategory::Host, None),
        _ if entry.has_limits() => (ChangeCategory::Rate, entry.get_source_ip()),
        _ => (ChangeCategory::Exception, entry.get_source_ip()),
    }
}

/// Returns what `entry` allows, as a sentence without its full stop.
fn describe_entry(entry: &BaselineEntry, points: &PointList) -> String {
    let format_seconds = |seconds: i64| format_duration(Duration::SECOND.saturating_mul(seconds));
    match entry {
        BaselineEntry::Learning { .. } => format!("A silence of the whole tap is reported {}", format_timeout(entry)),
        BaselineEntry::Host { ip, mac: Some(mac) } => format!("{ip} is a known host, with MAC address {mac}"),
        BaselineEntry::Host { ip, mac: None } => format!("{ip} is a known host"),
        BaselineEntry::Layer2Learned => "A layer-2 sender that the baseline lacks can page".into(),
        BaselineEntry::Layer2Sender { mac, protocol } => {
            format!("{mac} may send {} frames", format_protocol_label(&protocol.to_name()))
        }
        BaselineEntry::Standby { ip, primary } => format!("{ip} is a standby for {primary}"),
        BaselineEntry::Service(service) => describe_services((*service).into()),
        BaselineEntry::ServiceRange(range) => describe_services(*range),
        BaselineEntry::Server { ip, peak } => format!("{ip} takes up to {peak} connections to a port in 10 s"),
        BaselineEntry::Device { device, .. } if device.is_global_unit() => {
            format!("{} accepts {} connections", device.ip, device.protocol.get_name())
        }
        BaselineEntry::Link { master, device, .. } if device.is_global_unit() => {
            format!("{master} is a master of every {} at {}", device.protocol.get_metadata().device_label, device.ip)
        }
        BaselineEntry::Device { device, .. } => {
            let operands = |table| Operands {
                device: *device,
                action: RequestAction { table: Some(table), ..Default::default() },
                addresses: None,
                points,
            };
            let tables = device.protocol.get_metadata().point_types.iter();
            let names = tables
                .copied()
                .find_map(|table| operands(table).format_point_names())
                .map_or_default(|names| format!(" ({names})"));
            format!("{device}{names} is a device, whose silence is reported {}", format_timeout(entry))
        }
        BaselineEntry::Link { master, device, peak, .. } => {
            format!("{master} is a master of {device}, with up to {} in 10 s", format_count(*peak, "request"))
        }
        &BaselineEntry::Allow { master, device, action, addresses, values, .. } => {
            let operands = Operands { device, action, addresses, points };
            let function = operands.format_function();
            let Some(table) = action.table else {
                let object = action.object.map_or_default(|object| format!(" (object {object})"));
                return format!("{master} may send {function}{object} to {device}");
            };
            let address_text = format!(
                "{} {}",
                table.format_name(),
                addresses.map_or("at any address".into(), |addresses| addresses.to_string())
            );
            let target =
                operands.format_point_names().map_or(address_text.clone(), |names| format!("{names} ({address_text})"));
            let verb = if action.is_write { "write" } else { "read" };
            let values = if action.is_write || values.is_some() {
                format!(": {}", describe_values(entry, points))
            } else {
                String::new()
            };
            format!("{master} may {verb} {target} of {device} with {function}{values}")
        }
        BaselineEntry::Rate { master, device, peak } => {
            format!("{master} and {device} exchange up to {} in 10 s", format_count(*peak, "message"))
        }
        BaselineEntry::Controls { master, point_count, repeat_count } => format!(
            "{master} operates up to {} in 5 min, and one point up to {}",
            format_count(*point_count, "point"),
            format_count(*repeat_count, "time")
        ),
        BaselineEntry::Clock { master, offset } => {
            format!("{master} sets clocks {} ahead of the sensor's", format_seconds(*offset))
        }
        BaselineEntry::ClockRegister { master, device, register } => {
            format!("{master} writes the time to holding register {} of {device}", register.address)
        }
        BaselineEntry::ProtocolException { ip, exception } => format!("{ip} has the protocol quirk `{exception}`"),
        BaselineEntry::ModelException { ip, detector, pattern } => {
            format!("The finding `{pattern}` of detector `{detector}` is accepted for {ip}")
        }
    }
}

fn describe_services(ServiceRange { first, last_server, last_port }: ServiceRange) -> String {
    let Service { client, server, transport, port } = first;
    let servers = Interval { first: server, last: last_server };
    format!("{client} may connect to {servers} on {transport} port {}", Interval { first: port, last: last_port })
}

/// Returns the values that an `allow` entry permits.
fn describe_values(entry: &BaselineEntry, points: &PointList) -> String {
    let &BaselineEntry::Allow { device, action, addresses, values: Some(values), .. } = entry else {
        return "any value".into();
    };
    Operands { device, action, addresses, points }
        .format_values(values)
        .unwrap_or_else(|| format!("raw values {values}"))
}

/// Returns `after 2 min`, or `never`.
fn format_timeout(entry: &BaselineEntry) -> String {
    entry.get_silence_timeout().map_or("never".into(), |timeout| format!("after {}", format_duration(timeout)))
}

/// Returns a sentence for each significant difference between the limits of two entries with one subject.
fn describe_limit_changes(old: &BaselineEntry, new: &BaselineEntry) -> impl Iterator<Item = String> {
    let is_significant = |old: f64, new: f64| old.max(new) >= MIN_LIMIT_RATIO * old.min(new) && old != new;
    let no_points = &PointList::default();
    let get_peak = |entry: &BaselineEntry| match *entry {
        BaselineEntry::Server { peak, .. }
        | BaselineEntry::Link { peak, .. }
        | BaselineEntry::Rate { peak, .. }
        | BaselineEntry::Device { peak, .. } => peak,
        _ => 0,
    };
    let [old_peak, new_peak] = [old, new].map(get_peak);
    let has_new_peak =
        is_significant(old_peak.into(), new_peak.into()) && old_peak.abs_diff(new_peak) >= MIN_PEAK_CHANGE;
    let rate = match (old, new) {
        (BaselineEntry::Controls { point_count, repeat_count, .. }, _) => {
            Some(format!("{} (was {point_count} and {repeat_count}).", describe_entry(new, no_points)))
        }
        _ if !has_new_peak => None,
        (_, BaselineEntry::Device { device, .. }) => {
            Some(format!("{device} sends up to {new_peak} responses in 10 s (was {old_peak})."))
        }
        _ => Some(format!("{} (was {old_peak}).", describe_entry(new, no_points))),
    };
    let has_new_timeout = match (old.get_silence_timeout(), new.get_silence_timeout()) {
        (Some(old), Some(new)) => is_significant(old.as_secs_f64(), new.as_secs_f64()),
        (old, new) => old != new,
    };
    let subject =
        if let BaselineEntry::Device { device, .. } = new { device.to_string() } else { "the whole tap".into() };
    let timeout = has_new_timeout
        .then(|| format!("A silence of {subject} is reported {} (was {}).", format_timeout(new), format_timeout(old)));
    rate.into_iter().chain(timeout)
}
