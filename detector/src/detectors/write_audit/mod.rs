//! Tracks each write and command to its result: whether the device accepted it, and what the device reported next.

mod effects;
mod format;
mod pending_write;
mod record;
mod registers;
mod values;

use std::collections::VecDeque;

use effects::Report;
pub(crate) use format::{describe_write, format_point_value};
use parsers::{Operation, PointType, Timestamp};
use pending_write::{PendingPoint, PendingWrite};
use record::build_records;
pub(crate) use registers::ResultingValue;
use registers::WrittenRegisters;
pub(crate) use values::{WrittenContent, WrittenValue, iter_written_values};

use crate::alert::{AlertAggregator, EvidenceId};
use crate::asset::device::{Device, PointKey};
use crate::asset::point_list::PointList;
use crate::asset::value_cache::ValueCache;
use crate::handler::{DetectorOutput, MessageContext};
use crate::records::{Records, WriteOutcome};

/// Above this many, one pending write is recorded in its current state: the oldest that is complete, or else the oldest
/// that raised no alert, or else the oldest.
const MAX_PENDING_WRITES: usize = 256;

/// The evidence entries that were made for one request.
pub struct RequestEvidence {
    /// Those of the access, value and session rules.
    pub rules: [Option<EvidenceId>; 3],
    /// One for each violated rule of the site's policy.
    pub policy: Vec<EvidenceId>,
}

impl RequestEvidence {
    #[inline]
    fn is_empty(&self) -> bool {
        self.rules.iter().all(Option::is_none) && self.policy.is_empty()
    }

    pub fn iter_ids(&self) -> impl Iterator<Item = EvidenceId> {
        self.rules.iter().flatten().chain(&self.policy).copied()
    }
}

/// The descriptions of the points, and their values before the current message.
#[derive(Clone, Copy)]
pub struct PointContext<'a> {
    pub list: &'a PointList,
    pub values: &'a ValueCache,
}

#[derive(Default)]
pub struct WriteTracker {
    /// Oldest first.
    pending: VecDeque<PendingWrite>,
    registers: WrittenRegisters,
}

fn find_setpoint(context: &MessageContext, key: PointKey) -> Option<f64> {
    let points = (key.table == PointType::AnalogOutput).then(|| context.batch.get_points(context.message))?;
    points.iter().find(|point| point.point_type == key.table && point.address == key.address).map(|point| point.value)
}

impl WriteTracker {
    /// Returns the value that `written` leaves in its point. Call it before [`WriteTracker::on_request`].
    pub fn compute_result(
        &self,
        context: &MessageContext,
        points: PointContext,
        written: WrittenValue,
    ) -> ResultingValue {
        self.registers.compute_result(context, points, written)
    }

    /// Tracks the request if it has `evidence`. Also tracks a change of state if `output` keeps history, or if it may
    /// supersede a write that has evidence.
    #[inline]
    pub fn on_request(
        &mut self,
        context: &MessageContext,
        operation: Operation,
        evidence: RequestEvidence,
        points: PointContext,
        alerts: &mut AlertAggregator,
        output: &mut DetectorOutput,
    ) {
        let is_change = context.message.is_state_change(operation);
        let may_supersede = || {
            let device = Device::from_message(context.message);
            self.pending.iter().any(|write| write.device == device && write.has_evidence())
        };
        if !evidence.is_empty() || is_change && (output.keeps_history || may_supersede()) {
            let mut write = self.create_pending_write(context, is_change, evidence, points, output);
            if !write.expects_response {
                write.records.iter_mut().for_each(|record| record.outcome = WriteOutcome::Unconfirmed);
                write.append_to_evidence(alerts, "The request expects no response.");
            }
            self.insert_pending_write(write, &mut output.records);
        }
        if is_change && !points.list.0.is_empty() {
            self.registers.on_write(context, points);
        }
    }

    fn create_pending_write(
        &self,
        context: &MessageContext,
        is_change: bool,
        evidence: RequestEvidence,
        points: PointContext,
        output: &DetectorOutput,
    ) -> PendingWrite {
        let message = context.message;
        let mut pending_points = Vec::from_iter(iter_written_values(context, points.list).enumerate().map(
            |(index, WrittenValue { key, bit, .. })| PendingPoint {
                table: key.table,
                address: key.address,
                bit,
                setpoint: find_setpoint(context, key),
                index,
                awaits_effect: is_change,
            },
        ));
        pending_points.sort_unstable_by_key(|point| (point.table, point.address, point.index));
        let is_recorded = is_change && output.keeps_history;
        PendingWrite {
            source: message.get_master().ip,
            device: Device::from_message(message),
            time: message.time,
            frame_number: message.frame_number,
            function: message.function,
            sequence_number: message.get_sequence_number(),
            may_fail_partially: message.may_fail_partially(context.batch),
            expects_response: message.expects_response(),
            has_response: false,
            points: pending_points,
            described_effect_count: 0,
            evidence,
            records: if is_recorded { build_records(context, points, &self.registers) } else { Vec::new() },
        }
    }

    fn insert_pending_write(&mut self, write: PendingWrite, records: &mut Records) {
        self.pending.push_back(write);
        if self.pending.len() > MAX_PENDING_WRITES {
            let index = (self.pending.iter().position(PendingWrite::is_complete))
                .or_else(|| self.pending.iter().position(|write| !write.has_evidence()))
                .unwrap_or(0);
            records.writes.extend(self.pending.remove(index).into_iter().flat_map(|write| write.records));
        }
    }

    /// Appends the outcomes and effects that the response shows to the evidence of pending writes.
    #[inline]
    pub fn on_response(&mut self, context: &MessageContext, points: PointContext, alerts: &mut AlertAggregator) {
        self.registers.on_response(context);
        if !self.pending.is_empty() {
            self.match_response(context, points, alerts);
        }
    }

    fn match_response(&mut self, context: &MessageContext, points: PointContext, alerts: &mut AlertAggregator) {
        let device = Device::from_message(context.message);
        // A device may respond under another unit address than that of the request.
        let candidates = self.pending.iter_mut().filter(|write| write.matches_response(context.message));
        if let Some(write) = candidates.min_by_key(|write| write.device != device) {
            write.set_outcomes(context, points.list, alerts);
        }
        if let Some(device_id) = context.device_id
            && !context.message.points.is_empty()
            && self.pending.iter().any(|write| write.device == device && !write.is_complete())
        {
            Report { context, device, device_id, points }.match_effects(&mut self.pending, alerts);
        }
    }

    /// Moves the writes that are complete or have timed out to `records`, in the order of their requests.
    pub fn on_tick(&mut self, now: Timestamp, alerts: &mut AlertAggregator, records: &mut Records) {
        while let Some(write) = self.pending.pop_front_if(|write| write.is_complete() || write.has_timed_out(now)) {
            if write.awaits_response() {
                write.append_to_evidence(alerts, "No answer was seen.");
            }
            records.writes.extend(write.records);
        }
    }

    /// Moves all pending writes to `records` in their current state.
    pub fn flush(&mut self, records: &mut Records) {
        records.writes.extend(self.pending.drain(..).flat_map(|write| write.records));
    }
}
