//! Reads the audit journal, and verifies its hash chain.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::event::{AuditAnchor, AuditEvent, JournalPruning};
use super::segment::{AuditRecord, Segment, is_interrupted, iter_lines, list_segments};

/// Further problems are only counted.
const MAX_LISTED_PROBLEMS: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuditProblem {
    /// The sequence number of the first record that it concerns.
    #[serde(rename = "seq")]
    pub sequence: u64,
    #[serde(rename = "what")]
    pub description: String,
    /// The file and the line at which it was found.
    pub location: Option<String>,
}

impl fmt::Display for AuditProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.description)?;
        self.location.as_ref().map_or(Ok(()), |location| write!(f, " ({location})"))
    }
}

/// The result of verifying a journal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AuditVerification {
    #[serde(rename = "intact")]
    pub is_intact: bool,
    #[serde(rename = "records")]
    pub record_count: u64,
    /// The last record, or `None` if there is none.
    pub anchor: Option<AuditAnchor>,
    /// The anchors that the caller has given, and that the journal contains.
    pub confirmed_anchors: Vec<AuditAnchor>,
    /// The latest pruning.
    pub pruning: Option<JournalPruning>,
    pub problem_count: u64,
    pub problems: Vec<AuditProblem>,
}

impl AuditVerification {
    /// Fails with the first problem, if there is one.
    pub fn ensure_intact(&self) -> Result<()> {
        let first_problem = self.problems.first().map_or_default(ToString::to_string);
        ensure!(self.is_intact, "the audit journal fails verification: {first_problem}");
        Ok(())
    }
}

/// Sequence numbers that the chain has skipped.
struct SequenceGap {
    sequences: RangeInclusive<u64>,
    /// Of the record after it.
    location: String,
}

pub(super) struct ChainVerifier<'a> {
    /// The last record that the store knows to have been written, if the journal is a store's.
    store_head: Option<&'a AuditAnchor>,
    /// The caller's anchors whose records have not been read yet.
    unread_anchors: Vec<&'a AuditAnchor>,
    /// The valid record with the highest sequence number so far.
    previous: AuditAnchor,
    /// The invalid lines since `previous`, each of which may have been a record.
    invalid_count: u64,
    gaps: Vec<SequenceGap>,
    /// The records that came after one with a higher sequence number.
    late_sequences: BTreeSet<u64>,
    result: AuditVerification,
}

fn describe_missing_records(sequences: &RangeInclusive<u64>) -> String {
    match (sequences.start(), sequences.end()) {
        (first, last) if first == last => format!("record {first} is missing"),
        (first, last) => format!("records {first} to {last} are missing"),
    }
}

