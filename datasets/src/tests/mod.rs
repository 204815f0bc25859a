//! Tests of whole simulations, from their frames.

mod tshark;
mod wire_formats;

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::time::Duration;

use etherparse::{NetSlice, SlicedPacket, TransportSlice};

use crate::scenario::{Scenario, SimulationConfig};
use crate::site::{Site, SiteLayout};
use crate::time::{SECOND, TimestampMicros};

#[derive(PartialEq)]
struct CapturedFrame {
    time: TimestampMicros,
    bytes: Vec<u8>,
}

fn collect_frames(site: &Site, config: &SimulationConfig) -> Vec<CapturedFrame> {
    let mut frames = Vec::new();
    site.simulate(config, |time, frame| frames.push(CapturedFrame { time, bytes: frame.to_vec() }));
    frames
}

/// Returns the sender's IP address in an IPv4 or ARP frame, and `None` for any other.
fn read_source_address(frame: &[u8]) -> Option<Ipv4Addr> {
    let offset = match frame[12..14] {
        [0x08, 0x00] => 26,
        [0x08, 0x06] => 28,
        _ => return None,
    };
    Some(Ipv4Addr::from(<[u8; 4]>::try_from(&frame[offset..offset + 4]).unwrap()))
}

#[test]
fn frames_are_determined_by_the_seeds() {
    let generate_site = |seed| Site::generate(seed, SiteLayout::default());
    let config = SimulationConfig::from_minutes(5).with_scenario(Duration::from_secs(30), Scenario::MassTrip);
    let frames = collect_frames(&generate_site(1), &config);
    assert!(frames == collect_frames(&generate_site(1), &config));
    assert!(frames != collect_frames(&generate_site(2), &config));
    assert!(frames != collect_frames(&generate_site(1), &config.with_seed(9)));
    assert_ne!(generate_site(1).format_point_list(), generate_site(2).format_point_list());
}

#[test]
fn every_scenario_is_labelled_and_changes_frames_only_from_its_start() {
    let site = Site::generate(4, SiteLayout::default().with_quirk_meters().with_automation().with_iec104_stations(2));
    let offset = Duration::from_secs(30);
    for scenario in Scenario::all() {
        // A scenario on a control loop waits for a suitable process state.
        let max_duration = Duration::from_mins(if scenario.needs_automation() { 45 } else { 2 });
        let normal_config = SimulationConfig::new(offset + scenario.duration().min(max_duration));
        let config = normal_config.clone().with_scenario(offset, scenario);
        let [label] = site.simulate(&config, |_, _| {})[..] else {
            panic!("{scenario} does not have exactly one label")
        };
        assert_eq!(label.scenario, scenario);
        assert_eq!(label.start..label.end, config.start + 30 * SECOND..config.end());
        let mut normal_frames = collect_frames(&site, &normal_config);
        let mut scenario_frames = collect_frames(&site, &config);
        assert!(normal_frames != scenario_frames, "{scenario} changes no frame");
        normal_frames.retain(|frame| frame.time < label.start);
        scenario_frames.retain(|frame| frame.time < label.start);
        assert!(scenario == Scenario::CounterRollover || normal_frames == scenario_frames, "{scenario} starts early");
    }
}

#[test]
fn unknown_hosts_send_frames_only_within_their_labels() {
    let site = Site::generate(5, SiteLayout::default().with_quirk_meters().with_automation().with_iec104_stations(2));
    let known_addresses: HashSet<_> = site.hosts.iter().map(|host| host.address).collect();
    let config = SimulationConfig::from_hours(1).with_scenarios(Scenario::all(), Duration::from_secs(5));
    let mut active_periods: HashMap<Ipv4Addr, RangeInclusive<TimestampMicros>> = HashMap::new();
    let labels = site.simulate(&config, |time, frame| {
        let Some(address) = read_source_address(frame) else { return };
        let period = active_periods.entry(address).or_insert(time..=time);
        *period = *period.start()..=time;
    });
    let unknown_host_labels: Vec<_> = labels.iter().filter(|label| !known_addresses.contains(&label.source)).collect();
    assert_eq!(active_periods.len(), known_addresses.len() + unknown_host_labels.len());
    for label in unknown_host_labels {
        let period = &active_periods[&label.source];
        assert!(label.start <= *period.start() && *period.end() <= label.end, "{label:?} was active in {period:?}");
    }
}

