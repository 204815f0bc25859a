//! Properties that hold for seeded random sessions under any segmentation, starting point or packet loss.

use parsers::{Point, StreamAnomalyKind};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use super::{PORT, Session};
use crate::support::wire::{CLIENT, CaptureBuilder, DecodedCapture, SERVER, decode_hex};

const CASE_COUNT: u64 = 100;
/// Monitored types, each with the length of its element.
const MONITORED_TYPES: [(u8, usize); 6] = [(1, 1), (7, 5), (11, 3), (15, 5), (21, 2), (35, 10)];

struct Frame {
    sender: usize,
    bytes: Vec<u8>,
}

/// Returns the frames of a session. Their values often resemble the start of a frame.
fn generate_frames(random: &mut Pcg64) -> Vec<Frame> {
    let mut session = Session::new(CaptureBuilder::without_handshake(PORT), CLIENT);
    let mut frames = Vec::new();
    for _ in 0..random.random_range(4..12) {
        let (type_id, element_length) = MONITORED_TYPES[random.random_range(0..MONITORED_TYPES.len())];
        let is_sequence = random.random_bool(0.5);
        let object_count = random.random_range(1..=240 / (element_length + 3));
        let mut asdu = vec![type_id, object_count as u8 | u8::from(is_sequence) << 7, 3, 0, 1, 0];
        for index in 0..object_count {
            if index == 0 || !is_sequence {
                asdu.extend([random.random(), 0x68, 0]);
            }
            asdu.extend((0..element_length).map(|_| [0x68, 0x68, 0x0E, 0, random.random()][random.random_range(0..5)]));
        }
        frames.push(Frame { sender: SERVER, bytes: session.encode_frame(SERVER, &asdu) });
        if random.random_bool(0.3) {
            for (sender, cause) in [(CLIENT, 6), (SERVER, 7)] {
                let command = decode_hex(&format!("2e 01 0{cause}00 0100 050000 02"));
                frames.push(Frame { sender, bytes: session.encode_frame(sender, &command) });
            }
        }
    }
    frames
}

/// Sends each side's consecutive frames as one stream, in segments whose lengths `get_length` returns.
fn send_segmented(capture: &mut CaptureBuilder, frames: &[Frame], mut get_length: impl FnMut() -> usize) {
    for run in frames.chunk_by(|first, second| first.sender == second.sender) {
        let stream = Vec::from_iter(run.iter().flat_map(|frame| frame.bytes.clone()));
        let mut rest = &stream[..];
        while !rest.is_empty() {
            capture.send_data(run[0].sender, rest.split_off(..rest.len().min(get_length())).unwrap());
        }
    }
    capture.close_connection();
}

/// Returns each message's direction, content hash and points, and asserts that none has a violation or a break.
fn list_contents(decoded: &DecodedCapture) -> Vec<(bool, u32, Vec<Point>)> {
    let lines = decoded.format_messages();
    assert!(!lines.iter().any(|line| line.contains("violation") || line.contains("out of sequence")), "{lines:#?}");
    let messages = decoded.list_messages().into_iter();
    messages
        .map(|message| (message.is_request(), message.content_hash, decoded.batch.get_points(message).to_vec()))
        .collect()
}

fn decode_unsegmented(frames: &[Frame]) -> Vec<(bool, u32, Vec<Point>)> {
    let mut capture = CaptureBuilder::with_handshake(PORT);
    frames.iter().for_each(|frame| _ = capture.send_data(frame.sender, &frame.bytes));
    let contents = list_contents(&capture.decode_capture());
    assert_eq!(contents.len(), frames.len());
    contents
}

#[test]
fn messages_are_independent_of_segmentation_and_port() {
    for seed in 0..CASE_COUNT {
        let mut random = Pcg64::seed_from_u64(seed);
        let frames = generate_frames(&mut random);
        let max_length = [2, 12, 300, 1400][seed as usize % 4];
        for port in [PORT, 7777] {
            let mut capture = CaptureBuilder::with_handshake(port);
            send_segmented(&mut capture, &frames, || random.random_range(1..max_length));
            let decoded = capture.decode_capture();
            assert_eq!(decoded.list_anomalies(), [], "seed {seed}");
            assert_eq!(list_contents(&decoded), decode_unsegmented(&frames), "seed {seed}, port {port}");
        }
    }
}

#[test]
fn capture_that_starts_inside_a_frame_loses_only_that_frame() {
    for seed in 0..CASE_COUNT {
        let mut random = Pcg64::seed_from_u64(seed);
        let mut frames = generate_frames(&mut random);
        let expected = decode_unsegmented(&frames).split_off(1);
        let missed_length = random.random_range(1..frames[0].bytes.len());
        frames[0].bytes.drain(..missed_length);
        let mut capture = CaptureBuilder::without_handshake([PORT, 7777][seed as usize % 2]);
        send_segmented(&mut capture, &frames, || 1400);
        assert_eq!(list_contents(&capture.decode_capture()), expected, "seed {seed}");
    }
}

#[test]
fn dropping_one_packet_after_startdt_loses_only_the_frames_in_it() {
    for seed in 0..CASE_COUNT {
        let mut random = Pcg64::seed_from_u64(seed);
        let mut frames = generate_frames(&mut random);
        frames.retain(|frame| frame.sender == SERVER && frame.bytes[6] != 0x2E);
        for (sequence, frame) in (0_u16..).zip(&mut frames) {
            frame.bytes[2..4].copy_from_slice(&(sequence << 1).to_le_bytes());
        }
        let segment_length = random.random_range(7..300);
        // Until the protocol is detected, a frame is found only if one segment has its first 12 bytes.
        let mut capture = Session::start().capture;
        let start_packet_count = capture.packets.len();
        send_segmented(&mut capture, &frames, || segment_length);
        let stream_length: usize = frames.iter().map(|frame| frame.bytes.len()).sum();
        let packet_index = random.random_range(0..stream_length.div_ceil(segment_length));
        capture.packets.remove(start_packet_count + packet_index);

        let lost = packet_index * segment_length..(packet_index + 1) * segment_length;
        let mut end = 0;
        let mut expected = decode_unsegmented(&frames);
        let mut lengths = frames.iter().map(|frame| frame.bytes.len());
        expected.retain(|_| {
            let start = end;
            end += lengths.next().unwrap();
            end <= lost.start || start >= lost.end
        });
        let decoded = capture.decode_capture();
        assert_eq!(list_contents(&decoded).split_off(2), expected, "seed {seed}");
        assert!(decoded.list_anomalies().iter().all(|kind| *kind == StreamAnomalyKind::Gap), "seed {seed}");
    }
}
