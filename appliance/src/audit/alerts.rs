//! The alerts of a report, with the decisions on them. The journal supplies those that retention has removed.

use std::collections::BTreeMap;

use anyhow::Result;
use detector::alert::{AlertKind, Severity};
use foldhash::HashMap;
use parsers::{Duration, Timestamp};
use serde::{Deserialize, Serialize};

use super::ReportRequest;
use crate::store::{AlertFilter, AlertState, AuditedAlert, Store, TriageStatus};
use crate::triage::{Decision, TriageAction, TriageState, list_triage_states};

/// A paging alert.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReportedAlert {
    #[serde(flatten)]
    pub alert: AuditedAlert,
    #[serde(flatten)]
    pub state: TriageState,
    /// False if retention has removed it.
    #[serde(rename = "stored")]
    pub is_stored: bool,
    /// True if the store has its packets.
    #[serde(rename = "capture")]
    pub has_capture: bool,
    /// The user who made the first decision on it.
    pub decided_by: Option<String>,
    /// From `first_seen`, or for a replay from when it was stored.
    pub seconds_to_decision: Option<f64>,
    pub seconds_to_close: Option<f64>,
}

/// The distribution of a delay, in seconds. The quantiles are nearest ranks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DelayStats {
    pub count: usize,
    pub median: f64,
    pub p90: f64,
    pub max: f64,
}

