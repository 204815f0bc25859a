//! Publishes what a hub needs from a sensor's store: its inventory, its alert manifest, requested alerts, its
//! decisions, and the replies to commands.

mod inventory;
mod manifest;
mod triage;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::{debug, warn};

use inventory::encode_inventory;
pub use manifest::{AlertManifest, MAX_MANIFEST_ALERTS, MAX_REQUESTED_ALERTS, ManifestEntry, ResendRequest};

use super::mqtt::encode_alert;
use crate::remote::{ANNOUNCEMENT_SUBTOPIC, COMMAND_SUBTOPIC, FEED_REQUEST_SUBTOPIC};
use crate::runtime::async_worker::AsyncWorker;
use crate::runtime::{Health, LinkConnection, LinkMessage, SensorMode};
use crate::store::Store;
use triage::TriageReporter;

// The topic levels after `gridtap/<sensor>/`. A sensor subscribes to everything below `HUB_SUBTOPIC`.
pub const INVENTORY_SUBTOPIC: &str = "inventory";
pub const MANIFEST_SUBTOPIC: &str = "manifest";
pub const RESENT_SUBTOPIC: &str = "resent";
pub const HUB_SUBTOPIC: &str = "hub";
pub const RESEND_SUBTOPIC: &str = "hub/resend";

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The shortest times between two readings of the store.
const MANIFEST_INTERVAL: Duration = Duration::from_secs(2);
const INVENTORY_INTERVAL: Duration = Duration::from_secs(5);
const ANNOUNCEMENT_INTERVAL: Duration = Duration::from_secs(1);
const RESEND_INTERVAL: Duration = Duration::from_secs(1);

/// Each task then also waits until it is within this average rate, and this share of one core.
const MAX_BYTES_PER_SECOND: f64 = 2000.0;
const MAX_CPU_SHARE: f64 = 0.02;

/// An unchanged retained message is published again after this time, in case the broker dropped it.
const REPUBLISH_INTERVAL: Duration = Duration::from_mins(30);

struct PublishedPayload {
    checksum: u32,
    time: Instant,
}

/// The state that is valid for one connection.
struct ReporterSession {
    connection: LinkConnection,
    /// By subtopic.
    retained: HashMap<String, PublishedPayload>,
    manifest: AlertManifest,
    manifest_due_at: Instant,
    inventory_due_at: Instant,
    announcement_due_at: Instant,
}

struct HubReporter {
    store: Store,
    health: Health,
    session: Option<ReporterSession>,
    triage: TriageReporter,
    resend_due_at: Instant,
    feed_due_at: Instant,
}

/// If `due_at` has passed, runs `task`, which returns the number of bytes that it published, and schedules it again.
fn run_if_due(due_at: Instant, min_interval: Duration, task: impl FnOnce() -> Result<usize>) -> Instant {
    let start = Instant::now();
    if start < due_at {
        return due_at;
    }
    // The store's writer reports its faults.
    let byte_count = task().inspect_err(|error| debug!("cannot report to the hub: {error:#}")).unwrap_or(0);
    let transfer_time = Duration::from_secs_f64(byte_count as f64 / MAX_BYTES_PER_SECOND);
    start + min_interval.max(transfer_time).max(start.elapsed().div_f64(MAX_CPU_SHARE))
}

impl ReporterSession {
    /// Queues `payload` unless the broker retains it already. Returns the number of bytes queued.
    fn publish_retained(&mut self, health: &Health, subtopic: String, payload: Vec<u8>) -> usize {
        let checksum = crc32fast::hash(&payload);
        let byte_count = payload.len();
        let is_retained = (self.retained.get(&subtopic))
            .is_some_and(|last| last.checksum == checksum && last.time.elapsed() < REPUBLISH_INTERVAL);
        if is_retained
            || !health.hub_link.push_outgoing(LinkMessage { subtopic: subtopic.clone(), payload, retain: true })
        {
            return 0;
        }
        self.retained.insert(subtopic, PublishedPayload { checksum, time: Instant::now() });
        byte_count
    }

    fn publish_manifest(&mut self, store: &Store, health: &Health) -> Result<usize> {
        self.manifest = AlertManifest::from_store(store, self.connection.max_payload_bytes);
        if self.manifest.alerts.is_empty() && !self.retained.contains_key(MANIFEST_SUBTOPIC) {
            return Ok(0);
        }
        Ok(self.publish_retained(health, MANIFEST_SUBTOPIC.into(), serde_json::to_vec(&self.manifest)?))
    }

