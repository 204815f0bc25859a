//! Old measurements are downsampled to stay within the quota, and keep their extremes and state changes.

use appliance::store::{RetentionTier, SignalSample, Store, TimeRange};
use detector::records::{Reading, Records, TrafficCount, WindowScore};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::support::console::start_console_session;
use crate::support::directory::TestDirectory;
use crate::support::query_history;
use crate::support::stored_history::{DEVICE, DEVICE_PAGE, StoredHistory, build_group_score, build_readings, to_time};

const HOUR_SECONDS: i64 = 3600;
const LAST_SECOND: i64 = 7 * 24 * HOUR_SECONDS;
const POLL_SECONDS: usize = 10;
const SPIKE_SECOND: i64 = 10_010;
const DIP_SECOND: i64 = 200_020;
const BAD_SECOND: i64 = 50_000;
/// The breaker opens and closes within one bucket of every tier.
const BREAKER_CHANGES: [(i64, f64); 4] = [(30_010, 0.0), (30_020, 1.0), (30_040, 0.0), (30_070, 1.0)];

fn list_samples(store: &Store, name: &str) -> Vec<SignalSample> {
    let mut samples = Vec::new();
    store.for_each_current_value(name, TimeRange::default(), |sample| samples.push(sample)).unwrap();
    samples
}

fn build_hour(start_second: i64, random: &mut Pcg64) -> Records {
    let seconds = (start_second..start_second + HOUR_SECONDS).step_by(POLL_SECONDS);
    let get_voltage = |second| match second {
        SPIKE_SECOND => (second, 999.5),
        DIP_SECOND => (second, -3.25),
        _ => (second, random.random_range(229.0..231.0)),
    };
    let mut readings = build_readings("volts", 0, seconds.clone().map(get_voltage));
    readings.iter_mut().for_each(|reading| reading.is_good_quality = reading.time != to_time(BAD_SECOND));
    let get_state = |second| BREAKER_CHANGES.iter().rfind(|change| change.0 <= second).map_or(1.0, |change| change.1);
    readings.extend(build_readings("breaker", 1, seconds.map(|second| (second, get_state(second)))));
    let minutes = (start_second..start_second + HOUR_SECONDS).step_by(60);
    let build_score = |second| WindowScore {
        score: if second == 6000 { 50.0 } else { 0.5 },
        ..build_group_score(&["volts"], DEVICE, to_time(second))
    };
    let build_count = |second| TrafficCount { start: to_time(second), packets: 12, messages: 6 };
    Records {
        readings,
        scores: minutes.clone().map(build_score).collect(),
        traffic: minutes.map(build_count).collect(),
        ..Records::default()
    }
}

/// Writes a week, whose values need many times the quota.
fn create_week() -> StoredHistory {
    let history = StoredHistory::create(LAST_SECOND, Records::default());
    let store = Store::open(&history.store).unwrap();
    store.set_quota(2_000_000).unwrap();
    let mut random = Pcg64::seed_from_u64(1);
    for start_second in (0..LAST_SECOND).step_by(HOUR_SECONDS as usize) {
        store.put_history(&build_hour(start_second, &mut random)).unwrap();
        store.enforce_quota().unwrap();
        assert!(store.get_usage().record_bytes <= 400_000);
    }
    store.flush().unwrap();
    history
}

#[test]
fn a_downsampled_week_keeps_extremes_and_state_changes_and_says_so() {
    let history = create_week();
    let store = Store::open(&history.store).unwrap();
    assert!(store.get_block_bytes(RetentionTier::Hourly) > 0);

    let volts = list_samples(&store, "volts");
    assert!(volts.is_sorted_by_key(|sample| sample.time));
    let find_sample = |second| volts.iter().find(|sample| sample.time == to_time(second)).unwrap();
    assert_eq!([SPIKE_SECOND, DIP_SECOND].map(|second| find_sample(second).value), [Some(999.5), Some(-3.25)]);
    assert!(find_sample(SPIKE_SECOND).resolution_seconds >= Some(HOUR_SECONDS));
    assert!(!find_sample(BAD_SECOND).is_good && find_sample(BAD_SECOND + 10).is_good);
    let max_interval = |pair: &[SignalSample]| pair[0].resolution_seconds.max(pair[1].resolution_seconds).unwrap_or(10);
    assert!(volts.windows(2).all(|pair| (pair[1].time - pair[0].time).as_secs() <= max_interval(pair)));
    let last_sample = volts.last().unwrap();
    assert_eq!((last_sample.time, last_sample.resolution_seconds), (to_time(LAST_SECOND - 10), None));

    let mut states = list_samples(&store, "breaker");
    states.dedup_by_key(|sample| sample.value);
    let expected = [(0, 1.0)].into_iter().chain(BREAKER_CHANGES).map(|(second, value)| (to_time(second), Some(value)));
    assert_eq!(Vec::from_iter(states.iter().map(|sample| (sample.time, sample.value))), Vec::from_iter(expected));
    drop(store);

    let tiers = query_history(&history.store, &[&"tiers"]);
    assert_eq!(tiers[0]["end"], to_time(LAST_SECOND - 10).to_string());
    assert_eq!(tiers.last().unwrap()["start"], to_time(0).to_string());
    let scores = query_history(&history.store, &[&"scores"]);
    assert!(scores.len() < 10_000 && scores.iter().any(|window| window["score"] == 50.0), "{}", scores.len());
    assert_eq!(query_history(&history.store, &[&"traffic"]).len() as i64, LAST_SECOND / 60);
    let values = query_history(&history.store, &[&"values", &"--signal", &"volts"]);
    assert!(values[0]["downsampled_seconds"].is_i64() && values.last().unwrap().get("downsampled_seconds").is_none());

    let (_console, client) = start_console_session(&history.store, "viewer");
    let get_page = |parameters: &str| client.get(&format!("{DEVICE_PAGE}&{parameters}")).text();
    let page = get_page("range=7d");
    assert!(page.contains("Older values are downsampled to the extremes and state changes of each"), "{page}");
    assert!(page.contains("downsampled to the highest score of each"), "{page}");
    // No stored value is in this hour.
    assert!(get_page("range=1h&to=2027-01-04T05:30:00Z").contains("Downsampled to the extremes"));
    assert!(!get_page("range=1h").contains("ownsampled"));
}

