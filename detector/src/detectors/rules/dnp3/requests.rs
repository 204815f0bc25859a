//! Checks the order of a master's requests: sequence numbers, select before operate, and unsolicited reporting.

use parsers::dnp3::codes::{function, group};
use parsers::{DeviceCommand, Dnp3Header, Duration, Message, Operation, ProtocolHeader, Timestamp};

use super::select::{Selection, check_operate};
use super::session::Dnp3Session;
use crate::alert::{Entity, EvidenceId};
use crate::baseline::{BaselineIndex, ProtocolException};
use crate::behaviour::Behaviour;
use crate::detectors::rules::context::{FindingDetails, RuleContext, make_header};
use crate::detectors::rules::peer_state::PeerState;
use crate::detectors::rules::session_findings::{PendingDisable, is_recent, report_sequence_error};
use crate::detectors::rules::time_sync::iter_written_times;
use crate::handler::MessageContext;

/// The length of a start-up sequence.
const STARTUP_TIMEOUT: Duration = Duration::from_mins(2);
/// This many first requests of a connection, or of a restarted master, are part of its start-up sequence.
const STARTUP_REQUEST_COUNT: u8 = 3;
/// A master assigns classes within this many requests after a restart indication.
const RESTART_REQUEST_COUNT: u8 = 8;

/// Returns the evidence entry to which the outcome of the request is to be appended.
#[inline]
pub fn on_request(
    rules: &mut RuleContext,
    peer: &mut PeerState,
    context: &MessageContext,
    operation: Operation,
) -> Option<EvidenceId> {
    let request = context.message;
    let ProtocolHeader::Dnp3(header) = request.header else { return None };
    let function_code = request.function?;
    let session = &mut peer.dnp3;
    if function_code == function::CONFIRM {
        on_confirm(session, &header, request);
        return None;
    }
    session.on_message(context);
    if session.request_sequence.is_sender_restart(&header) {
        session.request_count = 0;
    }
    if function_code != function::ASSIGN_CLASS {
        session.request_count = session.request_count.saturating_add(1);
        session.request_count_since_restart = session.request_count_since_restart.saturating_add(1);
    }
    // An authentication reply reuses the sequence number of the request that was challenged.
    if function_code < function::AUTHENTICATE_REQUEST && header.is_first() {
        if let Some(error) = session.request_sequence.check_next(&header, request.content_hash, request.time) {
            report_sequence_error(rules, context, error);
        }
        if let Some(select) = session.last_select.as_mut().filter(|_| operation != Operation::Operate) {
            select.on_other_request(request.flow_id);
        }
    }
    if let Some(device_time) = iter_written_times(context, operation).last() {
        session.clock.on_write(device_time, request.time);
    }
    match operation {
        Operation::Select => session.last_select = Some(Selection::new(context, header.get_sequence())),
        Operation::Operate => return check_operate(rules, peer, context, header.get_sequence()),
        Operation::EnableUnsolicited => session.pending_disable = None,
        Operation::DisableUnsolicited => return check_disable(rules, peer, context),
        Operation::Command(DeviceCommand::Restart) => session.is_restart_known = true,
        _ => {}
    }
    None
}

#[inline]
fn on_confirm(session: &mut Dnp3Session, header: &Dnp3Header, confirm: &Message) {
    session.request_sequence.on_unnumbered_fragment(header);
    if header.is_unsolicited() {
        session.unsolicited_sequence.on_acknowledgement(header, confirm.transport, confirm.time);
    } else {
        // The fragment that it confirms may not have been captured.
        session.request_sequence.on_response_fragment(header.get_sequence(), false);
    }
}

/// Returns true if the request assigns event classes in a start-up sequence. Class 0 stops a point's events, so that
/// assignment needs a restart indication; the others can also open a connection. Call it before [`on_request`].
pub fn is_startup_assignment(index: &BaselineIndex, peer: &PeerState, context: &MessageContext) -> bool {
    let request = context.message;
    let ProtocolHeader::Dnp3(header) = &request.header else { return false };
    let is_assignment = request.function == Some(function::ASSIGN_CLASS);
    if !is_assignment || index.has_baseline && !peer.baseline.is_authorized_master {
        return false;
    }
    let session = &peer.dnp3;
    let follows_restart = is_recent(session.last_restart, STARTUP_TIMEOUT, request.time)
        && session.request_count_since_restart < RESTART_REQUEST_COUNT;
    let ranges = context.batch.get_ranges(request);
    let has_class_0 =
        ranges.iter().any(|range| range.group == group::CLASS_DATA && range.variation == group::CLASS_0_VARIATION);
    follows_restart || !has_class_0 && session.get_request_count(request.flow_id, header) <= STARTUP_REQUEST_COUNT
}

/// Reports a request that disables unsolicited reporting. In a start-up sequence, or if the master did so in
/// training, it is reported only if no enable follows.
fn check_disable(rules: &mut RuleContext, peer: &mut PeerState, context: &MessageContext) -> Option<EvidenceId> {
    let request = context.message;
    let PeerState { master, device, .. } = *peer;
    let session = &mut peer.dnp3;
    let has_learned_disable = peer.baseline.has_function(Some(function::DISABLE_UNSOLICITED));
    let has_learned_enable = peer.baseline.has_function(Some(function::ENABLE_UNSOLICITED));
    // The access rule reports an unauthorized source. A master that never enables does not rely on the reports.
    let is_unauthorized = rules.index.has_baseline && !peer.baseline.is_authorized_master;
    let is_always_disabled = has_learned_disable && !has_learned_enable;
    let exception = ProtocolException::UnsolicitedDisabled;
    if is_unauthorized || is_always_disabled || rules.index.has_exception(device.ip, exception) {
        return None;
    }
    let is_startup = session.request_count <= STARTUP_REQUEST_COUNT
        || is_recent(session.last_restart, STARTUP_TIMEOUT, request.time);
    if is_startup || has_learned_disable || !rules.index.has_baseline {
        // A master that only polls disables at each start-up, and never enables.
        if has_learned_enable || !is_startup {
            session.pending_disable = Some(PendingDisable { time: request.time, frame_number: request.frame_number });
        }
        return None;
    }
    rules.report_finding(make_header(Behaviour::DisableUnsolicited, request), Some(context), |_| {
        let summary = format!("{master} disabled unsolicited reporting at {device} outside a start-up sequence.");
        FindingDetails::from_exception(summary, device.ip, exception)
    })
}

/// Reports unsolicited reporting that was disabled, and was not enabled again in time.
pub fn on_tick(rules: &mut RuleContext, peer: &mut PeerState, now: Timestamp) {
    let PeerState { master, device, .. } = *peer;
    let Some(disable) = peer.dnp3.pending_disable.take_if(|disable| disable.is_overdue(now)) else {
        return;
    };
    rules.report_finding(disable.to_header(now, master, Entity::Device(device)), None, |_| {
        let summary = format!("{master} disabled unsolicited reporting at {device}, and has not enabled it again.");
        FindingDetails::from_exception(summary, device.ip, ProtocolException::UnsolicitedDisabled)
    });
}
