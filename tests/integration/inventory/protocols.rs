//! Protocols that are not decoded are named, and reported as not inspected.

use std::process::Command;

use parsers::{AppProtocol, FlowPhase, Layer2Protocol};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::{Value, json};

use super::captures::{IEC_104_COMMAND, RELAY_MAC, S7_SETUP, SiteCapture, create_capture, encode_goose};
use crate::support::directory::TestDirectory;
use crate::support::wire::{CLIENT, CaptureBuilder, SERVER, decode_hex, encode_mbap};

/// No protocol has it.
const UNASSIGNED_PORT: u16 = 7777;

struct Sample {
    name: &'static str,
    /// The name of its dissector.
    tshark_name: &'static str,
    is_udp: bool,
    port: u16,
    payload: Vec<u8>,
}

fn list_samples() -> Vec<Sample> {
    let create_sample = |(name, tshark_name, is_udp, port, payload): (_, _, _, _, &str)| Sample {
        name,
        tshark_name,
        is_udp,
        port,
        payload: payload.strip_prefix("text:").map_or_else(|| decode_hex(payload), |text| text.into()),
    };
    let samples = [
        ("s7comm", "s7comm", false, 102, S7_SETUP),
        ("mms", "pres", false, 102, "0300001b 02f080 0100 0100 610e 300c 020103 a007 a005 020101 8200"),
        ("enip", "enip", false, 44_818, "6500 0400 00000000 00000000 0000000000000000 00000000 0100 0000"),
        ("enip", "enip", true, 44_818, "6300 0000 00000000 00000000 0000000000000000 00000000"),
        // The command frame in annex D of IEEE C37.118.2.
        ("synphasor", "synphasor", false, 4712, "aa41 0012 1e36 44856030 0f0bbfd0 0002 ce00"),
        ("opcua", "opcua", false, 4840, "48454c46 20000000 00000000 00000100 00000100 00000000 00000000 ffffffff"),
        ("bacnet", "bacnet", true, 47_808, "810b000c 0120ffff00ff 1008"),
        (
            "smb",
            "smb",
            false,
            445,
            "00000023 ff534d42 72 00000000 18 0128 000000000000000000000000 0000000000000000 00 0000",
        ),
        ("rdp", "rdp", false, 3389, "03000013 0ee00000000000 0100 0800 03000000"),
        ("tls", "tls", false, 443, "170303 0008 9c9c9c9c9c9c9c9c"),
        ("ssh", "ssh", false, 22, "text:SSH-2.0-OpenSSH_9.2\r\n"),
        ("telnet", "telnet", false, 23, "fffd18 fffd20"),
        ("vnc", "vnc", false, 5900, "text:RFB 003.008\n"),
        ("http", "http", false, 80, "text:GET / HTTP/1.1\r\nHost: relay\r\n\r\n"),
        ("mqtt", "mqtt", false, 1883, "100d 00044d515454 04 02 003c 000161"),
        ("snmp", "snmp", true, 161, "3018 020101 04067075626c6963 a00b 020101 020100 020100 3000"),
    ];
    samples.map(create_sample).into()
}

fn build_capture(sample: &Sample, port: u16) -> CaptureBuilder {
    let mut capture = CaptureBuilder::without_handshake(port);
    if sample.is_udp {
        capture.send_udp(CLIENT, &sample.payload);
    } else {
        capture.send_handshake().send_data(CLIENT, &sample.payload);
    }
    capture
}

fn identify_flow(capture: &CaptureBuilder) -> Option<&'static str> {
    capture.decode_capture().list_flows(FlowPhase::Ended)[0].get_protocol_name()
}

#[test]
fn content_names_a_protocol_on_any_port() {
    for sample in list_samples() {
        for port in [sample.port, UNASSIGNED_PORT, 53] {
            assert_eq!(identify_flow(&build_capture(&sample, port)), Some(sample.name), "port {port}");
        }
    }
}

#[test]
#[ignore = "needs tshark"]
fn tshark_gives_the_samples_the_same_protocols() {
    let directory = TestDirectory::new();
    let samples = list_samples();
    let mut capture = create_capture();
    let mut frame_indexes = Vec::new();
    for (index, sample) in samples.iter().enumerate() {
        let mut packets = build_capture(sample, sample.port).packets;
        // Another client address for each, so that tshark takes no sample for a retransmission.
        for (_, frame) in &mut packets {
            let client_offset = if frame[29] == 1 { 28 } else { 32 };
            frame[client_offset] = index as u8;
        }
        capture.packets.extend(packets);
        frame_indexes.push(capture.packets.len() - 1);
    }
    let path = directory.write_file("samples.pcap", capture.to_pcap());
    let output =
        Command::new("tshark").args(["-T", "fields", "-e", "frame.protocols", "-r"]).arg(path).output().unwrap();
    let lines = Vec::from_iter(str::from_utf8(&output.stdout).unwrap().lines());
    for (sample, index) in samples.iter().zip(frame_indexes) {
        assert!(lines[index].split(':').any(|name| name == sample.tshark_name), "{}: {}", sample.name, lines[index]);
    }
}

