//! Checks an outstation's responses: restarts, unsolicited sequence numbers, stale events and secure authentication.

use parsers::dnp3::codes::{function, group};
use parsers::{Dnp3Header, Duration, Iin, MessageAttribute, ProtocolHeader, Timestamp};

use super::clock::MAX_EVENT_AGE;
use crate::alert::Metric;
use crate::baseline::ProtocolException;
use crate::behaviour::Behaviour;
use crate::detectors::rules::context::{FindingDetails, RuleContext, make_header, make_master_header};
use crate::detectors::rules::peer_state::PeerState;
use crate::detectors::rules::session_findings::{is_recent, report_restart, report_sequence_error};
use crate::handler::MessageContext;
use crate::util::format::format_duration;

/// A restart indication this soon after a capture gap may be an old one, and is not reported.
const MISSED_RESTART_WINDOW: Duration = Duration::MINUTE;
/// The authentication of a control precedes its response by at most this long.
const AUTHENTICATION_WINDOW: Duration = Duration::from_secs(10);
const EVENTS_AVAILABLE: Iin = Iin::CLASS_1_EVENTS.union(Iin::CLASS_2_EVENTS).union(Iin::CLASS_3_EVENTS);

#[inline]
pub fn on_response(rules: &mut RuleContext, peer: &mut PeerState, context: &MessageContext) {
    let response = context.message;
    let ProtocolHeader::Dnp3(header) = &response.header else { return };
    let Some(function_code) = response.function else { return };
    peer.dnp3.on_message(context);
    check_restart(rules, peer, context, header);
    check_sequence(rules, peer, context, header);
    let mut event_time = None;
    if !response.attributes.is_empty() {
        check_authentication_errors(rules, peer, context);
        event_time = get_first_event_time(context);
    }
    if let Some(age) = event_time.and_then(|time| peer.dnp3.clock.check_event(time, response.time)) {
        report_stale_events(rules, peer, context, age);
    }
    if header.is_final() && !header.iin.intersects(EVENTS_AVAILABLE) {
        peer.dnp3.clock.on_buffer_empty(response.time, event_time.is_some());
    }
    let request_function = response.request.map(|request| request.function);
    if function_code == function::RESPONSE
        && matches!(request_function, Some(function::OPERATE | function::DIRECT_OPERATE))
    {
        check_control_authentication(rules, peer, context);
    }
}

#[inline]
fn check_sequence(rules: &mut RuleContext, peer: &mut PeerState, context: &MessageContext, header: &Dnp3Header) {
    let response = context.message;
    let session = &mut peer.dnp3;
    if response.function == Some(function::UNSOLICITED_RESPONSE) {
        if let Some(error) = session.unsolicited_sequence.check_next(header, response.content_hash, response.time) {
            report_sequence_error(rules, context, error);
        }
        return;
    }
    session.unsolicited_sequence.on_unnumbered_fragment(header);
    if response.function == Some(function::RESPONSE) {
        session.request_sequence.on_response_fragment(header.get_sequence(), header.is_final());
        if header.is_final() {
            session.request_sequence.on_acknowledgement(header, response.transport, response.time);
        }
    }
}

#[inline]
fn check_restart(rules: &mut RuleContext, peer: &mut PeerState, context: &MessageContext, header: &Dnp3Header) {
    let response = context.message;
    let session = &mut peer.dnp3;
    let has_restart_bit = header.iin.contains(Iin::DEVICE_RESTART);
    // An outstation sets the bit until a master clears it, which some masters never do.
    let was_restart_known = std::mem::replace(&mut session.is_restart_known, has_restart_bit);
    if !has_restart_bit || was_restart_known {
        return;
    }
    session.last_restart = Some(response.time);
    session.request_count_since_restart = 0;
    session.clock.on_restart(response.time);
    session.reset_sequences();
    if !is_recent(session.last_gap, MISSED_RESTART_WINDOW, response.time) {
        report_restart(rules, context);
    }
}

/// Reports a completed control without recent authentication, at an outstation whose baseline requires it.
fn check_control_authentication(rules: &mut RuleContext, peer: &PeerState, context: &MessageContext) {
    let PeerState { master, device, .. } = *peer;
    let is_authenticated = is_recent(peer.dnp3.last_authentication, AUTHENTICATION_WINDOW, context.message.time);
    if is_authenticated || !rules.index.has_exception(device.ip, ProtocolException::Authenticates) {
        return;
    }
    let header = make_master_header(Behaviour::AuthenticationFailure, context.message);
    rules.report_finding(header, Some(context), |formatter| {
        let source = formatter.format_source(master);
        let summary =
            format!("{source} sent an unauthenticated control to {device}; in learning all were authenticated.");
        FindingDetails::new(summary, [])
    });
}

fn check_authentication_errors(rules: &mut RuleContext, peer: &PeerState, context: &MessageContext) {
    let PeerState { master, device, .. } = *peer;
    let attributes = context.batch.get_attributes(context.message);
    let has_error =
        attributes.iter().any(|attribute| matches!(attribute, MessageAttribute::AuthenticationError { .. }));
    if !has_error || rules.check_exception(device.ip, ProtocolException::AuthenticationErrors) {
        return;
    }
    let header = make_master_header(Behaviour::AuthenticationFailure, context.message);
    rules.report_finding(header, Some(context), |formatter| {
        let summary = format!("{} failed secure authentication at {device}.", formatter.format_source(master));
        FindingDetails::from_exception(summary, device.ip, ProtocolException::AuthenticationErrors)
    });
}

/// Returns the timestamp of the first event, if it is a reading of the outstation's clock. Only the first event is
/// checked, because a buffer that is sent again starts with the same one.
fn get_first_event_time(context: &MessageContext) -> Option<Timestamp> {
    let MessageContext { message: response, batch, .. } = *context;
    let &MessageAttribute::PointTime { point_index, time } = batch.get_attributes(response).first()? else {
        return None;
    };
    let is_event = batch.get_points(response).get(point_index as usize)?.kind.is_event();
    let common_time = batch.get_ranges(response).iter().find(|range| range.group == group::COMMON_TIME);
    let is_unsynchronized = common_time.is_some_and(|range| range.variation == group::UNSYNCHRONIZED_VARIATION);
    // Stacks send zero for an event to which the application gave no time.
    (is_event && !is_unsynchronized && time != Timestamp::EPOCH).then_some(time)
}

/// Reports events that are `age` older than the outstation's latest indication of an empty event buffer.
#[cold]
fn report_stale_events(rules: &mut RuleContext, peer: &mut PeerState, context: &MessageContext, age: Duration) {
    let response = context.message;
    let device = peer.device;
    if rules.check_exception(device.ip, ProtocolException::StaleEvents) {
        return;
    }
    peer.dnp3.unsolicited_sequence.reset();
    rules.report_finding(make_header(Behaviour::ReplayedMessage, response), Some(context), |_| {
        let summary = format!(
            "{device} reported events from {} ago, although it has since indicated an empty event buffer.",
            format_duration(age)
        );
        let metric = Metric::with_threshold(
            "age of the events in seconds",
            age.as_secs() as f64,
            MAX_EVENT_AGE.as_secs() as f64,
        );
        FindingDetails::from_exception(summary, device.ip, ProtocolException::StaleEvents).with_metric(metric)
    });
}
