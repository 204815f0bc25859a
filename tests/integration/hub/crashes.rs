//! Five sensor processes, a hub and a broker, each of which is killed repeatedly.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::{Value, json};

use crate::support::broker::Broker;
use crate::support::hub::HubProcess;
use crate::support::network::{VethPair, run_in_netns};
use crate::support::polling::{build_coil_write, learn_polling};
use crate::support::sensor::{SensorProcess, get_status, has_stored_source};
use crate::support::{Arguments, poll_until_some, query_history, run_gridtap, run_triage, wait_until};

const SENSOR_COUNT: usize = 5;
const ROUND_COUNT: u16 = 20;

struct Site {
    name: String,
    directory: PathBuf,
    store: PathBuf,
    veth: VethPair,
    /// `None` while it is killed.
    sensor: Option<SensorProcess>,
}

impl Site {
    fn create(broker: &Broker, index: usize, hub_key: &str) -> Site {
        let name = format!("site{index}");
        let directory = broker.get_file_path(&name);
        fs::create_dir(&directory).unwrap();
        let settings = format!(
            "sensor = '{name}'\ninterfaces = ['{name}']\nprofile = '../site.profile'\n[store]\nfolder = 'store'\n\
             [console]\noff = true\n[mqtt]\nurl = '{}'\n[hub]\nkeys = ['{hub_key}']\n",
            broker.get_url()
        );
        fs::write(directory.join("gridtap.toml"), settings).unwrap();
        let mut site =
            Site { veth: VethPair::create(&name), store: directory.join("store"), name, directory, sensor: None };
        site.start_sensor();
        site
    }

    fn start_sensor(&mut self) {
        self.sensor =
            Some(SensorProcess::start(&self.directory, &[&"--settings", &self.directory.join("gridtap.toml")]));
    }

    /// Opens an alert in an even `step`, and revises it in the next. Returns the alert's source.
    fn send_write(&self, step: u16) -> String {
        let client = 100 + step / 2;
        self.veth.send_write(client, step % 2, &build_coil_write((step % 2) as u8));
        format!("10.8.0.{client}")
    }
}

fn describe_alert(sensor: &str, alert: &Value) -> String {
    json!([
        sensor,
        alert["id"],
        alert["revision"],
        alert["ended"],
        alert["severity"],
        alert["standing"],
        alert["verdict"]
    ])
    .to_string()
}

/// Waits until the hub has exactly the alerts of the sensors' stores, each once, at its latest revision and
/// with the same status and verdict.
fn wait_for_agreement(hub: &HubProcess, sites: &[Site]) {
    let mut last_difference = Vec::new();
    wait_until("the hub to agree with the sensors", || {
        let mut expected = BTreeSet::new();
        for site in sites {
            expected.extend(query_history(&site.store, &[]).iter().map(|alert| describe_alert(&site.name, alert)));
        }
        let alerts = hub.list_sensor_alerts();
        let stored =
            BTreeSet::from_iter(alerts.iter().map(|alert| describe_alert(alert["sensor"].as_str().unwrap(), alert)));
        assert_eq!(stored.len(), alerts.len(), "an alert is stored twice");
        let difference = Vec::from_iter(expected.symmetric_difference(&stored).cloned());
        if difference != last_difference {
            eprintln!("{} alerts differ: {:?}", difference.len(), &difference[..difference.len().min(4)]);
            last_difference = difference;
        }
        expected == stored
    });
}

/// Makes random decisions on one alert at both ends, and on two more at one end each. Returns how many were valid.
fn make_decisions(hub: &HubProcess, sites: &[Site], random: &mut Pcg64) -> usize {
    let alerts = poll_until_some("an alert", || Some(hub.list_sensor_alerts()).filter(|alerts| !alerts.is_empty()));
    let [contested, central, local] = [(); 3].map(|()| &alerts[random.random_range(0..alerts.len())]);
    let decisions = [(central, true), (local, false), (contested, false), (contested, true)];
    let try_decision = |&(alert, is_at_hub): &(&Value, bool)| {
        let site = sites.iter().find(|site| alert["sensor"] == site.name).unwrap();
        let (store, id) = if is_at_hub { (&hub.store, &alert["key"]) } else { (&site.store, &alert["id"]) };
        let actions: [Arguments; 4] = [
            &[&"acknowledge"],
            &[&"reopen"],
            &[&"close", &"--verdict", &"attack"],
            &[&"close", &"--verdict", &"fault"],
        ];
        let action = actions[random.random_range(0..actions.len())];
        let arguments: [Arguments; 3] =
            [&[&"triage", &"--store", store], action, &[&id.as_str().unwrap(), &"--why", &"a test"]];
        run_gridtap(&arguments.concat()).status.success()
    };
    decisions.iter().map(try_decision).filter(|is_valid| *is_valid).count()
}

