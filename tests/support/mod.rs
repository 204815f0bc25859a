//! Code that the integration tests share: running the binary, polling, and fixtures.

pub mod broker;
pub mod browser;
pub mod class_examples;
pub mod commanded_site;
pub mod console;
pub mod directory;
pub mod fixtures;
#[cfg(target_os = "linux")]
pub mod hub;
pub mod learned_site;
#[cfg(target_os = "linux")]
pub mod measurement_table;
#[cfg(target_os = "linux")]
pub mod metered_site;
pub mod network;
#[cfg(target_os = "linux")]
pub mod polling;
pub mod recorder;
#[cfg(target_os = "linux")]
pub mod rsyslog;
#[cfg(target_os = "linux")]
pub mod sensor;
pub mod stored_history;
pub mod substation;
pub mod traffic;
#[path = "../../parsers/tests/decoding/wire.rs"]
pub mod wire;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use detector::alert::Alert;
use serde_json::Value;

/// Only ends a failing test. A passing test never waits this long.
const POLL_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Command-line arguments of mixed types, such as strings and paths.
pub type Arguments<'a> = &'a [&'a dyn AsRef<OsStr>];

pub fn build_command(arguments: Arguments) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gridtap"));
    command.args(arguments.iter().map(|argument| argument.as_ref()));
    command
}

pub fn run_gridtap(arguments: Arguments) -> Output {
    build_command(arguments).output().expect("the binary starts")
}

/// Asserts that the process exited with `expected_code`, and returns its standard error.
#[track_caller]
pub fn assert_exit_code(output: &Output, expected_code: i32) -> String {
    let stderr = String::from_utf8(output.stderr.clone()).unwrap();
    assert_eq!(output.status.code(), Some(expected_code), "{stderr}");
    stderr
}

/// Runs gridtap, asserts that it succeeds, and returns its standard output.
#[track_caller]
pub fn run_for_stdout(arguments: Arguments) -> String {
    let output = run_gridtap(arguments);
    assert_exit_code(&output, 0);
    String::from_utf8(output.stdout).unwrap()
}

/// Runs gridtap with `--json` appended, asserts that it succeeds, and returns the records that it prints.
#[track_caller]
pub fn run_for_records(arguments: Arguments) -> Vec<Value> {
    parse_json_lines(&run_for_stdout(&[arguments, &[&"--json"]].concat()))
}

/// Runs gridtap, asserts that it exits with code 1, and returns the last line of its standard error.
#[track_caller]
pub fn run_for_error(arguments: Arguments) -> String {
    assert_exit_code(&run_gridtap(arguments), 1).lines().last().unwrap_or_default().to_owned()
}

/// Returns the records of `gridtap history` on `store`. With no `options`, those are the alerts.
#[track_caller]
pub fn query_history(store: &Path, options: Arguments) -> Vec<Value> {
    let arguments: Arguments = &[&"history", &"--store", &store];
    run_for_records(&[arguments, options].concat())
}

/// Returns the records of `gridtap triage` on `store`.
#[track_caller]
pub fn run_triage(store: &Path, options: Arguments) -> Vec<Value> {
    let arguments: Arguments = &[&"triage", &"--store", &store];
    run_for_records(&[arguments, options].concat())
}

pub fn parse_json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn parse_alerts(records: Vec<Value>) -> Vec<Alert> {
    records.into_iter().map(|record| serde_json::from_value(record).unwrap()).collect()
}

/// Returns true if the JSON alert's severity is above `low`.
pub fn is_paging_record(alert: &Value) -> bool {
    !matches!(alert["severity"].as_str().unwrap(), "info" | "low")
}

/// Returns the distinct values of the string field `name`.
pub fn collect_field_values(records: &[Value], name: &str) -> BTreeSet<String> {
    records.iter().map(|record| record[name].as_str().unwrap().to_owned()).collect()
}

/// Calls `attempt` until it returns a value. Panics with `description` after [`POLL_TIMEOUT`].
#[track_caller]
pub fn poll_until_some<T>(description: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + POLL_TIMEOUT;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "timed out after {POLL_TIMEOUT:?} waiting for {description}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Calls `condition` until it returns true. Panics with `description` after [`POLL_TIMEOUT`].
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    poll_until_some(description, || condition().then_some(()));
}
