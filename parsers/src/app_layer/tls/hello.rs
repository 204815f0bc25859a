//! Parses the client hello and the server hello (RFC 8446, 4.1.2 and 4.1.3).

use nom::Parser;
use nom::bytes::complete::take;
use nom::multi::length_data;
use nom::number::complete::be_u8;

use crate::event::{ClientHello, ServerHello};
use crate::nom_number::be_u16;
use crate::nom_result::NomResult;

const RANDOM_LENGTH: usize = 32;
const TYPICAL_EXTENSION_COUNT: usize = 20;
/// Browsers offer two. Each needs its own allocation, so their number is bounded.
const MAX_ALPN_PROTOCOLS: usize = 16;

/// Extension types, as IANA registers them.
pub mod extension {
    pub const SERVER_NAME: u16 = 0;
    pub(super) const SUPPORTED_GROUPS: u16 = 10;
    pub(super) const POINT_FORMATS: u16 = 11;
    pub(super) const SIGNATURE_ALGORITHMS: u16 = 13;
    pub const ALPN: u16 = 16;
    pub const PADDING: u16 = 21;
    pub const PRE_SHARED_KEY: u16 = 41;
    pub const EARLY_DATA: u16 = 42;
    pub(super) const SUPPORTED_VERSIONS: u16 = 43;
}

/// Returns true for a reserved `code` that clients send at random to keep servers tolerant of unknown ones (RFC 8701).
pub fn is_grease(code: u16) -> bool {
    code & 0x0F0F == 0x0A0A && code >> 8 == code & 0xFF
}

impl ClientHello {
    /// Returns `None` if `body` ends before its extensions. An extension with malformed content is still listed.
    pub(super) fn parse(body: &[u8]) -> Option<ClientHello> {
        let (rest, (version, _, _session_id, ciphers, _compression)) =
            (be_u16, take(RANDOM_LENGTH), parse_vector_u8, parse_vector_u16, parse_vector_u8).parse(body).ok()?;
        let mut hello = ClientHello { version, ciphers: decode_codes(ciphers), ..ClientHello::default() };
        hello.extensions.reserve(TYPICAL_EXTENSION_COUNT);
        for (extension_type, data) in iter_extensions(rest) {
            hello.extensions.push(extension_type);
            match extension_type {
                extension::SERVER_NAME => {
                    let name = (be_u8, parse_vector_u16).parse(read_vector(parse_vector_u16, data)).ok();
                    hello.server_name = name.map(|(_, (_, name))| String::from_utf8_lossy(name).into_owned());
                }
                extension::SUPPORTED_GROUPS => hello.groups = decode_codes(read_vector(parse_vector_u16, data)),
                extension::POINT_FORMATS => hello.point_formats = read_vector(parse_vector_u8, data).to_vec(),
                extension::SIGNATURE_ALGORITHMS => {
                    hello.signature_algorithms = decode_codes(read_vector(parse_vector_u16, data))
                }
                extension::SUPPORTED_VERSIONS => {
                    hello.supported_versions = decode_codes(read_vector(parse_vector_u8, data))
                }
                extension::ALPN => {
                    hello.alpn_protocols = iter_items(parse_vector_u8, read_vector(parse_vector_u16, data))
                        .take(MAX_ALPN_PROTOCOLS)
                        .map(Vec::from)
                        .collect();
                }
                _ => {}
            }
        }
        Some(hello)
    }
}

impl ServerHello {
    /// Returns `None` if `body` ends before its extensions.
    pub(super) fn parse(body: &[u8]) -> Option<ServerHello> {
        let (rest, (version, _, _session_id, cipher, _compression)) =
            (be_u16, take(RANDOM_LENGTH), parse_vector_u8, be_u16, be_u8).parse(body).ok()?;
        let selected_version =
            iter_extensions(rest).find(|(extension_type, _)| *extension_type == extension::SUPPORTED_VERSIONS);
        Some(ServerHello {
            version,
            cipher,
            extensions: iter_extensions(rest).map(|(extension_type, _)| extension_type).collect(),
            supported_version: selected_version.and_then(|(_, data)| be_u16(data).ok()).map(|(_, version)| version),
        })
    }
}

/// Parses a vector with a one-byte length prefix.
fn parse_vector_u8(input: &[u8]) -> NomResult<'_, &[u8]> {
    length_data(be_u8).parse(input)
}

/// Parses a vector with a two-byte length prefix.
fn parse_vector_u16(input: &[u8]) -> NomResult<'_, &[u8]> {
    length_data(be_u16).parse(input)
}

/// Returns the content of the vector at the start of `input`, which is empty if the vector is truncated.
fn read_vector(parse_vector: fn(&[u8]) -> NomResult<'_, &[u8]>, input: &[u8]) -> &[u8] {
    parse_vector(input).map_or_default(|(_, bytes)| bytes)
}

fn decode_codes(list: &[u8]) -> Vec<u16> {
    list.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect()
}

/// Yields the items of `list` up to the first malformed one. `parse_item` must consume at least one byte.
fn iter_items<'a, T>(
    mut parse_item: impl FnMut(&'a [u8]) -> NomResult<'a, T>,
    mut list: &'a [u8],
) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        let (rest, value) = parse_item(list).ok()?;
        list = rest;
        Some(value)
    })
}

/// Yields the type and data of each extension in `rest`. Before TLS 1.2 a hello may end without an extension list.
fn iter_extensions(rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    iter_items(|input| (be_u16, parse_vector_u16).parse(input), read_vector(parse_vector_u16, rest))
}
