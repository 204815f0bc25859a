//! The IEC 104 state of one flow: converts each APDU into a message.

use super::apci::{self, Apci, ApciError};
use super::asdu::{self, Objects};
use super::codes::{is_control_type, is_file_type};
use super::header::{AsduFlags, Frame, Iec104Header, SEQUENCE_MASK};
use super::roles::StationRoles;
use super::transaction::{TransactionKey, TransactionTable};
use super::{GLOBAL_ADDRESS, METADATA};
use crate::app_layer::ProtocolHeader;
use crate::app_layer::context::{ParsedMessage, ParserContext};
use crate::app_layer::parser::{AppLayerParser, Confidence, Framing, ParseResult, ProbeResult, SyncState};
use crate::event::{Direction, FlowRecord, MessageAttribute, ProtocolViolations};
use crate::stable_hash::hash_bytes;

#[derive(Default)]
pub struct Iec104Parser {
    transactions: TransactionTable,
    roles: StationRoles,
    /// For each side, the send sequence number of its next I frame. `None` at first, and after a loss.
    expected_sequences: [Option<u16>; 2],
    /// For each side, it has sent a frame, and the capture has all its bytes since then.
    is_gapless: [bool; 2],
}

impl AppLayerParser for Iec104Parser {
    #[inline]
    fn probe(bytes: &[u8], service_port: u16) -> ProbeResult {
        let confidence = apci::probe_frame(bytes).upgrade_on_port(service_port, METADATA.default_port);
        ProbeResult { confidence, framing: Framing::Native }
    }

    /// On the default port, a valid frame is accepted whatever follows it.
    fn find_frame(bytes: &[u8], service_port: u16) -> Option<usize> {
        if service_port == METADATA.default_port {
            apci::find_frame(bytes, apci::rate_frame)
        } else {
            apci::find_frame(bytes, apci::probe_frame)
        }
    }

    fn reset(&mut self, flow: &FlowRecord) {
        self.transactions.reset();
        self.roles = StationRoles::from_flow(flow);
        self.on_gap();
    }

    #[inline(never)]
    fn parse_frame(
        &mut self,
        bytes: &[u8],
        _framing: Framing,
        sync: SyncState,
        is_final: bool,
        context: &mut ParserContext,
    ) -> ParseResult {
        if sync != SyncState::Synchronized
            && let Some(result) = self.check_resynchronization(bytes, sync, context.side & 1)
        {
            return result;
        }
        let apci = match apci::parse_apci(bytes) {
            Ok(apci) => apci,
            Err(ApciError::Incomplete) => return ParseResult::Incomplete,
            Err(ApciError::NoFrame) => return ParseResult::Invalid(apci::find_next_start(bytes)),
        };
        let length = apci.get_frame_length();
        if bytes.len() < length && !is_final {
            return ParseResult::Incomplete;
        }
        let length = length.min(bytes.len());
        self.parse_apdu(&apci, &bytes[apci::HEADER_LENGTH..length], context);
        self.is_gapless[context.side & 1] = true;
        ParseResult::Frame { length, max_padding: 0 }
    }

    fn probe_partial_frame(bytes: &[u8]) -> bool {
        apci::rate_frame(bytes) == Confidence::Strong
    }

    #[cold]
    fn parse_partial_frame(&mut self, bytes: &[u8], _framing: Framing, context: &mut ParserContext) -> Option<usize> {
        let apci = apci::parse_apci(bytes).ok()?;
        let asdu = bytes.get(apci::HEADER_LENGTH..).filter(|asdu| asdu.len() >= asdu::IDENTIFIER_LENGTH)?;
        self.parse_apdu(&apci, asdu, context);
        self.is_gapless[context.side & 1] = false;
        // The capture truncated the ASDU, and its sender did not.
        context.clear_last_violations(ProtocolViolations::TRUNCATED);
        Some(apci.get_frame_length())
    }

    /// Responses repeat the fields of their request, so pending requests stay valid across a gap.
    fn on_gap(&mut self) {
        self.is_gapless = [false; 2];
        self.expected_sequences = [None; 2];
    }

    fn is_idle(&self) -> bool {
        !self.transactions.has_pending_requests()
    }
}

