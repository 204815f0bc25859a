//! The features of one window of a whole site's traffic: its messages, flows, ARP packets and stream anomalies.
//!
//! Addresses and ports are only counted, so that a class depends on the behaviour and not on the hosts involved.

use std::collections::VecDeque;

use parsers::{ArpPacket, Duration, Event, FlowPhase, FlowRecord, Message, Protocol, Timestamp};
use strum::{Display, EnumIter, IntoEnumIterator};

use super::hash::{hash_endpoint, hash_integer, hash_ip, hash_mac};
use crate::detectors::traffic::{FUNCTION_SLOT_COUNT, get_message_slot, list_function_ids};
use crate::handler::MessageContext;

pub const WINDOW_DURATION: Duration = Duration::from_secs(20);
/// A row also holds the totals of the windows that started within this time, because attacks differ in their phases.
const CONTEXT_DURATION: Duration = Duration::from_mins(2);
/// Longer than a working device takes to respond on a wired link.
const SLOW_RESPONSE_TIME: Duration = Duration::from_millis(100);
const INTERVAL_BUCKET_COUNT: u32 = 6;

/// The index of each counter. Each of the last six variants is the start of a range of counters.
///
/// The names are feature ids in saved classifiers: keep a renamed variant's id with `#[strum(to_string)]`.
#[derive(Clone, Copy, Display, EnumIter)]
#[strum(serialize_all = "kebab-case")]
enum Counter {
    Windows,
    Packets,
    Requests,
    RequestBytes,
    RequestsToSilentDevices,
    RepeatedSequences,
    Responses,
    ResponseBytes,
    UnpairedResponses,
    SlowResponses,
    Refusals,
    Values,
    #[strum(to_string = "conversations")]
    OpenedFlows,
    Handshakes,
    #[strum(to_string = "endings")]
    EndedFlows,
    RefusedConnections,
    #[strum(to_string = "empty-conversations")]
    EmptyFlows,
    ArpRequests,
    ArpReplies,
    #[strum(to_string = "arp-oddities")]
    ArpAnomalies,
    /// Requests whose sequence number is unrelated to that of the previous request in their flow.
    SequenceJumps,
    /// By the decade of the time since the previous request, from under a millisecond.
    RequestIntervals,
    /// By anomaly kind.
    #[strum(to_string = "oddities")]
    StreamAnomalies = Counter::RequestIntervals as isize + INTERVAL_BUCKET_COUNT as isize,
    /// By violation bit.
    #[strum(to_string = "flaws")]
    Violations = Counter::StreamAnomalies as isize + 8,
    /// By status bit.
    #[strum(to_string = "indications")]
    StatusBits = Counter::Violations as isize + 16,
    /// By point type.
    #[strum(to_string = "tables")]
    PointTypes = Counter::StatusBits as isize + 16,
    /// By protocol, then by function slot.
    Functions = Counter::PointTypes as isize + 16,
}
const COUNTER_COUNT: usize = Counter::Functions as usize + Protocol::COUNT * FUNCTION_SLOT_COUNT;

/// The index of each distinct-value counter. The names are feature ids, as those of [`Counter`] are.
#[derive(Clone, Copy, Display, EnumIter)]
#[strum(serialize_all = "kebab-case")]
enum DistinctCounter {
    Senders,
    #[strum(to_string = "sender-machines")]
    SenderMacs,
    Units,
    Requests,
    Responses,
    Services,
    ArpTargets,
}
const DISTINCT_COUNTER_COUNT: usize = DistinctCounter::ArpTargets as usize + 1;

#[derive(Clone)]
struct SiteCounters {
    counts: [f64; COUNTER_COUNT],
    /// For each [`DistinctCounter`], one bit for each value's hash.
    bitmaps: [u128; DISTINCT_COUNTER_COUNT],
}

impl SiteCounters {
    const EMPTY: SiteCounters = SiteCounters { counts: [0.0; COUNTER_COUNT], bitmaps: [0; DISTINCT_COUNTER_COUNT] };

    fn add(&mut self, counter: Counter, amount: impl Into<f64>) {
        self.counts[counter as usize] += amount.into();
    }

    /// Increments the counter at `offset` in the range that starts at `range_start`.
    fn increment_in_range(&mut self, range_start: Counter, offset: usize) {
        if let Some(count) = self.counts.get_mut(range_start as usize + offset) {
            *count += 1.0;
        }
    }

