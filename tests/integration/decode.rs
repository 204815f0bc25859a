//! `gridtap decode`: file formats, errors, filters and both forms of output.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use pcap_file::DataLink;
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::wire::{
    CLIENT, CaptureBuilder, SERVER, decode_hex, encode_dnp3, encode_mbap, encode_read_request, encode_read_response,
};
use crate::support::{assert_exit_code, build_command, run_for_error, run_for_records, run_for_stdout, run_gridtap};

/// Returns a Modbus read from 10.0.0.2, then a DNP3 control that 10.0.0.3 rejects.
fn build_traffic() -> CaptureBuilder {
    let mut builder = CaptureBuilder::with_handshake(502);
    builder
        .send_data(CLIENT, &encode_mbap(7, 1, &encode_read_request(100, 2)))
        .send_data(SERVER, &encode_mbap(7, 1, &encode_read_response(&[230, 65_535])));
    builder.addresses[SERVER] = 0x0A00_0003;
    builder.ports[SERVER] = 20_000;
    let trip = "0c 01 17 01 04 81 01 64000000 00000000";
    builder.send_handshake().send_data(CLIENT, &encode_dnp3(CLIENT, &decode_hex(&format!("c1 05 {trip} 00"))));
    builder.send_data(SERVER, &encode_dnp3(SERVER, &decode_hex(&format!("c1 81 8000 {trip} 07"))));
    builder
}

fn write_temporary_file(content: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content).unwrap();
    file
}

fn decode_records(content: &[u8]) -> Vec<Value> {
    run_for_records(&[&"decode", &write_temporary_file(content).path()])
}

fn compress_gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}

fn encode_pcapng(builder: &CaptureBuilder) -> Vec<u8> {
    let mut writer = PcapNgWriter::new(Vec::new()).unwrap();
    writer.write_pcapng_block(InterfaceDescriptionBlock::new(DataLink::ETHERNET, 0)).unwrap();
    for (time, frame) in &builder.packets {
        let timestamp = Duration::from_micros(time.0 as u64);
        let original_len = frame.len() as u32;
        let block = EnhancedPacketBlock { timestamp, original_len, data: frame.into(), ..Default::default() };
        writer.write_pcapng_block(block).unwrap();
    }
    writer.into_inner()
}

#[test]
fn json_has_every_field_of_both_protocols() {
    let records = decode_records(&build_traffic().to_pcap());
    let modbus = json!({
        "schema": 1, "time": "2023-11-14T22:13:20.004000Z", "frame": 5, "protocol": "modbus", "transport": "tcp",
        "conversation": 1, "src": "10.0.0.2", "src_port": 502, "dst": "10.0.0.1", "dst_port": 40000,
        "direction": "response", "function": 3, "function_name": "read holding registers", "unit": 1, "transaction": 7,
        "request_frame": 4, "pairing": "id", "spans": [{"table": "holding_register", "start": 100, "count": 2}],
        "points": [
            {"table": "holding_register", "address": 100, "value": 230},
            {"table": "holding_register", "address": 101, "value": 65535},
        ],
    });
    assert_eq!(records[1], modbus);
    let control = json!([{
        "table": "binary_output", "address": 4, "value": 129, "role": "write", "status": 7,
        "control": "TRIP", "count": 1, "on_ms": 100, "off_ms": 0,
    }]);
    let fields = ["link_src", "link_dst", "sequence", "iin", "points"].map(|field| records[3][field].clone());
    assert_eq!(fields, [json!(10), json!(1), json!(1), json!(["device_restart"]), control]);
}

#[test]
fn text_output_has_the_messages_and_the_packet_counts() {
    let output = run_gridtap(&[&"decode", &write_temporary_file(&build_traffic().to_pcap()).path()]);
    let last_line = "2023-11-14T22:13:20.009000Z     10  10.0.0.1:40000 <- 10.0.0.3:20000  dnp3 unit 10  \
                response: binary_output 4=TRIP (local); indicates device restart  (1.0 ms)";
    assert_eq!(String::from_utf8(output.stdout).unwrap().lines().last(), Some(last_line));
    assert!(
        output
            .stderr
            .starts_with(b"Packets: 10 (10 Modbus, DNP3 or IEC 104, 0 other traffic, 0 duplicate, 0 undecodable)")
    );
}

