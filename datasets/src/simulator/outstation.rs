//! An outstation's responses to DNP3 requests, and its event generation.

use std::ops::RangeInclusive;

use super::Simulator;
use crate::encode::dnp3::*;
use crate::site::points::{PointTable, Quantity, SimulatedPoint};
use crate::time::TimestampMicros;

// Control status codes.
const STATUS_SUCCESS: u8 = 0;
const STATUS_NO_SELECT: u8 = 2;
const STATUS_NOT_SUPPORTED: u8 = 4;
const NO_ERROR_INDICATIONS: u16 = 0;
const ALL_INDEXES: RangeInclusive<u16> = 0..=u16::MAX;
const PRODUCT_NAME: &[u8] = b"RTU-40";
/// The time that a restart takes: 30,000 ms.
const RESTART_DELAY_OBJECT: [u8; 6] = [group::TIME_DELAY, 2, qualifier::COUNT_8, 1, 0x30, 0x75];
/// File handle 1, no file size, blocks of 1024 bytes, request id 0, success.
const FILE_COMMAND_STATUS: [u8; 13] = [1, 0, 0, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0];
/// Challenge 1, user 1, association 0, authentication failed.
const AUTHENTICATION_ERROR: [u8; 9] = [1, 0, 0, 0, 1, 0, 0, 0, 1];

/// The object header to which events are being appended.
#[derive(Clone, Copy)]
struct EventHeader {
    table: PointTable,
    /// The position of its object count in the output.
    count_offset: usize,
}

