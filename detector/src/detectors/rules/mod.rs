//! The rules that run on each event: protocol rules, which need no training, and checks against the baseline.
//!
//! The rules that depend on the state machine of one protocol are in that protocol's directory.

mod access;
mod clock_registers;
mod conformance;
mod context;
mod control_rate;
mod daylight_saving;
mod dnp3;
mod eviction;
mod floods;
mod iec104;
mod inferred_writes;
mod layer2;
mod liveness;
mod mac_binding;
mod new_device;
mod peer_state;
mod responses;
mod scan;
mod services;
mod session_findings;
mod time_sync;
mod unverified_writes;
mod violation;
mod written_values;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

pub(super) use access::describe_request;
use context::RuleContext;
pub(super) use context::make_header;
pub use floods::{CONNECTION_MARGIN, MESSAGE_MARGIN, compute_flood_threshold};
pub(crate) use layer2::get_sender_severity;
use parsers::{Event, FlowPhase, Mac, Operation};
pub(super) use services::{describe_flow, is_flow_active};
pub use unverified_writes::UnverifiedWrites;
pub(super) use violation::{Violation, get_written_range};

use super::policy::{Policy, PolicyDetector};
use super::write_audit::{PointContext, RequestEvidence, WriteTracker};
use crate::alert::{AlertAggregator, Finding};
use crate::asset::device::Device;
use crate::asset::point_list::PointList;
use crate::asset::value_cache::ValueCache;
use crate::baseline::{Baseline, BaselineEntry, BaselineIndex, ProtocolException};
use crate::handler::{DetectorOutput, MessageContext};

#[derive(Default)]
pub struct RuleEngine {
    index: BaselineIndex,
    points: PointList,
    peers: peer_state::PeerTable,
    mac_bindings: mac_binding::MacBindings,
    scans: scan::ScanDetector,
    connection_rates: floods::ConnectionRates,
    control_rates: control_rate::ControlRates,
    clock_writes: time_sync::ClockWrites,
    conformance: conformance::ConformanceMonitor,
    liveness: liveness::LivenessMonitor,
    iec104: iec104::Iec104Rules,
    write_tracker: WriteTracker,
    /// `None` if the site's policy has no rule.
    policy: Option<PolicyDetector>,
    /// If set, writes are reported while there is no baseline.
    pub unverified_writes: Option<UnverifiedWrites>,
    /// The exceptions that the rules looked up while there was no baseline. Training takes them from here.
    pub observed_exceptions: BTreeSet<(IpAddr, ProtocolException)>,
}

impl RuleEngine {
    /// Replaces the baseline. `devices` is indexed by device id. Sessions, scans and pending writes keep their state.
    pub fn set_baseline(&mut self, baseline: Option<&Baseline>, accepted: &[BaselineEntry], devices: &[Device]) {
        self.index = BaselineIndex::new(baseline, accepted);
        self.peers.set_baseline(&self.index);
        self.liveness.set_baseline(&self.index, devices);
        self.connection_rates = floods::ConnectionRates::default();
    }

    pub fn set_policy(&mut self, policy: &Arc<Policy>) {
        self.policy = policy.has_rules().then(|| PolicyDetector::new(policy.clone()));
        self.peers.clear_policy_groups();
    }

    pub fn get_baseline_index(&self) -> &BaselineIndex {
        &self.index
    }

    /// Returns true if an operator has accepted `finding`, which comes from one of the models.
    pub fn is_accepted(&self, finding: &Finding) -> bool {
        self.index.has_model_exceptions(&finding.accept)
    }

    pub fn set_points(&mut self, points: &PointList) {
        self.points = points.clone();
    }

