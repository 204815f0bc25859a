//! `gridtap backup` and `gridtap restore`, of stopped and running stores.

use std::fs;
use std::io::{Cursor, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::Value;

use crate::support::broker::Broker;
use crate::support::console::{ConsoleProcess, add_account};
use crate::support::directory::TestDirectory;
use crate::support::fixtures::Fixtures;
use crate::support::hub::{HubProcess, build_alert};
use crate::support::network::{run_in_netns, run_shell};
use crate::support::sensor::{SensorFixture, has_stored_source};
use crate::support::{
    assert_exit_code, collect_field_values, query_history, run_for_error, run_for_stdout, run_gridtap, run_triage,
    wait_until,
};

const QUERIES: [&str; 9] = [
    "history --json",
    "history writes --json",
    "history signals --json",
    "history scores --json",
    "history traffic --json",
    "history devices --json",
    "triage log --json",
    "triage rules",
    "user list",
];

fn back_up(store: &Path, backup: &Path) {
    run_for_stdout(&[&"backup", &"--store", &store, &"--out", &backup]);
}

/// Restores `backup`, and asserts that the store has no damage and an intact audit journal.
fn restore(backup: &Path, store: &Path) -> String {
    let stdout = run_for_stdout(&[&"restore", &backup, &"--store", &store]);
    assert_eq!(assert_exit_code(&run_gridtap(&[&"history", &"--store", &store, &"--json"]), 0), "");
    run_for_stdout(&[&"audit", &"verify", &"--store", &store]);
    stdout
}

fn read_evidence(store: &Path) -> String {
    run_shell(&format!("cd {}/evidence; sha256sum *", store.display()))
}

/// Returns a directory with the store of the first release, and its backup `backup.zip`.
fn create_backup() -> Fixtures {
    let fixtures = Fixtures::extract();
    back_up(&fixtures.get_path("v1/store"), &fixtures.get_path("backup.zip"));
    fixtures
}

#[test]
fn restored_store_has_every_record_and_the_files_of_the_settings() {
    let directory = TestDirectory::new();
    let fixtures = Fixtures::extract();
    let store = directory.get_path("store");
    run_shell(&format!("cp -a {} {}", fixtures.get_path("v1/store").display(), store.display()));
    let password = add_account(&store, "viewer");
    run_triage(&store, &[&"maintenance", &"--why", &"work", &"--from", &"2099-01-01", &"--to", &"2099-01-02"]);
    let settings = "policy = 'policy.toml'\n[store]\nfolder = 'store'\n\
                    [mqtt]\nurl = 'mqtt://localhost'\nusername = 'north'\npassword_file = 'password'";
    let files = [
        ("site.toml", settings),
        ("policy.toml", "[[watchlist]]\nname = 'blocked'\nfile = 'blocked.txt'"),
        ("blocked.txt", "192.0.2.1"),
        ("password", "secret"),
        ("notes.txt", "rack 4"),
    ];
    files.iter().for_each(|(name, content)| drop(directory.write_file(name, content)));
    directory.run_for_stdout("backup --settings site.toml --include notes.txt --out backup.zip");
    let backup = directory.get_path("backup.zip");
    assert_eq!(backup.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(directory.run_for_stdout("restore backup.zip --check").contains("is intact"));
    assert!(!store.join(".gridtap-snapshot").exists());

    let restored = directory.get_path("restored");
    let report = restore(&backup, &restored);
    let signal = query_history(&store, &[&"signals"])[0]["name"].as_str().unwrap().to_owned();
    let list_values = |store: &Path| query_history(store, &[&"values", &"--signal", &signal]);
    assert!(!list_values(&store).is_empty() && list_values(&store) == list_values(&restored));
    for query in QUERIES {
        let expected = directory.run_for_stdout(&format!("{query} --store store"));
        assert!(!expected.is_empty(), "{query}");
        assert_eq!(directory.run_for_stdout(&format!("{query} --store restored")), expected, "{query}");
    }
    assert_eq!(read_evidence(&restored), read_evidence(&store));
    for (name, content) in files {
        let original_path = directory.get_path(name).canonicalize().unwrap();
        let path = restored.join("restored").join(original_path.strip_prefix("/").unwrap());
        assert_eq!(fs::read_to_string(&path).unwrap(), content);
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
        assert!(report.contains(original_path.to_str().unwrap()), "{report}");
    }
    assert_eq!(restored.metadata().unwrap().permissions().mode() & 0o077, 0);
    ConsoleProcess::start(&restored, &[]).create_client().login("viewer", &password);
}

#[test]
fn damaged_or_truncated_backup_is_refused_before_anything_is_written() {
    let fixtures = create_backup();
    let intact = fs::read(fixtures.get_path("backup.zip")).unwrap();
    let mut archive = zip::ZipArchive::new(Cursor::new(&intact)).unwrap();
    let mut random = Pcg64::seed_from_u64(1);
    let mut cases = Vec::from_iter([0, 10, intact.len() / 2, intact.len() - 30].map(|len| intact[..len].to_vec()));
    for index in 0..archive.len() {
        let entry = archive.by_index(index).unwrap();
        let mut content = intact.clone();
        content[(entry.data_start().unwrap() + random.random_range(0..entry.size())) as usize] ^= 1;
        cases.push(content);
    }
    // An archive that is valid as ZIP, and lacks a file.
    let mut incomplete = zip::ZipWriter::new(Cursor::new(Vec::new()));
    (1..archive.len()).for_each(|index| incomplete.raw_copy_file(archive.by_index(index).unwrap()).unwrap());
    cases.push(incomplete.finish().unwrap().into_inner());
    let [damaged, store] = ["damaged.zip", "new"].map(|name| fixtures.get_path(name));
    for (index, content) in cases.iter().enumerate() {
        fs::write(&damaged, content).unwrap();
        let error = run_for_error(&[&"restore", &damaged, &"--store", &store]);
        assert!(error.contains("damaged.zip: it") && error.contains(" damaged"), "case {index}: {error}");
        assert!(!store.exists());
    }
}

#[test]
fn backup_of_a_later_format_or_with_a_path_outside_the_store_is_refused() {
    let directory = TestDirectory::new();
    let outside = r#"{"gridtap_backup": 1, "gridtap_version": "1", "time": "2027-01-01T00:00:00Z",
                      "files": [{"name": "../outside", "bytes": 0, "sha256": ""}]}"#;
    for (manifest, expected) in [(r#"{"gridtap_backup": 2}"#, "format version 2"), (outside, "outside the store's")] {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        archive.start_file("manifest.json", zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(manifest.as_bytes()).unwrap();
        directory.write_file("backup.zip", archive.finish().unwrap().into_inner());
        directory.assert_output("restore backup.zip --store store", 1, expected);
    }
}

#[test]
fn neither_command_replaces_existing_data() {
    let fixtures = create_backup();
    let [backup, store] = ["backup.zip", "v1/store"].map(|name| fixtures.get_path(name));
    let list_digests =
        || run_shell(&format!("find {} {} -type f | sort | xargs sha256sum", backup.display(), store.display()));
    let expected = list_digests();
    assert!(run_for_error(&[&"restore", &backup, &"--store", &store]).contains("the directory is not empty"));
    assert!(run_for_error(&[&"backup", &"--store", &store, &"--out", &backup]).contains("the file exists"));
    assert_eq!(list_digests(), expected);
}

#[test]
#[ignore = "needs root"]
fn root_backs_up_and_restores_the_store_of_another_user() {
    let fixtures = Fixtures::extract();
    let [store, restored, backup] = ["v1/store", "restored", "private/backup.zip"].map(|name| fixtures.get_path(name));
    run_shell(&format!(
        "cd {}; chmod 755 . v1; mkdir -m 700 private restored; chown -R 65534:65534 v1/store restored",
        fixtures.get_path("").display()
    ));
    back_up(&store, &backup);
    assert_eq!(backup.metadata().unwrap().uid(), 0);
    restore(&backup, &restored);
    assert_eq!(run_shell(&format!("find {} {} ! -uid 65534", store.display(), restored.display())), "");
}

/// Takes and restores backups while `load` is called in a loop. Returns the directory and the alerts of each.
fn back_up_under_load(store: &Path, mut load: impl FnMut(u16) + Send) -> Vec<(TestDirectory, Vec<Value>)> {
    /// Stops the load, also if an assertion fails.
    struct StopGuard<'a>(&'a AtomicBool);
    impl Drop for StopGuard<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let is_stopping = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _guard = StopGuard(&is_stopping);
        scope.spawn(|| (1..=u16::MAX).take_while(|_| !is_stopping.load(Relaxed)).for_each(&mut load));
        let take_backup = |_| {
            wait_until("an alert", || !query_history(store, &[]).is_empty());
            let expected_ids = collect_field_values(&query_history(store, &[]), "id");
            let directory = TestDirectory::new();
            back_up(store, &directory.get_path("backup.zip"));
            restore(&directory.get_path("backup.zip"), &directory.get_path("store"));
            let alerts = query_history(&directory.get_path("store"), &[]);
            assert!(collect_field_values(&alerts, "id").is_superset(&expected_ids));
            (directory, alerts)
        };
        (0..2).map(take_backup).collect()
    })
}