    /// Increments one counter of the range for each bit that is set in `bits`.
    fn increment_bits(&mut self, range_start: Counter, mut bits: u16) {
        while bits != 0 {
            self.increment_in_range(range_start, bits.trailing_zeros() as usize);
            bits &= bits - 1;
        }
    }

    fn compare_requests(&mut self, previous: &Message, request: &Message) {
        self.add(Counter::RepeatedSequences, previous.header == request.header);
        let milliseconds = (request.time.seconds_since(previous.time) * 1e3) as u32;
        let bucket = milliseconds.checked_ilog10().map_or(0, |decade| decade + 1).min(INTERVAL_BUCKET_COUNT - 1);
        self.increment_in_range(Counter::RequestIntervals, bucket as usize);
        if previous.flow_id == request.flow_id
            && let Some((previous, current)) = previous.get_sequence_number().zip(request.get_sequence_number())
        {
            // A number of fewer than 16 bits is scaled, so its increment is a power of two.
            let increment = current.wrapping_sub(previous);
            self.add(Counter::SequenceJumps, increment != 0 && !increment.is_power_of_two());
        }
    }

    fn insert_hash(&mut self, counter: DistinctCounter, hash: u64) {
        self.bitmaps[counter as usize] |= 1 << (hash % u64::from(u128::BITS));
    }

    fn merge(mut self, other: &SiteCounters) -> SiteCounters {
        self.counts.iter_mut().zip(other.counts).for_each(|(sum, count)| *sum += count);
        self.bitmaps.iter_mut().zip(other.bitmaps).for_each(|(union, bitmap)| *union |= bitmap);
        self
    }

    fn iter_features(&self) -> impl Iterator<Item = f64> {
        self.counts.into_iter().chain(self.bitmaps.map(|bitmap| f64::from(bitmap.count_ones())))
    }
}

/// Returns the stable ids of the values in [`SiteWindow::row`], in their order.
pub fn list_feature_ids() -> Vec<String> {
    // `padding` is a function slot that a protocol does not use. Its value is always zero.
    let mut ids = vec!["padding".to_owned(); COUNTER_COUNT];
    for (counter, next_counter) in Counter::iter().zip(Counter::iter().skip(1)) {
        match &mut ids[counter as usize..next_counter as usize] {
            [id] => *id = counter.to_string(),
            range => range.iter_mut().enumerate().for_each(|(index, id)| *id = format!("{counter}.{index}")),
        }
    }
    for protocol in Protocol::ALL {
        let slots = &mut ids[Counter::Functions as usize + protocol as usize * FUNCTION_SLOT_COUNT..];
        for (id, function_id) in slots.iter_mut().zip(list_function_ids(protocol)) {
            *id = format!("{protocol}.{function_id}");
        }
    }
    ids.extend(DistinctCounter::iter().map(|counter| format!("distinct.{counter}")));
    let context_ids: Vec<String> = ids.iter().map(|id| format!("context.{id}")).collect();
    [ids, context_ids].concat()
}

pub struct SiteWindow {
    /// The times of its first and last traffic.
    pub start: Timestamp,
    pub end: Timestamp,
    /// The window's own features, then those of its context.
    pub row: Vec<f64>,
}

struct CountedWindow {
    start: Timestamp,
    end: Timestamp,
    counters: SiteCounters,
}

/// Divides a site's traffic into windows. A window opens with the first traffic after the previous one closed.
#[derive(Default)]
pub struct SiteWindower {
    open_window: Option<CountedWindow>,
    /// The closed windows within the context, newest first.
    recent_windows: VecDeque<CountedWindow>,
    last_request: Option<Message>,
}

impl SiteWindower {
    /// Opens a window at `time` or extends the open one to it, and returns its counters.
    fn extend_window(&mut self, time: Timestamp) -> &mut SiteCounters {
        let window =
            self.open_window.get_or_insert(CountedWindow { start: time, end: time, counters: SiteCounters::EMPTY });
        window.end = window.end.max(time);
        &mut window.counters
    }

