//! Checks that each operate has a select of its own (IEEE 1815, 4.4.4).

use parsers::dnp3::codes::group;
use parsers::{Duration, MessageAttribute, Operation, StableHash, Timestamp};

use super::sequence::increment_sequence;
use crate::alert::EvidenceId;
use crate::detectors::rules::context::RuleContext;
use crate::detectors::rules::peer_state::PeerState;
use crate::detectors::rules::session_findings::{MissingSelect, NO_SELECT, OTHER_SELECT, SELECT_TIMEOUT, is_recent};
use crate::detectors::rules::violation::hash_points;
use crate::handler::MessageContext;

/// An operate this soon after a capture gap may have had its select in the gap.
const MISSED_SELECT_WINDOW: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum SelectionState {
    AwaitingOperate,
    /// Its operate is the latest request. An outstation responds to a retry of that without executing it.
    Operated,
    Consumed,
}

#[derive(Clone, Copy)]
pub struct Selection {
    objects_hash: u64,
    operate_sequence: u8,
    time: Timestamp,
    flow_id: u64,
    state: SelectionState,
}

impl Selection {
    /// `sequence` is the application sequence number of the select in `context`.
    pub fn new(context: &MessageContext, sequence: u8) -> Selection {
        Selection {
            objects_hash: hash_objects(context),
            operate_sequence: increment_sequence(sequence),
            time: context.message.time,
            flow_id: context.message.flow_id,
            state: SelectionState::AwaitingOperate,
        }
    }

    /// Call it for each request that is not an operate.
    #[inline]
    pub fn on_other_request(&mut self, flow_id: u64) {
        if self.state == SelectionState::Operated && self.flow_id == flow_id {
            self.state = SelectionState::Consumed;
        }
    }

    /// Uses the selection for the operate in `context`. The error ends a sentence about that operate.
    fn validate_operate(&mut self, context: &MessageContext, sequence: u8) -> Result<(), &'static str> {
        let previous_state = std::mem::replace(&mut self.state, SelectionState::Consumed);
        let is_next = sequence == self.operate_sequence;
        let is_same = hash_objects(context) == self.objects_hash;
        match previous_state {
            SelectionState::AwaitingOperate | SelectionState::Operated if is_next && is_same => {
                self.state = SelectionState::Operated;
                Ok(())
            }
            SelectionState::AwaitingOperate if is_same => Err("with a sequence number that does not follow its select"),
            SelectionState::AwaitingOperate => Err(OTHER_SELECT),
            _ if is_same => Err("with a select that was already used"),
            _ => Err(NO_SELECT),
        }
    }
}

/// Returns a hash of the control objects in a request. Authentication objects differ between a select and its operate.
fn hash_objects(context: &MessageContext) -> u64 {
    let MessageContext { message, batch, .. } = *context;
    let mut hash = StableHash::default().add_integer(hash_points(context));
    for range in batch.get_ranges(message).iter().filter(|range| range.group != group::AUTHENTICATION) {
        hash = hash.add_integer(range.group).add_integer(range.variation);
    }
    for attribute in batch.get_attributes(message) {
        if let MessageAttribute::RelayControl { count, on_ms, off_ms, .. } = *attribute {
            hash = hash.add_integer(count).add_integer(on_ms).add_integer(off_ms);
        }
    }
    hash.finish()
}

/// Reports an operate that does not directly follow a recent select of the same objects.
pub fn check_operate(
    rules: &mut RuleContext,
    peer: &mut PeerState,
    context: &MessageContext,
    sequence: u8,
) -> Option<EvidenceId> {
    let now = context.message.time;
    let session = &mut peer.dnp3;
    session.last_select.take_if(|select| !is_recent(Some(select.time), SELECT_TIMEOUT, now));
    let reason = match &mut session.last_select {
        Some(select) => select.validate_operate(context, sequence).err()?,
        None => NO_SELECT,
    };
    let gap_after_select = session.last_gap.filter(|gap| session.last_select.is_none_or(|select| select.time < *gap));
    let may_have_missed_select = is_recent(gap_after_select, MISSED_SELECT_WINDOW, now)
        && (peer.baseline.is_authorized_master || !rules.index.has_baseline);
    if may_have_missed_select {
        return None;
    }
    MissingSelect { operation: Operation::Operate, reason, exception_ip: peer.master, is_paging: true }
        .report_finding(rules, context)
}
