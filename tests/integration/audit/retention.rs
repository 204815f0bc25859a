//! Retention by age, holds, and the pruning of the audit journal.

use std::fs;

use appliance::store::{AlertFilter, AuditEvent, Store, TimeRange, TriageStatus};
use detector::alert::Severity;
use detector::records::Records;
use parsers::{Duration, Timestamp};
use serde_json::json;

use super::{
    DAY_SECONDS, build_alert, build_login, create_store, format_id, list_journal_files, list_strings, open_store,
};
use crate::support::directory::TestDirectory;
use crate::support::stored_history::{build_readings, to_time};

fn to_day(day: u32) -> Timestamp {
    to_time((i64::from(day) - 1000) * DAY_SECONDS)
}

/// Stores the alert `day` on that day, with a capture and a value.
fn put_event(store: &Store, day: u32, severity: Severity, status: TriageStatus) {
    store.put_alert(&build_alert(day, severity, to_day(day)), false).unwrap();
    store.set_triage_status(&format_id(day), status, u32::MAX).unwrap();
    assert!(store.put_evidence(&format_id(day), &[0; 40_000]).unwrap());
    let readings = build_readings("volts", 0, [((to_day(day) - to_time(0)).as_secs(), day.into())]);
    store.put_history(&Records { readings, ..Records::default() }).unwrap();
}

/// Asserts that the store has the alerts, the captures and the original values of exactly `expected_days`, up to day 20.
#[track_caller]
fn assert_kept_days(store: &Store, expected_days: &[u32]) {
    let find_days = |is_kept: &dyn Fn(&str) -> bool| Vec::from_iter((1..=20).filter(|day| is_kept(&format_id(*day))));
    assert_eq!(find_days(&|id| store.get_alert(id).unwrap().is_some()), expected_days, "alerts");
    assert_eq!(find_days(&|id| store.find_evidence_file(id).is_some()), expected_days, "captures");
    let mut value_days = Vec::new();
    let period = TimeRange { from: None, to: Some(to_day(20)) };
    store
        .for_each_current_value("volts", period, |sample| {
            value_days.extend(sample.resolution_seconds.is_none().then(|| sample.value.unwrap() as u32))
        })
        .unwrap();
    assert_eq!(value_days, expected_days, "values");
}

fn change_hold(directory: &TestDirectory, store: Store, command: &str, day: u32) -> Store {
    store.flush().unwrap();
    drop(store);
    directory.run_for_stdout(&format!("audit --store store {command} {} --why investigation", format_id(day)));
    open_store(directory)
}

fn get_next_minute() -> Timestamp {
    Timestamp::from(jiff::Timestamp::now()) + Duration::MINUTE
}

#[test]
fn age_keeps_open_and_held_incidents_with_their_packets_and_history() {
    let directory = create_store(0);
    let store = open_store(&directory);
    put_event(&store, 1, Severity::High, TriageStatus::Closed);
    put_event(&store, 2, Severity::High, TriageStatus::New);
    put_event(&store, 3, Severity::Low, TriageStatus::Acknowledged);
    put_event(&store, 4, Severity::Low, TriageStatus::New);
    put_event(&store, 5, Severity::High, TriageStatus::Closed);
    // An ongoing alert, and a note in its incident.
    put_event(&store, 6, Severity::High, TriageStatus::Closed);
    let mut ongoing = build_alert(6, Severity::High, to_day(6));
    ongoing.alert.ended = false;
    store.put_alert(&ongoing, false).unwrap();
    put_event(&store, 7, Severity::Low, TriageStatus::New);
    store.set_alert_incident(&format_id(7), &format_id(6)).unwrap();
    put_event(&store, 11, Severity::Low, TriageStatus::New);

    let store = change_hold(&directory, store, "hold", 5);
    store.remove_expired_records(to_day(10), |_| Ok(false)).unwrap();
    assert_kept_days(&store, &[2, 3, 5, 6, 7, 11]);

    let store = change_hold(&directory, store, "release", 5);
    store.set_triage_status(&format_id(2), TriageStatus::Closed, u32::MAX).unwrap();
    store.remove_expired_records(to_day(10), |_| Ok(false)).unwrap();
    assert_kept_days(&store, &[3, 6, 7, 11]);

    store.set_triage_status(&format_id(3), TriageStatus::Closed, u32::MAX).unwrap();
    store.remove_expired_records(to_day(10), |id| Ok(id == format_id(3))).unwrap();
    assert_kept_days(&store, &[3, 6, 7, 11]);
    drop(store);
    directory.assert_output("audit --store store log --type removal", 0, "Removed by age: 2 alerts and 2 captures");
}

