//! A parser's view of the current packet and its flow, and the methods through which it emits events.

use super::dispatch::SharedParserState;
use super::tls::TlsMemcap;
use super::{Event, EventBatch, Message, ProtocolHeader};
use crate::decode::PacketMeta;
use crate::event::{
    Direction, Endpoint, FlowRecord, IndexRange, Mac, PairedRequest, Protocol, ProtocolViolations, StreamAnomaly,
    StreamAnomalyKind, Transport,
};
use crate::stats::DecoderStats;
use crate::time::{Duration, Timestamp};

/// No master waits longer for a response. For this long after a loss, a response may belong to a lost request.
pub const RESPONSE_TIMEOUT: Duration = Duration::MINUTE;
/// How long reassembly waits for data that the receiver has and the tap has not delivered, since one direction of a
/// mirror can lag. An event from buffered data is dated at most this long before the current time.
pub const REORDER_WINDOW: Duration = Duration::from_millis(250);
/// The limit on pending requests in one flow; the oldest is evicted first. Servers accept 16 at a time or fewer.
pub const MAX_PENDING_REQUESTS: usize = 64;
/// The limit while the peer has sent nothing, so that spoofed requests cost little memory.
const MAX_ONE_SIDED_PENDING_REQUESTS: usize = 16;

/// The client's index in every per-side pair. The server's is 1, so `side ^ 1` is the peer of `side`. Hot paths index
/// with `side & 1`, which needs no bounds check.
pub const CLIENT: usize = 0;

/// The state that the parsers of all flows share.
#[derive(Default)]
pub struct SharedState {
    pub stats: DecoderStats,
    /// The latest packet time.
    pub now: Timestamp,
    /// The memory that out-of-order TCP segments occupy.
    pub out_of_order_bytes: usize,
    pub(super) parsers: SharedParserState,
    pub(super) tls_memcap: TlsMemcap,
    /// The buffer in which a partial frame is joined with the next segment.
    pub(super) join_buffer: Vec<u8>,
}

/// How completely the tap has captured a flow.
#[derive(Clone, Copy, Default)]
pub struct FlowVisibility {
    /// Both directions of the TCP connection are being reassembled.
    pub is_bidirectional: bool,
    /// For each side, a request from it has been decoded.
    has_sent_request: [bool; 2],
    /// Before this time, a message may relate to one that was not captured.
    loss_suspected_until: Timestamp,
}

pub struct ParserContext<'a> {
    pub batch: &'a mut EventBatch,
    pub shared: &'a mut SharedState,
    pub flow: &'a mut FlowRecord,
    pub visibility: &'a mut FlowVisibility,
    pub meta: &'a PacketMeta,
    /// The side that sent the current bytes. See [`CLIENT`].
    pub side: usize,
}

/// The fields of a [`Message`] that its parser supplies.
pub struct ParsedMessage {
    pub direction: Direction,
    pub unit: u16,
    pub function: Option<u8>,
    pub size: usize,
    pub header: ProtocolHeader,
    pub request: Option<PairedRequest>,
    pub violations: ProtocolViolations,
    pub content_hash: u32,
}

/// The lengths of a batch's lists at one moment.
#[derive(Clone, Copy)]
pub struct BatchOffsets {
    ranges: u32,
    points: u32,
    attributes: u32,
}

