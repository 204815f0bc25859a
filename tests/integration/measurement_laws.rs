//! Physical laws are found without names, hold outside the learned range, and isolate a falsified signal.

use std::ops::Range;
use std::sync::LazyLock;

use parsers::Duration;
use serde_json::Value;

use crate::support::directory::TestDirectory;
use crate::support::is_paging_record;
use crate::support::measurement_table::{MeasurementSite, Row};
use crate::support::wire::*;

const STEP: Duration = Duration::from_mins(5);
const TRAINING_ROWS: i64 = 4 * 288;
const TEST_ROWS: Range<i64> = TRAINING_ROWS..TRAINING_ROWS + 576;
const FAULT_ROWS: Range<i64> = TRAINING_ROWS + 200..TRAINING_ROWS + 240;
const FEEDER_COUNT: usize = 7;

/// The names say nothing, since training must not depend on them. See [`simulate_substation`] for their order.
static COLUMNS: LazyLock<Vec<String>> =
    LazyLock::new(|| (0..9 + FEEDER_COUNT).map(|index| format!("tag{index}")).collect());
const VOLTAGE: usize = 0;
const FREQUENCY: usize = 1;
const INCOMER_POWER: usize = 4;
const REACTIVE_POWER: usize = 5;
const APPARENT_POWER: usize = 6;
const CURRENT: usize = 7;
const POWER_FACTOR: usize = 8;
const FIRST_FEEDER: usize = 9;

/// Returns a bus voltage, three frequencies, an incomer's meter, and the active power of its feeders. The last feeder is
/// a generator that is metered in the direction of its output.
fn simulate_substation(row: &mut Row, load_factor: f64, is_first_feeder_live: bool) -> Vec<f64> {
    let mut feeders: Vec<f64> =
        (0..FEEDER_COUNT).map(|index| load_factor * row.sample_load(index as u64, 900.0)).collect();
    feeders[0] *= f64::from(is_first_feeder_live);
    let active = feeders.iter().sum::<f64>() - 2.0 * feeders[FEEDER_COUNT - 1];
    let reactive = row.sample_load(20, 2_000.0);
    let apparent = active.hypot(reactive);
    let voltage = 11.0 * (1.0 + 0.01 * row.sample_slow_noise(21, 0.05));
    let frequency = 50.0 + 0.05 * row.sample_slow_noise(22, 0.01);
    let current = apparent / 3_f64.sqrt() / voltage;
    let mut values = vec![row.add_noise(voltage, 0.001)];
    values.extend([frequency; 3].map(|frequency| row.add_noise(frequency, 0.000_035)));
    let loads = [active, reactive, apparent, current, active / apparent].into_iter().chain(feeders);
    values.extend(loads.map(|value| row.add_noise(value, 0.002)));
    values
}

fn train_substation() -> MeasurementSite {
    let columns = Vec::from_iter(COLUMNS.iter().map(String::as_str));
    MeasurementSite::train(&columns, STEP, TRAINING_ROWS, |row| simulate_substation(row, 1.0, true))
}

#[test]
fn laws_are_found_without_names_and_isolate_each_falsified_signal_at_any_load() {
    let site = train_substation();
    for law in ["sum law", "current law", "apparent power law", "power factor law", "shared quantity law"] {
        assert!(site.training_report.contains(law), "{law}: {}", site.training_report);
    }
    let forgeries = [
        (VOLTAGE, 1.02),
        (FREQUENCY, 1.001),
        (INCOMER_POWER, 0.95),
        (REACTIVE_POWER, 1.2),
        (APPARENT_POWER, 0.95),
        (CURRENT, 1.05),
        (POWER_FACTOR, 0.95),
    ];
    for load_factor in [0.4, 1.0, 3.0] {
        let alerts = site.replay(TEST_ROWS, |row| simulate_substation(row, load_factor, true));
        assert!(!alerts.iter().any(is_paging_record), "load factor {load_factor}: {alerts:#?}");
        for (column, gain) in forgeries {
            let alerts = site.replay(TEST_ROWS, |row| {
                let mut values = simulate_substation(row, load_factor, true);
                values[column] *= if FAULT_ROWS.contains(&row.index) { gain } else { 1.0 };
                values
            });
            site.assert_single_page(&alerts, &COLUMNS[column], FAULT_ROWS);
        }
    }
}

