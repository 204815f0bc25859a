//! Benign IEC 104 events that resemble attacks. None of them may raise a paging alert.

use rand::RngExt;

use super::Participants;
use super::benign::{simulate_fault, switch_feeder};
use super::iec104::stop_data_transfer_for;
use crate::encode::iec104::{ValueReport, cause};
use crate::encode::tcp::{ACK, RST, Side};
use crate::simulator::Simulator;
use crate::site::points::Quantity;
use crate::time::{DurationMicros, SECOND};

/// The timer t1: a connection is closed if a frame stays unacknowledged for this long.
const RESPONSE_TIMEOUT: DurationMicros = 15 * SECOND;

/// Makes the redundant connection the started one until shortly before the end. The operator switches a feeder on it.
pub fn use_redundant_connection(simulator: &mut Simulator, participants: Participants) {
    let Participants { device, end, .. } = participants;
    simulator.switch_connection(device, simulator.device_states[device].station.backup_host);
    simulator.schedule_after(30 * SECOND, move |simulator| {
        switch_feeder(simulator, Participants { end: end - 20 * SECOND, ..participants });
    });
    simulator.schedule_at(end - 10 * SECOND, move |simulator| simulator.switch_connection(device, None));
}

/// The started connection falls silent. After the timer t1, the master resets it and starts the redundant one.
pub fn fail_connection(simulator: &mut Simulator, participants: Participants) {
    let Participants { device, host, .. } = participants;
    let mut connections = simulator.remove_connections(simulator.get_controlling_host(device), host);
    simulator.device_states[device].station.suspended_until = simulator.now + RESPONSE_TIMEOUT;
    simulator.schedule_after(RESPONSE_TIMEOUT, move |simulator| {
        for tcp in &mut connections {
            tcp.clock = simulator.now;
            tcp.send_flags(&mut simulator.tap, Side::Client, 0, RST | ACK);
        }
        use_redundant_connection(simulator, participants);
    });
}

/// Takes the station down for 40 seconds. It has then lost its connections, and reports its end of initialisation.
pub fn restart_station(simulator: &mut Simulator, participants: Participants) {
    let Participants { device, host, .. } = participants;
    simulator.hosts[host].down_until = Some(simulator.now + 40 * SECOND);
    simulator.device_states[device].station.is_restart_pending = true;
    simulator.schedule_after(RESPONSE_TIMEOUT, move |simulator| {
        let clients = Vec::from_iter(simulator.hosts[host].sessions.iter().map(|session| session.client));
        clients.into_iter().for_each(|client| simulator.close_sessions(client, host));
    });
}

/// The operator requests three general and counter interrogations.
pub fn interrogate_repeatedly(simulator: &mut Simulator, participants: Participants) {
    let interval = simulator.rng.random_range(2..15) * SECOND;
    simulator.schedule_repeated(3, interval, move |simulator, _| {
        simulator.interrogate_station(participants.device);
        simulator.interrogate_counters(participants.device);
    });
}

pub fn pause_data_transfer(simulator: &mut Simulator, participants: Participants) {
    let duration = simulator.rng.random_range(2..30) * SECOND;
    stop_data_transfer_for(simulator, participants.device, duration);
}

/// The operator selects a breaker, and cancels the selection.
pub fn cancel_select(simulator: &mut Simulator, participants: Participants) {
    let Participants { device, circuit, .. } = participants;
    let Some(breaker) = simulator.site.devices[device].find_point(circuit, Quantity::BreakerControl) else { return };
    let command = simulator.build_station_command(device, breaker, 0.0);
    simulator.schedule_repeated(2, 6 * SECOND, move |simulator, iteration| {
        let select = command.encode(true, simulator.get_command_time(device));
        simulator.send_master_asdu(device, &select.with_cause([cause::ACTIVATION, cause::DEACTIVATION][iteration]));
    });
}

/// The tap misses a tenth of the station's segments and every select, while the operator switches a feeder.
pub fn lose_segments(simulator: &mut Simulator, participants: Participants) {
    let Participants { device, end, .. } = participants;
    simulator.device_states[device].station.tap_loss_ratio = 0.1;
    simulator.schedule_at(end, move |simulator| simulator.device_states[device].station.tap_loss_ratio = 0.0);
    switch_feeder(simulator, participants);
}

/// The alarm contacts are the spare inputs.
pub fn trip_on_fault(simulator: &mut Simulator, participants: Participants) {
    simulate_fault(simulator, participants, |simulator, Participants { device, .. }, is_set| {
        let station = &simulator.site.devices[device];
        let mut report = ValueReport::new(station.unit, false);
        for alarm in station.points.iter().filter(|point| point.quantity == Quantity::Spare) {
            report.add_value(alarm, is_set.into(), cause::SPONTANEOUS, Some(simulator.now));
        }
        simulator.send_to_started_links(device, &report.asdus);
    });
}