#[test]
fn frames_are_ordered_with_valid_checksums_and_sequence_numbers() {
    let disrupts_tcp = |scenario: &Scenario| {
        matches!(scenario.kinds(), [.., "injection" | "sensor-blind"])
            || matches!(
                scenario,
                Scenario::DuplicatingMirror
                    | Scenario::SensorRestart
                    | Scenario::LaggingMirror
                    | Scenario::ResponseOnlyWrite
                    | Scenario::TruncatedWrite
                    | Scenario::MitmRelay
            )
    };
    let scenarios =
        Scenario::all().filter(|scenario| !disrupts_tcp(scenario) && *scenario != Scenario::Ipv6OptionsWrite);
    let config = SimulationConfig::from_hours(1).with_scenarios(scenarios, Duration::from_secs(5));
    let mut last_time = config.start;
    let mut next_sequences = HashMap::new();
    Site::generate(6, SiteLayout::default().with_quirk_meters().with_automation()).simulate(&config, |time, frame| {
        assert!((last_time..config.end()).contains(&time));
        last_time = time;
        let packet = SlicedPacket::from_ethernet(frame).unwrap();
        let Some(NetSlice::Ipv4(ip)) = packet.net else { return };
        let Some(TransportSlice::Tcp(tcp)) = packet.transport else { return };
        let ip = ip.header().to_header();
        assert_eq!(ip.header_checksum, ip.calc_header_checksum());
        assert_eq!(tcp.checksum(), tcp.calc_checksum_ipv4(ip.source, ip.destination).unwrap());
        let source = (ip.source, tcp.source_port());
        let destination = (ip.destination, tcp.destination_port());
        let length = tcp.payload().len() as u32 + u32::from(tcp.syn() || tcp.fin());
        let expected_sequence =
            next_sequences.insert((source, destination), tcp.sequence_number().wrapping_add(length));
        assert!(
            tcp.syn() || tcp.rst() || expected_sequence == Some(tcp.sequence_number()),
            "sequence number at {time}"
        );
        assert!(
            !tcp.ack() || tcp.rst() || next_sequences[&(destination, source)] == tcp.acknowledgment_number(),
            "acknowledgement number at {time}"
        );
    });
    assert!(last_time > config.end() - 2 * SECOND);
}

#[test]
fn site_runs_exactly_the_scenarios_that_it_supports() {
    let config = Scenario::all()
        .fold(SimulationConfig::from_minutes(3), |config, scenario| config.with_scenario(Duration::ZERO, scenario));
    for (meter_count, outstation_count) in [(0, 0), (1, 0), (0, 1), (2, 1), (12, 0), (11, 1), (30, 20)] {
        let site = Site::generate(7, SiteLayout::new(meter_count, outstation_count));
        let labelled: Vec<_> = site.simulate(&config, |_, _| {}).iter().map(|label| label.scenario).collect();
        assert_eq!(labelled, Vec::from_iter(Scenario::all().filter(|&scenario| site.supports(scenario))));
        assert_eq!(labelled.contains(&Scenario::ColdRestart), outstation_count > 0);
        assert_eq!(labelled.contains(&Scenario::ReadCoils), meter_count > 0);
    }
}

#[test]
fn quirk_meters_extend_a_site_and_support_the_remaining_scenarios() {
    let site = Site::generate(1, SiteLayout::default());
    let extended_site = Site::generate(1, SiteLayout::default().with_quirk_meters());
    assert!(extended_site.format_point_list().starts_with(&site.format_point_list()));
    for scenario in Scenario::all().filter(|scenario| !scenario.needs_automation() && !scenario.needs_iec104_stations())
    {
        assert_eq!(site.supports(scenario), !scenario.needs_quirk_meters(), "{scenario}");
        assert!(extended_site.supports(scenario), "{scenario}");
    }
}

#[test]
fn largest_site_has_unique_device_and_mac_addresses() {
    let site = Site::generate(8, SiteLayout::new(SiteLayout::MAX_DEVICE_COUNT, SiteLayout::MAX_DEVICE_COUNT));
    let device_addresses: HashSet<_> =
        site.devices.iter().map(|device| (site.hosts[device.host].address, device.unit)).collect();
    assert_eq!(device_addresses.len(), 2 * SiteLayout::MAX_DEVICE_COUNT);
    assert_eq!(site.hosts.iter().map(|host| host.mac).collect::<HashSet<_>>().len(), site.hosts.len());
}

#[test]
fn write_error_ends_the_simulation() {
    let mut small_buffer = [0_u8; 100];
    let site = Site::generate(1, SiteLayout::default());
    assert!(site.write_capture(&SimulationConfig::from_hours(100_000), &mut small_buffer[..]).is_err());
}
