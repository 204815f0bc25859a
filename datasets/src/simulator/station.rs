//! An IEC 104 station's responses to requests, and its spontaneous and cyclic values.

use super::Simulator;
use super::iec104_link::Iec104Link;
use crate::encode::iec104::{Asdu, GLOBAL_ADDRESS, ValueReport, cause, type_id};
use crate::encode::tcp::Side;
use crate::site::points::{PointTable, Quantity, SimulatedPoint};
use crate::time::{DurationMicros, MILLISECOND, TimestampMicros};

/// The time from the confirmation of an execute to its termination. The return information is sent in between.
const EXECUTION_TIME: DurationMicros = 250 * MILLISECOND;

#[derive(Default)]
pub struct StationState {
    /// The host of its redundant connection.
    pub backup_host: Option<usize>,
    /// The host that controls it instead of the active master, after a switchover.
    pub controlling_host: Option<usize>,
    /// The control room neither connects to it nor starts data transfer before this time.
    pub suspended_until: TimestampMicros,
    /// The share of its connections' payloads that the tap misses.
    pub tap_loss_ratio: f64,
    /// It has restarted, and has not yet sent its end of initialisation.
    pub is_restart_pending: bool,
    /// The circuit slot of the command that it is executing.
    commanded_slot: Option<usize>,
}

fn is_monitored(point: &SimulatedPoint) -> bool {
    matches!(point.table, PointTable::BinaryInput | PointTable::DoubleBitInput | PointTable::AnalogInput)
}

/// Returns true if a station with a cycle time sends `point` at that interval.
fn is_cyclic(point: &SimulatedPoint) -> bool {
    matches!(point.quantity, Quantity::Voltage | Quantity::Frequency)
}