impl DelayStats {
    fn from_seconds(delays: impl Iterator<Item = f64>) -> Option<DelayStats> {
        let mut delays = Vec::from_iter(delays);
        delays.sort_by(f64::total_cmp);
        let max = *delays.last()?;
        let get_percentile = |percent: usize| delays[(delays.len() * percent).div_ceil(100) - 1];
        Some(DelayStats { count: delays.len(), median: get_percentile(50), p90: get_percentile(90), max })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AlertSummary {
    /// All alerts of the period, notes included.
    pub by_severity: BTreeMap<Severity, usize>,
    pub by_kind: BTreeMap<AlertKind, usize>,
    /// The paging alerts of the period, oldest first.
    pub pages: Vec<ReportedAlert>,
    /// The paging alerts up to the end of the period, however old, that are neither closed nor muted by now.
    #[serde(rename = "open")]
    pub open_pages: Vec<ReportedAlert>,
    /// Over those of `pages` that have a decision, and those that are closed.
    pub time_to_decision: Option<DelayStats>,
    pub time_to_close: Option<DelayStats>,
}

/// Returns true if `action` says what an operator has concluded about its alerts.
fn is_evaluation(action: &TriageAction) -> bool {
    use TriageAction::*;
    matches!(action, Acknowledge { .. } | Close { .. } | Reopen { .. } | Accept { .. } | Mute { .. } | Profile(_))
}

/// Returns the state in which `decisions`, oldest first, leave an alert.
fn derive_state(decisions: &[&Decision]) -> TriageState {
    decisions.iter().fold(TriageState::default(), |state, decision| match decision.action {
        TriageAction::Close { verdict, .. } => TriageState { status: TriageStatus::Closed, verdict: Some(verdict) },
        TriageAction::Accept { .. } => TriageState { status: TriageStatus::Closed, ..state },
        TriageAction::Reopen { .. } => TriageState::default(),
        _ => TriageState { status: state.status.max(TriageStatus::Acknowledged), ..state },
    })
}

/// Collects the journal's records of alerts.
#[derive(Default)]
pub(super) struct AlertRecords {
    /// The latest record of each alert of the period that the store no longer has.
    removed: HashMap<String, AuditedAlert>,
    /// When each replayed paging alert was first stored.
    replay_times: HashMap<String, Timestamp>,
}

impl AlertRecords {
    pub fn add_alert(&mut self, store: &Store, request: &ReportRequest, time: Timestamp, alert: AuditedAlert) {
        if alert.is_replay && alert.severity.is_paging() {
            let first_time = self.replay_times.entry(alert.id.clone()).or_insert(time);
            *first_time = time.min(*first_time);
        }
        if request.period.overlaps(alert.first_seen, alert.last_seen)
            && request.includes_alert(&alert.id)
            && store.get_index_entry(&alert.id).is_none()
            && self.removed.get(&alert.id).is_none_or(|known| known.revision <= alert.revision)
        {
            self.removed.insert(alert.id.clone(), alert);
        }
    }

    /// `decisions` are those on `alert`, oldest first. `state` is `None` if it is not stored.
    fn report_alert(
        &self,
        store: &Store,
        alert: AuditedAlert,
        state: Option<TriageState>,
        decisions: &[&Decision],
    ) -> ReportedAlert {
        let start = if alert.is_replay { self.replay_times.get(&alert.id).copied() } else { Some(alert.first_seen) };
        let get_delay = |decision: &&Decision| Some((decision.time - start?).max(Duration::ZERO).as_secs_f64());
        let is_stored = state.is_some();
        let state = state.unwrap_or_else(|| derive_state(decisions));
        let closing = decisions
            .iter()
            .rfind(|decision| matches!(decision.action, TriageAction::Close { .. } | TriageAction::Accept { .. }));
        ReportedAlert {
            state,
            is_stored,
            has_capture: store.has_evidence_file(&alert.id),
            decided_by: decisions.first().map(|decision| decision.user.clone()),
            seconds_to_decision: decisions.first().and_then(get_delay),
            seconds_to_close: closing.filter(|_| state.status == TriageStatus::Closed).and_then(get_delay),
            alert,
        }
    }

    /// `decisions` are those of all time, oldest first.
    pub fn summarize_alerts(
        mut self,
        store: &Store,
        request: &ReportRequest,
        decisions: &[Decision],
    ) -> Result<AlertSummary> {
        let mut decisions_by_alert = HashMap::<&str, Vec<&Decision>>::default();
        for decision in decisions.iter().filter(|decision| is_evaluation(&decision.action)) {
            decision
                .action
                .get_alert_ids()
                .iter()
                .for_each(|id| decisions_by_alert.entry(id).or_default().push(decision));
        }
        let get_decisions = |id: &str| decisions_by_alert.get(id).map_or_default(Vec::as_slice);
        let mut summary = AlertSummary::default();
        let mut count_alert = |severity, kind| {
            *summary.by_severity.entry(severity).or_default() += 1;
            *summary.by_kind.entry(kind).or_default() += 1;
        };
        // For each stored page of the report, whether it is open.
        let mut open_flags = BTreeMap::new();
        let filter = AlertFilter { sensor: request.sensor.clone(), ..AlertFilter::default() };
        store.for_each_index_entry(&filter, |entry| {
            let is_in_period = request.period.overlaps(entry.first_seen, entry.last_seen);
            let is_open =
                entry.is_in_state(AlertState::Actionable) && request.period.to.is_none_or(|to| entry.first_seen <= to);
            if is_in_period {
                count_alert(entry.severity, entry.kind);
            }
            if is_open || (is_in_period && entry.severity.is_paging()) {
                open_flags.insert(entry.id.clone(), is_open);
            }
            // The journal has an alert just before the store does.
            self.removed.remove(&*entry.id);
        });
        for alert in std::mem::take(&mut self.removed).into_values() {
            count_alert(alert.severity, alert.kind);
            let decisions = get_decisions(&alert.id);
            summary.pages.extend(alert.severity.is_paging().then(|| self.report_alert(store, alert, None, decisions)));
        }
        let states = list_triage_states(store)?;
        for (id, is_open) in open_flags {
            let Some(stored) = store.get_alert(&id)? else { continue };
            let state = states.get(&*id).copied().unwrap_or_default();
            let page = self.report_alert(store, (&stored).into(), Some(state), get_decisions(&id));
            summary.open_pages.extend(is_open.then(|| page.clone()));
            summary.pages.extend(request.period.overlaps(page.alert.first_seen, page.alert.last_seen).then_some(page));
        }
        for pages in [&mut summary.pages, &mut summary.open_pages] {
            pages.sort_unstable_by(|left, right| {
                (left.alert.first_seen, &left.alert.id).cmp(&(right.alert.first_seen, &right.alert.id))
            });
        }
        summary.time_to_decision =
            DelayStats::from_seconds(summary.pages.iter().filter_map(|page| page.seconds_to_decision));
        summary.time_to_close = DelayStats::from_seconds(summary.pages.iter().filter_map(|page| page.seconds_to_close));
        Ok(summary)
    }
}
