//! Detects a device that stops responding, and a tap that stops delivering traffic.

use foldhash::HashMap;
use parsers::prefetch::prefetch_value;
use parsers::{DiscontinuityCause, Duration, Timestamp};

use super::context::{FindingDetails, RuleContext};
use crate::alert::{Entity, FindingHeader, Metric};
use crate::asset::device::Device;
use crate::baseline::{BaselineEntry, BaselineIndex, MIN_TAP_TIMEOUT, get_device_timeout, get_tap_timeout};
use crate::behaviour::Behaviour;
use crate::handler::{MessageContext, select_by_device};
use crate::records::{CaptureOutage, Records};
use crate::util::format::format_duration;

/// The minimum tap timeout for a capture file without a baseline, which may be of a site that is polled rarely.
const MIN_UNTRAINED_FILE_TIMEOUT: Duration = Duration::from_mins(5);
/// The observed time between two checks of all devices.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

struct MonitoredDevice {
    device: Device,
    expected_gap: Duration,
    /// The observed time at its latest response.
    last_response: Duration,
}

#[derive(Default)]
pub struct LivenessMonitor {
    /// Indexed by device id. `None` for a device that has no `silence` in the baseline.
    devices: Vec<Option<MonitoredDevice>>,
    /// For the global unit of each of `devices` that has one, the observed time at its host's latest response.
    host_responses: HashMap<Device, Duration>,
    /// Advances only while the tap delivers, so that outages and unobserved time count as no device's silence.
    observed_time: Duration,
    /// The observed time at the latest check of the devices.
    last_check: Duration,
    /// The latest tick that had traffic, or else the first tick of the input.
    last_traffic: Option<Timestamp>,
    /// The current input has had a tick.
    has_ticked: bool,
    is_live: bool,
    has_seen_response: bool,
    is_in_outage: bool,
}

impl LivenessMonitor {
    /// `devices` is indexed by device id. A device that keeps its id also keeps the time of its latest response.
    pub fn set_baseline(&mut self, index: &BaselineIndex, devices: &[Device]) {
        self.apply_host_responses();
        let previous_devices = std::mem::take(&mut self.devices);
        let to_monitored = |(id, &device): (usize, &Device)| {
            let expected_gap = index.devices.get(&device)?.silence?;
            let previous = previous_devices.get(id).and_then(Option::as_ref).filter(|state| state.device == device);
            let last_response = previous.map_or(self.observed_time, |state| state.last_response);
            Some(MonitoredDevice { device, expected_gap, last_response })
        };
        self.devices = devices.iter().enumerate().map(to_monitored).collect();
        let global_units = self.devices.iter().flatten().filter_map(|state| state.device.to_global_unit());
        self.host_responses = global_units.map(|device| (device, Duration::ZERO)).collect();
    }

    /// Counts a host's latest response for each of its units. A unit that reports by exception can be quiet for days,
    /// while keep-alives or other units' reports show that its connection is up.
    fn apply_host_responses(&mut self) {
        if self.host_responses.is_empty() {
            return;
        }
        for state in self.devices.iter_mut().flatten() {
            if let Some(time) = state.device.to_global_unit().and_then(|device| self.host_responses.get(&device)) {
                state.last_response = state.last_response.max(*time);
            }
        }
    }

    #[inline]
    pub fn on_response(&mut self, context: &MessageContext) {
        self.has_seen_response = true;
        if !self.host_responses.is_empty()
            && let Some(global_unit) = Device::from_message(context.message).to_global_unit()
            && let Some(time) = self.host_responses.get_mut(&global_unit)
        {
            *time = self.observed_time;
        } else if let Some(id) = context.device_id
            && !context.message.is_unit_unreachable()
            && let Some(Some(state)) = self.devices.get_mut(id.index())
        {
            state.last_response = self.observed_time;
        }
    }

    pub fn prefetch(&self, upcoming: &[MessageContext]) {
        select_by_device(&self.devices, upcoming).for_each(prefetch_value);
    }

    /// `packet_count` and `has_unicast` describe the traffic since the previous tick.
    pub fn on_tick(
        &mut self,
        rules: &mut RuleContext,
        now: Timestamp,
        packet_count: u32,
        has_unicast: bool,
        records: &mut Records,
    ) {
        let last_traffic = *self.last_traffic.get_or_insert(now);
        // After the first tick of an input, only a live tap has ticks without packets.
        self.is_live |= self.has_ticked && packet_count == 0;
        self.has_ticked = true;
        self.check_tap(rules, last_traffic, now);

        // A capture of other hosts may hold little but multicast, which is not an outage.
        let requires_unicast = self.is_live || self.has_seen_response || !rules.index.devices.is_empty();
        if packet_count == 0 || (requires_unicast && !has_unicast) {
            return;
        }
        self.last_traffic = Some(now);
        if self.is_in_outage {
            self.end_outage(last_traffic, now, records);
        } else {
            let tap_gap = now - last_traffic;
            self.observed_time = self.observed_time.saturating_add(tap_gap.max(Duration::ZERO));
            self.discount_tap_gap(tap_gap);
        }
        if self.observed_time - self.last_check >= CHECK_INTERVAL {
            self.last_check = self.observed_time;
            self.apply_host_responses();
            for state in self.devices.iter().flatten() {
                state.check_silence(rules, self.observed_time, now);
            }
        }
    }

