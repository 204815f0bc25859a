//! Benign events that resemble attacks. None of them may raise a paging alert.

use super::Participants;
use super::process::create_switching;
use crate::encode::dnp3::{NEED_TIME, encode_binary_event};
use crate::plant::PlantChange;
use crate::simulator::{CommandRoute, Simulator, Startup};
use crate::site::points::{PointTable, Quantity};
use crate::site::{MASTER, STANDBY};
use crate::time::{MILLISECOND, SECOND};

pub fn fail_over(simulator: &mut Simulator, participants: Participants) {
    switch_master(simulator, STANDBY);
    simulator.schedule_at(participants.end - 15 * SECOND, |simulator| switch_master(simulator, MASTER));
}

/// Closes the active master's sessions, and makes the host `new_master` active.
fn switch_master(simulator: &mut Simulator, new_master: usize) {
    for (index, device) in simulator.site.devices.iter().enumerate() {
        simulator.close_sessions(simulator.active_master, device.host);
        if device.as_outstation().is_some() {
            simulator.schedule_startup_poll(index);
        }
    }
    simulator.active_master = new_master;
}

pub fn reboot_outstation(simulator: &mut Simulator, participants: Participants) {
    simulator.reboot_outstation(participants.device, 40 * SECOND, Startup::Basic);
}

pub fn request_time_sync(simulator: &mut Simulator, participants: Participants) {
    simulator.device_states[participants.device].indications |= NEED_TIME;
    simulator.poll_device(participants.device, 0);
    simulator.synchronise_time(participants.device);
}

pub fn poll_integrity(simulator: &mut Simulator, participants: Participants) {
    simulator.poll_integrity(participants.device);
}

pub fn freeze_counters(simulator: &mut Simulator, participants: Participants) {
    simulator.freeze_counters(participants.device);
}

/// Starts the counter rollover, whose offset is applied when it is scheduled, before the simulation runs.
pub fn do_nothing(_: &mut Simulator, _: Participants) {}

/// Opens a breaker without a command. The relay's alarm contacts then toggle four times, and `report_contacts` is called
/// with each new state.
pub fn simulate_fault(
    simulator: &mut Simulator,
    participants: Participants,
    report_contacts: fn(&mut Simulator, Participants, bool),
) {
    let outage = create_switching(simulator, participants, participants.circuit, PlantChange::BreakerOpen);
    simulator.plant.add_switching(outage, simulator.now);
    simulator.schedule_commands(outage, None, CommandRoute::from_master(participants.device));
    simulator.schedule_at(outage.start + 20 * MILLISECOND, move |simulator| {
        simulator.schedule_repeated(4, 300 * MILLISECOND, move |simulator, iteration| {
            report_contacts(simulator, participants, iteration.is_multiple_of(2));
        });
    });
}

/// The alarm contacts are the spare binary inputs.
pub fn trip_on_fault(simulator: &mut Simulator, participants: Participants) {
    simulate_fault(simulator, participants, |simulator, Participants { device, .. }, is_set| {
        let points = simulator.site.devices[device].points.iter();
        let alarms = points.filter(|point| point.table == PointTable::BinaryInput && point.quantity == Quantity::Spare);
        let events: Vec<u8> =
            alarms.flat_map(|point| encode_binary_event(point.address, is_set, simulator.now)).collect();
        simulator.send_unsolicited(device, &events);
    });
}

pub fn switch_feeder(simulator: &mut Simulator, participants: Participants) {
    let outage = create_switching(simulator, participants, participants.circuit, PlantChange::BreakerOpen);
    simulator.plant.add_switching(outage, simulator.now);
    simulator.schedule_operator_commands(outage);
}

pub fn retry_failing_register(simulator: &mut Simulator, participants: Participants) {
    participants.repeat_until_end(simulator, 10 * SECOND, move |simulator, _| {
        simulator.read_failing_register(participants.device)
    });
}

pub fn send_extra_polls(simulator: &mut Simulator, participants: Participants) {
    participants.repeat_until_end(simulator, 15 * SECOND, move |simulator, iteration| {
        simulator.poll_device(participants.device, iteration);
    });
}

/// Doubles the delay of the target's link.
pub fn increase_link_delay(simulator: &mut Simulator, participants: Participants) {
    let Participants { device, host, end, .. } = participants;
    simulator.hosts[host].extra_delay = simulator.site.devices[device].link_delay;
    simulator.schedule_at(end, move |simulator| simulator.hosts[host].extra_delay = 0);
}

pub fn duplicate_frames(simulator: &mut Simulator, participants: Participants) {
    simulator.tap.duplication = simulator.now..participants.end;
}

pub fn swing_load(simulator: &mut Simulator, participants: Participants) {
    let swing = create_switching(simulator, participants, participants.circuit, PlantChange::LoadSwing);
    simulator.plant.add_switching(swing, simulator.now);
}

pub fn send_quirk_traffic(simulator: &mut Simulator, participants: Participants) {
    simulator.send_quirk_traffic(participants.device);
}

pub fn fail_over_router(simulator: &mut Simulator, participants: Participants) {
    let Some(pair) = simulator.site.router_pair else { return };
    simulator.activate_router(pair, pair.backup);
    simulator.schedule_at(participants.end - SECOND, move |simulator| simulator.activate_router(pair, pair.primary));
}

/// The actor suspends its queries for longer than a sensor tracks an idle UDP flow, so that the response to the lost
/// request is the first packet of a new flow.
pub fn lose_ntp_request(simulator: &mut Simulator, participants: Participants) {
    let Participants { actor, end, .. } = participants;
    simulator.hosts[actor].ntp_suspended_until = end;
    simulator.schedule_at(end - SECOND, move |simulator| {
        simulator.tap.drops_next_frame = true;
        simulator.query_ntp(actor);
    });
}

/// Delays the actor's frames on their way to the sensor, so that responses precede their requests.
pub fn delay_mirror_direction(simulator: &mut Simulator, participants: Participants) {
    simulator.tap.lagging_source = Some(simulator.hosts[participants.actor].identity.mac);
    simulator.schedule_at(participants.end - SECOND, |simulator| simulator.tap.lagging_source = None);
}
