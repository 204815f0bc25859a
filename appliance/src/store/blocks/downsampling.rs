//! Keeps the measurements within their quota, by moving the oldest blocks of a tier to the next coarser one.
//!
//! A downsampled block holds some of the original rows of one shard in one aligned period. New rows are merged into
//! the block of their period, so that the series keys are stored once for it. The new block is written before the old
//! ones are removed, so a crash loses nothing.

use std::collections::BTreeMap;

use anyhow::Result;
use parsers::{Duration, Timestamp};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::encoding::StoredRow;
use super::format::{DecompressedPage, EncodedColumn, OpenBlock, Row, SealedBlock, StoredBlock};
use super::retention::IndexedBlock;
use super::{HistoryStream, MAX_BLOCK_SPAN, RetentionTier, Shard};
use crate::runtime::lock;
use crate::store::holds::extend_quota;
use crate::store::rows::{MaxScoreRow, ScoreRow, TrafficRow, ValueRow};
use crate::store::{Store, TimeRange};

/// The tiers of measurements, finest first, each with the percentage of their quota that it keeps when all are in use.
pub const TIER_SHARES: [(RetentionTier, u64); 4] = [
    (RetentionTier::Measurements, 25),
    (RetentionTier::FiveMinutes, 10),
    (RetentionTier::Hourly, 20),
    (RetentionTier::SixHours, 45),
];

/// Each step moves this fraction of the quota, because it reads the age keys of two tiers.
const STEP_QUOTA_DIVISOR: u64 = 50;

/// Bounds the memory of a step.
const MAX_STEP_BYTES: u64 = 16 << 20;

/// What one tier of measurements holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TierUsage {
    /// `None` for the tier that has every row.
    #[serde(rename = "downsampled_seconds")]
    pub resolution_seconds: Option<i64>,
    /// The times of its first and its last row.
    pub start: Timestamp,
    pub end: Timestamp,
    #[serde(rename = "bytes")]
    pub stored_bytes: u64,
}

/// A row type of the measurement tiers.
pub trait DownsampledRow: StoredRow {
    /// Sets `is_kept` for the rows of `bucket` that represent it. `previous` is the row before the bucket, if the
    /// block has one. By default all rows are kept.
    fn select_rows(_previous: Option<&Self>, _bucket: &[Row<Self>], is_kept: &mut [bool]) {
        is_kept.fill(true);
    }
}

/// Returns the period of the downsampled `tier` that contains `time`, as its number since the epoch.
fn get_period_index(tier: RetentionTier, time: Timestamp) -> i64 {
    let period = if tier == RetentionTier::FiveMinutes { Duration::HOUR } else { MAX_BLOCK_SPAN };
    time.to_period_index(period)
}

/// Returns the blocks of `tier` that represent the rows of `pages`.
fn downsample_pages<R: DownsampledRow>(
    shard: Shard,
    tier: RetentionTier,
    pages: &[DecompressedPage],
) -> Result<Vec<SealedBlock>> {
    let mut columns: Vec<EncodedColumn> = Vec::new();
    for page in pages {
        columns.extend(page.list_columns()?);
    }
    columns.sort_by_key(|column| column.series);
    let resolution = tier.get_resolution().unwrap_or(MAX_BLOCK_SPAN);
    let get_bucket_index = |row: &Row<R>| row.time.to_period_index(resolution);
    let mut blocks = BTreeMap::new();
    let mut is_kept = Vec::new();
    for series_columns in columns.chunk_by(|column, next| column.series == next.series) {
        let mut rows: Vec<Row<R>> = Vec::new();
        for column in series_columns {
            rows.append(&mut column.decode_rows(TimeRange::default())?);
        }
        rows.sort_by_key(|row| row.time);
        rows.iter_mut().for_each(|row| row.time = row.time.floor(Duration::SECOND));
        rows.dedup_by(|row, previous| row.time == previous.time && row.content == previous.content);
        for period in rows.chunk_by(|row, next| get_period_index(tier, row.time) == get_period_index(tier, next.time)) {
            let time = period[0].time;
            let block = blocks.entry(get_period_index(tier, time)).or_insert_with(|| OpenBlock::new(tier, time));
            let (column_index, _) = block.get_or_insert_column(series_columns[0].series);
            let mut previous = None;
            for bucket in period.chunk_by(|row, next| get_bucket_index(row) == get_bucket_index(next)) {
                is_kept.clear();
                is_kept.resize(bucket.len(), false);
                R::select_rows(previous, bucket, &mut is_kept);
                for (row, _) in bucket.iter().zip(&is_kept).filter(|(_, is_kept)| **is_kept) {
                    block.append_row(column_index, row.time, &row.content)?;
                }
                previous = bucket.last().map(|row| &row.content);
            }
        }
    }
    blocks.into_values().map(|block| block.compress(shard)).collect()
}

