//! The window and the options of a TCP header (RFC 9293, 3.1).

use nom::Parser;
use nom::bytes::complete::take;

use crate::event::{HandshakeStep, TcpExtensions, TcpOptionLayout, TcpSignature, tcp_option};
use crate::nom_number::u8;
use crate::nom_result::NomResult;
use crate::stable_hash::StableHash;

const WINDOW_OFFSET: usize = 14;
const OPTIONS_OFFSET: usize = 20;
/// An option's length includes its kind and length fields.
const OPTION_HEADER_LENGTH: u8 = 2;
/// The highest kind that a [`TcpOptionLayout`] distinguishes.
const MAX_LAYOUT_KIND: u8 = 15;

/// Returns 0 if `header` is empty.
#[inline(always)]
pub fn get_window_size(header: &[u8]) -> u16 {
    match header.get(WINDOW_OFFSET..) {
        Some(&[high, low, ..]) => u16::from_be_bytes([high, low]),
        _ => 0,
    }
}

/// Adds the first eight and the last four bytes of the options in `header` to `hash`. In most stacks, those hold every
/// option but the timestamps, which differ in each segment.
#[inline(always)]
pub fn add_option_sample(hash: StableHash, header: &[u8]) -> StableHash {
    let options = header.get(OPTIONS_OFFSET..).unwrap_or_default();
    let first_bytes = if let Some(bytes) = options.first_chunk() { u64::from_le_bytes(*bytes) } else { 0 };
    let last_bytes = if let Some(bytes) = options.last_chunk() { u32::from_le_bytes(*bytes) } else { 0 };
    hash.add_integer(first_bytes).add_integer(last_bytes)
}

/// Returns the signature of a whole TCP `header`, and the extensions in it. A malformed option ends the list.
#[inline(always)]
pub fn parse_signature(header: &[u8], step: HandshakeStep) -> (TcpSignature, TcpExtensions) {
    let mut signature = TcpSignature {
        step,
        window_size: get_window_size(header),
        max_segment_size: None,
        window_scale: None,
        layout: TcpOptionLayout::default(),
    };
    let mut extensions = TcpExtensions::empty();
    let mut kinds = 0_u64;
    let mut input = header.get(OPTIONS_OFFSET..).unwrap_or_default();
    while let Ok((remainder, (kind, data))) = parse_option(input) {
        input = remainder;
        if kinds.leading_zeros() >= 4 {
            kinds = kinds << 4 | u64::from(kind.min(MAX_LAYOUT_KIND));
        }
        match (kind, data) {
            (tcp_option::MAX_SEGMENT_SIZE, &[high, low]) => {
                signature.max_segment_size = Some(u16::from_be_bytes([high, low]));
            }
            (tcp_option::WINDOW_SCALE, &[shift]) => {
                signature.window_scale = Some(shift);
                extensions |= TcpExtensions::WINDOW_SCALE;
            }
            (tcp_option::SACK_PERMITTED, _) => extensions |= TcpExtensions::SELECTIVE_ACK,
            (tcp_option::TIMESTAMPS, _) => extensions |= TcpExtensions::TIMESTAMPS,
            _ => continue,
        }
        signature.layout = TcpOptionLayout(kinds);
    }
    (signature, extensions)
}

/// Parses an option into its kind and its data. Fails at the end of the list.
#[inline(always)]
fn parse_option(input: &[u8]) -> NomResult<'_, (u8, &[u8])> {
    let (input, kind) = u8(input)?;
    match kind {
        tcp_option::END => Err(nom::Err::Error(())),
        tcp_option::NO_OPERATION => Ok((input, (kind, &[]))),
        _ => {
            let (input, data_length) = u8.map_opt(|length| length.checked_sub(OPTION_HEADER_LENGTH)).parse(input)?;
            take(data_length).map(|data| (kind, data)).parse(input)
        }
    }
}
