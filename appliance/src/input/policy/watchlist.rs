//! Reads a list of IP addresses from a threat feed, a firewall export or a spreadsheet saved as text.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use detector::asset::address_range::{AddressRange, to_address_key};
use detector::util::range_set::RangeSet;
use smallvec::SmallVec;

use super::addresses::{HostBits, parse_address_range, resembles_address, to_address_keys};
use crate::runtime::fs::read_bytes;

/// About four million IPv4 addresses.
const MAX_FILE_BYTES: u64 = 64 << 20;
const FIELD_SEPARATORS: [char; 8] = [',', ';', '\t', '|', '"', '\'', '{', '}'];
/// The spellings with which reports keep an address from becoming a link, and what each stands for.
const DEFANGED_SPELLINGS: [(&str, &str); 4] = [("[.]", "."), ("(.)", "."), ("[:]", ":"), ("[dot]", ".")];

#[derive(Debug, Default)]
pub struct Watchlist {
    pub addresses: RangeSet,
    /// The addresses, networks and ranges in the file, with duplicates.
    pub entry_count: usize,
    /// The lines that are not a comment or the header, and have no address. They count from 1.
    pub skipped_lines: Vec<usize>,
}

/// Errors do not name `path`.
pub fn read_watchlist(path: &Path) -> Result<Watchlist> {
    parse_watchlist(&read_bytes(path, MAX_FILE_BYTES)?)
}

/// `bytes` are UTF-16 with a byte order mark, or any superset of ASCII. Fails on a malformed address, and on text
/// without any address, such as the error page that a failed download has saved.
pub fn parse_watchlist(bytes: &[u8]) -> Result<Watchlist> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let line_separator = if text.contains('\n') { b'\n' } else { b'\r' };
    let mut line_start = 0;
    let lines = memchr::memchr_iter(line_separator, text.as_bytes())
        .chain([text.len()])
        .map(|line_end| text[std::mem::replace(&mut line_start, line_end + 1)..line_end].trim_ascii());
    let mut watchlist = Watchlist::default();
    // Most lines are one IPv4 address. These are kept as 32-bit integers, which load several times faster than ranges.
    let mut plain_addresses = Vec::new();
    let mut ranges = Vec::new();
    for (line_number, line) in (1..).zip(lines) {
        if let Ok(ip) = line.parse::<Ipv4Addr>() {
            plain_addresses.push(ip.to_bits());
        } else {
            let content = strip_comment(line).trim_ascii();
            let line_ranges = match parse_address_range(content, HostBits::Ignore) {
                Ok(range) => SmallVec::from_iter([range]),
                Err(_) => parse_fields(content).map_err(|error| anyhow!("line {line_number}: {error}"))?,
            };
            if line_ranges.is_empty() {
                watchlist.skipped_lines.extend(content.contains(char::is_alphanumeric).then_some(line_number));
                continue;
            }
            ranges.extend(line_ranges);
        }
        // A single line before the first address is the header.
        if watchlist.entry_count == 0 && watchlist.skipped_lines.len() == 1 {
            watchlist.skipped_lines.clear();
        }
        watchlist.entry_count = plain_addresses.len() + ranges.len();
    }
    if let (0, Some(line_number)) = (watchlist.entry_count, watchlist.skipped_lines.first()) {
        bail!("line {line_number}: expected an IP address, and no line has one");
    }
    let first_ipv4_key = to_address_key(Ipv4Addr::UNSPECIFIED.into());
    let addresses =
        RangeSet::with_offsets(to_address_keys(ranges), first_ipv4_key, plain_addresses.into_iter().collect());
    Ok(Watchlist { addresses, ..watchlist })
}

/// A comment starts with `#`, or with `;` or `//` at the start of the line or after a space. Quoted text has none.
fn strip_comment(line: &str) -> &str {
    let mut is_quoted = false;
    for index in
        line.bytes().enumerate().filter(|(_, byte)| matches!(byte, b'"' | b'#' | b';' | b'/')).map(|(index, _)| index)
    {
        let (content, rest) = line.split_at(index);
        let follows_space = content.bytes().next_back().is_none_or(|byte| byte.is_ascii_whitespace());
        if !is_quoted && (rest.starts_with('#') || follows_space && (rest.starts_with(';') || rest.starts_with("//"))) {
            return content;
        }
        is_quoted ^= rest.starts_with('"');
    }
    line
}

/// Returns the addresses with which the fields of `line` start. If there is none, it returns the first in any field.
/// An address that a description only mentions is thus not listed.
fn parse_fields(line: &str) -> Result<SmallVec<AddressRange, 1>> {
    let mut ranges = SmallVec::new();
    let refanged = line.contains(['[', '(']).then(|| {
        DEFANGED_SPELLINGS.iter().fold(line.to_owned(), |text, (defanged, plain)| text.replace(defanged, plain))
    });
    let line = refanged.as_deref().unwrap_or(line);
    let is_single_word =
        !line.trim().contains(|character: char| character.is_whitespace() || FIELD_SEPARATORS.contains(&character));
    let mut first_embedded = None;
    for field in line.split(FIELD_SEPARATORS) {
        let words = Vec::from_iter(field.split_whitespace());
        let mut remaining = words.as_slice();
        let mut is_leading = true;
        while !remaining.is_empty() {
            let text = take_entry(&mut remaining);
            match parse_entry(&text) {
                Ok(range) if is_leading => ranges.push(range),
                Ok(range) => first_embedded = first_embedded.or(Some(range)),
                // A date can have two dots.
                Err(cause)
                    if is_leading && resembles_address(&text) && (is_single_word || text.matches('.').count() != 2) =>
                {
                    bail!("invalid address `{text}`: {cause}")
                }
                Err(_) => is_leading = false,
            }
        }
    }
    ranges.extend(first_embedded.filter(|_| ranges.is_empty()));
    // A hosts file maps each listed domain to one of these.
    ranges.retain(|range| range.first != range.last || !(range.first.is_unspecified() || range.first.is_loopback()));
    Ok(ranges)
}

/// Removes the words of one entry from the start of `words`, which must not be empty, and returns it without spaces.
fn take_entry(words: &mut &[&str]) -> String {
    let (text, word_count) = match **words {
        [first, separator @ ("-" | "/"), last, ..]
            if resembles_address(first) && (separator == "/" || resembles_address(last)) =>
        {
            ([first, separator, last].concat(), 3)
        }
        [address, mask, ..] if resembles_address(address) && mask.starts_with("255.") => {
            (format!("{address}/{mask}"), 2)
        }
        _ => (words[0].to_owned(), 1),
    };
    *words = &words[word_count..];
    text
}

/// Also accepts an address with a port, an IPv6 zone or brackets, or as the host of a URL.
fn parse_entry(text: &str) -> Result<AddressRange, &'static str> {
    let text = text.split_once("://").map_or(text, |(_, rest)| rest.split('/').next().unwrap_or(rest));
    if let Ok(socket_address) = text.parse::<SocketAddr>() {
        return Ok(socket_address.ip().to_canonical().into());
    }
    let address = text.split('%').next().unwrap_or(text);
    parse_address_range(address.trim_matches(['[', ']', '(', ')']), HostBits::Ignore)
}
