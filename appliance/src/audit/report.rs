//! The report of a period, from the audit journal and the store. Its serde names are the documented JSON keys.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use parsers::Timestamp;
use serde::{Deserialize, Serialize};

use super::alerts::{AlertRecords, AlertSummary};
use super::coverage::{CoverageWindow, OutageRecords, SensorCoverage};
use super::status_recorder::CoverageState;
use crate::runtime::{Health, lock, read_wall_clock};
use crate::store::{ActiveHold, AlertKey, AuditAnchor, AuditEntry, AuditEvent, AuditVerification, Store, TimeRange};
use crate::triage::{Decision, TriageError, build_invalid_error, list_decisions};

const REPORT_SCHEMA: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReportRequest {
    pub period: TimeRange,
    /// Limits a hub's report to one sensor.
    pub sensor: Option<String>,
    /// The journal is also verified against these.
    pub anchors: Vec<AuditAnchor>,
}

impl ReportRequest {
    /// A record of no sensor, such as a login at the hub, is in every report.
    fn includes_sensor(&self, sensor: Option<&str>) -> bool {
        self.sensor.is_none() || sensor.is_none() || self.sensor.as_deref() == sensor
    }

    pub(super) fn includes_alert(&self, id: &str) -> bool {
        self.includes_sensor(AlertKey::parse(id).sensor)
    }

    fn includes_decision(&self, decision: &Decision) -> bool {
        let ids = decision.action.get_alert_ids();
        self.period.overlaps(decision.time, decision.time)
            && self.includes_sensor(decision.origin.as_deref())
            && (ids.is_empty() || ids.iter().any(|id| self.includes_alert(id)))
    }
}

/// The journal's entries of the period, oldest first, other than alerts, decisions and outages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReportedEvents {
    pub profile_changes: Vec<AuditEntry>,
    pub account_changes: Vec<AuditEntry>,
    pub logins: Vec<AuditEntry>,
    /// Starts and stops, and changes of the mode, of the profile's hash and of the fleet.
    pub status_changes: Vec<AuditEntry>,
    pub commands: Vec<AuditEntry>,
    /// Holds, backups, and what retention has removed.
    pub retention: Vec<AuditEntry>,
    /// The last anchor of each of a hub's sensors, and every one that contradicts an earlier one.
    pub sensor_anchors: Vec<AuditEntry>,
}

impl ReportedEvents {
    fn add_entry(&mut self, entry: AuditEntry, request: &ReportRequest) {
        use AuditEvent::*;
        let (list, sensor) = match &entry.event {
            Alert(_) | Decision { .. } | Outage { .. } => return,
            Profile { .. } => (&mut self.profile_changes, None),
            Account { .. } => (&mut self.account_changes, None),
            Login { .. } | Logout { .. } | FailedLogin { .. } => (&mut self.logins, None),
            Omitted { event_type, .. } if event_type == "failed-login" => (&mut self.logins, None),
            Omitted { event_type, .. } if event_type == "rejected-command" => (&mut self.commands, None),
            Status { sensor, .. } => (&mut self.status_changes, sensor.as_deref()),
            Fleet { sensor, .. } => (&mut self.status_changes, Some(sensor.as_str())),
            Command { sensor, .. } | RejectedCommand { sensor, .. } => (&mut self.commands, sensor.as_deref()),
            Hold { .. } | Backup { .. } | Removal { .. } | Pruning(_) | Omitted { .. } => (&mut self.retention, None),
            Anchor { sensor, .. } => (&mut self.sensor_anchors, Some(sensor.as_str())),
        };
        if request.includes_sensor(sensor) && request.period.overlaps(entry.time, entry.time) {
            list.push(entry);
        }
    }

