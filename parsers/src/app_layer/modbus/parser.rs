//! The Modbus state of one flow: selects the framing, and converts each PDU into a message.

use super::codes::{EXCEPTION_BIT, function};
use super::direction::DirectionEstimator;
use super::echo::EchoFilter;
use super::mbap::{self, MbapHeader};
use super::operation::READ_FUNCTIONS;
use super::transaction::{PendingRequest, ResponseKey, TransactionTable};
use super::{METADATA, ModbusHeader, ascii, length, partial, pdu, rtu, umas};
use crate::app_layer::ProtocolHeader;
use crate::app_layer::context::{ParsedMessage, ParserContext};
use crate::app_layer::parser::{AppLayerParser, Confidence, Framing, ParseResult, ProbeResult, SyncState};
use crate::event::{Direction, FlowRecord, ProtocolViolations};
use crate::nom_number::{be_u16, u8};
use crate::stable_hash::hash_bytes;

#[derive(Default)]
pub struct ModbusParser {
    pub(super) direction_estimator: DirectionEstimator,
    transactions: TransactionTable,
    pub(super) echo_filter: EchoFilter,
    /// The ids in the latest MBAP frame.
    pub(super) last_mbap_ids: Option<mbap::FrameIds>,
    /// The CRC work spent on false RTU frame candidates, in bytes, less the allowance earned since.
    pub(super) rtu_search_cost: usize,
}

/// A PDU with the fields of its framing.
pub(super) struct ModbusFrame<'a> {
    pub transaction_id: Option<u16>,
    pub unit: u8,
    pub direction: Direction,
    pub pdu: &'a [u8],
    pub violations: ProtocolViolations,
}

impl AppLayerParser for ModbusParser {
    #[inline]
    fn probe(bytes: &[u8], service_port: u16) -> ProbeResult {
        let max_confidence = if mbap::is_bare_function(bytes) { Confidence::Weak } else { Confidence::Strong };
        let confidence =
            mbap::probe_frame(bytes).min(max_confidence).upgrade_on_port(service_port, METADATA.default_port);
        let mbap_result = ProbeResult { confidence, framing: Framing::Native };
        if mbap_result == ProbeResult::BEST {
            return mbap_result;
        }
        let rtu_result = ProbeResult { confidence: rtu::probe_frame(bytes), framing: Framing::Serial };
        let ascii_result = ProbeResult { confidence: ascii::probe_frame(bytes), framing: Framing::Text };
        mbap_result.max(rtu_result).max(ascii_result)
    }

    /// Other protocols contain MBAP-like bytes by chance, so only the default port is searched for those.
    fn find_frame(bytes: &[u8], service_port: u16) -> Option<usize> {
        let mbap_offset = if service_port == METADATA.default_port { mbap::find_frame(bytes) } else { None };
        mbap_offset.or_else(|| ascii::find_frame(bytes))
    }

    fn probe_partial_frame(bytes: &[u8]) -> bool {
        partial::is_consistent_mbap_prefix(bytes)
    }

    fn get_exchange_key(frame: &[u8], framing: Framing) -> Option<[u8; 4]> {
        let mut buffer = ascii::EMPTY_BODY;
        let (pdu, transaction_id, unit) = match framing {
            Framing::Native => {
                let (pdu, MbapHeader { ids, .. }) = mbap::parse_header(frame).ok()?;
                (pdu, ids.transaction_id, ids.unit)
            }
            Framing::Serial => frame.split_first().map(|(&unit, pdu)| (pdu, 0, unit))?,
            Framing::Text => ascii::decode_prefix(frame, &mut buffer).map(|(unit, pdu)| (pdu, 0, unit))?,
        };
        let [id_high, id_low] = transaction_id.to_be_bytes();
        Some([id_high, id_low, unit, pdu.first()? & !EXCEPTION_BIT])
    }

    fn reset(&mut self, flow: &FlowRecord) {
        self.direction_estimator = DirectionEstimator::new(flow);
        self.transactions.reset();
        self.echo_filter = EchoFilter::default();
        self.last_mbap_ids = None;
        self.rtu_search_cost = 0;
    }

    #[inline(always)]
    fn parse_frame(
        &mut self,
        bytes: &[u8],
        framing: Framing,
        sync: SyncState,
        is_final: bool,
        context: &mut ParserContext,
    ) -> ParseResult {
        match framing {
            Framing::Native => self.parse_mbap_frame(bytes, sync, is_final, context),
            Framing::Serial => self.parse_rtu_frame(bytes, sync, is_final, context),
            Framing::Text => self.parse_ascii_frame(bytes, context),
        }
    }

