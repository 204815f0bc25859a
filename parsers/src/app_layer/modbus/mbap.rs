//! MBAP framing (Modbus Messaging on TCP/IP 1.0b, 3.1.3). Real devices send wrong length fields, which are tolerated.

use nom::Parser;
use nom::bytes::complete::take;
use nom::combinator::verify;

use super::codes::function::UMAS;
use super::length::{self, MAX_LEGAL_PDU_LENGTH, PduLength};
use super::parser::{ModbusFrame, ModbusParser};
use super::umas;
use crate::app_layer::context::ParserContext;
use crate::app_layer::parser::{Confidence, ParseResult, SyncState};
use crate::event::{Direction, ProtocolViolations};
use crate::nom_number::{be_u16, u8};
use crate::nom_result::NomResult;

pub const HEADER_LENGTH: usize = 7;
/// The specification allows 253. This is the length of a read/write request with the largest byte count.
const MAX_PDU_LENGTH: usize = 265;
pub const MAX_FRAME_LENGTH: usize = HEADER_LENGTH + umas::MAX_PDU_LENGTH;
/// Masters increment their transaction ids, so the first id after a gap is rarely further than this from the last.
const MAX_ID_DISTANCE: u16 = 64;

#[derive(Clone, Copy)]
pub struct FrameIds {
    pub transaction_id: u16,
    pub unit: u8,
}

#[derive(Clone, Copy)]
pub struct MbapHeader {
    pub ids: FrameIds,
    /// The PDU length that the length field declares, or `None` if no PDU can have that length.
    pub declared_length: Option<usize>,
}

#[inline(always)]
pub fn parse_header(bytes: &[u8]) -> NomResult<'_, MbapHeader> {
    // Taking the whole header first lets the compiler drop the length check of each field.
    let (rest, header) = take(HEADER_LENGTH).parse(bytes)?;
    let (_, (transaction_id, _protocol_id, length_field, unit)) =
        (be_u16, verify(be_u16, |&id| id == 0), be_u16, u8).parse(header)?;
    let is_possible = |length: &usize| {
        (1..=MAX_PDU_LENGTH).contains(length)
            || rest.first() == Some(&UMAS) && (1..=umas::MAX_PDU_LENGTH).contains(length)
    };
    let declared_length = usize::from(length_field).checked_sub(1).filter(is_possible);
    Ok((rest, MbapHeader { ids: FrameIds { transaction_id, unit }, declared_length }))
}

/// Returns true if `bytes`, however short, can be the start of a frame: the protocol id and the high byte of the length
/// are zero, and the length includes a unit id and a function code. Only a UMAS frame may be longer.
fn is_header_prefix(bytes: &[u8]) -> bool {
    if let [_, _, 0, 0, high_byte @ 1..=u8::MAX, rest @ ..] = bytes {
        return usize::from(*high_byte) << 8 <= umas::MAX_PDU_LENGTH && rest.get(2).is_none_or(|&code| code == UMAS);
    }
    bytes.iter().take(5).skip(2).all(|&byte| byte == 0) && bytes.get(5).is_none_or(|&length| length >= 2)
}

/// Rejects the start of `bytes`. Skips to the next header with a possible length, or to a tail too short to evaluate.
#[cold]
fn skip_to_next_header(bytes: &[u8]) -> ParseResult {
    let is_candidate =
        |offset: &usize| parse_header(&bytes[*offset..]).is_ok_and(|(_, header)| header.declared_length.is_some());
    let end = bytes.len().saturating_sub(HEADER_LENGTH).max(1);
    ParseResult::Implausible((1..end).find(is_candidate).unwrap_or(end))
}

fn is_request_or_response(pdu: &[u8]) -> bool {
    length::is_well_formed(Direction::Request, pdu) || length::is_well_formed(Direction::Response, pdu)
}

