//! Raises an alert while a sensor reports forged, replayed or misaddressed commands.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use detector::behaviour::Behaviour;
use detector::util::format::format_count;

use super::alert_writer::AlertWriter;
use super::own_alerts::OwnAlerts;
use crate::remote::{RejectionCause, RejectionLog};

/// The alert ends after this time without a further rejection.
const ALERT_TIMEOUT: Duration = Duration::from_mins(10);

pub struct RejectionMonitor {
    /// When each sensor with an ongoing alert last reported a rejection.
    reported_at: BTreeMap<String, Instant>,
}

/// A slow link can make a genuine command expire, so that cause raises no alert.
fn count_paging_rejections(log: &RejectionLog) -> u64 {
    log.total_count.saturating_sub(log.expired_count)
}

impl RejectionMonitor {
    pub fn new(own_alerts: &OwnAlerts) -> RejectionMonitor {
        let sensors = own_alerts.iter_sensors(Behaviour::RejectedCommand);
        RejectionMonitor { reported_at: sensors.map(|sensor| (sensor.into(), Instant::now())).collect() }
    }

    /// `previous` is the log in the last announcement that the hub has stored.
    pub fn on_rejection_log(
        &mut self,
        own_alerts: &mut OwnAlerts,
        writer: &mut AlertWriter,
        sensor: &str,
        previous: &RejectionLog,
        current: &RejectionLog,
    ) -> Result<()> {
        let new_count = count_paging_rejections(current).saturating_sub(count_paging_rejections(previous));
        if new_count == 0 {
            return Ok(());
        }
        self.reported_at.insert(sensor.into(), Instant::now());
        own_alerts.raise_alert(writer, sensor, Behaviour::RejectedCommand, || {
            let latest = current.latest.iter().rfind(|rejection| rejection.cause != RejectionCause::Expired);
            let detail = latest.map_or_default(|latest| format!(", the latest as {}: {}", latest.cause, latest.detail));
            format!("The sensor {sensor} rejected {}{detail}.", format_count(new_count, "command"))
        })
    }

    pub fn end_alerts(&mut self, own_alerts: &mut OwnAlerts, writer: &mut AlertWriter, now: Instant) -> Result<()> {
        let mut ended = self.reported_at.extract_if(.., |_, time| now >= *time + ALERT_TIMEOUT);
        ended.try_for_each(|(sensor, _)| own_alerts.end_alert(writer, &sensor, Behaviour::RejectedCommand))
    }
}
