//! Passes the engine's records to the sinks and the store.
//!
//! The caller's thread only queues work. Each sink, the history and the evidence captures have a thread of their own.
//!
//! ```text
//! alerts ─────────────> Dispatcher ────> a queue for each sink, and one for the store
//! other records ──────> HistoryWriter ─> store
//! packets and alerts ─> PcapRecorder ──> capture files
//! decoded events ─────> TransactionLog > its file
//! ```

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use detector::Profile;
use detector::asset::host_directory::HostDirectory;
use detector::records::Records;
use parsers::{EventBatch, Packet};
use tracing::warn;

use super::history_writer::HistoryWriter;
use super::hub_reporter::start_hub_reporter;
use super::pcap_recorder::PcapRecorder;
use super::transaction_log::TransactionLog;
use super::{AlertSink, Dispatcher, OutputsConfig, SinkProperties, StatusServices};
use crate::audit::AuditMonitor;
use crate::config::Settings;
use crate::control::ControlServer;
use crate::runtime::async_worker::AsyncWorker;
use crate::runtime::supervisor::Supervisor;
use crate::runtime::{Component, Health, ResourceLimit, RunMode, join_with_timeout, spawn_thread};
use crate::store::Store;
use crate::triage::SuppressionRules;

/// How long a live sensor that is stopping waits for history and evidence to be written.
const HISTORY_CLOSE_TIMEOUT: Duration = Duration::from_secs(20);

/// Limits the write records, and separately the capture outages, that wait for the store to open. About 10 MB.
pub(super) const MAX_PENDING_AUDIT_ROWS: usize = 50_000;

/// The writers of an open store, apart from the dispatcher.
struct HistoryOutputs {
    store: Store,
    recorder: PcapRecorder,
    history_writer: HistoryWriter,
    hub_reporter: Option<AsyncWorker>,
    audit_monitor: Option<AuditMonitor>,
}

impl HistoryOutputs {
    fn close(self) -> Result<()> {
        drop(self.hub_reporter);
        drop(self.audit_monitor);
        let recorder_result = self.recorder.close();
        recorder_result.and(self.history_writer.close())
    }
}

/// Every destination of a run: the sinks, the store, the status services and the control socket.
pub struct Outputs {
    run_mode: RunMode,
    health: Health,
    dispatcher: Dispatcher,
    services: StatusServices,
    transaction_log: Option<TransactionLog>,
    history: Option<HistoryOutputs>,
    /// The write records and capture outages that wait for a store that is configured but not open yet.
    pending_audit: Option<Records>,
    control_server: Option<Supervisor<ControlServer>>,
}

impl Outputs {
    /// Starts the outputs of a replay. Also returns the suppression rules of its store, if it has one.
    pub fn open(settings: &Settings) -> Result<(Outputs, SuppressionRules)> {
        let config = OutputsConfig::from_settings(settings);
        config.validate()?;
        let store = settings.store.directory.as_deref().map(Store::create).transpose()?;
        if let (Some(store), Some(quota)) = (&store, settings.store.quota) {
            store.set_quota(quota.0)?;
        }
        // After the store is created, since the file may be in its directory.
        config.check_files_are_writable()?;
        let rules = store.as_ref().map(SuppressionRules::load).transpose()?.unwrap_or_default();
        Ok((Outputs::start(RunMode::Replay, &config, store, Health::default()), rules))
    }

    /// An output that cannot start is retried: a live sensor reports the fault, and otherwise `close` returns it.
    pub fn start(run_mode: RunMode, config: &OutputsConfig, store: Option<Store>, health: Health) -> Outputs {
        let dispatcher = Dispatcher::start(run_mode, config, health.clone());
        let mut services = StatusServices::default();
        if run_mode == RunMode::Sensor {
            services.configure(config, &health);
            services.wait_for_listeners();
        }
        let pending_audit = config.has_store.then(Records::default);
        let mut outputs = Outputs {
            run_mode,
            health,
            dispatcher,
            services,
            transaction_log: None,
            history: None,
            pending_audit,
            control_server: None,
        };
        outputs.configure_transaction_log(config);
        if let Some(store) = store {
            outputs.attach_store(store);
            outputs.control_server.iter().for_each(Supervisor::wait_for_first_attempt);
        }
        outputs
    }

    /// Starts writing to `store`, beginning with the buffered alerts, write records and capture outages. Never blocks.
    pub fn attach_store(&mut self, store: Store) {
        self.dispatcher.attach_store(store.clone());
        let recorder = PcapRecorder::start(self.run_mode, store.clone(), self.health.clone());
        let mut history_writer = HistoryWriter::start(self.run_mode, store.clone(), self.health.clone());
        if let Err(error) = history_writer.write_records(&mut self.pending_audit.take().unwrap_or_default()) {
            self.health.report_result(Component::History, Err(error));
        }
        let hub_reporter =
            (self.run_mode == RunMode::Sensor).then(|| start_hub_reporter(store.clone(), self.health.clone()));
        let hub_reporter =
            hub_reporter.and_then(|result| result.inspect_err(|error| warn!("cannot report to a hub: {error:#}")).ok());
        let audit_monitor =
            (self.run_mode == RunMode::Sensor).then(|| AuditMonitor::start(store.clone(), self.health.clone()));
        self.history =
            Some(HistoryOutputs { store: store.clone(), recorder, history_writer, audit_monitor, hub_reporter });
        let sensor_health = (self.run_mode == RunMode::Sensor).then(|| self.health.clone());
        let start_server = move || ControlServer::start(store.clone(), sensor_health.clone()).map(Some);
        self.control_server = Some(Supervisor::start(Component::Control, self.health.clone(), None, start_server));
    }

