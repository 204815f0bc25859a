//! Assigns findings and messages to the episodes of their hosts, and classifies the episodes.

use std::net::IpAddr;

use foldhash::HashMap;
use parsers::{Duration, Event, FlowPhase, HostDetail, HostObservation, Protocol, Timestamp};

use super::episode::{Episode, HostSummary, has_built_in_classes};
use super::evidence::Counter;
use super::impostor::Impostor;
use super::model::BuiltInModel;
use crate::alert::{DEFAULT_IDLE_TIMEOUT, ReportedFinding};
use crate::baseline::BaselineIndex;
use crate::behaviour::Behaviour;
use crate::detectors::classifier::UNKNOWN_CLASS;
use crate::handler::MessageContext;

/// About 3 MB. Hosts without a device in the baseline get at most half, so that a host scan leaves room for the others.
const MAX_EPISODES: usize = 2_048;
/// An episode without a finding for this long no longer affects the confidence of `normal`.
const MAX_CLASSIFIED_IDLE_TIME: Duration = Duration::MINUTE;

/// The features of one episode in one window.
#[derive(Clone)]
pub struct EpisodeRow {
    pub host: IpAddr,
    pub start: Timestamp,
    pub end: Timestamp,
    /// In the order of [`list_feature_ids`](super::list_feature_ids).
    pub row: Vec<f32>,
    pub has_finding: bool,
}

pub struct HostClass {
    pub host: IpAddr,
    pub class: &'static str,
    pub confidence: f32,
}

#[derive(Default)]
pub struct EpisodeTracker {
    /// By the address of each device in the baseline.
    hosts: HashMap<IpAddr, HostSummary>,
    /// By the address of the attacked host.
    episodes: HashMap<IpAddr, Episode>,
    /// If set, receives each row that is classified at the end of a window.
    pub recorded_rows: Option<Vec<EpisodeRow>>,
}

fn classify_row(host: IpAddr, episode: &Episode, row: &[f32], has_finding: bool) -> HostClass {
    let model = BuiltInModel::get_shipped().ok().filter(|_| !(has_finding && episode.is_unclassifiable));
    let (class, confidence) = model.map_or((UNKNOWN_CLASS, 0.0), |model| model.classify_row(row, has_finding));
    HostClass { host, class, confidence }
}

impl EpisodeTracker {
    pub fn set_baseline(&mut self, index: &BaselineIndex) {
        self.hosts.clear();
        for (device, baseline) in &index.devices {
            let host = self.hosts.entry(device.ip).or_default();
            host.peak = host.peak.max(baseline.peak);
            host.has_modbus |= device.protocol == Protocol::Modbus;
            host.has_dnp3 |= device.protocol == Protocol::Dnp3;
            host.has_other_protocol |= !has_built_in_classes(device.protocol);
        }
    }

    #[inline]
    pub fn has_episodes(&self) -> bool {
        !self.episodes.is_empty()
    }

    /// Adds `finding` to the episode of `host`, which it opens if it is paging. Returns that episode if it was added.
    fn add_finding(&mut self, host: IpAddr, finding: &ReportedFinding, counter: Counter) -> Option<&mut Episode> {
        if !self.episodes.contains_key(&host) {
            let summary = self.hosts.get(&host).copied();
            let max_count = if summary.is_some() { MAX_EPISODES } else { MAX_EPISODES / 2 };
            if !finding.is_paging || self.episodes.len() >= max_count {
                return None;
            }
            self.episodes.insert(host, Episode::new(summary.unwrap_or_default(), finding.time));
        }
        let episode = self.episodes.get_mut(&host)?;
        episode.record_finding(counter, finding.time);
        Some(episode)
    }

    /// `findings` are those that the message raised.
    pub fn record_message(&mut self, context: &MessageContext, findings: &[ReportedFinding], index: &BaselineIndex) {
        let host = context.message.get_device().ip;
        let mut is_flagged = false;
        for finding in findings {
            let Some(counter) = Counter::from_finding(finding) else { continue };
            is_flagged |= self.add_finding(host, finding, counter).is_some();
        }
        if let Some(episode) = self.episodes.get_mut(&host) {
            is_flagged |= episode.check_sender(context.message);
            if is_flagged {
                episode.record_flagged_message(
                    context,
                    findings.iter().find_map(|finding| finding.earlier_request),
                    index,
                );
            }
            episode.record_message(context.message, is_flagged);
        }
    }

