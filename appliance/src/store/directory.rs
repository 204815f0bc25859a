//! The store's directory: its file names, its lock, and the `format` file that holds its version.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::StoreInUse;
use super::damage::Quarantine;
use crate::runtime::fs::write_atomically;

pub const FORMAT_FILE: &str = "format";
pub const JOURNAL_FILE: &str = "journal";
pub const SLED_DIRECTORY: &str = "sled";
pub const EVIDENCE_DIRECTORY: &str = "evidence";
pub const AUDIT_DIRECTORY: &str = "audit";
pub const QUARANTINE_DIRECTORY: &str = "damaged";
pub const RESERVE_FILE: &str = "reserve";
pub const SOCKET_FILE: &str = "socket";

/// The store replaces and removes files with these names, so a new store's directory must not contain any.
const RESERVED_NAMES: [&str; 9] = [
    AUDIT_DIRECTORY,
    SLED_DIRECTORY,
    EVIDENCE_DIRECTORY,
    SOCKET_FILE,
    RESERVE_FILE,
    JOURNAL_FILE,
    QUARANTINE_DIRECTORY,
    "sled.new",
    "journal.new",
];

/// Version 1 has no journal. A new store starts as an empty one of version 1, and is migrated when it is opened.
const FORMAT_V1: &str = "gridtap store 1\n";

/// From version 2 on, the line ends with the CRC-32 of what precedes it, which distinguishes damage from a later
/// version.
const FORMAT_V2: &str = "gridtap store 2 5afc2788\n";

const MAX_FORMAT_BYTES: u64 = 4096;

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StoreFormat {
    Version1,
    Version2,
    Damaged,
}

/// Creates `path` with access for its owner only: a store describes a site's network, and its socket accepts commands.
pub fn create_private_directory(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Makes the renames in `directory` durable.
pub fn sync_directory(directory: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(directory)?.sync_all() } else { Ok(()) }
}

fn has_database(directory: &Path) -> bool {
    directory.join(SLED_DIRECTORY).join("conf").is_file() && directory.join(EVIDENCE_DIRECTORY).is_dir()
}

/// Creates an empty store in `directory`, unless it already contains a store.
pub fn initialize_directory(directory: &Path) -> Result<()> {
    create_private_directory(directory)?;
    if directory.join(FORMAT_FILE).exists() || has_database(directory) {
        return Ok(());
    }
    if let Some(name) = RESERVED_NAMES.into_iter().find(|name| directory.join(name).exists()) {
        bail!("the directory already contains \"{name}\", which is a reserved name; choose a new directory");
    }
    write_atomically(&directory.join(FORMAT_FILE), FORMAT_V1.as_bytes())
}

/// Takes the exclusive lock on the store, and holds it until the file is dropped. Fails with [`StoreInUse`] after
/// `timeout`.
pub fn lock_directory(directory: &Path, timeout: Duration) -> Result<File> {
    fs::read_dir(directory)?;
    let path = directory.join(FORMAT_FILE);
    if !path.exists() {
        ensure!(has_database(directory), "the directory contains no gridtap store");
        File::options().append(true).create(true).open(&path)?;
    }
    let file = File::open(path)?;
    let deadline = Instant::now() + timeout;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => std::thread::sleep(LOCK_POLL_INTERVAL),
            Err(TryLockError::WouldBlock) => bail!(StoreInUse),
            Err(TryLockError::Error(error)) => bail!(error),
        }
    }
}

fn has_valid_checksum(content: &[u8]) -> bool {
    let fields = str::from_utf8(content).ok().and_then(|line| line.strip_suffix('\n')?.rsplit_once(' '));
    fields.is_some_and(|(version, checksum)| checksum == format!("{:08x}", crc32fast::hash(version.as_bytes())))
}

/// Reads the `format` file. Fails for a later version, and for a directory that is not a store.
pub fn read_format(directory: &Path) -> Result<StoreFormat> {
    let mut content = Vec::new();
    File::open(directory.join(FORMAT_FILE))?.take(MAX_FORMAT_BYTES).read_to_end(&mut content)?;
    if content == FORMAT_V1.as_bytes() {
        return Ok(StoreFormat::Version1);
    }
    if content == FORMAT_V2.as_bytes() {
        return Ok(StoreFormat::Version2);
    }
    ensure!(!has_valid_checksum(&content), "it was made by another version of gridtap");
    ensure!(has_database(directory), "the directory contains no gridtap store");
    Ok(StoreFormat::Damaged)
}

impl StoreFormat {
    /// Returns true if the store in `directory` must have a journal.
    pub fn is_protected(self, directory: &Path) -> bool {
        self == StoreFormat::Version2 || (self == StoreFormat::Damaged && directory.join(JOURNAL_FILE).exists())
    }
}

/// Replaces `previous_format` with the current format. Call it once the journal exists.
pub fn update_format(directory: &Path, previous_format: StoreFormat) -> Result<()> {
    let path = directory.join(FORMAT_FILE);
    if previous_format == StoreFormat::Damaged {
        let report = "the file \"format\" was damaged and has been rewritten; no record was lost";
        Quarantine::create(directory, report)?.copy_file(&path)?;
    }
    if previous_format != StoreFormat::Version2 {
        // The file is overwritten and not replaced, because it holds the lock.
        let mut file = File::options().write(true).open(path)?;
        file.write_all(FORMAT_V2.as_bytes())?;
        file.set_len(FORMAT_V2.len() as u64)?;
        file.sync_all()?;
    }
    Ok(())
}

/// Creates the `format` file of a store whose database and journal exist.
pub fn write_current_format(directory: &Path) -> Result<()> {
    write_atomically(&directory.join(FORMAT_FILE), FORMAT_V2.as_bytes())
}

/// Fails if files cannot be created or changed in `directory`.
pub fn check_writable(directory: &Path) -> io::Result<()> {
    File::options().write(true).open(directory.join(FORMAT_FILE))?;
    tempfile::tempfile_in(directory).map(drop)
}

/// Copies the file or directory `source` to `target`, with default permissions. A missing `source` is skipped.
pub fn copy_recursively(source: &Path, target: &Path) -> io::Result<()> {
    if source.is_dir() {
        create_private_directory(target)?;
        for entry in fs::read_dir(source)? {
            let name = entry?.file_name();
            copy_recursively(&source.join(&name), &target.join(&name))?;
        }
    } else if source.is_file() {
        io::copy(&mut File::open(source)?, &mut File::create(target)?)?;
    }
    Ok(())
}