/// Rates how well `bytes` match the start of an MBAP frame.
pub fn probe_frame(bytes: &[u8]) -> Confidence {
    let Ok((payload @ [_, ..], header)) = parse_header(bytes) else {
        return if is_header_prefix(bytes) { Confidence::Incomplete } else { Confidence::NoMatch };
    };
    let fills_payload = |direction| length::get_implied_length(direction, payload) == PduLength::Known(payload.len());
    let may_complete = |direction| match length::get_implied_length(direction, payload) {
        PduLength::Known(length) => Some(length) == header.declared_length,
        PduLength::Incomplete => true,
        PduLength::Unspecified => false,
    };
    match header.declared_length.map(|length| payload.split_at_checked(length)) {
        Some(Some((pdu, trailing))) if is_header_prefix(trailing) && is_request_or_response(pdu) => Confidence::Strong,
        Some(Some((pdu, trailing))) if is_header_prefix(trailing) || is_request_or_response(pdu) => Confidence::Weak,
        // The start of a PDU can look like a whole PDU of the other direction.
        Some(None) if may_complete(Direction::Request) || may_complete(Direction::Response) => Confidence::Incomplete,
        _ if fills_payload(Direction::Request) || fills_payload(Direction::Response) => Confidence::Weak,
        Some(None) => Confidence::Incomplete,
        _ => Confidence::NoMatch,
    }
}

/// Returns true if `bytes` hold only one frame, whose PDU is a function code without data. That is mostly zeros, which
/// the data of other protocols contains by chance.
pub fn is_bare_function(bytes: &[u8]) -> bool {
    parse_header(bytes)
        .is_ok_and(|(payload, header)| header.declared_length == Some(1) && payload.len() <= 1 + HEADER_LENGTH)
}

/// Returns the first offset in `bytes` at which [`probe_frame`] finds a strong match.
pub fn find_frame(bytes: &[u8]) -> Option<usize> {
    (0..bytes.len()).find(|&offset| {
        let candidate = &bytes[offset..];
        matches!(candidate, [_, _, 0, 0, 0, ..]) && probe_frame(candidate) == Confidence::Strong
    })
}

impl ModbusParser {
    /// Implements `AppLayerParser::parse_frame` for MBAP framing.
    #[inline(never)]
    pub(super) fn parse_mbap_frame(
        &mut self,
        bytes: &[u8],
        sync: SyncState,
        is_final: bool,
        context: &mut ParserContext,
    ) -> ParseResult {
        let Ok((payload @ [_, ..], header)) = parse_header(bytes) else {
            let is_protocol_id_zero = bytes.iter().take(4).skip(2).all(|&byte| byte == 0);
            return if is_protocol_id_zero { ParseResult::Incomplete } else { skip_to_next_header(bytes) };
        };
        if sync != SyncState::Synchronized
            && let Err(result) = self.validate_candidate(bytes, header, sync, context.side)
        {
            return result;
        }
        let MbapHeader { ids, declared_length } = header;
        let declared_pdu = declared_length.and_then(|length| payload.get(..length));
        // A modem's heartbeat and the start of the next response can combine into a header with an impossible length.
        if declared_length.is_none()
            && self.direction_estimator.get_direction(context.side) == Direction::Response
            && let Some(offset) = (1..HEADER_LENGTH).find(|&offset| probe_frame(&bytes[offset..]) == Confidence::Strong)
        {
            return ParseResult::Invalid(offset);
        }
        self.last_mbap_ids = Some(ids);
        let (direction, is_well_formed) =
            self.direction_estimator.classify_pdu(declared_pdu.unwrap_or(payload), context);
        let (pdu_length, violations) = match declared_pdu {
            Some(pdu) if is_well_formed && pdu.len() <= MAX_LEGAL_PDU_LENGTH => {
                (pdu.len(), ProtocolViolations::empty())
            }
            _ => match measure_irregular_pdu(direction, payload, declared_length, is_final) {
                Ok(measured) => measured,
                Err(result) => return result,
            },
        };
        let pdu = &payload[..pdu_length];
        let frame =
            ModbusFrame { transaction_id: Some(ids.transaction_id), unit: ids.unit, direction, pdu, violations };
        self.emit_frame(frame, context);
        let max_padding = declared_length.unwrap_or(0).saturating_sub(pdu_length);
        ParseResult::Frame { length: HEADER_LENGTH + pdu_length, max_padding }
    }

