//! A short version of `tests/benchmarks/iec104.py`.

use std::time::Duration;

use datasets::{Scenario, SimulationConfig, SiteLayout};
use detector::behaviour::Behaviour;

use crate::attacks::{is_opened_during, list_failures};
use crate::support::substation::{Substation, filter_paging, format_alert};

const SEED: u64 = 2;

/// The behaviour that names each attack.
const BEHAVIOURS: [(Scenario, Behaviour); 17] = [
    (Scenario::Iec104ForeignCommand, Behaviour::UnauthorizedWrite),
    (Scenario::Iec104ForeignInterrogation, Behaviour::UnauthorizedRead),
    (Scenario::Iec104ForeignStart, Behaviour::IdentityRead),
    (Scenario::Iec104ExecuteWithoutSelect, Behaviour::OperateWithoutSelect),
    (Scenario::Iec104AddressScan, Behaviour::PointScan),
    (Scenario::Iec104CommonAddressScan, Behaviour::UnitScan),
    (Scenario::Iec104InjectedRequest, Behaviour::InjectedMessage),
    (Scenario::Iec104InjectedValues, Behaviour::InjectedMessage),
    (Scenario::Iec104Replay, Behaviour::ReplayedMessage),
    (Scenario::Iec104StopDataTransfer, Behaviour::DisableUnsolicited),
    (Scenario::Iec104ResetProcess, Behaviour::Restart),
    (Scenario::Iec104WrongClock, Behaviour::TimeWrite),
    (Scenario::Iec104ThresholdChange, Behaviour::SettingsChange),
    (Scenario::Iec104Takeover, Behaviour::MasterTakeover),
    (Scenario::Iec104CommandWalk, Behaviour::CommandWalk),
    (Scenario::Iec104MasterCommandWalk, Behaviour::CommandWalk),
    (Scenario::Iec104SecondConnectionCommand, Behaviour::ConcurrentWrite),
];

#[test]
fn each_attack_is_named_by_its_behaviour_and_no_benign_event_pages() {
    let layout = SiteLayout::new(0, 0).with_iec104_stations(2);
    let substation = Substation::learn(SEED, layout, SimulationConfig::from_hours(24), true);
    substation.declare_standby();
    let scenarios = Scenario::all().filter(|scenario| scenario.needs_iec104_stations());
    let result =
        substation.replay(SimulationConfig::from_hours(24).with_scenarios(scenarios, Duration::from_mins(30)), &[]);

    let mut failures = list_failures(SEED, &result);
    let attacks = Vec::from_iter(result.labels.iter().filter(|label| label.scenario.is_attack()));
    assert!(attacks.iter().map(|label| label.scenario).eq(BEHAVIOURS.map(|(scenario, _)| scenario)));
    for (label, (scenario, behaviour)) in attacks.into_iter().zip(BEHAVIOURS) {
        let mut alerts = filter_paging(&result.alerts);
        alerts.retain(|alert| is_opened_during(label, alert));
        if !alerts.iter().any(|alert| alert.behaviour == behaviour && !alert.techniques.is_empty()) {
            let alerts = Vec::from_iter(alerts.into_iter().map(format_alert));
            failures.push(format!("{scenario} is not named {behaviour}: {alerts:#?}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
