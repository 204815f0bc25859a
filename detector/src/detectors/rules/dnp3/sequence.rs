//! Tracks an application sequence number, to distinguish an injected or replayed message from a loss or a retry.

use parsers::dnp3::codes::link_function;
use parsers::{Dnp3Header, Duration, Timestamp, Transport};

use crate::detectors::rules::session_findings::{SequenceError, SequenceErrorKind};
use crate::util::rate::MinuteCounter;

/// The sequence number has four bits.
const SEQUENCE_MODULUS: u8 = 16;
/// The transport sequence number has six bits.
const TRANSPORT_MODULUS: u8 = 64;
/// A sender must have sent this many messages in order before a sequence error is significant.
const MIN_IN_ORDER_COUNT: u8 = 8;
/// After a jump, the legitimate sender resumes its own sequence within this many messages.
const MAX_INTERLEAVED_COUNT: u8 = 8;
/// Lost datagrams and timeouts skip up to this many numbers.
const MAX_SKIPPED_COUNT: u8 = 3;
/// This many longer jumps in a minute are an error even if the sequence never resumes.
const MIN_JUMP_COUNT: u32 = 3;
const RECENT_HASH_COUNT: usize = 16;
/// A later acknowledgement may arrive after the sender's timeout, and then does not prevent a retry.
const MAX_ACKNOWLEDGEMENT_DELAY: Duration = Duration::SECOND;

pub fn increment_sequence(sequence: u8) -> u8 {
    (sequence + 1) % SEQUENCE_MODULUS
}

#[derive(Clone, Copy)]
struct MessageSummary {
    sequence: u8,
    /// Of its first transport segment.
    transport_sequence: u8,
    content_hash: u32,
    has_known_content: bool,
    time: Timestamp,
    /// Its sender has received the response or confirmation, and has no reason to retry.
    is_acknowledged: bool,
    /// The sequence number of the latest fragment of its response, or else `sequence`.
    fragment_sequence: u8,
    has_response: bool,
    /// The response has started, and its final fragment has not been seen.
    is_response_incomplete: bool,
}

/// Which number a master increments for the request after a multi-fragment response. Stacks differ in this.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Numbering {
    FromRequest,
    FromLastFragment,
}

impl MessageSummary {
    fn get_next_sequence(self, numbering: Numbering) -> u8 {
        increment_sequence(match numbering {
            Numbering::FromRequest => self.sequence,
            Numbering::FromLastFragment => self.fragment_sequence,
        })
    }

    /// Returns true if `sequence` follows this message under `numbering`.
    fn is_followed_by(self, sequence: u8, numbering: Numbering) -> bool {
        let next_sequence = self.get_next_sequence(numbering);
        // The master also counts a fragment that timed out, or that the capture has not delivered yet.
        let may_skip = self.is_response_incomplete && numbering == Numbering::FromLastFragment;
        sequence == next_sequence || may_skip && sequence == increment_sequence(next_sequence)
    }

    fn get_error_kind(self) -> SequenceErrorKind {
        if self.has_known_content { SequenceErrorKind::Replay } else { SequenceErrorKind::Injection }
    }
}

/// A jump of the sequence number. It is an error if the original sequence resumes.
#[derive(Clone, Copy)]
struct SequenceJump {
    expected_sequence: u8,
    /// Set for an apparent restart of the sender, whose new application sequence can coincide with the original one.
    expected_transport_sequence: Option<u8>,
    error: SequenceError,
    /// The messages that have continued the new sequence.
    interleaved_count: u8,
}

impl SequenceJump {
    fn new(expected_sequence: u8, current: MessageSummary) -> SequenceJump {
        let error = SequenceError { kind: current.get_error_kind(), time: current.time };
        SequenceJump { expected_sequence, expected_transport_sequence: None, error, interleaved_count: 0 }
    }
}

#[derive(Default)]
pub struct SequenceTracker {
    previous: Option<MessageSummary>,
    in_order_count: u8,
    /// `None` until a multi-fragment response has shown it.
    numbering: Option<Numbering>,
    /// What a sender that counts its transport segments uses next.
    next_transport_sequence: u8,
    /// The last two messages in order started with the same transport sequence number, as a first segment may.
    has_fixed_transport_sequence: bool,
    pending_jump: Option<SequenceJump>,
    long_jumps: MinuteCounter,
    /// A ring buffer of distinct content hashes.
    recent_hashes: [u32; RECENT_HASH_COUNT],
    newest_hash_index: usize,
}

