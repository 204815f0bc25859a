//! Detects a second program on a master: it starts its own connection, while the master's stays in use.
//!
//! A redundant connection is not started at the same time, and the master sends nothing on a half-open one.

use std::net::IpAddr;

use parsers::{Duration, Timestamp};

use super::connection::{Connection, Station};
use crate::alert::{Entity, FindingHeader};
use crate::baseline::ProtocolException;
use crate::behaviour::Behaviour;
use crate::detectors::rules::context::{FindingDetails, RuleContext};

/// A switchover has both connections started for less than this.
const MAX_OVERLAP: Duration = Duration::from_secs(30);

/// Returns true if `earlier` stayed in use after its master had started `later` too.
fn is_concurrent(earlier: &Connection, later: &Connection) -> bool {
    let Some((earlier_start, later_start)) = earlier.served_since.zip(later.served_since) else { return false };
    let is_after_overlap = |time: Option<Timestamp>| time.is_some_and(|time| time - later_start > MAX_OVERLAP);
    (earlier.master, earlier.station_port) == (later.master, later.station_port)
        && (earlier_start, earlier.flow_id) < (later_start, later.flow_id)
        && is_after_overlap(earlier.last_report)
        && is_after_overlap(earlier.last_request)
}

/// Reports each additional connection of a master once, and again when it has sent a command.
pub fn check_connections(rules: &mut RuleContext, station: &mut Station, station_ip: IpAddr, now: Timestamp) {
    for index in 0..station.connections.len() {
        let later = &station.connections[index];
        let Connection { master, served_since, first_write, .. } = *later;
        let (behaviour, action) = match first_write {
            Some(_) => (Behaviour::ConcurrentWrite, "sent a command to"),
            None => (Behaviour::ConcurrentRead, "started data transfer at"),
        };
        let exception = ProtocolException::ConcurrentConnections;
        if later.reported_concurrency == Some(behaviour)
            || !station.connections.iter().any(|earlier| is_concurrent(earlier, later))
            || rules.check_exception(station_ip, exception)
            || !later.is_authorized
        {
            continue;
        }
        station.connections[index].reported_concurrency = Some(behaviour);
        let header = FindingHeader {
            first_seen: first_write.or(served_since).unwrap_or(now),
            ..FindingHeader::new(behaviour, now, Entity::Host(master), Entity::Host(station_ip))
        };
        rules.report_finding(header, None, |_| {
            let summary = format!(
                "{master} {action} IEC 104 station {station_ip} on a second connection, while its first stayed in use."
            );
            FindingDetails::from_exception(summary, station_ip, exception)
        });
    }
}
