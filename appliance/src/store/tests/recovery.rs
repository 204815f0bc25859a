//! Detection and repair of damaged files, and the migration of version 1 stores.

use std::fs;

use super::*;
use crate::store::database::KeyPrefix;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct TestDocument(u32);

impl Document for TestDocument {
    const TABLE: &'static str = "notes";
}

const VALUE_COUNT: usize = 30_000;

/// Returns the directory of a closed store that holds every kind of record.
fn create_filled_store() -> TempDir {
    let (directory, store) = create_store();
    for number in 0..20 {
        store.put_alert(&build_alert(number, Severity::High), number == 7).unwrap();
    }
    store.set_triage_status(&build_alert(3, Severity::High).alert.id, TriageStatus::Closed, u32::MAX).unwrap();
    store.put_document("kept", &TestDocument(1)).unwrap();
    store.put_document("removed", &TestDocument(2)).unwrap();
    store.remove_document::<TestDocument>("removed").unwrap();
    store.put_history(&build_writes(0..50)).unwrap();
    store.put_history(&build_readings("volts", (0..VALUE_COUNT as i64).map(build_random_row))).unwrap();
    store.put_evidence(&build_alert(1, Severity::High).alert.id, b"packets").unwrap();
    store.flush().unwrap();
    directory
}

fn assert_protected_records(store: &Store) {
    assert_eq!(list_alert_numbers(store, &AlertFilter::default()), Vec::from_iter((0..20).rev()));
    assert_eq!(store.read_unsent(10).unwrap(), [build_alert(7, Severity::High)]);
    assert_eq!(
        store.get_index_entry(&build_alert(3, Severity::High).alert.id).unwrap().triage_status,
        TriageStatus::Closed
    );
    assert_eq!(store.list_documents::<TestDocument>("").unwrap(), [("kept".into(), TestDocument(1))]);
    assert_eq!(list_write_frames(store), Vec::from_iter(0..50));
}

fn count_values(store: &Store) -> usize {
    list_values(store, "volts", TimeRange::default()).len()
}

/// Changes the file at `path`, and returns its new content.
fn edit_file(path: &Path, edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut content = fs::read(path).unwrap();
    edit(&mut content);
    fs::write(path, &content).unwrap();
    content
}

fn get_only_report(store: &Store) -> DamageReport {
    let mut reports = store.read_damage_reports();
    assert_eq!(reports.len(), 1, "{reports:?}");
    reports.remove(0)
}

/// Removes what version 2 added to the closed store in `directory`.
fn downgrade_to_version_1(directory: &Path) {
    fs::write(directory.join("format"), "gridtap store 1\n").unwrap();
    fs::remove_file(directory.join("journal")).unwrap();
}

#[test]
fn damaged_database_is_rebuilt_and_quarantined_unchanged() {
    let directory = create_filled_store();
    let damaged_content = edit_file(&directory.path().join("sled/db"), |content| content[1000] ^= 1);
    let store = Store::open(directory.path()).unwrap();
    assert_protected_records(&store);
    let report = get_only_report(&store);
    assert!(report.description.contains("values, scores, traffic counts and devices may be missing"), "{report}");
    assert!(fs::read(report.directory.join("sled/db")).unwrap() == damaged_content);
    let store = reopen_store(store);
    assert_protected_records(&store);
    assert_eq!(get_only_report(&store), report);
}

#[test]
fn loss_of_only_the_last_synced_values_is_detected_and_the_rest_is_salvaged() {
    let directory = create_filled_store();
    let store = Store::open(directory.path()).unwrap();
    let earlier_sled = directory.path().join("earlier");
    directory::copy_recursively(&directory.path().join("sled"), &earlier_sled).unwrap();
    store.put_history(&build_readings("amperes", [(0, 1.0)])).unwrap();
    store.flush().unwrap();
    drop(store);
    directory::copy_recursively(&earlier_sled, &directory.path().join("sled")).unwrap();
    let store = Store::open(directory.path()).unwrap();
    assert!(get_only_report(&store).description.contains("records are missing"));
    assert_protected_records(&store);
    assert_eq!(count_values(&store), VALUE_COUNT);
}

