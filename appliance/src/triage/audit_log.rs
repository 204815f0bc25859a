//! The append-only log of triage decisions. Its entries outlive their alerts.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use foldhash::HashMap;
use parsers::Timestamp;
use serde::{Deserialize, Serialize};

use super::{TriageAction, Verdict};
use crate::store::{AlertFilter, AlertIndexEntry, AuditEvent, Document, FleetTriage, Store, TriageStatus};

/// One entry of the audit log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    /// Also the id of the suppression rule that the decision created, if any.
    pub id: String,
    pub time: Timestamp,
    #[serde(rename = "who")]
    pub user: String,
    #[serde(rename = "why")]
    pub reason: String,
    /// A human-readable description of the action.
    #[serde(rename = "what")]
    pub description: String,
    /// The revision of each alert at the time of the decision, by alert id. Empty in a record of format version 1.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub revisions: BTreeMap<String, u32>,
    /// At a hub, the sensor that has published the decision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// The id of the hub's command that a sensor has executed with this decision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(flatten)]
    pub action: TriageAction,
}

impl Decision {
    /// Creates a decision without `revisions`, whose id is derived from `time`.
    pub(super) fn new(
        time: Timestamp,
        user: &str,
        reason: &str,
        description: String,
        action: TriageAction,
    ) -> Decision {
        Decision {
            id: format!("{:x}", time.0),
            time,
            user: user.into(),
            reason: reason.into(),
            description,
            revisions: BTreeMap::new(),
            origin: None,
            command: None,
            action,
        }
    }
}

impl Document for Decision {
    const TABLE: &'static str = "decisions";
}

/// The key of a [`Decision`], stored under `ALERT_ID/KEY` as an index by alert.
#[derive(Serialize, Deserialize)]
struct DecisionReference(String);

impl Document for DecisionReference {
    const TABLE: &'static str = "decided";
}

/// The timestamp is inverted, so that the newest decision sorts first.
pub(super) fn format_decision_key(decision: &Decision) -> String {
    let suffix = decision.origin.as_ref().map_or_default(|sensor| format!("@{sensor}"));
    format!("{:016x}{suffix}", i64::MAX - decision.time.0)
}

pub(super) fn remove_decision(store: &Store, key: &str) -> Result<()> {
    for alert_id in store.get_document::<Decision>(key)?.iter().flat_map(|decision| decision.revisions.keys()) {
        store.remove_document::<DecisionReference>(&format!("{alert_id}/{key}"))?;
    }
    store.remove_document::<Decision>(key)
}

pub(super) fn record_decision(store: &Store, decision: &Decision) -> Result<()> {
    store.record_audit_event(&AuditEvent::Decision { decision: serde_json::to_value(decision)? });
    let key = format_decision_key(decision);
    store.put_document(&key, decision)?;
    for alert_id in decision.revisions.keys() {
        store.put_document(&format!("{alert_id}/{key}"), &DecisionReference(key.clone()))?;
    }
    Ok(())
}

/// Returns up to `limit` decisions, newest first, after skipping `skip` of them.
pub fn list_decisions(store: &Store, skip: usize, limit: usize) -> Result<Vec<Decision>> {
    store.list_document_range(skip, limit)
}

/// Returns the decisions on one alert, newest first.
pub fn list_alert_decisions(store: &Store, alert_id: &str) -> Result<Vec<Decision>> {
    let references = store.list_documents(&format!("{alert_id}/"))?;
    references.iter().filter_map(|(_, DecisionReference(key))| store.get_document(key).transpose()).collect()
}

/// The triage status and verdict of an alert.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TriageState {
    #[serde(rename = "standing")]
    pub status: TriageStatus,
    /// Set only while the alert is closed. An alert that was closed by an acceptance has none.
    pub verdict: Option<Verdict>,
}

/// Triage states by alert id. An alert that is absent is new.
pub type TriageStates = BTreeMap<String, TriageState>;

