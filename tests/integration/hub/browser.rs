//! The fleet's pages in Chromium.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::support::broker::Broker;
use crate::support::browser::Browser;
use crate::support::commanded_site::CommandedSite;
use crate::support::console::{ConsoleClient, add_account, find_attribute_values};
use crate::support::hub::{HubProcess, build_alert, build_status, format_id, wait_for_sensor, with_fields};
use crate::support::network::run_in_netns;
use crate::support::{build_command, poll_until_some, wait_until};

const MARKUP: &str = "<img src=x onerror=alert(1)>";
const SENSOR_CONSOLE_URL: &str = "http://127.0.0.1:8471";

#[test]
#[ignore = "needs Chromium and Mosquitto"]
fn an_operator_follows_a_sensor_to_its_alerts_and_closes_one() {
    let broker = Broker::start();
    let hub = HubProcess::start(&broker, &[]);
    let password = add_account(&hub.store, "operator");
    broker.publish_status("north", &with_fields(build_status(0, 1), json!({ "outbox": 4321, "hostname": MARKUP })));
    broker.publish_status("south", &build_status(0, 1));
    let page =
        json!({ "pages": 1, "total": 1, "hosts": [{ "ip": "10.0.0.66", "names": [MARKUP], "identity": ["SEL-751"] }] });
    broker.publish_confirmed("north/inventory/0", true, page.to_string());
    broker.publish_alert("north", &build_alert(1, 66, 0));
    broker.publish_alert("south", &build_alert(2, 66, 1));

    let browser = Browser::start();
    browser.open(&hub.console_url);
    browser.login("operator", &password);
    for text in ["Every sensor is capturing", "9.8.7", "0123456789abcdef", "4,321"] {
        browser.wait_for_text(text);
    }
    broker.publish_status("south", &with_fields(build_status(0, 2), json!({ "seeing": false, "blind": MARKUP })));
    browser.wait_for_text("Not monitoring: 1 of 2 sensors");
    browser.wait_for_text("onerror");

    browser.click("#sensors a[href='/sensor?sensor=north']");
    browser.wait_for_text("north: online");
    browser.click("a[href='/alerts?sensor=north']");
    browser.wait_for_text("1 alert");
    browser.click(&format!("a[href='/alerts/north:{}']", format_id(1)));
    browser.wait_for_text("A decision is not sent to the sensor");
    browser.click("[data-action=close] summary");
    browser.click("[data-action=close] option[value=attack]");
    browser.submit_text("[data-action=close] [name=why]", "confirmed on site");
    hub.wait_for_alert(json!({ "sensor": "north", "standing": "closed" }));

    browser.set_window_size(390, 800);
    let incident_path = format!("/incidents/north:{}", format_id(1));
    for (path, text) in [
        ("/", "Capture outage"),
        ("/sensor?sensor=south", "Ongoing"),
        ("/incidents", "1 incident"),
        (&incident_path, "north, south"),
        ("/inventory?search=sel-751", "10.0.0.66"),
    ] {
        browser.open(&format!("{}{path}", hub.console_url));
        browser.wait_for_text(text);
        let script = "return [document.documentElement.scrollWidth <= innerWidth, document.images.length]";
        assert_eq!(browser.run_script(script), json!([true, 0]), "{path}");
    }
    assert_eq!(browser.list_errors(), json!([]));
}

