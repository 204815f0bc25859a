//! The fields of a message that are specific to IEC 104.

use bitflags::bitflags;
use strum::FromRepr;

use super::codes::cause;

/// Sequence numbers have 15 bits.
pub(super) const SEQUENCE_MASK: u16 = 0x7FFF;
/// The fields of the first octet of the cause of transmission (IEC 60870-5-101, 7.2.3).
pub(super) const CAUSE_MASK: u8 = 0x3F;
const NEGATIVE: u8 = 0x40;
const TEST: u8 = 0x80;

/// The function of a U frame. The values are those of its first control octet (IEC 60870-5-104, 5).
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromRepr)]
#[repr(u8)]
pub enum ControlFunction {
    StartActivation = 0x07,
    StartConfirmation = 0x0B,
    StopActivation = 0x13,
    StopConfirmation = 0x23,
    TestActivation = 0x43,
    TestConfirmation = 0x83,
}

impl ControlFunction {
    pub fn get_name(self) -> &'static str {
        match self {
            ControlFunction::StartActivation => "STARTDT act",
            ControlFunction::StartConfirmation => "STARTDT con",
            ControlFunction::StopActivation => "STOPDT act",
            ControlFunction::StopConfirmation => "STOPDT con",
            ControlFunction::TestActivation => "TESTFR act",
            ControlFunction::TestConfirmation => "TESTFR con",
        }
    }
}

/// The control field of an APDU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    Information { send_sequence: u16, receive_sequence: u16 },
    Supervisory { receive_sequence: u16 },
    Unnumbered(ControlFunction),
}

impl Frame {
    /// Returns `None` unless the two little-endian words of a control field have one of the three formats.
    #[inline(always)]
    pub(super) fn from_control([first, second]: [u16; 2]) -> Option<Frame> {
        let receive_sequence = second >> 1;
        match (first, second) {
            _ if (first | second) & 1 == 0 => Some(Frame::Information { send_sequence: first >> 1, receive_sequence }),
            (1, _) if second & 1 == 0 => Some(Frame::Supervisory { receive_sequence }),
            (_, 0) => ControlFunction::from_repr(first.try_into().ok()?).map(Frame::Unnumbered),
            _ => None,
        }
    }
}

bitflags! {
    /// What the parser has derived from an ASDU and from the messages before it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(super) struct AsduFlags: u8 {
        const BROADCAST = 1 << 0;
        /// A process command whose objects all have the select bit.
        const SELECT = 1 << 1;
        /// Its type addresses a point: a process command, a parameter or a read.
        const ADDRESSES_POINT = 1 << 2;
        const SEQUENCE_BREAK = 1 << 3;
        /// An earlier response belongs to the same request.
        const CONTINUES_RESPONSE = 1 << 4;
        /// A further response to the same request can follow.
        const AWAITS_TERMINATION = 1 << 5;
        /// One of its values is invalid or not topical.
        const HAS_INVALID_VALUE = 1 << 6;
    }
}

bitflags! {
    /// The status bits of a response: why it was sent, and whether its values are usable.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct ReportStatus: u16 {
        const PERIODIC = 1 << 0;
        const SPONTANEOUS = 1 << 1;
        const INTERROGATED = 1 << 2;
        const INITIALIZED = 1 << 3;
        const INVALID_VALUE = 1 << 4;
        const TEST = 1 << 5;
    }
}

/// The fields of the ASDU are zero in an S or U frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Iec104Header {
    /// Valid for [`Frame::from_control`]. A [`Frame`] here would enlarge every event.
    pub(super) control: [u16; 2],
    /// The send sequence number of the request: this message, or the one that it answers. If that was not captured, it
    /// is the latest number that this message acknowledges.
    pub(super) request_sequence: u16,
    /// The cause with the negative and test bits.
    pub(super) cause_octet: u8,
    pub originator: u8,
    /// The qualifier octet of the first object, such as its DCO, QOS, QOI or COI. Zero if the type has none.
    pub qualifier: u8,
    pub(super) flags: AsduFlags,
}

impl Iec104Header {
    #[inline]
    pub fn get_frame(&self) -> Frame {
        Frame::from_control(self.control).expect("the parser stores only valid control fields")
    }

    /// Returns `None` for an I or S frame.
    #[inline]
    pub fn get_control_function(&self) -> Option<ControlFunction> {
        if let Frame::Unnumbered(function) = self.get_frame() { Some(function) } else { None }
    }

    /// Returns the [`cause`] of transmission.
    #[inline]
    pub fn get_cause(&self) -> u8 {
        self.cause_octet & CAUSE_MASK
    }

    #[inline]
    pub fn is_negative(&self) -> bool {
        self.cause_octet & NEGATIVE != 0
    }

    #[inline]
    pub fn is_test(&self) -> bool {
        self.cause_octet & TEST != 0
    }

    /// Returns true for the first step of select-before-operate, and for its confirmation.
    #[inline]
    pub fn is_select(&self) -> bool {
        self.flags.contains(AsduFlags::SELECT)
    }

    /// Returns true if the send sequence number is not the next one, and no loss in the capture explains that. The
    /// message then has a [`MessageAttribute::SequenceBreak`](crate::MessageAttribute::SequenceBreak).
    #[inline]
    pub fn has_sequence_break(&self) -> bool {
        self.flags.contains(AsduFlags::SEQUENCE_BREAK)
    }

    /// Returns true if the cause says that a field of the mirrored request is unknown.
    #[inline]
    pub(super) fn has_error_cause(&self) -> bool {
        matches!(self.get_cause(), cause::UNKNOWN_TYPE..=cause::UNKNOWN_OBJECT_ADDRESS)
    }

    #[inline]
    pub(super) fn is_confirmation(&self) -> bool {
        matches!(self.get_cause(), cause::ACTIVATION_CONFIRMATION | cause::DEACTIVATION_CONFIRMATION)
    }
}
