//! ASCII framing, as a terminal server forwards it: a colon, then the unit id, PDU and LRC in hexadecimal, then CR LF
//! (Modbus over Serial Line 1.02, 2.5.2).

use nom::branch::alt;
use nom::bytes::streaming::{tag, take_while_m_n};
use nom::combinator::{peek, recognize, verify};
use nom::number::streaming::u8;
use nom::sequence::{preceded, terminated};
use nom::{AsChar, Parser};

use super::codes::function;
use super::length::{self, MAX_LEGAL_PDU_LENGTH};
use super::parser::ModbusParser;
use crate::app_layer::context::ParserContext;
use crate::app_layer::parser::{Confidence, ParseResult};
use crate::event::Direction;
use crate::nom_result::NomResult;

const START: u8 = b':';
/// The unit id, the longest PDU and the LRC.
const MAX_BODY_LENGTH: usize = 1 + MAX_LEGAL_PDU_LENGTH + 1;
/// The colon, CR and LF.
const DELIMITER_LENGTH: usize = 3;
pub const MAX_FRAME_LENGTH: usize = get_frame_length(MAX_LEGAL_PDU_LENGTH);

/// Holds the decoded digits of one frame.
pub type BodyBuffer = [u8; MAX_BODY_LENGTH];
pub const EMPTY_BODY: BodyBuffer = [0; MAX_BODY_LENGTH];

pub const fn get_frame_length(pdu_length: usize) -> usize {
    2 * (1 + pdu_length + 1) + DELIMITER_LENGTH
}

/// Parses CR and the delimiter after it, which is LF until diagnostics subfunction 3 changes it. Also accepts the lone
/// CR or LF that some devices send.
fn parse_end(input: &[u8]) -> NomResult<'_, &[u8]> {
    let delimiter = alt((verify(u8, |&byte| byte != START), peek(u8)));
    alt((recognize((tag("\r"), delimiter)), tag("\n"))).parse(input)
}

/// Parses one frame, and returns its hexadecimal digits.
fn parse_digits(input: &[u8]) -> NomResult<'_, &[u8]> {
    let digits = take_while_m_n(0, 2 * MAX_BODY_LENGTH, AsChar::is_hex_digit);
    preceded(tag(&[START][..]), terminated(digits, parse_end)).parse(input)
}

/// Decodes pairs of hexadecimal `digits` into `buffer`, up to the first other character.
fn decode_digits<'a>(digits: &[u8], buffer: &'a mut BodyBuffer) -> &'a [u8] {
    let decode_pair = |pair: &[u8; 2]| Some(char::from(pair[0]).to_digit(16)? << 4 | char::from(pair[1]).to_digit(16)?);
    let mut length = 0;
    for (byte, value) in buffer.iter_mut().zip(digits.as_chunks().0.iter().map_while(decode_pair)) {
        *byte = value as u8;
        length += 1;
    }
    &buffer[..length]
}

/// Returns the unit id and as much of the PDU as `bytes` hold, without checking the LRC.
pub fn decode_prefix<'a>(bytes: &[u8], buffer: &'a mut BodyBuffer) -> Option<(u8, &'a [u8])> {
    let (&unit, pdu) = decode_digits(bytes.strip_prefix(&[START])?, buffer).split_first()?;
    Some((unit, pdu))
}

/// Returns the unit id and the nonempty PDU in `digits`, or `None` if they are too short or the LRC is wrong.
fn decode_body<'a>(digits: &[u8], buffer: &'a mut BodyBuffer) -> Option<(u8, &'a [u8])> {
    let body = decode_digits(digits, buffer);
    let is_valid = digits.len() == 2 * body.len() && body.iter().copied().fold(0, u8::wrapping_add) == 0;
    match body {
        [unit, pdu @ .., _lrc] if is_valid && !pdu.is_empty() => Some((*unit, pdu)),
        _ => None,
    }
}

/// Rates how well `bytes` match the start of an ASCII frame. An Intel HEX record has the same syntax and checksum, so a
/// strong match also needs a well-formed PDU.
pub fn probe_frame(bytes: &[u8]) -> Confidence {
    let is_well_formed = |pdu: &[u8]| {
        matches!(pdu, [function::DIAGNOSTICS, 0, _, _, _])
            || length::is_well_formed(Direction::Request, pdu)
            || length::is_well_formed(Direction::Response, pdu)
    };
    match parse_digits(bytes) {
        Ok((_, digits)) => match decode_body(digits, &mut { EMPTY_BODY }) {
            Some((_, pdu)) if is_well_formed(pdu) => Confidence::Strong,
            Some(_) => Confidence::Weak,
            None => Confidence::NoMatch,
        },
        Err(nom::Err::Incomplete(_)) => Confidence::Incomplete,
        Err(_) => Confidence::NoMatch,
    }
}

/// Returns the first offset in `bytes` at which [`probe_frame`] finds a strong match.
pub fn find_frame(bytes: &[u8]) -> Option<usize> {
    memchr::memchr_iter(START, bytes).find(|&offset| probe_frame(&bytes[offset..]) == Confidence::Strong)
}

impl ModbusParser {
    /// Implements `AppLayerParser::parse_frame` for ASCII framing. As in a device, every colon starts a new frame.
    #[inline(never)]
    pub(super) fn parse_ascii_frame(&mut self, bytes: &[u8], context: &mut ParserContext) -> ParseResult {
        let (rest, digits) = match parse_digits(bytes) {
            Ok(parsed) => parsed,
            Err(nom::Err::Incomplete(_)) => return ParseResult::Incomplete,
            Err(_) => {
                let next_start = (1..bytes.len()).find(|&offset| bytes[offset] == START);
                return ParseResult::Invalid(next_start.unwrap_or(bytes.len()));
            }
        };
        let length = bytes.len() - rest.len();
        let mut buffer = EMPTY_BODY;
        let Some((unit, pdu)) = decode_body(digits, &mut buffer) else { return ParseResult::BadCrc(length) };
        self.emit_serial_frame(unit, pdu, context);
        ParseResult::Frame { length, max_padding: 0 }
    }
}