    /// Restores the original order of the records that pruning has copied, and drops the superseded anchors.
    fn sort_entries(&mut self) {
        let ReportedEvents {
            profile_changes,
            account_changes,
            logins,
            status_changes,
            commands,
            retention,
            sensor_anchors,
        } = self;
        for list in [profile_changes, account_changes, logins, status_changes, commands, retention, sensor_anchors] {
            list.sort_by_key(|entry| entry.sequence);
            list.dedup();
        }
        let mut last_sequences = BTreeMap::new();
        for entry in &self.sensor_anchors {
            if let AuditEvent::Anchor { sensor, .. } = &entry.event {
                last_sequences.insert(sensor.clone(), entry.sequence);
            }
        }
        self.sensor_anchors.retain(|entry| match &entry.event {
            AuditEvent::Anchor { sensor, contradicts: None, .. } => last_sequences[sensor] == entry.sequence,
            _ => true,
        });
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditReport {
    pub schema: u32,
    pub version: String,
    /// Of the sensor or the hub. `None` if neither has run on the store.
    pub name: Option<String>,
    #[serde(rename = "hub")]
    pub is_hub: bool,
    pub sensor: Option<String>,
    pub from: Timestamp,
    pub to: Timestamp,
    #[serde(rename = "generated")]
    pub generation_time: Timestamp,
    pub journal: AuditVerification,
    /// When the journal's earliest event was recorded. It has none from before that.
    pub journal_start: Option<Timestamp>,
    pub coverage: Vec<SensorCoverage>,
    pub alerts: AlertSummary,
    /// Oldest first.
    pub decisions: Vec<Decision>,
    #[serde(flatten)]
    pub events: ReportedEvents,
    /// Those in force when the report was generated.
    pub holds: Vec<ActiveHold>,
}

/// Builds the report of `request.period`, which defaults to the time from the earliest record until now. `process` is
/// the sensor or the hub that is running on `store`, if any.
pub fn build_report(store: &Store, process: Option<&Health>, request: &ReportRequest) -> Result<AuditReport> {
    // One report is built at a time, which bounds the memory and the CPU time that a running process loses to them.
    static BUILD_LOCK: Mutex<()> = Mutex::new(());
    let _guard = lock(&BUILD_LOCK);
    ensure!(request.sensor.is_none() || store.is_hub(), build_invalid_error("only a hub's report can name a sensor"));
    let now = read_wall_clock();
    let state = store.get_document::<CoverageState>("")?;
    let mut decisions = BTreeMap::new();
    // The journal's copy of a decision is inserted later, so it prevails.
    let mut add_decision =
        |decision: Decision| drop(decisions.insert((decision.time, decision.origin.clone()), decision));
    list_decisions(store, 0, usize::MAX)?.into_iter().for_each(&mut add_decision);
    let mut events = ReportedEvents::default();
    let mut outages = OutageRecords::default();
    let mut alerts = AlertRecords::default();
    let mut journal_start = None;
    let journal = store.read_audit_journal(&request.anchors, |record| {
        let Some(entry) = record.to_entry() else { return Ok(()) };
        journal_start = Some(entry.time.min(journal_start.unwrap_or(entry.time)));
        outages.add_entry(&entry, request.period);
        match entry.event {
            AuditEvent::Alert(alert) => alerts.add_alert(store, request, entry.time, alert),
            AuditEvent::Decision { decision } => {
                serde_json::from_value(decision).into_iter().for_each(&mut add_decision)
            }
            _ => events.add_entry(entry, request),
        }
        Ok(())
    })?;
    events.sort_entries();
    let mut decisions = Vec::from_iter(decisions.into_values());
    let alerts = alerts.summarize_alerts(store, request, &decisions)?;
    decisions.retain(|decision| request.includes_decision(decision));

    let to = request.period.to.unwrap_or(now);
    let [_, traffic_bounds] = store.find_history_bounds()?;
    let earliest_times = [
        state.as_ref().map(|state| state.since),
        traffic_bounds
            .map(|bounds| *bounds.start())
            .filter(|start| state.as_ref().is_none_or(|state| *start + parsers::Duration::MINUTE < state.since)),
        alerts.pages.first().map(|page| page.alert.first_seen),
    ];
    let from = request.period.from.unwrap_or_else(|| earliest_times.into_iter().flatten().fold(to, Timestamp::min));
    ensure!(from <= to, build_invalid_error(format!("the period starts at {from}, which is after its end at {to}")));
    let window = CoverageWindow { start: from, end: to.min(now) };
    let name = state.as_ref().map(|state| state.name.clone());
    let mut coverage = outages.compute_coverage(store, window, state, process.is_some(), journal.pruning.as_ref())?;
    if let Some(sensor) = &request.sensor {
        coverage.retain(|coverage| coverage.sensor == *sensor);
        let is_known = !coverage.is_empty() || !alerts.by_severity.is_empty();
        ensure!(is_known, TriageError::NotFound(format!("record of a sensor named {sensor} in that period")));
    }
    let mut holds = store.list_holds()?;
    holds.retain(|active| active.hold.alert_ids.iter().any(|id| request.includes_alert(id)));
    Ok(AuditReport {
        schema: REPORT_SCHEMA,
        version: env!("CARGO_PKG_VERSION").into(),
        name,
        is_hub: store.is_hub(),
        sensor: request.sensor.clone(),
        from,
        to,
        generation_time: now,
        journal,
        journal_start,
        coverage,
        alerts,
        decisions,
        events,
        holds,
    })
}
