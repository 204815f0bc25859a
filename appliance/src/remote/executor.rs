//! Executes a hub's commands at a sensor, each at most once, and reports the messages that it rejects.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::feed::read_states;
use super::remote_decision::apply_remote_decision;
use super::verifier::CommandVerifier;
use super::*;
use crate::lifecycle::{read_file, receive_policy, receive_profile};
use crate::runtime::escape::escape_control_characters;
use crate::runtime::{Health, LogThrottle, read_wall_clock};
use crate::store::{AuditEvent, Document, Store};
use crate::triage::{
    SuppressionRules, TriageAction, TriageError, append_decision, build_invalid_error, get_last_cursor,
};

/// Older receipts are removed. A hub repeats only its latest commands, and the nonce rejects recorded ones.
const MAX_RECEIPTS: usize = 1000;

/// After this many rejections in a row, only each tenfold growth is logged. All are counted.
const MAX_LOGGED_REJECTIONS: u64 = 100;

/// Stored under a command's id before it is executed.
#[derive(Serialize, Deserialize)]
struct CommandReceipt {
    sequence: u64,
    /// `None` if the execution was interrupted.
    result: Option<CommandResult>,
}

impl Document for CommandReceipt {
    const TABLE: &'static str = "command-receipts";
}

/// The file that the command `id` is transferring.
struct FileTransfer {
    id: String,
    content: Vec<u8>,
}

pub struct CommandExecutor {
    store: Store,
    health: Health,
    verifier: CommandVerifier,
    /// `None` until it has been read from the store.
    rejections: Option<RejectionLog>,
    has_unsaved_rejections: bool,
    rejection_throttle: LogThrottle,
    transfer: Option<FileTransfer>,
}

/// Converts an error in the command to its result. A failure of the store stays an error, so the hub tries again.
fn convert_refusal(error: anyhow::Error) -> Result<CommandResult> {
    if error.is::<TriageError>() { Ok(CommandResult::Refused { message: format!("{error:#}") }) } else { Err(error) }
}

impl CommandExecutor {
    pub fn new(store: Store, health: Health) -> CommandExecutor {
        CommandExecutor {
            store,
            health,
            verifier: CommandVerifier::default(),
            rejections: None,
            has_unsaved_rejections: false,
            rejection_throttle: LogThrottle::default(),
            transfer: None,
        }
    }

    fn load_rejections(&mut self) -> Result<&mut RejectionLog> {
        if self.rejections.is_none() {
            self.rejections = self.store.get_document("")?;
        }
        Ok(self.rejections.get_or_insert_default())
    }

    /// Also stores the rejections since the last call, so that a flood of them costs one write for each call.
    pub fn build_announcement(&mut self, max_payload_bytes: usize) -> Result<Announcement> {
        let rejections = self.load_rejections()?.clone();
        if std::mem::take(&mut self.has_unsaved_rejections) {
            self.store.put_document("", &rejections)?;
            self.store.sync_journal()?;
        }
        let rules = SuppressionRules::load(&self.store)?;
        let now = read_wall_clock();
        let active_rules = rules.list().iter().rev().filter(|rule| !rule.effect.has_expired(now));
        let announced_rules = active_rules.clone().take(MAX_ANNOUNCED_RULES).map(|rule| AnnouncedRule {
            id: rule.id.clone(),
            user: rule.user.clone(),
            description: abbreviate_text(&rule.effect.to_string()),
        });
        let mut announcement = Announcement {
            start_time: self.health.get_status().start_time,
            nonce: self.verifier.refresh_nonce(Instant::now())?,
            keys: self.health.hub_link.get_command_settings().keys.iter().map(hex::encode).collect(),
            max_payload_bytes,
            last_decision: get_last_cursor(&self.store)?,
            rules: announced_rules.collect(),
            rule_count: active_rules.count(),
            rejections,
        };
        while serde_json::to_vec(&announcement)?.len() > max_payload_bytes && announcement.rules.pop().is_some() {}
        Ok(announcement)
    }

    fn record_rejection(&mut self, rejection: Rejection) -> Result<()> {
        let is_tenfold = self.rejection_throttle.record_events(1, rejection.time);
        let is_logged = is_tenfold || self.rejection_throttle.get_count() <= MAX_LOGGED_REJECTIONS;
        self.has_unsaved_rejections = true;
        let log = self.load_rejections()?;
        log.total_count += 1;
        log.expired_count += u64::from(rejection.cause == RejectionCause::Expired);
        let Rejection { cause, detail, .. } = &rejection;
        let text = format!("rejected a command as {cause}: {detail} ({} so far)", log.total_count);
        log.latest.push(rejection);
        log.latest.drain(..log.latest.len().saturating_sub(MAX_ANNOUNCED_REJECTIONS));
        if is_logged {
            warn!("{}", escape_control_characters(&text));
        }
        self.store.record_limited_audit_event(&AuditEvent::RejectedCommand { sensor: None, description: text });
        Ok(())
    }

