//! The baseline, liveness, the ledger, the policy, point lists, the inventory and the transaction log.

use serde_json::{Value, json};

use super::{PORT, START_DATA, Session, TEST_FRAME};
use crate::support::directory::TestDirectory;
use crate::support::wire::{CLIENT, CaptureBuilder, SERVER, decode_hex};
use crate::support::{collect_field_values, is_paging_record, parse_json_lines};

const POINT_LIST: &str = "\
IP address,Common address,IOA,Type ID,Name,Units,States
10.0.0.2,1,1001,M_DP_TB_1,Q1 position,,1=open;2=closed
10.0.0.2,1,16777215,46,Q1 command,,1=open;2=close
10.0.0.2,2,16777215,46,Q2 command,,
10.0.0.2,1,6001,C_SE_NC_1,Power limit,MW,
10.0.0.2,1,6002,13,Power limit in force,MW,
";
const OPEN_Q1: &str = "2e 01 0600 0100 ffffff 01";
const OPEN_Q2: &str = "2e 01 0600 0200 ffffff 01";

fn encode_measurement(station: u8, value: i64) -> String {
    format!("0b 01 0300 {station:02x}00 010000 {:02x}00 00", value % 7)
}

/// Adds `minute_count` minutes of a connection with a test frame every 20 s. Station 1 reports every minute if
/// `is_reporting`, and station 2 only at first.
fn add_operation(session: &mut Session, minute_count: i64, is_reporting: bool) {
    for minute in 0..minute_count {
        if is_reporting {
            session.send_response(&encode_measurement(1, minute));
            if minute == 0 {
                session.send_response(&encode_measurement(2, 0));
            }
        }
        for _ in 0..3 {
            session.advance_seconds(20).exchange_frames(TEST_FRAME);
        }
    }
}

/// Returns a directory with the profile of two hours in the middle of a connection, in which the master sends no ASDU.
fn learn_passive_master() -> TestDirectory {
    let directory = TestDirectory::new();
    let mut session = Session::new(CaptureBuilder::without_handshake(PORT), CLIENT);
    add_operation(&mut session, 120, true);
    directory.write_file("learn.pcap", session.capture.to_pcap());
    directory.run_for_stdout("learn learn.pcap --out site.profile");
    directory
}

fn replay_session(directory: &TestDirectory, session: &Session, options: &str) -> Vec<Value> {
    directory.write_file("test.pcap", session.capture.to_pcap());
    directory.write_file("points.csv", POINT_LIST);
    directory.run_for_records(&format!("replay test.pcap {options}"))
}

#[test]
fn learned_master_may_start_up_but_not_command_and_liveness_is_per_host() {
    let directory = learn_passive_master();
    let list_pages = |session: &Session| {
        let mut alerts = replay_session(&directory, session, "--profile site.profile");
        alerts.retain(is_paging_record);
        alerts
    };

    // A reconnect, the buffered events, a broadcast and a direct interrogation, and then an hour without a change.
    let mut session = Session::start();
    (0..400).for_each(|value| _ = session.send_response(&encode_measurement(1, value)));
    session.exchange_asdu("64 01 0600 ffff 000000 14", &[7, 10]).exchange_asdu("64 01 0600 0200 000000 14", &[7, 10]);
    add_operation(&mut session, 60, false);
    assert_eq!(list_pages(&session), [] as [Value; 0]);

    let pages = list_pages(session.clone().exchange_asdu(OPEN_Q2, &[7, 10]));
    assert_eq!(Vec::from_iter(collect_field_values(&pages, "kind")), ["unauthorized-write"]);
    let classes = directory.run_for_records("classify test.pcap --profile site.profile");
    assert_eq!(Vec::from_iter(collect_field_values(&classes, "class")), ["normal", "unknown"]);

    for _ in 0..60 {
        session.advance_seconds(20).capture.send_data(CLIENT, &decode_hex(TEST_FRAME[0]));
    }
    let pages = list_pages(&session);
    assert_eq!(Vec::from_iter(collect_field_values(&pages, "kind")), ["device-silent"]);
    assert!(!json!(pages).to_string().contains("station 65535"), "{pages:#?}");
}

#[test]
fn ledger_has_the_outcome_and_effect_of_each_execution() {
    let mut session = Session::start();
    session.send_response("03 01 1400 0100 e90300 02").send_response("0d 01 1400 0100 721700 00004842 00");
    // A disconnector takes longer than a spontaneous change may follow its command.
    session.exchange_asdu("2e 01 0600 0100 ffffff 81", &[7]).exchange_asdu(OPEN_Q1, &[7]);
    session.send_response("03 01 0b00 0100 e90300 00").advance_seconds(12).send_response("03 01 0b00 0100 e90300 01");
    session.send_response("2e 01 0a00 0100 ffffff 01").advance_seconds(60);
    session
        .exchange_asdu("32 01 0600 0100 711700 00002042 00", &[7])
        .send_response("0d 01 0b00 0100 721700 00002042 00");
    session.advance_seconds(60).exchange_asdu("32 01 0600 0100 711700 0000f041 00", &[7]);
    session.send_response(&encode_measurement(1, 3)).send_response("0d 01 0300 0100 721700 0000f041 00");
    session.advance_seconds(60).exchange_asdu(OPEN_Q2, &[0x47]);
    session.advance_seconds(60).exchange_asdu(OPEN_Q2, &[7, 0x4A]);
    session.advance_seconds(60).exchange_asdu("2f 01 0600 0100 090000 02", &[0x6F]);
    session.advance_seconds(60).send_request(OPEN_Q2).advance_seconds(120).exchange_frames(TEST_FRAME);
    // Only the confirmation of this command is captured.
    let lost_frame = session.encode_frame(CLIENT, &decode_hex("2d 01 0600 0100 080000 01"));
    session.capture.send_uncaptured(CLIENT, &lost_frame);
    session.send_response("2d 01 0700 0100 080000 01").advance_seconds(5).exchange_frames(TEST_FRAME);

    let directory = TestDirectory::new();
    replay_session(&directory, &session, "--points points.csv --store store");
    let entries = directory.run_for_records("history --store store writes");
    let format_entry = |entry: &Value| {
        let effect = entry["effect"].as_str().map_or("-", |effect| effect.split(',').next().unwrap());
        let [name, new, outcome] = ["name", "new", "outcome"].map(|key| entry[key].as_str().unwrap());
        format!("{name}={new}, {outcome}, {effect}")
    };
    let expected = [
        "Q1 command=open, accepted, Then Q1 position was reported open",
        "Power limit=40 MW, accepted, Then Power limit in force was reported 40 MW",
        "Power limit=30 MW, accepted, Then Power limit in force was reported 30 MW",
        "Q2 command=OFF, refused, -",
        "Q2 command=OFF, refused, -",
        "binary output 9 of 10.0.0.2 station 1=HIGHER, refused, -",
        "Q2 command=OFF, unanswered, -",
        "binary output 8 of 10.0.0.2 station 1=ON, accepted, -",
    ];
    assert_eq!(Vec::from_iter(entries.iter().map(format_entry)), expected);
}

