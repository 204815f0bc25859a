//! The static description of a simulated site: its circuits, hosts and devices, all generated from one seed.

pub mod automation;
mod changes;
pub mod device;
pub mod host;
pub mod meter;
pub mod outstation;
mod point_list;
pub mod points;
pub mod quirks;
pub mod seasons;
pub mod station;

use std::net::Ipv4Addr;
use std::ops::Range;

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use self::automation::ControlLoop;
use self::device::SimulatedDevice;
use self::host::Host;
use self::quirks::RouterPair;
use self::seasons::{Climate, FeederMix};
use crate::curve::{DailyCurve, mix_seed};

// The indexes of the hosts that every site has. The devices' hosts follow them.
pub const MASTER: usize = 0;
pub const STANDBY: usize = 1;
pub const HMI: usize = 2;
/// Also the NTP server.
pub const ROUTER: usize = 3;

const DEVICES_PER_BUS: usize = 12;
const MIN_FEEDERS_PER_BUS: usize = 3;

/// The size of a site and its benign irregularities. Each irregularity applies once to each bus with enough devices.
#[derive(Clone, Copy, Debug)]
pub struct SiteLayout {
    pub meter_count: usize,
    pub outstation_count: usize,
    /// The IEC 104 stations, which are on buses of their own.
    pub iec104_station_count: usize,
    /// Two or three meters are units behind one IP address.
    pub gateway: bool,
    /// The master keeps polling a register that a meter does not have.
    pub failing_register: bool,
    /// The master opens a new connection for each poll of a meter.
    pub connection_per_poll: bool,
    /// An outstation is behind a link with high latency and jitter.
    pub cellular_link: bool,
    /// Adds nine meters to the site, each with a quirk of real equipment, such as serial framing or clock registers.
    pub quirk_meters: bool,
    /// The master switches capacitor banks and pumps on measurements, through two devices of the first bus.
    pub automation: bool,
    /// The feeders have solar generation and independent loads, which follow the weather, the week and the year.
    pub seasons: bool,
}

impl SiteLayout {
    /// The largest number of meters, of outstations and of stations for which there are IP addresses.
    pub const MAX_DEVICE_COUNT: usize = 10_000;

    /// Returns a layout with every irregularity enabled, and without the optional parts.
    pub fn new(meter_count: usize, outstation_count: usize) -> Self {
        Self {
            meter_count,
            outstation_count,
            iec104_station_count: 0,
            gateway: true,
            failing_register: true,
            connection_per_poll: true,
            cellular_link: true,
            quirk_meters: false,
            automation: false,
            seasons: false,
        }
    }

    pub fn with_quirk_meters(self) -> Self {
        Self { quirk_meters: true, ..self }
    }

    pub fn with_iec104_stations(self, iec104_station_count: usize) -> Self {
        Self { iec104_station_count, ..self }
    }

    pub fn with_seasons(self) -> Self {
        Self { seasons: true, ..self }
    }

    pub fn with_automation(self) -> Self {
        Self { automation: true, ..self }
    }
}

impl Default for SiteLayout {
    fn default() -> Self {
        Self::new(4, 3)
    }
}

/// A busbar with one incomer.
#[derive(Clone, Debug)]
pub struct Bus {
    /// The nominal voltage.
    pub kilovolts: f64,
    /// An index into the site's circuits, as are `feeders`.
    pub incomer: usize,
    pub feeders: Range<usize>,
}

/// A feeder or an incomer.
#[derive(Clone, Debug)]
pub struct Circuit {
    pub name: String,
    pub bus: usize,
    pub mean_kilowatts: f64,
    pub power_factor: f64,
    pub daily_curve: DailyCurve,
    /// `None` for an incomer, and on a site without seasons.
    pub mix: Option<FeederMix>,
    /// The indexes of the devices through which the operator switches it. The last is preferred.
    pub controllers: Vec<usize>,
}

/// A simulated substation and its control room.
#[derive(Clone, Debug)]
pub struct Site {
    pub(crate) seed: u64,
    /// In hertz.
    pub(crate) nominal_frequency: f64,
    /// `None` on a site without seasons.
    pub(crate) climate: Option<Climate>,
    pub(crate) buses: Vec<Bus>,
    pub(crate) circuits: Vec<Circuit>,
    pub(crate) hosts: Vec<Host>,
    pub(crate) devices: Vec<SimulatedDevice>,
    /// The indexes of the hosts that read the meters beside the master.
    pub(crate) polling_hmis: Vec<usize>,
    pub(crate) router_pair: Option<RouterPair>,
    pub(crate) control_loops: Vec<ControlLoop>,
    /// The DNP3 link address that the master and its standby share.
    pub(crate) master_link_address: u16,
    /// The second octet of every address in the site's 10.x.0.0/16 network.
    network_octet: u8,
    first_host_number: usize,
}

