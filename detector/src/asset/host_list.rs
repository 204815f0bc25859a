//! Derives the list of hosts from the records of all addresses, which together show whose each MAC address is.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use parsers::{AppProtocol, Mac, Protocol, Transport};
use serde::{Deserialize, Serialize};

use super::device::Device;
use super::host_record::{
    HostAddress, HostRecord, HostService, MacBinding, MacEvidence, PeerRecord, ProtocolName, SeenPeriod, WireName,
};

/// A MAC address that sends for at least this many IPv4 addresses is a router's.
pub const MIN_ROUTER_ADDRESS_COUNT: u32 = 3;

/// One IP address that has sent a packet, or one MAC address that has sent a frame and belongs to no such address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub ip: Option<IpAddr>,
    /// Its own MAC addresses, the most recently used first. A host behind a router has none.
    pub macs: Vec<Mac>,
    /// The organization to which the first of `macs` is registered.
    pub vendor: Option<String>,
    pub protocols: BTreeSet<ProtocolName>,
    /// The name, roles and zone that the site's policy gives it.
    pub name: Option<String>,
    pub roles: Vec<String>,
    pub zone: Option<String>,
    /// The other IP addresses that have the first of `macs`.
    pub other_ips: Vec<IpAddr>,
    /// The MAC addresses of the routers that forwarded its packets.
    #[serde(rename = "routers")]
    pub router_macs: Vec<Mac>,
    /// It forwarded other hosts' packets.
    #[serde(rename = "router")]
    pub is_router: bool,
    pub names: Vec<WireName>,
    pub services: Vec<HostService>,
    pub peers: Vec<HostPeer>,
    #[serde(flatten)]
    pub period: SeenPeriod,
    /// The devices of the decoded protocols at `ip`.
    pub devices: Vec<Device>,
    /// What it reports about itself, as name and value. This is untrusted text from the wire.
    pub identity: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostPeer {
    pub address: HostAddress,
    #[serde(flatten)]
    pub traffic: PeerRecord,
}

impl Host {
    pub fn get_address(&self) -> HostAddress {
        self.ip.map_or_else(|| HostAddress::Mac(self.macs.first().copied().unwrap_or_default()), HostAddress::Ip)
    }

    pub fn has_address(&self, address: HostAddress) -> bool {
        match address {
            HostAddress::Ip(ip) => self.ip == Some(ip),
            HostAddress::Mac(mac) => self.macs.contains(&mac),
        }
    }
}

/// Returns the name for people of the protocol `name`, such as `IEC 104` for `iec104`.
pub fn format_protocol_label(name: &str) -> String {
    match (name.parse::<Protocol>(), name.parse::<AppProtocol>()) {
        (Ok(protocol), _) => protocol.get_name().into(),
        (_, Ok(protocol)) => protocol.get_label().into(),
        _ if name.starts_with("0x") => format!("EtherType {name}"),
        _ => name.into(),
    }
}

/// Removes ISO transport from `protocols` if they also have a protocol that it carries.
pub fn remove_carrier_protocol(protocols: &mut BTreeSet<ProtocolName>) {
    let carried = [AppProtocol::Mms, AppProtocol::S7, AppProtocol::S7Plus];
    if carried.into_iter().any(|protocol| protocols.contains(<&str>::from(protocol))) {
        protocols.remove(<&str>::from(AppProtocol::Cotp));
    }
}

/// How one MAC address is used, over all hosts.
#[derive(Clone, Copy, Default)]
struct MacUsage {
    /// Counts IPv4 addresses only, since one interface has several IPv6 addresses.
    address_count: u32,
    has_routed: bool,
}

/// The MAC addresses of one record, by whose they are.
#[derive(Default)]
struct MacAssignment {
    /// The most recently used first.
    own_macs: Vec<Mac>,
    router_macs: Vec<Mac>,
}

fn assign_macs(bindings: &BTreeMap<Mac, MacBinding>, usages: &BTreeMap<Mac, MacUsage>) -> MacAssignment {
    let mut bindings = Vec::from_iter(bindings);
    // A packet can be addressed to a forged MAC address, so a destination counts only if nothing else is known.
    if bindings.iter().any(|(_, binding)| binding.evidence > MacEvidence::Duplicate) {
        bindings.retain(|(_, binding)| binding.evidence != MacEvidence::Destination);
    }
    bindings.sort_by_key(|(_, binding)| Reverse(binding.last_seen));
    let mut assignment = MacAssignment::default();
    for (&mac, binding) in bindings {
        let usage = usages.get(&mac).copied().unwrap_or_default();
        let is_shared = usage.address_count >= MIN_ROUTER_ADDRESS_COUNT;
        let is_own = match binding.evidence {
            MacEvidence::OnLink | MacEvidence::Local => true,
            MacEvidence::InitialTtl => !is_shared,
            MacEvidence::Source | MacEvidence::Destination => {
                !is_shared && !usage.has_routed && !mac.is_virtual_router()
            }
            MacEvidence::Routed | MacEvidence::Duplicate => false,
        };
        if is_own { &mut assignment.own_macs } else { &mut assignment.router_macs }.push(mac);
    }
    assignment
}

