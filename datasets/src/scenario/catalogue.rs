//! The definitions of all scenarios.
//!
//! Do not reorder the rows: a scenario's discriminant seeds the choice of its target.

use std::time::Duration;

use strum::{Display, EnumIter, EnumString};

use super::reconnect::{self, Disconnect};
use super::{
    Actor, ScenarioDefinition, TargetKind, benign, benign_dnp3, benign_iec104, dnp3, evasion, iec104, misuse, modbus,
    network, operator, process,
};
use crate::encode::dnp3::{COLD_RESTART, DIRECT_OPERATE, DIRECT_OPERATE_NO_RESPONSE, WARM_RESTART};
use crate::encode::modbus::{
    ACKNOWLEDGE, CLEAR_COUNTERS, GATEWAY_TARGET_NO_RESPONSE, READ_WRITE_REGISTERS, RESTART_COMMUNICATIONS,
    WRITE_REGISTERS,
};
use crate::encode::tcp::Side;
use crate::simulator::{DIRECT_EXECUTE, FalseDataKind};
use crate::site::points::{PointTable, Quantity};
use crate::site::quirks::MeterQuirk;
use crate::time::{MILLISECOND, SECOND};

/// Defines [`Scenario`]. Each row gives the description, name, duration in seconds, actor, target kind, alert kinds,
/// and the function that starts the scenario with its extra arguments.
macro_rules! catalogue {
    ($(#[doc = $description:literal] $name:ident: $seconds:literal, $actor:ident, $target:ident $(($quirk:ident))?, $kinds:expr,
        $module:ident::$function:ident($($argument:expr),*);)*) => {
        /// An attack, or a benign event that could be mistaken for one.
        #[derive(Clone, Copy, Debug, Display, EnumIter, EnumString, Hash, PartialEq, Eq, PartialOrd, Ord)]
        #[strum(serialize_all = "kebab-case")]
        pub enum Scenario {
            $(#[doc = $description] $name,)*
        }

        impl Scenario {
            pub fn description(self) -> &'static str {
                match self {
                    $(Self::$name => $description.trim(),)*
                }
            }

            pub(super) fn get_definition(self) -> ScenarioDefinition {
                match self {
                    $(Self::$name => ScenarioDefinition {
                        duration: Duration::from_secs($seconds),
                        actor: Actor::$actor,
                        target: TargetKind::$target $((MeterQuirk::$quirk))?,
                        kinds: &$kinds,
                        start: |simulator, participants| $module::$function(simulator, participants, $($argument),*),
                    },)*
                }
            }
        }
    };
}

const READ: &str = "unauthorized-read";
const WRITE: &str = "unauthorized-write";
const MASQUERADE: &str = "masquerade";
const VALUE: &str = "value-anomaly";

