//! Detects message and connection rates far above the peaks of the baseline.

use std::net::IpAddr;

use foldhash::HashMap;
use parsers::{Direction, FlowRecord, Timestamp, Transport};

use super::context::{FindingDetails, RuleContext, make_header};
use super::eviction::EvictionPriority;
use super::peer_state::PeerState;
use crate::alert::{Entity, FindingHeader, Metric};
use crate::asset::device::Device;
use crate::baseline::{BaselineEntry, BaselineIndex, PeerBaseline};
use crate::behaviour::Behaviour;
use crate::handler::MessageContext;
use crate::util::capacity::Capacity;
use crate::util::format::format_duration;
use crate::util::rate::TenSecondCounter;

/// The peak count in 10 seconds that is assumed without a baseline. It exceeds the normal load of any field device.
const DEFAULT_PEAK: u32 = 1000;
/// A threshold is this many times the peak, but at least a margin above it.
const PEAK_FACTOR: u32 = 4;
/// Allows for a start-up, or for the burst of events after a fault, on a link that is otherwise slow.
pub const MESSAGE_MARGIN: u32 = 80;
/// The same for the reports of a device that streams its events, and for their acknowledgements. A fault, or the
/// buffer of an outage, is hundreds of messages.
const STREAMING_MARGIN: u32 = 1000;
pub const CONNECTION_MARGIN: u32 = 20;
const SERVER_PORT_CAPACITY: Capacity = Capacity {
    max_entries: 100_000,
    table_name: "server ports",
    overflow_effect: "Connection counters are reset, those of known services last",
};

/// Returns the count in 10 seconds above which traffic with the learned `peak` is a flood.
pub fn compute_flood_threshold(peak: u32, margin: u32) -> u32 {
    peak.saturating_mul(PEAK_FACTOR).max(peak.saturating_add(margin))
}

fn get_min_peak(index: &BaselineIndex) -> u32 {
    if index.has_baseline { 0 } else { DEFAULT_PEAK }
}

/// Counts events in 10-second windows, and compares the count with a threshold that is derived from `peak`.
#[derive(Clone, Copy, Default)]
pub struct RateThreshold {
    counter: TenSecondCounter,
    peak: u32,
    threshold: u32,
    /// When the count exceeded `peak`. The earlier events of the window may be normal traffic.
    peak_exceeded_at: Timestamp,
}

impl RateThreshold {
    fn new(peak: u32, margin: u32) -> RateThreshold {
        RateThreshold { peak, threshold: compute_flood_threshold(peak, margin), ..RateThreshold::default() }
    }

    /// Returns the threshold for the messages in `direction`. For an unknown master, the peak of `device` applies.
    pub fn for_messages(
        index: &BaselineIndex,
        device: Device,
        peer: &PeerBaseline,
        direction: Direction,
    ) -> RateThreshold {
        let follows_events = if device.is_global_unit() { Direction::Request } else { Direction::Response };
        let is_streamed = device.protocol.get_metadata().streams_events && direction == follows_events;
        let margin = if is_streamed { STREAMING_MARGIN } else { MESSAGE_MARGIN };
        let device_peak = index.devices.get(&device).map_or(0, |device| device.peak);
        RateThreshold::new(device_peak.max(peer.peak).max(get_min_peak(index)), margin)
    }

    /// Counts an event. Returns the count of the window if that exceeds the threshold.
    #[inline]
    fn count_event(&mut self, time: Timestamp) -> Option<u32> {
        let count = self.counter.increment(time);
        if count - 1 == self.peak {
            self.peak_exceeded_at = time;
        }
        (count > self.threshold).then_some(count)
    }

    /// Sets the start, count and magnitude of `header`. The first finding of a window counts all events above the peak.
    fn apply_to(&self, header: FindingHeader, count: u32) -> FindingHeader {
        let new_count = if count - 1 == self.threshold { count - self.peak } else { 1 };
        FindingHeader { first_seen: self.peak_exceeded_at, count: new_count.into(), magnitude: count.into(), ..header }
    }

