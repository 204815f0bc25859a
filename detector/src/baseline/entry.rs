//! The entries of a baseline. Each is one line of its text form.

use std::net::IpAddr;

use parsers::app_layer::dnp3::codes::function::CONFIRM;
use parsers::{Duration, FlowRecord, Layer2Protocol, Mac, Operation, PointType, Protocol, Transport};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString};

use super::ClockRegister;
use super::interval::{AddressInterval, ValueInterval};
use super::timeouts::{get_device_timeout, get_tap_timeout, seconds_to_duration};
use crate::asset::device::Device;

/// The fields hold the numbers of the text form. Each `silence` is the longest expected gap in seconds, and each
/// `peak` is the highest count in a 10-second window.
#[derive(Clone, Debug, PartialEq)]
pub enum BaselineEntry {
    /// Training observed `seconds` of traffic. `silence` applies to the tap as a whole.
    Learning { seconds: u64, silence: u64 },
    /// `ip` is a known host, which may send from `mac`.
    Host { ip: IpAddr, mac: Option<Mac> },
    /// `ip` has all the permissions of `primary`.
    Standby { ip: IpAddr, primary: IpAddr },
    /// The client may open flows to this service.
    Service(Service),
    /// `peak` counts the connections to one port of `ip`.
    Server { ip: IpAddr, peak: u32 },
    /// `peak` counts responses. `silence` is set only for a device that was online throughout training.
    Device { device: Device, peak: u32, silence: Option<u64> },
    /// `master` is a master of `device`. `address` is its link address, and `peak` counts its requests.
    Link { master: IpAddr, device: Device, address: Option<u16>, peak: u32 },
    /// `master` may send this request. `None` allows all `addresses`, or all `values`. `request_count` is zero for
    /// an entry that an operator added, whose `values` are then exact limits.
    Allow {
        master: IpAddr,
        device: Device,
        action: RequestAction,
        addresses: Option<AddressInterval>,
        values: Option<ValueInterval>,
        request_count: u64,
    },
    /// The maximum numbers of distinct points, and of operations of one point, by `master` in five minutes.
    Controls { master: IpAddr, point_count: u32, repeat_count: u32 },
    /// The time that `master` sets is `offset` seconds ahead of the sensor's.
    Clock { master: IpAddr, offset: i64 },
    /// A `quirk` line.
    ProtocolException { ip: IpAddr, exception: ProtocolException },
    /// A `habit` line: an operator has accepted a model's finding. `detector` defines the syntax of `pattern`.
    ModelException { ip: IpAddr, detector: String, pattern: String },
    /// A `service` line with a range of servers or ports.
    ServiceRange(ServiceRange),
    /// `peak` counts the messages between `master` and `device`, whether or not a `link` line exists for them.
    Rate { master: IpAddr, device: Device, peak: u32 },
    /// The values that `master` writes to `register` are compared with the time, not with their learned range.
    ClockRegister { master: IpAddr, device: Device, register: ClockRegister },
    /// Training recorded the layer-2 senders, so one without a `layer2` line is new. Earlier releases did not.
    Layer2Learned,
    /// `mac` may send frames of `protocol`.
    Layer2Sender { mac: Mac, protocol: Layer2Protocol },
}

impl BaselineEntry {
    /// Returns the `host` entry for an address pair from the wire, where `mac` may be [`Mac::UNKNOWN`].
    pub(crate) fn from_host(ip: IpAddr, mac: Mac) -> BaselineEntry {
        BaselineEntry::Host { ip, mac: (mac != Mac::UNKNOWN).then_some(mac) }
    }

