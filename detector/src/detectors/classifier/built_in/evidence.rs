//! The counters of an episode, and which of them a request or a finding increments.

use parsers::dnp3::codes::function as dnp3_function;
use parsers::modbus::codes::function as modbus_function;
use parsers::{Message, Operation, PointType, Protocol};
use strum::{Display, EnumCount, EnumIter};

use crate::alert::{EarlierRequest, ReportedFinding};
use crate::behaviour::{AlertKind, Behaviour};

/// A message is *flagged* if it raised a finding or comes from an impostor. The *suspect* is the master of the latest
/// flagged message.
///
/// The names are feature ids of the shipped weights.
#[derive(Clone, Copy, PartialEq, Eq, Display, EnumCount, EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Counter {
    // Flagged requests, by function.
    ReadCoils,
    ReadDiscreteInputs,
    ReadHoldingRegisters,
    ReadInputRegisters,
    WriteCoils,
    WriteRegisters,
    ModbusIdentifications,
    ModbusCommands,
    ModbusOtherRequests,
    Dnp3ClassPolls,
    Dnp3ObjectReads,
    Dnp3Identifications,
    Dnp3LinkRequests,
    Dnp3Controls,
    Dnp3ClockWrites,
    Dnp3EnableUnsolicited,
    Dnp3DisableUnsolicited,
    Dnp3Commands,
    Dnp3Freezes,
    Dnp3Housekeeping,
    Dnp3OtherRequests,

    // Flagged requests, by their relation to earlier ones.
    RequestsToUnknownUnits,
    NewUnits,
    NewFunctions,
    NewContents,
    /// DNP3 application sequence numbers that do not follow the previous one of their flow.
    SequenceJumps,
    /// The same for DNP3 transport sequence numbers.
    TransportJumps,
    /// Flows whose first flagged DNP3 request continues a sequence from elsewhere.
    MidSequenceStarts,

    // The suspect's other messages.
    FlaggedModbusResponses,
    FlaggedDnp3Responses,
    FlaggedUnsolicitedResponses,
    UnflaggedRequests,
    Responses,
    ErrorResponses,
    UnpairedResponses,
    UnsolicitedResponses,
    RestartIndications,
    /// Confirmations that no response requested.
    UnrequestedConfirms,

    // Flagged messages, by their sender and by their relation to the previous one in their direction.
    ImpostorRequests,
    ImpostorResponses,
    /// Repetitions of a DNP3 fragment before a timeout could expire, with new transport sequence numbers.
    ImmediateRetries,
    /// The same, with the old transport sequence numbers.
    ImmediateCopies,
    /// Repetitions of a DNP3 fragment after a longer time.
    LateRepetitions,

    // Flagged events other than messages.
    ModbusFlows,
    Dnp3Flows,
    /// Also the messages of a protocol that has no built-in class.
    OtherFlows,
    ForwardedPackets,

    // Findings.
    UnknownFlowFindings,
    ReadFindings,
    WriteFindings,
    CommandFindings,
    HostScanFindings,
    UnitScanFindings,
    FunctionScanFindings,
    PointScanFindings,
    MessageFloodFindings,
    ConnectionFloodFindings,
    ReplayFindings,
    InjectedSegmentFindings,
    InjectedMessageFindings,
    MacChangeFindings,
    /// About the fingerprint of a client of the host.
    ClientStackFindings,
    /// About the fingerprint of the host itself.
    ServerStackFindings,
    LinkSpoofingFindings,
    ForgedArpFindings,
    MalformedFindings,
}

impl Counter {
    /// The counters that are also summed over all of the suspect's windows. One command among minutes of polls, for
    /// example, determines the class of those polls too.
    pub const CUMULATIVE: [Counter; 9] = [
        Counter::Dnp3ClassPolls,
        Counter::Dnp3Controls,
        Counter::Dnp3EnableUnsolicited,
        Counter::Dnp3DisableUnsolicited,
        Counter::Dnp3Commands,
        Counter::Dnp3Freezes,
        Counter::SequenceJumps,
        Counter::UnrequestedConfirms,
        Counter::RestartIndications,
    ];

