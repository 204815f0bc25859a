//! Long sessions between third-party masters and servers on loopback: they raise no page, and the ledger equals the
//! server's own record of what it executed.
//!
//! A session is a series of steps, each of which stands for [`STEP_INTERVAL`]. The stacks run a step at full speed,
//! and then the capture's clock and the clocks that the stacks read advance to the next step. Only idle time is
//! removed: see [`crate::support::recorder`]. The captures stay in `target/tmp/real_stacks/`.

mod iec104;
mod modbus_workload;
mod python_peer;
mod tokio_peer;

use std::fs;
use std::path::{Path, PathBuf};

use parsers::{Duration, Timestamp};
use serde_json::{Value, json};

use crate::support::wire::START_TIME;
use crate::support::{is_paging_record, query_history, run_for_records, run_for_stdout};
use modbus_workload::generate_steps;
use python_peer::record_python_session;
use tokio_peer::record_tokio_session;

const STEP_SECONDS: i64 = 5;
const STEP_INTERVAL: Duration = Duration::from_secs(STEP_SECONDS);
/// Two hours.
const STEP_COUNT: i64 = 1440;

const MODBUS_PORT: u16 = 502;
const SERIAL_SERVER_PORT: u16 = 4001;
const DNP3_PORT: u16 = 20_000;

/// The parameters of one run of a session.
#[derive(Clone, Copy)]
struct Run {
    name: &'static str,
    seed: u64,
    day: i64,
    step_count: i64,
    /// The master also sends commands that are meant to page, such as restarts and file transfers.
    has_maintenance: bool,
}

const LEARNED_RUN: Run = Run { name: "learned", seed: 1, day: 0, step_count: STEP_COUNT, has_maintenance: false };
/// In the next month, so that the calendar fields of clock registers leave their learned ranges.
const REPLAYED_RUN: Run = Run { name: "replayed", seed: 2, day: 20, ..LEARNED_RUN };
const MAINTENANCE_RUN: Run = Run { name: "maintenance", seed: 3, day: 21, step_count: 360, has_maintenance: true };

impl Run {
    fn get_step_time(&self, step_index: i64) -> Timestamp {
        START_TIME + Duration::from_days(self.day) + STEP_INTERVAL * step_index
    }
}

struct Recording {
    pcap: Vec<u8>,
    /// For each step, the writes that the server executed or refused, in the format of [`format_ledger_entry`].
    server_log: Vec<Vec<String>>,
}

/// Returns `unit, action, table address=value, outcome`. A command without a point has `-` as its third field.
fn format_ledger_entry(entry: &Value) -> String {
    let point = &entry["point"];
    let [action, value, outcome] = ["action", "new", "outcome"].map(|key| entry[key].as_str().unwrap());
    let target = match point["table"].as_str() {
        // The ledger's numbers have thousands separators.
        Some(table) => format!("{table} {}={}", point["address"], value.replace(',', "")),
        None => "-".into(),
    };
    format!("{}, {action}, {target}, {outcome}", point["device"]["unit"])
}

/// Returns a description of the steps in which the ledger of `store` differs from `server_log`, if there are any.
fn compare_ledger(store: &Path, run: Run, server_log: &[Vec<String>]) -> Option<String> {
    let mut ledger = vec![Vec::new(); server_log.len()];
    for entry in query_history(store, &[&"writes"]) {
        let time: Timestamp = serde_json::from_value(entry["time"].clone()).unwrap();
        let step_index = (time - run.get_step_time(0)).as_secs() / STEP_SECONDS;
        ledger[step_index as usize].push(format_ledger_entry(&entry));
    }
    let differences: Vec<_> = (0..ledger.len())
        .filter(|&index| ledger[index] != server_log[index])
        .map(|index| format!("  step {index}: ledger {:?}\n    server {:?}", ledger[index], server_log[index]))
        .collect();
    let examples = differences[..differences.len().min(5)].join("\n");
    (!differences.is_empty()).then(|| format!("the ledger differs in {} steps:\n{examples}", differences.len()))
}

