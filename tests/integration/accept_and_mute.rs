//! Accepting or muting the paging alerts of a simulated attack suppresses that attack, and no other.

use std::sync::Arc;
use std::time::Duration;

use datasets::{Scenario, SimulationConfig, SiteLayout};
use detector::alert::{Alert, Mute};
use detector::baseline::{Baseline, BaselineEntry};
use detector::{DetectionEngine, Profile};
use parsers::{Decoder, EventBatch, Packet, Timestamp};
use pcap_file::pcap::PcapReader;

use crate::support::substation::{Substation, format_alert};

/// Normal traffic before a scenario. The second is for a scenario whose detection needs an earlier event.
const LEAD_TIMES: [Duration; 2] = [Duration::from_mins(2), Duration::from_mins(6)];
const TAIL_TIME: Duration = Duration::from_mins(6);

/// Pairs whose second scenario raises paging alerts only for behaviour that the first also has, from the same source.
const OVERLAPS: &[(&str, &str)] = &[
    // The master sends truncated requests in both.
    ("modbus-malformed", "dnp3-malformed"),
    // Each breaks the master's DNP3 sequence, and the injected request disables unsolicited reporting.
    ("dnp3-injected-request", "dnp3-replayed-control"),
    ("dnp3-injected-request", "dnp3-replayed-polls"),
    ("dnp3-injected-request", "master-disable-unsolicited"),
    ("dnp3-replayed-control", "dnp3-replayed-polls"),
    ("dnp3-replayed-polls", "dnp3-replayed-control"),
    // The master's IEC 104 sequence is broken in both.
    ("iec104-injected-request", "iec104-replay"),
    ("iec104-replay", "iec104-injected-request"),
    // The master operates without a valid select in both.
    ("dnp3-replayed-control", "operate-without-select"),
    ("dnp3-replayed-control", "reused-select"),
    ("dnp3-replayed-control", "mismatched-select"),
    ("operate-without-select", "reused-select"),
    ("operate-without-select", "mismatched-select"),
    ("reused-select", "mismatched-select"),
    ("reused-select", "operate-without-select"),
    ("mismatched-select", "reused-select"),
    ("mismatched-select", "operate-without-select"),
    // The toggled breaker is among those that are tripped.
    ("mass-trip", "breaker-toggle"),
    // The same measurements are inconsistent in both.
    ("dnp3-replayed-values", "dnp3-under-report"),
    ("dnp3-replayed-values", "dnp3-drift"),
    ("modbus-out-of-limits", "modbus-drift"),
    ("dnp3-out-of-limits", "dnp3-drift"),
    // The same measurement is outside its limits in both.
    ("dnp3-out-of-limits", "forced-value"),
];

/// The master writes the same register in each, with different values. A mute ignores values, so it covers them all.
const SAME_REGISTER_WRITES: &[Scenario] = &[
    Scenario::MasterWriteRegister,
    Scenario::ResponseOnlyWrite,
    Scenario::ReusedSequenceWrite,
    Scenario::OverlappingSegmentWrite,
    Scenario::OverlappingFragmentWrite,
];

/// Attacks that raise no paging alert to accept or mute. The test fails if one does, so that the list stays exact.
const EXPECTED_MISSES: &[Scenario] = &[];

struct Attack {
    scenario: Scenario,
    batch: EventBatch,
    paging_alerts: Vec<Alert>,
}

/// The rules that an operator has created from some alerts.
#[derive(Default)]
struct Suppression {
    accepted: Vec<BaselineEntry>,
    mutes: Vec<Arc<Mute>>,
}

fn decode_scenario(substation: &Substation, scenario: Scenario, lead_time: Duration) -> EventBatch {
    let config = SimulationConfig::new(lead_time + scenario.duration() + TAIL_TIME)
        .with_scenario(lead_time, scenario)
        .starting_after(&substation.training_config);
    let mut capture = Vec::new();
    substation.site.write_capture(&config, &mut capture).unwrap();
    let mut reader = PcapReader::new(&capture[..]).unwrap();
    let mut decoder = Decoder::default();
    let mut batch = EventBatch::default();
    for frame_number in 1.. {
        let Some(record) = reader.next_packet().transpose().unwrap() else { break };
        let time = Timestamp(record.timestamp().as_micros() as i64);
        let packet =
            Packet { time, frame_number, link_type: 1, data: record.data(), original_length: record.orig_len() };
        decoder.decode_packet(&packet, &mut batch);
    }
    decoder.on_end_of_input(&mut batch);
    batch
}

fn start_detector(profile: &Profile, suppression: &Suppression) -> DetectionEngine {
    let mut detector = DetectionEngine::new(profile, false);
    detector.set_accepted_entries(profile, suppression.accepted.clone());
    detector.alerts_mut().set_mutes(suppression.mutes.clone());
    detector
}

