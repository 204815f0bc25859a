//! Builds captures with encoders and CRCs that are independent of the decoder's, and asserts the invariants of the
//! decoder's output. The integration tests and the fuzz targets include this file too.
#![allow(dead_code, reason = "each crate that includes this file uses a different subset")]

use std::collections::BTreeSet;

use parsers::{
    Decoder, DecoderStats, Duration, Event, EventBatch, FlowPhase, FlowRecord, HostObservation, Message,
    MessageAttribute, Packet, StreamAnomalyKind, Timestamp,
};

pub const CLIENT: usize = 0;
pub const SERVER: usize = 1;
/// Includes the ACK flag.
pub const FIN: u8 = 0x11;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;
pub const START_TIME: Timestamp = Timestamp::from_secs(1_700_000_000);
pub const LINK_TYPE_ETHERNET: u32 = 1;

/// The fragment bytes in one DNP3 transport segment.
const MAX_SEGMENT_DATA_LENGTH: usize = 249;

/// Decodes hexadecimal `text`, ignoring spaces.
pub fn decode_hex(text: &str) -> Vec<u8> {
    hex::decode(text.replace(' ', "")).unwrap()
}

/// Computes a reflected 16-bit CRC bit by bit.
fn compute_crc(data: &[u8], initial_value: u16, polynomial: u16) -> u16 {
    let add_byte =
        |crc: u16, byte: u8| (0..8).fold(crc ^ u16::from(byte), |crc, _| (crc >> 1) ^ ((crc & 1) * polynomial));
    data.iter().copied().fold(initial_value, add_byte)
}

pub fn encode_mbap(transaction_id: u16, unit: u8, pdu: &[u8]) -> Vec<u8> {
    [&transaction_id.to_be_bytes()[..], &[0, 0], &(pdu.len() as u16 + 1).to_be_bytes(), &[unit], pdu].concat()
}

pub fn encode_rtu(unit: u8, pdu: &[u8]) -> Vec<u8> {
    let body = [&[unit], pdu].concat();
    [&body[..], &compute_crc(&body, 0xFFFF, 0xA001).to_le_bytes()].concat()
}

pub fn encode_ascii(unit: u8, pdu: &[u8]) -> Vec<u8> {
    let lrc = pdu.iter().fold(unit, |sum, &byte| sum.wrapping_add(byte)).wrapping_neg();
    format!(":{}\r\n", hex::encode_upper([&[unit], pdu, &[lrc]].concat())).into_bytes()
}

/// Returns the PDU that reads `count` holding registers from `start`.
pub fn encode_read_request(start: u16, count: u16) -> Vec<u8> {
    [&[3][..], &start.to_be_bytes(), &count.to_be_bytes()].concat()
}

/// Returns the PDU that reports `values` as holding registers.
pub fn encode_read_response(values: &[u16]) -> Vec<u8> {
    [3, values.len() as u8 * 2].into_iter().chain(values.iter().flat_map(|value| value.to_be_bytes())).collect()
}

/// Returns a DNP3 link frame with valid CRCs.
pub fn encode_link_frame(control: u8, destination: u16, source: u16, data: &[u8]) -> Vec<u8> {
    let header =
        [&[5, 0x64, data.len() as u8 + 5, control][..], &destination.to_le_bytes(), &source.to_le_bytes()].concat();
    let blocks = [&header[..]].into_iter().chain(data.chunks(16));
    blocks.flat_map(|block| [block, &(!compute_crc(block, 0, 0xA6BC)).to_le_bytes()].concat()).collect()
}

/// Returns the link frames of a `fragment` between master 1 and `outstation`. `sender` is `CLIENT` for the master.
pub fn encode_dnp3_frames(sender: usize, outstation: u16, fragment: &[u8]) -> Vec<Vec<u8>> {
    let last_index = fragment.len().div_ceil(MAX_SEGMENT_DATA_LENGTH).saturating_sub(1);
    let encode_frame = |(index, data): (usize, &[u8])| {
        let transport_header = u8::from(index == last_index) << 7 | u8::from(index == 0) << 6 | (index as u8 & 0x3F);
        let segment = [&[transport_header], data].concat();
        if sender == CLIENT {
            encode_link_frame(0xC4, outstation, 1, &segment)
        } else {
            encode_link_frame(0x44, 1, outstation, &segment)
        }
    };
    fragment.chunks(MAX_SEGMENT_DATA_LENGTH).enumerate().map(encode_frame).collect()
}

