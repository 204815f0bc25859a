//! Publishes a sensor's announcement and its decisions, and passes a hub's commands to the executor.

use anyhow::Result;

use crate::remote::{CommandExecutor, DECISIONS_SUBTOPIC, DecisionBatch, FeedRequest, REPLY_SUBTOPIC};
use crate::runtime::{Health, LinkMessage};
use crate::store::Store;
use crate::triage::FeedCursor;

pub struct TriageReporter {
    store: Store,
    health: Health,
    executor: CommandExecutor,
    /// The position after the decisions that were published without a request. `None` before the first announcement.
    published_cursor: Option<Option<FeedCursor>>,
}

impl TriageReporter {
    pub fn new(store: Store, health: Health) -> TriageReporter {
        let executor = CommandExecutor::new(store.clone(), health.clone());
        TriageReporter { store, health, executor, published_cursor: None }
    }

    /// Returns the number of bytes in `payload`.
    fn publish_payload(&self, subtopic: &str, payload: Vec<u8>) -> usize {
        let byte_count = payload.len();
        self.health.hub_link.push_outgoing(LinkMessage { subtopic: subtopic.into(), payload, retain: false });
        byte_count
    }

    /// Publishes a batch of the decisions since the last call, and returns the announcement that follows it.
    pub fn publish_new_decisions(&mut self, max_payload_bytes: usize) -> Result<Vec<u8>> {
        let announcement = self.executor.build_announcement(max_payload_bytes)?;
        let after = self.published_cursor.get_or_insert_with(|| announcement.last_decision.clone()).clone();
        if after != announcement.last_decision {
            let batch = DecisionBatch::from_store(&self.store, after, max_payload_bytes)?;
            self.publish_payload(DECISIONS_SUBTOPIC, serde_json::to_vec(&batch)?);
            self.published_cursor = Some(batch.until);
        }
        Ok(serde_json::to_vec(&announcement)?)
    }

    /// Returns the number of bytes published.
    pub fn answer_feed_request(&self, request: &[u8], max_payload_bytes: usize) -> Result<usize> {
        let FeedRequest { after } = serde_json::from_slice(request)?;
        let batch = DecisionBatch::from_store(&self.store, after, max_payload_bytes)?;
        Ok(self.publish_payload(DECISIONS_SUBTOPIC, serde_json::to_vec(&batch)?))
    }

    pub fn answer_command(&mut self, payload: &[u8], max_payload_bytes: usize) -> Result<()> {
        if let Some(reply) = self.executor.handle_message(payload, max_payload_bytes)? {
            self.publish_payload(REPLY_SUBTOPIC, reply);
        }
        Ok(())
    }
}
