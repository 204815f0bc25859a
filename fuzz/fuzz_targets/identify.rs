//! Protocol signatures, and the names in layer-2 frames.
#![no_main]

use gridtap_fuzz::iter_steps;
use gridtap_fuzz::wire::{CLIENT, CaptureBuilder};
use parsers::Event;

/// GOOSE, Sampled Values, LLDP, PROFINET, and an 802.3 length.
const ETHERTYPES: [u16; 5] = [0x88B8, 0x88BA, 0x88CC, 0x8892, 46];
/// An ISO transport port, the TLS port of IEC 104, a TLS port, and an unassigned one.
const PORTS: [u16; 4] = [102, 19_998, 3389, 7777];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut capture = CaptureBuilder::without_handshake(0);
    for (selector, data) in iter_steps(input) {
        capture.ports[1] = PORTS[usize::from(selector >> 3 & 3)];
        match ETHERTYPES.get(usize::from(selector & 7)) {
            Some(ethertype) => capture.push_frame([&[selector; 12][..], &ethertype.to_be_bytes(), data].concat()),
            None if selector & 1 == 0 => capture.send_udp(CLIENT, data),
            None => capture.send_data(usize::from(selector >> 7), data),
        };
    }
    for event in capture.decode_capture().batch.events {
        if let Event::Layer2(record) = event {
            let text = record.name.map(|name| name.to_string()).unwrap_or_default();
            assert!(text.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{text:?}");
        }
    }
});
