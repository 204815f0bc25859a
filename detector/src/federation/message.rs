//! The signed, versioned messages that sites exchange over MQTT or as files, and their verification.

use std::collections::BTreeMap;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::schema_hash::compute_schema_hash;
use super::{AggregationMethod, ModelKind};
use crate::storage::{Envelope, EnvelopeError, VersionEncoding, stored_schema};

/// Version 2 adds the IEC 104 traffic model.
const FORMAT_VERSION: u32 = 2;
/// A message is this header, a postcard [`MessageBody`], and the Ed25519 signature of both.
const ENVELOPE: Envelope =
    Envelope { magic: b"gridtap federation\n", version: FORMAT_VERSION, version_encoding: VersionEncoding::Byte };
/// Far above any trained weight, and low enough that sums of weights stay finite.
const MAX_WEIGHT: f32 = 1e6;
/// Limits how much of an unauthenticated site name an error message quotes.
const MAX_QUOTED_NAME_CHARS: usize = 64;

/// The configuration that all sites share.
#[derive(Clone, Debug)]
pub struct Federation {
    pub name: String,
    /// The name of the site that sends the global models.
    pub coordinator: String,
    /// The public key of each site, by name.
    pub sites: BTreeMap<String, VerifyingKey>,
    pub round_count: u32,
    pub aggregation_method: AggregationMethod,
}

/// The weights that a round starts from or, once `round` has reached `round_count`, the result.
#[derive(Clone, Debug, PartialEq)]
pub struct GlobalModel {
    /// When the coordinator started the run, in microseconds since the epoch. A later run supersedes an earlier one.
    pub run_id: i64,
    /// Counts from 0.
    pub round: u32,
    pub round_count: u32,
    /// In the order of [`ModelKind::ALL`].
    pub models: [GlobalWeights; ModelKind::COUNT],
}

/// One network of a [`GlobalModel`].
#[derive(Clone, Debug, PartialEq)]
pub struct GlobalWeights {
    /// The maximum number of sites that have trained it in one round. Zero if it is untrained.
    pub site_count: u32,
    pub weights: Vec<f32>,
}

impl GlobalWeights {
    fn create_untrained(kind: ModelKind) -> GlobalWeights {
        GlobalWeights { site_count: 0, weights: kind.create_untrained_network().weights().to_vec() }
    }
}

impl GlobalModel {
    /// Returns the untrained model that the first round starts from.
    pub fn create_initial(federation: &Federation, run_id: i64) -> GlobalModel {
        let models = ModelKind::ALL.map(GlobalWeights::create_untrained);
        GlobalModel { run_id, round: 0, round_count: federation.round_count, models }
    }

    pub fn is_final(&self) -> bool {
        self.round >= self.round_count
    }
}

/// One site's response to the [`GlobalModel`] with the same `run_id` and `round`.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientUpdate {
    pub run_id: i64,
    pub round: u32,
    /// In the order of [`ModelKind::ALL`]. `None` for a network that the site has no data for.
    pub models: [Option<ClientWeights>; ModelKind::COUNT],
}

/// One network after a site's local training.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientWeights {
    /// How many rows the site claims to have trained on.
    pub row_count: u32,
    pub weights: Vec<f32>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FederationMessage {
    Global(GlobalModel),
    Update(ClientUpdate),
}

impl FederationMessage {
    /// Returns true if each network has the weight count of its kind, and no weight exceeds [`MAX_WEIGHT`] or is NaN.
    fn has_valid_weights(&self) -> bool {
        let networks = match self {
            FederationMessage::Global(global) => global.models.each_ref().map(|model| Some(&model.weights)),
            FederationMessage::Update(update) => update.models.each_ref().map(|model| Some(&model.as_ref()?.weights)),
        };
        let is_valid = |kind: ModelKind, weights: &[f32]| {
            kind.create_network(weights).is_some() && weights.iter().all(|weight| weight.abs() <= MAX_WEIGHT)
        };
        let mut networks = ModelKind::ALL.into_iter().zip(networks);
        networks.all(|(kind, weights)| weights.is_none_or(|weights| is_valid(kind, weights)))
    }
}

#[derive(Serialize, Deserialize)]
struct MessageBody<M> {
    federation_name: String,
    site_name: String,
    schema_hash: [u8; 32],
    message: M,
}

/// A [`FederationMessage`] in format version 1.
#[derive(Deserialize)]
enum V1Message {
    Global { run_id: i64, round: u32, round_count: u32, models: [GlobalWeights; ModelKind::V1_COUNT] },
    Update { run_id: i64, round: u32, models: [Option<ClientWeights>; ModelKind::V1_COUNT] },
}

impl From<V1Message> for FederationMessage {
    /// The networks that version 1 lacks are untrained.
    fn from(message: V1Message) -> FederationMessage {
        match message {
            V1Message::Global { run_id, round, round_count, models } => {
                let mut stored = models.into_iter();
                let models =
                    ModelKind::ALL.map(|kind| stored.next().unwrap_or_else(|| GlobalWeights::create_untrained(kind)));
                FederationMessage::Global(GlobalModel { run_id, round, round_count, models })
            }
            V1Message::Update { run_id, round, models } => {
                let mut stored = models.into_iter();
                let models = ModelKind::ALL.map(|_| stored.next().flatten());
                FederationMessage::Update(ClientUpdate { run_id, round, models })
            }
        }
    }
}

