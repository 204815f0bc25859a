//! The protocol-neutral fields of an application-layer message.

use std::ops::Range;

use bitflags::bitflags;
use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Endpoint, Transport};
use crate::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Direction {
    /// From the master.
    Request,
    /// From the device.
    Response,
}

/// One PDU, application fragment or link-only frame. `H` is its protocol header.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Message<H> {
    pub time: Timestamp,
    pub frame_number: u64,
    pub flow_id: u64,
    pub transport: Transport,
    pub src: Endpoint,
    pub dst: Endpoint,
    pub direction: Direction,
    /// The device's address within the protocol, such as a Modbus unit id or a DNP3 outstation's link address.
    pub unit: u16,
    /// The function code, without a response's exception bit. `None` for a link-only frame.
    pub function: Option<u8>,
    /// The length of the PDU or fragment in bytes.
    pub size: u32,
    pub header: H,
    /// The request that a response was matched to. Every fragment of a multi-fragment response has it.
    pub request: Option<PairedRequest>,
    pub violations: ProtocolViolations,
    /// A hash of the PDU or fragment without its transaction id and sequence numbers.
    pub content_hash: u32,
    /// The object ranges that a request reads or writes, or that a response carries.
    pub ranges: IndexRange,
    /// Every value that is read, reported or written. A response that echoes a write has the echoed values.
    pub points: IndexRange,
    pub attributes: IndexRange,
}

impl<H> Message<H> {
    pub fn is_request(&self) -> bool {
        self.direction == Direction::Request
    }

    pub fn get_master(&self) -> &Endpoint {
        if self.is_request() { &self.src } else { &self.dst }
    }

    pub fn get_device(&self) -> &Endpoint {
        if self.is_request() { &self.dst } else { &self.src }
    }
}

/// A half-open range of indexes into one of the lists of an event batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IndexRange {
    pub start: u32,
    pub end: u32,
}

impl IndexRange {
    #[inline]
    pub fn to_range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline]
    pub fn len(self) -> usize {
        self.to_range().len()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }
}

/// The request that a response was matched to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PairedRequest {
    pub time: Timestamp,
    pub frame_number: u64,
    pub function: u8,
    pub pairing: Pairing,
}

/// How a response was matched to its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Pairing {
    /// By transaction id or application sequence number.
    Id,
    /// By order, unit, function and size.
    Order,
}

bitflags! {
    /// The ways in which a message violates its protocol. It is decoded regardless. The names appear in JSON.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct ProtocolViolations: u16 {
        /// The frame's length field and the content disagree.
        const LENGTH_MISMATCH = 1 << 0;
        /// The content ends inside a field or an object.
        const TRUNCATED = 1 << 1;
        /// A count, range, qualifier or value that the specification forbids.
        const ILLEGAL_VALUE = 1 << 2;
        /// An object of unknown size. The remainder of the fragment was not parsed.
        const UNKNOWN_OBJECT = 1 << 3;
        /// The response holds more or fewer values than were requested.
        const COUNT_MISMATCH = 1 << 4;
        /// The response's transaction id differs from its request's.
        const WRONG_TRANSACTION = 1 << 5;
        /// The response matches no request, although both directions were captured without a gap.
        const UNREQUESTED = 1 << 6;
        /// A second response to the same request.
        const REPEATED_RESPONSE = 1 << 7;
    }
}
