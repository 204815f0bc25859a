//! The properties that devices of every protocol have: address, timing, circuits and points.

use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use super::choose_random;
use super::meter::Meter;
use super::outstation::{DNP3_PORT, Outstation};
use super::points::{PointTable, Quantity, SimulatedPoint, ValueFormat};
use super::station::{IEC104_PORT, Station};
use crate::time::{DurationMicros, HOUR, SECOND};

#[derive(Clone, Debug)]
pub struct SimulatedDevice {
    /// An index into the site's hosts.
    pub host: usize,
    /// The protocol's device address, such as a Modbus unit id or a DNP3 link address.
    pub unit: u16,
    pub poll_interval: DurationMicros,
    /// The offset of its polls within each poll interval, and of its hourly tasks within each hour.
    pub phase: DurationMicros,
    /// Its minimum processing time for a request.
    pub latency: DurationMicros,
    /// The minimum delay that its link adds to a round trip. Zero on the local network.
    pub link_delay: DurationMicros,
    /// Indexes into the site's circuits.
    pub circuits: Vec<usize>,
    /// The points of one table are adjacent and in address order.
    pub points: Vec<SimulatedPoint>,
    pub protocol: DeviceProtocol,
}

#[derive(Clone, Debug)]
pub enum DeviceProtocol {
    Modbus(Meter),
    Dnp3(Outstation),
    Iec104(Station),
}

impl SimulatedDevice {
    /// Returns a device on the local network, with random timing.
    pub(super) fn new(
        rng: &mut Pcg64Mcg,
        host: usize,
        unit: u16,
        circuits: Vec<usize>,
        points: Vec<SimulatedPoint>,
        protocol: DeviceProtocol,
    ) -> Self {
        Self {
            host,
            unit,
            poll_interval: choose_random(rng, &[1, 2, 2, 3, 4, 5, 5, 10]) * SECOND,
            phase: rng.random_range(0..HOUR),
            latency: rng.random_range(1500..9000),
            link_delay: 0,
            circuits,
            points,
            protocol,
        }
    }

    /// Returns the TCP port on which it listens.
    pub fn port(&self) -> u16 {
        match &self.protocol {
            DeviceProtocol::Modbus(meter) => meter.port(),
            DeviceProtocol::Dnp3(_) => DNP3_PORT,
            DeviceProtocol::Iec104(_) => IEC104_PORT,
        }
    }

    pub fn as_meter(&self) -> Option<&Meter> {
        if let DeviceProtocol::Modbus(meter) = &self.protocol { Some(meter) } else { None }
    }

    pub fn as_outstation(&self) -> Option<&Outstation> {
        if let DeviceProtocol::Dnp3(outstation) = &self.protocol { Some(outstation) } else { None }
    }

    pub fn as_station(&self) -> Option<&Station> {
        if let DeviceProtocol::Iec104(station) = &self.protocol { Some(station) } else { None }
    }

    /// Returns true if `point` is a double point or a double command, whose states are 1 for off and 2 for on.
    pub fn has_double_states(&self, point: &SimulatedPoint) -> bool {
        matches!(point.quantity, Quantity::BreakerPosition | Quantity::BreakerControl)
            && self.as_station().is_some_and(|station| station.uses_double_commands)
    }

    /// Adds a point of its first circuit at the end of `table`, which must not be empty.
    pub(super) fn append_point(&mut self, table: PointTable, quantity: Quantity, format: ValueFormat) {
        let Some(last_index) = self.points.iter().rposition(|point| point.table == table) else { return };
        let mut address = self.points[last_index].address + 1;
        if let DeviceProtocol::Modbus(meter) = &mut self.protocol
            && let Some(block) = meter.blocks.iter_mut().find(|block| block.table == table)
        {
            address = block.addresses.end;
            block.addresses.end += format.register_count();
        }
        self.points.insert(last_index + 1, SimulatedPoint { circuit_slot: 0, quantity, table, address, format });
    }

    /// Returns its first point for `quantity` of the site's circuit at index `circuit`.
    pub fn find_point(&self, circuit: usize, quantity: Quantity) -> Option<&SimulatedPoint> {
        self.points.iter().find(|point| point.quantity == quantity && self.circuits[point.circuit_slot] == circuit)
    }
}
