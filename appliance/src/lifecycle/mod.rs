//! The life cycle of a live sensor's profile: candidates, their review, and the versions that can be restored.
//!
//! The records are documents in the store, and the profiles are files in its subdirectory `profiles`. The sensor
//! learns and trains the candidates; this module holds their state and applies the operators' actions.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports, reason = "only Linux has the live sensor"))]

mod actions;
mod candidate;
mod history;
mod installation;
mod offers;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result};
use detector::Profile;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use actions::{DEFAULT_ADOPTION_PERIOD, DEFAULT_HOST_PERIOD, DEFAULT_SITE_PERIOD, apply_profile_action};
pub use candidate::{
    Adoption, Candidate, CandidateDetails, CandidateFile, CandidateState, Review, SeenAlert, get_candidate_details,
    list_candidates, remove_unused_files, update_candidate,
};
pub use history::{ProfileVersion, RollbackPreview, list_versions, preview_rollback, record_external_change};
pub use installation::adopt_candidate;
pub use offers::{PolicyOffer, receive_policy, receive_profile};

use crate::runtime::fs::{get_parent_directory, read_bytes, write_atomically};
use crate::runtime::lock;
use crate::store::{Store, create_private_directory};

const PROFILES_DIRECTORY: &str = "profiles";

/// A digest is this many bytes of a SHA-256, short enough to type.
const DIGEST_BYTES: usize = 8;

/// The response of `GET /api/v1/profile`.
#[derive(Serialize, Deserialize)]
pub struct ProfileOverview {
    /// Newest first.
    pub candidates: Vec<Candidate>,
    /// Newest first. The first is in force.
    pub versions: Vec<ProfileVersion>,
    pub policy_offer: Option<PolicyOffer>,
}

pub fn get_overview(store: &Store) -> Result<ProfileOverview> {
    Ok(ProfileOverview {
        candidates: list_candidates(store)?,
        versions: list_versions(store)?,
        policy_offer: store.get_document("")?,
    })
}

/// Serializes the changes to the candidates, the versions and the profile's file. The packet thread never takes it.
pub fn lock_changes() -> MutexGuard<'static, ()> {
    static CHANGE_LOCK: Mutex<()> = Mutex::new(());
    lock(&CHANGE_LOCK)
}

/// Returns the key under which the document with `number` sorts before those with lower numbers.
fn build_key(number: u32) -> String {
    format!("{:08x}", u32::MAX - number)
}

fn get_file_path(store: &Store, name: &str) -> PathBuf {
    store.directory().join(PROFILES_DIRECTORY).join(name)
}

/// Replaces `path` atomically, and creates its directory if that is missing.
pub fn write_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let directory = get_parent_directory(path);
    create_private_directory(directory).with_context(|| format!("cannot create {}", directory.display()))?;
    write_atomically(path, bytes)
}

/// Reads a file of at most the size of a profile.
pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    read_bytes(path, Profile::MAX_BYTES).with_context(|| format!("cannot read {}", path.display()))
}

pub fn compute_digest(bytes: &[u8]) -> String {
    hex::encode(&Sha256::digest(bytes)[..DIGEST_BYTES])
}

/// Returns the digest that identifies the change from the profile file `base` to the profile file `proposed`.
pub fn compute_review_digest(base: &[u8], proposed: &[u8]) -> String {
    compute_digest(&[Sha256::digest(base), Sha256::digest(proposed)].concat())
}
