//! One request that awaits its response, or the first report of the effect on each of its points.

use std::net::IpAddr;
use std::ops::Range;

use parsers::{Duration, Message, Pairing, PointType, ProtocolViolations, RequestOutcome, Timestamp, ValueKind};

use super::RequestEvidence;
use crate::alert::AlertAggregator;
use crate::asset::device::{Device, PointKey};
use crate::asset::point_list::PointList;
use crate::handler::MessageContext;
use crate::records::{WriteOutcome, WriteRecord};
use crate::util::format::format_list;

/// The time allowed for the response and then for the next report of the written point: a few polling cycles.
const RESULT_TIMEOUT: Duration = Duration::from_secs(30);
/// The points that an alert names for each outcome of a request with several outcomes.
const MAX_NAMED_POINTS: usize = 3;

/// One value that a pending request sets.
pub struct PendingPoint {
    pub table: PointType,
    pub address: u32,
    /// Set for one bit of a register.
    pub bit: Option<u8>,
    /// The raw value, if it is written to an analog output.
    pub setpoint: Option<f64>,
    /// The value's index in the request, and in [`PendingWrite::records`].
    pub index: usize,
    /// False once it is rejected, or an effect of it or of a later command on the same point was reported.
    pub awaits_effect: bool,
}

pub struct PendingWrite {
    pub source: IpAddr,
    pub device: Device,
    pub time: Timestamp,
    pub frame_number: u64,
    pub function: Option<u8>,
    pub sequence_number: Option<u16>,
    /// See [`Message::may_fail_partially`].
    pub may_fail_partially: bool,
    pub expects_response: bool,
    pub has_response: bool,
    /// Sorted by table, address and index.
    pub points: Vec<PendingPoint>,
    /// The number of effects that were appended to `evidence`.
    pub described_effect_count: usize,
    pub evidence: RequestEvidence,
    /// Empty unless history is kept.
    pub records: Vec<WriteRecord>,
}

impl PendingWrite {
    pub fn has_evidence(&self) -> bool {
        !self.evidence.is_empty()
    }

    pub fn append_to_evidence(&self, alerts: &mut AlertAggregator, sentence: &str) {
        self.evidence.iter_ids().for_each(|id| alerts.append_to_evidence(id, sentence));
    }

    pub fn awaits_response(&self) -> bool {
        self.expects_response && !self.has_response
    }

    /// Returns true if all outcomes and effects are known.
    pub fn is_complete(&self) -> bool {
        !self.awaits_response() && !self.points.iter().any(|point| point.awaits_effect)
    }

    pub fn has_timed_out(&self, now: Timestamp) -> bool {
        (now - self.time).saturating_abs() > RESULT_TIMEOUT
    }

    /// Returns the indexes into `points` of the values that the request writes to one point.
    pub fn find_points(&self, table: PointType, address: u32) -> Range<usize> {
        let start = self.points.partition_point(|point| (point.table, point.address) < (table, address));
        start..self.points.partition_point(|point| (point.table, point.address) <= (table, address))
    }

    /// Returns true if `response` can be the first response to this request, or a later one that reports its failure.
    /// One frame can hold several requests.
    pub fn matches_response(&self, response: &Message) -> bool {
        let Some(request) = response.request else { return false };
        request.frame_number == self.frame_number
            && Some(request.function) == self.function
            && (request.pairing != Pairing::Id || response.get_sequence_number() == self.sequence_number)
            && response.dst.ip == self.source
            && (!self.has_response || self.is_late_refusal(response))
            && !response.violations.contains(ProtocolViolations::REPEATED_RESPONSE)
            && !response.is_authentication_challenge()
    }

    /// Returns true if `response` continues an acceptance with a refusal, as a negative termination does.
    fn is_late_refusal(&self, response: &Message) -> bool {
        !response.is_first_fragment() && response.is_refusal() && response.get_sequence_number() == self.sequence_number
    }

