//! The name that a layer-2 frame gives to its sender or to its stream.

use nom::Parser;
use nom::bytes::complete::take;
use nom::multi::length_data;

use crate::event::AppProtocol;
use crate::nom_number::{be_u16, u8};
use crate::nom_result::NomResult;

/// APPID, length and two reserved fields.
const IEC_61850_HEADER_LENGTH: usize = 8;
/// The BER tags that lead to `gocbRef` (IEC 61850-8-1, annex A).
const GOOSE_NAME_PATH: [u8; 2] = [0x61, 0x80];
/// The BER tags that lead to the first `svID` (IEC 61850-9-2, 8.5).
const SAMPLED_VALUES_NAME_PATH: [u8; 4] = [0x60, 0xA2, 0x30, 0x80];
const LLDP_END: u16 = 0;
const LLDP_SYSTEM_NAME: u16 = 5;
/// The frame id, service and service type of a PROFINET DCP Identify response.
const DCP_IDENTIFY_RESPONSE: [u8; 4] = [0xFE, 0xFF, 5, 1];
const DCP_HEADER_LENGTH: usize = 12;
/// The option and suboption of `NameOfStation`.
const DCP_STATION_NAME: u16 = 0x0202;

/// Returns `None` if `protocol` has no names, or `payload` is malformed or lacks one.
pub fn find_name(protocol: AppProtocol, payload: &[u8]) -> Option<&[u8]> {
    match protocol {
        AppProtocol::Goose => find_ber_value(payload.get(IEC_61850_HEADER_LENGTH..)?, &GOOSE_NAME_PATH),
        AppProtocol::SampledValues => {
            find_ber_value(payload.get(IEC_61850_HEADER_LENGTH..)?, &SAMPLED_VALUES_NAME_PATH)
        }
        AppProtocol::Lldp => find_system_name(payload),
        AppProtocol::Profinet if payload.starts_with(&DCP_IDENTIFY_RESPONSE) => {
            find_station_name(payload.get(DCP_HEADER_LENGTH..)?)
        }
        _ => None,
    }
}

/// Returns the content of the element that is reached by entering the first element with each tag of `path`.
fn find_ber_value<'a>(input: &'a [u8], path: &[u8]) -> Option<&'a [u8]> {
    path.iter().try_fold(input, |mut input, expected_tag| {
        loop {
            let (remainder, (tag, content)) = (u8, length_data(parse_ber_length)).parse(input).ok()?;
            if tag == *expected_tag {
                return Some(content);
            }
            input = remainder;
        }
    })
}

fn parse_ber_length(input: &[u8]) -> NomResult<'_, u16> {
    match u8(input)? {
        (input, length @ 0..=0x7F) => Ok((input, length.into())),
        (input, 0x81) => u8.map(u16::from).parse(input),
        (input, 0x82) => be_u16(input),
        _ => Err(nom::Err::Error(())),
    }
}

/// IEEE 802.1AB, 8.4: each element starts with a 7-bit type and a 9-bit length.
fn find_system_name(mut input: &[u8]) -> Option<&[u8]> {
    loop {
        let (header, remainder) = input.split_first_chunk()?;
        let header = u16::from_be_bytes(*header);
        let (value, remainder) = remainder.split_at_checked(usize::from(header & 0x1FF))?;
        match header >> 9 {
            LLDP_END => return None,
            LLDP_SYSTEM_NAME => return Some(value),
            _ => input = remainder,
        }
    }
}

/// A DCP block has two bytes of block information before its value, and is padded to an even length.
fn find_station_name(mut input: &[u8]) -> Option<&[u8]> {
    loop {
        let block: NomResult<_> = (be_u16, length_data(be_u16)).parse(input);
        let (remainder, (option, value)) = block.ok()?;
        if option == DCP_STATION_NAME {
            return value.get(2..);
        }
        let padding: NomResult<_> = take(value.len() % 2).parse(remainder);
        (input, _) = padding.ok()?;
    }
}
