//! Parses the TLS records of one TCP connection from its first hello on. Record bodies are skipped, not copied.

use std::ops::RangeInclusive;

use nom::Parser;
use nom::multi::length_data;
use nom::number::complete::be_u24;

use crate::event::{ClientHello, FlowPhase, FlowRecord, ServerHello, TlsConnection};
use crate::nom_number::{be_u16, u8};
use crate::nom_result::NomResult;

/// After this many records a connection is no longer parsed. The models read only the first few of each side.
pub const MAX_RECORDS: usize = 128;
/// Many times the largest real hello, including post-quantum keys. A longer one is not parsed.
const MAX_HELLO_LENGTH: usize = 1 << 16;
/// The limit for all connections. Beyond it new connections are ignored, so a flood evicts no existing one.
const MAX_MEMORY_BYTES: usize = 64 << 20;
/// The memory that is charged for a connection in addition to its hellos.
const CONNECTION_OVERHEAD_BYTES: usize = 1024;

const RECORD_HEADER_LENGTH: usize = 5;
/// The maximum length of an encrypted record (RFC 5246, 6.2.3).
const MAX_RECORD_LENGTH: u16 = (1 << 14) + 2048;
/// From change_cipher_spec to heartbeat.
const CONTENT_TYPES: RangeInclusive<u8> = 20..=24;
const HANDSHAKE: u8 = 22;
const MAJOR_VERSION: u8 = 3;
const MAX_MINOR_VERSION: u8 = 4;
const CLIENT_HELLO: u8 = 1;
const SERVER_HELLO: u8 = 2;

/// Accounts for the memory of all parsed connections.
#[derive(Default)]
pub struct TlsMemcap {
    pub(super) used_bytes: usize,
}

impl TlsMemcap {
    /// Charges `byte_count` and returns true, or returns false if that would exceed the limit.
    fn try_reserve(&mut self, byte_count: usize) -> bool {
        let is_available = self.used_bytes + byte_count <= MAX_MEMORY_BYTES;
        if is_available {
            self.used_bytes += byte_count;
        }
        is_available
    }
}

/// The bytes received so far of a record header and the handshake type that follows it.
#[derive(Clone, Copy, Default)]
struct HelloPrefix {
    bytes: [u8; RECORD_HEADER_LENGTH + 1],
    length: u8,
}

/// Allocates nothing until a segment starts like a hello.
#[derive(Default)]
pub struct TlsParser {
    prefixes: [HelloPrefix; 2],
    session: Option<Box<TlsSession>>,
}

#[derive(Default)]
struct TlsSession {
    sides: [RecordState; 2],
    /// The side of the flow that is the TLS client.
    client_side: usize,
    client_hello: Option<ClientHello>,
    server_hello: Option<ServerHello>,
    record_lengths: Vec<i32>,
    has_lost_records: bool,
    is_reported: bool,
    /// The amount charged to the memcap.
    reserved_bytes: usize,
}

/// The record-layer state of one direction.
#[derive(Default)]
struct RecordState {
    header: [u8; RECORD_HEADER_LENGTH],
    /// The number of bytes received of an incomplete header.
    header_length: usize,
    /// The number of bytes of the current record's body that have not arrived.
    remaining_length: usize,
    has_records: bool,
    /// The start of the first handshake message, which can span both records and segments.
    hello_buffer: Vec<u8>,
    is_hello_done: bool,
}

/// Returns true if `bytes`, however short, can be the start of a record that holds a hello.
fn is_hello_prefix(bytes: &[u8]) -> bool {
    bytes.iter().enumerate().all(|(offset, &byte)| match offset {
        0 => byte == HANDSHAKE,
        1 => byte == MAJOR_VERSION,
        2 => byte <= MAX_MINOR_VERSION,
        3 => byte <= MAX_RECORD_LENGTH.to_be_bytes()[0],
        4 => true,
        _ => byte == CLIENT_HELLO || byte == SERVER_HELLO,
    })
}

