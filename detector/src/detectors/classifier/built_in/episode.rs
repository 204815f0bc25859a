//! The state of one host under attack, and its feature row. No feature is an address, a port or a time of day.

use parsers::dnp3::codes::function::CONFIRM;
use parsers::{Duration, Iin, Message, Operation, Protocol, ProtocolHeader, Timestamp};
use strum::{EnumCount, IntoEnumIterator};

use super::evidence::Counter;
use super::impostor::Impostor;
use super::suspect::{ByteSet, Suspect};
use crate::alert::EarlierRequest;
use crate::asset::device::Device;
use crate::baseline::BaselineIndex;
use crate::handler::MessageContext;
use crate::util::rate::TenSecondCounter;

/// The counts of earlier windows are halved in this time.
const CONTEXT_HALF_LIFE: Duration = Duration::from_secs(20);
/// A rate is computed over at least this many seconds, so that a few messages in one burst are no flood.
const MIN_RATE_SECONDS: f32 = 1.0;
/// A larger count has the same feature value, because the simulated attacks have none.
const MAX_COUNT: f32 = 2_000.0;
/// The ids of the features that follow the counters, in the order of [`Episode::build_row`].
const SUMMARY_IDS: [&str; 14] = [
    "peak",
    "peak-to-baseline",
    "rate",
    "distinct-units",
    "distinct-functions",
    "distinct-contents",
    "window-functions",
    "window-contents",
    "suspect-is-master",
    "suspect-is-known",
    "suspect-has-new-connection",
    "suspect-has-resumed-sequence",
    "host-has-modbus",
    "host-has-dnp3",
];

/// Returns the stable ids of the values of a feature row, in their order.
pub fn list_feature_ids() -> Vec<String> {
    let window_ids = Counter::iter().map(|counter| counter.to_string());
    let context_ids = Counter::iter().map(|counter| format!("context.{counter}"));
    let suspect_ids = Counter::CUMULATIVE.map(|counter| format!("suspect.{counter}"));
    window_ids.chain(context_ids).chain(suspect_ids).chain(SUMMARY_IDS.map(String::from)).collect()
}

/// What the baseline holds about the devices at one IP address.
#[derive(Clone, Copy, Default)]
pub struct HostSummary {
    /// The highest count of responses from one device in 10 seconds.
    pub peak: u32,
    pub has_modbus: bool,
    pub has_dnp3: bool,
    pub has_other_protocol: bool,
}

/// The evidence within the open window.
struct WindowEvidence {
    counts: [f32; Counter::COUNT],
    /// The flagged messages and flows.
    flagged_count: u32,
    /// The times of the first and of the last of them.
    flagged_span: Option<(Timestamp, Timestamp)>,
    /// Their highest count in 10 seconds.
    peak: u32,
    functions: ByteSet,
    contents: ByteSet,
    has_finding: bool,
}

impl WindowEvidence {
    const EMPTY: WindowEvidence = WindowEvidence {
        counts: [0.0; Counter::COUNT],
        flagged_count: 0,
        flagged_span: None,
        peak: 0,
        functions: ByteSet::EMPTY,
        contents: ByteSet::EMPTY,
        has_finding: false,
    };
}

pub struct Episode {
    host: HostSummary,
    suspect: Option<Suspect>,
    /// The counts since `suspect` last changed.
    suspect_counts: [f32; Counter::COUNT],
    window: WindowEvidence,
    /// The counts of the earlier windows, decayed up to `context_time`.
    context: [f32; Counter::COUNT],
    context_time: Timestamp,
    flagged_rate: TenSecondCounter,
    pub impostor: Option<Impostor>,
    /// The flow id of the latest TCP connection that was opened to the host.
    pub last_opened_flow_id: Option<u64>,
    /// The frame number of the latest flagged message.
    pub last_flagged_frame: Option<u64>,
    pub last_finding_time: Timestamp,
    /// The host, or a flagged message, has only a protocol that no built-in class describes.
    pub is_unclassifiable: bool,
}

