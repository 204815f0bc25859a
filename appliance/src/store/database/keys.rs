//! The layout of database keys, and which of them the journal protects.

/// The first byte of every key. The values are part of the stored format.
#[derive(Clone, Copy)]
pub enum KeyPrefix {
    Alerts = b'a' as isize,
    /// Followed by the table name, a zero byte and the document's key.
    Documents = b'd' as isize,
    /// Followed by the tier, the write order and the block's key.
    BlockAges = b'i' as isize,
    /// Followed by the list's number.
    SignalLists = b'n' as isize,
    /// Followed by the stream, the shard, the first row's time and a checksum.
    Blocks = b's' as isize,
}

impl KeyPrefix {
    pub fn build_key(self, parts: &[&[u8]]) -> Vec<u8> {
        [&[self as u8][..], &parts.concat()].concat()
    }
}

/// A range of keys: `start` is included, `end` is not.
pub struct KeyRange {
    pub start: &'static [u8],
    pub end: &'static [u8],
}

/// Alerts, the audit tier of blocks, and all documents except those that traffic recreates: the tables `inventory`,
/// `inventory-hosts`, `scored` and `signals`. A new table is therefore journaled by default.
pub const JOURNALED_RANGES: [KeyRange; 6] = [
    KeyRange { start: b"a", end: b"dinventory\x00" },
    KeyRange { start: b"dinventory-hosts\x01", end: b"dscored\x00" },
    KeyRange { start: b"dscored\x01", end: b"dsignals\x00" },
    KeyRange { start: b"dsignals\x01", end: b"e" },
    // `RetentionTier::Audit`.
    KeyRange { start: b"i\x01", end: b"i\x02" },
    // `HistoryStream::WriteAudit` and `HistoryStream::Outages`.
    KeyRange { start: b"s\x03", end: b"s\x05" },
];

pub fn is_journaled(key: &[u8]) -> bool {
    JOURNALED_RANGES.iter().any(|range| range.start <= key && key < range.end)
}
