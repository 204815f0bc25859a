//! The audit journal after a crash, and while it cannot be written.

use std::fs;

use detector::alert::Severity;

use super::{FIRST_FILE, build_alert, build_login, create_store, format_id, open_store};
use crate::support::stored_history::to_time;

#[test]
fn an_interrupted_append_is_truncated_and_unsynced_records_are_kept() {
    let tails: [(&str, &[u8]); 4] = [
        (FIRST_FILE, br#"{"seq":5,"time":"20"#),
        (FIRST_FILE, b"\0\0\0\0ended\":true}\n"),
        ("store/audit/00000002.jsonl", b""),
        ("store/audit/00000002.jsonl", br#"{"seq":5"#),
    ];
    for (name, tail) in tails {
        let directory = create_store(3);
        // Dropping the store without a sync leaves the database's head at record 3.
        open_store(&directory).record_audit_event(&build_login("before"));
        directory.write_file(name, [fs::read(directory.get_path(name)).unwrap_or_default(), tail.into()].concat());
        let store = open_store(&directory);
        assert_eq!(store.get_audit_anchor().unwrap().sequence, 3);
        assert_eq!(store.verify_audit_journal(&[]).unwrap().problems, []);
        store.record_audit_event(&build_login("after"));
        let verification = store.verify_audit_journal(&[]).unwrap();
        assert_eq!((verification.problems, verification.record_count), (vec![], 5), "{name}");
    }
}

#[test]
fn alerts_are_stored_and_changes_are_refused_while_the_journal_is_unwritable() {
    let directory = create_store(2);
    let [journal, moved] = ["store/audit", "moved"].map(|name| directory.get_path(name));
    fs::rename(&journal, &moved).and_then(|()| fs::write(&journal, "")).unwrap();
    for change in
        ["user --store store add eve --role operator", &format!("triage --store store acknowledge {}", format_id(1))]
    {
        directory.assert_error(change, "cannot write the audit journal store/audit");
    }
    assert_eq!(directory.run_for_stdout("user --store store list"), "");

    let store = open_store(&directory);
    store.put_alert(&build_alert(3, Severity::High, to_time(0)), false).unwrap();
    store.sync().unwrap();
    assert!(store.get_alert(&format_id(3)).unwrap().is_some());
    assert!(store.get_audit_fault().unwrap().contains("cannot write the audit journal"));
    // These exceed the memory for waiting records.
    (0..100).for_each(|_| store.record_audit_event(&build_login(&"x".repeat(100_000))));

    fs::remove_file(&journal).and_then(|()| fs::rename(&moved, &journal)).unwrap();
    store.sync().unwrap();
    assert_eq!(store.get_audit_fault(), None);
    drop(store);
    directory.assert_output("audit --store store verify", 0, "Intact: 88 records");
    assert_eq!(directory.run_for_records("audit --store store log --type alert")[2]["id"], format_id(3));
    directory.assert_output("audit --store store log --type omitted", 0, "16 more events of type login");
}

#[test]
fn an_alert_is_recorded_when_it_opens_escalates_and_ends() {
    let directory = create_store(0);
    let store = open_store(&directory);
    let mut stored = build_alert(1, Severity::High, to_time(0));
    for (revision, escalation_revision, ended) in
        [(1, 1, false), (2, 1, false), (3, 3, false), (4, 3, true), (4, 3, true)]
    {
        stored.alert = detector::alert::Alert { revision, escalation_revision, ended, ..stored.alert };
        store.put_alert(&stored, false).unwrap();
    }
    drop(store);
    let records = directory.run_for_records("audit --store store log");
    assert_eq!(Vec::from_iter(records.iter().map(|record| record["revision"].as_u64().unwrap())), [1, 3, 4]);
}
