//! A hub's commands: those that wait for their sensors, and the latest results.

use std::sync::{Mutex, MutexGuard};

use anyhow::{Result, ensure};
use parsers::{Duration, Timestamp};
use serde::{Deserialize, Serialize};
use strum::Display;

use super::import::apply_reported_state;
use super::{Command, CommandBody, ReportedStates, abbreviate_text};
use crate::runtime::{lock, read_wall_clock};
use crate::store::{AlertKey, AuditEvent, Document, Store};
use crate::triage::{TriageAction, append_decision, build_invalid_error};

/// A command that has waited this long by the hub's clock expires.
pub const MAX_WAIT_TIME: Duration = Duration::from_days(7);

const MAX_PENDING_COMMANDS: usize = 10_000;
const MAX_PENDING_PER_SENSOR: usize = 500;

/// The results that are kept for each sensor.
const MAX_FINISHED_PER_SENSOR: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CommandState {
    Pending,
    Done,
    /// Applied to only some of its alerts.
    Partial,
    Refused,
    Expired,
    Cancelled,
}

/// A sensor gets the commands of one lane in order, one at a time. A file on a slow link thus delays no decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lane {
    Decisions,
    Files,
}

/// Stored under `SENSOR/ID`. The ids of one sensor sort in the order of creation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandRecord {
    pub command: Command,
    pub time: Timestamp,
    #[serde(rename = "what")]
    pub description: String,
    pub state: CommandState,
    /// The sensor's message, or why the hub stopped sending the command. `None` while it is pending.
    pub result: Option<String>,
    #[serde(rename = "finished")]
    pub finish_time: Option<Timestamp>,
}

impl Document for CommandRecord {
    const TABLE: &'static str = "fleet-commands";
}

/// Stored under the key of each record that is pending. It is small, because the hub reads all twice a second.
#[derive(Serialize, Deserialize)]
pub struct PendingCommand {
    pub sensor: String,
    pub id: String,
    pub time: Timestamp,
    pub lane: Lane,
}

impl Document for PendingCommand {
    const TABLE: &'static str = "fleet-pending";
}

/// Serializes the changes to the commands, the keys and the states of alerts at a hub.
pub(super) fn lock_queue() -> MutexGuard<'static, ()> {
    static QUEUE_LOCK: Mutex<()> = Mutex::new(());
    lock(&QUEUE_LOCK)
}

fn format_key(sensor: &str, id: &str) -> String {
    format!("{sensor}/{id}")
}

/// Returns the documents of `sensor`, or for `None` of all sensors, in key order.
fn list_sensor_documents<D: Document>(store: &Store, sensor: Option<&str>) -> Result<Vec<D>> {
    let documents = store.list_documents(&sensor.map_or_default(|sensor| format_key(sensor, "")))?;
    Ok(documents.into_iter().map(|(_, document)| document).collect())
}

/// Returns the pending commands of `sensor` or of all sensors, by sensor and then oldest first.
pub fn list_pending_commands(store: &Store, sensor: Option<&str>) -> Result<Vec<PendingCommand>> {
    list_sensor_documents(store, sensor)
}

/// Returns the commands of `sensor` or of all sensors, newest first.
pub fn list_commands(store: &Store, sensor: Option<&str>) -> Result<Vec<CommandRecord>> {
    let mut records: Vec<CommandRecord> = list_sensor_documents(store, sensor)?;
    records.sort_by(|left, right| right.command.id.cmp(&left.command.id));
    Ok(records)
}

pub fn find_command(store: &Store, sensor: &str, id: &str) -> Result<Option<CommandRecord>> {
    store.get_document(&format_key(sensor, id))
}

/// Fails unless one more command can be queued for each of `sensors`.
pub(super) fn check_capacity<'a>(store: &Store, sensors: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let pending = list_pending_commands(store, None)?;
    for (index, sensor) in sensors.into_iter().enumerate() {
        let sensor_count = pending.iter().filter(|command| command.sensor == sensor).count();
        let message = format!(
            "{sensor_count} commands wait for {sensor}, and {} in all; the limits are {MAX_PENDING_PER_SENSOR} and \
             {MAX_PENDING_COMMANDS}",
            pending.len()
        );
        let has_capacity = sensor_count < MAX_PENDING_PER_SENSOR && pending.len() + index < MAX_PENDING_COMMANDS;
        ensure!(has_capacity, build_invalid_error(message));
    }
    Ok(())
}

