//! An entry of the audit journal as a row of text.

use detector::util::format::{format_count, format_duration};

use super::format_time;
use crate::store::{AuditEntry, AuditEvent, AuditedAlert, JournalPruning, RemovalCounts};

pub const ENTRY_COLUMNS: &[&str] = &["record", "time", "type", "who", "what"];

fn describe_alert(alert: &AuditedAlert) -> String {
    let AuditedAlert { id, revision, severity, kind, summary, .. } = alert;
    let ending = if alert.ended { ", ended" } else { "" };
    format!("{id}@{revision}, {severity} {kind}{ending}: {summary}")
}

fn describe_removal(counts: &RemovalCounts) -> String {
    let items =
        [(counts.alert_count, "alert"), (counts.capture_count, "capture"), (counts.block_count, "history block")];
    let items =
        Vec::from_iter(items.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| format_count(*count, noun)));
    let open = if counts.open_count > 0 { format!(" ({} still open)", counts.open_count) } else { String::new() };
    format!("{}{open}", items.join(" and "))
}

fn with_reason(description: &str, reason: &str) -> String {
    if reason.is_empty() { description.into() } else { format!("{description}. Reason: {reason}") }
}

/// Returns the user or the sensor that `event` is attributed to, and a description.
fn describe_event(event: &AuditEvent) -> [String; 2] {
    use AuditEvent::*;
    let (actor, description) = match event {
        Alert(alert) => (None, describe_alert(alert)),
        Decision { decision } => {
            let [description, reason] = ["what", "why"].map(|key| decision[key].as_str().unwrap_or_default());
            (decision["who"].as_str(), with_reason(description, reason))
        }
        Login { user, address } => (Some(user.as_str()), format!("Logged in from {address}")),
        Logout { user, address } => (Some(user.as_str()), format!("Logged out from {address}")),
        FailedLogin { user, address, cause } => (user.as_deref(), format!("A login from {address} failed: {cause}")),
        Account { user, description, .. } | Backup { user, description } => (Some(user.as_str()), description.clone()),
        Profile { user, reason, description, version, digest } => {
            let description = format!("Version {version}, digest {digest}: {description}");
            (user.as_deref(), with_reason(&description, reason.as_deref().unwrap_or_default()))
        }
        Hold { user, reason, description, .. } => (Some(user.as_str()), with_reason(description, reason)),
        Outage { sensor, start, end, cause } => (
            sensor.as_deref(),
            format!("Blind for {} from {}: {cause}", format_duration(*end - *start), format_time(*start)),
        ),
        Status { sensor, description } | RejectedCommand { sensor, description } => {
            (sensor.as_deref(), description.clone())
        }
        Fleet { sensor, is_monitored } => (
            Some(sensor.as_str()),
            format!("Was {} the fleet", if *is_monitored { "added to" } else { "removed from" }),
        ),
        Anchor { sensor, anchor, contradicts } => {
            let warning =
                contradicts.as_ref().map_or_default(|previous| format!(", which CONTRADICTS the earlier {previous}"));
            (Some(sensor.as_str()), format!("Published the anchor {anchor}{warning}"))
        }
        Command { sensor, user, description } => (
            Some(user.as_str()),
            format!("{}{description}", sensor.as_ref().map_or_default(|sensor| format!("{sensor}: "))),
        ),
        Removal { cause, counts } => (None, format!("Removed by {cause}: {}", describe_removal(counts))),
        Pruning(JournalPruning { cause, through, problem, .. }) => {
            let warning = problem.as_ref().map_or_default(|problem| format!(". Verification had FAILED: {problem}"));
            (None, format!("Removed by {cause}: the journal's files up to record {}{warning}", through.sequence))
        }
        Omitted { event_type, count } => {
            (None, format!("{} of type {event_type}, counted only", format_count(*count, "more event")))
        }
    };
    [actor.unwrap_or_default().into(), description]
}

/// Returns the cells of `entry`, in the order of [`ENTRY_COLUMNS`].
pub fn format_entry(entry: &AuditEntry) -> Vec<String> {
    let [actor, description] = describe_event(&entry.event);
    vec![entry.sequence.to_string(), format_time(entry.time), entry.event.get_type().into(), actor, description]
}
