//! Replay detection: finds a noisy signal that repeats an earlier sequence of values exactly.
//!
//! A rolling hash covers the last few changes of each signal, and a content-defined subset of the hashes (anchors) is
//! indexed. Times are not hashed, so the alignment of a replayed recording with the polls does not matter.

use std::hint::select_unpredictable;

use parsers::{Duration, Timestamp, prefetch};

/// The number of consecutive changes that one fingerprint covers.
const WINDOW_LENGTH: u32 = 5;
/// One fingerprint in this many is an anchor. Anchors are chosen by hash value, so a replay has the same anchors.
const MIN_ANCHOR_SPACING: usize = 2;
/// A site with too many signals for [`MAX_SLOT_COUNT`] increases the spacing up to this value.
const MAX_ANCHOR_SPACING: usize = 8;
/// A match is a replay once it includes this many novel changes. Each matches by chance with a probability of at most
/// about 1/25.
const MIN_NOVEL_MATCHES: u8 = 8;
/// A match ends after this many changes without a known anchor.
const MAX_UNMATCHED_CHANGES: u16 = 48;
/// A match that resumes after this many anchor spacings is dated as a new replay.
const MAX_UNMATCHED_SPACINGS: usize = 6;
/// Index slots for each signal: nine hours at one change per second.
const SLOTS_PER_SIGNAL: usize = 1 << 14;
/// Index slots for the whole site (16 MB). A new anchor overwrites the one in its slot.
const MAX_SLOT_COUNT: usize = 1 << 21;

// A slot holds, from the high bits down: 16 bits of the hash, the 16-bit position, and 32 bits of Unix time in seconds.
const TAG_SHIFT: u32 = 48;
const POSITION_SHIFT: u32 = 32;

/// The hash of one signal's latest changes, and the state of its current match.
#[derive(Clone, Debug, Default)]
pub struct RollingHash {
    pub(super) hash: u64,
    /// The number of changes so far, wrapping.
    pub(super) position: u16,
    /// The last distinct magnitudes of change. A change is novel if its magnitude is not among them, which excludes
    /// clocks and coarsely quantised values.
    pub(super) recent_magnitudes: [f32; 4],
    /// One bit for each recent change, set if it is novel and no matched anchor has counted it.
    pub(super) uncounted_novel_bits: u8,
    /// The distance from the current match to its original, in changes.
    pub(super) match_lag: u16,
    pub(super) last_match_position: u16,
    /// The number of novel changes in the current match.
    pub(super) novel_match_count: u8,
    /// The time of the first anchor of the current match.
    pub(super) match_started_at: Timestamp,
}

/// The hash of the window that ends with one change.
#[derive(Clone, Copy)]
pub struct Fingerprint {
    hash: u64,
    is_novel: bool,
    pub time: Timestamp,
}

impl RollingHash {
    /// Adds a change from `previous_value` to `value`. `signal_index` separates the hashes of different signals.
    #[inline]
    pub fn update(&mut self, signal_index: u32, previous_value: f64, value: f64, time: Timestamp) -> Fingerprint {
        let magnitude = (value - previous_value).abs() as f32;
        let is_novel = !self.recent_magnitudes.contains(&magnitude);
        // As one integer, the list is selected in registers. An array would be stored in pieces and loaded whole.
        let recent =
            self.recent_magnitudes.iter().rfold(0, |bits, recent| bits << u32::BITS | u128::from(recent.to_bits()));
        let recent = select_unpredictable(is_novel, recent << u32::BITS | u128::from(magnitude.to_bits()), recent);
        self.recent_magnitudes =
            std::array::from_fn(|index| f32::from_bits((recent >> (index as u32 * u32::BITS)) as u32));
        self.hash = self.hash << u64::BITS.div_ceil(WINDOW_LENGTH) ^ mix_bits(value.to_bits());
        Fingerprint { hash: mix_bits(self.hash.wrapping_add(mix_bits(signal_index.into()))), is_novel, time }
    }

    /// Returns true if a match is in progress that is suspicious, though it may be too short to report.
    pub fn has_partial_match(&self) -> bool {
        self.novel_match_count >= MIN_NOVEL_MATCHES / 3
    }
}

/// A direct-mapped hash table of the anchors of all signals.
pub struct FingerprintIndex {
    /// It starts small, so that a short run stays in the CPU cache, and doubles as anchors are inserted.
    pub(super) slots: Vec<u64>,
    pub(super) max_slot_count: usize,
    pub(super) inserted_count: usize,
    /// A power of two.
    pub(super) anchor_spacing: usize,
}

fn mix_bits(bits: u64) -> u64 {
    let product = u128::from(bits ^ bits >> 32) * 0x9E37_79B9_7F4A_7C15;
    product as u64 ^ (product >> 64) as u64
}

impl FingerprintIndex {
    pub fn new(signal_count: usize) -> FingerprintIndex {
        let requested_slots = (signal_count * SLOTS_PER_SIGNAL).next_power_of_two();
        let anchor_spacing = MIN_ANCHOR_SPACING * requested_slots / MAX_SLOT_COUNT;
        FingerprintIndex {
            slots: vec![0; requested_slots.min(SLOTS_PER_SIGNAL)],
            max_slot_count: requested_slots.min(MAX_SLOT_COUNT),
            inserted_count: 0,
            anchor_spacing: anchor_spacing.clamp(MIN_ANCHOR_SPACING, MAX_ANCHOR_SPACING),
        }
    }