    /// Adds a sink that the settings do not name. A reload keeps it.
    pub(crate) fn add_sink(&mut self, properties: SinkProperties, sink: Box<dyn AlertSink>) {
        self.dispatcher.add_sink(properties, sink);
    }

    /// Returns true if a store is attached, so that packets, scores and values are used.
    pub fn keeps_history(&self) -> bool {
        self.history.is_some()
    }

    /// Writes `directory` to the store, if one is attached. It blocks, so a live sensor must not call it.
    pub fn store_host_directory(&self, directory: &HostDirectory) -> Result<()> {
        self.history.as_ref().map_or(Ok(()), |history| history.store.put_host_directory(directory))
    }

    /// Buffers `packet` for evidence captures. Call it before sending the records that the packet causes.
    pub fn record_packet(&mut self, packet: &Packet) {
        if let Some(history) = &mut self.history {
            history.recorder.record_packet(packet);
        }
    }

    /// Queues `batch` for the transaction log, if there is one. The point list of `profile` names its points.
    pub fn log_transactions(&mut self, batch: &EventBatch, profile: &Arc<Profile>) -> Result<()> {
        let Some(log) = &mut self.transaction_log else { return Ok(()) };
        let result = log.queue_batch(batch, profile);
        self.handle_history_result(Component::Transactions, result)
    }

    /// The thread of a replaced log ends when it has written its queue.
    fn configure_transaction_log(&mut self, config: &OutputsConfig) {
        if self.transaction_log.as_ref().map(|log| &log.config) != config.transactions.as_ref() {
            self.health.report_result(Component::Transactions, Ok(()));
            let start_log = |config| TransactionLog::start(config, self.run_mode, self.health.clone());
            self.transaction_log = config.transactions.clone().map(start_log);
        }
    }

    /// Queues `records`. Call it several times a second, even with none. For a live sensor it neither blocks nor fails.
    pub fn send_records(&mut self, mut records: Records) -> Result<()> {
        let alerts = std::mem::take(&mut records.alerts);
        let recorder_result = self.history.as_mut().map_or(Ok(()), |history| history.recorder.record_alerts(&alerts));
        self.dispatcher.dispatch_alerts(alerts, std::mem::take(&mut records.refreshed_alerts));
        if let Some(pending) = &mut self.pending_audit {
            // A host record is not repeated, unlike a device's.
            let dropped_count = append_within_limit(&mut pending.writes, &mut records.writes)
                + append_within_limit(&mut pending.capture_outages, &mut records.capture_outages)
                + append_within_limit(&mut pending.hosts, &mut records.hosts);
            self.health.record_overflow(ResourceLimit::HistoryQueue, dropped_count as u64);
        }
        let history_result =
            self.history.as_mut().map_or(Ok(()), |history| history.history_writer.write_records(&mut records));
        self.handle_history_result(Component::Evidence, recorder_result)
            .and(self.handle_history_result(Component::History, history_result))
    }

    /// A live sensor reports an error as a fault of `component`, and a batch command returns it.
    fn handle_history_result(&self, component: Component, result: Result<()>) -> Result<()> {
        if self.run_mode == RunMode::Sensor && result.is_err() {
            self.health.report_result(component, result);
            return Ok(());
        }
        result
    }

    /// Applies reloaded settings without blocking. Connections whose settings are the same stay up.
    pub fn reconfigure(&mut self, config: &OutputsConfig) {
        self.dispatcher.configure(config);
        self.services.configure(config, &self.health);
        self.configure_transaction_log(config);
    }

    /// Returns when everything is stored and delivered, or when an output has made no progress for some seconds.
    pub fn close(self) -> Result<()> {
        let pending_count =
            self.pending_audit.map_or(0, |pending| pending.writes.len() + pending.capture_outages.len());
        if pending_count > 0 {
            warn!("the store could not be opened; writes and capture outages not stored: {pending_count}");
        }
        let history = self.history;
        let history_thread = spawn_thread("history-close", || history.map_or(Ok(()), HistoryOutputs::close));
        let delivery_result = self.dispatcher.close();
        self.services.stop();
        let timeout = if self.run_mode == RunMode::Sensor { HISTORY_CLOSE_TIMEOUT } else { Duration::MAX };
        let history_result = join_with_timeout(history_thread, timeout)
            .unwrap_or_else(|| Err(anyhow!("the store does not respond, so the latest history is not stored")));
        self.control_server.into_iter().for_each(Supervisor::stop);
        match history_result.and(self.transaction_log.map_or(Ok(()), TransactionLog::close)) {
            Err(error) if self.run_mode == RunMode::Sensor => warn!("{error:#}"),
            history_result => history_result?,
        }
        delivery_result
    }
}

/// Moves `rows` to `pending` until that has `MAX_PENDING_AUDIT_ROWS`. Returns how many rows were dropped.
fn append_within_limit<T>(pending: &mut Vec<T>, rows: &mut Vec<T>) -> usize {
    pending.append(rows);
    let dropped_count = pending.len().saturating_sub(MAX_PENDING_AUDIT_ROWS);
    pending.truncate(MAX_PENDING_AUDIT_ROWS);
    dropped_count
}
