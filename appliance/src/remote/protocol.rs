//! The messages of central triage, which `docs/central-triage.md` specifies. The serde names are part of that protocol
//! and of the store's format.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use parsers::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use crate::store::{DecidedState, Document};
use crate::triage::{FeedCursor, TriageAction};

// The topic levels after `gridtap/<sensor>/`.
pub const COMMAND_SUBTOPIC: &str = "hub/command";
pub const FEED_REQUEST_SUBTOPIC: &str = "hub/decisions";
pub const ANNOUNCEMENT_SUBTOPIC: &str = "triage";
pub const DECISIONS_SUBTOPIC: &str = "decisions";
pub const REPLY_SUBTOPIC: &str = "reply";

/// Precedes the signed bytes, so that a signature is valid for no other protocol or version.
const SIGNATURE_CONTEXT: &[u8] = b"gridtap command 1\n";

/// The most bytes of a file in one message.
const MAX_CHUNK_BYTES: usize = 64 << 10;

/// A larger capture is not fetched. A sensor records at most 3 MiB for an alert.
pub const MAX_CAPTURE_BYTES: usize = 4 << 20;

/// The most rules, and the most rejections, in an announcement.
pub const MAX_ANNOUNCED_RULES: usize = 50;
pub const MAX_ANNOUNCED_REJECTIONS: usize = 10;

/// The longest text in an announcement or a reply, in characters.
const MAX_TEXT_CHARS: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum OfferKind {
    Policy,
    Profile,
}

impl OfferKind {
    /// A sensor holds an offer in memory while it arrives.
    pub const fn get_max_bytes(self) -> usize {
        match self {
            OfferKind::Policy => 1 << 20,
            OfferKind::Profile => 32 << 20,
        }
    }
}

/// Alerts and rules have their ids at the sensor, not the hub's keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum CommandBody {
    Decide {
        decision: TriageAction,
        /// The revision that the operator saw, by alert id.
        revisions: BTreeMap<String, u32>,
        /// The last of the sensor's decisions that the hub had at the time.
        seen: Option<FeedCursor>,
    },
    FetchCapture {
        alert: String,
    },
    /// `digest` is the file's SHA-256.
    Offer {
        kind: OfferKind,
        digest: String,
        #[serde(rename = "bytes")]
        byte_count: usize,
    },
}