impl Simulator<'_> {
    /// Completes `response`, which holds its header, and returns the internal indications of any errors.
    ///
    /// Events are reported only if `is_from_master` is true, so that the active master loses none. A control does not
    /// change the plant: its sender schedules the effect.
    pub(super) fn build_dnp3_response(
        &mut self,
        device: usize,
        is_from_master: bool,
        time: TimestampMicros,
        function: u8,
        objects: &[u8],
        response: &mut Vec<u8>,
    ) -> u16 {
        let sequence = response[0] % APPLICATION_SEQUENCE_MODULUS;
        let state = &mut self.device_states[device];
        let is_selected = state.operate_sequence.take() == Some(sequence) && state.selected_objects == objects;
        match (function, objects) {
            (READ, [group::CLASS_DATA, ..]) => {
                if is_from_master && objects.starts_with(EVENT_CLASSES) {
                    response.append(&mut state.buffered_events);
                    state.indications &= !CLASS_1_EVENTS;
                    self.append_events(device, time, response);
                    if response.len() > RESPONSE_HEADER_SIZE {
                        response[0] |= CONFIRM_REQUIRED;
                    }
                }
                if objects.ends_with(CLASS_0) {
                    self.append_static_values(device, time, None, ALL_INDEXES, response);
                }
            }
            (READ, [group::DEVICE_ATTRIBUTES, variation, ..]) => {
                response.extend([group::DEVICE_ATTRIBUTES, *variation, qualifier::RANGE_8, 0, 0]);
                // Attribute data type 1 is a visible string.
                response.extend([1, PRODUCT_NAME.len() as u8]);
                response.extend_from_slice(PRODUCT_NAME);
            }
            (READ, [group, _, qualifier, range @ ..]) => {
                let indexes = match *range {
                    [start_low, start_high, stop_low, stop_high] if *qualifier == qualifier::RANGE_16 => {
                        u16::from_le_bytes([start_low, start_high])..=u16::from_le_bytes([stop_low, stop_high])
                    }
                    _ => ALL_INDEXES,
                };
                self.append_static_values(device, time, Some(*group), indexes, response);
                if response.len() == RESPONSE_HEADER_SIZE {
                    return if *qualifier == qualifier::ALL { OBJECT_UNKNOWN } else { PARAMETER_ERROR };
                }
            }
            (WRITE, [group::TIME, ..]) => state.indications &= !NEED_TIME,
            (WRITE, [group::INTERNAL_INDICATIONS, ..]) => state.indications &= !DEVICE_RESTART,
            (WRITE, [group::FILE, variation::FILE_TRANSPORT, _, _, _, _, block @ ..]) => {
                // The status repeats the block's file handle and block number.
                let status = [&block[..8], &[STATUS_SUCCESS]].concat();
                response.extend(encode_free_format_object(group::FILE, variation::FILE_TRANSPORT_STATUS, &status));
            }
            (SELECT | OPERATE | DIRECT_OPERATE, [_, _, qualifier::INDEXED_16, 1..=u8::MAX, 0, ..]) => {
                state.operate_sequence = (function == SELECT).then_some((sequence + 1) % APPLICATION_SEQUENCE_MODULUS);
                objects.clone_into(&mut state.selected_objects);
                let status = if function == OPERATE && !is_selected { STATUS_NO_SELECT } else { STATUS_SUCCESS };
                return self.append_control_echo(device, objects, status, response);
            }
            (FREEZE, _) => state.frozen_at = time,
            (COLD_RESTART | WARM_RESTART, _) => response.extend(RESTART_DELAY_OBJECT),
            (ENABLE_UNSOLICITED | DISABLE_UNSOLICITED, _) => {
                state.is_unsolicited_disabled = function == DISABLE_UNSOLICITED
            }
            (OPEN_FILE | CLOSE_FILE | DELETE_FILE, _) => {
                response.extend(encode_free_format_object(
                    group::FILE,
                    variation::FILE_COMMAND_STATUS,
                    &FILE_COMMAND_STATUS,
                ));
            }
            (AUTHENTICATE, _) => {
                response[1] = AUTHENTICATION_RESPONSE;
                let error = [&AUTHENTICATION_ERROR[..], &encode_timestamp(time)].concat();
                response.extend(encode_free_format_object(
                    group::AUTHENTICATION,
                    variation::AUTHENTICATION_ERROR,
                    &error,
                ));
            }
            (
                WRITE
                | INITIALIZE_DATA
                | STOP_APPLICATION
                | ASSIGN_CLASS
                | RECORD_CURRENT_TIME
                | ACTIVATE_CONFIGURATION,
                _,
            ) => {}
            _ => return FUNCTION_UNSUPPORTED,
        }
        NO_ERROR_INDICATIONS
    }

    /// Appends `objects`, which are controls under one header, each with `status` or else as unsupported if `device`
    /// has no such output. Returns the internal indications of any errors.
    fn append_control_echo(&self, device: usize, objects: &[u8], status: u8, response: &mut Vec<u8>) -> u16 {
        let (header, controls) = objects.split_at(INDEXED_HEADER_SIZE);
        let table =
            if header[0] == group::BINARY_COMMAND { PointTable::BinaryOutput } else { PointTable::AnalogOutput };
        let points = &self.site.devices[device].points;
        let mut indications = NO_ERROR_INDICATIONS;
        response.extend_from_slice(header);
        for control in controls.chunks(controls.len() / usize::from(header[3])) {
            let index = u16::from_le_bytes([control[0], control[1]]);
            response.extend_from_slice(&control[..control.len() - 1]);
            if points.iter().any(|point| point.table == table && point.address == index) {
                response.push(status);
            } else {
                response.push(STATUS_NOT_SUPPORTED);
                indications = PARAMETER_ERROR;
            }
        }
        indications
    }

    fn get_flags(&self, device: usize, point: &SimulatedPoint, time: TimestampMicros) -> u8 {
        if self.is_forced(device, point, time) { ONLINE_FLAG | LOCAL_FORCED_FLAG } else { ONLINE_FLAG }
    }

    /// Appends the objects with the values at `time` of the points at `indexes`, in `group` or else in all groups.
    pub fn append_static_values(
        &mut self,
        device: usize,
        time: TimestampMicros,
        group: Option<u8>,
        indexes: RangeInclusive<u16>,
        output: &mut Vec<u8>,
    ) {
        for table_points in self.site.devices[device].points.chunk_by(|left, right| left.table == right.table) {
            let object_type = get_static_type(&table_points[0]);
            let last_index = usize::from(*indexes.end()).min(table_points.len() - 1);
            let points = table_points.get(usize::from(*indexes.start())..=last_index).unwrap_or_default();
            if points.is_empty() || group.is_some_and(|group| group != object_type.group) {
                continue;
            }
            let is_frozen = points[0].table == PointTable::FrozenCounter;
            self.update_readings(device, if is_frozen { self.device_states[device].frozen_at } else { time });
            output.extend([
                object_type.group,
                object_type.variation,
                qualifier::RANGE_8,
                points[0].address as u8,
                last_index as u8,
            ]);
            for point in points {
                let value = self.readings[point.circuit_slot].get_value(point.quantity);
                append_value(output, point, self.get_flags(device, point, time), value);
            }
        }
    }

    /// Appends an event for each point that has changed by more than its deadband since its previous event.
    pub fn append_events(&mut self, device: usize, time: TimestampMicros, output: &mut Vec<u8>) {
        let description = &self.site.devices[device];
        let Some(outstation) = description.as_outstation() else { return };
        self.update_readings(device, time);
        let mut last_header: Option<EventHeader> = None;
        for (index, point) in
            description.points.iter().enumerate().filter(|(_, point)| point.quantity != Quantity::Spare)
        {
            let value = self.readings[point.circuit_slot].get_value(point.quantity);
            let deadband = outstation.deadband_factor
                * self.get_deadband(description.circuits[point.circuit_slot], point.quantity);
            let last_value = &mut self.device_states[device].last_event_values[index];
            if (value - *last_value).abs() > deadband
                && let Some(EventType { object_type, has_timestamp }) =
                    get_event_type(point, outstation.has_timed_analog_events)
            {
                *last_value = value;
                let header = last_header.filter(|header| header.table == point.table).unwrap_or_else(|| {
                    output.extend([object_type.group, object_type.variation, qualifier::INDEXED_16, 0, 0]);
                    EventHeader { table: point.table, count_offset: output.len() - 2 }
                });
                last_header = Some(header);
                output[header.count_offset] += 1;
                output.extend_from_slice(&point.address.to_le_bytes());
                append_value(output, point, self.get_flags(device, point, time), value);
                if has_timestamp {
                    output.extend_from_slice(&encode_timestamp(time + self.device_states[device].clock_offset));
                }
            }
        }
    }

    /// Returns the default deadband of `quantity` on `circuit`, in engineering units.
    pub(super) fn get_deadband(&self, circuit: usize, quantity: Quantity) -> f64 {
        let circuit = &self.site.circuits[circuit];
        let kilovolts = self.site.buses[circuit.bus].kilovolts;
        let kilowatts = circuit.mean_kilowatts;
        match quantity {
            Quantity::Voltage => 0.0008 * kilovolts,
            Quantity::Current => 0.0025 * kilowatts / kilovolts,
            Quantity::ActivePower => 0.004 * kilowatts,
            Quantity::ReactivePower => 0.003 * kilowatts,
            Quantity::PowerFactor => 0.002,
            Quantity::Frequency => 0.012,
            Quantity::SumpLevel => 0.5,
            Quantity::Energy => kilowatts / 120.0,
            _ => 0.0,
        }
    }
}
