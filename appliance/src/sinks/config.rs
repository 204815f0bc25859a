//! The configuration of every output: the sinks, the status services and the store.

use std::net::SocketAddr;

use anyhow::Result;

use super::registry::SinkConfig;
use super::sparkplug::SparkplugConfig;
use super::transaction_log::TransactionLogConfig;
use crate::config::{SafeName, Settings};

#[derive(Clone)]
pub struct OutputsConfig {
    pub(super) sensor_name: SafeName,
    pub(super) sinks: Vec<SinkConfig>,
    pub(super) sparkplug: Option<SparkplugConfig>,
    pub(super) metrics_address: Option<SocketAddr>,
    pub(super) transactions: Option<TransactionLogConfig>,
    pub(crate) has_store: bool,
    /// In bytes.
    pub(super) store_quota: Option<u64>,
    pub(super) max_age_seconds: Option<i64>,
}

impl OutputsConfig {
    /// Never fails: a missing or invalid file becomes a fault of its sink, unless [`OutputsConfig::validate`] is
    /// called.
    pub fn from_settings(settings: &Settings) -> OutputsConfig {
        OutputsConfig {
            sensor_name: settings.get_sensor_name(),
            sinks: SinkConfig::list_configured(settings),
            sparkplug: SparkplugConfig::from_settings(settings),
            metrics_address: settings.metrics.listen,
            transactions: TransactionLogConfig::from_settings(settings),
            has_store: settings.store.directory.is_some(),
            store_quota: settings.store.quota.map(|quota| quota.0),
            max_age_seconds: settings.get_max_age_seconds(),
        }
    }

    /// Checks the files that the sinks name. It opens no connection and writes nothing.
    pub fn validate(&self) -> Result<()> {
        self.transactions.iter().try_for_each(TransactionLogConfig::validate)?;
        self.sinks.iter().try_for_each(|sink| sink.as_factory().validate())
    }

    /// For a batch command, so that an unwritable path fails before the input is processed.
    pub fn check_files_are_writable(&self) -> Result<()> {
        self.transactions.iter().try_for_each(TransactionLogConfig::check_is_writable)?;
        self.sinks.iter().try_for_each(|sink| sink.as_factory().check_is_writable())
    }

    /// Returns a verb phrase for each output, such as "send CEF to udp://siem:514".
    pub fn describe_outputs(&self) -> Vec<String> {
        let mut lines: Vec<_> = self.sinks.iter().map(|sink| sink.as_factory().describe_action()).collect();
        if let Some(sparkplug) = &self.sparkplug {
            // Sparkplug implies a broker, whose line is the first.
            lines.insert(1, format!("report as the Sparkplug node {}/{}", sparkplug.group, sparkplug.name));
        }
        lines.extend(self.transactions.iter().map(|log| format!("append transactions to {}", log.path.display())));
        lines.extend(self.metrics_address.map(|address| format!("serve http://{address}/metrics")));
        lines
    }

    pub fn has_sinks(&self) -> bool {
        !self.sinks.is_empty()
    }
}