    /// Checks a frame from `side` that starts at no known boundary. Register values can resemble a header, so it must
    /// be consistent with earlier frames. The error is the result for the framer.
    #[cold]
    fn validate_candidate(
        &self,
        bytes: &[u8],
        header: MbapHeader,
        sync: SyncState,
        side: usize,
    ) -> Result<(), ParseResult> {
        let MbapHeader { ids, declared_length } = header;
        let payload = &bytes[HEADER_LENGTH..];
        let direction = self.direction_estimator.get_direction(side);
        let is_segment_start = sync == SyncState::SegmentStart;
        let is_same_unit = self.last_mbap_ids.is_none_or(|last| last.unit == ids.unit);
        let is_near_id = self.last_mbap_ids.is_none_or(|last| {
            (last.transaction_id.wrapping_sub(ids.transaction_id) as i16).unsigned_abs() <= MAX_ID_DISTANCE
        });
        let declared_pdu = declared_length.and_then(|length| payload.get(..length));
        let is_well_formed = declared_pdu.is_some_and(|pdu| length::is_well_formed(direction, pdu));
        let implied_length = length::get_implied_length(direction, payload);
        let fills_payload = declared_length == Some(payload.len()) || implied_length == PduLength::Known(payload.len());
        let has_plausible_ids =
            is_same_unit || is_segment_start && (is_near_id || fills_payload) || is_near_id && ids.unit != 0;
        let tolerates_malformed = is_segment_start && is_same_unit && (is_near_id || payload[0] != 0);
        let may_become_well_formed = match implied_length {
            PduLength::Known(length) => Some(length) == declared_length,
            PduLength::Incomplete => true,
            PduLength::Unspecified => false,
        };
        match probe_frame(bytes) {
            Confidence::Strong if is_well_formed && has_plausible_ids => Ok(()),
            Confidence::Strong if tolerates_malformed && !self.direction_estimator.is_confident() => Ok(()),
            Confidence::Weak if tolerates_malformed && (fills_payload || is_well_formed) => Ok(()),
            Confidence::Incomplete if tolerates_malformed || may_become_well_formed => Err(ParseResult::Incomplete),
            _ => Err(skip_to_next_header(bytes)),
        }
    }
}

/// Returns the length and the violations of the PDU at the start of `payload`, which is incomplete, malformed or of a
/// function with no implied length. The error is the result for the framer.
#[cold]
fn measure_irregular_pdu(
    direction: Direction,
    payload: &[u8],
    declared_length: Option<usize>,
    is_final: bool,
) -> Result<(usize, ProtocolViolations), ParseResult> {
    let implied_length = length::get_implied_length(direction, payload);
    let is_consistent = |length: usize| [PduLength::Known(length), PduLength::Unspecified].contains(&implied_length);
    let (pdu_length, violations) = match declared_length {
        Some(length) if length <= payload.len() && is_consistent(length) => (length, ProtocolViolations::empty()),
        _ => {
            let length = resolve_length_mismatch(payload, declared_length, implied_length, is_final)?;
            (length, ProtocolViolations::LENGTH_MISMATCH)
        }
    };
    Ok((pdu_length, violations | length::find_violations(direction, &payload[..pdu_length])))
}

/// Chooses between the declared and the implied length: the one after which another header follows or `payload` ends.
fn resolve_length_mismatch(
    payload: &[u8],
    declared_length: Option<usize>,
    implied_length: PduLength,
    is_final: bool,
) -> Result<usize, ParseResult> {
    let implied_length = match implied_length {
        PduLength::Known(length) if length <= MAX_PDU_LENGTH => Some(length),
        PduLength::Incomplete if declared_length.is_none() && payload.len() < MAX_PDU_LENGTH => {
            return Err(ParseResult::Incomplete);
        }
        _ => None,
    };
    let iter_candidates = || [implied_length, declared_length].into_iter().flatten();
    let fills_payload = |&length: &usize| length == payload.len();
    let precedes_header = |&length: &usize| {
        payload.get(length..).is_some_and(|trailing| trailing.len() > HEADER_LENGTH && is_header_prefix(trailing))
    };
    if let Some(length) = iter_candidates().find(precedes_header).or_else(|| iter_candidates().find(fills_payload)) {
        return Ok(length);
    }
    match iter_candidates().max() {
        None => Err(ParseResult::Invalid(1)),
        Some(max_length) if max_length > payload.len() && !is_final => Err(ParseResult::Incomplete),
        Some(max_length) => Ok(implied_length.unwrap_or(max_length).min(payload.len())),
    }
}
