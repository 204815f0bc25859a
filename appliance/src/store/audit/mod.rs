//! The audit journal: a hash chain of who did what, in append-only files of JSON lines. It is unrelated to the
//! database's recovery journal, which is a second copy of the current records.
//!
//! An event is recorded before its change is stored, and is synced with it. The database holds the last durable
//! record's anchor, which reveals a truncation. Recording never fails, so that alerts do not depend on it.

mod event;
mod pruning;
mod segment;
mod verification;
mod writer;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use event::{AuditAnchor, AuditEntry, AuditEvent, AuditedAlert, JournalPruning, RemovalCause, RemovalCounts};
pub use segment::AuditRecord;
pub use verification::{AuditProblem, AuditVerification, verify_audit_content, verify_audit_directory};

use super::directory::AUDIT_DIRECTORY;
use super::{Document, Store};
use crate::runtime::lock;
use segment::{Segment, list_segments};
use verification::ChainVerifier;
use writer::AuditWriter;

/// The size at which a new file is started, unless that exceeds an eighth of the journal's share of the quota.
const MAX_SEGMENT_BYTES: u64 = 4 << 20;

/// The most records of one limited type in each [`LIMIT_PERIOD`].
const MAX_LIMITED_EVENTS: u64 = 60;
const LIMIT_PERIOD: Duration = Duration::from_hours(1);

/// The anchor of the last durable record.
#[derive(Serialize, Deserialize)]
struct StoredHead(AuditAnchor);

impl Document for StoredHead {
    const TABLE: &'static str = "audit-head";
}

/// The events of one limited type in the current period.
struct EventCounter {
    start_time: Instant,
    event_count: u64,
    /// Those that no record accounts for yet.
    omitted_count: u64,
}

pub(super) struct AuditJournal {
    directory: PathBuf,
    writer: Mutex<AuditWriter>,
    /// By event type. It is locked before `writer`.
    counters: Mutex<BTreeMap<&'static str, EventCounter>>,
    /// The journal's size after the last pruning. Pruning holds the write lock, and readers of the files the other.
    retained_bytes: RwLock<u64>,
}

impl AuditJournal {
    pub fn new(store_directory: &Path) -> AuditJournal {
        let directory = store_directory.join(AUDIT_DIRECTORY);
        let writer = Mutex::new(AuditWriter::new(directory.clone(), AuditAnchor::default()));
        AuditJournal { directory, writer, counters: Mutex::default(), retained_bytes: RwLock::default() }
    }
}

impl Store {
    pub(super) fn load_audit_head(&self) -> Result<()> {
        let head = self.get_document("")?.map_or_default(|StoredHead(head)| head);
        *lock(&self.inner.audit.writer) = AuditWriter::new(self.inner.audit.directory.clone(), head);
        Ok(())
    }

    /// Appends `event`. It then survives a crash of the process, and after the next [`Store::sync`] or
    /// [`Store::sync_journal`] a power failure. While the journal cannot be written, it waits in memory.
    pub fn record_audit_event(&self, event: &AuditEvent) {
        if !self.inner.database.is_read_only() {
            let mut writer = lock(&self.inner.audit.writer);
            writer.max_segment_bytes = MAX_SEGMENT_BYTES.min(self.get_audit_journal_quota() / 8);
            writer.append_event(event);
        }
    }

    /// Like [`Store::record_audit_event`], for a type of event that anyone can cause. Beyond a limit for each hour the
    /// events are counted, and the count is recorded whenever it has doubled. Returns true if a record was appended.
    pub fn record_limited_audit_event(&self, event: &AuditEvent) -> bool {
        self.record_omitted_counts(LIMIT_PERIOD);
        let mut counters = lock(&self.inner.audit.counters);
        let empty_counter = EventCounter { start_time: Instant::now(), event_count: 0, omitted_count: 0 };
        let counter = counters.entry(event.get_type()).or_insert(empty_counter);
        counter.event_count += 1;
        if counter.event_count <= MAX_LIMITED_EVENTS {
            self.record_audit_event(event);
            return true;
        }
        counter.omitted_count += 1;
        let has_doubled = (counter.event_count - MAX_LIMITED_EVENTS).is_power_of_two();
        if has_doubled {
            self.record_omitted_count(event.get_type(), counter);
        }
        has_doubled
    }

