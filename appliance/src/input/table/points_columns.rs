//! Finds the columns of a point list under the names that vendors and SCADA systems give them.

use std::ops::ControlFlow;

use anyhow::Result;
use parsers::Protocol;

use super::header::normalize_name;
use super::points_address::{is_reference_number, parse_integer, parse_ip_address, parse_type_id, split_table_prefix};
use super::points_names::parse_table_name;
use super::points_references::ReferenceColumns;
use super::reader::CsvReader;

// The normalized names of each column, in order of preference.
const DEVICE_KEYS: &[&str] =
    &["device", "ip", "ipaddress", "deviceip", "deviceipaddress", "ipaddr", "host", "deviceaddress"];
const TABLE_KEYS: &[&str] = &["table", "pointtype", "registertype", "objecttype", "iotype", "area", "objectgroup"];
const ADDRESS_KEYS: &[&str] = &[
    "address",
    "modbusaddress",
    "registeraddress",
    "startaddress",
    "register",
    "modbusregister",
    "registernumber",
    "addr",
    "pointindex",
    "dnpindex",
    "dnp3index",
    "pointnumber",
    "index",
];
/// These mark a list as one of IEC 104 points, and take precedence over [`ADDRESS_KEYS`].
const OBJECT_ADDRESS_KEYS: &[&str] = &["ioa", "informationobjectaddress", "objectaddress", "ioaaddress"];
/// The columns that can hold the type identification in such a list.
const TYPE_ID_KEYS: &[&str] = &["typeid", "ti", "typeidentification", "asdutype", "type"];
const NAME_KEYS: &[&str] =
    &["name", "pointname", "tag", "tagname", "signal", "signalname", "label", "parameter", "description"];
const UNIT_KEYS: &[&str] = &[
    "unitid",
    "linkaddress",
    "slaveid",
    "slaveaddress",
    "slave",
    "modbusid",
    "outstationaddress",
    "dnpaddress",
    "dnp3address",
    "commonaddress",
    "commonaddressofasdu",
    "asduaddress",
    "casdu",
    "ca",
    "coa",
    "stationaddress",
];
const UNITS_KEYS: &[&str] =
    &["units", "engunits", "engunit", "engineeringunits", "engineeringunit", "uom", "unitofmeasure"];
const ORDER_KEYS: &[&str] = &["order", "wordorder", "byteorder", "endianness"];
const SCALE_KEYS: &[&str] = &["scale", "multiplier", "factor", "resolution"];
const MIN_KEYS: &[&str] = &["min", "minimum", "minvalue", "lowlimit", "lowerlimit", "englow"];
const MAX_KEYS: &[&str] = &["max", "maximum", "maxvalue", "highlimit", "upperlimit", "enghigh"];
const WRITABLE_KEYS: &[&str] = &["writable", "writeable", "access", "clientaccess", "rw", "readwrite"];
/// Kepware's and Ignition's linear scaling, in the order of [`PointColumns::ranges`].
const RANGE_KEYS: [&str; 4] = ["rawlow", "rawhigh", "scaledlow", "scaledhigh"];

/// Returns the normalized names by which the header of a point list is recognised.
pub fn list_expected_keys() -> Vec<&'static str> {
    let other_keys = &["unit", "type", "datatype", "offset", "states"];
    [
        DEVICE_KEYS,
        TABLE_KEYS,
        ADDRESS_KEYS,
        OBJECT_ADDRESS_KEYS,
        TYPE_ID_KEYS,
        NAME_KEYS,
        UNIT_KEYS,
        UNITS_KEYS,
        ORDER_KEYS,
        SCALE_KEYS,
        MIN_KEYS,
        MAX_KEYS,
        WRITABLE_KEYS,
        other_keys,
    ]
    .concat()
}

/// The index of each column.
pub struct PointColumns {
    pub device: usize,
    /// `None` if each address names its table.
    pub table: Option<usize>,
    pub address: usize,
    /// The addresses are IEC 104 information object addresses, and a number under `table` is a type identification.
    pub has_object_addresses: bool,
    pub name: usize,
    pub unit: Option<usize>,
    pub bit: Option<usize>,
    pub numbering: Option<usize>,
    pub data_type: Option<usize>,
    pub byte_order: Option<usize>,
    pub is_word_order: bool,
    pub scale: Option<usize>,
    pub offset: Option<usize>,
    /// The low and high raw value, and the low and high scaled value.
    pub ranges: Option<[usize; 4]>,
    /// The kind of scaling between `ranges`.
    pub scaling_kind: Option<usize>,
    pub min: Option<usize>,
    pub max: Option<usize>,
    pub units: Option<usize>,
    pub writable: Option<usize>,
    pub states: Option<usize>,
    pub sentinel: Option<usize>,
    pub references: ReferenceColumns,
}

