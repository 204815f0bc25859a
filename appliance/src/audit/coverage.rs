//! The blind periods of a report. A time counts as covered only if a record supports that.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use parsers::{Duration, Timestamp};
use serde::{Deserialize, Serialize};

use super::status_recorder::{CoverageState, OpenOutage, describe_downtime};
use crate::store::{AuditEntry, AuditEvent, JournalPruning, SensorOutage, Store, TimeRange};

/// Further causes of one blind period are not listed.
const MAX_CAUSES: usize = 5;

const NO_RECORD_CAUSE: &str = "there is no record of monitoring";
const UNMONITORED_CAUSE: &str = "the hub had no status of the sensor";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlindPeriod {
    pub start: Timestamp,
    pub end: Timestamp,
    /// Of the overlapping outages that it consists of.
    pub causes: Vec<String>,
}

impl BlindPeriod {
    fn new(start: Timestamp, end: Timestamp, cause: impl Into<String>) -> BlindPeriod {
        BlindPeriod { start, end, causes: vec![cause.into()] }
    }
}

/// The coverage of one sensor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SensorCoverage {
    pub sensor: String,
    pub covered_seconds: f64,
    pub blind_seconds: f64,
    /// The part of `covered_seconds` that only traffic counts support, which a replay stores too.
    pub inferred_seconds: f64,
    /// Sorted and disjoint.
    #[serde(rename = "blind")]
    pub blind_periods: Vec<BlindPeriod>,
}

/// The time for which coverage is computed.
#[derive(Clone, Copy)]
pub(super) struct CoverageWindow {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl CoverageWindow {
    /// Clips `outages` to the window, and merges those that overlap.
    fn merge_outages(self, mut outages: Vec<BlindPeriod>) -> Vec<BlindPeriod> {
        outages.sort_by_key(|outage| outage.start);
        let mut merged = Vec::<BlindPeriod>::new();
        for outage in outages {
            let outage = BlindPeriod { start: outage.start.max(self.start), end: outage.end.min(self.end), ..outage };
            match merged.last_mut() {
                _ if outage.start >= outage.end => {}
                Some(last) if outage.start <= last.end => {
                    last.end = last.end.max(outage.end);
                    for cause in outage.causes {
                        if last.causes.len() < MAX_CAUSES && !last.causes.contains(&cause) {
                            last.causes.push(cause);
                        }
                    }
                }
                _ => merged.push(outage),
            }
        }
        merged
    }

    /// `recorded_since` is the time from which the journal has every outage.
    fn summarize_outages(self, sensor: &str, outages: Vec<BlindPeriod>, recorded_since: Timestamp) -> SensorCoverage {
        let blind_periods = self.merge_outages(outages);
        let sum_blind_time = |end: Timestamp| -> Duration {
            blind_periods.iter().map(|period| (period.end.min(end) - period.start).max(Duration::ZERO)).sum()
        };
        let sum_covered_time = |end: Timestamp| (end - self.start).max(Duration::ZERO) - sum_blind_time(end);
        SensorCoverage {
            sensor: sensor.into(),
            covered_seconds: sum_covered_time(self.end).as_secs_f64(),
            blind_seconds: sum_blind_time(self.end).as_secs_f64(),
            inferred_seconds: sum_covered_time(self.end.min(recorded_since)).as_secs_f64(),
            blind_periods,
        }
    }

    /// Returns the times before `end` that are in no minute with a packet.
    fn find_traffic_gaps(self, store: &Store, end: Timestamp) -> Result<Vec<BlindPeriod>> {
        let mut gaps = Vec::new();
        let mut covered_until = self.start;
        store.for_each_traffic_count(
            TimeRange { from: Some(self.start - Duration::MINUTE), to: Some(end) },
            |count| {
                if count.packets > 0 {
                    gaps.extend(
                        (count.start > covered_until)
                            .then(|| BlindPeriod::new(covered_until, count.start, NO_RECORD_CAUSE)),
                    );
                    covered_until = covered_until.max(count.start + Duration::MINUTE);
                }
                Ok(())
            },
        )?;
        gaps.push(BlindPeriod::new(covered_until, end, NO_RECORD_CAUSE));
        Ok(gaps)
    }