/// Returns the concatenated link frames of a `fragment` between master 1 and outstation 10.
pub fn encode_dnp3(sender: usize, fragment: &[u8]) -> Vec<u8> {
    encode_dnp3_frames(sender, 10, fragment).concat()
}

/// Returns an IEC 104 I frame. `asdu` has at most 251 bytes.
pub fn encode_iec104(send_sequence: u16, receive_sequence: u16, asdu: &[u8]) -> Vec<u8> {
    let control = [send_sequence << 1, receive_sequence << 1].map(u16::to_le_bytes);
    [&[0x68, asdu.len() as u8 + 4], control.as_flattened(), asdu].concat()
}

/// Returns a DHCP request of `message_type` from 02:00:0a:00:00:01, with `options` as codes and data.
pub fn encode_dhcp_request(message_type: u8, options: &[(u8, &[u8])]) -> Vec<u8> {
    let mut message = vec![0; 236];
    message[..3].copy_from_slice(&[1, 1, 6]);
    message[28..34].copy_from_slice(&[2, 0, 10, 0, 0, 1]);
    message.extend([99, 130, 83, 99, 53, 1, message_type]);
    for (code, data) in options {
        message.extend([&[*code, data.len() as u8], *data].concat());
    }
    message.push(255);
    message
}

/// Returns a DNS query for `name`, or with an `address`, its response, whose record has a compressed name.
pub fn encode_dns(name: &str, address: Option<u32>) -> Vec<u8> {
    let answer_count = u8::from(address.is_some());
    let mut message = vec![0x12, 0x34, answer_count << 7 | 1, 0, 0, 1, 0, answer_count, 0, 0, 0, 0];
    for label in name.split('.') {
        message.extend([&[label.len() as u8], label.as_bytes()].concat());
    }
    message.extend([0, 0, 1, 0, 1]);
    if let Some(address) = address {
        message.extend(decode_hex("c00c 0001 0001 0000003c 0004"));
        message.extend(address.to_be_bytes());
    }
    message
}

/// The header fields that depend on the sender's TCP/IP stack.
#[derive(Clone)]
pub struct StackSettings {
    pub time_to_live: u8,
    pub window_size: u16,
    /// The options of a SYN or SYN-ACK. Their length is a multiple of 4, and at most 40.
    pub syn_options: Vec<u8>,
}

impl Default for StackSettings {
    fn default() -> StackSettings {
        StackSettings { time_to_live: 64, window_size: u16::MAX, syn_options: Vec::new() }
    }
}

/// Builds the Ethernet frames of one flow. Arrays are indexed by `CLIENT` and `SERVER`.
#[derive(Clone)]
pub struct CaptureBuilder {
    pub packets: Vec<(Timestamp, Vec<u8>)>,
    /// The next packet's timestamp.
    pub now: Timestamp,
    pub packet_interval: Duration,
    /// IPv4 addresses, from which the MAC addresses are derived.
    pub addresses: [u32; 2],
    pub ports: [u16; 2],
    pub next_sequences: [u32; 2],
    pub stacks: [StackSettings; 2],
}

impl CaptureBuilder {
    /// Starts in the middle of a connection to `server_port`. The client's sequence numbers wrap after 21 bytes.
    pub fn without_handshake(server_port: u16) -> CaptureBuilder {
        CaptureBuilder {
            packets: Vec::new(),
            now: START_TIME,
            packet_interval: Duration::MILLISECOND,
            addresses: [0x0A00_0001, 0x0A00_0002],
            ports: [40_000, server_port],
            next_sequences: [u32::MAX - 20, 7_000_000],
            stacks: Default::default(),
        }
    }

    pub fn with_handshake(server_port: u16) -> CaptureBuilder {
        let mut capture = CaptureBuilder::without_handshake(server_port);
        capture.send_handshake();
        capture
    }

    pub fn send_handshake(&mut self) -> &mut Self {
        self.send_tcp(CLIENT, SYN, &[]).send_tcp(SERVER, SYN | ACK, &[]).send_tcp(CLIENT, ACK, &[])
    }

