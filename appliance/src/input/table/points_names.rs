//! The names that vendors' manuals and SCADA exports give to tables, data types and byte orders.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::LazyLock;

use detector::asset::point_list::{ByteOrder, DataType};
use parsers::iec104::codes::{get_type_mnemonic, get_type_name};
use parsers::{PointType, Protocol, iec104};
use strum::IntoEnumIterator;

use super::header::normalize_name;

/// A data type, with the scaling that its name implies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NamedType {
    pub data_type: DataType,
    /// SEL's `LONG100` is a 32-bit integer in hundredths.
    pub divisor: f64,
}

/// Returns the table that `text` names. `DI` and `DO` exist in every protocol, and are taken from `protocol`.
pub fn parse_table_name(text: &str, protocol: Protocol) -> Option<PointType> {
    let key = normalize_name(text);
    let has_typed_points = protocol != Protocol::Modbus;
    if let Some(table) = PointType::iter().find(|table| normalize_name(table.into()) == key.trim_end_matches('s')) {
        return Some(table);
    }
    Some(match key.as_str() {
        "di" | "digitalinput" | "digitalinputs" if has_typed_points => PointType::BinaryInput,
        "do" | "digitaloutput" | "digitaloutputs" if has_typed_points => PointType::BinaryOutput,
        "0x" | "c" | "co" | "do" | "fc1" | "fc01" | "coilstatus" | "digitaloutput" | "digitaloutputs" => {
            PointType::Coil
        }
        "1x" | "di" | "fc2" | "fc02" | "discrete" | "inputstatus" | "digitalinput" | "digitalinputs" => {
            PointType::DiscreteInput
        }
        "3x" | "ir" | "fc4" | "fc04" | "input" | "inputreg" => PointType::InputRegister,
        "4x" | "hr" | "fc3" | "fc03" | "holding" | "holdingreg" => PointType::HoldingRegister,
        "bi" | "binary" | "singlebitbinaryinput" | "singlebitbinaryinputs" => PointType::BinaryInput,
        "dbi" | "dbbi" | "doublebit" | "doublebitbinaryinput" | "doublebitbinaryinputs" => PointType::DoubleBitInput,
        "bo" | "bos" | "crob" | "binaryoutputstatus" | "controlrelayoutputblock" => PointType::BinaryOutput,
        "ai" | "analog" | "analogue" | "analogueinput" | "analogueinputs" => PointType::AnalogInput,
        "ao" | "aos" | "analogoutputstatus" | "analogueoutput" | "analogueoutputs" => PointType::AnalogOutput,
        "bc" | "ci" | "cnt" | "ctr" | "binarycounter" | "binarycounters" => PointType::Counter,
        "frozenanaloginput" | "frozenanaloginputs" => PointType::FrozenAnalog,
        "spi" | "singlepointinformation" => PointType::BinaryInput,
        "dpi" | "doublepointinformation" => PointType::DoubleBitInput,
        "sco" | "dco" | "rco" => PointType::BinaryOutput,
        "mv" | "measuredvalue" | "measurand" => PointType::AnalogInput,
        "setpoint" | "setpointcommand" => PointType::AnalogOutput,
        _ => return parse_object_group(&key).or_else(|| parse_asdu_type(&key)),
    })
}

/// Parses the normalized mnemonic or name of an IEC 104 type, such as `mmenc1`, `mmenc`, `doublecommand` or `ti13`.
fn parse_asdu_type(key: &str) -> Option<PointType> {
    static TYPE_IDS: LazyLock<BTreeMap<String, u8>> = LazyLock::new(|| {
        let list_names = |type_id| {
            let mnemonic = get_type_mnemonic(type_id);
            let names = [mnemonic, mnemonic.and_then(|name| name.strip_suffix("_1")), get_type_name(type_id)];
            names.into_iter().flatten().map(move |name| (normalize_name(name), type_id))
        };
        (0..=u8::MAX).flat_map(list_names).collect()
    });
    iec104::get_point_type(TYPE_IDS.get(key).copied().or_else(|| key.strip_prefix("ti")?.parse().ok())?)
}

/// Parses the normalized name of a DNP3 object group, such as `group30` or `g30v1`.
fn parse_object_group(key: &str) -> Option<PointType> {
    let number = ["group", "object", "obj", "g"].iter().find_map(|prefix| key.strip_prefix(prefix))?;
    Some(match number.split('v').next()?.parse().ok()? {
        1 | 2 => PointType::BinaryInput,
        3 | 4 => PointType::DoubleBitInput,
        10..=12 => PointType::BinaryOutput,
        20 | 22 => PointType::Counter,
        21 | 23 => PointType::FrozenCounter,
        30 | 32 => PointType::AnalogInput,
        31 | 33 => PointType::FrozenAnalog,
        34 => PointType::Deadband,
        40..=42 => PointType::AnalogOutput,
        _ => return None,
    })
}

