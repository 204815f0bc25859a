//! Copies the database as it was at one instant while other threads write to it, and creates a database from a copy.
//!
//! sled has no snapshots. All entries are therefore copied while the writer records which keys change, and those keys
//! are copied again. A copy is a zstd stream of frames, in which a later frame replaces an earlier one of its key.

use std::collections::BTreeSet;
use std::io::{BufReader, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::frame::{FrameReadResult, encode_frame, read_frame};
use super::writer::{CheckedTree, DatabaseWriter};
use super::{Database, sled_files};
use crate::store::directory::{JOURNAL_FILE, SLED_DIRECTORY, create_private_directory};

const KIND_PUT: u8 = 1;
const KIND_REMOVE: u8 = 2;
/// The last frame. Its sequence number is that of the last write that the copy has.
const KIND_END: u8 = 3;

const COMPRESSION_LEVEL: i32 = 1;

/// Writers wait while the last changed keys are read. Before that, changed keys are copied without blocking them,
/// until at most `MAX_FINAL_KEYS` changed in one round.
const MAX_FINAL_KEYS: usize = 256;
const MAX_CATCH_UP_ROUNDS: usize = 8;

/// A copy in progress. Only one may exist for a database.
pub struct DatabaseSnapshot<'a, W: Write> {
    database: &'a Database,
    output: zstd::Encoder<'static, W>,
}

fn encode_change(key: &[u8], value: Option<impl AsRef<[u8]>>) -> Result<Vec<u8>> {
    Ok(match value {
        Some(value) => encode_frame(KIND_PUT, 0, key, value.as_ref())?,
        None => encode_frame(KIND_REMOVE, 0, key, &[])?,
    })
}

impl Database {
    fn lock_writer<T>(&self, operation: impl FnOnce(&mut DatabaseWriter) -> Result<T>) -> Result<T> {
        self.run_operation(|connection| self.with_writer(connection, operation))
    }

    /// Copies all entries to `output`. [`DatabaseSnapshot::finish`] then makes the copy consistent.
    pub fn start_snapshot<W: Write>(&self, output: W) -> Result<DatabaseSnapshot<'_, W>> {
        let mut snapshot = DatabaseSnapshot { database: self, output: zstd::Encoder::new(output, COMPRESSION_LEVEL)? };
        self.lock_writer(|writer| Ok(writer.changed_keys.replace(BTreeSet::new())))?;
        self.scan(&[], &[], |key, value| {
            Ok(snapshot.output.write_all(&encode_change(key, Some(value))?).map(|()| true)?)
        })?;
        for _ in 0..MAX_CATCH_UP_ROUNDS {
            let keys = self.lock_writer(|writer| Ok(writer.changed_keys.as_mut().map_or_default(std::mem::take)))?;
            for key in &keys {
                snapshot.output.write_all(&encode_change(key, self.get(key)?)?)?;
            }
            if keys.len() <= MAX_FINAL_KEYS {
                break;
            }
        }
        Ok(snapshot)
    }
}

impl<W: Write> DatabaseSnapshot<'_, W> {
    /// Completes the copy, as of this call.
    pub fn finish(mut self) -> Result<()> {
        let last_frames = self.database.lock_writer(|writer| {
            let Some(keys) = writer.changed_keys.take() else { return Ok(None) };
            let mut frames = Vec::new();
            for key in keys {
                frames.append(&mut encode_change(&key, writer.tree.db.get(&key)?)?);
            }
            frames.append(&mut encode_frame(KIND_END, writer.tree.state.sequence, &[], &[])?);
            Ok(Some(frames))
        })?;
        self.output.write_all(&last_frames.context("the database was repaired during the backup; try again")?)?;
        Ok(self.output.do_finish()?)
    }
}

impl<W: Write> Drop for DatabaseSnapshot<'_, W> {
    fn drop(&mut self) {
        // After a failure the writer is replaced, together with its keys.
        let _ = self.database.lock_writer(|writer| Ok(writer.changed_keys.take()));
    }
}

/// Creates sled's files and the journal in `store_directory` from the copy in `input`.
pub fn load_snapshot(input: impl Read, store_directory: &Path) -> Result<()> {
    let sled_directory = store_directory.join(SLED_DIRECTORY);
    create_private_directory(&sled_directory)?;
    let db = sled_files::open_for_writing(&sled_directory)?;
    let mut loader = sled_files::BulkLoader::new(&db, &sled_directory);
    let mut input = BufReader::new(zstd::Decoder::new(input)?);
    let sequence = loop {
        let FrameReadResult::Valid(frame) = read_frame(&mut input)? else { bail!("a record is damaged or missing") };
        match frame.kind {
            KIND_PUT => loader.write(&frame.key, Some(&frame.value))?,
            KIND_REMOVE => loader.write(&frame.key, None)?,
            KIND_END => break frame.sequence,
            kind => bail!("a record has the unknown kind {kind}"),
        }
    };
    let tree = CheckedTree::initialize(db, sequence)?;
    sled_files::sync_log(&tree.db, &sled_directory)?;
    tree.write_journal(&store_directory.join(JOURNAL_FILE)).map(drop)
}