#[test]
fn policy_matches_states_stations_and_broadcasts() {
    let directory = TestDirectory::new();
    let cases = [
        ("operation = \"write\"\nvalues = \"off\"", OPEN_Q2, true),
        ("operation = \"write\"\nvalues = \"on\"", OPEN_Q2, false),
        ("operation = \"write\"\nvalues = \"on\"", "2e 01 0600 0200 ffffff 03", true),
        ("operation = \"write\"\nvalues = \"open\"", OPEN_Q1, true),
        ("operation = \"write\"\nvalues = \"higher\"", "2f 01 0600 0100 090000 02", true),
        ("protocol = \"iec104\"\nunit = 1", OPEN_Q2, false),
        ("unit = 1\noperation = \"write\"", "2e 01 0600 ffff ffffff 01", true),
        ("operation = \"read\"\ntable = \"analog_input\"\naddresses = \"6002\"", "66 01 0500 0100 721700", true),
        ("operation = \"read\"\ntable = \"analog_input\"\naddresses = \"6002\"", "66 01 0500 0100 731700", false),
        ("operation = \"read\"\ntable = \"analog_input\"", "64 01 0600 0100 000000 14", true),
    ];
    for (conditions, asdu, expected) in cases {
        directory.write_file("policy.toml", format!("[[rule]]\nname = \"Rule\"\nseverity = \"high\"\n{conditions}\n"));
        let options = "--points points.csv --policy policy.toml";
        let alerts = replay_session(&directory, Session::start().send_request(asdu), options);
        assert_eq!(json!(alerts).to_string().contains("policy-violation"), expected, "{conditions} for {asdu}");
    }
}

#[test]
fn inventory_lists_the_stations_that_exist() {
    let mut session = Session::new(CaptureBuilder::with_handshake(PORT), SERVER);
    session.exchange_frames(START_DATA).exchange_asdu("64 01 0600 ffff 000000 14", &[7]);
    session.exchange_asdu("64 01 0600 0900 000000 14", &[0x6E]);
    add_operation(&mut session, 1, true);
    let directory = TestDirectory::new();
    replay_session(&directory, &session, "--store store");
    let records = directory.run_for_records("history --store store devices");
    let expected = [1, 2].map(|unit| json!({"ip": "10.0.0.1", "protocol": "iec104", "unit": unit}));
    assert_eq!(Vec::from_iter(records.iter().map(|record| record["device"].clone())), expected);
}

#[test]
fn transaction_holds_an_activation_with_all_its_responses() {
    let mut session = Session::start();
    session.exchange_asdu("64 01 0600 0100 000000 14", &[7]).send_response("03 01 1400 0100 e90300 82");
    session.send_response(&encode_measurement(1, 5)).send_response("64 01 0a00 0100 000000 14");
    let directory = TestDirectory::new();
    replay_session(&directory, &session, "--points points.csv --transactions log.jsonl");
    let [report, interrogation] = &parse_json_lines(&directory.read_text("log.jsonl"))[..] else { panic!() };
    assert_eq!(report["iec104"]["responses"][0]["points"][0]["value"], 5);
    assert_eq!([&report["event_type"], &report["src_ip"], &report["dest_ip"]], ["iec104", "10.0.0.1", "10.0.0.2"]);
    assert_eq!(interrogation["iec104"]["request"]["type"], "C_IC_NA_1");
    let responses = interrogation["iec104"]["responses"].as_array().unwrap();
    assert_eq!(Vec::from_iter(responses.iter().map(|response| response["cause"].clone())), [7, 20, 10]);
    assert_eq!(responses[1]["points"][0]["quality"], json!(["IV"]));
    assert_eq!(interrogation["metadata"]["flowvars"][0]["key"], "Q1 position");
}

#[test]
fn point_list_rejects_an_object_address_of_more_than_24_bits() {
    let directory = TestDirectory::new();
    directory.write_file("test.pcap", Session::start().capture.to_pcap());
    directory.write_file("points.csv", "device,CA,IOA,TI,name\n10.0.0.2,1,16777216,13,Load\n");
    directory.assert_error("replay test.pcap --points points.csv", "is above 16777215, the highest IEC 104 address");
}
