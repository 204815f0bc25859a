//! Builds the IEC 104 connections of one station, frame by frame.

use detector::alert::Alert;
use detector::behaviour::Behaviour;
use parsers::Duration;

use crate::support::directory::TestDirectory;
use crate::support::learned_site::LearnedSite;
use crate::support::wire::{CLIENT, CaptureBuilder, SERVER};
use crate::support::{parse_alerts, run_for_records};

pub const MASTER: u32 = 0x0A00_0001;
pub const OTHER_HOST: u32 = 0x0A00_0003;
pub const START: u8 = 0x07;
pub const STOP: u8 = 0x13;
const TEST: u8 = 0x43;
pub const SELECT: u8 = 0x80;
pub const ACTIVATION: u8 = 6;
pub const DEACTIVATION: u8 = 8;
pub const COMMON_ADDRESS: u16 = 7;
const PORT: u16 = 2404;

pub fn encode_asdu(type_id: u8, cause: u8, common_address: u16, address: u32, elements: &[u8]) -> Vec<u8> {
    [&[type_id, 1, cause, 0], &common_address.to_le_bytes()[..], &address.to_le_bytes()[..3], elements].concat()
}

pub struct Session {
    pub capture: CaptureBuilder,
    /// The next send sequence number of each side.
    pub sequences: [u16; 2],
}

impl Session {
    /// Opens a connection from `master` at the time that `earlier` has reached, without starting data transfer.
    pub fn connect_beside(earlier: &Session, master: u32) -> Session {
        let mut capture = CaptureBuilder::without_handshake(PORT);
        capture.addresses[CLIENT] = master;
        capture.ports[CLIENT] = earlier.capture.ports[CLIENT] + 1;
        capture.now = earlier.capture.now;
        capture.send_handshake();
        Session { capture, sequences: [0; 2] }
    }

    /// Returns a started connection from the master that has carried values for two minutes.
    pub fn start() -> Session {
        let mut session = Session { capture: CaptureBuilder::with_handshake(PORT), sequences: [0; 2] };
        session.send_function(START).report_values(12);
        session
    }

    /// Adds the packets of `other`, and advances to its time if that is later.
    pub fn merge_session(&mut self, other: &Session) -> &mut Self {
        self.capture.packets.extend(other.capture.packets.iter().cloned());
        self.capture.packets.sort_by_key(|(time, _)| *time);
        self.capture.now = self.capture.now.max(other.capture.now);
        self
    }

    /// Sends the U frame `activation` from the master, and its confirmation.
    pub fn send_function(&mut self, activation: u8) -> &mut Self {
        self.capture.send_data(CLIENT, &[0x68, 4, activation, 0, 0, 0]);
        self.capture.send_data(SERVER, &[0x68, 4, (activation & !3) << 1 | 3, 0, 0, 0]);
        self
    }

    /// Returns the next I frame of `side`, and advances its sequence number.
    pub fn encode_frame(&mut self, side: usize, asdu: &[u8]) -> Vec<u8> {
        let control = [side, side ^ 1].map(|sender| (self.sequences[sender] << 1).to_le_bytes());
        self.sequences[side] = (self.sequences[side] + 1) % 0x8000;
        [&[0x68, asdu.len() as u8 + 4], control.as_flattened(), asdu].concat()
    }

    pub fn send_asdu(&mut self, side: usize, asdu: &[u8]) -> &mut Self {
        let frame = self.encode_frame(side, asdu);
        self.capture.send_data(side, &frame);
        self
    }

    pub fn send_acknowledgement(&mut self, receive_sequence: u16) -> &mut Self {
        self.capture.send_data(CLIENT, &[[0x68, 4], [1, 0], (receive_sequence << 1).to_le_bytes()].concat());
        self
    }

    /// Sends `count` spontaneous scaled values, ten seconds apart, and acknowledges each.
    pub fn report_values(&mut self, count: usize) -> &mut Self {
        for _ in 0..count {
            self.capture.advance_time(Duration::from_secs(10));
            self.send_asdu(SERVER, &encode_asdu(11, 3, COMMON_ADDRESS, 1, &[100, 0, 0]));
            self.send_acknowledgement(self.sequences[SERVER]);
        }
        self
    }

    /// Sends `count` test frames, ten seconds apart.
    pub fn send_test_frames(&mut self, count: usize) -> &mut Self {
        for _ in 0..count {
            self.capture.advance_time(Duration::from_secs(10));
            self.send_function(TEST);
        }
        self
    }

    /// Sends `request`, and mirrors it with `response_cause`.
    pub fn exchange_asdu(&mut self, request: &[u8], response_cause: u8) -> &mut Self {
        let mut response = request.to_vec();
        response[2] = response_cause;
        self.send_asdu(CLIENT, request).send_asdu(SERVER, &response)
    }

    /// Sends a single command with `cause` and the qualifier and state `octet`, and its confirmation.
    pub fn send_command(&mut self, cause: u8, address: u32, octet: u8) -> &mut Self {
        self.exchange_asdu(&encode_asdu(45, cause, COMMON_ADDRESS, address, &[octet]), cause + 1)
    }

    pub fn select_and_execute(&mut self, address: u32, state: u8) -> &mut Self {
        self.send_command(ACTIVATION, address, SELECT | state).send_command(ACTIVATION, address, state)
    }

    /// Returns the behaviours of the paging alerts with the profile of `site`.
    pub fn list_pages(&mut self, site: &LearnedSite) -> Vec<Behaviour> {
        site.list_paging_alerts(&self.capture).iter().map(|alert| alert.behaviour).collect()
    }

    /// Returns the alerts of a replay without a profile.
    pub fn list_untrained_alerts(&mut self) -> Vec<Alert> {
        let directory = TestDirectory::new();
        parse_alerts(run_for_records(&[&"replay", &directory.write_file("test.pcap", self.capture.to_pcap())]))
    }

    pub fn list_untrained_pages(&mut self) -> Vec<Behaviour> {
        let alerts = self.list_untrained_alerts().into_iter();
        alerts.filter(|alert| alert.severity.is_paging()).map(|alert| alert.behaviour).collect()
    }
}