    /// `findings` are those that `event`, which is not a message, raised.
    pub fn record_event(&mut self, event: &Event, findings: &[ReportedFinding]) {
        if findings.is_empty() && self.episodes.is_empty() {
            return;
        }
        for (finding_index, finding) in findings.iter().enumerate() {
            let Some(counter) = Counter::from_finding(finding) else { continue };
            // An attack on the path between two hosts concerns both.
            let hosts = match event {
                Event::Arp(arp) => [Some(arp.sender_ip), Some(arp.target_ip)],
                Event::Forwarded(packet) => [Some(packet.source), Some(packet.destination)],
                Event::Anomaly(anomaly) => [Some(anomaly.src.ip), Some(anomaly.dst.ip)],
                _ => [finding.target, None],
            };
            let [first_host, second_host] = hosts;
            for host in [first_host, second_host.filter(|_| second_host != first_host)].into_iter().flatten() {
                let Some(episode) = self.add_finding(host, finding, counter).filter(|_| finding_index == 0) else {
                    continue;
                };
                match event {
                    Event::Flow(flow) if flow.phase == FlowPhase::Opened => {
                        episode.record_flagged_event(get_flow_counter(flow.server.port), flow.time);
                    }
                    Event::Forwarded(_) => episode.add_count(Counter::ForwardedPackets, true),
                    _ => {}
                }
            }
        }
        if let Event::Flow(flow) = event
            && flow.phase == FlowPhase::Opened
            && flow.has_syn
            && let Some(episode) = self.episodes.get_mut(&flow.server.ip)
        {
            episode.last_opened_flow_id = Some(flow.id);
        }
    }

    /// A changed fingerprint at either end of a connection belongs to the episode of its server. `findings` are those
    /// that `observation` raised. `messages` are those of its packet, which have been recorded before it.
    pub fn record_observation<'a>(
        &mut self,
        observation: &HostObservation,
        findings: &[ReportedFinding],
        messages: impl Iterator<Item = MessageContext<'a>>,
        index: &BaselineIndex,
    ) {
        let HostDetail::Stack(fingerprint) = observation.detail else { return };
        let (server, counter) = if observation.receiver.port == fingerprint.service_port {
            (observation.receiver.ip, Counter::ClientStackFindings)
        } else {
            (observation.sender.ip, Counter::ServerStackFindings)
        };
        let finding = findings.iter().find(|finding| finding.behaviour == Behaviour::StackChange);
        let has_finding = finding.is_some_and(|finding| self.add_finding(server, finding, counter).is_some());
        let Some(episode) = self.episodes.get_mut(&server) else { return };
        let updated = episode.impostor.and_then(|impostor| impostor.update(observation, fingerprint));
        if !has_finding {
            episode.impostor = updated;
            return;
        }
        // The first payload can raise a finding again after the handshake has.
        let HostObservation { sender, receiver, frame_number, .. } = observation;
        let connected = updated.filter(|impostor| impostor.has_handshake && impostor.has_connection(sender, receiver));
        episode.impostor = connected.or(Some(Impostor::new(observation, fingerprint)));
        let is_flagged = episode.last_flagged_frame == Some(*frame_number);
        for context in messages {
            if episode.check_sender(context.message) && !is_flagged {
                episode.record_flagged_message(&context, None, index);
                episode.record_message(context.message, true);
            }
        }
    }

    /// Returns the class of the open window of `host` so far, if that has a finding.
    pub fn classify_open_window(&self, host: IpAddr) -> Option<HostClass> {
        let episode = self.episodes.get(&host).filter(|episode| episode.has_finding())?;
        Some(classify_row(host, episode, &episode.build_row(episode.last_finding_time), true))
    }

    /// Ends the window from `start` to `end`. Returns the classes of the hosts with a recent finding, by address.
    pub fn close_window(&mut self, start: Timestamp, end: Timestamp) -> Vec<HostClass> {
        let mut rows = Vec::new();
        for (&host, episode) in &mut self.episodes {
            let has_finding = episode.has_finding();
            if has_finding || end - episode.last_finding_time <= MAX_CLASSIFIED_IDLE_TIME {
                rows.push(EpisodeRow { host, start, end, row: episode.build_row(end), has_finding });
            }
            episode.close_window(end);
        }
        rows.sort_by_key(|row| row.host);
        let classes = rows
            .iter()
            .map(|row| classify_row(row.host, &self.episodes[&row.host], &row.row, row.has_finding))
            .collect();
        if let Some(recorded_rows) = &mut self.recorded_rows {
            recorded_rows.extend(rows);
        }
        classes
    }

    /// Ends the episodes whose alerts have timed out, or that lie in the future because an earlier capture has begun.
    pub fn remove_expired(&mut self, now: Timestamp) {
        self.episodes.retain(|_, episode| {
            episode.has_finding() || (now - episode.last_finding_time).saturating_abs() <= DEFAULT_IDLE_TIMEOUT
        });
    }
}

fn get_flow_counter(server_port: u16) -> Counter {
    match Protocol::ALL.into_iter().find(|protocol| protocol.get_metadata().default_port == server_port) {
        Some(Protocol::Modbus) => Counter::ModbusFlows,
        Some(Protocol::Dnp3) => Counter::Dnp3Flows,
        _ => Counter::OtherFlows,
    }
}