pub fn has_built_in_classes(protocol: Protocol) -> bool {
    matches!(protocol, Protocol::Modbus | Protocol::Dnp3)
}

/// Maps zero to zero and a count of one to one, and grows logarithmically from there.
fn scale_count(count: f32) -> f32 {
    if count < 1.0 { count } else { 1.0 + count.min(MAX_COUNT).ln() / 2.0 }
}

impl Episode {
    pub fn new(host: HostSummary, time: Timestamp) -> Episode {
        Episode {
            host,
            suspect: None,
            suspect_counts: [0.0; Counter::COUNT],
            window: WindowEvidence::EMPTY,
            context: [0.0; Counter::COUNT],
            context_time: time,
            flagged_rate: TenSecondCounter::default(),
            impostor: None,
            last_opened_flow_id: None,
            last_flagged_frame: None,
            is_unclassifiable: host.has_other_protocol && !host.has_modbus && !host.has_dnp3,
            last_finding_time: time,
        }
    }

    /// Returns true if the open window has a finding, or a message from an impostor.
    pub fn has_finding(&self) -> bool {
        self.window.has_finding
    }

    pub fn add_count(&mut self, counter: Counter, is_counted: bool) {
        self.window.counts[counter as usize] += f32::from(is_counted);
        self.suspect_counts[counter as usize] += f32::from(is_counted);
    }

    pub fn record_finding(&mut self, counter: Counter, time: Timestamp) {
        self.add_count(counter, true);
        self.window.has_finding = true;
        self.last_finding_time = time;
    }

    /// Counts `message` and returns true if an impostor has sent it.
    pub fn check_sender(&mut self, message: &Message) -> bool {
        let is_from_impostor = self.impostor.is_some_and(|impostor| impostor.is_sender_of(message));
        let counter = if message.is_request() { Counter::ImpostorRequests } else { Counter::ImpostorResponses };
        if is_from_impostor {
            self.record_finding(counter, message.time);
        }
        is_from_impostor
    }

    /// Counts a flagged message or flow, also towards the rates.
    pub fn record_flagged_event(&mut self, counter: Counter, time: Timestamp) {
        self.add_count(counter, true);
        let window = &mut self.window;
        window.flagged_count = window.flagged_count.saturating_add(1);
        window.flagged_span = Some((window.flagged_span.map_or(time, |(first, _)| first), time));
        window.peak = window.peak.max(self.flagged_rate.increment(time));
    }

    /// Counts `message` if the suspect is its master. Call it for flagged messages too, after they are recorded.
    pub fn record_message(&mut self, message: &Message, is_flagged: bool) {
        let Some(suspect) = self.suspect.as_mut().filter(|suspect| suspect.ip == message.get_master().ip) else {
            return;
        };
        if let ProtocolHeader::Dnp3(header) = message.header {
            let is_confirm = message.is_request() && message.function == Some(CONFIRM);
            let is_unrequested = is_confirm && suspect.unconfirmed_count == 0;
            let change = if message.is_request() { -i8::from(is_confirm) } else { header.requires_confirm().into() };
            suspect.unconfirmed_count = suspect.unconfirmed_count.saturating_add_signed(change);
            self.add_count(Counter::UnrequestedConfirms, is_unrequested);
            self.add_count(Counter::RestartIndications, header.iin.contains(Iin::DEVICE_RESTART));
        }
        if message.is_request() {
            self.add_count(Counter::UnflaggedRequests, !is_flagged);
        } else {
            self.add_count(Counter::Responses, true);
            self.add_count(Counter::ErrorResponses, message.is_error());
            self.add_count(Counter::UnpairedResponses, message.request.is_none() && !message.is_unsolicited());
            self.add_count(Counter::UnsolicitedResponses, message.is_unsolicited());
        }
    }

