//! Parses and bounds the messages that the broker delivers. They are untrusted input.
//!
//! Only the topic names the sensor, because that is what the broker's access control protects.

use anyhow::{Context, Result, bail, ensure};
use detector::alert::{ALERT_SCHEMA_VERSION, Alert};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::triage_messages::{parse_announcement, parse_decisions, parse_reply};
use crate::config::SafeName;
use crate::remote::{ANNOUNCEMENT_SUBTOPIC, Announcement, DECISIONS_SUBTOPIC, DecisionBatch, REPLY_SUBTOPIC, Reply};
use crate::sinks::encode_alert;
use crate::sinks::hub_reporter::{
    AlertManifest, INVENTORY_SUBTOPIC, MANIFEST_SUBTOPIC, MAX_MANIFEST_ALERTS, RESENT_SUBTOPIC,
};
use crate::store::{AlertKey, InventoryPage, MAX_INVENTORY_PAGE_BYTES, MAX_INVENTORY_PAGES, SensorReport, StoredAlert};

/// A larger message is rejected.
const MAX_PAYLOAD_BYTES: usize = 1 << 20;

/// A larger alert is truncated, as for a broker with this limit.
pub const MAX_ALERT_BYTES: usize = 64 << 10;

const MAX_ID_BYTES: usize = 64;

// Further items and characters are dropped.
const MAX_LIST_ITEMS: usize = 16;
const MAX_NAME_CHARS: usize = 64;
const MAX_CAUSE_CHARS: usize = 300;

/// The tag of an alert from a capture file.
const REPLAY_TAG: &str = "replay";

/// An alert whose `id` and `incident` are keys of the hub's store.
#[derive(Debug)]
pub struct ReceivedAlert {
    pub stored: StoredAlert,
    /// False for release 0.1.0, which does not say which revisions are escalations.
    pub has_escalation_revision: bool,
}

#[derive(Debug)]
pub enum MessageBody {
    Alert(Box<ReceivedAlert>),
    Online(Box<SensorReport>),
    Offline,
    /// The retained status was deleted.
    StatusCleared,
    Manifest(AlertManifest),
    Inventory {
        page_index: usize,
        page: InventoryPage,
    },
    Announcement(Box<Announcement>),
    Decisions(Box<DecisionBatch>),
    Reply {
        reply: Reply,
        chunk: Vec<u8>,
    },
    /// Another retained message was deleted.
    Cleared,
    /// The text is the reason.
    Rejected(String),
}

#[derive(Debug)]
pub struct SensorMessage {
    pub sensor: String,
    pub body: MessageBody,
    /// True if the broker sent it because of a new subscription, so it may be old.
    pub is_retained: bool,
}

#[derive(Deserialize)]
struct AlertEnvelope {
    #[serde(default, rename = "replay")]
    is_replay: bool,
}

#[derive(Deserialize)]
struct StatusEnvelope {
    #[serde(rename = "online")]
    is_online: bool,
}

/// Returns the topic filters that match every message of every sensor.
pub fn list_topic_filters() -> [String; 8] {
    let inventory = format!("{INVENTORY_SUBTOPIC}/+");
    [
        "alerts/+",
        "status",
        MANIFEST_SUBTOPIC,
        RESENT_SUBTOPIC,
        &inventory,
        DECISIONS_SUBTOPIC,
        REPLY_SUBTOPIC,
        ANNOUNCEMENT_SUBTOPIC,
    ]
    .map(|subtopic| format!("gridtap/+/{subtopic}"))
}

fn truncate_text(text: &mut String, max_chars: usize) {
    if let Some((offset, _)) = text.char_indices().nth(max_chars) {
        text.truncate(offset);
        text.shrink_to_fit();
    }
}

fn truncate_list<T>(items: &mut Vec<T>) {
    items.truncate(MAX_LIST_ITEMS);
    items.shrink_to_fit();
}

pub(super) fn parse_json<T: DeserializeOwned>(payload: &[u8]) -> Result<T> {
    serde_json::from_slice(payload).context("invalid payload")
}

/// The hub's own ids contain a dot, so no sensor can replace or end one of those alerts.
pub(super) fn validate_id(key: &str, id: &str) -> Result<()> {
    let has_valid_characters = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    ensure!(
        has_valid_characters && (1..=MAX_ID_BYTES).contains(&id.len()),
        "`{key}` must be 1 to {MAX_ID_BYTES} ASCII letters, digits, '-' or '_'"
    );
    Ok(())
}

fn parse_alert(sensor: &SafeName, payload: &[u8]) -> Result<ReceivedAlert> {
    let AlertEnvelope { is_replay } = parse_json(payload)?;
    let mut alert: Alert = parse_json(payload)?;
    ensure!(alert.schema == ALERT_SCHEMA_VERSION, "`schema` is {}; expected {ALERT_SCHEMA_VERSION}", alert.schema);
    validate_id("id", &alert.id)?;
    validate_id("incident", &alert.incident)?;
    if payload.len() > MAX_ALERT_BYTES {
        let truncated = encode_alert(&StoredAlert { alert, is_replay }, sensor, MAX_ALERT_BYTES)?;
        ensure!(truncated.len() <= MAX_ALERT_BYTES, "the alert exceeds {MAX_ALERT_BYTES} bytes without its lists");
        alert = parse_json(&truncated)?;
    }
    let has_escalation_revision = !alert.sources.is_empty() && !alert.targets.is_empty();
    if !has_escalation_revision {
        alert = alert.migrate_v1();
    }
    let sensor = sensor.to_string();
    alert.id = AlertKey::format(&alert.id, &sensor);
    alert.incident = AlertKey::format(&alert.incident, &sensor);
    alert.escalation_revision = alert.escalation_revision.min(alert.revision);
    alert.last_seen = alert.last_seen.max(alert.first_seen);
    alert.tags.retain(|tag| tag != REPLAY_TAG && tag.len() <= MAX_NAME_CHARS);
    truncate_list(&mut alert.tags);
    alert.tags.extend(is_replay.then(|| REPLAY_TAG.into()));
    Ok(ReceivedAlert { stored: StoredAlert { alert, is_replay }, has_escalation_revision })
}

