//! Parses the object headers and qualifiers of a fragment (IEEE 1815, 4.2.2.7). Work is bounded by the input's length.

use nom::Parser;
use nom::bytes::complete::take;

use super::codes::function::*;
use super::codes::group;
use super::object_layout::{self, ObjectLayout};
use super::values::{ValueDecoder, read_le_uint};
use crate::app_layer::EventBatch;
use crate::event::{ObjectRange, ProtocolViolations, ValueKind};
use crate::nom_number::u8;

/// The data type of an attribute list that is 256 bytes longer than its length octet says.
const EXTENDED_ATTRIBUTE_LIST: u8 = 255;

/// The field before each object, with its width in bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ObjectPrefix {
    None,
    Index(usize),
    Size(usize),
}

struct ObjectHeader {
    group: u8,
    variation: u8,
    prefix: ObjectPrefix,
    /// The first index, if the header has a start and a stop index instead of a count.
    start: Option<u32>,
    count: u64,
}

/// The remaining input and a value, or the violation that ends parsing.
type ObjectResult<'a, T> = Result<(&'a [u8], T), ProtocolViolations>;

/// Appends the ranges, points and attributes of the objects in `input` to `batch`. Returns the violation that ended
/// parsing, if any; the objects before it are kept.
pub fn parse_objects(mut input: &[u8], function: u8, is_request: bool, batch: &mut EventBatch) -> ProtocolViolations {
    let mut decoder = ValueDecoder::new(batch, function, is_request);
    while !input.is_empty() {
        match parse_object_header(input).and_then(|(rest, header)| parse_object_block(rest, &header, &mut decoder)) {
            Ok((rest, ())) => input = rest,
            Err(violation) => return violation,
        }
    }
    ProtocolViolations::empty()
}

/// Converts a nom error, which in this module can only mean that the input ended.
fn to_truncated(_: nom::Err<()>) -> ProtocolViolations {
    ProtocolViolations::TRUNCATED
}

/// Parses a little-endian integer of `width` bytes.
fn parse_uint(input: &[u8], width: usize) -> ObjectResult<'_, u32> {
    take(width).map(|bytes| read_le_uint(bytes) as u32).parse(input).map_err(to_truncated)
}

fn parse_object_header(input: &[u8]) -> ObjectResult<'_, ObjectHeader> {
    let (rest, (group, variation, qualifier)) = (u8, u8, u8).parse(input).map_err(to_truncated)?;
    let prefix = match qualifier >> 4 {
        0 => ObjectPrefix::None,
        code @ 1..=3 => ObjectPrefix::Index(1 << (code - 1)),
        code @ 4..=6 => ObjectPrefix::Size(1 << (code - 4)),
        _ => return Err(ProtocolViolations::ILLEGAL_VALUE),
    };
    let build_header = |start, count| ObjectHeader { group, variation, prefix, start, count };
    let parse_count = |width| parse_uint(rest, width).map(|(rest, count)| (rest, build_header(None, count.into())));
    match qualifier & 0x0F {
        // Start and stop indexes, or virtual addresses.
        code @ 0..=5 => {
            let width = 1 << (code % 3);
            let (rest, start) = parse_uint(rest, width)?;
            let (rest, stop) = parse_uint(rest, width)?;
            let count = u64::from(stop.checked_sub(start).ok_or(ProtocolViolations::ILLEGAL_VALUE)?) + 1;
            Ok((rest, build_header(Some(start), count)))
        }
        // All objects.
        6 => Ok((rest, build_header(None, 0))),
        code @ 7..=9 => parse_count(1 << (code - 7)),
        // A count of free-format objects.
        11 => parse_count(1),
        _ => Err(ProtocolViolations::ILLEGAL_VALUE),
    }
}

/// Returns true if a request with `function` has only object headers for `group`, and no object data.
fn is_header_only(function: u8, group: u8) -> bool {
    match (function, group) {
        // Files are read by handle, any request may be authenticated, and a timed freeze includes its time.
        (_, group::FILE | group::AUTHENTICATION) | (FREEZE_AT_TIME | FREEZE_AT_TIME_NO_RESPONSE, group::TIME) => false,
        (READ | IMMEDIATE_FREEZE..=FREEZE_AT_TIME_NO_RESPONSE | ENABLE_UNSOLICITED..=ASSIGN_CLASS, _) => true,
        _ => false,
    }
}