    /// If there is an `earlier_request`, its function is counted instead of that of the message.
    pub fn record_flagged_message(
        &mut self,
        context: &MessageContext,
        earlier_request: Option<EarlierRequest>,
        index: &BaselineIndex,
    ) {
        let message = context.message;
        let ip = message.get_master().ip;
        self.is_unclassifiable |= !has_built_in_classes(message.get_protocol());
        let mut suspect = self.suspect.take().filter(|suspect| suspect.ip == ip).unwrap_or_else(|| {
            self.suspect_counts = [0.0; Counter::COUNT];
            Suspect::new(ip, index)
        });
        suspect.has_new_connection = self.last_opened_flow_id == Some(message.flow_id)
            || self.impostor.is_some_and(|impostor| impostor.has_handshake);
        if let Some(counter) = suspect.check_repetition(message) {
            self.add_count(counter, true);
        }
        let counter = match message.get_protocol() {
            _ if message.is_request() => {
                self.add_count(
                    Counter::RequestsToUnknownUnits,
                    !index.devices.contains_key(&Device::from_message(message)),
                );
                self.window.functions.insert_value(message.function.unwrap_or(u8::MAX).into());
                self.window.contents.insert_value(message.content_hash);
                suspect.compare_request(message, |counter, is_counted| self.add_count(counter, is_counted));
                Counter::from_request(message, Operation::from_request(message, context.batch))
            }
            Protocol::Modbus => Counter::FlaggedModbusResponses,
            Protocol::Dnp3 if message.is_unsolicited() => Counter::FlaggedUnsolicitedResponses,
            Protocol::Dnp3 => Counter::FlaggedDnp3Responses,
            _ => Counter::OtherFlows,
        };
        let counter =
            earlier_request.map_or(counter, |request| Counter::from_earlier_request(message.get_protocol(), request));
        self.record_flagged_event(counter, message.time);
        self.last_flagged_frame = Some(message.frame_number);
        self.suspect = Some(suspect);
    }

    fn compute_decay(&self, now: Timestamp) -> f32 {
        0.5f32.powf((now.seconds_since(self.context_time).max(0.0) / CONTEXT_HALF_LIFE.as_secs_f64()) as f32)
    }

    /// Returns the features of the open window, in the order of [`list_feature_ids`].
    pub fn build_row(&self, now: Timestamp) -> Vec<f32> {
        let window = &self.window;
        let decay = self.compute_decay(now);
        let flagged_seconds = window.flagged_span.map_or(0.0, |(first, last)| last.seconds_since(first) as f32);
        let get_suspect_value = |get_value: fn(&Suspect) -> f32| self.suspect.as_ref().map_or(0.0, get_value);
        let summary: [f32; SUMMARY_IDS.len()] = [
            window.peak as f32,
            window.peak as f32 / self.host.peak.max(1) as f32,
            window.flagged_count as f32 / flagged_seconds.max(MIN_RATE_SECONDS),
            get_suspect_value(|suspect| suspect.units.count_values()),
            get_suspect_value(|suspect| suspect.functions.count_values()),
            get_suspect_value(|suspect| suspect.contents.count_values()),
            window.functions.count_values(),
            window.contents.count_values(),
            get_suspect_value(|suspect| suspect.is_master.into()),
            get_suspect_value(|suspect| suspect.is_known.into()),
            get_suspect_value(|suspect| suspect.has_new_connection.into()),
            get_suspect_value(|suspect| suspect.has_resumed_sequence.into()),
            self.host.has_modbus.into(),
            self.host.has_dnp3.into(),
        ];
        let context = self.context.map(|count| count * decay);
        let suspect_counts = Counter::CUMULATIVE.map(|counter| self.suspect_counts[counter as usize]);
        window.counts.into_iter().chain(context).chain(suspect_counts).chain(summary).map(scale_count).collect()
    }

    /// Adds the open window to the context, and opens the next.
    pub fn close_window(&mut self, now: Timestamp) {
        let decay = self.compute_decay(now);
        let window = std::mem::replace(&mut self.window, WindowEvidence::EMPTY);
        for (sum, count) in self.context.iter_mut().zip(window.counts) {
            *sum = *sum * decay + count;
        }
        self.context_time = now;
    }
}
