//! Caches the rules that apply to each pair of hosts, and those of them that match each query.

use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use parsers::{Duration, Timestamp};

use super::Policy;
use super::query::{OperationSet, Query, QueryKey};
use super::rule_set::RuleSet;
use crate::asset::address_range::to_address_key;

/// A table that reaches its limit is emptied, and is filled again from the policy. No violation is lost.
const MAX_HOST_PAIRS: usize = 1 << 16;
const MAX_GROUPS: usize = 1 << 14;
const MAX_QUERIES: usize = 1 << 15;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct HostPair {
    pub source: IpAddr,
    pub target: IpAddr,
}

/// The pair of every flow is looked up, so two IPv4 addresses are hashed as a single `u64`.
impl Hash for HostPair {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match (self.source, self.target) {
            (IpAddr::V4(source), IpAddr::V4(target)) => {
                state.write_u64(u64::from(source.to_bits()) << 32 | u64::from(target.to_bits()));
            }
            (source, target) => (to_address_key(source), to_address_key(target)).hash(state),
        }
    }
}

/// The rules whose source and target match a pair of hosts. Pairs with the same rules share a group. It is valid while
/// [`MatchCache::is_current`] returns true.
#[derive(Clone, Copy, PartialEq)]
pub struct RuleGroup {
    generation: u32,
    index: u16,
    /// The operations that any of its rules match.
    pub(super) operations: OperationSet,
}

impl RuleGroup {
    pub(super) fn get_index(self) -> u32 {
        self.index.into()
    }
}

/// The rules of one group that match one query.
struct QueryMatch {
    /// None of `rules` applies in this period.
    inactive_period: Range<Timestamp>,
    rules: RuleSet,
}

pub struct MatchCache {
    policy: Arc<Policy>,
    /// Counts how often the groups were discarded.
    generation: u32,
    by_pair: HashMap<HostPair, RuleGroup>,
    by_rules: HashMap<Arc<RuleSet>, RuleGroup>,
    /// Indexed by group.
    group_rules: Vec<Arc<RuleSet>>,
    by_query: HashMap<QueryKey, QueryMatch>,
    /// The rules whose hours include the minute that starts at `active_minute`.
    active_rules: RuleSet,
    active_minute: Option<Timestamp>,
}

impl MatchCache {
    pub fn new(policy: Arc<Policy>) -> MatchCache {
        MatchCache {
            generation: 0,
            by_pair: HashMap::default(),
            by_rules: HashMap::default(),
            group_rules: Vec::new(),
            by_query: HashMap::default(),
            active_rules: RuleSet::with_capacity(policy.rules.len()),
            active_minute: None,
            policy,
        }
    }

    /// `group` must come from this cache.
    #[inline]
    pub fn is_current(&self, group: RuleGroup) -> bool {
        group.generation == self.generation
    }

    #[inline]
    pub fn get_group(&mut self, pair: HostPair) -> RuleGroup {
        self.by_pair.get(&pair).copied().unwrap_or_else(|| self.insert_pair(pair))
    }

    #[cold]
    fn insert_pair(&mut self, pair: HostPair) -> RuleGroup {
        if self.group_rules.len() >= MAX_GROUPS {
            *self = MatchCache { generation: self.generation.wrapping_add(1), ..MatchCache::new(self.policy.clone()) };
        } else if self.by_pair.len() >= MAX_HOST_PAIRS {
            self.by_pair.clear();
        }
        let mut rules = RuleSet::with_capacity(self.policy.rules.len());
        let mut target_rules = rules.clone();
        self.policy.by_source.find_rules(to_address_key(pair.source), &mut rules);
        self.policy.by_target.find_rules(to_address_key(pair.target), &mut target_rules);
        rules.retain_all(&target_rules);
        let group = self.by_rules.get(&rules).copied().unwrap_or_else(|| self.insert_group(Arc::new(rules)));
        self.by_pair.insert(pair, group);
        group
    }

    fn insert_group(&mut self, rules: Arc<RuleSet>) -> RuleGroup {
        let operations = rules.iter().map(|index| self.policy.rules[index].get_operation_set());
        let operations = operations.fold(OperationSet::default(), OperationSet::union);
        let group = RuleGroup { generation: self.generation, index: self.group_rules.len() as u16, operations };
        self.group_rules.push(rules.clone());
        self.by_rules.insert(rules, group);
        group
    }

    /// Adds to `candidates` the rules of `group` that may match `query` at `time`. Returns false if there are none.
    #[inline(always)]
    pub fn add_candidates(
        &mut self,
        group: RuleGroup,
        query: Query,
        time: Timestamp,
        candidates: &mut RuleSet,
    ) -> bool {
        let is_inactive = |cached: &QueryMatch| cached.inactive_period.contains(&time);
        !self.by_query.get(&query.to_key(group.get_index())).is_some_and(is_inactive)
            && self.add_active_rules(group, query, time, candidates)
    }

    #[cold]
    fn add_active_rules(&mut self, group: RuleGroup, query: Query, time: Timestamp, candidates: &mut RuleSet) -> bool {
        let minute = time.floor(Duration::MINUTE);
        if self.active_minute.replace(minute) != Some(minute) {
            self.policy.by_minute.find_rules(self.policy.to_minute_of_week(time).into(), &mut self.active_rules);
        }
        if self.by_query.len() >= MAX_QUERIES {
            self.by_query.clear();
        }
        let cached = self.by_query.entry(query.to_key(group.get_index())).or_insert_with(|| {
            let mut rules = RuleSet::with_capacity(self.policy.rules.len());
            let is_match = |index: &usize| {
                let rule = &self.policy.rules[*index];
                rule.matches_query(&query, rule.points.iter())
            };
            self.group_rules[group.index as usize].iter().filter(is_match).for_each(|index| rules.insert(index));
            QueryMatch { inactive_period: time..time, rules }
        });
        let is_active = cached.rules.intersects(&self.active_rules);
        if is_active {
            candidates.insert_all(&cached.rules);
            candidates.retain_all(&self.active_rules);
        } else if cached.rules.is_empty() {
            cached.inactive_period = Timestamp(i64::MIN)..Timestamp(i64::MAX);
        } else {
            cached.inactive_period = minute..minute + Duration::MINUTE;
        }
        is_active
    }
}
