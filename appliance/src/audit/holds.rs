//! Places and releases the hold on an incident.

use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use detector::util::format::format_count;
use serde::{Deserialize, Serialize};

use crate::runtime::{lock, read_wall_clock};
use crate::store::{ActiveHold, AlertFilter, AuditEvent, Hold, Store};
use crate::triage::{TriageError, build_invalid_error, resolve_alert_id, validate_required_reason};

/// Every eviction reads all holds.
const MAX_HOLDS: usize = 200;

/// The most alerts by which a hold follows its incident through a merge.
const MAX_TRACKED_ALERTS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HoldAction {
    Hold,
    Release,
}

/// The body of `POST /api/v1/holds`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HoldRequest {
    pub action: HoldAction,
    /// The id of the incident, or of any of its alerts.
    pub incident: String,
    #[serde(default, rename = "why")]
    pub reason: String,
}

/// Returns the ids of the alerts of `incident`, oldest first.
fn list_incident_alerts(store: &Store, incident: &str) -> Vec<String> {
    let filter = AlertFilter { incident: Some(incident.into()), ..AlertFilter::default() };
    let mut ids = Vec::new();
    store.for_each_index_entry(&filter, |entry| ids.push(entry.id.to_string()));
    ids.reverse();
    ids
}

fn get_active_hold(store: &Store, incident: &str) -> Result<ActiveHold> {
    let active = store.list_holds()?.into_iter().find(|active| active.hold.incident == incident);
    active.with_context(|| format!("the hold on incident {incident} is not stored"))
}

/// Durably applies `request` under the name `user`, and returns the hold that it has placed or released. A
/// [`TriageError`] means that nothing was changed.
pub fn apply_hold_request(store: &Store, user: &str, request: HoldRequest) -> Result<ActiveHold> {
    static CHANGE_LOCK: Mutex<()> = Mutex::new(());
    let _guard = lock(&CHANGE_LOCK);
    let reason = request.reason.trim();
    validate_required_reason(reason)?;
    let id = resolve_alert_id(store, &request.incident)?;
    let mut incident = id.clone();
    let mut alert_ids = list_incident_alerts(store, &incident);
    if let Some(entry) = store.get_index_entry(&id).filter(|_| alert_ids.is_empty()) {
        incident = entry.incident.to_string();
        alert_ids = list_incident_alerts(store, &incident);
    }
    store.check_audit_journal()?;
    let record_change = |incident: &str, description| {
        let event =
            AuditEvent::Hold { user: user.into(), reason: reason.into(), description, incident: incident.into() };
        store.record_audit_event(&event);
    };
    let active = match (request.action, store.find_hold(&incident)?) {
        (HoldAction::Hold, Some(hold)) => {
            bail!(TriageError::Conflict(format!("{} has held incident {incident} since {}", hold.user, hold.time)))
        }
        (HoldAction::Hold, None) => {
            ensure!(!alert_ids.is_empty(), TriageError::NotFound(format!("incident or alert {id}")));
            let message = format!("the limit of {MAX_HOLDS} holds is reached; release one");
            ensure!(store.list_documents::<Hold>("")?.len() < MAX_HOLDS, build_invalid_error(message));
            let count_text = format_count(alert_ids.len(), "alert");
            record_change(&incident, format!("Held incident {incident}, with {count_text}"));
            alert_ids.truncate(MAX_TRACKED_ALERTS);
            let hold = Hold { incident, time: read_wall_clock(), user: user.into(), reason: reason.into(), alert_ids };
            store.put_hold(&hold)?;
            get_active_hold(store, &hold.incident)?
        }
        (HoldAction::Release, None) => bail!(TriageError::NotFound(format!("hold on incident {incident}"))),
        (HoldAction::Release, Some(Hold { incident, .. })) => {
            let active = get_active_hold(store, &incident)?;
            record_change(&incident, format!("Released the hold on incident {incident}"));
            store.remove_hold(&incident)?;
            active
        }
    };
    store.sync()?;
    Ok(active)
}
