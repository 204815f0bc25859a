//! Parses an ASDU: its data unit identifier, and its information objects into a batch (IEC 60870-5-101, 7.2).

use nom::Parser;
use nom::number::complete::le_u24;

use super::GLOBAL_ADDRESS;
use super::codes::type_id::*;
use super::codes::{cause, get_cause_name, is_file_type, is_process_command};
use super::elements::{parse_element, to_point_flags};
use super::header::{AsduFlags, CAUSE_MASK, Iec104Header};
use super::layout::{Content, Encoding, Layout, TimeTag, get_layout};
use super::time_tag::parse_time_tag;
use crate::app_layer::EventBatch;
use crate::app_layer::parser::Confidence;
use crate::event::{MessageAttribute, ObjectRange, Point, PointType, ProtocolViolations, ValueKind};
use crate::nom_number::{le_u16, u8};
use crate::nom_result::NomResult;
use crate::time::Timestamp;

pub const IDENTIFIER_LENGTH: usize = 6;
const ADDRESS_LENGTH: usize = 3;
pub const MAX_OBJECT_ADDRESS: u32 = (1 << 24) - 1;
/// Set in the variable structure qualifier if only the first object has an address, and the others follow it.
const SEQUENCE_BIT: u8 = 0x80;
/// Set in the qualifier of a process command that selects, and clear in one that executes.
const SELECT_BIT: u8 = 0x80;
/// The action in the low half of a select and call qualifier that deletes a file.
const DELETE_FILE: u8 = 4;

/// The data unit identifier.
#[derive(Clone, Copy)]
pub struct Identifier {
    pub type_id: u8,
    is_sequence: bool,
    object_count: usize,
    cause_octet: u8,
    originator: u8,
    pub common_address: u16,
}

#[inline(always)]
pub fn parse_identifier(asdu: &[u8]) -> NomResult<'_, Identifier> {
    let to_identifier = |(type_id, structure, cause_octet, originator, common_address): (u8, u8, u8, u8, u16)| {
        let is_sequence = structure & SEQUENCE_BIT != 0;
        let object_count = (structure & !SEQUENCE_BIT).into();
        Identifier { type_id, is_sequence, object_count, cause_octet, originator, common_address }
    };
    (u8, u8, u8, u8, le_u16).map(to_identifier).parse(asdu)
}

/// Returns the address of the object at the start of `objects`.
#[inline(always)]
pub fn parse_address(objects: &[u8]) -> Option<u32> {
    le_u24::<_, ()>(objects).ok().map(|(_, address)| address)
}

impl Identifier {
    /// Returns the length that the objects must have.
    #[inline]
    fn compute_length(&self, layout: Layout) -> usize {
        let address_count = if self.is_sequence { self.object_count.min(1) } else { self.object_count };
        address_count * ADDRESS_LENGTH + self.object_count * usize::from(layout.element_length)
    }

    /// Copies the identifier's fields to `header`.
    #[inline]
    pub fn fill_header(&self, header: &mut Iec104Header) {
        header.cause_octet = self.cause_octet;
        header.originator = self.originator;
        header.flags.set(AsduFlags::BROADCAST, self.common_address == GLOBAL_ADDRESS);
    }
}

/// Rates `bytes` as the start of an ASDU of `length` bytes.
pub fn rate_asdu(bytes: &[u8], length: usize) -> Confidence {
    let Some(objects_length) = length.checked_sub(IDENTIFIER_LENGTH) else { return Confidence::NoMatch };
    let Ok((_, identifier)) = parse_identifier(bytes) else { return Confidence::Incomplete };
    let has_length =
        |layout: Layout| identifier.object_count > 0 && identifier.compute_length(layout) == objects_length;
    let has_standard_cause = get_cause_name(identifier.cause_octet & CAUSE_MASK).is_some();
    if has_standard_cause && get_layout(identifier.type_id).is_some_and(has_length) {
        Confidence::Strong
    } else {
        Confidence::Weak
    }
}

/// Returns true if `asdu` has a standard cause, and neither the negative bit nor the test bit.
pub fn has_plain_cause(asdu: &[u8]) -> bool {
    parse_identifier(asdu).is_ok_and(|(_, identifier)| get_cause_name(identifier.cause_octet).is_some())
}

