//! Generates DNP3 outstations and their point maps.

use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use super::device::{DeviceProtocol, SimulatedDevice};
use super::points::{ANALOG_QUANTITIES, PointTable, Quantity, SimulatedPoint, ValueFormat};
use super::{Bus, Site, SiteLayout, choose_random};
use crate::time::{DurationMicros, MILLISECOND, SECOND};

pub const DNP3_PORT: u16 = 20_000;
/// Enough spare analog inputs that the integrity response of a bus's first outstation spans several link frames.
const FIRST_OUTSTATION_SPARE_ANALOGS: usize = 48;
const MIN_CELLULAR_POLL_INTERVAL: DurationMicros = 5 * SECOND;

#[derive(Clone, Debug)]
pub struct Outstation {
    pub has_timed_analog_events: bool,
    /// True if its clock is set by the LAN procedure, and false if by a plain write.
    pub uses_lan_time_sync: bool,
    /// Multiplies the default deadbands.
    pub deadband_factor: f64,
}

/// A value in a point map, before it has an index.
#[derive(Clone, Copy)]
struct MapEntry {
    circuit_slot: usize,
    quantity: Quantity,
}

/// Returns the points of an outstation whose first `feeder_count` circuits are feeders. If `has_setpoint` is true, the
/// next circuit is the incomer.
fn generate_points(rng: &mut Pcg64Mcg, feeder_count: usize, has_setpoint: bool) -> Vec<SimulatedPoint> {
    let float_format = ValueFormat::Float32 { is_word_swapped: false };
    let analog_format = choose_random(rng, &[ValueFormat::Int16, ValueFormat::Int32, float_format]);
    let counter_format = ValueFormat::Uint32 { is_word_swapped: false };
    let spare_analog_count = if has_setpoint { FIRST_OUTSTATION_SPARE_ANALOGS } else { rng.random_range(0..8) };
    let spare_binary_count: usize = rng.random_range(16..40);

    let repeat_for_feeders = |quantities: &[Quantity]| -> Vec<MapEntry> {
        let list_entries = |circuit_slot| quantities.iter().map(move |&quantity| MapEntry { circuit_slot, quantity });
        (0..feeder_count).flat_map(list_entries).collect()
    };
    let spare = MapEntry { circuit_slot: 0, quantity: Quantity::Spare };
    let frequency = MapEntry { circuit_slot: 0, quantity: Quantity::Frequency };
    let setpoint = MapEntry { circuit_slot: feeder_count, quantity: Quantity::Setpoint };
    let binary_inputs = [repeat_for_feeders(&[Quantity::BreakerPosition]), vec![spare; spare_binary_count]].concat();
    let analog_inputs =
        [repeat_for_feeders(&ANALOG_QUANTITIES), vec![frequency], vec![spare; spare_analog_count]].concat();

    let mut points = Vec::new();
    let mut add_table = |table, format, entries: Vec<MapEntry>| {
        for (address, MapEntry { circuit_slot, quantity }) in (0..).zip(entries) {
            points.push(SimulatedPoint { circuit_slot, quantity, table, address, format });
        }
    };
    add_table(PointTable::BinaryInput, ValueFormat::Bit, binary_inputs);
    add_table(PointTable::BinaryOutput, ValueFormat::Bit, repeat_for_feeders(&[Quantity::BreakerControl]));
    add_table(PointTable::Counter, counter_format, repeat_for_feeders(&[Quantity::Energy]));
    add_table(PointTable::FrozenCounter, counter_format, repeat_for_feeders(&[Quantity::Energy]));
    add_table(PointTable::AnalogInput, analog_format, analog_inputs);
    add_table(PointTable::AnalogOutput, ValueFormat::Int16, Vec::from_iter(has_setpoint.then_some(setpoint)));
    points
}

impl SimulatedDevice {
    /// Returns an outstation that monitors and controls `feeders`, and the voltage setpoint of `incomer` if given.
    fn generate_outstation(
        rng: &mut Pcg64Mcg,
        host: usize,
        link_address: u16,
        feeders: Vec<usize>,
        incomer: Option<usize>,
    ) -> Self {
        let points = generate_points(rng, feeders.len(), incomer.is_some());
        let outstation = Outstation {
            has_timed_analog_events: rng.random(),
            uses_lan_time_sync: rng.random(),
            deadband_factor: rng.random_range(0.6..1.6),
        };
        let circuits = feeders.into_iter().chain(incomer).collect();
        Self::new(rng, host, link_address, circuits, points, DeviceProtocol::Dnp3(outstation))
    }
}

impl Site {
    /// Adds the outstations of one bus, and assigns its feeders to them round-robin. The first also controls the tap
    /// changer, and the last may be behind a cellular link.
    pub(super) fn add_outstations(&mut self, rng: &mut Pcg64Mcg, bus: &Bus, layout: SiteLayout) {
        for index in 0..layout.outstation_count {
            let host = self.add_host(rng);
            let link_address = 10 + 2 * host as u16 + (self.seed % 200) as u16;
            let feeders = bus.feeders.clone().skip(index).step_by(layout.outstation_count).collect();
            let incomer = (index == 0).then_some(bus.incomer);
            let mut device = SimulatedDevice::generate_outstation(rng, host, link_address, feeders, incomer);
            if layout.cellular_link && index > 0 && index + 1 == layout.outstation_count {
                device.link_delay = rng.random_range(120..300) * MILLISECOND;
                device.poll_interval = device.poll_interval.max(MIN_CELLULAR_POLL_INTERVAL);
            }
            self.add_device(device);
        }
    }

    /// Returns the index of the outstation or IEC 104 station that reports `circuit`, if there is one.
    pub(crate) fn find_outstation(&self, circuit: usize) -> Option<usize> {
        self.circuits[circuit].controllers.last().copied().filter(|&device| self.devices[device].as_meter().is_none())
    }
}
