//! Formats a site's points as a CSV point list.

use std::fmt::Write;

use super::Site;
use super::device::SimulatedDevice;
use super::points::{PointTable, Quantity, QuantityInfo, SimulatedPoint};

impl Site {
    /// Returns the CSV that `--points` accepts.
    pub fn format_point_list(&self) -> String {
        let mut csv = String::from("device,unit,table,address,name,type,order,scale,units,min,max,writable,states\n");
        for device in &self.devices {
            for point in device.points.iter().filter(|point| point.quantity != Quantity::Spare) {
                writeln!(csv, "{}", self.format_point_row(device, point)).expect("writing to a string cannot fail");
            }
        }
        csv
    }

    fn format_point_row(&self, device: &SimulatedDevice, point: &SimulatedPoint) -> String {
        let SimulatedPoint { quantity, table, address, format, .. } = *point;
        let circuit = &self.circuits[device.circuits[point.circuit_slot]];
        let kilovolts = self.buses[circuit.bus].kilovolts;
        let kilowatts = circuit.mean_kilowatts;
        let has_generation = self.climate.is_some();
        let limits = match quantity {
            Quantity::ActivePower if has_generation => format!("{:.0},{:.0}", -3.0 * kilowatts, 3.0 * kilowatts),
            Quantity::PowerFactor if has_generation => "-1,1".into(),
            Quantity::Voltage => format!("{:.2},{:.2}", 0.9 * kilovolts, 1.1 * kilovolts),
            Quantity::Current => format!("0,{:.0}", 2.2 * kilowatts / kilovolts),
            Quantity::ActivePower => format!("0,{:.0}", 3.0 * kilowatts),
            Quantity::ReactivePower => format!("{:.0},{:.0}", -kilowatts, 2.0 * kilowatts),
            Quantity::PowerFactor => "0,1".into(),
            Quantity::Frequency => format!("{},{}", self.nominal_frequency - 0.5, self.nominal_frequency + 0.5),
            Quantity::Setpoint => "95,105".into(),
            Quantity::DemandLimit => "0,20000".into(),
            _ => ",".into(),
        };
        let QuantityInfo { name, units, .. } = quantity.get_info();
        let name_prefix = if table == PointTable::FrozenCounter { "frozen " } else { "" };
        let is_register = matches!(table, PointTable::HoldingRegister | PointTable::InputRegister);
        let byte_order = match (is_register && format.register_count() == 2, format.is_word_swapped()) {
            (true, true) => "CDAB",
            (true, false) => "ABCD",
            (false, _) => "",
        };
        let state_labels = if device.has_double_states(point) { "1=open;2=closed" } else { quantity.state_labels() };
        format!(
            "{},{},{table},{address},{} {name_prefix}{name},{format},{byte_order},{},{units},{limits},{},{state_labels}",
            self.hosts[device.host].address,
            device.unit,
            circuit.name,
            point.scale(),
            quantity.is_writable(),
        )
    }
}
