//! The limits of a live sensor, and the throttle for their log lines.

use parsers::{Duration, Timestamp};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

const THROTTLE_RESET_INTERVAL: Duration = Duration::HOUR;

/// A bounded resource that fills when the sensor is flooded or an output stalls. Each has a row in
/// `docs/deployment.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ResourceLimit {
    AlertQueue,
    UnstoredAlerts,
    Outbox,
    SyslogQueue,
    EveQueue,
    EveFiles,
    TransactionQueue,
    PrintQueue,
    LogQueue,
    HistoryQueue,
    #[serde(rename = "catalogue")]
    #[strum(serialize = "catalogue")]
    SeriesIndex,
    EvidenceQueue,
    GrowingCaptures,
    LearningQueue,
    ConsoleConnections,
    MetricsConnections,
    LoginCounters,
    Sessions,
    #[serde(rename = "store-callers")]
    #[strum(serialize = "store-callers")]
    ControlClients,
}

impl ResourceLimit {
    /// Returns the cause and the effect of an overflow, for the log and for the alert.
    pub fn describe_overflow(self) -> &'static str {
        match self {
            ResourceLimit::AlertQueue => "the store's alert queue is full, so the least severe alerts are dropped",
            ResourceLimit::UnstoredAlerts => {
                "the store is unavailable and its alert queue is full, so the least severe alerts are not stored"
            }
            ResourceLimit::Outbox => "the MQTT outbox is full, so the least severe alerts are not sent",
            ResourceLimit::SyslogQueue => "the syslog queue is full, so the least severe alerts are dropped",
            ResourceLimit::EveQueue => "the EVE queue is full, so the least severe alerts are dropped",
            ResourceLimit::EveFiles => "the EVE file was rotated, and the oldest of its four rotated files was deleted",
            ResourceLimit::TransactionQueue => "the transaction log's queue is full, so messages are not logged",
            ResourceLimit::LogQueue => "standard error is not being read, so log lines are dropped",
            ResourceLimit::PrintQueue => "standard output is not being read, so alerts are not printed",
            ResourceLimit::HistoryQueue => "the history queue is full, so history rows are dropped",
            ResourceLimit::SeriesIndex => {
                "the store's index of devices, signals or scores is full, so new ones are not indexed"
            }
            ResourceLimit::EvidenceQueue => {
                "the evidence queue is full, so packets or alerts are missing from evidence captures"
            }
            ResourceLimit::GrowingCaptures => {
                "too many evidence captures are in progress, so those of the least severe alerts end early"
            }
            ResourceLimit::LearningQueue => {
                "the learning queue is full, so traffic is skipped and learning takes longer"
            }
            ResourceLimit::ConsoleConnections => {
                "the console has too many connections, so those of the client with the most are closed"
            }
            ResourceLimit::MetricsConnections => {
                "the metrics port has too many connections, so those of the client with the most are closed"
            }
            ResourceLimit::LoginCounters => {
                "logins have failed from too many addresses, so the oldest failure counters are evicted"
            }
            ResourceLimit::Sessions => "the console has too many sessions, so those that expire first are logged out",
            ResourceLimit::ControlClients => "the control socket has too many clients, so further ones wait",
        }
    }
}

/// Limits the log lines for a recurring event to the first occurrence and each tenfold growth of its count.
#[derive(Clone, Copy, Default)]
pub struct LogThrottle {
    count: u64,
    last_event_time: Timestamp,
}

impl LogThrottle {
    /// Adds `event_count` events at `now`. Returns true if the count has reached a new power of ten, so that a line is
    /// to be logged. The count restarts after `THROTTLE_RESET_INTERVAL` without an event.
    pub fn record_events(&mut self, event_count: u64, now: Timestamp) -> bool {
        let previous_count = if now - self.last_event_time < THROTTLE_RESET_INTERVAL { self.count } else { 0 };
        *self = LogThrottle { count: previous_count + event_count, last_event_time: now };
        self.count.checked_ilog10() > previous_count.checked_ilog10()
    }

    /// Returns the number of events since the count restarted.
    pub fn get_count(&self) -> u64 {
        self.count
    }
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn throttle_logs_first_event_and_each_tenfold_increase() {
        let mut throttle = LogThrottle::default();
        let logged_seconds: Vec<_> =
            (1..=5000).filter(|second| throttle.record_events(1, Timestamp::from_secs(*second))).collect();
        assert_eq!(logged_seconds, [1, 10, 100, 1000]);
        assert!(throttle.record_events(1, Timestamp::EPOCH + Duration::from_hours(3)));
    }

    #[test]
    fn every_limit_is_documented() {
        for limit in ResourceLimit::iter() {
            assert!(include_str!("../../../docs/deployment.md").contains(&format!("`{limit}`")), "{limit}");
        }
    }
}
