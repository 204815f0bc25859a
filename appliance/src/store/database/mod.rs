//! An ordered key-value database in sled, with a journal that protects the important keys. No other module uses sled.

mod export;
mod frame;
mod journal;
mod keys;
mod recovery;
mod sled_files;
mod snapshot;
mod state;
mod writer;

use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError, RwLock, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

pub use export::run_exporter_if_requested;
pub use journal::count_journal_entries;
pub use keys::KeyPrefix;
#[cfg(test)]
pub use keys::is_journaled;
pub use snapshot::load_snapshot;

use super::directory::SLED_DIRECTORY;
use crate::runtime::lock;
use writer::DatabaseWriter;

/// The chunk size of a large value. Larger chunks make larger sled pages, and its log and memory use grow in
/// proportion.
const CHUNK_BYTES: usize = 4000;

/// A chunk's key ends with its index and the chunk count, each a big-endian `u16`.
const CHUNK_SUFFIX_BYTES: usize = 4;

/// How long closing is waited for. After a failure, sled can hang while it closes.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

/// The number of entries that [`Database::scan`] reads each time that it takes the connection's lock.
const SCAN_BATCH_SIZE: usize = 16;

/// The error message for a stored key that is shorter than its layout.
pub const TRUNCATED_KEY_MESSAGE: &str = "a database key is truncated";

struct DatabaseConnection {
    /// For reads, which do not wait for `writer`.
    db: sled::Db,
    writer: Mutex<DatabaseWriter>,
}

pub struct Database {
    /// The store's directory.
    directory: PathBuf,
    /// `None` after a failed [`Database::reopen`].
    connection: RwLock<Option<DatabaseConnection>>,
    /// The first error since the database was last opened. Writes are rejected while it is set.
    failure: Mutex<Option<String>>,
    is_read_only: bool,
    is_rebuilt: AtomicBool,
    journal_bytes: AtomicU64,
}

/// Turns a panic in sled into an error.
fn catch_panic<T>(operation: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(operation)).unwrap_or_else(|_| Err(anyhow!("sled panicked")))
}

/// Drops `connection` on another thread, and waits up to [`CLOSE_TIMEOUT`] for that.
fn close_connection(connection: DatabaseConnection) {
    let (sender, close_receiver) = mpsc::channel::<()>();
    let _ = std::thread::Builder::new().name("store-close".into()).spawn(move || {
        drop(connection);
        drop(sender);
    });
    let _ = close_receiver.recv_timeout(CLOSE_TIMEOUT);
}

impl Database {
    /// Verifies, repairs and opens the database of the store in `directory`. `is_protected` is false if the store has
    /// no journal yet.
    pub fn open(directory: &Path, is_protected: bool) -> Result<Database> {
        let database = Database {
            directory: directory.into(),
            connection: RwLock::default(),
            failure: Mutex::default(),
            is_read_only: false,
            is_rebuilt: AtomicBool::default(),
            journal_bytes: AtomicU64::default(),
        };
        database.connect(is_protected).map(|()| database)
    }

    fn connect(&self, is_protected: bool) -> Result<()> {
        let mut connection = self.connection.write().unwrap_or_else(PoisonError::into_inner);
        connection.take().into_iter().for_each(close_connection);
        let opened = catch_panic(|| recovery::open_verified(&self.directory, is_protected));
        *lock(&self.failure) = opened.as_ref().err().map(|error| format!("{error:#}"));
        let recovery::OpenedDatabase { writer, is_rebuilt } = opened?;
        self.is_rebuilt.fetch_or(is_rebuilt, Relaxed);
        self.journal_bytes.store(writer.journal.get_file_bytes(), Relaxed);
        *connection = Some(DatabaseConnection { db: writer.tree.db.clone(), writer: Mutex::new(writer) });
        Ok(())
    }

    /// Verifies and opens the files again. After one failed write, sled rejects all further writes until it is
    /// reopened.
    pub fn reopen(&self) -> Result<()> {
        self.connect(true)
    }

    pub fn set_read_only(&mut self) {
        self.is_read_only = true;
    }

    pub fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    pub fn has_failed(&self) -> bool {
        lock(&self.failure).is_some()
    }

    /// Returns true if sled was rebuilt from damaged files since the last call.
    pub fn take_rebuilt_flag(&self) -> bool {
        self.is_rebuilt.swap(false, Relaxed)
    }

