//! An IEC 104 connection: sequence numbers, the windows k and w, the timers t2 and t3, and U frames.

use rand::RngExt;

use super::Simulator;
use super::sessions::SessionId;
use crate::encode::iec104::{Asdu, LinkFunction, SEQUENCE_MODULUS, encode_acknowledgement};
use crate::encode::tcp::{Side, TURNAROUND};
use crate::time::{DurationMicros, SECOND, TimestampMicros};

/// The parameter k: the most I frames that a sender leaves unacknowledged.
const SEND_WINDOW: u16 = 12;
/// The timer t2: a receiver acknowledges an I frame within this time.
const ACKNOWLEDGEMENT_TIMEOUT: DurationMicros = 10 * SECOND;
/// The timer t3: an idle connection is tested after this time.
const IDLE_TIMEOUT: DurationMicros = 20 * SECOND;
/// Another frame is added to a TCP segment only below this size, so that the segment fits the MSS.
const MAX_COALESCED_SIZE: usize = 1200;

/// The I frames of one side.
#[derive(Clone, Copy, Default)]
struct SenderState {
    next_sequence: u16,
    unacknowledged_count: u16,
    /// When the earliest unacknowledged frame was sent.
    unacknowledged_since: TimestampMicros,
}

#[derive(Clone, Copy, Default)]
pub struct Iec104LinkState {
    /// Indexed by [`Side`].
    senders: [SenderState; 2],
    /// `None` until the first frame, or the first check of the timers.
    idle_since: Option<TimestampMicros>,
    /// Data transfer has been started, and not stopped since.
    pub is_started: bool,
}

impl Iec104LinkState {
    /// Adds `offset` to the next send sequence number of `side`.
    pub fn shift_sequence(&mut self, side: Side, offset: i16) {
        let sequence = &mut self.senders[side as usize].next_sequence;
        *sequence = sequence.wrapping_add_signed(offset) % SEQUENCE_MODULUS;
    }

    /// Returns the I frame in which `side` would send `asdu` next.
    pub fn encode_next_frame(&self, side: Side, asdu: &Asdu) -> Vec<u8> {
        let [send_sequence, receive_sequence] =
            [side, side.get_peer()].map(|sender| self.senders[sender as usize].next_sequence);
        let mut frame = Vec::new();
        asdu.append_frame(&mut frame, send_sequence, receive_sequence);
        frame
    }

    /// Acknowledges all I frames of `sender`, and returns the receive sequence number that does so.
    fn acknowledge_frames(&mut self, sender: Side) -> u16 {
        let state = &mut self.senders[sender as usize];
        state.unacknowledged_count = 0;
        state.next_sequence
    }
}

/// A connection to a station, whose client is the controlling station.
#[derive(Clone, Copy)]
pub struct Iec104Link {
    pub session: SessionId,
    pub device: usize,
}