/// Appends the range of `header`, and parses the objects that follow it.
fn parse_object_block<'a>(input: &'a [u8], header: &ObjectHeader, decoder: &mut ValueDecoder) -> ObjectResult<'a, ()> {
    let &ObjectHeader { group, variation, prefix, start, count } = header;
    let point_group = object_layout::get_point_group(group);
    let first_index = start.unwrap_or(0);
    // A count of events or classes limits the size of the response, and selects no indexes.
    let has_static_points = point_group.is_some_and(|points| !points.kind.is_event());
    let selects_indexes = start.is_some() || prefix == ObjectPrefix::None && has_static_points;
    decoder.batch.ranges.push(ObjectRange {
        point_type: point_group.map(|points| points.point_type),
        group,
        variation,
        // A select counts too, because it carries the values of its operate.
        is_write: decoder.is_request && matches!(decoder.function, WRITE..=DIRECT_OPERATE_NO_RESPONSE),
        start: first_index,
        count: if selects_indexes { count.try_into().unwrap_or(u32::MAX) } else { 0 },
    });
    let layout = match object_layout::get_layout(group, variation) {
        _ if decoder.is_request && is_header_only(decoder.function, group) || variation == 0 => ObjectLayout::Opaque(0),
        Some(layout) => layout,
        None if matches!(prefix, ObjectPrefix::Size(_)) => ObjectLayout::FreeFormat,
        None if count == 0 => return Ok((input, ())),
        None => return Err(ProtocolViolations::UNKNOWN_OBJECT),
    };
    decoder.begin_block(group, variation, point_group);
    let count = usize::try_from(count).unwrap_or(usize::MAX);
    let block_length = match (prefix, layout, layout.get_size()) {
        (ObjectPrefix::None, ObjectLayout::Packed(bit_width), _) => count.saturating_mul(bit_width).div_ceil(8),
        (ObjectPrefix::None, _, Some(size)) => count.saturating_mul(size),
        _ => return parse_individual_objects(input, header, layout, decoder),
    };
    decoder.decode_objects(layout, first_index, count, &input[..block_length.min(input.len())]);
    input.get(block_length..).map(|rest| (rest, ())).ok_or(ProtocolViolations::TRUNCATED)
}

/// Parses objects that have prefixes or vary in size. Each consumes at least one byte, so a huge count ends with the
/// input.
fn parse_individual_objects<'a>(
    mut input: &'a [u8],
    header: &ObjectHeader,
    layout: ObjectLayout,
    decoder: &mut ValueDecoder,
) -> ObjectResult<'a, ()> {
    let has_range_per_index = decoder.is_request || decoder.kind == ValueKind::Write;
    for position in 0..header.count {
        let mut index = header.start.unwrap_or(0).wrapping_add(position as u32);
        let mut known_size = layout.get_size();
        match header.prefix {
            ObjectPrefix::None => {}
            ObjectPrefix::Size(width) => {
                let (rest, size) = parse_uint(input, width)?;
                input = rest;
                known_size = Some(size as usize);
            }
            ObjectPrefix::Index(width) => {
                (input, index) = parse_uint(input, width)?;
                add_index_to_ranges(&mut decoder.batch.ranges, index, position == 0, has_range_per_index);
            }
        }
        let size = match (known_size, layout) {
            (Some(size), _) => size,
            (_, ObjectLayout::Attribute) => {
                let (_, (data_type, length)) = (u8, u8).parse(input).map_err(to_truncated)?;
                2 + usize::from(length) + if data_type == EXTENDED_ATTRIBUTE_LIST { 256 } else { 0 }
            }
            (_, ObjectLayout::Packed(_)) => 1,
            _ => return Err(ProtocolViolations::UNKNOWN_OBJECT),
        };
        let (rest, object) = take(size).parse(input).map_err(to_truncated)?;
        decoder.decode_objects(layout, index, 1, object);
        input = rest;
    }
    Ok((input, ()))
}

/// Records a prefixed `index`. The first one replaces the addresses of the current header's range, which is the last of
/// `ranges`. A later one appends a range if `has_range_per_index`, and otherwise extends that range.
fn add_index_to_ranges(ranges: &mut Vec<ObjectRange>, index: u32, is_first: bool, has_range_per_index: bool) {
    let Some(range) = ranges.last_mut() else { return };
    let single_index = ObjectRange { start: index, count: 1, ..*range };
    if is_first {
        *range = single_index;
    } else if has_range_per_index {
        ranges.push(single_index);
    } else {
        let last_index = range.start.saturating_add(range.count - 1).max(index);
        range.start = range.start.min(index);
        range.count = (last_index - range.start).saturating_add(1);
    }
}
