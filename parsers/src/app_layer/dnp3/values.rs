//! Converts objects into points and message attributes (IEEE 1815, annex A).

use nom::Parser;
use nom::bytes::complete::take;
use nom::sequence::preceded;

use super::codes::{function, group};
use super::object_layout::{FlagsPosition, NumberFormat, ObjectLayout, PointGroup, TIME_LENGTH, TimeFormat};
use crate::app_layer::EventBatch;
use crate::event::{MessageAttribute, Point, PointType, ValueKind};
use crate::nom_number::{le_u16, le_u32, u8};
use crate::nom_result::NomResult;
use crate::time::{Duration, Timestamp};

/// The variation of [`group::BINARY_COMMAND`] whose control applies to the points in the mask that follows it.
const PATTERN_CONTROL_BLOCK: u8 = 2;

/// Selects the status code from the first octet of a command event.
const COMMAND_STATUS_MASK: u8 = 0x7F;

/// A control relay output block.
#[derive(Clone, Copy)]
struct RelayBlock {
    control_code: u8,
    count: u8,
    on_ms: u32,
    off_ms: u32,
    status: u8,
}

/// Appends the objects of one fragment to a batch.
pub struct ValueDecoder<'a> {
    pub batch: &'a mut EventBatch,
    pub function: u8,
    pub is_request: bool,
    /// This field and the next three describe the current object header.
    pub kind: ValueKind,
    point_type: Option<PointType>,
    group: u8,
    variation: u8,
    /// The index in `batch.points` of the fragment's first point.
    first_point_index: usize,
    /// The latest common time of occurrence, which relative times count from.
    common_time: Option<Timestamp>,
    /// The latest pattern control block.
    pattern_block: Option<RelayBlock>,
}

impl<'a> ValueDecoder<'a> {
    pub fn new(batch: &'a mut EventBatch, function: u8, is_request: bool) -> Self {
        ValueDecoder {
            first_point_index: batch.points.len(),
            batch,
            function,
            is_request,
            kind: ValueKind::Reading,
            point_type: None,
            group: 0,
            variation: 0,
            common_time: None,
            pattern_block: None,
        }
    }

    /// Sets the object header that the following calls to [`Self::decode_objects`] belong to.
    pub fn begin_block(&mut self, group: u8, variation: u8, point_group: Option<PointGroup>) {
        let response_kind = point_group.map_or(ValueKind::Reading, |points| points.kind);
        self.group = group;
        self.variation = variation;
        self.point_type = point_group.map(|points| points.point_type);
        self.kind = if self.is_request { ValueKind::Write } else { response_kind };
    }

    /// Decodes up to `count` objects with consecutive indexes from `first_index`, as far as `data` holds whole ones.
    pub fn decode_objects(&mut self, layout: ObjectLayout, first_index: u32, count: usize, data: &[u8]) {
        let iter_objects = || data.chunks_exact(layout.get_size().unwrap_or(1).max(1)).take(count);
        match layout {
            ObjectLayout::Packed(bit_width) => {
                self.decode_packed(bit_width, first_index, count.min(data.len() * 8 / bit_width), data);
            }
            ObjectLayout::Value(number_format, flags_position, time_format) => {
                let point_index = self.get_point_count();
                self.decode_numbers(number_format, flags_position, first_index, iter_objects());
                if self.kind == ValueKind::CommandEvent {
                    let points = &mut self.batch.points[self.first_point_index + point_index..];
                    points.iter_mut().for_each(|point| point.flags &= COMMAND_STATUS_MASK);
                }
                if time_format != TimeFormat::Absent {
                    self.decode_times(time_format, point_index, 1 + number_format.get_size(), iter_objects());
                }
            }
            ObjectLayout::RelayBlock if self.variation == PATTERN_CONTROL_BLOCK => {
                self.pattern_block = parse_relay_block(data);
            }
            ObjectLayout::RelayBlock => {
                for (position, block) in iter_objects().filter_map(parse_relay_block).enumerate() {
                    self.push_relay_control(first_index.wrapping_add(position as u32), block);
                }
            }
            ObjectLayout::Time(_) => {
                self.batch.attributes.extend(iter_objects().map(read_time).map(MessageAttribute::Clock));
            }
            ObjectLayout::IndexedTime => {
                self.batch.attributes.extend(iter_objects().enumerate().map(|(position, object)| {
                    let index = first_index.wrapping_add(position as u32);
                    MessageAttribute::IndexedTime { index, time: read_time(object) }
                }));
            }
            ObjectLayout::CommonTime => self.common_time = iter_objects().next_back().map(read_time),
            ObjectLayout::Attribute => self.batch.attributes.extend(parse_device_attribute(self.variation, data)),
            ObjectLayout::FreeFormat => {
                self.batch.attributes.extend(parse_free_format(self.group, self.variation, self.function, data));
            }
            ObjectLayout::Opaque(_) => {}
        }
    }

    /// Returns the number of points decoded from this fragment so far.
    fn get_point_count(&self) -> usize {
        self.batch.points.len() - self.first_point_index
    }

