//! Training and detection on one simulated Modbus link, whose polling schedule the tests vary.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::LazyLock;

use parsers::modbus::codes::function::{
    READ_COILS, READ_HOLDING_REGISTERS, READ_INPUT_REGISTERS, WRITE_FILE_RECORD, WRITE_SINGLE_COIL,
};
use parsers::*;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::features::{get_feature_count, list_feature_metadata};
use super::trainer::MAX_SAMPLED_WINDOWS;
use super::windows::MAX_DEVICES_WITH_WINDOWS;
use super::*;
use crate::alert::{Entity, Finding, Severity};
use crate::asset::device::{Device, DeviceId};
use crate::handler::{DetectorOutput, EventHandler, MessageContext, TrainedModel};
use crate::storage::{DecodeError, FeatureSet, decode_payload, round_trip};
use crate::util::sampling::HalvableSample;

const DEVICE_OCTET: u8 = 9;

fn create_endpoint(last_octet: u8) -> Endpoint {
    Endpoint { ip: IpAddr::from([10, 0, 0, last_octet]), port: 502, mac: Mac::UNKNOWN }
}

fn create_device() -> Device {
    Device { ip: create_endpoint(DEVICE_OCTET).ip, protocol: Protocol::Modbus, unit: 1 }
}

#[derive(Clone, Copy)]
struct TestRequest {
    function: u8,
    address: u32,
}

const READ_0: TestRequest = TestRequest { function: READ_HOLDING_REGISTERS, address: 0 };
const READ_100: TestRequest = TestRequest { function: READ_HOLDING_REGISTERS, address: 100 };
const READ_200: TestRequest = TestRequest { function: READ_INPUT_REGISTERS, address: 200 };
const READ_300: TestRequest = TestRequest { function: READ_COILS, address: 300 };
const WRITE_0: TestRequest = TestRequest { function: WRITE_SINGLE_COIL, address: 0 };

/// The behaviour of the master, the device and the tap.
#[derive(Clone, Copy)]
struct TrafficPattern {
    master_octet: u8,
    /// The time between two polling cycles.
    period_seconds: i64,
    /// The requests of one cycle.
    requests: &'static [TestRequest],
    is_shuffled: bool,
    /// `None` if the device does not respond.
    response_time: Option<Duration>,
    has_capture_gaps: bool,
    /// A request that is sent besides the cycles.
    extra: Option<ExtraRequest>,
}

#[derive(Clone, Copy)]
struct ExtraRequest {
    request: TestRequest,
    source_octet: u8,
    period_seconds: i64,
    is_on_new_connection: bool,
}

const NORMAL: TrafficPattern = TrafficPattern {
    master_octet: 1,
    period_seconds: 2,
    requests: &[READ_0, READ_100, READ_200, READ_300],
    is_shuffled: false,
    response_time: Some(Duration::from_millis(5)),
    has_capture_gaps: false,
    extra: None,
};
const FAST: TrafficPattern = TrafficPattern { period_seconds: 1, ..NORMAL };

struct SimulatedLink<H> {
    handler: H,
    output: DetectorOutput,
    current_second: i64,
    rng: Pcg64Mcg,
    /// Each message is repeated for each of these.
    device_ids: Range<u32>,
}

impl<H: EventHandler> SimulatedLink<H> {
    fn new(handler: H) -> SimulatedLink<H> {
        let rng = Pcg64Mcg::seed_from_u64(1);
        SimulatedLink { handler, output: DetectorOutput::default(), current_second: 17, rng, device_ids: 0..1 }
    }

    fn run(mut self, seconds: i64, pattern: TrafficPattern) -> Self {
        for second in self.current_second..self.current_second + seconds {
            let time = Timestamp::from_secs(second);
            self.handler.on_event(&Event::Tick { time, packet_count: 1, has_unicast: true }, &mut self.output);
            if second % pattern.period_seconds == 0 {
                let mut requests = pattern.requests.to_vec();
                if pattern.is_shuffled {
                    rand::seq::SliceRandom::shuffle(&mut requests[..], &mut self.rng);
                }
                for (index, request) in (0..).zip(requests) {
                    let flow_id = pattern.master_octet.into();
                    self.send_transaction(time + Duration::from_millis(20 * index), request, flow_id, pattern);
                }
            }
            if let Some(extra) = pattern.extra.filter(|extra| second % extra.period_seconds == 0) {
                let flow_id = if extra.is_on_new_connection { second as u64 } else { extra.source_octet.into() };
                let pattern = TrafficPattern { master_octet: extra.source_octet, ..pattern };
                self.send_transaction(time + Duration::from_millis(500), extra.request, flow_id, pattern);
            }
        }
        self.current_second += seconds;
        self
    }

