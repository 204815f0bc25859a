//! The application protocol control information: a start octet, a length and four control octets (IEC 60870-5-104, 5).

use nom::Parser;
use nom::bytes::complete::tag;
use nom::sequence::preceded;

use super::asdu;
use super::header::Frame;
use crate::app_layer::parser::Confidence;
use crate::nom_number::{le_u16, u8};
use crate::nom_result::NomResult;

const START_BYTE: u8 = 0x68;
pub const HEADER_LENGTH: usize = 6;
/// The length field counts the control octets and the ASDU.
const CONTROL_LENGTH: u8 = 4;
/// The standard allows two bytes fewer. A longer APDU is decoded, since its receiver may accept it.
pub const MAX_FRAME_LENGTH: usize = 2 + u8::MAX as usize;

#[derive(Clone, Copy)]
pub struct Apci {
    pub control: [u16; 2],
    pub frame: Frame,
    /// Zero unless it is an I frame.
    pub asdu_length: usize,
}

pub enum ApciError {
    Incomplete,
    NoFrame,
}

impl Apci {
    pub fn get_frame_length(&self) -> usize {
        HEADER_LENGTH + self.asdu_length
    }
}

/// Parses and verifies the APCI at the start of `bytes`.
#[inline(always)]
pub fn parse_apci(bytes: &[u8]) -> Result<Apci, ApciError> {
    let Some(header) = bytes.first_chunk::<HEADER_LENGTH>() else {
        let is_prefix = matches!(bytes, [] | [START_BYTE] | [START_BYTE, CONTROL_LENGTH..=u8::MAX, ..]);
        return Err(if is_prefix { ApciError::Incomplete } else { ApciError::NoFrame });
    };
    let fields: NomResult<_> = preceded(tag(&[START_BYTE][..]), (u8, le_u16, le_u16)).parse(&header[..]);
    let (_, (length_field, first_word, second_word)) = fields.map_err(|_| ApciError::NoFrame)?;
    let control = [first_word, second_word];
    let frame = Frame::from_control(control).ok_or(ApciError::NoFrame)?;
    let asdu_length = length_field.checked_sub(CONTROL_LENGTH).ok_or(ApciError::NoFrame)?.into();
    if matches!(frame, Frame::Information { .. }) != (asdu_length > 0) {
        return Err(ApciError::NoFrame);
    }
    Ok(Apci { control, frame, asdu_length })
}

/// Rates the frame at the start of `bytes` by its own fields. The match is strong for an S or U frame, and for an I
/// frame whose length is the one that its type and object count require.
#[inline]
pub fn rate_frame(bytes: &[u8]) -> Confidence {
    match parse_apci(bytes) {
        Ok(Apci { asdu_length: 0, .. }) => Confidence::Strong,
        Ok(apci) => asdu::rate_asdu(&bytes[HEADER_LENGTH..], apci.asdu_length),
        Err(ApciError::Incomplete) => Confidence::Incomplete,
        Err(ApciError::NoFrame) => Confidence::NoMatch,
    }
}

/// Like [`rate_frame`], but the frame must also be complete, and be followed by nothing or by another frame. A Modbus
/// RTU request to unit 104 can be an S frame and two more bytes.
#[inline(always)]
pub fn probe_frame(bytes: &[u8]) -> Confidence {
    // Every payload of an unidentified flow is probed.
    if bytes.first().is_some_and(|byte| *byte != START_BYTE) { Confidence::NoMatch } else { probe_candidate(bytes) }
}

#[inline(never)]
fn probe_candidate(bytes: &[u8]) -> Confidence {
    let Ok(apci) = parse_apci(bytes) else { return rate_frame(bytes) };
    match bytes.get(apci.get_frame_length()..).map(parse_apci) {
        None => rate_frame(bytes).min(Confidence::Incomplete),
        Some(Ok(_) | Err(ApciError::Incomplete)) => rate_frame(bytes),
        Some(Err(ApciError::NoFrame)) => Confidence::NoMatch,
    }
}

/// Keeps the weak match of `apci` at the start of `bytes` only if it has a standard cause without flags, and is followed
/// by nothing or by a strong match.
#[cold]
pub fn confirm_weak_frame(apci: &Apci, bytes: &[u8]) -> Confidence {
    let has_plain_cause = asdu::has_plain_cause(&bytes[HEADER_LENGTH..]);
    match bytes.get(apci.get_frame_length()..) {
        _ if !has_plain_cause => Confidence::NoMatch,
        None => Confidence::Incomplete,
        Some(rest) if rest.is_empty() || rate_frame(rest) == Confidence::Strong => Confidence::Weak,
        Some(_) => Confidence::NoMatch,
    }
}

/// Returns the offset of the first strong match in `bytes`.
pub fn find_frame(bytes: &[u8], probe: impl Fn(&[u8]) -> Confidence) -> Option<usize> {
    memchr::memchr_iter(START_BYTE, bytes).find(|&offset| probe(&bytes[offset..]) == Confidence::Strong)
}

/// Returns the first nonzero offset at which a frame can start, or the length of `bytes` if there is none.
#[cold]
pub fn find_next_start(bytes: &[u8]) -> usize {
    memchr::memchr_iter(START_BYTE, bytes).find(|&offset| offset > 0).unwrap_or(bytes.len())
}
