//! The `[hub]` table of a sensor's settings: whose commands it obeys.

use anyhow::{Context, Result, ensure};
use ed25519_dalek::VerifyingKey;
use serde::Deserialize;

/// The most keys that a sensor obeys, and that a hub has.
pub const MAX_HUB_KEYS: usize = 8;

/// An Ed25519 public key, written in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct HubKey(pub VerifyingKey);

impl TryFrom<String> for HubKey {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<HubKey> {
        let bytes = hex::decode(text.trim()).ok().and_then(|bytes| bytes.try_into().ok());
        let key = bytes.and_then(|bytes| VerifyingKey::from_bytes(&bytes).ok()).filter(|key| !key.is_weak());
        key.map(HubKey).context("expected a public key as `gridtap fleet keys` prints it")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HubSettings {
    pub keys: Vec<HubKey>,
    pub auto_approve: bool,
}

impl HubSettings {
    /// `has_link` is true if the sensor has a store, and exchanges messages with a hub.
    pub(super) fn validate(&self, has_link: bool) -> Result<()> {
        ensure!(self.keys.len() <= MAX_HUB_KEYS, "hub.keys has {} keys; the limit is {MAX_HUB_KEYS}", self.keys.len());
        ensure!(self.keys.is_empty() || has_link, "hub.keys needs store.folder and mqtt.url, without mqtt.no_hub");
        ensure!(!self.auto_approve || !self.keys.is_empty(), "hub.auto_approve needs hub.keys");
        Ok(())
    }
}
