//! Scores each command and each observation of a session as it occurs.

use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use parsers::{Event, Point, StreamAnomalyKind, Timestamp};

use super::CommandModel;
use super::clock::CommandClock;
use super::features::{Feature, FeatureRow, NOVEL_DEVIATION};
use super::findings::FindingBuilder;
use super::layout::{ValueLayout, get_written_points};
use super::scorer::CommandScorer;
use super::sessions::{LinkProfile, SessionTracker};
use super::setpoints::{SetpointHistory, SetpointProfile};
use super::switches::{Status, SwitchProfile, SwitchWrite};
use super::write_log::ValueSample;
use crate::asset::device::{Device, DeviceId, PointKey};
use crate::asset::point_list::PointList;
use crate::asset::value_cache::ValueCache;
use crate::baseline::BaselineEntry;
use crate::handler::{DetectorOutput, MessageContext};

/// The commands that await their status. A further command is not followed.
const MAX_AWAITED_EFFECTS: usize = 64;

#[derive(Default)]
struct PointState {
    setpoint: Option<(SetpointProfile, SetpointHistory)>,
    switch: Option<SwitchProfile>,
    last_write: Option<SwitchWrite>,
}

/// A command whose status has not been reported yet.
pub(super) struct AwaitedEffect {
    pub master: IpAddr,
    pub key: PointKey,
    pub status: Status,
    pub command_count: u32,
    pub time: Timestamp,
    pub deadline: Timestamp,
    pub frame_number: u64,
    is_accepted: bool,
}

pub struct CommandDetector {
    scorer: CommandScorer,
    point_list: PointList,
    clock: CommandClock,
    sessions: SessionTracker,
    links: HashMap<(DeviceId, IpAddr), LinkProfile>,
    /// Maps a standby master to its primary.
    primaries: HashMap<IpAddr, IpAddr>,
    /// The rules compare these with the time.
    clock_registers: HashSet<(Device, u32)>,
    points: HashMap<PointKey, PointState>,
    awaited_effects: Vec<AwaitedEffect>,
}

impl CommandDetector {
    pub fn new(model: &CommandModel, point_list: &PointList) -> CommandDetector {
        let mut points = HashMap::<PointKey, PointState>::default();
        for profile in &model.setpoints {
            points.entry(profile.layout.key).or_default().setpoint =
                Some((profile.clone(), SetpointHistory::default()));
        }
        for profile in &model.switches {
            points.entry(profile.key).or_default().switch = Some(profile.clone());
        }
        CommandDetector {
            scorer: model.scorer.clone(),
            point_list: point_list.clone(),
            clock: CommandClock::default(),
            sessions: SessionTracker::default(),
            links: model.links.iter().map(|link| ((link.device_id, link.master), *link)).collect(),
            primaries: HashMap::default(),
            clock_registers: HashSet::default(),
            points,
            awaited_effects: Vec::new(),
        }
    }

