//! The state of a controlled station, and of each of its connections.

use std::net::IpAddr;

use parsers::{Duration, Message, Timestamp};

use super::data_transfer::PendingTakeover;
use super::select::{CommandModes, Selection};
use super::sequence::SequenceState;
use crate::behaviour::Behaviour;
use crate::detectors::rules::session_findings::PendingDisable;

/// A redundancy group has a few connections. Beyond this many, those of unauthorized masters are evicted first.
const MAX_CONNECTIONS: usize = 16;
/// A connection is removed after this long without a frame. Test frames are far more frequent.
const IDLE_TIMEOUT: Duration = Duration::from_hours(1);
/// An ended connection is kept this long, which exceeds every timeout that compares it with another.
const ENDED_RETENTION: Duration = Duration::from_mins(5);

pub struct Connection {
    pub flow_id: u64,
    /// The controlling station.
    pub master: IpAddr,
    pub station_port: u16,
    /// The baseline authorizes `master` for the latest message's device.
    pub is_authorized: bool,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// When a frame may last have been missed: at a capture gap, or when an established connection was first seen.
    pub last_gap: Option<Timestamp>,
    /// The station has confirmed a STARTDT or sent an ASDU, and no STOPDT has followed.
    pub is_started: bool,
    /// When `is_started` last became true.
    pub served_since: Option<Timestamp>,
    /// The master's latest frame.
    pub last_request: Option<Timestamp>,
    /// The master's first execute since `served_since`.
    pub first_write: Option<Timestamp>,
    pub reported_concurrency: Option<Behaviour>,
    /// The station's latest ASDU that no request caused.
    pub last_report: Option<Timestamp>,
    /// Indexed by [`Direction`](parsers::Direction).
    pub sequences: [SequenceState; 2],
    pub selections: Vec<Selection>,
    pub pending_stop: Option<PendingDisable>,
    pub pending_takeover: Option<PendingTakeover>,
}

impl Connection {
    fn new(message: &Message) -> Connection {
        Connection {
            flow_id: message.flow_id,
            master: message.get_master().ip,
            station_port: message.get_device().port,
            is_authorized: false,
            first_seen: message.time,
            last_seen: message.time,
            ended_at: None,
            last_gap: Some(message.time),
            is_started: false,
            served_since: None,
            last_request: None,
            first_write: None,
            reported_concurrency: None,
            last_report: None,
            sequences: Default::default(),
            selections: Vec::new(),
            pending_stop: None,
            pending_takeover: None,
        }
    }

    pub fn on_started(&mut self, time: Timestamp) {
        self.is_started = true;
        self.served_since = Some(time);
        self.first_write = None;
    }

    #[inline]
    pub fn on_station_asdu(&mut self, message: &Message) {
        // A station may finish its queue between a STOPDT and the confirmation.
        if !self.is_started && self.pending_stop.is_none() {
            self.on_started(message.time);
        }
        if message.is_unsolicited() {
            self.last_report = Some(message.time);
        }
    }

    pub fn on_gap(&mut self, time: Timestamp) {
        self.last_gap = Some(time);
        self.sequences.iter_mut().for_each(SequenceState::on_gap);
    }

    pub fn is_expired(&self, now: Timestamp) -> bool {
        let timeout = if self.ended_at.is_some() { ENDED_RETENTION } else { IDLE_TIMEOUT };
        (now - self.last_seen).saturating_abs() >= timeout
    }
}

#[derive(Default)]
pub struct Station {
    pub connections: Vec<Connection>,
    /// The latest reset process command.
    pub last_reset: Option<Timestamp>,
    pub command_modes: CommandModes,
}

impl Station {
    /// Returns the index of the connection of `message`, after recording the message in it.
    #[inline]
    pub fn find_or_insert_connection(&mut self, message: &Message, is_authorized: bool) -> usize {
        let index = self.connections.iter().position(|connection| connection.flow_id == message.flow_id);
        let index = index.unwrap_or_else(|| self.insert_connection(message));
        let connection = &mut self.connections[index];
        connection.last_seen = message.time;
        connection.is_authorized = is_authorized;
        if message.is_request() {
            connection.last_request = Some(message.time);
        }
        index
    }

    #[cold]
    fn insert_connection(&mut self, message: &Message) -> usize {
        if self.connections.len() >= MAX_CONNECTIONS {
            let get_priority = |connection: &Connection| {
                let is_pending = connection.pending_stop.is_some() || connection.pending_takeover.is_some();
                (connection.is_authorized, is_pending, connection.ended_at.is_none(), connection.last_seen)
            };
            let evicted_index = (0..self.connections.len()).min_by_key(|&index| get_priority(&self.connections[index]));
            self.connections.remove(evicted_index.unwrap_or_default());
        }
        self.connections.reserve_exact(1);
        self.connections.push(Connection::new(message));
        self.connections.len() - 1
    }
}
