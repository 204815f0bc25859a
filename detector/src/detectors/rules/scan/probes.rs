//! Decides which requests, responses, flows and ARP packets are probes.

use std::hash::Hash;
use std::net::IpAddr;

use parsers::{ArpPacket, FlowPhase, FlowRecord, Message, Operation, Transport};

use super::state::{Probe, ScanType, hash_item};
use super::{ScanDetector, ScanKey};
use crate::alert::Entity;
use crate::asset::device::Device;
use crate::baseline::Service;
use crate::detectors::rules::context::RuleContext;
use crate::detectors::rules::services::is_ics_port;
use crate::handler::MessageContext;

impl ScanDetector {
    /// Adds a probe of `item` by the master of `message`.
    fn add_message_probe(&mut self, rules: &mut RuleContext, message: &Message, scan_type: ScanType, item: impl Hash) {
        let device = Device::from_message(message);
        let target = if scan_type == ScanType::Units { Entity::Host(device.ip) } else { Entity::Device(device) };
        let mut probe = Probe::new(item, target, message.time, message.frame_number);
        // The master of a large site has one or two polls that fail at each of many devices.
        if scan_type == ScanType::Points && !rules.index.has_baseline {
            probe.group = hash_item(&probe.target);
        }
        self.add_probe(rules, ScanKey { source: message.get_master().ip, scan_type }, probe);
    }

    fn add_flow_probe(&mut self, rules: &mut RuleContext, flow: &FlowRecord) {
        let FlowRecord { client, server, first_seen, frame_number, .. } = *flow;
        let probe = Probe::new((server.ip, server.port), Entity::Host(server.ip), first_seen, frame_number);
        self.add_probe(rules, ScanKey { source: client.ip, scan_type: ScanType::Hosts }, probe);
    }

    /// Call it for each request that no baseline entry allows.
    pub fn on_unauthorized_request(
        &mut self,
        rules: &mut RuleContext,
        context: &MessageContext,
        operation: Operation,
        is_authorized_master: bool,
    ) {
        use Operation::{DisableUnsolicited, EnableUnsolicited, Housekeeping, Identify, Read, SetClock};
        let request = context.message;
        let device = Device::from_message(request);
        let has_baseline = rules.index.has_baseline;
        let is_known_device =
            if has_baseline { rules.index.devices.contains_key(&device) } else { context.device_id.is_some() };
        if !is_known_device {
            self.add_message_probe(rules, request, ScanType::Units, device.unit);
        }
        if !has_baseline {
            return;
        }
        // The start-up sequence of another master uses half a dozen such functions.
        let is_startup_operation =
            matches!(operation, Housekeeping | EnableUnsolicited | DisableUnsolicited | SetClock);
        if is_authorized_master || !is_startup_operation {
            self.add_message_probe(rules, request, ScanType::Functions, (device.protocol, request.function));
        }
        if matches!(operation, Read | Identify)
            && let Some(range) = context.batch.get_ranges(request).first()
        {
            let item = (range.point_type, range.group, range.variation, range.start);
            self.add_message_probe(rules, request, ScanType::Points, item);
        }
    }

    /// Call it for each allowed request to a unit that has never responded. A master of a host's global unit may send
    /// housekeeping to any unit of that host.
    #[inline]
    pub fn on_request_to_silent_unit(&mut self, rules: &mut RuleContext, request: &Message) {
        let device = Device::from_message(request);
        let is_single_unit = device.to_global_unit().is_some_and(|global_unit| global_unit != device);
        if is_single_unit && rules.index.has_baseline && !rules.index.devices.contains_key(&device) {
            self.add_message_probe(rules, request, ScanType::Units, device.unit);
        }
    }

    /// `request_hash` is the content hash of the latest request from that master to that device.
    #[inline]
    pub fn on_response(&mut self, rules: &mut RuleContext, response: &Message, request_hash: u32) {
        if !rules.index.has_baseline {
            self.record_request_result(rules, response, request_hash);
        }
    }

    /// Adds a failed request as a probe, and removes the probe of a unit that has responded.
    fn record_request_result(&mut self, rules: &mut RuleContext, response: &Message, request_hash: u32) {
        let unit_scan_key = ScanKey { source: response.dst.ip, scan_type: ScanType::Units };
        if response.is_unit_unreachable() {
            self.add_message_probe(rules, response, ScanType::Units, response.unit);
        } else if let Some(scan) = self.scans.get_mut(&unit_scan_key) {
            let unit_hash = hash_item(response.unit);
            scan.probes.retain(|probe| probe.item_hash != unit_hash);
        }
        if response.is_function_unsupported() {
            let function = response.request.map(|request| request.function).or(response.function);
            self.add_message_probe(rules, response, ScanType::Functions, (response.get_protocol(), function));
        } else if response.is_address_rejected() {
            self.add_message_probe(rules, response, ScanType::Points, request_hash);
        }
    }

    /// Call it for each new flow whose service the baseline lacks.
    #[inline]
    pub fn on_unknown_service(&mut self, rules: &mut RuleContext, flow: &FlowRecord) {
        let has_ics_server = rules.index.is_ics(flow.server.ip) || is_ics_port(flow.server.port);
        if has_ics_server && (flow.has_syn || flow.transport != Transport::Tcp) {
            self.add_flow_probe(rules, flow);
        }
    }

    /// Adds a failed connection to a local server. Those to the internet fail in large numbers whenever an uplink does.
    #[inline]
    pub fn on_flow_updated(&mut self, rules: &mut RuleContext, flow: &FlowRecord) {
        let [_, server_packet_count] = flow.packet_counts;
        let has_failed =
            flow.phase == FlowPhase::Ended && flow.has_syn && (flow.is_refused || server_packet_count == 0);
        if has_failed && is_local(flow.client.ip, flow.server.ip) && !rules.index.has_service(Service::from_flow(flow))
        {
            self.add_flow_probe(rules, flow);
        }
    }

    /// Adds an ARP request for an unknown address, if it comes from an ICS host or an unknown host.
    pub fn on_arp(&mut self, rules: &mut RuleContext, arp: &ArpPacket) {
        let ArpPacket { sender_ip: source, target_ip, time, frame_number, .. } = *arp;
        let index = rules.index;
        let is_monitored_source = index.has_baseline && (index.is_ics(source) || !index.is_known_host(source));
        if is_monitored_source && !arp.is_reply && !source.is_unspecified() && !index.is_known_host(target_ip) {
            let probe = Probe::new(target_ip, Entity::Host(target_ip), time, frame_number);
            self.add_probe(rules, ScanKey { source, scan_type: ScanType::Arp }, probe);
        }
    }
}

/// Returns true if `server` has a private IPv4 address, or shares a /16 (IPv4) or a /48 (IPv6) with `client`.
fn is_local(client: IpAddr, server: IpAddr) -> bool {
    match (client, server) {
        (IpAddr::V4(client), IpAddr::V4(server)) => client.octets()[..2] == server.octets()[..2] || server.is_private(),
        (IpAddr::V6(client), IpAddr::V6(server)) => client.segments()[..3] == server.segments()[..3],
        _ => false,
    }
}
