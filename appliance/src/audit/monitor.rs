//! The two threads of a running sensor or hub: one records its status, and one verifies and applies retention.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tracing::info;

use super::fleet_recorder::{FleetRecorder, Throttle};
use super::status_recorder::StatusRecorder;
use crate::runtime::{Component, Health, join_with_timeout, read_wall_clock, spawn_thread};
use crate::store::{AuditAnchor, Store};
use crate::triage::list_alert_decisions;

const STATUS_INTERVAL: Duration = Duration::from_millis(250);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
const PRUNING_INTERVAL: Duration = Duration::from_secs(10);
const EXPIRY_INTERVAL: Duration = Duration::from_hours(1);
const ANCHOR_LOG_INTERVAL: Duration = Duration::from_hours(1);
const VERIFICATION_INTERVAL: Duration = Duration::from_hours(24);

/// How long a failed verification is reported as a fault. The journal cannot be repaired, so the fault must end.
const VERIFICATION_FAULT_DURATION: Duration = Duration::from_mins(1);

/// How long stopping waits for each thread.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// Dropping it stops the threads.
pub struct AuditMonitor {
    is_stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

/// Calls `poll` once, and then every `interval` until `is_stopping` is set.
fn poll_until_stopped(is_stopping: &AtomicBool, interval: Duration, mut poll: impl FnMut()) {
    loop {
        poll();
        std::thread::park_timeout(interval);
        if is_stopping.load(Relaxed) {
            return;
        }
    }
}

/// Failures of the database are ignored here, because the store's writer reports them.
fn record_statuses(store: &Store, health: &Health, is_stopping: &AtomicBool) {
    let mut recorder = None;
    poll_until_stopped(is_stopping, STATUS_INTERVAL, || {
        let status = health.get_status();
        recorder = recorder.take().or_else(|| StatusRecorder::start(store.clone(), &status).ok());
        let _ = recorder.as_mut().map(|recorder| recorder.poll_status(&status));
        let anchor = store.get_audit_anchor().map(String::from);
        health.update_status(|status| status.audit_anchor = anchor);
    });
    let _ = recorder.map(StatusRecorder::close);
}

impl AuditMonitor {
    /// Never blocks. `health` is that of the sensor or the hub that runs on `store`.
    pub fn start(store: Store, health: Health) -> AuditMonitor {
        let is_stopping = Arc::new(AtomicBool::new(false));
        let mut maintenance = Maintenance::new(store.clone(), health.clone());
        let [status_flag, maintenance_flag] = [is_stopping.clone(), is_stopping.clone()];
        let threads = vec![
            spawn_thread("audit-status", move || record_statuses(&store, &health, &status_flag)),
            spawn_thread("audit-retention", move || {
                poll_until_stopped(&maintenance_flag, MAINTENANCE_INTERVAL, || maintenance.run_due_tasks());
                maintenance.fleet_recorder.poll_sensors();
            }),
        ];
        AuditMonitor { is_stopping, threads }
    }
}

impl Drop for AuditMonitor {
    fn drop(&mut self) {
        self.is_stopping.store(true, Relaxed);
        for thread in self.threads.drain(..) {
            thread.thread().unpark();
            join_with_timeout(thread, STOP_TIMEOUT);
        }
    }
}

/// A task that runs at an interval, and the error of its last run.
#[derive(Default)]
struct PeriodicTask {
    throttle: Throttle,
    error: Option<String>,
}

impl PeriodicTask {
    fn run_if_due(&mut self, interval: Duration, run: impl FnOnce() -> Result<()>) {
        if self.throttle.try_acquire(interval) {
            self.error = run().err().map(|error| format!("{error:#}"));
        }
    }
}

struct Maintenance {
    store: Store,
    health: Health,
    fleet_recorder: FleetRecorder,
    verification: PeriodicTask,
    pruning: PeriodicTask,
    expiry: PeriodicTask,
    /// The setting with which `expiry` last ran.
    max_age_seconds: Option<i64>,
    anchor_log_throttle: Throttle,
    logged_anchor: Option<AuditAnchor>,
}

fn remove_expired_records(store: &Store, max_age_seconds: Option<i64>) -> Result<()> {
    let Some(max_age) = max_age_seconds.map(parsers::Duration::from_secs) else { return Ok(()) };
    let cutoff = read_wall_clock() - max_age;
    let is_recently_decided =
        |id: &str| Ok(list_alert_decisions(store, id)?.iter().any(|decision| decision.time >= cutoff));
    store.remove_expired_records(cutoff, is_recently_decided).context("cannot remove the records beyond store.max_age")
}

impl Maintenance {
    fn new(store: Store, health: Health) -> Maintenance {
        let mut anchor_log_throttle = Throttle::default();
        anchor_log_throttle.try_acquire(ANCHOR_LOG_INTERVAL);
        Maintenance {
            fleet_recorder: FleetRecorder::from_store(store.clone()),
            store,
            health,
            verification: PeriodicTask::default(),
            pruning: PeriodicTask::default(),
            expiry: PeriodicTask::default(),
            max_age_seconds: None,
            anchor_log_throttle,
            logged_anchor: None,
        }
    }

    fn run_due_tasks(&mut self) {
        let store = &self.store;
        self.fleet_recorder.poll_sensors();
        self.verification.run_if_due(VERIFICATION_INTERVAL, || store.verify_audit_journal(&[])?.ensure_intact());
        if !self.verification.throttle.was_acquired_within(VERIFICATION_FAULT_DURATION) {
            self.verification.error = None;
        }
        let max_age_seconds = self.health.get_status().max_age_seconds;
        let has_changed = std::mem::replace(&mut self.max_age_seconds, max_age_seconds) != max_age_seconds;
        let expiry_interval = match self.expiry.error {
            _ if has_changed => Duration::ZERO,
            Some(_) => PRUNING_INTERVAL,
            None => EXPIRY_INTERVAL,
        };
        self.expiry.run_if_due(expiry_interval, || remove_expired_records(store, max_age_seconds));
        self.pruning.run_if_due(PRUNING_INTERVAL, || store.prune_audit_journal(None));
        // A log collector keeps the anchors of a process that has no hub above it.
        if self.anchor_log_throttle.try_acquire(ANCHOR_LOG_INTERVAL)
            && let Some(anchor) = store.get_audit_anchor().filter(|anchor| self.logged_anchor.as_ref() != Some(anchor))
        {
            info!("The anchor of the audit journal is {anchor}");
            self.logged_anchor = Some(anchor);
        }
        self.health.report_result(Component::Audit, self.check_faults());
    }

    fn check_faults(&self) -> Result<()> {
        // The database's own failure is a fault of the store.
        if self.store.has_failed() {
            return Ok(());
        }
        if self.store.get_audit_fault().is_some() {
            self.store.check_audit_journal()?;
        }
        let tasks = [&self.verification, &self.expiry, &self.pruning];
        tasks.into_iter().find_map(|task| task.error.clone()).map_or(Ok(()), |error| Err(anyhow!(error)))?;
        self.store.check_held_usage()
    }
}
