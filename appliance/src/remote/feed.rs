//! The batches in which a sensor publishes its decisions.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::{ReportedState, ReportedStates};
use crate::store::Store;
use crate::triage::{Decision, FeedCursor, get_last_cursor, iter_feed, read_decided_state};

/// A batch ends when it has reached this size.
const TARGET_BATCH_BYTES: usize = 32 << 10;

/// Upper bounds on the JSON form of a batch's cursors and keys, and on that of one state with its id.
const BATCH_HEADER_BYTES: usize = 300;
const STATE_BYTES: usize = 250;

/// Asks for the decisions after a cursor. It is unsigned, because it changes nothing at the sensor.
#[derive(Serialize, Deserialize)]
pub struct FeedRequest {
    pub after: Option<FeedCursor>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DecisionBatch {
    /// The position that the batch continues from. If the sensor has no such position, it starts at its oldest decision.
    pub after: Option<FeedCursor>,
    /// The position after the batch.
    pub until: Option<FeedCursor>,
    /// The position after all of the sensor's decisions.
    pub last: Option<FeedCursor>,
    pub decisions: Vec<Decision>,
    /// Of the alerts that `decisions` name.
    pub states: ReportedStates,
}

/// Returns the current states of those of the alerts `ids` that are stored.
pub(super) fn read_states<'a>(store: &Store, ids: impl IntoIterator<Item = &'a String>) -> Result<ReportedStates> {
    let mut states = ReportedStates::new();
    for id in ids {
        // Read first, so that it is true only if the state is that of the last revision.
        let has_ended = store.get_index_entry(id).is_some_and(|entry| entry.has_ended);
        states.extend(read_decided_state(store, id)?.map(|state| (id.clone(), ReportedState { state, has_ended })));
    }
    Ok(states)
}

impl DecisionBatch {
    /// Reads the decisions that follow `after`, in at most `max_bytes`.
    pub fn from_store(store: &Store, after: Option<FeedCursor>, max_bytes: usize) -> Result<DecisionBatch> {
        let last = get_last_cursor(store)?;
        let mut until = last.clone();
        let mut decisions = Vec::new();
        let mut batch_bytes = BATCH_HEADER_BYTES;
        for entry in iter_feed(store, after.as_ref())? {
            let (cursor, decision) = entry?;
            let byte_count = serde_json::to_vec(&decision)?.len() + decision.revisions.len() * STATE_BYTES;
            if !decisions.is_empty() && batch_bytes + byte_count > max_bytes.min(TARGET_BATCH_BYTES) {
                break;
            }
            if batch_bytes + byte_count > max_bytes {
                warn!("decision {} is not published: it exceeds the limit of {max_bytes} bytes", decision.id);
            } else {
                batch_bytes += byte_count;
                decisions.push(decision);
            }
            until = Some(cursor);
        }
        let states = read_states(store, decisions.iter().flat_map(|decision| decision.revisions.keys()))?;
        Ok(DecisionBatch { after, until, last, decisions, states })
    }
}
