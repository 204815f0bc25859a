//! Appends records to the audit journal. Each reaches the file at once, and many share one sync.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File, Metadata};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use parsers::{Duration, Timestamp};

use super::event::{AuditAnchor, AuditEvent};
use super::segment::{AuditRecord, Segment, encode_record, is_interrupted, iter_lines, list_segments};
use crate::runtime::fs::get_parent_directory;
use crate::runtime::read_wall_clock;
use crate::store::directory::{create_private_directory, sync_directory};

/// The memory limit for the records that wait while the journal cannot be written. Further ones are counted.
const MAX_PENDING_BYTES: usize = 8 << 20;

struct PendingRecord {
    time: Timestamp,
    event_json: String,
}

/// The file that is being appended to.
struct OpenSegment {
    number: u32,
    file: Arc<File>,
    byte_count: u64,
    /// The UTC day of its records. Each day has its own files, because pruning removes whole ones.
    day: Timestamp,
}

/// The end of the complete records in a file.
#[derive(Clone)]
struct FileTail {
    last: AuditAnchor,
    time: Timestamp,
    byte_count: u64,
}

pub(super) struct AuditWriter {
    directory: PathBuf,
    /// `None` before the first append, and after a failure.
    segment: Option<OpenSegment>,
    /// The last record that was written.
    pub head: AuditAnchor,
    /// The last record that is durable, and that the database holds as the head.
    pub durable_head: AuditAnchor,
    pub max_segment_bytes: u64,
    pending: VecDeque<PendingRecord>,
    pending_bytes: usize,
    /// The events that `pending` could not take, by type.
    dropped_counts: BTreeMap<&'static str, u64>,
    /// Why the last write failed. While it is set, only [`AuditWriter::write_pending`] tries again.
    pub fault: Option<String>,
}

#[cfg(unix)]
fn is_same_file(left: &Metadata, right: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    left.ino() == right.ino()
}

#[cfg(not(unix))]
fn is_same_file(_: &Metadata, _: &Metadata) -> bool {
    true
}

impl AuditWriter {
    /// Opens no file. `durable_head` is the head that the database holds.
    pub fn new(directory: PathBuf, durable_head: AuditAnchor) -> AuditWriter {
        AuditWriter {
            directory,
            segment: None,
            head: durable_head.clone(),
            durable_head,
            max_segment_bytes: u64::MAX,
            pending: VecDeque::new(),
            pending_bytes: 0,
            dropped_counts: BTreeMap::new(),
            fault: None,
        }
    }

    /// Writes a record, or queues it if the journal cannot be written.
    pub fn append_event(&mut self, event: &AuditEvent) {
        match serde_json::to_string(event) {
            Ok(event_json) if self.pending_bytes < MAX_PENDING_BYTES => self.queue_record(event_json),
            _ => *self.dropped_counts.entry(event.get_type()).or_default() += 1,
        }
        if self.fault.is_none() {
            // The error is kept in `fault`.
            let _ = self.write_pending();
        }
    }

    fn queue_record(&mut self, event_json: String) {
        self.pending_bytes += event_json.len();
        self.pending.push_back(PendingRecord { time: read_wall_clock(), event_json });
    }

    /// Writes the queued records, and then the counts of those that were dropped.
    pub fn write_pending(&mut self) -> Result<()> {
        while let Some(record) = self.pending.pop_front() {
            if let Err(error) = self.write_record(record.time, &record.event_json) {
                self.pending.push_front(record);
                return Err(error);
            }
            self.pending_bytes -= record.event_json.len();
        }
        while let Some((&event_type, &count)) = self.dropped_counts.first_key_value() {
            let event = AuditEvent::Omitted { event_type: event_type.into(), count };
            self.write_record(read_wall_clock(), &serde_json::to_string(&event)?)?;
            self.dropped_counts.pop_first();
        }
        Ok(())
    }

    /// Writes a record without queueing it. `event_json` is a JSON object with the key `type`.
    pub fn write_record(&mut self, time: Timestamp, event_json: &str) -> Result<()> {
        let result = self.open_segment(time).and_then(|mut segment| {
            let (line, anchor) = encode_record(&self.head, time, event_json);
            // If a partial record cannot be removed here, `resume_segment` does it.
            let result = (&*segment.file).write_all(line.as_bytes());
            result.inspect_err(|_| drop(segment.file.set_len(segment.byte_count)))?;
            segment.byte_count += line.len() as u64;
            self.segment = Some(segment);
            self.head = anchor;
            Ok(())
        });
        self.record_result(result)
    }