    /// `values` must not include the values of this message yet.
    pub fn on_message(
        &mut self,
        context: &MessageContext,
        values: &ValueCache,
        alerts: &mut AlertAggregator,
        output: &mut DetectorOutput,
    ) {
        let observed_exceptions = &mut self.observed_exceptions;
        let rules = &mut RuleContext {
            index: &self.index,
            points: &self.points,
            values: Some(values),
            alerts,
            observed_exceptions,
        };
        let points = PointContext { list: &self.points, values };
        let message = context.message;
        let peer = self.peers.get_or_insert(rules, context);

        let verified_mac = peer.verified_macs.get_mut(message.direction);
        if *verified_mac != message.src.mac {
            *verified_mac = self.mac_bindings.verify_sender(rules, message).unwrap_or(Mac::UNKNOWN);
        }

        if message.is_request() {
            peer.last_request_hash = message.content_hash;
            let operation = Operation::from_request(message, context.batch);
            let unverified_writes = self.unverified_writes.as_mut().filter(|_| !rules.index.has_baseline);
            let rating = unverified_writes.and_then(|writes| writes.on_request(rules.index, message, operation));
            let access = access::check_request(rules, peer, context, operation, rating);
            if access.is_unauthorized {
                self.scans.on_unauthorized_request(rules, context, operation, peer.baseline.is_authorized_master);
            } else if context.device_id.is_none() {
                self.scans.on_request_to_silent_unit(rules, message);
            }
            if operation.is_write() && rules.index.has_baseline {
                self.control_rates.on_write(rules, peer, context, operation);
            }
            let value_evidence = if operation.is_write() || operation == Operation::Select {
                let violations = written_values::find_limit_violations(context, points, &self.write_tracker);
                let register_evidence = clock_registers::check_clock_write(rules, peer, context);
                written_values::check_values(rules, peer, context, operation, rating, &violations).or(register_evidence)
            } else {
                None
            };
            let clock_evidence = if peer.baseline.is_authorized_master {
                self.clock_writes.check_request(rules, context, operation)
            } else {
                None
            };
            let session_evidence = dnp3::on_request(rules, peer, context, operation)
                .or_else(|| self.iec104.on_message(rules, peer, context, Some(operation)));
            let evidence = RequestEvidence {
                rules: [access.evidence_id.or(clock_evidence), value_evidence, session_evidence],
                policy: self.policy.as_mut().map_or_default(|policy| {
                    policy.check_request(
                        &mut peer.policy_group,
                        context,
                        operation,
                        points,
                        &self.write_tracker,
                        rules.alerts,
                    )
                }),
            };
            self.write_tracker.on_request(context, operation, evidence, points, rules.alerts, output);
        } else {
            if rules.index.has_baseline && !peer.baseline.is_authorized_master {
                peer.on_unauthorized_response(rules.index, message);
                access::check_write_response(rules, peer, context);
            }
            self.liveness.on_response(context);
            self.scans.on_response(rules, message, peer.last_request_hash);
            dnp3::on_response(rules, peer, context);
            self.iec104.on_message(rules, peer, context, None);
            responses::check_response(rules, peer, context);
            self.write_tracker.on_response(context, points, rules.alerts);
        }

        floods::check_message_rate(rules, peer, context);
        if !message.violations.is_empty() {
            self.conformance.on_invalid_message(rules, context);
        }
    }

    /// See [`EventHandler::prefetch`](crate::handler::EventHandler::prefetch).
    pub fn prefetch(&self, upcoming: &[MessageContext]) {
        self.liveness.prefetch(upcoming);
        self.peers.prefetch(upcoming);
    }

    /// Handles every event that is not a message.
    pub fn on_event(&mut self, event: &Event, alerts: &mut AlertAggregator, output: &mut DetectorOutput) {
        let observed_exceptions = &mut self.observed_exceptions;
        let rules =
            &mut RuleContext { index: &self.index, points: &self.points, values: None, alerts, observed_exceptions };
        if let (Some(policy), Event::Flow(flow)) = (&mut self.policy, event) {
            policy.check_flow(flow, rules.alerts);
        }
        match event {
            Event::Flow(flow) if flow.phase == FlowPhase::Opened => {
                self.connection_rates.on_flow_opened(rules, flow);
                let is_unknown_service = services::check_opened_flow(rules, flow);
                self.mac_bindings.on_flow_opened(rules, flow);
                if is_unknown_service {
                    self.scans.on_unknown_service(rules, flow);
                }
            }
            Event::Flow(flow) => {
                services::check_updated_flow(rules, flow);
                self.scans.on_flow_updated(rules, flow);
                self.iec104.on_flow_updated(flow);
            }
            Event::Arp(arp) => {
                self.mac_bindings.on_arp(rules, arp);
                self.scans.on_arp(rules, arp);
            }
            Event::Forwarded(packet) => self.mac_bindings.on_forwarded_packet(rules, packet),
            Event::Layer2(record) => layer2::check_sender(rules, record),
            Event::Anomaly(anomaly) => {
                self.peers.on_anomaly(rules, anomaly);
                self.iec104.on_anomaly(anomaly);
                self.conformance.on_anomaly(rules, anomaly);
            }
            &Event::Tick { time, packet_count, has_unicast } => {
                self.liveness.on_tick(rules, time, packet_count, has_unicast, &mut output.records);
                self.peers.on_tick(rules, time);
                self.iec104.on_tick(rules, time);
                self.scans.on_tick(rules, time);
                self.mac_bindings.on_tick(time);
                self.write_tracker.on_tick(time, rules.alerts, &mut output.records);
            }
            &Event::Discontinuity { time, cause } => {
                self.liveness.on_discontinuity(rules, time, cause, &mut output.records);
                self.peers.on_discontinuity(time);
                self.iec104.on_discontinuity();
                if let Some(writes) = &mut self.unverified_writes {
                    writes.history.on_discontinuity();
                }
                self.scans.on_discontinuity(rules, time);
                self.write_tracker.flush(&mut output.records);
            }
            _ => {}
        }
    }
}
