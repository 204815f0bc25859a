//! What a hub knows of one sensor. The serde names are part of the store's format and of the API.

use std::collections::BTreeMap;

use parsers::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString};

use crate::runtime::InterfaceStatus;
use crate::store::{AuditAnchor, Document};

/// The keys of a sensor's status message that a hub uses. Each is optional, because sensors of any version send it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SensorReport {
    #[serde(rename = "seeing")]
    pub is_capture_healthy: bool,
    /// Release 0.1.0 sends neither this nor the next three.
    pub version: Option<String>,
    pub hostname: Option<String>,
    pub profile_hash: Option<String>,
    pub heartbeat_seconds: Option<u32>,
    #[serde(rename = "started")]
    pub start_time: Option<Timestamp>,
    /// By the sensor's clock.
    #[serde(rename = "updated")]
    pub update_time: Option<Timestamp>,
    pub mode: String,
    #[serde(rename = "learned")]
    pub learning_progress: f32,
    #[serde(rename = "blind")]
    pub outage_cause: Option<String>,
    pub interfaces: Vec<InterfaceStatus>,
    #[serde(rename = "last_packet")]
    pub last_packet_time: Option<Timestamp>,
    #[serde(rename = "messages")]
    pub message_count: u64,
    #[serde(rename = "outbox")]
    pub outbox_count: u64,
    #[serde(rename = "trouble")]
    pub faults: BTreeMap<String, String>,
    pub audit_anchor: Option<AuditAnchor>,
}

/// Sorted by urgency, the most urgent first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumIter, EnumString,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum SensorState {
    /// It has stopped, or the broker has published its will.
    Offline,
    /// Its heartbeat is overdue.
    Silent,
    /// Two processes publish under its name.
    DuplicateName,
    CaptureOutage,
    /// It captures, and one of its components is failing.
    Fault,
    /// It has sent alerts only, as `replay` and `test-alert` do.
    #[default]
    NoStatus,
    Online,
}

/// An interval in which the hub had no assurance that the sensor was capturing, by the hub's clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SensorOutage {
    pub start: Timestamp,
    /// `None` while it lasts.
    pub end: Option<Timestamp>,
    pub cause: String,
}

/// One of the processes that publish under a name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SensorInstance {
    pub hostname: Option<String>,
    #[serde(rename = "started")]
    pub start_time: Timestamp,
    #[serde(rename = "updated")]
    pub update_time: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SensorRecord {
    #[serde(rename = "sensor")]
    pub name: String,
    pub state: SensorState,
    /// When the hub last received a new status with `online` set.
    #[serde(rename = "last_heartbeat")]
    pub last_heartbeat_time: Option<Timestamp>,
    /// That status.
    #[serde(rename = "status")]
    pub report: Option<SensorReport>,
    /// The latest ones, oldest first.
    pub outages: Vec<SensorOutage>,
    /// Empty unless several processes use the name.
    pub duplicates: Vec<SensorInstance>,
    /// Messages on its topics that were invalid or exceeded a limit.
    #[serde(rename = "rejected")]
    pub rejected_count: u64,
    pub last_rejection: Option<String>,
}

impl SensorRecord {
    /// Returns true if the hub has had a status from the sensor, and so notices its outages.
    pub fn is_monitored(&self) -> bool {
        self.state != SensorState::NoStatus
    }
}

impl Document for SensorRecord {
    const TABLE: &'static str = "fleet-sensors";
}