/// Returns true if `predicate` holds for a cell of `column`.
fn has_cell(reader: &CsvReader, column: usize, predicate: impl Fn(&str) -> bool) -> Result<bool> {
    let found = reader.scan_records(|record| {
        Ok(if predicate(record.get_cell(column)) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(found.is_some())
}

/// Returns the first column with one of `keys` that has a cell for which `predicate` holds.
fn find_column_by_content(
    reader: &CsvReader,
    keys: &[&str],
    predicate: impl Fn(&str) -> bool,
) -> Result<Option<usize>> {
    for key in keys {
        if let Some(column) = reader.find_column(&[key])?
            && has_cell(reader, column, &predicate)?
        {
            return Ok(Some(column));
        }
    }
    Ok(None)
}

impl PointColumns {
    pub fn from_reader(reader: &CsvReader) -> Result<PointColumns> {
        let first_device = reader.require_column(DEVICE_KEYS)?;
        let object_address = reader.find_column(OBJECT_ADDRESS_KEYS)?;
        let address = object_address.map_or_else(|| reader.require_column(ADDRESS_KEYS), Ok)?;
        let name = reader.require_column(NAME_KEYS)?;
        // `Device` may hold a name, beside `IP Address`.
        let device = find_column_by_content(reader, DEVICE_KEYS, |cell| parse_ip_address(cell).is_some())?;

        // `Type` is the table in a DNP3 point list, and the data type in a register map.
        let is_table_name = |cell: &str| {
            parse_table_name(cell, Protocol::Modbus).or_else(|| object_address.and(parse_type_id(cell))).is_some()
        };
        let table = match reader.find_column(&TABLE_KEYS[..1])? {
            Some(column) => Some(column),
            None => find_column_by_content(reader, &[TABLE_KEYS, TYPE_ID_KEYS].concat(), is_table_name)?,
        };
        let names_table = |cell: &str| is_reference_number(cell) || split_table_prefix(cell).is_some();
        if table.is_none() && !has_cell(reader, address, names_table)? {
            return Err(reader.build_missing_column_error(TABLE_KEYS[0]));
        }
        let type_column = reader.find_column(&["type"])?.filter(|column| Some(*column) != table);

        // `Unit` is a unit id, unless it holds units of measure only and no other column has them.
        let mut unit = reader.find_column(&["unit"])?;
        let mut units = reader.find_column(UNITS_KEYS)?;
        if let Some(column) = unit.filter(|_| units.is_none())
            && !has_cell(reader, column, |cell| parse_integer(cell).is_some())?
        {
            units = unit.take();
        }

        let [raw_low, raw_high, scaled_low, scaled_high] = RANGE_KEYS.map(|key| reader.find_column(&[key]));
        let ranges: Option<Vec<usize>> = [raw_low?, raw_high?, scaled_low?, scaled_high?].into_iter().collect();
        let ranges = ranges.and_then(|ranges| ranges.try_into().ok());
        let scaling = reader.find_column(&["scaling", "scalemode"])?;
        let byte_order = reader.find_column(ORDER_KEYS)?;
        Ok(PointColumns {
            device: device.unwrap_or(first_device),
            table,
            address,
            has_object_addresses: object_address.is_some(),
            name,
            unit: unit.or(reader.find_column(UNIT_KEYS)?),
            bit: reader.find_column(&["bit", "bitindex", "bitnumber"])?,
            numbering: reader.find_column(&["numbering"])?,
            data_type: type_column.or(reader.find_column(&["datatype", "dataformat", "format"])?),
            byte_order,
            is_word_order: byte_order.is_some_and(|column| normalize_name(&reader.column_names[column]) == "wordorder"),
            scale: reader.find_column(SCALE_KEYS)?.or(scaling.filter(|_| ranges.is_none())),
            offset: reader.find_column(&["offset"])?,
            ranges,
            scaling_kind: scaling.filter(|_| ranges.is_some()),
            min: reader.find_column(MIN_KEYS)?,
            max: reader.find_column(MAX_KEYS)?,
            units,
            writable: reader.find_column(WRITABLE_KEYS)?,
            states: reader.find_column(&["states"])?,
            sentinel: reader.find_column(&["sentinel", "notavailable"])?,
            references: ReferenceColumns::from_header(reader)?,
        })
    }

    pub fn iter_numeric_columns(&self) -> impl Iterator<Item = usize> {
        [self.scale, self.offset, self.min, self.max].into_iter().flatten().chain(self.ranges.into_iter().flatten())
    }

    /// Returns the names of the other columns. They are logged, so that a misspelled `scale` is noticed.
    pub fn list_unknown_columns(&self, reader: &CsvReader) -> Vec<String> {
        let mut known_columns = vec![self.device, self.address, self.name];
        known_columns.extend(
            [self.table, self.unit, self.bit, self.numbering, self.data_type, self.byte_order].iter().flatten(),
        );
        known_columns
            .extend([self.scaling_kind, self.units, self.writable, self.states, self.sentinel].iter().flatten());
        known_columns.extend(self.iter_numeric_columns().chain(self.references.iter_columns()));
        (reader.column_names.iter().enumerate())
            .filter(|(column, name)| !name.is_empty() && !known_columns.contains(column))
            .map(|(_, name)| name.clone())
            .collect()
    }
}
