//! The site's policy: its file, its rules, watchlists, overrides and host names.

mod alerts;
mod command_line;
mod file_errors;
mod hours;
#[cfg(target_os = "linux")]
mod live;
mod overrides;
mod points;
mod repeated_polls;
mod selectors;
mod watchlists;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use appliance::input::policy::{parse_policy, parse_watchlist};
use detector::alert::Alert;
use detector::{DetectionEngine, Profile};
use parsers::Duration;

use crate::support::traffic::Exchange;
use crate::support::wire::{CLIENT, CaptureBuilder, SERVER, encode_mbap};

const MASTER: &str = "10.0.0.1";
const LAPTOP: &str = "10.0.0.66";
const RELAY: &str = "10.0.1.7";
const MODBUS_PORT: u16 = 502;

/// Returns an engine with `profile` and the policy `text`. The `file` of a watchlist is taken as its content.
fn create_engine(text: &str, profile: &Profile) -> DetectionEngine {
    let read_watchlist = |content: &std::path::Path| parse_watchlist(content.as_os_str().as_encoded_bytes());
    let mut engine = DetectionEngine::new(profile, false);
    engine.set_policy(&parse_policy(text, &profile.points, read_watchlist).unwrap().policy);
    engine
}

/// Returns the final revision of each alert.
fn run_engine(mut engine: DetectionEngine, capture: &CaptureBuilder) -> Vec<Alert> {
    engine.process_batch(&capture.decode_capture().batch);
    engine.finish();
    engine.take_records().alerts.into_iter().filter(|alert| alert.ended).collect()
}

/// Returns the alerts about violations of the policy `text`.
fn detect_violations(text: &str, profile: &Profile, capture: &CaptureBuilder) -> Vec<Alert> {
    run_engine(create_engine(text, profile), capture).into_iter().filter(|alert| alert.rule.is_some()).collect()
}

/// Returns the names of the violated rules, without a profile.
fn list_violated_rules(text: &str, capture: &CaptureBuilder) -> BTreeSet<String> {
    detect_violations(text, &Profile::default(), capture).into_iter().filter_map(|alert| alert.rule).collect()
}

/// Returns a policy of one rule. `keys` are its lines after the name, separated by semicolons.
fn format_rule(name: &str, keys: &str) -> String {
    format!("[[rule]]\nname = '{name}'\n{}\n", keys.replace("; ", "\n"))
}

/// Returns true if `capture` violates the rule with `keys`, without a profile.
fn is_violation(keys: &str, capture: &CaptureBuilder) -> bool {
    !list_violated_rules(&format_rule("rule", keys), capture).is_empty()
}

/// Selects the endpoints of the next packets, with a new client port, a second after the previous packet.
fn select_endpoints<'a>(
    capture: &'a mut CaptureBuilder,
    client: &str,
    server: &str,
    port: u16,
) -> &'a mut CaptureBuilder {
    capture.addresses = [client, server].map(|address| address.parse::<Ipv4Addr>().unwrap().to_bits());
    capture.ports = [capture.ports[CLIENT] + 1, port];
    capture.advance_time(Duration::SECOND)
}

/// Adds a Modbus connection with `exchanges`, a second apart.
fn add_session(
    capture: &mut CaptureBuilder,
    client: &str,
    server: &str,
    exchanges: impl IntoIterator<Item = Exchange>,
) {
    select_endpoints(capture, client, server, MODBUS_PORT).send_handshake();
    for (transaction_id, exchange) in (1..).zip(exchanges) {
        for (sender, pdu) in [CLIENT, SERVER].into_iter().zip(exchange).filter(|(_, pdu)| !pdu.is_empty()) {
            capture.send_data(sender, &encode_mbap(transaction_id, 1, &pdu));
        }
        capture.advance_time(Duration::SECOND);
    }
}

fn create_capture() -> CaptureBuilder {
    CaptureBuilder::without_handshake(MODBUS_PORT)
}

/// Returns a capture of one Modbus connection from `client` to [`RELAY`].
fn build_session(client: &str, exchanges: impl IntoIterator<Item = Exchange>) -> CaptureBuilder {
    let mut capture = create_capture();
    add_session(&mut capture, client, RELAY, exchanges);
    capture
}

/// Returns a capture of one TCP handshake.
fn build_connection(client: &str, server: &str, port: u16) -> CaptureBuilder {
    let mut capture = create_capture();
    select_endpoints(&mut capture, client, server, port).send_handshake();
    capture
}

/// Converts each packet to IPv6. The IPv4 address becomes the last 32 bits of an address in `2001:db8::/96`.
fn convert_to_ipv6(mut capture: CaptureBuilder) -> CaptureBuilder {
    const PREFIX: [u8; 12] = [0x20, 0x01, 0x0D, 0xB8, 0, 0, 0, 0, 0, 0, 0, 0];
    for (_, frame) in &mut capture.packets {
        let (header, payload) = frame[14..].split_at(20);
        let length = (payload.len() as u16).to_be_bytes();
        let fixed_fields = [0x86, 0xDD, 0x60, 0, 0, 0, length[0], length[1], header[9], 64];
        *frame = [&frame[..12], &fixed_fields, &PREFIX, &header[12..16], &PREFIX, &header[16..], payload].concat();
    }
    capture
}