#[test]
fn port_names_a_flow_only_if_it_has_payload_without_a_signature() {
    let opaque_payload = [0x9C; 40];
    let identify =
        |port, payload: &[u8]| identify_flow(CaptureBuilder::with_handshake(port).send_data(SERVER, payload));
    assert_eq!(identify(22, &opaque_payload), Some("ssh"));
    assert_eq!(identify(UNASSIGNED_PORT, &opaque_payload), None);
    assert_eq!(identify(102, &[]), None);
    // Remote Desktop runs in TLS.
    assert_eq!(identify(3389, &decode_hex("160303 0040 02 00003c")), Some("rdp"));
}

#[test]
fn later_payload_replaces_a_provisional_protocol_in_the_counters() {
    let mut capture = CaptureBuilder::with_handshake(102);
    capture.send_data(CLIENT, &decode_hex("03000016 11e00000000100 c1020100 c2020102 c0010a"));
    for _ in 0..40 {
        capture.send_data(CLIENT, &decode_hex("03000007 02f000"));
    }
    assert_eq!(identify_flow(&capture), Some("cotp"));
    let counts = capture.send_data(CLIENT, &decode_hex(S7_SETUP)).decode_capture().stats.uninspected;
    assert_eq!(json!(counts), json!({ "s7comm": { "flows": 1, "frames": 0 } }));

    let request = encode_mbap(1, 1, &[3, 0, 0, 0, 1]);
    let mut capture = CaptureBuilder::with_handshake(102);
    capture.send_data(CLIENT, &request[..3]).send_data(CLIENT, &request[3..]);
    capture.send_data(SERVER, &encode_mbap(1, 1, &[3, 2, 0, 7]));
    assert_eq!(identify_flow(&capture), Some("modbus"));
    assert!(capture.decode_capture().stats.uninspected.is_empty());
}

#[test]
fn random_payloads_match_no_signature() {
    let mut random = Pcg64::seed_from_u64(1);
    let mut capture = CaptureBuilder::without_handshake(UNASSIGNED_PORT);
    for index in 0..10_000 {
        let mut payload = vec![0; 8 + index % 200];
        random.fill_bytes(&mut payload);
        capture.ports[CLIENT] = 50_000 + index as u16;
        capture.send_data(CLIENT, &payload).send_udp(CLIENT, &payload);
    }
    let flows = capture.decode_capture().list_flows(FlowPhase::Ended);
    assert_eq!(flows.len(), 20_000);
    assert_eq!(Vec::from_iter(flows.iter().filter_map(|flow| flow.app_protocol)), []);
}

#[test]
fn list_of_layer2_protocols_has_every_named_ethertype() {
    for ethertype in 0..=u16::MAX {
        let protocol = Layer2Protocol::from_frame(ethertype, &[]);
        assert_eq!(protocol.to_string().parse(), Ok(protocol));
        if let Layer2Protocol::Named(protocol) = protocol {
            assert!(Layer2Protocol::NAMED.contains(&protocol), "{protocol}");
        }
    }
    assert_eq!(Layer2Protocol::from_frame(0x88BA, &[]), Layer2Protocol::Named(AppProtocol::SampledValues));
}

#[test]
fn summary_and_report_say_which_commands_are_not_inspected() {
    let directory = TestDirectory::new();
    let mut capture = create_capture();
    capture.add_poll("10.0.0.1", "10.0.0.2").add_exchange("10.0.0.1", "10.0.0.3", 22, [b"SSH-2.0-a\r\n"; 2]);
    directory.write_file("site.pcap", capture.to_pcap());
    let command = "replay site.pcap --summary summary.json --report report.html";
    directory.assert_output(command, 0, "note: commands in SSH (1 flow) are not inspected");
    assert!(directory.read_text("report.html").contains("commands in SSH (1 flow) are not inspected"));

    capture.add_exchange("10.0.0.1", "10.0.0.4", 2404, [&decode_hex(IEC_104_COMMAND); 2]);
    capture.add_exchange("10.0.0.1", "10.0.0.5", 102, [&decode_hex(S7_SETUP); 2]);
    capture.push_frame(encode_goose(RELAY_MAC, "gcb1")).push_frame(encode_goose(RELAY_MAC, "gcb1"));
    directory.write_file("site.pcap", capture.to_pcap());
    let warning = "commands in GOOSE (2 frames), S7 (1 flow), SSH (1 flow) are not inspected: \
                   gridtap decodes only Modbus, DNP3 and IEC 104";
    directory.assert_output(command, 0, &format!("warning: {warning}"));
    assert!(directory.read_text("report.html").contains(warning));
    let summary: Value = serde_json::from_str(&directory.read_text("summary.json")).unwrap();
    assert_eq!(summary["warnings"], json!([warning]));
    assert_eq!(summary["not_inspected"]["goose"], json!({ "flows": 0, "frames": 2 }));
}
