//! Port-based heuristics. They only break ties: protocols and roles are detected from the payload.

use crate::event::{FlowRecord, Protocol};

/// Ports below this are never assigned as ephemeral ports.
const MIN_REGISTERED_PORT: u16 = 1024;
/// The start of Linux's ephemeral port range.
const MIN_EPHEMERAL_PORT: u16 = 32_768;
/// Registered ports of other common services: RDP, OPC UA, MQTT, alternative HTTP, and EtherNet/IP.
const COMMON_SERVICE_PORTS: [u16; 7] = [3389, 4840, 1883, 8883, 8080, 8443, 44_818];

/// Returns true if `port` is the default port of a [`Protocol`].
#[inline]
pub fn is_default_port(port: u16) -> bool {
    Protocol::ALL.into_iter().any(|protocol| protocol.get_metadata().default_port == port)
}

/// Returns true if `port` is the TLS port of a [`Protocol`].
#[inline]
pub fn is_tls_port(port: u16) -> bool {
    Protocol::ALL.into_iter().any(|protocol| protocol.get_metadata().tls_port == port)
}

/// Returns true for a default port that no system assigns at random, such as 502.
#[inline]
fn is_privileged_default_port(port: u16) -> bool {
    port < MIN_REGISTERED_PORT && is_default_port(port)
}

/// Returns the port that identifies the service: the server's, unless a device connects out from its own service port.
pub(crate) fn get_service_port(flow: &FlowRecord) -> u16 {
    if is_privileged_default_port(flow.client.port) { flow.client.port } else { flow.server.port }
}

pub(crate) fn is_on_default_port(flow: &FlowRecord) -> bool {
    is_default_port(get_service_port(flow))
}

/// Returns true if the sender of a packet from `source_port` to `destination_port` probably initiated the flow.
pub(crate) fn is_likely_client([source_port, destination_port]: [u16; 2]) -> bool {
    rank_client_port(source_port) >= rank_client_port(destination_port)
}

/// Returns a rank that is higher the more likely `port` is to be a client's.
fn rank_client_port(port: u16) -> u8 {
    match port {
        _ if is_privileged_default_port(port) => 0,
        ..MIN_REGISTERED_PORT => 1,
        _ if is_default_port(port) || is_tls_port(port) || COMMON_SERVICE_PORTS.contains(&port) => 2,
        MIN_REGISTERED_PORT..MIN_EPHEMERAL_PORT => 3,
        _ => 4,
    }
}
