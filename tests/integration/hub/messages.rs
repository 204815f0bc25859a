//! The bounds that the hub's parser puts on a message.

use appliance::hub::{MAX_ALERT_BYTES, MessageBody, parse_message};
use detector::alert::Entity;
use serde_json::{Value, json};

use crate::support::hub::{build_alert, build_status, with_fields};

fn parse_body(subtopic: &str, payload: &Value) -> MessageBody {
    parse_message(&format!("gridtap/north/{subtopic}"), payload.to_string().as_bytes(), false).unwrap().body
}

#[test]
fn an_oversized_alert_is_truncated_and_keeps_its_primary_source() {
    let sources = Vec::from_iter((0..10_000u32).map(|number| Entity::Host(number.to_be_bytes().into())));
    let alert = with_fields(build_alert(1, 66, 0), json!({ "sources": sources }));
    let MessageBody::Alert(received) = parse_body("alerts/high", &alert) else { panic!("it was rejected") };
    assert!(json!(received.stored.alert).to_string().len() <= MAX_ALERT_BYTES);
    assert_eq!(received.stored.alert.sources[0], sources[0]);
}

#[test]
fn a_status_is_bounded_and_can_be_stored() {
    let long_text = "é".repeat(5000);
    let faults = serde_json::Map::from_iter((0..50).map(|number| (number.to_string(), json!(long_text))));
    let changes = json!({ "version": long_text, "blind": long_text, "trouble": faults, "learned": 1e30, "new_key": 1 });
    let MessageBody::Online(report) = parse_body("status", &with_fields(build_status(0, 0), changes)) else {
        panic!("it was rejected")
    };
    let text = serde_json::to_string(&report).unwrap();
    assert!(text.len() < 12_000, "{}", text.len());
    assert_eq!(serde_json::from_str::<appliance::store::SensorReport>(&text).unwrap(), *report);
}

#[test]
fn messages_beyond_a_limit_are_rejected() {
    let entry = json!({ "id": "a", "revision": 1, "ended": true, "first_seen": "2027-01-01T00:00:00Z" });
    let build_page = |hosts: Vec<Value>| json!({ "pages": 1, "total": 1, "hosts": hosts });
    let state = json!({ "standing": "closed", "revision": 1, "ended": false });
    let decision = json!({
        "id": "1", "time": "2027-01-01T00:00:00Z", "who": "a", "why": "", "what": "", "action": "reopen", "alerts": ["1"],
    });
    let build_batch = |changes| json!({ "decisions": [with_fields(decision.clone(), changes)], "states": {} });
    for (subtopic, payload, expected_reason) in [
        ("alerts/high", with_fields(build_alert(1, 66, 0), json!({ "id": "hub.1" })), "`id` must be"),
        (
            "alerts/high",
            with_fields(build_alert(1, 66, 0), json!({ "detector": "x".repeat(100_000) })),
            "without its lists",
        ),
        ("manifest", json!({ "alerts": vec![entry; 1001] }), "more than 1000 alerts"),
        ("inventory/32", build_page(Vec::new()), "page index"),
        ("inventory/0", build_page(vec![json!({})]), "neither `ip` nor `macs`"),
        ("inventory/0", build_page(vec![json!({ "ip": "10.0.0.1" }); 2000]), "exceeds"),
        (
            "reply",
            json!({ "id": "a", "result": "done", "message": "", "states": { "hub.1": state } }),
            "`states` must be",
        ),
        ("reply", json!({ "id": "a", "result": "chunk", "offset": 0, "bytes": 1 << 30, "digest": "0" }), "exceeds"),
        ("decisions", build_batch(json!({ "alerts": ["south:1"] })), "`id` must be"),
        ("decisions", build_batch(json!({ "time": "1900-01-01T00:00:00Z" })), "before 1970"),
        ("status", json!({ "seeing": true }), "missing field `online`"),
    ] {
        let body = parse_body(subtopic, &payload);
        assert!(matches!(&body, MessageBody::Rejected(reason) if reason.contains(expected_reason)), "{body:?}");
    }
    for topic in ["gridtap/north", "gridtap//status", "gridtap/a:b/status", "other/north/status"] {
        assert!(parse_message(topic, b"{}", false).is_err(), "{topic}");
    }
}
