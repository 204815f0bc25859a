//! The captures that a hub fetches, and the policies and profiles that it offers.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::broker::Broker;
use crate::support::commanded_site::CommandedSite;
use crate::support::hub::HubProcess;
use crate::support::network::run_in_netns;
use crate::support::sensor::{SensorProcess, get_status};
use crate::support::{
    Arguments, poll_until_some, run_for_error, run_for_records, run_for_stdout, run_triage, wait_until,
};

const POLICY: &str = "[[rule]]\nname = 'No writes'\nseverity = 'high'\noperation = 'write'\n";

/// The broker's size limit splits each file into several chunks.
fn start_site() -> (CommandedSite, SensorProcess) {
    let broker = Broker::start_with("max_packet_size 4096", "");
    let hub = HubProcess::start(&broker, &[]);
    let mqtt_table = format!("[mqtt]\nurl = '{}'\n", broker.get_url());
    let site = CommandedSite::create(broker, hub, &mqtt_table);
    let sensor = site.fixture.start_sensor();
    site.hub.wait_for_key_use(1);
    (site, sensor)
}

/// Returns the response of `gridtap profile` at the sensor.
#[track_caller]
fn run_profile(site: &CommandedSite, options: Arguments) -> Value {
    let arguments: Arguments = &[&"profile", &"--store", &site.fixture.store];
    run_for_records(&[arguments, options].concat()).remove(0)
}

/// Returns the finished command.
#[track_caller]
fn offer_file(site: &CommandedSite, subcommand: &str, file: &Path) -> Value {
    site.hub.run_fleet(&[&subcommand, &file, &"--sensor", &"north", &"--why", &"a rollout"]);
    site.hub.wait_for_results().remove(0)
}

#[test]
#[ignore = "needs root and Mosquitto"]
fn a_fetched_capture_equals_the_sensors_file() {
    run_in_netns(|| {
        let (site, mut sensor) = start_site();
        (1..30).for_each(|transaction| site.fixture.veth.send_write(66, transaction, &[5, 0, 0, 0, 0]));
        let id = site.raise_alert(66);
        // The file no longer grows once its alert has ended.
        sensor.stop();
        let expected = fs::read(site.fixture.store.join(format!("evidence/{id}.pcapng"))).unwrap();
        assert!(expected.len() > 4096);
        let copy = site.fixture.broker.get_file_path("copy.pcapng");
        let error = run_for_error(&[
            &"fleet",
            &"--store",
            &site.hub.store,
            &"capture",
            &id,
            &"--out",
            &copy,
            &"--timeout",
            &"1s",
        ]);
        assert!(error.contains("the request stays queued"), "{error}");
        let _sensor = site.fixture.start_sensor();
        site.hub.run_fleet(&[&"capture", &id, &"--out", &copy]);
        assert_eq!(fs::read(&copy).unwrap(), expected);

        let CommandedSite { hub, fixture, .. } = site;
        hub.stop();
        let hub = HubProcess::start(&fixture.broker, &[]);
        let client = hub.login("viewer");
        assert_eq!(client.get(&format!("/api/v1/alerts/north:{id}/capture")).bytes, expected);
        let request = json!({ "action": "fetch-capture", "alert": id });
        assert_eq!(client.send_request("POST", "/api/v1/commands", Some(request)).status, 403);
    });
}

