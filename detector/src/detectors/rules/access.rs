//! Checks each request against the permissions of its source at its device.

use parsers::{DeviceCommand, Duration, Message, MessageAttribute, Operation};

use super::context::{FindingDetails, MessageFormatter, RuleContext, make_header, make_master_header};
use super::dnp3::is_startup_assignment;
use super::peer_state::PeerState;
use super::unverified_writes::WriteRating;
use super::violation::{Violation, hash_points, to_allow_entry};
use crate::alert::{AlertKind, EvidenceId, FindingHeader, Severity};
use crate::asset::device::Device;
use crate::baseline::{Access, BaselineEntry, BaselineIndex, Interval, for_each_access};
use crate::behaviour::Behaviour;
use crate::detectors::write_audit::describe_write;
use crate::handler::MessageContext;

/// Shorter training has not observed the hourly jobs, so a master's new read has low severity.
const MIN_TRAINING_DURATION: Duration = Duration::HOUR;

#[derive(Default)]
pub struct AccessResult {
    /// No entry allows the request. Without a baseline that is the normal case.
    pub is_unauthorized: bool,
    /// The evidence entry to which the outcome of a command is to be appended.
    pub evidence_id: Option<EvidenceId>,
}

/// `rating` is set for a write while there is no baseline.
#[inline]
pub fn check_request(
    rules: &mut RuleContext,
    peer: &PeerState,
    context: &MessageContext,
    operation: Operation,
    rating: Option<WriteRating>,
) -> AccessResult {
    if peer.baseline.is_authorized_master {
        match operation {
            Operation::Housekeeping
            | Operation::EnableUnsolicited
            | Operation::DisableUnsolicited
            | Operation::SetClock => return AccessResult::default(),
            _ => {}
        }
    }
    let mut is_unauthorized = false;
    for_each_access(context.message, context.batch, |access| {
        is_unauthorized = is_unauthorized || !peer.baseline.allows_access(&access);
    });
    let evidence_id = if is_unauthorized { report_request(rules, peer, context, operation, rating) } else { None };
    AccessResult { is_unauthorized, evidence_id }
}

fn get_command_behaviour(command: DeviceCommand) -> Behaviour {
    match command {
        DeviceCommand::Restart => Behaviour::Restart,
        DeviceCommand::StopApplication => Behaviour::StopApplication,
        DeviceCommand::InitializeData => Behaviour::InitializeData,
        DeviceCommand::SettingsChange => Behaviour::SettingsChange,
        DeviceCommand::FileTransfer => Behaviour::FileTransfer,
    }
}

/// Reports a request that no entry allows. Without a baseline, only device commands and rated writes are reported.
#[cold]
fn report_request(
    rules: &mut RuleContext,
    peer: &PeerState,
    context: &MessageContext,
    operation: Operation,
    rating: Option<WriteRating>,
) -> Option<EvidenceId> {
    let request = context.message;
    let behaviour = match operation {
        Operation::Command(command) => get_command_behaviour(command),
        _ if !rules.index.has_baseline => rating?.behaviour,
        Operation::DisableUnsolicited => Behaviour::DisableUnsolicited,
        // The global unit is how a client that knows no address interrogates one host.
        _ if request.is_broadcast() && (request.is_state_change(operation) || !request.has_global_unit()) => {
            Behaviour::Broadcast
        }
        Operation::Write | Operation::Select | Operation::Operate => Behaviour::UnauthorizedWrite,
        Operation::SetClock => Behaviour::TimeWrite,
        Operation::Identify => Behaviour::IdentityRead,
        Operation::Housekeeping if request.function.is_none() => Behaviour::IdentityRead,
        Operation::Housekeeping | Operation::Read | Operation::EnableUnsolicited => Behaviour::UnauthorizedRead,
    };
    check_link_address(rules, peer, context);
    let for_each_unauthorized = |visit: &mut dyn FnMut(Access)| {
        for_each_access(request, context.batch, |access| {
            if !peer.baseline.allows_access(&access) {
                visit(access);
            }
        });
    };
    let mut violation = None;
    for_each_unauthorized(&mut |access| {
        let severity = match rating {
            Some(rating) => rating.severity,
            None if is_startup_assignment(rules.index, peer, context) => Severity::Low,
            None => get_severity(rules.index, peer, operation, behaviour, &access),
        };
        Violation::add_access(&mut violation, access, severity);
    });
    let violation = violation?;
    let magnitude = peer.new_device.as_ref().map_or(0, |device| device.get_magnitude());
    let header = FindingHeader { magnitude, ..violation.apply_to(make_header(behaviour, request)) };
    let evidence_id = rules.report_finding(header, Some(context), |formatter| {
        let mut accept = Vec::from_iter(peer.new_device.iter().flat_map(|device| device.to_entries(request)));
        for_each_unauthorized(&mut |access| accept.push(to_allow_entry(peer.master, peer.device, access)));
        let reason = match rating {
            Some(rating) => rating.reason,
            None => get_reason(formatter.index, peer, &violation.worst),
        };
        FindingDetails::new(format_request(formatter, peer, context, operation, &violation) + reason, accept)
    });
    evidence_id.filter(|_| behaviour.is_command())
}

