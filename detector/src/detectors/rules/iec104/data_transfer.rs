//! Follows STARTDT and STOPDT: data transfer that stays stopped, and a controlling station that displaces another.

use std::net::IpAddr;

use parsers::iec104::ControlFunction;
use parsers::{Duration, Message, Timestamp};

use super::connection::{Connection, Station};
use crate::alert::{Entity, FindingHeader};
use crate::baseline::{BaselineEntry, ProtocolException};
use crate::behaviour::Behaviour;
use crate::detectors::rules::context::{FindingDetails, RuleContext};
use crate::detectors::rules::session_findings::{ENABLE_TIMEOUT, PendingDisable, is_recent};

/// A master is displaced if it loses its data transfer within this time of another host's STARTDT.
const TAKEOVER_WINDOW: Duration = Duration::MINUTE;
/// A connection that the station still serves receives a report at most this long after the other connections...
const MAX_REPORT_LAG: Duration = Duration::from_secs(10);
/// ...and at most this long before them.
const MAX_REPORT_LEAD: Duration = Duration::from_secs(2);
/// A connection that was opened at least this long before its STARTDT is a redundant one.
const MIN_REDUNDANT_AGE: Duration = Duration::from_secs(10);

/// A STARTDT of a host that may not be a master, while the station was serving another host.
#[derive(Clone, Copy)]
pub struct PendingTakeover {
    time: Timestamp,
    frame_number: u64,
    /// The connection that the station was serving.
    previous_flow_id: u64,
    /// Since when the new connection has had a report that the previous one lacks.
    unserved_since: Option<Timestamp>,
}

/// Applies a U frame of the connection at `index`. Returns true if [`check_pending`] is now needed.
pub fn on_control_function(
    rules: &RuleContext,
    station: &mut Station,
    index: usize,
    message: &Message,
    function: ControlFunction,
) -> bool {
    let Message { time, frame_number, .. } = *message;
    let has_baseline = rules.index.has_baseline;
    let connection = &mut station.connections[index];
    match function {
        ControlFunction::StartActivation => {
            // No command precedes the STARTDT that opens a connection.
            connection.last_gap.take_if(|gap| *gap == connection.first_seen);
            connection.sequences.iter_mut().for_each(|sequence| sequence.on_start());
            false
        }
        ControlFunction::StartConfirmation => {
            connection.on_started(time);
            connection.pending_stop = None;
            let previous_flow_id = find_served_connection(station, index, has_baseline).map(|other| other.flow_id);
            let takeover = previous_flow_id.map(|previous_flow_id| PendingTakeover {
                time,
                frame_number,
                previous_flow_id,
                unserved_since: None,
            });
            let pending_takeover = &mut station.connections[index].pending_takeover;
            *pending_takeover = pending_takeover.or(takeover);
            pending_takeover.is_some()
        }
        ControlFunction::StopActivation => {
            // The access rule reports an unauthorized source. A redundant connection may be stopped again and again.
            if std::mem::take(&mut connection.is_started) && (connection.is_authorized || !has_baseline) {
                connection.pending_stop = Some(PendingDisable { time, frame_number });
            }
            connection.pending_stop.is_some()
        }
        _ => false,
    }
}

/// Returns the connection of another host that the one at `index`, which has just been started, may displace.
fn find_served_connection(station: &Station, index: usize, has_baseline: bool) -> Option<&Connection> {
    let started = &station.connections[index];
    let now = started.last_seen;
    if started.is_authorized || !has_baseline && now - started.first_seen >= MIN_REDUNDANT_AGE {
        return None;
    }
    let is_served = |other: &&Connection| match other.ended_at {
        _ if other.master == started.master || has_baseline && !other.is_authorized => false,
        // An intruder may end the master's connection first. Without a baseline, that is an ordinary failover.
        Some(_) => has_baseline && other.is_started && is_recent(other.ended_at, TAKEOVER_WINDOW, now),
        None => other.is_started,
    };
    let served = station.connections.iter().filter(is_served);
    served.max_by_key(|other| (other.ended_at.is_none(), other.last_seen))
}

