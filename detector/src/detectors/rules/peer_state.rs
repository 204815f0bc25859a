//! The state that the rules keep for each pair of master and device.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use parsers::prefetch::prefetch_value;
use parsers::{Direction, Duration, Mac, Message, StreamAnomaly, StreamAnomalyKind, Timestamp};

use super::context::RuleContext;
use super::dnp3::{self, Dnp3Session};
use super::floods::RateThreshold;
use super::iec104::CommandWalk;
use super::new_device::NewDevice;
use super::responses::ResponseCounters;
use crate::asset::device::{Device, DeviceId};
use crate::baseline::{BaselineIndex, PeerBaseline};
use crate::detectors::policy::RuleGroup;
use crate::handler::{MessageContext, select_by_device};
use crate::util::capacity::Capacity;

/// Limits the peers that have no `link` line in the baseline.
const UNAUTHORIZED_PEER_CAPACITY: Capacity = Capacity {
    max_entries: 50_000,
    table_name: "unknown links",
    overflow_effect: "The messages of further links are checked without session state",
};
const GAP_CAPACITY: Capacity = Capacity {
    max_entries: 200_000,
    table_name: "flows with capture gaps",
    overflow_effect: "Further gaps can be reported as sequence errors",
};
/// An unauthorized peer is removed after this long without a message.
const IDLE_TIMEOUT: Duration = Duration::from_mins(10);
/// The same for a known master and a new device, whose polling interval is being measured.
const NEW_DEVICE_IDLE_TIMEOUT: Duration = Duration::from_hours(3);
/// How long a capture gap is kept for the next message of its flow.
const GAP_RETENTION: Duration = Duration::from_mins(2);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(10);

/// One value for the requests of a peer, and one for the responses.
#[derive(Clone, Copy, Default)]
pub struct PerDirection<T>([T; 2]);

impl<T: Copy> PerDirection<T> {
    fn from_value(value: T) -> PerDirection<T> {
        PerDirection([value; 2])
    }

    #[inline]
    pub fn get_mut(&mut self, direction: Direction) -> &mut T {
        &mut self.0[direction as usize]
    }
}

fn create_rate_thresholds(index: &BaselineIndex, device: Device, peer: &PeerBaseline) -> PerDirection<RateThreshold> {
    let directions = [Direction::Request, Direction::Response];
    PerDirection(directions.map(|direction| RateThreshold::for_messages(index, device, peer, direction)))
}

pub struct PeerState {
    pub master: IpAddr,
    pub device: Device,
    pub baseline: Arc<PeerBaseline>,
    /// The source MAC address of the previous message if it needs no further lookup, and otherwise [`Mac::UNKNOWN`].
    pub verified_macs: PerDirection<Mac>,
    pub message_rates: PerDirection<RateThreshold>,
    pub response_counters: ResponseCounters,
    pub dnp3: Dnp3Session,
    pub command_walk: Option<Box<CommandWalk>>,
    /// The content hash of the latest request.
    pub last_request_hash: u32,
    /// Set while a known master polls a device that the baseline lacks.
    pub new_device: Option<Box<NewDevice>>,
    /// The rules of the policy between the two hosts.
    pub policy_group: Option<RuleGroup>,
    last_seen: Timestamp,
    device_id: Option<DeviceId>,
}

impl PeerState {
    fn new(master: IpAddr, device: Device, index: &BaselineIndex) -> PeerState {
        let baseline = index.get_peer(master, device);
        PeerState {
            master,
            device,
            verified_macs: PerDirection::from_value(Mac::UNKNOWN),
            message_rates: create_rate_thresholds(index, device, &baseline),
            baseline,
            response_counters: ResponseCounters::default(),
            dnp3: Dnp3Session::default(),
            command_walk: None,
            last_request_hash: 0,
            new_device: None,
            policy_group: None,
            last_seen: Timestamp::EPOCH,
            device_id: None,
        }
    }

    /// Call it for each response while there is a baseline that has no `link` line for this peer.
    #[cold]
    pub fn on_unauthorized_response(&mut self, index: &BaselineIndex, response: &Message) {
        let is_known_master = index.get_master(self.master).is_some_and(|host| host.is_master);
        let has_masters = index.devices.get(&self.device).is_some_and(|device| !device.masters.is_empty());
        if is_known_master && !has_masters && !response.is_unit_unreachable() {
            self.new_device.get_or_insert_with(|| Box::new(NewDevice::new(response))).on_response(response.time);
        }
    }

    fn set_baseline(&mut self, index: &BaselineIndex) {
        self.baseline = index.get_peer(self.master, self.device);
        self.message_rates = create_rate_thresholds(index, self.device, &self.baseline);
        self.new_device.take_if(|_| self.baseline.is_authorized_master);
        self.verified_macs = PerDirection::from_value(Mac::UNKNOWN);
        // Another profile may assign other device ids.
        self.device_id = None;
    }

    fn is_expired(&self, now: Timestamp) -> bool {
        let timeout = if self.new_device.is_some() { NEW_DEVICE_IDLE_TIMEOUT } else { IDLE_TIMEOUT };
        !self.baseline.is_authorized_master && (now - self.last_seen).saturating_abs() >= timeout
    }
}

