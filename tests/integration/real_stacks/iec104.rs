//! Sessions between the IEC 104 client and server of c104.

use parsers::Timestamp;
use serde_json::{Value, json};

use super::python_peer::record_python_session;
use super::{LEARNED_RUN, Recording, Run, check_session};
use crate::support::directory::TestDirectory;

const IEC_104_PORT: u16 = 2404;

fn record_c104_session(mode: &str, recorded_port: u16, run: Run) -> Recording {
    let configuration = json!({"mode": mode, "seed": run.seed, "has_maintenance": run.has_maintenance});
    let steps = (0..run.step_count).map(|index| json!({"time_ms": run.get_step_time(index).as_millis() + index}));
    record_python_session("iec104_session.py", &configuration, recorded_port, run, steps)
}

/// Returns `common address, type, table address=value, quality, time tag in milliseconds`.
fn format_point(message: &Value, point: &Value) -> String {
    let [mnemonic, table] = [&message["type"], &point["table"]].map(|name| name.as_str().unwrap());
    let time: Option<Timestamp> = serde_json::from_value(point["time"].clone()).unwrap();
    let time = time.map_or("-".into(), |time| time.as_millis().to_string());
    let quality: Option<Vec<String>> = serde_json::from_value(point["quality"].clone()).unwrap();
    let quality = quality.unwrap_or_default().join(" ");
    let value = point["value"].as_f64().unwrap();
    format!("{}, {mnemonic}, {table} {}={value:.2}, {quality}, {time}", message["unit"], point["address"])
}

#[test]
#[ignore = "needs python3 with c104"]
fn c104_values_qualities_and_time_tags_are_decoded_on_an_unassigned_port() {
    let recording = record_c104_session("types", 7777, Run { step_count: 10, ..LEARNED_RUN });
    let directory = TestDirectory::new();
    directory.write_file("session.pcap", recording.pcap);
    let messages = directory.run_for_records("decode session.pcap");
    assert!(messages.iter().all(|message| message["protocol"] == "iec104" && message.get("flaws").is_none()));
    let is_original = |message: &&Value| message["cause"] == 3 || message["cause"] == 6;
    let decoded = messages.iter().filter(is_original).flat_map(|message| {
        message["points"].as_array().unwrap().iter().map(move |point| format_point(message, point))
    });
    let expected = recording.server_log.concat();
    assert_eq!(expected.len(), 260);
    assert_eq!(Vec::from_iter(decoded), expected);
    let mut confirmations = messages.iter().filter(|message| message["cause"] == 7);
    assert!(confirmations.all(|message| message["request_frame"].is_u64() && message["direction"] == "response"));
}

#[test]
#[ignore = "needs python3 with c104"]
fn c104_raises_no_page_and_matches_the_ledger() {
    check_session("c104", |run| record_c104_session("operation", IEC_104_PORT, run));
}
