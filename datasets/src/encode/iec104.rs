//! IEC 60870-5-104: frames (clause 5), and the ASDUs of IEC 60870-5-101 (clause 7) that the simulator uses.

use jiff::tz::Offset;

use crate::site::points::{PointTable, SimulatedPoint, ValueFormat};
use crate::time::{TimestampMicros, to_timestamp};

const START_BYTE: u8 = 0x68;
const CONTROL_FIELD_SIZE: usize = 4;
const ASDU_HEADER_SIZE: usize = 6;
const MAX_ASDU_SIZE: usize = 249;
const ADDRESS_SIZE: usize = 3;
const MAX_OBJECT_COUNT: u8 = 127;
pub const SEQUENCE_MODULUS: u16 = 1 << 15;
/// The common address of all stations.
pub const GLOBAL_ADDRESS: u16 = 0xFFFF;
/// The S/E bit of a command's qualifier.
const SELECT_BIT: u8 = 0x80;

/// The type identifications.
pub mod type_id {
    pub const SINGLE_POINT: u8 = 1;
    pub const DOUBLE_POINT: u8 = 3;
    pub const SCALED_VALUE: u8 = 11;
    pub const FLOAT_VALUE: u8 = 13;
    pub const INTEGRATED_TOTAL: u8 = 15;
    pub const TIMED_SINGLE_POINT: u8 = 30;
    pub const TIMED_DOUBLE_POINT: u8 = 31;
    pub const TIMED_SCALED_VALUE: u8 = 35;
    pub const TIMED_FLOAT_VALUE: u8 = 36;
    pub const TIMED_INTEGRATED_TOTAL: u8 = 37;
    pub const SINGLE_COMMAND: u8 = 45;
    pub const DOUBLE_COMMAND: u8 = 46;
    pub const SCALED_SETPOINT: u8 = 49;
    pub const FLOAT_SETPOINT: u8 = 50;
    /// The type of a command with a time tag is that of the command without one, plus this.
    pub const TIMED_COMMAND_OFFSET: u8 = 13;
    pub const TIMED_FLOAT_SETPOINT: u8 = 63;
    pub const END_OF_INITIALIZATION: u8 = 70;
    pub const INTERROGATION: u8 = 100;
    pub const COUNTER_INTERROGATION: u8 = 101;
    pub const READ: u8 = 102;
    pub const CLOCK_SYNC: u8 = 103;
    pub const RESET_PROCESS: u8 = 105;
    pub const FLOAT_PARAMETER: u8 = 112;
}

/// The causes of transmission.
pub mod cause {
    pub const CYCLIC: u8 = 1;
    pub const SPONTANEOUS: u8 = 3;
    pub const INITIALIZED: u8 = 4;
    pub const REQUEST: u8 = 5;
    pub const ACTIVATION: u8 = 6;
    pub const ACTIVATION_CONFIRMATION: u8 = 7;
    pub const DEACTIVATION: u8 = 8;
    pub const DEACTIVATION_CONFIRMATION: u8 = 9;
    pub const ACTIVATION_TERMINATION: u8 = 10;
    pub const REMOTE_COMMAND: u8 = 11;
    pub const INTERROGATED: u8 = 20;
    pub const COUNTER_INTERROGATED: u8 = 37;
    /// The P/N bit.
    pub const NEGATIVE: u8 = 0x40;
    pub const UNKNOWN_TYPE: u8 = NEGATIVE | 44;
    pub const UNKNOWN_COMMON_ADDRESS: u8 = NEGATIVE | 46;
    pub const UNKNOWN_OBJECT_ADDRESS: u8 = NEGATIVE | 47;
}

/// The function of a U frame. The discriminant is its activation bit, and the next higher bit is its confirmation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkFunction {
    StartDataTransfer = 0x04,
    StopDataTransfer = 0x10,
    Test = 0x40,
}

impl LinkFunction {
    pub fn encode_activation(self) -> [u8; 6] {
        encode_control_frame([self as u8 | 3, 0, 0, 0])
    }

    pub fn encode_confirmation(self) -> [u8; 6] {
        encode_control_frame([(self as u8) << 1 | 3, 0, 0, 0])
    }
}

