//! The discrete-event simulator: the run-time state of a site, and the traffic that its hosts exchange.
//!
//! A parameter named `device` is an index into the site's devices. One named `host`, `client` or `server` is an index
//! into [`Simulator::hosts`].

mod automation;
mod commands;
mod dnp3;
mod dnp3_master;
mod event_queue;
mod iec104_link;
mod iec104_master;
mod meter;
mod modbus;
mod normal_traffic;
mod outstation;
mod quirks;
mod routers;
mod sensors;
mod sessions;
mod station;

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use self::automation::AutomationState;
pub use self::automation::LoopState;
pub use self::commands::CommandRoute;
pub use self::dnp3_master::Startup;
use self::event_queue::EventQueue;
pub use self::iec104_link::Iec104Link;
pub use self::iec104_master::DIRECT_EXECUTE;
pub use self::sensors::{FalseDataInjection, FalseDataKind};
pub use self::sessions::SimulatedHost;
use self::station::StationState;
use crate::curve::mix_seed;
use crate::encode::tap::Tap;
use crate::encode::tcp::Side;
use crate::plant::{CircuitReading, Plant};
use crate::site::{MASTER, Site};
use crate::time::{DurationMicros, HOUR, TimestampMicros};

pub struct Simulator<'a> {
    pub site: &'a Site,
    pub now: TimestampMicros,
    pub rng: Pcg64Mcg,
    pub tap: Tap,
    pub plant: Plant<'a>,
    /// The site's hosts, followed by those that scenarios add.
    pub hosts: Vec<SimulatedHost>,
    /// One for each of the site's devices.
    pub device_states: Vec<SimulatedDeviceState>,
    /// The host that currently polls: the master or its standby.
    pub active_master: usize,
    pub automation: AutomationState,
    pub injections: Vec<FalseDataInjection>,
    /// The side whose next message is followed by a spoofed one with the same TCP sequence numbers.
    pub overwrite_side: Option<Side>,
    event_queue: EventQueue,
    // Scratch buffers.
    readings: Vec<CircuitReading>,
    message_buffer: Vec<u8>,
    payload_buffer: Vec<u8>,
}

#[derive(Default)]
pub struct SimulatedDeviceState {
    /// The master's regular polls are suspended until this time.
    pub unpolled_until: TimestampMicros,
    /// Until this time its TCP stack acknowledges requests, but its application does not respond.
    pub unresponsive_until: TimestampMicros,
    /// The exception code with which a meter responds to its next write, although it executes the write.
    pub next_write_exception: Option<u8>,
    pub station: StationState,

    // The remaining fields apply to an outstation.
    /// The internal indications that persist across responses.
    pub indications: u16,
    pub is_unsolicited_disabled: bool,
    /// True if each of its fragments starts at transport sequence number 0.
    pub resets_transport_sequence: bool,
    /// Added to the timestamps of its events.
    pub clock_offset: DurationMicros,
    /// Encoded class 1 events for the master's next event poll.
    pub buffered_events: Vec<u8>,
    /// True if the master does not confirm the next response that requests it.
    is_next_confirm_omitted: bool,
    unsolicited_sequence: u8,
    /// The application sequence number that an operate must have to match the latest select.
    operate_sequence: Option<u8>,
    /// The objects of the latest select, which the operate must repeat.
    selected_objects: Vec<u8>,
    /// The time of the latest counter freeze.
    frozen_at: TimestampMicros,
    /// For each point, the value in its latest event.
    last_event_values: Vec<f64>,
}

impl<'a> Simulator<'a> {
    /// Returns a simulator at time `start` with nothing scheduled. `seed` is combined with the site's seed.
    pub fn new(site: &'a Site, seed: u64, start: TimestampMicros) -> Self {
        let device_states = site.devices.iter().map(|device| SimulatedDeviceState {
            frozen_at: start - (start - device.phase).rem_euclid(HOUR),
            last_event_values: vec![0.0; device.points.len()],
            ..SimulatedDeviceState::default()
        });
        let mut hosts =
            Vec::from_iter(site.hosts.iter().map(|&host| SimulatedHost::new(host, site.master_link_address)));
        if let Some(pair) = site.router_pair {
            hosts[pair.remote_host].router = Some(pair.primary);
        }
        Self {
            site,
            now: start,
            rng: Pcg64Mcg::seed_from_u64(mix_seed(site.seed ^ seed, start)),
            tap: Tap::default(),
            plant: Plant::new(site),
            hosts,
            device_states: device_states.collect(),
            active_master: MASTER,
            automation: AutomationState::default(),
            injections: Vec::new(),
            overwrite_side: None,
            event_queue: EventQueue::default(),
            readings: Vec::new(),
            message_buffer: Vec::new(),
            payload_buffer: Vec::new(),
        }
    }
}
