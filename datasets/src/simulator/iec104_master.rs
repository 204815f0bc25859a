//! The controlling station's procedures: start-up, interrogations, clock synchronisation, commands and switchover.

use rand::RngExt;

use super::commands::PointCommand;
use super::iec104_link::Iec104Link;
use super::{SimulatedHost, Simulator};
use crate::encode::iec104::*;
use crate::encode::tcp::Side;
use crate::site::points::{PointTable, SimulatedPoint, ValueFormat};
use crate::site::station::{Redundancy, Station};
use crate::site::{MASTER, STANDBY};
use crate::time::{DurationMicros, MINUTE, SECOND, TimestampMicros};

/// As a [`CommandRoute::function`](super::CommandRoute::function), an execute without a select.
pub const DIRECT_EXECUTE: u8 = 0;
/// The pause after a failed connection attempt.
const RECONNECT_DELAY: DurationMicros = 5 * SECOND;
const COUNTER_INTERVAL: DurationMicros = 15 * MINUTE;
const CLOCK_SYNC_INTERVAL: DurationMicros = 30 * MINUTE;

impl Simulator<'_> {
    /// Schedules the tasks of the station `device` and of its master, other than [`Self::scan_station`].
    pub(super) fn schedule_station_tasks(&mut self, device: usize, station: &Station) {
        self.device_states[device].station.backup_host = station.redundancy.map(|redundancy| match redundancy {
            Redundancy::Standby => STANDBY,
            Redundancy::Master => {
                self.hosts.push(SimulatedHost::new(self.site.hosts[MASTER], self.site.master_link_address));
                self.hosts.len() - 1
            }
        });
        // The initial values are not changes.
        self.take_changes(device);
        if station.is_connected_at_start {
            self.connect_before_capture(device);
        }
        let phase = self.site.devices[device].phase;
        if let Some(cycle_time) = station.cycle_time {
            self.schedule_periodic(cycle_time, phase, move |simulator, _| simulator.report_cyclic_values(device));
        }
        self.schedule_periodic(station.interrogation_interval, phase + 20 * SECOND, move |simulator, _| {
            simulator.interrogate_station(device)
        });
        self.schedule_periodic(COUNTER_INTERVAL, phase, move |simulator, _| simulator.interrogate_counters(device));
        self.schedule_periodic(CLOCK_SYNC_INTERVAL, phase + 7 * MINUTE, move |simulator, _| {
            simulator.set_station_clock(device, simulator.now)
        });
    }

    /// Opens and starts the connections of `device` without any captured frame, at random sequence numbers.
    fn connect_before_capture(&mut self, device: usize) {
        let tap = std::mem::take(&mut self.tap);
        self.scan_station(device);
        for link in self.list_links(device) {
            for side in [Side::Client, Side::Server] {
                let offset = self.rng.random();
                self.get_link_state(link).shift_sequence(side, offset);
            }
        }
        self.tap = tap;
    }

    /// Returns the host whose connection to the station `device` is normally started.
    pub fn get_controlling_host(&self, device: usize) -> usize {
        self.device_states[device].station.controlling_host.unwrap_or(self.active_master)
    }

    /// Restores the control room's connections to the station `device`, reports its changes and runs its timers.
    pub(super) fn scan_station(&mut self, device: usize) {
        let state = &self.device_states[device].station;
        if self.now >= state.suspended_until {
            let controlling_host = self.get_controlling_host(device);
            for host in [Some(self.active_master), state.backup_host].into_iter().flatten() {
                self.connect_to_station(host, device);
            }
            if self.is_down(self.site.devices[device].host) {
                self.device_states[device].station.suspended_until = self.now + RECONNECT_DELAY;
            } else if self.find_started_link(controlling_host, device).is_none() {
                self.run_station_startup(controlling_host, device);
            }
        }
        self.report_changes(device);
        self.list_links(device).into_iter().for_each(|link| self.check_link_timers(link));
    }

    fn run_station_startup(&mut self, client: usize, device: usize) {
        let Some(link) = self.start_data_transfer(client, device) else { return };
        if std::mem::take(&mut self.device_states[device].station.is_restart_pending) {
            let unit = self.site.devices[device].unit;
            // The cause of initialisation is a local power on.
            let asdu = Asdu::new(type_id::END_OF_INITIALIZATION, cause::INITIALIZED, unit, 0, &[0]);
            self.send_asdus(link, Side::Server, &[asdu]);
        }
        self.set_station_clock(device, self.now);
        self.interrogate_station(device);
    }

    pub fn find_started_link(&mut self, client: usize, device: usize) -> Option<Iec104Link> {
        self.list_links(device).into_iter().find(|link| {
            let session = self.get_session(link.session);
            session.client == client && session.iec104.is_started
        })
    }

    /// Returns the connection from `client` to the station `device`, which is opened and started if necessary.
    pub fn start_data_transfer(&mut self, client: usize, device: usize) -> Option<Iec104Link> {
        let link = self.connect_to_station(client, device)?;
        if !self.get_link_state(link).is_started {
            self.send_link_function(link, LinkFunction::StartDataTransfer);
        }
        Some(link)
    }

    /// Sends `request` from the controlling host, unless its data transfer is stopped.
    pub fn send_master_asdu(&mut self, device: usize, request: &Asdu) {
        let client = self.get_controlling_host(device);
        if self.find_started_link(client, device).is_some() {
            self.send_iec104_request(client, device, request);
        }
    }

    /// Returns the common address to which the master sends interrogations and clock synchronisations.
    fn get_system_address(&self, device: usize) -> u16 {
        let device = &self.site.devices[device];
        if device.as_station().is_some_and(|station| station.uses_global_address) {
            GLOBAL_ADDRESS
        } else {
            device.unit
        }
    }

    pub fn interrogate_station(&mut self, device: usize) {
        self.send_master_asdu(device, &encode_interrogation(self.get_system_address(device)));
    }

    pub fn interrogate_counters(&mut self, device: usize) {
        self.send_master_asdu(device, &encode_counter_interrogation(self.get_system_address(device)));
    }

    pub fn set_station_clock(&mut self, device: usize, time: TimestampMicros) {
        self.send_master_asdu(device, &encode_clock_sync(self.get_system_address(device), time));
    }

    /// Returns the command that sets the output `point` of the station `device` to `value`, in engineering units.
    pub fn build_station_command(&self, device: usize, point: &SimulatedPoint, value: f64) -> Command {
        let device = &self.site.devices[device];
        let is_on = value != 0.0;
        let value = match point.format {
            ValueFormat::Bit if device.has_double_states(point) => CommandValue::Double { is_on },
            ValueFormat::Bit => CommandValue::Single { is_on },
            ValueFormat::Int16 => CommandValue::Scaled(point.encode(value) as i16),
            _ => CommandValue::Float(value as f32),
        };
        Command { common_address: device.unit, address: point.address, value }
    }

    /// Returns the time tag of a command to the station `device`, if its commands have one.
    pub fn get_command_time(&self, device: usize) -> Option<TimestampMicros> {
        self.site.devices[device].as_station()?.has_timed_commands.then_some(self.now)
    }

    /// Without a function, `command` is selected first if the station is configured so.
    pub(super) fn send_iec104_command(&mut self, mut command: PointCommand, station: &Station) {
        let PointCommand { device, function, point, value, .. } = command;
        if command.client == self.active_master {
            if self.now < self.device_states[device].station.suspended_until {
                return;
            }
            command.client = self.get_controlling_host(device);
        }
        let request = self.build_station_command(device, &point, value);
        let time = self.get_command_time(device);
        let is_breaker = point.table == PointTable::BinaryOutput;
        if function.is_none() && if is_breaker { station.selects_breakers } else { station.selects_setpoints } {
            // A lossy tap misses every select, which is the worst case for a detector.
            self.tap.drops_next_frame |= self.device_states[device].station.tap_loss_ratio > 0.0;
            self.send_iec104_request(command.client, device, &request.encode(true, time));
        }
        if self.delay_until_due(command) {
            self.send_iec104_request(command.client, device, &request.encode(false, time));
        }
    }

    /// Stops data transfer on the controlling host's connection to `device`, and starts it on that of `new_host`, or
    /// of the active master if that is `None`.
    pub fn switch_connection(&mut self, device: usize, new_host: Option<usize>) {
        let mut stopped_at = self.now;
        if let Some(link) = self.find_started_link(self.get_controlling_host(device), device) {
            self.send_link_function(link, LinkFunction::StopDataTransfer);
            stopped_at = self.get_session(link.session).tcp.clock;
        }
        self.device_states[device].station.controlling_host = new_host;
        self.schedule_at(stopped_at, move |simulator| simulator.scan_station(device));
    }
}
