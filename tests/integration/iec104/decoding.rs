//! Types, roles, pairing, sequence numbers and damaged input.

use parsers::{DeviceCommand, MessageAttribute, Operation, ProtocolViolations, StreamAnomalyKind};

use super::{PORT, START_DATA, Session, TEST_FRAME, create_reversed_session};
use crate::support::wire::{CLIENT, CaptureBuilder, SERVER, decode_hex, encode_rtu};

/// 2023-11-14T22:13:19.500, half a second before the capture starts.
const TIME_TAG: &str = "2c4c 0d 16 4e 0b 17";
const SINGLE_POINT: &str = "01 01 0300 0100 010000 01";

#[test]
fn each_encoding_gives_its_value_and_quality() {
    let cases = [
        ("01 02 0300 0100 ffffff 01 000000 f0", "binary_input 16777215=1 0=0 (IV NT SB BL)"),
        ("03 83 0300 0100 e80300 00 01 42", "double_bit_input 1000=0 1001=1 1002=2 (NT)"),
        ("05 01 0300 0100 010000 ff 01", "analog_input 1=-1 (OV)"),
        ("07 01 0300 0100 010000 01000080 00", "analog_input 1=2147483649"),
        ("33 01 0300 0100 010000 01000080", "analog_output 1=2147483649; execute"),
        ("09 01 0300 0100 010000 00c0 00", "analog_input 1=-0.5"),
        ("0b 01 0300 0100 010000 0080 20", "analog_input 1=-32768 (SB)"),
        ("0d 01 0300 0100 010000 0000 4842 80", "analog_input 1=50 (IV)"),
        ("0f 01 0300 0100 010000 feffffff 7f", "counter 1=-2 (CY CA)"),
        ("11 01 0300 0100 010000 0a 1400 2c4c0d", "double_bit_input 1=2"),
        ("12 01 0300 0100 010000 05 10 1400 2c4c0d", "analog_input 1=5 (BL)"),
        ("14 01 0300 0100 010000 0201 ffff 00", "analog_input 1=258"),
        ("15 82 0300 0100 010000 0040 0020", "analog_input 1=0.5 2=0.25"),
        ("28 01 0300 0100 010000 03 00 1400 2c4c0d164e0b17", "analog_input 1=3"),
    ];
    for (asdu, expected) in cases {
        let lines = Session::start().send_response(asdu).decode().format_messages();
        assert!(lines[2].starts_with('<') && lines[2].ends_with(&format!(": {expected}; spontaneous")), "{}", lines[2]);
    }
}

#[test]
fn time_tags_are_complete_and_an_invalid_one_is_omitted() {
    let mut session = Session::start();
    session.send_response(&format!("1e 01 0300 0100 010000 01 {TIME_TAG}"));
    session.send_response("02 01 0300 0100 010000 01 2c4c0d");
    // Minute 55 is nearer in the previous hour.
    session.send_response("02 01 0300 0100 010000 01 000037");
    // The year 123, counted from 1900.
    session.send_response("1e 01 0300 0100 010000 01 2c4c 0d 16 4e 0b 7b");
    session.send_response("1e 02 0300 0100 010000 01 2c4c 8d 16 4e 0b 17 020000 01 2c4c 0d 16 1f 0b 17");
    let decoded = session.decode();
    let times = decoded.batch.attributes.iter().map(|attribute| match attribute {
        MessageAttribute::PointTime { time, .. } => time.as_millis() - 1_700_000_000_000,
        other => panic!("{other:?}"),
    });
    assert_eq!(Vec::from_iter(times), [-500, -500, -1_100_000, -500]);
    assert_eq!(decoded.batch.points.len(), 6);
}