    pub fn close_connection(&mut self) -> &mut Self {
        self.send_tcp(CLIENT, FIN, &[]).send_tcp(SERVER, FIN, &[]).send_tcp(CLIENT, ACK, &[])
    }

    pub fn send_data(&mut self, sender: usize, data: &[u8]) -> &mut Self {
        self.send_tcp(sender, ACK, data)
    }

    /// Sends `data` in a segment that the tap misses.
    pub fn send_uncaptured(&mut self, sender: usize, data: &[u8]) -> &mut Self {
        self.send_data(sender, data).packets.pop();
        self
    }

    /// Moves the next sequence number of `side` back by `length`, for a retransmission.
    pub fn rewind_sequence(&mut self, side: usize, length: usize) -> &mut Self {
        self.next_sequences[side] = self.next_sequences[side].wrapping_sub(length as u32);
        self
    }

    pub fn advance_time(&mut self, duration: Duration) -> &mut Self {
        self.now += duration;
        self
    }

    pub fn send_tcp(&mut self, sender: usize, flags: u8, data: &[u8]) -> &mut Self {
        let sequence = self.next_sequences[sender];
        let sequence_and_ack = [sequence, self.next_sequences[sender ^ 1]].map(u32::to_be_bytes).concat();
        let has_syn_or_fin = flags & 0x03 != 0;
        self.next_sequences[sender] = sequence.wrapping_add(data.len() as u32 + u32::from(has_syn_or_fin));
        let stack = &self.stacks[sender];
        let options = if flags & SYN == 0 { &[][..] } else { &stack.syn_options };
        let data_offset = (5 + options.len() as u8 / 4) << 4;
        let fields = [&[data_offset, flags][..], &stack.window_size.to_be_bytes(), &[0; 4]].concat();
        let segment = [&self.encode_ports(sender)[..], &sequence_and_ack, &fields, options, data].concat();
        self.send_ip(sender, 6, &segment)
    }

    pub fn send_udp(&mut self, sender: usize, data: &[u8]) -> &mut Self {
        let header = [&self.encode_ports(sender)[..], &(data.len() as u16 + 8).to_be_bytes(), &[0, 0]].concat();
        self.send_ip(sender, 17, &[&header, data].concat())
    }

    pub fn send_ip(&mut self, sender: usize, protocol: u8, payload: &[u8]) -> &mut Self {
        let source = self.addresses[sender].to_be_bytes();
        let destination = self.addresses[sender ^ 1].to_be_bytes();
        let total_length = ((payload.len() + 20) as u16).to_be_bytes();
        let id = (self.packets.len() as u16).to_be_bytes();
        let ethernet_header = [&[2, 0][..], &destination, &[2, 0], &source, &[8, 0]].concat();
        let time_to_live = self.stacks[sender].time_to_live;
        let ip_header =
            [&[0x45, 0][..], &total_length, &id, &[0, 0, time_to_live, protocol, 0, 0], &source, &destination].concat();
        self.push_frame([&ethernet_header, &ip_header, payload].concat())
    }

    pub fn push_frame(&mut self, frame: Vec<u8>) -> &mut Self {
        self.packets.push((self.now, frame));
        self.advance_time(self.packet_interval)
    }

    fn encode_ports(&self, sender: usize) -> Vec<u8> {
        [self.ports[sender], self.ports[sender ^ 1]].map(u16::to_be_bytes).concat()
    }

    /// See [`decode_frames`].
    pub fn decode_capture(&self) -> DecodedCapture {
        decode_frames(LINK_TYPE_ETHERNET, &self.packets)
    }

    /// Returns the content of a pcap file.
    pub fn to_pcap(&self) -> Vec<u8> {
        let mut file = decode_hex("d4c3b2a1 02000400 00000000 00000000 00000400 01000000");
        for (time, frame) in &self.packets {
            let microseconds = (*time - time.floor(Duration::SECOND)).as_micros();
            let record_header = [time.as_secs() as u32, microseconds as u32, frame.len() as u32, frame.len() as u32];
            file.extend(record_header.into_iter().flat_map(u32::to_le_bytes));
            file.extend(frame);
        }
        file
    }
}

