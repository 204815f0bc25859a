//! The entries of a baseline, indexed for lookup on the packet path.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parsers::{Duration, Layer2Protocol, Mac, PointType, Transport};

use super::novelty::{NoveltyEstimator, TableWrites};
use super::peer::{PeerBaseline, Permission};
use super::timeouts::seconds_to_duration;
use super::{Access, Baseline, BaselineEntry, ProtocolException, Service, ServiceRange};
use crate::asset::device::Device;
use crate::asset::host_list::MIN_ROUTER_ADDRESS_COUNT;

#[derive(Clone, Debug, Default)]
pub struct BaselineIndex {
    /// If false, the index holds only accepted entries, and only the protocol rules apply.
    pub has_baseline: bool,
    /// `layer2_senders` has every sender that training observed.
    pub has_learned_layer2: bool,
    pub layer2_senders: HashSet<(Mac, Layer2Protocol)>,
    pub training_duration: Duration,
    /// The longest expected gap in the traffic of the whole tap.
    pub tap_silence: Duration,
    pub devices: HashMap<Device, DeviceBaseline>,
    hosts: HashMap<IpAddr, HostBaseline>,
    /// By master and device.
    peers: HashMap<(IpAddr, Device), Arc<PeerBaseline>>,
    services: HashSet<Service>,
    /// The client and server of each of `services`.
    host_pairs: HashSet<(IpAddr, IpAddr)>,
    /// The server, transport and port of each of `services`.
    server_ports: HashSet<(IpAddr, Transport, u16)>,
    /// The client, transport and server port of each of `services`.
    client_ports: HashSet<(IpAddr, Transport, u16)>,
    /// Counts IPv4 addresses only, since one interface has several IPv6 addresses.
    address_count_by_mac: HashMap<Mac, u32>,
    /// The MAC addresses of the hosts that have sent from a virtual router's address.
    router_group_macs: HashSet<Mac>,
    /// The text of the `habit` lines.
    model_exceptions: HashSet<String>,
    /// Shared by all pairs of master and device that have no entry.
    empty_peer: Arc<PeerBaseline>,
}

#[derive(Clone, Debug, Default)]
pub struct HostBaseline {
    /// It has a `host` or `standby` line, and is not only named in other lines.
    pub is_known: bool,
    pub macs: Vec<Mac>,
    /// It is a master, a device or a standby.
    pub is_ics: bool,
    /// It is the master in a `link` line.
    pub is_master: bool,
    /// Set if it is a standby.
    pub primary: Option<IpAddr>,
    pub peak_connections: u32,
    pub max_point_count: u32,
    pub max_repeat_count: u32,
    pub clock_offsets: Vec<Duration>,
    pub reads: NoveltyEstimator,
    /// By table, since a setpoint that is written hourly does not predict breakers that are operated monthly.
    writes: BTreeMap<Option<PointType>, TableWrites>,
    /// It may send writes whose addresses are not decoded.
    has_opaque_writes: bool,
    pub exceptions: Vec<ProtocolException>,
    /// The ranges whose client it is.
    service_ranges: Vec<ServiceRange>,
}

#[derive(Clone, Debug, Default)]
pub struct DeviceBaseline {
    /// The highest count of responses in 10 seconds.
    pub peak: u32,
    /// The longest expected gap between responses. `None` if silence is not monitored.
    pub silence: Option<Duration>,
    pub masters: Vec<MasterAddress>,
}

#[derive(Clone, Copy, Debug)]
pub struct MasterAddress {
    pub ip: IpAddr,
    pub link_address: Option<u16>,
}

impl HostBaseline {
    /// Returns true if the write `access`, which no entry allows, is consistent with this master's training data.
    /// `is_known_point` is true if the master wrote that point with another function.
    pub fn expects_write(&self, access: &Access, is_known_point: bool) -> bool {
        self.writes.get(&access.action.table).is_some_and(|writes| {
            if is_known_point { writes.expects_new_function() } else { writes.expects_new_point(access.addresses) }
        })
    }

    /// Returns true if any `allow` line permits this host a write.
    pub fn may_write(&self) -> bool {
        !self.writes.is_empty() || self.has_opaque_writes
    }
}

fn raise_limit(limit: &mut u32, value: u32) {
    *limit = value.max(*limit);
}

impl BaselineIndex {
    /// `accepted` holds the entries that operators have added. They apply with or without a `baseline`.
    pub fn new(baseline: Option<&Baseline>, accepted: &[BaselineEntry]) -> BaselineIndex {
        let mut index = BaselineIndex { has_baseline: baseline.is_some(), ..BaselineIndex::default() };
        for entry in baseline.iter().flat_map(|baseline| &baseline.entries).chain(accepted) {
            index.add_entry(entry);
        }
        let group_members = index.hosts.values().filter(|host| host.macs.iter().any(|mac| mac.is_virtual_router()));
        index.router_group_macs = group_members.flat_map(|host| host.macs.iter().copied()).collect();
        for peer in index.peers.values_mut() {
            Arc::make_mut(peer).sort_permissions();
        }
        index
    }