fn encode_control_frame([first, second, third, fourth]: [u8; CONTROL_FIELD_SIZE]) -> [u8; 6] {
    [START_BYTE, CONTROL_FIELD_SIZE as u8, first, second, third, fourth]
}

/// Returns an S frame that acknowledges the I frames before `receive_sequence`.
pub fn encode_acknowledgement(receive_sequence: u16) -> [u8; 6] {
    let [low, high] = (receive_sequence << 1).to_le_bytes();
    encode_control_frame([1, 0, low, high])
}

#[derive(Clone)]
pub struct Asdu {
    pub type_id: u8,
    /// The objects have consecutive addresses, and only the first is encoded.
    is_sequence: bool,
    object_count: u8,
    /// Includes the P/N bit.
    pub cause: u8,
    pub common_address: u16,
    objects: Vec<u8>,
}

impl Asdu {
    /// Returns an ASDU with one object, whose information elements are `elements`.
    pub fn new(type_id: u8, cause: u8, common_address: u16, address: u16, elements: &[u8]) -> Self {
        let objects = [&encode_address(address), elements].concat();
        Self { type_id, is_sequence: false, object_count: 1, cause, common_address, objects }
    }

    pub fn with_cause(&self, cause: u8) -> Self {
        Self { cause, ..self.clone() }
    }

    /// Returns the address of the first object.
    pub fn get_address(&self) -> u16 {
        u16::from_le_bytes([self.objects[0], self.objects[1]])
    }

    /// Returns true for a switch command or a setpoint.
    pub fn is_command(&self) -> bool {
        (type_id::SINGLE_COMMAND..=type_id::TIMED_FLOAT_SETPOINT).contains(&self.type_id)
    }

    /// Returns true if this command is a select, and false if it is an execute.
    pub fn is_select(&self) -> bool {
        let time_size = if self.type_id > type_id::FLOAT_SETPOINT { TIME_TAG_SIZE } else { 0 };
        self.objects[self.objects.len() - 1 - time_size] & SELECT_BIT != 0
    }

    /// Appends the I frame that carries this ASDU.
    pub fn append_frame(&self, output: &mut Vec<u8>, send_sequence: u16, receive_sequence: u16) {
        output.extend([START_BYTE, (CONTROL_FIELD_SIZE + ASDU_HEADER_SIZE + self.objects.len()) as u8]);
        output.extend((send_sequence << 1).to_le_bytes());
        output.extend((receive_sequence << 1).to_le_bytes());
        // The originator address is not used.
        output.extend([self.type_id, u8::from(self.is_sequence) << 7 | self.object_count, self.cause, 0]);
        output.extend(self.common_address.to_le_bytes());
        output.extend_from_slice(&self.objects);
    }
}

fn encode_address(address: u16) -> [u8; ADDRESS_SIZE] {
    let [low, high] = address.to_le_bytes();
    [low, high, 0]
}

const TIME_TAG_SIZE: usize = 7;

/// Returns `time` as a CP56Time2a in UTC.
pub fn encode_time_tag(time: TimestampMicros) -> [u8; TIME_TAG_SIZE] {
    let time = Offset::UTC.to_datetime(to_timestamp(time));
    let [low, high] = (time.second() as u16 * 1000 + time.millisecond() as u16).to_le_bytes();
    let day = (time.weekday().to_monday_one_offset() as u8) << 5 | time.day() as u8;
    [low, high, time.minute() as u8, time.hour() as u8, day, time.month() as u8, (time.year() % 100) as u8]
}

/// Collects monitored values into as few ASDUs as their order allows.
pub struct ValueReport {
    common_address: u16,
    /// Consecutive addresses are sent as a sequence. Values with a time tag never are.
    uses_sequences: bool,
    pub asdus: Vec<Asdu>,
}

impl ValueReport {
    pub fn new(common_address: u16, uses_sequences: bool) -> Self {
        Self { common_address, uses_sequences, asdus: Vec::new() }
    }

