//! Scenarios: attacks and benign events, each with an acting host and a target device.
//!
//! The [`catalogue`] lists them. The functions of the other modules start them, and schedule whatever follows.

mod benign;
mod benign_dnp3;
mod benign_iec104;
mod catalogue;
mod classes;
mod config;
mod dnp3;
mod evasion;
mod iec104;
mod label;
mod misuse;
mod modbus;
mod network;
mod operator;
mod process;
mod reconnect;

use std::time::Duration;

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

pub use self::catalogue::Scenario;
pub use self::classes::{AttackClass, ClassLabel, ClassSimulation};
pub use self::config::SimulationConfig;
pub use self::label::{LABELS_HEADER, ScenarioLabel, format_label_row};
use crate::curve::mix_seed;
use crate::simulator::{SimulatedHost, Simulator};
use crate::site::device::SimulatedDevice;
use crate::site::host::Host;
use crate::site::points::Quantity;
use crate::site::quirks::MeterQuirk;
use crate::site::{HMI, MASTER, STANDBY, Site, choose_random};
use crate::time::{DurationMicros, MILLISECOND, SECOND, TimestampMicros, to_microseconds};

/// A host that a scenario added closes its sessions this long before the scenario ends.
const DISCONNECT_LEAD_TIME: DurationMicros = 200 * MILLISECOND;

/// One row of the catalogue.
struct ScenarioDefinition {
    duration: Duration,
    actor: Actor,
    target: TargetKind,
    kinds: &'static [&'static str],
    /// Called at the start of the scenario.
    start: fn(&mut Simulator, Participants),
}

#[derive(Clone, Copy, PartialEq)]
enum Actor {
    Master,
    Standby,
    Hmi,
    /// A new host with its own DNP3 link address.
    UnknownHost,
    /// A new host that uses the master's link address.
    LinkAddressSpoofer,
    /// A new MAC address that uses the master's IP address and link address.
    IpAddressSpoofer,
    /// Another program on the master, with its own connections.
    MasterProcess,
}

/// The devices from which a scenario's target is chosen.
#[derive(Clone, Copy)]
enum TargetKind {
    /// A device with its own IP address on the local network.
    Local,
    /// A meter with its own IP address and a persistent connection.
    Meter,
    /// A meter that controls a breaker.
    FeederMeter,
    /// A meter behind a gateway or, if the site has none, as [`TargetKind::Meter`].
    Gateway,
    /// A meter with a voltage setpoint.
    RegulatorMeter,
    /// An outstation with a voltage setpoint.
    RegulatorOutstation,
    /// An outstation on the local network.
    Outstation,
    /// An outstation behind a cellular link.
    Cellular,
    /// A meter with a failing register.
    FailingMeter,
    /// A meter that is polled on a new connection each time.
    ReconnectingMeter,
    /// The meter with control loops and a voltage setpoint.
    AutomatedMeter,
    /// The outstation with control loops and a voltage setpoint.
    AutomatedOutstation,
    /// An IEC 104 station. No kind before this one includes a station.
    Station,
    /// A station whose breakers are selected before they are operated.
    SelectingStation,
    /// A station with a redundant connection.
    RedundantStation,
    /// The meter with this quirk. No other kind includes such a meter.
    Quirk(MeterQuirk),
}

impl TargetKind {
    fn matches(self, device: &SimulatedDevice) -> bool {
        let has_quantity = |quantity| device.points.iter().any(|point| point.quantity == quantity);
        let meter = device.as_meter();
        let station = device.as_station();
        let is_outstation = device.as_outstation().is_some();
        let is_behind_gateway = meter.is_some_and(|meter| meter.is_behind_gateway);
        let is_local = !is_behind_gateway && device.link_delay == 0;
        match self {
            Self::Quirk(quirk) => device.get_quirk() == Some(quirk),
            Self::Station => station.is_some(),
            Self::SelectingStation => station.is_some_and(|station| station.selects_breakers),
            Self::RedundantStation => station.is_some_and(|station| station.redundancy.is_some()),
            _ if device.get_quirk().is_some() || station.is_some() => false,
            Self::Local => is_local,
            Self::Meter => is_local && meter.is_some_and(|meter| !meter.uses_connection_per_poll),
            Self::FeederMeter => meter.is_some() && has_quantity(Quantity::BreakerControl),
            Self::Gateway => is_behind_gateway,
            Self::RegulatorMeter => meter.is_some() && has_quantity(Quantity::Setpoint),
            Self::RegulatorOutstation => is_outstation && has_quantity(Quantity::Setpoint),
            Self::Outstation => is_outstation && is_local,
            Self::AutomatedMeter => meter.is_some() && has_quantity(Quantity::Pump),
            Self::AutomatedOutstation => is_outstation && has_quantity(Quantity::Pump),
            Self::Cellular => is_outstation && !is_local,
            Self::FailingMeter => meter.is_some_and(|meter| meter.has_failing_register),
            Self::ReconnectingMeter => meter.is_some_and(|meter| meter.uses_connection_per_poll),
        }
    }

    /// Returns the indexes of the matching devices of `site`.
    fn find_candidates(self, site: &Site) -> Vec<usize> {
        let candidates: Vec<_> =
            (0..site.devices.len()).filter(|&device| self.matches(&site.devices[device])).collect();
        if candidates.is_empty() && matches!(self, Self::Gateway) {
            Self::Meter.find_candidates(site)
        } else {
            candidates
        }
    }
}

