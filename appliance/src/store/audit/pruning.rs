//! Removes the oldest files of the audit journal, by age or by quota.
//!
//! The records that must stay are first appended again. Then a `pruning` record names the last removed one, which tells
//! verification where the chain may start. Only when both are durable are the files deleted.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};
use foldhash::HashSet;
use parsers::Timestamp;
use serde_json::{Map, Value, json};

use super::event::{AuditEvent, JournalPruning, RemovalCause};
use super::segment::{AuditRecord, Segment, iter_lines, list_segments};
use super::verification::ChainVerifier;
use crate::runtime::{lock, read_wall_clock};
use crate::store::Store;
use crate::store::holds::ProtectedRecords;

/// The quota removes no record of a type that uses less than this fraction of the journal's share. A flood thus
/// displaces only its own type.
const PROTECTED_TYPE_FRACTION: f64 = 1.0 / 16.0;

/// Decides which records of a removed file are appended again.
struct RetentionFilter {
    /// Older records have expired.
    cutoff: Option<Timestamp>,
    /// The types that the quota may remove.
    large_types: HashSet<String>,
    held: ProtectedRecords,
    held_or_open: ProtectedRecords,
}

impl RetentionFilter {
    fn should_keep(&self, record: &AuditRecord) -> bool {
        let time = record.get_event_time();
        let is_large_type = self.large_types.contains(record.event_type);
        let is_expired = self.cutoff.is_some_and(|cutoff| time < cutoff);
        let protected = if is_large_type { &self.held } else { &self.held_or_open };
        let is_protected = match record.to_entry().map(|entry| entry.event) {
            // The new record of this type replaces it.
            Some(AuditEvent::Pruning(JournalPruning { problem: None, .. })) => return false,
            Some(AuditEvent::Alert(alert)) => protected.contains_alert(&alert.id),
            _ => !is_large_type && protected.overlaps(time, time),
        };
        is_protected || !(is_expired || is_large_type)
    }
}

/// Returns true if the last record of `segment` was written before `cutoff`.
fn has_expired(segment: &Segment, cutoff: Option<Timestamp>) -> Result<bool> {
    let Some(cutoff) = cutoff else { return Ok(false) };
    Ok(iter_lines(&segment.read_content()?).rev().find_map(AuditRecord::parse).is_none_or(|last| last.time < cutoff))
}

impl Store {
    /// Prunes the journal if it exceeds its share of the quota, or if its oldest file was finished before `cutoff`.
    /// Does nothing while the journal is being read.
    pub fn prune_audit_journal(&self, cutoff: Option<Timestamp>) -> Result<()> {
        let journal = &self.inner.audit;
        let Ok(mut retained_bytes) = journal.retained_bytes.try_write() else { return Ok(()) };
        let head = lock(&journal.writer).head.clone();
        let segments = list_segments(&journal.directory)?;
        let Some((_, finished_segments @ [oldest, ..])) = segments.split_last() else { return Ok(()) };
        let quota_bytes = self.get_audit_journal_quota();
        let total_bytes: u64 = segments.iter().map(|segment| segment.byte_count).sum();
        // If held records exceed the quota, they are not copied again until the journal has grown.
        let is_over_quota = total_bytes > quota_bytes.max(*retained_bytes + quota_bytes / 10);
        if self.inner.database.is_read_only() || !(is_over_quota || has_expired(oldest, cutoff)?) {
            return Ok(());
        }

        let mut bytes_by_type = BTreeMap::<String, u64>::new();
        let verification = ChainVerifier::new(Some(&head), &[]).verify_segments(&segments, |record| {
            *bytes_by_type.entry(record.event_type.into()).or_default() += record.line.len() as u64;
            Ok(())
        })?;
        let min_large_bytes = (quota_bytes as f64 * PROTECTED_TYPE_FRACTION) as u64;
        bytes_by_type.retain(|_, byte_count| is_over_quota && *byte_count >= min_large_bytes);
        let filter = RetentionFilter {
            cutoff,
            large_types: bytes_by_type.into_keys().collect(),
            held: self.find_held_records()?,
            held_or_open: self.find_held_or_open_records()?,
        };
        let mut pruning = JournalPruning {
            cause: if is_over_quota { RemovalCause::Quota } else { RemovalCause::Age },
            problem: verification.problems.first().map(ToString::to_string),
            through: verification.pruning.as_ref().map_or_default(|earlier| earlier.through.clone()),
            removed_until: verification.pruning.map_or_default(|earlier| earlier.removed_until),
        };
        let mut remaining_bytes = total_bytes;
        let mut removed_count = 0;
        for segment in finished_segments {
            // Down to 90% of the quota, because each pruning reads the whole journal.
            if !(is_over_quota && remaining_bytes > quota_bytes / 10 * 9) && !has_expired(segment, cutoff)? {
                break;
            }
            remaining_bytes += self.copy_kept_records(segment, &filter, &mut pruning)?;
            remaining_bytes -= segment.byte_count;
            removed_count += 1;
        }
        self.write_audit_record(&json!(AuditEvent::Pruning(pruning)))?;
        self.sync_audit_journal()?;
        *retained_bytes = remaining_bytes;
        finished_segments[..removed_count].iter().try_for_each(|Segment { path, .. }| {
            fs::remove_file(path).with_context(|| format!("cannot remove {}", path.display()))
        })
    }

    /// Appends the records of `segment` that `filter` keeps, and adds the others to `pruning`. Returns the size of the
    /// former.
    fn copy_kept_records(
        &self,
        segment: &Segment,
        filter: &RetentionFilter,
        pruning: &mut JournalPruning,
    ) -> Result<u64> {
        let mut kept_bytes = 0;
        let content = segment.read_content()?;
        // A copy would give a changed record a valid hash.
        for record in iter_lines(&content).filter_map(AuditRecord::parse).filter(AuditRecord::has_valid_hash) {
            if record.sequence <= pruning.through.sequence {
                // A crash has prevented an earlier pruning from deleting the file.
                continue;
            }
            pruning.through = record.to_anchor();
            if filter.should_keep(&record) {
                let mut fields: Map<String, Value> = serde_json::from_slice(record.line)?;
                fields.retain(|key, _| !matches!(key.as_str(), "seq" | "time" | "prev" | "hash"));
                fields.insert("original".into(), json!(record.get_origin()));
                self.write_audit_record(&fields.into())?;
                kept_bytes += record.line.len() as u64;
            } else {
                let time = record.get_event_time();
                let latest_time = pruning.removed_until.entry(record.event_type.into()).or_insert(time);
                *latest_time = time.max(*latest_time);
            }
        }
        Ok(kept_bytes)
    }

    fn write_audit_record(&self, event: &Value) -> Result<()> {
        lock(&self.inner.audit.writer).write_record(read_wall_clock(), &event.to_string())
    }
}
