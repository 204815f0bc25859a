//! The backup file: an uncompressed ZIP archive whose last entry lists the others with their SHA-256 digests.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use parsers::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::runtime::read_wall_clock;

const MANIFEST_NAME: &str = "manifest.json";
const FORMAT_VERSION: u32 = 1;

/// Enough for a million files.
const MAX_MANIFEST_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    #[serde(rename = "gridtap_backup")]
    format_version: u32,
    #[serde(rename = "gridtap_version")]
    pub program_version: String,
    pub time: Timestamp,
    pub files: Vec<ManifestEntry>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct ManifestEntry {
    /// The path relative to the store's directory.
    pub name: String,
    #[serde(rename = "bytes")]
    pub byte_count: u64,
    sha256: String,
}

/// Copies `input` to `output`, and describes what was copied.
fn copy_with_digest(name: &str, mut input: impl Read, mut output: impl Write) -> io::Result<ManifestEntry> {
    let mut hasher = Sha256::new();
    let mut byte_count = 0;
    let mut buffer = vec![0; 1 << 16];
    loop {
        let len = input.read(&mut buffer)?;
        if len == 0 {
            return Ok(ManifestEntry { name: name.into(), byte_count, sha256: hex::encode(hasher.finalize()) });
        }
        hasher.update(&buffer[..len]);
        output.write_all(&buffer[..len])?;
        byte_count += len as u64;
    }
}

pub struct ArchiveWriter<'a> {
    zip: ZipWriter<BufWriter<&'a File>>,
    entries: Vec<ManifestEntry>,
}

impl<'a> ArchiveWriter<'a> {
    pub fn new(file: &'a File) -> ArchiveWriter<'a> {
        ArchiveWriter { zip: ZipWriter::new(BufWriter::new(file)), entries: Vec::new() }
    }

    fn start_entry(&mut self, name: &str) -> Result<()> {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        Ok(self.zip.start_file(name, options.unix_permissions(0o600).large_file(true))?)
    }

    pub fn add_file(&mut self, name: &str, path: &Path) -> Result<()> {
        let mut copy_file = || {
            let file = File::open(path)?;
            ensure!(file.metadata()?.is_file(), "it is not a regular file");
            self.start_entry(name)?;
            Ok(copy_with_digest(name, file, &mut self.zip)?)
        };
        let entry = copy_file().with_context(|| format!("cannot add {}", path.display()))?;
        self.entries.push(entry);
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.start_entry(MANIFEST_NAME)?;
        let manifest = Manifest {
            format_version: FORMAT_VERSION,
            program_version: env!("CARGO_PKG_VERSION").into(),
            time: read_wall_clock(),
            files: self.entries,
        };
        self.zip.write_all(&serde_json::to_vec_pretty(&manifest)?)?;
        Ok(self.zip.finish()?.flush()?)
    }
}

/// A backup whose every file matches its digest.
pub struct VerifiedArchive {
    zip: ZipArchive<BufReader<File>>,
    pub manifest: Manifest,
}

fn read_manifest(zip: &mut ZipArchive<BufReader<File>>) -> Result<Manifest> {
    let mut bytes = Vec::new();
    let entry = zip.by_name(MANIFEST_NAME).context("it is damaged, or is not a gridtap backup: it has no manifest")?;
    entry.take(MAX_MANIFEST_BYTES).read_to_end(&mut bytes).context("its manifest is damaged")?;
    let manifest: serde_json::Value = serde_json::from_slice(&bytes).context("its manifest is damaged")?;
    let version = manifest["gridtap_backup"].as_u64().context("it is not a gridtap backup")?;
    ensure!(
        version == u64::from(FORMAT_VERSION),
        "it has format version {version}, and this gridtap reads version {FORMAT_VERSION}"
    );
    serde_json::from_value(manifest).context("its manifest is damaged")
}

/// Copies the file that `expected` describes to `output`. Fails if its content differs.
fn copy_entry(zip: &mut ZipArchive<BufReader<File>>, expected: &ManifestEntry, output: impl Write) -> Result<()> {
    let actual = copy_with_digest(&expected.name, zip.by_name(&expected.name)?, output)?;
    ensure!(actual == *expected, "its SHA-256 digest differs from the manifest's");
    Ok(())
}

impl VerifiedArchive {
    /// Reads the whole of `file`. Errors do not name its path.
    pub fn open(file: File) -> Result<VerifiedArchive> {
        let mut zip =
            ZipArchive::new(BufReader::new(file)).context("it is truncated or damaged, or is not a gridtap backup")?;
        let manifest = read_manifest(&mut zip)?;
        for entry in &manifest.files {
            let is_relative = Path::new(&entry.name).components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(is_relative, "its file {:?} is outside the store's directory", entry.name);
            copy_entry(&mut zip, entry, io::sink()).with_context(|| format!("its file {:?} is damaged", entry.name))?;
        }
        Ok(VerifiedArchive { zip, manifest })
    }

    /// Writes all files into `directory`, durably and with access for their owner only. It replaces no file.
    pub fn extract_files(&mut self, directory: &Path) -> Result<()> {
        for entry in &self.manifest.files {
            let path = directory.join(&entry.name);
            let mut extract_file = || {
                crate::store::create_private_directory(path.parent().unwrap_or(directory))?;
                let mut options = File::options();
                #[cfg(unix)]
                std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
                let file = options.write(true).create_new(true).open(&path)?;
                copy_entry(&mut self.zip, entry, &file)?;
                anyhow::Ok(file.sync_all()?)
            };
            extract_file().with_context(|| format!("cannot extract {:?}", entry.name))?;
        }
        Ok(())
    }
}
