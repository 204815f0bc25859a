//! The rules that follow the state of IEC 104 connections. Each entry point ignores other protocols.
//!
//! The state is kept by the controlled station's IP address, because a connection can carry several common addresses,
//! and the connections of a redundancy group depend on each other.

mod command_walk;
mod concurrency;
mod connection;
mod data_transfer;
mod select;
mod sequence;

use std::collections::BTreeSet;
use std::net::IpAddr;

pub use command_walk::CommandWalk;
use connection::{Connection, Station};
use foldhash::HashMap;
use parsers::iec104::codes::type_id;
use parsers::{
    DeviceCommand, Duration, FlowPhase, FlowRecord, Iec104Header, Operation, Protocol, ProtocolHeader, StreamAnomaly,
    StreamAnomalyKind, Timestamp,
};

use super::context::RuleContext;
use super::eviction::EvictionPriority;
use super::peer_state::PeerState;
use super::session_findings::{is_recent, report_restart};
use crate::alert::EvidenceId;
use crate::handler::MessageContext;
use crate::util::capacity::Capacity;

const STATION_CAPACITY: Capacity = Capacity {
    max_entries: 20_000,
    table_name: "IEC 104 stations",
    overflow_effect: "The connections of unknown stations lose their state",
};
/// An end of initialisation this soon after a reset process command is the result of that command.
const RESTART_TIMEOUT: Duration = Duration::from_mins(5);
/// The interval at which the connections of each station are compared, and expired ones removed.
const CLEANUP_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Iec104Rules {
    stations: HashMap<IpAddr, Station>,
    /// The stations with a STARTDT or a STOPDT whose consequence is open. Sorted, because the order reaches the alerts.
    pending_stations: BTreeSet<IpAddr>,
    last_cleanup: Timestamp,
}

impl Iec104Rules {
    /// `operation` is `None` for a response. Returns the evidence entry to which the outcome of a command is to be
    /// appended.
    #[inline]
    pub fn on_message(
        &mut self,
        rules: &mut RuleContext,
        peer: &mut PeerState,
        context: &MessageContext,
        operation: Option<Operation>,
    ) -> Option<EvidenceId> {
        let ProtocolHeader::Iec104(header) = &context.message.header else { return None };
        self.check_frame(rules, peer, context, header, operation)
    }

    #[inline(never)]
    fn check_frame(
        &mut self,
        rules: &mut RuleContext,
        peer: &mut PeerState,
        context: &MessageContext,
        header: &Iec104Header,
        operation: Option<Operation>,
    ) -> Option<EvidenceId> {
        let message = context.message;
        let station_ip = peer.device.ip;
        if self.stations.len() >= STATION_CAPACITY.max_entries && !self.stations.contains_key(&station_ip) {
            let get_priority = |index: &_, ip: &IpAddr, _: &Station| EvictionPriority::from_host(index, *ip);
            rules.evict_if_full(&mut self.stations, STATION_CAPACITY, message.time, get_priority);
        }
        let station = self.stations.entry(station_ip).or_default();
        let index = station.find_or_insert_connection(message, peer.baseline.is_authorized_master);
        let connection = &mut station.connections[index];
        connection.sequences[message.direction as usize].check_frame(rules, context, header);
        if let Some(function) = header.get_control_function() {
            if data_transfer::on_control_function(rules, station, index, message, function) {
                self.pending_stations.insert(station_ip);
            }
            return None;
        }
        match operation {
            Some(operation @ (Operation::Select | Operation::Write)) => {
                connection.first_write =
                    connection.first_write.or((operation == Operation::Write).then_some(message.time));
                command_walk::check_command(rules, peer, context);
                return select::check_command(rules, peer, station, index, context, header, operation);
            }
            Some(Operation::Command(DeviceCommand::Restart)) => station.last_reset = Some(message.time),
            None if message.function.is_some() => {
                connection.on_station_asdu(message);
                if let Some(walk) = &mut peer.command_walk {
                    walk.on_response(message);
                }
                if message.function == Some(type_id::M_EI_NA_1)
                    && !is_recent(station.last_reset, RESTART_TIMEOUT, message.time)
                {
                    report_restart(rules, context);
                }
            }
            _ => {}
        }
        None
    }

    /// Calls `update` for the connection of the flow `flow_id`, whose station is one of `endpoints`.
    fn update_connection(&mut self, flow_id: u64, endpoints: [IpAddr; 2], update: impl Fn(&mut Connection)) {
        for ip in endpoints {
            let connections = self.stations.get_mut(&ip).into_iter().flat_map(|station| &mut station.connections);
            connections.filter(|connection| connection.flow_id == flow_id).for_each(&update);
        }
    }

    #[inline]
    pub fn on_flow_updated(&mut self, flow: &FlowRecord) {
        if flow.protocol == Some(Protocol::Iec104) && flow.phase == FlowPhase::Ended {
            let endpoints = [flow.server.ip, flow.client.ip];
            self.update_connection(flow.id, endpoints, |connection| connection.ended_at = Some(flow.last_seen));
        }
    }

    pub fn on_anomaly(&mut self, anomaly: &StreamAnomaly) {
        if anomaly.protocol == Some(Protocol::Iec104) && anomaly.kind == StreamAnomalyKind::Gap {
            let endpoints = [anomaly.src.ip, anomaly.dst.ip];
            self.update_connection(anomaly.flow_id, endpoints, |connection| connection.on_gap(anomaly.time));
        }
    }

    pub fn on_tick(&mut self, rules: &mut RuleContext, now: Timestamp) {
        self.pending_stations.retain(|&ip| {
            self.stations.get_mut(&ip).is_some_and(|station| data_transfer::check_pending(rules, station, ip, now))
        });
        if (now - self.last_cleanup).saturating_abs() >= CLEANUP_INTERVAL {
            self.last_cleanup = now;
            let mut stations =
                Vec::from_iter(self.stations.iter_mut().filter(|(_, station)| station.connections.len() > 1));
            stations.sort_unstable_by_key(|(ip, _)| **ip);
            for (&ip, station) in stations {
                concurrency::check_connections(rules, station, ip, now);
            }
            self.stations.retain(|_, station| {
                station.connections.retain(|connection| !connection.is_expired(now));
                !station.connections.is_empty()
            });
        }
    }

    /// Any frame may have been missed, so no connection keeps its state.
    pub fn on_discontinuity(&mut self) {
        self.pending_stations.clear();
        self.stations.values_mut().for_each(|station| station.connections.clear());
    }
}
