//! The names and addresses in DNS messages (RFC 1035, 4.1) and multicast DNS messages (RFC 6762, 18).

use std::net::IpAddr;

use nom::Parser;
use nom::bytes::complete::take;
use nom::multi::length_data;

use crate::event::{DnsMessage, DnsRecord};
use crate::nom_number::{be_u16, be_u32, u8};
use crate::nom_result::NomResult;

pub const PORT: u16 = 53;
pub const MULTICAST_PORT: u16 = 5353;

/// Further questions and records of a message are not parsed.
const MAX_ENTRIES: usize = 64;
/// The length of a name on the wire, after decompression.
const MAX_NAME_LENGTH: usize = 255;
/// The compression pointers that one name may follow. The limit ends a loop of pointers.
const MAX_POINTERS: usize = 16;
const MAX_LABEL_LENGTH: u8 = 63;
/// The two high bits of a length byte that starts a compression pointer.
const POINTER_TAG: u8 = 0xC0;
const RESPONSE_FLAG: u16 = 0x8000;
/// The opcode of a standard query is 0.
const OPCODE_MASK: u16 = 0x7800;
const TYPE_A: u16 = 1;
const TYPE_AAAA: u16 = 28;

/// Returns `None` if `payload` is not a standard query or response, or if its header or a question is malformed.
pub fn parse_message(payload: &[u8], is_multicast_dns: bool) -> Option<DnsMessage> {
    let header: NomResult<_> = (be_u16, be_u16, be_u16, (be_u16, be_u16, be_u16)).parse(payload);
    let (mut input, (_, flags, question_count, section_counts)) = header.ok()?;
    if flags & OPCODE_MASK != 0 {
        return None;
    }
    let mut question_names = Vec::new();
    for _ in 0..usize::from(question_count).min(MAX_ENTRIES) {
        let (remainder, (name, _, _)) = (|input| parse_name(payload, input), be_u16, be_u16).parse(input).ok()?;
        input = remainder;
        question_names.push(name);
    }
    let record_count: usize = <[u16; 3]>::from(section_counts).into_iter().map(usize::from).sum();
    let parse_next_record = || {
        let (remainder, record) = parse_record(payload, input).ok()?;
        input = remainder;
        Some(record)
    };
    let max_record_count = record_count.min(MAX_ENTRIES - question_names.len());
    let records = std::iter::from_fn(parse_next_record).take(max_record_count).collect();
    Some(DnsMessage { is_multicast_dns, is_response: flags & RESPONSE_FLAG != 0, question_names, records })
}

/// `input` is a part of `message`.
fn parse_record<'a>(message: &'a [u8], input: &'a [u8]) -> NomResult<'a, DnsRecord> {
    let (input, name) = parse_name(message, input)?;
    let (input, (record_type, _, _, data)) = (be_u16, be_u16, be_u32, length_data(be_u16)).parse(input)?;
    let address = match record_type {
        TYPE_A => <[u8; 4]>::try_from(data).ok().map(IpAddr::from),
        TYPE_AAAA => <[u8; 16]>::try_from(data).ok().map(IpAddr::from),
        _ => None,
    };
    Ok((input, DnsRecord { name, address }))
}

/// Parses the name at the start of `input`. Its compression pointers are offsets in `message`.
fn parse_name<'a>(message: &'a [u8], mut input: &'a [u8]) -> NomResult<'a, String> {
    let mut name = String::new();
    let mut wire_length = 0;
    let mut pointer_count = 0;
    // What follows the first pointer, which is where the name ends in `input`.
    let mut remainder = None;
    while wire_length < MAX_NAME_LENGTH && pointer_count <= MAX_POINTERS {
        let (after_length, length) = u8(input)?;
        match length {
            0 => return Ok((remainder.unwrap_or(after_length), name)),
            1..=MAX_LABEL_LENGTH => {
                let label: &[u8];
                (input, label) = take(length).parse(after_length)?;
                name.extend((wire_length > 0).then_some('.'));
                name.extend(label.iter().flat_map(|byte| byte.to_ascii_lowercase().escape_ascii()).map(char::from));
                wire_length += label.len() + 1;
            }
            POINTER_TAG.. => {
                let (after_pointer, low_byte) = u8(after_length)?;
                remainder.get_or_insert(after_pointer);
                (input, _) = take(u16::from_be_bytes([length & !POINTER_TAG, low_byte])).parse(message)?;
                pointer_count += 1;
            }
            _ => break,
        }
    }
    Err(nom::Err::Error(()))
}
