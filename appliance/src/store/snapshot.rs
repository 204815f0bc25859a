//! A snapshot is a directory with a store's content as of one instant: a copy of the database, and hard links to its
//! files. The process that has the store open creates it, and `gridtap backup` reads and removes it, because a
//! sandboxed sensor cannot write anywhere else.
//!
//! Files are replaced and never rewritten, so a link keeps its content. The audit journal's last file only grows.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;

use super::directory::{self, AUDIT_DIRECTORY, EVIDENCE_DIRECTORY, create_private_directory};
use super::{AuditEvent, Store, database, reserve};
use crate::runtime::lock;

pub(super) const SNAPSHOT_DIRECTORY: &str = ".gridtap-snapshot";
const DATABASE_FILE: &str = "database";

/// The directories and files that a snapshot has besides the database and the audit journal. Any other file in a
/// store's directory is recreated, or is not gridtap's.
const LINKED_NAMES: [&str; 5] =
    [EVIDENCE_DIRECTORY, "profiles", "site.profile", "site.profile.learning", "console.pem"];

/// The free space that a snapshot leaves, which is more than that at which the disk counts as full.
const MIN_FREE_BYTES: u64 = 64 << 20;

/// Takes the lock that reserves the snapshot of the store in `directory`, until the file is dropped.
pub fn lock_snapshot(directory: &Path) -> Result<File> {
    let file = File::open(directory).with_context(|| format!("cannot open the store {}", directory.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!("another backup or restore of {} is running", directory.display()),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", directory.display())),
    }
}

/// Removes the snapshot that an interrupted backup has left in `directory`.
pub(super) fn remove_abandoned_snapshot(directory: &Path) {
    let path = directory.join(SNAPSHOT_DIRECTORY);
    if path.exists()
        && let Ok(_lock) = lock_snapshot(directory)
    {
        let _ = fs::remove_dir_all(path);
    }
}

/// Links the file `source`, or the files in the directory `source`, at `target`. A missing or temporary file is skipped.
fn link_files(source: &Path, target: &Path) -> Result<()> {
    if source.is_dir() {
        create_private_directory(target)?;
        for entry in fs::read_dir(source)? {
            let name = entry?.file_name();
            if !name.as_encoded_bytes().starts_with(b".") {
                link_files(&source.join(&name), &target.join(&name))?;
            }
        }
        return Ok(());
    }
    // A symbolic link is followed. Linking fails across file systems, and for a file of another user.
    let link_or_copy =
        |source: PathBuf| fs::hard_link(&source, target).or_else(|_| fs::copy(&source, target).map(drop));
    match source.canonicalize().and_then(link_or_copy) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot copy {}", source.display())),
    }
}

impl Store {
    /// Records `event`, creates a snapshot and returns its absolute path. The client must hold [`lock_snapshot`], and
    /// the caller must prevent other snapshots and changes to the profiles.
    pub(crate) fn create_snapshot(&self, event: &AuditEvent) -> Result<PathBuf> {
        let path = if self.inner.database.is_read_only() {
            tempfile::Builder::new().prefix(SNAPSHOT_DIRECTORY).tempdir()?.keep().join(SNAPSHOT_DIRECTORY)
        } else {
            let path = std::path::absolute(self.directory().join(SNAPSHOT_DIRECTORY))?;
            let _ = fs::remove_dir_all(&path);
            let required_bytes = self.get_usage().record_bytes + MIN_FREE_BYTES;
            ensure!(
                reserve::get_free_bytes(self.directory()).is_none_or(|free_bytes| free_bytes >= required_bytes),
                "a backup needs {} of free space on the disk of {}",
                ByteSize(required_bytes),
                self.directory().display()
            );
            self.record_audit_event(event);
            self.flush()?;
            path
        };
        self.write_snapshot(&path).inspect_err(|_| remove_snapshot(&path))?;
        Ok(path)
    }

    fn write_snapshot(&self, path: &Path) -> Result<()> {
        create_private_directory(path)?;
        let snapshot = self.inner.database.start_snapshot(File::create_new(path.join(DATABASE_FILE))?)?;
        {
            // The database has the checksum of each capture, so no capture may change in between.
            let _evidence = lock(&self.inner.evidence);
            snapshot.finish()?;
            LINKED_NAMES.iter().try_for_each(|name| link_files(&self.directory().join(name), &path.join(name)))?;
        }
        create_private_directory(&path.join(AUDIT_DIRECTORY))?;
        self.with_audit_files(|files| {
            let get_target = |file: &Path| path.join(AUDIT_DIRECTORY).join(file.file_name().unwrap_or_default());
            files.iter().try_for_each(|file| link_files(file, &get_target(file)))
        })
    }

    /// Turns the snapshot in `directory` into a store, and opens it.
    pub(crate) fn create_from_snapshot(directory: &Path) -> Result<Store> {
        let path = directory.join(DATABASE_FILE);
        let load_database = || database::load_snapshot(File::open(&path)?, directory);
        load_database().context("cannot load the database")?;
        fs::remove_file(path)?;
        create_private_directory(&directory.join(EVIDENCE_DIRECTORY))?;
        directory::write_current_format(directory)?;
        Store::open(directory)
    }
}

/// Removes the snapshot at `path`, and the temporary directory of a read-only store's.
pub fn remove_snapshot(path: &Path) {
    let is_temporary = |parent: &&Path| {
        parent.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(SNAPSHOT_DIRECTORY.as_bytes()))
    };
    let _: io::Result<()> = fs::remove_dir_all(path.parent().filter(is_temporary).unwrap_or(path));
}