impl ParserContext<'_> {
    /// Sets the flow's protocol. The first call moves the flow's packets from the other to the decoded count.
    pub fn set_protocol(&mut self, protocol: Protocol) {
        if self.flow.protocol.replace(protocol).is_none() {
            let packet_count: u64 = self.flow.packet_counts.map(u64::from).iter().sum();
            self.shared.stats.other_packets -= packet_count;
            self.shared.stats.decoded_packets += packet_count;
        }
    }

    /// Records that messages may have been missed. This lasts for [`RESPONSE_TIMEOUT`].
    pub fn suspect_loss(&mut self) {
        self.visibility.loss_suspected_until = self.meta.time + RESPONSE_TIMEOUT;
    }

    /// Returns true if a recent message may have been missed.
    pub fn is_loss_suspected(&self) -> bool {
        self.is_loss_suspected_since(self.meta.time)
    }

    /// Returns true if a message may have been missed shortly before `time` or after it. This always holds for UDP,
    /// whose losses are undetectable.
    pub fn is_loss_suspected_since(&self, time: Timestamp) -> bool {
        time < self.visibility.loss_suspected_until || self.flow.transport != Transport::Tcp
    }

    /// Returns true if the caller must evict the oldest of its `pending_count` requests before adding another, and
    /// records that eviction.
    #[inline]
    pub fn enforce_pending_limit(&mut self, pending_count: usize) -> bool {
        let is_peer_active = self.flow.packet_counts[(self.side & 1) ^ 1] > 0;
        let limit = if is_peer_active { MAX_PENDING_REQUESTS } else { MAX_ONE_SIDED_PENDING_REQUESTS };
        let is_full = pending_count >= limit;
        if is_full {
            self.shared.stats.evictions.pending_requests += u64::from(is_peer_active);
            self.suspect_loss();
        }
        is_full
    }

    /// Returns the violations of a response that matches no request: none if the request may have been missed.
    pub fn get_unmatched_violations(&self) -> ProtocolViolations {
        if self.visibility.is_bidirectional && !self.is_loss_suspected() {
            ProtocolViolations::UNREQUESTED
        } else {
            ProtocolViolations::empty()
        }
    }

    #[inline]
    pub fn get_batch_offsets(&self) -> BatchOffsets {
        BatchOffsets {
            ranges: self.batch.ranges.len() as u32,
            points: self.batch.points.len() as u32,
            attributes: self.batch.attributes.len() as u32,
        }
    }

    /// Emits a message that owns the ranges, points and attributes added since `start`.
    #[inline(always)]
    pub fn emit_message(&mut self, start: BatchOffsets, parsed: ParsedMessage) {
        // Reserving first lets the compiler construct the message in the vector instead of copying it there.
        self.batch.events.reserve(1);
        let end = self.get_batch_offsets();
        let flow = &*self.flow;
        let meta = self.meta;
        let side = self.side;
        self.visibility.has_sent_request[side & 1] |= parsed.direction == Direction::Request;
        self.shared.stats.record_message(parsed.header.get_protocol());
        self.batch.events.push(Event::Message(Message {
            time: meta.time,
            frame_number: meta.frame_number,
            flow_id: flow.id,
            transport: flow.transport,
            src: get_endpoint(flow, side, meta.macs[0]),
            dst: get_endpoint(flow, side ^ 1, meta.macs[1]),
            direction: parsed.direction,
            unit: parsed.unit,
            function: parsed.function,
            size: parsed.size as u32,
            header: parsed.header,
            request: parsed.request,
            violations: parsed.violations,
            content_hash: parsed.content_hash,
            ranges: IndexRange { start: start.ranges, end: end.ranges },
            points: IndexRange { start: start.points, end: end.points },
            attributes: IndexRange { start: start.attributes, end: end.attributes },
        }));
    }

    /// Removes `violations` from the message that was just emitted.
    pub fn clear_last_violations(&mut self, violations: ProtocolViolations) {
        if let Some(Event::Message(message)) = self.batch.events.last_mut() {
            message.violations.remove(violations);
        }
    }

    #[cold]
    pub fn emit_anomaly(&mut self, kind: StreamAnomalyKind, byte_count: usize) {
        let has_sent_request = self.visibility.has_sent_request;
        self.batch.events.push(Event::Anomaly(StreamAnomaly {
            time: self.meta.time,
            frame_number: self.meta.frame_number,
            kind,
            flow_id: self.flow.id,
            protocol: self.flow.protocol,
            src: get_endpoint(self.flow, self.side, self.meta.macs[0]),
            dst: get_endpoint(self.flow, self.side ^ 1, self.meta.macs[1]),
            is_from_device: has_sent_request[self.side ^ 1] && !has_sent_request[self.side],
            byte_count: byte_count as u32,
        }));
    }

    /// Calls `action` with a context in which the peer sent the current packet.
    pub fn run_as_peer(&mut self, action: impl FnOnce(&mut ParserContext)) {
        let [source_mac, destination_mac] = self.meta.macs;
        let meta = PacketMeta { macs: [destination_mac, source_mac], ..*self.meta };
        action(&mut self.with_packet(self.side ^ 1, &meta));
    }

    /// Returns a context for another packet of the same flow, which `side` sent.
    pub fn with_packet<'a>(&'a mut self, side: usize, meta: &'a PacketMeta) -> ParserContext<'a> {
        let ParserContext { batch, shared, flow, visibility, .. } = self;
        ParserContext { batch, shared, flow, visibility, meta, side }
    }
}

/// Returns the endpoint of `side` with the current packet's `mac`, which differs from the flow's in a spoofed packet.
#[inline(always)]
fn get_endpoint(flow: &FlowRecord, side: usize, mac: Mac) -> Endpoint {
    let endpoint = if side == CLIENT { &flow.client } else { &flow.server };
    Endpoint { mac, ..*endpoint }
}