/// The actor, the target and the end time of one run of a scenario.
#[derive(Clone, Copy)]
struct Participants {
    /// An index into the simulator's hosts.
    actor: usize,
    /// The target's index in the site's devices.
    device: usize,
    /// The target's host.
    host: usize,
    /// The target's first circuit.
    circuit: usize,
    end: TimestampMicros,
}

impl Participants {
    /// Runs `callback` at every `interval`, from now until one second before the scenario ends.
    fn repeat_until_end(
        self,
        simulator: &mut Simulator,
        interval: DurationMicros,
        callback: impl FnMut(&mut Simulator, usize) + 'static,
    ) {
        let count = (self.end - SECOND - simulator.now) / interval + 1;
        simulator.schedule_repeated(count as usize, interval, callback);
    }
}

impl Scenario {
    pub fn is_attack(self) -> bool {
        !self.kinds().is_empty()
    }

    /// Returns the alert kinds that identify it correctly. There are none for a benign scenario.
    pub fn kinds(self) -> &'static [&'static str] {
        self.get_definition().kinds
    }

    pub fn duration(self) -> Duration {
        self.get_definition().duration
    }

    /// Returns true if only a site with [`SiteLayout::quirk_meters`](crate::SiteLayout::quirk_meters) supports it.
    pub fn needs_quirk_meters(self) -> bool {
        matches!(self.get_definition().target, TargetKind::Quirk(_))
    }

    /// Returns true if only a site with [`SiteLayout::automation`](crate::SiteLayout::automation) supports it.
    pub fn needs_automation(self) -> bool {
        matches!(self.get_definition().target, TargetKind::AutomatedMeter | TargetKind::AutomatedOutstation)
    }

    /// Returns true if only a site with [IEC 104 stations](crate::SiteLayout::iec104_station_count) supports it.
    pub fn needs_iec104_stations(self) -> bool {
        use TargetKind::{RedundantStation, SelectingStation, Station};
        matches!(self.get_definition().target, Station | SelectingStation | RedundantStation)
    }

    /// Returns true if the default layout supports it.
    pub fn is_default(self) -> bool {
        !self.needs_quirk_meters() && !self.needs_automation() && !self.needs_iec104_stations()
    }

    pub fn all() -> impl Iterator<Item = Self> {
        <Self as strum::IntoEnumIterator>::iter()
    }
}

impl Site {
    /// Returns true if the site has a device that `scenario` can target.
    pub fn supports(&self, scenario: Scenario) -> bool {
        !scenario.get_definition().target.find_candidates(self).is_empty()
    }
}

/// Chooses the participants of each supported scenario in `config` and schedules it. Returns the labels in time order.
pub(crate) fn schedule_scenarios(simulator: &mut Simulator, config: &SimulationConfig) -> Vec<ScenarioLabel> {
    let mut labels = Vec::new();
    for &(offset, scenario) in config.scenarios.iter().filter(|(offset, _)| *offset < config.duration) {
        let definition = scenario.get_definition();
        let candidates = definition.target.find_candidates(simulator.site);
        if candidates.is_empty() {
            continue;
        }
        let start = config.start + to_microseconds(offset);
        let end = start + to_microseconds(definition.duration);
        // A separate generator keeps the traffic before a scenario identical with and without it.
        let rng = &mut Pcg64Mcg::seed_from_u64(mix_seed(simulator.site.seed ^ config.seed, start + scenario as i64));
        let device = choose_random(rng, &candidates);
        let actor = get_or_add_actor_host(simulator, definition.actor, rng);
        let host = simulator.site.devices[device].host;
        let circuit = simulator.site.devices[device].circuits[0];
        let participants = Participants { actor, device, host, circuit, end };
        if scenario == Scenario::CounterRollover {
            simulator.plant.roll_over_at(circuit, start.midpoint(end));
        }
        simulator.schedule_at(start, move |simulator| {
            if matches!(definition.actor, Actor::UnknownHost | Actor::LinkAddressSpoofer) {
                simulator.resolve_address(actor, host);
            }
            simulator.schedule_after(MILLISECOND, move |simulator| (definition.start)(simulator, participants));
        });
        if actor >= simulator.site.hosts.len() {
            simulator.schedule_at(end - DISCONNECT_LEAD_TIME, move |simulator| simulator.close_all_sessions(actor));
        }
        labels.push(ScenarioLabel {
            start,
            end: end.min(config.end()),
            scenario,
            source: simulator.hosts[actor].identity.address,
            target: simulator.hosts[host].identity.address,
        });
    }
    labels.sort_by_key(|label| label.start);
    labels
}

/// Returns the index of the host of `actor`. An actor that is not part of the site gets a new host on each call.
fn get_or_add_actor_host(simulator: &mut Simulator, actor: Actor, rng: &mut Pcg64Mcg) -> usize {
    let site = simulator.site;
    let address = match actor {
        Actor::Master => return MASTER,
        Actor::Standby => return STANDBY,
        Actor::Hmi => return HMI,
        Actor::MasterProcess => {
            simulator.hosts.push(SimulatedHost::new(site.hosts[MASTER], site.master_link_address));
            return simulator.hosts.len() - 1;
        }
        Actor::UnknownHost | Actor::LinkAddressSpoofer => {
            site.get_unused_address(simulator.hosts.len() - site.hosts.len())
        }
        Actor::IpAddressSpoofer => site.master_address(),
    };
    let link_address = site.master_link_address + if actor == Actor::UnknownHost { 4 } else { 0 };
    simulator.hosts.push(SimulatedHost::new(Host::new(address, rng), link_address));
    simulator.hosts.len() - 1
}
