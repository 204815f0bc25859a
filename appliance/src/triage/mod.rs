//! Operators' decisions on alerts. The console and the command line both call [`apply_triage_request`].

mod actions;
mod audit_log;
mod feed;
mod plan;
mod profile_action;
mod suppression;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use detector::alert::Alert;
use parsers::{Duration, Timestamp};

pub use crate::store::Verdict;
pub use actions::{TriageAction, TriageError, TriageRequest, build_invalid_error};
pub use audit_log::{
    Decision, TriageState, TriageStates, get_triage_state, list_alert_decisions, list_decisions, list_triage_states,
};
pub use feed::{FeedCursor, get_last_cursor, insert_published_decision, iter_feed};
pub use plan::{PlannedChanges, plan_changes, read_named_alerts};
pub use profile_action::{DeviceRequest, ProfileAction};
pub use suppression::{MaintenanceWindow, RuleEffect, SuppressionRule, SuppressionRules};

use crate::runtime::{ControlCommand, Health, lock, read_wall_clock};
use crate::store::{AlertFilter, DecidedState, Store, TimeRange};

/// The longest reason for a decision, in characters.
pub const MAX_REASON_CHARS: usize = 1000;

/// The most alerts that one action may name. Each costs a disk sync.
pub const MAX_ALERTS_PER_ACTION: usize = 200;

/// The most suppression rules in a store. Every new alert is compared with every rule.
const MAX_RULES: usize = 10_000;

/// The lock serializes actions. Each gets a unique timestamp, from which its id is derived.
static LAST_DECISION_TIME: Mutex<Timestamp> = Mutex::new(Timestamp::EPOCH);

fn advance_decision_time(last_decision_time: &mut Timestamp) -> Timestamp {
    *last_decision_time = read_wall_clock().max(*last_decision_time + Duration::MICROSECOND);
    *last_decision_time
}

/// Durably records an `action` that the caller applies itself. The other arguments are the fields of [`Decision`].
pub fn append_decision(
    store: &Store,
    user: &str,
    reason: &str,
    description: String,
    revisions: BTreeMap<String, u32>,
    action: TriageAction,
) -> Result<Decision> {
    let mut last_decision_time = lock(&LAST_DECISION_TIME);
    let time = advance_decision_time(&mut last_decision_time);
    let decision = Decision { revisions, ..Decision::new(time, user, reason, description, action) };
    feed::record_own_decision(store, &decision)?;
    store.sync()?;
    Ok(decision)
}

/// At a hub, completes a sensor's alert `id` to its key. Fails if several sensors have that id.
pub fn resolve_alert_id(store: &Store, id: &str) -> Result<String> {
    match &store.find_alert_keys(id)[..] {
        [] => Ok(id.into()),
        [key] => Ok(key.clone()),
        keys => {
            Err(build_invalid_error(format!("{} sensors have the alert {id}; name one, as in {}", keys.len(), keys[0]))
                .into())
        }
    }
}

/// Returns the latest revision of alert `id`. Fails with [`TriageError::NotFound`] if it is not stored.
pub fn find_alert(store: &Store, id: &str) -> Result<Alert> {
    Ok(store
        .get_alert(&resolve_alert_id(store, id)?)?
        .ok_or_else(|| TriageError::NotFound(format!("alert {id}")))?
        .alert)
}

/// Returns the durable state of alert `id`, or `None` if it is not stored.
pub fn read_decided_state(store: &Store, id: &str) -> Result<Option<DecidedState>> {
    let _guard = lock(&LAST_DECISION_TIME);
    let Some(entry) = store.get_index_entry(id) else { return Ok(None) };
    let (verdict, user) = audit_log::find_verdict(store, id)?.map(|recorded| (recorded.verdict, recorded.user)).unzip();
    Ok(Some(DecidedState { status: entry.triage_status, verdict, user, revision: entry.revision }))
}

impl TriageRequest {
    /// Completes the alert ids with [`resolve_alert_id`], and trims and validates the reason.
    pub fn normalize(self, store: &Store) -> Result<TriageRequest> {
        let TriageRequest { reason, revisions, mut action } = self;
        action.get_alert_ids_mut().iter_mut().try_for_each(|id| resolve_alert_id(store, id).map(|key| *id = key))?;
        let revisions = revisions.into_iter().map(|(id, revision)| Ok((resolve_alert_id(store, &id)?, revision)));
        let revisions = revisions.collect::<Result<_>>()?;
        validate_reason(reason.trim(), &action)?;
        Ok(TriageRequest { reason: reason.trim().into(), revisions, action })
    }
}

