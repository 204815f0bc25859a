//! What the audit journal records. The serde names are the documented keys of its records.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Context, Error, Result};
use detector::alert::{AlertKind, Severity};
use detector::behaviour::Behaviour;
use parsers::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{Display, IntoStaticStr, VariantNames};

use crate::store::StoredAlert;

/// The length of a SHA-256 in hexadecimal digits.
pub(super) const HASH_LENGTH: usize = 64;

/// Longer text is truncated, which bounds the size of an alert's record.
const MAX_TEXT_BYTES: usize = 400;

/// A record's sequence number and hash, written `SEQ:HASH`. It authenticates every record up to that one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct AuditAnchor {
    pub sequence: u64,
    pub hash: String,
}

/// What precedes the first record.
impl Default for AuditAnchor {
    fn default() -> AuditAnchor {
        AuditAnchor { sequence: 0, hash: "0".repeat(HASH_LENGTH) }
    }
}

impl fmt::Display for AuditAnchor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.sequence, self.hash)
    }
}

impl FromStr for AuditAnchor {
    type Err = Error;

    fn from_str(text: &str) -> Result<AuditAnchor> {
        let parse_anchor = || {
            let (sequence, hash) = text.split_once(':')?;
            let is_hash = hash.len() == HASH_LENGTH && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
            Some(AuditAnchor { sequence: sequence.parse().ok().filter(|_| is_hash)?, hash: hash.to_lowercase() })
        };
        parse_anchor().context("expected SEQ:HASH, a record's sequence number and its 64 hexadecimal digits")
    }
}

impl TryFrom<String> for AuditAnchor {
    type Error = Error;

    fn try_from(text: String) -> Result<AuditAnchor> {
        text.parse()
    }
}

impl From<AuditAnchor> for String {
    fn from(anchor: AuditAnchor) -> String {
        anchor.to_string()
    }
}

/// An alert, as it was when it opened, escalated or ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuditedAlert {
    pub id: String,
    pub revision: u32,
    pub ended: bool,
    pub severity: Severity,
    pub kind: AlertKind,
    pub behaviour: Behaviour,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    pub source: String,
    pub target: String,
    pub summary: String,
    #[serde(default, rename = "replay", skip_serializing_if = "std::ops::Not::not")]
    pub is_replay: bool,
    #[serde(default, rename = "muted", skip_serializing_if = "std::ops::Not::not")]
    pub is_muted: bool,
}

impl From<&StoredAlert> for AuditedAlert {
    fn from(StoredAlert { alert, is_replay }: &StoredAlert) -> AuditedAlert {
        let truncate_text = |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        AuditedAlert {
            id: alert.id.clone(),
            revision: alert.revision,
            ended: alert.ended,
            severity: alert.severity,
            kind: alert.kind,
            behaviour: alert.behaviour,
            first_seen: alert.first_seen,
            last_seen: alert.last_seen,
            source: truncate_text(&alert.source),
            target: truncate_text(&alert.target),
            summary: truncate_text(&alert.summary),
            is_replay: *is_replay,
            is_muted: alert.is_muted(),
        }
    }
}

/// The limit for which retention removes records.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RemovalCause {
    Age,
    Quota,
}

/// What one pass of retention removes from the store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RemovalCounts {
    #[serde(rename = "alerts")]
    pub alert_count: usize,
    #[serde(rename = "captures")]
    pub capture_count: usize,
    /// The alerts, or for a removal of captures alone the captures, that were still open.
    #[serde(rename = "open")]
    pub open_count: usize,
    #[serde(rename = "history_blocks")]
    pub block_count: usize,
}

/// The removal of the oldest records of the audit journal itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalPruning {
    pub cause: RemovalCause,
    /// The last record that was removed.
    pub through: AuditAnchor,
    /// By record type, the time of the latest record that this or an earlier pruning has removed without a copy.
    pub removed_until: BTreeMap<String, Timestamp>,
    /// The first problem that verification found beforehand, so that pruning cannot conceal it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

/// `sensor` is the name of a hub's sensor, and `None` for the process that writes the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, IntoStaticStr, VariantNames)]
#[serde(tag = "type", rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum AuditEvent {
    Alert(AuditedAlert),
    /// An entry of the triage log, in the form that the API returns.
    Decision {
        decision: Value,
    },
    Login {
        #[serde(rename = "who")]
        user: String,
        address: IpAddr,
    },
    Logout {
        #[serde(rename = "who")]
        user: String,
        address: IpAddr,
    },
    FailedLogin {
        /// `None` unless it is an account's name, because users sometimes type their password into that field.
        #[serde(rename = "who")]
        user: Option<String>,
        address: IpAddr,
        cause: String,
    },
    Account {
        #[serde(rename = "who")]
        user: String,
        account: String,
        #[serde(rename = "what")]
        description: String,
    },
    /// A version of the profile has come into force.
    Profile {
        /// `None` for a file that another command wrote.
        #[serde(rename = "who")]
        user: Option<String>,
        #[serde(rename = "why")]
        reason: Option<String>,
        #[serde(rename = "what")]
        description: String,
        version: u32,
        digest: String,
    },
    Hold {
        #[serde(rename = "who")]
        user: String,
        #[serde(rename = "why")]
        reason: String,
        #[serde(rename = "what")]
        description: String,
        incident: String,
    },
    /// A blind period that has ended.
    Outage {
        sensor: Option<String>,
        start: Timestamp,
        end: Timestamp,
        cause: String,
    },
    /// A process has started or stopped, or has changed its mode, its profile or its settings.
    Status {
        sensor: Option<String>,
        #[serde(rename = "what")]
        description: String,
    },
    /// A hub has begun or ceased to monitor a sensor.
    Fleet {
        sensor: String,
        #[serde(rename = "monitored")]
        is_monitored: bool,
    },
    /// The anchor that a sensor has published, as a hub has received it.
    Anchor {
        sensor: String,
        anchor: AuditAnchor,
        /// The previous anchor, if this one cannot follow it in one chain.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        contradicts: Option<AuditAnchor>,
    },
    /// A hub's signed command was sent, executed or answered.
    Command {
        sensor: Option<String>,
        #[serde(rename = "who")]
        user: String,
        #[serde(rename = "what")]
        description: String,
    },
    RejectedCommand {
        sensor: Option<String>,
        #[serde(rename = "what")]
        description: String,
    },
    /// A backup or a restore.
    Backup {
        #[serde(rename = "who")]
        user: String,
        #[serde(rename = "what")]
        description: String,
    },
    Removal {
        cause: RemovalCause,
        #[serde(flatten)]
        counts: RemovalCounts,
    },
    Pruning(JournalPruning),
    /// `count` events of `event_type` exceeded a limit, and have no records of their own.
    Omitted {
        event_type: String,
        count: u64,
    },
}

impl AuditEvent {
    /// Returns the value of the key `type`.
    pub fn get_type(&self) -> &'static str {
        self.into()
    }
}

/// An event with its position in the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuditEntry {
    #[serde(rename = "seq")]
    pub sequence: u64,
    /// When the event was first recorded, by the wall clock.
    pub time: Timestamp,
    #[serde(flatten)]
    pub event: AuditEvent,
}
