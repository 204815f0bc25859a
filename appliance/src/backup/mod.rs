//! Writes a store and its settings to one backup file, and creates a store from such a file.

mod archive;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

pub use archive::Manifest;

use crate::control::{ControlRequest, ControlResponse, send_request};
use crate::runtime::fs::get_parent_directory;
use crate::store::{self, AuditEvent, FORMAT_FILE, Store};
use archive::{ArchiveWriter, VerifiedArchive};

/// Files from outside the store are restored below this directory of it, each at its former absolute path.
pub const EXTERNAL_DIRECTORY: &str = "restored";

/// Runs `operation` as the owner of `directory`, if this process is root. Only that thread gives up its privileges: the
/// caller can still use paths that the owner cannot, and the owner cannot make root follow a link in `directory`.
fn run_as_owner<T: Send>(directory: &Path, operation: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let switch_and_run = || {
        #[cfg(target_os = "linux")]
        crate::runtime::privileges::switch_to_owner(Some(directory))?;
        operation()
    };
    std::thread::scope(|scope| scope.spawn(switch_and_run).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Adds the files below `directory`, with `prefix` before their relative paths.
fn add_directory(archive: &mut ArchiveWriter, directory: &Path, prefix: &str) -> Result<()> {
    for entry in fs::read_dir(directory).with_context(|| format!("cannot read {}", directory.display()))? {
        let entry = entry?;
        let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if entry.file_type()?.is_dir() {
            add_directory(archive, &entry.path(), &format!("{name}/"))?;
        } else {
            archive.add_file(&name, &entry.path())?;
        }
    }
    Ok(())
}

/// Returns the name in a backup of the file at `path`, which is not part of the store.
fn build_external_name(path: &Path) -> Result<String> {
    let directory =
        get_parent_directory(path).canonicalize().with_context(|| format!("cannot read {}", path.display()))?;
    let mut name = String::from(EXTERNAL_DIRECTORY);
    for component in directory.join(path.file_name().unwrap_or_default()).components() {
        if let Component::Normal(part) = component {
            name = format!("{name}/{}", part.to_string_lossy());
        }
    }
    Ok(name)
}

/// What a backup holds, and who takes it.
pub struct BackupRequest<'a> {
    pub store_directory: &'a Path,
    pub external_files: &'a [PathBuf],
    pub user: &'a str,
}

/// Adds a snapshot of the store, which the process that has it open takes.
fn add_store(archive: &mut ArchiveWriter, request: &BackupRequest, path: &Path) -> Result<()> {
    let _lock = store::lock_snapshot(request.store_directory)?;
    let description = format!("Took a snapshot for the backup {}", path.display());
    let snapshot_request = ControlRequest::Snapshot { user: request.user.into(), description };
    let Some(ControlResponse::Snapshot(snapshot)) = send_request(request.store_directory, &snapshot_request)?.pop()
    else {
        bail!("the running gridtap took no snapshot; it may be another version");
    };
    let result = add_directory(archive, &snapshot, "");
    store::remove_snapshot(&snapshot);
    result
}

/// Writes a backup to the new file `path`, which only its owner can read. The file appears once it is complete,
/// verified and durable.
pub fn create_backup(request: &BackupRequest, path: &Path) -> Result<Manifest> {
    let write_backup = || {
        ensure!(path.symlink_metadata().is_err(), "the file exists; choose a new name");
        let directory = get_parent_directory(path);
        fs::read_dir(directory)?;
        let file = tempfile::Builder::new().prefix(".gridtap-backup").tempfile_in(directory)?;
        let mut archive = ArchiveWriter::new(file.as_file());
        let mut names = BTreeSet::new();
        for external_file in request.external_files {
            let name = build_external_name(external_file)?;
            if names.insert(name.clone()) {
                archive.add_file(&name, external_file)?;
            }
        }
        run_as_owner(request.store_directory, || add_store(&mut archive, request, path))?;
        archive.finish()?;
        file.as_file().sync_all()?;
        let manifest = VerifiedArchive::open(file.reopen()?)?.manifest;
        file.persist_noclobber(path)?;
        store::sync_directory(directory)?;
        Ok(manifest)
    };
    write_backup().with_context(|| format!("cannot write the backup {}", path.display()))
}

fn open_archive(path: &Path) -> Result<VerifiedArchive> {
    let open_file = || VerifiedArchive::open(File::open(path)?);
    open_file().with_context(|| format!("cannot read the backup {}", path.display()))
}

/// Fails unless every file in the backup at `path` is intact.
pub fn verify_backup(path: &Path) -> Result<Manifest> {
    Ok(open_archive(path)?.manifest)
}

/// Builds the store in a temporary subdirectory of the empty `directory`, and then moves its content up.
fn restore_store(archive: &mut VerifiedArchive, directory: &Path, event: &AuditEvent) -> Result<()> {
    let _lock = store::lock_snapshot(directory)?;
    for entry in fs::read_dir(directory)? {
        let name = entry?.file_name();
        // The root of a new file system has this directory.
        ensure!(
            name == "lost+found",
            "the directory is not empty (it contains {name:?}), and a restore replaces nothing; \
             move the directory away, or choose another"
        );
    }
    let staging = tempfile::Builder::new().prefix(".gridtap-restore").tempdir_in(directory)?;
    archive.extract_files(staging.path())?;
    let restored = Store::create_from_snapshot(staging.path())?;
    restored.record_audit_event(event);
    restored.sync()?;
    drop(restored);
    let mut names: Vec<_> = fs::read_dir(staging.path())?.map(|entry| Ok(entry?.file_name())).collect::<Result<_>>()?;
    // Without its `format` file, an incomplete directory is not opened as an intact store.
    names.sort_by_key(|name| name == FORMAT_FILE);
    for name in names {
        let target = directory.join(&name);
        ensure!(!target.exists(), "another program has created {}", target.display());
        fs::rename(staging.path().join(&name), target)?;
    }
    Ok(store::sync_directory(directory)?)
}

/// Verifies the backup at `path`, and creates its store in `directory`, which must be missing or empty. The files
/// belong to the directory's owner.
pub fn restore_backup(path: &Path, directory: &Path, user: &str) -> Result<Manifest> {
    let mut archive = open_archive(path)?;
    let description = format!("Restored the backup {} of {}", path.display(), archive.manifest.time);
    let event = AuditEvent::Backup { user: user.into(), description };
    let mut restore = || {
        store::create_private_directory(directory)?;
        run_as_owner(directory, || restore_store(&mut archive, directory, &event))
    };
    restore().with_context(|| format!("cannot restore into {}", directory.display()))?;
    Ok(archive.manifest)
}
