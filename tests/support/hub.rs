//! A running `gridtap hub`, and the messages of simulated sensors.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use detector::alert::Entity;
use parsers::Timestamp;
use serde_json::{Value, json};

use crate::support::broker::Broker;
use crate::support::console::{ConsoleClient, add_account};
use crate::support::network::run_shell;
use crate::support::{Arguments, build_command, poll_until_some, query_history, wait_until};

/// 2027-01-04T00:00:00Z.
const START_SECOND: i64 = 1_799_020_800;

/// A hub whose store and log are in its broker's directory. Dropping it sends SIGKILL.
pub struct HubProcess {
    pub store: PathBuf,
    pub console_url: String,
    process: Child,
    log_file: PathBuf,
}

impl HubProcess {
    /// Returns once the hub has subscribed. A later hub on `broker` continues with the same store.
    pub fn start(broker: &Broker, options: Arguments) -> HubProcess {
        HubProcess::start_with_url(broker, &broker.get_url(), options)
    }

    /// Like [`HubProcess::start`], with the `url` of any listener of `broker`.
    pub fn start_with_url(broker: &Broker, url: &str, options: Arguments) -> HubProcess {
        let store = broker.get_file_path("hub-store");
        let log_file = broker.get_file_path("hub.log");
        let mut command = build_command(&[&"hub", &"--mqtt", &url, &"--store", &store]);
        command.args(["--console", "127.0.0.1:0", "--sensor", "hub"]).args(options);
        let process = command.stderr(File::create(&log_file).unwrap()).spawn().unwrap();
        let mut hub = HubProcess { store, console_url: String::new(), process, log_file };
        hub.console_url = poll_until_some("the hub to start", || {
            let log = hub.read_log();
            assert!(hub.process.try_wait().unwrap().is_none(), "{log}");
            let (url, _) = log.split_once("The console is at ")?.1.split_once('\n')?;
            log.contains("Subscribed").then(|| url.into())
        });
        hub
    }

    pub fn read_log(&self) -> String {
        fs::read_to_string(&self.log_file).unwrap()
    }

    /// Adds an account named after `role`, and returns a client that is logged in to it.
    pub fn login(&self, role: &str) -> ConsoleClient {
        ConsoleClient { url: self.console_url.clone(), headers: Vec::new() }
            .login(role, &add_account(&self.store, role))
    }

    /// Returns the stored alerts that sensors sent, without the hub's own.
    pub fn list_sensor_alerts(&self) -> Vec<Value> {
        query_history(&self.store, &[]).into_iter().filter(|alert| alert["detector"] != "hub").collect()
    }

    /// Waits for a stored alert that has every key and value of the object `fields`, and returns it.
    #[track_caller]
    pub fn wait_for_alert(&self, fields: Value) -> Value {
        let is_match = |alert: &Value| fields.as_object().unwrap().iter().all(|(key, value)| alert[key] == *value);
        poll_until_some(&format!("an alert with {fields}"), || {
            query_history(&self.store, &[]).into_iter().find(is_match)
        })
    }

    pub fn send_signal(&self, name: &str) {
        run_shell(&format!("kill -{name} {}", self.process.id()));
    }

    /// Sends SIGTERM, and asserts that the hub exits with code 0.
    #[track_caller]
    pub fn stop(mut self) {
        self.send_signal("TERM");
        let status = poll_until_some("the hub to exit", || self.process.try_wait().unwrap());
        assert_eq!(status.code(), Some(0));
    }
}

impl Drop for HubProcess {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("{}", self.read_log());
        }
    }
}

/// Returns `object` with the keys of the object `changes` replaced.
pub fn with_fields(mut object: Value, changes: Value) -> Value {
    object.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    object
}

pub fn format_id(number: u32) -> String {
    format!("{number:016x}")
}

/// Returns the first revision of an unauthorized write from 10.0.0.`source`, `minute` minutes after the start.
pub fn build_alert(number: u32, source: u8, minute: i64) -> Value {
    let time = Timestamp::from_secs(START_SECOND + 60 * minute);
    let source = Entity::Host([10, 0, 0, source].into());
    let changes = json!({
        "id": format_id(number), "incident": format_id(number), "ended": false, "replay": false,
        "kind": "unauthorized-write", "behaviour": "foreign-write", "severity": "high", "detector": "baseline",
        "source": source.to_string(), "sources": [source], "summary": format!("{source} wrote coil {number}."),
    });
    with_fields(json!(appliance::build_test_alert(time)), changes)
}

/// Returns the status of a healthy sensor that started at `start_second` and has run for `uptime_seconds`.
pub fn build_status(start_second: i64, uptime_seconds: i64) -> Value {
    json!({
        "schema": 1, "online": true, "seeing": true, "version": "9.8.7", "heartbeat_seconds": 3600,
        "started": Timestamp::from_secs(START_SECOND + start_second),
        "updated": Timestamp::from_secs(START_SECOND + start_second + uptime_seconds),
        "mode": "detecting", "profile_hash": "0123456789abcdef", "outbox": 0,
    })
}

impl Broker {
    /// Publishes `payload` on `gridtap/<subtopic>` at QoS 1, and returns when the broker has acknowledged it.
    pub fn publish_confirmed(&self, subtopic: &str, retain: bool, payload: impl AsRef<[u8]>) {
        let file = self.get_file_path("payload");
        fs::write(&file, payload.as_ref()).unwrap();
        let mut command = Command::new("mosquitto_pub");
        command.args([
            "-h",
            "127.0.0.1",
            "-p",
            &self.get_port().to_string(),
            "-q",
            "1",
            "-t",
            &format!("gridtap/{subtopic}"),
        ]);
        command.args(retain.then_some("-r"));
        if payload.as_ref().is_empty() {
            command.arg("-n")
        } else {
            command.arg("-f").arg(&file)
        };
        assert!(command.status().unwrap().success());
    }

    pub fn publish_alert(&self, sensor: &str, alert: &Value) {
        self.publish_confirmed(
            &format!("{sensor}/alerts/{}", alert["severity"].as_str().unwrap()),
            false,
            alert.to_string(),
        );
    }

    pub fn publish_status(&self, sensor: &str, status: &Value) {
        self.publish_confirmed(&format!("{sensor}/status"), true, status.to_string());
    }
}

/// Waits until the hub's record of `sensor` satisfies `is_expected`, and returns it.
#[track_caller]
pub fn wait_for_sensor(client: &ConsoleClient, sensor: &str, is_expected: impl Fn(&Value) -> bool) -> Value {
    poll_until_some(&format!("the expected record of {sensor}"), || {
        let records = client.get("/api/v1/sensors").json();
        records.as_array().unwrap().iter().find(|record| record["sensor"] == sensor && is_expected(record)).cloned()
    })
}

/// Waits until the file at `path` has at least `line_count` complete lines, and returns them as JSON.
#[track_caller]
pub fn wait_for_json_lines(path: &Path, line_count: usize) -> Vec<Value> {
    wait_until("the lines", || fs::read_to_string(path).is_ok_and(|text| text.matches('\n').count() >= line_count));
    crate::support::parse_json_lines(&fs::read_to_string(path).unwrap())
}
