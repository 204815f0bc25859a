//! Parses the device, table, address and bit of each row of a point list, in the numbering that the list uses.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use detector::asset::point_list::{DataType, PointAddress};
use parsers::{PointType, Protocol, iec104};
use strum::IntoEnumIterator;

use super::header::normalize_name;
use super::numbers::CellValue;
use super::points::parse_optional_cell;
use super::points_columns::PointColumns;
use super::points_names::{parse_table_name, parse_type_name};
use super::reader::{CsvReader, CsvRecord};
use crate::config::PointNumbering;

/// The first digit of each table's Modicon reference numbers.
const REFERENCE_PREFIXES: [(u32, PointType); 4] = [
    (0, PointType::Coil),
    (1, PointType::DiscreteInput),
    (3, PointType::InputRegister),
    (4, PointType::HoldingRegister),
];
/// How to state the numbering, for error messages.
const NUMBERING_OPTION: &str = "--point-numbering";

/// Accepts decimal, with or without the `.0` that data frames append, and hexadecimal with `0x`.
pub fn parse_integer(text: &str) -> Option<i64> {
    if let Some(digits) = text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        return i64::from_str_radix(digits, 16).ok();
    }
    let has_digit = text.contains(|character: char| character.is_ascii_digit());
    match CellValue::parse(text) {
        // In an integer, the mark can only separate thousands.
        CellValue::Ambiguous { value, .. } => Some((value * 1000.0).round() as i64),
        CellValue::Number { value, .. } if has_digit && value.fract() == 0.0 => Some(value as i64),
        _ => None,
    }
}

/// Accepts an address with or without a port.
pub fn parse_ip_address(text: &str) -> Option<IpAddr> {
    text.parse().ok().or_else(|| text.parse().ok().as_ref().map(SocketAddr::ip))
}

/// Returns the table of the IEC 104 type whose identification is the number `text`.
pub fn parse_type_id(text: &str) -> Option<PointType> {
    iec104::get_point_type(parse_integer(text)?.try_into().ok()?)
}

/// Splits a DNP3 index such as `AI_012` into its table and its number.
pub fn split_table_prefix(text: &str) -> Option<(PointType, &str)> {
    let (prefix, number) = text.split_at(text.find(|character: char| character.is_ascii_digit())?);
    // A prefix that is also a Modbus table's is counted from 0 by some vendors and from 1 by others.
    let table = parse_table_name(prefix, Protocol::Modbus).filter(|table| table.get_protocol() == Protocol::Dnp3)?;
    Some((table, number))
}

/// Splits `register.bit` into its parts.
fn split_bit_suffix(text: &str) -> (&str, Option<u8>) {
    let parts = text.rsplit_once(['.', ':']).filter(|(_, suffix)| (1..=2).contains(&suffix.len()));
    match parts.and_then(|(register, suffix)| Some((register, suffix.parse().ok()?))) {
        Some((register, bit)) => (register, Some(bit)),
        None => (text, None),
    }
}

/// Returns the wire address of the five- or six-digit reference `number`, if it is one of `table`.
fn convert_reference_number(table: PointType, number: u32) -> Option<u32> {
    let (prefix, _) = REFERENCE_PREFIXES.into_iter().find(|(_, other)| *other == table)?;
    let convert = |base: u32, count: u32| number.checked_sub(prefix * base + 1).filter(|address| *address < count);
    convert(10_000, 9999).or_else(|| convert(100_000, 1 << 16))
}

/// Returns the table of the reference number `text`, which is that of its first digit.
fn find_reference_table(text: &str) -> Option<PointType> {
    let number = u32::try_from(parse_integer(text)?).ok()?;
    let is_coil = text.starts_with('0') || number < 10_000;
    let tables = REFERENCE_PREFIXES.into_iter().map(|(_, table)| table);
    tables
        .filter(|table| (*table == PointType::Coil) == is_coil)
        .find(|table| convert_reference_number(*table, number).is_some())
}

/// Returns true if `text` has the five or six digits of a reference number.
pub fn is_reference_number(text: &str) -> bool {
    let (number, _) = split_bit_suffix(text);
    number.len() >= 5 && number.bytes().all(|byte| byte.is_ascii_digit()) && find_reference_table(number).is_some()
}

