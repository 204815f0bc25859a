//! The bounded history of the profiles that have been in force.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use detector::Profile;
use detector::profile::ProfileDifference;
use parsers::Timestamp;
use serde::{Deserialize, Serialize};

use super::{build_key, compute_digest, get_file_path, lock_changes, read_file, write_file};
use crate::runtime::read_wall_clock;
use crate::store::{AuditEvent, Document, Store};
use crate::triage::TriageError;

const MAX_VERSIONS: usize = 20;

/// Older versions are removed while the history is larger, but never the newest [`MIN_VERSIONS`].
const MAX_HISTORY_BYTES: u64 = 256 << 20;
const MIN_VERSIONS: usize = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProfileVersion {
    #[serde(rename = "version")]
    pub number: u32,
    /// When it came into force, or when the sensor first read it.
    pub time: Timestamp,
    /// `None` for a file that another command wrote.
    #[serde(rename = "who")]
    pub user: Option<String>,
    #[serde(rename = "why")]
    pub reason: Option<String>,
    #[serde(rename = "what")]
    pub description: String,
    /// The version that a rollback restores by default.
    pub previous: Option<u32>,
    /// The start of the file's SHA-256.
    pub digest: String,
    #[serde(rename = "bytes")]
    pub byte_count: u64,
}

impl Document for ProfileVersion {
    const TABLE: &'static str = "profile-versions";
}

/// The response of `GET /api/v1/profile/versions/{id}`.
#[derive(Serialize, Deserialize)]
pub struct RollbackPreview {
    pub version: ProfileVersion,
    /// The number of the version in force.
    pub current: u32,
    /// True if the file in force equals that of `version`.
    #[serde(rename = "in_force")]
    pub is_in_force: bool,
    /// From the version in force to `version`.
    pub difference: ProfileDifference,
}

impl ProfileVersion {
    /// Returns the version that follows `latest`, for a profile file with the content `bytes`.
    pub(super) fn new(latest: Option<&ProfileVersion>, bytes: &[u8], description: String) -> ProfileVersion {
        ProfileVersion {
            number: latest.map_or(1, |latest| latest.number + 1),
            time: read_wall_clock(),
            user: None,
            reason: None,
            description,
            previous: latest.map(|latest| latest.number),
            digest: compute_digest(bytes),
            byte_count: bytes.len() as u64,
        }
    }

    pub(super) fn get_path(&self, store: &Store) -> PathBuf {
        get_file_path(store, &format!("version-{}.profile", self.number))
    }

    /// Fails if the file is not the one that was stored.
    pub(super) fn read_bytes(&self, store: &Store) -> Result<Vec<u8>> {
        let path = self.get_path(store);
        let bytes = read_file(&path)?;
        ensure!(compute_digest(&bytes) == self.digest, "{} has changed since it was stored", path.display());
        Ok(bytes)
    }

    fn read_profile(&self, store: &Store) -> Result<Profile> {
        Profile::from_bytes(&self.read_bytes(store)?).with_context(|| format!("cannot read version {}", self.number))
    }

    /// Stores the record of a version whose file has been written, and removes the versions beyond the limits.
    pub(super) fn insert(&self, store: &Store) -> Result<()> {
        let ProfileVersion { number: version, user, reason, description, digest, .. } = self.clone();
        store.record_audit_event(&AuditEvent::Profile { user, reason, description, version, digest });
        store.put_document(&build_key(self.number), self)?;
        let mut total_bytes = 0;
        for (index, version) in list_versions(store)?.iter().enumerate() {
            total_bytes += version.byte_count;
            if index >= MAX_VERSIONS || (index >= MIN_VERSIONS && total_bytes > MAX_HISTORY_BYTES) {
                let _ = fs::remove_file(version.get_path(store));
                store.remove_document::<ProfileVersion>(&build_key(version.number))?;
            }
        }
        store.sync()
    }
}

/// Returns the versions, newest first.
pub fn list_versions(store: &Store) -> Result<Vec<ProfileVersion>> {
    store.list_document_range(0, usize::MAX)
}

pub(super) fn find_version(store: &Store, number: u32) -> Result<ProfileVersion> {
    let version = store.get_document(&build_key(number))?;
    Ok(version.ok_or_else(|| TriageError::NotFound(format!("version {number} in the profile's history")))?)
}

/// Adds the profile file at `path` to the history, unless it is the latest version, is missing or is not a profile.
pub fn record_external_change(store: &Store, path: &Path) -> Result<()> {
    let _guard = lock_changes();
    sync_history(store, path).map(drop)
}

/// [`record_external_change`] for a caller that holds the lock. Returns the latest version.
pub(super) fn sync_history(store: &Store, path: &Path) -> Result<Option<ProfileVersion>> {
    let latest = store.list_document_range::<ProfileVersion>(0, 1)?.pop();
    let Ok(bytes) = read_file(path) else { return Ok(latest) };
    let description = if latest.is_some() { "The file was changed by another command" } else { "The first profile" };
    let version = ProfileVersion::new(latest.as_ref(), &bytes, description.into());
    if latest.as_ref().is_some_and(|latest| latest.digest == version.digest) || Profile::from_bytes(&bytes).is_err() {
        return Ok(latest);
    }
    write_file(&version.get_path(store), &bytes)?;
    version.insert(store)?;
    Ok(Some(version))
}

/// Returns what a rollback to the version `number` would change.
pub fn preview_rollback(store: &Store, number: u32) -> Result<RollbackPreview> {
    let version = find_version(store, number)?;
    let current = store.list_document_range::<ProfileVersion>(0, 1)?.pop().unwrap_or_else(|| version.clone());
    let difference = ProfileDifference::between(&current.read_profile(store)?, &version.read_profile(store)?);
    let is_in_force = version.digest == current.digest;
    Ok(RollbackPreview { version, current: current.number, is_in_force, difference })
}
