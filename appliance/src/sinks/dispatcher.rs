//! Copies each alert into every sink's queue, and publishes the sinks' state in the sensor's status.
//!
//! It runs on the packet thread and does no I/O. For a live sensor, no method but `close` blocks.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use detector::alert::{Alert, Severity};
use parsers::Timestamp;

use super::queue::{AlertOrigin, MAX_QUEUED_ALERTS, QueuedAlert};
use super::registry::SinkConfig;
use super::store_writer::{StoreState, StoreWriter, count_stored_open_alerts};
use super::worker::SinkWorker;
use super::{AlertSink, OutputsConfig, SinkProperties};
use crate::runtime::{Component, Health, LastAlert, OpenAlertCounts, ResourceLimit, RunMode, lock, read_wall_clock};
use crate::store::{Store, StoredAlert};

const STATUS_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct RegisteredSink {
    pub worker: SinkWorker,
    /// `None` for a sink that the settings do not name, which a reload keeps.
    config: Option<SinkConfig>,
    /// Alerts that its full queue dropped, and that the store does not hold for it.
    pub lost_count: u64,
}

impl RegisteredSink {
    pub fn is_outbox(&self) -> bool {
        self.worker.properties.component == Component::Broker
    }
}

pub struct Dispatcher {
    pub(super) run_mode: RunMode,
    health: Health,
    pub(super) sinks: Vec<RegisteredSink>,
    /// Present if a store is configured. It is started when the store is open.
    pub(super) store_worker: Option<SinkWorker>,
    pub(super) store_state: Arc<Mutex<StoreState>>,
    /// The alerts that have been sent and have not ended, by id.
    ongoing: BTreeMap<String, Severity>,
    start_time: Timestamp,
    status_published_at: Instant,
}

fn create_store_worker() -> SinkWorker {
    let properties = SinkProperties::new(Component::Store, ResourceLimit::AlertQueue, "the store".into());
    SinkWorker::new(SinkProperties { is_local: true, ..properties })
}

impl Dispatcher {
    pub fn start(run_mode: RunMode, config: &OutputsConfig, health: Health) -> Dispatcher {
        let mut dispatcher = Dispatcher {
            run_mode,
            health,
            sinks: Vec::new(),
            store_worker: config.has_store.then(create_store_worker),
            store_state: Arc::default(),
            ongoing: BTreeMap::new(),
            start_time: read_wall_clock(),
            status_published_at: Instant::now(),
        };
        dispatcher.configure(config);
        dispatcher
    }

    /// A sink whose settings are unchanged keeps its connection. A changed one keeps its queue.
    pub fn configure(&mut self, config: &OutputsConfig) {
        let components: Vec<_> = config.sinks.iter().map(|sink| sink.as_factory().get_properties().component).collect();
        let is_removed = |sink: &mut RegisteredSink| {
            sink.config.is_some() && !components.contains(&sink.worker.properties.component)
        };
        for removed in self.sinks.extract_if(.., is_removed) {
            self.health.clear_fault(removed.worker.properties.component);
        }
        self.health.update_status(|status| {
            status.sensor_name = config.sensor_name.to_string();
            status.max_age_seconds = config.max_age_seconds;
            status.broker_connected =
                components.contains(&Component::Broker).then_some(status.broker_connected == Some(true));
        });
        for sink_config in &config.sinks {
            let run_mode = self.run_mode;
            let health = self.health.clone();
            let sink = self.get_or_insert_sink(sink_config.as_factory().get_properties());
            if sink.config.as_ref() != Some(sink_config) {
                sink.config = Some(sink_config.clone());
                let sink_config = sink_config.clone();
                sink.worker
                    .start_sink(Box::new(move || sink_config.as_factory().create_sink(run_mode, health.clone())));
            }
        }
        lock(&self.store_state).new_quota = config.store_quota;
        self.link_outbox();
    }

    /// Adds a sink that the settings do not name.
    pub fn add_sink(&mut self, properties: SinkProperties, sink: Box<dyn AlertSink>) {
        let mut sink = Some(sink);
        let factory = Box::new(move || sink.take().context("the sink was already started"));
        self.get_or_insert_sink(properties).worker.start_sink(factory);
        self.link_outbox();
    }

