//! What a sensor does with commands that it must not obey, and the rotation of a hub's key.

use ed25519_dalek::{Signer, SigningKey};
use serde_json::{Value, json};

use crate::support::commanded_site::{CommandedSite, get_triage_text};
use crate::support::hub::with_fields;
use crate::support::network::run_in_netns;
use crate::support::{poll_until_some, run_for_records, run_triage, wait_until};

/// Returns a signed command to reopen `alert_id`, encoded as the manual specifies.
fn sign_reopening(key: &SigningKey, nonce: &Value, alert_id: &str, changes: Value) -> Vec<u8> {
    let command = json!({
        "id": "c1", "sensor": "north", "who": "tester", "why": "a test", "type": "decide",
        "decision": { "action": "reopen", "alerts": [alert_id] }, "revisions": {}, "seen": null,
    });
    let transmission = json!({ "nonce": nonce, "sent": jiff::Timestamp::now(), "offset": 0, "command": with_fields(command, changes) });
    let signature = key.sign(format!("gridtap command 1\n{transmission}\n").as_bytes());
    format!("{}\n{transmission}\n", hex::encode(signature.to_bytes())).into_bytes()
}

/// Waits until the sensor's latest announcement satisfies `is_expected`, and returns it.
#[track_caller]
fn wait_for_announcement(site: &CommandedSite, is_expected: impl Fn(&Value) -> bool) -> Value {
    poll_until_some("the announcement", || {
        site.fixture.broker.list_json_payloads("north/triage").pop().filter(&is_expected)
    })
}

#[test]
#[ignore = "needs root and Mosquitto"]
fn forged_replayed_expired_and_misaddressed_commands_change_nothing_and_are_reported() {
    run_in_netns(|| {
        let (site, mut sensor) = CommandedSite::start();
        let (hub, broker, sensor_store) = (&site.hub, &site.fixture.broker, &site.fixture.store);
        let [listed_key, unlisted_key] = [7, 8].map(|byte| SigningKey::from_bytes(&[byte; 32]));
        site.write_hub_table(&[&hub.get_key(), &hex::encode(listed_key.verifying_key())], "");
        sensor.send_signal("HUP");
        let nonce = wait_for_announcement(&site, |announcement| announcement["keys"][1].is_string())["nonce"].clone();
        let id = site.raise_alert(66);
        let close_at_hub = || {
            run_triage(&hub.store, &[&"close", &id, &"--verdict", &"attack", &"--why", &"confirmed"]);
            site.wait_for_state(&id, "closed attack");
            hub.wait_for_results();
        };
        let publish_command = |payload: &[u8]| broker.publish_confirmed("north/hub/command", false, payload);

        // The same encoding is obeyed if nothing is wrong with it.
        close_at_hub();
        let genuine = sign_reopening(&listed_key, &nonce, &id, json!({}));
        publish_command(&genuine);
        site.wait_for_state(&id, "new");
        close_at_hub();
        let decision_count = run_triage(sensor_store, &[&"log"]).len();

        let unused = sign_reopening(&listed_key, &nonce, &id, json!({ "id": "c2" }));
        publish_command(&sign_reopening(&unlisted_key, &nonce, &id, json!({ "id": "c3" })));
        publish_command(String::from_utf8_lossy(&unused).replace("a test", "edited").as_bytes());
        publish_command(&sign_reopening(&listed_key, &nonce, &id, json!({ "id": "c4", "sensor": "south" })));
        publish_command(&sign_reopening(&listed_key, &nonce, &id, json!({ "id": "c5", "type": "reboot" })));
        publish_command(&genuine);
        wait_for_announcement(&site, |announcement| announcement["rejections"]["total"] == 5);
        assert!(sensor.read_log().contains("rejected a command as misaddressed: command c4 is for the sensor south"));
        hub.wait_for_alert(json!({ "sensor": "north", "behaviour": "rejected-command", "severity": "high" }));

        sensor.stop();
        let sensor = site.fixture.start_sensor();
        let new_nonce = wait_for_announcement(&site, |announcement| announcement["nonce"] != nonce)["nonce"].clone();
        publish_command(&genuine);
        publish_command(&unused);
        // A hub that has missed the reply signs the command again, and gets the stored result.
        let reply_count = broker.list_received("north/reply").len();
        publish_command(&sign_reopening(&listed_key, &new_nonce, &id, json!({})));
        wait_until("the reply", || broker.list_received("north/reply").len() > reply_count);
        let reply = broker.list_json_payloads("north/reply").pop().unwrap();
        assert_eq!([&reply["id"], &reply["result"], &reply["states"][&id]["standing"]], ["c1", "done", "closed"]);

        site.write_hub_table(&[], "");
        sensor.send_signal("HUP");
        hub.wait_for_key_use(0);
        publish_command(&sign_reopening(&listed_key, &new_nonce, &id, json!({ "id": "c6" })));
        let rejections =
            &wait_for_announcement(&site, |announcement| announcement["rejections"]["total"] == 8)["rejections"];
        assert_eq!(
            Vec::from_iter(rejections["latest"].as_array().unwrap().iter().map(|rejection| &rejection["cause"])),
            ["forged", "forged", "misaddressed", "malformed", "replayed", "replayed", "expired", "forged"]
        );
        assert_eq!(get_triage_text(sensor_store, &id), "closed attack");
        assert_eq!(run_triage(sensor_store, &[&"log"]).len(), decision_count);
        for store in [sensor_store, &hub.store] {
            wait_until("the journal's records", || {
                let records = run_for_records(&[&"audit", &"--store", store, &"log"]);
                records.iter().filter(|record| record.to_string().contains("rejected a command as")).count() == 8
            });
        }
        let client = hub.login("viewer");
        wait_until("the hub's report", || {
            let page = client.get("/sensor?sensor=north").text();
            ["8 in all", "command c2 has an expired nonce", "the settings name no key"]
                .iter()
                .all(|text| page.contains(text))
        });
    });
}

#[test]
#[ignore = "needs root and Mosquitto"]
fn commands_are_obeyed_throughout_a_rotation_of_the_key() {
    run_in_netns(|| {
        let (site, sensor) = CommandedSite::start();
        let hub = &site.hub;
        let id = site.raise_alert(66);
        let old_key = hub.get_key();
        hub.run_fleet(&[&"create-key"]);
        run_triage(&hub.store, &[&"acknowledge", &id]);
        site.wait_for_state(&id, "acknowledged");

        site.write_hub_table(&[&hub.get_key()], "");
        sensor.send_signal("HUP");
        hub.wait_for_key_use(1);
        let keys = hub.run_fleet(&[&"remove-key", &old_key]);
        assert!(keys.len() == 1 && keys[0]["key"] != old_key);
        run_triage(&hub.store, &[&"close", &id, &"--verdict", &"fault", &"--why", &"rotated"]);
        site.wait_for_state(&id, "closed fault");
        assert!(!sensor.read_log().contains("rejected a command"));
    });
}