/// Waits until the hub's log has each of the sensors' own decisions once, and checks that each executed one of
/// `commands` is in its sensor's log.
fn wait_for_published_decisions(hub: &HubProcess, sites: &[Site], commands: &[Value]) {
    for site in sites {
        let log = run_triage(&site.store, &[&"log"]);
        let own_decisions = log.iter().filter(|decision| decision["command"].is_null());
        let expected_ids = Vec::from_iter(
            own_decisions.map(|decision| json!(format!("{}:{}", site.name, decision["id"].as_str().unwrap()))),
        );
        wait_until("the sensor's decisions", || {
            let published =
                run_triage(&hub.store, &[&"log"]).into_iter().filter(|decision| decision["origin"] == site.name);
            Vec::from_iter(published.map(|decision| decision["id"].clone())) == expected_ids
        });
        for record in commands.iter().filter(|record| record["command"]["sensor"] == site.name) {
            let is_logged = log.iter().any(|decision| decision["command"] == record["command"]["id"]);
            assert_eq!(is_logged, record["state"] == "done", "{record}");
        }
    }
}

#[test]
#[ignore = "needs root and Mosquitto"]
fn the_hub_has_each_alert_once_at_its_latest_revision_and_every_decision_agrees_after_twenty_kills() {
    run_in_netns(|| {
        let mut broker = Broker::start();
        learn_polling(&broker.get_file_path("site.profile"));
        let mut hub = HubProcess::start(&broker, &[]);
        let mut sites = Vec::from_iter((0..SENSOR_COUNT).map(|index| Site::create(&broker, index, &hub.get_key())));
        hub.wait_for_key_use(SENSOR_COUNT);
        let mut decision_count = 0;
        let mut random = Pcg64::seed_from_u64(19);
        for round in 0..ROUND_COUNT {
            let send_writes =
                |sites: &[Site], step| Vec::from_iter(sites.iter().map(|site| site.send_write(step))).remove(0);
            let source = send_writes(&sites, 2 * round);
            decision_count += make_decisions(&hub, &sites, &mut random);
            // The kill falls anywhere between the packets or the decisions and the hub's acknowledgements.
            std::thread::sleep(std::time::Duration::from_millis(random.random_range(0..60)));
            match round % 4 {
                0 => {
                    drop(hub);
                    send_writes(&sites, 2 * round + 1);
                    hub = HubProcess::start(&broker, &[]);
                }
                1 => {
                    let index = usize::from(round / 4);
                    wait_until("the stored alert", || has_stored_source(&sites[index].store, &source));
                    sites[index].sensor = None;
                    send_writes(&sites, 2 * round + 1);
                    sites[index].start_sensor();
                }
                2 => {
                    broker.kill();
                    send_writes(&sites, 2 * round + 1);
                    broker.restart();
                }
                // The broker acknowledges alerts for the absent hub, and then loses them with the hub's session.
                _ => {
                    drop(hub);
                    send_writes(&sites, 2 * round + 1);
                    for site in &sites {
                        wait_until("an empty outbox", || {
                            has_stored_source(&site.store, &source) && get_status(&site.store)["outbox"] == 0
                        });
                    }
                    broker.kill();
                    fs::remove_file(broker.get_file_path("mosquitto.db")).unwrap();
                    broker.restart();
                    hub = HubProcess::start(&broker, &[]);
                }
            }
        }
        let commands = hub.wait_for_results();
        wait_for_agreement(&hub, &sites);
        wait_for_published_decisions(&hub, &sites, &commands);
        assert!(decision_count >= 2 * usize::from(ROUND_COUNT), "{decision_count}");
        assert!(commands.iter().filter(|record| record["state"] == "done").count() >= 10, "{commands:?}");
        // A sensor that stops ends its alerts, which revises each once more.
        sites.iter_mut().for_each(|site| site.sensor.take().unwrap().stop());
        wait_for_agreement(&hub, &sites);
        let write_count = hub.list_sensor_alerts().iter().filter(|alert| alert["kind"] == "unauthorized-write").count();
        assert_eq!(write_count, SENSOR_COUNT * usize::from(ROUND_COUNT));
    });
}