#[test]
fn alerts_over_their_share_leave_space_for_values() {
    let directory = TestDirectory::new();
    let store = Store::create(directory.path()).unwrap();
    store.set_quota(600_000).unwrap();
    // Unsent alerts are never evicted, and these exceed the quota for all records.
    for number in 0..10 {
        let template = appliance::build_test_alert(to_time(number));
        let alert = detector::alert::Alert { id: format!("{number:016x}"), summary: "x".repeat(20_000), ..template };
        store.put_alert(&appliance::store::StoredAlert { alert, is_replay: false }, true).unwrap();
    }
    let readings = build_readings("volts", 0, (0..100).map(|second| (second, second as f64)));
    store.put_history(&Records { readings, ..Records::default() }).unwrap();
    store.flush().unwrap();
    assert_eq!(list_samples(&store, "volts").len(), 100);
}

#[test]
fn every_value_and_time_is_read_back_exactly() {
    let special_values = [0.0, -0.0, f64::MAX, f64::MIN_POSITIVE, 9_007_199_254_740_992.0, -9.1e15, 1e300, f64::NAN];
    let mut random = Pcg64::seed_from_u64(2);
    let mut expected = Vec::new();
    for index in 0..300 {
        let mut readings = build_readings(&format!("signal {index}"), index, (0..200).map(|second| (second, 0.0)));
        for reading in &mut readings {
            reading.time.0 += random.random_range(0..1_000_000);
            reading.is_good_quality = random.random();
            reading.value = match random.random_range(0..5) {
                0 => special_values[random.random_range(0..special_values.len())],
                1 => f64::from(random.random::<i32>()),
                2 => f64::from(f32::from_bits(random.random())),
                3 => f64::from_bits(random.random()),
                _ => 7.0,
            };
        }
        expected.push(readings);
    }
    let directory = TestDirectory::new();
    let store = Store::create(directory.path()).unwrap();
    store.put_history(&Records { readings: expected.concat(), ..Records::default() }).unwrap();
    store.flush().unwrap();
    drop(store);
    let store = Store::open(directory.path()).unwrap();
    assert_eq!(store.list_signals().unwrap().len(), expected.len());
    for readings in expected {
        let describe_reading = |reading: &Reading| {
            (reading.time, reading.value.is_finite().then_some(reading.value.to_bits()), reading.is_good_quality)
        };
        let samples = list_samples(&store, &readings[0].signal.name);
        let actual = samples.iter().map(|sample| (sample.time, sample.value.map(f64::to_bits), sample.is_good));
        assert_eq!(Vec::from_iter(actual), Vec::from_iter(readings.iter().map(describe_reading)));
    }
}

#[test]
fn blocks_of_the_first_release_are_downsampled_and_the_ledger_is_not() {
    let fixtures = crate::support::fixtures::Fixtures::extract();
    let path = fixtures.get_path("v1/store");
    let writes = query_history(&path, &[&"writes"]);
    let store = Store::open(&path).unwrap();
    let find_extremes = |name: &str| {
        let values = Vec::from_iter(list_samples(&store, name).iter().filter_map(|sample| sample.value));
        (values.iter().copied().reduce(f64::min), values.iter().copied().reduce(f64::max))
    };
    let signals = store.list_signals().unwrap();
    let expected = Vec::from_iter(signals.iter().map(|signal| find_extremes(&signal.name)));
    // Newer values displace those of the release.
    let mut random = Pcg64::seed_from_u64(3);
    store.set_quota(8_000_000).unwrap();
    let readings = build_readings("new", 0, (0..200_000).map(|second| (second, random.random())));
    store.put_history(&Records { readings, ..Records::default() }).unwrap();
    store.flush().unwrap();
    assert!(list_samples(&store, &signals[0].name).iter().all(|sample| sample.resolution_seconds.is_some()));
    assert_eq!(Vec::from_iter(signals.iter().map(|signal| find_extremes(&signal.name))), expected);
    drop(store);
    assert!(!writes.is_empty());
    assert_eq!(query_history(&path, &[&"writes"]), writes);
}