/// The information objects of one ASDU.
pub struct Objects<'a> {
    pub identifier: Identifier,
    pub bytes: &'a [u8],
    pub is_request: bool,
    /// The time of the packet.
    pub time: Timestamp,
}

impl<'a> Objects<'a> {
    /// Appends the ranges, points and attributes to `batch`, and sets the fields of `header` that depend on the objects.
    #[inline]
    pub fn parse_into(&self, header: &mut Iec104Header, batch: &mut EventBatch) -> ProtocolViolations {
        let Some(layout) = get_layout(self.identifier.type_id) else {
            batch.ranges.extend(parse_address(self.bytes).map(to_untyped_range));
            return ProtocolViolations::UNKNOWN_OBJECT;
        };
        let violations = match layout.content {
            Content::Point { encoding, point_type } if is_written(point_type, header, self.is_request) => {
                self.parse_commands(layout, encoding, point_type, header, batch)
            }
            Content::Point { encoding, point_type } => self.parse_values(layout, encoding, point_type, header, batch),
            Content::Fields(_) => self.parse_fields(layout, header, batch),
            Content::Variable => return ProtocolViolations::empty(),
        };
        let expected_length = self.identifier.compute_length(layout);
        if self.identifier.object_count == 0 || header.get_cause() == 0 {
            violations | ProtocolViolations::ILLEGAL_VALUE
        } else if self.bytes.len() < expected_length {
            violations | ProtocolViolations::TRUNCATED
        } else if self.bytes.len() > expected_length {
            violations | ProtocolViolations::LENGTH_MISMATCH
        } else {
            violations
        }
    }

