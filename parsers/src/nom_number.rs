//! nom parsers for numbers, which behave as those of `nom::number::complete`.
//!
//! Those call `take_from` for each number. It inlines only with link-time optimisation, and keeps every bounds check.

use crate::nom_result::NomResult;

macro_rules! define_parsers {
    ($($name:ident: $type:ident::$convert:ident),* $(,)?) => {$(
        #[inline(always)]
        pub fn $name(input: &[u8]) -> NomResult<'_, $type> {
            let (bytes, rest) = input.split_first_chunk().ok_or(nom::Err::Error(()))?;
            Ok((rest, $type::$convert(*bytes)))
        }
    )*};
}

define_parsers! {
    u8: u8::from_be_bytes,
    be_u16: u16::from_be_bytes,
    be_u32: u32::from_be_bytes,
    le_u16: u16::from_le_bytes,
    le_u32: u32::from_le_bytes,
    le_i16: i16::from_le_bytes,
    le_i32: i32::from_le_bytes,
    le_f32: f32::from_le_bytes,
}
