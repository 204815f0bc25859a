//! Opens the database: verifies sled and the journal against each other, and rebuilds a damaged one from the other.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::export::export_entries;
use super::journal::{self, Journal, JournalSummary};
use super::keys::is_journaled;
use super::sled_files::{self, RecoveryBackup};
use super::state::{IntegrityRecord, hash_entry};
use super::writer::{CheckedTree, DatabaseWriter};
use crate::store::damage::Quarantine;
use crate::store::directory::{JOURNAL_FILE, SLED_DIRECTORY, create_private_directory, sync_directory};
use crate::store::reserve::get_free_bytes;

/// With less free space, a failure of sled may be caused by the disk, so its files are left as they are.
const MIN_REBUILD_BYTES: u64 = 8 << 20;

pub struct OpenedDatabase {
    pub writer: DatabaseWriter,
    /// sled was rebuilt, so entries that are not journaled may be missing.
    pub is_rebuilt: bool,
}

/// What verification found in sled's files.
enum VerificationResult {
    /// The entries match the integrity record. `state` describes the last write that is present.
    Intact(IntegrityRecord),
    /// The database is readable, and has no integrity record yet.
    Unprotected,
    Damaged(String),
}

struct Recovery {
    store_directory: PathBuf,
    sled_directory: PathBuf,
    journal_path: PathBuf,
    /// False for a store of version 1, and for a new one.
    is_protected: bool,
    summary: JournalSummary,
    /// The integrity record as sled stored it, if that is readable.
    stored_state: Option<IntegrityRecord>,
}

/// Verifies, repairs and opens the database of the store in `directory`. `is_protected` is true if the store must have
/// a journal and an integrity record; otherwise they are created.
pub fn open_verified(directory: &Path, is_protected: bool) -> Result<OpenedDatabase> {
    let journal_path = directory.join(JOURNAL_FILE);
    let mut recovery = Recovery {
        store_directory: directory.into(),
        sled_directory: directory.join(SLED_DIRECTORY),
        summary: journal::read_summary(&journal_path)?,
        journal_path,
        is_protected,
        stored_state: None,
    };
    // If the files cannot be read, verification reports why.
    let backup = RecoveryBackup::read(&recovery.sled_directory).ok();
    let verification = recovery.verify_sled(backup.as_ref())?;
    let is_rebuilt = matches!(verification, VerificationResult::Damaged(_));
    let writer = match verification {
        VerificationResult::Intact(state) => recovery.open_intact(state)?,
        VerificationResult::Unprotected => {
            if !recovery.sled_directory.exists() {
                recovery.create_empty_database()?;
            }
            let db = sled_files::open_for_writing(&recovery.sled_directory)?;
            recovery.replace_journal(CheckedTree::initialize(db, recovery.summary.last_sequence)?)?
        }
        VerificationResult::Damaged(cause) => recovery
            .rebuild_sled(&cause, backup.as_ref())
            .with_context(|| format!("the database is damaged ({cause}) and cannot be rebuilt"))?,
    };
    Ok(OpenedDatabase { writer, is_rebuilt })
}

impl Recovery {
    /// Creates the database under a temporary name and renames it, so that a crash or a full disk cannot leave files
    /// that appear truncated.
    fn create_empty_database(&self) -> Result<()> {
        let new_directory = self.sled_directory.with_extension("new");
        self.fill_database(&new_directory, None, |_| false)?;
        Ok(fs::rename(&new_directory, &self.sled_directory)?)
    }

    /// Reads all entries in the exporter, and compares their digest with the integrity record and the journal's
    /// checkpoint.
    fn verify_sled(&mut self, backup: Option<&RecoveryBackup>) -> Result<VerificationResult> {
        if !self.sled_directory.exists() {
            let was_created = self.is_protected || self.summary.checkpoint.is_some();
            return Ok(if was_created {
                VerificationResult::Damaged("it is missing".into())
            } else {
                VerificationResult::Unprotected
            });
        }
        let mut digest = 0u64;
        let export = export_entries(&self.sled_directory, |key, value| {
            digest = digest.wrapping_add(hash_entry(key, value));
            Ok(())
        })?;
        self.stored_state = export.state;
        if let Some(cause) = export.damage {
            return Ok(VerificationResult::Damaged(cause));
        }
        if let Some(offset) = backup.and_then(RecoveryBackup::find_corrupt_header) {
            return Ok(VerificationResult::Damaged(format!("the segment header at offset {offset} is corrupt")));
        }
        let records_missing = VerificationResult::Damaged("records are missing".into());
        if !self.is_protected {
            let is_erased =
                backup.map(|backup| backup.has_recovery_erased_records(&self.sled_directory)).transpose()?;
            let has_lost_records = is_erased == Some(true) || backup.is_some_and(RecoveryBackup::is_log_empty);
            return Ok(if has_lost_records { records_missing } else { VerificationResult::Unprotected });
        }
        let Some(state) = export.state else { return Ok(records_missing) };
        Ok(match state.get_applied_sequence(digest) {
            Some(sequence) if Some(sequence) >= self.summary.checkpoint => {
                VerificationResult::Intact(IntegrityRecord { sequence, digest, ..state })
            }
            _ => records_missing,
        })
    }

    /// Returns a description of the journal's damage, or `None` if it is intact.
    fn find_journal_damage(&self) -> Option<String> {
        let synced_sequence = self.stored_state.map_or(0, |state| state.synced_journal_sequence);
        if let Some(offset) = self.summary.corrupt_offset {
            Some(format!("the record at offset {offset} is corrupt"))
        } else if self.summary.checkpoint.is_none() || self.summary.last_sequence < synced_sequence {
            Some(format!("records are missing after offset {}", self.summary.valid_len))
        } else {
            None
        }
    }

