//! The run-time state of hosts, their TCP sessions, and network delays.

use rand::RngExt;

use super::Simulator;
use super::iec104_link::Iec104LinkState;
use crate::encode::frames::{append_arp_reply, append_arp_request};
use crate::encode::tcp::{ACK, RST, SYN, Side, TURNAROUND, TcpConnection};
use crate::site::host::Host;
use crate::time::{DurationMicros, MICROSECOND, TimestampMicros};

const FIRST_EPHEMERAL_PORT: u16 = 49_152;
const MAX_CLIENT_DELAY: DurationMicros = 1500 * MICROSECOND;

pub struct SimulatedHost {
    pub identity: Host,
    /// The link address that it uses as a DNP3 master.
    pub link_address: u16,
    /// It sends no frames before this time. `None` if it has never been down.
    pub down_until: Option<TimestampMicros>,
    /// Added to each round trip to it.
    pub extra_delay: DurationMicros,
    /// The sessions in which it is the server.
    pub sessions: Vec<TcpSession>,
    /// The host that forwards its frames to the local network. `None` if it is on that network.
    pub router: Option<usize>,
    /// Its periodic NTP queries are suspended until this time.
    pub ntp_suspended_until: TimestampMicros,
    last_client_port: Option<u16>,
}

impl SimulatedHost {
    pub fn new(identity: Host, link_address: u16) -> Self {
        Self {
            identity,
            link_address,
            down_until: None,
            extra_delay: 0,
            sessions: Vec::new(),
            router: None,
            ntp_suspended_until: 0,
            last_client_port: None,
        }
    }
}

pub struct TcpSession {
    pub client: usize,
    server_port: u16,
    pub tcp: TcpConnection,
    /// The number of the latest request, such as a Modbus transaction id or a DNP3 application sequence number.
    pub sequence: u16,
    /// The next DNP3 transport sequence number, indexed by [`Side`].
    pub transport_sequences: [u8; 2],
    pub iec104: Iec104LinkState,
}

/// The position of a session. It is valid until a session of the same server is closed.
#[derive(Clone, Copy)]
pub struct SessionId {
    pub(super) server: usize,
    pub(super) index: usize,
}

