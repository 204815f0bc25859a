//! The status that a running sensor reports.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use detector::alert::{AlertKind, Severity};
use detector::util::format::format_number;
use parsers::{AppProtocol, Duration, Timestamp, UninspectedCounts};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use super::{ResourceLimit, read_wall_clock};

/// An older status means that the packet thread has stalled.
const MAX_STATUS_AGE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum SensorMode {
    #[default]
    Starting,
    /// Collecting training data. In this mode and in `Training`, only the checks that need no profile run.
    Learning,
    Training,
    Detecting,
    /// The process is a hub, and captures nothing.
    Hub,
}

/// A part of the sensor that can fail while detection continues. Its name is the key of a fault in the status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Component {
    Disk,
    Store,
    History,
    Evidence,
    Broker,
    Sparkplug,
    Syslog,
    Eve,
    Transactions,
    Metrics,
    Learning,
    Reload,
    Triage,
    Console,
    Stdout,
    /// The Unix socket in the store's directory.
    Control,
    /// Damage to the store's files that was found and repaired recently.
    Damage,
    /// The training, merging and adoption of candidate profiles.
    Candidates,
    /// The audit journal, retention by age, and holds.
    Audit,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InterfaceStatus {
    pub name: String,
    #[serde(rename = "up")]
    pub is_up: bool,
    #[serde(rename = "packets")]
    pub packet_count: u64,
    /// Frames dropped since the start, by the interface or because the receive ring was full.
    #[serde(rename = "dropped")]
    pub dropped_count: u64,
}

/// The alert that was opened most recently.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastAlert {
    pub id: String,
    pub kind: AlertKind,
    pub severity: Severity,
    pub time: Timestamp,
    pub summary: String,
}

/// Counts the paging alerts that no operator has closed, without replayed ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenAlertCounts {
    #[serde(rename = "open")]
    pub open_count: u64,
    #[serde(rename = "unacknowledged")]
    pub unacknowledged_count: u64,
    #[serde(rename = "highest")]
    pub max_severity: Option<Severity>,
}

/// The state of a live sensor. Counters start at 0 with the process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SensorStatus {
    #[serde(rename = "sensor")]
    pub sensor_name: String,
    #[serde(rename = "started")]
    pub start_time: Timestamp,
    /// When the packet thread last updated the status, which it does at least every second.
    #[serde(rename = "updated")]
    pub update_time: Timestamp,
    pub mode: SensorMode,
    /// The fraction of the learning period that has been observed, from 0 to 1.
    #[serde(rename = "learned")]
    pub learning_progress: f32,
    /// The checksums of the baseline and of the models in use, as 16 hexadecimal digits. `None` without a profile.
    pub profile_hash: Option<String>,
    /// The cause of the current capture outage, or `None` if packets are being captured.
    #[serde(rename = "blind")]
    pub outage_cause: Option<String>,
    pub interfaces: Vec<InterfaceStatus>,
    #[serde(rename = "last_packet")]
    pub last_packet_time: Option<Timestamp>,
    #[serde(rename = "messages")]
    pub message_count: u64,
    #[serde(rename = "alerts")]
    pub alert_count: u64,
    /// Attempted reloads. If the last one failed, `faults` has the cause.
    #[serde(rename = "reloads")]
    pub reload_count: u64,
    #[serde(rename = "pages")]
    pub open_alerts: OpenAlertCounts,
    pub last_alert: Option<LastAlert>,
    /// `None` without a broker.
    pub broker_connected: Option<bool>,
    /// Alerts that the broker has yet to acknowledge.
    #[serde(rename = "outbox")]
    pub outbox_count: u64,
    /// Alerts that wait to be sent, by sink.
    #[serde(default, rename = "queued")]
    pub queued_counts: BTreeMap<Component, u64>,
    #[serde(rename = "store")]
    pub store_usage: Option<StoreUsage>,
    /// The last durable record of the audit journal, as `SEQ:HASH`.
    #[serde(default)]
    pub audit_anchor: Option<String>,
    /// The setting `store.max_age`.
    #[serde(default)]
    pub max_age_seconds: Option<i64>,
    /// The error message of each component that is failing.
    #[serde(rename = "trouble")]
    pub faults: BTreeMap<Component, String>,
    /// Items dropped or delayed at each limit. A limit that was never reached is absent.
    #[serde(rename = "shed")]
    pub overflow_counts: BTreeMap<ResourceLimit, u64>,
    /// Decode errors and evictions, by cause.
    #[serde(rename = "unread")]
    pub decoder_loss_counts: BTreeMap<String, u64>,
    /// The file of the profile in force. Only the sensor's own process has it.
    #[serde(skip)]
    pub profile_path: Option<PathBuf>,
    /// The finished attempts to execute `ReloadProfile`. Only the sensor's own process has it.
    #[serde(skip)]
    pub profile_load_count: u64,
    /// The recognized protocols whose commands are not decoded.
    #[serde(default, rename = "not_inspected")]
    pub uninspected: BTreeMap<AppProtocol, UninspectedCounts>,
}

impl SensorStatus {
    /// Returns false during a capture outage, and if the status is older than `MAX_STATUS_AGE`.
    pub fn is_capture_healthy(&self) -> bool {
        self.outage_cause.is_none() && read_wall_clock() - self.update_time < MAX_STATUS_AGE
    }
}

/// The store's size and its state with respect to the quota.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoreUsage {
    #[serde(rename = "budget")]
    pub quota_bytes: u64,
    /// The size of the live records, without the database's overhead.
    pub record_bytes: u64,
    pub evidence_bytes: u64,
    #[serde(rename = "alerts")]
    pub alert_count: usize,
    /// New devices, signals and score series that a full index rejected since the store was opened.
    #[serde(rename = "refused")]
    pub rejected_count: u64,
    #[serde(rename = "disk_full")]
    pub is_disk_full: bool,
    /// Ongoing and unsent alerts alone exceed their share of the quota.
    #[serde(rename = "over_budget")]
    pub is_over_quota: bool,
}

impl fmt::Display for StoreUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_megabytes = |bytes: u64| format_number(bytes.div_ceil(1_000_000) as f64);
        let records = format_megabytes(self.record_bytes);
        let evidence = format_megabytes(self.evidence_bytes);
        let quota = format_megabytes(self.quota_bytes);
        write!(f, "{records} MB of records, {evidence} MB of evidence, budget {quota} MB")
    }
}