/// Returns the first point of a device's table whose addresses could all be reference numbers, with the wire address
/// that it would then have. Coils are left out, because their reference numbers start at 1.
pub fn find_ambiguous_point<'a>(points: impl Iterator<Item = &'a PointAddress>) -> Option<(PointAddress, u32)> {
    let mut groups = BTreeMap::new();
    for point in points.filter(|point| point.table != PointType::Coil) {
        let candidate = convert_reference_number(point.table, point.address).map(|address| (*point, address));
        let first = groups.entry((point.ip, point.table)).or_insert(candidate);
        *first = candidate.and(*first);
    }
    groups.into_values().flatten().next()
}

/// Returns the cause of the error for a list that needs a numbering. `number` is one of its addresses.
pub fn describe_ambiguous_number(number: u32, wire_address: u32) -> String {
    format!(
        "{number} may be a reference number or a wire address; add {NUMBERING_OPTION} modicon if it is {wire_address} on \
         the wire, {NUMBERING_OPTION} wire if it is {number}, as in a SunSpec map, or {NUMBERING_OPTION} one-based if \
         it is {}. The setting point_numbering and a column \"numbering\" take the same values",
        number - 1
    )
}

/// Parses addresses with what the whole list shows about their form.
pub struct AddressParser<'a> {
    columns: &'a PointColumns,
    default_numbering: Option<PointNumbering>,
    /// The devices that have a table which only DNP3 has.
    dnp3_devices: BTreeSet<IpAddr>,
    /// True if a data frame has appended `.0` to the addresses, so that it is no bit.
    has_float_addresses: bool,
}

