//! The files that a hub offers to sensors. Each is named by its digest, and kept until no command needs it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::{CommandBody, find_command, list_pending_commands};
use crate::runtime::fs::write_atomically;
use crate::store::{Store, create_private_directory};
use crate::triage::build_invalid_error;

const OFFERS_DIRECTORY: &str = "offers";

/// A newer file is kept, because its command may be about to be queued.
const MIN_UNUSED_AGE: Duration = Duration::from_mins(5);

/// Returns the SHA-256 of `content` in hexadecimal.
pub fn compute_file_digest(content: &[u8]) -> String {
    hex::encode(Sha256::digest(content))
}

/// Fails unless `digest` is hexadecimal, which prevents path traversal.
pub(super) fn get_offer_path(store_directory: &Path, digest: &str) -> Result<PathBuf> {
    let is_valid = !digest.is_empty() && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
    ensure!(is_valid, build_invalid_error("`digest` must be hexadecimal"));
    Ok(store_directory.join(OFFERS_DIRECTORY).join(digest))
}

/// Adds a file with `content` to the store of a hub that has been started. Returns its digest.
pub fn write_offer_file(store_directory: &Path, content: &[u8]) -> Result<String> {
    let digest = compute_file_digest(content);
    write_atomically(&get_offer_path(store_directory, &digest)?, content).map(|()| digest)
}

/// Returns up to `max_bytes` of the file with `digest`, from `offset`.
pub fn read_offer_chunk(store: &Store, digest: &str, offset: usize, max_bytes: usize) -> Result<Vec<u8>> {
    let path = get_offer_path(store.directory(), digest)?;
    let read_chunk = || {
        let mut file = File::open(&path)?;
        let mut chunk = Vec::new();
        file.seek(SeekFrom::Start(offset as u64))?;
        file.take(max_bytes as u64).read_to_end(&mut chunk).map(|_| chunk)
    };
    read_chunk().with_context(|| format!("cannot read {}", path.display()))
}

/// Removes the files that no pending command offers. It also creates their directory.
pub fn remove_unused_offers(store: &Store) -> Result<()> {
    let directory = store.directory().join(OFFERS_DIRECTORY);
    create_private_directory(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
    let mut used_paths = BTreeSet::new();
    for pending in list_pending_commands(store, None)? {
        let body = find_command(store, &pending.sensor, &pending.id)?.map(|record| record.command.body);
        if let Some(CommandBody::Offer { digest, .. }) = body {
            used_paths.insert(get_offer_path(store.directory(), &digest)?);
        }
    }
    for entry in fs::read_dir(directory)?.flatten().filter(|entry| !used_paths.contains(&entry.path())) {
        let modification_time = entry.metadata().and_then(|metadata| metadata.modified());
        if modification_time.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MIN_UNUSED_AGE)) {
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}
