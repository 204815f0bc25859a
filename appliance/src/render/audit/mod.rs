//! The audit report as a list of tables, from which both its text and its HTML are written.

mod event;

use std::io::{self, Write};

use detector::util::format::{format_count, format_duration};
use parsers::{Duration, Timestamp};

pub use event::{ENTRY_COLUMNS, format_entry};

use super::query::{join_items, write_aligned_table};
use crate::audit::{AuditReport, DelayStats, ReportedAlert};
use crate::runtime::escape::escape_control_characters;
use crate::store::{ActiveHold, AuditEntry, AuditVerification};
use crate::triage::Decision;

pub const HOLD_COLUMNS: &[&str] = &["incident", "since", "who", "alerts", "history from", "history to", "why"];
const DECISION_COLUMNS: &[&str] = &["time", "who", "what", "why", "alerts"];
const ALERT_COLUMNS: &[&str] =
    &["first seen", "id", "severity", "kind", "standing", "decided by", "to decision", "to close", "kept", "summary"];

/// Of each list of alerts, the text and the HTML have the first rows only. The JSON has all.
const MAX_ALERT_ROWS: usize = 5000;

pub struct ReportTable {
    /// The part of the report that it belongs to.
    pub section: &'static str,
    pub title: String,
    pub columns: &'static [&'static str],
    /// The cells are not escaped.
    pub rows: Vec<Vec<String>>,
}

impl ReportTable {
    fn new(
        section: &'static str,
        title: &str,
        columns: &'static [&'static str],
        rows: impl Iterator<Item = Vec<String>>,
    ) -> ReportTable {
        ReportTable { section, title: title.into(), columns, rows: rows.collect() }
    }

    fn from_entries(section: &'static str, title: &str, entries: &[AuditEntry]) -> ReportTable {
        ReportTable::new(section, title, ENTRY_COLUMNS, entries.iter().map(format_entry))
    }

    fn from_alerts(title: &str, alerts: &[ReportedAlert]) -> ReportTable {
        let mut table =
            ReportTable::new("alerts", title, ALERT_COLUMNS, alerts.iter().take(MAX_ALERT_ROWS).map(format_alert));
        if alerts.len() > MAX_ALERT_ROWS {
            table.title += &format!(" (the first {MAX_ALERT_ROWS} of {}; the JSON report has all)", alerts.len());
        }
        table
    }
}

fn format_time(time: Timestamp) -> String {
    format!("{:.0}", time.to_jiff())
}

fn format_seconds(seconds: f64) -> String {
    format_duration(Duration::from_secs_f64(seconds))
}

/// Rounds down, so that a period with any blind time is not 100% covered.
fn format_coverage(covered_seconds: f64, blind_seconds: f64) -> String {
    let fraction = covered_seconds / (covered_seconds + blind_seconds);
    if fraction.is_nan() { "none".into() } else { format!("{:.3}%", (fraction * 1e5).floor() / 1e3) }
}

fn format_alert(page: &ReportedAlert) -> Vec<String> {
    let alert = &page.alert;
    let tags = [(alert.is_muted, ", muted"), (alert.is_replay, ", replay")];
    let tags = String::from_iter(tags.into_iter().filter_map(|(is_set, tag)| is_set.then_some(tag)));
    let kept = match (page.is_stored, page.has_capture) {
        (false, _) => "removed",
        (true, false) => "alert",
        (true, true) => "alert, packets",
    };
    vec![
        format_time(alert.first_seen),
        alert.id.clone(),
        alert.severity.to_string(),
        alert.kind.to_string(),
        format!("{}{tags}", page.state),
        page.decided_by.clone().unwrap_or_default(),
        page.seconds_to_decision.map_or_default(format_seconds),
        page.seconds_to_close.map_or_default(format_seconds),
        kept.into(),
        alert.summary.clone(),
    ]
}

fn format_decision(decision: &Decision) -> Vec<String> {
    let Decision { time, user, description, reason, action, origin, .. } = decision.clone();
    let user = user + &origin.map_or_default(|sensor| format!(" at {sensor}"));
    vec![format_time(time), user, description, reason, action.get_alert_ids().join(" ")]
}

