//! The addresses and values in a message, in protocol-neutral form.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

use crate::time::Timestamp;

/// The address space of a point. Stored formats hold the variant index, so a new type is added at the end.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    EnumIter,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum PointType {
    Coil,
    DiscreteInput,
    HoldingRegister,
    InputRegister,
    BinaryInput,
    DoubleBitInput,
    BinaryOutput,
    AnalogInput,
    AnalogOutput,
    Counter,
    FrozenCounter,
    FrozenAnalog,
    Deadband,
    /// An address that a request names without its type, as an IEC 104 read does. No value has this type.
    InformationObject,
}

impl PointType {
    /// Returns the name for use in a sentence, such as `holding register`.
    pub fn format_name(self) -> String {
        self.to_string().replace('_', " ")
    }

    /// Returns true for untyped 16-bit words, several of which may form one value.
    #[inline]
    pub fn is_register(self) -> bool {
        matches!(self, PointType::HoldingRegister | PointType::InputRegister)
    }

    /// Returns true for two-state outputs that a master can switch.
    #[inline]
    pub fn is_binary_control(self) -> bool {
        matches!(self, PointType::Coil | PointType::BinaryOutput)
    }

    /// Returns true for read-only state indications.
    #[inline]
    pub fn is_binary_status(self) -> bool {
        matches!(self, PointType::DiscreteInput | PointType::BinaryInput | PointType::DoubleBitInput)
    }

    #[inline]
    pub fn is_counter(self) -> bool {
        matches!(self, PointType::Counter | PointType::FrozenCounter)
    }
}

/// A range of addresses, or an object type, that a message refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ObjectRange {
    /// `None` for objects that are not points, such as classes, time and files.
    pub point_type: Option<PointType>,
    /// The object group. It and `variation` are zero in a protocol that has no object groups.
    pub group: u8,
    pub variation: u8,
    /// The request writes these addresses. A combined read and write has one range of each kind.
    pub is_write: bool,
    /// The lowest address.
    pub start: u32,
    /// The number of addresses up to the highest. Zero means all addresses, or that addresses do not apply.
    pub count: u32,
}

/// One value. Registers are unsigned 16-bit, bits are 0 or 1, and a relay control's value is its control code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub value: f64,
    /// [`Point::NO_ADDRESS`] if unknown, since an `Option` would grow a point from 16 to 24 bytes. See
    /// [`Point::get_address`].
    pub address: u32,
    pub point_type: PointType,
    pub kind: ValueKind,
    /// The status code of a command. Otherwise quality flags in the layout of the DNP3 flag octet, which are
    /// [`Point::ONLINE`] if the protocol has none.
    pub flags: u8,
}

impl Point {
    pub const NO_ADDRESS: u32 = u32::MAX;
    pub const ONLINE: u8 = 0x01;
    pub const COMMUNICATION_LOST: u8 = 0x04;
    pub const REMOTE_FORCED: u8 = 0x08;
    pub const LOCAL_FORCED: u8 = 0x10;
    /// An analog value is over its range, or a counter has rolled over.
    pub const OVERFLOW: u8 = 0x20;
    /// Only counters have this flag.
    pub const DISCONTINUITY: u8 = 0x40;
    /// The flags online, restart and communication lost (IEEE 1815, 11.6).
    const AVAILABILITY_MASK: u8 = 0x07;
    const FORCED_MASK: u8 = Point::REMOTE_FORCED | Point::LOCAL_FORCED;
    /// Only analog points have this flag. The bit has other meanings for counters and double-bit inputs.
    const REFERENCE_ERROR: u8 = 0x40;

    /// Returns `None` if the address is unknown, as in a response whose request was not captured.
    #[inline]
    pub fn get_address(&self) -> Option<u32> {
        (self.address != Point::NO_ADDRESS).then_some(self.address)
    }

    /// Returns true if `next` has the same type and kind, and either the next address or, like this point, none.
    #[inline]
    pub fn is_followed_by(&self, next: &Point) -> bool {
        self.point_type == next.point_type
            && self.kind == next.kind
            && self.get_address().map(|address| address + 1) == next.get_address()
    }

    /// Returns true if the point is online and is not restarting or disconnected, so that a master uses its value.
    #[inline]
    pub fn is_current(&self) -> bool {
        self.flags & Point::AVAILABILITY_MASK == Point::ONLINE
    }

    #[inline]
    pub fn is_forced(&self) -> bool {
        self.flags & Point::FORCED_MASK != 0
    }

    /// Returns true if the value is current, is not forced and has no reference error.
    #[inline]
    pub fn has_good_quality(&self) -> bool {
        let has_reference_error = self.flags & Point::REFERENCE_ERROR != 0
            && matches!(self.point_type, PointType::AnalogInput | PointType::AnalogOutput | PointType::FrozenAnalog);
        self.is_current() && !self.is_forced() && !has_reference_error
    }

    /// Returns true if `flags` has the value that a point without flags on the wire gets.
    #[inline]
    pub fn has_default_flags(&self) -> bool {
        self.flags == self.kind.get_default_flags()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    /// The device's current value.
    Reading,
    /// A change that the device reports as an event.
    Change,
    /// A value that a master writes, or the device's echo of it.
    Write,
    /// The device's record of a command: the commanded value, which the output need not have, and its status.
    CommandEvent,
}

impl ValueKind {
    /// Returns true if the value is one that the point has or had.
    #[inline]
    pub fn is_measurement(self) -> bool {
        matches!(self, ValueKind::Reading | ValueKind::Change)
    }

    /// Returns true if the value comes from the device's event buffer.
    #[inline]
    pub fn is_event(self) -> bool {
        matches!(self, ValueKind::Change | ValueKind::CommandEvent)
    }

    /// Returns the [`Point::flags`] of a value that has none on the wire.
    #[inline]
    pub(crate) fn get_default_flags(self) -> u8 {
        if self.is_measurement() { Point::ONLINE } else { 0 }
    }
}

/// Infrequent message content. `point_index` is an index into the message's own points.
#[derive(Clone, Debug, PartialEq)]
pub enum MessageAttribute {
    /// The device's timestamp for a point.
    PointTime { point_index: u32, time: Timestamp },
    /// The fields of a control relay output block other than its control code and status.
    RelayControl { point_index: u32, count: u8, on_ms: u32, off_ms: u32 },
    /// A clock time that is written or reported (DNP3 group 50, IEC 104 type 103).
    Clock(Timestamp),
    /// The start of a schedule that is written or reported (DNP3 group 50 variation 4).
    IndexedTime { index: u32, time: Timestamp },
    /// A device identification field (Modbus functions 17 and 43, DNP3 group 0). `value` is untrusted text.
    Identity { name: String, value: String },
    /// A file that is opened, deleted or queried (Modbus file records, DNP3 group 70, IEC 104 file types). `name` is
    /// untrusted text.
    File { name: String, is_write: bool },
    /// The nonzero status of a file operation that failed (DNP3 group 70 variations 4 and 6).
    FileError { code: u8 },
    /// A secure authentication error (DNP3 group 120 variation 7).
    AuthenticationError { code: u8 },
    /// The masks of a mask write (Modbus function 22), which has a range and no point.
    Mask { and: u16, or: u16 },
    /// The send sequence number that the message should have had (IEC 104).
    SequenceBreak { expected: u16 },
}