impl Simulator<'_> {
    pub fn get_link_state(&mut self, link: Iec104Link) -> &mut Iec104LinkState {
        &mut self.get_session(link.session).iec104
    }

    /// Returns the connection from `client` to the station `device`, which is opened if necessary. Returns `None` if
    /// the station is down.
    pub fn connect_to_station(&mut self, client: usize, device: usize) -> Option<Iec104Link> {
        let session = self.connect_to_device(client, device)?;
        (!self.is_down(session.server)).then_some(Iec104Link { session, device })
    }

    /// Returns the open connections of the station `device`, or none if it is down.
    pub(super) fn list_links(&mut self, device: usize) -> Vec<Iec104Link> {
        let server = self.site.devices[device].host;
        let session_count = if self.is_down(server) { 0 } else { self.hosts[server].sessions.len() };
        let links = (0..session_count).map(|index| Iec104Link { session: SessionId { server, index }, device });
        links.collect()
    }

    /// Sends the activation of `function` from the controlling station, and its confirmation.
    pub fn send_link_function(&mut self, link: Iec104Link, function: LinkFunction) {
        if function == LinkFunction::StopDataTransfer {
            self.send_acknowledgement(link, Side::Client);
            self.send_acknowledgement(link, Side::Server);
        }
        self.exchange_unnumbered_frames(link, Side::Client, function);
        if function != LinkFunction::Test {
            self.get_link_state(link).is_started = function == LinkFunction::StartDataTransfer;
        }
    }

    fn exchange_unnumbered_frames(&mut self, link: Iec104Link, side: Side, function: LinkFunction) {
        self.send_frames(link, side, &function.encode_activation());
        self.send_frames(link, side.get_peer(), &function.encode_confirmation());
        self.send_ack(link.session, side, TURNAROUND);
    }

    /// Sends each of `asdus` in an I frame from `side`. The receiver acknowledges them whenever w are outstanding.
    pub fn send_asdus(&mut self, link: Iec104Link, side: Side, asdus: &[Asdu]) {
        let Some(station) = self.site.devices[link.device].as_station() else { return };
        let mut segment = Vec::new();
        for (index, asdu) in asdus.iter().enumerate() {
            let now = self.now;
            let state = self.get_link_state(link);
            let receive_sequence = state.acknowledge_frames(side.get_peer());
            let sender = &mut state.senders[side as usize];
            asdu.append_frame(&mut segment, sender.next_sequence, receive_sequence);
            if sender.unacknowledged_count == 0 {
                sender.unacknowledged_since = now;
            }
            sender.unacknowledged_count += 1;
            let unacknowledged_count = sender.unacknowledged_count;
            state.shift_sequence(side, 1);
            let is_segment_full = unacknowledged_count >= SEND_WINDOW || segment.len() >= MAX_COALESCED_SIZE;
            if is_segment_full || !station.coalesces_frames || index + 1 == asdus.len() {
                self.send_frames(link, side, &std::mem::take(&mut segment));
                if unacknowledged_count >= station.acknowledgement_window {
                    self.send_acknowledgement(link, side.get_peer());
                } else if side == Side::Server {
                    self.send_ack(link.session, Side::Client, TURNAROUND);
                }
            }
        }
    }

    /// Sends an S frame from `side`, unless it has acknowledged every I frame.
    fn send_acknowledgement(&mut self, link: Iec104Link, side: Side) {
        let state = self.get_link_state(link);
        if state.senders[side.get_peer() as usize].unacknowledged_count > 0 {
            let frame = encode_acknowledgement(state.acknowledge_frames(side.get_peer()));
            self.send_frames(link, side, &frame);
            self.send_ack(link.session, side.get_peer(), TURNAROUND);
        }
    }

    /// Sends an S frame for each side whose timer t2 expires before the station's next scan, and a test frame if the
    /// timer t3 has expired.
    pub(super) fn check_link_timers(&mut self, link: Iec104Link) {
        let next_scan = self.now + self.site.devices[link.device].poll_interval;
        for side in [Side::Client, Side::Server] {
            let sender = self.get_link_state(link).senders[side.get_peer() as usize];
            if next_scan - sender.unacknowledged_since > ACKNOWLEDGEMENT_TIMEOUT {
                self.send_acknowledgement(link, side);
            }
        }
        let now = self.now;
        if now - *self.get_link_state(link).idle_since.get_or_insert(now) >= IDLE_TIMEOUT {
            let side = if self.rng.random() { Side::Client } else { Side::Server };
            self.exchange_unnumbered_frames(link, side, LinkFunction::Test);
        }
    }

    /// Sends `frames` in one TCP segment, which the tap misses with the station's `tap_loss_ratio`.
    pub fn send_frames(&mut self, link: Iec104Link, side: Side, frames: &[u8]) {
        let delay = match side {
            Side::Client => self.sample_client_delay(),
            Side::Server => self.sample_response_delay(link.device),
        };
        let now = self.now;
        let session = self.get_session(link.session);
        session.tcp.clock = now.max(session.tcp.clock);
        session.iec104.idle_since = Some(now);
        let loss_ratio = self.device_states[link.device].station.tap_loss_ratio;
        self.tap.drops_next_frame |= loss_ratio > 0.0 && self.rng.random_bool(loss_ratio);
        self.send_payload(link.session, side, delay, frames);
    }
}
