//! `gridtap demo --fleet`: simulated substations in a hub's console.
//!
//! Each site's traffic goes through learning and detection. The results reach the hub as the messages that a sensor
//! would publish, so no broker is needed. Each site has a store, and executes the hub's signed commands.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use datasets::{Scenario, SimulationConfig, Site, SiteLayout};
use detector::alert::Alert;
use detector::records::Records;
use detector::util::format::format_count;
use detector::{DetectionEngine, TrainingEngine};

use super::demo::print_line;
use super::simulate::write_capture;
use crate::config::{ConsoleSettings, HubKey, SafeName, Settings, StoreSettings};
use crate::console::Console;
use crate::hub::Hub;
use crate::input::pcap::CaptureChunk;
use crate::input::table::{TableOptions, read_points};
use crate::net::mqtt::MqttMessage;
use crate::pipeline::{EngineDriver, InputConsumer, Pipeline, RecordConsumer, get_default_thread_count};
use crate::remote::{ANNOUNCEMENT_SUBTOPIC, create_first_key};
use crate::runtime::async_worker::AsyncWorker;
use crate::runtime::{
    CommandSettings, Health, InterfaceStatus, LinkMessage, RunMode, SensorMode, SensorStatus, read_wall_clock,
    spawn_thread,
};
use crate::sensor::ProfileFingerprint;
use crate::sinks::hub_reporter::start_hub_reporter;
use crate::sinks::pcap_recorder::PcapRecorder;
use crate::sinks::{encode_alert, encode_status};
use crate::store::{AlertFilter, AlertState, Store, StoredAlert};
use crate::triage::{TriageAction, TriageRequest, apply_triage_request};

const TRAINING_HOURS: u64 = 12;
const MONITORED_MINUTES: u64 = 25;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const RELAY_INTERVAL: Duration = Duration::from_millis(50);
const MAX_PAYLOAD_BYTES: usize = 1 << 20;

/// What happens to a site's sensor after its traffic.
#[derive(Clone, Copy, PartialEq)]
enum SensorCondition {
    Healthy,
    LinkDown,
    Offline,
}

struct DemoSite {
    name: &'static str,
    /// Each with the minute in which it starts.
    attacks: &'static [(u64, Scenario)],
    condition: SensorCondition,
}

/// The first two sites suffer the same attack, which the hub shows as one incident.
const SITES: [DemoSite; 5] = [
    DemoSite {
        name: "north",
        attacks: &[(4, Scenario::UnitScan), (12, Scenario::Trip)],
        condition: SensorCondition::Healthy,
    },
    DemoSite {
        name: "harbour",
        attacks: &[(7, Scenario::UnitScan), (15, Scenario::Trip)],
        condition: SensorCondition::Healthy,
    },
    DemoSite { name: "airport", attacks: &[], condition: SensorCondition::Healthy },
    DemoSite { name: "quarry", attacks: &[(10, Scenario::ArpPoisoning)], condition: SensorCondition::LinkDown },
    DemoSite { name: "valley", attacks: &[], condition: SensorCondition::Offline },
];

/// Collects the alert revisions, and stores them, their captures and the inventory as a sensor does.
struct SiteRecorder {
    alerts: Vec<Alert>,
    store: Store,
    recorder: PcapRecorder,
}

impl RecordConsumer for SiteRecorder {
    fn on_records(&mut self, mut records: Records) -> Result<()> {
        self.recorder.record_alerts(&records.alerts)?;
        for alert in &records.alerts {
            self.store.put_alert(&StoredAlert { alert: alert.clone(), is_replay: false }, false)?;
        }
        self.alerts.append(&mut records.alerts);
        records.readings.clear();
        self.store.put_history(&records)
    }

    fn on_packets(&mut self, chunk: &CaptureChunk) {
        chunk.iter_packets().for_each(|packet| self.recorder.record_packet(&packet));
    }
}

struct SimulatedSensor {
    name: SafeName,
    health: Health,
    condition: SensorCondition,
    /// The topic and the payload of each alert revision.
    messages: Vec<(String, Vec<u8>)>,
    _reporter: AsyncWorker,
}

