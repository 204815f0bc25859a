//! The DNP3 state of one flow: converts each application fragment, and each link frame without one, into a message.

use nom::Parser;

use super::codes::function::{
    AUTHENTICATE_REQUEST_NO_RESPONSE, AUTHENTICATE_RESPONSE, CONFIRM, READ, RESPONSE, UNSOLICITED_RESPONSE,
};
use super::header::SEQUENCE_MASK;
use super::link::{self, LinkError, LinkHeader};
use super::transaction::TransactionTable;
use super::transport::{AssemblyResult, ChannelKey, TransportHeader};
use super::{Dnp3Header, Iin, METADATA, objects};
use crate::app_layer::ProtocolHeader;
use crate::app_layer::context::{ParsedMessage, ParserContext};
use crate::app_layer::parser::{AppLayerParser, Framing, ParseResult, ProbeResult, SyncState};
use crate::event::{Direction, FlowRecord, ProtocolViolations, StreamAnomalyKind};
use crate::nom_number::{be_u16, u8};
use crate::nom_result::NomResult;
use crate::stable_hash::hash_bytes;

/// The application header, and a response's indications or a request's first group and variation.
const MIN_PARTIAL_FRAGMENT_LENGTH: usize = 4;

/// A link address on one side of the flow.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Station {
    side: usize,
    address: u16,
}

#[derive(Default)]
pub struct Dnp3Parser {
    transactions: TransactionTable,
    /// The station that last sent a request.
    master: Option<Station>,
    /// The flow has had a fragment of several segments, so one may be incomplete.
    has_segmented_fragments: bool,
}

impl AppLayerParser for Dnp3Parser {
    #[inline]
    fn probe(bytes: &[u8], service_port: u16) -> ProbeResult {
        let confidence = link::probe_frame(bytes).upgrade_on_port(service_port, METADATA.default_port);
        ProbeResult { confidence, framing: Framing::Native }
    }

    /// The header has start bytes and a CRC, so it can be searched for on any port.
    fn find_frame(bytes: &[u8], _service_port: u16) -> Option<usize> {
        link::find_frame(bytes)
    }

    fn reset(&mut self, _flow: &FlowRecord) {
        self.transactions.reset();
        self.master = None;
        self.has_segmented_fragments = false;
    }

    #[inline(never)]
    fn parse_frame(
        &mut self,
        bytes: &[u8],
        _framing: Framing,
        sync: SyncState,
        _is_final: bool,
        context: &mut ParserContext,
    ) -> ParseResult {
        let link = match link::parse_header(bytes) {
            Ok(link) => link,
            Err(LinkError::Incomplete) => return ParseResult::Incomplete,
            Err(LinkError::BadCrc) if sync == SyncState::Synchronized => return ParseResult::BadCrc(1),
            Err(_) => return ParseResult::Invalid(link::find_next_start(bytes)),
        };
        let mut buffer = link::UserDataBuffer::default();
        match link::extract_user_data(&link, bytes, &mut buffer) {
            Err(LinkError::Incomplete) => return ParseResult::Incomplete,
            // The frame may have been truncated, so the next one can start inside its data blocks.
            Err(_) => return ParseResult::BadCrc(link::HEADER_LENGTH),
            Ok([transport_header, data @ ..]) if link.has_user_data() => {
                self.process_segment(&link, TransportHeader(*transport_header), data, context);
            }
            Ok([]) if !link.has_user_data() => emit_link_message(&link, ProtocolViolations::empty(), context),
            Ok(_) => emit_link_message(&link, ProtocolViolations::ILLEGAL_VALUE, context),
        }
        ParseResult::Frame { length: link.get_frame_length(), max_padding: 0 }
    }

    /// Only a fragment's first segment has an application header, so only that is decoded.
    #[cold]
    fn parse_partial_frame(&mut self, bytes: &[u8], _framing: Framing, context: &mut ParserContext) -> Option<usize> {
        let link = link::parse_header(bytes).ok().filter(LinkHeader::has_user_data)?;
        let mut buffer = link::UserDataBuffer::default();
        let (&transport_header, data) = link::extract_partial_data(&link, bytes, &mut buffer).split_first()?;
        let header = TransportHeader(transport_header);
        if !header.is_first() || data.len() < MIN_PARTIAL_FRAGMENT_LENGTH {
            return None;
        }
        self.parse_fragment(&link, [header.get_sequence(); 2], data, context);
        // The capture truncated the fragment, and its sender did not.
        context.clear_last_violations(ProtocolViolations::TRUNCATED);
        Some(link.get_frame_length())
    }

    /// Responses are matched by sequence number and never by order, so pending requests stay valid across a gap.
    fn on_gap(&mut self) {}

    fn is_idle(&self) -> bool {
        !self.transactions.has_pending_requests() && !self.has_segmented_fragments
    }
}