    fn add_entry(&mut self, entry: &BaselineEntry) {
        match *entry {
            BaselineEntry::Learning { seconds, silence } => {
                self.training_duration = self.training_duration.max(seconds_to_duration(seconds));
                self.tap_silence = self.tap_silence.max(seconds_to_duration(silence));
            }
            BaselineEntry::Host { ip, mac } => {
                let host = self.get_or_insert_host(ip);
                host.is_known = true;
                host.macs.extend(mac);
                if let Some(mac) = mac.filter(|_| ip.is_ipv4()) {
                    *self.address_count_by_mac.entry(mac).or_default() += 1;
                }
            }
            BaselineEntry::Standby { ip, primary } => {
                let host = self.get_or_insert_host(ip);
                host.is_known = true;
                host.is_ics = true;
                host.primary = Some(primary);
            }
            BaselineEntry::Service(service @ Service { client, server, transport, port }) => {
                self.get_or_insert_host(client);
                self.get_or_insert_host(server);
                self.services.insert(service);
                self.host_pairs.insert((client, server));
                self.server_ports.insert((server, transport, port));
                self.client_ports.insert((client, transport, port));
            }
            BaselineEntry::ServiceRange(range) => {
                self.get_or_insert_host(range.first.client).service_ranges.push(range)
            }
            BaselineEntry::Server { ip, peak } => raise_limit(&mut self.get_or_insert_host(ip).peak_connections, peak),
            BaselineEntry::Device { device, peak, silence } => {
                self.get_or_insert_host(device.ip).is_ics = true;
                let device = self.devices.entry(device).or_default();
                raise_limit(&mut device.peak, peak);
                device.silence = device.silence.max(silence.map(seconds_to_duration));
            }
            BaselineEntry::Link { master, device, address, peak } => {
                self.get_or_insert_host(device.ip).is_ics = true;
                let host = self.get_or_insert_host(master);
                host.is_ics = true;
                host.is_master = true;
                let master_address = MasterAddress { ip: master, link_address: address };
                self.devices.entry(device).or_default().masters.push(master_address);
                let peer = self.get_or_insert_peer(master, device);
                peer.is_authorized_master = true;
                raise_limit(&mut peer.peak, peak);
            }
            BaselineEntry::Allow { master, device, action, addresses, values, request_count } => {
                let permission = Permission { key: action.to_key(), action, addresses, values, request_count };
                let peer = self.get_or_insert_peer(master, device);
                peer.permissions.push(permission);
                let has_no_operand = action.object.is_none() && action.table.is_none() && addresses.is_none();
                let is_unrestricted = |code: &u8| has_no_operand && device.protocol.is_tunnel_function(*code);
                peer.unrestricted_functions.extend(action.function.filter(is_unrestricted));
                let host = self.get_or_insert_host(master);
                if action.is_write {
                    let writes = host.writes.entry(action.table).or_default();
                    writes.add_entry(device.protocol, action, addresses, request_count);
                } else if action.sets_values(device.protocol) {
                    host.has_opaque_writes = true;
                } else {
                    host.reads.add_item(request_count);
                }
            }
            BaselineEntry::Rate { master, device, peak } => {
                self.get_or_insert_host(master);
                raise_limit(&mut self.get_or_insert_peer(master, device).peak, peak);
            }
            BaselineEntry::Controls { master, point_count, repeat_count } => {
                let host = self.get_or_insert_host(master);
                raise_limit(&mut host.max_point_count, point_count);
                raise_limit(&mut host.max_repeat_count, repeat_count);
            }
            BaselineEntry::Clock { master, offset } => {
                self.get_or_insert_host(master).clock_offsets.push(Duration::SECOND.saturating_mul(offset));
            }
            BaselineEntry::ClockRegister { master, device, register } => {
                self.get_or_insert_host(master);
                self.get_or_insert_peer(master, device).clock_registers.push(register);
            }
            BaselineEntry::ProtocolException { ip, exception } => {
                self.get_or_insert_host(ip).exceptions.push(exception)
            }
            BaselineEntry::Layer2Learned => self.has_learned_layer2 = true,
            BaselineEntry::Layer2Sender { mac, protocol } => {
                self.layer2_senders.insert((mac, protocol));
            }
            BaselineEntry::ModelException { .. } => {
                self.model_exceptions.insert(entry.to_string());
            }
        }
    }

    fn get_or_insert_host(&mut self, ip: IpAddr) -> &mut HostBaseline {
        self.hosts.entry(ip).or_default()
    }

