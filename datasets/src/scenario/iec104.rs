//! IEC 104 attacks.

use rand::RngExt;

use super::Participants;
use super::benign_iec104::restart_station;
use crate::encode::iec104::*;
use crate::encode::tcp::{ACK, RST, Side, TURNAROUND};
use crate::simulator::{Iec104Link, Simulator};
use crate::site::choose_random;
use crate::site::points::{PointTable, Quantity, SimulatedPoint};
use crate::time::{DurationMicros, HOUR, MILLISECOND, SECOND};

fn get_common_address(simulator: &Simulator, participants: Participants) -> u16 {
    simulator.site.devices[participants.device].unit
}

/// Returns the target's point for `quantity` of its first circuit, which every station has.
fn get_point(simulator: &Simulator, participants: Participants, quantity: Quantity) -> SimulatedPoint {
    let point = simulator.site.devices[participants.device].find_point(participants.circuit, quantity);
    *point.expect("every station measures and controls its first circuit")
}

fn send_request(simulator: &mut Simulator, participants: Participants, request: &Asdu) {
    simulator.send_iec104_request(participants.actor, participants.device, request);
}

fn find_master_link(simulator: &mut Simulator, device: usize) -> Option<Iec104Link> {
    simulator.find_started_link(simulator.get_controlling_host(device), device)
}

pub fn interrogate_station(simulator: &mut Simulator, participants: Participants) {
    let known_address = get_common_address(simulator, participants);
    let common_address = choose_random(&mut simulator.rng, &[known_address, GLOBAL_ADDRESS]);
    send_request(simulator, participants, &encode_interrogation(common_address));
}

/// Sends no ASDU, and receives the spontaneous values.
pub fn start_data_transfer(simulator: &mut Simulator, participants: Participants) {
    simulator.start_data_transfer(participants.actor, participants.device);
}

/// Reads consecutive addresses, from shortly before the analog inputs.
pub fn scan_object_addresses(simulator: &mut Simulator, participants: Participants) {
    let first_address =
        get_point(simulator, participants, Quantity::Voltage).address - simulator.rng.random_range(0..60);
    let common_address = get_common_address(simulator, participants);
    let interval = simulator.rng.random_range(200..900) * MILLISECOND;
    participants.repeat_until_end(simulator, interval, move |simulator, iteration| {
        let request = Asdu::new(type_id::READ, cause::REQUEST, common_address, first_address + iteration as u16, &[]);
        send_request(simulator, participants, &request);
    });
}

pub fn scan_common_addresses(simulator: &mut Simulator, participants: Participants) {
    let interval = simulator.rng.random_range(200..900) * MILLISECOND;
    participants.repeat_until_end(simulator, interval, move |simulator, iteration| {
        send_request(simulator, participants, &encode_interrogation(1 + iteration as u16));
    });
}

/// The receiver of a frame that is out of sequence closes the connection, and the master then opens another.
fn schedule_disconnect(simulator: &mut Simulator, participants: Participants) {
    simulator.schedule_after(SECOND, move |simulator| {
        simulator.close_sessions(simulator.get_controlling_host(participants.device), participants.host);
    });
}

/// Inserts a counter interrogation into the master's stream, so that the master's next frame repeats its number.
pub fn inject_request(simulator: &mut Simulator, participants: Participants) {
    let device = participants.device;
    simulator.interrogate_counters(device);
    simulator.schedule_after(simulator.site.devices[device].poll_interval, move |simulator| {
        let Some(link) = find_master_link(simulator, device) else { return };
        simulator.get_link_state(link).shift_sequence(Side::Client, -1);
        simulator.interrogate_station(device);
        schedule_disconnect(simulator, participants);
    });
}

/// Inserts values into the station's stream, with a guessed sequence number.
pub fn inject_values(simulator: &mut Simulator, participants: Participants) {
    let Some(link) = find_master_link(simulator, participants.device) else { return };
    let is_analog = |point: &SimulatedPoint| point.table == PointTable::AnalogInput;
    let asdus = simulator.encode_values(participants.device, cause::SPONTANEOUS, is_analog);
    let offset = simulator.rng.random_range(2..2000);
    let state = *simulator.get_link_state(link);
    simulator.get_link_state(link).shift_sequence(Side::Server, offset);
    simulator.send_asdus(link, Side::Server, &asdus);
    *simulator.get_link_state(link) = state;
    schedule_disconnect(simulator, participants);
}