impl Dnp3Parser {
    /// Adds a transport segment to its fragment, and parses the fragment if that is now complete.
    fn process_segment(
        &mut self,
        link: &LinkHeader,
        header: TransportHeader,
        data: &[u8],
        context: &mut ParserContext,
    ) {
        let channel = ChannelKey {
            flow_id: context.flow.id,
            side: context.side as u8,
            source: link.source,
            destination: link.destination,
        };
        if self.has_segmented_fragments
            && let Some(start_time) = context.shared.parsers.dnp3.discard_interrupted(&channel, header, data)
            && !context.is_loss_suspected_since(start_time)
        {
            context.emit_anomaly(StreamAnomalyKind::BadTransport, data.len());
        }
        self.has_segmented_fragments |= !header.is_whole_fragment();
        let assembler = &mut context.shared.parsers.dnp3;
        let stats = &mut context.shared.stats;
        match assembler.add_segment(channel, header, data, context.meta.time, &mut stats.evictions.dnp3_fragments) {
            AssemblyResult::SingleSegment => self.parse_fragment(link, [header.get_sequence(); 2], data, context),
            AssemblyResult::Reassembled(sequences) => {
                let fragment = std::mem::take(&mut assembler.completed_fragment);
                self.parse_fragment(link, sequences, &fragment, context);
                context.shared.parsers.dnp3.completed_fragment = fragment;
            }
            AssemblyResult::Incomplete => {}
            AssemblyResult::Dropped => {
                stats.skipped_bytes += data.len() as u64;
                if !assembler.has_recent_eviction(context.meta.time) && !context.is_loss_suspected() {
                    context.emit_anomaly(StreamAnomalyKind::BadTransport, data.len());
                }
                context.suspect_loss();
            }
        }
    }

    /// Parses a complete application `fragment` and emits its message.
    fn parse_fragment(
        &mut self,
        link: &LinkHeader,
        transport_sequence: [u8; 2],
        fragment: &[u8],
        context: &mut ParserContext,
    ) {
        let application_header: NomResult<_> = (u8, u8).parse(fragment);
        let Ok((mut object_data, (control, function))) = application_header else {
            return emit_link_message(link, ProtocolViolations::TRUNCATED, context);
        };
        let direction = self.infer_direction(link, function, context.side);
        let mut header = Dnp3Header { transport_sequence, control, ..link.to_message_header() };
        let mut request = None;
        let mut violations = ProtocolViolations::empty();
        if direction == Direction::Request {
            if function != CONFIRM && !header.has_broadcast_destination() {
                self.transactions.add_request(&header, function, context);
            }
        } else if function != CONFIRM {
            if function != UNSOLICITED_RESPONSE {
                (request, violations) = self.transactions.match_response(&header, function, context);
            }
            if let Ok((rest, iin)) = be_u16(object_data) {
                object_data = rest;
                header.iin = Iin::from_bits_retain(iin);
            } else {
                object_data = &[];
                violations |= ProtocolViolations::TRUNCATED;
            }
        }
        let start = context.get_batch_offsets();
        violations |= objects::parse_objects(object_data, function, direction == Direction::Request, context.batch);
        let message = ParsedMessage {
            direction,
            unit: link.get_outstation_address(direction),
            function: Some(function),
            size: fragment.len(),
            header: ProtocolHeader::Dnp3(header),
            request,
            violations,
            content_hash: hash_bytes((control & !SEQUENCE_MASK).into(), &fragment[1..]),
        };
        context.emit_message(start, message);
    }

    /// Returns the direction of a fragment from `side`, and records the sender of a request as the master. Some stacks
    /// set the link direction bit wrongly, so that bit decides only where `function` does not.
    fn infer_direction(&mut self, link: &LinkHeader, function: u8, side: usize) -> Direction {
        let sender = Station { side, address: link.source };
        let is_known_master = self.master == Some(sender);
        let is_request = match function {
            CONFIRM => link.is_from_master() || is_known_master,
            READ..=AUTHENTICATE_REQUEST_NO_RESPONSE => {
                self.master = Some(sender);
                true
            }
            // A master sends these codes in a function code scan.
            RESPONSE..=AUTHENTICATE_RESPONSE => link.is_from_master() && is_known_master,
            _ => link.is_from_master(),
        };
        if is_request { Direction::Request } else { Direction::Response }
    }
}

/// Emits the message for a link frame that has no application function.
fn emit_link_message(link: &LinkHeader, violations: ProtocolViolations, context: &mut ParserContext) {
    let direction = if link.is_from_master() { Direction::Request } else { Direction::Response };
    let message = ParsedMessage {
        direction,
        unit: link.get_outstation_address(direction),
        function: None,
        size: link.data_length,
        header: ProtocolHeader::Dnp3(link.to_message_header()),
        request: None,
        violations,
        content_hash: hash_bytes(0, &[link.control & !link::FRAME_COUNT_BIT]),
    };
    context.emit_message(context.get_batch_offsets(), message);
}