/// Reports the takeovers and the stops of the station at `station_ip` that are certain by `now`. Returns true if others
/// remain open.
pub fn check_pending(rules: &mut RuleContext, station: &mut Station, station_ip: IpAddr, now: Timestamp) -> bool {
    for index in 0..station.connections.len() {
        if let Some(mut takeover) = station.connections[index].pending_takeover.take()
            && !check_takeover(rules, station, index, station_ip, &mut takeover, now)
            && (now - takeover.time <= TAKEOVER_WINDOW || takeover.unserved_since.is_some())
        {
            station.connections[index].pending_takeover = Some(takeover);
        }
        if let Some(stop) = station.connections[index].pending_stop.take_if(|stop| stop.is_overdue(now)) {
            check_stop(rules, station, index, station_ip, stop, now);
        }
    }
    station
        .connections
        .iter()
        .any(|connection| connection.pending_takeover.is_some() || connection.pending_stop.is_some())
}

/// Reports `takeover` and returns true, if the station no longer serves the previous connection.
fn check_takeover(
    rules: &mut RuleContext,
    station: &Station,
    index: usize,
    station_ip: IpAddr,
    takeover: &mut PendingTakeover,
    now: Timestamp,
) -> bool {
    let started = &station.connections[index];
    let Some(previous) = station.connections.iter().find(|other| other.flow_id == takeover.previous_flow_id) else {
        takeover.unserved_since = None;
        return false;
    };
    let last_served = previous.last_report.map_or(takeover.time, |time| time.max(takeover.time));
    let missed_report = started.last_report.filter(|time| *time - last_served > MAX_REPORT_LEAD);
    takeover.unserved_since = missed_report.and(takeover.unserved_since.or(missed_report));
    let effect = if previous.ended_at.is_some() {
        "has lost its connection"
    } else if takeover.unserved_since.is_some_and(|time| now - time > MAX_REPORT_LAG) {
        "no longer receives its values"
    } else {
        return false;
    };
    let header = FindingHeader {
        first_seen: takeover.time,
        frame: Some(takeover.frame_number),
        ..FindingHeader::new(Behaviour::MasterTakeover, now, Entity::Host(started.master), Entity::Host(station_ip))
    };
    // Without a baseline, the new host may be the standby.
    rules.report_finding(header.with_paging(rules.index.has_baseline), None, |formatter| {
        let summary = format!(
            "{} started data transfer at IEC 104 station {station_ip}, and its master {} {effect}.",
            formatter.format_source(started.master),
            previous.master
        );
        FindingDetails::new(summary, [BaselineEntry::Standby { ip: started.master, primary: previous.master }])
    });
    true
}

/// Reports `stop` unless it was part of a switchover or of a reconnect.
fn check_stop(
    rules: &mut RuleContext,
    station: &Station,
    index: usize,
    station_ip: IpAddr,
    stop: PendingDisable,
    now: Timestamp,
) {
    let stopped = &station.connections[index];
    let has_baseline = rules.index.has_baseline;
    let iter_masters = || station.connections.iter().filter(|other| other.is_authorized || !has_baseline);
    let has_resumed = iter_masters().any(|other| {
        // The values show a STARTDT that the tap has missed.
        let has_missed_start = other.last_gap.is_some_and(|gap| gap >= stop.time)
            && other.last_report.is_some_and(|time| time - stop.time > MAX_REPORT_LAG);
        has_missed_start || other.flow_id != stopped.flow_id && is_recent(other.served_since, ENABLE_TIMEOUT, stop.time)
    });
    if has_resumed {
        return;
    }
    let is_supervised = iter_masters().any(|other| other.is_started && other.ended_at.is_none());
    // Without a baseline, a master that disconnects after each session is indistinguishable.
    let is_paging = !is_supervised && (has_baseline || stopped.ended_at.is_none());
    let exception = ProtocolException::UnsolicitedDisabled;
    if rules.check_exception(station_ip, exception) {
        return;
    }
    let master = stopped.master;
    rules.report_finding(stop.to_header(now, master, Entity::Host(station_ip)).with_paging(is_paging), None, |_| {
        let effect = if is_supervised { "Another connection still receives" } else { "No master receives" };
        let summary = format!(
            "{master} stopped data transfer (STOPDT) at IEC 104 station {station_ip}, and has not started it again. \
             {effect} its values and alarms."
        );
        FindingDetails::from_exception(summary, station_ip, exception)
    });
}
