//! Generates IEC 104 stations and their point maps.

use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use super::device::{DeviceProtocol, SimulatedDevice};
use super::points::{ANALOG_QUANTITIES, PointTable, Quantity, SimulatedPoint, ValueFormat};
use super::{DEVICES_PER_BUS, MIN_FEEDERS_PER_BUS, Site, SiteLayout, choose_random};
use crate::time::{DurationMicros, MILLISECOND, MINUTE, SECOND};

pub const IEC104_PORT: u16 = 2404;

/// The owner of a station's redundant connection, which carries only test frames until a switchover.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Redundancy {
    Standby,
    /// The master has a second connection from the same address.
    Master,
}

#[derive(Clone, Debug)]
pub struct Station {
    pub redundancy: Option<Redundancy>,
    /// The parameter w: a receiver acknowledges after this many I frames.
    pub acknowledgement_window: u16,
    /// It sends the I frames that are ready in one TCP segment.
    pub coalesces_frames: bool,
    /// It sends values with consecutive addresses as a sequence.
    pub uses_sequences: bool,
    pub has_timed_analog_values: bool,
    /// Multiplies the default deadbands.
    pub deadband_factor: f64,
    /// The interval at which it sends its voltages and frequency. `None` if they are spontaneous too.
    pub cycle_time: Option<DurationMicros>,
    pub interrogation_interval: DurationMicros,
    /// The master sends interrogations and clock synchronisations to the global address.
    pub uses_global_address: bool,
    /// Its breakers have double commands and double points, and otherwise single ones.
    pub uses_double_commands: bool,
    pub has_timed_commands: bool,
    pub selects_breakers: bool,
    pub selects_setpoints: bool,
    /// Each capture starts in the middle of its connections.
    pub is_connected_at_start: bool,
}

impl Station {
    /// Returns station number `index` of a site. Of three consecutive ones, each has another kind of redundancy.
    fn generate(rng: &mut Pcg64Mcg, index: usize) -> Self {
        Self {
            redundancy: [Some(Redundancy::Standby), Some(Redundancy::Master), None][index % 3],
            acknowledgement_window: choose_random(rng, &[1, 4, 8, 8]),
            coalesces_frames: rng.random(),
            uses_sequences: rng.random(),
            has_timed_analog_values: rng.random(),
            deadband_factor: rng.random_range(0.6..1.6),
            cycle_time: choose_random(rng, &[None, Some(10 * SECOND), Some(30 * SECOND)]),
            interrogation_interval: choose_random(rng, &[15, 30, 60]) * MINUTE,
            uses_global_address: rng.random_ratio(1, 4),
            uses_double_commands: rng.random_ratio(2, 3),
            has_timed_commands: rng.random(),
            selects_breakers: index == 0 || rng.random_ratio(2, 3),
            selects_setpoints: rng.random_ratio(1, 3),
            is_connected_at_start: rng.random(),
        }
    }

    /// Returns the points of a station whose first `feeder_count` circuits are feeders. If `has_setpoint` is true, the
    /// next circuit is the incomer. Each table has its own block of information object addresses.
    fn generate_points(&self, rng: &mut Pcg64Mcg, feeder_count: usize, has_setpoint: bool) -> Vec<SimulatedPoint> {
        let analog_format = choose_random(rng, &[ValueFormat::Int16, ValueFormat::Float32 { is_word_swapped: false }]);
        let alarm_count: usize = rng.random_range(8..40);
        let block_size: u16 = choose_random(rng, &[100, 1000, 4096]);
        let position_table =
            if self.uses_double_commands { PointTable::DoubleBitInput } else { PointTable::BinaryInput };

        let mut points: Vec<SimulatedPoint> = Vec::new();
        let mut add_point = |table, format, circuit_slot, quantity| {
            let address = match points.last() {
                Some(last) if last.table == table => last.address + 1,
                last => (last.map_or(0, |last| last.address / block_size) + 1) * block_size + 1,
            };
            points.push(SimulatedPoint { circuit_slot, quantity, table, address, format });
        };
        for slot in 0..feeder_count {
            add_point(position_table, ValueFormat::Bit, slot, Quantity::BreakerPosition);
        }
        for _ in 0..alarm_count {
            add_point(PointTable::BinaryInput, ValueFormat::Bit, 0, Quantity::Spare);
        }
        for slot in 0..feeder_count {
            for quantity in ANALOG_QUANTITIES {
                add_point(PointTable::AnalogInput, analog_format, slot, quantity);
            }
        }
        add_point(PointTable::AnalogInput, analog_format, 0, Quantity::Frequency);
        for slot in 0..feeder_count {
            add_point(PointTable::Counter, ValueFormat::Int32, slot, Quantity::Energy);
        }
        for slot in 0..feeder_count {
            add_point(PointTable::BinaryOutput, ValueFormat::Bit, slot, Quantity::BreakerControl);
        }
        if has_setpoint {
            add_point(PointTable::AnalogOutput, analog_format, feeder_count, Quantity::Setpoint);
        }
        points
    }
}

impl Site {
    /// Adds the stations of `layout` on buses of their own. The first station of a bus also controls the tap changer,
    /// and the third is behind a cellular link.
    pub(super) fn add_stations(&mut self, rng: &mut Pcg64Mcg, layout: SiteLayout) {
        for first_index in (0..layout.iec104_station_count).step_by(DEVICES_PER_BUS) {
            let station_count = DEVICES_PER_BUS.min(layout.iec104_station_count - first_index);
            let bus = self.add_bus(rng, MIN_FEEDERS_PER_BUS.max(2 * station_count));
            for index in 0..station_count {
                let host = self.add_host(rng);
                let common_address = 1 + (first_index + index) as u16 + (self.seed % 500) as u16;
                let mut circuits = Vec::from_iter(bus.feeders.clone().skip(index).step_by(station_count));
                let station = Station::generate(rng, first_index + index);
                let points = station.generate_points(rng, circuits.len(), index == 0);
                circuits.extend((index == 0).then_some(bus.incomer));
                let protocol = DeviceProtocol::Iec104(station);
                let mut device = SimulatedDevice::new(rng, host, common_address, circuits, points, protocol);
                // A station is not polled. This is the interval at which it scans its inputs.
                device.poll_interval = choose_random(rng, &[1, 2, 2, 4]) * SECOND;
                if layout.cellular_link && index == 2 {
                    device.link_delay = rng.random_range(120..300) * MILLISECOND;
                }
                self.add_device(device);
            }
        }
    }
}