/// Returns the blocks of `tier` that represent the stored `blocks` of `shard`.
fn downsample_blocks(shard: Shard, tier: RetentionTier, blocks: &[Vec<u8>]) -> Result<Vec<SealedBlock>> {
    let mut pages = Vec::new();
    for block in blocks {
        pages.append(&mut StoredBlock::parse(block)?.decompress_pages()?);
    }
    match shard.stream {
        HistoryStream::Values => downsample_pages::<ValueRow>(shard, tier, &pages),
        HistoryStream::Scores => downsample_pages::<ScoreRow>(shard, tier, &pages),
        HistoryStream::Traffic => downsample_pages::<TrafficRow>(shard, tier, &pages),
        HistoryStream::MaxScores => downsample_pages::<MaxScoreRow>(shard, tier, &pages),
        HistoryStream::WriteAudit | HistoryStream::Outages => anyhow::bail!("the audit tier is never downsampled"),
    }
}

impl Store {
    /// Returns the resolution of the coarsest tier that has blocks, or `None` if nothing is downsampled.
    pub fn get_coarsest_resolution(&self) -> Option<Duration> {
        let (tier, _) = TIER_SHARES.into_iter().rfind(|(tier, _)| self.get_block_bytes(*tier) > 0)?;
        tier.get_resolution()
    }

    /// Returns the tiers of measurements that have stored blocks, finest first.
    pub fn list_tiers(&self) -> Result<Vec<TierUsage>> {
        let mut tiers = Vec::new();
        for (tier, _) in TIER_SHARES {
            let mut start = Timestamp(i64::MAX);
            let mut latest_blocks = BTreeMap::<Shard, IndexedBlock>::new();
            self.scan_block_ages(tier, |block| {
                start = start.min(block.first_time);
                if latest_blocks.get(&block.shard).is_none_or(|latest| latest.first_time <= block.first_time) {
                    latest_blocks.insert(block.shard, block);
                }
                Ok(true)
            })?;
            let mut end = None;
            for block in latest_blocks.values() {
                let content = self.read_block(block)?.unwrap_or_default();
                let last_time = StoredBlock::parse(&content).ok().and_then(|block| block.get_last_time());
                end = end.max(last_time.or(Some(block.first_time)));
            }
            let resolution_seconds = tier.get_resolution().map(Duration::as_secs);
            let stored_bytes = self.get_block_bytes(tier);
            tiers.extend(end.map(|end| TierUsage { resolution_seconds, start, end, stored_bytes }));
        }
        Ok(tiers)
    }

    pub(in crate::store) fn get_measurement_bytes(&self) -> u64 {
        TIER_SHARES.iter().map(|(tier, _)| self.get_block_bytes(*tier)).sum()
    }

    pub(in crate::store) fn get_held_measurement_bytes(&self) -> u64 {
        let held = self.get_held_usage();
        TIER_SHARES.iter().map(|(tier, _)| held.tier_bytes[*tier as usize]).sum()
    }

