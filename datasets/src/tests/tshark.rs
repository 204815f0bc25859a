//! Checks the simulator's captures with Wireshark's dissectors, which share no code with this project.

use std::collections::{BTreeSet, HashMap};
use std::process::Command;
use std::time::Duration;

use crate::plant::Plant;
use crate::scenario::{Scenario, ScenarioLabel, SimulationConfig};
use crate::site::device::SimulatedDevice;
use crate::site::points::{PointTable, Quantity, SimulatedPoint};
use crate::site::{Site, SiteLayout};
use crate::time::{MILLISECOND, SECOND, TimestampMicros};

#[derive(Debug)]
pub(super) struct DissectedFrame {
    pub time: TimestampMicros,
    /// The values of the requested fields, in order.
    pub fields: Vec<String>,
}

pub(super) struct Dissection {
    pub frames: Vec<DissectedFrame>,
    labels: Vec<ScenarioLabel>,
}

/// Simulates `config`, and returns the `fields` of each frame that matches the display `filter`.
pub(super) fn dissect_simulation(site: &Site, config: &SimulationConfig, filter: &str, fields: &[&str]) -> Dissection {
    let file = tempfile::NamedTempFile::new().unwrap();
    let labels = site.write_capture(config, file.as_file()).unwrap();
    let output = Command::new("tshark")
        .args(["-n", "-Y", filter, "-Tfields", "-eframe.time_epoch"])
        .args(["ip", "tcp", "udp"].map(|protocol| format!("-o{protocol}.check_checksum:TRUE")))
        // The ports of the quirk meters. Wireshark has no dissector for Modbus ASCII, and `echo` accepts any bytes.
        .args(["4001,mbrtu", "4002,echo", "5020,mbtcp"].map(|mapping| format!("-dtcp.port=={mapping}")))
        .arg("-ombrtu.crc_verification:TRUE")
        .args(fields.iter().map(|field| format!("-e{field}")))
        .arg("-r")
        .arg(file.path())
        .output()
        .expect("tshark is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let frames = str::from_utf8(&output.stdout).unwrap().lines().map(|line| {
        let mut fields = line.split('\t').map(String::from);
        let time = fields.next().unwrap().parse::<f64>().unwrap() * SECOND as f64;
        DissectedFrame { time: time.round() as i64, fields: fields.collect() }
    });
    Dissection { frames: frames.collect(), labels }
}

/// Parses a field with several comma-separated values.
fn parse_numbers(field: &str) -> Vec<f64> {
    field.split_terminator(',').map(|number| number.parse().unwrap()).collect()
}

/// Runs the scenarios that `is_included` accepts on `site`, and returns those with a malformed frame or a bad
/// checksum. `None` stands for such a frame outside every scenario.
fn find_malformed_scenarios(site: &Site, is_included: fn(Scenario) -> bool) -> BTreeSet<Option<Scenario>> {
    let scenarios = Scenario::all().filter(|&scenario| is_included(scenario));
    let config = SimulationConfig::from_hours(1).with_scenarios(scenarios, Duration::from_secs(1));
    // At some wraps of the transport sequence, Wireshark joins a DNP3 segment with one from minutes earlier.
    let filter = r#"(_ws.malformed || _ws.expert.group == "Malformed" || _ws.expert.group == "Checksum")
        && !dnp3.al.fragment.overlap.conflict"#;
    let Dissection { frames, labels } = dissect_simulation(site, &config, filter, &[]);
    assert_eq!(labels.len(), config.scenarios.len());
    let find_scenario =
        |time| labels.iter().find(|label| (label.start..label.end).contains(&time)).map(|label| label.scenario);
    frames.iter().map(|frame| find_scenario(frame.time)).collect()
}

#[test]
#[ignore = "needs tshark"]
fn automation_has_no_malformed_frames_or_bad_checksums() {
    let site = Site::generate(1, SiteLayout::new(1, 1).with_automation());
    assert_eq!(find_malformed_scenarios(&site, Scenario::needs_automation), BTreeSet::new());
}