    fn get_or_insert_sink(&mut self, properties: SinkProperties) -> &mut RegisteredSink {
        let index = self.sinks.iter().position(|sink| sink.worker.properties.component == properties.component);
        let index = index.unwrap_or_else(|| {
            self.sinks.push(RegisteredSink {
                worker: SinkWorker::new(properties.clone()),
                config: None,
                lost_count: 0,
            });
            self.sinks.len() - 1
        });
        let sink = &mut self.sinks[index];
        sink.worker.properties = properties;
        sink
    }

    fn link_outbox(&self) {
        if self.store_worker.is_some() {
            let outbox = self.sinks.iter().find(|sink| sink.is_outbox()).map(|sink| &sink.worker.queue);
            lock(&self.store_state).set_outbox(outbox);
        }
    }

    /// Starts writing to `store`, beginning with the alerts that were dispatched before it could be opened.
    pub fn attach_store(&mut self, store: Store) {
        let run_mode = self.run_mode;
        let start_time = self.start_time;
        let state = self.store_state.clone();
        let worker = self.store_worker.get_or_insert_with(create_store_worker);
        worker.properties.description = format!("the store {}", store.directory().display());
        let queue = worker.queue.clone();
        worker.start_sink(Box::new(move || {
            Ok(Box::new(StoreWriter::new(run_mode, store.clone(), queue.clone(), state.clone(), start_time)))
        }));
        self.link_outbox();
    }

    /// Call it several times a second, with or without alerts. `refreshed_alerts` go to the store only.
    pub fn dispatch_alerts(&mut self, alerts: Vec<Alert>, refreshed_alerts: Vec<Alert>) {
        let is_status_due = !alerts.is_empty() || self.status_published_at.elapsed() >= STATUS_INTERVAL;
        let mut new_alerts = Vec::new();
        for alert in alerts {
            new_alerts.extend(self.track_alert(&alert));
            self.enqueue_alert(alert, AlertOrigin::Detector);
        }
        refreshed_alerts.into_iter().for_each(|alert| self.enqueue_alert(alert, AlertOrigin::Refresh));
        if is_status_due {
            self.dispatch_previous_run_alerts();
            self.publish_status(new_alerts);
        }
    }

    /// Dispatches the endings of the alerts that an earlier process left open. Returns true if there were any.
    pub(super) fn dispatch_previous_run_alerts(&mut self) -> bool {
        let alerts = std::mem::take(&mut lock(&self.store_state).previous_run_alerts);
        let has_alerts = !alerts.is_empty();
        alerts.into_iter().for_each(|alert| self.enqueue_alert(alert, AlertOrigin::PreviousRun));
        has_alerts
    }

    fn enqueue_alert(&self, alert: Alert, origin: AlertOrigin) {
        let is_muted = alert.is_muted();
        let queued_alert = QueuedAlert::new(StoredAlert { alert, is_replay: self.run_mode == RunMode::Replay }, origin);
        let sinks = (self.sinks.iter().map(|sink| &sink.worker))
            .filter(|worker| origin != AlertOrigin::Refresh && (!is_muted || worker.properties.includes_muted));
        // The store's queue is first, so that the broker's receipt for an alert cannot precede the alert there.
        for worker in self.store_worker.iter().chain(sinks) {
            if self.run_mode != RunMode::Sensor && worker.is_started() {
                worker.wait_for_capacity();
            }
            worker.queue.push(queued_alert.clone());
        }
    }

    pub fn has_sinks(&self) -> bool {
        !self.sinks.is_empty()
    }

    /// Queues an alert that a hub has stored, and waits while a working sink's queue is half full. `is_update` is true
    /// if an earlier revision was forwarded and still applies.
    pub fn forward_alert(&self, stored: StoredAlert, is_update: bool) {
        if self.has_sinks() && !stored.alert.is_muted() {
            let origin = if is_update { AlertOrigin::PreviousRun } else { AlertOrigin::Detector };
            let queued_alert = QueuedAlert::new(stored, origin);
            for sink in &self.sinks {
                sink.worker.wait_for_capacity_or_fault();
                sink.worker.queue.push(queued_alert.clone());
            }
        }
    }

    /// Returns true if any sink has yet to confirm the alert `id`.
    pub fn is_queued(&self, id: &str) -> bool {
        self.sinks.iter().any(|sink| sink.worker.queue.contains_alert(id))
    }