/// Decodes a `body` whose message has the layout `M`.
fn decode_body<M>(body: &[u8]) -> Result<MessageBody<FederationMessage>, MessageError>
where
    M: DeserializeOwned + Into<FederationMessage>,
{
    let MessageBody::<M> { federation_name, site_name, schema_hash, message } =
        postcard::from_bytes_exact(body).map_err(|_| MessageError::Malformed)?;
    Ok(MessageBody { federation_name, site_name, schema_hash, message: message.into() })
}

/// Why a message was rejected. A `String` is the sender's site name, unless stated otherwise.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MessageError {
    #[error("it is not a gridtap federation file")]
    WrongMagic,
    #[error("it has format version {0}, and this gridtap reads up to version {FORMAT_VERSION}")]
    UnsupportedVersion(u32),
    #[error("the message is truncated or malformed")]
    Malformed,
    #[error("the sender {0:?} is not in the site list")]
    UnknownSite(String),
    #[error("the signature does not match the public key of site {0}")]
    InvalidSignature(String),
    /// Holds the federation name in the message.
    #[error("the message belongs to another federation, {0:?}")]
    WrongFederation(String),
    #[error("schema mismatch: site {0} runs a gridtap with other features or network architectures")]
    SchemaMismatch(String),
    #[error("site {0} sent a global model, but is not the coordinator")]
    NotCoordinator(String),
    #[error("site {0} sent weights that are not finite, are out of range or do not match the network architecture")]
    InvalidWeights(String),
    #[error("site {0} sent an update for another round")]
    StaleUpdate(String),
    #[error("site {0} has already sent an update for this round")]
    DuplicateUpdate(String),
}

impl From<EnvelopeError> for MessageError {
    fn from(error: EnvelopeError) -> MessageError {
        match error {
            EnvelopeError::WrongMagic => MessageError::WrongMagic,
            EnvelopeError::MissingVersion => MessageError::Malformed,
            EnvelopeError::UnsupportedVersion { version, .. } => MessageError::UnsupportedVersion(version),
        }
    }
}

impl Federation {
    /// About ten times the size of all shared networks.
    pub const MAX_MESSAGE_BYTES: usize = 1 << 20;

    /// Returns the name of the site that owns `key`.
    pub fn find_site_name(&self, key: &SigningKey) -> Option<&str> {
        let site = self.sites.iter().find(|(_, public_key)| **public_key == key.verifying_key());
        site.map(|(name, _)| name.as_str())
    }

    /// Encodes `message` as sent by `site_name`, and signs it with `key`.
    pub fn sign_message(&self, site_name: &str, key: &SigningKey, message: FederationMessage) -> Vec<u8> {
        let body = MessageBody {
            federation_name: self.name.clone(),
            site_name: site_name.to_owned(),
            schema_hash: compute_schema_hash(&ModelKind::ALL),
            message,
        };
        let mut bytes = ENVELOPE.encode_header();
        bytes.extend(postcard::to_vec(&body).expect("serializing to a Vec cannot fail"));
        bytes.extend(key.sign(&bytes).to_bytes());
        bytes
    }

    /// Decodes `bytes`, and returns the sender's site name and the message. It checks everything except the round.
    pub fn verify_message(&self, bytes: &[u8]) -> Result<(String, FederationMessage), MessageError> {
        if bytes.len() > Self::MAX_MESSAGE_BYTES {
            return Err(MessageError::WrongMagic);
        }
        let (version, after_header) = ENVELOPE.parse_header(bytes)?;
        let (body, signature) = after_header.split_last_chunk().ok_or(MessageError::Malformed)?;
        let (MessageBody { federation_name, site_name, schema_hash, message }, kinds) = match version {
            1 => (decode_body::<V1Message>(body)?, &ModelKind::ALL[..ModelKind::V1_COUNT]),
            _ => (decode_body::<FederationMessage>(body)?, &ModelKind::ALL[..]),
        };
        let Some(public_key) = self.sites.get(&site_name) else {
            return Err(MessageError::UnknownSite(site_name.chars().take(MAX_QUOTED_NAME_CHARS).collect()));
        };
        let signed_bytes = &bytes[..bytes.len() - signature.len()];
        if public_key.verify_strict(signed_bytes, &Signature::from_bytes(signature)).is_err() {
            Err(MessageError::InvalidSignature(site_name))
        } else if federation_name != self.name {
            Err(MessageError::WrongFederation(federation_name))
        } else if schema_hash != compute_schema_hash(kinds) {
            Err(MessageError::SchemaMismatch(site_name))
        } else if matches!(message, FederationMessage::Global(_)) && site_name != self.coordinator {
            Err(MessageError::NotCoordinator(site_name))
        } else if !message.has_valid_weights() {
            Err(MessageError::InvalidWeights(site_name))
        } else {
            Ok((site_name, message))
        }
    }
}

stored_schema! {
    struct GlobalModel { run_id: i64, round: u32, round_count: u32, models: [GlobalWeights; 4] }
    struct GlobalWeights { site_count: u32, weights: Vec<f32> }
    struct ClientUpdate { run_id: i64, round: u32, models: [Option<ClientWeights>; 4] }
    struct ClientWeights { row_count: u32, weights: Vec<f32> }
    enum FederationMessage { Global(GlobalModel), Update(ClientUpdate) }
}
