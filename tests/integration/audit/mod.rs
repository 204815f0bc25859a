//! The audit journal, the period report, retention by age and holds.

mod console;
#[cfg(target_os = "linux")]
mod live;
mod recovery;
mod report;
mod retention;
mod verification;

use std::fs;
use std::path::{Path, PathBuf};

use appliance::store::{AuditEvent, Store, StoredAlert};
use detector::alert::{Alert, Severity};
use parsers::Timestamp;
use serde_json::Value;

use crate::support::directory::TestDirectory;
use crate::support::stored_history::to_time;
use crate::support::{Arguments, run_for_records};

const DAY_SECONDS: i64 = 86_400;
const FIRST_FILE: &str = "store/audit/00000001.jsonl";

fn format_id(number: u32) -> String {
    format!("{number:016x}")
}

/// Returns an ended alert at `time`, in an incident of its own.
fn build_alert(number: u32, severity: Severity, time: Timestamp) -> StoredAlert {
    let id = format_id(number);
    let summary = format!("Write number {number}.");
    let alert = Alert { incident: id.clone(), id, severity, summary, ended: true, ..appliance::build_test_alert(time) };
    StoredAlert { alert, is_replay: false }
}

/// Returns a directory whose closed store, named `store`, has `alert_count` pages and a record of each.
fn create_store(alert_count: u32) -> TestDirectory {
    let directory = TestDirectory::new();
    let store = Store::create(&directory.get_path("store")).unwrap();
    for number in 1..=alert_count {
        store.put_alert(&build_alert(number, Severity::High, to_time(-400 * DAY_SECONDS)), false).unwrap();
    }
    store.flush().unwrap();
    directory
}

fn open_store(directory: &TestDirectory) -> Store {
    Store::open(&directory.get_path("store")).unwrap()
}

fn build_login(user: &str) -> AuditEvent {
    AuditEvent::Login { user: user.into(), address: [127, 0, 0, 1].into() }
}

#[track_caller]
fn run_audit(store: &Path, options: Arguments) -> Vec<Value> {
    let arguments: Arguments = &[&"audit", &"--store", &store];
    run_for_records(&[arguments, options].concat())
}

/// Returns the string field `name` of each element of the array `records`.
fn list_strings<'a>(records: &'a Value, name: &str) -> Vec<&'a str> {
    records.as_array().unwrap().iter().map(|record| record[name].as_str().unwrap_or_default()).collect()
}

/// Returns the files of the store's audit journal, oldest first.
fn list_journal_files(directory: &TestDirectory) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory.get_path("store/audit")).unwrap();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
}