    /// Starts or continues an outage if the tap has delivered nothing since `last_traffic` for too long.
    fn check_tap(&mut self, rules: &mut RuleContext, last_traffic: Timestamp, now: Timestamp) {
        let silence = now - last_traffic;
        let expected_gap = rules.index.tap_silence;
        let timeout = if rules.index.has_baseline || self.is_live {
            get_tap_timeout(expected_gap)
        } else if self.has_seen_response {
            get_tap_timeout(expected_gap).max(MIN_UNTRAINED_FILE_TIMEOUT)
        } else {
            return;
        };
        if silence <= timeout {
            return;
        }
        let silence_seconds = silence.as_secs() as u64;
        let header = FindingHeader {
            first_seen: last_traffic,
            count: u64::from(!self.is_in_outage),
            magnitude: silence_seconds,
            ..FindingHeader::new(Behaviour::TapSilent, now, Entity::Sensor, Entity::Sensor)
        };
        self.is_in_outage = true;
        rules.report_finding(header, None, |_| {
            let length = format_duration(silence);
            let summary = format!("Capture outage: the tap delivered no unicast traffic for over {length}.");
            let entry = BaselineEntry::Learning { seconds: 0, silence: silence_seconds };
            FindingDetails::new(summary, [entry]).with_metric(make_silence_metric(silence, expected_gap))
        });
    }

    /// A long gap of the whole tap that the baseline allows counts as a device's silence only up to its expected gap.
    fn discount_tap_gap(&mut self, tap_gap: Duration) {
        if tap_gap > MIN_TAP_TIMEOUT {
            self.apply_host_responses();
            for state in self.devices.iter_mut().flatten() {
                state.last_response += (tap_gap - state.expected_gap).max(Duration::ZERO);
            }
        }
    }

    fn end_outage(&mut self, start: Timestamp, end: Timestamp, records: &mut Records) {
        self.is_in_outage = false;
        records.capture_outages.push(CaptureOutage { start, end, cause: "the tap delivered nothing".into() });
    }

    /// Ends any outage at `time`, and reports a step of the clock.
    pub fn on_discontinuity(
        &mut self,
        rules: &mut RuleContext,
        time: Timestamp,
        cause: DiscontinuityCause,
        records: &mut Records,
    ) {
        self.has_ticked = false;
        if let Some(last_traffic) = self.last_traffic.take()
            && self.is_in_outage
        {
            self.end_outage(last_traffic, time, records);
        }
        if let DiscontinuityCause::ClockStep(step) = cause {
            let header = FindingHeader::new(Behaviour::SensorFault, time, Entity::Sensor, Entity::Sensor);
            rules.report_finding(header, None, |_| {
                let direction = if step < Duration::ZERO { "back" } else { "ahead" };
                let length = format_duration(step.saturating_abs());
                FindingDetails::new(format!("The clock stepped {direction} by {length}; open windows were closed."), [])
            });
            rules.alerts.on_clock_step(step);
        }
    }
}

impl MonitoredDevice {
    fn check_silence(&self, rules: &mut RuleContext, observed_time: Duration, now: Timestamp) {
        let MonitoredDevice { device, expected_gap, last_response } = *self;
        let silence = observed_time - last_response;
        let timeout = get_device_timeout(expected_gap);
        if silence <= timeout {
            return;
        }
        let first_master = rules.index.devices.get(&device).and_then(|baseline| baseline.masters.first());
        let target = first_master.map_or(Entity::Sensor, |master| Entity::Host(master.ip));
        let silence_seconds = silence.as_secs() as u64;
        let header = FindingHeader {
            // The fault began when the next response was due, not at the last response.
            first_seen: now - (silence - expected_gap),
            magnitude: silence_seconds,
            count: u64::from(silence - timeout <= CHECK_INTERVAL),
            ..FindingHeader::new(Behaviour::DeviceSilent, now, Entity::Device(device), target)
        };
        rules.report_finding(header, None, |_| {
            let summary = format!(
                "{device} has not responded for over {}; its longest expected gap is {}.",
                format_duration(silence),
                format_duration(expected_gap)
            );
            let entry = BaselineEntry::Device { device, peak: 0, silence: Some(silence_seconds) };
            FindingDetails::new(summary, [entry]).with_metric(make_silence_metric(silence, expected_gap))
        });
    }
}

fn make_silence_metric(silence: Duration, expected_gap: Duration) -> Metric {
    Metric::with_expected("seconds of silence", silence.as_secs() as f64, expected_gap.as_secs() as f64)
}
