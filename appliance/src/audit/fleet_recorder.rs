//! Records in a hub's audit journal each sensor's profile, and the anchor of that sensor's own journal.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tracing::warn;

use super::status_recorder::describe_process;
use crate::store::{AuditAnchor, AuditEvent, SensorReport, Store};

/// How often an anchor that has advanced is recorded.
const ANCHOR_INTERVAL: Duration = Duration::from_hours(1);

/// The least time between two changes, or two contradictions, that are recorded for one sensor.
const MIN_CHANGE_INTERVAL: Duration = Duration::from_mins(1);

/// Limits how often something is done.
#[derive(Default)]
pub(super) struct Throttle(Option<Instant>);

impl Throttle {
    pub fn was_acquired_within(&self, interval: Duration) -> bool {
        self.0.is_some_and(|time| time.elapsed() < interval)
    }

    /// Returns true, and restarts, unless it has returned true within `interval`.
    pub fn try_acquire(&mut self, interval: Duration) -> bool {
        let is_due = !self.was_acquired_within(interval);
        if is_due {
            self.0 = Some(Instant::now());
        }
        is_due
    }
}

#[derive(Default)]
struct RecordedSensor {
    description: String,
    description_throttle: Throttle,
    /// The latest anchor that the sensor has published, unless that is a contradiction which is not recorded yet.
    anchor: Option<AuditAnchor>,
    recorded_anchor: Option<AuditAnchor>,
    anchor_throttle: Throttle,
    contradiction_throttle: Throttle,
}

fn describe_report(report: &SensorReport) -> String {
    describe_process(report.version.as_deref().unwrap_or("0.1.0"), &report.mode, report.profile_hash.as_deref())
}

impl RecordedSensor {
    /// Returns the event for a published `anchor`, if one is due.
    fn track_anchor(&mut self, sensor: &str, anchor: &AuditAnchor) -> Option<AuditEvent> {
        let contradicts =
            self.anchor.clone().filter(|previous| anchor.sequence <= previous.sequence && anchor != previous);
        if let Some(previous) = &contradicts {
            self.contradiction_throttle.try_acquire(MIN_CHANGE_INTERVAL).then_some(())?;
            warn!("the audit journal of {sensor} was restored or rewritten: its anchor {anchor} follows {previous}");
        }
        self.anchor = Some(anchor.clone());
        if contradicts.is_none()
            && (self.recorded_anchor == self.anchor || !self.anchor_throttle.try_acquire(ANCHOR_INTERVAL))
        {
            return None;
        }
        self.recorded_anchor = Some(anchor.clone());
        Some(AuditEvent::Anchor { sensor: sensor.into(), anchor: anchor.clone(), contradicts })
    }
}

pub(super) struct FleetRecorder {
    store: Store,
    sensors: BTreeMap<String, RecordedSensor>,
}

impl FleetRecorder {
    /// Create it before the hub processes a message, so that it knows the statuses from before a restart.
    pub fn from_store(store: Store) -> FleetRecorder {
        let records = store.list_sensors();
        let sensors = records.iter().filter_map(|record| {
            let report = record.report.as_ref()?;
            let anchor = report.audit_anchor.clone();
            Some((
                record.name.clone(),
                RecordedSensor { description: describe_report(report), anchor, ..RecordedSensor::default() },
            ))
        });
        FleetRecorder { sensors: sensors.collect(), store }
    }

    pub fn poll_sensors(&mut self) {
        let records = self.store.list_sensors();
        self.sensors.retain(|name, _| records.binary_search_by(|record| record.name.cmp(name)).is_ok());
        for record in &records {
            let Some(report) = &record.report else { continue };
            let recorded = self.sensors.entry(record.name.clone()).or_default();
            let description = describe_report(report);
            if recorded.description != description && recorded.description_throttle.try_acquire(MIN_CHANGE_INTERVAL) {
                let sensor = Some(record.name.clone());
                self.store.record_audit_event(&AuditEvent::Status {
                    sensor,
                    description: format!("Reported: {description}"),
                });
                recorded.description = description;
            }
            if let Some(event) =
                report.audit_anchor.as_ref().and_then(|anchor| recorded.track_anchor(&record.name, anchor))
            {
                self.store.record_audit_event(&event);
            }
        }
    }
}
