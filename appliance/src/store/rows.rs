//! The row types of the measurement streams, how they are encoded, and which rows remain after downsampling.
//!
//! The order of their fields is part of the stored format.

use anyhow::Result;
use detector::records::{CaptureOutage, Reading};
use parsers::Duration;
use serde::{Deserialize, Serialize};

use super::blocks::encoding::{StoredRow, decode_zigzag, encode_zigzag, put_varint, take_postcard};
use super::blocks::{DownsampledRow, Row};
use super::write_row::WriteRow;

/// A bucket keeps every change if it has at most this many, whatever their values.
const MAX_KEPT_CHANGES: usize = 8;

/// A bucket that changes among at most `MAX_STATE_COUNT` values keeps up to this many changes.
const MAX_KEPT_STATE_CHANGES: usize = 64;
const MAX_STATE_COUNT: usize = 4;

/// A value is a varint: from the lowest bit on, two bits of status, two bits with one of these encodings, and the
/// difference from the previous value.
const ENCODING_UNCHANGED: u64 = 0;
const ENCODING_INTEGER: u64 = 1;
/// The difference is between the bit patterns of two `f32` values.
const ENCODING_FLOAT32: u64 = 2;
/// There is no difference, and the 8 bytes of the value follow.
const ENCODING_FLOAT64: u64 = 3;

/// Up to this magnitude, `f64` represents every integer.
const MAX_EXACT_INTEGER: u64 = 1 << 53;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ValueRow {
    /// An `f64` in little-endian order. As bytes, a NaN equals its duplicate.
    value: [u8; 8],
    status: ValueStatus,
}

/// The first two variants are stored as `false` and `true` are.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum ValueStatus {
    Bad,
    Good,
    HeldBad,
    HeldGood,
}

const VALUE_STATUSES: [ValueStatus; 4] =
    [ValueStatus::Bad, ValueStatus::Good, ValueStatus::HeldBad, ValueStatus::HeldGood];

impl ValueRow {
    pub fn from_reading(reading: &Reading) -> ValueRow {
        let status = VALUE_STATUSES[2 * usize::from(reading.is_held) + usize::from(reading.is_good_quality)];
        ValueRow { value: reading.value.to_le_bytes(), status }
    }

    /// Returns `None` for NaN and the infinities.
    pub fn get_value(&self) -> Option<f64> {
        Some(f64::from_le_bytes(self.value)).filter(|value| value.is_finite())
    }

    pub fn is_good(&self) -> bool {
        matches!(self.status, ValueStatus::Good | ValueStatus::HeldGood)
    }

    pub fn is_held(&self) -> bool {
        matches!(self.status, ValueStatus::HeldBad | ValueStatus::HeldGood)
    }

    fn is_same_state(&self, other: &ValueRow) -> bool {
        self.value == other.value && self.is_good() == other.is_good()
    }
}

/// Returns the integer nearest to `value` towards zero, or zero if that is not exact in an `f64`.
fn truncate_value(value: f64) -> i64 {
    Some(value as i64).filter(|integer| integer.unsigned_abs() <= MAX_EXACT_INTEGER).unwrap_or(0)
}

/// The bits of a NaN after a conversion depend on the processor, so they are never used.
fn get_float32_bits(value: f64) -> i64 {
    if value.is_nan() { 0 } else { i64::from((value as f32).to_bits()) }
}

impl StoredRow for ValueRow {
    /// `state` holds the bits of the previous value.
    #[inline]
    fn encode(&self, state: &mut u64, output: &mut Vec<u8>) -> Result<()> {
        let value = f64::from_le_bytes(self.value);
        let previous = f64::from_bits(std::mem::replace(state, value.to_bits()));
        let (encoding, difference) = if value.to_bits() == previous.to_bits() {
            (ENCODING_UNCHANGED, 0)
        } else if (truncate_value(value) as f64).to_bits() == value.to_bits() {
            (ENCODING_INTEGER, truncate_value(value) - truncate_value(previous))
        } else if f64::from(value as f32) == value {
            (ENCODING_FLOAT32, get_float32_bits(value) - get_float32_bits(previous))
        } else {
            (ENCODING_FLOAT64, 0)
        };
        put_varint(encode_zigzag(difference) << 4 | encoding << 2 | self.status as u64, output);
        if encoding == ENCODING_FLOAT64 {
            output.extend_from_slice(&self.value);
        }
        Ok(())
    }