    /// Runs `operation` on the open connection. An error or a panic marks the database as failed.
    fn run_operation<T>(&self, operation: impl FnOnce(&DatabaseConnection) -> Result<T>) -> Result<T> {
        let connection = self.connection.read().unwrap_or_else(PoisonError::into_inner);
        let Some(connection) = connection.as_ref() else {
            bail!("the database is closed: {}", lock(&self.failure).as_deref().unwrap_or_default());
        };
        let result = catch_panic(|| operation(connection));
        // sled frees memory through crossbeam, which defers up to 64 objects per thread. One may be a whole segment.
        crossbeam_epoch::pin().flush();
        result.inspect_err(|error| self.record_failure(error))
    }

    pub(super) fn record_failure(&self, error: &anyhow::Error) {
        lock(&self.failure).get_or_insert_with(|| format!("{error:#}"));
    }

    /// Runs `operation` with exclusive write access. Fails after an earlier failure, because the integrity record in
    /// memory may then be wrong.
    fn with_writer<T>(
        &self,
        connection: &DatabaseConnection,
        operation: impl FnOnce(&mut DatabaseWriter) -> Result<T>,
    ) -> Result<T> {
        let mut writer = lock(&connection.writer);
        if let Some(cause) = &*lock(&self.failure) {
            bail!("{cause}");
        }
        let result = catch_panic(|| operation(&mut writer)).inspect_err(|error| self.record_failure(error));
        self.journal_bytes.store(writer.journal.get_file_bytes(), Relaxed);
        result
    }