    /// Extrapolates the rate since the peak was exceeded to a whole window. `event_name` is a plural.
    fn to_metric(self, event_name: &str, count: u32, now: Timestamp) -> Metric {
        let elapsed_seconds = now.seconds_since(self.peak_exceeded_at).max(0.001);
        let rate = f64::from(count - self.peak) * TenSecondCounter::WINDOW.as_secs_f64() / elapsed_seconds;
        Metric::with_expected(format!("{event_name} per 10 s, extrapolated"), rate.round(), self.peak.max(1).into())
    }
}

#[inline]
pub fn check_message_rate(rules: &mut RuleContext, peer: &mut PeerState, context: &MessageContext) {
    let message = context.message;
    // Paired responses follow the request rate, so only a device's other messages can be a flood of its own.
    if message.request.is_some() {
        return;
    }
    let threshold = peer.message_rates.get_mut(message.direction);
    let Some(count) = threshold.count_event(message.time) else { return };
    let threshold = *threshold;
    let header = threshold.apply_to(make_header(Behaviour::MessageFlood, message), count);
    let target = header.target.clone();
    rules.report_finding(header, Some(context), |formatter| {
        let source = formatter.format_source(message.src.ip);
        let event_name = if message.is_request() { "requests" } else { "responses" };
        let elapsed = format_duration(message.time - threshold.counter.start);
        let learned_peak = if formatter.index.has_baseline {
            format!("; the peak in learning was {} in 10 s", threshold.peak)
        } else {
            String::new()
        };
        let summary = format!("{source} sent {count} {event_name} to {target} in {elapsed}{learned_peak}.");
        let entry = BaselineEntry::Rate { master: peer.master, device: peer.device, peak: count };
        FindingDetails::new(summary, [entry]).with_metric(threshold.to_metric(event_name, count, message.time))
    });
}

/// The rates of new TCP connections, by server address and port.
#[derive(Default)]
pub struct ConnectionRates(HashMap<(IpAddr, u16), RateThreshold>);

impl ConnectionRates {
    pub fn on_flow_opened(&mut self, rules: &mut RuleContext, flow: &FlowRecord) {
        let FlowRecord { client, server, time, frame_number, has_syn, .. } = *flow;
        if !has_syn {
            return;
        }
        rules.evict_if_full(&mut self.0, SERVER_PORT_CAPACITY, time, |index, &(ip, port), threshold| {
            if threshold.counter.is_expired(time) {
                EvictionPriority::Expired
            } else if index.has_server_port(ip, Transport::Tcp, port) {
                EvictionPriority::KnownHost
            } else {
                EvictionPriority::UnknownHost
            }
        });
        let index = rules.index;
        let threshold = self.0.entry((server.ip, server.port)).or_insert_with(|| {
            let peak = index.get_host(server.ip).map_or(0, |host| host.peak_connections);
            RateThreshold::new(peak.max(get_min_peak(index)), CONNECTION_MARGIN)
        });
        let Some(count) = threshold.count_event(time) else { return };
        let header = FindingHeader {
            frame: Some(frame_number),
            ..FindingHeader::new(Behaviour::ConnectionFlood, time, Entity::Host(client.ip), Entity::Host(server.ip))
        };
        let header = threshold.apply_to(header, count).with_paging(index.is_ics(server.ip) || !index.has_baseline);
        rules.report_finding(header, None, |_| {
            let elapsed = format_duration(time - threshold.counter.start);
            let summary = format!(
                "{count} connections were opened to {} port {} in {elapsed}, the latest by {}.",
                server.ip, server.port, client.ip
            );
            let metric = threshold.to_metric("connections", count, time);
            FindingDetails::new(summary, [BaselineEntry::Server { ip: server.ip, peak: count }]).with_metric(metric)
        });
    }
}