/// Returns the cells of `active`, in the order of [`HOLD_COLUMNS`].
pub fn format_hold(active: &ActiveHold) -> Vec<String> {
    let ActiveHold { hold, alert_count, history, .. } = active.clone();
    let [from, to] = history.map_or_default(|history| [*history.start(), *history.end()].map(format_time));
    vec![hold.incident, format_time(hold.time), hold.user, alert_count.to_string(), from, to, hold.reason]
}

/// Returns one sentence on the result.
pub fn describe_verification(verification: &AuditVerification) -> String {
    let records = format_count(verification.record_count, "record");
    if !verification.is_intact {
        return format!("FAILED verification: {} in {records}", format_count(verification.problem_count, "problem"));
    }
    match verification.confirmed_anchors.len() {
        0 => format!("Intact: {records}"),
        count => format!("Intact: {records}, consistent with {}", format_count(count, "given anchor")),
    }
}

fn describe_delay(stats: Option<DelayStats>, page_count: usize) -> String {
    stats.map_or_else(
        || "none".into(),
        |DelayStats { count, median, p90, max }| {
            let [median, p90, max] = [median, p90, max].map(format_seconds);
            format!(
                "median {median}, 90th percentile {p90}, longest {max} ({count} of {})",
                format_count(page_count, "alert")
            )
        },
    )
}

pub fn format_title(report: &AuditReport) -> String {
    let name = report.name.as_deref().unwrap_or_default();
    match &report.sensor {
        Some(sensor) => format!("Audit report of the sensor {sensor}, from the hub {name}"),
        None if report.is_hub => format!("Audit report of the hub {name}"),
        None if name.is_empty() => "Audit report of a store".into(),
        None => format!("Audit report of the sensor {name}"),
    }
}

/// Returns the labels and values at the top of the report.
pub fn list_summary_fields(report: &AuditReport) -> Vec<(&'static str, String)> {
    let AuditReport { coverage, alerts, journal, .. } = report;
    let covered_seconds = coverage.iter().map(|sensor| sensor.covered_seconds).sum();
    let blind_seconds = coverage.iter().map(|sensor| sensor.blind_seconds).sum();
    let blind_count: usize = coverage.iter().map(|sensor| sensor.blind_periods.len()).sum();
    let coverage = format_coverage(covered_seconds, blind_seconds);
    let counts = alerts.by_severity.iter().rev().map(|(severity, count)| format!("{count} {severity}"));
    let counts = Some(join_items(counts)).filter(|text| !text.is_empty()).map_or_default(|text| format!(" ({text})"));
    let undecided_count = alerts.pages.iter().filter(|page| page.decided_by.is_none()).count();
    vec![
        ("Period", format!("{} to {}", format_time(report.from), format_time(report.to))),
        ("Generated", format!("{} by gridtap {}", format_time(report.generation_time), report.version)),
        ("Audit journal", describe_verification(journal)),
        ("Anchor", journal.anchor.as_ref().map_or("none".into(), ToString::to_string)),
        (
            "Coverage",
            format!(
                "{coverage}, with {} of {} in all",
                format_count(blind_count, "blind period"),
                format_seconds(blind_seconds)
            ),
        ),
        ("Alerts", format!("{}{counts}", alerts.by_severity.values().sum::<usize>())),
        ("Paging alerts", format!("{}, of which {undecided_count} without a decision", alerts.pages.len())),
        ("Still open", alerts.open_pages.len().to_string()),
        ("Decisions", report.decisions.len().to_string()),
        ("Time to decision", describe_delay(alerts.time_to_decision, alerts.pages.len())),
        ("Time to close", describe_delay(alerts.time_to_close, alerts.pages.len())),
    ]
}