fn is_unmuted_paging(alert: &Alert) -> bool {
    alert.severity.is_paging() && !alert.is_muted()
}

/// Returns the final revision of each paging alert that is not muted.
fn detect_paging_alerts(profile: &Profile, batch: &EventBatch, suppression: &Suppression) -> Vec<Alert> {
    let mut detector = start_detector(profile, suppression);
    detector.process_batch(batch);
    detector.finish();
    detector.take_records().alerts.into_iter().filter(|alert| alert.ended && is_unmuted_paging(alert)).collect()
}

/// Returns true if `batch` raises a paging alert that is not muted. Stops at the first.
fn has_paging_alert(profile: &Profile, batch: &mut EventBatch, suppression: &Suppression) -> bool {
    let mut detector = start_detector(profile, suppression);
    let events = std::mem::take(&mut batch.events);
    let has_alert = events.chunks(256).any(|chunk| {
        batch.events = chunk.to_vec();
        detector.process_batch(batch);
        detector.take_records().alerts.iter().any(is_unmuted_paging)
    });
    batch.events = events;
    has_alert
}

fn accept_alerts(paging_alerts: &[Alert]) -> Suppression {
    let accepted = paging_alerts.iter().flat_map(|alert| Baseline::parse_entries(&alert.accept).unwrap()).collect();
    Suppression { accepted, ..Suppression::default() }
}

fn mute_alerts(paging_alerts: &[Alert]) -> Suppression {
    let mutes = paging_alerts
        .iter()
        .map(|alert| Arc::new(Mute::from_alert(alert, alert.last_seen + parsers::Duration::DAY).unwrap()))
        .collect();
    Suppression { mutes, ..Suppression::default() }
}

/// Checks each pair of the attacks among `scenarios`, on a site with `layout`.
fn assert_suppression_is_exact(layout: SiteLayout, scenarios: impl Iterator<Item = Scenario>) {
    let substation = Substation::learn(4, layout, SimulationConfig::from_hours(48), true);
    let profile = Profile::from_bytes(&std::fs::read(&substation.profile).unwrap()).unwrap();
    let simulate_attack = |scenario| {
        let simulate_after = |lead_time| {
            let batch = decode_scenario(&substation, scenario, lead_time);
            Attack { scenario, paging_alerts: detect_paging_alerts(&profile, &batch, &Suppression::default()), batch }
        };
        let detected = LEAD_TIMES.into_iter().map(simulate_after).find(|attack| !attack.paging_alerts.is_empty());
        assert_eq!(
            detected.is_none(),
            EXPECTED_MISSES.contains(&scenario),
            "whether {scenario} raises no paging alert"
        );
        detected
    };
    let mut attacks: Vec<Attack> =
        scenarios.filter(|scenario| scenario.is_attack()).filter_map(simulate_attack).collect();
    let mut failures = Vec::new();
    for index in 0..attacks.len() {
        let Attack { scenario, ref paging_alerts, .. } = attacks[index];
        for (action, suppression) in [("accept", accept_alerts(paging_alerts)), ("mute", mute_alerts(paging_alerts))] {
            let remaining = detect_paging_alerts(&profile, &attacks[index].batch, &suppression);
            failures
                .extend(remaining.iter().map(|alert| format!("{action} {scenario} leaves {}", format_alert(alert))));
            for other in attacks.iter_mut().filter(|other| other.scenario != scenario) {
                let is_overlap = OVERLAPS.contains(&(&scenario.to_string(), &other.scenario.to_string()));
                let is_same_muted_write = action == "mute"
                    && [scenario, other.scenario].iter().all(|scenario| SAME_REGISTER_WRITES.contains(scenario));
                if !is_overlap && !is_same_muted_write && !has_paging_alert(&profile, &mut other.batch, &suppression) {
                    failures.push(format!("{action} {scenario} suppresses {}", other.scenario));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn accepting_or_muting_an_attack_suppresses_it_and_no_other() {
    let scenarios = Scenario::all().filter(|scenario| scenario.is_default());
    assert_suppression_is_exact(SiteLayout::new(5, 3), scenarios);
}

#[test]
fn accepting_or_muting_an_attack_on_a_quirk_meter_suppresses_it_and_no_other() {
    let scenarios = Scenario::all().filter(|scenario| scenario.needs_quirk_meters());
    assert_suppression_is_exact(SiteLayout::new(1, 1).with_quirk_meters(), scenarios);
}

#[test]
fn accepting_or_muting_an_attack_on_an_iec104_station_suppresses_it_and_no_other() {
    let scenarios = Scenario::all().filter(|scenario| scenario.needs_iec104_stations());
    assert_suppression_is_exact(SiteLayout::new(0, 0).with_iec104_stations(1), scenarios);
}
