//! Validates an action against the store, and computes its changes without making them.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use detector::alert::{Alert, Mute};
use detector::baseline::{Baseline, BaselineEntry};
use detector::util::format::format_count;
use parsers::{Duration, Timestamp};

use super::audit_log::{find_verdict, get_triage_state, get_triage_status};
use super::{
    MAX_ALERTS_PER_ACTION, MaintenanceWindow, RuleEffect, SuppressionRule, SuppressionRules, TriageAction, TriageError,
    build_invalid_error, find_alert,
};
use crate::store::{Store, TriageStatus};

/// The longest mute or maintenance window. A permanent exception belongs in the baseline, where it is reviewed.
const MAX_RULE_DURATION: Duration = Duration::from_days(366);

/// The changes that an action makes.
pub struct PlannedChanges {
    /// The text for the audit log.
    pub description: String,
    /// The alerts under which the decision is recorded.
    pub alerts: Vec<Alert>,
    /// The new status of `alerts`, or `None` to leave it unchanged.
    pub triage_status: Option<TriageStatus>,
    pub new_rule: Option<RuleEffect>,
}

impl PlannedChanges {
    fn from_status(alerts: Vec<Alert>, status: TriageStatus, description: String) -> PlannedChanges {
        PlannedChanges { description, alerts, triage_status: Some(status), new_rule: None }
    }

    fn from_rule(alerts: Vec<Alert>, triage_status: Option<TriageStatus>, effect: RuleEffect) -> PlannedChanges {
        PlannedChanges { description: format!("Added {effect}"), alerts, triage_status, new_rule: Some(effect) }
    }
}

/// Reads the alerts that `action` names. Fails with [`TriageError::Conflict`] if one has escalated after its entry in
/// `seen_revisions`.
pub fn read_named_alerts(
    store: &Store,
    action: &TriageAction,
    seen_revisions: &BTreeMap<String, u32>,
) -> Result<Vec<Alert>> {
    let ids = action.get_alert_ids();
    let requires_alerts =
        !matches!(action, TriageAction::Maintenance { .. } | TriageAction::Undo { .. } | TriageAction::Profile(_));
    if requires_alerts && !(1..=MAX_ALERTS_PER_ACTION).contains(&ids.len()) {
        bail!(build_invalid_error(format!("`alerts` has {} ids; expected 1 to {MAX_ALERTS_PER_ACTION}", ids.len())));
    }
    if let Some(id) = seen_revisions.keys().find(|id| !ids.contains(id)) {
        bail!(build_invalid_error(format!("`revisions` has alert {id}, which the action does not name")));
    }
    let read_alert = |id: &String| {
        let alert = find_alert(store, id)?;
        let latest = alert.revision;
        let seen = seen_revisions.get(id).copied().unwrap_or(latest);
        if seen > latest {
            bail!(build_invalid_error(format!("alert {id} has no revision {seen}; its latest is {latest}")));
        }
        if seen < alert.escalation_revision {
            let message = format!("alert {id} has escalated since revision {seen}; review revision {latest} first");
            bail!(TriageError::Conflict(message));
        }
        Ok(alert)
    };
    ids.iter().map(read_alert).collect()
}

/// Returns the changes that `action` makes at the time `now`. `alerts` is the result of [`read_named_alerts`].
pub fn plan_changes(
    store: &Store,
    action: &TriageAction,
    alerts: Vec<Alert>,
    now: Timestamp,
) -> Result<PlannedChanges> {
    let count_text = format_count(alerts.len(), "alert");
    Ok(match action {
        TriageAction::Acknowledge { alerts: ids } => {
            if let Some(id) = ids.iter().find(|id| get_triage_status(store, id) == TriageStatus::Closed) {
                bail!(build_invalid_error(format!("alert {id} is closed; reopen it")));
            }
            PlannedChanges::from_status(alerts, TriageStatus::Acknowledged, format!("Acknowledged {count_text}"))
        }
        TriageAction::Close { alerts: ids, verdict } => {
            for id in ids {
                if let Some(existing) = find_verdict(store, id)?
                    && existing.verdict != *verdict
                {
                    bail!(TriageError::Conflict(format!(
                        "{} has closed alert {id} as {}; reopen it to change the verdict",
                        existing.user, existing.verdict
                    )));
                }
            }
            PlannedChanges::from_status(alerts, TriageStatus::Closed, format!("Closed {count_text} as {verdict}"))
        }
        TriageAction::Reopen { .. } => {
            PlannedChanges::from_status(alerts, TriageStatus::New, format!("Reopened {count_text}"))
        }
        TriageAction::Accept { alert: id, lines } => {
            let PlannedAcceptance { lines, is_complete } = plan_acceptance(store, &alerts[0], lines.as_deref())?;
            let is_closed = is_complete || get_triage_status(store, id) == TriageStatus::Closed;
            let status = if is_closed { TriageStatus::Closed } else { TriageStatus::Acknowledged };
            PlannedChanges::from_rule(alerts, Some(status), RuleEffect::Acceptance { alert: id.clone(), lines })
        }
        TriageAction::Mute { alert: id, until } => {
            validate_rule_period(now, *until)?;
            let mute = Mute::from_alert(&alerts[0], *until)?;
            let status = (get_triage_status(store, id) == TriageStatus::New).then_some(TriageStatus::Acknowledged);
            PlannedChanges::from_rule(alerts, status, RuleEffect::Mute(mute))
        }
        TriageAction::Maintenance { from, until, hosts, sensor } => {
            ensure!(sensor.is_none() || store.is_hub(), build_invalid_error("`sensor` applies only at a hub"));
            let hosts = hosts.clone().unwrap_or_default();
            let window = MaintenanceWindow { from: from.unwrap_or(now), until: *until, hosts };
            validate_rule_period(window.from, window.until)?;
            PlannedChanges::from_rule(alerts, None, RuleEffect::Maintenance(window))
        }
        TriageAction::Undo { rule } => plan_undo(store, rule)?,
        TriageAction::Remote { .. } => bail!(build_invalid_error("the action `remote` cannot be requested")),
        TriageAction::Profile(_) => bail!("an action on the profile was passed to the triage of alerts"),
    })
}

