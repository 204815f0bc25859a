//! Schedules the commands for a switching, so that each passes the tap shortly before it takes effect.

use rand::RngExt;

use super::Simulator;
use crate::plant::{NOMINAL_SETPOINT, OutputChange, PlantChange, Switching};
use crate::site::device::DeviceProtocol;
use crate::site::points::{Quantity, SimulatedPoint};
use crate::time::{DurationMicros, MILLISECOND, SECOND, TimestampMicros};

/// The time between the start of a command exchange and its effect, on the local network.
const LOCAL_LEAD_TIME: DurationMicros = 400 * MILLISECOND;
/// The time between an effect and the unsolicited response that reports it.
const EVENT_REPORT_DELAY: DurationMicros = 5 * MILLISECOND;

/// The sender, the recipient and the function of a command.
#[derive(Clone, Copy)]
pub struct CommandRoute {
    /// `None` for the active master.
    pub client: Option<usize>,
    pub device: usize,
    /// `None` for the site's normal method: select before operate, or a single write.
    pub function: Option<u8>,
}

impl CommandRoute {
    /// The time between the start of a command exchange and its effect, on a slow link.
    pub const MAX_LEAD_TIME: DurationMicros = 3 * SECOND;

    /// Returns the route of a normal command from the active master to `device`.
    pub fn from_master(device: usize) -> Self {
        Self { client: None, device, function: None }
    }
}

/// A write to one point of a device.
#[derive(Clone, Copy)]
pub(super) struct PointCommand {
    pub client: usize,
    pub device: usize,
    /// See [`CommandRoute::function`].
    pub function: Option<u8>,
    pub point: SimulatedPoint,
    /// In engineering units.
    pub value: f64,
    pub raw_value: u16,
    pub effective_at: TimestampMicros,
}

impl Simulator<'_> {
    /// Schedules the operator's commands that start and end `switching`, which the plant must already include.
    pub fn schedule_operator_commands(&mut self, switching: Switching) {
        let controllers = &self.site.circuits[switching.circuit].controllers;
        let (&[first, .., last] | &[first @ last]) = controllers.as_slice() else { return };
        // A setpoint is changed through the meter and restored through the outstation, so both are written each hour.
        let start_device = match switching.change {
            PlantChange::BreakerOpen | PlantChange::LoadSwing => last,
            PlantChange::Setpoint(_) | PlantChange::CapacitorOn => first,
        };
        let end_device = if switching.change == PlantChange::CapacitorOn { first } else { last };
        self.schedule_commands(
            switching,
            Some(CommandRoute::from_master(start_device)),
            CommandRoute::from_master(end_device),
        );
    }

    /// Schedules the commands that start and end `switching`, and the events that report their effects. Without a
    /// `start_route` it starts uncommanded, as a protection trip does.
    pub fn schedule_commands(
        &mut self,
        switching: Switching,
        start_route: Option<CommandRoute>,
        end_route: CommandRoute,
    ) {
        let Switching { circuit, change, start, end } = switching;
        let create_transitions = |quantity, switched_value, normal_value| {
            [
                OutputChange { circuit, quantity, value: switched_value, time: start },
                OutputChange { circuit, quantity, value: normal_value, time: end },
            ]
        };
        let [start_transition, end_transition] = match change {
            PlantChange::BreakerOpen => create_transitions(Quantity::BreakerControl, 0.0, 1.0),
            PlantChange::Setpoint(percent) => create_transitions(Quantity::Setpoint, percent, NOMINAL_SETPOINT),
            PlantChange::CapacitorOn => create_transitions(Quantity::Capacitor, 1.0, 0.0),
            PlantChange::LoadSwing => return,
        };
        self.schedule_transition(start_transition, start_route);
        self.schedule_transition(end_transition, Some(end_route));
    }

    /// Applies `change` to the plant, and schedules its command and the event that reports it.
    pub(super) fn command_output(&mut self, route: CommandRoute, change: OutputChange) {
        self.plant.change_output(change);
        self.schedule_transition(change, Some(route));
    }

    fn schedule_transition(&mut self, transition: OutputChange, route: Option<CommandRoute>) {
        if let Some(route) = route {
            let is_slow_link = self.site.devices[route.device].link_delay > 0;
            let lead_time = if is_slow_link { CommandRoute::MAX_LEAD_TIME } else { LOCAL_LEAD_TIME };
            self.schedule_at(transition.time - lead_time, move |simulator| {
                // The operator does not close a breaker that an overlapping outage still needs open.
                let is_closing = transition.quantity == Quantity::BreakerControl && transition.value == 1.0;
                if !is_closing || simulator.plant.read_circuit(transition.circuit, transition.time).is_breaker_closed {
                    simulator.send_command(route, transition);
                }
            });
        }
        if let Some(outstation) = self.site.find_outstation(transition.circuit) {
            self.schedule_at(transition.time + EVENT_REPORT_DELAY, move |simulator| {
                match simulator.site.devices[outstation].protocol {
                    DeviceProtocol::Iec104(_) => simulator.report_changes(outstation),
                    _ => simulator.report_events(outstation),
                }
            });
        }
    }

    /// Sends nothing if the device has no point for `transition`.
    fn send_command(&mut self, route: CommandRoute, transition: OutputChange) {
        let device = &self.site.devices[route.device];
        let Some(&point) = device.find_point(transition.circuit, transition.quantity) else { return };
        let command = PointCommand {
            client: route.client.unwrap_or(self.active_master),
            device: route.device,
            function: route.function,
            point,
            value: transition.value,
            raw_value: point.encode(transition.value) as u16,
            effective_at: transition.time,
        };
        match &device.protocol {
            DeviceProtocol::Modbus(_) => self.send_modbus_command(command),
            DeviceProtocol::Dnp3(_) => self.send_dnp3_command(command),
            DeviceProtocol::Iec104(station) => self.send_iec104_command(command, station),
        }
    }

    /// Delays the next request on the command's session until 100 to 180 ms before the command's effect. Returns false
    /// if there is no session.
    pub(super) fn delay_until_due(&mut self, command: PointCommand) -> bool {
        let Some(session) = self.connect_to_device(command.client, command.device) else { return false };
        let due_at = command.effective_at - self.rng.random_range(100..180) * MILLISECOND;
        let clock = &mut self.get_session(session).tcp.clock;
        *clock = due_at.max(*clock);
        true
    }
}
