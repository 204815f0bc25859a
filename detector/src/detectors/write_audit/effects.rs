//! Attributes each reported change to at most one pending write: the latest that can have caused it.

use std::collections::VecDeque;

use parsers::{Duration, Point, PointType, ValueKind};

use super::PointContext;
use super::format::format_point_value;
use super::pending_write::{PendingPoint, PendingWrite};
use super::values::{find_value, format_reported_value};
use crate::alert::AlertAggregator;
use crate::asset::device::{Device, DeviceId, PointKey};
use crate::handler::MessageContext;
use crate::util::format::format_duration;

/// A status at another address counts as the effect of a control only if it changes within this time.
const MAX_INDIRECT_DELAY: Duration = Duration::from_secs(5);
/// The effects of one request that its alert describes. The ledger has all of them.
const MAX_DESCRIBED_EFFECTS: usize = 3;

/// Indexes into the pending writes, and into the points of that write.
#[derive(Clone, Copy)]
struct Cause {
    write_index: usize,
    point_index: usize,
}

/// A response from a device that has pending writes.
pub struct Report<'a> {
    pub context: &'a MessageContext<'a>,
    pub device: Device,
    pub device_id: DeviceId,
    pub points: PointContext<'a>,
}

impl Report<'_> {
    /// Records the effects that the response shows, in order of the strength of the evidence: the status with the
    /// address of a control, then the written point itself, then any other status.
    pub fn match_effects(&self, pending: &mut VecDeque<PendingWrite>, alerts: &mut AlertAggregator) {
        let iter_changes = || self.iter_measurements().filter(|point| self.has_changed(point));
        let point_types = self.device.protocol.get_metadata().point_types;
        let control_type = point_types.iter().copied().find(|table| table.is_binary_control());
        let mut other_statuses = Vec::new();
        let mut attributed_statuses = Vec::new();
        // A switch that the device reports as in transit on a command has its final state reported in the same way.
        let is_feedback = self.context.message.is_command_feedback();
        let is_in_transit =
            |point: &Point| is_feedback && point.point_type == PointType::DoubleBitInput && point.value == 0.0;
        for status in iter_changes().filter(|point| point.point_type.is_binary_status() && !is_in_transit(point)) {
            match control_type.and_then(|table| self.find_latest_command(pending, table, status.address, None)) {
                Some(cause) => {
                    self.record_effect(pending, cause, status, alerts);
                    attributed_statuses.push((status.point_type, status.address));
                }
                None => other_statuses.push(status),
            }
        }
        for point in iter_changes().filter(|point| !point.point_type.is_binary_status()) {
            let key = self.get_value_key(point);
            let cached_register =
                self.get_cached_value(key.table, key.address).filter(|_| key.address == point.address);
            let changed_mask = cached_register.map_or(0, |register| register as u16 ^ point.value as u16)
                & self.points.list.get_bit_mask(&key);
            let changed_bits = (0..u16::BITS as u8).filter(|bit| changed_mask >> bit & 1 == 1);
            for bit in changed_bits.map(Some).chain([None]) {
                if let Some(cause) = self.find_latest_command(pending, key.table, key.address, bit) {
                    self.record_effect(pending, cause, point, alerts);
                }
            }
            if let Some(cause) = self.find_mirrored_command(pending, point) {
                self.record_effect(pending, cause, point, alerts);
            }
        }
        for status in other_statuses {
            // A response can hold an event and the current value of one status.
            if attributed_statuses.contains(&(status.point_type, status.address)) {
                continue;
            }
            let Some(cause) = self.find_recent_control(pending, |written| written.table.is_binary_control()) else {
                break;
            };
            self.record_effect(pending, cause, status, alerts);
            attributed_statuses.push((status.point_type, status.address));
        }
    }

    fn iter_measurements(&self) -> impl DoubleEndedIterator<Item = &Point> {
        self.context.batch.get_points(self.context.message).iter().filter(|point| point.kind.is_measurement())
    }

    fn get_cached_value(&self, table: PointType, address: u32) -> Option<f64> {
        self.points.values.get_value(self.device_id, table, address)
    }

    fn has_changed(&self, point: &Point) -> bool {
        match self.get_cached_value(point.point_type, point.address) {
            Some(cached_value) => cached_value != point.value,
            None => point.kind == ValueKind::Change,
        }
    }

    /// One register of a multi-register value stands for the whole value.
    fn get_value_key(&self, point: &Point) -> PointKey {
        find_value(self.points.list, PointKey { device: self.device, table: point.point_type, address: point.address })
            .0
    }

    /// Iterates over the device's pending writes with their indexes, latest first.
    fn iter_writes<'a>(&self, pending: &'a VecDeque<PendingWrite>) -> impl Iterator<Item = (usize, &'a PendingWrite)> {
        pending.iter().enumerate().rev().filter(|(_, write)| write.device == self.device)
    }

    fn find_latest_command(
        &self,
        pending: &VecDeque<PendingWrite>,
        table: PointType,
        address: u32,
        bit: Option<u8>,
    ) -> Option<Cause> {
        self.iter_writes(pending).find_map(|(write_index, write)| {
            let point_index = write
                .find_points(table, address)
                .rfind(|&index| write.points[index].awaits_effect && write.points[index].bit == bit)?;
            Some(Cause { write_index, point_index })
        })
    }

    /// Returns the command that the analog input `point` mirrors, in a protocol whose outputs cannot be read back: it
    /// has the address or the value of a setpoint, or the device states that a command caused it.
    fn find_mirrored_command(&self, pending: &VecDeque<PendingWrite>, point: &Point) -> Option<Cause> {
        if point.point_type != PointType::AnalogInput || self.device.protocol.get_metadata().reports_outputs {
            return None;
        }
        let is_feedback = self.context.message.is_command_feedback();
        let is_cause = |written: &PendingPoint| is_feedback || written.setpoint == Some(point.value);
        (self.find_latest_command(pending, PointType::AnalogOutput, point.address, None))
            .or_else(|| self.find_recent_control(pending, is_cause))
    }

    /// Returns the latest command without an effect that satisfies `is_candidate`. It must be within
    /// [`MAX_INDIRECT_DELAY`], unless the device states that a command caused the change.
    fn find_recent_control(
        &self,
        pending: &VecDeque<PendingWrite>,
        is_candidate: impl Fn(&PendingPoint) -> bool,
    ) -> Option<Cause> {
        let response = self.context.message;
        let control = (self.iter_writes(pending))
            .filter(|(_, write)| response.time - write.time <= MAX_INDIRECT_DELAY || response.is_command_feedback())
            .flat_map(|(_, write)| &write.points)
            .find(|point| point.awaits_effect && is_candidate(point))?;
        self.find_latest_command(pending, control.table, control.address, None)
    }

    /// Records the change of `reported` as the effect of `cause`. Earlier commands on that point then await none.
    fn record_effect(
        &self,
        pending: &mut VecDeque<PendingWrite>,
        cause: Cause,
        reported: &Point,
        alerts: &mut AlertAggregator,
    ) {
        let written = &pending[cause.write_index].points[cause.point_index];
        let record_index = written.index;
        let bit = written.bit;
        let written_key = PointKey { device: self.device, table: written.table, address: written.address };
        for write in pending.iter_mut().filter(|write| write.device == self.device) {
            let indexes = write.find_points(written_key.table, written_key.address);
            write.points[indexes]
                .iter_mut()
                .filter(|point| point.bit == bit)
                .for_each(|point| point.awaits_effect = false);
        }

        let list = self.points.list;
        let reported_key = self.get_value_key(reported);
        let get_current_value = |table, address| {
            let point = self.iter_measurements().rfind(|point| point.point_type == table && point.address == address);
            point.map(|point| point.value).or_else(|| self.get_cached_value(table, address))
        };
        let info = list.get_bit_info(&reported_key, bit);
        let value = format_reported_value(&reported_key, bit, info, get_current_value)
            .unwrap_or_else(|| format_point_value(reported_key.table, info, reported.value));
        let name = info.map_or_else(|| reported_key.to_string(), |info| info.name.clone());
        let write = &mut pending[cause.write_index];
        let delay = format_duration(self.context.message.time - write.time);
        let is_same_point = reported_key.address == written_key.address
            || info.is_some_and(|info| info.name == list.get_name(&written_key));
        let format_effect = |omits_name: bool| {
            if omits_name {
                format!("Reported {value} {delay} later.")
            } else {
                format!("Then {name} was reported {value}, {delay} later.")
            }
        };
        if write.described_effect_count < MAX_DESCRIBED_EFFECTS {
            write.described_effect_count += 1;
            write.append_to_evidence(alerts, &format_effect(is_same_point && write.points.len() == 1));
        }
        if let Some(record) = write.records.get_mut(record_index) {
            let previous_value =
                format_reported_value(&reported_key, bit, info, |table, address| self.get_cached_value(table, address));
            record.old = record.old.take().or(previous_value);
            record.effect = Some(format_effect(is_same_point));
        }
    }
}