    fn publish_inventory(&mut self, store: &Store, health: &Health) -> Result<usize> {
        let pages = encode_inventory(store, self.connection.max_payload_bytes)?.into_iter().enumerate();
        Ok(pages
            .map(|(index, page)| self.publish_retained(health, format!("{INVENTORY_SUBTOPIC}/{index}"), page))
            .sum())
    }

    /// Only alerts in the manifest are sent, so a request reveals nothing that was not published before.
    fn resend_alerts(&self, store: &Store, health: &Health, request: &[u8]) -> Result<usize> {
        let mut ids = serde_json::from_slice::<ResendRequest>(request)?.ids;
        ids.truncate(MAX_REQUESTED_ALERTS);
        let sensor_name = health.get_status().sensor_name.parse()?;
        let mut byte_count = 0;
        for entry in self.manifest.alerts.iter().filter(|entry| ids.contains(&entry.id)) {
            let Some(stored) = store.get_alert(&entry.id)? else { continue };
            let payload = encode_alert(&stored, &sensor_name, self.connection.max_payload_bytes)?;
            byte_count += payload.len();
            health.hub_link.push_outgoing(LinkMessage { subtopic: RESENT_SUBTOPIC.into(), payload, retain: false });
        }
        Ok(byte_count)
    }
}

impl HubReporter {
    fn run_due_tasks(&mut self) {
        let HubReporter { store, health, session, triage, resend_due_at, feed_due_at } = self;
        let Some(connection) = health.hub_link.get_connection() else { return };
        session.take_if(|session| session.connection != connection);
        let session = session.get_or_insert_with(|| ReporterSession {
            connection,
            retained: HashMap::new(),
            manifest: AlertManifest::default(),
            manifest_due_at: Instant::now(),
            inventory_due_at: Instant::now(),
            announcement_due_at: Instant::now(),
        });
        session.manifest_due_at =
            run_if_due(session.manifest_due_at, MANIFEST_INTERVAL, || session.publish_manifest(store, health));
        session.inventory_due_at =
            run_if_due(session.inventory_due_at, INVENTORY_INTERVAL, || session.publish_inventory(store, health));
        // A sensor that is starting has not loaded its keys, and a hub refuses the commands to a sensor without any.
        if health.get_status().mode == SensorMode::Starting {
            return;
        }
        let max_bytes = connection.max_payload_bytes;
        session.announcement_due_at = run_if_due(session.announcement_due_at, ANNOUNCEMENT_INTERVAL, || {
            Ok(session.publish_retained(health, ANNOUNCEMENT_SUBTOPIC.into(), triage.publish_new_decisions(max_bytes)?))
        });
        for LinkMessage { subtopic, payload, .. } in health.hub_link.take_incoming() {
            match subtopic.as_str() {
                RESEND_SUBTOPIC => {
                    *resend_due_at =
                        run_if_due(*resend_due_at, RESEND_INTERVAL, || session.resend_alerts(store, health, &payload));
                }
                FEED_REQUEST_SUBTOPIC => {
                    *feed_due_at =
                        run_if_due(*feed_due_at, RESEND_INTERVAL, || triage.answer_feed_request(&payload, max_bytes));
                }
                COMMAND_SUBTOPIC if !payload.is_empty() => {
                    if let Err(error) = triage.answer_command(&payload, max_bytes) {
                        warn!("cannot execute a hub's command: {error:#}");
                    }
                }
                _ => {}
            }
        }
    }
}

/// Reports from `store` whenever the sensor is connected to a broker, until the returned worker is dropped.
pub fn start_hub_reporter(store: Store, health: Health) -> Result<AsyncWorker> {
    let mut reporter = HubReporter {
        triage: TriageReporter::new(store.clone(), health.clone()),
        store,
        health,
        session: None,
        resend_due_at: Instant::now(),
        feed_due_at: Instant::now(),
    };
    AsyncWorker::start("hub-reporter", async move |signal| {
        while !signal.is_stopping() {
            reporter.run_due_tasks();
            signal.wait_for_wake(POLL_INTERVAL).await;
        }
    })
}
