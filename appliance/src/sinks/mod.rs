//! Delivers alerts to the broker, the syslog server, the EVE file, standard output and the store.
//!
//! Each sink has its own bounded queue and its own thread, so none can delay another or detection. An alert stays in
//! a sink's queue until the sink confirms it.
//!
//! ```text
//!                    ┌> queue ─> MQTT      <─┐ reloads unacknowledged alerts after a restart or an overflow
//! alerts ─> Dispatcher ─> queue ─> store ────┘
//!                    └> queue ─> syslog, EVE, standard output (a queue each)
//! ```
//!
//! A new sink needs a file that implements [`AlertSink`] and [`SinkFactory`], a variant in `registry.rs`, and its
//! setting and flag. The labels of its faults and its queue are a [`Component`] and a [`ResourceLimit`].

mod config;
mod dispatcher;
mod eve;
mod history_writer;
pub(crate) mod hub_reporter;
mod mqtt;
mod outputs;
pub(crate) mod pcap_recorder;
mod prometheus;
mod queue;
mod registry;
mod services;
mod shutdown;
mod sparkplug;
pub mod stdout;
mod store_writer;
mod syslog;
#[cfg(test)]
mod tests;
mod transaction_log;
mod worker;

use anyhow::Result;

pub use config::OutputsConfig;
pub use dispatcher::Dispatcher;
pub use eve::get_eve_signature_id;
pub(crate) use mqtt::{encode_alert, encode_status};
pub use outputs::Outputs;
pub use queue::Delivery;
pub use services::StatusServices;

use crate::config::Settings;
use crate::runtime::{Component, Health, ResourceLimit, RunMode};

/// A sink's configuration, from which the sink is created at startup, after a failed attempt and on a reload.
pub trait SinkFactory {
    /// Returns `None` if `settings` does not enable the sink. It is called before privileges are dropped.
    fn from_settings(settings: &Settings) -> Option<Self>
    where
        Self: Sized;

    fn get_properties(&self) -> SinkProperties;

    /// Returns the verb phrase that `gridtap check` prints, such as "send CEF to udp://siem:514".
    fn describe_action(&self) -> String;

    /// Checks the files that the configuration names. It opens no connection and writes nothing.
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    /// Called before a batch command reads its input, so that an unwritable destination fails early.
    fn check_is_writable(&self) -> Result<()> {
        Ok(())
    }

    /// Called on the sink's own thread, so it may block. An error is reported as a fault, and the call is retried.
    fn create_sink(&self, run_mode: RunMode, health: Health) -> Result<Box<dyn AlertSink>>;
}

/// A destination for alerts. Every method runs on the sink's own thread and may block; a call that takes several
/// seconds is reported as a fault.
pub trait AlertSink: Send {
    /// Called before each batch, and at least every 100 ms.
    fn poll_status(&mut self) -> SinkStatus {
        SinkStatus::READY
    }

    /// Takes the oldest queued alerts. The sink confirms each, now or later; one that it drops unconfirmed returns to
    /// the queue and is retried with backoff. An error is reported as a fault until a later call succeeds.
    fn send_alerts(&mut self, deliveries: Vec<Delivery>) -> Result<()>;

    /// Called repeatedly during shutdown while no alert is waiting, so that the sink can confirm the rest early.
    fn flush_alerts(&mut self) {}

    /// Called once, at shutdown or when a reload replaces the sink.
    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// A sink's readiness, as returned by [`AlertSink::poll_status`].
#[derive(Clone, Default)]
pub struct SinkStatus {
    /// The largest batch that the sink accepts now.
    pub capacity: usize,
    /// True until the first connection attempt has ended. The sink must end it within a timeout of its own.
    pub is_connecting: bool,
    /// The current error, which is reported in the sensor's status.
    pub fault: Option<String>,
}

impl SinkStatus {
    pub const READY: SinkStatus = SinkStatus { capacity: 256, is_connecting: false, fault: None };

    pub fn from_error(error: &anyhow::Error) -> SinkStatus {
        SinkStatus { fault: Some(format!("{error:#}")), ..SinkStatus::default() }
    }
}

/// How the dispatcher treats a sink.
#[derive(Clone)]
pub struct SinkProperties {
    /// Identifies the sink and its faults; no two sinks share one. The queue of [`Component::Broker`] is the outbox.
    pub component: Component,
    /// Counts the alerts that its full queue drops.
    pub limit: ResourceLimit,
    /// For messages, such as "the EVE file eve.json".
    pub description: String,
    /// True if the sink also gets muted alerts.
    pub includes_muted: bool,
    /// True if the sink writes to a file or a pipe, which a replay waits for without a timeout.
    pub is_local: bool,
}

impl SinkProperties {
    pub fn new(component: Component, limit: ResourceLimit, description: String) -> SinkProperties {
        SinkProperties { component, limit, description, includes_muted: false, is_local: false }
    }
}
