//! The report of a period, from a store on which nothing is running.

use detector::alert::Severity;
use detector::records::{CaptureOutage, Records, TrafficCount};
use parsers::{Duration, Timestamp};
use serde_json::{Value, json};

use super::{DAY_SECONDS, build_alert, create_store, format_id, list_strings, open_store};
use crate::support::directory::TestDirectory;
use crate::support::stored_history::to_time;

fn build_report(directory: &TestDirectory, options: &str) -> Value {
    directory.run_for_records(&format!("audit --store store report {options}")).remove(0)
}

#[test]
fn report_has_who_decided_what_and_when_and_what_is_still_open() {
    // The first alert is an old page that nobody has closed.
    let directory = create_store(1);
    let store = open_store(&directory);
    let now = Timestamp::from(jiff::Timestamp::now());
    for (number, severity, age_hours) in [
        (2, Severity::Critical, 9),
        (3, Severity::High, 5),
        (4, Severity::High, 2),
        (5, Severity::Medium, 1),
        (6, Severity::Low, 1),
    ] {
        store.put_alert(&build_alert(number, severity, now - Duration::from_hours(age_hours)), false).unwrap();
    }
    drop(store);
    let [old, closed, acknowledged, reopened, new] = [1, 2, 3, 4, 5].map(format_id);
    for action in [
        format!("acknowledge {acknowledged}"),
        format!("close {closed} {reopened} --verdict attack --why <b>case-7\u{1b}"),
        format!("reopen {reopened} --why mistake"),
    ] {
        directory.run_for_stdout(&format!("triage --store store {action}"));
    }
    directory.run_for_stdout("user --store store add alice --role viewer");
    // The journal still has an alert that the store has lost.
    open_store(&directory).remove_alert(&closed).unwrap();

    let report = build_report(&directory, "--from 24h");
    let alerts = &report["alerts"];
    assert_eq!(alerts["by_severity"], json!({ "low": 1, "medium": 1, "high": 2, "critical": 1 }));
    assert_eq!(list_strings(&alerts["pages"], "id"), [&closed, &acknowledged, &reopened, &new]);
    assert_eq!(list_strings(&alerts["pages"], "standing"), ["closed", "acknowledged", "new", "new"]);
    assert_eq!((&alerts["pages"][0]["verdict"], &alerts["pages"][0]["stored"]), (&json!("attack"), &json!(false)));
    assert_eq!(list_strings(&alerts["open"], "id"), [&old, &acknowledged, &reopened, &new]);
    let to_hours = |stats: &Value| ["median", "max"].map(|key| (stats[key].as_f64().unwrap() / 3600.0).round());
    assert_eq!((to_hours(&alerts["time_to_decision"]), &alerts["time_to_decision"]["count"]), ([5.0, 9.0], &json!(3)));
    assert_eq!((to_hours(&alerts["time_to_close"]), &alerts["time_to_close"]["count"]), ([9.0, 9.0], &json!(1)));
    assert_eq!(list_strings(&report["decisions"], "why"), ["", "<b>case-7\u{1b}", "mistake"]);
    assert!(list_strings(&report["decisions"], "who").iter().all(|user| user.ends_with(" (command line)")));
    assert_eq!(list_strings(&report["account_changes"], "what"), ["Added the account alice as viewer"]);
    assert_eq!((&report["journal"]["intact"], &report["journal"]["records"]), (&json!(true), &json!(10)));

    let earlier = build_report(&directory, "--from 24h --to 3h");
    assert_eq!(list_strings(&earlier["alerts"]["open"], "id"), [&old, &acknowledged]);
    assert_eq!((&earlier["decisions"], &earlier["account_changes"]), (&json!([]), &json!([])));

    let anchor = report["journal"]["anchor"].as_str().unwrap();
    directory.run_for_stdout("audit --store store report --html report.html");
    let html = directory.read_text("report.html");
    assert!(html.contains("&lt;b&gt;case-7\\u{1b}") && html.contains(anchor) && !html.contains("<script"));
    let text = directory.assert_output("audit --store store report", 0, "<b>case-7\\u{1b}");
    assert!(text.contains(anchor) && !text.contains('\u{1b}') && !text.to_lowercase().contains("compliant"));
    directory.assert_output("audit --store store report --from 1h --to 2h", 2, "--from is after --to");
    directory.assert_error("audit --store store report --sensor north", "only a hub's report can name a sensor");
    directory.assert_output("audit --store store report --html store/format", 1, "store/format");
}

#[test]
fn time_without_a_record_of_monitoring_is_blind() {
    let directory = create_store(0);
    let store = open_store(&directory);
    let to_minute = |minute: i64| to_time(60 * minute - 400 * DAY_SECONDS);
    let build_count = |minute| TrafficCount { start: to_minute(minute), packets: 9, messages: 9 };
    let build_outage =
        |start, end, cause: &str| CaptureOutage { start: to_minute(start), end: to_minute(end), cause: cause.into() };
    let capture_outages =
        vec![build_outage(12, 15, "link down"), build_outage(14, 16, "drops"), build_outage(55, 99, "drops")];
    let traffic = (10..30).chain(40..70).map(build_count).collect();
    store.put_history(&Records { traffic, capture_outages, ..Records::default() }).unwrap();
    store.flush().unwrap();
    drop(store);

    let period = format!("--from {} --to {}", to_minute(0), to_minute(60));
    let coverage = &build_report(&directory, &period)["coverage"][0];
    let build_blind =
        |start, end, causes: &[&str]| json!({ "start": to_minute(start), "end": to_minute(end), "causes": causes });
    let no_record = ["there is no record of monitoring"];
    let expected = json!([
        build_blind(0, 10, &no_record),
        build_blind(12, 16, &["link down", "drops"]),
        build_blind(30, 40, &no_record),
        build_blind(55, 60, &["drops"])
    ]);
    assert_eq!(coverage["blind"], expected);
    assert_eq!(
        ["covered_seconds", "inferred_seconds", "blind_seconds"].map(|key| coverage[key].as_f64().unwrap() / 60.0),
        [31.0, 31.0, 29.0]
    );
    directory.assert_output(&format!("audit --store store report {period}"), 0, "51.666%, with 4 blind periods");
}