/// Acknowledges the newest actionable alert of `store`, if there is one, as an operator at the site would.
fn acknowledge_on_site(store: &Store) -> Result<()> {
    let filter = AlertFilter { state: Some(AlertState::Actionable), ..AlertFilter::default() };
    let Some(StoredAlert { alert, .. }) = store.list_alerts(&filter, 0, 1)?.alerts.pop() else { return Ok(()) };
    let action = TriageAction::Acknowledge { alerts: vec![alert.id] };
    let request = TriageRequest { reason: "Checking the switch's port".into(), revisions: Default::default(), action };
    apply_triage_request(store, None, "site-operator", request).map(drop)
}

/// Simulates the site up to the present, with its files in `directory`.
fn simulate_sensor(demo_site: &DemoSite, seed: u64, directory: &Path, hub_key: HubKey) -> Result<SimulatedSensor> {
    let name: SafeName = demo_site.name.parse()?;
    let site = Site::generate(seed, SiteLayout::default());
    let table_options = &TableOptions::default();
    let run_simulation = |config: &SimulationConfig, consumer: &mut dyn InputConsumer| {
        let inputs = &[directory.join("traffic.pcap")];
        write_capture(&site, config, &inputs[0])?;
        Pipeline { inputs, table_options, label_column: None, thread_count: get_default_thread_count() }.run(consumer)
    };
    let points_path = directory.join("points.csv");
    std::fs::write(&points_path, site.format_point_list())?;
    let now = read_wall_clock();
    let start_time = now - parsers::Duration::from_mins((60 * TRAINING_HOURS + MONITORED_MINUTES) as i64);
    let training_config = SimulationConfig { start: start_time.0, ..SimulationConfig::from_hours(TRAINING_HOURS) };
    let mut trainer = TrainingEngine::new(read_points(&points_path, table_options)?, Vec::new());
    // The baseline and the rules find these attacks, so no time is spent on training models.
    trainer.trainers = Default::default();
    run_simulation(&training_config, &mut trainer)?;
    let profile = trainer.finish(&mut |_, _| {}).profile;

    let mut config = SimulationConfig::from_minutes(MONITORED_MINUTES).starting_after(&training_config);
    config
        .scenarios
        .extend(demo_site.attacks.iter().map(|(minute, scenario)| (Duration::from_mins(*minute), *scenario)));
    let store = Store::create(&directory.join(demo_site.name))?;
    let recorder = PcapRecorder::start(RunMode::Replay, store.clone(), Health::default());
    let consumer = SiteRecorder { alerts: Vec::new(), store, recorder };
    let mut driver = EngineDriver { engine: DetectionEngine::new(&profile, true), consumer };
    let stats = run_simulation(&config, &mut driver)?.decoder_stats;
    driver.finish()?;

    let SiteRecorder { alerts, store, recorder } = driver.consumer;
    recorder.close()?;
    let alert_count = alerts.iter().filter(|alert| alert.ended).count();
    print_line(&format!("{name}: {}, {}", format_count(stats.packets, "packet"), format_count(alert_count, "alert")))?;
    let mut messages = Vec::new();
    for alert in alerts {
        let topic = format!("gridtap/{name}/alerts/{}", alert.severity);
        messages.push((topic, encode_alert(&StoredAlert { alert, is_replay: false }, &name, usize::MAX)?));
    }
    if demo_site.condition == SensorCondition::LinkDown {
        acknowledge_on_site(&store)?;
    }
    let is_up = demo_site.condition != SensorCondition::LinkDown;
    let status = SensorStatus {
        sensor_name: name.to_string(),
        start_time,
        mode: SensorMode::Detecting,
        profile_hash: Some(ProfileFingerprint::from_profile(&profile).format_hash()),
        outage_cause: (!is_up).then(|| "the link of eth1 is down".into()),
        interfaces: vec![InterfaceStatus { name: "eth1".into(), is_up, packet_count: stats.packets, dropped_count: 0 }],
        last_packet_time: Some(now),
        message_count: stats.messages,
        profile_path: Some(store.directory().join("site.profile")),
        ..SensorStatus::default()
    };
    let health = Health::default();
    health.update_status(|current| *current = status);
    let policy_path = store.directory().join("policy.toml");
    std::fs::write(&policy_path, "")?;
    health.hub_link.set_command_settings(CommandSettings {
        keys: vec![hub_key.0],
        approves_offers: false,
        policy_path: Some(policy_path),
        profile: profile.into(),
    });
    health.hub_link.open_connection(MAX_PAYLOAD_BYTES);
    let reporter = start_hub_reporter(store, health.clone())?;
    Ok(SimulatedSensor { name, health, condition: demo_site.condition, messages, _reporter: reporter })
}