/// Returns true for a type that holds no number, which register maps list beside the measurements.
pub fn is_non_numeric_type(text: &str) -> bool {
    let key = normalize_name(text);
    ["string", "ascii", "char", "utf8", "text", "date", "pad", "ipaddr", "ipv6addr", "eui48"]
        .iter()
        .any(|prefix| key.starts_with(prefix))
}

/// Returns `None` for an unknown name, and for one whose width differs between vendors, such as `Integer` and `Int8`.
pub fn parse_type_name(text: &str) -> Option<NamedType> {
    let key = normalize_name(text).replace("ieee754", "").replace("ieee", "");
    let digits: String = key.chars().filter(char::is_ascii_digit).collect();
    let letters: String = key.chars().filter(|character| !character.is_ascii_digit()).collect();
    if let Some(divisor) = digits.parse().ok().filter(|divisor| [10.0, 100.0, 1000.0, 10_000.0].contains(divisor)) {
        return Some(NamedType { data_type: parse_unsized_name(&letters)?, divisor });
    }
    let data_type = if digits.is_empty() { parse_unsized_name(&letters) } else { parse_sized_name(&letters, &digits) }?;
    Some(NamedType { data_type, divisor: 1.0 })
}

/// Parses the names of Kepware, IEC 61131-3, SEL and SunSpec that have no width in them.
fn parse_unsized_name(key: &str) -> Option<DataType> {
    Some(match key {
        "bit" | "bool" | "boolean" | "binary" | "digital" => DataType::Bit,
        "short" | "int" | "signedshort" | "signedword" | "sunssf" => DataType::Int16,
        "word" | "uint" | "ushort" | "unsignedshort" | "unsignedword" | "bitmap" | "enum" => DataType::Uint16,
        "long" | "dint" | "signedlong" => DataType::Int32,
        "dword" | "udint" | "ulong" | "unsignedlong" | "doubleword" => DataType::Uint32,
        "llong" | "lint" | "longlong" => DataType::Int64,
        "qword" | "ulint" | "lword" | "ulonglong" => DataType::Uint64,
        "float" | "real" | "single" | "floatingpoint" => DataType::Float32,
        "double" | "lreal" => DataType::Float64,
        _ => return None,
    })
}

/// Returns the types of 16, 32 and 64 bits that `family`, a name without its width and without "bit", stands for.
fn list_sized_types(family: &str) -> Option<[Option<DataType>; 3]> {
    Some(match family {
        "i" | "s" | "int" | "sint" | "ints" | "signed" | "signedint" | "intsigned" => {
            [DataType::Int16, DataType::Int32, DataType::Int64].map(Some)
        }
        // `field` and `map` are what remains of `bitfield` and `bitmap`.
        "u" | "ui" | "uint" | "intu" | "unsigned" | "unsignedint" | "intunsigned" | "acc" | "enum" | "field"
        | "map" => [DataType::Uint16, DataType::Uint32, DataType::Uint64].map(Some),
        "f" | "r" | "fp" | "float" | "real" | "floatingpoint" => {
            [None, Some(DataType::Float32), Some(DataType::Float64)]
        }
        _ => return None,
    })
}

/// Parses a name such as `U32`, `INT16U`, `32-bit signed integer` or Ignition's `Float4`, given its `letters` and
/// its `digits`.
fn parse_sized_name(letters: &str, digits: &str) -> Option<DataType> {
    let letters = letters.replace("integer", "int");
    let [word, double_word, quad_word] =
        ["bit", "bits"].into_iter().find_map(|noun| list_sized_types(&letters.replace(noun, "")))?;
    // A width of 2 or 4 is in bytes. So is 8 for a float, but an integer may have 8 bits.
    match digits {
        "16" | "2" => word,
        "32" | "4" => double_word,
        "64" => quad_word,
        "8" => quad_word.filter(|data_type| data_type.is_float()),
        _ => None,
    }
}

/// `is_word_order` is true if the column is named for words, so that "little-endian" leaves the bytes in order.
pub fn parse_byte_order(text: &str, is_word_order: bool) -> Option<ByteOrder> {
    let key = normalize_name(text);
    Some(match key.as_str() {
        "big" | "bigendian" | "be" | "mswfirst" | "highwordfirst" | "abcdefgh" => ByteOrder::Abcd,
        "wordswap" | "wordswapped" | "lswfirst" | "lowwordfirst" | "ghefcdab" => ByteOrder::Cdab,
        "little" | "littleendian" | "le" if is_word_order => ByteOrder::Cdab,
        "byteswap" | "byteswapped" | "badcfehg" => ByteOrder::Badc,
        "little" | "littleendian" | "le" | "hgfedcba" => ByteOrder::Dcba,
        _ => return ByteOrder::from_str(&key).ok(),
    })
}
