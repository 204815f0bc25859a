//! Link-layer headers, VLAN and redundancy tags, MPLS labels and PPPoE.

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::take;
use nom::combinator::{peek, verify};
use nom::sequence::preceded;

use super::ip::{self, Datagram, FragmentPosition, ip_protocol};
use super::{Layer, Packet, PacketContent, nflog};
use crate::event::Mac;
use crate::nom_number::{be_u16, be_u32, u8};
use crate::stats::DecodeError;

/// pcap LINKTYPE values.
pub mod link_type {
    pub const NULL: u32 = 0;
    pub const ETHERNET: u32 = 1;
    /// The DLT_RAW of most systems, which some writers store instead of [`RAW_IP`].
    pub const DLT_RAW: u32 = 12;
    pub const DLT_RAW_OPENBSD: u32 = 14;
    pub const RAW_IP: u32 = 101;
    pub const LOOP: u32 = 108;
    pub const LINUX_SLL: u32 = 113;
    pub const RAW_IPV4: u32 = 228;
    pub const RAW_IPV6: u32 = 229;
    pub const NFLOG: u32 = 239;
    pub const LINUX_SLL2: u32 = 276;
}

pub mod ethertype {
    /// A value up to this is an IEEE 802.3 length, followed by an LLC header.
    pub const MAX_LLC_LENGTH: u16 = 1500;
    pub const IPV4: u16 = 0x0800;
    pub const ARP: u16 = 0x0806;
    pub const VLAN: u16 = 0x8100;
    pub const IPV6: u16 = 0x86DD;
    pub const MPLS: u16 = 0x8847;
    pub const MPLS_MULTICAST: u16 = 0x8848;
    pub const PPPOE_SESSION: u16 = 0x8864;
    pub const SERVICE_VLAN: u16 = 0x88A8;
    pub const VN_TAG: u16 = 0x8926;
    pub const HSR: u16 = 0x892F;
    /// IEEE 802.1BR.
    pub const PORT_EXTENDER: u16 = 0x893F;
    pub const LEGACY_SERVICE_VLAN: u16 = 0x9100;
}

/// The last two bytes of an Ethernet header and the first of an IPv4 header without options.
pub const IPV4_SIGNATURE: [u8; 3] = [0x08, 0x00, 0x45];
const ETHERNET_HEADER_LENGTH: usize = 14;
/// An 802.2 SNAP header, up to the ethertype that it ends with.
const SNAP_PREFIX: [u8; 6] = [0xAA, 0xAA, 3, 0, 0, 0];
const MPLS_BOTTOM_OF_STACK: u32 = 0x100;
const CONTROL_WORD_LENGTH: usize = 4;
const PPPOE_HEADER_LENGTH: usize = 6;
const PPP_IPV4: u16 = 0x0021;
const PPP_IPV6: u16 = 0x0057;

/// The fast path. Returns the source and destination MAC addresses and the datagram if `packet` is unfragmented TCP in
/// IPv4 in untagged Ethernet, and `None` otherwise.
#[inline(always)]
pub fn parse_plain_tcp<'a>(packet: &Packet<'a>) -> Option<([Mac; 2], Datagram<'a>)> {
    // IP options are excluded, because they are rare and make every offset variable.
    let prefix = packet.data.first_chunk::<{ ETHERNET_HEADER_LENGTH + 1 }>();
    let [.., 0x08, 0x00, 0x45] = prefix.filter(|_| packet.link_type == link_type::ETHERNET)? else { return None };
    let mut macs = Default::default();
    let (_, payload) = parse_ethernet(packet.data, &mut macs)?;
    let (datagram, position) = ip::parse_ipv4(payload)?;
    (datagram.protocol == ip_protocol::TCP && position.is_none()).then_some((macs, datagram))
}

/// Returns the ethertype and the payload, and stores the source and destination addresses in `macs`. This runs for
/// every packet, so it splits a fixed-size array, which needs one length check, instead of using nom.
#[inline]
fn parse_ethernet<'a>(bytes: &'a [u8], macs: &mut [Mac; 2]) -> Option<(u16, &'a [u8])> {
    let (header, payload) = bytes.split_first_chunk::<ETHERNET_HEADER_LENGTH>()?;
    let (destination, rest) = header.split_first_chunk()?;
    let (source, ethertype) = rest.split_first_chunk()?;
    *macs = [Mac(*source), Mac(*destination)];
    Some((u16::from_be_bytes(*ethertype.first_chunk()?), payload))
}

/// Removes the header of a frame of `link_type`, and stores its addresses in `macs` if it has any.
pub fn decode_link<'a>(link_type: u32, bytes: &'a [u8], macs: &mut [Mac; 2]) -> Result<Layer<'a>, DecodeError> {
    use link_type::*;
    Ok(match link_type {
        ETHERNET => {
            let (ethertype, payload) = parse_ethernet(bytes, macs).ok_or(DecodeError::BadHeader)?;
            Layer::Ethertype(ethertype, payload)
        }
        // BSD loopback. The address family's number differs between systems, so the IP version is used instead.
        NULL | LOOP => {
            let (payload, _address_family) = be_u32(bytes)?;
            Layer::Link(RAW_IP, payload)
        }
        DLT_RAW | DLT_RAW_OPENBSD | RAW_IP | RAW_IPV4 | RAW_IPV6 => {
            let (_, first_byte) = u8(bytes)?;
            Layer::Ethertype(if first_byte >> 4 == 6 { ethertype::IPV6 } else { ethertype::IPV4 }, bytes)
        }
        LINUX_SLL => {
            let (payload, (_, address_length, address, ethertype)) =
                (take(5_usize), u8, take(8_usize), be_u16).parse(bytes)?;
            *macs = get_cooked_macs(address_length.into(), address);
            Layer::Ethertype(ethertype, payload)
        }
        LINUX_SLL2 => {
            let (payload, (ethertype, _, address_length, address)) =
                (be_u16, take(9_usize), u8, take(8_usize)).parse(bytes)?;
            *macs = get_cooked_macs(address_length.into(), address);
            Layer::Ethertype(ethertype, payload)
        }
        NFLOG => nflog::decode_nflog(bytes, macs)?,
        _ => return Err(DecodeError::LinkType(link_type)),
    })
}