fn validate_rule_period(from: Timestamp, until: Timestamp) -> Result<()> {
    ensure!(until > from, build_invalid_error(format!("`until` must be after {:.0}", from.to_jiff())));
    ensure!(
        until - from <= MAX_RULE_DURATION,
        build_invalid_error("`until` is too late: a mute or a maintenance window lasts a year at most")
    );
    Ok(())
}

fn plan_undo(store: &Store, rule_id: &str) -> Result<PlannedChanges> {
    let SuppressionRule { effect, .. } =
        store.get_document(rule_id)?.ok_or_else(|| TriageError::NotFound(format!("rule {rule_id}")))?;
    // Retention may have evicted the alert.
    let stored = effect.get_alert_id().map(|id| store.get_alert(id)).transpose()?.flatten();
    let alert = stored.map(|stored| stored.alert);
    let state = alert.as_ref().map(|alert| get_triage_state(store, &alert.id)).transpose()?.unwrap_or_default();
    // An alert that the acceptance closed returns to acknowledged. One that has a verdict stays closed.
    let was_closed_by_rule = matches!(effect, RuleEffect::Acceptance { .. })
        && state.status == TriageStatus::Closed
        && state.verdict.is_none();
    Ok(PlannedChanges {
        description: format!("Undid {effect}"),
        alerts: Vec::from_iter(alert),
        triage_status: was_closed_by_rule.then_some(TriageStatus::Acknowledged),
        new_rule: None,
    })
}

struct PlannedAcceptance {
    /// The requested lines that no rule has yet.
    lines: Vec<String>,
    /// True if all of the alert's lines are accepted once `lines` are.
    is_complete: bool,
}

/// Validates `requested_lines`, which default to all lines of `alert`. An alert's lines can widen while the operator
/// reads it, so any line that one of them covers is valid.
fn plan_acceptance(store: &Store, alert: &Alert, requested_lines: Option<&[String]>) -> Result<PlannedAcceptance> {
    if alert.accept.is_empty() {
        let message = format!("no baseline line describes alert {}, so it cannot be accepted; mute it", alert.id);
        bail!(build_invalid_error(message));
    }
    let requested_lines = requested_lines.unwrap_or(&alert.accept);
    ensure!(!requested_lines.is_empty(), build_invalid_error("`lines` is empty; select at least one line"));
    let alert_entries = Baseline::parse_entries(&alert.accept)?;
    let mut accepted_entries = SuppressionRules::load(store)?.accepted_entries().to_vec();
    let mut lines = Vec::new();
    for line in requested_lines {
        let is_valid = |entry: &BaselineEntry| {
            alert_entries.iter().any(|alert_entry| alert_entry.covers(entry)) && entry.to_string() == *line
        };
        let parsed = Baseline::parse_entries(std::slice::from_ref(line)).unwrap_or_default().pop();
        let entry =
            parsed.filter(is_valid).ok_or_else(|| build_invalid_error(format!("the alert has no line `{line}`")))?;
        // Each line belongs to one rule. Otherwise an undo would appear to revoke what a second rule still allows.
        if !accepted_entries.contains(&entry) {
            accepted_entries.push(entry);
            lines.push(line.clone());
        }
    }
    ensure!(!lines.is_empty(), build_invalid_error("all of these lines are already accepted; close the alert"));
    let is_complete = alert_entries.iter().all(|entry| accepted_entries.contains(entry));
    Ok(PlannedAcceptance { lines, is_complete })
}