/// Validates and applies `request`, and records it in the audit log under the name `user`. `sensor` is the sensor that
/// is running on `store`, if any, which is notified of the change.
///
/// The returned decision is durable. A [`TriageError`] means that nothing was changed.
pub fn apply_triage_request(
    store: &Store,
    sensor: Option<&Health>,
    user: &str,
    request: TriageRequest,
) -> Result<Decision> {
    apply_commanded_request(store, sensor, user, request, None)
}

/// Like [`apply_triage_request`]. `command_id` is the id of the hub's command that carries `request`, if any.
pub fn apply_commanded_request(
    store: &Store,
    sensor: Option<&Health>,
    user: &str,
    request: TriageRequest,
    command_id: Option<&str>,
) -> Result<Decision> {
    let mut last_decision_time = lock(&LAST_DECISION_TIME);
    let time = advance_decision_time(&mut last_decision_time);

    let TriageRequest { reason, revisions: seen_revisions, action } = request.normalize(store)?;
    let alerts = read_named_alerts(store, &action, &seen_revisions)?;
    let PlannedChanges { description, alerts, triage_status, new_rule } = plan_changes(store, &action, alerts, time)?;
    if new_rule.is_some() && SuppressionRules::load(store)?.list().len() >= MAX_RULES {
        let message = format!("the limit of {MAX_RULES} rules is reached; undo those that have expired");
        return Err(build_invalid_error(message).into());
    }

    let revisions = alerts.into_iter().map(|alert| (alert.id, alert.revision)).collect();
    let command = command_id.map(String::from);
    let decision = Decision { revisions, command, ..Decision::new(time, user, &reason, description, action) };
    // The audit log is written first, so that a crash cannot leave a change without its record.
    feed::record_own_decision(store, &decision)?;
    if let Some(status) = triage_status {
        for (id, revision) in &decision.revisions {
            // An alert that has escalated in the meantime stays new.
            store.set_triage_status(id, status, *revision)?;
        }
    }
    if let Some(effect) = new_rule {
        if let RuleEffect::Maintenance(window) = &effect {
            edit_stored_tags(store, window, |alert| window.tag_alert(alert))?;
        }
        let Decision { id, user, reason, .. } = decision.clone();
        store.put_document(&decision.id, &SuppressionRule { id, time, user, reason, effect })?;
    }
    if let TriageAction::Undo { rule } = &decision.action {
        remove_rule(store, rule)?;
    }
    if let Some(sensor) = sensor {
        notify_sensor(sensor, &decision.action);
    }
    store.sync()?;
    Ok(decision)
}

/// Every action except an acknowledgement requires a reason.
pub fn validate_reason(reason: &str, action: &TriageAction) -> Result<()> {
    let is_optional = matches!(action, TriageAction::Acknowledge { .. });
    if is_optional && reason.is_empty() { Ok(()) } else { validate_required_reason(reason) }
}

pub fn validate_required_reason(reason: &str) -> Result<()> {
    ensure!(!reason.is_empty(), build_invalid_error("`why` is empty; this action requires a reason"));
    let char_count = reason.chars().count();
    ensure!(
        char_count <= MAX_REASON_CHARS,
        build_invalid_error(format!("`why` has {char_count} characters; the maximum is {MAX_REASON_CHARS}"))
    );
    Ok(())
}

/// Sends the command that makes `action` take effect in a running sensor.
fn notify_sensor(sensor: &Health, action: &TriageAction) {
    match action {
        TriageAction::Acknowledge { alerts } | TriageAction::Close { alerts, .. } => {
            sensor.send_command(ControlCommand::MarkDecided(alerts.clone()));
        }
        TriageAction::Reopen { .. } => {}
        _ => sensor.send_command(ControlCommand::ReloadSuppressions),
    }
}

/// Removes the rule `id`. The alerts of a maintenance window lose their tag, unless another window covers them.
fn remove_rule(store: &Store, id: &str) -> Result<()> {
    if let Some(SuppressionRule { effect: RuleEffect::Maintenance(window), .. }) = store.get_document(id)? {
        let rules = SuppressionRules::load(store)?;
        edit_stored_tags(store, &window, |alert| window.covers(alert) && rules.untag_maintenance(alert, id))?;
    }
    store.remove_document::<SuppressionRule>(id)
}

/// Applies [`Store::edit_alert_tags`] to the alerts in the period of `window`, which is often declared after it starts.
fn edit_stored_tags(store: &Store, window: &MaintenanceWindow, edit: impl Fn(&mut Alert) -> bool) -> Result<()> {
    let period = TimeRange { from: Some(window.from), to: Some(window.until) };
    let filter = AlertFilter { period, ..AlertFilter::default() };
    let mut ids = Vec::new();
    store.for_each_index_entry(&filter, |entry| ids.push(entry.id.clone()));
    ids.iter().try_for_each(|id| store.edit_alert_tags(id, &edit))
}
