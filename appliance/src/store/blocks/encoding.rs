//! The encoding of one series within a block: variable-length integers, and rows that depend on the previous row.

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Replaces postcard's error messages, which only name its internal types.
pub const DAMAGED_MESSAGE: &str = "the data is damaged";

/// A type that is stored in blocks. By default it is encoded with postcard, as every type is in a block of version 1.
pub trait StoredRow: Serialize + DeserializeOwned + PartialEq {
    /// Appends the row to `output`. `state` is zero for the first row of a series in a block, and is then the row's own.
    fn encode(&self, _state: &mut u64, output: &mut Vec<u8>) -> Result<()> {
        postcard::to_extend(self, output)?;
        Ok(())
    }

    /// Decodes one row from the start of `input`, and advances `input` past it.
    fn decode(_state: &mut u64, input: &mut &[u8]) -> Result<Self> {
        take_postcard(input)
    }
}

/// Decodes one value from the start of `input`, and advances `input` past it.
pub fn take_postcard<T: DeserializeOwned>(input: &mut &[u8]) -> Result<T> {
    let (value, remaining) = postcard::take_from_bytes(input).ok().context(DAMAGED_MESSAGE)?;
    *input = remaining;
    Ok(value)
}

/// Maps integers of small magnitude to small unsigned ones.
pub fn encode_zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)).cast_unsigned()
}

pub fn decode_zigzag(value: u64) -> i64 {
    (value >> 1).cast_signed() ^ -(value & 1).cast_signed()
}

/// Appends `value` as postcard does, without the cost of a serializer for each value.
#[inline]
pub fn put_varint(mut value: u64, output: &mut Vec<u8>) {
    while value >= 0x80 {
        output.push(value as u8 | 0x80);
        value >>= 7;
    }
    output.push(value as u8);
}

pub fn put_bytes(bytes: &[u8], output: &mut Vec<u8>) {
    put_varint(bytes.len() as u64, output);
    output.extend_from_slice(bytes);
}

pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let len: usize = take_postcard(input)?;
    input.split_off(..len).context(DAMAGED_MESSAGE)
}

/// Encodes each time as the change of the interval, which is near zero for a polled value.
#[derive(Default)]
pub struct TimeCoder {
    previous_offset: i64,
    previous_interval: i64,
}

impl TimeCoder {
    #[inline]
    pub fn encode_offset(&mut self, offset: i64, output: &mut Vec<u8>) {
        let interval = offset.wrapping_sub(self.previous_offset);
        put_varint(encode_zigzag(interval.wrapping_sub(self.previous_interval)), output);
        *self = TimeCoder { previous_offset: offset, previous_interval: interval };
    }

    pub fn decode_offset(&mut self, input: &mut &[u8]) -> Result<i64> {
        self.previous_interval = self.previous_interval.wrapping_add(take_postcard(input)?);
        self.previous_offset = self.previous_offset.wrapping_add(self.previous_interval);
        Ok(self.previous_offset)
    }
}