/// Returns a uniformly chosen element of `choices`, which must not be empty.
pub(crate) fn choose_random<T: Copy>(rng: &mut Pcg64Mcg, choices: &[T]) -> T {
    choices[rng.random_range(0..choices.len())]
}

impl Site {
    /// # Panics
    /// If `layout` has more than [`SiteLayout::MAX_DEVICE_COUNT`] devices of one protocol.
    pub fn generate(seed: u64, layout: SiteLayout) -> Self {
        let max_count = layout.meter_count.max(layout.outstation_count).max(layout.iec104_station_count);
        assert!(max_count <= SiteLayout::MAX_DEVICE_COUNT, "too many devices: {layout:?}");
        let rng = &mut Pcg64Mcg::seed_from_u64(seed);
        let mut site = Self {
            seed: mix_seed(seed, 1),
            nominal_frequency: choose_random(rng, &[50.0, 60.0]),
            climate: None,
            buses: Vec::new(),
            circuits: Vec::new(),
            hosts: Vec::new(),
            devices: Vec::new(),
            polling_hmis: Vec::new(),
            router_pair: None,
            control_loops: Vec::new(),
            master_link_address: choose_random(rng, &[1, 2, 3, 60_000]),
            network_octet: rng.random_range(1..200),
            first_host_number: rng.random_range(0..100),
        };
        for _ in MASTER..=ROUTER {
            site.add_host(rng);
        }
        let min_bus_count = usize::from(layout.iec104_station_count == 0);
        let bus_count = (layout.meter_count + layout.outstation_count).div_ceil(DEVICES_PER_BUS).max(min_bus_count);
        for bus_index in 0..bus_count {
            let divide_evenly = |total: usize| total / bus_count + usize::from(bus_index < total % bus_count);
            let meter_count = divide_evenly(layout.meter_count);
            let outstation_count = divide_evenly(layout.outstation_count);
            let bus_layout = SiteLayout { meter_count, outstation_count, ..layout };
            let feeder_count = meter_count.saturating_sub(1).max(2 * outstation_count).max(MIN_FEEDERS_PER_BUS);
            let bus = site.add_bus(rng, feeder_count);
            site.add_meters(rng, &bus, bus_layout);
            site.add_outstations(rng, &bus, bus_layout);
        }
        site.add_stations(rng, layout);
        if layout.quirk_meters {
            site.add_quirk_meters(rng);
        }
        if layout.seasons {
            site.add_seasons();
        }
        if layout.automation {
            site.add_automation();
        }
        site
    }

    pub fn master_address(&self) -> Ipv4Addr {
        self.hosts[MASTER].address
    }

    pub fn standby_address(&self) -> Ipv4Addr {
        self.hosts[STANDBY].address
    }

    /// Returns an address in the site's network that none of its hosts has. It repeats after 1,250 values of `index`.
    pub(crate) fn get_unused_address(&self, index: usize) -> Ipv4Addr {
        Ipv4Addr::new(10, self.network_octet, (250 + index / 250 % 5) as u8, (1 + index % 250) as u8)
    }

    /// Returns the index of the new host.
    fn add_host(&mut self, rng: &mut Pcg64Mcg) -> usize {
        let number = self.first_host_number + 2 * self.hosts.len() + rng.random_range(0..2);
        let address = Ipv4Addr::new(10, self.network_octet, (number / 250) as u8, (1 + number % 250) as u8);
        self.hosts.push(Host::new(address, rng));
        self.hosts.len() - 1
    }

    fn add_bus(&mut self, rng: &mut Pcg64Mcg, feeder_count: usize) -> Bus {
        let bus_index = self.buses.len();
        let incomer = self.circuits.len();
        let mut generate_circuit = |name: String| Circuit {
            name,
            bus: bus_index,
            mean_kilowatts: rng.random_range(500.0..1800.0),
            power_factor: rng.random_range(0.88..0.97),
            daily_curve: DailyCurve::new(rng.random()),
            mix: None,
            controllers: Vec::new(),
        };
        self.circuits.push(generate_circuit(format!("Incomer {}", bus_index + 1)));
        let earlier_feeder_count = incomer - bus_index;
        for number in 1..=feeder_count {
            self.circuits.push(generate_circuit(format!("Feeder {}", earlier_feeder_count + number)));
        }
        let feeders = incomer + 1..self.circuits.len();
        self.circuits[incomer].mean_kilowatts =
            self.circuits[feeders.clone()].iter().map(|feeder| feeder.mean_kilowatts).sum();
        self.buses.push(Bus { kilovolts: choose_random(rng, &[11.0, 13.8, 20.0, 22.0]), incomer, feeders });
        self.buses[bus_index].clone()
    }

    fn add_device(&mut self, device: SimulatedDevice) {
        for &circuit in &device.circuits {
            self.circuits[circuit].controllers.push(self.devices.len());
        }
        self.devices.push(device);
    }
}
