//! Retention by age. It keeps every incident that is held or has an open alert, with its captures and its history.

use std::collections::BTreeSet;

use anyhow::Result;
use parsers::Timestamp;

use super::holds::is_under_evaluation;
use super::{AlertFilter, AlertIndexEntry, AuditEvent, RemovalCause, RemovalCounts, Store};
use crate::runtime::lock;

/// The most alerts that are removed while new ones wait for the index.
const REMOVAL_BATCH_SIZE: usize = 2000;

impl Store {
    /// Removes the alerts, captures and history from before `cutoff`, and the files of the audit journal that were
    /// finished before it. An incident stays if `is_recently_decided` returns true for the id of one of its alerts.
    pub fn remove_expired_records(
        &self,
        cutoff: Timestamp,
        is_recently_decided: impl Fn(&str) -> Result<bool>,
    ) -> Result<()> {
        let is_expired =
            |entry: &AlertIndexEntry| entry.last_seen < cutoff && !entry.is_unsent && !is_under_evaluation(entry);
        let mut expired_ids = Vec::new();
        self.for_each_index_entry(&AlertFilter::default(), |entry| {
            expired_ids.extend(is_expired(entry).then(|| entry.id.clone()));
        });
        let mut decided_ids = BTreeSet::new();
        for id in &expired_ids {
            if is_recently_decided(id)? {
                decided_ids.insert(id.clone());
            }
        }
        let is_protected = |entry: &AlertIndexEntry| is_under_evaluation(entry) || decided_ids.contains(&entry.id);
        for batch in expired_ids.chunks(REMOVAL_BATCH_SIZE) {
            let mut index = lock(&self.inner.alerts);
            let protected = self.find_protected_records(&mut index, Some(&is_protected))?;
            let mut ids = batch.to_vec();
            ids.retain(|id| !protected.contains_alert(id) && index.get_mut(id).is_some_and(|entry| is_expired(entry)));
            self.remove_alerts(index, &ids, RemovalCause::Age)?;
        }
        let protected = self.find_protected_records(&mut lock(&self.inner.alerts), Some(&is_protected))?;
        let block_count = self.remove_expired_blocks(cutoff, &protected)?;
        self.record_removal(RemovalCause::Age, RemovalCounts { block_count, ..RemovalCounts::default() });
        self.prune_audit_journal(Some(cutoff))
    }

    /// Records a removal in the audit journal, unless `counts` are all zero.
    pub(super) fn record_removal(&self, cause: RemovalCause, counts: RemovalCounts) {
        if counts != RemovalCounts::default() {
            self.record_audit_event(&AuditEvent::Removal { cause, counts });
        }
    }
}
