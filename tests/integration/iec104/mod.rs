//! IEC 104 in the decoder and in the protocol-neutral layers, on sessions that are written here as hexadecimal ASDUs.

mod decoding;
mod layers;
mod properties;

use parsers::Duration;

use crate::support::wire::{CLIENT, CaptureBuilder, DecodedCapture, SERVER, decode_hex, encode_iec104};

const PORT: u16 = 2404;
const START_DATA: [&str; 2] = ["6804 07000000", "6804 0b000000"];
const TEST_FRAME: [&str; 2] = ["6804 43000000", "6804 83000000"];

/// One connection, whose I frames are numbered in sequence.
#[derive(Clone)]
struct Session {
    capture: CaptureBuilder,
    /// The side of the controlling station.
    master: usize,
    /// For each side, the next send sequence number.
    sequences: [u16; 2],
}

impl Session {
    fn new(capture: CaptureBuilder, master: usize) -> Session {
        Session { capture, master, sequences: [0; 2] }
    }

    /// Opens a connection from the controlling station, and starts data transfer.
    fn start() -> Session {
        let mut session = Session::new(CaptureBuilder::with_handshake(PORT), CLIENT);
        session.exchange_frames(START_DATA);
        session
    }

    /// Sends a U frame from the controlling station, and one in reply.
    fn exchange_frames(&mut self, [activation, confirmation]: [&str; 2]) -> &mut Session {
        self.capture.send_data(self.master, &decode_hex(activation));
        self.capture.send_data(self.master ^ 1, &decode_hex(confirmation));
        self
    }

    fn encode_frame(&mut self, side: usize, asdu: &[u8]) -> Vec<u8> {
        let frame = encode_iec104(self.sequences[side], self.sequences[side ^ 1], asdu);
        self.sequences[side] = (self.sequences[side] + 1) & 0x7FFF;
        frame
    }

    fn send_asdu(&mut self, side: usize, asdu: &[u8]) -> &mut Session {
        let frame = self.encode_frame(side, asdu);
        self.capture.send_data(side, &frame);
        self
    }

    fn send_request(&mut self, asdu: &str) -> &mut Session {
        self.send_asdu(self.master, &decode_hex(asdu))
    }

    fn send_response(&mut self, asdu: &str) -> &mut Session {
        self.send_asdu(self.master ^ 1, &decode_hex(asdu))
    }

    /// Sends the request `asdu`, and mirrors it once with each of `cause_octets`.
    fn exchange_asdu(&mut self, asdu: &str, cause_octets: &[u8]) -> &mut Session {
        self.send_request(asdu);
        for cause_octet in cause_octets {
            let mut mirrored = decode_hex(asdu);
            mirrored[2] = *cause_octet;
            self.send_asdu(self.master ^ 1, &mirrored);
        }
        self
    }

    fn advance_seconds(&mut self, seconds: i64) -> &mut Session {
        self.capture.advance_time(Duration::from_secs(seconds));
        self
    }

    fn decode(&self) -> DecodedCapture {
        self.capture.decode_capture()
    }
}

/// Returns a session whose connection the controlled station has opened.
fn create_reversed_session() -> Session {
    Session::new(CaptureBuilder::with_handshake(PORT), SERVER)
}