    fn send_transaction(&mut self, time: Timestamp, request: TestRequest, flow_id: u64, pattern: TrafficPattern) {
        let TestRequest { function, address } = request;
        let range =
            ObjectRange { point_type: None, group: 0, variation: 0, is_write: false, start: address, count: 10 };
        let batch = &EventBatch { ranges: vec![range], ..EventBatch::default() };
        let src = create_endpoint(pattern.master_octet);
        let dst = create_endpoint(DEVICE_OCTET);
        let time = time + Duration::from_micros(self.rng.random_range(0..3_000));
        let request = Message {
            time,
            frame_number: 0,
            flow_id,
            transport: Transport::Tcp,
            src,
            dst,
            direction: Direction::Request,
            unit: 1,
            function: Some(function),
            size: 5,
            header: ProtocolHeader::Modbus(ModbusHeader::default()),
            request: None,
            violations: ProtocolViolations::empty(),
            content_hash: address << 8 | u32::from(function),
            ranges: IndexRange { start: 0, end: 1 },
            points: IndexRange::default(),
            attributes: IndexRange::default(),
        };
        let response = pattern.response_time.map(|delay| Message {
            time: time + delay + Duration::from_micros(self.rng.random_range(0..2_000)),
            src: dst,
            dst: src,
            direction: Direction::Response,
            request: Some(PairedRequest { time, frame_number: 0, function, pairing: Pairing::Id }),
            ..request
        });
        for device_id in self.device_ids.clone().map(DeviceId).map(Some) {
            for message in [&request].into_iter().chain(&response) {
                self.handler.on_message(&MessageContext { message, batch, device_id }, &mut self.output);
            }
        }
        if pattern.has_capture_gaps {
            let kind = StreamAnomalyKind::Gap;
            let protocol = Some(Protocol::Modbus);
            let gap = StreamAnomaly {
                time,
                frame_number: 0,
                kind,
                flow_id: 1,
                protocol,
                src,
                dst,
                is_from_device: false,
                byte_count: 12,
            };
            self.handler.on_event(&Event::Anomaly(gap), &mut self.output);
        }
    }

    fn insert_discontinuity(mut self) -> Self {
        let time = Timestamp::from_secs(self.current_second);
        self.handler.on_event(&Event::Discontinuity { time, cause: DiscontinuityCause::EndOfInput }, &mut self.output);
        self.current_second += 200;
        self
    }
}

fn finish_training(trainer: TrafficTrainer) -> TrainedModel<TrafficModel> {
    trainer.finish(&[create_device()], 1, &mut |_, _| {})
}

fn train_on_normal_traffic(minutes: i64) -> TrainedModel<TrafficModel> {
    finish_training(SimulatedLink::new(TrafficTrainer::default()).run(minutes * 60 + 1, NORMAL).handler)
}

fn create_detector_link(model: &TrafficModel) -> SimulatedLink<TrafficDetector> {
    SimulatedLink::new(TrafficDetector::new(model, &[create_device()]))
}

/// Returns a detector that was trained on two hours, and has since scored ten minutes of normal traffic.
fn start_detector() -> SimulatedLink<TrafficDetector> {
    static MODEL: LazyLock<TrafficModel> = LazyLock::new(|| train_on_normal_traffic(120).model.unwrap());
    create_detector_link(&MODEL).run(630, NORMAL)
}

fn collect_findings(minutes: i64, pattern: TrafficPattern) -> Vec<Finding> {
    start_detector().run(minutes * 60, pattern).run(600, NORMAL).output.findings
}

fn get_max_severity(minutes: i64, pattern: TrafficPattern) -> Option<Severity> {
    collect_findings(minutes, pattern).iter().map(|finding| finding.severity).max()
}

#[test]
fn faster_polling_raises_a_paging_finding_with_its_features_after_four_windows() {
    assert!(start_detector().run(210, FAST).output.findings.is_empty());
    let [finding] = &start_detector().run(211, FAST).output.findings[..] else { panic!("expected one finding") };
    assert_eq!(finding.severity, Severity::Medium);
    assert_eq!(finding.source, Entity::Host(create_endpoint(1).ip));
    assert_eq!(finding.first_seen, Timestamp::from_secs(677));
    assert!(finding.summary.contains("a minute 60 (usually 30)"), "{}", finding.summary);
    let interval = finding.metrics.iter().find(|metric| metric.name == "time between repeats of a poll (ms)").unwrap();
    assert_eq!([interval.observed, interval.expected.unwrap()].map(f64::round), [1000.0, 2000.0]);
}

