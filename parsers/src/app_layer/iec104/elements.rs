//! Decodes the value and the quality of one information element (IEC 60870-5-101, 7.2.6).

use nom::Parser;

use super::layout::Encoding;
use crate::event::Point;
use crate::nom_number::{le_f32, le_i16, le_i32, le_u16, le_u32, u8};
use crate::nom_result::NomResult;

/// The bits of a quality descriptor.
const OVERFLOW: u8 = 0x01;
const BLOCKED: u8 = 0x10;
const SUBSTITUTED: u8 = 0x20;
const NOT_TOPICAL: u8 = 0x40;
const INVALID: u8 = 0x80;
/// The bits of a counter reading's last octet, beside `INVALID`.
const CARRY: u8 = 0x20;
const ADJUSTED: u8 = 0x40;

/// A normalized value is a fraction of this.
const NORMALIZED_RANGE: f64 = 32_768.0;

pub struct Element {
    pub value: f64,
    /// The quality descriptor or the qualifier. Zero if the encoding has none.
    pub descriptor: u8,
}

#[inline(always)]
pub fn parse_element(encoding: Encoding, input: &[u8]) -> NomResult<'_, Element> {
    let to_element = |value: f64, descriptor| Element { value, descriptor };
    let normalize = |raw: i16| f64::from(raw) / NORMALIZED_RANGE;
    match encoding {
        Encoding::Bit => u8.map(|octet| to_element((octet & 1).into(), octet)).parse(input),
        Encoding::DoubleBit | Encoding::ProtectionEvent => {
            u8.map(|octet| to_element((octet & 3).into(), octet)).parse(input)
        }
        // The position is a signed number of 7 bits, below the transient bit.
        Encoding::Step => {
            (u8, u8).map(|(raw, quality)| to_element(((raw << 1) as i8 >> 1).into(), quality)).parse(input)
        }
        Encoding::Bitstring => (le_u32, u8).map(|(bits, quality)| to_element(bits.into(), quality)).parse(input),
        Encoding::BareBitstring => le_u32.map(|bits| to_element(bits.into(), 0)).parse(input),
        Encoding::Normalized => (le_i16, u8).map(|(raw, octet)| to_element(normalize(raw), octet)).parse(input),
        Encoding::BareNormalized => le_i16.map(|raw| to_element(normalize(raw), 0)).parse(input),
        Encoding::Scaled => (le_i16, u8).map(|(raw, octet)| to_element(raw.into(), octet)).parse(input),
        Encoding::Float => (le_f32, u8).map(|(raw, octet)| to_element(raw.into(), octet)).parse(input),
        Encoding::Total => (le_i32, u8).map(|(count, octet)| to_element(count.into(), octet)).parse(input),
        Encoding::PackedStates => {
            (le_u16, le_u16, u8).map(|(states, _, quality)| to_element(states.into(), quality)).parse(input)
        }
        Encoding::PackedProtection => (u8, u8).map(|(bits, quality)| to_element(bits.into(), quality)).parse(input),
    }
}

/// Converts the quality `descriptor` of a monitored value to [`Point::flags`].
#[inline(always)]
pub fn to_point_flags(encoding: Encoding, descriptor: u8) -> u8 {
    let map_bit = |bit: u8, flag: u8| if descriptor & bit == 0 { 0 } else { flag };
    let validity = map_bit(INVALID, Point::ONLINE) ^ Point::ONLINE;
    let overflow = match encoding {
        Encoding::Total => return validity | map_bit(CARRY, Point::OVERFLOW) | map_bit(ADJUSTED, Point::DISCONTINUITY),
        // The lowest bits are the value, or are reserved.
        Encoding::Bit | Encoding::DoubleBit | Encoding::ProtectionEvent | Encoding::PackedProtection => 0,
        _ => map_bit(OVERFLOW, Point::OVERFLOW),
    };
    validity
        | overflow
        | map_bit(NOT_TOPICAL, Point::COMMUNICATION_LOST)
        | map_bit(SUBSTITUTED, Point::REMOTE_FORCED)
        | map_bit(BLOCKED, Point::LOCAL_FORCED)
}

/// Iterates over the standard's abbreviations for the quality bits that `point` had on the wire, such as `IV`.
pub fn iter_quality_names(point: &Point) -> impl Iterator<Item = &'static str> + use<> {
    let names = [
        (Point::ONLINE, "IV"),
        (Point::COMMUNICATION_LOST, "NT"),
        (Point::REMOTE_FORCED, "SB"),
        (Point::LOCAL_FORCED, "BL"),
        (Point::OVERFLOW, if point.point_type.is_counter() { "CY" } else { "OV" }),
        (Point::DISCONTINUITY, "CA"),
    ];
    let flags = if point.kind.is_measurement() { point.flags ^ Point::ONLINE } else { 0 };
    names.into_iter().filter(move |(flag, _)| flags & flag != 0).map(|(_, name)| name)
}