impl CommandBody {
    pub fn get_alert_ids(&self) -> &[String] {
        match self {
            CommandBody::Decide { decision, .. } => decision.get_alert_ids(),
            CommandBody::FetchCapture { alert } => std::slice::from_ref(alert),
            CommandBody::Offer { .. } => &[],
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    /// The same in every transmission, so that the sensor executes the command once.
    pub id: String,
    pub sensor: String,
    #[serde(rename = "who")]
    pub user: String,
    #[serde(rename = "why")]
    pub reason: String,
    #[serde(flatten)]
    pub body: CommandBody,
}

/// One attempt to deliver a command. The hub signs each anew, so a command can wait for days and still be fresh.
#[derive(Serialize, Deserialize)]
pub struct Transmission {
    /// From the sensor's latest announcement.
    pub nonce: String,
    /// By the hub's clock. It only makes the signature unique, and no clock is compared with it.
    #[serde(rename = "sent")]
    pub send_time: Timestamp,
    /// In the offered file, or in the requested capture.
    pub offset: usize,
    pub command: Command,
}

/// Returns `header` as a line of JSON, followed by `chunk`.
pub fn encode_frame(header: &impl Serialize, chunk: &[u8]) -> Result<Vec<u8>> {
    Ok([&serde_json::to_vec(header)?[..], b"\n", chunk].concat())
}

fn split_first_line(bytes: &[u8]) -> (&[u8], &[u8]) {
    bytes.split_at(memchr::memchr(b'\n', bytes).map_or(bytes.len(), |index| index + 1))
}

/// The inverse of [`encode_frame`].
pub fn parse_frame<T: DeserializeOwned>(frame: &[u8]) -> Result<(T, &[u8])> {
    let (header, chunk) = split_first_line(frame);
    Ok((serde_json::from_slice(header).context("invalid payload")?, chunk))
}

/// Returns the signature of `frame` as a line of hexadecimal digits, followed by `frame`.
pub fn sign_frame(key: &SigningKey, frame: &[u8]) -> Vec<u8> {
    let signature = key.sign(&[SIGNATURE_CONTEXT, frame].concat());
    [hex::encode(signature.to_bytes()).as_bytes(), b"\n", frame].concat()
}

/// Returns the signature and the frame in `payload`, or `None` unless one of `keys` has signed it.
pub fn verify_frame<'a>(keys: &[VerifyingKey], payload: &'a [u8]) -> Option<(Signature, &'a [u8])> {
    let (line, frame) = split_first_line(payload);
    let signature = Signature::from_slice(&hex::decode(line.trim_ascii_end()).ok()?).ok()?;
    let message = [SIGNATURE_CONTEXT, frame].concat();
    keys.iter().any(|key| key.verify_strict(&message, &signature).is_ok()).then_some((signature, frame))
}

/// Returns the chunk size for a broker that takes payloads of `max_payload_bytes`. Half is left for the header.
pub fn compute_chunk_bytes(max_payload_bytes: usize) -> usize {
    (max_payload_bytes / 2).clamp(1, MAX_CHUNK_BYTES)
}

/// Returns `text`, or its start and an ellipsis if it exceeds `MAX_TEXT_CHARS`.
pub fn abbreviate_text(text: &str) -> String {
    match text.char_indices().nth(MAX_TEXT_CHARS) {
        Some((offset, _)) => format!("{}…", &text[..offset]),
        None => text.into(),
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "kebab-case")]
pub enum CommandResult {
    Done {
        message: String,
    },
    /// The decision was applied to only some of its alerts.
    Partial {
        message: String,
    },
    Refused {
        message: String,
    },
    /// The sensor has the offered file up to `offset`.
    Continue {
        offset: usize,
    },
    /// The chunk is the capture from `offset`. `digest` is the SHA-256 of the whole capture.
    Chunk {
        offset: usize,
        #[serde(rename = "bytes")]
        byte_count: usize,
        digest: String,
    },
}

/// The state of an alert at its sensor, at the time of the message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReportedState {
    #[serde(flatten)]
    pub state: DecidedState,
    #[serde(rename = "ended")]
    pub has_ended: bool,
}

/// By alert id. An alert that the sensor does not store is absent.
pub type ReportedStates = BTreeMap<String, ReportedState>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Reply {
    pub id: String,
    #[serde(flatten)]
    pub result: CommandResult,
    #[serde(default)]
    pub states: ReportedStates,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum RejectionCause {
    /// No key in the sensor's settings has signed it.
    Forged,
    /// It is signed, and this release cannot parse it.
    Malformed,
    Misaddressed,
    Replayed,
    Expired,
}

/// A message on the command topic that the sensor did not execute.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rejection {
    /// By the sensor's clock.
    pub time: Timestamp,
    pub cause: RejectionCause,
    pub detail: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RejectionLog {
    /// Since the sensor's store was created.
    #[serde(rename = "total")]
    pub total_count: u64,
    /// Those with the cause `expired`, which a slow link can also produce.
    #[serde(rename = "expired")]
    pub expired_count: u64,
    /// Oldest first.
    pub latest: Vec<Rejection>,
}

impl Document for RejectionLog {
    const TABLE: &'static str = "command-rejections";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AnnouncedRule {
    pub id: String,
    #[serde(rename = "who")]
    pub user: String,
    #[serde(rename = "what")]
    pub description: String,
}

/// The retained message from which a hub learns how to command a sensor, and whether it has all of its decisions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Announcement {
    /// As in the status. It identifies the process that `nonce` belongs to.
    #[serde(rename = "started")]
    pub start_time: Timestamp,
    pub nonce: String,
    /// The public keys that the sensor obeys, in hexadecimal.
    pub keys: Vec<String>,
    pub max_payload_bytes: usize,
    pub last_decision: Option<FeedCursor>,
    /// The active suppression rules, newest first.
    pub rules: Vec<AnnouncedRule>,
    pub rule_count: usize,
    pub rejections: RejectionLog,
}

/// A hub stores the latest announcement under the sensor's name.
impl Document for Announcement {
    const TABLE: &'static str = "fleet-announcements";
}
