//! Checks the send and receive sequence numbers of one direction of a connection (IEC 60870-5-104, 5.1).
//!
//! A direction is never compared with the other, which a mirror port can delay or lose.

use parsers::iec104::Frame;
use parsers::{Iec104Header, MessageAttribute};

use crate::detectors::rules::context::RuleContext;
use crate::detectors::rules::session_findings::{SequenceError, SequenceErrorKind, report_sequence_error};
use crate::handler::MessageContext;

const SEQUENCE_MODULUS: u16 = 1 << 15;
/// The latest I frames, of which a repetition is a replay. That of an older one is reported as an injection.
const HISTORY_LENGTH: usize = 16;
/// The most I frames that one frame acknowledges. It is far above the window k, whose default is 12.
const MAX_ACKNOWLEDGED_COUNT: u16 = 1024;

#[derive(Default)]
pub struct SequenceState {
    /// The fingerprints of the latest I frames, by send sequence number modulo the length.
    history: [u32; HISTORY_LENGTH],
    /// The latest receive sequence number. `None` at first, and after a gap.
    receive_sequence: Option<u16>,
    /// The send sequence number at which the sender continues after the frames that were reported.
    interrupted_sequence: Option<u16>,
    /// No I frame has followed the latest STARTDT, at which some implementations reset both numbers.
    may_restart: bool,
}

impl SequenceState {
    pub fn on_gap(&mut self) {
        self.receive_sequence = None;
    }

    pub fn on_start(&mut self) {
        self.receive_sequence = None;
        self.may_restart = true;
    }

    #[inline]
    pub fn check_frame(&mut self, rules: &mut RuleContext, context: &MessageContext, header: &Iec104Header) {
        let error_kind = match header.get_frame() {
            Frame::Information { send_sequence, receive_sequence } => {
                let fingerprint = context.message.content_hash ^ u32::from(send_sequence);
                let slot = &mut self.history[usize::from(send_sequence) % HISTORY_LENGTH];
                let is_repeated = std::mem::replace(slot, fingerprint) == fingerprint;
                let is_restart = std::mem::take(&mut self.may_restart) && send_sequence == 0;
                if header.has_sequence_break() && !is_restart {
                    self.classify_break(context, send_sequence, is_repeated)
                } else {
                    self.check_acknowledgement(receive_sequence)
                }
            }
            Frame::Supervisory { receive_sequence } => self.check_acknowledgement(receive_sequence),
            Frame::Unnumbered(_) => None,
        };
        if let Some(kind) = error_kind {
            report_sequence_error(rules, context, SequenceError { kind, time: context.message.time });
        }
    }

    /// Returns `None` if the sender only continues after an earlier break.
    #[cold]
    fn classify_break(
        &mut self,
        context: &MessageContext,
        send_sequence: u16,
        is_repeated: bool,
    ) -> Option<SequenceErrorKind> {
        self.receive_sequence = None;
        if self.interrupted_sequence.take() == Some(send_sequence) {
            return None;
        }
        self.interrupted_sequence =
            context.batch.get_attributes(context.message).iter().find_map(|attribute| match *attribute {
                MessageAttribute::SequenceBreak { expected } => Some(expected),
                _ => None,
            });
        Some(if is_repeated { SequenceErrorKind::Replay } else { SequenceErrorKind::Injection })
    }

    /// Returns an error if `receive_sequence` steps back, or further ahead than any window.
    #[inline]
    fn check_acknowledgement(&mut self, receive_sequence: u16) -> Option<SequenceErrorKind> {
        let previous = self.receive_sequence.replace(receive_sequence)?;
        let acknowledged_count = receive_sequence.wrapping_sub(previous) % SEQUENCE_MODULUS;
        (acknowledged_count > MAX_ACKNOWLEDGED_COUNT).then_some(SequenceErrorKind::Injection)
    }
}
