//! The header of packets that Linux netfilter has logged (LINKTYPE_NFLOG).

use nom::Parser;
use nom::bytes::complete::take;
use nom::number::Endianness;
use nom::number::complete::u16;

use super::Layer;
use super::link::{get_cooked_macs, link_type};
use crate::event::Mac;
use crate::nom_number::be_u16;
use crate::stats::DecodeError;

/// The address family, the version and the resource id.
const FIXED_HEADER_LENGTH: usize = 4;
/// An attribute's length and type. The length includes these bytes, but not the padding to a multiple of four.
const ATTRIBUTE_HEADER_LENGTH: usize = 4;
const NFULA_HWADDR: u16 = 8;
const NFULA_PAYLOAD: u16 = 9;

/// Returns the logged IP packet, and stores its source address in `macs` if the header has one.
pub fn decode_nflog<'a>(bytes: &'a [u8], macs: &mut [Mac; 2]) -> Result<Layer<'a>, DecodeError> {
    let (mut attributes, _) = take(FIXED_HEADER_LENGTH).parse(bytes)?;
    // Attribute headers are in the capturing host's byte order. The first attribute's type is below 256.
    let byte_order = if attributes.get(2) == Some(&0) { Endianness::Big } else { Endianness::Little };
    loop {
        let (rest, (length, attribute_type)) = (u16(byte_order), u16(byte_order)).parse(attributes)?;
        let value_length = usize::from(length).checked_sub(ATTRIBUTE_HEADER_LENGTH).ok_or(DecodeError::BadHeader)?;
        if attribute_type == NFULA_PAYLOAD {
            // The snap length may have truncated the packet.
            return Ok(Layer::Link(link_type::RAW_IP, &rest[..value_length.min(rest.len())]));
        }
        let (rest, value) = take(value_length.next_multiple_of(4)).parse(rest)?;
        if attribute_type == NFULA_HWADDR {
            let (address, (address_length, _padding)) = (be_u16, be_u16).parse(value)?;
            *macs = get_cooked_macs(address_length, address);
        }
        attributes = rest;
    }
}