impl Iec104Parser {
    /// Returns `None` if `bytes`, which follow a gap or invalid data, are to be parsed as a frame.
    ///
    /// An APDU has no checksum. After a gap, one of an unknown type or a wrong length is more likely to be a part of
    /// another, so it is accepted only if it starts a segment and is confirmed. After invalid data it
    /// is accepted as the receiver may accept it, unless a well-formed frame starts inside it.
    #[cold]
    fn check_resynchronization(&mut self, bytes: &[u8], sync: SyncState, side: usize) -> Option<ParseResult> {
        self.expected_sequences[side] = None;
        let confidence = match (apci::rate_frame(bytes), apci::parse_apci(bytes)) {
            (Confidence::Strong, _) => Confidence::Strong,
            (_, Ok(apci)) if self.is_gapless[side] => {
                let inner_offset = apci::find_frame(&bytes[1..], apci::rate_frame);
                let has_inner_frame = inner_offset.is_some_and(|offset| 1 + offset < apci.get_frame_length());
                if has_inner_frame { Confidence::NoMatch } else { Confidence::Weak }
            }
            (Confidence::Weak, Ok(apci)) if sync == SyncState::SegmentStart => apci::confirm_weak_frame(&apci, bytes),
            (Confidence::Weak, _) => Confidence::NoMatch,
            (confidence, _) => confidence,
        };
        match confidence {
            Confidence::Strong | Confidence::Weak => None,
            Confidence::Incomplete => Some(ParseResult::Incomplete),
            Confidence::NoMatch => Some(ParseResult::Implausible(apci::find_next_start(bytes))),
        }
    }

    /// Emits the message of one APDU.
    #[inline(always)]
    fn parse_apdu(&mut self, apci: &Apci, asdu: &[u8], context: &mut ParserContext) {
        let mut header = Iec104Header { control: apci.control, ..Iec104Header::default() };
        let Frame::Information { send_sequence, receive_sequence } = apci.frame else {
            return self.emit_frame_message(header, asdu, context);
        };
        let side = context.side & 1;
        let expected_sequence = self.expected_sequences[side].replace((send_sequence + 1) & SEQUENCE_MASK);
        let Ok((bytes, identifier)) = asdu::parse_identifier(asdu) else {
            return self.emit_frame_message(header, asdu, context);
        };
        identifier.fill_header(&mut header);
        let type_id = identifier.type_id;
        let direction = self.roles.infer_asdu_direction(type_id, &header, side);
        let is_request = direction == Direction::Request;
        let time = context.meta.time;
        let start = context.get_batch_offsets();
        let mut violations = Objects { identifier, bytes, is_request, time }.parse_into(&mut header, context.batch);
        if let Some(expected) = expected_sequence.filter(|expected| *expected != send_sequence) {
            header.flags |= AsduFlags::SEQUENCE_BREAK;
            context.batch.attributes.push(MessageAttribute::SequenceBreak { expected });
        }

        let common_address = identifier.common_address;
        let key = TransactionKey { type_id, common_address, object_address: asdu::parse_address(bytes) };
        let mut request = None;
        if is_request {
            header.request_sequence = send_sequence;
            if !is_file_type(type_id) {
                self.transactions.add_request(key, &header, context);
            }
        } else {
            header.request_sequence = receive_sequence.wrapping_sub(1) & SEQUENCE_MASK;
            request = self.transactions.match_response(&key, &mut header, time);
            if request.is_none() && header.is_confirmation() && is_control_type(type_id) {
                violations |= context.get_unmatched_violations();
            }
        }
        let message = ParsedMessage {
            direction,
            unit: common_address,
            function: Some(type_id),
            size: apci.asdu_length,
            header: ProtocolHeader::Iec104(header),
            request,
            violations,
            content_hash: hash_bytes(0, asdu),
        };
        context.emit_message(start, message);
    }

    /// Emits the message of an S frame, a U frame, or an I frame whose `asdu` ends before its common address.
    fn emit_frame_message(&mut self, header: Iec104Header, asdu: &[u8], context: &mut ParserContext) {
        let function = header.get_control_function();
        let message = ParsedMessage {
            direction: self.roles.infer_frame_direction(function, context.side & 1),
            unit: GLOBAL_ADDRESS,
            function: asdu.first().copied(),
            size: asdu.len(),
            header: ProtocolHeader::Iec104(header),
            request: None,
            violations: if asdu.is_empty() { ProtocolViolations::empty() } else { ProtocolViolations::TRUNCATED },
            content_hash: hash_bytes(function.map_or(0, |function| function as u64), asdu),
        };
        context.emit_message(context.get_batch_offsets(), message);
    }
}
