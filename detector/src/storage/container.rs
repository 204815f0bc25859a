//! Writes and reads a sequence of checksummed sections.
//!
//! A section is a postcard [`Header`], the payload, and the little-endian CRC-32 of both. A zero byte, which would be
//! the length of an empty name, ends the sequence. The CRC-32 of the sections' checksums follows it.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};

use super::{DecodeError, Payload, Section, StorageError};

const END_MARKER: u8 = 0;
/// Limits how much of a damaged or unknown name an error message quotes.
const MAX_QUOTED_NAME_BYTES: usize = 40;

#[derive(Serialize, Deserialize)]
struct Header<'a> {
    /// UTF-8, unless the file is damaged.
    name: &'a [u8],
    version: u16,
    payload_length: usize,
}

/// Streams each section into `W`, because a large site's checkpoint is over 100 MB before compression.
pub struct ContainerWriter<W: Write> {
    buffer: BufWriter<ChecksumWriter<W>>,
    /// Covers the checksums of the sections so far.
    container_hasher: crc32fast::Hasher,
}

impl<W: Write> ContainerWriter<W> {
    pub fn new(output: W) -> Self {
        let buffer = BufWriter::new(ChecksumWriter { output, hasher: crc32fast::Hasher::new() });
        ContainerWriter { buffer, container_hasher: crc32fast::Hasher::new() }
    }

    pub fn write_section<S: Section>(&mut self, section: &S) -> io::Result<()> {
        self.write_named_section(S::NAME, Some(section))
    }

    /// Writes nothing for `None`.
    pub fn write_optional_section<S: Section>(&mut self, section: Option<&S>) -> io::Result<()> {
        self.write_named_section(S::NAME, section)
    }

    /// Writes an optional section under `name`, for a container that holds two sections of one type.
    pub fn write_named_section<S: Section>(&mut self, name: &str, section: Option<&S>) -> io::Result<()> {
        let Some(section) = section else { return Ok(()) };
        let payload = section.to_payload();
        let payload_length = postcard::serialized_size(&payload).map_err(io::Error::other)?;
        let header = Header { name: name.as_bytes(), version: S::VERSION, payload_length };
        postcard::serialize_with_flavor(&(header, payload), WriterFlavor(&mut self.buffer))
            .map_err(io::Error::other)?;
        self.buffer.flush()?;
        let ChecksumWriter { output, hasher } = self.buffer.get_mut();
        let checksum = std::mem::take(hasher).finalize().to_le_bytes();
        self.container_hasher.update(&checksum);
        output.write_all(&checksum)
    }

    /// Returns a checksum of all sections written so far.
    pub fn get_checksum(&self) -> u32 {
        self.container_hasher.clone().finalize()
    }

    /// Writes the end marker and the container's checksum, and returns the output.
    pub fn finish(self) -> io::Result<W> {
        let checksum = self.get_checksum();
        let mut output = self.buffer.into_inner()?.output;
        output.write_all(&[END_MARKER])?;
        output.write_all(&checksum.to_le_bytes())?;
        Ok(output)
    }
}

/// Computes the CRC-32 of the bytes that pass through it to `output`.
struct ChecksumWriter<W> {
    output: W,
    hasher: crc32fast::Hasher,
}

impl<W: Write> Write for ChecksumWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let byte_count = self.output.write(bytes)?;
        self.hasher.update(&bytes[..byte_count]);
        Ok(byte_count)
    }

    /// Does not flush `output`: that would end a compressor's block at each section.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// postcard has no adapter for `io::Write`.
struct WriterFlavor<W>(W);

impl<W: Write> Flavor for WriterFlavor<W> {
    type Output = ();
    type PushError = io::Error;
    type FinalizeError = io::Error;

    fn try_extend(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }

    fn try_push(&mut self, byte: u8) -> io::Result<()> {
        self.0.write_all(&[byte])
    }

    fn finalize(self) -> io::Result<()> {
        Ok(())
    }
}

struct EncodedSection<'a> {
    version: u16,
    payload: &'a [u8],
}

/// The sections that have not been taken yet, by name. All their checksums are valid.
pub struct ContainerReader<'a>(BTreeMap<&'a [u8], EncodedSection<'a>>);

impl<'a> ContainerReader<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self, StorageError> {
        let mut sections = BTreeMap::new();
        let mut container_hasher = crc32fast::Hasher::new();
        while bytes.first() != Some(&END_MARKER) {
            let (header, rest): (Header, _) = postcard::take_from_bytes(bytes).map_err(|_| StorageError::Truncated)?;
            let (payload, rest) = rest.split_at_checked(header.payload_length).ok_or(StorageError::Truncated)?;
            let checked_bytes = &bytes[..bytes.len() - rest.len()];
            let (checksum, rest) = rest.split_first_chunk().ok_or(StorageError::Truncated)?;
            if crc32fast::hash(checked_bytes) != u32::from_le_bytes(*checksum) {
                return Err(StorageError::SectionChecksum(format_name(header.name)));
            }
            if sections.insert(header.name, EncodedSection { version: header.version, payload }).is_some() {
                return Err(StorageError::DuplicateSection(format_name(header.name)));
            }
            container_hasher.update(checksum);
            bytes = rest;
        }
        let (checksum, rest) = bytes[1..].split_first_chunk().ok_or(StorageError::Truncated)?;
        if container_hasher.finalize() != u32::from_le_bytes(*checksum) {
            return Err(StorageError::FileChecksum);
        }
        Payload(rest).finish()?;
        Ok(ContainerReader(sections))
    }

    pub fn take_section<S: Section>(&mut self) -> Result<S, StorageError> {
        self.take_optional_section()?.ok_or_else(|| StorageError::MissingSection(S::NAME.into()))
    }

    pub fn take_optional_section<S: Section>(&mut self) -> Result<Option<S>, StorageError> {
        self.take_named_section(S::NAME)
    }

    /// Takes an optional section that [`ContainerWriter::write_named_section`] wrote.
    pub fn take_named_section<S: Section>(&mut self, name: &str) -> Result<Option<S>, StorageError> {
        let Some(EncodedSection { version, payload }) = self.0.remove(name.as_bytes()) else { return Ok(None) };
        if !(1..=S::VERSION).contains(&version) {
            return Err(StorageError::UnsupportedVersion { section: name.into(), version, max_version: S::VERSION });
        }
        let mut payload = Payload(payload);
        let decoded = S::decode(version, &mut payload);
        let section = decoded.and_then(|section| payload.finish().map(|()| section).or(Err(DecodeError::Malformed)));
        section.map(Some).map_err(|cause| StorageError::Decode { section: name.into(), cause })
    }

    /// Fails if a section was not taken. Ignoring it would turn off a detector, and rewriting the file would lose it.
    pub fn finish(self) -> Result<(), StorageError> {
        self.0.keys().next().map_or(Ok(()), |name| Err(StorageError::UnknownSection(format_name(name))))
    }
}

fn format_name(name: &[u8]) -> String {
    String::from_utf8_lossy(&name[..name.len().min(MAX_QUOTED_NAME_BYTES)]).into_owned()
}