impl<'a> AddressParser<'a> {
    pub fn new(
        reader: &CsvReader,
        columns: &'a PointColumns,
        default_numbering: Option<PointNumbering>,
    ) -> Result<AddressParser<'a>> {
        let mut parser =
            AddressParser { columns, default_numbering, dnp3_devices: BTreeSet::new(), has_float_addresses: false };
        let mut has_nonzero_bit = false;
        let mut has_numeric_suffix = false;
        reader.for_each_record(|record| {
            let table = columns.table.and_then(|column| parse_table_name(record.get_cell(column), Protocol::Modbus));
            if table.is_some_and(|table| table.get_protocol() == Protocol::Dnp3) {
                parser.dnp3_devices.extend(parse_ip_address(record.get_cell(columns.device)));
            }
            if let (_, Some(bit)) = split_bit_suffix(record.get_cell(columns.address)) {
                has_nonzero_bit |= bit != 0;
                has_numeric_suffix |= parser.get_data_type(record) != Some(DataType::Bit)
                    || table.is_some_and(|table| !table.is_register());
            }
            Ok(())
        })?;
        Ok(AddressParser { has_float_addresses: has_numeric_suffix && !has_nonzero_bit, ..parser })
    }

    fn get_data_type(&self, record: &CsvRecord) -> Option<DataType> {
        Some(parse_type_name(record.get_cell(self.columns.data_type?))?.data_type)
    }

    /// Returns `None` if neither the row nor an option states the numbering.
    pub fn get_numbering(&self, record: &CsvRecord) -> Result<Option<PointNumbering>> {
        let parse = |text: &str| {
            PointNumbering::iter().find(|numbering| normalize_name(numbering.into()) == normalize_name(text))
        };
        let predicate = "is not a numbering; expected wire, one-based or modicon";
        Ok(parse_optional_cell(record, self.columns.numbering, predicate, parse)?.or(self.default_numbering))
    }

    pub fn parse_point(&self, record: &CsvRecord) -> Result<PointAddress> {
        let columns = self.columns;
        let ip = parse_ip_address(record.require_cell(columns.device)?)
            .ok_or_else(|| record.build_cell_error(columns.device, "is not an IP address"))?;
        let text = record.require_cell(columns.address)?;
        let (prefix_table, text) =
            split_table_prefix(text).map_or((None, text), |(table, number)| (Some(table), number));
        let (text, suffix) = split_bit_suffix(text);
        let table = match columns.table {
            Some(column) => self.parse_table(record, column, ip)?,
            None => prefix_table.or_else(|| find_reference_table(text)).ok_or_else(|| {
                record.build_cell_error(columns.address, "names no table, and there is no column \"table\"")
            })?,
        };
        if prefix_table.is_some_and(|prefix_table| prefix_table != table) {
            return Err(record.build_cell_error(columns.address, format!("is not in the row's table, {table}")));
        }
        let address = self.parse_address(record, text, table)?;
        let bit = self.parse_bit(record, suffix, table)?;
        let unit = parse_optional_cell(
            record,
            columns.unit,
            "is not a unit id, link address or common address; a unit of measure goes under \"units\"",
            |text| u16::try_from(parse_integer(text)?).ok(),
        )?;
        Ok(PointAddress { ip, unit, table, address, bit })
    }

    fn parse_table(&self, record: &CsvRecord, column: usize, ip: IpAddr) -> Result<PointType> {
        let text = record.require_cell(column)?;
        let table = match self.columns.has_object_addresses {
            true => parse_table_name(text, Protocol::Iec104).or_else(|| parse_type_id(text)),
            false if self.dnp3_devices.contains(&ip) => parse_table_name(text, Protocol::Dnp3),
            false => parse_table_name(text, Protocol::Modbus),
        };
        let has_values = |table: &PointType| *table != PointType::InformationObject;
        table.filter(has_values).ok_or_else(|| {
            let names = Vec::from_iter(PointType::iter().filter(has_values).map(|table| table.to_string())).join(", ");
            record.build_cell_error(column, format!("is not a table; expected one of {names}"))
        })
    }

    /// Returns the wire address for `text`, the number in the address cell of `record`.
    fn parse_address(&self, record: &CsvRecord, text: &str, table: PointType) -> Result<u32> {
        let build_error = |predicate: String| record.build_cell_error(self.columns.address, predicate);
        let number = (parse_integer(text).and_then(|number| u32::try_from(number).ok()))
            .ok_or_else(|| build_error("is not an address; expected an integer from 0, or register.bit".into()))?;
        let protocol = if self.columns.has_object_addresses { Protocol::Iec104 } else { table.get_protocol() };
        let is_modbus = protocol == Protocol::Modbus;
        let numbering = self.get_numbering(record)?.filter(|_| is_modbus);
        let address = match numbering {
            Some(PointNumbering::Modicon) => convert_reference_number(table, number).ok_or_else(|| {
                build_error(format!("is not a Modicon reference number of a {}; a column \"numbering\" can give this row another numbering", table.format_name()))
            })?,
            Some(PointNumbering::OneBased) => number.checked_sub(1).ok_or_else(|| build_error("is not a one-based address".into()))?,
            None if is_modbus && self.columns.table.is_none() => {
                return Err(build_error(format!("has no table; if it is a reference number, add {NUMBERING_OPTION} modicon")));
            }
            Some(PointNumbering::Wire) | None => number,
        };
        let max_address = protocol.get_metadata().max_address;
        if address > max_address {
            let hint = convert_reference_number(table, number)
                .map_or_default(|address| format!("; on the wire it is {address}: add {NUMBERING_OPTION} modicon"));
            return Err(build_error(format!(
                "is above {max_address}, the highest {} address{hint}",
                protocol.get_name()
            )));
        }
        Ok(address)
    }

    /// Returns the bit that the row denotes. `suffix` is the number after the point in its address.
    fn parse_bit(&self, record: &CsvRecord, suffix: Option<u8>, table: PointType) -> Result<Option<u8>> {
        let predicate = "is not a bit of a register; expected 0 to 15, where 0 is the least significant";
        let column_bit = parse_optional_cell(record, self.columns.bit, predicate, |text| {
            u8::try_from(parse_integer(text)?).ok().filter(|bit| u32::from(*bit) < u16::BITS)
        })?;
        let data_type = self.get_data_type(record);
        let may_be_bit = table.is_register() && data_type.is_none_or(|data_type| data_type.register_count() == 1);
        let is_float_suffix = self.has_float_addresses || !may_be_bit;
        let bit = column_bit.or(suffix.filter(|bit| *bit != 0 || !is_float_suffix));
        match bit {
            Some(_) if !may_be_bit => {
                Err(record.build_cell_error(self.columns.address, "has a bit, which only a single register can have"))
            }
            Some(bit) if u32::from(bit) >= u16::BITS => Err(record.build_cell_error(self.columns.address, predicate)),
            _ => Ok(bit),
        }
    }
}
