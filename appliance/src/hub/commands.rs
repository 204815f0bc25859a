//! Sends each pending command until its sensor replies, and requests the decisions that the hub lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use detector::util::format::format_duration;

use crate::net::mqtt::{MqttMessage, Qos};
use crate::remote::*;
use crate::runtime::read_wall_clock;
use crate::store::{AlertKey, SensorState, Store};
use crate::triage::{FeedCursor, TriageError};

/// The delay doubles for each repetition. That of a file lets a chunk cross a link of 64 kbit/s.
const MIN_RETRY_DELAY: Duration = Duration::from_secs(2);
const MIN_FILE_RETRY_DELAY: Duration = Duration::from_secs(10);
const MAX_RETRY_DELAY: Duration = Duration::from_mins(2);

/// Further captures wait, because each is assembled in memory.
const MAX_CAPTURE_TRANSFERS: usize = 16;

/// The type of a pcapng file's first block.
const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];

struct RetryTimer {
    delay: Duration,
    due_at: Instant,
}

impl RetryTimer {
    /// It is due at once, and then after `delay`.
    fn new(delay: Duration) -> RetryTimer {
        RetryTimer { delay, due_at: Instant::now() }
    }

    /// Returns true, and schedules the next attempt, if one is due.
    fn restart_if_due(&mut self) -> bool {
        let is_due = self.due_at <= Instant::now();
        if is_due {
            self.due_at = Instant::now() + self.delay;
            self.delay = MAX_RETRY_DELAY.min(self.delay * 2);
        }
        is_due
    }

    fn shorten_delay(&mut self, delay: Duration) {
        self.delay = delay;
        self.due_at = self.due_at.min(Instant::now() + delay);
    }
}

/// The command that a lane is sending. After a restart of either end, a file continues from what its receiver has.
struct Delivery {
    id: String,
    timer: RetryTimer,
    offset: usize,
    /// The start of a capture, and the digest of all of it.
    capture: Vec<u8>,
    capture_digest: String,
}

/// A sensor that has decisions up to `last`, which is not the hub's cursor.
struct FeedBacklog {
    last: Option<FeedCursor>,
    timer: RetryTimer,
}

pub struct CommandDispatcher {
    store: Store,
    /// The sensors whose announcements this process has received. The nonces of others may have expired.
    announced_sensors: BTreeSet<String>,
    deliveries: BTreeMap<(String, Lane), Delivery>,
    backlogs: BTreeMap<String, FeedBacklog>,
    /// True if a reply has made the next message due.
    pub has_progress: bool,
}

fn get_retry_delay(lane: Lane) -> Duration {
    if lane == Lane::Files { MIN_FILE_RETRY_DELAY } else { MIN_RETRY_DELAY }
}

fn build_message(sensor: &str, subtopic: &str, payload: Vec<u8>) -> MqttMessage {
    MqttMessage { topic: format!("gridtap/{sensor}/{subtopic}"), payload, qos: Qos::AtMostOnce, retain: false }
}

impl CommandDispatcher {
    pub fn new(store: Store) -> CommandDispatcher {
        CommandDispatcher {
            store,
            announced_sensors: BTreeSet::new(),
            deliveries: BTreeMap::new(),
            backlogs: BTreeMap::new(),
            has_progress: false,
        }
    }

    pub fn on_announcement(&mut self, sensor: &str, announcement: &Announcement) -> Result<()> {
        self.store.put_document(sensor, announcement)?;
        self.announced_sensors.insert(sensor.into());
        // The sensor may have reconnected.
        for lane in [Lane::Decisions, Lane::Files] {
            if let Some(delivery) = self.deliveries.get_mut(&(sensor.into(), lane)) {
                delivery.timer.shorten_delay(get_retry_delay(lane));
            }
        }
        self.set_last_decision(sensor, &announcement.last_decision);
        Ok(())
    }

    fn set_last_decision(&mut self, sensor: &str, last: &Option<FeedCursor>) {
        self.backlogs
            .insert(sensor.into(), FeedBacklog { last: last.clone(), timer: RetryTimer::new(MIN_RETRY_DELAY) });
    }

    pub fn on_decisions(&mut self, sensor: &str, batch: &DecisionBatch) -> Result<()> {
        if import_decisions(&self.store, sensor, batch)? {
            self.set_last_decision(sensor, &batch.last);
        }
        Ok(())
    }