    /// Returns the line with its counts and durations cleared, or `None` if the entry holds only statistics.
    pub(super) fn format_without_statistics(&self) -> Option<String> {
        let mut entry = self.clone();
        match &mut entry {
            Self::Server { .. } | Self::Controls { .. } | Self::Clock { .. } => return None,
            Self::Learning { .. } => entry = Self::Learning { seconds: 0, silence: 0 },
            Self::Device { peak, silence, .. } => {
                *peak = 0;
                *silence = None;
            }
            Self::Link { peak, .. } | Self::Rate { peak, .. } => *peak = 0,
            Self::Allow { request_count, .. } => *request_count = 0,
            Self::ClockRegister { register, .. } => register.month = None,
            _ => {}
        }
        Some(entry.to_string())
    }

    /// Returns true for the `device` line of a real device, and false for that of a global unit.
    pub fn is_device(&self) -> bool {
        matches!(self, Self::Device { device, .. } if !device.is_global_unit())
    }

    /// Returns the length of silence after which this entry's device, or the tap, is reported.
    pub(crate) fn get_silence_timeout(&self) -> Option<Duration> {
        match *self {
            Self::Learning { silence, .. } => Some(get_tap_timeout(seconds_to_duration(silence))),
            Self::Device { silence, .. } => silence.map(seconds_to_duration).map(get_device_timeout),
            _ => None,
        }
    }

    /// Returns the host whose traffic the entry describes, or `None` if it describes the whole site or has no IP address.
    pub fn get_source_ip(&self) -> Option<IpAddr> {
        match self {
            Self::Learning { .. } | Self::Layer2Learned | Self::Layer2Sender { .. } => None,
            Self::Host { ip, .. }
            | Self::Standby { ip, .. }
            | Self::Server { ip, .. }
            | Self::ProtocolException { ip, .. }
            | Self::ModelException { ip, .. } => Some(*ip),
            Self::Service(service) | Self::ServiceRange(ServiceRange { first: service, .. }) => Some(service.client),
            Self::Device { device, .. } => Some(device.ip),
            Self::Link { master, .. }
            | Self::Allow { master, .. }
            | Self::Rate { master, .. }
            | Self::Controls { master, .. }
            | Self::ClockRegister { master, .. }
            | Self::Clock { master, .. } => Some(*master),
        }
    }

    /// Returns true if `host` is the source, the target or the primary of the entry.
    pub fn involves_host(&self, host: IpAddr) -> bool {
        let is_target = match self {
            Self::Standby { primary, .. } => *primary == host,
            Self::Service(service) => service.server == host,
            Self::ServiceRange(range) => (range.first.server..=range.last_server).contains(&host),
            Self::Link { device, .. }
            | Self::Allow { device, .. }
            | Self::Rate { device, .. }
            | Self::ClockRegister { device, .. } => device.ip == host,
            _ => false,
        };
        is_target || self.get_source_ip() == Some(host)
    }
}

/// One client's use of one port of one server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Service {
    pub client: IpAddr,
    pub server: IpAddr,
    pub transport: Transport,
    /// [`Service::ANY_DYNAMIC_PORT`] for a dynamic port, and for a transport without ports.
    pub port: u16,
}

impl Service {
    /// Operating systems assign the ports from this one up at random.
    pub const FIRST_DYNAMIC_PORT: u16 = 32768;
    /// Matches every port from [`Service::FIRST_DYNAMIC_PORT`] up. The text form has it as `port=0`.
    pub const ANY_DYNAMIC_PORT: u16 = 0;

    pub fn from_flow(flow: &FlowRecord) -> Service {
        let FlowRecord { client, server, transport, .. } = *flow;
        let port = if server.port < Self::FIRST_DYNAMIC_PORT { server.port } else { Self::ANY_DYNAMIC_PORT };
        Service { client: client.ip, server: server.ip, transport, port }
    }
}

/// One client's use of the servers `first.server..=last_server` on the ports `first.port..=last_port`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServiceRange {
    pub first: Service,
    pub last_server: IpAddr,
    pub last_port: u16,
}

impl ServiceRange {
    pub fn contains(&self, other: &ServiceRange) -> bool {
        self.first.client == other.first.client
            && self.first.transport == other.first.transport
            && self.first.server <= other.first.server
            && other.last_server <= self.last_server
            && self.first.port <= other.first.port
            && other.last_port <= self.last_port
    }
}