    /// Returns the times at which a hub did not monitor a sensor. `changes` says when it began (true) or ceased to.
    fn find_unmonitored_periods(self, changes: BTreeMap<Timestamp, bool>, is_monitored_now: bool) -> Vec<BlindPeriod> {
        let was_monitored = changes.values().next().map_or(is_monitored_now, |is_monitored| !is_monitored);
        let mut unmonitored_since = (!was_monitored).then_some(self.start);
        let mut periods = Vec::new();
        for (time, is_monitored) in changes.into_iter().chain([(self.end, true)]) {
            let start = std::mem::replace(&mut unmonitored_since, (!is_monitored).then_some(time));
            periods.extend(start.map(|start| BlindPeriod::new(start, time, UNMONITORED_CAUSE)));
        }
        periods
    }
}

/// Collects the journal's records of outages.
#[derive(Default)]
pub(super) struct OutageRecords {
    /// By the name of a hub's sensor, and under `None` those of the process itself.
    outages: BTreeMap<Option<String>, Vec<BlindPeriod>>,
    /// By sensor, when the hub began (true) or ceased to monitor it.
    fleet_changes: BTreeMap<String, BTreeMap<Timestamp, bool>>,
}

impl OutageRecords {
    pub fn add_entry(&mut self, entry: &AuditEntry, period: TimeRange) {
        match &entry.event {
            AuditEvent::Outage { sensor, start, end, cause } if period.overlaps(*start, *end) => {
                self.outages.entry(sensor.clone()).or_default().push(BlindPeriod::new(*start, *end, cause));
            }
            AuditEvent::Fleet { sensor, is_monitored } => {
                self.fleet_changes.entry(sensor.clone()).or_default().insert(entry.time, *is_monitored);
            }
            _ => {}
        }
    }

    /// Returns the coverage of a sensor's store, or that of each sensor in a hub's. `state` must have been read before
    /// the journal. `is_running` is true if the sensor or the hub has the store open.
    pub fn compute_coverage(
        mut self,
        store: &Store,
        window: CoverageWindow,
        state: Option<CoverageState>,
        is_running: bool,
        pruning: Option<&JournalPruning>,
    ) -> Result<Vec<SensorCoverage>> {
        let removal_times = ["outage", "fleet"].map(|name| pruning?.removed_until.get(name).copied());
        let since = state.as_ref().map_or(window.end, |state| state.since);
        let since = removal_times.into_iter().flatten().fold(since, Timestamp::max);
        let mut own_outages = self.outages.remove(&None).unwrap_or_default();
        if let Some(state) = &state {
            let running_until = if is_running { window.end } else { state.heartbeat };
            let open_outage = state.outage.clone();
            own_outages
                .extend(open_outage.map(|OpenOutage { start, cause }| BlindPeriod::new(start, running_until, cause)));
            own_outages.push(BlindPeriod::new(running_until, window.end, describe_downtime(store)));
        }
        if store.is_hub() {
            own_outages.push(BlindPeriod::new(window.start, since, NO_RECORD_CAUSE));
            return Ok(self.compute_fleet_coverage(store, window, &own_outages));
        }
        let stored_outages = store.list_outages(TimeRange { from: Some(window.start), to: Some(window.end) })?;
        own_outages
            .extend(stored_outages.into_iter().map(|outage| BlindPeriod::new(outage.start, outage.end, outage.cause)));
        own_outages.extend(window.find_traffic_gaps(store, since.min(window.end))?);
        let name = state.as_ref().map_or("this store", |state| &state.name);
        Ok(vec![window.summarize_outages(name, own_outages, since)])
    }

    /// During `hub_outages` the hub knows nothing of its sensors, so they count for each.
    fn compute_fleet_coverage(
        mut self,
        store: &Store,
        window: CoverageWindow,
        hub_outages: &[BlindPeriod],
    ) -> Vec<SensorCoverage> {
        let mut names = BTreeSet::from_iter(store.list_sensors().iter().map(|record| record.name.clone()));
        names.extend(self.fleet_changes.keys().cloned());
        let mut coverage = Vec::new();
        for name in names {
            let record = store.get_sensor(&name);
            let changes = self.fleet_changes.remove(&name).unwrap_or_default();
            let mut outages =
                window.find_unmonitored_periods(changes, record.as_ref().is_some_and(|record| record.is_monitored()));
            // A sensor that has been removed is listed only for the periods in which it was part of the fleet.
            if record.is_none() && outages.iter().any(|outage| outage.start <= window.start && outage.end >= window.end)
            {
                continue;
            }
            outages.extend(self.outages.remove(&Some(name.clone())).unwrap_or_default());
            for SensorOutage { start, end, cause } in record.iter().flat_map(|record| &record.outages) {
                outages.push(BlindPeriod::new(*start, end.unwrap_or(window.end), cause));
            }
            outages.extend_from_slice(hub_outages);
            coverage.push(window.summarize_outages(&name, outages, window.start));
        }
        coverage
    }
}