/// Returns one service for each port and protocol. A port that carried no payload is named by its number.
fn list_services(services: BTreeSet<HostService>) -> Vec<HostService> {
    let mut protocols_by_port = BTreeMap::<(Transport, u16), BTreeSet<ProtocolName>>::new();
    for HostService { transport, port, protocol } in services {
        protocols_by_port.entry((transport, port)).or_default().extend(protocol);
    }
    let mut services = Vec::new();
    for ((transport, port), mut protocols) in protocols_by_port {
        remove_carrier_protocol(&mut protocols);
        if protocols.is_empty() {
            let decoded = Protocol::ALL.into_iter().find(|protocol| protocol.get_metadata().default_port == port);
            let name = decoded.map(<&str>::from).or(AppProtocol::from_port(transport, port).map(<&str>::from));
            services.push(HostService { transport, port, protocol: name.map(ProtocolName::from) });
        }
        services.extend(protocols.into_iter().map(|name| HostService { transport, port, protocol: Some(name) }));
    }
    services
}

/// Returns `None` if the address of `record` has sent nothing.
fn build_host(mut record: HostRecord, assignment: MacAssignment) -> Option<Host> {
    remove_carrier_protocol(&mut record.protocols);
    record.peers.values_mut().for_each(|peer| remove_carrier_protocol(&mut peer.protocols));
    Some(Host {
        ip: if let HostAddress::Ip(ip) = record.address { Some(ip) } else { None },
        macs: assignment.own_macs,
        vendor: None,
        protocols: record.protocols,
        name: None,
        roles: Vec::new(),
        zone: None,
        other_ips: Vec::new(),
        router_macs: assignment.router_macs,
        is_router: false,
        names: record.names.into_iter().collect(),
        services: list_services(record.services),
        peers: record.peers.into_iter().map(|(address, traffic)| HostPeer { address, traffic }).collect(),
        period: record.period?,
        devices: Vec::new(),
        identity: Vec::from_iter(record.vendor_class.map(|class| ("DHCP vendor class".to_owned(), class))),
    })
}

/// Bounds the list of a machine that sends from very many addresses.
const MAX_OTHER_IPS: usize = 16;

/// Returns the hosts of `records`, sorted by address, without `vendor`, `devices` and the fields from the policy.
pub fn build_host_list(records: impl IntoIterator<Item = HostRecord>) -> Vec<Host> {
    let mut ip_records = BTreeMap::new();
    let mut mac_records = BTreeMap::new();
    let mut usages = BTreeMap::<Mac, MacUsage>::new();
    for record in records.into_iter().filter(|record| record.period.is_some()) {
        match record.address {
            HostAddress::Mac(mac) => _ = mac_records.insert(mac, record),
            HostAddress::Ip(ip) => {
                for (&mac, binding) in &record.macs {
                    let usage = usages.entry(mac).or_default();
                    usage.address_count += u32::from(ip.is_ipv4());
                    usage.has_routed |= binding.evidence == MacEvidence::Routed;
                }
                ip_records.insert(ip, record);
            }
        }
    }

    let mut hosts = Vec::new();
    let mut ips_by_mac = BTreeMap::<Mac, Vec<IpAddr>>::new();
    let mut forwarding_periods = BTreeMap::<Mac, SeenPeriod>::new();
    for (ip, mut record) in ip_records {
        let assignment = assign_macs(&record.macs, &usages);
        for (&mac, period) in assignment.router_macs.iter().zip(std::iter::repeat(record.period).flatten()) {
            forwarding_periods.entry(mac).and_modify(|known| *known = known.union(period)).or_insert(period);
        }
        if let Some(&mac) = assignment.own_macs.first() {
            ips_by_mac.entry(mac).or_default().push(ip);
            // The IP address keeps its own times, because the interface may since have taken another.
            if let Some(layer2_record) = mac_records.get(&mac) {
                record.merge(HostRecord { period: None, ..layer2_record.clone() });
            }
        }
        hosts.extend(build_host(record, assignment));
    }

    for (&mac, &period) in &forwarding_periods {
        mac_records.entry(mac).or_insert_with(|| HostRecord::new(HostAddress::Mac(mac))).add_period(period);
    }
    for (mac, record) in mac_records {
        let Some(ips) = ips_by_mac.get(&mac) else {
            hosts.extend(build_host(record, MacAssignment { own_macs: vec![mac], router_macs: Vec::new() }));
            continue;
        };
        // The address that was used last is the one that the layer-2 frames keep alive.
        let find_index = |ip: &IpAddr| hosts.binary_search_by_key(&HostAddress::Ip(*ip), Host::get_address).ok();
        let index = ips.iter().filter_map(find_index).max_by_key(|&index| hosts[index].period.last_seen);
        if let Some((index, period)) = index.zip(record.period) {
            hosts[index].period = hosts[index].period.union(period);
        }
    }
    for host in &mut hosts {
        host.is_router = host.macs.iter().any(|mac| forwarding_periods.contains_key(mac));
        let ips = host.macs.first().and_then(|mac| ips_by_mac.get(mac)).into_iter().flatten().copied();
        host.other_ips = ips.filter(|ip| Some(*ip) != host.ip).take(MAX_OTHER_IPS).collect();
    }
    hosts
}