#[test]
fn damaged_journal_is_rebuilt_without_loss() {
    let edits: [fn(&mut Vec<u8>); 3] =
        [|content| content[500] ^= 1, |content| content.truncate(content.len() / 2), Vec::clear];
    for edit in edits {
        let directory = create_filled_store();
        let damaged_content = edit_file(&directory.path().join("journal"), edit);
        let store = Store::open(directory.path()).unwrap();
        assert_eq!(count_values(&store), VALUE_COUNT);
        assert_eq!(fs::read(get_only_report(&store).directory.join("journal")).unwrap(), damaged_content);
        drop(store);
        fs::remove_dir_all(directory.path().join("sled")).unwrap();
        assert_protected_records(&Store::open(directory.path()).unwrap());
    }
}

#[test]
fn damage_to_both_copies_is_reported_as_loss() {
    let directory = create_filled_store();
    edit_file(&directory.path().join("sled/db"), Vec::clear);
    edit_file(&directory.path().join("journal"), |content| content[500] ^= 1);
    let store = Store::open(directory.path()).unwrap();
    assert!(get_only_report(&store).description.contains("records of any kind may be missing"));
    assert!(list_alert_numbers(&store, &AlertFilter::default()).len() >= 19);
}

#[test]
fn crash_before_sync_is_not_damage_and_journaled_writes_are_repeated() {
    let directory = create_filled_store();
    let store = Store::open(directory.path()).unwrap();
    let crashed = TempDir::new().unwrap();
    let copy_entry =
        |name| directory::copy_recursively(&directory.path().join(name), &crashed.path().join(name)).unwrap();
    copy_entry("sled");
    store.put_document("unsynced", &TestDocument(3)).unwrap();
    copy_entry("journal");
    copy_entry("format");
    // The start of a frame that was being appended, and a snapshot that a full disk left empty.
    edit_file(&crashed.path().join("journal"), |content| content.extend_from_within(..12));
    fs::write(crashed.path().join("sled/snap.FFFFFFFFFFFFFFFF.generating"), "").unwrap();
    let recovered = reopen_store(Store::open(crashed.path()).unwrap());
    assert_eq!(recovered.get_document("unsynced").unwrap(), Some(TestDocument(3)));
    assert_eq!(count_values(&recovered), VALUE_COUNT);
    assert_eq!(recovered.read_damage_reports(), []);
}

#[test]
fn damage_while_open_is_repaired_by_recover() {
    let directory = create_filled_store();
    let store = Store::open(directory.path()).unwrap();
    edit_file(&directory.path().join("sled/db"), Vec::clear);
    // The values are not in sled's cache, so this reads the file.
    store.for_each_sample("volts", TimeRange::default(), |_| Ok(())).unwrap_err();
    assert!(store.has_failed());
    store.recover().unwrap();
    assert_protected_records(&store);
    get_only_report(&store);
    store.put_alert(&build_alert(20, Severity::High), false).unwrap();
}

#[test]
fn damaged_format_is_rewritten_and_a_later_version_is_rejected() {
    let directory = create_filled_store();
    let path = directory.path().join("format");
    let expected = fs::read(&path).unwrap();
    assert_eq!(expected, format!("gridtap store 2 {:08x}\n", crc32fast::hash(b"gridtap store 2")).as_bytes());
    edit_file(&path, |content| content[14] = b'3');
    let store = Store::open(directory.path()).unwrap();
    assert_protected_records(&store);
    get_only_report(&store);
    assert_eq!(fs::read(&path).unwrap(), expected);
    drop(store);

    fs::write(&path, format!("gridtap store 3 {:08x}\n", crc32fast::hash(b"gridtap store 3"))).unwrap();
    let error = Store::open(directory.path()).err().unwrap();
    assert!(format!("{error:#}").ends_with("it was made by another version of gridtap"));
}