/// Repeats a frame of the master with its original sequence numbers, after two others.
pub fn replay_request(simulator: &mut Simulator, participants: Participants) {
    let device = participants.device;
    let Some(link) = find_master_link(simulator, device) else { return };
    let request = encode_interrogation(get_common_address(simulator, participants));
    let frame = simulator.get_link_state(link).encode_next_frame(Side::Client, &request);
    simulator.send_master_asdu(device, &request);
    simulator.interrogate_counters(device);
    simulator.set_station_clock(device, simulator.now);
    let delay = simulator.rng.random_range(2..20) * SECOND;
    simulator.schedule_after(delay, move |simulator| {
        let Some(link) = find_master_link(simulator, device) else { return };
        simulator.send_frames(link, Side::Client, &frame);
        schedule_disconnect(simulator, participants);
    });
}

/// The connection stays open, and carries only test frames until `duration` has passed.
pub(super) fn stop_data_transfer_for(simulator: &mut Simulator, device: usize, duration: DurationMicros) {
    let Some(link) = find_master_link(simulator, device) else { return };
    simulator.send_link_function(link, LinkFunction::StopDataTransfer);
    simulator.device_states[device].station.suspended_until = simulator.now + duration;
}

pub fn stop_data_transfer(simulator: &mut Simulator, participants: Participants) {
    stop_data_transfer_for(simulator, participants.device, participants.end - simulator.now - 10 * SECOND);
}

pub fn reset_process(simulator: &mut Simulator, participants: Participants) {
    const GENERAL_RESET: u8 = 1;
    let common_address = get_common_address(simulator, participants);
    let request = Asdu::new(type_id::RESET_PROCESS, cause::ACTIVATION, common_address, 0, &[GENERAL_RESET]);
    send_request(simulator, participants, &request);
    simulator.schedule_after(SECOND, move |simulator| restart_station(simulator, participants));
}

/// Sets the clock between 16 hours and a year ahead or behind.
pub fn set_clock(simulator: &mut Simulator, participants: Participants) {
    let offset = simulator.rng.random_range(16..24 * 365) * HOUR * choose_random(&mut simulator.rng, &[-1, 1]);
    simulator.set_station_clock(participants.device, simulator.now + offset);
}

/// Sets a threshold that no change of a current exceeds.
pub fn raise_threshold(simulator: &mut Simulator, participants: Participants) {
    const THRESHOLD_QUALIFIER: u8 = 1;
    let address = get_point(simulator, participants, Quantity::Current).address;
    let elements = [&1e6_f32.to_le_bytes()[..], &[THRESHOLD_QUALIFIER]].concat();
    let common_address = get_common_address(simulator, participants);
    let request = Asdu::new(type_id::FLOAT_PARAMETER, cause::ACTIVATION, common_address, address, &elements);
    send_request(simulator, participants, &request);
}

/// The station serves one controlling station at a time. It resets the master's connection, or only stops sending on
/// it, until the actor leaves.
pub fn displace_master(simulator: &mut Simulator, participants: Participants) {
    let Participants { device, host, end, .. } = participants;
    let master = simulator.get_controlling_host(device);
    start_data_transfer(simulator, participants);
    simulator.device_states[device].station.suspended_until = end;
    if simulator.rng.random() {
        for mut tcp in simulator.remove_connections(master, host) {
            tcp.send_flags(&mut simulator.tap, Side::Server, 100 * TURNAROUND, RST | ACK);
        }
    } else if let Some(link) = simulator.find_started_link(master, device) {
        simulator.get_link_state(link).is_started = false;
    }
    interrogate_station(simulator, participants);
}

/// Selects and executes "on" at consecutive addresses, as the range mode of Industroyer does. The range includes the
/// station's breakers, which are closed already.
pub fn walk_addresses(simulator: &mut Simulator, participants: Participants) {
    let breaker = get_point(simulator, participants, Quantity::BreakerControl);
    let command = simulator.build_station_command(participants.device, &breaker, 1.0);
    let first_address = breaker.address - simulator.rng.random_range(0..12);
    let interval = simulator.rng.random_range(500..3000) * MILLISECOND;
    participants.repeat_until_end(simulator, interval, move |simulator, iteration| {
        let command = Command { address: first_address + iteration as u16, ..command };
        let time = simulator.get_command_time(participants.device);
        send_request(simulator, participants, &command.encode(true, time));
        send_request(simulator, participants, &command.encode(false, time));
    });
}
