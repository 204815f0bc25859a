//! Records in the audit journal when a sensor or a hub runs, with which profile, and when it is blind.

use std::time::Instant;

use anyhow::Result;
use detector::util::format::format_duration;
use parsers::{Duration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::runtime::{SensorMode, SensorStatus, read_wall_clock};
use crate::store::{AuditEvent, Document, Store};

/// After a crash, the blind period starts at most this long before it.
const SAVE_INTERVAL: Duration = Duration::from_secs(5);

/// If the wall clock gains more than this on the monotonic clock, it was set or the host was suspended.
const MAX_CLOCK_STEP: Duration = Duration::from_secs(3);

/// A store that opens later than this has no record of the outages until then.
const MAX_START_DELAY: Duration = Duration::from_secs(10);

/// An outage that follows this long a silence began with the silence.
const MIN_SILENCE: Duration = Duration::from_secs(30);

/// A blind period that has not ended.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OpenOutage {
    pub start: Timestamp,
    pub cause: String,
}

/// What the next process needs to account for the time since this one.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CoverageState {
    /// The name of the sensor or the hub.
    pub name: String,
    /// When the first process that recorded its blind periods started on the store.
    pub since: Timestamp,
    /// When a process was last known to run.
    pub heartbeat: Timestamp,
    pub outage: Option<OpenOutage>,
}

impl Document for CoverageState {
    const TABLE: &'static str = "audit-coverage";
}

pub(super) fn describe_downtime(store: &Store) -> String {
    format!("the {} was not running", if store.is_hub() { "hub" } else { "sensor" })
}

/// Returns the outage that `status` shows at the time `now`, if any.
fn find_outage(status: &SensorStatus, now: Timestamp) -> Option<OpenOutage> {
    if status.mode == SensorMode::Hub {
        let is_disconnected = status.broker_connected == Some(false);
        return is_disconnected.then(|| OpenOutage { start: now, cause: "the hub had no broker".into() });
    }
    let Some(cause) = status.outage_cause.clone() else {
        let is_stalled = !status.is_capture_healthy();
        return is_stalled.then(|| OpenOutage { start: status.update_time, cause: "the packet loop stalled".into() });
    };
    let start = match status.last_packet_time {
        None => status.start_time,
        Some(time) if now - time >= MIN_SILENCE => time,
        Some(_) => now,
    };
    Some(OpenOutage { start, cause })
}

/// Describes a process, as in "version 0.2.0, mode detecting, profile hash 0123456789abcdef".
pub(super) fn describe_process(version: &str, mode: &str, profile_hash: Option<&str>) -> String {
    let profile = profile_hash.map_or_default(|hash| format!(", profile hash {hash}"));
    format!("version {version}, mode {mode}{profile}")
}

pub(super) struct StatusRecorder {
    store: Store,
    state: CoverageState,
    /// `None` if a save is due.
    saved_time: Option<Timestamp>,
    polled_at: Instant,
    /// The configuration as it was last recorded.
    description: Option<String>,
    reload_count: u64,
}

impl StatusRecorder {
    /// Records the time since the previous process, and the outage in which that ended.
    pub fn start(store: Store, status: &SensorStatus) -> Result<StatusRecorder> {
        let previous = store.get_document::<CoverageState>("")?;
        let since = previous.as_ref().map_or(status.start_time, |previous| previous.since);
        let state =
            CoverageState { name: status.sensor_name.clone(), since, heartbeat: read_wall_clock(), outage: None };
        let polled_at = Instant::now();
        let recorder = StatusRecorder { store, state, saved_time: None, polled_at, description: None, reload_count: 0 };
        if let Some(CoverageState { heartbeat, outage, .. }) = previous {
            outage.into_iter().for_each(|outage| recorder.record_outage(outage, heartbeat));
            let downtime = OpenOutage { start: heartbeat, cause: describe_downtime(&recorder.store) };
            recorder.record_outage(downtime, status.start_time);
        }
        let now = recorder.state.heartbeat;
        if now - status.start_time > MAX_START_DELAY {
            recorder
                .record_outage(OpenOutage { start: status.start_time, cause: "the store was not open".into() }, now);
        }
        Ok(recorder)
    }

    fn record_outage(&self, OpenOutage { start, cause }: OpenOutage, end: Timestamp) {
        self.store.record_audit_event(&AuditEvent::Outage { sensor: None, start, end: end.max(start), cause });
    }

    fn record_status(&mut self, description: String) {
        self.store.record_audit_event(&AuditEvent::Status { sensor: None, description });
        self.saved_time = None;
    }

    fn record_configuration(&mut self, status: &SensorStatus) {
        let process =
            describe_process(env!("CARGO_PKG_VERSION"), &status.mode.to_string(), status.profile_hash.as_deref());
        let max_age = status.max_age_seconds.map(|seconds| format_duration(Duration::from_secs(seconds)));
        let description = format!("{process}, maximum age {}", max_age.as_deref().unwrap_or("not set"));
        if status.mode != SensorMode::Starting && self.description.as_ref() != Some(&description) {
            let verb = if self.description.is_none() { "Started" } else { "Changed" };
            self.record_status(format!("{verb}: {description}"));
            self.description = Some(description);
        }
        if std::mem::replace(&mut self.reload_count, status.reload_count) != status.reload_count {
            self.record_status("Received a request to reload the settings, the policy and the profile".into());
        }
    }

    /// Call it several times a second. An error means that the database cannot be written.
    pub fn poll_status(&mut self, status: &SensorStatus) -> Result<()> {
        let now = read_wall_clock();
        let previous_time = std::mem::replace(&mut self.state.heartbeat, now);
        let elapsed = std::mem::replace(&mut self.polled_at, Instant::now()).elapsed();
        if now - previous_time > Duration::from_std(elapsed).unwrap_or_default() + MAX_CLOCK_STEP {
            let cause = "the host was suspended, or its clock was set forward".into();
            self.record_outage(OpenOutage { start: previous_time, cause }, now);
        }
        self.record_configuration(status);
        let was_blind = self.state.outage.is_some();
        self.state.outage = match (self.state.outage.take(), find_outage(status, now)) {
            (Some(open), Some(current)) => Some(OpenOutage { start: open.start, ..current }),
            (Some(open), None) => {
                self.record_outage(open, now);
                None
            }
            (None, current) => current,
        };
        let is_due = self.saved_time.is_none_or(|time| (now - time).saturating_abs() >= SAVE_INTERVAL);
        if is_due || was_blind != self.state.outage.is_some() { self.save_state() } else { Ok(()) }
    }

    fn save_state(&mut self) -> Result<()> {
        self.saved_time = Some(self.state.heartbeat);
        self.store.put_document("", &self.state)?;
        self.store.sync_journal()
    }

    /// Records an orderly stop.
    pub fn close(mut self) -> Result<()> {
        self.state.heartbeat = read_wall_clock();
        if let Some(outage) = self.state.outage.take() {
            self.record_outage(outage, self.state.heartbeat);
        }
        self.record_status("Stopped".into());
        self.save_state()
    }
}