    /// Downsamples or removes the oldest measurements that no hold covers, until all are within `max_bytes`. Each step
    /// takes them from the tier that is furthest above its share.
    pub(in crate::store) fn reduce_measurements(&self, max_bytes: u64) -> Result<()> {
        let _guard = lock(&self.inner.downsampling_lock);
        let step_bytes = (max_bytes / STEP_QUOTA_DIVISOR).min(MAX_STEP_BYTES);
        let get_unheld_bytes =
            |tier| self.get_block_bytes(tier).saturating_sub(self.get_held_usage().tier_bytes[tier as usize]);
        // The tiers in which every block is held.
        let mut is_exhausted = TIER_SHARES.map(|_| false);
        while self.get_measurement_bytes() > extend_quota(max_bytes, self.get_held_measurement_bytes()) {
            let indexes = (0..TIER_SHARES.len()).filter(|index| !is_exhausted[*index]);
            let get_load = |index: &usize| 100 * get_unheld_bytes(TIER_SHARES[*index].0) / TIER_SHARES[*index].1;
            let Some(index) = indexes.max_by_key(get_load) else { break };
            let sources = self.select_oldest_blocks(TIER_SHARES[index].0, step_bytes)?;
            is_exhausted[index] = sources.is_empty();
            // On a full disk the blocks are removed, because downsampling them would take the space of alerts.
            match TIER_SHARES.get(index + 1).filter(|_| !self.is_disk_full()) {
                Some((target_tier, _)) if !sources.is_empty() => {
                    is_exhausted[index + 1] = false;
                    self.move_to_tier(sources, *target_tier)?;
                }
                _ => sources.iter().try_for_each(|block| self.remove_block_if_present(block).map(drop))?,
            }
        }
        Ok(())
    }

    /// Returns the first blocks of `tier` in write order that no hold covers, until they exceed `min_bytes`.
    fn select_oldest_blocks(&self, tier: RetentionTier, min_bytes: u64) -> Result<Vec<IndexedBlock>> {
        let held = self.find_held_records()?;
        let mut blocks = Vec::new();
        let mut held_bytes = 0;
        let mut selected_bytes = 0;
        self.scan_block_ages(tier, |block| {
            if block.is_protected(&held) {
                held_bytes += block.stored_bytes;
            } else {
                selected_bytes += block.stored_bytes;
                blocks.push(block);
            }
            Ok(selected_bytes <= min_bytes)
        })?;
        lock(&self.inner.held_usage).tier_bytes[tier as usize] = held_bytes;
        Ok(blocks)
    }

    /// Returns `None` if a crash or damage has left the block incomplete.
    fn read_block(&self, block: &IndexedBlock) -> Result<Option<Vec<u8>>> {
        let mut content = None;
        let (prefix, suffix) = block.block_key.split_at(1);
        self.inner.database.scan_large(prefix, suffix, |key_suffix, bytes| {
            content = (key_suffix == suffix).then(|| bytes.to_vec());
            Ok(false)
        })?;
        Ok(content)
    }

    /// Replaces `sources` with downsampled rows in `tier`.
    fn move_to_tier(&self, sources: Vec<IndexedBlock>, tier: RetentionTier) -> Result<()> {
        let mut targets = BTreeMap::<_, Vec<_>>::new();
        self.scan_block_ages(tier, |block| {
            targets.entry((block.shard, get_period_index(tier, block.first_time))).or_default().push(block);
            Ok(true)
        })?;
        let mut sources_by_shard = BTreeMap::<_, Vec<_>>::new();
        sources.into_iter().for_each(|block| sources_by_shard.entry(block.shard).or_default().push(block));
        for (shard, sources) in sources_by_shard {
            let mut replaced = Vec::new();
            let mut source_contents = Vec::new();
            for source in &sources {
                let Some(content) = self.read_block(source)? else { continue };
                let last_time = StoredBlock::parse(&content).ok().and_then(|block| block.get_last_time());
                let last_time = last_time.unwrap_or(source.max_time).min(source.max_time);
                for period_index in get_period_index(tier, source.first_time)..=get_period_index(tier, last_time) {
                    replaced.extend(targets.remove(&(shard, period_index)).into_iter().flatten());
                }
                source_contents.push(content);
            }
            // Rows with equal times keep this order, in which the earlier ones come first.
            let mut contents = Vec::new();
            for block in &replaced {
                contents.extend(self.read_block(block)?);
            }
            contents.append(&mut source_contents);
            let new_blocks = downsample_blocks(shard, tier, &contents).unwrap_or_else(|error| {
                // An unreadable block must not keep the store from staying within its quota.
                warn!("cannot downsample {} history blocks, so they are removed: {error:#}", sources.len());
                replaced.clear();
                Vec::new()
            });
            new_blocks.iter().try_for_each(|block| self.lock_appender().write_block(block))?;
            replaced.retain(|block| new_blocks.iter().all(|new_block| new_block.key != block.block_key));
            replaced.iter().chain(&sources).try_for_each(|block| self.remove_block_if_present(block).map(drop))?;
        }
        Ok(())
    }
}
