//! The evidence of each paging alert: a pcapng file named after the alert, with its checksum in the database.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use detector::alert::Severity;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::damage::Quarantine;
use super::directory::EVIDENCE_DIRECTORY;
use super::eviction::{EvictionCandidate, RetentionPriority, select_evictions};
use super::holds::extend_quota;
use super::{Document, RemovalCause, RemovalCounts, Store};
use crate::runtime::fs::write_atomically;
use crate::runtime::lock;

/// The file system allocates space in multiples of this size.
const FILE_BLOCK_BYTES: u64 = 4096;

/// Opening verifies the length of every capture, and the checksums of the newest ones up to this total.
const VERIFIED_AT_OPEN_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct FileChecksum {
    len: u64,
    crc32: u32,
}

impl FileChecksum {
    fn compute(content: &[u8]) -> FileChecksum {
        FileChecksum { len: content.len() as u64, crc32: crc32fast::hash(content) }
    }
}

/// The checksum of a capture file. It is stored before the file is written, so after a crash the file may still have
/// the `previous` content.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct CaptureRecord {
    current: FileChecksum,
    previous: Option<FileChecksum>,
    /// The database's write sequence number when the capture was last written.
    write_order: u64,
}

impl Document for CaptureRecord {
    const TABLE: &'static str = "captures";
}

impl CaptureRecord {
    /// Returns true if `is_match` holds for the current or the previous checksum.
    fn matches_either(&self, is_match: impl Fn(FileChecksum) -> bool) -> bool {
        is_match(self.current) || self.previous.is_some_and(is_match)
    }

    /// Returns true if the file at `path` has neither checksum. An unreadable file does not count as damaged.
    fn is_file_damaged(&self, path: &Path) -> bool {
        let actual = fs::read(path).map(|content| FileChecksum::compute(&content));
        actual.is_ok_and(|actual| !self.matches_either(|expected| expected == actual))
    }
}

struct EvidenceFile {
    /// `None` for a file in a read-only store of version 1.
    record: Option<CaptureRecord>,
    disk_bytes: u64,
    /// True if this process wrote the file, in which case its alert may not be stored yet.
    is_from_this_process: bool,
}

/// The capture files, by alert id.
#[derive(Default)]
pub(super) struct EvidenceIndex {
    files: BTreeMap<String, EvidenceFile>,
}

/// Returns the file of the alert `id`, or `None` for an id that could traverse a path. At a hub it is `SENSOR@ID.pcapng`.
pub fn build_evidence_path(store_directory: &Path, id: &str) -> Option<PathBuf> {
    let key = super::AlertKey::parse(id);
    let is_valid = !key.id.is_empty()
        && key.id.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && key.sensor.is_none_or(|sensor| sensor.parse::<crate::config::SafeName>().is_ok());
    is_valid.then(|| store_directory.join(EVIDENCE_DIRECTORY).join(format!("{}.pcapng", id.replace(':', "@"))))
}

impl Store {
    fn get_evidence_path(&self, id: &str) -> Option<PathBuf> {
        build_evidence_path(self.directory(), id)
    }

    /// Neither verifies the file nor takes a lock.
    pub fn has_evidence_file(&self, id: &str) -> bool {
        self.get_evidence_path(id).is_some_and(|path| path.is_file())
    }

    /// Returns the path of the capture file of alert `id`, if it has an intact one. A damaged file is quarantined.
    pub fn find_evidence_file(&self, id: &str) -> Option<PathBuf> {
        let path = self.get_evidence_path(id).filter(|path| path.is_file())?;
        let mut index = lock(&self.inner.evidence);
        if index.files.get(id).and_then(|file| file.record).is_some_and(|record| record.is_file_damaged(&path)) {
            // If this fails, the next opening of the store finds the damage again.
            let _ = self.quarantine_evidence(&mut index, &[id.into()]);
            return None;
        }
        Some(path)
    }