    fn decode(state: &mut u64, input: &mut &[u8]) -> Result<ValueRow> {
        let fields: u64 = take_postcard(input)?;
        let difference = decode_zigzag(fields >> 4);
        let previous = f64::from_bits(*state);
        *state = match fields >> 2 & 3 {
            ENCODING_UNCHANGED => *state,
            ENCODING_INTEGER => ((truncate_value(previous) + difference) as f64).to_bits(),
            ENCODING_FLOAT32 => f64::from(f32::from_bits((get_float32_bits(previous) + difference) as u32)).to_bits(),
            _ => u64::from_le_bytes(take_postcard(input)?),
        };
        Ok(ValueRow { value: state.to_le_bytes(), status: VALUE_STATUSES[(fields & 3) as usize] })
    }
}

/// Returns true if the rows have at most [`MAX_STATE_COUNT`] different values.
fn has_few_states(bucket: &[Row<ValueRow>]) -> bool {
    let mut values = Vec::new();
    bucket.iter().all(|row| {
        if !values.contains(&row.content.value) {
            values.push(row.content.value);
        }
        values.len() <= MAX_STATE_COUNT
    })
}

impl DownsampledRow for ValueRow {
    /// Keeps the last row, and every change if there are few. Otherwise it keeps the extremes of the good values and
    /// of the bad ones, and where the first invalid period starts and ends.
    fn select_rows(previous: Option<&ValueRow>, bucket: &[Row<ValueRow>], is_kept: &mut [bool]) {
        let mut previous = previous.copied();
        let mut change_count = 0;
        for (row, is_kept) in bucket.iter().zip(&mut *is_kept) {
            *is_kept = previous.is_none_or(|previous| !previous.is_same_state(&row.content));
            change_count += usize::from(*is_kept);
            previous = Some(row.content);
        }
        if change_count > MAX_KEPT_CHANGES && (change_count > MAX_KEPT_STATE_CHANGES || !has_few_states(bucket)) {
            is_kept.fill(false);
            for is_good in [false, true] {
                let rows = bucket.iter().enumerate().filter(|(_, row)| row.content.is_good() == is_good);
                let values = rows.filter_map(|(index, row)| Some((index, row.content.get_value()?)));
                let min = values.clone().min_by(|left, right| left.1.total_cmp(&right.1));
                let max = values.rev().max_by(|left, right| left.1.total_cmp(&right.1));
                min.into_iter().chain(max).for_each(|(index, _)| is_kept[index] = true);
            }
            let is_valid =
                |index: &usize| bucket[*index].content.is_good() && bucket[*index].content.get_value().is_some();
            let invalid_start = (0..bucket.len()).find(|index| !is_valid(index));
            let invalid_end = invalid_start.and_then(|start| (start..bucket.len()).find(is_valid));
            invalid_start.into_iter().chain(invalid_end).for_each(|index| is_kept[index] = true);
        }
        is_kept[bucket.len() - 1] = true;
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct ScoreRow {
    pub duration: Duration,
    pub score: f32,
    pub threshold: f32,
}

impl StoredRow for ScoreRow {}

impl DownsampledRow for ScoreRow {
    /// Keeps the window with the highest ratio of score to threshold.
    fn select_rows(_: Option<&ScoreRow>, bucket: &[Row<ScoreRow>], is_kept: &mut [bool]) {
        let get_ratio = |index: &usize| {
            let ScoreRow { score, threshold, .. } = bucket[*index].content;
            f64::from(score) / f64::from(threshold.max(f32::MIN_POSITIVE))
        };
        let index = (0..bucket.len()).max_by(|left, right| get_ratio(left).total_cmp(&get_ratio(right)));
        is_kept[index.unwrap_or_default()] = true;
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct TrafficRow {
    pub packet_count: u64,
    pub message_count: u64,
}

impl StoredRow for TrafficRow {}
impl DownsampledRow for TrafficRow {}

/// The highest ratio of score to threshold of one detector in one minute.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct MaxScoreRow {
    pub detector: String,
    pub max_ratio: f32,
}

impl StoredRow for MaxScoreRow {}
impl DownsampledRow for MaxScoreRow {}

impl StoredRow for WriteRow {}
impl StoredRow for CaptureOutage {}