    /// Adds `value`, in engineering units and with good quality. `point` must be an input or a counter.
    pub fn add_value(&mut self, point: &SimulatedPoint, value: f64, cause: u8, time: Option<TimestampMicros>) {
        use type_id::*;
        let raw_value = point.encode(value).to_le_bytes();
        let mut elements = Vec::with_capacity(16);
        let (plain_type, timed_type) = match (point.table, point.format) {
            (PointTable::BinaryInput, _) => {
                elements.push(raw_value[0]);
                (SINGLE_POINT, TIMED_SINGLE_POINT)
            }
            (PointTable::DoubleBitInput, _) => {
                elements.push(1 + raw_value[0]);
                (DOUBLE_POINT, TIMED_DOUBLE_POINT)
            }
            (_, ValueFormat::Int16) => {
                elements.extend([raw_value[0], raw_value[1], 0]);
                (SCALED_VALUE, TIMED_SCALED_VALUE)
            }
            (table, _) => {
                elements.extend(raw_value.into_iter().chain([0]));
                let is_counter = table == PointTable::Counter;
                if is_counter { (INTEGRATED_TOTAL, TIMED_INTEGRATED_TOTAL) } else { (FLOAT_VALUE, TIMED_FLOAT_VALUE) }
            }
        };
        elements.extend(time.into_iter().flat_map(encode_time_tag));
        let type_id = if time.is_some() { timed_type } else { plain_type };
        let is_continued = |asdu: &&mut Asdu| {
            (asdu.type_id, asdu.cause) == (type_id, cause)
                && asdu.object_count < MAX_OBJECT_COUNT
                && ASDU_HEADER_SIZE + asdu.objects.len() + ADDRESS_SIZE + elements.len() <= MAX_ASDU_SIZE
                && (!asdu.is_sequence || asdu.get_address() + u16::from(asdu.object_count) == point.address)
        };
        if let Some(asdu) = self.asdus.last_mut().filter(is_continued) {
            asdu.object_count += 1;
            if !asdu.is_sequence {
                asdu.objects.extend(encode_address(point.address));
            }
            asdu.objects.extend(elements);
        } else {
            let asdu = Asdu::new(type_id, cause, self.common_address, point.address, &elements);
            self.asdus.push(Asdu { is_sequence: self.uses_sequences && time.is_none(), ..asdu });
        }
    }
}

/// What a command sets.
#[derive(Clone, Copy)]
pub enum CommandValue {
    Single { is_on: bool },
    Double { is_on: bool },
    Scaled(i16),
    Float(f32),
}

#[derive(Clone, Copy)]
pub struct Command {
    pub common_address: u16,
    pub address: u16,
    pub value: CommandValue,
}

impl Command {
    /// Returns the activation of a select or of an execute, with `time` as its time tag.
    pub fn encode(self, is_select: bool, time: Option<TimestampMicros>) -> Asdu {
        let qualifier = if is_select { SELECT_BIT } else { 0 };
        let (mut type_id, mut elements) = match self.value {
            CommandValue::Single { is_on } => (type_id::SINGLE_COMMAND, vec![qualifier | u8::from(is_on)]),
            CommandValue::Double { is_on } => (type_id::DOUBLE_COMMAND, vec![qualifier | (1 + u8::from(is_on))]),
            CommandValue::Scaled(value) => {
                (type_id::SCALED_SETPOINT, [&value.to_le_bytes()[..], &[qualifier]].concat())
            }
            CommandValue::Float(value) => (type_id::FLOAT_SETPOINT, [&value.to_le_bytes()[..], &[qualifier]].concat()),
        };
        if let Some(time) = time {
            type_id += type_id::TIMED_COMMAND_OFFSET;
            elements.extend(encode_time_tag(time));
        }
        Asdu::new(type_id, cause::ACTIVATION, self.common_address, self.address, &elements)
    }
}

/// Returns a station interrogation.
pub fn encode_interrogation(common_address: u16) -> Asdu {
    Asdu::new(type_id::INTERROGATION, cause::ACTIVATION, common_address, 0, &[20])
}

/// Returns a general request for the counters, without a freeze.
pub fn encode_counter_interrogation(common_address: u16) -> Asdu {
    Asdu::new(type_id::COUNTER_INTERROGATION, cause::ACTIVATION, common_address, 0, &[5])
}

pub fn encode_clock_sync(common_address: u16, time: TimestampMicros) -> Asdu {
    Asdu::new(type_id::CLOCK_SYNC, cause::ACTIVATION, common_address, 0, &encode_time_tag(time))
}
