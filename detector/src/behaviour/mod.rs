//! The catalogue of detectable behaviours, each with its kind, default severity, description and recommended action.

mod classification;

pub use classification::{AlertKind, Severity};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

pub struct BehaviourMetadata {
    pub kind: AlertKind,
    /// The default, which a finding can override.
    pub severity: Severity,
    pub detector: &'static str,
    /// ATT&CK ids, separated by spaces.
    techniques: &'static str,
    pub description: &'static str,
    pub recommended_action: &'static str,
}

/// ATT&CK renamed these ids, and SIEM content still matches the old ones, so alerts carry both.
const RENAMED_TECHNIQUES: [(&str, &str); 5] = [
    ("T1692.001", "T0855"),
    ("T1692.002", "T0856"),
    ("T1691.001", "T0803"),
    ("T1691.002", "T0804"),
    ("T1693.001", "T0857"),
];

impl BehaviourMetadata {
    /// Iterates over the MITRE ATT&CK for ICS ids. A renamed id is followed by its former id.
    pub fn techniques(&self) -> impl Iterator<Item = &'static str> {
        let get_former_id = |id| RENAMED_TECHNIQUES.iter().find(|(new, _)| *new == id).map(|(_, old)| *old);
        self.techniques.split_whitespace().flat_map(move |id| [Some(id), get_former_id(id)]).flatten()
    }
}

impl Behaviour {
    pub fn all() -> impl Iterator<Item = Behaviour> {
        <Behaviour as strum::IntoEnumIterator>::iter()
    }

    /// Returns true for a request that changes a device. Each occurrence is a separate event.
    pub fn is_command(self) -> bool {
        use AlertKind::{DisableUnsolicited, InitializeData, Restart, StopApplication, UnauthorizedWrite};
        let kind = self.metadata().kind;
        (matches!(kind, UnauthorizedWrite | Restart | StopApplication | InitializeData | DisableUnsolicited)
            && self != Behaviour::DeviceRestarted)
            || self == Behaviour::PolicyWrite
    }

    /// Returns true for a command, a replay, an injection or an ARP spoof, and false for an ongoing condition.
    pub fn is_discrete_event(self) -> bool {
        self.is_command()
            || matches!(self.metadata().kind, AlertKind::Replay | AlertKind::Injection | AlertKind::ArpSpoofing)
    }
}

/// Defines [`Behaviour`] and its metadata. `= "spelling"` pins a documented name that differs from the variant's.
/// The order of the variants is stored, so new ones go at the end.
macro_rules! catalogue {
    ($(
        $name:ident $(= $spelling:literal)?: $kind:ident, $severity:ident, $detector:literal, $techniques:literal,
        $description:literal, $action:literal;
    )*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, Display, EnumString, EnumIter, IntoStaticStr)]
        #[serde(rename_all = "kebab-case")]
        #[strum(serialize_all = "kebab-case")]
        pub enum Behaviour {
            $(#[doc = $description] $(#[serde(rename = $spelling)] #[strum(serialize = $spelling)])? $name),*
        }

        impl Behaviour {
            pub const fn metadata(self) -> &'static BehaviourMetadata {
                match self {
                    $(Behaviour::$name => &BehaviourMetadata {
                        kind: AlertKind::$kind,
                        severity: Severity::$severity,
                        detector: $detector,
                        techniques: $techniques,
                        description: $description,
                        recommended_action: $action,
                    }),*
                }
            }
        }
    };
}

