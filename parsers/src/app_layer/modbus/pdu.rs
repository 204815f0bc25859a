//! Parses the addresses and values in each function's PDU (Modbus Application Protocol 1.1b3, section 6).
//!
//! `input` is the PDU after its function code. Ranges, points and attributes are appended to `batch`.

use nom::Parser;
use nom::bytes::complete::take;
use nom::multi::length_data;

use super::codes::MEI_DEVICE_IDENTIFICATION;
use super::codes::function::*;
use super::enron;
use super::transaction::AddressRange;
use crate::app_layer::EventBatch;
use crate::event::{MessageAttribute, ObjectRange, Point, PointType, ValueKind};
use crate::nom_number::{be_u16, u8};
use crate::nom_result::NomResult;

/// The error means that the PDU is truncated. What was parsed before that stays in the batch.
type PduResult<T> = Result<T, nom::Err<()>>;

/// Returns the addresses that the response will refer to, which are empty if `function` has none.
#[inline(always)]
pub fn parse_request(function: u8, input: &[u8], batch: &mut EventBatch) -> PduResult<AddressRange> {
    match function {
        READ_COILS..=READ_INPUT_REGISTERS | READ_WRITE_MULTIPLE_REGISTERS => {
            let (rest, addresses) = parse_address_range(input)?;
            push_range(function, false, addresses, batch);
            if function == READ_WRITE_MULTIPLE_REGISTERS {
                parse_multiple_write(function, rest, batch)?;
            }
            Ok(addresses)
        }
        WRITE_SINGLE_COIL | WRITE_SINGLE_REGISTER | MASK_WRITE_REGISTER => parse_single_write(function, input, batch),
        WRITE_MULTIPLE_COILS | WRITE_MULTIPLE_REGISTERS => parse_multiple_write(function, input, batch),
        READ_FILE_RECORD | WRITE_FILE_RECORD => {
            parse_file_records(function, input, batch).map(|()| AddressRange::default())
        }
        READ_FIFO_QUEUE => {
            let (_, start) = be_u16(input)?;
            let addresses = AddressRange { start, count: 1 };
            push_range(function, false, addresses, batch);
            Ok(addresses)
        }
        DIAGNOSTICS => be_u16(input).map(|_| AddressRange::default()),
        ENCAPSULATED_INTERFACE => u8(input).map(|_| AddressRange::default()),
        _ => Ok(AddressRange::default()),
    }
}

/// `requested` is the address range of the request, or `None` if that is unknown.
#[inline(always)]
pub fn parse_response(
    function: u8,
    input: &[u8],
    requested: Option<AddressRange>,
    batch: &mut EventBatch,
) -> PduResult<()> {
    match function {
        READ_COILS..=READ_INPUT_REGISTERS | READ_WRITE_MULTIPLE_REGISTERS => {
            let (_, data) = parse_counted_bytes(input)?;
            if let Some(addresses) = requested {
                push_range(function, false, addresses, batch);
            }
            push_counted_points(get_point_type(function), ValueKind::Reading, requested, input[0], data, batch);
        }
        WRITE_SINGLE_COIL | WRITE_SINGLE_REGISTER | MASK_WRITE_REGISTER => {
            parse_single_write(function, input, batch)?;
        }
        WRITE_MULTIPLE_COILS | WRITE_MULTIPLE_REGISTERS => {
            let (_, addresses) = parse_address_range(input)?;
            push_range(function, true, addresses, batch);
        }
        REPORT_SERVER_ID => parse_server_id(input, batch)?,
        WRITE_FILE_RECORD => parse_file_records(function, input, batch)?,
        READ_FIFO_QUEUE => {
            // All entries of a queue come from one address, so none of them is that register's value.
            let (data, _byte_and_entry_counts) = take(4_usize).parse(input)?;
            push_points(get_point_type(function), ValueKind::Reading, None, data, batch);
        }
        ENCAPSULATED_INTERFACE if input.first() == Some(&MEI_DEVICE_IDENTIFICATION) => {
            parse_device_identification(input, batch)?;
        }
        _ => {}
    }
    Ok(())
}

#[inline(always)]
fn get_point_type(function: u8) -> PointType {
    match function {
        READ_COILS | WRITE_SINGLE_COIL | WRITE_MULTIPLE_COILS => PointType::Coil,
        READ_DISCRETE_INPUTS => PointType::DiscreteInput,
        READ_INPUT_REGISTERS => PointType::InputRegister,
        _ => PointType::HoldingRegister,
    }
}

/// Takes all four bytes first, which lets the compiler drop the length check of each word.
#[inline(always)]
fn parse_two_words(input: &[u8]) -> NomResult<'_, (u16, u16)> {
    take(4_usize).and_then((be_u16, be_u16)).parse(input)
}

#[inline(always)]
fn parse_address_range(input: &[u8]) -> NomResult<'_, AddressRange> {
    let (rest, (start, count)) = parse_two_words(input)?;
    Ok((rest, AddressRange { start, count }))
}

/// Parses a byte count and that many bytes, or as many of them as `input` holds.
#[inline]
fn parse_counted_bytes(input: &[u8]) -> NomResult<'_, &[u8]> {
    let (rest, byte_count) = u8(input)?;
    take(usize::from(byte_count).min(rest.len())).parse(rest)
}

#[inline(always)]
fn push_range(function: u8, is_write: bool, addresses: AddressRange, batch: &mut EventBatch) {
    batch.ranges.push(ObjectRange {
        point_type: Some(get_point_type(function)),
        group: 0,
        variation: 0,
        is_write,
        start: addresses.start.into(),
        count: addresses.count.into(),
    });
}