/// Queues `body` for `sensor`. The caller holds [`lock_queue`], has called [`check_capacity`], and syncs the store.
pub(super) fn queue_command(
    store: &Store,
    sensor: &str,
    user: &str,
    reason: &str,
    description: &str,
    body: CommandBody,
) -> Result<CommandRecord> {
    let time = read_wall_clock();
    let records = list_commands(store, Some(sensor))?;
    // The id is the time, unless the clock has stepped back.
    let last_number = records.first().and_then(|last| i64::from_str_radix(&last.command.id, 16).ok());
    let id = format!("{:016x}", time.0.max(last_number.map_or(0, |number| number + 1)));
    for record in records.iter().filter(|record| record.state != CommandState::Pending).skip(MAX_FINISHED_PER_SENSOR) {
        store.remove_document::<CommandRecord>(&format_key(sensor, &record.command.id))?;
    }
    let lane = if matches!(body, CommandBody::Decide { .. }) { Lane::Decisions } else { Lane::Files };
    let key = format_key(sensor, &id);
    let record = CommandRecord {
        command: Command { id: id.clone(), sensor: sensor.into(), user: user.into(), reason: reason.into(), body },
        time,
        description: abbreviate_text(description),
        state: CommandState::Pending,
        result: None,
        finish_time: None,
    };
    // A crash keeps a prefix of the writes. In this order it cannot leave a pending record that is never sent.
    store.put_document(&key, &PendingCommand { sensor: sensor.into(), id, time, lane })?;
    store.put_document(&key, &record).map(|()| record)
}

/// Records the result of the command `id` of `sensor`, and returns its record. Returns `None` if it is not pending.
///
/// Its alerts take the `states` that the sensor has replied with. Without a reply they return to the sensor's last
/// report. `user` is the operator who has cancelled it, if any.
pub fn finish_command(
    store: &Store,
    sensor: &str,
    id: &str,
    state: CommandState,
    message: &str,
    states: Option<&ReportedStates>,
    user: Option<&str>,
) -> Result<Option<CommandRecord>> {
    let _guard = lock_queue();
    let key = format_key(sensor, id);
    let record = find_command(store, sensor, id)?.filter(|record| record.state == CommandState::Pending);
    let Some(record) = record else { return store.remove_document::<PendingCommand>(&key).map(|()| None) };
    let mut alert_keys = Vec::new();
    for alert_id in record.command.body.get_alert_ids() {
        let alert_key = AlertKey::format(alert_id, sensor);
        let reported = states.and_then(|states| states.get(alert_id));
        let is_applied = state == CommandState::Done && matches!(record.command.body, CommandBody::Decide { .. });
        // The decision stands if the sensor no longer stores the alert.
        let is_superseded = reported.is_some() || states.is_none();
        apply_reported_state(store, &alert_key, reported, |triage| {
            let carries_local = triage.command.take_if(|command| command == id).is_some();
            if is_superseded && (carries_local || (is_applied && triage.command.is_none())) {
                triage.local = None;
            }
        })?;
        alert_keys.push(alert_key);
    }
    let result = abbreviate_text(message);
    let description = format!("Command {id} to {sensor} ({}) is {state}: {result}", record.description);
    if state == CommandState::Done {
        let user = record.command.user.clone();
        store.record_audit_event(&AuditEvent::Command { sensor: Some(sensor.into()), user, description });
    } else {
        let revisions = alert_keys.iter().filter_map(|key| Some((key.clone(), store.get_index_entry(key)?.revision)));
        let action = TriageAction::Remote { alerts: alert_keys.clone() };
        append_decision(store, user.unwrap_or("hub"), "", description, revisions.collect(), action)?;
    }
    let record = CommandRecord { state, result: Some(result), finish_time: Some(read_wall_clock()), ..record };
    store.put_document(&key, &record)?;
    store.remove_document::<PendingCommand>(&key)?;
    Ok(Some(record))
}
