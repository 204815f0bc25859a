//! The detector caches its verdict on a poll. These are the changes that must invalidate it.

use super::*;
use crate::support::traffic::read_registers;

#[test]
fn a_poll_that_lasts_into_the_hours_of_a_rule_is_reported_at_their_start() {
    let mut capture = create_capture();
    capture.now = "2025-06-06T06:58:30Z".parse().unwrap();
    add_session(&mut capture, MASTER, RELAY, vec![read_registers(0, 4); 100]);
    let policy = format_rule("rule", "operation = 'read'; hours = '07:00-17:00'");
    let alerts = detect_violations(&policy, &Profile::default(), &capture);
    let start_times = Vec::from_iter(alerts.iter().map(|alert| alert.first_seen.floor(Duration::SECOND)));
    assert_eq!(start_times, ["2025-06-06T07:00:00Z".parse().unwrap()]);
}

#[test]
fn a_forbidden_read_is_found_among_more_allowed_ones_than_the_cache_holds() {
    let keys = "operation = 'read'; table = 'holding_register'; addresses = '5000'";
    let iter_allowed_reads = || (0..4000).map(|address| read_registers(address % 2000, 4));
    assert!(!is_violation(keys, &build_session(MASTER, iter_allowed_reads())));
    assert!(is_violation(keys, &build_session(MASTER, iter_allowed_reads().chain([read_registers(4999, 4)]))));
}

#[test]
fn a_new_policy_applies_to_the_next_poll_of_an_open_connection() {
    let mut batch = build_session(MASTER, vec![read_registers(0, 4); 10]).decode_capture().batch;
    let later_events = batch.events.split_off(batch.events.len() / 2);
    let mut engine = create_engine(&format_rule("old", "operation = 'read'; unit = 9"), &Profile::default());
    engine.process_batch(&batch);
    let text = format_rule("other", &format!("source = '{LAPTOP}'")) + &format_rule("new", "operation = 'read'");
    engine.set_policy(&parse_policy(&text, &Default::default(), |_| unreachable!()).unwrap().policy);
    batch.events = later_events;
    engine.process_batch(&batch);
    engine.finish();
    let rules = BTreeSet::from_iter(engine.take_records().alerts.into_iter().filter_map(|alert| alert.rule));
    assert_eq!(rules, BTreeSet::from(["new".to_owned()]));
}