    pub fn record_message(&mut self, context: &MessageContext) {
        let message = context.message;
        let previous_request = if message.is_request() { self.last_request.replace(*message) } else { None };
        let counters = self.extend_window(message.time);
        counters.insert_hash(DistinctCounter::Senders, hash_ip(message.src.ip));
        counters.insert_hash(DistinctCounter::SenderMacs, hash_mac(message.src.mac));
        counters.insert_hash(DistinctCounter::Units, hash_integer(message.unit.into()));
        counters.increment_bits(Counter::Violations, message.violations.bits());
        counters.increment_bits(Counter::StatusBits, message.get_status_bits());
        counters.add(Counter::Values, message.points.len() as f64);
        for point_type in context.batch.get_ranges(message).iter().filter_map(|range| range.point_type) {
            counters.increment_in_range(Counter::PointTypes, point_type as usize);
        }
        if message.is_request() || message.is_unsolicited() {
            let protocol = message.get_protocol();
            let offset = protocol as usize * FUNCTION_SLOT_COUNT + get_message_slot(message);
            counters.increment_in_range(Counter::Functions, offset);
        }
        if message.is_request() {
            counters.add(Counter::Requests, 1);
            counters.add(Counter::RequestBytes, message.size);
            counters.add(Counter::RequestsToSilentDevices, context.device_id.is_none());
            if let Some(previous_request) = &previous_request {
                counters.compare_requests(previous_request, message);
            }
            counters.insert_hash(DistinctCounter::Requests, hash_integer(message.content_hash));
        } else {
            let is_slow = message.request.is_some_and(|request| message.time - request.time > SLOW_RESPONSE_TIME);
            counters.add(Counter::Responses, 1);
            counters.add(Counter::ResponseBytes, message.size);
            counters.add(Counter::UnpairedResponses, message.request.is_none() && !message.is_unsolicited());
            counters.add(Counter::SlowResponses, is_slow);
            counters.add(Counter::Refusals, message.is_error());
            counters.insert_hash(DistinctCounter::Responses, hash_integer(message.content_hash));
        }
    }

    /// Returns the window that `event` closes, if any.
    pub fn record_event(&mut self, event: &Event) -> Option<SiteWindow> {
        match event {
            Event::Flow(flow) => self.record_flow(flow),
            Event::Arp(arp) => self.record_arp(arp),
            Event::Anomaly(anomaly) => {
                self.extend_window(anomaly.time).increment_in_range(Counter::StreamAnomalies, anomaly.kind as usize);
            }
            Event::Tick { time, packet_count, .. } => {
                let window = self.open_window.as_mut()?;
                window.counters.add(Counter::Packets, *packet_count);
                return if *time - window.start >= WINDOW_DURATION { self.close_window() } else { None };
            }
            Event::Discontinuity { .. } => {
                let window = self.close_window();
                self.recent_windows.clear();
                return window;
            }
            _ => {}
        }
        None
    }

    fn record_flow(&mut self, flow: &FlowRecord) {
        match flow.phase {
            FlowPhase::Opened => {
                let counters = self.extend_window(flow.time);
                counters.add(Counter::OpenedFlows, 1);
                counters.add(Counter::Handshakes, flow.has_syn);
                counters.insert_hash(DistinctCounter::Services, hash_endpoint(flow.server.ip, flow.server.port));
            }
            // A flow that timed out ends long after its last packet, so its end does not count as traffic.
            FlowPhase::Ended if flow.time - flow.last_seen < WINDOW_DURATION => {
                let counters = self.extend_window(flow.time);
                counters.add(Counter::EndedFlows, 1);
                counters.add(Counter::RefusedConnections, flow.is_refused);
                counters.add(Counter::EmptyFlows, flow.byte_counts == [0, 0]);
            }
            _ => {}
        }
    }

    fn record_arp(&mut self, arp: &ArpPacket) {
        let counters = self.extend_window(arp.time);
        counters.add(if arp.is_reply { Counter::ArpReplies } else { Counter::ArpRequests }, 1);
        counters.add(Counter::ArpAnomalies, arp.source_mac != arp.sender_mac || arp.sender_ip == arp.target_ip);
        counters.insert_hash(DistinctCounter::ArpTargets, hash_ip(arp.target_ip));
    }

    fn close_window(&mut self) -> Option<SiteWindow> {
        let mut window = self.open_window.take()?;
        let CountedWindow { start, end, .. } = window;
        window.counters.add(Counter::Windows, 1);
        self.recent_windows.retain(|recent| (Duration::ZERO..CONTEXT_DURATION).contains(&(start - recent.start)));
        self.recent_windows.truncate((CONTEXT_DURATION / WINDOW_DURATION) as usize);
        let context =
            self.recent_windows.iter().fold(window.counters.clone(), |sum, recent| sum.merge(&recent.counters));
        let row = window.counters.iter_features().chain(context.iter_features()).collect();
        self.recent_windows.push_front(window);
        Some(SiteWindow { start, end, row })
    }
}
