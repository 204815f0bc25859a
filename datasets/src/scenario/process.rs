//! Attacks on the plant and on its measurements. The operator restores the plant before each scenario ends.

use super::Participants;
use crate::encode::dnp3::{DIRECT_OPERATE, encode_breaker_commands};
use crate::plant::{PlantChange, Switching};
use crate::simulator::{CommandRoute, FalseDataInjection, FalseDataKind, Simulator};
use crate::site::MASTER;
use crate::site::points::Quantity;
use crate::time::{MILLISECOND, SECOND};

/// The actor starts `switching` through `device` with `function`, and the operator ends it with a normal command.
fn schedule_malicious_switching(
    simulator: &mut Simulator,
    participants: Participants,
    device: usize,
    function: Option<u8>,
    switching: Switching,
) {
    let restoring_device = match switching.change {
        PlantChange::BreakerOpen => simulator.site.find_outstation(switching.circuit).unwrap_or(device),
        _ => device,
    };
    let client = (participants.actor != MASTER).then_some(participants.actor);
    let attack_route = CommandRoute { client, device, function };
    simulator.plant.add_switching(switching, simulator.now);
    simulator.schedule_commands(switching, Some(attack_route), CommandRoute::from_master(restoring_device));
}

/// Returns a switching from half a second after now, or later on a slow link, until five seconds before the scenario
/// ends.
pub fn create_switching(
    simulator: &Simulator,
    participants: Participants,
    circuit: usize,
    change: PlantChange,
) -> Switching {
    let is_slow_link = simulator.site.devices[participants.device].link_delay > 0;
    let lead_time = if is_slow_link { CommandRoute::MAX_LEAD_TIME } else { SECOND / 2 };
    Switching { circuit, change, start: simulator.now + lead_time, end: participants.end - 5 * SECOND }
}

/// See [`CommandRoute::function`] for `function`.
pub fn trip_breaker(simulator: &mut Simulator, participants: Participants, function: Option<u8>) {
    let switching = create_switching(simulator, participants, participants.circuit, PlantChange::BreakerOpen);
    schedule_malicious_switching(simulator, participants, participants.device, function, switching);
}

/// Trips the breaker and an output that does not exist in one request, so that the response indicates an error.
pub fn trip_breaker_and_missing_output(simulator: &mut Simulator, participants: Participants) {
    const MISSING_INDEX: u16 = 200;
    let Participants { actor, device, circuit, .. } = participants;
    let Some(breaker) = simulator.site.devices[device].find_point(circuit, Quantity::BreakerControl) else { return };
    let objects = encode_breaker_commands(&[breaker.address, MISSING_INDEX], false, 100);
    let switching = create_switching(simulator, participants, circuit, PlantChange::BreakerOpen);
    simulator.plant.add_switching(switching, simulator.now);
    simulator.schedule_commands(switching, None, CommandRoute::from_master(device));
    simulator.schedule_at(switching.start - 150 * MILLISECOND, move |simulator| {
        simulator.send_dnp3_request(actor, device, DIRECT_OPERATE, &objects);
    });
}

/// Sets the voltage of the target's bus to `percent` of nominal. See [`CommandRoute::function`] for `function`.
pub fn set_voltage(simulator: &mut Simulator, participants: Participants, percent: f64, function: Option<u8>) {
    let site = simulator.site;
    let incomer = site.buses[site.circuits[participants.circuit].bus].incomer;
    let switching = create_switching(simulator, participants, incomer, PlantChange::Setpoint(percent));
    schedule_malicious_switching(simulator, participants, participants.device, function, switching);
}

/// Trips breakers six seconds apart through their outstations, starting with those of the target's bus.
pub fn trip_many_breakers(simulator: &mut Simulator, participants: Participants) {
    const MAX_BREAKER_COUNT: i64 = 12;
    let site = simulator.site;
    let feeders = site.buses[site.circuits[participants.circuit].bus..].iter().flat_map(|bus| bus.feeders.clone());
    let breakers = feeders.filter_map(|circuit| Some((circuit, site.find_outstation(circuit)?)));
    for (index, (circuit, device)) in (0..MAX_BREAKER_COUNT).zip(breakers) {
        let start = simulator.now + CommandRoute::MAX_LEAD_TIME + index * 6 * SECOND;
        let switching = Switching { circuit, change: PlantChange::BreakerOpen, start, end: start + 160 * SECOND };
        schedule_malicious_switching(simulator, participants, device, None, switching);
    }
}

pub fn toggle_breaker(simulator: &mut Simulator, participants: Participants) {
    simulator.schedule_repeated(6, 16 * SECOND, move |simulator, _| {
        let mut switching = create_switching(simulator, participants, participants.circuit, PlantChange::BreakerOpen);
        switching.end = simulator.now + 8 * SECOND;
        schedule_malicious_switching(simulator, participants, participants.device, None, switching);
    });
}

pub fn inject_false_data(simulator: &mut Simulator, participants: Participants, kind: FalseDataKind) {
    let Participants { device, circuit, end, .. } = participants;
    simulator.injections.retain(|injection| injection.interval.end > simulator.now);
    simulator.injections.push(FalseDataInjection { device, circuit, kind, interval: simulator.now..end });
}
