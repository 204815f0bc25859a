//! One TCP connection. Segments are generated in the order in which they pass the tap, so their sequence and
//! acknowledgement numbers are always consistent.

use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use super::fragments::{FragmentPair, fragment_frame};
use super::frames::{IpVersion, PROTOCOL_TCP, append_ipv4_frame, append_ipv6_tcp_frame};
use super::tap::Tap;
use crate::site::host::Host;
use crate::time::{DurationMicros, MICROSECOND, TimestampMicros};

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
const PSH: u8 = 0x08;
pub const ACK: u8 = 0x10;

const HEADER_SIZE: usize = 20;
/// A maximum segment size of 1460, which is sent with each SYN.
const MSS_OPTION: [u8; 4] = [2, 4, 0x05, 0xB4];

/// The time in which a host on the local network responds to a segment.
pub const TURNAROUND: DurationMicros = 180 * MICROSECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Client,
    Server,
}

impl Side {
    pub fn get_peer(self) -> Side {
        if self == Side::Client { Side::Server } else { Side::Client }
    }
}

#[derive(Clone, Copy)]
struct TcpEndpoint {
    host: Host,
    /// The source MAC address of its frames: that of `host`, or of the router that forwards them.
    source_mac: [u8; 6],
    port: u16,
    next_sequence: u32,
    /// The IPv4 identification of its next packet.
    identification: u16,
}

impl TcpEndpoint {
    /// Records a sent segment that occupies `sequence_length` sequence numbers.
    fn advance(&mut self, sequence_length: u32) {
        self.identification = self.identification.wrapping_add(1);
        self.next_sequence = self.next_sequence.wrapping_add(sequence_length);
    }
}

#[derive(Clone, Copy)]
pub struct TcpConnection {
    /// Indexed by [`Side`].
    endpoints: [TcpEndpoint; 2],
    /// The time of its latest segment. It may be ahead of the simulation time, which delays later exchanges.
    pub clock: TimestampMicros,
    pub ip_version: IpVersion,
}

impl TcpConnection {
    /// Returns a connection with random initial sequence numbers, on which nothing has been sent.
    pub fn new(
        client: Host,
        client_port: u16,
        server: Host,
        server_port: u16,
        clock: TimestampMicros,
        rng: &mut Pcg64Mcg,
    ) -> Self {
        let mut create_endpoint = |host: Host, port| TcpEndpoint {
            host,
            source_mac: host.mac,
            port,
            next_sequence: rng.random(),
            identification: rng.random(),
        };
        Self {
            endpoints: [create_endpoint(client, client_port), create_endpoint(server, server_port)],
            clock,
            ip_version: IpVersion::V4,
        }
    }

    pub fn set_server_mac(&mut self, mac: [u8; 6]) {
        self.endpoints[Side::Server as usize].host.mac = mac;
        self.set_server_source_mac(mac);
    }

    /// Gives `side` the MAC address and the stack profile of `host`.
    pub fn set_machine(&mut self, side: Side, host: Host) {
        let endpoint = &mut self.endpoints[side as usize];
        endpoint.host = Host { address: endpoint.host.address, ..host };
        endpoint.source_mac = host.mac;
    }

    /// Unlike [`Self::set_server_mac`], this does not change the frames to the server.
    pub fn set_server_source_mac(&mut self, mac: [u8; 6]) {
        self.endpoints[Side::Server as usize].source_mac = mac;
    }

    /// Sends the three-way handshake.
    pub fn open(&mut self, tap: &mut Tap, round_trip: DurationMicros) {
        self.send_flags(tap, Side::Client, 0, SYN);
        self.send_flags(tap, Side::Server, round_trip, SYN | ACK);
        self.send_flags(tap, Side::Client, TURNAROUND, ACK);
    }

    /// Sends an orderly shutdown, which the client starts.
    pub fn close(&mut self, tap: &mut Tap, round_trip: DurationMicros) {
        self.send_flags(tap, Side::Client, TURNAROUND, FIN | ACK);
        self.send_flags(tap, Side::Server, round_trip, FIN | ACK);
        self.send_flags(tap, Side::Client, TURNAROUND, ACK);
    }

