//! Applies the sensors' messages to the store. Applying a message twice has the effect of applying it once.

use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::warn;

use super::alert_writer::AlertWriter;
use super::commands::CommandDispatcher;
use super::fleet_monitor::{FleetMonitor, MAX_SENSORS};
use super::message::{MessageBody, SensorMessage};
use super::reconciliation::Reconciler;
use super::rejection_monitor::RejectionMonitor;
use crate::remote::{Announcement, Rejection};
use crate::runtime::escape::escape_control_characters;
use crate::runtime::{LogThrottle, read_wall_clock};
use crate::sinks::Dispatcher;
use crate::store::{AuditEvent, SensorState, Store};

pub struct MessageProcessor {
    store: Store,
    default_heartbeat_interval: Duration,
    pub writer: AlertWriter,
    pub monitor: FleetMonitor,
    pub reconciler: Reconciler,
    pub commands: CommandDispatcher,
    pub rejection_monitor: RejectionMonitor,
    rejection_throttle: LogThrottle,
}

impl MessageProcessor {
    pub fn start(
        store: Store,
        dispatcher: Dispatcher,
        default_heartbeat_interval: Duration,
    ) -> Result<MessageProcessor> {
        let monitor = FleetMonitor::from_store(store.clone(), default_heartbeat_interval);
        Ok(MessageProcessor {
            writer: AlertWriter::start(store.clone(), dispatcher)?,
            commands: CommandDispatcher::new(store.clone()),
            rejection_monitor: RejectionMonitor::new(&monitor.own_alerts),
            monitor,
            reconciler: Reconciler::default(),
            rejection_throttle: LogThrottle::default(),
            default_heartbeat_interval,
            store,
        })
    }

    /// If the store has failed, opens it again and reloads the state that was derived from it.
    pub fn recover_store(&mut self) -> Result<()> {
        if self.store.has_failed() {
            self.store.recover()?;
            self.writer.reload_incidents();
            self.monitor = FleetMonitor::from_store(self.store.clone(), self.default_heartbeat_interval);
        }
        Ok(())
    }

    fn log_rejection(&mut self, reason: &str) {
        if self.rejection_throttle.record_events(1, read_wall_clock()) {
            warn!("rejected a message: {}", escape_control_characters(reason));
        }
    }

    /// An invalid message adds no sensor to the fleet.
    fn record_rejection(&mut self, sensor: &str, reason: &str) -> Result<()> {
        self.log_rejection(&format!("gridtap/{sensor}/{reason}"));
        self.monitor.update_sensor(sensor, |tracker| {
            tracker.record.rejected_count += 1;
            tracker.record.last_rejection = Some(reason.into());
        })
    }

    fn process_announcement(&mut self, sensor: &str, announcement: &Announcement) -> Result<()> {
        let previous = self.store.get_document::<Announcement>(sensor)?.map_or_default(|previous| previous.rejections);
        let rejections = &announcement.rejections;
        let new_count = rejections.total_count.saturating_sub(previous.total_count).try_into().unwrap_or(usize::MAX);
        for Rejection { cause, detail, .. } in &rejections.latest[rejections.latest.len().saturating_sub(new_count)..] {
            let description = format!("rejected a command as {cause}: {detail}");
            self.store
                .record_limited_audit_event(&AuditEvent::RejectedCommand { sensor: Some(sensor.into()), description });
        }
        let own_alerts = &mut self.monitor.own_alerts;
        self.rejection_monitor.on_rejection_log(own_alerts, &mut self.writer, sensor, &previous, rejections)?;
        self.commands.on_announcement(sensor, announcement)
    }

    /// Fails only if the store does.
    pub fn process_message(&mut self, message: &Result<SensorMessage>) -> Result<()> {
        let SensorMessage { sensor, body, is_retained } = match message {
            Ok(message) => message,
            Err(error) => {
                self.log_rejection(&format!("{error:#}"));
                return Ok(());
            }
        };
        match body {
            MessageBody::Cleared => Ok(()),
            MessageBody::StatusCleared => {
                self.monitor.remove_sensor(&mut self.writer, sensor)?;
                if self.store.get_sensor(sensor).is_none() { self.commands.remove_sensor(sensor) } else { Ok(()) }
            }
            MessageBody::Rejected(reason) => self.record_rejection(sensor, reason),
            MessageBody::Alert(received) => {
                self.monitor.register_sensor(sensor)?;
                self.writer.write_alert(received)?;
                self.store.refresh_fleet_triage(&received.stored.alert.id)
            }
            // The broker retains these for a sensor that has been removed.
            MessageBody::Manifest(_) | MessageBody::Announcement(_) | MessageBody::Inventory { .. }
                if *is_retained && self.store.get_sensor(sensor).is_none() =>
            {
                Ok(())
            }
            _ if !self.monitor.register_sensor(sensor)? => {
                self.record_rejection(sensor, &format!("#: the hub has reached its limit of {MAX_SENSORS} sensors"))
            }
            MessageBody::Online(report) => {
                if self.store.get_sensor(sensor).is_some_and(|record| record.state <= SensorState::Silent) {
                    self.reconciler.reset_delay(sensor);
                }
                self.monitor.update_sensor(sensor, |tracker| tracker.on_online(report, *is_retained, Instant::now()))
            }
            MessageBody::Offline => {
                self.monitor.update_sensor(sensor, |tracker| tracker.on_offline(*is_retained, Instant::now()))
            }
            MessageBody::Announcement(announcement) => self.process_announcement(sensor, announcement),
            MessageBody::Decisions(batch) => self.commands.on_decisions(sensor, batch),
            MessageBody::Reply { reply, chunk } => self.commands.on_reply(sensor, reply, chunk),
            MessageBody::Manifest(manifest) => self.reconciler.on_manifest(&self.store, sensor, manifest),
            MessageBody::Inventory { page_index, page } => {
                if self.store.put_inventory_page(sensor, *page_index, page.clone())? {
                    return Ok(());
                }
                self.record_rejection(sensor, &format!("inventory/{page_index}: the fleet's inventory is full"))
            }
        }
    }
}
