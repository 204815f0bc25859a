//! Holds on incidents, and the records that retention must therefore keep.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::Result;
use foldhash::HashSet;
use parsers::{Duration, Timestamp};
use serde::{Deserialize, Serialize};

use super::alert_index::{AlertIndex, AlertIndexEntry};
use super::{Document, Store, TriageStatus};
use crate::runtime::lock;

/// The history is protected from this long before an alert until this long after it.
const HISTORY_MARGIN: Duration = Duration::HOUR;

/// Keeps the alerts, captures and history of an incident until it is released. It is stored under `incident`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub incident: String,
    pub time: Timestamp,
    #[serde(rename = "who")]
    pub user: String,
    #[serde(rename = "why")]
    pub reason: String,
    /// Alerts that the incident had when it was held. If one moves to another incident, the hold covers that too.
    #[serde(rename = "alerts")]
    pub alert_ids: Vec<String>,
}

impl Document for Hold {
    const TABLE: &'static str = "holds";
}

/// A hold, with what it covers now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActiveHold {
    #[serde(flatten)]
    pub hold: Hold,
    /// The incidents that it covers.
    pub incidents: Vec<String>,
    pub alert_count: usize,
    /// The times of the history that it keeps.
    pub history: Option<RangeInclusive<Timestamp>>,
}

/// The size of what holds keep, as of the last eviction of each kind of record.
#[derive(Clone, Copy, Default)]
pub(super) struct HeldUsage {
    pub alert_bytes: u64,
    pub alert_count: u64,
    pub evidence_bytes: u64,
    /// By retention tier.
    pub tier_bytes: [u64; <super::RetentionTier as strum::EnumCount>::COUNT],
}

/// Returns the limit for a kind of record of which holds keep `held`. Half of its `quota` always remains for the others,
/// so that a hold cannot prevent new records from being kept.
pub(super) fn extend_quota(quota: u64, held: u64) -> u64 {
    quota.max(held + quota / 2)
}

/// Alerts, and the periods of history around them.
#[derive(Default)]
pub(super) struct ProtectedRecords {
    alert_ids: HashSet<Arc<str>>,
    /// Sorted and disjoint.
    periods: Vec<RangeInclusive<Timestamp>>,
}

impl ProtectedRecords {
    /// Protects the alerts of `index` that are in `incidents`, and the whole period of each incident.
    fn from_incidents(index: &AlertIndex, incidents: &HashSet<&str>) -> ProtectedRecords {
        let mut protected = ProtectedRecords::default();
        if incidents.is_empty() {
            return protected;
        }
        let mut periods = BTreeMap::<&str, RangeInclusive<Timestamp>>::new();
        for entry in index.by_time.values().filter(|entry| incidents.contains(&*entry.incident)) {
            protected.alert_ids.insert(entry.id.clone());
            let end = entry.last_seen + HISTORY_MARGIN;
            let period = periods.entry(&entry.incident).or_insert(entry.first_seen - HISTORY_MARGIN..=end);
            *period = *period.start()..=end.max(*period.end());
        }
        let mut periods = Vec::from_iter(periods.into_values());
        periods.sort_by_key(|period| *period.start());
        for period in periods {
            match protected.periods.last_mut() {
                Some(last) if period.start() <= last.end() => *last = *last.start()..=*period.end().max(last.end()),
                _ => protected.periods.push(period),
            }
        }
        protected
    }

    pub fn contains_alert(&self, id: &str) -> bool {
        self.alert_ids.contains(id)
    }

    /// Returns true if any time from `start` to `end`, inclusive, is protected.
    pub fn overlaps(&self, start: Timestamp, end: Timestamp) -> bool {
        let index = self.periods.partition_point(|period| *period.end() < start);
        self.periods.get(index).is_some_and(|period| *period.start() <= end)
    }
}

/// Returns true if the alert is open, or is a note that someone has acknowledged and not closed.
pub(super) fn is_under_evaluation(entry: &AlertIndexEntry) -> bool {
    entry.is_open() || (entry.triage_status == TriageStatus::Acknowledged && !entry.is_muted)
}

/// Returns the incidents that `hold` covers. A hub merges incidents, which changes their ids.
fn find_held_incidents(index: &mut AlertIndex, hold: &Hold) -> Vec<String> {
    let mut incidents =
        Vec::from_iter(hold.alert_ids.iter().filter_map(|id| Some(index.get_mut(id)?.incident.to_string())));
    incidents.push(hold.incident.clone());
    incidents.sort();
    incidents.dedup();
    incidents
}

impl Store {
    /// Adds or replaces the hold on `hold.incident`.
    pub fn put_hold(&self, hold: &Hold) -> Result<()> {
        // An eviction of alerts reads the holds under this lock.
        let _index = lock(&self.inner.alerts);
        self.put_document(&hold.incident, hold)
    }

    pub fn remove_hold(&self, incident: &str) -> Result<()> {
        self.remove_document::<Hold>(incident)?;
        *lock(&self.inner.held_usage) = HeldUsage::default();
        Ok(())
    }

    /// Returns the holds, sorted by incident.
    pub fn list_holds(&self) -> Result<Vec<ActiveHold>> {
        let activate_hold = |(_, hold): (String, Hold)| {
            let mut index = lock(&self.inner.alerts);
            let incidents = find_held_incidents(&mut index, &hold);
            let ProtectedRecords { alert_ids, periods } =
                ProtectedRecords::from_incidents(&index, &incidents.iter().map(String::as_str).collect());
            let history = periods.first().zip(periods.last()).map(|(first, last)| *first.start()..=*last.end());
            ActiveHold { hold, incidents, alert_count: alert_ids.len(), history }
        };
        Ok(self.list_documents("")?.into_iter().map(activate_hold).collect())
    }

    /// Returns the hold that covers `incident`, if there is one.
    pub fn find_hold(&self, incident: &str) -> Result<Option<Hold>> {
        let holds = self.list_documents::<Hold>("")?;
        let mut index = lock(&self.inner.alerts);
        let covers_incident = |hold: &Hold| find_held_incidents(&mut index, hold).iter().any(|held| held == incident);
        Ok(holds.into_iter().map(|(_, hold)| hold).find(covers_incident))
    }

    /// Protects the held incidents, and those with an alert that satisfies `is_protected`.
    pub(super) fn find_protected_records(
        &self,
        index: &mut AlertIndex,
        is_protected: Option<&dyn Fn(&AlertIndexEntry) -> bool>,
    ) -> Result<ProtectedRecords> {
        let holds = self.list_documents::<Hold>("")?;
        let held_incidents = Vec::from_iter(holds.iter().flat_map(|(_, hold)| find_held_incidents(index, hold)));
        let mut incidents = HashSet::from_iter(held_incidents.iter().map(String::as_str));
        if let Some(is_protected) = is_protected {
            incidents.extend(index.by_time.values().filter(|entry| is_protected(entry)).map(|entry| &*entry.incident));
        }
        Ok(ProtectedRecords::from_incidents(index, &incidents))
    }

    /// Returns what the quota must keep.
    pub(super) fn find_held_records(&self) -> Result<ProtectedRecords> {
        self.find_protected_records(&mut lock(&self.inner.alerts), None)
    }

    /// Returns what retention by age must keep.
    pub(super) fn find_held_or_open_records(&self) -> Result<ProtectedRecords> {
        self.find_protected_records(&mut lock(&self.inner.alerts), Some(&is_under_evaluation))
    }

    pub(super) fn get_held_usage(&self) -> HeldUsage {
        *lock(&self.inner.held_usage)
    }
}
