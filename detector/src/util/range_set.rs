//! Sets of integers, stored as ranges: IP addresses, ports, unit ids and minutes of the week.

use std::range::RangeInclusive;
use std::sync::Arc;

use foldhash::HashSet;

pub type KeyRange = RangeInclusive<u128>;

/// Returns the range `first..=last`.
pub fn to_key_range(first: impl Into<u128>, last: impl Into<u128>) -> KeyRange {
    KeyRange { start: first.into(), last: last.into() }
}

#[derive(Clone, Debug, Default)]
pub struct RangeSet {
    /// Sorted, and they neither overlap nor touch.
    ranges: Vec<KeyRange>,
    /// Further keys, as offsets from `offset_base`. They take an eighth of the memory of ranges, and need no sorting.
    offsets: HashSet<u32>,
    offset_base: u128,
}

impl RangeSet {
    /// `ranges` may overlap and be in any order. None may be descending.
    pub fn new(mut ranges: Vec<KeyRange>) -> RangeSet {
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, previous| {
            let is_adjacent = next.start <= previous.last.saturating_add(1);
            if is_adjacent {
                previous.last = previous.last.max(next.last);
            }
            is_adjacent
        });
        RangeSet { ranges, ..RangeSet::default() }
    }

    /// Returns the set of `ranges`, and of the keys `offset_base + offset` for each of `offsets`.
    pub fn with_offsets(ranges: Vec<KeyRange>, offset_base: u128, offsets: HashSet<u32>) -> RangeSet {
        RangeSet { offsets, offset_base, ..RangeSet::new(ranges) }
    }

    /// Iterates over ranges whose union is the set. Those of a set from [`RangeSet::new`] are sorted, and neither
    /// overlap nor touch.
    pub fn iter_ranges(&self) -> impl Iterator<Item = KeyRange> {
        let keys = self.offsets.iter().map(|offset| self.offset_base + u128::from(*offset));
        self.ranges.iter().copied().chain(keys.map(|key| to_key_range(key, key)))
    }

    /// Returns the number of items of [`RangeSet::iter_ranges`].
    pub fn count_ranges(&self) -> usize {
        self.ranges.len() + self.offsets.len()
    }

    pub fn contains(&self, key: u128) -> bool {
        let next_range = self.ranges.get(self.ranges.partition_point(|range| range.last < key));
        next_range.is_some_and(|range| range.start <= key)
            || u32::try_from(key.wrapping_sub(self.offset_base)).is_ok_and(|offset| self.offsets.contains(&offset))
    }
}

/// A condition on one key. The sets are shared, since many conditions can name one large set.
#[derive(Clone, Debug, Default)]
pub struct RangeFilter {
    /// The key must be in one of these. Empty if any key will do.
    pub included: Vec<Arc<RangeSet>>,
    /// The key must be in none of these.
    pub excluded: Vec<Arc<RangeSet>>,
}

impl RangeFilter {
    pub fn is_unrestricted(&self) -> bool {
        self.included.is_empty() && self.excluded.is_empty()
    }

    /// Only an unrestricted filter matches an absent `key`.
    pub fn matches_key(&self, key: Option<u128>) -> bool {
        let Some(key) = key else { return self.is_unrestricted() };
        let is_in_any = |sets: &[Arc<RangeSet>]| sets.iter().any(|set| set.contains(key));
        (self.included.is_empty() || is_in_any(&self.included)) && !is_in_any(&self.excluded)
    }
}