    /// For a hub, whose store has no writer here to count them.
    pub fn update_open_alerts(&self, store: &Store) {
        let counts = count_stored_open_alerts(store);
        lock(&self.store_state).open_alerts = counts;
    }

    /// Returns the alert's summary if this is the first of its revisions to be sent.
    fn track_alert(&mut self, alert: &Alert) -> Option<LastAlert> {
        let previous = match alert.ended {
            true => self.ongoing.remove(&alert.id),
            false if alert.is_muted() => return None,
            false => self.ongoing.insert(alert.id.clone(), alert.severity),
        };
        // The detector keeps fewer alerts open than this.
        if self.ongoing.len() > MAX_QUEUED_ALERTS {
            self.ongoing.pop_first();
        }
        (previous.is_none() && !alert.is_muted()).then(|| LastAlert {
            id: alert.id.clone(),
            kind: alert.kind,
            severity: alert.severity,
            time: alert.last_seen,
            summary: alert.summary.clone(),
        })
    }

    pub(super) fn is_store_working(&self) -> bool {
        self.store_worker.as_ref().is_some_and(|worker| worker.is_started() && worker.get_fault().is_none())
    }

    fn count_dropped_alerts(&mut self, is_store_working: bool) {
        for sink in &mut self.sinks {
            let dropped = sink.worker.queue.take_drop_counts();
            if sink.is_outbox() && dropped.latest > 0 {
                lock(&self.store_state).request_outbox_reload();
            }
            if !(sink.is_outbox() && is_store_working) {
                sink.lost_count += dropped.latest;
                self.health.record_overflow(sink.worker.properties.limit, dropped.latest + dropped.superseded);
            }
        }
        if let Some(worker) = &self.store_worker {
            // The store keeps only the latest revision, so a superseded one is no loss.
            let limit = if is_store_working { ResourceLimit::AlertQueue } else { ResourceLimit::UnstoredAlerts };
            self.health.record_overflow(limit, worker.queue.take_drop_counts().latest);
        }
    }

    /// Without a working store, the only paging alerts known to be open are the ongoing ones and the store's last
    /// count.
    fn count_open_alerts(&self, is_store_working: bool) -> OpenAlertCounts {
        let stored = lock(&self.store_state).open_alerts.clone();
        if is_store_working {
            return stored;
        }
        let ongoing = self.ongoing.values().copied().filter(|severity| severity.is_paging());
        let ongoing_count = ongoing.clone().count() as u64;
        OpenAlertCounts {
            open_count: stored.open_count.max(ongoing_count),
            unacknowledged_count: stored.unacknowledged_count.max(ongoing_count),
            max_severity: stored.max_severity.max(ongoing.max()),
        }
    }

    pub(super) fn publish_status(&mut self, mut new_alerts: Vec<LastAlert>) {
        self.status_published_at = Instant::now();
        let is_store_working = self.is_store_working();
        self.count_dropped_alerts(is_store_working);
        let mut queued_counts = BTreeMap::new();
        let mut outbox_count = 0;
        for sink in &self.sinks {
            let stats = sink.worker.queue.get_stats();
            queued_counts.insert(sink.worker.properties.component, (stats.alert_count - stats.in_flight_count) as u64);
            if sink.is_outbox() {
                outbox_count = stats.alert_count.max(lock(&self.store_state).get_unloaded_count());
            }
        }
        // A batch command reports its sinks' faults once, when it ends.
        if self.run_mode == RunMode::Sensor {
            let workers = self.sinks.iter().map(|sink| &sink.worker).chain(&self.store_worker);
            for worker in workers.filter(|worker| worker.is_started()) {
                self.health.report_result(
                    worker.properties.component,
                    worker.get_fault().map_or(Ok(()), |fault| Err(anyhow!(fault))),
                );
            }
        }
        let open_alerts = self.count_open_alerts(is_store_working);
        // One update, so that a reader who sees an alert counted also sees that it is queued.
        self.health.update_status(|status| {
            status.alert_count += new_alerts.len() as u64;
            status.last_alert = new_alerts.pop().or(status.last_alert.take());
            status.outbox_count = outbox_count as u64;
            status.queued_counts = queued_counts;
            status.open_alerts = open_alerts;
        });
    }
}