#[test]
#[ignore = "needs tshark"]
fn only_the_malformed_scenarios_have_malformed_frames_or_bad_checksums() {
    let site = Site::generate(1, SiteLayout::new(4, 2).with_quirk_meters());
    let scenarios = find_malformed_scenarios(&site, |scenario| scenario.is_default() || scenario.needs_quirk_meters());
    // Wireshark reassembles the first of two overlapping fragments, and the checksum is that of the second.
    let expected = [Scenario::ModbusMalformed, Scenario::Dnp3Malformed, Scenario::OverlappingFragmentWrite];
    assert_eq!(scenarios, BTreeSet::from(expected.map(Some)));
}

struct PointListRow {
    data_type: String,
    byte_order: String,
    scale: f64,
}

/// A site's point list, parsed back from its CSV.
struct ParsedPointList<'a> {
    site: &'a Site,
    /// Keyed by device, unit, table and address, joined with spaces.
    rows: HashMap<String, PointListRow>,
}

impl<'a> ParsedPointList<'a> {
    fn new(site: &'a Site) -> Self {
        let csv = site.format_point_list();
        let rows = csv::Reader::from_reader(csv.as_bytes()).into_records().map(Result::unwrap).map(|record| {
            let key = record.iter().take(4).collect::<Vec<_>>().join(" ");
            let row = PointListRow {
                data_type: record[5].to_owned(),
                byte_order: record[6].to_owned(),
                scale: record[7].parse().unwrap(),
            };
            (key, row)
        });
        Self { site, rows: rows.collect() }
    }

    fn find_device(&self, address: &str, unit: &str) -> &'a SimulatedDevice {
        let is_match = |device: &&SimulatedDevice| {
            self.site.hosts[device.host].address.to_string() == address && device.unit.to_string() == unit
        };
        self.site.devices.iter().find(is_match).unwrap()
    }

    fn get_row(&self, device: &SimulatedDevice, point: &SimulatedPoint) -> &PointListRow {
        let address = self.site.hosts[device.host].address;
        &self.rows[&format!("{address} {} {} {}", device.unit, point.table, point.address)]
    }

    /// Asserts that the scaled `raw_value` equals the plant's value at `time`, within sensor noise and quantisation.
    fn assert_matches_plant(
        &self,
        device: &SimulatedDevice,
        point: &SimulatedPoint,
        time: TimestampMicros,
        raw_value: f64,
    ) {
        let row = self.get_row(device, point);
        let expected =
            Plant::new(self.site).read_circuit(device.circuits[point.circuit_slot], time).get_value(point.quantity);
        let max_noise = if point.quantity == Quantity::Energy { 0.001 } else { 0.0031 * expected.abs() };
        let max_rounding = if row.data_type == "float32" { 0.0 } else { row.scale * 0.51 };
        assert!(
            (raw_value * row.scale - expected).abs() <= max_noise + max_rounding,
            "{point:?} at {time} has the raw value {raw_value}; expected {expected} after scaling"
        );
    }
}

#[test]
#[ignore = "needs tshark"]
fn modbus_registers_match_the_plant() {
    for seed in 1..=3 {
        let site = Site::generate(seed, SiteLayout::new(4, 0));
        let field_names = ["ip.src", "mbtcp.unit_id", "modbus.func_code", "modbus.regval_uint16"];
        let filter = "tcp.srcport == 502 && modbus.regval_uint16";
        let frames = dissect_simulation(&site, &SimulationConfig::from_minutes(20), filter, &field_names).frames;
        assert!(frames.len() > 400);
        let point_list = ParsedPointList::new(&site);
        for DissectedFrame { time, fields } in frames {
            let device = point_list.find_device(&fields[0], &fields[1]);
            let table = if fields[2] == "3" { PointTable::HoldingRegister } else { PointTable::InputRegister };
            let registers = parse_numbers(&fields[3]);
            for point in device.points.iter().filter(|point| point.table == table) {
                let words = &registers[usize::from(point.address - device.get_address_range(table).start)..];
                let row = point_list.get_row(device, point);
                let bits = match row.byte_order.as_str() {
                    "ABCD" => words[0] * 65_536.0 + words[1],
                    "CDAB" => words[1] * 65_536.0 + words[0],
                    _ => words[0],
                };
                let raw_value = if row.data_type == "float32" { f32::from_bits(bits as u32).into() } else { bits };
                point_list.assert_matches_plant(device, point, time, raw_value);
            }
        }
    }
}