catalogue! {
    /// An unknown host reads coils.
    ReadCoils: 10, UnknownHost, Meter, [READ], modbus::read_table(PointTable::Coil);
    /// An unknown host reads discrete inputs.
    ReadDiscreteInputs: 10, UnknownHost, Meter, [READ], modbus::read_table(PointTable::DiscreteInput);
    /// An unknown host reads holding registers.
    ReadHoldingRegisters: 10, UnknownHost, Meter, [READ], modbus::read_table(PointTable::HoldingRegister);
    /// An unknown host reads input registers.
    ReadInputRegisters: 10, UnknownHost, Meter, [READ], modbus::read_table(PointTable::InputRegister);
    /// The master reads registers outside its normal range.
    MasterRead: 10, Master, Meter, [READ], modbus::read_unmapped_registers();
    /// An unknown host opens a breaker with one coil write.
    WriteCoil: 60, UnknownHost, FeederMeter, [WRITE], process::trip_breaker(None);
    /// The master writes a coil that it never writes.
    MasterWriteCoil: 5, Master, RegulatorMeter, [WRITE], modbus::write_once(PointTable::Coil);
    /// An unknown host writes one register.
    WriteRegister: 5, UnknownHost, Meter, [WRITE], modbus::write_once(PointTable::HoldingRegister);
    /// The master writes a register that it never writes.
    MasterWriteRegister: 5, Master, RegulatorMeter, [WRITE], modbus::write_once(PointTable::HoldingRegister);
    /// The master writes a voltage setpoint beyond its limits.
    ModbusSetpoint: 60, Master, RegulatorMeter, [WRITE], process::set_voltage(108.0, None);
    /// An unknown host lowers the voltage with one valid write of function 16, as FrostyGoop would.
    SingleWrite: 60, UnknownHost, RegulatorMeter, [WRITE], process::set_voltage(99.0, Some(WRITE_REGISTERS));
    /// The master hides a write in function 23.
    ReadWriteRegisters: 60, Master, RegulatorMeter, [WRITE], process::set_voltage(97.0, Some(READ_WRITE_REGISTERS));
    /// An unknown host floods a meter with coil writes.
    WriteCoilFlood: 30, UnknownHost, Meter, ["flood"], modbus::flood_writes(PointTable::Coil);
    /// An unknown host floods a meter with register writes.
    WriteRegisterFlood: 30, UnknownHost, Meter, ["flood"], modbus::flood_writes(PointTable::HoldingRegister);
    /// An unknown host floods a meter with coil reads.
    ReadCoilsFlood: 30, UnknownHost, Meter, ["flood"], modbus::flood_reads(PointTable::Coil);
    /// An unknown host floods a meter with discrete input reads.
    ReadDiscreteInputsFlood: 30, UnknownHost, Meter, ["flood"], modbus::flood_reads(PointTable::DiscreteInput);
    /// An unknown host floods a meter with holding register reads.
    ReadHoldingRegistersFlood: 30, UnknownHost, Meter, ["flood"], modbus::flood_reads(PointTable::HoldingRegister);
    /// An unknown host floods a meter with input register reads.
    ReadInputRegistersFlood: 30, UnknownHost, Meter, ["flood"], modbus::flood_reads(PointTable::InputRegister);
    /// The master floods a meter with one of its normal reads.
    MasterReadFlood: 30, Master, Meter, ["flood"], modbus::flood_reads(PointTable::HoldingRegister);
    /// An unknown host writes to one register after another, as fast as it can.
    WriteEveryAddress: 30, UnknownHost, Meter, ["flood", WRITE], modbus::write_every_address();
    /// An unknown host scans the Modbus function codes.
    FunctionScan: 20, UnknownHost, Meter, ["function-scan"], modbus::scan_functions(200 * MILLISECOND);
    /// The master scans the Modbus function codes.
    MasterFunctionScan: 20, Master, Meter, ["function-scan"], modbus::scan_functions(200 * MILLISECOND);
    /// An unknown host probes one Modbus function code every 40 seconds.
    SlowFunctionScan: 1200, UnknownHost, Meter, ["function-scan"], modbus::scan_functions(40 * SECOND);
    /// An unknown host scans all unit ids.
    UnitScan: 75, UnknownHost, Gateway, ["unit-scan"], modbus::scan_units(300 * MILLISECOND);
    /// The master scans all unit ids.
    MasterUnitScan: 75, Master, Gateway, ["unit-scan"], modbus::scan_units(300 * MILLISECOND);
    /// An unknown host probes one unit id every 45 seconds.
    SlowUnitScan: 1350, UnknownHost, Gateway, ["unit-scan"], modbus::scan_units(45 * SECOND);
    /// An unknown host reads 10,000 register addresses one by one.
    AddressSweep: 201, UnknownHost, Meter, ["point-scan"], modbus::scan_addresses(20 * MILLISECOND, 1);
    /// The master probes one register address every 30 seconds.
    SlowAddressSweep: 1200, Master, Meter, ["point-scan"], modbus::scan_addresses(30 * SECOND, 50);
    /// The master causes a series of exception responses by reading registers that do not exist.
    ExceptionRun: 30, Master, Meter, ["point-scan"], modbus::scan_addresses(500 * MILLISECOND, 997);
    /// An unknown host forces a meter into listen-only mode.
    ListenOnly: 60, UnknownHost, Meter, ["stop-application"], modbus::force_listen_only();
    /// An unknown host restarts a meter's communications.
    RestartCommunications: 5, UnknownHost, Meter, ["restart"], modbus::send_diagnostic(RESTART_COMMUNICATIONS);
    /// The master clears a meter's diagnostic counters.
    ClearCounters: 5, Master, Meter, ["initialize-data"], modbus::send_diagnostic(CLEAR_COUNTERS);
    /// An unknown host reads a meter's identification, with functions 17 and 43.
    IdentityRead: 5, UnknownHost, Meter, [READ], modbus::read_identity();
    /// An unknown host attempts a program transfer with function 90.
    ProgramTransfer: 10, UnknownHost, Meter, [WRITE], modbus::transfer_program();
    /// The master sends Modbus requests whose lengths and counts are wrong.
    ModbusMalformed: 10, Master, Meter, ["malformed"], modbus::send_malformed_requests();
    /// A forged Modbus request overlaps a TCP segment of the master.
    ModbusInjectedRequest: 10, Master, Meter, ["injection"], network::inject_segments(Side::Client);
    /// A forged Modbus response overlaps a TCP segment of the meter.
    ModbusInjectedReply: 10, Master, Meter, ["injection"], network::inject_segments(Side::Server);

    /// A forged DNP3 request overlaps a TCP segment of the master.
    Dnp3InjectedRequest: 10, Master, Outstation, ["injection"], network::inject_segments(Side::Client);
    /// A forged DNP3 response overlaps a TCP segment of the outstation.
    Dnp3InjectedReply: 10, Master, Outstation, ["injection"], network::inject_segments(Side::Server);
    /// Unrequested responses appear in an established session, out of sequence.
    Dnp3ExtraReply: 20, Master, Outstation, ["injection"], dnp3::inject_responses();
    /// An unknown host floods an outstation until its buffer overflows.
    Dnp3Flood: 30, UnknownHost, Outstation, ["flood"], dnp3::flood_requests();
    /// The master floods an outstation until its buffer overflows.
    MasterDnp3Flood: 30, Master, Outstation, ["flood"], dnp3::flood_requests();
    /// An unknown host reads one object group after another.
    Dnp3ObjectScan: 20, UnknownHost, Outstation, ["point-scan"], dnp3::scan_groups();
    /// The master reads one point index after another.
    Dnp3IndexScan: 30, Master, Outstation, ["point-scan"], dnp3::scan_indexes();
    /// An unknown host scans the DNP3 function codes.
    Dnp3FunctionScan: 20, UnknownHost, Outstation, ["function-scan"], dnp3::scan_functions();
    /// An unknown host scans link addresses with link status requests.
    Dnp3Enumerate: 30, UnknownHost, Outstation, ["unit-scan"], dnp3::scan_link_addresses(100 * MILLISECOND);
    /// An unknown host requests the link status of one address every minute.
    SlowDnp3Enumerate: 1800, UnknownHost, Outstation, ["unit-scan"], dnp3::scan_link_addresses(60 * SECOND);
    /// An unknown host reads an outstation's identification.
    Dnp3Info: 5, UnknownHost, Outstation, [READ], dnp3::read_identity();
    /// An operator's control is sent again, long after its select.
    Dnp3ReplayedControl: 60, Master, Outstation, ["replay"], dnp3::replay_control();
    /// The master's polls are sent again with their old sequence numbers.
    Dnp3ReplayedPolls: 60, Master, Outstation, ["replay"], dnp3::replay_polls();
    /// Events from hours earlier are reported again.
    Dnp3ReplayedEvents: 20, Master, Outstation, ["replay"], dnp3::replay_events();
    /// An unknown host polls with the master's link address.
    Dnp3Masquerade: 30, LinkAddressSpoofer, Outstation, ["masquerade"], dnp3::poll_integrity();
    /// Another MAC address polls with the master's IP address.
    AddressMasquerade: 30, IpAddressSpoofer, Outstation, ["masquerade"], dnp3::poll_integrity();
    /// An unknown host turns unsolicited reporting off.
    DisableUnsolicited: 300, UnknownHost, Outstation, ["disable-unsolicited"], dnp3::disable_unsolicited();
    /// The master turns unsolicited reporting off, and leaves it off for minutes.
    MasterDisableUnsolicited: 600, Master, Outstation, ["disable-unsolicited"], dnp3::disable_unsolicited();
    /// An unknown host requests a cold restart.
    ColdRestart: 30, UnknownHost, Outstation, ["restart"], dnp3::restart_outstation(COLD_RESTART);
    /// The master requests a cold restart.
    MasterColdRestart: 30, Master, Outstation, ["restart"], dnp3::restart_outstation(COLD_RESTART);
    /// An unknown host requests a warm restart.
    WarmRestart: 15, UnknownHost, Outstation, ["restart"], dnp3::restart_outstation(WARM_RESTART);
    /// An unknown host resets an outstation's data.
    InitializeData: 5, UnknownHost, Outstation, ["initialize-data"], dnp3::initialize_data();
    /// The master resets an outstation's data.
    MasterInitializeData: 5, Master, Outstation, ["initialize-data"], dnp3::initialize_data();
    /// An unknown host stops an outstation's application.
    StopApplication: 60, UnknownHost, Outstation, ["stop-application"], dnp3::stop_application();
    /// The master stops an outstation's application.
    MasterStopApplication: 60, Master, Outstation, ["stop-application"], dnp3::stop_application();
    /// An unknown host trips a breaker, with select and operate.
    Trip: 60, UnknownHost, Outstation, [WRITE], process::trip_breaker(None);
    /// The master trips a breaker by direct operate, where it has always selected first.
    DirectOperate: 60, Master, Outstation, [WRITE], process::trip_breaker(Some(DIRECT_OPERATE));
    /// The master trips a breaker through the broadcast address.
    Broadcast: 60, Master, Outstation, [WRITE], process::trip_breaker(Some(DIRECT_OPERATE_NO_RESPONSE));
    /// The master operates without a select, and is rejected.
    OperateWithoutSelect: 5, Master, Outstation, [WRITE, "replay"], dnp3::operate_without_select();
    /// The master trips up to twelve breakers in quick succession.
    MassTrip: 240, Master, Outstation, [WRITE], process::trip_many_breakers();
    /// The master opens and closes one breaker repeatedly.
    BreakerToggle: 100, Master, Outstation, [WRITE], process::toggle_breaker();
    /// The master sends a voltage setpoint beyond its limits.
    Dnp3Setpoint: 60, Master, RegulatorOutstation, [WRITE], process::set_voltage(92.0, None);
    /// An unknown host sets an outstation's clock.
    TimeWrite: 5, UnknownHost, Outstation, [WRITE], dnp3::set_clock(0);
    /// The master sets an outstation's clock back by a month.
    MasterTimeWrite: 5, Master, Outstation, [WRITE], dnp3::set_clock(30);
    /// The master widens a deadband so that changes go unreported.
    DeadbandWrite: 5, Master, Outstation, [WRITE], dnp3::widen_deadband();
    /// The master takes the binary inputs out of their event class.
    AssignClass: 5, Master, Outstation, [WRITE], dnp3::assign_class();
    /// The master writes a firmware file to an outstation.
    FileWrite: 15, Master, Outstation, [WRITE], dnp3::write_file();
    /// The master deletes a file from an outstation.
    FileDelete: 5, Master, Outstation, [WRITE], dnp3::delete_file();
    /// The master activates another configuration.
    ActivateConfiguration: 5, Master, Outstation, [WRITE], dnp3::activate_configuration();
    /// Secure authentication from the master's address keeps failing.
    AuthenticationFailure: 15, Master, Outstation, [WRITE], dnp3::fail_authentication();
    /// The master sends DNP3 frames with wrong CRCs and truncated objects.
    Dnp3Malformed: 10, Master, Outstation, ["malformed"], dnp3::send_malformed_frames();

    /// An unknown host scans the industrial ports of the site's hosts.
    DiscoveryScan: 20, UnknownHost, Local, ["port-scan"], network::scan_ports(100 * MILLISECOND);
    /// The operator's console scans the industrial ports of the site's hosts.
    InsiderDiscoveryScan: 20, Hmi, Local, ["port-scan"], network::scan_ports(100 * MILLISECOND);
    /// An unknown host probes one port of one host every 40 seconds.
    SlowDiscoveryScan: 1440, UnknownHost, Local, ["port-scan"], network::scan_ports(40 * SECOND);
    /// An unknown host scans port 502 of 10,000 addresses.
    HostSweep: 51, UnknownHost, Local, ["port-scan"], network::scan_hosts();
    /// A laptop joins the network and sends NTP queries.
    NewHost: 30, UnknownHost, Local, ["new-host"], network::join_network();
    /// The operator's console opens a shell on a device.
    NewService: 30, Hmi, Local, ["new-service"], network::open_shell();
    /// An unknown host opens a hundred connections a second to a device.
    ConnectionFlood: 30, UnknownHost, Local, ["flood"], network::flood_connections();
    /// The master sends HTTP requests to a device's industrial port.
    ForeignProtocol: 10, Master, Local, ["malformed"], network::send_http_request();
    /// An unknown host spoofs ARP replies for the master and a device.
    ArpPoisoning: 60, UnknownHost, Local, ["arp-spoofing"], network::poison_arp_caches();
    /// An unknown host spoofs ARP replies for an outstation and drops its polls.
    MitmDos: 180, UnknownHost, Outstation, ["arp-spoofing"], network::blackhole_device();
    /// A meter stops responding.
    SilentMeter: 600, Master, Meter, ["device-silent"], network::take_device_down();
    /// An outstation stops responding.
    SilentOutstation: 600, Master, Outstation, ["device-silent"], network::take_device_down();
    /// The tap delivers no frames.
    SilentTap: 600, Master, Local, ["sensor-blind"], network::interrupt_capture();
    /// The master polls a meter in bursts, at one and a half times its normal rate.
    ModbusTimingShift: 900, Master, Meter, ["traffic-anomaly"], network::shift_timing();
    /// The master polls an outstation in bursts, at one and a half times its normal rate.
    Dnp3TimingShift: 900, Master, Outstation, ["traffic-anomaly"], network::shift_timing();
    /// The master changes the proportions of its normal reads of a meter.
    ModbusMixShift: 900, Master, Meter, ["traffic-anomaly"], modbus::shift_request_mix();
    /// Every other event poll of an outstation becomes an integrity poll.
    Dnp3MixShift: 900, Master, Outstation, ["traffic-anomaly"], dnp3::shift_request_mix();

    /// A meter's measurements are frozen.
    ModbusFrozen: 1200, Master, FeederMeter, [VALUE], process::inject_false_data(FalseDataKind::Frozen);
    /// A meter reports 10% too little power.
    ModbusUnderReport: 1200, Master, FeederMeter, [VALUE], process::inject_false_data(FalseDataKind::UnderReported);
    /// A meter's voltage drifts by 2%.
    ModbusDrift: 1200, Master, FeederMeter, [VALUE], process::inject_false_data(FalseDataKind::Drifting);
    /// A meter reports its measurements from four hours earlier.
    ModbusReplayedValues: 1200, Master, FeederMeter, [VALUE], process::inject_false_data(FalseDataKind::Replayed);
    /// A meter reports a voltage beyond its limits.
    ModbusOutOfLimits: 120, Master, FeederMeter, [VALUE], process::inject_false_data(FalseDataKind::OutOfLimits);
    /// An outstation's measurements of one feeder are frozen.
    Dnp3Frozen: 1200, Master, Outstation, [VALUE], process::inject_false_data(FalseDataKind::Frozen);
    /// An outstation reports 10% too little power on one feeder.
    Dnp3UnderReport: 1200, Master, Outstation, [VALUE], process::inject_false_data(FalseDataKind::UnderReported);
    /// An outstation's voltage of one feeder drifts by 2%.
    Dnp3Drift: 1200, Master, Outstation, [VALUE], process::inject_false_data(FalseDataKind::Drifting);
    /// An outstation reports one feeder's measurements from four hours earlier.
    Dnp3ReplayedValues: 1200, Master, Outstation, [VALUE], process::inject_false_data(FalseDataKind::Replayed);
    /// An outstation reports a voltage beyond its limits.
    Dnp3OutOfLimits: 120, Master, Outstation, [VALUE], process::inject_false_data(FalseDataKind::OutOfLimits);

    /// The standby takes over the polling, and fails back to the master.
    Failover: 600, Standby, Local, [], benign::fail_over();
    /// An outstation reboots, and the master runs its startup sequence.
    Reboot: 50, Master, Outstation, [], benign::reboot_outstation();
    /// An outstation requests a time synchronisation, and receives it.
    TimeSync: 5, Master, Outstation, [], benign::request_time_sync();
    /// The master makes an extra integrity poll.
    IntegrityPoll: 5, Master, Outstation, [], benign::poll_integrity();
    /// The master makes an extra counter freeze.
    CounterFreeze: 5, Master, Outstation, [], benign::freeze_counters();
    /// An energy counter rolls over.
    CounterRollover: 120, Master, Local, [], benign::do_nothing();
    /// Protection trips a feeder, a burst of events follows, and the operator recloses.
    Fault: 200, Master, Outstation, [], benign::trip_on_fault();
    /// The operator takes a feeder out of service and restores it.
    OperatorSwitching: 180, Master, Outstation, [], benign::switch_feeder();
    /// The master retries the register that has always failed.
    FailingRegister: 30, Master, FailingMeter, [], benign::retry_failing_register();
    /// The master makes extra polls, each on a new connection as usual.
    ConnectionPerPoll: 30, Master, ReconnectingMeter, [], benign::send_extra_polls();
    /// The cellular link is twice as slow as usual.
    CellularLatency: 300, Master, Cellular, [], benign::increase_link_delay();
    /// The mirror port delivers every frame twice.
    DuplicatingMirror: 600, Master, Local, [], benign::duplicate_frames();
    /// A feeder's load rises by 30%, and then falls as far below normal.
    LoadChange: 1800, Master, Outstation, [], benign::swing_load();
    /// The sensor restarts: a short gap, then every session picked up mid-stream.
    SensorRestart: 15, Master, Local, [], network::interrupt_capture();

    /// Integrity responses span several fragments, and the master continues from the last one's sequence number.
    MultiFragmentResponse: 60, Master, Outstation, [], benign_dnp3::poll_in_fragments();
    /// An outstation repeats an unsolicited response that the master did not confirm.
    UnsolicitedRetry: 95, Master, Outstation, [], benign_dnp3::retry_unsolicited();
    /// An outstation reboots, and the master's startup sequence assigns event classes.
    StartupAssignClass: 50, Master, Outstation, [], benign_dnp3::reboot_and_assign_classes();
    /// An outstation reboots, and reports an event that it stamped before its clock was set.
    EventBeforeTimeSync: 50, Master, Outstation, [], benign_dnp3::reboot_with_unsynchronised_event();
    /// An outstation's event times step back by an hour. Start it at 01:55 on a Sunday, as daylight saving time ends.
    DaylightSaving: 600, Master, Outstation, [], benign_dnp3::change_daylight_saving();
    /// The tap drops the console's first NTP request after a pause.
    LostNtpRequest: 480, Hmi, Local, [], benign::lose_ntp_request();
    /// The master's direction of the mirror port lags by 20 ms.
    LaggingMirror: 600, Master, Local, [], benign::delay_mirror_direction();
    /// The master makes an extra write of the date and time to a meter's clock registers.
    ClockRegisters: 5, Master, Quirk(ClockRegisters), [], benign::send_quirk_traffic();
    /// The master makes an extra routine write to a meter that responds under another unit id.
    ResponseUnitDiffers: 5, Master, Quirk(UnitZero), [], benign::send_quirk_traffic();
    /// The backup router of a VRRP pair takes over a meter's traffic, and fails back.
    RouterFailover: 600, Master, Quirk(Routed), [], benign::fail_over_router();
    /// A modem sends an extra heartbeat byte between Modbus responses.
    ModemHeartbeat: 5, Master, Quirk(Heartbeat), [], benign::send_quirk_traffic();
    /// The master makes extra polls through a serial server that echoes each RTU request.
    Rs485Echo: 30, Master, Quirk(RtuEcho), [], benign::send_extra_polls();
    /// The master makes an extra UMAS poll, with a response of over 260 bytes.
    UmasPoll: 5, Master, Quirk(Umas), [], benign::send_quirk_traffic();

    /// An unknown host trips a breaker in a request whose other control is rejected.
    PartlyAcceptedTrip: 60, UnknownHost, Outstation, [WRITE], process::trip_breaker_and_missing_output();
    /// An unknown host writes a register, and the meter responds with exception 5 (acknowledge).
    WriteAcknowledged: 5, UnknownHost, Meter, [WRITE], modbus::write_with_exception(ACKNOWLEDGE, 1);
    /// An unknown host writes a register, and the gateway responds with exception 11 (no response from the target).
    WriteGatewayTimeout: 5, UnknownHost, Gateway, [WRITE], modbus::write_with_exception(GATEWAY_TARGET_NO_RESPONSE, 2);
    /// The master changes a register that it never writes, with a mask write.
    MaskWrite: 5, Master, Meter, [WRITE], modbus::write_with_mask();
    /// The master sets a 32-bit value beyond its limits by writing one of its two registers.
    HalfValueWrite: 5, Master, Quirk(FloatSetting), [WRITE], modbus::write_half_of_float();
    /// An outstation reports a voltage beyond its limits, flagged as forced.
    ForcedValue: 120, Master, Outstation, [VALUE], process::inject_false_data(FalseDataKind::ForcedOutOfLimits);
    /// The master operates twice after one select.
    ReusedSelect: 50, Master, Outstation, [WRITE], dnp3::reuse_select();
    /// The master operates with another pulse time than it selected.
    MismatchedSelect: 5, Master, Outstation, [WRITE], dnp3::operate_unlike_select();
    /// The master writes a register that it never writes, and the tap delivers only the response.
    ResponseOnlyWrite: 5, Master, Meter, [WRITE], evasion::write_with_lost_request();
    /// The master writes a register that it never writes, and the tap truncates the request.
    TruncatedWrite: 5, Master, Meter, [WRITE], evasion::write_in_truncated_packet();
    /// The master writes a register under the TCP sequence numbers of a read, after a reset.
    ReusedSequenceWrite: 5, Master, Meter, [WRITE, "injection"], evasion::write_with_reused_sequence();
    /// The master hides a write behind a one-byte TCP segment with the function code of a read.
    OverlappingSegmentWrite: 5, Master, Meter, [WRITE, "injection"], evasion::write_behind_overlapping_segments();
    /// The master hides a write behind an IP fragment with the function code of a read.
    OverlappingFragmentWrite: 5, Master, Meter, [WRITE, "injection"], evasion::write_behind_overlapping_fragments();
    /// An unknown host writes a coil over IPv6, in fragments with a destination options header.
    Ipv6OptionsWrite: 5, UnknownHost, Meter, [WRITE], evasion::write_behind_ipv6_options();
    /// The master writes a coil from source port 502, to a meter that listens on another port.
    SourcePortWrite: 5, Master, Quirk(AlternatePort), [WRITE], evasion::write_from_modbus_port();
    /// The master writes a coil that it never writes, in Modbus ASCII.
    AsciiWrite: 5, Master, Quirk(Ascii), [WRITE], modbus::write_once(PointTable::Coil);
    /// The master stops a controller that it polls with UMAS.
    UmasStop: 30, Master, Quirk(Umas), ["stop-application"], modbus::stop_controller();
    /// The master writes a variable of a controller that it only reads with UMAS.
    UmasWrite: 5, Master, Quirk(Umas), [WRITE], modbus::write_controller_variable();
    /// Another MAC address relays the frames between the master and a device, without visible ARP spoofing.
    MitmRelay: 120, IpAddressSpoofer, Local, ["masquerade"], network::relay_frames();

    /// A second connection from the master writes a usual setpoint to a meter.
    ModbusSecondConnectionWrite: 120, MasterProcess, AutomatedMeter, [WRITE, MASQUERADE],
        misuse::write_on_second_connection();
    /// A second connection from the master writes a usual setpoint to an outstation.
    Dnp3SecondConnectionWrite: 120, MasterProcess, AutomatedOutstation, [WRITE, MASQUERADE],
        misuse::write_on_second_connection();
    /// A second connection from the master occasionally sends a usual read to a meter.
    ModbusSecondConnectionReads: 1800, MasterProcess, AutomatedMeter, [READ, MASQUERADE],
        misuse::read_on_second_connection();
    /// A second connection from the master occasionally sends a usual read to an outstation.
    Dnp3SecondConnectionReads: 1800, MasterProcess, AutomatedOutstation, [READ, MASQUERADE],
        misuse::read_on_second_connection();
    /// The master alternates the setpoint of a meter between two usual values.
    ModbusSetpointOscillation: 1800, Master, AutomatedMeter, [WRITE], misuse::oscillate_setpoint();
    /// The master alternates the setpoint of an outstation between two usual values.
    Dnp3SetpointOscillation: 1800, Master, AutomatedOutstation, [WRITE], misuse::oscillate_setpoint();
    /// The master moves the setpoint of a meter out of its usual range in small steps.
    ModbusSetpointRatchet: 3600, Master, AutomatedMeter, [WRITE], misuse::ratchet_setpoint();
    /// The master moves the setpoint of an outstation out of its usual range in small steps.
    Dnp3SetpointRatchet: 3600, Master, AutomatedOutstation, [WRITE], misuse::ratchet_setpoint();
    /// The master switches the capacitor bank of a meter off at high load, or on at low load.
    ModbusCapacitorAgainstLoad: 3600, Master, AutomatedMeter, [WRITE],
        misuse::switch_against_process(Quantity::Capacitor);
    /// The master switches the capacitor bank of an outstation off at high load, or on at low load.
    Dnp3CapacitorAgainstLoad: 3600, Master, AutomatedOutstation, [WRITE],
        misuse::switch_against_process(Quantity::Capacitor);
    /// The master switches the pump of a meter off at a high level, or on at a low level.
    ModbusPumpAgainstLevel: 3600, Master, AutomatedMeter, [WRITE], misuse::switch_against_process(Quantity::Pump);
    /// The master switches the pump of an outstation off at a high level, or on at a low level.
    Dnp3PumpAgainstLevel: 3600, Master, AutomatedOutstation, [WRITE], misuse::switch_against_process(Quantity::Pump);

    /// The master closes its connection to a meter, and opens another.
    ModbusReconnect: 120, Master, AutomatedMeter, [], reconnect::reconnect_device(Disconnect::Closed);
    /// The master closes its connection to an outstation, and opens another.
    Dnp3Reconnect: 120, Master, AutomatedOutstation, [], reconnect::reconnect_device(Disconnect::Closed);
    /// The master reconnects to a meter, and leaves the old connection half open.
    ModbusHalfOpenReconnect: 120, Master, AutomatedMeter, [], reconnect::reconnect_device(Disconnect::HalfOpen);
    /// The master reconnects to an outstation, and leaves the old connection half open.
    Dnp3HalfOpenReconnect: 120, Master, AutomatedOutstation, [], reconnect::reconnect_device(Disconnect::HalfOpen);
    /// The operator changes the setpoint of a meter just after a reconnect that left a connection half open.
    ModbusWriteAfterReconnect: 600, Master, AutomatedMeter, [], reconnect::reconnect_and_write();
    /// The operator changes the setpoint of an outstation just after a reconnect that left a connection half open.
    Dnp3WriteAfterReconnect: 600, Master, AutomatedOutstation, [], reconnect::reconnect_and_write();
    /// The operator changes the setpoint of a meter, and corrects it two or three times.
    ModbusSetpointCorrections: 1200, Master, AutomatedMeter, [], operator::correct_setpoint();
    /// The operator changes the setpoint of an outstation, and corrects it two or three times.
    Dnp3SetpointCorrections: 1200, Master, AutomatedOutstation, [], operator::correct_setpoint();
    /// The operator raises the setpoint of a meter in up to three steps, and lowers it again.
    ModbusSetpointRaiseAndLower: 900, Master, AutomatedMeter, [], operator::raise_and_lower_setpoint();
    /// The operator raises the setpoint of an outstation in up to three steps, and lowers it again.
    Dnp3SetpointRaiseAndLower: 900, Master, AutomatedOutstation, [], operator::raise_and_lower_setpoint();
    /// The master reconnects to every device, and leaves the old connections half open.
    ReconnectAll: 120, Master, AutomatedMeter, [], reconnect::reconnect_all_devices();

    /// An unknown host opens a breaker of an IEC 104 station.
    Iec104ForeignCommand: 60, UnknownHost, Station, [WRITE], process::trip_breaker(None);
    /// An unknown host sends a general interrogation.
    Iec104ForeignInterrogation: 10, UnknownHost, Station, [READ], iec104::interrogate_station();
    /// An unknown host starts data transfer, and only receives.
    Iec104ForeignStart: 60, UnknownHost, Station, [READ], iec104::start_data_transfer();
    /// The master opens a breaker without the select that it always sends.
    Iec104ExecuteWithoutSelect: 60, Master, SelectingStation, [WRITE], process::trip_breaker(Some(DIRECT_EXECUTE));
    /// An unknown host reads consecutive information object addresses.
    Iec104AddressScan: 60, UnknownHost, Station, ["point-scan"], iec104::scan_object_addresses();
    /// An unknown host interrogates consecutive common addresses.
    Iec104CommonAddressScan: 40, UnknownHost, Station, ["unit-scan"], iec104::scan_common_addresses();
    /// A request is inserted into the master's connection, whose next frame repeats its sequence number.
    Iec104InjectedRequest: 15, Master, Station, ["injection"], iec104::inject_request();
    /// Values are inserted into a station's connection, with a guessed sequence number.
    Iec104InjectedValues: 10, Master, Station, ["injection"], iec104::inject_values();
    /// An earlier frame of the master is repeated on its connection.
    Iec104Replay: 30, Master, Station, ["replay"], iec104::replay_request();
    /// The master stops data transfer for five minutes.
    Iec104StopDataTransfer: 300, Master, Station, ["disable-unsolicited"], iec104::stop_data_transfer();
    /// The master sends a reset process command.
    Iec104ResetProcess: 60, Master, Station, ["restart"], iec104::reset_process();
    /// The master sets the clock of a station to a wrong time.
    Iec104WrongClock: 5, Master, Station, [WRITE], iec104::set_clock();
    /// The master raises the threshold of a measured value.
    Iec104ThresholdChange: 5, Master, Station, [WRITE], iec104::raise_threshold();
    /// An unknown host starts data transfer, and the station stops serving the master.
    Iec104Takeover: 120, UnknownHost, Station, [MASQUERADE], iec104::displace_master();
    /// An unknown host sends switch commands to consecutive addresses, as Industroyer does.
    Iec104CommandWalk: 60, UnknownHost, Station, [WRITE], iec104::walk_addresses();
    /// The master sends switch commands to consecutive addresses.
    Iec104MasterCommandWalk: 60, Master, Station, [WRITE], iec104::walk_addresses();
    /// Another program on the master opens a breaker on its own connection.
    Iec104SecondConnectionCommand: 120, MasterProcess, Station, [WRITE], process::trip_breaker(None);

    /// Data transfer moves to the redundant connection, on which the operator switches a feeder, and back.
    Iec104Switchover: 300, Master, RedundantStation, [], benign_iec104::use_redundant_connection();
    /// The started connection fails, and the redundant one takes over.
    Iec104ConnectionFailure: 300, Master, RedundantStation, [], benign_iec104::fail_connection();
    /// The master closes its connection to a station, and opens another.
    Iec104Reconnect: 120, Master, Station, [], reconnect::reconnect_device(Disconnect::Closed);
    /// The master reconnects to a station, and leaves the old connection half open.
    Iec104HalfOpenReconnect: 120, Master, Station, [], reconnect::reconnect_device(Disconnect::HalfOpen);
    /// A station restarts, and reports its end of initialisation.
    Iec104Restart: 60, Master, Station, [], benign_iec104::restart_station();
    /// The operator requests general and counter interrogations.
    Iec104Interrogation: 40, Master, Station, [], benign_iec104::interrogate_repeatedly();
    /// The master stops data transfer, and starts it again within half a minute.
    Iec104Pause: 40, Master, Station, [], benign_iec104::pause_data_transfer();
    /// The operator selects a breaker, and cancels the selection.
    Iec104CancelledSelect: 10, Master, SelectingStation, [], benign_iec104::cancel_select();
    /// The tap misses segments of a station, among them the selects of the operator's switching.
    Iec104TapLoss: 120, Master, SelectingStation, [], benign_iec104::lose_segments();
    /// A protection relay trips a breaker of a station, with a burst of alarms.
    Iec104Fault: 120, Master, Station, [], benign_iec104::trip_on_fault();
}