#[test]
fn requests_have_their_operation() {
    use DeviceCommand::*;
    use Operation::*;
    let clock_write = format!("67 01 0600 0100 000000 {TIME_TAG}");
    let cases = [
        ("2d 01 0600 0100 010000 81", Select),
        ("2d 01 0800 0100 010000 01", Select),
        ("2e 01 0600 0100 010000 02", Write),
        ("33 01 0600 0100 010000 ffffffff", Write),
        // Neither a select before it, a count of zero, a wrong cause nor the negative bit hides an execute.
        ("2d 02 0600 0100 010000 81 020000 01", Write),
        ("2d 00 0600 0100 010000 01", Write),
        ("2d 01 0300 0100 010000 01", Write),
        ("2d 01 4700 0100 010000 01", Write),
        ("64 01 0600 ffff 000000 14", Housekeeping),
        ("65 01 0600 0100 000000 45", Housekeeping),
        ("65 01 0600 0100 000000 85", Command(SettingsChange)),
        ("66 01 0500 0100 070000", Read),
        (&clock_write, SetClock),
        ("69 01 0600 0100 000000 01", Command(Restart)),
        ("69 01 0600 0100 000000 02", Command(InitializeData)),
        ("70 01 0600 0100 010000 00004842 01", Command(SettingsChange)),
        ("7a 01 0d00 0100 010000 0200 00 02", Read),
        ("7a 01 0d00 0100 010000 0200 00 04", Command(FileTransfer)),
        ("78 01 0d00 0100 010000 0200 100000 00", Command(FileTransfer)),
        ("c8 01 0600 0100 010000 0102", Read),
    ];
    for (asdu, expected) in cases {
        let decoded = Session::start().send_request(asdu).decode();
        let request = decoded.list_messages()[2];
        assert!(request.is_request(), "{asdu}");
        assert_eq!(Operation::from_request(request, &decoded.batch), expected, "{asdu}");
        assert!(expected != Write || !request.points.is_empty(), "{asdu}");
    }
}

#[test]
fn responses_are_paired_with_their_activation() {
    let mut session = Session::start();
    session.send_request("64 01 0600 ffff 000000 14");
    session.send_request("2e 01 0600 0100 050000 82");
    session.send_request("66 01 0500 0200 070000");
    for asdu in [
        "64 01 0700 0100 000000 14",
        "01 01 1400 0100 010000 01",
        "64 01 0a00 0100 000000 14",
        SINGLE_POINT,
        "0b 01 0500 0200 070000 0100 00",
        "2e 01 0700 0100 050000 82",
        "01 01 1400 0200 010000 01",
    ] {
        session.send_response(asdu);
    }
    session.exchange_asdu("2e 01 0600 0100 050000 02", &[7, 10, 7]);
    let decoded = session.decode();
    let messages = &decoded.list_messages()[2..];
    let request_indexes = messages.iter().filter(|message| !message.is_request()).map(|response| {
        let request = response.request?;
        let index = messages.iter().position(|message| message.frame_number == request.frame_number)?;
        assert_eq!(response.get_sequence_number(), messages[index].get_sequence_number());
        Some(index)
    });
    let expected = [Some(0), Some(0), Some(0), None, Some(2), Some(1), Some(0), Some(10), Some(10), None];
    assert_eq!(Vec::from_iter(request_indexes), expected);
    let [confirmation, termination, repetition] = messages[11..] else { panic!("{messages:?}") };
    assert!(confirmation.is_first_fragment() && !confirmation.is_final_fragment());
    assert!(!termination.is_first_fragment() && termination.is_final_fragment());
    assert_eq!(repetition.violations, ProtocolViolations::UNREQUESTED);
}

#[test]
fn commands_without_termination_do_not_fill_the_pending_requests() {
    let mut session = Session::start();
    for address in 0..200 {
        session.exchange_asdu(&format!("31 01 0600 0100 {address:02x}0000 0100 00"), &[7]);
    }
    let decoded = session.decode();
    assert!(decoded.list_messages()[2..].iter().all(|message| message.is_request() || message.request.is_some()));
    assert_eq!(decoded.stats.evictions.pending_requests, 0);
}

#[test]
fn roles_follow_the_content_whichever_side_connected() {
    let mut started = create_reversed_session();
    started.exchange_frames(START_DATA);
    let mut midstream = Session::new(CaptureBuilder::without_handshake(7777), SERVER);
    midstream.send_response(SINGLE_POINT);
    for mut session in [started, midstream] {
        session.capture.send_data(CLIENT, &decode_hex(TEST_FRAME[0])).send_data(SERVER, &decode_hex(TEST_FRAME[1]));
        session.send_response(SINGLE_POINT).capture.send_data(SERVER, &decode_hex("6804 01000200"));
        session.exchange_asdu("2d 01 0600 0100 010000 01", &[0x46]);
        let decoded = session.decode();
        let messages = decoded.list_messages();
        assert!(messages.len() >= 7 && messages.iter().all(|message| message.get_master() == messages[0].get_master()));
        assert_eq!(messages[0].get_master().port, session.capture.ports[SERVER]);
        assert!(messages.last().is_some_and(|refusal| refusal.is_refusal() && refusal.request.is_some()));
    }
}