/// Returns the body length in a record `header`, or `None` if the header is invalid.
fn parse_record_length(header: &[u8; RECORD_HEADER_LENGTH]) -> Option<u16> {
    let fields: NomResult<_> = (u8, u8, u8, be_u16).parse(&header[..]);
    let (_, (content_type, major_version, minor_version, length)) = fields.ok()?;
    let is_known_version = major_version == MAJOR_VERSION && minor_version <= MAX_MINOR_VERSION;
    (CONTENT_TYPES.contains(&content_type) && is_known_version && length <= MAX_RECORD_LENGTH).then_some(length)
}

fn take_or_clone<T: Clone + Default>(value: &mut T, should_take: bool) -> T {
    if should_take { std::mem::take(value) } else { value.clone() }
}

impl TlsParser {
    /// Returns true if a handshake was found and more records are needed.
    pub fn is_active(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.needs_records())
    }

    /// Processes the next bytes from `side`. Returns false if a memory limit discarded the connection or a hello.
    #[inline]
    pub fn on_data(&mut self, side: usize, data: &[u8], memcap: &mut TlsMemcap) -> bool {
        match &mut self.session {
            Some(session) => session.parse_records(side, data, memcap),
            None if self.prefixes[side].length == 0 && data.first() != Some(&HANDSHAKE) => true,
            None => self.detect_handshake(side, data, memcap),
        }
    }

    /// Starts a session if `data` begins or continues a hello. Any segment may, because some protocols switch to TLS
    /// after a plaintext exchange. Returns as [`Self::on_data`] does.
    fn detect_handshake(&mut self, side: usize, data: &[u8], memcap: &mut TlsMemcap) -> bool {
        let HelloPrefix { mut bytes, length } = std::mem::take(&mut self.prefixes[side]);
        let buffered_length = usize::from(length);
        let total_length = bytes.len().min(buffered_length + data.len());
        bytes[buffered_length..total_length].copy_from_slice(&data[..total_length - buffered_length]);
        if !is_hello_prefix(&bytes[..total_length]) {
            // Retry without the buffered bytes, since `data` may start a hello by itself.
            return buffered_length == 0 || self.detect_handshake(side, data, memcap);
        }
        if total_length < bytes.len() {
            self.prefixes[side] = HelloPrefix { bytes, length: total_length as u8 };
            return true;
        }
        if !memcap.try_reserve(CONNECTION_OVERHEAD_BYTES) {
            return false;
        }
        let session = self.session.insert(Box::new(TlsSession {
            client_side: side ^ usize::from(bytes[RECORD_HEADER_LENGTH] == SERVER_HELLO),
            reserved_bytes: CONNECTION_OVERHEAD_BYTES,
            record_lengths: Vec::with_capacity(MAX_RECORDS),
            ..TlsSession::default()
        }));
        session.parse_records(side, &bytes[..buffered_length], memcap) && session.parse_records(side, data, memcap)
    }

    /// Called when the next bytes from `side` are not contiguous with its previous ones. Parsing resumes at a segment
    /// that starts with a valid record header.
    pub fn on_discontinuity(&mut self, side: usize) {
        self.prefixes[side].length = 0;
        if let Some(session) = self.session.as_mut().filter(|session| session.needs_records()) {
            session.lose_sync(side);
        }
    }

    /// Called with each `Ongoing` and `Ended` `record` of the flow. Returns a report for the first one after a hello,
    /// and for the last. The last also resets the parser.
    #[inline]
    pub fn on_flow_record(&mut self, record: &FlowRecord, memcap: &mut TlsMemcap) -> Option<Box<TlsConnection>> {
        let is_last = record.phase == FlowPhase::Ended;
        if is_last {
            self.prefixes = Default::default();
        }
        let report = self.session.as_mut()?.build_report(record, is_last);
        if let Some(session) = self.session.take_if(|_| is_last) {
            memcap.used_bytes -= session.reserved_bytes;
        }
        report
    }
}

impl TlsSession {
    fn needs_records(&self) -> bool {
        self.record_lengths.len() < MAX_RECORDS
    }

