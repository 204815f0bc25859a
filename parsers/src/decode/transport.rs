//! TCP and UDP headers.

use nom::Parser;
use nom::bytes::complete::take;

use super::ip::{Datagram, ip_protocol};
use crate::nom_number::be_u16;
use crate::nom_result::NomResult;

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;

const MIN_TCP_HEADER_LENGTH: usize = 20;
const UDP_HEADER_LENGTH: usize = 8;

/// A TCP segment. Other transports set only `time_to_live`, `data` and `truncated_length`.
#[derive(Clone, Copy, Default)]
pub struct Segment<'a> {
    pub sequence: u32,
    pub acknowledgement: u32,
    pub flags: u8,
    /// Of its IP header.
    pub time_to_live: u8,
    /// With its options.
    pub tcp_header: &'a [u8],
    pub data: &'a [u8],
    /// The number of bytes after `data` that the capture truncated.
    pub truncated_length: u32,
}

impl Segment<'_> {
    /// Returns true if the segment adds no bytes to its stream. The diagnostic text in some resets is not stream data.
    #[inline(always)]
    pub fn is_control_only(&self) -> bool {
        self.data.is_empty() && self.truncated_length == 0 || self.flags & RST != 0
    }
}

/// Returns the source and destination ports, which are zero unless the transport is TCP or UDP, and the segment.
/// Returns `None` if the header is truncated or malformed.
#[inline(always)]
pub fn parse_transport<'a>(datagram: &Datagram<'a>) -> Option<([u16; 2], Segment<'a>)> {
    let Datagram { payload, truncated_length, time_to_live, .. } = *datagram;
    match datagram.protocol {
        ip_protocol::TCP => parse_tcp(payload, truncated_length, time_to_live),
        ip_protocol::UDP => {
            let (data, ports) = parse_udp(payload).ok()?;
            Some((ports, Segment { time_to_live, data, truncated_length, ..Segment::default() }))
        }
        _ => Some(([0; 2], Segment { time_to_live, data: payload, truncated_length, ..Segment::default() })),
    }
}

/// This runs for every packet, so it indexes a fixed-size array, which needs one length check, instead of using nom.
#[inline(always)]
fn parse_tcp(bytes: &[u8], truncated_length: u32, time_to_live: u8) -> Option<([u16; 2], Segment<'_>)> {
    let header = bytes.first_chunk::<MIN_TCP_HEADER_LENGTH>()?;
    let header_length = usize::from(header[12] >> 4) * 4;
    if header_length < MIN_TCP_HEADER_LENGTH {
        return None;
    }
    let read_u16 = |offset: usize| header[offset..].first_chunk().copied().map(u16::from_be_bytes);
    let read_u32 = |offset: usize| header[offset..].first_chunk().copied().map(u32::from_be_bytes);
    let (tcp_header, data) = bytes.split_at_checked(header_length)?;
    let segment = Segment {
        sequence: read_u32(4)?,
        acknowledgement: read_u32(8)?,
        flags: header[13],
        time_to_live,
        tcp_header,
        data,
        truncated_length,
    };
    Some(([read_u16(0)?, read_u16(2)?], segment))
}

/// Parses a UDP header into its source and destination ports.
#[inline(always)]
pub fn parse_udp(input: &[u8]) -> NomResult<'_, [u16; 2]> {
    take(UDP_HEADER_LENGTH).and_then((be_u16, be_u16)).map(<[u16; 2]>::from).parse(input)
}
