//! Checks each flow and each request against a policy, and reports the violations.

use std::sync::Arc;

use parsers::{FlowPhase, FlowRecord, Operation, StableHash, Timestamp, Transport};

use super::Policy;
use super::match_cache::{HostPair, MatchCache, RuleGroup};
use super::poll_cache::PollCache;
use super::query::{ClassifiedRequest, OperationSet, Query};
use super::rule::{Rule, RuleOrigin};
use super::rule_set::RuleSet;
use super::values::for_each_matching_value;
use crate::alert::{AlertAggregator, Entity, EvidenceId, Finding, FindingHeader, PointRange};
use crate::asset::device::Device;
use crate::baseline::Access;
use crate::behaviour::Behaviour;
use crate::detectors::rules::{
    Violation, describe_flow, describe_request, get_written_range, is_flow_active, make_header,
};
use crate::detectors::write_audit::{PointContext, WriteTracker, describe_write};
use crate::handler::MessageContext;

pub struct PolicyDetector {
    policy: Arc<Policy>,
    cache: MatchCache,
    compliant_polls: PollCache,
    /// The rules that may match the current flow or request. Empty between them.
    candidates: RuleSet,
}

impl PolicyDetector {
    pub fn new(policy: Arc<Policy>) -> PolicyDetector {
        let candidates = RuleSet::with_capacity(policy.rules.len());
        PolicyDetector {
            cache: MatchCache::new(policy.clone()),
            compliant_polls: PollCache::default(),
            policy,
            candidates,
        }
    }

    /// Checks a flow when it opens, and again while it is active, since it can last into the hours of a rule.
    #[inline]
    pub fn check_flow(&mut self, flow: &FlowRecord, alerts: &mut AlertAggregator) {
        if flow.phase != FlowPhase::Opened && !is_flow_active(flow) {
            return;
        }
        // The decoder takes a datagram from a service's port for a response, but no request has preceded this one.
        if flow.transport != Transport::Tcp && flow.packet_counts[0] == 0 {
            self.check_contact(&FlowRecord { client: flow.server, server: flow.client, ..*flow }, alerts);
        } else {
            self.check_contact(flow, alerts);
        }
    }

    /// Checks the contact of the client of `flow` with its server.
    #[inline]
    fn check_contact(&mut self, flow: &FlowRecord, alerts: &mut AlertAggregator) {
        let group = self.cache.get_group(HostPair { source: flow.client.ip, target: flow.server.ip });
        let query = Query::from_flow(flow.transport, flow.server.port);
        if group.operations.intersects(query.operations)
            && self.cache.add_candidates(group, query, flow.last_seen, &mut self.candidates)
        {
            self.report_flow(flow, alerts);
        }
    }

    #[cold]
    fn report_flow(&mut self, flow: &FlowRecord, alerts: &mut AlertAggregator) {
        let time = flow.last_seen;
        for rule in self.candidates.iter().map(|index| &self.policy.rules[index]) {
            let source = Entity::Host(flow.client.ip);
            let header = FindingHeader {
                subject: StableHash::default().add_integer(flow.server.port).add_integer(flow.transport as u8).finish(),
                // The end of a flow can be the first record within a rule's hours.
                count: u64::from(flow.phase != FlowPhase::Ended || !rule.minutes.is_unrestricted()),
                frame: Some(flow.frame_number),
                ..FindingHeader::new(get_contact_behaviour(rule), time, source, Entity::Host(flow.server.ip))
            };
            let header = add_rule(header, rule);
            alerts.report_with(&header, || {
                header.to_finding(self.format_summary(
                    rule,
                    time,
                    format!("{} {}", flow.client.ip, describe_flow(flow)),
                ))
            });
        }
        self.candidates.clear();
    }

    /// Returns the evidence entries to which the outcome of the request is to be appended. `tracker` must not have seen
    /// the request yet. `peer_group` caches the rules between its hosts, and is `None` at first.
    #[inline(always)]
    pub fn check_request(
        &mut self,
        peer_group: &mut Option<RuleGroup>,
        context: &MessageContext,
        operation: Operation,
        points: PointContext,
        tracker: &WriteTracker,
        alerts: &mut AlertAggregator,
    ) -> Vec<EvidenceId> {
        let message = context.message;
        let group = match *peer_group {
            Some(group) if self.cache.is_current(group) => group,
            _ => *peer_group.insert(self.cache.get_group(HostPair { source: message.src.ip, target: message.dst.ip })),
        };
        let request =
            ClassifiedRequest { context, operation, operations: OperationSet::from_request(context, operation) };
        if group.operations.intersects(request.operations)
            && !self.compliant_polls.contains(group, request)
            && self.find_candidates(group, request)
        {
            self.report_candidates(request, points, tracker, alerts)
        } else {
            Vec::new()
        }
    }