#[test]
fn known_requests_in_another_mix_or_order_are_paging() {
    let other_mix = TrafficPattern { requests: &[READ_0, READ_100, READ_0, READ_100], ..NORMAL };
    let shuffled = TrafficPattern { is_shuffled: true, ..NORMAL };
    for (pattern, feature_name) in
        [(other_mix, "'read holding registers' requests a minute"), (shuffled, "polls out of their order (%)")]
    {
        let finding = collect_findings(6, pattern).remove(0);
        let metric = finding.metrics.iter().find(|metric| metric.name == feature_name);
        assert!(finding.severity.is_paging(), "{finding:?}");
        assert!(metric.is_some_and(|metric| metric.observed >= metric.expected.unwrap() + 50.0), "{finding:?}");
    }
}

#[test]
fn a_normal_day_and_a_short_disturbance_raise_no_finding() {
    assert_eq!(get_max_severity(24 * 60, NORMAL), None);
    assert_eq!(get_max_severity(2, FAST), None);
}

#[test]
fn brief_latency_has_low_severity_and_sustained_latency_is_paging() {
    let slow = TrafficPattern { response_time: Some(Duration::from_millis(900)), period_seconds: 4, ..NORMAL };
    assert_eq!(get_max_severity(9, slow), Some(Severity::Low));
    assert_eq!(get_max_severity(14, slow), Some(Severity::Medium));
}

#[test]
fn switching_a_standby_master_and_a_lossy_tap_have_low_severity() {
    let switching = TrafficPattern { requests: &[READ_0, READ_100, READ_200, READ_300, WRITE_0], ..NORMAL };
    let standby_master = TrafficPattern { master_octet: 2, ..FAST };
    let lossy_tap = TrafficPattern { has_capture_gaps: true, period_seconds: 4, ..NORMAL };
    for pattern in [switching, standby_master, lossy_tap] {
        assert_eq!(get_max_severity(60, pattern), Some(Severity::Low));
    }
}

#[test]
fn one_request_a_minute_of_an_unseen_function_is_paging_even_on_a_degraded_link_unless_it_stops() {
    let request = TestRequest { function: WRITE_FILE_RECORD, address: 0 };
    let extra = Some(ExtraRequest { request, source_octet: 1, period_seconds: 60, is_on_new_connection: false });
    let slow = TrafficPattern { response_time: Some(Duration::from_millis(900)), ..NORMAL };
    for pattern in [NORMAL, slow] {
        assert_eq!(get_max_severity(5, TrafficPattern { extra, ..pattern }), Some(Severity::Medium));
    }
    assert_eq!(get_max_severity(2, TrafficPattern { extra, ..NORMAL }), None);
}

#[test]
fn new_connections_are_paging_after_four_windows_only_if_the_master_opens_none() {
    for (source_octet, expected_severity) in [(7, Severity::Medium), (1, Severity::Low)] {
        let extra = ExtraRequest { request: READ_0, source_octet, period_seconds: 30, is_on_new_connection: true };
        assert_eq!(get_max_severity(6, TrafficPattern { extra: Some(extra), ..NORMAL }), Some(expected_severity));
    }
}

#[test]
fn a_second_source_that_polls_somewhat_faster_than_the_master_is_no_failover() {
    let pattern = TrafficPattern { period_seconds: 5, ..NORMAL };
    let model =
        finish_training(SimulatedLink::new(TrafficTrainer::default()).run(7201, pattern).handler).model.unwrap();
    let extra = Some(ExtraRequest { request: READ_0, source_octet: 7, period_seconds: 1, is_on_new_connection: false });
    let link = create_detector_link(&model).run(600, pattern).run(360, TrafficPattern { extra, ..pattern });
    assert_eq!(link.output.findings.iter().map(|finding| finding.severity).max(), Some(Severity::Medium));
}

#[test]
fn windows_without_responses_raise_no_finding() {
    for pattern in [TrafficPattern { response_time: None, ..NORMAL }, TrafficPattern { requests: &[], ..NORMAL }] {
        assert_eq!(get_max_severity(10, pattern), None);
    }
}

#[test]
fn windows_that_a_discontinuity_interrupts_are_not_scored() {
    let output = (0..20).fold(start_detector(), |link, _| link.insert_discontinuity().run(80, NORMAL)).output;
    assert_eq!(output.scored_window_count, 30);
    assert_eq!(output.findings, []);
}

#[test]
fn ten_minutes_of_training_give_low_severity_and_five_give_no_model() {
    let TrainedModel { model, diagnostics } = train_on_normal_traffic(10);
    assert!(diagnostics[1].contains("will have low severity"), "{diagnostics:?}");
    let findings = create_detector_link(&model.unwrap()).run(600, FAST).output.findings;
    assert_eq!(findings.iter().map(|finding| finding.severity).max(), Some(Severity::Low));

    let TrainedModel { model, diagnostics } = train_on_normal_traffic(5);
    assert!(model.is_none() && diagnostics[0].starts_with("Traffic model: not trained"), "{diagnostics:?}");
}

