//! The files of the audit journal, and the format of a record.
//!
//! A record is one line of JSON that ends with the keys `prev` and `hash`. `hash` is the SHA-256 of the bytes before
//! `,"hash":`, and `prev` is the `hash` of the previous record.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use parsers::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::event::{AuditAnchor, AuditEntry, HASH_LENGTH};
use crate::runtime::fs::read_bytes;

const EXTENSION: &str = ".jsonl";
const HASH_PREFIX: &str = ",\"hash\":\"";
const HASH_SUFFIX: &str = "\"}";

/// The writer starts a new file far below this size.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// One file of the journal.
pub(super) struct Segment {
    pub number: u32,
    pub path: PathBuf,
    pub byte_count: u64,
}

impl Segment {
    pub fn build_path(directory: &Path, number: u32) -> PathBuf {
        directory.join(format!("{number:08}{EXTENSION}"))
    }

    pub fn read_content(&self) -> Result<Vec<u8>> {
        read_bytes(&self.path, MAX_FILE_BYTES).with_context(|| format!("cannot read {}", self.path.display()))
    }
}

/// Returns the files in `directory`, oldest first. A missing directory has none.
pub(super) fn list_segments(directory: &Path) -> Result<Vec<Segment>> {
    let read_directory = || -> std::io::Result<Vec<Segment>> {
        let entries = match fs::read_dir(directory) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut segments = Vec::new();
        for entry in entries {
            let entry = entry?;
            let number = entry.file_name().to_str().and_then(|name| name.strip_suffix(EXTENSION)?.parse().ok());
            if let Some(number) = number {
                segments.push(Segment { number, path: entry.path(), byte_count: entry.metadata()?.len() });
            }
        }
        segments.sort_by_key(|segment| segment.number);
        Ok(segments)
    };
    read_directory().with_context(|| format!("cannot read {}", directory.display()))
}

/// Iterates over the lines of `content`, each with its line feed if it has one.
pub(super) fn iter_lines(content: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    content.split_inclusive(|byte| *byte == b'\n')
}

/// Returns true if `line` is as a crash leaves an append: cut short, or with the zeros of unwritten disk blocks.
pub(super) fn is_interrupted(line: &[u8]) -> bool {
    !line.ends_with(b"\n") || line.contains(&0)
}

/// Returns the line of the record that follows `previous`, and its anchor. `event_json` is a non-empty JSON object.
pub(super) fn encode_record(previous: &AuditAnchor, time: Timestamp, event_json: &str) -> (String, AuditAnchor) {
    let sequence = previous.sequence.saturating_add(1);
    let fields = &event_json[1..event_json.len() - 1];
    let mut line = format!(r#"{{"seq":{sequence},"time":"{time}",{fields},"prev":"{}""#, previous.hash);
    let hash = hex::encode(Sha256::digest(&line));
    line.extend([HASH_PREFIX, &hash, HASH_SUFFIX, "\n"]);
    (line, AuditAnchor { sequence, hash })
}

/// Where an event was first recorded.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct RecordOrigin {
    #[serde(rename = "seq")]
    pub sequence: u64,
    pub time: Timestamp,
}

/// A line of the journal, with the keys that all types of record have.
#[derive(Deserialize)]
pub struct AuditRecord<'a> {
    #[serde(rename = "seq")]
    pub(super) sequence: u64,
    pub(super) time: Timestamp,
    #[serde(rename = "type")]
    pub event_type: &'a str,
    /// Set in a copy that pruning has made.
    original: Option<RecordOrigin>,
    #[serde(rename = "prev")]
    pub(super) previous_hash: &'a str,
    pub(super) hash: &'a str,
    /// Without its line feed.
    #[serde(skip)]
    pub line: &'a [u8],
}

impl<'a> AuditRecord<'a> {
    /// Returns `None` unless `line` is a complete record. Its hash is not verified.
    pub(super) fn parse(line: &'a [u8]) -> Option<AuditRecord<'a>> {
        let line = line.strip_suffix(b"\n")?;
        let record = AuditRecord { line, ..serde_json::from_slice(line).ok()? };
        (record.hash.len() == HASH_LENGTH && hex::decode(record.hash).is_ok()).then_some(record)
    }

    pub(super) fn has_valid_hash(&self) -> bool {
        let trailer = [HASH_PREFIX, self.hash, HASH_SUFFIX].concat();
        self.line.strip_suffix(trailer.as_bytes()).is_some_and(|body| hex::encode(Sha256::digest(body)) == self.hash)
    }

    pub(super) fn to_anchor(&self) -> AuditAnchor {
        AuditAnchor { sequence: self.sequence, hash: self.hash.into() }
    }

    pub(super) fn get_origin(&self) -> RecordOrigin {
        self.original.unwrap_or(RecordOrigin { sequence: self.sequence, time: self.time })
    }

    /// Returns when the event was first recorded.
    pub fn get_event_time(&self) -> Timestamp {
        self.get_origin().time
    }

    /// Returns the event at its original position, or `None` if a later release has written one that this cannot read.
    pub fn to_entry(&self) -> Option<AuditEntry> {
        let RecordOrigin { sequence, time } = self.get_origin();
        Some(AuditEntry { sequence, time, event: serde_json::from_slice(self.line).ok()? })
    }
}