impl From<Service> for ServiceRange {
    fn from(first: Service) -> ServiceRange {
        ServiceRange { first, last_server: first.server, last_port: first.port }
    }
}

/// A range of one service becomes a [`BaselineEntry::Service`].
impl From<ServiceRange> for BaselineEntry {
    fn from(range: ServiceRange) -> BaselineEntry {
        if range == range.first.into() { Self::Service(range.first) } else { Self::ServiceRange(range) }
    }
}

/// What a request does, without its addresses and values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestAction {
    /// The function code. `None` for a link-layer frame.
    pub function: Option<u8>,
    /// The subfunction, or the group of an object that is not a point.
    pub object: Option<u16>,
    pub table: Option<PointType>,
    /// The request sets values in `table`.
    pub is_write: bool,
}

impl RequestAction {
    /// Returns true if the action sets values in a device of `protocol`, whether or not their addresses are decoded.
    pub fn sets_values(self, protocol: Protocol) -> bool {
        self.is_write || self.find_subfunction_operation(protocol).is_some_and(Operation::is_write)
    }

    /// Returns true if the action is the first step of select-before-operate.
    pub(crate) fn is_select(self, protocol: Protocol) -> bool {
        self.function.is_some_and(|function| protocol.is_select_function(function))
            || self.find_subfunction_operation(protocol) == Some(Operation::Select)
    }

    fn find_subfunction_operation(self, protocol: Protocol) -> Option<Operation> {
        Some(protocol.find_subfunction(self.function?, self.object?)?.operation)
    }

    /// Returns true if the action is a poll, a link-layer frame or a confirmation.
    pub(crate) fn only_reads(self, protocol: Protocol) -> bool {
        let is_confirmation = |function| protocol == Protocol::Dnp3 && function == CONFIRM;
        !self.sets_values(protocol)
            && !matches!(self.find_subfunction_operation(protocol), Some(Operation::Command(_)))
            && self.function.is_none_or(|function| protocol.is_read_function(function) || is_confirmation(function))
    }

    /// Packs the action into one integer, which is faster to compare. The result is hashed into alert ids.
    #[inline(always)]
    pub(crate) fn to_key(self) -> u64 {
        let encode_field = |field: Option<u16>| field.map_or(0, |value| u64::from(value) + 1);
        let function = encode_field(self.function.map(u16::from));
        let table = encode_field(self.table.map(|table| table as u16));
        function << 40 | encode_field(self.object) << 16 | table << 1 | u64::from(self.is_write)
    }
}

/// A deviation from the protocol rules that the baseline permits to one host: the `name` of a `quirk` line.
///
/// The order of the variants is stored, and is hashed into alert ids.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, EnumString, EnumIter,
)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum ProtocolException {
    WrongLength,
    Truncated,
    IllegalValues,
    UnknownObjects,
    WrongCount,
    WrongTransaction,
    Unrequested,
    #[strum(serialize = "junk")]
    UnframedBytes,
    BadCrc,
    BadTransport,
    #[strum(serialize = "foreign-protocol")]
    UnrecognizedProtocol,
    ConflictingRetransmissions,
    IrregularSequence,
    StaleEvents,
    OperatesWithoutSelect,
    #[strum(serialize = "refuses")]
    RejectsRequests,
    #[strum(serialize = "sweeps")]
    Scans,
    AuthenticationErrors,
    /// A requirement, unlike the others: every control to this device was authenticated in training, so one that is
    /// not is reported.
    Authenticates,
    /// The exact `values` of this master's `allow` lines are allowed even outside the point list's limits.
    ExceedsLimits,
    /// This device's masters may leave its unsolicited reporting disabled.
    UnsolicitedDisabled,
    /// This master may send switch commands to one address after another.
    WalksAddresses,
    /// A master may have several started connections to this IEC 104 station.
    ConcurrentConnections,
}