    /// Returns false if a memory limit discarded a hello.
    fn parse_records(&mut self, side: usize, mut data: &[u8], memcap: &mut TlsMemcap) -> bool {
        let mut is_within_limits = true;
        while !data.is_empty() && self.needs_records() {
            let state = &mut self.sides[side];
            if state.remaining_length > 0 {
                let (body, rest) = data.split_at(state.remaining_length.min(data.len()));
                data = rest;
                state.remaining_length -= body.len();
                if state.header[0] == HANDSHAKE && !state.is_hello_done {
                    is_within_limits &= self.extend_hello(side, body, memcap);
                }
                continue;
            }
            let (header_bytes, rest) = data.split_at((RECORD_HEADER_LENGTH - state.header_length).min(data.len()));
            data = rest;
            state.header[state.header_length..][..header_bytes.len()].copy_from_slice(header_bytes);
            state.header_length = (state.header_length + header_bytes.len()) % RECORD_HEADER_LENGTH;
            if state.header_length > 0 {
                break;
            }
            let Some(length) = parse_record_length(&state.header) else {
                self.lose_sync(side);
                break;
            };
            state.remaining_length = length.into();
            state.has_records = true;
            self.record_lengths.push(if side == self.client_side { -i32::from(length) } else { length.into() });
        }
        is_within_limits
    }

    /// Appends `bytes` to the hello of `side`, and parses it once it is complete. Returns false if a memory limit
    /// discarded it.
    fn extend_hello(&mut self, side: usize, bytes: &[u8], memcap: &mut TlsMemcap) -> bool {
        let state = &mut self.sides[side];
        // The memory stays reserved until the connection ends, because the parsed lists are kept that long.
        let is_within_limits = state.hello_buffer.len() < MAX_HELLO_LENGTH && memcap.try_reserve(bytes.len());
        if is_within_limits {
            self.reserved_bytes += bytes.len();
            state.hello_buffer.extend_from_slice(bytes);
            let message: NomResult<_> = (u8, length_data(be_u24)).parse(&state.hello_buffer[..]);
            let Ok((_, (handshake_type, body))) = message else { return true };
            match (handshake_type, side == self.client_side) {
                (CLIENT_HELLO, true) => self.client_hello = ClientHello::parse(body),
                (SERVER_HELLO, false) => self.server_hello = ServerHello::parse(body),
                _ => {}
            }
        }
        state.hello_buffer = Vec::new();
        state.is_hello_done = true;
        is_within_limits
    }

    /// Discards the partial record of `side`. Its hello can still be parsed only if it has had no record.
    fn lose_sync(&mut self, side: usize) {
        let has_records = self.sides[side].has_records;
        self.has_lost_records |= has_records;
        self.sides[side] = RecordState { has_records, is_hello_done: has_records, ..RecordState::default() };
    }

    fn build_report(&mut self, flow: &FlowRecord, is_last: bool) -> Option<Box<TlsConnection>> {
        if (self.is_reported && !is_last) || (self.client_hello.is_none() && self.server_hello.is_none()) {
            return None;
        }
        let tls_sides = [self.client_side, self.client_side ^ 1];
        let [client, server] = tls_sides.map(|side| [flow.client, flow.server][side]);
        Some(Box::new(TlsConnection {
            time: flow.time,
            first_seen: flow.first_seen,
            last_seen: flow.last_seen,
            frame_number: flow.frame_number,
            client,
            server,
            packet_counts: tls_sides.map(|side| flow.packet_counts[side]),
            byte_counts: tls_sides.map(|side| flow.byte_counts[side]),
            is_complete: self.client_hello.is_some() && self.server_hello.is_some() && !self.has_lost_records,
            client_hello: take_or_clone(&mut self.client_hello, is_last),
            server_hello: take_or_clone(&mut self.server_hello, is_last),
            record_lengths: take_or_clone(&mut self.record_lengths, is_last),
            is_first: !std::mem::replace(&mut self.is_reported, true),
            is_last,
        }))
    }
}
