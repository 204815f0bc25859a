//! The signatures of protocols: what the start of a TCP segment or of a UDP payload holds, on any port.

use crc::{CRC_16_IBM_3740, Crc};

use crate::event::AppProtocol::{self, *};
use crate::event::Transport;

const HTTP_PREFIXES: [&[u8]; 8] =
    [b"HTTP/1.", b"GET /", b"POST /", b"PUT /", b"HEAD /", b"DELETE /", b"OPTIONS /", b"PRI * HTTP/2"];
/// OPC 10000-6, 7.1.2 and 6.7.2: a message type and a chunk type.
const OPC_UA_PREFIXES: [&[u8]; 8] = [b"HELF", b"ACKF", b"ERRF", b"RHEF", b"OPNF", b"MSGF", b"MSGC", b"CLOF"];
const ENIP_HEADER_LENGTH: usize = 24;
/// The fields that every C37.118 frame has.
const MIN_SYNCHROPHASOR_LENGTH: usize = 16;
static SYNCHROPHASOR_CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_IBM_3740);

pub fn match_signature(transport: Transport, payload: &[u8]) -> Option<AppProtocol> {
    if is_ethernet_ip(payload) {
        Some(EthernetIp)
    } else if is_synchrophasor(payload) {
        Some(Synchrophasor)
    } else if transport == Transport::Tcp {
        match_tcp_signature(payload)
    } else {
        match_udp_signature(payload)
    }
}

fn match_tcp_signature(payload: &[u8]) -> Option<AppProtocol> {
    let has_prefix = |prefixes: &[&[u8]]| prefixes.iter().any(|prefix| payload.starts_with(prefix));
    Some(match payload {
        // RFC 1006.
        [3, 0, high, low, tpdu @ ..] if to_length(*high, *low) >= 7 => return identify_iso_transport(tpdu),
        [0, _, _, _, 0xFC..=0xFF, b'S', b'M', b'B', ..] => Smb,
        // A ClientHello or a ServerHello.
        [0x16, 3, 0..=4, _, _, 1 | 2, ..] => Tls,
        // One record of application data, as in a session that began before the capture.
        [0x17, 3, 0..=3, high, low, data @ ..] if to_length(*high, *low) == data.len() => Tls,
        // IAC and WILL, WONT, DO or DONT, for an assigned option (RFC 854).
        [0xFF, 0xFB..=0xFE, 0..=49] | [0xFF, 0xFB..=0xFE, 0..=49, 0xFF, 0xFA..=0xFE, ..] => Telnet,
        // Version 5, a PDU type, and the little-endian data representation.
        [5, 0, 0..=19, _, 0x10, 0, 0, 0, ..] => DceRpc,
        // CONNECT, whose length field has one or two bytes.
        [0x10, _, 0, 4, b'M', b'Q', b'T', b'T', ..] | [0x10, _, _, 0, 4, b'M', b'Q', b'T', b'T', ..] => Mqtt,
        // The wrapper of IEC 62056-47, and an association request or response.
        [0, 1, _, _, _, _, high, low, apdu @ ..]
            if matches!(apdu, [0x60 | 0x61, ..]) && to_length(*high, *low) == apdu.len() =>
        {
            Dlms
        }
        // A binary 3E frame to or from the connected station.
        [0x50 | 0xD0, 0, 0, 0xFF, 0xFF, 3, 0, ..] => Melsec,
        _ if has_prefix(&[b"SSH-1.", b"SSH-2."]) => Ssh,
        _ if has_prefix(&[b"RFB 00"]) => Vnc,
        _ if has_prefix(&[b"JRMI\0"]) => JavaRmi,
        _ if has_prefix(&[b"FINS\0"]) => Fins,
        _ if has_prefix(&[b"fox a "]) => Fox,
        _ if has_prefix(&HTTP_PREFIXES) => Http,
        // The message size is far below 16 MiB.
        [_, _, _, _, _, _, _, 0, ..] if has_prefix(&OPC_UA_PREFIXES) => OpcUa,
        _ => return None,
    })
}

fn match_udp_signature(payload: &[u8]) -> Option<AppProtocol> {
    Some(match payload {
        // The BACnet virtual link header (ASHRAE 135, annex J).
        [0x81, 0..=0x0C, high, low, ..] if to_length(*high, *low) == payload.len() => Bacnet,
        [6, 0x10, 2..=9, _, high, low, ..] if to_length(*high, *low) == payload.len() => Knx,
        // A sequence, the version, and then a community or a version 3 header.
        [0x30, 0..=0x7F, 2, 1, 0 | 1 | 3, 4 | 0x30, ..]
        | [0x30, 0x81, _, 2, 1, 0 | 1 | 3, 4 | 0x30, ..]
        | [0x30, 0x82, _, _, 2, 1, 0 | 1 | 3, 4 | 0x30, ..] => Snmp,
        _ => return None,
    })
}

fn to_length(high: u8, low: u8) -> usize {
    u16::from_be_bytes([high, low]).into()
}

/// Returns what an ISO 8073 `tpdu` carries, or `Cotp` if it does not show that.
fn identify_iso_transport(tpdu: &[u8]) -> Option<AppProtocol> {
    Some(match tpdu {
        [2, 0xF0, _, 0x32, 1..=7, 0, 0, ..] => S7,
        [2, 0xF0, _, 0x72, 1..=3, ..] => S7Plus,
        // ISO 8327: GIVE TOKENS and DATA, or CONNECT or ACCEPT with their parameters. ICCP is MMS too.
        [2, 0xF0, _, 1, 0, 1, 0, ..] | [2, 0xF0, _, 0x0D | 0x0E, _, 1 | 5 | 0x14 | 0xC1, ..] => Mms,
        // The MCS connect PDUs, and the negotiation in a connection request or confirm (MS-RDPBCGR, 2.2.1).
        [2, 0xF0, _, 0x7F, 0x65 | 0x66, ..] | [14, 0xE0 | 0xD0, _, _, _, _, _, 1..=3, _, 8, 0, ..] => Rdp,
        [_, 0xE0, _, _, _, _, _, cookie @ ..] if cookie.starts_with(b"Cookie: msts") => Rdp,
        [2, 0xF0, ..] | [6..=0xFF, 0xE0 | 0xD0 | 0x80, ..] => Cotp,
        _ => return None,
    })
}

/// Returns true for one EtherNet/IP encapsulation message with a known command, no error and no options.
fn is_ethernet_ip(payload: &[u8]) -> bool {
    let Some((header, data)) = payload.split_first_chunk::<ENIP_HEADER_LENGTH>() else { return false };
    let [0x04 | 0x63..=0x66 | 0x6F | 0x70, 0, low, high, _, _, _, _, 0, 0, 0, 0, .., 0, 0, 0, 0] = *header else {
        return false;
    };
    to_length(high, low) == data.len()
}

/// Returns true if `payload` starts with an IEEE C37.118 frame whose checksum is correct.
fn is_synchrophasor(payload: &[u8]) -> bool {
    let [0xAA, 0x01..=0x5F, high, low, ..] = *payload else { return false };
    let frame = payload.get(..to_length(high, low)).filter(|frame| frame.len() >= MIN_SYNCHROPHASOR_LENGTH);
    let parts = frame.and_then(<[u8]>::split_last_chunk);
    parts.is_some_and(|(content, checksum)| SYNCHROPHASOR_CRC.checksum(content) == u16::from_be_bytes(*checksum))
}