/// Returns the severity of one `access` that the baseline does not allow.
fn get_severity(
    index: &BaselineIndex,
    peer: &PeerState,
    operation: Operation,
    behaviour: Behaviour,
    access: &Access,
) -> Severity {
    let authorized_master = index.get_master(peer.master).filter(|_| peer.baseline.is_authorized_master);
    match (behaviour, authorized_master) {
        (Behaviour::UnauthorizedRead | Behaviour::IdentityRead, Some(master))
            if !master.reads.is_converged() || index.training_duration < MIN_TRAINING_DURATION =>
        {
            Severity::Low
        }
        (Behaviour::UnauthorizedWrite, Some(master))
            if master.expects_write(access, peer.baseline.has_learned_write(access)) =>
        {
            Severity::Low
        }
        (Behaviour::UnauthorizedWrite, None) if operation.is_write() => Severity::Critical,
        (Behaviour::UnauthorizedWrite, _) if operation == Operation::Select => Severity::Medium,
        _ => behaviour.metadata().severity,
    }
}

/// Reports an unauthorized write that its device has accepted, if the alerts of that kind are saturated. In a flood of
/// writes from spoofed addresses the real one is only counted, until the response distinguishes it from the others.
#[cold]
pub fn check_write_response(rules: &mut RuleContext, peer: &PeerState, context: &MessageContext) {
    let response = context.message;
    let request_function = response.request.map(|request| request.function);
    let is_write = request_function.is_some_and(|function| response.get_protocol().is_write_function(function));
    let is_saturated = rules.alerts.is_saturated(AlertKind::UnauthorizedWrite);
    if !is_saturated || !is_write || response.rejects_all(context.batch) || peer.baseline.has_function(request_function)
    {
        return;
    }
    let header = FindingHeader {
        severity: Severity::Critical,
        subject: hash_points(context),
        count: 0,
        has_response: true,
        ..make_master_header(Behaviour::UnauthorizedWrite, response)
    };
    rules.report_finding(header, Some(context), |formatter| {
        let write = describe_write(context, Operation::Write, formatter.points, formatter.values, None)
            .unwrap_or_else(|| format!("wrote to {}", peer.device));
        FindingDetails::new(format!("{} {write}. The device responded.", formatter.format_source(peer.master)), [])
    });
}

/// Returns the sentence that says why `access` is not allowed, with a leading space, or nothing for an unknown host.
fn get_reason(index: &BaselineIndex, peer: &PeerState, access: &Access) -> &'static str {
    if !index.has_baseline || !index.is_known_host(peer.master) {
        ""
    } else if !peer.baseline.is_authorized_master {
        " It is not a master of that device."
    } else if !peer.baseline.has_function(access.action.function) {
        " It never used that function there in learning."
    } else if access.action.is_write {
        " It never wrote that point in learning."
    } else {
        " It never requested that in learning."
    }
}