    /// Decodes `count` states of `bit_width` bits each, least significant bits first.
    fn decode_packed(&mut self, bit_width: usize, first_index: u32, count: usize, data: &[u8]) {
        let Some(point_type) = self.point_type else { return };
        let states = (0..count).map(|position| {
            let bit_offset = position * bit_width;
            let state = data[bit_offset / 8] >> (bit_offset % 8) & ((1 << bit_width) - 1);
            (first_index.wrapping_add(position as u32), state)
        });
        // A pattern mask selects the points that the preceding pattern control block applies to.
        if self.group == group::BINARY_COMMAND {
            let Some(block) = self.pattern_block else { return };
            for (address, _) in states.filter(|&(_, state)| state == 1) {
                self.push_relay_control(address, block);
            }
            return;
        }
        let kind = self.kind;
        let flags = kind.get_default_flags();
        let points = states.map(|(address, state)| Point { value: state.into(), address, point_type, kind, flags });
        self.batch.points.extend(points);
    }

    /// This is the hottest loop of the parser, so it selects `format` once and reads each fixed-size object by offset
    /// instead of running nom for each.
    #[inline]
    fn decode_numbers<'b>(
        &mut self,
        format: NumberFormat,
        flags_position: FlagsPosition,
        first_index: u32,
        objects: impl Iterator<Item = &'b [u8]>,
    ) {
        let value_offset = usize::from(flags_position == FlagsPosition::BeforeValue);
        macro_rules! push_numbers {
            ($type:ty) => {
                self.push_points(flags_position, first_index, objects, |object| {
                    <$type>::from_le_bytes(read_array(&object[value_offset..])).into()
                })
            };
        }
        match format {
            NumberFormat::State => {
                self.push_points(flags_position, first_index, objects, |object| (object[0] >> 7).into())
            }
            NumberFormat::DoubleState => {
                self.push_points(flags_position, first_index, objects, |object| (object[0] >> 6).into());
            }
            NumberFormat::U16 => push_numbers!(u16),
            NumberFormat::U32 => push_numbers!(u32),
            NumberFormat::I16 => push_numbers!(i16),
            NumberFormat::I32 => push_numbers!(i32),
            NumberFormat::F32 => push_numbers!(f32),
            NumberFormat::F64 => push_numbers!(f64),
        }
    }

    /// Appends a point for each of `objects`, with the value that `read_value` extracts from it.
    #[inline]
    fn push_points<'b>(
        &mut self,
        flags_position: FlagsPosition,
        first_index: u32,
        objects: impl Iterator<Item = &'b [u8]>,
        read_value: impl Fn(&[u8]) -> f64,
    ) {
        let Some(point_type) = self.point_type else { return };
        let kind = self.kind;
        let default_flags = kind.get_default_flags();
        self.batch.points.extend(objects.enumerate().map(|(position, object)| {
            let flags = match (flags_position, object) {
                (FlagsPosition::BeforeValue, &[octet, ..]) | (FlagsPosition::AfterValue, &[.., octet]) => octet,
                _ => default_flags,
            };
            let address = first_index.wrapping_add(position as u32);
            Point { value: read_value(object), address, point_type, kind, flags }
        }));
    }

    /// Appends the time at `time_offset` in each of `objects`, whose points start at `point_index` in the message. A
    /// relative time without a common time is omitted.
    fn decode_times<'b>(
        &mut self,
        format: TimeFormat,
        point_index: usize,
        time_offset: usize,
        objects: impl Iterator<Item = &'b [u8]>,
    ) {
        let base_time = if format == TimeFormat::Absolute { Some(Timestamp::EPOCH) } else { self.common_time };
        let Some(base_time) = base_time else { return };
        self.batch.attributes.extend(objects.enumerate().map(|(position, object)| MessageAttribute::PointTime {
            point_index: (point_index + position) as u32,
            time: base_time + read_milliseconds(&object[time_offset..]),
        }));
    }

    fn push_relay_control(&mut self, address: u32, block: RelayBlock) {
        let RelayBlock { control_code, count, on_ms, off_ms, status } = block;
        let point_index = self.get_point_count() as u32;
        self.batch.points.push(Point {
            value: control_code.into(),
            address,
            point_type: PointType::BinaryOutput,
            kind: ValueKind::Write,
            flags: status,
        });
        self.batch.attributes.push(MessageAttribute::RelayControl { point_index, count, on_ms, off_ms });
    }
}

/// Reads a little-endian integer from up to eight of `bytes`.
#[inline]
pub fn read_le_uint(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Returns the first `N` of `bytes`, or zeros if there are fewer.
#[inline]
fn read_array<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or([0; N])
}

/// Reads a number of milliseconds from up to six of `bytes`.
fn read_milliseconds(bytes: &[u8]) -> Duration {
    Duration::from_millis(read_le_uint(&bytes[..bytes.len().min(TIME_LENGTH)]) as i64)
}

fn read_time(bytes: &[u8]) -> Timestamp {
    Timestamp::EPOCH + read_milliseconds(bytes)
}