#[test]
fn a_slow_forgery_is_not_absorbed() {
    let site = train_substation();
    let rows = TRAINING_ROWS..TRAINING_ROWS + 60 * 288;
    // It grows by 0.05% a day, which is slower than the compensation of drift.
    let alerts = site.replay(rows.clone(), |row| {
        let mut values = simulate_substation(row, 1.0, true);
        values[CURRENT] *= 1.0 + 0.0005 * (row.days - 4.0);
        values
    });
    let first_page = alerts.iter().find(|alert| is_paging_record(alert)).expect("a page");
    assert_eq!(first_page["target"], COLUMNS[CURRENT]);
    assert!(alerts.iter().filter(|alert| is_paging_record(alert)).count() <= 3, "{alerts:#?}");
}

#[test]
fn a_value_that_stays_at_zero_after_an_outage_pages_and_the_outage_does_not() {
    let columns = Vec::from_iter(COLUMNS.iter().map(String::as_str).chain(["breaker"]));
    let simulate = |row: &mut Row, is_frozen: bool| {
        let is_live = !FAULT_ROWS.contains(&row.index);
        let mut values = simulate_substation(row, 1.0, is_live);
        values[FIRST_FEEDER] *= f64::from(!is_frozen || row.index < FAULT_ROWS.start);
        values.push(is_live.into());
        values
    };
    let site = MeasurementSite::train(&columns, STEP, TRAINING_ROWS, |row| simulate(row, false));
    let alerts = site.replay(TEST_ROWS, |row| simulate(row, false));
    assert!(!alerts.iter().any(is_paging_record), "{alerts:#?}");
    let alerts = site.replay(TEST_ROWS, |row| simulate(row, true));
    site.assert_single_page(&alerts, &COLUMNS[FIRST_FEEDER], FAULT_ROWS.end..FAULT_ROWS.end + 10);
}

#[test]
fn energy_is_checked_against_the_integral_of_power() {
    // The power is 500 + 200 sin(ωt) kW, and its counter has a resolution of 0.1 kWh.
    let simulate = |row: &mut Row| {
        let angular_frequency = 0.9;
        let hours = 24.0 * row.days;
        let energy = 500.0 * hours + 200.0 * (1.0 - (angular_frequency * hours).cos()) / angular_frequency;
        vec![row.add_noise(500.0 + 200.0 * (angular_frequency * hours).sin(), 0.002), (10.0 * energy).floor()]
    };
    let site = MeasurementSite::train(&["power", "energy"], STEP, TRAINING_ROWS, simulate);
    assert_eq!(site.replay(TEST_ROWS, simulate), [] as [Value; 0]);
    let alerts = site.replay(TEST_ROWS, |row| {
        let mut values = simulate(row);
        values[0] *= if FAULT_ROWS.contains(&row.index) { 0.95 } else { 1.0 };
        values
    });
    assert!(site.assert_single_page(&alerts, "power", FAULT_ROWS).contains("by the energy law"));
}

#[test]
fn a_regulated_voltage_follows_its_setpoint() {
    let simulate = |row: &mut Row, drift: f64| {
        let setpoint = [100.0, 102.0, 98.0, 101.0][(row.days * 2.0) as usize % 4];
        let voltage = 0.11 * setpoint * (1.0 + 0.002 * row.sample_slow_noise(1, 0.02) + drift);
        vec![row.add_noise(voltage, 0.001), setpoint]
    };
    let site = MeasurementSite::train(&["voltage", "setpoint"], STEP, TRAINING_ROWS, |row| simulate(row, 0.0));
    assert_eq!(site.replay(TEST_ROWS, |row| simulate(row, 0.0)), [] as [Value; 0]);
    let alerts = site.replay(TEST_ROWS, |row| {
        let drift = 0.02 * ((row.index - FAULT_ROWS.start) as f64 / 40.0).clamp(0.0, 1.0);
        simulate(row, drift)
    });
    site.assert_single_page(&alerts, "voltage", FAULT_ROWS.start..FAULT_ROWS.end + 10);
}

#[test]
fn an_impossible_implied_value_is_not_quoted() {
    let site = train_substation();
    // The falsified feeders differ from the incomer by more than any one of them could make up.
    let alerts = site.replay(TEST_ROWS, |row| {
        let mut values = simulate_substation(row, 1.0, true);
        let gain = if FAULT_ROWS.contains(&row.index) { 2.0 } else { 1.0 };
        values[FIRST_FEEDER..][..FEEDER_COUNT - 1].iter_mut().for_each(|value| *value *= gain);
        values
    });
    assert!(alerts.iter().any(is_paging_record));
    for summary in alerts.iter().map(|alert| alert["summary"].as_str().unwrap()) {
        assert!(!summary.contains("imply -") && !summary.contains("implies -"), "{summary}");
    }
}