#[test]
fn sequence_break_is_reported_unless_the_number_wraps_or_a_gap_explains_it() {
    let mut session = Session::start();
    session.sequences[SERVER] = 0x7FFF;
    session.send_response(SINGLE_POINT).send_response(SINGLE_POINT);
    let lost_frame = session.encode_frame(SERVER, &decode_hex(SINGLE_POINT));
    session.capture.send_uncaptured(SERVER, &lost_frame);
    session.send_response(SINGLE_POINT).advance_seconds(2).exchange_frames(TEST_FRAME);
    session.sequences[SERVER] = 9;
    let decoded = session.send_response(SINGLE_POINT).send_response(SINGLE_POINT).decode();
    assert_eq!(decoded.list_anomalies(), [StreamAnomalyKind::Gap]);
    assert_eq!(decoded.batch.points.len(), 5);
    assert_eq!(decoded.batch.attributes, [MessageAttribute::SequenceBreak { expected: 3 }]);
}

#[test]
fn private_and_malformed_asdus_are_reported_and_decoding_continues() {
    let cases = [
        ("88 01 0300 0100 010000 aabbcc", ProtocolViolations::UNKNOWN_OBJECT),
        ("0d 02 0300 0100 010000 00004842 00 02", ProtocolViolations::TRUNCATED),
        ("01 01 0300 0100 010000 01 00", ProtocolViolations::LENGTH_MISMATCH),
        ("01 82 0300 0100 ffffff 01 01", ProtocolViolations::ILLEGAL_VALUE),
        ("01 01 03", ProtocolViolations::TRUNCATED),
    ];
    for (asdu, expected) in cases {
        let decoded = Session::start().send_response(asdu).send_response(SINGLE_POINT).decode();
        let violations = Vec::from_iter(decoded.list_messages()[2..].iter().map(|message| message.violations));
        assert_eq!(violations, [expected, ProtocolViolations::empty()], "{asdu}");
        assert_eq!(decoded.list_anomalies(), [], "{asdu}");
    }
}

#[test]
fn invalid_bytes_hide_neither_a_malformed_command_nor_a_frame_inside_a_false_one() {
    let command = "680e 00000000 2d 01 0600 0100 010000 01";
    for payload in ["00 680f 00000000 2d 01 0600 0100 010000 01 ff".into(), format!("00 6840 00000000 {command}")] {
        let mut session = Session::start();
        let decoded = session.capture.send_data(CLIENT, &decode_hex(&payload)).decode_capture();
        assert!(decoded.format_messages()[2].starts_with("> single command: binary_output 1=ON"), "{payload}");
        assert_eq!(decoded.list_anomalies(), [StreamAnomalyKind::InvalidData]);
    }
}

#[test]
fn modbus_rtu_to_unit_104_is_not_a_supervisory_frame() {
    let mut capture = CaptureBuilder::with_handshake(4001);
    capture.send_data(CLIENT, &encode_rtu(0x68, &[4, 1, 0, 0, 2]));
    capture.send_data(SERVER, &encode_rtu(0x68, &[4, 4, 0, 1, 0, 2]));
    assert_eq!(capture.decode_capture().format_messages()[0], "> read input registers: input_register 256-257");
}

#[test]
fn only_encrypted_sessions_are_not_inspected() {
    assert!(Session::start().send_response(SINGLE_POINT).decode().stats.uninspected.is_empty());
    let mut split = CaptureBuilder::with_handshake(PORT);
    split.send_data(CLIENT, &[0x68]).send_data(CLIENT, &decode_hex("04 07000000"));
    assert!(split.decode_capture().stats.uninspected.is_empty());
    let mut encrypted = CaptureBuilder::with_handshake(19_998);
    let stats = encrypted.send_data(CLIENT, &decode_hex("170303 0008 9c9c9c9c9c9c9c9c")).decode_capture().stats;
    assert_eq!((stats.encrypted_flows, stats.uninspected.len()), (1, 1));
}