/// Stands in for the broker until `publish` returns false. `receiver` has the hub's messages.
fn relay_messages(
    mut sensors: Vec<SimulatedSensor>,
    publish: impl Fn(&str, &[u8]) -> bool,
    receiver: &Receiver<MqttMessage>,
) {
    let publish_status = |name: &SafeName, status: Option<&SensorStatus>| {
        publish(&format!("gridtap/{name}/status"), &encode_status(status, HEARTBEAT_INTERVAL, usize::MAX))
    };
    let mut is_running =
        sensors.iter().flat_map(|sensor| &sensor.messages).all(|(topic, payload)| publish(topic, payload));
    let mut heartbeat_due_at = Instant::now();
    while is_running {
        let is_heartbeat_due = heartbeat_due_at <= Instant::now();
        if is_heartbeat_due {
            heartbeat_due_at = Instant::now() + HEARTBEAT_INTERVAL;
        }
        let hub_messages = Vec::from_iter(receiver.try_iter());
        sensors.retain(|SimulatedSensor { name, health, condition, .. }| {
            if is_heartbeat_due {
                health.update_status(|status| status.update_time = read_wall_clock());
                is_running &= publish_status(name, Some(&health.get_status()));
            }
            let mut is_offline = false;
            while let Some(LinkMessage { subtopic, payload, .. }) = health.hub_link.pop_outgoing() {
                is_running &= publish(&format!("gridtap/{name}/{subtopic}"), &payload);
                // After its announcement, so that commands wait for it.
                is_offline |= *condition == SensorCondition::Offline && subtopic == ANNOUNCEMENT_SUBTOPIC;
            }
            for MqttMessage { topic, payload, .. } in &hub_messages {
                if let Some(subtopic) = topic.strip_prefix(&format!("gridtap/{name}/")) {
                    health.hub_link.push_incoming(LinkMessage {
                        subtopic: subtopic.into(),
                        payload: payload.clone(),
                        retain: false,
                    });
                }
            }
            is_running &= !is_offline || publish_status(name, None);
            !is_offline
        });
        std::thread::sleep(RELAY_INTERVAL);
    }
}

/// Serves the console on `listen` until stopped. All files are temporary.
pub fn run(listen: Option<SocketAddr>) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let store = StoreSettings { directory: Some(directory.path().join("hub")), ..Default::default() };
    let health = Health::default();
    let mut hub = Hub::start(&Settings { store, ..Settings::default() }, None, health.clone())?;
    let console = Console::start(
        &ConsoleSettings { listen, ..ConsoleSettings::default() },
        hub.store.clone(),
        Some(health.clone()),
    )?;
    print_line(&format!(
        "== Simulating {} substations: {TRAINING_HOURS} hours for a baseline, then {MONITORED_MINUTES} minutes of detection",
        SITES.len()
    ))?;
    let hub_key = HubKey::try_from(create_first_key(&hub.store)?.unwrap_or_default())?;
    let sensors = SITES.iter().zip(1..).map(|(site, seed)| simulate_sensor(site, seed, directory.path(), hub_key));
    let sensors = sensors.collect::<Result<Vec<_>>>()?;
    let publish = hub.create_publisher();
    let (sender, receiver) = channel();
    hub.local_sender = Some(sender);
    spawn_thread("demo-sensors", move || relay_messages(sensors, publish, &receiver));
    print_line(
        "\n== The hub is running; Ctrl+C stops it. A real one: gridtap hub --mqtt mqtts://BROKER --store DIR\n",
    )?;
    console.log_address(true)?;
    #[cfg(target_os = "linux")]
    crate::runtime::signals::install_signal_handlers(health)?;
    hub.run(|| {})
}
