//! Finds all rules whose filter matches a key, with a few binary searches.

use std::sync::Arc;

use foldhash::HashMap;

use super::rule_set::RuleSet;
use crate::util::range_set::{RangeFilter, RangeSet};

/// A set is searched on its own if its ranges, counted once for each rule that names it, are more than this. Splitting
/// a watchlist into segments would take longer than all its searches.
const MAX_SEGMENTED_RANGES: usize = 1024;

pub struct FilterIndex {
    /// The rules whose filter has no included set.
    unrestricted: RuleSet,
    included: SetIndex,
    excluded: SetIndex,
}

impl FilterIndex {
    /// `filters` has one item for each rule.
    pub fn new<'a>(filters: impl ExactSizeIterator<Item = &'a RangeFilter> + Clone) -> FilterIndex {
        let mut unrestricted = RuleSet::with_capacity(filters.len());
        for (rule_index, _) in filters.clone().enumerate().filter(|(_, filter)| filter.included.is_empty()) {
            unrestricted.insert(rule_index);
        }
        FilterIndex {
            unrestricted,
            included: SetIndex::new(&Vec::from_iter(filters.clone().map(|filter| filter.included.as_slice()))),
            excluded: SetIndex::new(&Vec::from_iter(filters.map(|filter| filter.excluded.as_slice()))),
        }
    }

    /// Replaces the content of `rules` with the rules that match `key`.
    pub fn find_rules(&self, key: u128, rules: &mut RuleSet) {
        rules.clear();
        rules.insert_all(&self.unrestricted);
        self.included.iter_matches(key).for_each(|matches| rules.insert_all(matches));
        self.excluded.iter_matches(key).for_each(|matches| rules.remove_all(matches));
    }
}

/// The keys from `start` up to the start of the next segment, which are all in the sets of the same rules.
struct Segment {
    start: u128,
    rules: Arc<RuleSet>,
}

struct LargeSet {
    keys: Arc<RangeSet>,
    rules: RuleSet,
}

/// The key at which a range of a rule starts, or the first after it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Boundary {
    key: u128,
    rule_index: usize,
}

/// Maps a key to the rules that name a set that contains it.
struct SetIndex {
    /// In ascending order.
    segments: Vec<Segment>,
    large_sets: Vec<LargeSet>,
}

impl SetIndex {
    /// `sets_by_rule` is indexed by rule.
    fn new(sets_by_rule: &[&[Arc<RangeSet>]]) -> SetIndex {
        let rule_count = sets_by_rule.len();
        let mut range_counts: HashMap<*const RangeSet, usize> = HashMap::default();
        for set in sets_by_rule.iter().copied().flatten() {
            *range_counts.entry(Arc::as_ptr(set)).or_default() += set.count_ranges();
        }
        let mut large_sets: HashMap<*const RangeSet, LargeSet> = HashMap::default();
        let mut boundaries = Vec::new();
        for (rule_index, sets) in sets_by_rule.iter().enumerate() {
            let mut ranges = Vec::new();
            for set in *sets {
                if range_counts[&Arc::as_ptr(set)] > MAX_SEGMENTED_RANGES {
                    let create = || LargeSet { keys: set.clone(), rules: RuleSet::with_capacity(rule_count) };
                    large_sets.entry(Arc::as_ptr(set)).or_insert_with(create).rules.insert(rule_index);
                } else {
                    ranges.extend(set.iter_ranges());
                }
            }
            for range in RangeSet::new(ranges).iter_ranges() {
                let keys = [Some(range.start), range.last.checked_add(1)];
                boundaries.extend(keys.into_iter().flatten().map(|key| Boundary { key, rule_index }));
            }
        }
        SetIndex { segments: build_segments(boundaries, rule_count), large_sets: large_sets.into_values().collect() }
    }

    /// Iterates over sets of rules, in no particular order, whose union is the rules for `key`.
    fn iter_matches(&self, key: u128) -> impl Iterator<Item = &RuleSet> {
        let segment = self.segments[..self.segments.partition_point(|segment| segment.start <= key)].last();
        let large_sets = self.large_sets.iter().filter(move |set| set.keys.contains(key));
        segment.map(|segment| &*segment.rules).into_iter().chain(large_sets.map(|set| &set.rules))
    }
}

/// The ranges of one rule must neither overlap nor touch. Segments with equal rules share them.
fn build_segments(mut boundaries: Vec<Boundary>, rule_count: usize) -> Vec<Segment> {
    boundaries.sort_unstable();
    let mut current = RuleSet::with_capacity(rule_count);
    let mut distinct_sets: foldhash::HashSet<Arc<RuleSet>> = foldhash::HashSet::default();
    let to_segment = |boundaries: &[Boundary]| {
        boundaries.iter().for_each(|boundary| current.toggle(boundary.rule_index));
        let rules = distinct_sets.get(&current).cloned().unwrap_or_else(|| Arc::new(current.clone()));
        distinct_sets.insert(rules.clone());
        Segment { start: boundaries[0].key, rules }
    };
    boundaries.chunk_by(|first, second| first.key == second.key).map(to_segment).collect()
}