    fn parse_partial_frame(&mut self, bytes: &[u8], framing: Framing, context: &mut ParserContext) -> Option<usize> {
        self.emit_partial_frame(bytes, framing, context)
    }

    fn on_gap(&mut self) {
        self.transactions.on_gap();
    }

    fn is_idle(&self) -> bool {
        !self.transactions.has_pending_requests()
    }
}

impl ModbusParser {
    /// Emits the message of an RTU or ASCII frame with a valid checksum, unless it is the echo of a request.
    #[inline]
    pub(super) fn emit_serial_frame(&mut self, unit: u8, pdu: &[u8], context: &mut ParserContext) {
        let is_from_device = self.direction_estimator.get_direction(context.side) == Direction::Response;
        if is_from_device && self.echo_filter.check_echo(unit, pdu) {
            return;
        }
        let (direction, _) = self.direction_estimator.classify_pdu(pdu, context);
        if direction == Direction::Request {
            self.echo_filter.add_request(unit, pdu);
        }
        let violations = length::find_violations(direction, pdu);
        self.emit_frame(ModbusFrame { transaction_id: None, unit, direction, pdu, violations }, context);
    }

    /// Parses the PDU of `frame`, matches it with its request if it is a response, and emits the message.
    #[inline(always)]
    pub(super) fn emit_frame(&mut self, frame: ModbusFrame, context: &mut ParserContext) {
        self.emit_captured_bytes(frame, 0, context);
    }

    /// Like [`Self::emit_frame`], for a PDU whose last `missing_length` bytes were sent but not captured.
    #[inline(always)]
    pub(super) fn emit_captured_bytes(
        &mut self,
        frame: ModbusFrame,
        missing_length: usize,
        context: &mut ParserContext,
    ) {
        let ModbusFrame { transaction_id, unit, direction, pdu, violations } = frame;
        let Some((&code, data)) = pdu.split_first() else { return };
        let start = context.get_batch_offsets();
        let subfunction = parse_subfunction(code, direction, data);
        let is_umas_error = code == function::UMAS && direction == Direction::Response && umas::is_error(data);
        let build_message = |unit: u8, function, exception, request, pdu_violations| ParsedMessage {
            direction,
            unit: unit.into(),
            function: Some(function),
            size: pdu.len() + missing_length,
            header: ProtocolHeader::Modbus(ModbusHeader { transaction_id, exception, subfunction, is_umas_error }),
            request,
            violations: violations | pdu_violations,
            content_hash: hash_bytes(0, pdu),
        };
        let check_truncation = |is_complete: bool| {
            if is_complete || missing_length > 0 { ProtocolViolations::empty() } else { ProtocolViolations::TRUNCATED }
        };
        if direction == Direction::Request {
            let addresses = pdu::parse_request(code, data, context.batch).ok();
            let request = PendingRequest {
                time: context.meta.time,
                frame_number: context.meta.frame_number,
                transaction_id,
                unit,
                function: code,
                addresses: addresses.unwrap_or_default(),
                is_before_gap: false,
            };
            self.transactions.add_request(request, context);
            // A request has no exception bit: 0x85 from a master is not a write.
            context.emit_message(start, build_message(unit, code, None, None, check_truncation(addresses.is_some())));
        } else {
            let function = code & !EXCEPTION_BIT;
            let byte_count = data.first().filter(|_| READ_FUNCTIONS.contains(&code)).map(|&count| count.into());
            let key = ResponseKey { transaction_id, unit, function, byte_count };
            let matched = self.transactions.match_response(key, context);
            let exception = (code & EXCEPTION_BIT != 0).then(|| data.first().copied().unwrap_or(0));
            let is_complete = pdu::parse_response(code, data, matched.addresses, context.batch).is_ok();
            let pdu_violations = matched.violations | check_truncation(is_complete);
            // Some devices put a fixed unit id in every response. The device is the one that the request addressed.
            let unit = matched.unit.unwrap_or(unit);
            context.emit_message(start, build_message(unit, function, exception, matched.request, pdu_violations));
        }
    }
}

/// Returns the subfunction or MEI type at the start of `data`, if the function `code` has one.
#[inline(always)]
fn parse_subfunction(code: u8, direction: Direction, data: &[u8]) -> Option<u16> {
    match code {
        function::DIAGNOSTICS => be_u16(data).ok().map(|(_, subfunction)| subfunction),
        function::ENCAPSULATED_INTERFACE => u8(data).ok().map(|(_, mei_type)| mei_type.into()),
        function::UMAS if direction == Direction::Request => Some(umas::parse_subfunction(data)),
        _ => None,
    }
}
