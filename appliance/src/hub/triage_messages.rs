//! Parses and bounds the messages of central triage that a sensor publishes. They are untrusted input.

use anyhow::{Result, ensure};
use parsers::Timestamp;

use super::message::{parse_json, validate_id};
use crate::config::MAX_HUB_KEYS;
use crate::remote::*;
use crate::store::TriageStatus;
use crate::triage::{FeedCursor, MAX_ALERTS_PER_ACTION, TriageAction};

/// Several times the largest message that a sensor publishes on these topics.
const MAX_MESSAGE_BYTES: usize = 256 << 10;

fn check_size(payload: &[u8]) -> Result<()> {
    ensure!(payload.len() <= MAX_MESSAGE_BYTES, "its {} bytes exceed the limit of {MAX_MESSAGE_BYTES}", payload.len());
    Ok(())
}

fn validate_cursor(cursor: &Option<FeedCursor>) -> Result<()> {
    cursor.iter().try_for_each(|cursor| validate_id("key", &cursor.key))
}

fn bound_states(states: &mut ReportedStates) -> Result<()> {
    for (id, ReportedState { state, .. }) in states {
        validate_id("states", id)?;
        ensure!(state.verdict.is_none() || state.status == TriageStatus::Closed, "only a closed alert has a `verdict`");
        state.user = state.user.as_deref().map(abbreviate_text);
    }
    Ok(())
}

pub fn parse_announcement(payload: &[u8]) -> Result<Announcement> {
    check_size(payload)?;
    let mut announcement: Announcement = parse_json(payload)?;
    validate_id("nonce", &announcement.nonce)?;
    validate_cursor(&announcement.last_decision)?;
    ensure!(announcement.keys.len() <= MAX_HUB_KEYS, "it lists more than {MAX_HUB_KEYS} keys");
    announcement.keys.iter().try_for_each(|key| validate_id("keys", key))?;
    announcement.rules.truncate(MAX_ANNOUNCED_RULES);
    for rule in &mut announcement.rules {
        validate_id("id", &rule.id)?;
        rule.user = abbreviate_text(&rule.user);
        rule.description = abbreviate_text(&rule.description);
    }
    let rejections = &mut announcement.rejections.latest;
    rejections.truncate(MAX_ANNOUNCED_REJECTIONS);
    rejections.iter_mut().for_each(|rejection| rejection.detail = abbreviate_text(&rejection.detail));
    Ok(announcement)
}

pub fn parse_decisions(payload: &[u8]) -> Result<DecisionBatch> {
    check_size(payload)?;
    let mut batch: DecisionBatch = parse_json(payload)?;
    [&batch.after, &batch.until, &batch.last].into_iter().try_for_each(validate_cursor)?;
    bound_states(&mut batch.states)?;
    for decision in &mut batch.decisions {
        ensure!(decision.time >= Timestamp::EPOCH, "`time` is before 1970");
        let alert_count = decision.revisions.len().max(decision.action.get_alert_ids().len());
        ensure!(alert_count <= MAX_ALERTS_PER_ACTION, "a decision names more than {MAX_ALERTS_PER_ACTION} alerts");
        if decision.revisions.is_empty() && !matches!(decision.action, TriageAction::Remote { .. }) {
            // Release 0.1.0 recorded no revisions.
            decision.revisions.extend(decision.action.get_alert_ids().iter().map(|id| (id.clone(), 1)));
        }
        let alert_ids = decision.revisions.keys().chain(decision.action.get_alert_ids());
        alert_ids.chain([&decision.id]).chain(&decision.command).try_for_each(|id| validate_id("id", id))?;
        decision.user = abbreviate_text(&decision.user);
    }
    Ok(batch)
}

/// Returns the reply and its chunk.
pub fn parse_reply(payload: &[u8]) -> Result<(Reply, Vec<u8>)> {
    check_size(payload)?;
    let (mut reply, chunk): (Reply, _) = parse_frame(payload)?;
    validate_id("id", &reply.id)?;
    bound_states(&mut reply.states)?;
    if let CommandResult::Chunk { offset, byte_count, digest } = &reply.result {
        validate_id("digest", digest)?;
        ensure!(*byte_count <= MAX_CAPTURE_BYTES, "the capture exceeds {MAX_CAPTURE_BYTES} bytes");
        ensure!(offset.saturating_add(chunk.len()) <= *byte_count, "the chunk ends after the capture");
    }
    Ok((reply, chunk.to_vec()))
}