impl<'a> ChainVerifier<'a> {
    pub fn new(store_head: Option<&'a AuditAnchor>, anchors: &'a [AuditAnchor]) -> ChainVerifier<'a> {
        ChainVerifier {
            store_head,
            unread_anchors: anchors.iter().collect(),
            previous: AuditAnchor::default(),
            invalid_count: 0,
            gaps: Vec::new(),
            late_sequences: BTreeSet::new(),
            result: AuditVerification::default(),
        }
    }

    fn add_problem(&mut self, sequence: u64, description: String, location: Option<String>) {
        self.result.problem_count += 1;
        if self.result.problems.len() < MAX_LISTED_PROBLEMS {
            self.result.problems.push(AuditProblem { sequence, description, location });
        }
    }

    fn get_next_sequence(&self) -> u64 {
        self.previous.sequence.saturating_add(self.invalid_count + 1)
    }

    /// Calls `visit` for each record of `segments` whose own hash is valid.
    pub fn verify_segments(
        mut self,
        segments: &[Segment],
        mut visit: impl FnMut(&AuditRecord) -> Result<()>,
    ) -> Result<AuditVerification> {
        for (index, segment) in segments.iter().enumerate() {
            let name = segment.path.file_name().unwrap_or_default().to_string_lossy();
            match segment.read_content() {
                Ok(content) => self.verify_content(&name, &content, index + 1 == segments.len(), &mut visit)?,
                Err(error) => self.add_problem(self.get_next_sequence(), format!("{error:#}"), None),
            }
        }
        Ok(self.finish())
    }

    fn verify_content(
        &mut self,
        file_name: &str,
        content: &[u8],
        is_last_file: bool,
        mut visit: impl FnMut(&AuditRecord) -> Result<()>,
    ) -> Result<()> {
        for (line, line_number) in iter_lines(content).zip(1u64..) {
            let has_passed_head = self.store_head.is_none_or(|head| self.previous.sequence >= head.sequence);
            if is_last_file && has_passed_head && is_interrupted(line) {
                break;
            }
            let format_location = || format!("{file_name}, line {line_number}");
            let parsed = AuditRecord::parse(line);
            if let Some(record) = parsed.as_ref().filter(|record| record.has_valid_hash()) {
                self.verify_position(record, format_location);
                self.verify_anchors(record, format_location);
                if record.event_type == "pruning"
                    && let Some(AuditEvent::Pruning(pruning)) = record.to_entry().map(|entry| entry.event)
                {
                    self.result.pruning = Some(pruning);
                }
                self.result.record_count += 1;
                visit(record)?;
                continue;
            }
            // After a pruning, only the first record itself says which it is.
            let is_first = self.result.record_count + self.invalid_count == 0;
            let sequence = parsed.filter(|_| is_first).map_or(self.get_next_sequence(), |record| record.sequence);
            let description = format!("record {sequence} was changed: its content does not match its hash");
            self.add_problem(sequence, description, Some(format_location()));
            self.invalid_count += 1;
        }
        Ok(())
    }

    fn verify_position(&mut self, record: &AuditRecord, format_location: impl Fn() -> String) {
        let sequence = record.sequence;
        let previous_sequence = self.previous.sequence;
        if sequence <= previous_sequence {
            self.late_sequences.insert(sequence);
            let description = format!("record {sequence} is out of order: it follows record {previous_sequence}");
            return self.add_problem(sequence, description, Some(format_location()));
        }
        if sequence > self.get_next_sequence() {
            let sequences = previous_sequence + 1..=sequence - 1 - self.invalid_count;
            self.gaps.push(SequenceGap { sequences, location: format_location() });
        } else if sequence == previous_sequence + 1 && record.previous_hash != self.previous.hash {
            let description = format!(
                "record {previous_sequence} was replaced: its hash is not the one that record {sequence} is chained to"
            );
            self.add_problem(previous_sequence, description, Some(format_location()));
        }
        self.previous = record.to_anchor();
        self.invalid_count = 0;
    }

    fn verify_anchors(&mut self, record: &AuditRecord, format_location: impl Fn() -> String) {
        let sequence = record.sequence;
        let mut contradictions = Vec::new();
        if self.store_head.is_some_and(|head| head.sequence == sequence && head.hash != record.hash) {
            contradictions.push("the store's database");
        }
        for anchor in self.unread_anchors.extract_if(.., |anchor| anchor.sequence == sequence) {
            if anchor.hash == record.hash {
                self.result.confirmed_anchors.push(anchor.clone());
            } else {
                contradictions.push("the anchor");
            }
        }
        for source in contradictions {
            let description = format!("record {sequence} or an earlier one was rewritten: {source} has another hash");
            self.add_problem(sequence, description, Some(format_location()));
        }
    }

    fn finish(mut self) -> AuditVerification {
        let pruned_sequence = self.result.pruning.as_ref().map_or(0, |pruning| pruning.through.sequence);
        for SequenceGap { sequences, location } in std::mem::take(&mut self.gaps) {
            // Pruning removes the oldest records, so it explains no gap after one that remains.
            let start = if *sequences.start() == 1 { pruned_sequence.saturating_add(1) } else { *sequences.start() };
            let unexplained = start..=*sequences.end();
            let mut missing = unexplained.filter(|sequence| !self.late_sequences.contains(sequence));
            if let Some(first) = missing.next() {
                let description = describe_missing_records(&(first..=missing.next_back().unwrap_or(first)));
                self.add_problem(first, description, Some(format!("before {location}")));
            }
        }
        let next_sequence = self.get_next_sequence();
        let expected_heads = self.unread_anchors.iter().copied().chain(self.store_head);
        if let Some(last) = expected_heads.map(|anchor| anchor.sequence).max().filter(|last| *last >= next_sequence) {
            let description = describe_missing_records(&(next_sequence..=last));
            self.add_problem(next_sequence, description, Some("at the end of the journal".into()));
        }
        for AuditAnchor { sequence, .. } in std::mem::take(&mut self.unread_anchors) {
            if *sequence < next_sequence {
                let cause = if *sequence <= pruned_sequence { "retention has removed it" } else { "it is not intact" };
                self.add_problem(*sequence, format!("the anchor's record {sequence} cannot be checked: {cause}"), None);
            }
        }
        self.result.problems.sort_by_key(|problem| problem.sequence);
        let anchor = Some(self.previous).filter(|anchor| anchor.sequence > 0);
        AuditVerification { is_intact: self.result.problem_count == 0, anchor, ..self.result }
    }
}

/// Verifies a copy of a journal's `directory`. Without its store, only `anchors` can reveal a truncation at the end.
pub fn verify_audit_directory(directory: &Path, anchors: &[AuditAnchor]) -> Result<AuditVerification> {
    let segments = list_segments(directory)?;
    ensure!(!segments.is_empty(), "{} has no file of an audit journal, such as 00000001.jsonl", directory.display());
    ChainVerifier::new(None, anchors).verify_segments(&segments, |_| Ok(()))
}

/// Verifies `content` as a journal's only file, and decodes its events. The entry point for fuzzing.
pub fn verify_audit_content(content: &[u8]) -> Result<AuditVerification> {
    iter_lines(content).filter_map(AuditRecord::parse).for_each(|record| drop(record.to_entry()));
    let mut verifier = ChainVerifier::new(None, &[]);
    verifier.verify_content("", content, true, |_| Ok(()))?;
    Ok(verifier.finish())
}