    /// Sets or clears `fault`, and returns `result` with the journal's path as its context.
    pub fn record_result(&mut self, result: Result<()>) -> Result<()> {
        let result = result.with_context(|| format!("cannot write the audit journal {}", self.directory.display()));
        self.fault = result.as_ref().err().map(|error| format!("{error:#}"));
        result
    }

    /// Fails unless a record could be appended now.
    pub fn check_writable(&mut self) -> Result<()> {
        self.write_pending()?;
        let result = self.open_segment(read_wall_clock()).map(|segment| self.segment = Some(segment));
        self.record_result(result)
    }

    /// Returns the file that has the records after `durable_head`, if there are any. Earlier files are durable.
    pub fn get_unsynced_file(&self) -> Option<Arc<File>> {
        self.segment.as_ref().filter(|_| self.head != self.durable_head).map(|segment| segment.file.clone())
    }

    /// Takes the file for a record at `time` out of `segment`, or opens one.
    fn open_segment(&mut self, time: Timestamp) -> Result<OpenSegment> {
        // Checked once for each batch, because an editor replaces a file, and appends to the old one would be lost.
        let is_batch_start = self.head == self.durable_head;
        let segment = match self.segment.take() {
            Some(segment) if !is_batch_start || self.is_unmodified(&segment) => segment,
            _ => self.resume_segment(time)?,
        };
        let day = time.floor(Duration::DAY);
        if segment.byte_count == 0 || (segment.byte_count < self.max_segment_bytes && segment.day == day) {
            return Ok(OpenSegment { day, ..segment });
        }
        segment.file.sync_data()?;
        self.create_segment(segment.number, time)
    }

    fn is_unmodified(&self, segment: &OpenSegment) -> bool {
        let named = fs::metadata(Segment::build_path(&self.directory, segment.number));
        named.is_ok_and(|named| {
            named.len() == segment.byte_count && segment.file.metadata().is_ok_and(|open| is_same_file(&open, &named))
        })
    }

    /// Creates the file after the one with `previous_number`.
    fn create_segment(&self, previous_number: u32, time: Timestamp) -> Result<OpenSegment> {
        create_private_directory(&self.directory)?;
        let number = previous_number.checked_add(1).context("its last file has the highest possible number")?;
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.append(true).create_new(true).open(Segment::build_path(&self.directory, number))?;
        sync_directory(&self.directory)?;
        sync_directory(get_parent_directory(&self.directory))?;
        Ok(OpenSegment { number, file: file.into(), byte_count: 0, day: time.floor(Duration::DAY) })
    }

    /// Continues the last file if it extends the chain that ends at `head`, after truncating an interrupted append.
    /// Otherwise the file is left as it is, and a new one continues from `head`, so that verification keeps failing.
    fn resume_segment(&mut self, time: Timestamp) -> Result<OpenSegment> {
        let mut segments = list_segments(&self.directory)?;
        let Some(segment) = segments.pop() else { return self.create_segment(0, time) };
        let start = FileTail { last: AuditAnchor::default(), time, byte_count: 0 };
        let tail = match self.read_tail(&segment, start.clone()) {
            // A crash has interrupted the file's first record, so the chain ends in the previous file.
            Some(FileTail { byte_count: 0, .. }) if let Some(previous) = segments.last() => {
                self.read_tail(previous, start).map(|tail| FileTail { byte_count: 0, ..tail })
            }
            tail => tail,
        };
        let Some(FileTail { last, time: last_time, byte_count }) =
            tail.filter(|tail| tail.last.sequence >= self.head.sequence)
        else {
            return self.create_segment(segment.number, time);
        };
        let file = File::options().append(true).open(&segment.path)?;
        file.set_len(byte_count)?;
        self.head = last;
        Ok(OpenSegment { number: segment.number, file: file.into(), byte_count, day: last_time.floor(Duration::DAY) })
    }

    /// Advances `tail` over the lines of `segment` that precede any interrupted one. Returns `None` if one of them is
    /// no record, or has taken the position of `head`.
    fn read_tail(&self, segment: &Segment, mut tail: FileTail) -> Option<FileTail> {
        for line in iter_lines(&segment.read_content().ok()?).take_while(|line| !is_interrupted(line)) {
            let record = AuditRecord::parse(line)
                .filter(|record| record.sequence != self.head.sequence || record.hash == self.head.hash)?;
            let byte_count = tail.byte_count + line.len() as u64;
            tail = FileTail { last: record.to_anchor(), time: record.time, byte_count };
        }
        Some(tail)
    }
}
