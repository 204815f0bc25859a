//! The tunnels that carry mirrored traffic: GRE, ERSPAN, IP in IP, VXLAN, Geneve and TZSP.

use nom::Parser;
use nom::bytes::complete::take;
use nom::multi::length_data;

use super::ip::{self, Datagram, ip_protocol};
use super::link::{IPV4_SIGNATURE, ethertype, link_type};
use super::transport::parse_udp;
use super::{Layer, PacketContent};
use crate::nom_number::{be_u16, u8};
use crate::nom_result::NomResult;
use crate::stats::DecodeError;

/// The GRE flags for a checksum, a key and a sequence number. Each adds a four-byte field.
const GRE_OPTIONAL_FIELDS: u16 = 0xB000;
const GRE_HAS_SEQUENCE: u16 = 0x1000;
const GRE_ETHERNET: u16 = 0x6558;
const GRE_ERSPAN_1_OR_2: u16 = 0x88BE;
const GRE_ERSPAN_3: u16 = 0x22EB;

const VXLAN_PORT: u16 = 4789;
const LINUX_VXLAN_PORT: u16 = 8472;
const GENEVE_PORT: u16 = 6081;
const TZSP_PORT: u16 = 37008;
const TZSP_TAG_PADDING: u8 = 0;
const TZSP_TAG_END: u8 = 1;

/// Returns the encapsulated layer if `datagram` is a tunnel, and otherwise `datagram` as the innermost layer.
pub fn decode_tunnel(datagram: Datagram<'_>) -> Result<Layer<'_>, DecodeError> {
    match datagram.protocol {
        ip_protocol::GRE => return decode_gre(datagram.payload),
        ip_protocol::IPV4 | ip_protocol::IPV6 => return Ok(Layer::Link(link_type::RAW_IP, datagram.payload)),
        ip_protocol::UDP => {
            let (payload, [_, destination_port]) = parse_udp(datagram.payload)?;
            if let Some(frame) = get_tunnelled_frame(destination_port, payload) {
                return Ok(Layer::Link(link_type::ETHERNET, frame));
            }
            if has_unknown_encapsulation(datagram.payload) {
                return Err(DecodeError::MirrorPort(destination_port));
            }
        }
        _ => {}
    }
    Ok(Layer::Innermost(PacketContent::Datagram(datagram)))
}

fn decode_gre(bytes: &[u8]) -> Result<Layer<'_>, DecodeError> {
    let (rest, (flags, protocol)) = (be_u16, be_u16).parse(bytes)?;
    let (payload, _optional_fields) = take(4 * (flags & GRE_OPTIONAL_FIELDS).count_ones()).parse(rest)?;
    let header_length = match protocol {
        ethertype::IPV4 | ethertype::IPV6 | ethertype::MPLS => return Ok(Layer::Ethertype(protocol, payload)),
        // ERSPAN type II has a sequence number. Type I has neither a sequence number nor a header.
        GRE_ERSPAN_1_OR_2 if flags & GRE_HAS_SEQUENCE != 0 => 8,
        GRE_ERSPAN_1_OR_2 | GRE_ETHERNET => 0,
        // The last bit of the 12-byte header indicates an 8-byte platform subheader.
        GRE_ERSPAN_3 => {
            let (_, (_, last_byte)) = (take(11_usize), u8).parse(payload)?;
            12 + 8 * usize::from(last_byte & 1)
        }
        _ => return Err(DecodeError::GreProtocol(protocol)),
    };
    let (frame, _header) = take(header_length).parse(payload)?;
    Ok(Layer::Link(link_type::ETHERNET, frame))
}

/// Returns the Ethernet frame in a VXLAN, Geneve or TZSP `payload`, or `None` for other UDP traffic to `port`.
fn get_tunnelled_frame(port: u16, payload: &[u8]) -> Option<&[u8]> {
    match (port, payload) {
        (VXLAN_PORT | LINUX_VXLAN_PORT, [0x08 | 0x88, _, _, _, _, _, _, 0, frame @ ..]) => Some(frame),
        // Version 0, with Ethernet as the protocol type.
        (GENEVE_PORT, [option_words @ ..64, _, 0x65, 0x58, ..]) => payload.get(8 + 4 * usize::from(*option_words)..),
        // Version 1, a received or transmitted packet, with Ethernet as the encapsulated protocol.
        (TZSP_PORT, [1, 0 | 1, 0, 1, tags @ ..]) => skip_tzsp_tags(tags).ok().map(|(frame, ())| frame),
        _ => None,
    }
}

fn skip_tzsp_tags(mut input: &[u8]) -> NomResult<'_, ()> {
    loop {
        let (rest, tag) = u8(input)?;
        input = match tag {
            TZSP_TAG_PADDING => rest,
            TZSP_TAG_END => return Ok((rest, ())),
            _ => length_data(u8).parse(rest)?.0,
        };
    }
}

/// Returns true if `udp_datagram` holds a short unknown header, followed to its end by Ethernet with TCP in IPv4.
fn has_unknown_encapsulation(udp_datagram: &[u8]) -> bool {
    // The ethertype follows the UDP header, up to 63 unknown bytes, and two MAC addresses.
    const MIN_ETHERTYPE_OFFSET: usize = 20;
    const MAX_ETHERTYPE_OFFSET: usize = 83;
    // The ethertype and minimal IPv4 and TCP headers.
    const MIN_INNER_LENGTH: usize = 42;
    // The ethertype, the IPv4 header, and any padding or trailer.
    const MAX_OVERHEAD: usize = 32;

    let end_offset = udp_datagram.len().saturating_sub(MIN_INNER_LENGTH - 1).min(MAX_ETHERTYPE_OFFSET + 1);
    (MIN_ETHERTYPE_OFFSET..end_offset).any(|offset| {
        let candidate = &udp_datagram[offset..];
        candidate.starts_with(&IPV4_SIGNATURE)
            && ip::parse_ipv4(&candidate[2..]).is_some_and(|(inner, _)| {
                let overhead = candidate.len() - inner.payload.len();
                inner.protocol == ip_protocol::TCP && inner.truncated_length == 0 && overhead <= MAX_OVERHEAD
            })
    })
}
