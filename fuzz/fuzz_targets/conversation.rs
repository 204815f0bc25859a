//! Whole flows: every framing under arbitrary TCP flags, sequence numbers, loss, reordering and clock steps.
#![no_main]

use gridtap_fuzz::iter_steps;
use gridtap_fuzz::wire::{CaptureBuilder, encode_dnp3, encode_iec104, encode_mbap, encode_rtu};
use parsers::Duration;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut capture = CaptureBuilder::without_handshake(502);
    // Each side's encoded frames are queued here, so that they can be sent in arbitrary segments.
    let mut unsent = [Vec::new(), Vec::new()];
    for (selector, data) in iter_steps(input) {
        let side = usize::from(selector & 1);
        let [first_byte, second_byte] = [0, 1].map(|offset| data.get(offset).copied().unwrap_or(0));
        let mut take_segment = || unsent[side].drain(..unsent[side].len().min(first_byte.into())).collect::<Vec<_>>();
        match selector >> 1 & 15 {
            0 => unsent[side].extend(encode_mbap((selector >> 5).into(), 1, data)),
            1 => unsent[side].extend(encode_rtu(1, data)),
            2 => unsent[side].extend(encode_dnp3(side, &data.repeat(1 + usize::from(selector >> 6)))),
            3 => unsent[side].extend(data),
            4 => _ = capture.send_uncaptured(side, &take_segment()),
            5 => _ = capture.send_udp(side, &take_segment()),
            6 => _ = capture.send_tcp(side, second_byte, &take_segment()),
            7 => {
                let distance = i32::from(first_byte as i8) << (second_byte % 25);
                capture.next_sequences[side] = capture.next_sequences[side].wrapping_add_signed(distance);
            }
            8 => _ = capture.advance_time(Duration::from_micros(i64::from(first_byte as i8) << (second_byte % 57))),
            9 => capture.ports[side] = [502, 20_000, 4001, 40_000, 2404][usize::from(first_byte % 5)],
            // Duplicates an earlier packet.
            10 if !capture.packets.is_empty() => {
                let (_, frame) = &capture.packets[usize::from(first_byte) % capture.packets.len()];
                capture.push_frame(frame.clone());
            }
            // The snap length truncates the last packet.
            11 => {
                if let Some((_, frame)) = capture.packets.last_mut() {
                    frame.truncate(50 + usize::from(first_byte));
                }
            }
            13 => unsent[side].extend(encode_iec104((selector >> 5).into(), 0, &data[..data.len().min(251)])),
            _ => _ = capture.send_data(side, &take_segment()),
        }
    }
    capture.decode_capture();
});