#[test]
#[ignore = "needs tshark"]
fn dnp3_integrity_responses_match_the_plant() {
    for seed in 1..=3 {
        let site = Site::generate(seed, SiteLayout::new(0, 3));
        let field_names = ["ip.src", "dnp3.src", "dnp3.al.ana.int", "dnp3.al.ana.float"];
        let frames =
            dissect_simulation(&site, &SimulationConfig::from_minutes(1), "dnp3.al.obj == 0x0102", &field_names).frames;
        assert!(frames.len() >= 3);
        let point_list = ParsedPointList::new(&site);
        for DissectedFrame { time, fields } in frames {
            let device = point_list.find_device(&fields[0], &fields[1]);
            // Events precede the static values, so both lists are aligned from the end.
            let raw_values = parse_numbers(&fields[2..].concat()).into_iter().rev();
            let analog_inputs = device.points.iter().filter(|point| point.table == PointTable::AnalogInput).rev();
            let measurements: Vec<_> =
                analog_inputs.zip(raw_values).filter(|(point, _)| point.quantity != Quantity::Spare).collect();
            assert_eq!(measurements.len(), 11);
            for (point, raw_value) in measurements {
                point_list.assert_matches_plant(device, point, time, raw_value);
            }
        }
    }
}

#[test]
#[ignore = "needs tshark"]
fn tripped_breaker_is_reported_open_within_200_ms() {
    let site = Site::generate(1, SiteLayout::default());
    let config = SimulationConfig::from_minutes(1).with_scenario(Duration::from_secs(10), Scenario::Trip);
    let filter = "dnp3.al.func == 4 || dnp3.al.func == 130";
    let Dissection { frames, labels } =
        dissect_simulation(&site, &config, filter, &["ip.src", "dnp3.ctl.trip", "dnp3.al.biq.b7"]);
    let [operate, report] = &frames[..] else { panic!("{frames:?}") };
    assert_eq!(operate.fields[..2], [labels[0].source.to_string(), "2".into()]);
    assert_eq!(report.fields[0], labels[0].target.to_string());
    assert!(matches!(report.fields[2].as_str(), "0" | "False"), "{report:?}");
    assert!((100 * MILLISECOND..=200 * MILLISECOND).contains(&(report.time - operate.time)));
}

#[test]
#[ignore = "needs tshark"]
fn iec104_scenarios_have_no_malformed_frames_or_bad_checksums() {
    let site = Site::generate(1, SiteLayout::new(0, 0).with_iec104_stations(3));
    assert_eq!(find_malformed_scenarios(&site, Scenario::needs_iec104_stations), BTreeSet::new());
}

#[test]
#[ignore = "needs tshark"]
fn iec104_spontaneous_values_match_the_plant() {
    for seed in 1..=3 {
        let site = Site::generate(seed, SiteLayout::new(0, 0).with_iec104_stations(2));
        let field_names =
            ["ip.src", "iec60870_asdu.addr", "iec60870_asdu.ioa", "iec60870_asdu.scalval", "iec60870_asdu.float"];
        let filter = "all iec60870_asdu.causetx == 3 && all iec60870_asdu.typeid in {11, 13, 35, 36}";
        let frames = dissect_simulation(&site, &SimulationConfig::from_minutes(2), filter, &field_names).frames;
        assert!(frames.len() > 20);
        let point_list = ParsedPointList::new(&site);
        for DissectedFrame { time, fields } in frames {
            let device = point_list.find_device(&fields[0], &fields[1]);
            for (address, raw_value) in parse_numbers(&fields[2]).into_iter().zip(parse_numbers(&fields[3..].concat()))
            {
                let point = device.points.iter().find(|point| f64::from(point.address) == address).unwrap();
                point_list.assert_matches_plant(device, point, time, raw_value);
            }
        }
    }
}