impl SequenceTracker {
    /// Accepts any number next. Call it for a new connection, a restart of the device, or a capture gap.
    pub fn reset(&mut self) {
        self.previous = None;
        self.pending_jump = None;
    }

    /// Records a fragment from the same sender that is outside this sequence, but shares its transport sequence.
    #[inline]
    pub fn on_unnumbered_fragment(&mut self, header: &Dnp3Header) {
        let [_, last_segment] = header.transport_sequence;
        self.next_transport_sequence = (last_segment + 1) % TRANSPORT_MODULUS;
    }

    /// Records a response fragment numbered `sequence`, if it starts or continues the response to the latest request.
    #[inline]
    pub fn on_response_fragment(&mut self, sequence: u8, is_final: bool) {
        let Some(request) = &mut self.previous else { return };
        let is_first = sequence == request.sequence && !request.has_response;
        if is_first || request.is_response_incomplete && sequence == increment_sequence(request.fragment_sequence) {
            request.has_response = true;
            request.fragment_sequence = sequence;
            request.is_response_incomplete = !is_final;
        }
    }

    /// Records the final response to a request, or the confirmation of an unsolicited response.
    #[inline]
    pub fn on_acknowledgement(&mut self, header: &Dnp3Header, transport: Transport, time: Timestamp) {
        // A datagram can be lost after the tap.
        if let Some(message) = &mut self.previous
            && transport == Transport::Tcp
            && header.get_sequence() == message.fragment_sequence
        {
            message.is_acknowledged |= time - message.time <= MAX_ACKNOWLEDGEMENT_DELAY;
        }
    }

    /// Returns true if the next message sets both sequence numbers back to zero, as a sender does that restarts without
    /// a new connection: over UDP, behind a terminal server, or on a shared channel.
    #[inline]
    pub fn is_sender_restart(&self, header: &Dnp3Header) -> bool {
        let [transport_sequence, _] = header.transport_sequence;
        let Some(previous) = self.previous.filter(|_| header.get_sequence() == 0 && transport_sequence == 0) else {
            return false;
        };
        let is_repetition = previous.sequence == 0 && previous.transport_sequence == 0;
        let is_in_order = previous.is_followed_by(0, self.numbering.unwrap_or(Numbering::FromRequest));
        let is_expected_segment = self.next_transport_sequence == 0 || self.has_fixed_transport_sequence;
        !(is_repetition || is_in_order && is_expected_segment)
    }

    /// Checks the next message. Identical content alone is not a replay, since polls repeat; a sequence that jumps and
    /// then resumes is. The returned error can therefore be about an earlier message.
    #[inline]
    pub fn check_next(&mut self, header: &Dnp3Header, content_hash: u32, time: Timestamp) -> Option<SequenceError> {
        let has_known_content = self.recent_hashes.contains(&content_hash);
        if !has_known_content {
            self.newest_hash_index = (self.newest_hash_index + 1) % RECENT_HASH_COUNT;
            self.recent_hashes[self.newest_hash_index] = content_hash;
        }
        let [transport_sequence, _] = header.transport_sequence;
        let is_next_segment = transport_sequence == self.next_transport_sequence;
        let interrupted_segment = self.is_sender_restart(header).then_some(self.next_transport_sequence);
        self.on_unnumbered_fragment(header);
        let sequence = header.get_sequence();
        let current = MessageSummary {
            sequence,
            transport_sequence,
            content_hash,
            has_known_content,
            time,
            is_acknowledged: false,
            fragment_sequence: sequence,
            has_response: false,
            is_response_incomplete: false,
        };
        let previous = self.previous.replace(current)?;
        let has_same_segment = transport_sequence == previous.transport_sequence && !is_next_segment;
        if !self.match_numbering(previous, current) {
            // The link layer never retransmits an unconfirmed frame. An application-layer retry has new transport
            // sequence numbers, unless its sender always starts with the same one.
            let is_copy = header.get_link_function() == link_function::UNCONFIRMED_USER_DATA
                && has_same_segment
                && (!self.has_fixed_transport_sequence || previous.is_acknowledged);
            return self.check_out_of_order(previous, current, is_copy, interrupted_segment);
        }
        let is_resumed = |jump: &mut SequenceJump| {
            jump.expected_sequence == sequence && jump.expected_transport_sequence == Some(transport_sequence)
        };
        if !is_next_segment
            && !has_same_segment
            && let Some(jump) = self.pending_jump.take_if(is_resumed)
        {
            return Some(jump.error);
        }
        self.has_fixed_transport_sequence = has_same_segment;
        self.in_order_count = self.in_order_count.saturating_add(1);
        self.pending_jump.take_if(|jump| jump.interleaved_count >= MAX_INTERLEAVED_COUNT);
        if let Some(jump) = &mut self.pending_jump {
            jump.interleaved_count += 1;
        }
        None
    }

