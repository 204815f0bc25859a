//! `gridtap learn` and `gridtap replay` on a simulated site, and their errors.

use std::path::PathBuf;
use std::time::Duration;

use datasets::{Scenario, SimulationConfig, Site, SiteLayout};
use detector::alert::{Alert, AlertKind, Severity};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::substation::{ReplayResult, Substation, filter_paging, format_alert, pipe_simulation};
use crate::support::{
    is_paging_record, parse_alerts, parse_json_lines, run_for_error, run_for_records, run_for_stdout, run_gridtap,
};

fn learn_site() -> Substation {
    Substation::learn(3, SiteLayout::default(), SimulationConfig::from_hours(1), true).with_switching_accepted()
}

fn build_config(scenarios: &[Scenario]) -> SimulationConfig {
    SimulationConfig::from_minutes(5).with_scenarios(scenarios.iter().copied(), Duration::from_mins(1))
}

/// Returns the kinds of the paging alerts, sorted by `first_seen`.
fn list_paging_kinds(alerts: &[Alert]) -> Vec<AlertKind> {
    let mut paging_alerts = filter_paging(alerts);
    paging_alerts.sort_by_key(|alert| alert.first_seen);
    paging_alerts.iter().map(|alert| alert.kind).collect()
}

#[test]
fn a_trip_by_an_unknown_host_is_one_paging_alert_that_names_the_breaker() {
    let ReplayResult { labels, alerts } = learn_site().replay(build_config(&[Scenario::Trip]), &[]);
    let [alert, reclosing] = filter_paging(&alerts)[..] else {
        panic!("{:#?}", alerts.iter().map(format_alert).collect::<Vec<_>>())
    };
    assert!(reclosing.summary.contains("sent CLOSE") && reclosing.summary.contains("never wrote that point"));
    assert_eq!((alert.kind, alert.severity), (AlertKind::UnauthorizedWrite, Severity::Critical));
    let expected_prefix = format!("{}, never seen before, sent TRIP to Feeder ", labels[0].source);
    assert!(alert.summary.starts_with(&expected_prefix), "{}", alert.summary);
    assert!(
        alert.summary.contains(" breaker. Accepted. Reported open ") && alert.summary.ends_with(" ms later."),
        "{}",
        alert.summary
    );
    assert!(alert.evidence.iter().any(|evidence| evidence.behaviour.metadata().kind == AlertKind::NewHost));
    assert!(["T1692.001", "T0855"].iter().all(|id| alert.techniques.iter().any(|technique| technique == id)));
}

#[test]
fn the_summary_reports_that_a_control_was_rejected() {
    let alerts = learn_site().replay(build_config(&[Scenario::OperateWithoutSelect]), &[]).alerts;
    assert!(
        filter_paging(&alerts).iter().any(|alert| alert.summary.contains("without selecting it first. Refused: ")),
        "{alerts:#?}"
    );
}

#[test]
fn a_scan_of_ten_thousand_addresses_is_one_paging_alert() {
    let alerts = learn_site().replay(build_config(&[Scenario::AddressSweep]), &[]).alerts;
    assert_eq!(list_paging_kinds(&alerts), [AlertKind::PointScan]);
    assert!(filter_paging(&alerts)[0].count > 9900);
}

#[test]
fn a_more_severe_command_from_the_same_source_gets_its_own_alert_in_the_same_incident() {
    let alerts =
        learn_site().replay(build_config(&[Scenario::MasterUnitScan, Scenario::MasterColdRestart]), &[]).alerts;
    assert_eq!(list_paging_kinds(&alerts), [AlertKind::UnitScan, AlertKind::Restart]);
    let paging_alerts = filter_paging(&alerts);
    assert_eq!(paging_alerts[0].incident, paging_alerts[1].incident);
    assert_ne!(paging_alerts[0].id, paging_alerts[1].id);
}

#[test]
fn rules_that_need_no_training_run_without_a_profile() {
    let config = build_config(&[
        Scenario::UnitScan,
        Scenario::ReadCoils,
        Scenario::ColdRestart,
        Scenario::ModbusInjectedReply,
        Scenario::ArpPoisoning,
    ]);
    let site = Site::generate(3, SiteLayout::default());
    let alerts = parse_alerts(parse_json_lines(&pipe_simulation(&site, &config, &[&"replay", &"-", &"--json"]).stdout));
    assert_eq!(
        list_paging_kinds(&alerts),
        [AlertKind::UnitScan, AlertKind::Restart, AlertKind::Injection, AlertKind::ArpSpoofing]
    );
}

#[test]
fn alerts_are_the_same_at_any_thread_count_and_profiles_on_any_run() {
    let substation = learn_site();
    let config = build_config(&[
        Scenario::FunctionScan,
        Scenario::MassTrip,
        Scenario::ModbusMixShift,
        Scenario::ConnectionFlood,
    ]);
    let replay_with_threads =
        |thread_count: &str| substation.replay(config.clone(), &[&"--threads", &thread_count]).alerts;
    let expected = replay_with_threads("1");
    assert!(expected.len() >= 4);
    assert!(replay_with_threads("2") == expected && replay_with_threads("7") == expected);
    assert_eq!(std::fs::read(&substation.profile).unwrap(), std::fs::read(&learn_site().profile).unwrap());
}

