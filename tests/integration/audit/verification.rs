//! Every alteration of the audit journal fails verification, and the error names the record.

use std::fs;

use appliance::store::{Store, verify_audit_content};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{FIRST_FILE, build_login, create_store, open_store};
use crate::support::directory::TestDirectory;

const VERIFY: &str = "audit --store store verify";

type Alteration = fn(&mut Vec<String>);

fn read_lines(directory: &TestDirectory) -> Vec<String> {
    directory.read_text(FIRST_FILE).lines().map(String::from).collect()
}

fn write_lines(directory: &TestDirectory, lines: &[String]) {
    directory.write_file(FIRST_FILE, String::from_iter(lines.iter().map(|line| format!("{line}\n"))));
}

/// Recomputes `prev` and `hash` of `lines` as the manual describes them. The first follows `previous_hash`.
fn rehash_lines(lines: &mut [String], previous_hash: &str) {
    let mut hash = previous_hash.to_owned();
    for line in lines {
        let body = format!(r#"{},"prev":"{hash}""#, line.rsplit_once(r#","prev":"#).unwrap().0);
        hash = hex::encode(Sha256::digest(&body));
        *line = format!(r#"{body},"hash":"{hash}"}}"#);
    }
}

fn get_hash(line: &str) -> String {
    serde_json::from_str::<Value>(line).unwrap()["hash"].as_str().unwrap().into()
}

fn get_first_problem(store: &Store) -> String {
    store.verify_audit_journal(&[]).unwrap().problems.first().map_or_default(ToString::to_string)
}

#[test]
fn records_have_the_documented_hashes() {
    let directory = create_store(5);
    let lines = read_lines(&directory);
    let mut expected = lines.clone();
    rehash_lines(&mut expected, &"0".repeat(64));
    assert_eq!(lines, expected);
    directory.assert_output(VERIFY, 0, &format!("Intact: 5 records\nAnchor: 5:{}\n", get_hash(&lines[4])));
}

#[test]
fn a_changed_removed_or_reordered_record_is_named() {
    let directory = create_store(9);
    let intact = read_lines(&directory);
    let cases: [(Alteration, &str); 9] = [
        (|lines| lines[3] = lines[3].replace("high", "info"), "record 4 was changed"),
        (|lines| lines[3].truncate(50), "record 4 was changed"),
        (|lines| drop(lines.remove(3)), "record 4 is missing (before 00000001.jsonl, line 4)"),
        (|lines| drop(lines.drain(..2)), "records 1 to 2 are missing"),
        (|lines| lines.truncate(6), "records 7 to 9 are missing (at the end of the journal)"),
        (|lines| lines.clear(), "records 1 to 9 are missing"),
        (|lines| lines.swap(3, 4), "record 4 is out of order: it follows record 5 (00000001.jsonl, line 5)"),
        (|lines| lines.insert(4, lines[3].clone()), "record 4 is out of order"),
        (
            |lines| {
                lines[3] = lines[3].replace("high", "info");
                let previous_hash = get_hash(&lines[2]);
                rehash_lines(&mut lines[3..4], &previous_hash);
            },
            "record 4 was replaced",
        ),
    ];
    for (alter_lines, expected) in cases {
        let mut lines = intact.clone();
        alter_lines(&mut lines);
        write_lines(&directory, &lines);
        let output =
            directory.assert_output(VERIFY, 1, &format!("gridtap: the audit journal fails verification: {expected}"));
        assert!(output.contains("FAILED verification: 1 problem in"), "{output}");
    }
    fs::remove_dir_all(directory.get_path("store/audit")).unwrap();
    directory.assert_error(VERIFY, "records 1 to 9 are missing");
    directory.assert_output("audit --store store report", 0, "Audit journal: records 1 to 9 are missing");
}

#[test]
fn a_flipped_bit_or_a_truncation_names_its_record() {
    let directory = create_store(3);
    let store = open_store(&directory);
    let intact = directory.read_bytes(FIRST_FILE);
    for offset in (0..intact.len()).step_by(7).chain([intact.len() - 1]) {
        let expected_sequence = 1 + intact[..offset].iter().filter(|byte| **byte == b'\n').count() as u64;
        let mut flipped = intact.clone();
        flipped[offset] ^= 1 << (offset % 8);
        for content in [&flipped[..], &intact[..offset]] {
            directory.write_file(FIRST_FILE, content);
            let problems = store.verify_audit_journal(&[]).unwrap().problems;
            assert_eq!(
                problems.first().map(|problem| problem.sequence),
                Some(expected_sequence),
                "{offset}: {problems:?}"
            );
        }
    }
    assert_eq!(verify_audit_content(&intact).unwrap().record_count, 3);
}

#[test]
fn a_rewritten_chain_contradicts_the_database_and_an_earlier_anchor() {
    let directory = create_store(9);
    let mut lines = read_lines(&directory);
    let anchor = format!("7:{}", get_hash(&lines[6]));
    directory.assert_output(&format!("{VERIFY} --anchor {anchor}"), 0, "consistent with 1 given anchor");
    lines[3] = lines[3].replace("high", "info");
    rehash_lines(&mut lines, &"0".repeat(64));
    write_lines(&directory, &lines);
    directory.assert_error(VERIFY, "record 9 or an earlier one was rewritten: the store's database has another hash");

    // A copy of the files is what remains to check if the database was rewritten too.
    let verify_copy = "audit verify --journal store/audit";
    directory.assert_output(verify_copy, 0, "Intact: 9 records");
    directory.assert_error(&format!("{verify_copy} --anchor {anchor}"), "record 7 or an earlier one was rewritten");
    write_lines(&directory, &lines[..5]);
    directory.assert_error(&format!("{verify_copy} --anchor {anchor}"), "records 6 to 7 are missing");
    directory.assert_output(&format!("{verify_copy} --anchor 7:abc"), 2, "expected SEQ:HASH");
    directory.assert_error("audit verify --journal store", "has no file of an audit journal");
}

#[test]
fn later_records_do_not_conceal_an_alteration() {
    let cases: [(Alteration, &str); 2] = [
        (|lines| lines.truncate(3), "records 4 to 5 are missing"),
        (
            |lines| {
                lines[1] = lines[1].replace("high", "info");
                rehash_lines(lines, &"0".repeat(64));
            },
            "record 5 was replaced",
        ),
    ];
    for (alter_lines, expected) in cases {
        for is_open in [false, true] {
            let directory = create_store(4);
            let mut store = open_store(&directory);
            store.record_audit_event(&build_login("first"));
            store.sync().unwrap();
            let mut lines = read_lines(&directory);
            alter_lines(&mut lines);
            // As an editor does, this replaces the file that the store has open.
            fs::remove_file(directory.get_path(FIRST_FILE)).unwrap();
            write_lines(&directory, &lines);
            if !is_open {
                drop(store);
                store = open_store(&directory);
            }
            store.record_audit_event(&build_login("second"));
            store.sync().unwrap();
            assert!(get_first_problem(&store).starts_with(expected), "{}", get_first_problem(&store));
            assert!(directory.read_text("store/audit/00000002.jsonl").contains(r#"{"seq":6,"#));
        }
    }
}

#[test]
fn a_forged_pruning_record_cannot_explain_a_gap_after_the_first_record() {
    let directory = create_store(5);
    let mut lines = read_lines(&directory);
    let through = format!("3:{}", get_hash(&lines.remove(2)));
    let fields = format!(r#""type":"pruning","cause":"age","through":"{through}","removed_until":{{}}"#);
    lines.push(format!(r#"{{"seq":6,"time":"2027-01-01T00:00:00Z",{fields},"prev":"#));
    let previous_hash = get_hash(&lines[3]);
    rehash_lines(&mut lines[4..], &previous_hash);
    write_lines(&directory, &lines);
    directory.assert_error(VERIFY, "record 3 is missing");
}