    /// Returns true if `current` follows `previous` under either numbering. A change of numbering is a jump, because
    /// another sender may have made it.
    #[inline]
    fn match_numbering(&mut self, previous: MessageSummary, current: MessageSummary) -> bool {
        let follows_request = previous.is_followed_by(current.sequence, Numbering::FromRequest);
        if follows_request == previous.is_followed_by(current.sequence, Numbering::FromLastFragment) {
            return follows_request;
        }
        let numbering = if follows_request { Numbering::FromRequest } else { Numbering::FromLastFragment };
        if let Some(old_numbering) = self.numbering.replace(numbering).filter(|old| *old != numbering) {
            let expected_sequence = previous.get_next_sequence(old_numbering);
            self.pending_jump.get_or_insert(SequenceJump::new(expected_sequence, current));
        }
        true
    }

    /// `is_copy` is true if the link and transport headers show that a repetition of `previous` is not a retry.
    /// `expected_transport_sequence` is set if `current` looks like a restart of the sender.
    #[cold]
    fn check_out_of_order(
        &mut self,
        previous: MessageSummary,
        current: MessageSummary,
        is_copy: bool,
        expected_transport_sequence: Option<u8>,
    ) -> Option<SequenceError> {
        let time = current.time;
        if self.in_order_count < MIN_IN_ORDER_COUNT {
            self.in_order_count = 0;
            return None;
        }
        if let Some(jump) = self.pending_jump.take_if(|jump| jump.expected_sequence == current.sequence) {
            return Some(jump.error);
        }
        if current.sequence == previous.sequence && expected_transport_sequence.is_none() {
            if current.content_hash == previous.content_hash {
                return is_copy.then_some(SequenceError { kind: SequenceErrorKind::Replay, time });
            }
            // Another sender used the number that the legitimate sender was about to use.
            let kind = if current.has_known_content { previous.get_error_kind() } else { SequenceErrorKind::Injection };
            return Some(SequenceError { kind, time });
        }
        let expected_sequence = previous.get_next_sequence(self.numbering.unwrap_or(Numbering::FromRequest));
        let jump = SequenceJump { expected_transport_sequence, ..SequenceJump::new(expected_sequence, current) };
        self.pending_jump.get_or_insert(jump);
        let skipped_count = (current.sequence + SEQUENCE_MODULUS - expected_sequence) % SEQUENCE_MODULUS;
        (skipped_count > MAX_SKIPPED_COUNT && self.long_jumps.increment(time) >= MIN_JUMP_COUNT).then_some(jump.error)
    }
}

#[cfg(test)]
mod tests {
    use super::SequenceErrorKind::{Injection, Replay};
    use super::*;

    /// From the master, primary, unconfirmed user data.
    const LINK_CONTROL: u8 = 0xC4;

    /// Returns the errors in `messages` of (sequence number, content hash), which follow ten polls numbered 0 to 9.
    fn find_errors(messages: &[(u8, u32)]) -> Vec<SequenceErrorKind> {
        let mut tracker = SequenceTracker::default();
        let polls = (0..10).map(|sequence| (sequence, 7));
        let errors = polls.chain(messages.iter().copied()).zip(0..).filter_map(|((control, content_hash), segment)| {
            let transport_sequence = [segment; 2];
            let header = Dnp3Header { control, transport_sequence, link_control: LINK_CONTROL, ..Default::default() };
            tracker.check_next(&header, content_hash, Timestamp::EPOCH)
        });
        errors.map(|error| error.kind).collect()
    }

    #[test]
    fn retries_losses_and_a_restarted_sequence_are_not_errors() {
        assert_eq!(find_errors(&[(9, 7), (9, 7), (10, 7), (12, 7), (13, 7), (15, 7), (1, 7), (2, 7)]), []);
        assert_eq!(find_errors(&[(0, 7), (1, 7), (2, 7)]), []);
    }

    #[test]
    fn a_sequence_that_jumps_and_resumes_is_an_error() {
        assert_eq!(find_errors(&[(3, 7), (4, 7), (10, 7)]), [Replay]);
        assert_eq!(find_errors(&[(3, 99), (10, 7)]), [Injection]);
        assert_eq!(find_errors(&[(10, 99), (10, 7)]), [Injection]);
    }
}