    fn record_omitted_count(&self, event_type: &str, counter: &mut EventCounter) {
        let count = std::mem::take(&mut counter.omitted_count);
        if count > 0 {
            self.record_audit_event(&AuditEvent::Omitted { event_type: event_type.into(), count });
        }
    }

    /// Ends the periods of limited events that have lasted `min_duration`, and records their remaining counts.
    pub(super) fn record_omitted_counts(&self, min_duration: Duration) {
        let mut counters = lock(&self.inner.audit.counters);
        for (event_type, mut counter) in
            counters.extract_if(.., |_, counter| counter.start_time.elapsed() >= min_duration)
        {
            self.record_omitted_count(event_type, &mut counter);
        }
    }

    /// Makes the records so far durable, and stores the head in the database. Other threads can append meanwhile.
    pub(super) fn sync_audit_journal(&self) -> Result<()> {
        self.record_omitted_counts(LIMIT_PERIOD);
        let mut writer = lock(&self.inner.audit.writer);
        writer.write_pending()?;
        let Some(file) = writer.get_unsynced_file() else { return Ok(()) };
        let head = writer.head.clone();
        drop(writer);
        let result = file.sync_data();
        let mut writer = lock(&self.inner.audit.writer);
        writer.record_result(result.map_err(Into::into))?;
        if head.sequence > writer.durable_head.sequence {
            self.put_document("", &StoredHead(head.clone()))?;
            writer.durable_head = head;
        }
        Ok(())
    }

    /// Fails unless both the journal and the database can be written. Call it before a user's change, so that none is
    /// made without its record, or recorded without being made.
    pub fn check_audit_journal(&self) -> Result<()> {
        if self.has_failed() || self.inner.database.is_read_only() {
            return self.inner.database.sync();
        }
        lock(&self.inner.audit.writer).check_writable()
    }

    /// Returns why records are waiting in memory, if any are.
    pub fn get_audit_fault(&self) -> Option<String> {
        lock(&self.inner.audit.writer).fault.clone()
    }

    /// Returns the anchor of the last durable record, if there is one.
    pub fn get_audit_anchor(&self) -> Option<AuditAnchor> {
        Some(lock(&self.inner.audit.writer).durable_head.clone()).filter(|anchor| anchor.sequence > 0)
    }

    /// Syncs the journal, and calls `read` with its head and its files, none of which is removed meanwhile.
    fn with_segments<T>(&self, read: impl FnOnce(&AuditAnchor, &[Segment]) -> Result<T>) -> Result<T> {
        let journal = &self.inner.audit;
        let _guard = journal.retained_bytes.read().unwrap_or_else(PoisonError::into_inner);
        // What has been written can be read even if the sync fails.
        let _ = self.sync_audit_journal();
        let head = lock(&journal.writer).head.clone();
        read(&head, &list_segments(&journal.directory)?)
    }

    /// Calls `copy` with the journal's files, oldest first. None is removed meanwhile, and the last may grow.
    pub fn with_audit_files<T>(&self, copy: impl FnOnce(&[PathBuf]) -> Result<T>) -> Result<T> {
        self.with_segments(|_, segments| copy(&Vec::from_iter(segments.iter().map(|segment| segment.path.clone()))))
    }

    /// Verifies the journal, also against `anchors`, and calls `visit` for each record whose own hash is valid.
    pub fn read_audit_journal(
        &self,
        anchors: &[AuditAnchor],
        visit: impl FnMut(&AuditRecord) -> Result<()>,
    ) -> Result<AuditVerification> {
        self.with_segments(|head, segments| ChainVerifier::new(Some(head), anchors).verify_segments(segments, visit))
    }

    pub fn verify_audit_journal(&self, anchors: &[AuditAnchor]) -> Result<AuditVerification> {
        self.read_audit_journal(anchors, |_| Ok(()))
    }
}