    /// Moves the capture files of the alerts `ids` to a new quarantine directory. A read-only store only logs them.
    fn quarantine_evidence(&self, index: &mut EvidenceIndex, ids: &[String]) -> Result<()> {
        let Some(first_id) = ids.first() else { return Ok(()) };
        let report = match ids.len() - 1 {
            0 => format!("the capture of alert {first_id} was damaged"),
            other_count => format!("the captures of alert {first_id} and of {other_count} more were damaged"),
        };
        if self.inner.database.is_read_only() {
            warn!("store damage: {report}");
            return Ok(());
        }
        let quarantine = Quarantine::create(self.directory(), &report)?;
        for id in ids {
            self.get_evidence_path(id).map_or(Ok(()), |path| quarantine.move_path(&path))?;
            self.remove_indexed_evidence(index, id)?;
        }
        Ok(())
    }

    /// Returns the alert id and the length of each capture file, sorted by modification time. Removes leftover
    /// temporary files.
    fn list_evidence_files(&self) -> Result<Vec<(String, u64)>> {
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(self.directory().join(EVIDENCE_DIRECTORY)).into_iter().flatten() {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if let Some(id) = name.strip_suffix(".pcapng") {
                let metadata = entry.metadata()?;
                files.insert((metadata.modified()?, id.replace('@', ":")), metadata.len());
            } else if name.starts_with(".gridtap") {
                // The temporary file of a write that a crash interrupted.
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(files.into_iter().map(|((_, id), len)| (id, len)).collect())
    }

    fn put_capture_record(&self, id: &str, content: &[u8], previous: Option<FileChecksum>) -> Result<CaptureRecord> {
        let write_order = self.inner.database.get_write_sequence()?;
        let record = CaptureRecord { current: FileChecksum::compute(content), previous, write_order };
        self.put_document(id, &record).map(|()| record)
    }

    /// Indexes and verifies the capture files, and stores checksums for those of a version 1 store.
    pub(super) fn load_evidence(&self) -> Result<()> {
        let mut index = lock(&self.inner.evidence);
        let mut records = BTreeMap::from_iter(self.list_documents::<CaptureRecord>("")?);
        let files = self.list_evidence_files()?;
        let is_writable = !self.inner.database.is_read_only();
        let mut newer_bytes: u64 = files.iter().map(|(_, len)| len).sum();
        let mut damaged_ids = Vec::new();
        for (id, len) in files {
            newer_bytes -= len;
            let Some(path) = self.get_evidence_path(&id) else { continue };
            let mut record = records.remove(&id);
            if let Some(record) = record {
                let is_recent = newer_bytes < VERIFIED_AT_OPEN_BYTES;
                if !record.matches_either(|expected| expected.len == len)
                    || (is_recent && record.is_file_damaged(&path))
                {
                    damaged_ids.push(id.clone());
                }
            } else if is_writable && let Ok(content) = fs::read(&path) {
                record = Some(self.put_capture_record(&id, &content, None)?);
            }
            let disk_bytes = len.next_multiple_of(FILE_BLOCK_BYTES);
            self.inner.evidence_bytes.fetch_add(disk_bytes, Relaxed);
            index.files.insert(id, EvidenceFile { record, disk_bytes, is_from_this_process: false });
        }
        if is_writable {
            // The operator has removed these files, or a crash preceded their first write.
            records.keys().try_for_each(|id| self.remove_document::<CaptureRecord>(id))?;
        }
        self.quarantine_evidence(&mut index, &damaged_ids)
    }

    /// Writes or replaces the capture file of alert `id`, and evicts older ones to stay within the quota. Returns
    /// false, and writes nothing, if the disk is full or `capture` alone exceeds the evidence quota.
    pub fn put_evidence(&self, id: &str, capture: &[u8]) -> Result<bool> {
        let path = self
            .get_evidence_path(id)
            .with_context(|| format!("invalid alert id {id:?}: expected ASCII letters and digits"))?;
        let disk_bytes = (capture.len() as u64).next_multiple_of(FILE_BLOCK_BYTES);
        let quota_bytes = self.get_evidence_quota();
        if self.is_disk_full() || disk_bytes > quota_bytes {
            return Ok(false);
        }
        let mut index = lock(&self.inner.evidence);
        self.evict_evidence(&mut index, quota_bytes - disk_bytes, Some(id))?;
        let previous = index.files.get(id).and_then(|file| file.record).map(|record| record.current);
        let record = self.put_capture_record(id, capture, previous)?;
        self.inner.database.sync_journal()?;
        write_atomically(&path, capture)?;
        let replaced = index
            .files
            .insert(id.into(), EvidenceFile { record: Some(record), disk_bytes, is_from_this_process: true });
        self.inner.evidence_bytes.fetch_sub(replaced.map_or(0, |file| file.disk_bytes), Relaxed);
        self.inner.evidence_bytes.fetch_add(disk_bytes, Relaxed);
        Ok(true)
    }

    pub(super) fn enforce_evidence_quota(&self) -> Result<()> {
        let quota_bytes = self.get_evidence_quota();
        if self.inner.evidence_bytes.load(Relaxed) <= extend_quota(quota_bytes, self.get_held_usage().evidence_bytes) {
            return Ok(());
        }
        self.evict_evidence(&mut lock(&self.inner.evidence), quota_bytes, None)
    }

    /// Removes captures that no hold covers if all total more than `max_bytes`, without counting or removing that of
    /// `excluded_id`.
    fn evict_evidence(&self, index: &mut EvidenceIndex, max_bytes: u64, excluded_id: Option<&str>) -> Result<()> {
        let excluded_bytes = excluded_id.and_then(|id| index.files.get(id)).map_or(0, |file| file.disk_bytes);
        let total_bytes = self.inner.evidence_bytes.load(Relaxed) - excluded_bytes;
        if total_bytes <= extend_quota(max_bytes, self.get_held_usage().evidence_bytes) {
            return Ok(());
        }
        let held = self.find_held_records()?;
        let files = index.files.iter().filter(|(id, _)| Some(id.as_str()) != excluded_id);
        let (held_files, other_files): (Vec<_>, Vec<_>) = files.partition(|(id, _)| held.contains_alert(id));
        let held_bytes = held_files.iter().map(|(_, file)| file.disk_bytes).sum();
        lock(&self.inner.held_usage).evidence_bytes = held_bytes;
        let candidates = other_files.into_iter().map(|(id, file)| {
            let entry = self.get_index_entry(id);
            let priority_without_alert =
                if file.is_from_this_process { RetentionPriority::Ongoing } else { RetentionPriority::Finished };
            EvictionCandidate {
                id: id.as_str().into(),
                priority: entry.as_ref().map_or(priority_without_alert, RetentionPriority::from_alert),
                severity: entry.map_or(Severity::Medium, |entry| entry.severity),
                write_order: file.record.map_or(0, |record| record.write_order),
                byte_count: file.disk_bytes,
            }
        });
        // Evict down to 95% of the limit, because each eviction sorts all captures.
        let excess_bytes = total_bytes.saturating_sub(extend_quota(max_bytes / 20 * 19, held_bytes));
        let ids = select_evictions(candidates.collect(), excess_bytes, 0);
        let open_count = ids.iter().filter(|id| self.get_index_entry(id).is_some_and(|entry| entry.is_open())).count();
        self.record_removal(
            RemovalCause::Quota,
            RemovalCounts { capture_count: ids.len(), open_count, ..RemovalCounts::default() },
        );
        ids.iter().try_for_each(|id| self.remove_indexed_evidence(index, id))
    }

    pub(super) fn remove_evidence(&self, id: &str) -> Result<()> {
        self.remove_indexed_evidence(&mut lock(&self.inner.evidence), id)
    }

    fn remove_indexed_evidence(&self, index: &mut EvidenceIndex, id: &str) -> Result<()> {
        let Some(path) = self.get_evidence_path(id).filter(|_| index.files.contains_key(id)) else { return Ok(()) };
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            result => result.with_context(|| format!("cannot remove {}", path.display()))?,
        }
        self.inner.evidence_bytes.fetch_sub(index.files.remove(id).map_or(0, |file| file.disk_bytes), Relaxed);
        self.remove_document::<CaptureRecord>(id)
    }
}