#[test]
fn a_stated_sum_is_checked_without_a_profile() {
    let directory = TestDirectory::new();
    let count_pages = |incomer_gain: f64| {
        let mut capture = CaptureBuilder::with_handshake(502);
        for index in 0..120 {
            let (load, solar) = (4_000 + 7 * index, 900 + index % 13);
            // The incomer is in MW with two decimals, and the others in kW.
            let incomer = f64::from(load - solar) / 10.0 * if index < 60 { 1.0 } else { incomer_gain };
            let response = encode_read_response(&[incomer.round() as u16, load, solar]);
            capture
                .advance_time(Duration::from_secs(5))
                .send_data(CLIENT, &encode_mbap(index, 1, &encode_read_request(0, 3)))
                .send_data(SERVER, &encode_mbap(index, 1, &response));
        }
        directory.write_file("polls.pcap", capture.to_pcap());
        let device = directory.run_for_records("decode polls.pcap")[0]["dst"].as_str().unwrap().to_owned();
        let rows = ["0,Incomer,MW,0.01,Load - Solar", "1,Load,kW,1,", "2,Solar,kW,1,"];
        let rows = rows.map(|row| format!("{device},holding_register,uint16,{row}\n")).concat();
        directory.write_file("points.csv", format!("device,table,type,address,name,units,scale,sum_of\n{rows}"));
        let alerts = directory.run_for_records("replay polls.pcap --points points.csv");
        let is_sum_page =
            |alert: &&Value| is_paging_record(alert) && alert["summary"].as_str().unwrap().contains("sum law");
        assert_eq!(alerts.iter().filter(is_sum_page).count(), alerts.len(), "{alerts:#?}");
        alerts.len()
    };
    assert_eq!([1.0, 1.01, 0.9].map(count_pages), [0, 0, 1]);
}

#[test]
fn a_sum_of_few_similar_loads_is_not_taken_for_a_current() {
    let simulate = |row: &mut Row| {
        let [small, large, medium] =
            [(1, 100.0), (2, 400.0), (4, 300.0)].map(|(seed, peak)| row.sample_load(seed, peak));
        [small, large, medium, small + large + medium].map(|value| row.add_noise(value, 0.002)).to_vec()
    };
    let site = MeasurementSite::train(&["a", "b", "c", "d"], Duration::from_mins(15), 14 * 96, simulate);
    let report = &site.training_report;
    assert!(report.contains("sum law") && !report.contains("current law"), "{report}");
}

#[test]
fn the_current_of_a_steady_load_has_its_law() {
    let simulate = |row: &mut Row| {
        let active = 900.0 * (1.0 + 0.05 * row.sample_slow_noise(1, 0.1));
        let reactive = 500.0 * (1.0 + 0.05 * row.sample_slow_noise(2, 0.1));
        let voltage = 11.0 * (1.0 + 0.01 * row.sample_slow_noise(3, 0.05));
        let current = active.hypot(reactive) / 3_f64.sqrt() / voltage;
        [active, reactive, voltage, current].map(|value| row.add_noise(value, 0.001)).to_vec()
    };
    let report = MeasurementSite::train(&["a", "b", "c", "d"], STEP, TRAINING_ROWS, simulate).training_report;
    assert!(report.contains("by current law"), "{report}");
}

#[test]
fn laws_are_found_among_more_candidates_than_are_fitted() {
    let noise_names = Vec::from_iter((0..32).map(|index| format!("noise{index}")));
    let columns = Vec::from_iter(COLUMNS.iter().chain(&noise_names).map(String::as_str));
    // Each of these steady signals could be a voltage, a power factor or a constant reactive power.
    let simulate = |row: &mut Row| {
        let mut values = simulate_substation(row, 1.0, true);
        values.extend((0..noise_names.len()).map(|index| row.add_noise(700.0 + 20.0 * index as f64, 0.004)));
        values
    };
    let site = MeasurementSite::train(&columns, STEP, TRAINING_ROWS, simulate);
    for law in ["sum law", "current law", "apparent power law", "power factor law", "shared quantity law"] {
        assert!(site.training_report.contains(law), "{law}: {}", site.training_report);
    }
    let alerts = site.replay(TEST_ROWS, |row| {
        let mut values = simulate(row);
        values[CURRENT] *= if FAULT_ROWS.contains(&row.index) { 1.05 } else { 1.0 };
        values
    });
    site.assert_single_page(&alerts, &COLUMNS[CURRENT], FAULT_ROWS);
}