/// Replays `capture` into a new store. Returns a description of each unexpected page and of any error in the ledger.
fn check_replay(capture: &Path, profile: Option<&Path>, run: Run, server_log: &[Vec<String>]) -> Vec<String> {
    let store = tempfile::tempdir().unwrap();
    let alerts = match profile {
        Some(profile) => run_for_records(&[&"replay", &capture, &"--store", &store.path(), &"--profile", &profile]),
        None => run_for_records(&[&"replay", &capture, &"--store", &store.path()]),
    };
    let pages = alerts.iter().filter(|alert| !run.has_maintenance && is_paging_record(alert));
    pages
        .map(|page| format!("page {} at {}: {}", page["behaviour"], page["first_seen"], page["summary"]))
        .chain(compare_ledger(store.path(), run, server_log))
        .map(|failure| format!("{} run, profile={}: {failure}", run.name, profile.is_some()))
        .collect()
}

/// Records each run with `record_run`, and learns a profile from the first. Replays every run without the profile, and
/// the later runs with it.
fn check_session(name: &str, record_run: impl Fn(Run) -> Recording) {
    let directory = PathBuf::from_iter([env!("CARGO_TARGET_TMPDIR"), "real_stacks", name]);
    fs::create_dir_all(&directory).unwrap();
    let profile = directory.join("learned.profile");
    let mut failures = Vec::new();
    for run in [LEARNED_RUN, REPLAYED_RUN, MAINTENANCE_RUN] {
        let Recording { pcap, server_log } = record_run(run);
        for outcome in ["accepted", "refused"] {
            let entry_count = server_log.iter().flatten().filter(|entry| entry.ends_with(outcome)).count();
            assert!(entry_count >= 3, "{} run: the server {outcome} only {entry_count} writes", run.name);
        }
        let capture = directory.join(run.name).with_extension("pcap");
        fs::write(&capture, pcap).unwrap();
        fs::write(capture.with_extension("json"), json!(server_log).to_string()).unwrap();
        failures.extend(check_replay(&capture, None, run, &server_log));
        if run.name == LEARNED_RUN.name {
            run_for_stdout(&[&"learn", &capture, &"--out", &profile]);
        } else {
            failures.extend(check_replay(&capture, Some(&profile), run, &server_log));
        }
    }
    assert!(failures.is_empty(), "captures are in {}\n{}", directory.display(), failures.join("\n"));
}

fn check_opendnp3_session(reporting_mode: &str) {
    check_session(&format!("opendnp3_{reporting_mode}"), |run| {
        let configuration = json!({"mode": reporting_mode, "seed": run.seed, "has_maintenance": run.has_maintenance});
        let steps = (0..run.step_count).map(|index| json!({"time_ms": run.get_step_time(index).as_secs() * 1000}));
        record_python_session("dnp3_session.py", &configuration, DNP3_PORT, run, steps)
    });
}

fn check_pymodbus_session(framer: &str, recorded_port: u16) {
    check_session(&format!("pymodbus_{framer}"), |run| {
        let steps = generate_steps(run).into_iter().map(|step| step.to_json());
        record_python_session("modbus_session.py", &json!({"framer": framer}), recorded_port, run, steps)
    });
}

#[test]
#[ignore = "needs python3 with yadnp3"]
fn opendnp3_with_polled_events_raises_no_page_and_matches_the_ledger() {
    check_opendnp3_session("polled");
}

#[test]
#[ignore = "needs python3 with yadnp3"]
fn opendnp3_with_unsolicited_events_raises_no_page_and_matches_the_ledger() {
    check_opendnp3_session("unsolicited");
}

#[test]
#[ignore = "needs python3 with pymodbus"]
fn pymodbus_tcp_raises_no_page_and_matches_the_ledger() {
    check_pymodbus_session("socket", MODBUS_PORT);
}

#[test]
#[ignore = "needs python3 with pymodbus"]
fn pymodbus_rtu_raises_no_page_and_matches_the_ledger() {
    check_pymodbus_session("rtu", SERIAL_SERVER_PORT);
}

#[test]
#[ignore = "needs python3 with pymodbus"]
fn pymodbus_ascii_raises_no_page_and_matches_the_ledger() {
    check_pymodbus_session("ascii", SERIAL_SERVER_PORT);
}

#[test]
#[ignore = "slow: runs with the other real-stack sessions"]
fn tokio_modbus_raises_no_page_and_matches_the_ledger() {
    check_session("tokio_modbus", record_tokio_session);
}
