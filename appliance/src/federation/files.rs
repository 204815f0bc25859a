//! The files of a federation: the site list, a site's signing key, and messages that are exchanged offline.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use detector::federation::{AggregationMethod, Federation, FederationMessage, GlobalModel};
use ed25519_dalek::{SECRET_KEY_LENGTH, SigningKey, VerifyingKey};
use serde::Deserialize;

use crate::config::{SafeName, parse_toml};
use crate::runtime::fs::{read_bytes, read_text};
use crate::runtime::generate_random_bytes;

const SITE_LIST_VERSION: u32 = 1;
const DEFAULT_ROUND_COUNT: u32 = 20;
const MAX_ROUND_COUNT: u32 = 1000;

/// Enough for 10,000 sites.
const MAX_SITE_LIST_BYTES: u64 = 2 << 20;

/// The first line of a key file. The second is the Ed25519 secret key in hexadecimal.
const KEY_HEADER: &str = "gridtap site key 1";
const MAX_KEY_FILE_BYTES: u64 = 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SiteListFile {
    version: u32,
    name: String,
    coordinator: String,
    #[serde(rename = "rounds")]
    round_count: Option<u32>,
    #[serde(default, rename = "rule")]
    aggregation_method: AggregationMethod,
    /// Hexadecimal public keys by site name.
    sites: BTreeMap<String, String>,
}

/// Decodes a hexadecimal Ed25519 key. Public and secret keys have the same length.
fn decode_key(text: &str) -> Option<[u8; SECRET_KEY_LENGTH]> {
    hex::decode(text.trim()).ok()?.try_into().ok()
}

fn parse_site_list(text: &str) -> Result<Federation> {
    let SiteListFile { version, name, coordinator, round_count, aggregation_method, sites: encoded_keys } =
        parse_toml(text)?;
    ensure!(
        version == SITE_LIST_VERSION,
        "it has version {version}, and this gridtap reads version {SITE_LIST_VERSION}"
    );
    // The names become levels of MQTT topics.
    name.parse::<SafeName>().context("name")?;
    let mut sites = BTreeMap::new();
    for (site_name, encoded_key) in encoded_keys {
        site_name.parse::<SafeName>().with_context(|| format!("sites.{site_name}"))?;
        let key = decode_key(&encoded_key)
            .and_then(|bytes| VerifyingKey::from_bytes(&bytes).ok())
            .with_context(|| format!("sites.{site_name} is not a public key as `gridtap federate key` prints it"))?;
        ensure!(!sites.values().any(|other_key| *other_key == key), "sites.{site_name} has another site's key");
        sites.insert(site_name, key);
    }
    ensure!(sites.contains_key(&coordinator), "coordinator: {coordinator:?} is not under [sites]");
    let round_count = round_count.unwrap_or(DEFAULT_ROUND_COUNT);
    ensure!(
        (1..=MAX_ROUND_COUNT).contains(&round_count),
        "rounds must be from 1 to {MAX_ROUND_COUNT}, not {round_count}"
    );
    Ok(Federation { name, coordinator, sites, round_count, aggregation_method })
}

/// Reads and validates the site list at `path`.
pub fn read_federation(path: &Path) -> Result<Federation> {
    read_text(path, MAX_SITE_LIST_BYTES)
        .and_then(|text| parse_site_list(&text))
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Writes a new secret key that only its owner can read, and returns the public key in hexadecimal.
///
/// Fails if `path` exists.
pub fn create_key(path: &Path) -> Result<String> {
    let secret_key = generate_random_bytes::<SECRET_KEY_LENGTH>()?;
    let mut options = File::options();
    options.write(true).create_new(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let write_key = |mut file: File| {
        writeln!(file, "{KEY_HEADER}\n{}", hex::encode(secret_key))?;
        file.sync_all()
    };
    options.open(path).and_then(write_key).with_context(|| format!("cannot create {}", path.display()))?;
    Ok(hex::encode(SigningKey::from_bytes(&secret_key).verifying_key()))
}

fn read_signing_key(path: &Path) -> Result<SigningKey> {
    let text = read_text(path, MAX_KEY_FILE_BYTES)?;
    let secret_key = text.strip_prefix(KEY_HEADER).and_then(decode_key);
    Ok(SigningKey::from_bytes(&secret_key.context("not a key from `gridtap federate key`")?))
}

/// The local site: its federation, its name there, and its signing key.
pub struct SiteIdentity {
    pub federation: Federation,
    pub site_name: String,
    key: SigningKey,
}

impl SiteIdentity {
    /// Fails unless the site list has the public key that belongs to the secret key at `key_path`.
    pub fn load(site_list_path: &Path, key_path: &Path) -> Result<SiteIdentity> {
        let federation = read_federation(site_list_path)?;
        let key = read_signing_key(key_path).with_context(|| format!("cannot read {}", key_path.display()))?;
        let Some(site_name) = federation.find_site_name(&key).map(str::to_owned) else {
            bail!(
                "no site in {} has the public key of {}, which is {}",
                site_list_path.display(),
                key_path.display(),
                hex::encode(key.verifying_key())
            );
        };
        Ok(SiteIdentity { federation, site_name, key })
    }

    pub fn is_coordinator(&self) -> bool {
        self.site_name == self.federation.coordinator
    }

    /// Returns the encoded message with this site's signature.
    pub fn sign_message(&self, message: FederationMessage) -> Vec<u8> {
        self.federation.sign_message(&self.site_name, &self.key, message)
    }
}

/// Verifies the signed message at `path`. Returns the name of the site that signed it, and the message.
pub fn read_message(federation: &Federation, path: &Path) -> Result<(String, FederationMessage)> {
    let bytes = read_bytes(path, Federation::MAX_MESSAGE_BYTES as u64)
        .with_context(|| format!("cannot read {}", path.display()))?;
    federation.verify_message(&bytes).with_context(|| format!("rejected {}", path.display()))
}

/// Like [`read_message`], but a site's update is an error.
pub fn read_global_model(federation: &Federation, path: &Path) -> Result<GlobalModel> {
    match read_message(federation, path)? {
        (_, FederationMessage::Global(global_model)) => Ok(global_model),
        (site_name, FederationMessage::Update(_)) => {
            bail!("{} is an update from site {site_name}, not the coordinator's global model", path.display())
        }
    }
}