catalogue! {
    NewHost: NewHost, Low, "baseline", "T0864",
        "An address that the baseline lacks sends traffic. The severity is medium if it contacts an ICS host.",
        "Find the switch port of its MAC address, and ask who connected it.";
    NewService: NewService, Medium, "baseline", "T0886 T0869",
        "Two hosts have a flow that the baseline lacks. The severity is medium if one is an ICS host.",
        "Ask whether maintenance explains it, and find the program that opened it.";
    UnauthorizedRead = "foreign-read": UnauthorizedRead, Medium, "baseline", "T0801 T0861",
        "A read from a source, with a function or of an address outside the baseline.",
        "Ask whether the polling was reconfigured. If not, suspect reconnaissance of the process.";
    IdentityRead: UnauthorizedRead, Medium, "baseline", "T0888",
        "A source requests a device's vendor, model or firmware version, or probes its link.",
        "Ask whether an inventory scan was planned.";
    UnauthorizedWrite = "foreign-write": UnauthorizedWrite, High, "baseline", "T1692.001 T0831 T0836",
        "A write or control from a source, with a function or to an address outside the baseline.",
        "Check the point's state in the field, and match the command to a switching order.";
    WrittenValue: UnauthorizedWrite, High, "baseline", "T0836",
        "A written value lies outside the point's limits or far outside what was written in learning.",
        "Compare the setpoint with the operating order, and restore it.";
    MassControl: UnauthorizedWrite, Critical, "baseline", "T0831 T0806",
        "One source operates far more points, or one point far more often, than in learning.",
        "Call the control room at once. If nobody is switching, take the master off the network.";
    OperateWithoutSelect: UnauthorizedWrite, High, "protocol", "T1692.001",
        "An operate, or an IEC 104 execute that needs one, lacks a recent, unused select of the same control.",
        "Check the point's state, and whether the master's log has the command.";
    SettingsChange: UnauthorizedWrite, High, "baseline", "T0838",
        "Deadbands, event classes or counters are changed, which can hide later events.",
        "Compare the device's settings with the approved ones.";
    TimeWrite: UnauthorizedWrite, Medium, "baseline", "T1692.001 T0836",
        "A device's clock is set by a source that never did so in learning, or to a wrong time.",
        "Check the device's clock: its event records depend on it.";
    FileTransfer: UnauthorizedWrite, Critical, "baseline", "T0843 T0809 T1693.001",
        "A file, program or configuration is written, deleted or activated.",
        "Match it to a work order, and verify the device's firmware and configuration.";
    Broadcast: UnauthorizedWrite, High, "baseline", "T1692.001",
        "A command is broadcast to every device.",
        "Check the state of all devices on that channel.";
    AuthenticationFailure: UnauthorizedWrite, Medium, "protocol", "T1692.001",
        "Secure authentication fails, or a control that used to be authenticated is not.",
        "Check whether keys were changed. If not, someone without them is sending commands.";
    HostScan = "host-sweep": PortScan, Medium, "protocol", "T0846",
        "One source probes many hosts or ports.",
        "Ask whether a scan was planned. If not, isolate the source.";
    UnitScan = "unit-sweep": UnitScan, Medium, "protocol", "T0846",
        "One source probes many unit ids, link addresses or common addresses, quickly or over hours.",
        "Ask whether a scan was planned. If not, isolate the source.";
    FunctionScan = "function-sweep": FunctionScan, Medium, "protocol", "T0888",
        "One source probes many function codes.",
        "Isolate the source, and check the device: some of those functions change it.";
    PointScan = "point-sweep": PointScan, Medium, "protocol", "T0861",
        "One source probes many addresses or object groups.",
        "Ask whether someone is commissioning the device. If not, isolate the source.";
    MessageFlood: Flood, High, "baseline", "T0814 T0806",
        "Requests or responses arrive far above the learned peak rate.",
        "Check that the device still responds to its master, and block the source.";
    ConnectionFlood: Flood, High, "baseline", "T0814",
        "Connections are opened far above the learned peak rate. Their sources may be spoofed.",
        "Check that the device still responds to its master, and trace the packets by MAC address.";
    Restart: Restart, High, "baseline", "T0816",
        "A device is commanded to restart, or to restart its communications.",
        "Match it to a work order, and check that the device restarted with its settings intact.";
    DeviceRestarted: Restart, Info, "protocol", "",
        "A device indicates a restart, and no restart command was observed.",
        "If it repeats, check the device's power supply.";
    StopApplication: StopApplication, Critical, "baseline", "T0881 T0858",
        "A device is commanded to stop its application or to enter listen-only mode.",
        "Check that the device still protects and reports.";
    InitializeData: InitializeData, High, "baseline", "T1692.001 T0836",
        "A device is commanded to reset its data or application to defaults.",
        "Compare the device's settings and counters with the approved ones.";
    DisableUnsolicited: DisableUnsolicited, High, "baseline", "T0878 T1691.002",
        "Unsolicited reporting or IEC 104 data transfer is stopped by an unauthorized source, or stays stopped.",
        "Enable it again and run an integrity poll: events may be buffered.";
    ReplayedMessage: Replay, High, "protocol", "T1692.001 T1692.002",
        "Earlier messages are repeated, out of sequence or with stale event times.",
        "Distrust the device's values, and look for a man-in-the-middle host between it and its master.";
    InjectedSegment: Injection, High, "protocol", "T1692.001 T1692.002",
        "A conflicting TCP retransmission: two different payloads have the same sequence number.",
        "Look for a host that can observe the connection, and check what the messages did.";
    InjectedMessage: Injection, Medium, "protocol", "T1692.001 T1692.002",
        "A session has responses that match no request, or messages that break its sequence numbers.",
        "Compare with the master's own log, and check what the messages did.";
    MacChange = "changed-machine": Masquerade, High, "baseline", "T0848 T0830",
        "A known address sends from another MAC address.",
        "Ask whether the host or a router was replaced. If not, find the switch port of the new MAC address.";
    LinkAddressSpoofing = "borrowed-identity": Masquerade, High, "baseline", "T0848",
        "A known DNP3 link address is used from another IP address.",
        "Ask whether a standby took over, and declare it if so. If not, isolate the source.";
    ForgedArp: ArpSpoofing, High, "protocol", "T0830",
        "ARP binds an IP address to a MAC address other than the expected one.",
        "Find the switch port of that MAC address. Traffic through it may be read, changed or dropped.";
    DeviceSilent: DeviceSilent, Medium, "baseline", "T1691.002 T0829",
        "A device has stopped responding, or is no longer polled, while the tap delivers other traffic.",
        "Check its link and power. The control room's values for it are stale.";
    TapSilent: CaptureOutage, High, "sensor", "",
        "The tap delivers no traffic, or its link is down.",
        "Check the mirror port and the cable.";
    PacketsDropped: CaptureOutage, Medium, "sensor", "",
        "The sensor dropped packets before it could decode them.",
        "Mirror less traffic, or give the sensor more processor time.";
    SensorFault = "sensor-trouble": CaptureOutage, Low, "sensor", "",
        "The sensor's clock stepped, its disk is full, it could not decode some traffic, or it reached a limit.",
        "The summary names the cause. Detection continues.";
    Malformed: Malformed, Medium, "protocol", "T0814 T0866",
        "Traffic violates its protocol in a way that this sender did not in learning.",
        "Accept it if a new device or firmware deviates from the standard. If nothing changed, suspect an exploit.";
    UnrecognizedProtocol = "foreign-protocol": Malformed, Medium, "protocol", "T0885",
        "A flow on an ICS port carries another protocol.",
        "Find the program at each end: the port may be used to bypass a firewall.";
    TrafficShift: TrafficAnomaly, Medium, "mensa-traffic", "T0801 T0814",
        "A device's traffic has shifted in mix, order, size or timing.",
        "Read the features that deviated, and ask whether the master's schedule or the link changed.";
    RejectedRequests = "refusals": TrafficAnomaly, Low, "baseline", "T0888",
        "A device keeps rejecting requests that it used to accept.",
        "Check the device's health and configuration.";
    ValueFrozen: ValueAnomaly, Medium, "process", "T0832 T1692.002",
        "A live measurement has stopped changing.",
        "Read the instrument locally.";
    ValueReplayed: ValueAnomaly, High, "process", "T0832 T1692.002",
        "A measurement repeats an earlier sequence of its values.",
        "Read the instrument locally, and look for a man-in-the-middle host between it and its master.";
    ValueInconsistent: ValueAnomaly, Medium, "process", "T0832 T1692.002",
        "A measurement is inconsistent with its own history or with correlated measurements.",
        "Read the instrument locally, and compare it with related measurements.";
    ValueOutOfLimits: ValueAnomaly, Medium, "process", "T0832",
        "A measurement is outside its limits, or is not a number.",
        "Check the process first, then the instrument.";
    UncommandedChange: StateChange, Info, "process", "",
        "A breaker or other controlled state changed without an observed command. A protection trip looks the same.",
        "Match it to the relay's event record.";
    FlowAnomaly = "unusual-flow": HostAnomaly, Medium, "flow-embedding", "T0869 T0886",
        "A host's flows are unlike any that it had in learning.",
        "Ask whether its software changed. If not, treat it as compromised.";
    TlsAnomaly = "unusual-tls": HostAnomaly, Medium, "tls-autoencoder", "T0869",
        "A host's TLS connections look like another program's.",
        "Ask whether its software changed. If not, treat it as compromised.";
    Test: Test, Medium, "sensor", "",
        "A user requested a test alert.",
        "Nothing: alert delivery works.";
    UnverifiedWrite: UnauthorizedWrite, Low, "protocol", "",
        "A write or control was observed while there is no baseline to check it against.",
        "Match it to a switching order. A sensor that is learning will allow it from then on.";
    LearningReview: LearningReview, Low, "baseline", "",
        "Learning is over. The alert lists the sources that may write, or what was withheld from one source.",
        "Check that each source that may write is yours. Accept what was withheld only if it was legitimate.";
    ConcurrentWrite: UnauthorizedWrite, High, "mensa-commands", "T1692.001 T0831",
        "A master writes on an additional connection, while it keeps using the one that it always had.",
        "Look for the command in the master's own log, and find the program that opened the connection.";
    ConcurrentRead: UnauthorizedRead, Medium, "mensa-commands", "T0801 T0861",
        "A master reads on an additional connection, while it keeps using the one that it always had.",
        "Find the program on the master that opened the connection.";
    SecondTransactionSeries: Injection, Medium, "mensa-commands", "T1692.001",
        "A Modbus request has a transaction id outside the series that its connection then continues.",
        "Look for the request in the master's own log, and for a proxy or injected code on the master.";
    SetpointOscillation: UnauthorizedWrite, High, "mensa-commands", "T0836 T0831",
        "A setpoint changes direction far more often than in learning.",
        "Ask whether someone is tuning it. If not, put the loop under local control.";
    SetpointRatchet: UnauthorizedWrite, High, "mensa-commands", "T0836 T0831",
        "A setpoint is moved out of its learned range in a series of steps.",
        "Compare the setpoint with the operating order, and restore it.";
    CommandAgainstState: UnauthorizedWrite, High, "mensa-commands", "T0831 T1692.001",
        "A device is switched against the process state that its commands always followed in learning.",
        "Check the process, and ask whether an operator overrode the automatic control.";
    MissingEffect: ValueAnomaly, Medium, "mensa-commands", "T1691.001 T1692.002",
        "A device accepts a command, and the status that always followed it in learning does not follow.",
        "Check the switch in the field: it has failed, or the command or its status is being intercepted.";
    ValueForced: ValueAnomaly, Medium, "process", "T0832",
        "A point that was never forced in learning is flagged as forced: the master receives a substitute for its value.",
        "Ask who forced it and why. Read the instrument locally.";
    StackChange: Masquerade, High, "host-identity", "T0848 T0830",
        "A master or a device has another TCP/IP fingerprint in its ICS traffic.",
        "Ask whether the host was replaced or updated. If not, another machine or program uses its address.";
    IdentityChange: HostAnomaly, Medium, "host-identity", "T0848 T0864",
        "A host's TCP/IP stack, DHCP client or names have changed, or new activity has replaced its usual flows.",
        "Ask whether the host was replaced or updated. If not, find the switch port that has its address.";
    PasswordGuessing: HostAnomaly, Medium, "login-rate", "T0812 T0859 T0886",
        "A client opens far more short connections to a remote login service than in learning.",
        "Read the server's authentication log, and check whether a login succeeded.";
    PolicyContact: PolicyViolation, High, "policy", "",
        "A connection, a packet, a read or a select matches a rule of the site's policy.",
        "Ask the owner of the source whether the access was approved. If it was, correct the rule.";
    PolicyWrite: PolicyViolation, High, "policy", "T1692.001",
        "A write, control or command matches a rule or a watchlist of the site's policy.",
        "Check the point's state in the field, and match the command to a switching order.";
    WatchlistMatch: PolicyViolation, High, "policy", "",
        "An address on a watchlist of the site's policy sends or receives traffic.",
        "Look up why the address is listed, and examine the host at the other end.";
    SensorOffline: CaptureOutage, High, "hub", "",
        "A sensor has stopped, or has lost its connection to the broker.",
        "Check the sensor's service, its power and its network. Its alerts are delivered when it returns.";
    SensorSilent: CaptureOutage, High, "hub", "",
        "A sensor has missed three heartbeats, although the broker has not reported it offline.",
        "Check the sensor's service and its network, and that the broker still accepts its status.";
    DuplicateSensor: CaptureOutage, High, "hub", "",
        "Two sensors publish under one name. They disconnect each other, and their alerts are mixed.",
        "Give each its own `sensor` name and login. If only one is yours, revoke its credentials.";
    HubOutage: CaptureOutage, High, "hub", "",
        "The hub cannot reach the broker or cannot write its store, so it receives no alerts.",
        "The summary names the cause. The sensors and the broker keep the alerts meanwhile.";
    NewLayer2Sender: NewHost, Medium, "baseline", "T0848 T1692.002",
        "A MAC address sends a layer-2 protocol, such as GOOSE, that the baseline lacks for it.",
        "Ask whether a relay was commissioned or replaced. If not, find the switch port of the MAC address.";
    MasterTakeover: Masquerade, High, "protocol", "T0848 T0813 T0815",
        "A host that is not a master starts IEC 104 data transfer, and the station stops serving its master.",
        "Ask whether a standby took over, and declare it if so. If not, isolate the source and use local control.";
    CommandWalk: UnauthorizedWrite, Critical, "protocol", "T0806 T1692.001 T0831",
        "One source sends IEC 104 switch commands to one address after another, as Industroyer did.",
        "Call the control room at once, isolate the source, and check each switch of that station in the field.";
    RejectedCommand: Masquerade, High, "hub", "",
        "A sensor rejected a forged, replayed or misaddressed command on its hub topic. Nothing was changed.",
        "Find out in the broker's log who published it, and check who may write to the sensor's topics.";
}