/// Returns a sentence that describes the most severe part of `violation`.
fn format_request(
    formatter: &MessageFormatter,
    peer: &PeerState,
    context: &MessageContext,
    operation: Operation,
    violation: &Violation,
) -> String {
    let source = formatter.format_source(peer.master);
    if let Some(write) = describe_write(
        context,
        operation,
        formatter.points,
        formatter.values,
        violation.get_worst_point(context.message),
    ) {
        return format!("{source} {write}.");
    }
    format!("{source} {}.", describe_request(context, operation, &violation.worst))
}

/// Returns a predicate such as `sent "read coils" for coil 0 to 7 to 10.0.0.2 unit 1`, with the operand of `access`.
pub fn describe_request(context: &MessageContext, operation: Operation, access: &Access) -> String {
    let request = match operation {
        Operation::SetClock => "a time synchronization".into(),
        _ => format_function(context.message) + &format_operand(context, operation, access),
    };
    match Device::from_message(context.message) {
        device if device.is_global_unit() && !context.message.is_broadcast() => {
            format!("sent {request} to {}", device.ip)
        }
        device => format!("sent {request} to {device}"),
    }
}

fn format_function(request: &Message) -> String {
    let Some(code) = request.function else {
        return if request.has_global_unit() { request.format_function() } else { "a link-layer request".into() };
    };
    match request.get_function_name() {
        Some(name) => format!("\"{name}\""),
        None => format!("function {code}"),
    }
}

/// Formats the file, points or object that `access` applies to, with a leading space. Empty if there is none.
fn format_operand(context: &MessageContext, operation: Operation, access: &Access) -> String {
    let protocol = context.message.get_protocol();
    let file_name = context.batch.get_attributes(context.message).iter().find_map(|attribute| match attribute {
        MessageAttribute::File { name, .. } => Some(name),
        _ => None,
    });
    if let Some(name) = file_name {
        return format!(" for file {name:?}");
    }
    // In a protocol with object groups, the function alone identifies a command.
    if matches!(operation, Operation::Command(_)) && protocol.get_metadata().has_object_groups {
        return String::new();
    }
    if let Some(table) = access.action.table {
        let addresses = match access.addresses {
            Some(Interval { first, last }) if first == last => format!(" {first}"),
            Some(Interval { first, last }) => format!(" {first} to {last}"),
            None => String::new(),
        };
        return format!(" for {}{addresses}", table.format_name());
    }
    // The name of the function includes that of a subfunction with an operation of its own.
    let has_own_name =
        |object| access.action.function.and_then(|code| protocol.find_subfunction(code, object)).is_some();
    access
        .action
        .object
        .filter(|object| !has_own_name(*object))
        .map_or_default(|object| format!(" for {}", protocol.format_object(object)))
}

/// Reports a source that is not a master of the device, but uses the link address of one that is.
fn check_link_address(rules: &mut RuleContext, peer: &PeerState, context: &MessageContext) {
    let Some(link_address) = context.message.get_link_source() else { return };
    if peer.baseline.is_authorized_master {
        return;
    }
    let masters = rules.index.devices.get(&peer.device).map_or_default(|device| device.masters.as_slice());
    let Some(owner) = masters.iter().find(|master| master.link_address == Some(link_address)) else { return };
    let header = make_header(Behaviour::LinkAddressSpoofing, context.message);
    rules.report_finding(header, Some(context), |formatter| {
        let source = formatter.format_source(peer.master);
        let summary = format!(
            "{source} sends requests to {} from link address {link_address}, which belongs to master {}.",
            peer.device, owner.ip
        );
        FindingDetails::new(summary, [BaselineEntry::Standby { ip: peer.master, primary: owner.ip }])
    });
}
