//! Turns the growth of the decoder's loss counters into log lines and findings.

use std::collections::BTreeMap;

use detector::alert::Finding;
use parsers::{DecoderStats, Duration, Timestamp};

use super::capture_monitor::build_fault_finding;
use crate::render::decoder_stats::{DecoderLoss, LossAlertPolicy, check_for_messages, list_decoder_losses};
use crate::runtime::LogThrottle;

/// When to check once that messages are decoded at all. A miswired tap is evident by then, and the operator who started
/// the sensor is probably still reading its log.
const STARTUP_CHECK_DELAY: Duration = Duration::from_mins(2);

/// A loss ratio covers one to two windows of this length.
const RATIO_WINDOW: Duration = Duration::from_mins(5);

/// A loss is frequent if it affects at least one in this many items.
const FREQUENT_LOSS_DIVISOR: u64 = 100;

#[derive(Default)]
pub struct MonitorReport {
    pub loss_counts: BTreeMap<String, u64>,
    pub warnings: Vec<String>,
    /// A counter that keeps growing is reported again, which keeps its alert open.
    pub findings: Vec<Finding>,
}

#[derive(Default)]
struct LossCounter {
    /// The value at the previous poll.
    last_count: u64,
    log_throttle: LogThrottle,
}

pub struct DecoderMonitor {
    /// By the name of the loss.
    counters: BTreeMap<&'static str, LossCounter>,
    /// The statistics at the start of the previous window.
    previous_window_stats: DecoderStats,
    /// The statistics at `window_start_time`.
    current_window_stats: DecoderStats,
    window_start_time: Timestamp,
    startup_check_time: Option<Timestamp>,
}

impl DecoderMonitor {
    pub fn new(now: Timestamp) -> DecoderMonitor {
        DecoderMonitor {
            counters: BTreeMap::new(),
            previous_window_stats: DecoderStats::default(),
            current_window_stats: DecoderStats::default(),
            window_start_time: now,
            startup_check_time: Some(now + STARTUP_CHECK_DELAY),
        }
    }

    /// Compares the cumulative `stats` with those of earlier calls.
    pub fn poll_stats(&mut self, now: Timestamp, stats: &DecoderStats) -> MonitorReport {
        let mut report = MonitorReport::default();
        let earlier_stats = &self.previous_window_stats;
        for (loss, earlier_loss) in list_decoder_losses(stats).into_iter().zip(list_decoder_losses(earlier_stats)) {
            let DecoderLoss { name, count, alert_policy, .. } = loss;
            report.loss_counts.insert(name.into(), count);
            let counter = self.counters.entry(name).or_default();
            let new_count = count - counter.last_count;
            let recent_count = count - earlier_loss.count;
            counter.last_count = count;
            if new_count == 0 {
                continue;
            }
            if counter.log_throttle.record_events(new_count, now) {
                report.warnings.push(loss.format_message());
            }
            let raises_finding = match alert_policy {
                LossAlertPolicy::Always => true,
                LossAlertPolicy::IfFrequent { min_count, get_total } => {
                    recent_count >= min_count.max((get_total(stats) - get_total(earlier_stats)) / FREQUENT_LOSS_DIVISOR)
                }
                LossAlertPolicy::Never | LossAlertPolicy::CoveredByDetector => false,
            };
            report.findings.extend(
                raises_finding
                    .then(|| Finding { count: new_count, ..build_fault_finding(now, name, &loss.format_message()) }),
            );
        }
        if !(Duration::ZERO..RATIO_WINDOW).contains(&(now - self.window_start_time)) {
            self.previous_window_stats = std::mem::replace(&mut self.current_window_stats, stats.clone());
            self.window_start_time = now;
        }
        if self.startup_check_time.take_if(|check_time| now > *check_time).is_some() {
            report.warnings.extend(check_for_messages(stats));
        }
        report
    }
}

#[cfg(test)]
mod tests {
    use parsers::DecodeError;

    use super::*;

    /// Polls once a second on a tap with 20 messages a second. Returns the log lines and the target of each finding.
    fn poll_every_second(seconds: i64, mut change: impl FnMut(i64, &mut DecoderStats)) -> (Vec<String>, Vec<String>) {
        let mut monitor = DecoderMonitor::new(Timestamp::EPOCH);
        let mut stats = DecoderStats::default();
        let mut log = Vec::new();
        let mut targets = Vec::new();
        for second in 1..=seconds {
            stats.packets += 20;
            stats.messages += 20;
            change(second, &mut stats);
            let report = monitor.poll_stats(Timestamp::from_secs(second), &stats);
            log.extend(report.warnings);
            targets.extend(report.findings.iter().map(|finding| finding.target.to_string()));
        }
        (log, targets)
    }

    #[test]
    fn limit_reached_once_after_hours_is_logged_once() {
        let (log, targets) =
            poll_every_second(8000, |second, stats| stats.evictions.ip_fragments += u64::from(second == 7200));
        assert_eq!(targets, ["ip-fragments"]);
        assert!(log.len() == 1 && log[0].starts_with("1 fragmented IP packet dropped"), "{log:?}");
    }

    #[test]
    fn healthy_tap_raises_no_finding_and_logs_little() {
        let (log, targets) = poll_every_second(7200, |second, stats| {
            stats.gaps += u64::from(second % 30 == 0);
            stats.encrypted_flows += 1;
            *stats.decode_errors.entry(DecodeError::Ethertype(0x88B5)).or_default() += 5;
            *stats.decode_errors.entry(DecodeError::BadHeader).or_default() += u64::from(second % 600 == 0);
        });
        assert_eq!(targets, [""; 0]);
        assert!(log.len() < 20, "{log:?}");
    }

    #[test]
    fn new_losses_raise_a_finding_after_a_long_healthy_period() {
        let (_, targets) = poll_every_second(20_200, |second, stats| stats.gaps += u64::from(second > 20_000));
        assert!(!targets.is_empty() && targets.iter().all(|target| target == "gaps"));
    }

    #[test]
    fn tap_without_ics_messages_is_logged_once() {
        let (log, _) = poll_every_second(600, |_, stats| stats.messages = 0);
        assert!(log.len() == 1 && log[0].starts_with("no Modbus, DNP3 or IEC 104 message in 2,420 packets"), "{log:?}");
    }
}