fn parse_status(payload: &[u8]) -> Result<MessageBody> {
    if !parse_json::<StatusEnvelope>(payload)?.is_online {
        return Ok(MessageBody::Offline);
    }
    let mut report: SensorReport = parse_json(payload)?;
    truncate_list(&mut report.interfaces);
    let optional_names = [&mut report.version, &mut report.hostname, &mut report.profile_hash].into_iter().flatten();
    let interface_names = report.interfaces.iter_mut().map(|interface| &mut interface.name);
    optional_names
        .chain(interface_names)
        .chain([&mut report.mode])
        .for_each(|name| truncate_text(name, MAX_NAME_CHARS));
    let faults = report.faults.into_iter().filter(|(component, _)| component.len() <= MAX_NAME_CHARS);
    report.faults = faults.take(MAX_LIST_ITEMS).collect();
    report.faults.values_mut().chain(&mut report.outage_cause).for_each(|cause| truncate_text(cause, MAX_CAUSE_CHARS));
    report.learning_progress = report.learning_progress.clamp(0.0, 1.0);
    Ok(MessageBody::Online(report.into()))
}

fn parse_manifest(payload: &[u8]) -> Result<AlertManifest> {
    let manifest: AlertManifest = parse_json(payload)?;
    ensure!(manifest.alerts.len() <= MAX_MANIFEST_ALERTS, "it lists more than {MAX_MANIFEST_ALERTS} alerts");
    manifest.alerts.iter().try_for_each(|entry| validate_id("id", &entry.id))?;
    Ok(manifest)
}

fn parse_inventory(page_index: &str, payload: &[u8]) -> Result<MessageBody> {
    let page_index = page_index.parse().ok().filter(|index| *index < MAX_INVENTORY_PAGES);
    let page_index = page_index.with_context(|| format!("the page index must be below {MAX_INVENTORY_PAGES}"))?;
    ensure!(payload.len() <= MAX_INVENTORY_PAGE_BYTES, "the page exceeds {MAX_INVENTORY_PAGE_BYTES} bytes");
    let mut page: InventoryPage = parse_json(payload)?;
    for host in &mut page.hosts {
        ensure!(host.ip.is_some() || !host.macs.is_empty(), "a host has neither `ip` nor `macs`");
        host.bound_fields();
    }
    Ok(MessageBody::Inventory { page_index, page })
}

fn parse_body(sensor: &SafeName, subtopic: &str, payload: &[u8]) -> Result<MessageBody> {
    ensure!(payload.len() <= MAX_PAYLOAD_BYTES, "its {} bytes exceed the limit of {MAX_PAYLOAD_BYTES}", payload.len());
    Ok(match subtopic.split_once('/').unwrap_or((subtopic, "")) {
        ("status", "") if payload.is_empty() => MessageBody::StatusCleared,
        _ if payload.is_empty() => MessageBody::Cleared,
        ("status", "") => parse_status(payload)?,
        ("alerts" | RESENT_SUBTOPIC, _) => MessageBody::Alert(parse_alert(sensor, payload)?.into()),
        (MANIFEST_SUBTOPIC, "") => MessageBody::Manifest(parse_manifest(payload)?),
        (INVENTORY_SUBTOPIC, page_index) => parse_inventory(page_index, payload)?,
        (ANNOUNCEMENT_SUBTOPIC, "") => MessageBody::Announcement(parse_announcement(payload)?.into()),
        (DECISIONS_SUBTOPIC, "") => MessageBody::Decisions(parse_decisions(payload)?.into()),
        (REPLY_SUBTOPIC, "") => parse_reply(payload).map(|(reply, chunk)| MessageBody::Reply { reply, chunk })?,
        _ => bail!("unknown topic"),
    })
}

/// Fails if `topic` names no valid sensor. An invalid `payload` gives [`MessageBody::Rejected`].
pub fn parse_message(topic: &str, payload: &[u8], is_retained: bool) -> Result<SensorMessage> {
    let levels = topic.strip_prefix("gridtap/").and_then(|levels| levels.split_once('/'));
    let (sensor, subtopic) = levels.context("expected a topic that starts with gridtap/SENSOR/")?;
    let sensor: SafeName = sensor.parse().context("invalid sensor name in the topic")?;
    let body = parse_body(&sensor, subtopic, payload).unwrap_or_else(|error| {
        let mut reason = format!("{subtopic}: {error:#}");
        truncate_text(&mut reason, MAX_CAUSE_CHARS);
        MessageBody::Rejected(reason)
    });
    Ok(SensorMessage { sensor: sensor.to_string(), body, is_retained })
}
