//! The requests and responses of the control socket. Their serde names are part of the protocol.

use std::path::PathBuf;

use detector::asset::host_list::Host;
use detector::records::{CaptureOutage, DeviceRecord, Signal, TrafficCount, WindowScore, WriteRecord};
use serde::{Deserialize, Serialize};

use super::api;
use crate::audit::{AuditRequest, AuditResponse};
use crate::runtime::{ControlCommand, SensorStatus};
use crate::store::search::SearchQuery;
use crate::store::{AlertFilter, EntityFilter, SignalSample, StoredAlert, TierUsage, TimeRange};

/// A query or a command. A filter field of `None` matches everything.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ControlRequest {
    /// The matching alerts, oldest first.
    Alerts(AlertFilter),
    Writes {
        period: TimeRange,
        device: Option<EntityFilter>,
        /// The first words of a point's name or description.
        point: Option<String>,
        #[serde(default)]
        search: SearchQuery,
    },
    Signals {
        device: Option<EntityFilter>,
    },
    Values {
        period: TimeRange,
        /// A signal's name or point description, in any letter case.
        signal: String,
    },
    Scores {
        period: TimeRange,
        device: Option<EntityFilter>,
    },
    Traffic(TimeRange),
    Tiers,
    Inventory {
        device: Option<EntityFilter>,
        #[serde(default)]
        search: SearchQuery,
    },
    /// The hosts that sent anything in `period`, or before and after it.
    Hosts {
        period: TimeRange,
        device: Option<EntityFilter>,
        search: SearchQuery,
    },
    #[serde(rename = "Blind")]
    Outages(TimeRange),
    /// Requires a running sensor.
    Status,
    /// Requires a running sensor, and has no response.
    #[serde(rename = "Order")]
    Command(ControlCommand),
    Api(api::ApiRequest),
    Audit(AuditRequest),
    /// Takes a snapshot for a backup, and records that in the audit journal.
    Snapshot {
        user: String,
        description: String,
    },
}

/// One record of the result of a [`ControlRequest`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ControlResponse {
    Alert(Box<StoredAlert>),
    Write(WriteRecord),
    Signal(Signal),
    Value(SignalSample),
    Score(WindowScore),
    Traffic(TrafficCount),
    Tier(TierUsage),
    Device(DeviceRecord),
    Host(Box<Host>),
    #[serde(rename = "Blind")]
    Outage(CaptureOutage),
    Status(Box<SensorStatus>),
    Api(serde_json::Value),
    Audit(Box<AuditResponse>),
    /// The snapshot's directory, which the client removes.
    Snapshot(PathBuf),
}
