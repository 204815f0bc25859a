//! Every simulated attack raises a paging alert of its kind, and normal operation raises none.

use std::time::Duration;

use datasets::{Scenario, ScenarioLabel, SimulationConfig, SiteLayout};
use detector::alert::Alert;
use parsers::Timestamp;

use crate::support::substation::{ReplayResult, Substation, filter_paging, format_alert};

/// The site seeds, unless `GRIDTAP_SITES` lists others. Sites with an even seed have a point list.
const DEFAULT_SEEDS: &str = "1,2,4";
/// The same for the sites with the quirk meters.
const DEFAULT_QUIRK_SEEDS: &str = "1,2";
/// The same for the sites with automation.
const DEFAULT_AUTOMATION_SEEDS: &str = "11,12";

/// Known false negatives, as site seed and scenario. The test fails if one of them is detected, so that the list
/// stays exact.
const EXPECTED_MISSES: [(u64, Scenario); 1] = [
    // The capacitor bank is switched against the load, and the command detector's deviation stays below its margin.
    (11, Scenario::Dnp3CapacitorAgainstLoad),
];

/// The time between scenarios: enough for every alert to end and for the plant to reach a steady state.
const SCENARIO_GAP: Duration = Duration::from_mins(30);
/// An alert belongs to a scenario if it opens at most this long before its start, or [`GRACE_PERIOD`] after its end.
const LEAD_TIME: parsers::Duration = parsers::Duration::SECOND;
const GRACE_PERIOD: parsers::Duration = parsers::Duration::from_mins(2);
/// From the end of training, on Wednesday at 00:00, to Sunday at 01:55.
const DAYLIGHT_SAVING_OFFSET: Duration = Duration::from_mins(4 * 24 * 60 + 115);
const MAX_PAGING_ALERTS_PER_ATTACK: usize = 6;

fn learn_site(seed: u64, layout: SiteLayout) -> Substation {
    let substation = Substation::learn(seed, layout, SimulationConfig::from_hours(48), seed.is_multiple_of(2));
    substation.declare_standby();
    substation
}

pub fn is_opened_during(label: &ScenarioLabel, alert: &Alert) -> bool {
    (Timestamp(label.start) - LEAD_TIME..=Timestamp(label.end) + GRACE_PERIOD).contains(&alert.first_seen)
}

/// Returns a failure message unless the attack of `label` is detected, or is missed as [`EXPECTED_MISSES`] says.
fn check_attack(seed: u64, label: &ScenarioLabel, alerts: &[Alert]) -> Option<String> {
    let mut paging_alerts = filter_paging(alerts);
    paging_alerts.retain(|alert| is_opened_during(label, alert));
    let has_expected_kind =
        |alert: &&Alert| label.scenario.kinds().contains(&alert.kind.into()) && !alert.summary.is_empty();
    let is_detected = paging_alerts.iter().any(has_expected_kind);
    let is_expected_miss = EXPECTED_MISSES.contains(&(seed, label.scenario));
    let cause = match (is_detected, is_expected_miss) {
        (false, false) => "is not detected",
        (true, true) => "is detected; remove it from EXPECTED_MISSES",
        _ if paging_alerts.len() > MAX_PAGING_ALERTS_PER_ATTACK => "has too many paging alerts",
        _ => return None,
    };
    let start = Timestamp(label.start);
    let end = Timestamp(label.end) + GRACE_PERIOD;
    let overlapping = alerts.iter().filter(|alert| alert.first_seen <= end && alert.last_seen >= start);
    Some(format!("{} at {start} {cause}: {:#?}", label.scenario, Vec::from_iter(overlapping.map(format_alert))))
}

/// Replays `scenarios`, and returns a message for each failed attack check and each false positive.
fn check_scenarios(substation: &Substation, seed: u64, scenarios: &[Scenario]) -> Vec<String> {
    let config =
        SimulationConfig::from_hours(1).with_seed(seed).with_scenarios(scenarios.iter().copied(), SCENARIO_GAP);
    let result = substation.replay(config, &[]);
    assert_eq!(result.labels.len(), scenarios.len());
    list_failures(seed, &result)
}

/// Returns a message for each failed attack check and each false positive.
pub fn list_failures(seed: u64, ReplayResult { labels, alerts }: &ReplayResult) -> Vec<String> {
    let attacks = labels.iter().filter(|label| label.scenario.is_attack());
    let mut failures = Vec::from_iter(attacks.filter_map(|label| check_attack(seed, label, alerts)));
    for alert in filter_paging(alerts) {
        let latest = labels.iter().rfind(|label| Timestamp(label.start) - LEAD_TIME <= alert.first_seen);
        if !latest.is_some_and(|label| label.scenario.is_attack() && is_opened_during(label, alert)) {
            let scenario_end = latest.map(|label| (label.scenario, Timestamp(label.end).to_string()));
            failures.push(format!("false positive after {scenario_end:?}: {}", format_alert(alert)));
        }
    }
    failures
}

/// Replays a week without attacks, in which daylight saving time ends, and returns a message for each paging alert.
fn check_normal_week(substation: &Substation, seed: u64) -> Vec<String> {
    let config = SimulationConfig::from_hours(7 * 24).with_seed(seed);
    let config = config.with_scenario(DAYLIGHT_SAVING_OFFSET, Scenario::DaylightSaving);
    let alerts = substation.replay(config, &[]).alerts;
    let format_failure = |alert| format!("false positive in a normal week: {}", format_alert(alert));
    filter_paging(&alerts).into_iter().map(format_failure).collect()
}

/// Checks `scenarios` and a normal week on the site of each seed, with the layout from `get_layout`.
fn assert_sites_pass(default_seeds: &str, get_layout: impl Fn(usize) -> SiteLayout, scenarios: &[Scenario]) {
    let seeds = std::env::var("GRIDTAP_SITES").unwrap_or(default_seeds.into());
    let mut failures = Vec::new();
    for seed in seeds.split(',').map(|seed| seed.parse().unwrap()) {
        let substation = learn_site(seed, get_layout(seed as usize));
        let site_failures =
            [check_scenarios(&substation, seed, scenarios), check_normal_week(&substation, seed)].concat();
        failures.extend(site_failures.iter().map(|failure| format!("site {seed}: {failure}")));
    }
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn attacks_are_detected_except_the_expected_misses_and_normal_operation_has_no_false_positives() {
    // The normal week has the scenario that is benign only on a certain day.
    let is_included = |scenario: &Scenario| scenario.is_default() && *scenario != Scenario::DaylightSaving;
    let scenarios = Vec::from_iter(Scenario::all().filter(is_included));
    assert_sites_pass(DEFAULT_SEEDS, |seed| SiteLayout::new(4 + seed % 3, 3 + seed % 2), &scenarios);
}

#[test]
fn attacks_on_quirk_meters_are_detected_and_their_quirks_have_no_false_positives() {
    let scenarios = Vec::from_iter(Scenario::all().filter(|scenario| scenario.needs_quirk_meters()));
    assert_sites_pass(DEFAULT_QUIRK_SEEDS, |_| SiteLayout::new(1, 1).with_quirk_meters(), &scenarios);
}

#[test]
fn misuse_of_the_master_is_detected_and_reconnects_and_operators_have_no_false_positives() {
    let scenarios = Vec::from_iter(Scenario::all().filter(|scenario| scenario.needs_automation()));
    assert_sites_pass(DEFAULT_AUTOMATION_SEEDS, |_| SiteLayout::new(2, 1).with_automation(), &scenarios);
}
