//! Points: the quantity that each reports, and its encoding.

use strum::Display;

/// It is displayed as in the `table` column of a point list.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
#[strum(serialize_all = "snake_case")]
pub enum PointTable {
    Coil,
    DiscreteInput,
    HoldingRegister,
    InputRegister,
    BinaryInput,
    DoubleBitInput,
    BinaryOutput,
    Counter,
    FrozenCounter,
    AnalogInput,
    AnalogOutput,
}

/// It is displayed as in the `type` column of a point list. `is_word_swapped` puts the low word first (CDAB).
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
#[strum(serialize_all = "lowercase")]
pub enum ValueFormat {
    Bit,
    Int16,
    Uint16,
    Int32,
    Uint32 { is_word_swapped: bool },
    Float32 { is_word_swapped: bool },
}

impl ValueFormat {
    /// Returns the number of Modbus addresses that a value occupies.
    pub fn register_count(self) -> u16 {
        if matches!(self, Self::Bit | Self::Int16 | Self::Uint16) { 1 } else { 2 }
    }

    pub fn is_word_swapped(self) -> bool {
        matches!(self, Self::Uint32 { is_word_swapped: true } | Self::Float32 { is_word_swapped: true })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantity {
    Voltage,
    Current,
    ActivePower,
    ReactivePower,
    PowerFactor,
    Frequency,
    Energy,
    BreakerPosition,
    BreakerControl,
    Capacitor,
    CapacitorStatus,
    Pump,
    PumpStatus,
    SumpLevel,
    Setpoint,
    AlarmReset,
    Remote,
    DemandPeriod,
    DemandLimit,
    TransformerRatio,
    Firmware,
    /// An unconnected input, which the point list omits.
    Spare,
}

/// The analog quantities that every device measures on each of its feeders.
pub const ANALOG_QUANTITIES: [Quantity; 5] =
    [Quantity::Voltage, Quantity::Current, Quantity::ActivePower, Quantity::ReactivePower, Quantity::PowerFactor];

/// The value of every meter's demand period, a setting that does not affect the plant.
pub const DEMAND_PERIOD_MINUTES: u16 = 15;
/// The value of a meter's demand limit, which does not affect the plant either.
pub const DEMAND_LIMIT_KILOWATTS: f32 = 11_000.0;

pub struct QuantityInfo {
    pub name: &'static str,
    pub units: &'static str,
    /// The value of one count in `units`, when the quantity is sent as an integer.
    pub integer_scale: f64,
}

impl Quantity {
    pub fn get_info(self) -> QuantityInfo {
        let create_info = |name, units, integer_scale| QuantityInfo { name, units, integer_scale };
        match self {
            Self::Voltage => create_info("voltage", "kV", 0.001),
            Self::Current => create_info("current", "A", 0.1),
            Self::ActivePower => create_info("active power", "kW", 1.0),
            Self::ReactivePower => create_info("reactive power", "kvar", 1.0),
            Self::PowerFactor => create_info("power factor", "", 0.001),
            Self::Frequency => create_info("frequency", "Hz", 0.01),
            Self::Energy => create_info("energy", "kWh", 0.001),
            Self::BreakerPosition => create_info("breaker position", "", 1.0),
            Self::BreakerControl => create_info("breaker", "", 1.0),
            Self::Capacitor => create_info("capacitor bank", "", 1.0),
            Self::CapacitorStatus => create_info("capacitor bank status", "", 1.0),
            Self::Pump => create_info("sump pump", "", 1.0),
            Self::PumpStatus => create_info("sump pump status", "", 1.0),
            Self::SumpLevel => create_info("sump level", "%", 0.1),
            Self::Setpoint => create_info("voltage setpoint", "%", 0.1),
            Self::AlarmReset => create_info("alarm reset", "", 1.0),
            Self::Remote => create_info("control mode", "", 1.0),
            Self::DemandPeriod => create_info("demand period", "min", 1.0),
            Self::DemandLimit => create_info("demand limit", "kW", 1.0),
            Self::TransformerRatio => create_info("CT ratio", "", 1.0),
            Self::Firmware => create_info("meter firmware", "", 1.0),
            Self::Spare => create_info("spare", "", 1.0),
        }
    }

    /// Returns the text of the point list's `states` column.
    pub(super) fn state_labels(self) -> &'static str {
        match self {
            Self::BreakerPosition | Self::BreakerControl => "0=open;1=closed",
            Self::Capacitor | Self::CapacitorStatus | Self::Pump | Self::PumpStatus => "0=off;1=on",
            Self::Remote => "0=local;1=remote",
            _ => "",
        }
    }

    pub fn is_writable(self) -> bool {
        matches!(
            self,
            Self::BreakerControl
                | Self::Capacitor
                | Self::Pump
                | Self::Setpoint
                | Self::AlarmReset
                | Self::DemandPeriod
                | Self::DemandLimit
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SimulatedPoint {
    /// An index into its device's circuits.
    pub circuit_slot: usize,
    pub quantity: Quantity,
    pub table: PointTable,
    pub address: u16,
    pub format: ValueFormat,
}

impl SimulatedPoint {
    /// Returns the factor from the raw value to engineering units.
    pub(super) fn scale(&self) -> f64 {
        if matches!(self.format, ValueFormat::Float32 { .. }) { 1.0 } else { self.quantity.get_info().integer_scale }
    }

    /// Returns the raw bits for `value`, which is in engineering units. A 16-bit format uses the low word.
    pub fn encode(&self, value: f64) -> u32 {
        let round_to_counts = || (value / self.scale() + 0.5_f64.copysign(value)) as i64;
        match self.format {
            ValueFormat::Float32 { .. } => (value as f32).to_bits(),
            ValueFormat::Int16 => round_to_counts().clamp(i16::MIN.into(), i16::MAX.into()) as u32,
            _ => round_to_counts() as u32,
        }
    }
}