    /// Iterates over the address and the element of each complete object. A count of zero is read as one, because a
    /// station may act on the first object regardless.
    #[inline(always)]
    fn iter_objects(&self, layout: Layout) -> impl Iterator<Item = (u32, &'a [u8])> + use<'a> {
        let Identifier { is_sequence, object_count, .. } = self.identifier;
        let mut remaining = self.bytes;
        let mut address = 0;
        (0..object_count.max(1)).map_while(move |index| {
            (remaining, address) =
                if index > 0 && is_sequence { (remaining, address + 1) } else { le_u24::<_, ()>(remaining).ok()? };
            Some((address, remaining.split_off(..usize::from(layout.element_length))?))
        })
    }

    /// Parses monitored values, which get one range from their lowest address to their highest.
    #[inline(always)]
    fn parse_values(
        &self,
        layout: Layout,
        encoding: Encoding,
        point_type: PointType,
        header: &mut Iec104Header,
        batch: &mut EventBatch,
    ) -> ProtocolViolations {
        let is_change = matches!(header.get_cause(), cause::SPONTANEOUS | cause::REMOTE_COMMAND | cause::LOCAL_COMMAND);
        let kind = if is_change { ValueKind::Change } else { ValueKind::Reading };
        let mut lowest = u32::MAX;
        let mut highest = 0;
        let mut is_current = true;
        for (point_index, (address, bytes)) in (0..).zip(self.iter_objects(layout)) {
            let Ok((_, element)) = parse_element(encoding, bytes) else { break };
            let flags = to_point_flags(encoding, element.descriptor);
            let point = Point { value: element.value, address, point_type, kind, flags };
            is_current &= point.is_current();
            lowest = lowest.min(address);
            highest = highest.max(address);
            batch.points.push(point);
            if layout.time_tag != TimeTag::Absent {
                self.push_point_time(layout, bytes, point_index, batch);
            }
        }
        header.flags.set(AsduFlags::HAS_INVALID_VALUE, !is_current);
        if lowest <= highest {
            batch.ranges.push(ObjectRange { count: highest - lowest + 1, ..to_range(point_type, lowest, false) });
        }
        to_violations(highest > MAX_OBJECT_ADDRESS)
    }

    /// Parses process commands or parameters, which get one range each.
    fn parse_commands(
        &self,
        layout: Layout,
        encoding: Encoding,
        point_type: PointType,
        header: &mut Iec104Header,
        batch: &mut EventBatch,
    ) -> ProtocolViolations {
        let is_command = is_process_command(self.identifier.type_id);
        let mut is_illegal = is_command && self.identifier.object_count > 1;
        let mut is_select = is_command;
        let mut point_count = 0;
        for (address, bytes) in self.iter_objects(layout) {
            let Ok((_, element)) = parse_element(encoding, bytes) else { break };
            if point_count == 0 {
                header.qualifier = element.descriptor;
            }
            is_select &= element.descriptor & SELECT_BIT != 0;
            is_illegal |= encoding == Encoding::DoubleBit && !matches!(element.value as u8, 1 | 2);
            batch.ranges.push(to_range(point_type, address, true));
            batch.points.push(Point { value: element.value, address, point_type, kind: ValueKind::Write, flags: 0 });
            self.push_point_time(layout, bytes, point_count, batch);
            point_count += 1;
        }
        if point_count == 0 {
            batch.ranges.extend(parse_address(self.bytes).map(|address| to_range(point_type, address, true)));
        }
        header.flags |= AsduFlags::ADDRESSES_POINT;
        header.flags.set(AsduFlags::SELECT, is_select && point_count > 0);
        to_violations(is_illegal && self.is_request)
    }

    /// Parses the objects of a system or file type.
    fn parse_fields(&self, layout: Layout, header: &mut Iec104Header, batch: &mut EventBatch) -> ProtocolViolations {
        let type_id = self.identifier.type_id;
        let mut is_illegal = false;
        for (index, (address, bytes)) in self.iter_objects(layout).enumerate() {
            if let (0, &[qualifier] | &[_, _, _, qualifier]) = (index, bytes) {
                header.qualifier = qualifier;
            }
            match (type_id, bytes) {
                (C_RD_NA_1 | P_AC_NA_1, _) => {
                    header.flags |= AsduFlags::ADDRESSES_POINT;
                    batch.ranges.push(to_untyped_range(address));
                }
                (C_CS_NA_1, _) => {
                    let tag = parse_time_tag(bytes, self.time);
                    is_illegal |= tag.is_none() && self.is_request;
                    batch.attributes.extend(tag.map(|tag| MessageAttribute::Clock(tag.time)));
                }
                (_, &[low, high, ..]) if is_file_type(type_id) => {
                    let name = format!("{address}/{}", u16::from_le_bytes([low, high]));
                    let is_write = self.is_request && is_file_change(type_id, header.qualifier);
                    batch.attributes.push(MessageAttribute::File { name, is_write });
                }
                _ => {}
            }
        }
        to_violations(is_illegal)
    }

    /// Appends the time tag at the end of `element`, if there is one and its sender does not mark it as invalid.
    #[inline]
    fn push_point_time(&self, layout: Layout, element: &[u8], point_index: u32, batch: &mut EventBatch) {
        let tag = parse_time_tag(&element[element.len() - layout.time_tag as usize..], self.time);
        if let Some(tag) = tag.filter(|tag| !tag.is_marked_invalid) {
            batch.attributes.push(MessageAttribute::PointTime { point_index, time: tag.time });
        }
    }
}

/// Returns true if a file ASDU from the controlling station sends a file or deletes one.
pub fn is_file_change(type_id: u8, qualifier: u8) -> bool {
    matches!(type_id, F_FR_NA_1 | F_SR_NA_1 | F_LS_NA_1 | F_SG_NA_1)
        || type_id == F_SC_NA_1 && qualifier & 0x0F == DELETE_FILE
}

/// Returns true if the values are written or mirrored. A station also reports its parameters in an interrogation.
#[inline(always)]
fn is_written(point_type: PointType, header: &Iec104Header, is_request: bool) -> bool {
    match point_type {
        PointType::BinaryOutput | PointType::AnalogOutput => true,
        PointType::Deadband => {
            is_request || !matches!(header.get_cause(), cause::STATION_INTERROGATION..=cause::LAST_GROUP_INTERROGATION)
        }
        _ => false,
    }
}

fn to_range(point_type: PointType, address: u32, is_write: bool) -> ObjectRange {
    ObjectRange { point_type: Some(point_type), group: 0, variation: 0, is_write, start: address, count: 1 }
}

fn to_untyped_range(address: u32) -> ObjectRange {
    to_range(PointType::InformationObject, address, false)
}

fn to_violations(has_illegal_value: bool) -> ProtocolViolations {
    if has_illegal_value { ProtocolViolations::ILLEGAL_VALUE } else { ProtocolViolations::empty() }
}