    /// Prefetches the slot of a fingerprint that is an anchor.
    #[inline]
    pub fn prefetch(&self, Fingerprint { hash, .. }: Fingerprint) {
        if let Some(slot) = self.slots.get(select_unpredictable(self.is_anchor(hash), self.get_slot_index(hash), 0)) {
            prefetch::prefetch_value(slot);
        }
    }

    fn is_anchor(&self, hash: u64) -> bool {
        hash as usize & (self.anchor_spacing - 1) == 0
    }

    fn get_slot_index(&self, hash: u64) -> usize {
        (hash >> 8) as usize & self.slots.len().wrapping_sub(1)
    }

    /// Looks up and indexes `fingerprint`, which came from `state`. Each signal's fingerprints must be passed in order.
    ///
    /// Returns the time since the original if the fingerprint is an anchor within a replay.
    #[inline]
    pub fn match_and_insert(&mut self, state: &mut RollingHash, fingerprint: Fingerprint) -> Option<Duration> {
        let Fingerprint { hash, is_novel, time } = fingerprint;
        state.uncounted_novel_bits = state.uncounted_novel_bits << 1 | u8::from(is_novel);
        state.position = state.position.wrapping_add(1);
        if state.position.wrapping_sub(state.last_match_position) > MAX_UNMATCHED_CHANGES {
            state.novel_match_count = 0;
        }
        if !self.is_anchor(hash) {
            return None;
        }
        self.inserted_count += 1;
        if self.inserted_count * 2 > self.slots.len() && self.slots.len() < self.max_slot_count {
            // One more bit of the hash now selects the slot, so each anchor is copied to both candidate slots.
            self.slots.extend_from_within(..);
        }
        let slot_index = self.get_slot_index(hash);
        let tag = hash >> TAG_SHIFT;
        let seconds = time.as_secs() as u32;
        let entry = tag << TAG_SHIFT | u64::from(state.position) << POSITION_SHIFT | u64::from(seconds);
        let previous_entry = std::mem::replace(&mut self.slots[slot_index], entry);
        let age_seconds = seconds.wrapping_sub(previous_entry as u32);
        // Overlapping captures contain the same instant twice, which is not a replay.
        if previous_entry >> TAG_SHIFT != tag || age_seconds as i32 <= 0 {
            return None;
        }
        let lag = state.position.wrapping_sub((previous_entry >> POSITION_SHIFT) as u16);
        let unmatched_count = usize::from(state.position.wrapping_sub(state.last_match_position));
        if lag != state.match_lag || unmatched_count > MAX_UNMATCHED_SPACINGS * self.anchor_spacing {
            state.match_started_at = time;
        }
        // The lag of a looped recording changes once, so a confirmed match keeps half of its evidence. A match by
        // chance after the end of a replay has a new lag too, and is not reported.
        if lag != state.match_lag {
            state.match_lag = lag;
            let is_confirmed = state.novel_match_count >= MIN_NOVEL_MATCHES;
            state.novel_match_count = if is_confirmed { MIN_NOVEL_MATCHES / 2 - 1 } else { 0 };
        } else {
            let window_mask = (1 << (WINDOW_LENGTH - 1)) - 1;
            let novel_count = (state.uncounted_novel_bits & window_mask).count_ones();
            state.novel_match_count = state.novel_match_count.saturating_add(novel_count as u8);
        }
        state.uncounted_novel_bits = 0;
        state.last_match_position = state.position;
        (state.novel_match_count >= MIN_NOVEL_MATCHES).then(|| Duration::from_secs(age_seconds.into()))
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_pcg::Pcg64Mcg;

    use super::*;

    #[derive(Debug, PartialEq)]
    struct Detection {
        second: usize,
        age_seconds: i64,
    }

    /// Returns the first replay detected in `values`, which are one second apart.
    fn find_first_replay(values: &[f64]) -> Option<Detection> {
        let mut index = FingerprintIndex::new(8);
        let mut rolling_hash = RollingHash::default();
        values.windows(2).enumerate().filter(|(_, pair)| pair[0] != pair[1]).find_map(|(second, pair)| {
            let fingerprint = rolling_hash.update(0, pair[0], pair[1], Timestamp::from_secs(second as i64));
            let age = index.match_and_insert(&mut rolling_hash, fingerprint)?;
            Some(Detection { second, age_seconds: age.as_secs() })
        })
    }

    fn generate_noise(level_count: u32, value_count: usize) -> Vec<f64> {
        let mut rng = Pcg64Mcg::seed_from_u64(level_count.into());
        (0..value_count).map(|_| rng.random_range(0..level_count).into()).collect()
    }

    #[test]
    fn replay_is_detected_within_a_minute() {
        let mut values = generate_noise(200, 10_000);
        values.extend_from_within(2_800..2_860);
        std::assert_matches!(find_first_replay(&values), Some(Detection { second: 10_000.., age_seconds: 7_200 }));
    }

    #[test]
    fn quantised_noise_and_clocks_do_not_match_by_chance() {
        for level_count in [2, 3, 5, 8, 12, 30] {
            assert_eq!(find_first_replay(&generate_noise(level_count, 1_000_000)), None, "{level_count} levels");
        }
        let clock_seconds: Vec<f64> = (0..10_000).map(|second| f64::from(second % 60)).collect();
        assert_eq!(find_first_replay(&clock_seconds), None);
    }
}