#[test]
fn damaged_capture_is_quarantined() {
    let directory = create_filled_store();
    let id = build_alert(1, Severity::High).alert.id;
    let store = Store::open(directory.path()).unwrap();
    let damaged_content = edit_file(&store.find_evidence_file(&id).unwrap(), |content| content[0] ^= 1);
    assert_eq!(store.find_evidence_file(&id), None);
    let report = get_only_report(&store);
    assert!(report.description.contains(&id));
    assert_eq!(fs::read(report.directory.join(format!("{id}.pcapng"))).unwrap(), damaged_content);
}

#[test]
fn version_1_store_gets_a_journal() {
    let directory = create_filled_store();
    downgrade_to_version_1(directory.path());
    let store = Store::open(directory.path()).unwrap();
    assert_eq!(count_values(&store), VALUE_COUNT);
    assert_eq!(store.read_damage_reports(), []);
    drop(store);
    edit_file(&directory.path().join("sled/db"), Vec::clear);
    assert_protected_records(&Store::open(directory.path()).unwrap());
}

#[test]
fn damaged_version_1_store_is_reported() {
    let edits: [fn(&mut Vec<u8>); 2] = [|content| content[1000] ^= 1, Vec::clear];
    for edit in edits {
        let directory = create_filled_store();
        downgrade_to_version_1(directory.path());
        edit_file(&directory.path().join("sled/db"), edit);
        let store = Store::open(directory.path()).unwrap();
        assert!(get_only_report(&store).description.contains("it had no journal yet"));
    }
}

#[test]
fn records_before_the_damage_are_salvaged_although_the_snapshot_is_ahead() {
    let directory = create_filled_store();
    // Opening writes a snapshot.
    drop(Store::open(directory.path()).unwrap());
    downgrade_to_version_1(directory.path());
    let flip_late_bit = |content: &mut Vec<u8>| {
        let used_len = content.iter().rposition(|byte| *byte != 0).unwrap();
        content[used_len - 20_000] ^= 1;
    };
    edit_file(&directory.path().join("sled/db"), flip_late_bit);
    let store = Store::open(directory.path()).unwrap();
    get_only_report(&store);
    assert_eq!(list_alert_numbers(&store, &AlertFilter::default()).len(), 20);
}

#[test]
fn journal_covers_everything_except_what_traffic_recreates() {
    use crate::store::blocks::HistoryStream;
    use crate::store::database::is_journaled;
    use crate::store::documents::build_document_key;

    let streams = [
        HistoryStream::Values,
        HistoryStream::Scores,
        HistoryStream::Traffic,
        HistoryStream::WriteAudit,
        HistoryStream::Outages,
        HistoryStream::MaxScores,
    ];
    let is_stream_journaled = |stream| is_journaled(&KeyPrefix::Blocks.build_key(&[&[stream as u8, 0]]));
    assert_eq!(streams.map(is_stream_journaled), [false, false, false, true, true, false]);
    let is_tier_journaled = |tier| is_journaled(&KeyPrefix::BlockAges.build_key(&[&[tier as u8, 0]]));
    assert_eq!([RetentionTier::Measurements, RetentionTier::Audit].map(is_tier_journaled), [false, true]);
    let keys = [
        build_document_key::<crate::store::signal_catalogue::SignalDocument>("a"),
        build_document_key::<ScoreSeries>("a"),
        build_document_key::<DeviceRecord>("a"),
    ];
    assert_eq!(keys.map(|key| is_journaled(&key)), [false; 3]);
    assert!(
        is_journaled(&build_document_key::<TriageStatus>("a")) && is_journaled(&build_document_key::<TestDocument>(""))
    );
}
