//! The site's own policy: rules that forbid traffic, whatever was learned.
//!
//! The cost of a message that violates no rule does not depend on the number of rules. A [`Policy`] indexes its rules by
//! source, target and time, and the detector caches the rules that apply to each pair of hosts and to each kind of
//! request between them.

mod detector;
mod filter_index;
mod match_cache;
mod poll_cache;
mod query;
mod rule;
mod rule_set;
mod values;

use std::sync::Arc;

pub(crate) use detector::PolicyDetector;
use filter_index::FilterIndex;
use jiff::tz::TimeZone;
pub(crate) use match_cache::RuleGroup;
use parsers::Timestamp;
pub use rule::{PointSelector, Rule, RuleOperation, RuleOrigin, RuleProtocol};
pub use values::{ValueFilter, ValueSelector};

use crate::alert::SeverityOverride;
use crate::asset::host_directory::HostDirectory;

pub const MINUTES_PER_DAY: u32 = 24 * 60;

pub struct Policy {
    pub host_directory: Arc<HostDirectory>,
    pub severity_overrides: Arc<[SeverityOverride]>,
    time_zone: TimeZone,
    rules: Vec<Rule>,
    by_source: FilterIndex,
    by_target: FilterIndex,
    by_minute: FilterIndex,
}

impl Policy {
    /// Builds the indexes of `rules`, whose hours are local to `time_zone`.
    pub fn new(
        time_zone: TimeZone,
        host_directory: HostDirectory,
        mut rules: Vec<Rule>,
        severity_overrides: Vec<SeverityOverride>,
    ) -> Policy {
        rules.iter_mut().for_each(Rule::index_points);
        Policy {
            host_directory: Arc::new(host_directory),
            severity_overrides: severity_overrides.into(),
            time_zone,
            by_source: FilterIndex::new(rules.iter().map(|rule| &rule.source)),
            by_target: FilterIndex::new(rules.iter().map(|rule| &rule.target)),
            by_minute: FilterIndex::new(rules.iter().map(|rule| &rule.minutes)),
            rules,
        }
    }

    pub fn has_rules(&self) -> bool {
        !self.rules.is_empty()
    }

    /// Returns the local time of `time`, in minutes since Monday 00:00.
    fn to_minute_of_week(&self, time: Timestamp) -> u32 {
        let local_time = self.time_zone.to_datetime(time.to_jiff());
        let day_start = local_time.weekday().to_monday_zero_offset() as u32 * MINUTES_PER_DAY;
        day_start + local_time.hour() as u32 * 60 + local_time.minute() as u32
    }
}

/// A policy that names no host and forbids nothing.
impl Default for Policy {
    fn default() -> Policy {
        Policy::new(TimeZone::UTC, HostDirectory::default(), Vec::new(), Vec::new())
    }
}