    fn get_or_insert_peer(&mut self, master: IpAddr, device: Device) -> &mut PeerBaseline {
        Arc::make_mut(self.peers.entry((master, device)).or_default())
    }

    /// Returns `None` if no entry names `ip`.
    #[inline]
    pub fn get_host(&self, ip: IpAddr) -> Option<&HostBaseline> {
        self.hosts.get(&ip)
    }

    pub fn is_known_host(&self, ip: IpAddr) -> bool {
        self.get_host(ip).is_some_and(|host| host.is_known)
    }

    pub fn is_ics(&self, ip: IpAddr) -> bool {
        self.get_host(ip).is_some_and(|host| host.is_ics)
    }

    /// Returns the address of the primary if `ip` is a standby, and otherwise `ip`.
    fn resolve_standby(&self, ip: IpAddr) -> IpAddr {
        self.get_host(ip).and_then(|host| host.primary).unwrap_or(ip)
    }

    /// Returns the baseline that applies to the requests of `ip`: for a standby, that of its primary.
    pub fn get_master(&self, ip: IpAddr) -> Option<&HostBaseline> {
        self.get_host(self.resolve_standby(ip))
    }

    /// Returns true if `ip` or its primary has `exception`.
    pub fn has_exception(&self, ip: IpAddr, exception: ProtocolException) -> bool {
        [self.get_host(ip), self.get_master(ip)].into_iter().flatten().any(|host| host.exceptions.contains(&exception))
    }

    /// Returns the permissions of `master` at `device`, including those that it inherits from its primary. A master
    /// of a host's global unit is a master of all its units, since a standby connection shows no other.
    pub fn get_peer(&self, master: IpAddr, device: Device) -> Arc<PeerBaseline> {
        let mut peer = self.get_listed_peer(master, device);
        let is_master_of = |global_unit| self.get_listed_peer(master, global_unit).is_authorized_master;
        if !peer.is_authorized_master && device.to_global_unit().is_some_and(is_master_of) {
            Arc::make_mut(&mut peer).is_authorized_master = true;
        }
        peer
    }

    fn get_listed_peer(&self, master: IpAddr, device: Device) -> Arc<PeerBaseline> {
        let Some(host) = self.get_host(master) else { return self.empty_peer.clone() };
        let own = self.peers.get(&(master, device));
        let primary = host.primary.filter(|primary| *primary != master);
        let inherited = primary.and_then(|primary| self.peers.get(&(primary, device)));
        match own.zip(inherited) {
            Some((own, inherited)) => Arc::new(own.union(inherited)),
            None => own.or(inherited).unwrap_or(&self.empty_peer).clone(),
        }
    }

    /// Returns true if an entry allows `service`, or allows it between the primaries of its hosts.
    pub fn has_service(&self, service: Service) -> bool {
        let resolve_standbys = || Service {
            client: self.resolve_standby(service.client),
            server: self.resolve_standby(service.server),
            ..service
        };
        let is_in_range = |range: &ServiceRange| range.contains(&service.into());
        self.services.contains(&service)
            || self.services.contains(&resolve_standbys())
            || self.get_host(service.client).is_some_and(|host| host.service_ranges.iter().any(is_in_range))
    }

    /// Returns true if any service exists between the two hosts or between their primaries, in either direction.
    pub fn has_host_pair(&self, first: IpAddr, second: IpAddr) -> bool {
        let has_pair = |a, b| self.host_pairs.contains(&(a, b)) || self.host_pairs.contains(&(b, a));
        has_pair(first, second) || has_pair(self.resolve_standby(first), self.resolve_standby(second))
    }

    /// Returns true if any client uses `port` of `server`.
    pub fn has_server_port(&self, server: IpAddr, transport: Transport, port: u16) -> bool {
        self.server_ports.contains(&(server, transport, port))
    }

    /// Returns true if the client of `service` uses its port on any server.
    pub fn has_client_port(&self, service: Service) -> bool {
        self.client_ports.contains(&(service.client, service.transport, service.port))
    }

    /// Returns true if `accept`, the entries that would allow a model's finding, are all `habit` lines of the index.
    pub fn has_model_exceptions(&self, accept: &[BaselineEntry]) -> bool {
        !accept.is_empty() && accept.iter().all(|entry| self.model_exceptions.contains(&entry.to_string()))
    }

    pub fn is_known_mac(&self, mac: Mac) -> bool {
        self.address_count_by_mac.contains_key(&mac)
    }

    pub fn is_router(&self, mac: Mac) -> bool {
        self.router_group_macs.contains(&mac)
            || self.address_count_by_mac.get(&mac).is_some_and(|count| *count >= MIN_ROUTER_ADDRESS_COUNT)
    }
}