    /// Sets `key` to `value`, or removes it for `None`. Returns true if the key existed.
    fn write(&self, key: &[u8], value: Option<&[u8]>) -> Result<bool> {
        ensure!(!self.is_read_only, "the store is read-only, or its disk is full");
        self.run_operation(|connection| self.with_writer(connection, |writer| writer.write(key, value)))
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<impl AsRef<[u8]> + use<>>> {
        self.run_operation(|connection| Ok(connection.db.get(key)?))
    }

    /// Sets `key` to `value`. Returns true if the key is new.
    pub fn insert(&self, key: &[u8], value: &[u8]) -> Result<bool> {
        self.write(key, Some(value)).map(|existed| !existed)
    }

    pub fn remove(&self, key: &[u8]) -> Result<()> {
        self.write(key, None).map(drop)
    }

    /// Returns a number that increases with every write, also across restarts and clock changes.
    pub fn get_write_sequence(&self) -> Result<u64> {
        self.run_operation(|connection| Ok(lock(&connection.writer).tree.state.sequence))
    }

    pub fn contains_prefix(&self, prefix: &[u8]) -> Result<bool> {
        self.run_operation(|connection| Ok(connection.db.scan_prefix(prefix).next().transpose()?.is_some()))
    }

    /// Calls `visit` with the key suffix and the value of each entry whose key starts with `prefix`, beginning at the
    /// suffix `from`, until it returns false. No lock is held during the call, so `visit` may write or block.
    pub fn scan(&self, prefix: &[u8], from: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool>) -> Result<()> {
        let mut start = Bound::Included(sled::IVec::from([prefix, from].concat()));
        loop {
            let entries: Vec<_> = self.run_operation(|connection| {
                let has_prefix =
                    |entry: &sled::Result<(sled::IVec, _)>| !matches!(entry, Ok((key, _)) if !key.starts_with(prefix));
                let entries =
                    connection.db.range((start, Bound::Unbounded)).take_while(has_prefix).take(SCAN_BATCH_SIZE);
                Ok(entries.collect::<sled::Result<_>>()?)
            })?;
            for (key, value) in &entries {
                if !visit(&key[prefix.len()..], value)? {
                    return Ok(());
                }
            }
            let Some((last_key, _)) = entries.get(SCAN_BATCH_SIZE - 1) else { return Ok(()) };
            start = Bound::Excluded(last_key.clone());
        }
    }

    /// Returns the suffixes of the first and the last key that start with `prefix`, or none if there is no such key.
    pub fn find_first_and_last_keys(&self, prefix: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.run_operation(|connection| {
            let mut keys = connection.db.scan_prefix(prefix).keys();
            let bounds = [keys.next(), keys.next_back()].into_iter().flatten();
            bounds.map(|key| Ok(key?[prefix.len()..].to_vec())).collect()
        })
    }

    /// Stores `value` in chunks of [`CHUNK_BYTES`]. The keys of all large values must have the same length.
    pub fn insert_large(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let chunks = value.chunks(CHUNK_BYTES);
        let chunk_count = u16::try_from(chunks.len())?;
        for (chunk, chunk_index) in chunks.zip(0u16..) {
            self.insert(&[key, &chunk_index.to_be_bytes(), &chunk_count.to_be_bytes()].concat(), chunk)?;
        }
        Ok(())
    }

    pub fn remove_large(&self, key: &[u8]) -> Result<()> {
        self.scan(key, &[], |suffix, _| self.remove(&[key, suffix].concat()).map(|()| true))
    }

    /// Like [`Database::scan`], for large values. Skips a value that lacks a chunk, because a crash truncated it or it
    /// is being written or removed.
    pub fn scan_large(
        &self,
        prefix: &[u8],
        from: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let mut current_key = Vec::new();
        let mut value = Vec::new();
        let mut read_chunk_count = 0;
        self.scan(prefix, from, |chunk_key, chunk| {
            let (key, &[.., count_high, count_low]) =
                chunk_key.split_last_chunk::<CHUNK_SUFFIX_BYTES>().context(TRUNCATED_KEY_MESSAGE)?;
            if key != current_key {
                current_key = key.to_vec();
                read_chunk_count = 0;
                value.clear();
            }
            value.extend_from_slice(chunk);
            read_chunk_count += 1;
            let chunk_count = u16::from_be_bytes([count_high, count_low]);
            if read_chunk_count == chunk_count { visit(key, &value) } else { Ok(true) }
        })
    }

    /// Returns the size of sled's log, including the segments that are free for reuse.
    pub fn get_log_bytes(&self) -> u64 {
        sled_files::get_log_bytes(&self.directory.join(SLED_DIRECTORY))
    }

    pub fn get_journal_bytes(&self) -> u64 {
        self.journal_bytes.load(Relaxed)
    }

    /// Returns once all journaled writes so far are durable.
    pub fn sync_journal(&self) -> Result<()> {
        self.run_operation(|connection| {
            Ok(self.with_writer(connection, |writer| Ok(writer.journal.clone_file_handle()))?.sync_data()?)
        })
    }

    /// Returns once all writes so far are durable. sled and the journal then each record how far the other is durable,
    /// so that truncation of either is detected. Other threads can write meanwhile.
    pub fn sync(&self) -> Result<()> {
        self.run_operation(|connection| {
            let pending = self.with_writer(connection, |writer| {
                Ok((writer.tree.state.sequence > writer.checkpoint)
                    .then(|| (writer.tree.state, writer.journal.clone_file_handle())))
            })?;
            let Some((state, journal_file)) = pending else { return Ok(()) };
            if state.journal_sequence > state.synced_journal_sequence {
                journal_file.sync_data()?;
            }
            self.with_writer(connection, |writer| {
                let synced_sequence = &mut writer.tree.state.synced_journal_sequence;
                *synced_sequence = state.journal_sequence.max(*synced_sequence);
                writer.tree.save_state()
            })?;
            sled_files::sync_log(&connection.db, &self.directory.join(SLED_DIRECTORY))?;
            self.with_writer(connection, |writer| {
                writer.checkpoint = writer.checkpoint.max(state.sequence);
                writer.journal.append_checkpoint(state.sequence)
            })
        })
    }

    /// Rewrites the journal without its outdated entries, if it has grown by more than `max_appended_bytes` since it
    /// was last rewritten. Writes wait for it.
    pub fn compact_journal(&self, max_appended_bytes: u64) -> Result<()> {
        let compact = |writer: &mut DatabaseWriter| {
            if writer.journal.get_appended_bytes() > max_appended_bytes {
                sled_files::sync_log(&writer.tree.db, &self.directory.join(SLED_DIRECTORY))?;
                writer.journal = writer.tree.write_journal(writer.journal.path())?;
            }
            Ok(())
        };
        self.run_operation(|connection| self.with_writer(connection, compact))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // A caller that needs to know the result calls `sync` itself.
        let _ = self.sync();
        let connection = self.connection.get_mut().unwrap_or_else(PoisonError::into_inner);
        connection.take().into_iter().for_each(close_connection);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_values_are_read_completely_or_skipped_and_create_no_blob_files() {
        let directory = tempfile::tempdir().unwrap();
        let database = Database::open(directory.path(), false).unwrap();
        let build_value = |key: u8| Vec::from_iter((0..150_000u32).map(|index| (index % 251) as u8 ^ key));
        (0..40).for_each(|key| database.insert_large(&[0, key], &build_value(key)).unwrap());
        (0..37).for_each(|key| database.remove_large(&[0, key]).unwrap());
        database.remove(&[0, 38, 0, 5, 0, 38]).unwrap();
        let mut visited = Vec::new();
        let visit = |key: &[u8], bytes: &[u8]| {
            visited.push((key[0], bytes == build_value(key[0])));
            Ok(true)
        };
        database.scan_large(&[0], &[], visit).unwrap();
        assert_eq!(visited, [(37, true), (39, true)]);
        assert_eq!(std::fs::read_dir(directory.path().join("sled/blobs")).unwrap().count(), 0);
    }
}
