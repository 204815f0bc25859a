//! The findings that the session rules of several protocols report: sequence errors, a missing select, reporting that
//! stays disabled, and a restart.

use std::net::IpAddr;

use parsers::{Duration, Operation, Timestamp};

use super::context::{FindingDetails, RuleContext, make_header};
use super::violation::hash_points;
use crate::alert::{Entity, EvidenceId, FindingHeader};
use crate::asset::device::Device;
use crate::baseline::ProtocolException;
use crate::behaviour::Behaviour;
use crate::detectors::write_audit::describe_write;
use crate::handler::MessageContext;

/// Devices cancel a select within seconds. This leaves a margin for slow links.
pub const SELECT_TIMEOUT: Duration = Duration::MINUTE;
/// The time that a master has to enable reporting again.
pub const ENABLE_TIMEOUT: Duration = Duration::from_mins(2);

/// Returns true if `time` is set and at most `max_age` from `now`, in either direction.
pub fn is_recent(time: Option<Timestamp>, max_age: Duration, now: Timestamp) -> bool {
    time.is_some_and(|time| (now - time).saturating_abs() <= max_age)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SequenceErrorKind {
    /// The out-of-sequence message has content that this sender sent before.
    Replay,
    Injection,
}

#[derive(Clone, Copy)]
pub struct SequenceError {
    pub kind: SequenceErrorKind,
    /// When the out-of-sequence message arrived.
    pub time: Timestamp,
}

#[cold]
pub fn report_sequence_error(rules: &mut RuleContext, context: &MessageContext, error: SequenceError) {
    let sender = context.message.src.ip;
    if rules.check_exception(sender, ProtocolException::IrregularSequence) {
        return;
    }
    let (behaviour, description) = match error.kind {
        SequenceErrorKind::Replay => (Behaviour::ReplayedMessage, "Earlier messages were repeated out of sequence"),
        SequenceErrorKind::Injection => {
            (Behaviour::InjectedMessage, "An unexpected message broke the sequence numbers")
        }
    };
    let header = FindingHeader { first_seen: error.time, ..make_header(behaviour, context.message) };
    let summary = format!("{description} in the traffic from {} to {}.", header.source, header.target);
    rules.report_finding(header, Some(context), |_| {
        FindingDetails::from_exception(summary, sender, ProtocolException::IrregularSequence)
    });
}

pub const NO_SELECT: &str = "without selecting it first";
pub const OTHER_SELECT: &str = "after a select of a different control";

/// A command that lacks its select.
pub struct MissingSelect {
    pub operation: Operation,
    /// Ends a sentence about the command.
    pub reason: &'static str,
    /// The host whose exception would allow it.
    pub exception_ip: IpAddr,
    pub is_paging: bool,
}

impl MissingSelect {
    /// Reports the command in `context`, and returns the evidence entry to which its outcome is to be appended.
    pub fn report_finding(self, rules: &mut RuleContext, context: &MessageContext) -> Option<EvidenceId> {
        let exception = ProtocolException::OperatesWithoutSelect;
        if rules.check_exception(self.exception_ip, exception) {
            return None;
        }
        let request = context.message;
        let header = make_header(Behaviour::OperateWithoutSelect, request).with_paging(self.is_paging);
        rules.report_finding(FindingHeader { subject: hash_points(context), ..header }, Some(context), |formatter| {
            let write = describe_write(context, self.operation, formatter.points, formatter.values, None)
                .unwrap_or_else(|| format!("operated {}", Device::from_message(request)));
            let summary = format!("{} {write} {}.", formatter.format_source(request.src.ip), self.reason);
            FindingDetails::from_exception(summary, self.exception_ip, exception)
        })
    }
}

/// A request that disabled a device's reporting, and that an enable must follow.
#[derive(Clone, Copy)]
pub struct PendingDisable {
    pub time: Timestamp,
    pub frame_number: u64,
}

impl PendingDisable {
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        now - self.time > ENABLE_TIMEOUT
    }

    /// Returns the header of the finding that no enable has followed by `now`.
    pub fn to_header(self, now: Timestamp, master: IpAddr, target: Entity) -> FindingHeader {
        FindingHeader {
            first_seen: self.time,
            frame: Some(self.frame_number),
            ..FindingHeader::new(Behaviour::DisableUnsolicited, now, Entity::Host(master), target)
        }
    }
}

/// Reports the response in `context`, with which its device indicates a restart.
pub fn report_restart(rules: &mut RuleContext, context: &MessageContext) {
    let device = Device::from_message(context.message);
    let header =
        FindingHeader { target: Entity::Device(device), ..make_header(Behaviour::DeviceRestarted, context.message) };
    rules.report_finding(header, Some(context), |_| {
        FindingDetails::new(format!("{device} indicates that it has restarted."), [])
    });
}
