//! Applies a hub's decision at a sensor, where an operator may have decided otherwise in the meantime.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};

use super::{Command, CommandResult};
use crate::runtime::{Health, read_wall_clock};
use crate::store::{Store, TriageStatus};
use crate::triage::{
    Decision, FeedCursor, TriageAction, TriageError, TriageRequest, apply_commanded_request, build_invalid_error,
    get_triage_state, iter_feed, plan_changes, read_named_alerts,
};

impl Command {
    /// Returns the name under which the sensor records the command.
    pub(super) fn format_author(&self) -> String {
        format!("{} (hub)", self.user)
    }
}

/// Returns the sensor's own closures and reopenings after `seen`, oldest first.
fn list_unseen_decisions(store: &Store, seen: Option<&FeedCursor>) -> Result<Vec<Decision>> {
    let mut decisions: Vec<Decision> = iter_feed(store, seen)?.map(|entry| Ok(entry?.1)).collect::<Result<_>>()?;
    decisions.retain(|decision| {
        decision.command.is_none()
            && matches!(decision.action, TriageAction::Close { .. } | TriageAction::Reopen { .. })
    });
    Ok(decisions)
}

/// Fails with a [`TriageError`] if `action`, which names only the alert `id`, must not be applied.
fn check_action(store: &Store, action: &TriageAction, id: &str, revision: u32, unseen: &[Decision]) -> Result<()> {
    let alerts = read_named_alerts(store, action, &[(id.to_owned(), revision)].into())?;
    let state = get_triage_state(store, id)?;
    let is_compatible = match action {
        TriageAction::Acknowledge { .. } => true,
        TriageAction::Close { verdict, .. } => state.verdict == Some(*verdict),
        TriageAction::Reopen { .. } => state.status == TriageStatus::New,
        _ => false,
    };
    if !is_compatible && let Some(other) = unseen.iter().rfind(|other| other.revisions.contains_key(id)) {
        bail!(TriageError::Conflict(format!(
            "{} decided on alert {id} at the sensor first, and it is {state}",
            other.user
        )));
    }
    plan_changes(store, action, alerts, read_wall_clock()).map(drop)
}

/// Applies `action` to each of its alerts for which it is still valid. The other arguments are the fields of
/// [`super::CommandBody::Decide`]. A [`TriageError`] means that nothing was changed.
pub(super) fn apply_remote_decision(
    store: &Store,
    health: &Health,
    command: &Command,
    action: &TriageAction,
    seen_revisions: &BTreeMap<String, u32>,
    seen: Option<&FeedCursor>,
) -> Result<CommandResult> {
    let is_local_action = matches!(action, TriageAction::Profile(_) | TriageAction::Remote { .. });
    ensure!(!is_local_action, build_invalid_error("a hub cannot send this action"));
    let unseen = list_unseen_decisions(store, seen)?;
    let mut revisions = BTreeMap::new();
    let mut refusals = Vec::new();
    for id in action.get_alert_ids() {
        // The hub is ahead if the sensor has crashed between sending a revision and storing it.
        let latest = store.get_index_entry(id).map_or(0, |entry| entry.revision);
        let revision = seen_revisions.get(id).map_or(latest, |seen| latest.min(*seen));
        match check_action(store, &action.with_alerts(vec![id.clone()]), id, revision, &unseen) {
            Ok(()) => drop(revisions.insert(id.clone(), revision)),
            Err(error) if error.is::<TriageError>() => refusals.push(error.to_string()),
            Err(error) => return Err(error),
        }
    }
    let refusal_text = refusals.join("; ");
    if revisions.is_empty() && !refusals.is_empty() {
        return Ok(CommandResult::Refused { message: refusal_text });
    }
    let action = action.with_alerts(revisions.keys().cloned().collect());
    let request = TriageRequest { reason: command.reason.clone(), revisions, action };
    let message =
        apply_commanded_request(store, Some(health), &command.format_author(), request, Some(&command.id))?.description;
    Ok(if refusals.is_empty() {
        CommandResult::Done { message }
    } else {
        CommandResult::Partial { message: format!("{message}, and refused {}: {refusal_text}", refusals.len()) }
    })
}