#[test]
#[ignore = "needs root and Mosquitto"]
fn an_offered_profile_becomes_a_candidate_and_then_a_version() {
    run_in_netns(|| {
        let (site, sensor) = start_site();
        let get_file_path = |name| site.fixture.broker.get_file_path(name);
        let original = fs::read(get_file_path("site.profile")).unwrap();
        let offered = get_file_path("offered.profile");
        fs::write(&offered, &original).unwrap();
        let mut baseline = run_for_stdout(&[&"baseline", &"show", &offered]);
        let alert = site.hub.wait_for_alert(json!({ "id": site.raise_alert(66) }));
        alert["accept"]
            .as_array()
            .unwrap()
            .iter()
            .for_each(|line| baseline += &format!("{}\n", line.as_str().unwrap()));
        fs::write(get_file_path("baseline.txt"), baseline).unwrap();
        run_for_stdout(&[&"baseline", &"load", &offered, &get_file_path("baseline.txt")]);
        let original_hash = get_status(&site.fixture.store)["profile_hash"].clone();

        let result = offer_file(&site, "offer-profile", &offered);
        assert!(result["result"].as_str().unwrap().ends_with("awaits an approval at the sensor"), "{result}");
        let review = poll_until_some("the review", || {
            Some(run_profile(&site, &[&"show", &"1"])["review"].take()).filter(Value::is_object)
        });
        assert!(review["difference"].to_string().contains("10.8.0.66"));
        assert_eq!(fs::read(get_file_path("site.profile")).unwrap(), original);
        run_profile(&site, &[&"approve", &format!("1@{}", review["digest"].as_str().unwrap()), &"--why", &"reviewed"]);
        assert_ne!(get_status(&site.fixture.store)["profile_hash"], original_hash);
        wait_until("the published approval", || run_triage(&site.hub.store, &[&"log"])[0]["why"] == "reviewed");

        site.write_hub_table(&[&site.hub.get_key()], "auto_approve = true");
        sensor.send_signal("HUP");
        wait_until("the reload", || get_status(&site.fixture.store)["reloads"] == 1);
        fs::write(&offered, &original).unwrap();
        assert_eq!(offer_file(&site, "offer-profile", &offered)["state"], "done");
        wait_until("the adoption", || run_profile(&site, &[])["versions"][0]["version"] == 3);
        wait_until("the original profile", || get_status(&site.fixture.store)["profile_hash"] == original_hash);

        fs::write(&offered, POLICY).unwrap();
        let error = run_for_error(&[
            &"fleet",
            &"--store",
            &site.hub.store,
            &"offer-profile",
            &offered,
            &"--sensor",
            &"north",
            &"--why",
            &"x",
        ]);
        assert!(error.contains("the file is not a valid profile"), "{error}");
    });
}

#[test]
#[ignore = "needs root and Mosquitto"]
fn an_offered_policy_is_validated_at_the_sensor_and_needs_its_approval() {
    run_in_netns(|| {
        let (site, sensor) = start_site();
        let policy_file = site.fixture.broker.get_file_path("policy.toml");
        let offered = site.fixture.broker.get_file_path("offered.toml");
        for (text, expected_cause) in [
            (POLICY.replace("high", "urgent"), "line 3"),
            ("[[watchlist]]\nname = 'a'\nfile = 'store/format'\n".into(), "a file name without a directory"),
        ] {
            fs::write(&offered, text).unwrap();
            let result = offer_file(&site, "offer-policy", &offered);
            assert!(
                result["state"] == "refused" && result["result"].as_str().unwrap().contains(expected_cause),
                "{result}"
            );
        }
        let text = format!("{}{POLICY}", "# A comment that makes the file longer than one message.\n".repeat(100));
        fs::write(&offered, &text).unwrap();
        assert_eq!(offer_file(&site, "offer-policy", &offered)["state"], "done");
        assert_eq!(fs::read_to_string(&policy_file).unwrap(), "");
        let error =
            run_for_error(&[&"profile", &"--store", &site.fixture.store, &"approve-policy", &"00", &"--why", &"x"]);
        assert!(error.contains("does not have the digest 00"), "{error}");

        let digest = run_profile(&site, &[&"show-policy"])["policy_offer"]["digest"].take();
        let approval: Arguments = &[
            &"profile",
            &"--store",
            &site.fixture.store,
            &"approve-policy",
            &digest.as_str().unwrap(),
            &"--why",
            &"read",
        ];
        site.write_hub_table(&["not a key"], "");
        assert!(run_for_error(approval).contains("expected a public key"));
        assert_eq!(fs::read_to_string(&policy_file).unwrap(), "");
        site.write_hub_table(&[&site.hub.get_key()], "auto_approve = true");
        run_for_stdout(approval);
        site.fixture.veth.send_coil_write(66);
        sensor.wait_for_alert(&[("kind", "policy-violation")]);

        fs::write(&offered, POLICY).unwrap();
        assert_eq!(offer_file(&site, "offer-policy", &offered)["state"], "done");
        assert_eq!(fs::read_to_string(&policy_file).unwrap(), POLICY);
        assert_eq!(fs::read_to_string(policy_file.with_added_extension("previous")).unwrap(), text);
    });
}