impl Simulator<'_> {
    /// Returns a connection from the client's next ephemeral port, on which nothing has been sent.
    pub fn create_connection(&mut self, client: usize, server: Host, server_port: u16) -> TcpConnection {
        let client = &mut self.hosts[client];
        let last_port = client.last_client_port.unwrap_or_else(|| self.rng.random());
        let client_port = last_port.wrapping_add(1) | FIRST_EPHEMERAL_PORT;
        client.last_client_port = Some(client_port);
        TcpConnection::new(client.identity, client_port, server, server_port, self.now, &mut self.rng)
    }

    pub fn is_down(&self, host: usize) -> bool {
        self.hosts[host].down_until.is_some_and(|down_until| self.now < down_until)
    }

    /// Returns the client's session with a server, and opens it if there is none. If it has to be opened and the server
    /// is down, this sends only a SYN and returns `None`.
    pub fn connect(
        &mut self,
        client: usize,
        server: usize,
        server_port: u16,
        round_trip: DurationMicros,
    ) -> Option<SessionId> {
        let sessions = &mut self.hosts[server].sessions;
        if let Some(index) =
            sessions.iter().position(|session| session.client == client && session.server_port == server_port)
        {
            sessions[index].tcp.clock = sessions[index].tcp.clock.max(self.now);
            return Some(SessionId { server, index });
        }
        let mut tcp = self.create_connection(client, self.hosts[server].identity, server_port);
        if let Some(router) = self.hosts[server].router {
            tcp.set_server_source_mac(self.hosts[router].identity.mac);
        }
        if self.is_down(server) {
            tcp.send_flags(&mut self.tap, Side::Client, 0, SYN);
            return None;
        }
        tcp.open(&mut self.tap, round_trip);
        let sessions = &mut self.hosts[server].sessions;
        let iec104 = Iec104LinkState::default();
        sessions.push(TcpSession { client, server_port, tcp, sequence: 0, transport_sequences: [0; 2], iec104 });
        Some(SessionId { server, index: sessions.len() - 1 })
    }

    /// Like [`Simulator::connect`], to the protocol port of `device`.
    pub fn connect_to_device(&mut self, client: usize, device: usize) -> Option<SessionId> {
        let round_trip = self.sample_round_trip(device);
        let device = &self.site.devices[device];
        self.connect(client, device.host, device.port(), round_trip)
    }

    pub fn get_session(&mut self, session: SessionId) -> &mut TcpSession {
        &mut self.hosts[session.server].sessions[session.index]
    }

    /// Sends `payload` from `side`, `delay` after the session's previous segment.
    pub fn send_payload(&mut self, session: SessionId, side: Side, delay: DurationMicros, payload: &[u8]) {
        self.hosts[session.server].sessions[session.index].tcp.send_payload(&mut self.tap, side, delay, payload);
    }

    /// Sends an empty acknowledgement from `side`, `delay` after the session's previous segment.
    pub fn send_ack(&mut self, session: SessionId, side: Side, delay: DurationMicros) {
        self.hosts[session.server].sessions[session.index].tcp.send_flags(&mut self.tap, side, delay, ACK);
    }

    /// Sends an opaque `request` on the local network and, unless the server is down, its `response`.
    pub fn exchange_messages(
        &mut self,
        client: usize,
        server: usize,
        server_port: u16,
        request: &[u8],
        response: &[u8],
    ) {
        let Some(session) = self.connect(client, server, server_port, TURNAROUND) else { return };
        let client_delay = self.sample_client_delay();
        let server_delay: DurationMicros = self.rng.random_range(600..2500);
        self.send_payload(session, Side::Client, client_delay, request);
        if !self.is_down(server) {
            self.send_payload(session, Side::Server, server_delay, response);
            self.send_ack(session, Side::Client, TURNAROUND);
        }
    }

    /// Ends the client's sessions with a server without sending anything, and returns their connections.
    pub fn remove_connections(&mut self, client: usize, server: usize) -> Vec<TcpConnection> {
        let sessions = self.hosts[server].sessions.extract_if(.., |session| session.client == client);
        let mut connections = Vec::from_iter(sessions.map(|session| session.tcp));
        connections.iter_mut().for_each(|tcp| tcp.clock = tcp.clock.max(self.now));
        connections
    }

    /// Closes the client's sessions with a server, or resets them if the server is down.
    pub fn close_sessions(&mut self, client: usize, server: usize) {
        let is_server_down = self.is_down(server);
        for mut tcp in self.remove_connections(client, server) {
            if is_server_down {
                tcp.send_flags(&mut self.tap, Side::Client, TURNAROUND, RST | ACK);
            } else {
                tcp.close(&mut self.tap, TURNAROUND);
            }
        }
    }

    pub fn close_all_sessions(&mut self, client: usize) {
        for server in 0..self.hosts.len() {
            self.close_sessions(client, server);
        }
    }

    /// Sends an ARP request from the host `requester` for the host `target`, which replies unless it is down.
    pub fn resolve_address(&mut self, requester: usize, target: usize) {
        let requester_identity = self.hosts[requester].identity;
        let target_identity = self.hosts[target].identity;
        self.tap.queue_frame(self.now, |frame| append_arp_request(frame, &requester_identity, target_identity.address));
        if !self.is_down(target) {
            let reply_time = self.now + TURNAROUND / 2;
            self.tap.queue_frame(reply_time, |frame| append_arp_reply(frame, &target_identity, &requester_identity));
        }
    }

    /// Returns a random time that a client takes to send its next message.
    pub fn sample_client_delay(&mut self) -> DurationMicros {
        self.rng.random_range(TURNAROUND..MAX_CLIENT_DELAY)
    }

    /// Returns a random network round-trip time to `device`.
    pub fn sample_round_trip(&mut self, device: usize) -> DurationMicros {
        let device = &self.site.devices[device];
        TURNAROUND + self.add_jitter(device.link_delay + self.hosts[device.host].extra_delay, 1.5)
    }

    /// Returns a random time from a request to the response of `device`, including its processing time.
    pub(super) fn sample_response_delay(&mut self, device: usize) -> DurationMicros {
        self.sample_round_trip(device) + self.add_jitter(self.site.devices[device].latency, 0.6)
    }

    /// Returns `min_delay` plus up to `max_ratio` times `min_delay`, skewed towards small additions.
    fn add_jitter(&mut self, min_delay: DurationMicros, max_ratio: f64) -> DurationMicros {
        let uniform: f64 = self.rng.random();
        min_delay + (min_delay as f64 * max_ratio * uniform * uniform * uniform) as i64
    }
}
