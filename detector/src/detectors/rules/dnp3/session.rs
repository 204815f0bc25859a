//! The state of the DNP3 session between one master and one outstation.

use std::num::NonZeroU64;

use parsers::{Dnp3Header, Timestamp};

use super::clock::OutstationClock;
use super::select::Selection;
use super::sequence::SequenceTracker;
use crate::detectors::rules::session_findings::PendingDisable;
use crate::handler::MessageContext;

#[derive(Default)]
pub struct Dnp3Session {
    /// `None` before the first message, and after a discontinuity.
    flow_id: Option<NonZeroU64>,
    /// The requests since the flow or the master started, except assign class, of which a start-up can have many.
    pub(super) request_count: u8,
    /// When a message may last have been missed: at a capture gap, or at the start of observation.
    pub(super) last_gap: Option<Timestamp>,
    pub(super) last_restart: Option<Timestamp>,
    /// The requests since `last_restart`, counted in the same way as `request_count`.
    pub(super) request_count_since_restart: u8,
    /// The restart indication was set in the previous response, or a restart command has announced it.
    pub(super) is_restart_known: bool,
    pub(super) request_sequence: SequenceTracker,
    pub(super) unsolicited_sequence: SequenceTracker,
    pub(super) last_select: Option<Selection>,
    pub(super) pending_disable: Option<PendingDisable>,
    pub(super) last_authentication: Option<Timestamp>,
    pub(super) clock: OutstationClock,
}

impl Dnp3Session {
    /// Messages may have been lost at `time`. Repeated calls with the same `time` have no effect.
    pub fn on_gap(&mut self, time: Timestamp) {
        if self.last_gap.replace(time) != Some(time) {
            self.reset_sequences();
            self.pending_disable = None;
        }
    }

    pub fn on_discontinuity(&mut self, time: Timestamp) {
        self.on_gap(time);
        self.flow_id = None;
        self.clock.clear_samples();
    }

    /// Returns the number of requests that count before the one with `header`, in the flow `flow_id`.
    pub(super) fn get_request_count(&self, flow_id: u64, header: &Dnp3Header) -> u8 {
        let is_first = self.flow_id != NonZeroU64::new(flow_id) || self.request_sequence.is_sender_restart(header);
        if is_first { 0 } else { self.request_count }
    }

    /// Call it first for each application fragment, except confirms.
    #[inline(always)]
    pub(super) fn on_message(&mut self, context: &MessageContext) {
        let message = context.message;
        let flow_id = NonZeroU64::new(message.flow_id);
        if self.flow_id != flow_id {
            if self.flow_id.is_none() {
                self.last_gap = Some(message.time);
            }
            self.flow_id = flow_id;
            self.request_count = 0;
            self.reset_sequences();
        }
        if message.is_authenticated(context.batch) {
            self.last_authentication = Some(message.time);
        }
    }

    #[inline]
    pub(super) fn reset_sequences(&mut self) {
        self.request_sequence.reset();
        self.unsolicited_sequence.reset();
    }
}