    /// Sends a segment without payload from `side`, `delay` after the previous segment.
    pub fn send_flags(&mut self, tap: &mut Tap, side: Side, delay: DurationMicros, flags: u8) {
        self.send_segment(tap, side, delay, flags, &[]);
    }

    /// Sends `payload` from `side`, `delay` after the previous segment.
    pub fn send_payload(&mut self, tap: &mut Tap, side: Side, delay: DurationMicros, payload: &[u8]) {
        self.send_segment(tap, side, delay, PSH | ACK, payload);
    }

    /// Injects `payload` at the sequence numbers of the previous segment from `side`, which must have the same length.
    pub fn send_overlapping_segment(&self, tap: &mut Tap, side: Side, payload: &[u8]) {
        let mut spoofed_connection = *self;
        let endpoint = &mut spoofed_connection.endpoints[side as usize];
        endpoint.next_sequence = endpoint.next_sequence.wrapping_sub(payload.len() as u32);
        endpoint.identification ^= 0x5555;
        spoofed_connection.send_payload(tap, side, TURNAROUND / 4, payload);
    }

    /// Returns the next segment from `side` as two IP fragments, without sending it.
    pub fn encode_fragments(&self, side: Side, payload: &[u8]) -> FragmentPair {
        let mut frame = Vec::new();
        self.append_segment(&mut frame, side, PSH | ACK, payload);
        fragment_frame(&frame, self.ip_version, self.endpoints[side as usize].identification)
    }

    /// Sends `frames` from [`Self::encode_fragments`], which carry one segment with `payload_size` bytes.
    pub fn send_fragments(&mut self, tap: &mut Tap, side: Side, frames: &[Vec<u8>], payload_size: usize) {
        for fragment in frames {
            self.clock += TURNAROUND;
            tap.queue_frame(self.clock, |frame| frame.extend_from_slice(fragment));
        }
        self.endpoints[side as usize].advance(payload_size as u32);
    }

    fn send_segment(&mut self, tap: &mut Tap, side: Side, delay: DurationMicros, flags: u8, payload: &[u8]) {
        self.clock += delay;
        tap.queue_frame(self.clock, |frame| self.append_segment(frame, side, flags, payload));
        self.endpoints[side as usize].advance(payload.len() as u32 + u32::from(flags & (SYN | FIN) != 0));
    }

    fn append_segment(&self, frame: &mut Vec<u8>, side: Side, flags: u8, payload: &[u8]) {
        let [client, server] = &self.endpoints;
        let (sender, receiver) = if side == Side::Client { (client, server) } else { (server, client) };
        let mut header = [0; HEADER_SIZE + MSS_OPTION.len()];
        let header_size = if flags & SYN == 0 { HEADER_SIZE } else { header.len() };
        header[..2].copy_from_slice(&sender.port.to_be_bytes());
        header[2..4].copy_from_slice(&receiver.port.to_be_bytes());
        header[4..8].copy_from_slice(&sender.next_sequence.to_be_bytes());
        if flags & ACK != 0 {
            header[8..12].copy_from_slice(&receiver.next_sequence.to_be_bytes());
        }
        header[12] = (header_size as u8 / 4) << 4;
        header[13] = flags;
        header[14..16].copy_from_slice(&sender.host.stack.tcp_window.to_be_bytes());
        header[HEADER_SIZE..].copy_from_slice(&MSS_OPTION);
        let header = &header[..header_size];
        let source = Host { mac: sender.source_mac, ..sender.host };
        match self.ip_version {
            IpVersion::V4 => {
                append_ipv4_frame(frame, &source, &receiver.host, PROTOCOL_TCP, sender.identification, header, payload)
            }
            IpVersion::V6 => append_ipv6_tcp_frame(frame, &source, &receiver.host, header, payload),
        }
    }
}