#[test]
#[ignore = "needs root, Chromium and Mosquitto"]
fn an_alert_that_is_closed_at_the_hub_is_closed_at_the_sensor() {
    run_in_netns(|| {
        let (site, _sensor) = CommandedSite::start();
        let id = site.raise_alert(66);
        let hub_url = &site.hub.console_url;
        let browser = Browser::start();
        browser.open(&format!("{hub_url}/alerts/north:{id}"));
        browser.login("operator", &add_account(&site.hub.store, "operator"));
        browser.wait_for_text("A decision is sent to north");
        browser.click("[data-action=close] summary");
        browser.click("[data-action=close] option[value=attack]");
        browser.submit_text("[data-action=close] [name=why]", MARKUP);
        browser.wait_for_text("queued for north");

        let policy_file = site.fixture.broker.get_file_path("offered.toml");
        std::fs::write(&policy_file, format!("# {MARKUP}\ntimezone = 'UTC'\n")).unwrap();
        browser.open(&format!("{hub_url}/sensor?sensor=north"));
        browser.click("[data-action=offer-policy] summary");
        browser.type_text("[data-action=offer-policy] [type=file]", policy_file.to_str().unwrap());
        browser.submit_text("[data-action=offer-policy] [name=why]", "a rollout");
        browser.wait_for_text("awaits an approval at the sensor");

        browser.open(&format!("{SENSOR_CONSOLE_URL}/alerts/{id}"));
        browser.login("operator", &add_account(&site.fixture.store, "operator"));
        for text in ["Closed 1 alert as attack", "operator (hub)", "Reopen"] {
            browser.wait_for_text(text);
        }
        site.wait_for_state(&id, "closed attack");
        browser.open(&format!("{SENSOR_CONSOLE_URL}/profile"));
        browser.wait_for_text(MARKUP);
        browser.click("[data-action=approve-policy] summary");
        browser.submit_text("[data-action=approve-policy] [name=why]", "reviewed on site");

        browser.set_window_size(390, 800);
        let alert_path = format!("/alerts/north:{id}");
        for (path, text) in [("/triage", "reviewed on site"), ("/sensor?sensor=north", "Done"), (&alert_path, "Done")] {
            browser.open(&format!("{hub_url}{path}"));
            browser.wait_for_text(text);
            let script = "return [document.documentElement.scrollWidth <= innerWidth, document.images.length]";
            assert_eq!(browser.run_script(script), json!([true, 0]), "{path}");
        }
        assert_eq!(browser.list_errors(), json!([]));
    });
}

/// Ends the process even if the test fails.
struct DemoProcess(std::process::Child);

impl Drop for DemoProcess {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn the_demo_shows_several_substations_without_a_broker() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = build_command(&[&"demo", &"--fleet", &"--console", &"127.0.0.1:0"]);
    let mut demo = DemoProcess(
        command.env("TMPDIR", directory.path()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap(),
    );
    let mut lines = BufReader::new(demo.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let line = lines.find(|line| line.contains("/login?key=")).expect("the demo prints a login link");
    let (url, key) = line.rsplit(' ').next().unwrap().split_once("/login").unwrap();
    let client = ConsoleClient { url: url.into(), headers: Vec::new() };
    let client = client.with_cookie_from(&client.get(&format!("/login{key}")));
    for (sensor, state) in [("north", "online"), ("quarry", "capture-outage"), ("valley", "offline")] {
        wait_for_sensor(&client, sensor, |record| record["state"] == state);
    }
    let scans = client.get("/api/v1/alerts?kind=unit-scan").json();
    assert_eq!(scans["total"], 2);
    assert_eq!(scans["alerts"][0]["alert"]["incident"], scans["alerts"][1]["alert"]["incident"]);
    assert!(client.get("/api/v1/inventory?sensor=airport").json()["total"].as_u64().unwrap() > 3);

    let csrf_token = find_attribute_values(&client.get("/").text(), "name=\"page-token\" content=\"").remove(0);
    let client = client.with_header("x-page-token", &csrf_token);
    wait_until("the keys", || client.get("/api/v1/keys").json()[0]["sensors"].as_array().unwrap().len() == 5);
    let key = scans["alerts"][0]["alert"]["id"].as_str().unwrap();
    assert_eq!(client.post_triage(json!({ "action": "acknowledge", "alerts": [key] })).status, 200);
    client.send_request("POST", "/api/v1/commands", Some(json!({ "action": "fetch-capture", "alert": key })));
    let commands = poll_until_some("the results", || {
        Some(client.get("/api/v1/commands").json()).filter(|commands| !commands.to_string().contains("pending"))
    });
    assert_eq!([&commands[0]["state"], &commands[1]["state"]], ["done", "done"], "{commands}");
    assert_eq!(client.get(&format!("/api/v1/alerts/{key}/capture")).status, 200);
    wait_until("a site's decision", || client.get("/api/v1/decisions").text().contains("site-operator"));
}
