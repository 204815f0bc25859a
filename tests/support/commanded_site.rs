//! A hub, and a live sensor that obeys it.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::broker::Broker;
use crate::support::hub::HubProcess;
use crate::support::sensor::{BrokerFixture, SensorProcess};
use crate::support::{Arguments, poll_until_some, query_history, run_for_records, wait_until};

impl HubProcess {
    /// Returns the records of `gridtap fleet`.
    #[track_caller]
    pub fn run_fleet(&self, options: Arguments) -> Vec<Value> {
        let arguments: Arguments = &[&"fleet", &"--store", &self.store];
        run_for_records(&[arguments, options].concat())
    }

    /// Returns the newest public key.
    pub fn get_key(&self) -> String {
        self.run_fleet(&[&"keys"])[0]["key"].as_str().unwrap().into()
    }

    /// Waits until exactly `sensor_count` sensors have announced the newest key.
    #[track_caller]
    pub fn wait_for_key_use(&self, sensor_count: usize) {
        wait_until("the announced keys", || {
            self.run_fleet(&[&"keys"])[0]["sensors"].as_array().unwrap().len() == sensor_count
        });
    }

    /// Waits until no command is pending, and returns all commands, newest first.
    #[track_caller]
    pub fn wait_for_results(&self) -> Vec<Value> {
        poll_until_some("the results of the commands", || {
            Some(self.run_fleet(&[&"commands"]))
                .filter(|records| records.iter().all(|record| record["state"] != "pending"))
        })
    }
}

/// Returns the status and the verdict of the alert `id` in `store`, as in "closed attack".
pub fn get_triage_text(store: &Path, id: &str) -> String {
    let alert = query_history(store, &[]).into_iter().find(|alert| alert["id"] == id).unwrap();
    // The record of a new alert has neither key.
    let status = alert["standing"].as_str().unwrap_or("new");
    alert["verdict"].as_str().map_or_else(|| status.into(), |verdict| format!("{status} {verdict}"))
}

/// The sensor is `north`, and its policy is the empty file `policy.toml`.
pub struct CommandedSite {
    pub hub: HubProcess,
    pub fixture: BrokerFixture,
    settings_text: String,
}

impl CommandedSite {
    /// Starts the hub, and configures the sensor to obey it. `mqtt_table` is the sensor's.
    pub fn create(broker: Broker, hub: HubProcess, mqtt_table: &str) -> CommandedSite {
        let fixture = BrokerFixture::with_tables(broker, mqtt_table);
        fs::write(fixture.broker.get_file_path("policy.toml"), "").unwrap();
        let settings_text = format!(
            "policy = 'policy.toml'\n{}[console]\nlisten = '127.0.0.1:8471'\n",
            fs::read_to_string(&fixture.settings_file).unwrap()
        );
        let site = CommandedSite { hub, fixture, settings_text };
        site.write_hub_table(&[&site.hub.get_key()], "");
        site
    }

    /// Like [`CommandedSite::create`], on a new broker without TLS. It also starts the sensor.
    pub fn start() -> (CommandedSite, SensorProcess) {
        let broker = Broker::start();
        let hub = HubProcess::start(&broker, &[]);
        let mqtt_table = format!("[mqtt]\nurl = '{}'\n", broker.get_url());
        let site = CommandedSite::create(broker, hub, &mqtt_table);
        let sensor = site.fixture.start_sensor();
        site.hub.wait_for_key_use(1);
        (site, sensor)
    }

    /// Replaces the `[hub]` table of the sensor's settings. It takes effect at the next start or reload.
    pub fn write_hub_table(&self, keys: &[&str], extra_settings: &str) {
        let text = format!("{}[hub]\nkeys = {keys:?}\n{extra_settings}", self.settings_text);
        fs::write(&self.fixture.settings_file, text).unwrap();
    }

    /// Sends a write from `client`, and returns the id of its alert once the sensor and the hub have stored it.
    pub fn raise_alert(&self, client: u16) -> String {
        let source = self.fixture.veth.send_coil_write(client);
        let id = self.hub.wait_for_alert(json!({ "source": source, "kind": "unauthorized-write" }))["id"].clone();
        wait_until("the stored alert", || {
            query_history(&self.fixture.store, &[]).iter().any(|alert| alert["id"] == id)
        });
        id.as_str().unwrap().into()
    }

    /// Waits until both ends have the `expected` result of [`get_triage_text`].
    #[track_caller]
    pub fn wait_for_state(&self, id: &str, expected: &str) {
        wait_until(&format!("alert {id} to be {expected} at both ends"), || {
            [&self.hub.store, &self.fixture.store].iter().all(|store| get_triage_text(store, id) == expected)
        });
    }
}