    /// Takes the standby masters and the clock registers from the baseline's `entries`.
    pub fn set_baseline<'a>(&mut self, entries: impl Iterator<Item = &'a BaselineEntry>) {
        self.primaries.clear();
        self.clock_registers.clear();
        for entry in entries {
            match entry {
                BaselineEntry::Standby { ip, primary } => _ = self.primaries.insert(*ip, *primary),
                BaselineEntry::ClockRegister { device, register, .. } => {
                    self.clock_registers.insert((*device, register.address));
                }
                _ => {}
            }
        }
    }

    /// `values` must not include the values of this message yet.
    #[inline(always)]
    pub fn on_message(&mut self, context: &MessageContext, values: &ValueCache, output: &mut DetectorOutput) {
        let Some(device_id) = context.device_id else { return };
        if context.message.is_request() {
            self.sessions.on_request(device_id, context);
            if !self.sessions.observations.is_empty() {
                self.score_sessions(output);
            }
            if !context.message.points.is_empty() {
                self.score_writes(context, values, output);
            }
        } else if !self.awaited_effects.is_empty() {
            self.check_effects(device_id, context, values, output);
        }
    }

    #[inline]
    pub fn on_event(&mut self, event: &Event) {
        self.clock.on_event(event);
        self.sessions.on_event(event);
        match event {
            // A device that no longer responds is reported as silent.
            Event::Tick { time, .. } => {
                self.awaited_effects.retain(|effect| *time - effect.deadline <= effect.deadline - effect.time);
            }
            // The report of a status may have been lost.
            Event::Anomaly(anomaly) if anomaly.kind == StreamAnomalyKind::Gap => {
                self.awaited_effects.retain(|effect| effect.key.device.ip != anomaly.src.ip);
            }
            Event::Discontinuity { .. } => {
                self.awaited_effects.clear();
                self.points.values_mut().for_each(|point| point.last_write = None);
            }
            _ => {}
        }
    }

    pub fn prefetch(&self, upcoming: &[MessageContext]) {
        self.sessions.prefetch(upcoming);
    }

    #[cold]
    fn score_sessions(&mut self, output: &mut DetectorOutput) {
        for observation in self.sessions.observations.drain(..) {
            // A standby may use a device as it did itself, or as its primary did.
            let masters = [Some(&observation.master), self.primaries.get(&observation.master)];
            let links = masters.into_iter().filter_map(|master| self.links.get(&(observation.device_id, *master?)));
            let rows = links.map(|link| (link, link.compute_row(observation.session_use)));
            if let Some((link, row)) =
                rows.min_by(|left, right| left.1.compute_norm().total_cmp(&right.1.compute_norm()))
                && let Some(anomaly) = self.scorer.find_anomaly(&row)
            {
                let builder = FindingBuilder { points: &self.point_list, anomaly };
                output.findings.push(builder.describe_session(&observation, link));
            }
        }
    }

    #[inline(never)]
    fn score_writes(&mut self, context: &MessageContext, values: &ValueCache, output: &mut DetectorOutput) {
        let request = context.message;
        let device = Device::from_message(request);
        let clock = self.clock.convert_time(request.time);
        let written_points = get_written_points(context);
        for (index, &Point { value, address, point_type: table, .. }) in written_points.iter().enumerate() {
            let key = PointKey { device, table, address };
            let Some(state) = self.points.get_mut(&key) else { continue };
            if table.is_register() && self.clock_registers.contains(&(device, address)) {
                continue;
            }
            if let Some((profile, history)) = &mut state.setpoint
                && let Some(value) = profile.layout.decode(
                    (index..)
                        .zip(profile.layout.get_addresses())
                        .map(|(index, _)| Some(written_points.get(index)?.value)),
                )
                && let Some(change) = history.record_value(ValueSample { clock, value }, profile)
                && let Some(anomaly) = self.scorer.find_anomaly(&profile.compute_row(&change))
            {
                history.mark_as_reported();
                let builder = FindingBuilder { points: &self.point_list, anomaly };
                output.findings.push(builder.describe_setpoint(context, profile, &change));
            }

            let Some(profile) = &state.switch else { continue };
            let (write, is_command) =
                SwitchWrite::from_previous(state.last_write, request.time, value, written_points.len() > 1);
            state.last_write = Some(write);
            if write.previous_value != Some(value) {
                self.awaited_effects.retain(|effect| effect.key != key);
            }
            let Some(action) = profile.find_action(value).filter(|_| is_command && self.clock.is_state_current())
            else {
                continue;
            };
            let read_value = |layout: &ValueLayout| layout.read_cached_value(values);
            let is_in_effect = action.is_in_effect(read_value);
            if profile.is_switching(&write, is_in_effect)
                && let Some(anomaly) = self.scorer.find_anomaly(&action.compute_row(request.time, read_value))
            {
                let builder = FindingBuilder { points: &self.point_list, anomaly };
                output.findings.extend(builder.describe_state(context, key, action, values));
            }
            if let Some(status @ Status { timeout: Some(timeout), .. }) = action.status
                && is_in_effect == Some(false)
                && self.awaited_effects.len() < MAX_AWAITED_EFFECTS
            {
                self.awaited_effects.push(AwaitedEffect {
                    master: request.src.ip,
                    key,
                    status,
                    command_count: action.command_count,
                    time: request.time,
                    deadline: request.time + timeout,
                    frame_number: request.frame_number,
                    is_accepted: false,
                });
            }
        }
    }

    /// Resolves the awaited effects of the device that sent a response.
    #[inline(never)]
    fn check_effects(
        &mut self,
        device_id: DeviceId,
        context: &MessageContext,
        values: &ValueCache,
        output: &mut DetectorOutput,
    ) {
        let response = context.message;
        self.awaited_effects.retain_mut(|effect| {
            let Status { signal, value, .. } = effect.status;
            if signal.device_id != device_id {
                return true;
            }
            if response.request.is_some_and(|request| request.frame_number == effect.frame_number) {
                effect.is_accepted = !response.is_error();
            }
            let is_report = |point: &Point| {
                point.kind.is_measurement()
                    && (point.point_type, point.address) == (signal.key.table, signal.key.address)
            };
            if context.batch.get_points(response).iter().any(|point| is_report(point) && point.value == value) {
                return false;
            }
            if response.time < effect.deadline || response.is_error() {
                return true;
            }
            let row = FeatureRow::default().with_deviation(Feature::MissingEffect, NOVEL_DEVIATION);
            if effect.is_accepted
                && let Some(reported_value) = signal.read_cached_value(values).filter(|reported| *reported != value)
                && let Some(anomaly) = self.scorer.find_anomaly(&row)
            {
                let builder = FindingBuilder { points: &self.point_list, anomaly };
                output.findings.push(builder.describe_missing_effect(effect, reported_value, response.time));
            }
            false
        });
    }
}