#[derive(Default)]
pub struct PeerTable {
    peers: Vec<PeerState>,
    /// The indices in `peers`, by master and device.
    indices: HashMap<(IpAddr, Device), usize>,
    /// For each device id, the index of the peer of its latest message, which is nearly always that of the next.
    /// It can be stale or out of bounds, so each use is validated.
    index_hints: Vec<usize>,
    unauthorized_count: usize,
    /// The temporary state for a message whose peer does not fit in the table.
    overflow_peer: Option<PeerState>,
    /// The time of the latest capture gap, by flow id.
    recent_gaps: HashMap<u64, Timestamp>,
    last_cleanup: Timestamp,
}

impl PeerTable {
    /// Returns the peer of the message, after applying any capture gap in its flow to the session.
    #[inline]
    pub fn get_or_insert(&mut self, rules: &mut RuleContext, context: &MessageContext) -> &mut PeerState {
        let message = context.message;
        let master = message.get_master().ip;
        let hint = context.device_id.and_then(|id| self.index_hints.get(id.index()).copied());
        let is_valid_hint = |index: &usize| {
            self.peers.get(*index).is_some_and(|peer| peer.device_id == context.device_id && peer.master == master)
        };
        let peer = match hint.filter(is_valid_hint).or_else(|| self.find_or_insert(rules, context)) {
            Some(index) => &mut self.peers[index],
            None => self
                .overflow_peer
                .get_or_insert_with(|| PeerState::new(master, Device::from_message(message), rules.index)),
        };
        peer.last_seen = message.time;
        if !self.recent_gaps.is_empty()
            && let Some(&gap_time) = self.recent_gaps.get(&message.flow_id)
        {
            peer.dnp3.on_gap(gap_time);
        }
        peer
    }

    /// Returns the index of the peer, or `None` if it is new and the table is full. It is then in `overflow_peer`.
    #[cold]
    fn find_or_insert(&mut self, rules: &mut RuleContext, context: &MessageContext) -> Option<usize> {
        let master = context.message.get_master().ip;
        let device = Device::from_message(context.message);
        let index = match self.indices.get(&(master, device)) {
            Some(&index) => index,
            None => {
                let peer = PeerState::new(master, device, rules.index);
                let is_unauthorized = !peer.baseline.is_authorized_master;
                if is_unauthorized && self.unauthorized_count >= UNAUTHORIZED_PEER_CAPACITY.max_entries {
                    rules.alerts.report_table_full(UNAUTHORIZED_PEER_CAPACITY, context.message.time);
                    self.overflow_peer = Some(peer);
                    return None;
                }
                self.unauthorized_count += usize::from(is_unauthorized);
                self.indices.insert((master, device), self.peers.len());
                self.peers.push(peer);
                self.peers.len() - 1
            }
        };
        if let Some(id) = context.device_id {
            self.index_hints.resize(self.index_hints.len().max(id.index() + 1), usize::MAX);
            self.index_hints[id.index()] = index;
            self.peers[index].device_id = Some(id);
        }
        Some(index)
    }

    pub fn prefetch(&self, upcoming: &[MessageContext]) {
        let peers = select_by_device(&self.index_hints, upcoming).filter_map(|&index| self.peers.get(index));
        peers.clone().for_each(prefetch_value);
        peers.clone().for_each(|peer| prefetch_value(&*peer.baseline));
        peers.for_each(|peer| peer.baseline.prefetch_permissions());
    }

    pub fn set_baseline(&mut self, index: &BaselineIndex) {
        self.peers.iter_mut().for_each(|peer| peer.set_baseline(index));
        self.unauthorized_count = self.peers.iter().filter(|peer| !peer.baseline.is_authorized_master).count();
    }

    pub fn clear_policy_groups(&mut self) {
        self.peers.iter_mut().for_each(|peer| peer.policy_group = None);
    }

    /// Records the anomalies that can hide a message from the decoder.
    pub fn on_anomaly(&mut self, rules: &mut RuleContext, anomaly: &StreamAnomaly) {
        use StreamAnomalyKind::{BadCrc, BadTransport, Gap};
        if !matches!(anomaly.kind, Gap | BadCrc | BadTransport) {
            return;
        }
        if self.recent_gaps.len() < GAP_CAPACITY.max_entries || self.recent_gaps.contains_key(&anomaly.flow_id) {
            self.recent_gaps.insert(anomaly.flow_id, anomaly.time);
        } else {
            rules.alerts.report_table_full(GAP_CAPACITY, anomaly.time);
        }
    }

    /// Checks the timeouts of the sessions, and removes expired gaps and peers.
    pub fn on_tick(&mut self, rules: &mut RuleContext, now: Timestamp) {
        if (now - self.last_cleanup).saturating_abs() < CLEANUP_INTERVAL {
            return;
        }
        self.last_cleanup = now;
        self.peers.iter_mut().for_each(|peer| dnp3::on_tick(rules, peer, now));
        self.recent_gaps.retain(|_, time| (now - *time).saturating_abs() < GAP_RETENTION);
        let previous_count = self.peers.len();
        self.peers.retain(|peer| !peer.is_expired(now));
        if self.peers.len() < previous_count {
            self.unauthorized_count -= previous_count - self.peers.len();
            let keys = self.peers.iter().map(|peer| (peer.master, peer.device));
            self.indices = keys.zip(0..).collect();
        }
    }

    pub fn on_discontinuity(&mut self, time: Timestamp) {
        self.recent_gaps.clear();
        self.peers.iter_mut().for_each(|peer| peer.dnp3.on_discontinuity(time));
    }
}
