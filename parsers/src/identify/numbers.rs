//! The protocols of ports, IP protocol numbers, EtherTypes and LLC addresses.

use crate::decode::MAX_LLC_LENGTH;
use crate::event::AppProtocol::{self, *};
use crate::event::{Layer2Protocol, Transport};

impl AppProtocol {
    /// Returns the protocol to which IANA or its vendor assigns `port`.
    pub fn from_port(transport: Transport, port: u16) -> Option<AppProtocol> {
        use Transport::{Tcp, Udp};
        Some(match (transport, port) {
            (Tcp, 19_998) => Iec104,
            (Tcp, 102) => Cotp,
            (Tcp, 3782) => Mms,
            (Tcp, 4712) | (Udp, 4713) => Synchrophasor,
            (_, 44_818) | (Udp, 2222) => EthernetIp,
            (Udp, 34_962..=34_964) => Profinet,
            (Tcp, 4840 | 4843) => OpcUa,
            (Udp, 47_808) => Bacnet,
            (Udp, 34_980) => EtherCat,
            (_, 4059) => Dlms,
            (_, 5094) => HartIp,
            (_, 9600) => Fins,
            (Tcp, 5007) => Melsec,
            (Tcp, 18_245) => Srtp,
            (Tcp, 48_898) => Ads,
            (Tcp, 1217 | 2455 | 11_740) => Codesys,
            (Tcp, 1962) => PcWorx,
            (Tcp, 1911 | 4911) => Fox,
            (Udp, 3671) => Knx,
            (Udp, 1502) => TriStation,
            (Tcp, 139 | 445) => Smb,
            (_, 3389) => Rdp,
            (Tcp, 22) => Ssh,
            (Tcp, 23) => Telnet,
            (Tcp, 5900..=5903) => Vnc,
            (Tcp, 5985 | 5986) => WinRm,
            (_, 135) => DceRpc,
            (Tcp, 1099) => JavaRmi,
            (Tcp, 20 | 21) => Ftp,
            (Udp, 69) => Tftp,
            (Udp, 161 | 162) => Snmp,
            (Tcp, 80 | 8080) => Http,
            (Tcp, 1883 | 8883) => Mqtt,
            (Tcp, 443 | 8443) => Tls,
            (Udp, 443) => Quic,
            (_, 53) => Dns,
            (Udp, 5353) => Mdns,
            (Udp, 5355) => Llmnr,
            (Udp, 137) => NetBiosNames,
            (Udp, 138) => NetBiosDatagrams,
            (Udp, 67 | 68) => Dhcp,
            (Udp, 546 | 547) => Dhcpv6,
            (Udp, 123) => Ntp,
            (Udp, 319 | 320) => Ptp,
            (Udp, 1900) => Ssdp,
            (Udp, 514) | (Tcp, 601) => Syslog,
            (Tcp, 25 | 587) => Smtp,
            (_, 389) => Ldap,
            (_, 88) => Kerberos,
            (Udp, 1812 | 1813) => Radius,
            (_, 111 | 2049) => SunRpc,
            (Tcp, 1433) => SqlServer,
            (Tcp, 3306) => MySql,
            (Tcp, 5432) => PostgreSql,
            (Udp, 500 | 4500) => Ipsec,
            (_, 1194) => OpenVpn,
            (Udp, 1985) => Hsrp,
            _ => return None,
        })
    }

    /// Returns the protocol of an IP protocol number other than TCP and UDP.
    pub(crate) fn from_ip_protocol(number: u8) -> Option<AppProtocol> {
        Some(match number {
            1 => Icmp,
            2 => Igmp,
            50 | 51 => Ipsec,
            58 => Icmpv6,
            89 => Ospf,
            112 => Vrrp,
            _ => return None,
        })
    }
}

impl Layer2Protocol {
    /// The protocols that [`Layer2Protocol::from_frame`] names.
    #[rustfmt::skip]
    pub const NAMED: [AppProtocol; 24] = [
        Goose, GseManagement, SampledValues, Profinet, EtherCat, Powerlink, Sercos, Cotp, Ptp, Stp, Lldp, Cdp, Lacp,
        Eapol, Mrp, Prp, Cfm, Pppoe, NetBios, Llc, Rarp, WakeOnLan, FlowControl, Loopback,
    ];

    /// Returns the protocol of a frame whose type or length field is `ethertype`.
    pub fn from_frame(ethertype: u16, payload: &[u8]) -> Layer2Protocol {
        Layer2Protocol::Named(match ethertype {
            ..=MAX_LLC_LENGTH => identify_llc(payload),
            0x0842 => WakeOnLan,
            0x8035 => Rarp,
            0x8808 => FlowControl,
            0x8809 => Lacp,
            0x8863 | 0x8864 => Pppoe,
            0x888E => Eapol,
            0x8892 => Profinet,
            0x88A4 => EtherCat,
            0x88AB => Powerlink,
            0x88B8 => Goose,
            0x88B9 => GseManagement,
            0x88BA => SampledValues,
            0x88CC => Lldp,
            0x88CD => Sercos,
            0x88E3 => Mrp,
            0x88F7 => Ptp,
            0x88FB => Prp,
            0x8902 => Cfm,
            0x9000 => Loopback,
            _ => return Layer2Protocol::Ethertype(ethertype),
        })
    }
}

fn identify_llc(payload: &[u8]) -> AppProtocol {
    match payload {
        // The second pattern is Cisco's per-VLAN spanning tree.
        [0x42, 0x42, ..] | [0xAA, 0xAA, 3, 0, 0, 0x0C, 0x01, 0x0B, ..] => Stp,
        [0xAA, 0xAA, 3, 0, 0, 0x0C, 0x20, 0x00, ..] => Cdp,
        [0xF0, 0xF0 | 0xF1, ..] => NetBios,
        // The OSI network layer: inactive, as in SINEC H1, or CLNP.
        [0xFE, 0xFE, 3, 0x00 | 0x81, ..] => Cotp,
        _ => Llc,
    }
}
