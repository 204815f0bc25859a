//! The properties of a flow or a request that rules test, apart from its hosts, its time and its values.

use parsers::{DeviceCommand, Operation, PointType, Protocol, Transport};

use super::rule::RuleOperation;
use crate::baseline::{Access, Interval, for_each_access};
use crate::handler::MessageContext;

/// A bitmap of [`RuleOperation`]s, and of the two kinds of contact.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct OperationSet(u16);

impl OperationSet {
    /// An IP flow of any protocol.
    pub const FLOW: OperationSet = OperationSet(1 << 15);
    /// Any request of a decoded protocol.
    pub const REQUEST: OperationSet = OperationSet(1 << 14);
    const READ: OperationSet = OperationSet::REQUEST.with_operation(RuleOperation::Read);
    const WRITE: OperationSet = OperationSet::REQUEST.with_operation(RuleOperation::Write);

    pub const fn with_operation(self, operation: RuleOperation) -> OperationSet {
        OperationSet(self.0 | 1 << operation as u16)
    }

    pub const fn union(self, other: OperationSet) -> OperationSet {
        OperationSet(self.0 | other.0)
    }

    pub fn intersects(self, other: OperationSet) -> bool {
        self.0 & other.0 != 0
    }

    /// Returns true if it has an operation other than a read.
    pub fn has_change(self) -> bool {
        self.0 & !OperationSet::READ.with_operation(RuleOperation::Identify).union(OperationSet::FLOW).0 != 0
    }

    /// Returns the operations of all parts of the request of `context`, which is classified as `operation`.
    #[inline]
    pub fn from_request(context: &MessageContext, operation: Operation) -> OperationSet {
        let request = context.message;
        let is_poll = || request.function.is_some_and(|function| request.get_protocol().is_read_function(function));
        match operation {
            Operation::Read => OperationSet::READ,
            Operation::Identify => OperationSet::READ.with_operation(RuleOperation::Identify),
            Operation::Housekeeping if is_poll() => OperationSet::READ,
            Operation::Housekeeping | Operation::EnableUnsolicited => OperationSet::REQUEST,
            Operation::Write if is_poll() => OperationSet::WRITE.union(OperationSet::READ),
            Operation::Write | Operation::Select | Operation::Operate => OperationSet::WRITE,
            // A master does these two routinely at any hour, so a rule on writes does not include them.
            Operation::SetClock => OperationSet::REQUEST.with_operation(RuleOperation::SetClock),
            Operation::DisableUnsolicited => OperationSet::REQUEST.with_operation(RuleOperation::DisableUnsolicited),
            Operation::Command(command) => OperationSet::WRITE.with_operation(match command {
                DeviceCommand::Restart => RuleOperation::Restart,
                DeviceCommand::StopApplication => RuleOperation::StopApplication,
                DeviceCommand::InitializeData => RuleOperation::InitializeData,
                DeviceCommand::SettingsChange => RuleOperation::SettingsChange,
                DeviceCommand::FileTransfer => RuleOperation::FileTransfer,
            }),
        }
    }
}

/// A flow, or one access of a request.
#[derive(Clone, Copy)]
pub struct Query {
    pub transport: Transport,
    /// The port of the server or device. `None` if the transport has no ports.
    pub port: Option<u16>,
    pub operations: OperationSet,
    /// These three are `None` for a flow. A keep-alive of the whole connection has no unit.
    pub protocol: Option<Protocol>,
    pub unit: Option<u16>,
    pub function: Option<u8>,
    pub points: Option<AccessedPoints>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct QueryKey(u64, u64, u64);

/// The addresses `first..=last` of `table`, or of every table of the protocol if that is `None`.
#[derive(Clone, Copy)]
pub struct AccessedPoints {
    pub table: Option<PointType>,
    pub first: u32,
    pub last: u32,
    pub is_write: bool,
}

impl Query {
    pub fn from_flow(transport: Transport, server_port: u16) -> Query {
        let port = matches!(transport, Transport::Tcp | Transport::Udp).then_some(server_port);
        let operations = OperationSet::FLOW;
        Query { transport, port, operations, protocol: None, unit: None, function: None, points: None }
    }

    /// Returns true for a broadcast to the protocol's global unit.
    pub fn is_to_all_units(&self) -> bool {
        self.unit.is_some() && self.unit == self.protocol.and_then(|protocol| protocol.get_metadata().global_unit)
    }

    /// Returns a key that differs for any two queries, or any two values of `group_index`. It is faster to hash and
    /// to compare than the fields.
    #[inline(always)]
    pub fn to_key(self, group_index: u32) -> QueryKey {
        let Query { transport, port, operations, protocol, unit, function, points } = self;
        // Each of these is 0 for `None`.
        let port = port.map_or(0, |port| u64::from(port) + 1);
        let unit = unit.map_or(0, |unit| u64::from(unit) + 1);
        let function = function.map_or(0, |function| u64::from(function) + 1);
        let protocol = protocol.map_or(0, |protocol| protocol as u64 + 1);
        let table = points
            .map_or(0, |points| points.table.map_or(1, |table| table as u64 + 2) << 1 | u64::from(points.is_write));
        QueryKey(
            port << 44 | unit << 24 | function << 8 | transport as u64,
            u64::from(group_index) << 32 | u64::from(operations.0) << 16 | table << 8 | protocol,
            points.map_or(0, |points| u64::from(points.first) << 32 | u64::from(points.last)),
        )
    }
}

/// A request, with its classification.
#[derive(Clone, Copy)]
pub struct ClassifiedRequest<'a> {
    pub context: &'a MessageContext<'a>,
    pub operation: Operation,
    pub operations: OperationSet,
}

impl ClassifiedRequest<'_> {
    /// Calls `visit` for each access of the request. The classes of one poll are a single access.
    #[inline]
    pub fn for_each_query(&self, mut visit: impl FnMut(Query, Access)) {
        let MessageContext { message: request, batch, .. } = *self.context;
        let is_read_write = self.operations == OperationSet::WRITE.union(OperationSet::READ);
        // A poll of event or static classes can return any point.
        let is_class_poll = self.operations.intersects(OperationSet::default().with_operation(RuleOperation::Read))
            && (self.operation == Operation::Housekeeping || request.is_integrity_poll(batch));
        let mut has_visited_class = false;
        for_each_access(request, batch, |access| {
            let Access { action, addresses, .. } = access;
            if is_class_poll && action.table.is_none() && std::mem::replace(&mut has_visited_class, true) {
                return;
            }
            let Interval { first, last } = addresses.unwrap_or(Interval { first: 0, last: u32::MAX });
            let has_points = action.table.is_some() || is_class_poll;
            let query = Query {
                transport: request.transport,
                port: Some(request.dst.port),
                operations: match action.table {
                    _ if !is_read_write => self.operations,
                    Some(_) if !action.is_write => OperationSet::READ,
                    _ => OperationSet::WRITE,
                },
                protocol: Some(request.get_protocol()),
                unit: (!request.has_global_unit() || request.is_broadcast()).then_some(request.unit),
                function: request.function,
                points: has_points.then_some(AccessedPoints {
                    table: action.table.filter(|table| *table != PointType::InformationObject),
                    first,
                    last,
                    is_write: action.is_write,
                }),
            };
            visit(query, access);
        });
    }
}
