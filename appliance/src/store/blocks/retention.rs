//! Removes blocks, by quota in write order or by the age of their rows.

use anyhow::{Context, Result};
use parsers::Timestamp;
use strum::IntoEnumIterator;

use super::format::decode_time_key;
use super::{BlockState, HistoryStream, MAX_BLOCK_SPAN, RetentionTier, Shard};
use crate::runtime::lock;
use crate::store::Store;
use crate::store::database::{KeyPrefix, TRUNCATED_KEY_MESSAGE};
use crate::store::holds::{ProtectedRecords, extend_quota};

/// What an age key says about its block.
pub(super) struct IndexedBlock {
    tier: RetentionTier,
    age_key: Vec<u8>,
    pub block_key: Vec<u8>,
    pub shard: Shard,
    pub stored_bytes: u64,
    pub first_time: Timestamp,
    /// No row is later.
    pub max_time: Timestamp,
}

impl IndexedBlock {
    pub fn is_protected(&self, protected: &ProtectedRecords) -> bool {
        protected.overlaps(self.first_time, self.max_time)
    }
}

impl Store {
    /// Calls `visit` for each block of `tier` in write order, until it returns false.
    pub(super) fn scan_block_ages(
        &self,
        tier: RetentionTier,
        mut visit: impl FnMut(IndexedBlock) -> Result<bool>,
    ) -> Result<()> {
        let prefix = KeyPrefix::BlockAges.build_key(&[&[tier as u8]]);
        self.inner.database.scan(&prefix, &[], |suffix, size| {
            let block_key = suffix.get(size_of::<u64>()..).context(TRUNCATED_KEY_MESSAGE)?;
            // The key's prefix, the stream and the shard precede the time.
            let time_key = block_key.get(3..).and_then(<[u8]>::first_chunk).context(TRUNCATED_KEY_MESSAGE)?;
            let first_time = decode_time_key(*time_key);
            let stream = HistoryStream::from_repr(block_key[1]).context("a block has an unknown stream")?;
            visit(IndexedBlock {
                tier,
                age_key: [&prefix, suffix].concat(),
                block_key: block_key.to_vec(),
                shard: Shard { stream, index: block_key[2] },
                stored_bytes: u64::from_be_bytes(size.try_into()?),
                first_time,
                max_time: Timestamp(first_time.0.saturating_add(MAX_BLOCK_SPAN.as_micros())),
            })
        })
    }

    fn remove_block(&self, state: &mut BlockState, block: &IndexedBlock) -> Result<()> {
        self.inner.database.remove_large(&block.block_key)?;
        self.inner.database.remove(&block.age_key)?;
        let tier_bytes = &mut state.tier_bytes[block.tier as usize];
        *tier_bytes = tier_bytes.saturating_sub(block.stored_bytes);
        Ok(())
    }

    /// Returns false if another thread has removed `block` since it was found.
    pub(super) fn remove_block_if_present(&self, block: &IndexedBlock) -> Result<bool> {
        let mut state = lock(&self.inner.blocks);
        let is_present = self.inner.database.get(&block.age_key)?.is_some();
        if is_present {
            self.remove_block(&mut state, block)?;
        }
        Ok(is_present)
    }

    /// Removes the blocks of `tier` that no hold covers, in write order, until it is within `max_bytes`.
    pub(in crate::store) fn remove_oldest_blocks(&self, tier: RetentionTier, max_bytes: u64) -> Result<()> {
        let is_over_quota =
            |state: &BlockState, held_bytes| state.tier_bytes[tier as usize] > extend_quota(max_bytes, held_bytes);
        let known_held_bytes = self.get_held_usage().tier_bytes[tier as usize];
        if !is_over_quota(&lock(&self.inner.blocks), known_held_bytes) {
            return Ok(());
        }
        let held = self.find_held_records()?;
        let mut state = lock(&self.inner.blocks);
        let mut held_bytes = 0;
        self.scan_block_ages(tier, |block| {
            if block.is_protected(&held) {
                held_bytes += block.stored_bytes;
            } else if is_over_quota(&state, held_bytes) {
                self.remove_block(&mut state, &block)?;
            }
            Ok(is_over_quota(&state, held_bytes))
        })?;
        lock(&self.inner.held_usage).tier_bytes[tier as usize] = held_bytes;
        Ok(())
    }

    /// Removes the blocks whose rows are all before `cutoff`, unless they are `protected`. Returns their number.
    pub(in crate::store) fn remove_expired_blocks(
        &self,
        cutoff: Timestamp,
        protected: &ProtectedRecords,
    ) -> Result<usize> {
        let mut removed_count = 0;
        for tier in RetentionTier::iter() {
            self.scan_block_ages(tier, |block| {
                if block.max_time < cutoff && !block.is_protected(protected) {
                    removed_count += usize::from(self.remove_block_if_present(&block)?);
                }
                Ok(true)
            })?;
        }
        Ok(removed_count)
    }
}