    /// Ignores a reply to a command that is not pending.
    pub fn on_reply(&mut self, sensor: &str, reply: &Reply, chunk: &[u8]) -> Result<()> {
        let record = find_command(&self.store, sensor, &reply.id)?;
        let Some(record) = record.filter(|record| record.state == CommandState::Pending) else { return Ok(()) };
        let finish = |state, message: &str| {
            finish_command(&self.store, sensor, &reply.id, state, message, Some(&reply.states), None).map(drop)
        };
        let delivery =
            self.deliveries.get_mut(&(sensor.into(), Lane::Files)).filter(|delivery| delivery.id == reply.id);
        self.has_progress = true;
        match (&reply.result, &record.command.body, delivery) {
            (CommandResult::Done { message }, ..) => finish(CommandState::Done, message),
            (CommandResult::Partial { message }, ..) => finish(CommandState::Partial, message),
            (CommandResult::Refused { message }, ..) => finish(CommandState::Refused, message),
            (CommandResult::Continue { offset }, CommandBody::Offer { byte_count, .. }, Some(delivery))
                if *offset != delivery.offset && offset < byte_count =>
            {
                delivery.offset = *offset;
                delivery.timer = RetryTimer::new(MIN_FILE_RETRY_DELAY);
                Ok(())
            }
            (
                CommandResult::Chunk { offset, byte_count, digest },
                CommandBody::FetchCapture { alert },
                Some(delivery),
            ) if *offset == delivery.offset => {
                // A sensor that has restarted may have a longer capture by now.
                if delivery.capture_digest != *digest {
                    delivery.capture_digest.clone_from(digest);
                    delivery.capture.clear();
                }
                if *offset == delivery.capture.len() {
                    delivery.capture.extend_from_slice(chunk);
                }
                delivery.offset = delivery.capture.len();
                delivery.timer = RetryTimer::new(MIN_FILE_RETRY_DELAY);
                if delivery.offset < *byte_count {
                    return Ok(());
                }
                match store_capture(&self.store, &AlertKey::format(alert, sensor), &delivery.capture, digest) {
                    Ok(()) => finish(CommandState::Done, &format!("Fetched {byte_count} bytes")),
                    Err(error) => finish(CommandState::Refused, &format!("{error:#}")),
                }
            }
            _ => Ok(()),
        }
    }

    /// Returns the latest announcement of `sensor`, if the process that made it is connected and alone on its name.
    fn find_current_announcement(&self, sensor: &str) -> Result<Option<Announcement>> {
        let record = self.store.get_sensor(sensor).filter(|_| self.announced_sensors.contains(sensor));
        let Some(record) = record.filter(|record| record.state != SensorState::Offline && record.duplicates.is_empty())
        else {
            return Ok(None);
        };
        let start_time = record.report.as_ref().and_then(|report| report.start_time);
        let announcement = self.store.get_document::<Announcement>(sensor)?;
        Ok(announcement.filter(|announcement| start_time.is_none_or(|time| time == announcement.start_time)))
    }

    fn refuse_command(&self, sensor: &str, id: &str, error: &anyhow::Error) -> Result<Option<MqttMessage>> {
        finish_command(&self.store, sensor, id, CommandState::Refused, &format!("{error:#}"), None, None).map(|_| None)
    }

