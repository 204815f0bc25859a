//! A hub's signing keys. It has several during a rotation, and signs with the newest that each sensor obeys.

use anyhow::{Result, ensure};
use ed25519_dalek::{SECRET_KEY_LENGTH, SigningKey};
use parsers::Timestamp;
use serde::{Deserialize, Serialize};

use super::Announcement;
use crate::config::MAX_HUB_KEYS;
use crate::runtime::{generate_random_bytes, read_wall_clock};
use crate::store::{Document, Store};
use crate::triage::{TriageError, build_invalid_error};

#[derive(Serialize, Deserialize)]
struct StoredKey {
    #[serde(with = "hex")]
    secret: [u8; SECRET_KEY_LENGTH],
    public: String,
    created: Timestamp,
}

/// Newest first.
#[derive(Default, Serialize, Deserialize)]
struct KeyList(Vec<StoredKey>);

impl Document for KeyList {
    const TABLE: &'static str = "hub-keys";
}

#[derive(Serialize, Deserialize)]
pub struct KeySummary {
    /// The public key, in hexadecimal.
    pub key: String,
    pub created: Timestamp,
    /// The sensors whose settings name it.
    pub sensors: Vec<String>,
}

fn read_keys(store: &Store) -> Result<Vec<StoredKey>> {
    Ok(store.get_document::<KeyList>("")?.unwrap_or_default().0)
}

fn write_keys(store: &Store, keys: Vec<StoredKey>) -> Result<()> {
    store.put_document("", &KeyList(keys))?;
    store.sync()
}

/// Returns the new public key.
pub(super) fn create_key(store: &Store) -> Result<String> {
    let mut keys = read_keys(store)?;
    let message = format!("the hub has {MAX_HUB_KEYS} keys, which is the limit; remove one first");
    ensure!(keys.len() < MAX_HUB_KEYS, build_invalid_error(message));
    let secret = generate_random_bytes()?;
    let public = hex::encode(SigningKey::from_bytes(&secret).verifying_key());
    keys.insert(0, StoredKey { secret, public: public.clone(), created: read_wall_clock() });
    write_keys(store, keys).map(|()| public)
}

/// Creates a key unless the hub has ever had one. Returns the newest public key, if it has any.
pub fn create_first_key(store: &Store) -> Result<Option<String>> {
    match store.get_document::<KeyList>("")? {
        Some(KeyList(keys)) => Ok(keys.into_iter().next().map(|key| key.public)),
        None => create_key(store).map(Some),
    }
}

pub(super) fn remove_key(store: &Store, public_key: &str) -> Result<()> {
    let mut keys = read_keys(store)?;
    let removed_count = keys.extract_if(.., |key| key.public.eq_ignore_ascii_case(public_key)).count();
    ensure!(removed_count > 0, TriageError::NotFound(format!("key {public_key} at this hub")));
    write_keys(store, keys)
}

/// Returns the newest key of the hub that `announcement` lists.
pub fn find_signing_key(store: &Store, announcement: &Announcement) -> Result<Option<SigningKey>> {
    let key = read_keys(store)?.into_iter().find(|key| announcement.keys.contains(&key.public));
    Ok(key.map(|key| SigningKey::from_bytes(&key.secret)))
}

/// Returns the hub's public keys, newest first.
pub fn list_keys(store: &Store) -> Result<Vec<KeySummary>> {
    let announcements = store.list_documents::<Announcement>("")?;
    let summarize_key = |StoredKey { public, created, .. }| {
        let obeying = announcements.iter().filter(|(_, announcement)| announcement.keys.contains(&public));
        KeySummary { sensors: obeying.map(|(sensor, _)| sensor.clone()).collect(), key: public, created }
    };
    Ok(read_keys(store)?.into_iter().map(summarize_key).collect())
}
