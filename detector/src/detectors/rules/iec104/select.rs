//! Checks that a point which is configured for select-before-operate is selected before each execute.
//!
//! A direct execute is the same ASDU as the second step, so only the site's practice shows that a select is missing.

use foldhash::HashMap;
use parsers::iec104::codes::cause;
use parsers::{Iec104Header, Operation, Point, Timestamp};

use super::connection::Station;
use crate::alert::EvidenceId;
use crate::baseline::ProtocolException;
use crate::detectors::rules::context::RuleContext;
use crate::detectors::rules::peer_state::PeerState;
use crate::detectors::rules::session_findings::{MissingSelect, NO_SELECT, OTHER_SELECT, SELECT_TIMEOUT, is_recent};
use crate::handler::MessageContext;

/// The selects of one connection that await their execute. Most stations allow only one.
const MAX_SELECTIONS: usize = 64;
/// The points of one station whose [`CommandMode`] is recorded.
const MAX_COMMANDED_POINTS: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ObjectKey {
    common_address: u16,
    address: u32,
}

pub struct Selection {
    key: ObjectKey,
    value: f64,
    time: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommandMode {
    SelectBeforeOperate,
    Direct,
}

/// How each point of a station was first commanded. It is filled only while there is no baseline.
#[derive(Default)]
pub struct CommandModes(HashMap<ObjectKey, CommandMode>);

impl CommandModes {
    /// Records a command with `mode`. Returns true if the point's first command had the other mode.
    fn record_mode(&mut self, key: ObjectKey, mode: CommandMode) -> bool {
        if self.0.len() < MAX_COMMANDED_POINTS {
            self.0.entry(key).or_insert(mode);
        }
        self.0.get(&key).is_some_and(|first_mode| *first_mode != mode)
    }
}

/// Records a select or its deactivation on the connection at `index`, or reports an execute that lacks its select.
pub fn check_command(
    rules: &mut RuleContext,
    peer: &PeerState,
    station: &mut Station,
    index: usize,
    context: &MessageContext,
    header: &Iec104Header,
    operation: Operation,
) -> Option<EvidenceId> {
    let now = context.message.time;
    let has_baseline = rules.index.has_baseline;
    let connection = &mut station.connections[index];
    connection.selections.retain(|selection| is_recent(Some(selection.time), SELECT_TIMEOUT, now));
    let may_have_missed_select = is_recent(connection.last_gap, SELECT_TIMEOUT, now);
    let mut reason = None;
    for &Point { point_type, address, value, .. } in context.batch.get_points(context.message) {
        let key = ObjectKey { common_address: peer.device.unit, address };
        let selection = connection.selections.extract_if(.., |selection| selection.key == key).last();
        if operation == Operation::Select {
            if header.get_cause() != cause::DEACTIVATION {
                if connection.selections.len() >= MAX_SELECTIONS {
                    connection.selections.remove(0);
                }
                connection.selections.push(Selection { key, value, time: now });
            }
            // Training must record that the station has both modes, whichever came first.
            if !has_baseline && station.command_modes.record_mode(key, CommandMode::SelectBeforeOperate) {
                rules.check_exception(peer.device.ip, ProtocolException::OperatesWithoutSelect);
            }
        } else if !may_have_missed_select
            && selection.as_ref().is_none_or(|selection| selection.value.to_bits() != value.to_bits())
        {
            let requires_select = if has_baseline {
                peer.baseline.requires_select(peer.device.protocol, point_type, address)
            } else {
                station.command_modes.record_mode(key, CommandMode::Direct)
            };
            reason = reason.or(requires_select.then_some(if selection.is_some() { OTHER_SELECT } else { NO_SELECT }));
        }
    }
    MissingSelect { operation, reason: reason?, exception_ip: peer.device.ip, is_paging: has_baseline }
        .report_finding(rules, context)
}