impl fmt::Display for TriageState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.status)?;
        self.verdict.map_or(Ok(()), |verdict| write!(f, " as {verdict}"))
    }
}

/// A verdict, and the user who recorded it.
pub(super) struct RecordedVerdict {
    pub verdict: Verdict,
    pub user: String,
}

/// Returns the verdict of the latest `close` action on the alert, unless it has been reopened or has escalated since.
pub(super) fn find_verdict(store: &Store, alert_id: &str) -> Result<Option<RecordedVerdict>> {
    let Some(entry) = store.get_index_entry(alert_id).filter(|entry| entry.triage_status == TriageStatus::Closed)
    else {
        return Ok(None);
    };
    if entry.get_sensor().is_some() {
        // A hub's log also has decisions that the sensor has refused, and is ordered by several clocks.
        return Ok(store.get_document(alert_id)?.and_then(|triage| find_fleet_verdict(&entry, &triage)));
    }
    Ok(find_current_verdict(&entry, &list_alert_decisions(store, alert_id)?))
}

fn find_fleet_verdict(alert: &AlertIndexEntry, triage: &FleetTriage) -> Option<RecordedVerdict> {
    let state = triage.find_state(alert.escalation_revision)?;
    Some(RecordedVerdict { verdict: state.verdict?, user: state.user.clone().unwrap_or_default() })
}

/// Like [`find_verdict`], for a closed `alert` with its `decisions`, newest first.
fn find_current_verdict<'a>(
    alert: &AlertIndexEntry,
    decisions: impl IntoIterator<Item = &'a Decision>,
) -> Option<RecordedVerdict> {
    let is_current = |decision: &&Decision| {
        let is_outdated = decision.revisions.get(&*alert.id).is_some_and(|seen| *seen < alert.escalation_revision);
        !is_outdated && !matches!(decision.action, TriageAction::Reopen { .. })
    };
    decisions.into_iter().take_while(is_current).find_map(|decision| match decision.action {
        TriageAction::Close { verdict, .. } => Some(RecordedVerdict { verdict, user: decision.user.clone() }),
        _ => None,
    })
}

/// An alert that is not stored counts as new.
pub(super) fn get_triage_status(store: &Store, alert_id: &str) -> TriageStatus {
    store.get_index_entry(alert_id).map_or_default(|entry| entry.triage_status)
}

pub fn get_triage_state(store: &Store, alert_id: &str) -> Result<TriageState> {
    let status = get_triage_status(store, alert_id);
    Ok(TriageState { status, verdict: find_verdict(store, alert_id)?.map(|recorded| recorded.verdict) })
}

/// Returns the state of every alert that is acknowledged or closed.
pub fn list_triage_states(store: &Store) -> Result<TriageStates> {
    // The log is read once, because a lookup for each alert would decode a decision on 200 alerts 200 times.
    let decisions = if store.is_hub() { Vec::new() } else { list_decisions(store, 0, usize::MAX)? };
    let fleet_triage = HashMap::from_iter(store.list_documents::<FleetTriage>("")?);
    let mut decisions_by_alert = HashMap::<&str, Vec<&Decision>>::default();
    for decision in &decisions {
        for alert_id in decision.action.get_alert_ids() {
            decisions_by_alert.entry(alert_id).or_default().push(decision);
        }
    }
    let mut states = TriageStates::new();
    store.for_each_index_entry(&AlertFilter::default(), |alert| {
        let status = alert.triage_status;
        if status != TriageStatus::New {
            let decisions = decisions_by_alert.remove(&*alert.id).filter(|_| status == TriageStatus::Closed);
            let recorded = match fleet_triage.get(&*alert.id) {
                Some(triage) => find_fleet_verdict(alert, triage),
                None => find_current_verdict(alert, decisions.unwrap_or_default()),
            };
            let verdict = recorded.map(|recorded| recorded.verdict);
            states.insert(alert.id.to_string(), TriageState { status, verdict });
        }
    });
    Ok(states)
}