#[test]
fn the_summary_has_the_runs_totals() {
    let substation = learn_site();
    let path = substation.get_path("summary.json");
    let alerts = substation.replay(build_config(&[Scenario::WriteRegister]), &[&"--summary", &path]).alerts;
    let summary: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let mut packet_count = 0;
    substation
        .site
        .simulate(&build_config(&[Scenario::WriteRegister]).starting_after(&substation.training_config), |_, _| {
            packet_count += 1
        });
    assert_eq!((&summary["packets"], &summary["alerts"]), (&packet_count.into(), &alerts.len().into()));
    assert!(summary["windows_scored"].as_u64() > Some(0) && summary["messages"].as_u64() > Some(1000));
    assert_eq!(summary["devices"].as_array().unwrap().len(), 7);
}

#[test]
fn the_time_between_two_captures_is_not_silence() {
    let substation = learn_site();
    let first = SimulationConfig::from_minutes(10).starting_after(&substation.training_config);
    let second = SimulationConfig { start: first.end() + 3_600_000_000, ..SimulationConfig::from_minutes(10) };
    let first_capture = substation.write_capture("first.pcap", &first);
    let second_capture = substation.write_capture("second.pcap", &second);
    let alerts = run_for_records(&[&"replay", &first_capture, &second_capture, &"--profile", &substation.profile]);
    assert!(
        alerts.iter().all(|alert| alert["kind"] != "sensor-blind" && alert["kind"] != "device-silent"),
        "{alerts:#?}"
    );
}

#[test]
fn captures_are_read_in_time_order_and_an_overlap_is_reported() {
    let substation = learn_site();
    let first = build_config(&[Scenario::Trip]).starting_after(&substation.training_config);
    let earlier = substation.write_capture("9.pcap", &first);
    let later = substation.write_capture("10.pcap", &SimulationConfig::from_minutes(30).starting_after(&first));
    let replay = |inputs: [&PathBuf; 2]| {
        run_gridtap(&[&"replay", inputs[0], inputs[1], &"--profile", &substation.profile, &"--json"])
    };
    let output = replay([&later, &earlier]);
    assert!(output == replay([&earlier, &later]) && !output.stdout.is_empty() && output.stderr.is_empty());
    let notice = String::from_utf8(replay([&later, &later]).stderr).unwrap();
    assert!(notice.contains("10.pcap by timestamp, since they overlap"), "{notice}");
    let mut command = crate::support::build_command(&[&"replay", &later, &"-"]);
    let output = command.stdin(std::fs::File::open(&later).unwrap()).output().unwrap();
    let warning = String::from_utf8(output.stderr).unwrap();
    assert!(warning.contains("standard input begins 30 min before"), "{warning}");
    assert!(run_for_error(&[&"replay", &later, &substation.profile]).ends_with("pass it with --profile"));
}

#[test]
fn insufficient_training_data_is_reported_and_the_baseline_still_applies() {
    let substation = Substation::learn(3, SiteLayout::default(), SimulationConfig::from_minutes(1), false);
    substation.assert_report_contains("Traffic model: not trained, because no device has 6 min of traffic.");
    let alerts = substation.replay(build_config(&[Scenario::WriteRegister]), &[]).alerts;
    assert!(list_paging_kinds(&alerts).contains(&AlertKind::UnauthorizedWrite));
}

#[test]
fn errors_for_invalid_files_name_the_file_and_the_cause() {
    let substation = Substation::learn(3, SiteLayout::default(), SimulationConfig::from_minutes(1), false);
    let write_file = |name: &str, bytes: &[u8]| substation.directory.write_file(name, bytes);
    let mut damaged = std::fs::read(&substation.profile).unwrap();
    *damaged.last_mut().unwrap() ^= 1;
    let inputs = [
        (substation.get_path("missing.pcap"), "No such file"),
        (write_file("empty.pcap", b""), "empty"),
        (write_file("text.pcap", b"hello, world\n"), "capture"),
    ];
    for (path, cause) in &inputs {
        for error in [
            run_for_error(&[&"replay", path]),
            run_for_error(&[&"learn", path, &"--out", &substation.get_path("new.profile")]),
        ] {
            assert!(error.contains(path.to_str().unwrap()) && error.contains(cause), "{error}");
        }
    }
    assert!(!substation.get_path("new.profile").exists());
    for (path, cause) in [
        (write_file("damaged.profile", &damaged), "checksum"),
        (write_file("foreign.profile", b"PK\x03\x04"), "not a gridtap profile"),
    ] {
        let error = run_for_error(&[&"replay", &"-", &"--profile", &path]);
        assert!(error.contains(path.to_str().unwrap()) && error.contains(cause), "{error}");
    }
    assert_eq!(run_gridtap(&[&"replay"]).status.code(), Some(2));
}

#[test]
fn the_demo_detects_each_of_its_attacks_and_keeps_its_files() {
    let directory = TempDir::new().unwrap();
    let output = run_for_stdout(&[&"demo", &"--folder", &directory.path()]);
    for kind in ["unit-scan", "unauthorized-write", "arp-spoofing", "traffic-anomaly", "value-anomaly"] {
        assert!(output.contains(&format!("  {kind}\n")), "{kind} is missing from:\n{output}");
    }
    assert!(output.contains("sent switch commands to one address of"), "{output}");
    let [capture, profile] = ["today.pcap", "site.profile"].map(|name| directory.path().join(name));
    let alerts = run_for_records(&[&"replay", &capture, &"--profile", &profile]);
    assert_eq!(alerts.iter().filter(|alert| is_paging_record(alert)).count(), 6);
}