/// Parses a single or mask write, whose request and response are identical. Returns the written address.
#[inline(always)]
fn parse_single_write(function: u8, input: &[u8], batch: &mut EventBatch) -> PduResult<AddressRange> {
    let (rest, (address, word)) = parse_two_words(input)?;
    let addresses = AddressRange { start: address, count: 1 };
    push_range(function, true, addresses, batch);
    if function == MASK_WRITE_REGISTER {
        // The result depends on the register's current value, so there is no point to report.
        let (_, or_mask) = be_u16(rest)?;
        batch.attributes.push(MessageAttribute::Mask { and: word, or: or_mask });
        return Ok(addresses);
    }
    if function == WRITE_SINGLE_REGISTER && rest.len() == 2 && enron::is_wide_address(address) {
        enron::push_points(PointType::HoldingRegister, ValueKind::Write, addresses, &input[2..], batch);
        return Ok(addresses);
    }
    batch.points.push(Point {
        value: if function == WRITE_SINGLE_COIL { f64::from(word != 0) } else { word.into() },
        address: address.into(),
        point_type: get_point_type(function),
        kind: ValueKind::Write,
        flags: 0,
    });
    Ok(addresses)
}

/// Parses an address range followed by its values. Returns the written addresses.
fn parse_multiple_write(function: u8, input: &[u8], batch: &mut EventBatch) -> PduResult<AddressRange> {
    let (rest, addresses) = parse_address_range(input)?;
    push_range(function, true, addresses, batch);
    let (_, data) = parse_counted_bytes(rest)?;
    push_counted_points(get_point_type(function), ValueKind::Write, Some(addresses), rest[0], data, batch);
    Ok(addresses)
}

/// Appends the points in `data`, as 32-bit registers if the PDU's `byte_count` and `addresses` imply those.
#[inline(always)]
fn push_counted_points(
    point_type: PointType,
    kind: ValueKind,
    addresses: Option<AddressRange>,
    byte_count: u8,
    data: &[u8],
    batch: &mut EventBatch,
) {
    match addresses {
        Some(addresses)
            if usize::from(byte_count) == usize::from(addresses.count) * enron::REGISTER_LENGTH
                && matches!(point_type, PointType::HoldingRegister | PointType::InputRegister)
                && enron::is_wide_address(addresses.start) =>
        {
            enron::push_points(point_type, kind, addresses, data, batch);
        }
        _ => push_points(point_type, kind, addresses, data, batch),
    }
}

/// Appends a point for each value in `data`. A register beyond `addresses` gets no address.
///
/// This is the hottest loop of the parser, so it maps exact-size iterators instead of running nom for each value.
#[inline]
fn push_points(
    point_type: PointType,
    kind: ValueKind,
    addresses: Option<AddressRange>,
    data: &[u8],
    batch: &mut EventBatch,
) {
    let AddressRange { start, count } = addresses.unwrap_or_default();
    let count = usize::from(count);
    let flags = kind.get_default_flags();
    let build_point = |index: usize, value: u16| {
        let address = if index < count { u32::from(start).wrapping_add(index as u32) } else { Point::NO_ADDRESS };
        Point { value: value.into(), address, point_type, kind, flags }
    };
    if matches!(point_type, PointType::Coil | PointType::DiscreteInput) {
        // The least significant bit of the first byte comes first, and the last byte is padded.
        let bit_count = if addresses.is_some() { count.min(data.len() * 8) } else { data.len() * 8 };
        let read_bit = |index: usize| u16::from(data[index / 8] >> (index % 8) & 1);
        batch.points.extend((0..bit_count).map(|index| build_point(index, read_bit(index))));
    } else {
        let (words, _) = data.as_chunks();
        batch
            .points
            .extend(words.iter().enumerate().map(|(index, word)| build_point(index, u16::from_be_bytes(*word))));
    }
}

#[cold]
fn parse_file_records(function: u8, input: &[u8], batch: &mut EventBatch) -> PduResult<()> {
    let (_, mut records) = parse_counted_bytes(input)?;
    let is_write = function == WRITE_FILE_RECORD;
    while !records.is_empty() {
        let (rest, (_reference_type, file_number, AddressRange { start, count })) =
            (u8, be_u16, parse_address_range).parse(records)?;
        batch.ranges.push(ObjectRange {
            point_type: None,
            group: 0,
            variation: 0,
            is_write,
            start: start.into(),
            count: count.into(),
        });
        batch.attributes.push(MessageAttribute::File { name: format!("file {file_number}"), is_write });
        let data_length = if is_write { usize::from(count) * 2 } else { 0 };
        (records, _) = take(data_length).parse(rest)?;
    }
    Ok(())
}

/// A server id has no fixed format and is often partly binary, so it is escaped.
#[cold]
fn parse_server_id(input: &[u8], batch: &mut EventBatch) -> PduResult<()> {
    let (_, data) = parse_counted_bytes(input)?;
    let value = data.escape_ascii().to_string();
    batch.attributes.push(MessageAttribute::Identity { name: "server id".into(), value });
    Ok(())
}

#[cold]
fn parse_device_identification(input: &[u8], batch: &mut EventBatch) -> PduResult<()> {
    const OBJECT_NAMES: [&str; 7] =
        ["vendor name", "product code", "revision", "vendor url", "product name", "model name", "application name"];
    let (mut objects, (_header, object_count)) = (take(5_usize), u8).parse(input)?;
    for _ in 0..object_count {
        let (rest, (id, value)) = (u8, length_data(u8)).parse(objects)?;
        let name = OBJECT_NAMES.get(usize::from(id)).map_or_else(|| format!("object {id}"), |&name| name.into());
        batch.attributes.push(MessageAttribute::Identity { name, value: String::from_utf8_lossy(value).into() });
        objects = rest;
    }
    Ok(())
}