/// Returns the addresses of a Linux cooked capture or NFLOG header, which has only a source address.
pub fn get_cooked_macs(address_length: u16, address: &[u8]) -> [Mac; 2] {
    let source = address.first_chunk().filter(|_| usize::from(address_length) == size_of::<Mac>());
    [source.copied().map_or(Mac::UNKNOWN, Mac), Mac::UNKNOWN]
}

/// Decodes the header that `ethertype` identifies at the start of `bytes`.
pub fn decode_ethertype(ethertype: u16, bytes: &[u8]) -> Result<Layer<'_>, DecodeError> {
    use ethertype::*;
    match ethertype {
        IPV4 => to_ip_layer(ip::parse_ipv4(bytes)),
        IPV6 => to_ip_layer(ip::parse_ipv6(bytes)),
        ARP => Ok(Layer::Innermost(PacketContent::Arp(bytes))),
        VLAN | SERVICE_VLAN | LEGACY_SERVICE_VLAN => decode_tag(2, bytes),
        HSR | VN_TAG => decode_tag(4, bytes),
        PORT_EXTENDER => decode_tag(6, bytes),
        PPPOE_SESSION => decode_pppoe(bytes),
        MPLS | MPLS_MULTICAST => decode_mpls(ethertype, bytes),
        ..=MAX_LLC_LENGTH if bytes.starts_with(&SNAP_PREFIX) => decode_tag(SNAP_PREFIX.len(), bytes),
        _ => Ok(Layer::Innermost(PacketContent::Other(ethertype, bytes))),
    }
}

/// Removes a tag of `tag_length` bytes and the ethertype that follows it.
#[inline]
fn decode_tag(tag_length: usize, bytes: &[u8]) -> Result<Layer<'_>, DecodeError> {
    let (payload, ethertype) = preceded(take(tag_length), be_u16).parse(bytes)?;
    Ok(Layer::Ethertype(ethertype, payload))
}

/// Returns the layer for the result of parsing an IP header.
#[inline]
pub fn to_ip_layer(parsed: Option<(Datagram<'_>, Option<FragmentPosition>)>) -> Result<Layer<'_>, DecodeError> {
    Ok(match parsed.ok_or(DecodeError::BadHeader)? {
        (datagram, None) => Layer::Datagram(datagram),
        (fragment, Some(position)) => Layer::Innermost(PacketContent::Fragment(fragment, position)),
    })
}

/// Removes a PPPoE session header and the PPP protocol field (RFC 2516).
fn decode_pppoe(bytes: &[u8]) -> Result<Layer<'_>, DecodeError> {
    // A protocol number's last byte is odd. A leading zero byte may be omitted (RFC 1661, 6.5).
    let compressed_protocol = verify(u8, |byte| byte & 1 == 1).map(u16::from);
    let (payload, protocol) = preceded(take(PPPOE_HEADER_LENGTH), alt((compressed_protocol, be_u16))).parse(bytes)?;
    Ok(match protocol {
        PPP_IPV4 => Layer::Ethertype(ethertype::IPV4, payload),
        PPP_IPV6 => Layer::Ethertype(ethertype::IPV6, payload),
        _ => Layer::Innermost(PacketContent::Other(ethertype::PPPOE_SESSION, bytes)),
    })
}

/// Removes one label. MPLS does not identify its payload: the last label precedes IP, or an Ethernet pseudowire with or
/// without a control word (RFC 4448, 4.6).
fn decode_mpls(ethertype: u16, bytes: &[u8]) -> Result<Layer<'_>, DecodeError> {
    let (payload, (label_entry, first_byte)) = (be_u32, peek(u8)).parse(bytes)?;
    if label_entry & MPLS_BOTTOM_OF_STACK == 0 {
        return Ok(Layer::Ethertype(ethertype, payload));
    }
    // A destination MAC address can start with any nibble, so the frame's own headers are tested first.
    let first_nibble = first_byte >> 4;
    let after_control_word = payload.get(CONTROL_WORD_LENGTH..).filter(|_| first_nibble == 0);
    let recognized_frame = after_control_word.into_iter().chain([payload]).find(|frame| is_ip_or_arp_frame(frame));
    Ok(match recognized_frame {
        None if matches!(first_nibble, 4 | 6) => Layer::Link(link_type::RAW_IP, payload),
        _ => Layer::Link(link_type::ETHERNET, recognized_frame.or(after_control_word).unwrap_or(payload)),
    })
}

/// Returns true if `frame` starts with an Ethernet header, any VLAN tags, and the first byte of IP or ARP.
fn is_ip_or_arp_frame(frame: &[u8]) -> bool {
    use ethertype::*;
    let Some((mut ethertype, mut payload)) = parse_ethernet(frame, &mut Default::default()) else { return false };
    while let VLAN | SERVICE_VLAN | LEGACY_SERVICE_VLAN = ethertype {
        let Ok(Layer::Ethertype(inner_type, inner_payload)) = decode_tag(2, payload) else { return false };
        ethertype = inner_type;
        payload = inner_payload;
    }
    matches!((ethertype, payload), (IPV4, [0x45..=0x4F, ..]) | (IPV6, [0x60..=0x6F, ..]) | (ARP, [0, 1, ..]))
}
