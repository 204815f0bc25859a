//! The inventory of a running sensor.

use parsers::{Duration, Timestamp};
use serde_json::{Value, json};

use super::captures::{RELAY_MAC, S7_SETUP, SiteCapture, create_capture, encode_goose, find_host};
use crate::support::network::run_in_netns;
use crate::support::polling::Poller;
use crate::support::sensor::SensorFixture;
use crate::support::wire::{CLIENT, SERVER, decode_hex};
use crate::support::{query_history, run_for_stdout, wait_until};

fn parse_time(time: &Value) -> Timestamp {
    time.as_str().unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs root"]
fn inventory_follows_open_connections_within_seconds_and_survives_a_crash() {
    run_in_netns(|| {
        let fixture = SensorFixture::create();
        let mut sensor = fixture.start_sensor(&[]);
        let list_hosts = || query_history(&fixture.store, &[&"hosts"]);
        let mut capture = create_capture();
        capture.select_flow("10.0.0.66", "10.0.0.4", 7777).send_handshake();
        capture.send_data(CLIENT, &decode_hex(S7_SETUP)).send_data(SERVER, &decode_hex(S7_SETUP));
        capture.push_frame(encode_goose(RELAY_MAC, "gcb1"));
        capture.packets.iter().for_each(|(_, frame)| fixture.veth.send(frame));
        sensor.wait_for_alert(&[("source", RELAY_MAC), ("severity", "high")]);

        // Flow records are a minute apart, so a time that has advanced by less was read from the open flow.
        let mut poller = Poller::new(&fixture.veth);
        let mut ages = Vec::new();
        poller.poll_until("the last_seen of a host and of a device to advance", || {
            let hosts = list_hosts().into_iter().filter(|host| host["protocols"] == json!(["modbus"]));
            let records = hosts.chain(query_history(&fixture.store, &[&"devices"]));
            ages = records.map(|record| parse_time(&record["last_seen"]) - parse_time(&record["first_seen"])).collect();
            ages.len() == 3 && ages.iter().all(|age| *age > Duration::from_secs(3))
        });
        assert!(ages.iter().all(|age| *age < Duration::from_secs(55)), "{ages:?}");
        let expected_services = json!([{ "transport": "tcp", "port": 7777, "protocol": "s7comm" }]);
        assert_eq!(find_host(&list_hosts(), "10.0.0.4")["services"], expected_services);
        assert_eq!(fixture.get_status()["not_inspected"]["s7comm"]["flows"], 1);
        let status = run_for_stdout(&[&"status", &"--store", &fixture.store]);
        assert!(status.contains("commands in GOOSE (1 frame), S7 (1 flow) are not inspected"), "{status}");

        sensor.send_signal("KILL");
        sensor.wait_for_exit_code();
        let mut sensor = fixture.start_sensor(&[]);
        fixture.veth.send(&encode_goose("02:00:00:00:00:66", "gcb2"));
        wait_until("the sixth host", || list_hosts().len() == 6);
        sensor.stop();
        assert_eq!(find_host(&list_hosts(), "10.0.0.4")["services"], expected_services);
    });
}
