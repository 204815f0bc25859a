//! One rule of a policy, and the conditions that it puts on a flow or a request.

use std::net::IpAddr;
use std::sync::Arc;

use parsers::{PointType, Protocol, Transport};
use strum::{Display, EnumIter};

use super::query::{AccessedPoints, OperationSet, Query};
use super::values::ValueFilter;
use crate::asset::address_range::to_address_key;
use crate::asset::device::Device;
use crate::baseline::AddressInterval;
use crate::behaviour::Severity;
use crate::util::range_set::{RangeFilter, RangeSet, to_key_range};

/// What a request does. The display text is the policy file's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum RuleOperation {
    /// Includes `Identify`.
    Read,
    /// A write, select or operate. Includes the five device commands that follow `Identify`.
    Write,
    Identify,
    Restart,
    StopApplication,
    InitializeData,
    SettingsChange,
    FileTransfer,
    SetClock,
    DisableUnsolicited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleProtocol {
    Application(Protocol),
    Transport(Transport),
}

/// The part of the policy file that a rule comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleOrigin {
    Rule,
    /// The source is on a watchlist.
    WatchedSource,
    /// The target is on a watchlist.
    WatchedTarget,
}

/// A range of points. A field that is `None` matches any value.
#[derive(Clone, Copy, Debug)]
pub struct PointSelector {
    pub ip: Option<IpAddr>,
    pub unit: Option<u16>,
    pub table: Option<PointType>,
    pub addresses: AddressInterval,
    /// Set for one bit of a register. A write matches only if it may change that bit.
    pub bit: Option<u8>,
}

impl PointSelector {
    /// Does not compare the IP address, the unit or the bit.
    pub(super) fn overlaps(&self, protocol: Protocol, points: AccessedPoints) -> bool {
        let has_table = |table| match points.table {
            Some(accessed_table) => accessed_table == table,
            None => protocol.get_metadata().point_types.contains(&table),
        };
        self.addresses.first <= points.last && points.first <= self.addresses.last && self.table.is_none_or(has_table)
    }
}

/// A rule matches when all its conditions do. An empty list is no condition.
#[derive(Clone, Debug)]
pub struct Rule {
    pub name: Arc<str>,
    pub origin: RuleOrigin,
    pub severity: Severity,
    /// These two filter [`to_address_key`].
    pub source: RangeFilter,
    pub target: RangeFilter,
    /// Filters the local time, in minutes since Monday 00:00.
    pub minutes: RangeFilter,
    pub protocols: Vec<RuleProtocol>,
    pub port: RangeFilter,
    pub unit: RangeFilter,
    pub function: RangeFilter,
    pub operations: Vec<RuleOperation>,
    /// Either all or none of them have an IP address.
    pub points: Vec<PointSelector>,
    pub values: ValueFilter,
}

impl Rule {
    /// Returns a rule that matches all traffic.
    pub fn new(name: Arc<str>, origin: RuleOrigin, severity: Severity) -> Rule {
        Rule {
            name,
            origin,
            severity,
            source: RangeFilter::default(),
            target: RangeFilter::default(),
            minutes: RangeFilter::default(),
            protocols: Vec::new(),
            port: RangeFilter::default(),
            unit: RangeFilter::default(),
            function: RangeFilter::default(),
            operations: Vec::new(),
            points: Vec::new(),
            values: ValueFilter::default(),
        }
    }

    /// Sorts the points by IP address. If the rule has no target, restricts it to those addresses, so that other hosts
    /// do not pay for it.
    pub(super) fn index_points(&mut self) {
        self.points.sort_by_key(|selector| selector.ip);
        let keys = self.points.iter().filter_map(|selector| selector.ip).map(to_address_key);
        let ranges = Vec::from_iter(keys.map(|key| to_key_range(key, key)));
        if self.target.included.is_empty() && !ranges.is_empty() {
            self.target.included.push(Arc::new(RangeSet::new(ranges)));
        }
    }

    pub(super) fn get_operation_set(&self) -> OperationSet {
        if self.operations.is_empty() {
            return OperationSet::FLOW.union(OperationSet::REQUEST);
        }
        self.operations.iter().fold(OperationSet::default(), |set, operation| set.with_operation(*operation))
    }

    /// Returns true if the rule tests the content of a write, and not only its addresses.
    pub(super) fn inspects_values(&self) -> bool {
        !self.values.is_unrestricted() || self.points.iter().any(|selector| selector.bit.is_some())
    }

    /// Iterates over the selectors that apply at `device`.
    pub(super) fn iter_selectors(&self, device: Device) -> impl Iterator<Item = &PointSelector> {
        let start = self.points.partition_point(|selector| selector.ip.is_some_and(|ip| ip < device.ip));
        let at_host =
            self.points[start..].iter().take_while(move |selector| selector.ip.is_none_or(|ip| ip == device.ip));
        at_host.filter(move |selector| selector.unit.is_none_or(|unit| unit == device.unit || device.is_global_unit()))
    }

    /// Tests all conditions but the hosts, the time and the values. The points match if one of `selectors` does.
    pub(super) fn matches_query<'a>(
        &self,
        query: &Query,
        mut selectors: impl Iterator<Item = &'a PointSelector>,
    ) -> bool {
        let has_protocol = |protocol: &RuleProtocol| match *protocol {
            RuleProtocol::Application(protocol) => query.protocol == Some(protocol),
            RuleProtocol::Transport(transport) => query.transport == transport,
        };
        let mut has_point = |(protocol, points)| selectors.any(|selector| selector.overlaps(protocol, points));
        self.get_operation_set().intersects(query.operations)
            && (self.protocols.is_empty() || self.protocols.iter().any(has_protocol))
            && self.matches_port(query.port)
            && (self.unit.matches_key(query.unit.map(u128::from)) || query.is_to_all_units())
            && self.function.matches_key(query.function.map(u128::from))
            && (self.values.is_unrestricted() || query.points.is_some_and(|points| points.is_write))
            && (self.points.is_empty() || query.protocol.zip(query.points).is_some_and(&mut has_point))
    }

    /// Traffic without ports is on none of the excluded ones.
    fn matches_port(&self, port: Option<u16>) -> bool {
        port.map_or(self.port.included.is_empty(), |port| self.port.matches_key(Some(port.into())))
    }
}
