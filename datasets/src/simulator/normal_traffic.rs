//! Schedules normal operation: polls, ARP, NTP, control-room traffic and the operator's switching.

use rand::RngExt;

use super::Simulator;
use crate::encode::frames::append_udp_frame;
use crate::encode::modbus::encode_read;
use crate::site::device::DeviceProtocol;
use crate::site::host::Host;
use crate::site::{HMI, MASTER, ROUTER, STANDBY};
use crate::time::{DurationMicros, HOUR, MICROSECOND, MILLISECOND, MINUTE, SECOND};

const DISPLAY_PORT: u16 = 7410;
const HEARTBEAT_PORT: u16 = 7411;
const HMI_POLL_INTERVAL: DurationMicros = 3 * SECOND;
const HMI_POLL_OFFSET: DurationMicros = 450 * MILLISECOND;
// The phase offsets between the ARP requests, and between the NTP queries, of consecutive hosts.
const ARP_STAGGER: DurationMicros = 7_654_321 * MICROSECOND;
const NTP_STAGGER: DurationMicros = 19_300 * MILLISECOND;

const NTP_PORT: u16 = 123;
/// The seconds from 1900 to 1970.
const NTP_EPOCH_OFFSET: i64 = 2_208_988_800;
/// Version 4, client mode, no stratum, a 64-second poll interval and a precision of about a microsecond.
const NTP_REQUEST_HEADER: [u8; 8] = [0x23, 0, 6, 0xEC, 0, 0, 0, 0];
/// The same in server mode, at stratum 1.
const NTP_RESPONSE_HEADER: [u8; 8] = [0x24, 1, 6, 0xEC, 0, 0, 0, 0];
const NTP_RESPONSE_DELAY: DurationMicros = 400 * MICROSECOND;

impl Simulator<'_> {
    pub fn schedule_normal_traffic(&mut self) {
        for (index, device) in self.site.devices.iter().enumerate() {
            self.schedule_periodic(device.poll_interval, device.phase, move |simulator, iteration| {
                if simulator.now >= simulator.device_states[index].unpolled_until {
                    simulator.poll_device(index, iteration);
                }
            });
            if device.as_outstation().is_some() {
                self.schedule_outstation_tasks(index);
            }
            if let Some(station) = device.as_station() {
                self.schedule_station_tasks(index, station);
            }
            if let Some(quirk) = device.get_quirk() {
                self.schedule_quirk_traffic(index, quirk);
            }
        }
        if let Some(pair) = self.site.router_pair {
            self.schedule_advertisements(pair);
        }
        for host in STANDBY..self.site.hosts.len() {
            if self.hosts[host].router.is_some() {
                continue;
            }
            let phase = host as i64 * ARP_STAGGER;
            self.schedule_periodic(5 * MINUTE, phase, move |simulator, _| simulator.resolve_address(MASTER, host));
        }
        for host in [MASTER, STANDBY, HMI] {
            self.schedule_periodic(64 * SECOND, host as i64 * NTP_STAGGER, move |simulator, _| {
                if simulator.now >= simulator.hosts[host].ntp_suspended_until {
                    simulator.query_ntp(host);
                }
            });
        }
        self.schedule_periodic(2 * SECOND, 370 * MILLISECOND, |simulator, _| {
            let mut display = [b'.'; 600];
            let length = simulator.rng.random_range(300..display.len());
            display[..8].copy_from_slice(b"DISPLAY ");
            simulator.exchange_messages(HMI, MASTER, DISPLAY_PORT, b"REFRESH overview\n", &display[..length]);
        });
        self.schedule_periodic(5 * SECOND, 810 * MILLISECOND, |simulator, _| {
            simulator.exchange_messages(STANDBY, MASTER, HEARTBEAT_PORT, b"ALIVE?\n", b"ALIVE\n")
        });
        self.schedule_hourly_switching();
        self.schedule_automation();
        self.site.polling_hmis.iter().for_each(|&hmi| self.schedule_hmi_polls(hmi));
    }

    /// Schedules the reads of each meter's measurements by the host `hmi`.
    fn schedule_hmi_polls(&mut self, hmi: usize) {
        for (index, device) in self.site.devices.iter().enumerate() {
            let Some(block) = device.as_meter().and_then(|meter| meter.blocks.first()) else { continue };
            let request = encode_read(block.table, block.addresses.clone());
            self.schedule_periodic(HMI_POLL_INTERVAL, device.phase + HMI_POLL_OFFSET, move |simulator, _| {
                simulator.send_modbus_request(hmi, index, &request);
            });
        }
    }

    /// Schedules the operator's commands for the current hour, and itself for the next.
    fn schedule_hourly_switching(&mut self) {
        let hour = self.now.div_euclid(HOUR);
        self.schedule_at((hour + 1) * HOUR, |simulator| simulator.schedule_hourly_switching());
        for switching in self.plant.list_routine_switchings(hour) {
            self.schedule_operator_commands(switching);
        }
    }

    /// Sends the active master's regular poll number `iteration` to `device`.
    pub fn poll_device(&mut self, device: usize, iteration: usize) {
        match &self.site.devices[device].protocol {
            DeviceProtocol::Modbus(meter) => self.poll_meter(device, meter, iteration),
            DeviceProtocol::Dnp3(_) => self.poll_events(device),
            DeviceProtocol::Iec104(_) => self.scan_station(device),
        }
    }

    /// Sends an NTP request from `host` to the router, and its response.
    pub fn query_ntp(&mut self, host: usize) {
        let client = self.hosts[host].identity;
        let server = self.hosts[ROUTER].identity;
        self.send_ntp_message(&client, &server, NTP_REQUEST_HEADER, 0);
        self.send_ntp_message(&server, &client, NTP_RESPONSE_HEADER, NTP_RESPONSE_DELAY);
    }

    fn send_ntp_message(&mut self, source: &Host, destination: &Host, header: [u8; 8], delay: DurationMicros) {
        let seconds = self.now / SECOND + NTP_EPOCH_OFFSET;
        let timestamp = ((seconds << 32) + ((self.now % SECOND) << 32) / SECOND).to_be_bytes();
        let dispersion_and_reference = *b"\0\0\0\0GPS\0";
        let message = [header, dispersion_and_reference, timestamp, timestamp, timestamp, timestamp];
        let identification = self.rng.random();
        self.tap.queue_frame(self.now + delay, |frame| {
            append_udp_frame(frame, source, destination, NTP_PORT, identification, message.as_flattened());
        });
    }
}