impl Simulator<'_> {
    /// Sends `request` from `client`, and the station's response. A command does not change the plant: its sender
    /// schedules the effect.
    pub fn send_iec104_request(&mut self, client: usize, device: usize, request: &Asdu) {
        let Some(link) = self.start_data_transfer(client, device) else { return };
        self.send_asdus(link, Side::Client, std::slice::from_ref(request));
        let response = self.build_iec104_response(client, link, request);
        self.send_asdus(link, Side::Server, &response);
    }

    fn build_iec104_response(&mut self, client: usize, link: Iec104Link, request: &Asdu) -> Vec<Asdu> {
        let device = link.device;
        let description = &self.site.devices[device];
        if ![description.unit, GLOBAL_ADDRESS].contains(&request.common_address) {
            return vec![request.with_cause(cause::UNKNOWN_COMMON_ADDRESS)];
        }
        let mirror_request = |cause| {
            let mut response = request.with_cause(cause);
            response.common_address = description.unit;
            response
        };
        let confirmation = mirror_request(cause::ACTIVATION_CONFIRMATION);
        let termination = mirror_request(cause::ACTIVATION_TERMINATION);
        let point = description.points.iter().find(|point| point.address == request.get_address());
        match request.type_id {
            type_id::INTERROGATION => {
                let values = self.encode_values(device, cause::INTERROGATED, is_monitored);
                [vec![confirmation], values, vec![termination]].concat()
            }
            type_id::COUNTER_INTERROGATION => {
                let is_counter = |point: &SimulatedPoint| point.table == PointTable::Counter;
                let values = self.encode_values(device, cause::COUNTER_INTERROGATED, is_counter);
                [vec![confirmation], values, vec![termination]].concat()
            }
            type_id::READ if point.is_some_and(is_monitored) => {
                self.encode_values(device, cause::REQUEST, |point| point.address == request.get_address())
            }
            type_id::READ => vec![mirror_request(cause::UNKNOWN_OBJECT_ADDRESS)],
            type_id::CLOCK_SYNC | type_id::RESET_PROCESS | type_id::FLOAT_PARAMETER => vec![confirmation],
            _ if !request.is_command() => vec![mirror_request(cause::UNKNOWN_TYPE)],
            _ => match point.filter(|point| point.quantity.is_writable()) {
                None => vec![mirror_request(cause::UNKNOWN_OBJECT_ADDRESS)],
                Some(_) if request.cause == cause::DEACTIVATION => {
                    vec![mirror_request(cause::DEACTIVATION_CONFIRMATION)]
                }
                Some(point) => {
                    if !request.is_select() {
                        self.device_states[device].station.commanded_slot = Some(point.circuit_slot);
                        self.schedule_termination(client, link, termination);
                    }
                    vec![confirmation]
                }
            },
        }
    }

    fn schedule_termination(&mut self, client: usize, link: Iec104Link, termination: Asdu) {
        let device = link.device;
        let time = self.get_session(link.session).tcp.clock + EXECUTION_TIME;
        self.schedule_at(time, move |simulator| {
            simulator.device_states[device].station.commanded_slot = None;
            if let Some(link) = simulator.find_started_link(client, device) {
                simulator.send_asdus(link, Side::Server, std::slice::from_ref(&termination));
            }
        });
    }

    /// Returns the current values of the points that satisfy `is_included`, without time tags.
    pub fn encode_values(
        &mut self,
        device: usize,
        cause: u8,
        is_included: impl Fn(&SimulatedPoint) -> bool,
    ) -> Vec<Asdu> {
        let description = &self.site.devices[device];
        let uses_sequences = description.as_station().is_some_and(|station| station.uses_sequences);
        let mut report = ValueReport::new(description.unit, uses_sequences);
        self.update_readings(device, self.now);
        for point in description.points.iter().filter(|point| is_included(point)) {
            report.add_value(point, self.readings[point.circuit_slot].get_value(point.quantity), cause, None);
        }
        report.asdus
    }

    pub(super) fn report_cyclic_values(&mut self, device: usize) {
        let asdus = self.encode_values(device, cause::CYCLIC, is_cyclic);
        self.send_to_started_links(device, &asdus);
    }

    /// Sends each value that has changed by more than its deadband since it was last sent spontaneously. A change is
    /// held back while no connection is started.
    pub(super) fn report_changes(&mut self, device: usize) {
        if self.hosts[self.site.devices[device].host].sessions.iter().any(|session| session.iec104.is_started) {
            let asdus = self.take_changes(device);
            self.send_to_started_links(device, &asdus);
        }
    }

    /// Returns the values that [`Self::report_changes`] sends, and records them as sent.
    pub(super) fn take_changes(&mut self, device: usize) -> Vec<Asdu> {
        let description = &self.site.devices[device];
        let Some(station) = description.as_station() else { return Vec::new() };
        self.update_readings(device, self.now);
        let mut report = ValueReport::new(description.unit, false);
        for (index, point) in description.points.iter().enumerate() {
            if !is_monitored(point) || station.cycle_time.is_some() && is_cyclic(point) {
                continue;
            }
            let value = self.readings[point.circuit_slot].get_value(point.quantity);
            let deadband = self.get_deadband(description.circuits[point.circuit_slot], point.quantity);
            let state = &mut self.device_states[device];
            if (value - state.last_event_values[index]).abs() > station.deadband_factor * deadband {
                state.last_event_values[index] = value;
                let is_status = point.table != PointTable::AnalogInput;
                let is_commanded = is_status && state.station.commanded_slot == Some(point.circuit_slot);
                let cause = if is_commanded { cause::REMOTE_COMMAND } else { cause::SPONTANEOUS };
                report.add_value(
                    point,
                    value,
                    cause,
                    (is_status || station.has_timed_analog_values).then_some(self.now),
                );
            }
        }
        report.asdus
    }

    /// Sends `asdus` from the station `device` on each connection whose data transfer is started.
    pub fn send_to_started_links(&mut self, device: usize, asdus: &[Asdu]) {
        for link in self.list_links(device) {
            if self.get_link_state(link).is_started {
                self.send_asdus(link, Side::Server, asdus);
            }
        }
    }
}