    /// Returns false if no rule of `group` can match `request`.
    #[inline(never)]
    fn find_candidates(&mut self, group: RuleGroup, request: ClassifiedRequest) -> bool {
        let time = request.context.message.time;
        let mut has_candidates = false;
        request.for_each_query(|query, _| {
            has_candidates |= self.cache.add_candidates(group, query, time, &mut self.candidates)
        });
        if !has_candidates {
            self.compliant_polls.insert(group, request);
        }
        has_candidates
    }

    #[cold]
    fn report_candidates(
        &mut self,
        request: ClassifiedRequest,
        points: PointContext,
        tracker: &WriteTracker,
        alerts: &mut AlertAggregator,
    ) -> Vec<EvidenceId> {
        let rules = self.candidates.iter().map(|index| &self.policy.rules[index]);
        let evidence_ids =
            rules.filter_map(|rule| self.report_request(rule, request, points, tracker, alerts)).collect();
        self.candidates.clear();
        evidence_ids
    }

    /// Reports `request` if it violates `rule`, whose hosts and hours match. Returns the evidence entry of a command.
    fn report_request(
        &self,
        rule: &Rule,
        request: ClassifiedRequest,
        points: PointContext,
        tracker: &WriteTracker,
        alerts: &mut AlertAggregator,
    ) -> Option<EvidenceId> {
        let ClassifiedRequest { context, operation, .. } = request;
        let message = context.message;
        let device = Device::from_message(message);
        let inspects_values = request.operations.has_change() && rule.inspects_values();
        // The second argument of `visit` is true if the access changes the device.
        let for_each_match = |visit: &mut dyn FnMut(Access, bool)| {
            let mut has_written_point = false;
            request.for_each_query(|query, access| match rule.matches_query(&query, rule.iter_selectors(device)) {
                true if inspects_values && access.action.is_write => has_written_point = true,
                true => visit(access, query.operations.has_change()),
                false => {}
            });
            if has_written_point {
                for_each_matching_value(rule, context, points, tracker, |access| visit(access, true));
            }
        };
        let mut change = None;
        let mut contact = None;
        for_each_match(&mut |access, is_change| {
            Violation::add_access(if is_change { &mut change } else { &mut contact }, access, rule.severity);
        });
        let violation = change.or(contact)?;
        let header = match change {
            // A select changes nothing yet, so its operate becomes the alert's primary finding.
            Some(change) if operation == Operation::Select => {
                change.apply_to(make_header(get_contact_behaviour(rule), message))
            }
            Some(change) => change.apply_to(make_header(Behaviour::PolicyWrite, message)),
            // All polls of a device are one finding, or each of their address ranges would page again.
            None => make_header(get_contact_behaviour(rule), message),
        };
        let header = add_rule(header, rule);
        let evidence_id = alerts.report_with(&header, || {
            let mut written_points = Vec::new();
            for_each_match(&mut |access, _| written_points.extend(get_written_range(message, &access)));
            PointRange::merge_adjacent(&mut written_points);
            let primary_point = violation.get_worst_point(message);
            let action = change
                .and_then(|_| describe_write(context, operation, points.list, Some(points.values), primary_point))
                .unwrap_or_else(|| describe_request(context, operation, &violation.worst));
            let summary = self.format_summary(rule, message.time, format!("{} {action}", message.src.ip));
            let messages = vec![context.batch.format_message(message)];
            Finding { points: written_points, messages, ..header.to_finding(summary) }
        });
        evidence_id.filter(|_| change.is_some())
    }

    /// `event` is a sentence without its full stop.
    fn format_summary(&self, rule: &Rule, time: Timestamp, event: String) -> String {
        let name = &rule.name;
        match rule.origin {
            RuleOrigin::WatchedSource => format!("Watchlist \"{name}\": {event}. The source is listed."),
            RuleOrigin::WatchedTarget => format!("Watchlist \"{name}\": {event}. The target is listed."),
            RuleOrigin::Rule if rule.minutes.is_unrestricted() => format!("Policy rule \"{name}\": {event}."),
            RuleOrigin::Rule => {
                let local_time = time.to_jiff().to_zoned_datetime(self.policy.time_zone.clone());
                format!("Policy rule \"{name}\": on {}, {event}.", local_time.strftime("%A at %H:%M %Z"))
            }
        }
    }
}

fn get_contact_behaviour(rule: &Rule) -> Behaviour {
    if rule.origin == RuleOrigin::Rule { Behaviour::PolicyContact } else { Behaviour::WatchlistMatch }
}

/// Returns `header` with the name and the severity of `rule`, and a subject that differs from those of other rules.
fn add_rule(header: FindingHeader, rule: &Rule) -> FindingHeader {
    let subject = StableHash::default().add_bytes(rule.name.as_bytes()).add_integer(header.subject).finish();
    FindingHeader { rule: Some(rule.name.clone()), severity: rule.severity, subject, ..header }
}
