//! Matches confirmations, terminations and requested data to their activation (IEC 60870-5-101, 7.4).

use super::GLOBAL_ADDRESS;
use super::codes::type_id::{C_CI_NA_1, C_IC_NA_1, C_RD_NA_1};
use super::codes::{cause, is_process_command};
use super::header::{AsduFlags, Iec104Header};
use crate::app_layer::context::{MAX_PENDING_REQUESTS, ParserContext, RESPONSE_TIMEOUT};
use crate::event::{PairedRequest, Pairing};
use crate::time::Timestamp;

/// The fields of a request that its responses repeat.
#[derive(Clone, Copy)]
pub struct TransactionKey {
    pub type_id: u8,
    pub common_address: u16,
    /// That of the first object.
    pub object_address: Option<u32>,
}

struct Transaction {
    request: PairedRequest,
    key: TransactionKey,
    last_activity_time: Timestamp,
    send_sequence: u16,
    qualifier: u8,
    /// The request is an interrogation or an execution, which a termination can follow.
    is_terminated_separately: bool,
    has_response: bool,
}

impl Transaction {
    fn is_broadcast(&self) -> bool {
        self.key.common_address == GLOBAL_ADDRESS
    }

    fn matches_station(&self, type_id: u8, response: &TransactionKey) -> bool {
        self.key.type_id == type_id && (self.key.common_address == response.common_address || self.is_broadcast())
    }

    fn matches_object(&self, type_id: u8, response: &TransactionKey) -> bool {
        self.matches_station(type_id, response) && self.key.object_address == response.object_address
    }
}

#[derive(Default)]
pub struct TransactionTable {
    /// Oldest first.
    transactions: Vec<Transaction>,
}

impl TransactionTable {
    pub fn reset(&mut self) {
        self.transactions.clear();
    }

    pub fn has_pending_requests(&self) -> bool {
        self.transactions.iter().any(|transaction| !transaction.has_response)
    }

    /// Adds a request, after removing the transactions that have timed out or exceed the limit.
    pub fn add_request(&mut self, key: TransactionKey, header: &Iec104Header, context: &mut ParserContext) {
        let time = context.meta.time;
        self.transactions.retain(|transaction| {
            let is_expired = time - transaction.last_activity_time > RESPONSE_TIMEOUT;
            if is_expired && !transaction.has_response {
                // A late confirmation of the removed request must not be reported as unrequested.
                context.suspect_loss();
            }
            !is_expired
        });
        // The termination of a command is optional, so a confirmed one is removed without counting as an eviction.
        let is_confirmed_command =
            |transaction: &Transaction| transaction.has_response && is_process_command(transaction.key.type_id);
        if self.transactions.len() >= MAX_PENDING_REQUESTS
            && let Some(index) = self.transactions.iter().position(is_confirmed_command)
        {
            self.transactions.remove(index);
        }
        if context.enforce_pending_limit(self.transactions.len()) {
            self.transactions.remove(0);
        }
        let function = key.type_id;
        let has_termination =
            matches!(function, C_IC_NA_1 | C_CI_NA_1) || is_process_command(function) && !header.is_select();
        self.transactions.push(Transaction {
            request: PairedRequest { time, frame_number: context.meta.frame_number, function, pairing: Pairing::Id },
            key,
            last_activity_time: time,
            send_sequence: header.request_sequence,
            qualifier: header.qualifier,
            is_terminated_separately: has_termination && header.get_cause() != cause::DEACTIVATION,
            has_response: false,
        });
    }

    /// Returns the request of the response with `key`, and records in `header` its position in that transaction.
    #[inline]
    pub fn match_response(
        &mut self,
        key: &TransactionKey,
        header: &mut Iec104Header,
        time: Timestamp,
    ) -> Option<PairedRequest> {
        if self.transactions.is_empty() {
            return None;
        }
        let index = self.find_transaction(key, header)?;
        let transaction = &mut self.transactions[index];
        let is_last = !transaction.is_terminated_separately
            || header.get_cause() == cause::ACTIVATION_TERMINATION
            || header.is_negative()
            || header.has_error_cause();
        // Each station answers a broadcast, and their number is unknown.
        let is_final = is_last && !transaction.is_broadcast();
        header.request_sequence = transaction.send_sequence;
        header.flags.set(AsduFlags::CONTINUES_RESPONSE, transaction.has_response);
        header.flags.set(AsduFlags::AWAITS_TERMINATION, !is_final);
        transaction.has_response = true;
        transaction.last_activity_time = time;
        let request = transaction.request;
        if is_final {
            self.transactions.remove(index);
        }
        Some(request)
    }

    fn find_transaction(&self, key: &TransactionKey, header: &Iec104Header) -> Option<usize> {
        let transactions = &self.transactions;
        let find_interrogation = |type_id| {
            let is_match = |transaction: &Transaction| transaction.matches_station(type_id, key);
            // A second interrogation can be pending while the station still answers the first.
            (transactions.iter().rposition(|transaction| is_match(transaction) && transaction.has_response))
                .or_else(|| transactions.iter().position(is_match))
        };
        // Prefers an equal qualifier, then the expected state, then the oldest unanswered or the latest answered.
        let find_mirrored = |expects_answered: bool| {
            let candidates = transactions.iter().enumerate();
            let rank = |(index, transaction): &(usize, &Transaction)| {
                let age_rank = if transaction.has_response { transactions.len() - index } else { *index };
                (transaction.qualifier != header.qualifier, transaction.has_response != expects_answered, age_rank)
            };
            let best = candidates.filter(|(_, other)| other.matches_object(key.type_id, key)).min_by_key(rank);
            best.map(|(index, _)| index)
        };
        match header.get_cause() {
            cause::STATION_INTERROGATION..=cause::LAST_GROUP_INTERROGATION => find_interrogation(C_IC_NA_1),
            cause::COUNTER_INTERROGATION..=cause::LAST_COUNTER_GROUP => find_interrogation(C_CI_NA_1),
            cause::REQUEST => transactions.iter().position(|transaction| transaction.matches_object(C_RD_NA_1, key)),
            cause::ACTIVATION_TERMINATION => find_mirrored(true),
            _ if header.is_confirmation() || header.has_error_cause() || header.is_negative() => find_mirrored(false),
            _ => None,
        }
    }
}