    /// Returns `None` for a behaviour that is no evidence of a class, such as a model's finding or a device fault.
    pub fn from_finding(finding: &ReportedFinding) -> Option<Counter> {
        use AlertKind::*;
        if let Some(request) = finding.earlier_request {
            return Some(if request.is_write { Counter::WriteFindings } else { Counter::ReadFindings });
        }
        let behaviour = finding.behaviour;
        Some(match (behaviour, behaviour.metadata().kind) {
            // The counter of a stack change depends on the packet that raised it.
            (Behaviour::DeviceRestarted | Behaviour::StackChange, _) => return None,
            (Behaviour::ConnectionFlood, _) => Counter::ConnectionFloodFindings,
            (Behaviour::InjectedSegment, _) => Counter::InjectedSegmentFindings,
            (Behaviour::LinkAddressSpoofing, _) => Counter::LinkSpoofingFindings,
            (Behaviour::MacChange, _) => Counter::MacChangeFindings,
            (_, NewHost | NewService) => Counter::UnknownFlowFindings,
            (_, UnauthorizedRead) => Counter::ReadFindings,
            (_, UnauthorizedWrite) => Counter::WriteFindings,
            (_, Restart | StopApplication | InitializeData | DisableUnsolicited) => Counter::CommandFindings,
            (_, PortScan) => Counter::HostScanFindings,
            (_, UnitScan) => Counter::UnitScanFindings,
            (_, FunctionScan) => Counter::FunctionScanFindings,
            (_, PointScan) => Counter::PointScanFindings,
            (_, Flood) => Counter::MessageFloodFindings,
            (_, Replay) => Counter::ReplayFindings,
            (_, Injection) => Counter::InjectedMessageFindings,
            (_, Masquerade) => Counter::LinkSpoofingFindings,
            (_, ArpSpoofing) => Counter::ForgedArpFindings,
            (_, Malformed) => Counter::MalformedFindings,
            _ => return None,
        })
    }

    pub fn from_request(request: &Message, operation: Operation) -> Counter {
        match request.get_protocol() {
            Protocol::Modbus => Counter::from_modbus_request(request.function, operation),
            Protocol::Dnp3 => Counter::from_dnp3_request(request.function, operation),
            _ => Counter::OtherFlows,
        }
    }

    pub fn from_earlier_request(protocol: Protocol, request: EarlierRequest) -> Counter {
        match (protocol, request.table, request.is_write) {
            (Protocol::Modbus, Some(PointType::Coil), false) => Counter::ReadCoils,
            (Protocol::Modbus, Some(PointType::DiscreteInput), false) => Counter::ReadDiscreteInputs,
            (Protocol::Modbus, Some(PointType::HoldingRegister), false) => Counter::ReadHoldingRegisters,
            (Protocol::Modbus, Some(PointType::InputRegister), false) => Counter::ReadInputRegisters,
            (Protocol::Modbus, Some(PointType::Coil), true) => Counter::WriteCoils,
            (Protocol::Modbus, Some(PointType::HoldingRegister), true) => Counter::WriteRegisters,
            (Protocol::Modbus, ..) => Counter::ModbusOtherRequests,
            (Protocol::Dnp3, _, true) => Counter::Dnp3Controls,
            (Protocol::Dnp3, Some(_), false) => Counter::Dnp3ObjectReads,
            (Protocol::Dnp3, None, false) => Counter::Dnp3ClassPolls,
            _ => Counter::OtherFlows,
        }
    }

    fn from_modbus_request(function: Option<u8>, operation: Operation) -> Counter {
        use modbus_function::*;
        match (function, operation) {
            (Some(READ_COILS), _) => Counter::ReadCoils,
            (Some(READ_DISCRETE_INPUTS), _) => Counter::ReadDiscreteInputs,
            (Some(READ_HOLDING_REGISTERS), _) => Counter::ReadHoldingRegisters,
            (Some(READ_INPUT_REGISTERS), _) => Counter::ReadInputRegisters,
            (Some(WRITE_SINGLE_COIL | WRITE_MULTIPLE_COILS), _) => Counter::WriteCoils,
            (Some(WRITE_SINGLE_REGISTER | WRITE_MULTIPLE_REGISTERS), _) => Counter::WriteRegisters,
            (Some(MASK_WRITE_REGISTER | READ_WRITE_MULTIPLE_REGISTERS), _) => Counter::WriteRegisters,
            (_, Operation::Command(_)) => Counter::ModbusCommands,
            (_, Operation::Identify) => Counter::ModbusIdentifications,
            _ => Counter::ModbusOtherRequests,
        }
    }

    fn from_dnp3_request(function: Option<u8>, operation: Operation) -> Counter {
        use dnp3_function::*;
        match (function, operation) {
            (None, _) => Counter::Dnp3LinkRequests,
            (_, Operation::Identify) => Counter::Dnp3Identifications,
            (Some(READ), Operation::Housekeeping) => Counter::Dnp3ClassPolls,
            (Some(READ), _) => Counter::Dnp3ObjectReads,
            (Some(IMMEDIATE_FREEZE..=FREEZE_AT_TIME_NO_RESPONSE), _) => Counter::Dnp3Freezes,
            (_, Operation::Write | Operation::Select | Operation::Operate) => Counter::Dnp3Controls,
            (_, Operation::SetClock) => Counter::Dnp3ClockWrites,
            (_, Operation::EnableUnsolicited) => Counter::Dnp3EnableUnsolicited,
            (_, Operation::DisableUnsolicited) => Counter::Dnp3DisableUnsolicited,
            (_, Operation::Command(_)) => Counter::Dnp3Commands,
            (_, Operation::Housekeeping) => Counter::Dnp3Housekeeping,
            (_, Operation::Read) => Counter::Dnp3OtherRequests,
        }
    }
}