#[test]
fn behaviour_that_occurs_only_late_in_training_is_normal() {
    let link = SimulatedLink::new(TrafficTrainer::default()).run(7000, NORMAL).run(600, FAST).run(600, NORMAL);
    let model = finish_training(link.handler).model.unwrap();
    assert_eq!(create_detector_link(&model).run(600, FAST).output.findings, []);
}

#[test]
fn a_trainer_and_its_model_round_trip() {
    let trainer = round_trip(&SimulatedLink::new(TrafficTrainer::default()).run(601, NORMAL).handler);
    let model = finish_training(trainer).model.unwrap();
    let expected_model = train_on_normal_traffic(10).model.unwrap();
    assert_eq!(postcard::to_vec(&model).unwrap(), postcard::to_vec(&expected_model).unwrap());

    let mut link = create_detector_link(&round_trip(&model));
    link.output.keeps_history = true;
    let [score] = &link.run(61, NORMAL).output.records.scores[..] else { panic!("expected one score") };
    assert!(&*score.subject == "10.0.0.9 unit 1" && score.score < score.threshold, "{score:?}");
}

#[test]
fn the_trainer_keeps_a_bounded_sample_of_every_device() {
    let device_ids = 0..MAX_DEVICES_WITH_WINDOWS as u32 + 5;
    let link = SimulatedLink { device_ids, ..SimulatedLink::new(TrafficTrainer::default()) };
    let trainer = link.run(3600, TrafficPattern { period_seconds: 60, requests: &[READ_0], ..NORMAL }).handler;
    let sample_sizes: Vec<usize> = trainer.samples.iter().map(HalvableSample::item_count).collect();
    assert!(sample_sizes.iter().sum::<usize>() <= MAX_SAMPLED_WINDOWS);
    assert!(sample_sizes.iter().all(|&window_count| window_count >= 24));
    assert_eq!(sample_sizes.len(), MAX_DEVICES_WITH_WINDOWS);
}

#[test]
fn every_feature_has_a_name_metadata_and_a_unique_id() {
    for protocol in Protocol::ALL {
        let feature_count = get_feature_count(protocol);
        assert_eq!(list_feature_names(protocol).len(), feature_count);
        assert_eq!(list_feature_metadata(protocol).len(), feature_count);
        assert_eq!(std::collections::BTreeSet::from_iter(list_feature_ids(protocol)).len(), feature_count);
    }
    let window = SimulatedLink::new(TrafficWindower::default()).run(121, NORMAL).handler.drain().last().unwrap();
    let features: Vec<_> =
        list_feature_names(Protocol::Modbus).into_iter().zip(window.features().iter().copied()).collect();
    for (name, value) in [("different polls", 4.0), ("polls that go up in address", 75.0), ("unanswered polls", 0.0)] {
        assert!(features.contains(&(name.to_owned(), value)), "{name} in {features:?}");
    }
}

#[test]
fn a_trainer_and_a_model_with_fewer_features_in_another_order_still_detect() {
    let available_ids = list_feature_ids(Protocol::Modbus);
    let saved_ids = available_ids.iter().rev().skip(5).cloned().collect();
    let mut trainer = TrafficTrainer::default();
    trainer.features.0[Protocol::Modbus as usize] = FeatureSet::from_ids(saved_ids, &available_ids).unwrap();
    let trainer = SimulatedLink::new(round_trip(&trainer)).run(7201, NORMAL).handler;
    let model = round_trip(&finish_training(trainer).model.unwrap());
    assert_eq!(model.networks[0].network.architecture().feature_count, available_ids.len() - 5);
    assert!(model.get_shared_network(Protocol::Modbus).is_none(), "the global network has other inputs");

    let link = create_detector_link(&model).run(630, NORMAL);
    assert_eq!(link.output.findings, []);
    let finding = link.run(300, FAST).output.findings.remove(0);
    assert!(finding.severity.is_paging(), "{finding:?}");
    assert!(finding.summary.contains("a minute 60 (usually 30)"), "{}", finding.summary);
}

#[test]
fn a_model_whose_feature_ids_do_not_match_its_network_is_rejected() {
    let model = train_on_normal_traffic(10).model.unwrap();
    let get_error = |modbus_ids: &[&str]| {
        let mut ids = Protocol::ALL.map(list_feature_ids);
        ids[Protocol::Modbus as usize] = modbus_ids.iter().map(|id| id.to_string()).collect();
        decode_payload::<TrafficModel>(&(&model, ids)).err()
    };
    assert_eq!(get_error(&["polls", "future"]), Some(DecodeError::UnknownFeature("future".into())));
    assert_eq!(get_error(&["polls"]), Some(DecodeError::Malformed));
}
