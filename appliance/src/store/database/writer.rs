//! Applies each write to the journal, the integrity record and sled, in that order.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use super::journal::{Journal, JournalEntry};
use super::keys::{JOURNALED_RANGES, is_journaled};
use super::state::{IntegrityRecord, STATE_TREE, hash_entry};

/// sled with its integrity record.
pub struct CheckedTree {
    pub db: sled::Db,
    state_tree: sled::Tree,
    pub state: IntegrityRecord,
}

impl CheckedTree {
    /// `state.digest` must be the digest of the entries in `db`.
    pub fn new(db: sled::Db, state: IntegrityRecord) -> Result<CheckedTree> {
        Ok(CheckedTree { state_tree: db.open_tree(STATE_TREE)?, db, state })
    }

    /// Gives `db` a new integrity record that declares its present entries correct, as of write number `sequence`.
    pub fn initialize(db: sled::Db, sequence: u64) -> Result<CheckedTree> {
        let mut digest = 0u64;
        for entry in db.iter() {
            let (key, value) = entry?;
            digest = digest.wrapping_add(hash_entry(&key, &value));
        }
        let mut tree = CheckedTree::new(db, IntegrityRecord { sequence, digest, ..IntegrityRecord::default() })?;
        tree.save_state()?;
        Ok(tree)
    }

    /// Records that the latest write is complete.
    pub fn save_state(&mut self) -> Result<()> {
        self.state.previous_digest = self.state.digest;
        self.state.save(&self.state_tree)
    }

    fn apply_write(&mut self, sequence: u64, key: &[u8], old_value: Option<&[u8]>, value: Option<&[u8]>) -> Result<()> {
        let hash = |value: Option<&[u8]>| value.map_or(0, |value| hash_entry(key, value));
        self.state.sequence = sequence;
        self.state.previous_digest = self.state.digest;
        self.state.digest = self.state.digest.wrapping_sub(hash(old_value)).wrapping_add(hash(value));
        if is_journaled(key) {
            self.state.journal_sequence = sequence;
        }
        self.state.save(&self.state_tree)?;
        match value {
            Some(value) => self.db.insert(key, value)?,
            None => self.db.remove(key)?,
        };
        Ok(())
    }

    /// Repeats a journaled write that a crash prevented from reaching sled.
    pub fn redo_entry(&mut self, entry: &JournalEntry) -> Result<()> {
        let old_value = self.db.get(&entry.key)?;
        self.apply_write(entry.sequence, &entry.key, old_value.as_deref(), entry.value.as_deref())
    }

    /// Replaces the journal at `path` with the journaled entries. sled must be durable up to `state.sequence`.
    pub fn write_journal(&self, path: &Path) -> Result<Journal> {
        let entries = JOURNALED_RANGES.iter().flat_map(|range| self.db.range(range.start..range.end));
        Journal::create(path, entries.map(|entry| Ok(entry?)), self.state.sequence)
    }
}

pub struct DatabaseWriter {
    pub tree: CheckedTree,
    pub journal: Journal,
    /// The journal has a checkpoint for this write number.
    pub checkpoint: u64,
    /// While a snapshot is taken, the keys that it has to copy again.
    pub changed_keys: Option<BTreeSet<Vec<u8>>>,
}

impl DatabaseWriter {
    /// Sets `key` to `value`, or removes it for `None`. Returns true if the key existed.
    pub fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<bool> {
        let old_value = self.tree.db.get(key)?;
        if old_value.as_deref() != value {
            let sequence = self.tree.state.sequence + 1;
            if let Some(keys) = &mut self.changed_keys {
                keys.insert(key.into());
            }
            if is_journaled(key) {
                self.journal.append_entry(sequence, key, value)?;
            }
            self.tree.apply_write(sequence, key, old_value.as_deref(), value)?;
        }
        Ok(old_value.is_some())
    }
}