    /// Sets the outcome of each point and record from the response of `context`.
    pub fn set_outcomes(&mut self, context: &MessageContext, point_list: &PointList, alerts: &mut AlertAggregator) {
        let response = context.message;
        self.has_response = true;
        let mut echoed_outcomes = vec![None; self.points.len()];
        let mut has_echo = false;
        for echo in context.batch.get_points(response).iter().filter(|point| point.kind == ValueKind::Write) {
            let Some(outcome) = response.get_control_outcome(echo) else { continue };
            has_echo = true;
            // A point that is repeated in the request is repeated in the echo, in the same order.
            let candidates = &mut echoed_outcomes[self.find_points(echo.point_type, echo.address)];
            if let Some(slot) = candidates.get_mut(candidates.partition_point(Option::is_some)) {
                *slot = Some(outcome);
            }
        }
        let default_outcome = match response.get_outcome(context.batch) {
            RequestOutcome::Rejected(_) if self.may_fail_partially && !response.is_function_unsupported() => {
                RequestOutcome::Unknown("at least one object was not accepted")
            }
            RequestOutcome::Accepted if has_echo => RequestOutcome::Unknown("missing from the response"),
            outcome => outcome,
        };
        let outcomes = Vec::from_iter(echoed_outcomes.into_iter().map(|outcome| outcome.unwrap_or(default_outcome)));
        self.records.iter_mut().for_each(|record| record.outcome = to_write_outcome(default_outcome));
        for (point, &outcome) in self.points.iter_mut().zip(&outcomes) {
            point.awaits_effect &= !matches!(outcome, RequestOutcome::Rejected(_));
            if let Some(record) = self.records.get_mut(point.index) {
                record.outcome = to_write_outcome(outcome);
            }
        }
        if self.has_evidence() {
            let text = match &outcomes[..] {
                [] => format_outcome(default_outcome, ""),
                [first, others @ ..] if others.iter().all(|other| other == first) => format_outcome(*first, ""),
                _ => self.format_mixed_outcomes(&outcomes, point_list),
            };
            self.append_to_evidence(alerts, &text);
        }
    }

    /// Returns a sentence for each distinct item of `outcomes`, which parallels `points`. Acceptance is first.
    fn format_mixed_outcomes(&self, outcomes: &[RequestOutcome], point_list: &PointList) -> String {
        let mut distinct_outcomes = outcomes.to_vec();
        distinct_outcomes.sort_unstable();
        distinct_outcomes.dedup();
        let format_sentence = |outcome: RequestOutcome| {
            let points = self.points.iter().zip(outcomes).filter(|(_, other)| **other == outcome);
            let names = Vec::from_iter(points.map(|(point, _)| {
                point_list.get_name(&PointKey { device: self.device, table: point.table, address: point.address })
            }));
            format_outcome(outcome, &format!(" for {}", format_list(names.into_iter(), MAX_NAMED_POINTS)))
        };
        Vec::from_iter(distinct_outcomes.into_iter().map(format_sentence)).join(" ")
    }
}

fn to_write_outcome(outcome: RequestOutcome) -> WriteOutcome {
    match outcome {
        RequestOutcome::Accepted => WriteOutcome::Accepted,
        RequestOutcome::InProgress => WriteOutcome::Acknowledged,
        RequestOutcome::Unknown(_) => WriteOutcome::Unknown,
        RequestOutcome::Rejected(_) => WriteOutcome::Rejected,
    }
}

/// `scope` names the points that have `outcome`, with a leading space. It is empty if all do.
fn format_outcome(outcome: RequestOutcome, scope: &str) -> String {
    match outcome {
        RequestOutcome::Accepted => format!("Accepted{scope}."),
        RequestOutcome::InProgress => format!("Acknowledged{scope}: the device is processing it."),
        RequestOutcome::Unknown(reason) => format!("Outcome unknown{scope}: {reason}."),
        RequestOutcome::Rejected(reason) => format!("Refused{scope}: {reason}."),
    }
}
