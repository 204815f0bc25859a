//! Applies the rules on writes to a write that is known only from its response.

use parsers::Operation;

use super::context::RuleContext;
use super::{RuleEngine, access, clock_registers, written_values};
use crate::alert::AlertAggregator;
use crate::asset::value_cache::ValueCache;
use crate::detectors::write_audit::{PointContext, RequestEvidence};
use crate::detectors::write_inference::InferredWrite;
use crate::handler::DetectorOutput;

impl RuleEngine {
    /// Checks and records `write` like a captured request. The rules on sequence numbers and rates are not applied:
    /// they have seen the response.
    #[cold]
    pub fn on_inferred_write(
        &mut self,
        write: InferredWrite,
        values: &ValueCache,
        alerts: &mut AlertAggregator,
        output: &mut DetectorOutput,
    ) {
        let observed_exceptions = &mut self.observed_exceptions;
        let rules = &mut RuleContext {
            index: &self.index,
            points: &self.points,
            values: Some(values),
            alerts,
            observed_exceptions,
        };
        let points = PointContext { list: &self.points, values };
        let peer = &*self.peers.get_or_insert(rules, &write.get_response());
        let function = write.select_function(|function| peer.baseline.has_function(Some(function)));
        write.visit_exchange(function, |context, response| {
            let request = context.message;
            let operation = Operation::from_request(request, context.batch);
            let unverified_writes = self.unverified_writes.as_mut().filter(|_| !rules.index.has_baseline);
            let rating = unverified_writes.and_then(|writes| writes.on_request(rules.index, request, operation));
            // A response that names no address can only be checked for its function.
            let has_operand = !request.ranges.is_empty() || request.get_subfunction().is_some();
            let access_evidence = if has_operand || !peer.baseline.has_function(request.function) {
                access::check_request(rules, peer, context, operation, rating).evidence_id
            } else {
                None
            };
            if operation.is_write() && rules.index.has_baseline {
                self.control_rates.on_write(rules, peer, context, operation);
            }
            let violations = written_values::find_limit_violations(context, points, &self.write_tracker);
            let value_evidence = written_values::check_values(rules, peer, context, operation, rating, &violations);
            let evidence = RequestEvidence {
                rules: [access_evidence, value_evidence, clock_registers::check_clock_write(rules, peer, context)],
                policy: self.policy.as_mut().map_or_default(|policy| {
                    policy.check_request(&mut None, context, operation, points, &self.write_tracker, rules.alerts)
                }),
            };
            for id in evidence.iter_ids() {
                rules.alerts.append_to_evidence(id, "Only the response was captured.");
            }
            self.write_tracker.on_request(context, operation, evidence, points, rules.alerts, output);
            self.write_tracker.on_response(response, points, rules.alerts);
        });
    }
}
