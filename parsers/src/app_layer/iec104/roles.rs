//! Infers which side of a flow is the controlling station. Either side can open the connection, and both send test
//! frames, acknowledgements and file ASDUs.

use super::METADATA;
use super::codes::type_id::C_RD_NA_1;
use super::codes::{cause, is_control_type, is_file_type, is_process_command};
use super::header::{ControlFunction, Iec104Header};
use crate::app_layer::CLIENT;
use crate::event::{Direction, FlowRecord};

#[derive(Clone, Copy, Default)]
pub struct StationRoles {
    /// The controlling side: by the ports at first, and by content once `is_confirmed`.
    controlling_side: usize,
    is_confirmed: bool,
    /// For each side, it has sent an activation or a read. Between two control centres, both sides do.
    has_commanded: [bool; 2],
}

impl StationRoles {
    pub fn from_flow(flow: &FlowRecord) -> StationRoles {
        let is_reversed = flow.client.port == METADATA.default_port && flow.server.port != METADATA.default_port;
        StationRoles { controlling_side: CLIENT ^ usize::from(is_reversed), ..StationRoles::default() }
    }

    fn set_controlling_side(&mut self, side: usize) {
        self.controlling_side = side;
        self.is_confirmed = true;
    }

    /// Returns the direction of a frame without an ASDU from `side`. `function` is `None` unless it is a U frame.
    #[inline]
    pub fn infer_frame_direction(&mut self, function: Option<ControlFunction>, side: usize) -> Direction {
        use ControlFunction::*;
        match function {
            _ if self.has_commanded[side ^ 1] != self.has_commanded[side] => {}
            Some(StartActivation | StopActivation) => self.set_controlling_side(side),
            Some(StartConfirmation | StopConfirmation) if !self.is_confirmed => self.set_controlling_side(side ^ 1),
            _ => {}
        }
        to_direction(side == self.controlling_side)
    }

    /// Returns the direction of an ASDU from `side`. Everything that a controlling station sends is a request, so that
    /// no choice of type or cause exempts it from the checks of requests.
    #[inline]
    pub fn infer_asdu_direction(&mut self, type_id: u8, header: &Iec104Header, side: usize) -> Direction {
        let is_activation = match header.get_cause() {
            cause::ACTIVATION | cause::DEACTIVATION => true,
            cause::REQUEST => type_id == C_RD_NA_1,
            _ => false,
        };
        // Some stations refuse a request by mirroring it with only the negative bit set.
        if is_activation && !header.is_negative() {
            if !self.has_commanded[side ^ 1] {
                self.set_controlling_side(side);
            }
            self.has_commanded[side] = true;
            return Direction::Request;
        }
        if is_file_type(type_id) {
            return to_direction(side == self.controlling_side);
        }
        if self.has_commanded[side ^ 1] || self.has_commanded[side] {
            return to_direction(!self.has_commanded[side ^ 1]);
        }
        let is_request = if self.is_confirmed {
            side == self.controlling_side && is_control_type(type_id)
        } else {
            let is_mirrored = header.is_confirmation()
                || header.has_error_cause()
                || header.get_cause() == cause::ACTIVATION_TERMINATION;
            is_process_command(type_id) && !is_mirrored
        };
        if !self.is_confirmed {
            self.set_controlling_side(side ^ usize::from(!is_request));
        }
        to_direction(is_request)
    }
}

fn to_direction(is_request: bool) -> Direction {
    if is_request { Direction::Request } else { Direction::Response }
}