    /// Opens a verified database, repeats the journaled writes that it lacks, and rebuilds the journal if necessary.
    fn open_intact(&self, state: IntegrityRecord) -> Result<DatabaseWriter> {
        let mut tree = CheckedTree::new(sled_files::open_for_writing(&self.sled_directory)?, state)?;
        if self.summary.last_sequence > state.sequence {
            journal::read_entries(&self.journal_path, state.sequence + 1, |entry| tree.redo_entry(&entry))?;
        }
        if let Some(cause) = self.find_journal_damage() {
            let report = format!("the journal was damaged ({cause}) and has been rebuilt; no record was lost");
            Quarantine::create(&self.store_directory, &report)?.link_file(&self.journal_path)?;
            return self.replace_journal(tree);
        }
        // After a power failure, sled can hold writes that the journal had not synced.
        if self.summary.last_sequence < state.journal_sequence {
            return self.replace_journal(tree);
        }
        let journal = Journal::open(&self.journal_path, &self.summary)?;
        Ok(DatabaseWriter {
            tree,
            journal,
            checkpoint: self.summary.checkpoint.unwrap_or_default(),
            changed_keys: None,
        })
    }

    /// Makes `tree` durable, and writes a new journal from it.
    fn replace_journal(&self, mut tree: CheckedTree) -> Result<DatabaseWriter> {
        tree.save_state()?;
        sled_files::sync_log(&tree.db, &self.sled_directory)?;
        let journal = tree.write_journal(&self.journal_path)?;
        Ok(DatabaseWriter { checkpoint: tree.state.sequence, tree, journal, changed_keys: None })
    }

    /// Creates a database in `directory` from the readable entries of the damaged one whose keys satisfy
    /// `should_salvage`, and then from the journal.
    fn fill_database(
        &self,
        directory: &Path,
        backup: Option<&RecoveryBackup>,
        should_salvage: impl Fn(&[u8]) -> bool,
    ) -> Result<IntegrityRecord> {
        if directory.exists() {
            fs::remove_dir_all(directory)?;
        }
        create_private_directory(directory)?;
        let db = sled_files::open_for_writing(directory)?;
        let mut loader = sled_files::BulkLoader::new(&db, directory);
        if self.sled_directory.is_dir() {
            let mut salvage_entries = || {
                let mut entry_count = 0;
                export_entries(&self.sled_directory, |key, value| {
                    entry_count += 1;
                    if should_salvage(key) { Ok(loader.write(key, Some(value))?) } else { Ok(()) }
                })?;
                anyhow::Ok(entry_count)
            };
            // sled rejects a log that ends before its snapshot, but reads the log's intact start without the snapshot.
            if salvage_entries()? == 0
                && let Some(backup) = backup
            {
                backup.remove_snapshots(&self.sled_directory)?;
                salvage_entries()?;
            }
        }
        journal::read_entries(&self.journal_path, 0, |entry| Ok(loader.write(&entry.key, entry.value.as_deref())?))?;
        let tree = CheckedTree::initialize(db, self.summary.last_sequence)?;
        sled_files::sync_log(&tree.db, directory)?;
        Ok(tree.state)
    }

    /// Replaces the damaged database with a rebuilt one, and quarantines its files. `cause` describes the damage.
    fn rebuild_sled(&self, cause: &str, backup: Option<&RecoveryBackup>) -> Result<DatabaseWriter> {
        let journal_damage = self.find_journal_damage();
        let new_directory = self.sled_directory.with_extension("new");
        let fill_new_directory = || {
            let free_bytes = get_free_bytes(&self.store_directory).unwrap_or(u64::MAX);
            ensure!(free_bytes >= MIN_REBUILD_BYTES, "the disk is full");
            // An intact journal is authoritative: sled may hold an outdated value, such as a removed account.
            let is_lost = |key: &[u8]| journal_damage.is_some() && is_journaled(key);
            let has_free_space = free_bytes > sled_files::get_log_bytes(&self.sled_directory);
            self.fill_database(&new_directory, backup, |key| is_lost(key) || (has_free_space && !is_journaled(key)))
        };
        let result = fill_new_directory().inspect_err(|_| drop(fs::remove_dir_all(&new_directory)));
        // The original bytes are only for later analysis, so a failure here must not prevent the rebuild.
        let _ = backup.map(|backup| backup.restore(&self.sled_directory));
        let state = result?;

        let consequence = match &journal_damage {
            None => "alerts, decisions and write records are complete, but values, scores, traffic counts and \
                     devices may be missing"
                .into(),
            Some(_) if !self.is_protected => "it had no journal yet, so records of any kind may be missing".into(),
            Some(cause) => format!("the journal was damaged too ({cause}), so records of any kind may be missing"),
        };
        let report = format!("the database was damaged ({cause}) and has been rebuilt; {consequence}");
        let quarantine = Quarantine::create(&self.store_directory, &report)?;
        if journal_damage.is_some() {
            quarantine.link_file(&self.journal_path)?;
        }
        quarantine.move_path(&self.sled_directory)?;
        fs::rename(&new_directory, &self.sled_directory)?;
        sync_directory(&self.store_directory)?;
        self.replace_journal(CheckedTree::new(sled_files::open_for_writing(&self.sled_directory)?, state)?)
    }
}