pub struct DecodedCapture {
    pub batch: EventBatch,
    pub stats: DecoderStats,
}

/// Decodes `packets` of `link_type` to the end of the input, and asserts the invariants of the result.
pub fn decode_frames(link_type: u32, packets: &[(Timestamp, Vec<u8>)]) -> DecodedCapture {
    let mut decoder = Decoder::default();
    let mut batch = EventBatch::default();
    for (frame_number, (time, data)) in (1..).zip(packets) {
        let packet = Packet { time: *time, frame_number, link_type, data, original_length: data.len() as u32 };
        decoder.decode_packet(&packet, &mut batch);
    }
    decoder.on_end_of_input(&mut batch);
    let decoded = DecodedCapture { batch, stats: decoder.get_stats().clone() };
    decoded.assert_invariants();
    decoded
}

impl DecodedCapture {
    pub fn list_messages(&self) -> Vec<&Message> {
        let events = self.batch.events.iter();
        events.filter_map(|event| if let Event::Message(message) = event { Some(message) } else { None }).collect()
    }

    /// Returns each message's text, prefixed with `>` for a request and `<` for a response.
    pub fn format_messages(&self) -> Vec<String> {
        let format_line = |message: &Message| {
            format!("{} {}", if message.is_request() { '>' } else { '<' }, self.batch.format_message(message))
        };
        self.list_messages().into_iter().map(format_line).collect()
    }

    pub fn list_anomalies(&self) -> Vec<StreamAnomalyKind> {
        let events = self.batch.events.iter();
        events.filter_map(|event| if let Event::Anomaly(anomaly) = event { Some(anomaly.kind) } else { None }).collect()
    }

    pub fn list_host_observations(&self) -> Vec<&HostObservation> {
        let events = self.batch.events.iter();
        events.filter_map(|event| if let Event::Host(observed) = event { Some(observed) } else { None }).collect()
    }

    pub fn list_flows(&self, phase: FlowPhase) -> Vec<FlowRecord> {
        let select_record = |event: &Event| match event {
            Event::Flow(record) if record.phase == phase => Some(*record),
            _ => None,
        };
        self.batch.events.iter().filter_map(select_record).collect()
    }

    /// Asserts that the counters add up, that each flow opens and ends once around its messages, that attributes refer
    /// to existing points, and that time never steps back by more than the decoder's jitter tolerance.
    fn assert_invariants(&self) {
        let stats = &self.stats;
        let error_count: u64 = stats.decode_errors.values().sum();
        assert_eq!(stats.packets, stats.decoded_packets + stats.other_packets + stats.duplicate_packets + error_count);
        assert_eq!(stats.messages, self.list_messages().len() as u64);
        let mut open_flow_ids = BTreeSet::new();
        let mut max_time = None;
        for event in &self.batch.events {
            let time = match event {
                Event::Flow(record) => {
                    assert!(match record.phase {
                        FlowPhase::Opened => open_flow_ids.insert(record.id),
                        FlowPhase::Ongoing => open_flow_ids.contains(&record.id),
                        FlowPhase::Ended => open_flow_ids.remove(&record.id),
                    });
                    record.time
                }
                Event::Message(message) => {
                    assert!(open_flow_ids.contains(&message.flow_id));
                    assert!(self.batch.format_message(message).len() < 5000);
                    for attribute in self.batch.get_attributes(message) {
                        if let MessageAttribute::PointTime { point_index, .. }
                        | MessageAttribute::RelayControl { point_index, .. } = attribute
                        {
                            assert!((*point_index as usize) < message.points.len());
                        }
                    }
                    message.time
                }
                Event::Anomaly(anomaly) => anomaly.time,
                Event::Arp(arp) => arp.time,
                Event::Forwarded(packet) => packet.time,
                Event::Layer2(record) => record.time,
                Event::Tls(connection) => connection.time,
                Event::Host(observation) => observation.time,
                Event::Tick { time, .. } => *time,
                Event::Discontinuity { .. } => {
                    assert!(open_flow_ids.is_empty());
                    max_time = None;
                    continue;
                }
            };
            assert!(max_time.is_none_or(|max| max - time <= Duration::from_secs(3)), "time stepped back to {time}");
            max_time = max_time.max(Some(time));
        }
    }
}