#[test]
fn a_hold_outlasts_the_quota_and_a_merge_and_leaves_space_for_new_records() {
    let directory = create_store(0);
    let store = open_store(&directory);
    (1..=8).for_each(|day| put_event(&store, day, Severity::Low, TriageStatus::New));
    (3..=7).for_each(|day| store.set_alert_incident(&format_id(day), &format_id(2)).unwrap());
    // Any of its alerts names the incident.
    let store = change_hold(&directory, store, "hold", 4);
    (2..=7).for_each(|day| store.set_alert_incident(&format_id(day), "merged").unwrap());
    store.set_quota(1_000_000).unwrap();
    let flood_store = |store: &Store, days: std::ops::Range<u32>| {
        for day in days {
            let mut stored = build_alert(day, Severity::High, to_day(day));
            stored.alert.summary = "x".repeat(10_000);
            store.put_alert(&stored, false).unwrap();
            assert!(store.put_evidence(&stored.alert.id, &[0; 40_000]).unwrap());
            let start = (to_day(day) - to_time(0)).as_secs();
            let readings =
                build_readings("volts", 0, (start..start + 1500).map(|second| (second, (second as f64).sin())));
            store.put_history(&Records { readings, ..Records::default() }).unwrap();
            store.enforce_quota().unwrap();
        }
    };
    flood_store(&store, 100..130);
    assert_kept_days(&store, &[2, 3, 4, 5, 6, 7]);
    assert!(store.find_evidence_file(&format_id(128)).is_some());
    assert!(store.check_held_usage().unwrap_err().to_string().starts_with("held captures make the store"));

    let store = change_hold(&directory, store, "release", 7);
    flood_store(&store, 130..132);
    assert_kept_days(&store, &[]);
    store.check_held_usage().unwrap();
    drop(store);
    directory.assert_output("audit --store store log --type removal", 0, "still open");
}

#[test]
fn a_hold_needs_a_reason_and_an_incident_and_is_placed_once() {
    let directory = create_store(1);
    let id = format_id(1);
    directory.assert_output(&format!("audit --store store hold {id}"), 2, "--why");
    directory.assert_error("audit --store store hold 12ab --why x", "there is no incident or alert 12ab");
    directory.assert_error(&format!("audit --store store release {id} --why x"), "there is no hold on incident");
    directory.assert_output(&format!("audit --store store hold {id} --why case-7"), 0, "case-7");
    directory.assert_error(&format!("audit --store store hold {id} --why x"), "has held incident");
    let holds = directory.run_for_records("audit --store store holds");
    assert_eq!((&holds[0]["incident"], &holds[0]["alert_count"], holds.len()), (&json!(id), &json!(1), 1));
}

#[test]
fn a_flood_prunes_only_its_own_records_and_the_journal_still_verifies() {
    let directory = create_store(2);
    directory.run_for_stdout("user --store store add alice --role viewer");
    let store = change_hold(&directory, open_store(&directory), "hold", 2);
    let early_anchor = store.get_audit_anchor().unwrap();
    store.set_quota(1_000_000).unwrap();
    let mut stored = build_alert(3, Severity::High, to_day(3));
    for revision in 2..500 {
        stored.alert.revision = revision;
        stored.alert.escalation_revision = revision;
        store.put_alert(&stored, false).unwrap();
        store.prune_audit_journal(None).unwrap();
    }
    store.flush().unwrap();
    let late_anchor = store.get_audit_anchor().unwrap();
    drop(store);
    let files = list_journal_files(&directory);
    assert!(files.iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() < 56_000);
    directory.assert_output(
        &format!("audit --store store verify --anchor {late_anchor}"),
        0,
        "Retention has pruned it",
    );
    directory.assert_error(&format!("audit --store store verify --anchor {early_anchor}"), "retention has removed it");
    let records = directory.run_for_records("audit --store store log");
    let summaries = Vec::from_iter(records[..3].iter().map(|record| json!([record["seq"], record["type"]])));
    assert_eq!(summaries, [json!([2, "alert"]), json!([3, "account"]), json!([4, "hold"])]);
    directory.assert_output("audit --store store report", 0, "Retention has removed the journal's alert records up to");

    // A file that retention has not removed is still missed, and the next pruning does not conceal that.
    fs::remove_file(&files[0]).unwrap();
    directory.assert_error("audit --store store verify", "are missing");
    open_store(&directory).prune_audit_journal(Some(get_next_minute())).unwrap();
    directory.assert_output("audit --store store report", 0, "Verification had FAILED: records");
}

#[test]
fn age_prunes_the_journal_except_for_open_alerts_and_survives_a_crash() {
    let directory = create_store(2);
    let store = open_store(&directory);
    store.set_triage_status(&format_id(1), TriageStatus::Closed, u32::MAX).unwrap();
    store.set_quota(1_000_000).unwrap();
    (0..100).for_each(|_| store.record_audit_event(&build_login("alice")));
    let old_files =
        Vec::from_iter(list_journal_files(&directory).into_iter().map(|path| (fs::read(&path).unwrap(), path)));
    store.remove_expired_records(get_next_minute(), |_| Ok(false)).unwrap();
    assert_eq!(store.list_alerts(&AlertFilter::default(), 0, 10).unwrap().total_count, 1);
    assert!(!old_files[1].1.exists());
    // As if a crash had followed the deletion of the first file.
    old_files[1..]
        .iter()
        .filter(|(_, path)| !path.exists())
        .for_each(|(content, path)| fs::write(path, content).unwrap());
    assert_eq!(store.verify_audit_journal(&[]).unwrap().problems, []);
    store.prune_audit_journal(Some(get_next_minute())).unwrap();
    store.record_audit_event(&AuditEvent::Backup { user: "alice".into(), description: "Made a backup".into() });
    drop(store);
    directory.assert_output("audit --store store verify", 0, "Intact");
    let records = json!(directory.run_for_records("audit --store store log --type alert"));
    assert_eq!(list_strings(&records, "id"), [format_id(2)]);
}

#[test]
fn a_maximum_age_below_a_day_is_refused() {
    let command = "hub --mqtt mqtt://127.0.0.1:1 --store store --max-age 6m";
    TestDirectory::new().assert_output(command, 2, "--max-age must be at least a day");
}