#[test]
#[ignore = "needs root"]
fn sensor_keeps_detecting_during_backups_and_starts_from_one() {
    run_in_netns(|| {
        let mut fixture = SensorFixture::create();
        fs::create_dir(&fixture.store).unwrap();
        fs::copy(&fixture.profile, fixture.store.join("site.profile")).unwrap();
        let mut sensor = fixture.start_without_profile(&[]);
        // A write enters the ledger when its effect is known, or when the sensor stops.
        let source = fixture.veth.send_coil_write(69);
        wait_until("the first alert", || has_stored_source(&fixture.store, &source));
        sensor.stop();
        let mut sensor = fixture.start_without_profile(&[]);
        let mut write_count = 1;
        let backups = back_up_under_load(&fixture.store, |number| {
            fixture.veth.send_write(70 + number % 8, number / 8, &crate::support::polling::build_coil_write(0));
            write_count += 1;
            // This sets the rate of the load, and waits for nothing.
            std::thread::sleep(std::time::Duration::from_millis(20));
        });
        sensor.stop();
        let writes = query_history(&fixture.store, &[&"writes"]);
        assert_eq!(writes.len(), write_count);
        let restored = backups[1].0.get_path("store");
        let restored_writes = query_history(&restored, &[&"writes"]);
        assert!(!restored_writes.is_empty() && restored_writes.iter().all(|write| writes.contains(write)));

        fixture.store = restored;
        let _sensor = fixture.start_without_profile(&[]);
        let source = fixture.veth.send_coil_write(99);
        wait_until("an alert from the restored sensor", || has_stored_source(&fixture.store, &source));
        assert_eq!(fixture.get_status()["mode"], "detecting");
    });
}

#[test]
#[ignore = "needs Mosquitto"]
fn backup_of_a_busy_hub_is_its_state_at_one_instant() {
    let broker = Broker::start();
    let hub = HubProcess::start(&broker, &[]);
    let publish_alert = |number| broker.publish_alert("north", &build_alert(u32::from(number), 1, 0));
    for (_, alerts) in back_up_under_load(&hub.store, publish_alert) {
        // The hub stores alerts in the order of their numbers, so a missing one means an inconsistent copy.
        let sensor_alerts = Vec::from_iter(alerts.into_iter().filter(|alert| alert["detector"] != "hub"));
        let expected = (1..=sensor_alerts.len() as u32).map(crate::support::hub::format_id);
        assert_eq!(collect_field_values(&sensor_alerts, "id"), expected.collect());
    }
    hub.stop();
}
