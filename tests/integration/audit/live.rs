//! The audit journal and the report of a running sensor and of a running hub.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{list_strings, run_audit};
use crate::support::broker::Broker;
use crate::support::hub::{HubProcess, build_alert, build_status, format_id, with_fields};
use crate::support::network::{run_in_netns, run_shell};
use crate::support::polling::Poller;
use crate::support::sensor::{SensorFixture, has_stored_source};
use crate::support::{poll_until_some, run_triage, wait_until};

fn build_report(store: &Path) -> Value {
    run_audit(store, &[&"report"]).remove(0)
}

/// Returns true if one of the sensor's blind periods has `cause`.
fn has_blind_period(coverage: &Value, cause: &str) -> bool {
    coverage["blind"]
        .as_array()
        .unwrap()
        .iter()
        .any(|period| period["causes"].as_array().unwrap().contains(&json!(cause)))
}

#[test]
#[ignore = "needs root"]
fn sensor_records_an_outage_that_a_crash_ends_and_reports_an_altered_journal() {
    run_in_netns(|| {
        let fixture = SensorFixture::create();
        let sensor = fixture.start_sensor(&[&"--max-age", &"30d"]);
        Poller::new(&fixture.veth).poll_until("a covered second, an anchor and the profile's record", || {
            let report = build_report(&fixture.store);
            report["coverage"][0]["covered_seconds"].as_f64() > Some(1.0)
                && report["profile_changes"][0]["version"] == 1
                && fixture.get_status()["audit_anchor"].is_string()
        });
        let source = fixture.veth.send_coil_write(77);
        wait_until("the stored alert", || has_stored_source(&fixture.store, &source));
        let anchor = fixture.get_status()["audit_anchor"].as_str().unwrap().to_owned();
        run_shell("ip link set tap0 down");
        let link_cause = "the link of tap0 is down";
        wait_until("the ongoing outage", || has_blind_period(&build_report(&fixture.store)["coverage"][0], link_cause));
        drop(sensor);

        let report = build_report(&fixture.store);
        assert!(has_blind_period(&report["coverage"][0], "the sensor was not running"));
        assert!(list_strings(&report["alerts"]["open"], "source").contains(&source.as_str()));
        let start = report["status_changes"].as_array().unwrap().last().unwrap()["what"].as_str().unwrap();
        assert!(start.contains("mode detecting, profile hash") && start.ends_with("maximum age 30 days"), "{start}");
        assert_eq!(run_audit(&fixture.store, &[&"verify", &"--anchor", &anchor])[0]["intact"], true);

        let first_file = fixture.store.join("audit/00000001.jsonl");
        fs::write(&first_file, fs::read_to_string(&first_file).unwrap().replacen(&source, "10.9.9.9", 1)).unwrap();
        run_shell("ip link set tap0 up");
        let mut sensor = fixture.start_sensor(&[]);
        let fault = sensor.wait_for_alert(&[("target", "audit")]);
        assert!(fault["summary"].as_str().unwrap().contains("the audit journal fails verification: record"));
        sensor.stop();
        let outages = json!(run_audit(&fixture.store, &[&"log", &"--type", &"outage"]));
        assert!(
            list_strings(&outages, "cause").windows(2).any(|pair| pair == [link_cause, "the sensor was not running"]),
            "{outages}"
        );
    });
}

#[test]
#[ignore = "needs Mosquitto"]
fn hub_reports_every_outage_and_anchor_of_its_sensors_and_removes_by_age() {
    let broker = Broker::start();
    let hub = HubProcess::start(&broker, &[]);
    let build_anchor = |sequence: u32| format!("{sequence}:{}", "ab".repeat(32));
    let publish_status = |uptime, fields| broker.publish_status("north", &with_fields(build_status(0, uptime), fields));
    broker.publish_status("south", &build_status(0, 1));
    // A sensor's record keeps only 20.
    for number in 0..22 {
        publish_status(2 * number, json!({ "seeing": false, "blind": format!("outage {number}") }));
        publish_status(2 * number + 1, json!({ "audit_anchor": build_anchor(9) }));
    }
    wait_until("the anchor", || build_report(&hub.store)["sensor_anchors"][0]["anchor"] == build_anchor(9));
    publish_status(50, json!({ "audit_anchor": build_anchor(4) }));
    wait_until("the contradiction", || {
        build_report(&hub.store)["sensor_anchors"]
            .as_array()
            .unwrap()
            .iter()
            .any(|entry| entry["contradicts"] == build_anchor(9))
    });
    // All are years old: an open page, a note, a held note and a page that is closed today.
    for (number, severity) in [(1, "high"), (2, "low"), (3, "low"), (4, "high")] {
        let alert = build_alert(number, number as u8, -1_000_000 * i64::from(number));
        broker.publish_alert("north", &with_fields(alert, json!({ "ended": true, "severity": severity })));
    }
    hub.wait_for_alert(json!({ "id": format_id(4) }));
    run_audit(&hub.store, &[&"hold", &format_id(3), &"--why", &"case 7"]);
    run_triage(&hub.store, &[&"close", &format_id(4), &"--verdict", &"fault", &"--why", &"relay test"]);
    drop(hub);

    let hub = HubProcess::start(&broker, &[&"--max-age", &"30d"]);
    let alerts = poll_until_some("the removal", || Some(hub.list_sensor_alerts()).filter(|alerts| alerts.len() < 4));
    assert_eq!(list_strings(&json!(alerts), "id"), [4, 3, 1].map(format_id));
    wait_until("the downtime", || {
        has_blind_period(&build_report(&hub.store)["coverage"][1], "the hub was not running")
    });
    let report = run_audit(&hub.store, &[&"report", &"--sensor", &"north"]).remove(0);
    assert_eq!(list_strings(&report["coverage"], "sensor"), ["north"]);
    assert_eq!(report["alerts"]["by_severity"], json!({ "low": 2, "high": 2 }));
    assert_eq!(list_strings(&report["decisions"], "why"), ["relay test"]);
    assert_eq!(report["journal"]["intact"], true);
    let outages = json!(run_audit(&hub.store, &[&"log", &"--type", &"outage"]));
    assert_eq!(list_strings(&outages, "sensor").iter().filter(|sensor| **sensor == "north").count(), 22);
    let south = run_audit(&hub.store, &[&"report", &"--sensor", &"south"]).remove(0);
    assert_eq!((&south["alerts"]["pages"], &south["decisions"], &south["holds"]), (&json!([]), &json!([]), &json!([])));
}