#[test]
fn terminal_control_characters_in_messages_are_escaped() {
    let identity = encode_mbap(1, 1, &decode_hex("2b 0e 01 01 00 00 01 00 05 1b5b324a0a"));
    let capture = write_temporary_file(&CaptureBuilder::without_handshake(502).send_data(SERVER, &identity).to_pcap());
    assert!(run_for_stdout(&[&"decode", &capture.path()]).ends_with("vendor name \"\\u{1b}[2J\\n\"\n"));
}

#[test]
fn filters_keep_requests_with_their_responses() {
    let capture = write_temporary_file(&build_traffic().to_pcap());
    for (filter, frames) in [
        ("--host=10.0.0.3", &[9, 10][..]),
        ("--protocol=Modbus", &[4, 5]),
        ("--function=direct-operate", &[9, 10]),
        ("--function=write-single-coil", &[]),
        ("--function=3,5", &[4, 5, 9, 10]),
    ] {
        let records = run_for_records(&[&"decode", &capture.path(), &filter]);
        assert_eq!(records.iter().map(|record| record["frame"].as_u64().unwrap()).collect::<Vec<_>>(), frames);
    }
    assert_exit_code(&run_gridtap(&[&"decode", &capture.path(), &"--function=explode"]), 2);
}

#[test]
fn every_container_gives_the_same_messages() {
    let pcap = build_traffic().to_pcap();
    let pcapng = encode_pcapng(&build_traffic());
    let two_members = [compress_gzip(&pcap[..99]), compress_gzip(&pcap[99..])].concat();
    for content in [two_members, zstd::encode_all(&pcapng[..], 1).unwrap(), pcapng] {
        assert_eq!(decode_records(&content), decode_records(&pcap));
    }
}

#[test]
fn standard_input_is_read_and_frames_count_from_one_in_each_file() {
    let capture = write_temporary_file(&build_traffic().to_pcap());
    let mut command = build_command(&[&"decode", &capture.path(), &"-"]);
    let output = command.stdin(Stdio::from(capture.reopen().unwrap())).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), run_for_stdout(&[&"decode", &capture.path()]).repeat(2));
}

#[test]
fn a_capture_with_a_truncated_last_packet_is_read_with_a_warning() {
    for content in
        [build_traffic().to_pcap(), encode_pcapng(&build_traffic()), compress_gzip(&build_traffic().to_pcap())]
    {
        let output = run_gridtap(&[&"decode", &"--json", &write_temporary_file(&content[..content.len() - 12]).path()]);
        assert!(assert_exit_code(&output, 0).contains("truncated after packet 9"));
        assert_eq!(String::from_utf8(output.stdout).unwrap().lines().count(), 3);
    }
}

#[test]
fn errors_for_invalid_files_name_the_file_and_the_cause() {
    let pcap = build_traffic().to_pcap();
    for (content, cause) in [
        (vec![], "is empty"),
        (b"time,value\n".to_vec(), "is not a pcap or pcapng capture"),
        (compress_gzip(b"time,value\n"), "is not a pcap or pcapng capture"),
        (pcap[..10].to_vec(), "ends inside its header"),
        (
            [&pcap[..], &[0xEE; 40]].concat(),
            "is damaged after packet 10: the next record has an invalid length of 4008636142 bytes",
        ),
        ([&pcap[..], &[0; 4096]].concat(), "is damaged after packet 10: the next record is all zeros"),
    ] {
        let capture = write_temporary_file(&content);
        assert_eq!(
            run_for_error(&[&"decode", &capture.path()]),
            format!("gridtap: {} {cause}", capture.path().display())
        );
    }
    assert!(run_for_error(&[&"decode", &"nowhere.pcap"]).starts_with("gridtap: cannot open nowhere.pcap: "));
}