/// Returns a sentence for each reason why the report may be incomplete.
pub fn list_warnings(report: &AuditReport) -> Vec<String> {
    let mut warnings =
        Vec::from_iter(report.journal.problems.iter().map(|problem| format!("Audit journal: {problem}.")));
    let inferred_seconds: f64 = report.coverage.iter().map(|sensor| sensor.inferred_seconds).sum();
    if inferred_seconds > 0.0 {
        let duration = format_seconds(inferred_seconds);
        warnings
            .push(format!("{duration} of the coverage is inferred from traffic counts, which a replay stores too."));
    }
    match report.journal_start {
        None => {
            warnings.push("The audit journal is empty, so no login, account change or profile change is listed.".into())
        }
        // A process writes its first record just after it starts.
        Some(start) if start > report.from + Duration::MINUTE => warnings.push(format!(
            "The audit journal begins at {}. Earlier logins, account changes and profile changes are not listed.",
            format_time(start)
        )),
        Some(_) => {}
    }
    let removals = report.journal.pruning.iter().flat_map(|pruning| &pruning.removed_until);
    for (event_type, time) in removals.filter(|(event_type, time)| **time >= report.from && *event_type != "pruning") {
        warnings
            .push(format!("Retention has removed the journal's {event_type} records up to {}.", format_time(*time)));
    }
    warnings
}

pub fn build_tables(report: &AuditReport) -> Vec<ReportTable> {
    let AuditReport { coverage, alerts, events, .. } = report;
    let coverage_rows = coverage.iter().map(|sensor| {
        let share = format_coverage(sensor.covered_seconds, sensor.blind_seconds);
        vec![sensor.sensor.clone(), share, sensor.blind_periods.len().to_string(), format_seconds(sensor.blind_seconds)]
    });
    let blind_rows = coverage.iter().flat_map(|sensor| {
        sensor.blind_periods.iter().map(|period| {
            let duration = format_duration(period.end - period.start);
            vec![
                sensor.sensor.clone(),
                format_time(period.start),
                format_time(period.end),
                duration,
                period.causes.join("; "),
            ]
        })
    });
    let kind_rows = alerts.by_kind.iter().map(|(kind, count)| vec![kind.to_string(), count.to_string()]);
    let mut tables = vec![
        ReportTable::new("coverage", "Coverage", &["sensor", "covered", "blind periods", "blind time"], coverage_rows),
        ReportTable::new("coverage", "Blind periods", &["sensor", "start", "end", "duration", "cause"], blind_rows),
        ReportTable::new("alerts", "Alerts by kind", &["kind", "count"], kind_rows),
        ReportTable::from_alerts("Paging alerts that are still open", &alerts.open_pages),
        ReportTable::from_alerts("Paging alerts of the period", &alerts.pages),
        ReportTable::new("decisions", "Decisions", DECISION_COLUMNS, report.decisions.iter().map(format_decision)),
        ReportTable::from_entries("decisions", "Commands from the hub", &events.commands),
        ReportTable::from_entries("changes", "Profile changes", &events.profile_changes),
        ReportTable::from_entries("changes", "Starts, stops and status changes", &events.status_changes),
        ReportTable::from_entries("access", "Account changes", &events.account_changes),
        ReportTable::from_entries("access", "Logins", &events.logins),
        ReportTable::new("retention", "Holds in force", HOLD_COLUMNS, report.holds.iter().map(format_hold)),
        ReportTable::from_entries("retention", "Holds, backups and removals", &events.retention),
    ];
    tables.extend(
        report.is_hub.then(|| {
            ReportTable::from_entries("retention", "Anchors of the sensors' journals", &events.sensor_anchors)
        }),
    );
    tables
}

pub fn write_report_text(report: &AuditReport, output: &mut impl Write) -> io::Result<()> {
    writeln!(output, "{}\n", escape_control_characters(&format_title(report)))?;
    let warnings = list_warnings(report).into_iter().map(|warning| ("NOTE", warning));
    for (label, value) in list_summary_fields(report).into_iter().chain(warnings) {
        writeln!(output, "{label:18}{}", escape_control_characters(&value))?;
    }
    for ReportTable { title, columns, rows, .. } in build_tables(report) {
        if rows.is_empty() {
            writeln!(output, "\n{title}: none")?;
        } else {
            writeln!(output, "\n{title}")?;
            write_aligned_table(output, columns, || rows.iter().cloned())?;
        }
    }
    Ok(())
}