    /// Handles a `payload` of the command topic. Returns the reply, or `None` for a message that is rejected.
    pub fn handle_message(&mut self, payload: &[u8], max_payload_bytes: usize) -> Result<Option<Vec<u8>>> {
        let sensor = self.health.get_status().sensor_name;
        let keys = self.health.hub_link.get_command_settings().keys;
        let was_executed = |id: &str| matches!(self.store.get_document::<CommandReceipt>(id), Ok(Some(_)));
        let (Transmission { command, offset, .. }, chunk) =
            match self.verifier.verify_message(&sensor, &keys, payload, Instant::now(), was_executed) {
                Ok(verified) => verified,
                Err(rejection) => return self.record_rejection(rejection).map(|()| None),
            };
        let mut reply_chunk = Vec::new();
        let result = match (&command.body, self.store.get_document::<CommandReceipt>(&command.id)?) {
            (_, Some(CommandReceipt { result: Some(result), .. })) => Ok(result),
            (CommandBody::FetchCapture { alert }, _) => self.load_capture(&command, alert).map(|capture| {
                let remainder = capture.get(offset..).unwrap_or_default();
                reply_chunk.extend(remainder.iter().take(compute_chunk_bytes(max_payload_bytes)));
                CommandResult::Chunk { offset, byte_count: capture.len(), digest: compute_file_digest(capture) }
            }),
            // A change of status can be repeated. Another command could add its rule or its candidate twice.
            (body, Some(_)) if !matches!(body, CommandBody::Decide { decision, .. } if decision.is_status_change()) => {
                Err(build_invalid_error("its execution was interrupted; check the sensor's decision log").into())
            }
            (CommandBody::Decide { decision, revisions, seen }, _) => self.execute_once(&command, || {
                apply_remote_decision(&self.store, &self.health, &command, decision, revisions, seen.as_ref())
            }),
            (CommandBody::Offer { kind, digest, byte_count }, _) => {
                self.receive_chunk(&command, *kind, digest, *byte_count, offset, chunk)
            }
        };
        let states = read_states(&self.store, command.body.get_alert_ids())?;
        let reply = Reply { id: command.id, result: result.or_else(convert_refusal)?, states };
        encode_frame(&reply, &reply_chunk).map(Some)
    }

    /// Calls `execute` between the two durable writes of the command's receipt.
    fn execute_once(
        &self,
        command: &Command,
        execute: impl FnOnce() -> Result<CommandResult>,
    ) -> Result<CommandResult> {
        let mut receipts = self.store.list_documents::<CommandReceipt>("")?;
        receipts.sort_by_key(|(_, receipt)| std::cmp::Reverse(receipt.sequence));
        let sequence = receipts.first().map_or(0, |(_, receipt)| receipt.sequence + 1);
        for (id, _) in receipts.iter().skip(MAX_RECEIPTS - 1) {
            self.store.remove_document::<CommandReceipt>(id)?;
        }
        let write_receipt = |result| {
            self.store.put_document(&command.id, &CommandReceipt { sequence, result })?;
            self.store.sync_journal()
        };
        self.store.check_audit_journal()?;
        write_receipt(None)?;
        let mut result = execute().or_else(convert_refusal)?;
        let outcome = if matches!(result, CommandResult::Refused { .. }) { "Refused" } else { "Executed" };
        if let CommandResult::Done { message }
        | CommandResult::Partial { message }
        | CommandResult::Refused { message } = &mut result
        {
            *message = abbreviate_text(message);
            let text = format!("{outcome} command {} of {}: {message}", command.id, command.format_author());
            info!("{}", escape_control_characters(&text));
            self.store.record_audit_event(&AuditEvent::Command {
                sensor: None,
                user: command.format_author(),
                description: text,
            });
        }
        write_receipt(Some(result.clone())).map(|()| result)
    }

    /// Returns the capture of `alert` as it was when `command` first asked for it, because its file may still grow.
    fn load_capture(&mut self, command: &Command, alert: &str) -> Result<&[u8]> {
        let transfer = match self.transfer.take().filter(|transfer| transfer.id == command.id) {
            Some(transfer) => transfer,
            None => {
                let path = self.store.find_evidence_file(alert);
                let content =
                    read_file(&path.ok_or_else(|| TriageError::NotFound(format!("capture of alert {alert}")))?)?;
                let description = format!("Sent the capture of alert {alert} to a hub");
                let action = TriageAction::Remote { alerts: Vec::new() };
                append_decision(&self.store, &command.format_author(), "", description, Default::default(), action)?;
                FileTransfer { id: command.id.clone(), content }
            }
        };
        Ok(&self.transfer.insert(transfer).content)
    }

    /// Adds `chunk` at `offset` to the offered file, and passes a complete file to the profile's life cycle.
    fn receive_chunk(
        &mut self,
        command: &Command,
        kind: OfferKind,
        digest: &str,
        byte_count: usize,
        offset: usize,
        chunk: &[u8],
    ) -> Result<CommandResult> {
        let max_bytes = kind.get_max_bytes();
        let message = format!("the {kind} has {byte_count} bytes; the limit is {max_bytes}");
        ensure!(byte_count <= max_bytes, build_invalid_error(message));
        let transfer = self.transfer.take().filter(|transfer| transfer.id == command.id);
        let mut content = transfer.map_or_default(|transfer| transfer.content);
        if offset == content.len() {
            content.extend_from_slice(chunk);
        }
        if content.len() < byte_count {
            let offset = content.len();
            self.transfer = Some(FileTransfer { id: command.id.clone(), content });
            return Ok(CommandResult::Continue { offset });
        }
        self.execute_once(command, || {
            let message = format!("the {kind} does not have the digest {digest}");
            ensure!(compute_file_digest(&content) == digest, build_invalid_error(message));
            let receive_offer = if kind == OfferKind::Policy { receive_policy } else { receive_profile };
            let decision =
                receive_offer(&self.store, &self.health, &command.format_author(), &command.reason, &content)?;
            Ok(CommandResult::Done { message: decision.description })
        })
    }
}