    /// Returns the next transmission of the command `id`, which is first in its `lane`, if one is due.
    fn take_transmission(&mut self, sensor: &str, id: &str, lane: Lane) -> Result<Option<MqttMessage>> {
        match check_delivery(&self.store, sensor) {
            Err(error) if error.is::<TriageError>() => return self.refuse_command(sensor, id, &error),
            result => result?,
        }
        let Some(announcement) = self.find_current_announcement(sensor)? else { return Ok(None) };
        let Some(key) = find_signing_key(&self.store, &announcement)? else { return Ok(None) };
        let Some(CommandRecord { command, .. }) = find_command(&self.store, sensor, id)? else { return Ok(None) };
        let is_capture_limited = matches!(command.body, CommandBody::FetchCapture { .. })
            && self.deliveries.values().filter(|delivery| !delivery.capture.is_empty()).count()
                >= MAX_CAPTURE_TRANSFERS;
        let delivery = self.deliveries.entry((sensor.into(), lane)).or_insert_with(|| Delivery {
            id: id.into(),
            timer: RetryTimer::new(get_retry_delay(lane)),
            offset: 0,
            capture: Vec::new(),
            capture_digest: String::new(),
        });
        if (is_capture_limited && delivery.capture.is_empty()) || !delivery.timer.restart_if_due() {
            return Ok(None);
        }
        let offset = delivery.offset;
        let max_bytes = announcement.max_payload_bytes;
        let encode_payload = || {
            let chunk = match &command.body {
                CommandBody::Offer { digest, .. } => {
                    read_offer_chunk(&self.store, digest, offset, compute_chunk_bytes(max_bytes))?
                }
                _ => Vec::new(),
            };
            let transmission =
                Transmission { nonce: announcement.nonce, send_time: read_wall_clock(), offset, command };
            let payload = sign_frame(&key, &encode_frame(&transmission, &chunk)?);
            ensure!(payload.len() <= max_bytes, "it exceeds the broker's limit of {max_bytes} bytes");
            Ok(payload)
        };
        match encode_payload() {
            Ok(payload) => Ok(Some(build_message(sensor, COMMAND_SUBTOPIC, payload))),
            Err(error) => self.refuse_command(sensor, id, &error),
        }
    }

    /// Returns the commands that are due. It also finishes those that have expired or can no longer be delivered.
    pub fn take_commands(&mut self) -> Result<Vec<MqttMessage>> {
        self.has_progress = false;
        let mut first_ids = BTreeMap::new();
        for pending in list_pending_commands(&self.store, None)? {
            if read_wall_clock() - pending.time > MAX_WAIT_TIME {
                let message = format!("the sensor did not reply within {}", format_duration(MAX_WAIT_TIME));
                finish_command(&self.store, &pending.sensor, &pending.id, CommandState::Expired, &message, None, None)?;
            } else {
                first_ids.entry((pending.sensor, pending.lane)).or_insert(pending.id);
            }
        }
        // The start of a capture is dropped while its sensor is unreachable, so that it does not block the others.
        self.deliveries.retain(|lane, delivery| {
            let is_reachable = self.store.get_sensor(&lane.0).is_some_and(|record| record.state > SensorState::Silent);
            first_ids.get(lane) == Some(&delivery.id) && (is_reachable || delivery.capture.is_empty())
        });
        let transmissions = first_ids.iter().map(|((sensor, lane), id)| self.take_transmission(sensor, id, *lane));
        transmissions.filter_map(Result::transpose).collect()
    }

    /// Returns the requests for decisions that are due.
    pub fn take_feed_requests(&mut self) -> Result<Vec<MqttMessage>> {
        let mut requests = Vec::new();
        let mut complete_sensors = Vec::new();
        for (sensor, backlog) in &mut self.backlogs {
            // Two processes under one name have different feeds.
            let is_unique = self.store.get_sensor(sensor).is_some_and(|record| record.duplicates.is_empty());
            if is_unique && backlog.timer.restart_if_due() {
                let after = get_feed_cursor(&self.store, sensor)?;
                if after == backlog.last {
                    complete_sensors.push(sensor.clone());
                } else {
                    requests.push(build_message(
                        sensor,
                        FEED_REQUEST_SUBTOPIC,
                        serde_json::to_vec(&FeedRequest { after })?,
                    ));
                }
            }
        }
        complete_sensors.iter().for_each(|sensor| drop(self.backlogs.remove(sensor)));
        Ok(requests)
    }

    /// Forgets a sensor that has been removed. Its pending commands are then refused.
    pub fn remove_sensor(&mut self, sensor: &str) -> Result<()> {
        self.announced_sensors.remove(sensor);
        self.backlogs.remove(sensor);
        self.store.remove_document::<Announcement>(sensor)
    }
}

fn store_capture(store: &Store, alert_key: &str, capture: &[u8], digest: &str) -> Result<()> {
    ensure!(compute_file_digest(capture) == digest, "the capture does not have its digest");
    ensure!(capture.starts_with(&PCAPNG_MAGIC), "the capture is not a pcapng file");
    ensure!(store.put_evidence(alert_key, capture)?, "the hub's disk or its quota for captures is full");
    Ok(())
}
