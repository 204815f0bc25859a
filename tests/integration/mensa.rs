//! MENSA detects changes in timing and request mix that no rule covers, and names the features that changed.

use std::time::Duration;

use datasets::{Scenario, SimulationConfig, SiteLayout};
use detector::alert::Evidence;
use parsers::Timestamp;

use crate::support::substation::{ReplayResult, Substation, filter_paging, format_alert};

/// Each scenario, with part of the name of a feature that its alert must report.
const SHIFTS: [(Scenario, &str); 4] = [
    (Scenario::ModbusTimingShift, "jitter"),
    (Scenario::Dnp3TimingShift, "time between"),
    (Scenario::ModbusMixShift, "a minute"),
    (Scenario::Dnp3MixShift, "integrity polls"),
];
const SCENARIO_GAP: Duration = Duration::from_mins(20);
const MAX_DETECTION_DELAY: parsers::Duration = parsers::Duration::from_mins(3);

fn learn_site(training_config: SimulationConfig) -> Substation {
    Substation::learn(7, SiteLayout::new(2, 2), training_config, false)
}

fn is_from_traffic_model(evidence: &Evidence) -> bool {
    evidence.detector == "mensa-traffic"
}

#[test]
fn traffic_shifts_raise_paging_alerts_that_name_their_features() {
    let config = SimulationConfig::from_hours(1).with_scenarios(SHIFTS.map(|(scenario, _)| scenario), SCENARIO_GAP);
    let ReplayResult { labels, alerts } = learn_site(SimulationConfig::from_hours(3)).replay(config, &[]);
    let mut paging_alerts = filter_paging(&alerts);
    paging_alerts.retain(|alert| alert.evidence.iter().any(is_from_traffic_model));
    assert_eq!(paging_alerts.len(), SHIFTS.len(), "{:#?}", Vec::from_iter(alerts.iter().map(format_alert)));
    for ((alert, label), (_, feature)) in paging_alerts.into_iter().zip(labels).zip(SHIFTS) {
        let start = Timestamp(label.start);
        assert!((start..start + MAX_DETECTION_DELAY).contains(&alert.first_seen), "{alert:#?}");
        assert!(alert.target.starts_with(&label.target.to_string()), "{alert:#?}");
        assert!(alert.summary.contains("(usually "), "{alert:#?}");
        assert!(alert.evidence[0].metrics.iter().any(|metric| metric.name.contains(feature)), "{alert:#?}");
        assert!(alert.evidence.iter().all(|evidence| evidence.detector.starts_with("mensa")), "{alert:#?}");
        let top_metric = &alert.evidence[0].metrics[0];
        assert!(top_metric.expected.is_some_and(|expected| expected != top_metric.observed), "{top_metric:?}");
    }
}

#[test]
fn benign_events_and_silence_give_no_paging_evidence_from_the_model() {
    let silences = [Scenario::SilentMeter, Scenario::SilentOutstation, Scenario::SilentTap];
    let scenarios =
        Scenario::all().filter(|scenario| !scenario.is_attack() && !scenario.needs_iec104_stations()).chain(silences);
    let config = SimulationConfig::from_hours(1).with_scenarios(scenarios, SCENARIO_GAP);
    let alerts = learn_site(SimulationConfig::from_hours(2)).replay(config, &[]).alerts;
    let mut evidence = alerts.iter().flat_map(|alert| &alert.evidence);
    assert_eq!(evidence.find(|entry| is_from_traffic_model(entry) && entry.severity.is_paging()), None);
}

#[test]
fn a_model_trained_for_ten_minutes_is_reported_and_gives_only_low_severity_evidence() {
    let substation = learn_site(SimulationConfig::from_minutes(10));
    substation.assert_report_contains("their traffic anomalies will have low severity");
    let config = SimulationConfig::from_minutes(30).with_scenarios([Scenario::ModbusTimingShift], SCENARIO_GAP);
    let alerts = substation.replay(config, &[]).alerts;
    let mut evidence = alerts.iter().flat_map(|alert| &alert.evidence).filter(|entry| is_from_traffic_model(entry));
    assert!(evidence.clone().count() > 0 && evidence.all(|entry| !entry.severity.is_paging()));
}