/// Returns `None` if `object` is truncated.
fn parse_relay_block(object: &[u8]) -> Option<RelayBlock> {
    let fields: NomResult<_> = (u8, u8, le_u32, le_u32, u8).parse(object);
    let (_, (control_code, count, on_ms, off_ms, status)) = fields.ok()?;
    Some(RelayBlock { control_code, count, on_ms, off_ms, status })
}

/// Parses a [`group::DEVICE_ATTRIBUTES`] object. Returns `None` if its data type or length is not supported.
fn parse_device_attribute(variation: u8, object: &[u8]) -> Option<MessageAttribute> {
    const VISIBLE_STRING: u8 = 1;
    const UNSIGNED_INTEGER: u8 = 2;
    const SIGNED_INTEGER: u8 = 3;
    const FLOAT: u8 = 4;
    const OCTET_STRING: u8 = 5;
    const BIT_STRING: u8 = 6;
    const TIME: u8 = 7;

    let header: NomResult<_> = (u8, u8).parse(object);
    let (data, (data_type, length)) = header.ok()?;
    let value = match (data_type, length) {
        (VISIBLE_STRING, _) => String::from_utf8_lossy(data).into(),
        (UNSIGNED_INTEGER, _) => read_le_uint(data).to_string(),
        (SIGNED_INTEGER, 1..=8) => {
            let unused_bits = 64 - 8 * u32::from(length);
            ((read_le_uint(data) << unused_bits) as i64 >> unused_bits).to_string()
        }
        (FLOAT, 4) => f32::from_le_bytes(read_array(data)).to_string(),
        (FLOAT, 8) => f64::from_le_bytes(read_array(data)).to_string(),
        (OCTET_STRING | BIT_STRING, _) => hex::encode(data),
        (TIME, 6) => read_time(data).to_string(),
        _ => return None,
    };
    let name = match variation {
        242 => "software version",
        243 => "hardware version",
        244 => "owner name",
        245 => "location",
        246 => "id code",
        247 => "device name",
        248 => "serial number",
        249 => "subset and conformance",
        250 => "product name",
        252 => "vendor name",
        _ => return Some(MessageAttribute::Identity { name: format!("attribute {variation}"), value }),
    };
    Some(MessageAttribute::Identity { name: name.into(), value })
}

/// Parses a file or authentication error object. Returns `None` for other objects, and if `object` is truncated.
fn parse_free_format(group: u8, variation: u8, function: u8, object: &[u8]) -> Option<MessageAttribute> {
    const FILE_COMMAND: u8 = 3;
    const FILE_COMMAND_STATUS: u8 = 4;
    const FILE_TRANSPORT_STATUS: u8 = 6;
    const FILE_DESCRIPTOR: u8 = 7;
    const FILE_SPECIFICATION: u8 = 8;
    const AUTHENTICATION_ERROR: u8 = 7;

    let build_file =
        |name: &[u8], is_write| MessageAttribute::File { name: String::from_utf8_lossy(name).into(), is_write };
    let parse_file_error =
        |offset: usize| object.get(offset).filter(|code| **code != 0).map(|&code| MessageAttribute::FileError { code });
    match (group, variation) {
        (group::FILE, FILE_COMMAND) => {
            let is_write = function == function::DELETE_FILE || is_write_mode(object)?;
            Some(build_file(parse_file_name(object)?, is_write))
        }
        // The status follows the handle, the file size, the block size and the request id.
        (group::FILE, FILE_COMMAND_STATUS) => parse_file_error(12),
        // The status follows the handle and the block number.
        (group::FILE, FILE_TRANSPORT_STATUS) => parse_file_error(8),
        (group::FILE, FILE_DESCRIPTOR) => Some(build_file(parse_file_name(object)?, false)),
        (group::FILE, FILE_SPECIFICATION) => Some(build_file(object, false)),
        (group::AUTHENTICATION, AUTHENTICATION_ERROR) => {
            // The code follows the challenge sequence number, the user number and the association id.
            let code: NomResult<_> = preceded((le_u32, le_u16, le_u16), u8).parse(object);
            code.ok().map(|(_, code)| MessageAttribute::AuthenticationError { code })
        }
        _ => None,
    }
}

/// Returns the name in a file `object`, which starts with that name's offset and length.
fn parse_file_name(object: &[u8]) -> Option<&[u8]> {
    let fields: NomResult<_> = (le_u16, le_u16).parse(object);
    let (_, (offset, length)) = fields.ok()?;
    object.get(offset.into()..)?.get(..length.into())
}

/// Returns whether a file `command` has the mode write or append, or `None` if it is truncated.
fn is_write_mode(command: &[u8]) -> Option<bool> {
    const MODE_OFFSET: usize = 20;
    const WRITE_MODE: u16 = 2;
    const APPEND_MODE: u16 = 3;

    let mode: NomResult<_> = preceded(take(MODE_OFFSET), le_u16).parse(command);
    mode.ok().map(|(_, mode)| matches!(mode, WRITE_MODE | APPEND_MODE))
}
