//! `gridtap backup` and `gridtap restore`.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytesize::ByteSize;
use detector::util::format::format_count;
use tracing::{info, warn};

use super::store_args::get_command_line_user;
use crate::backup::{self, BackupRequest, EXTERNAL_DIRECTORY, Manifest};
use crate::config::Settings;
use crate::input::policy::list_watchlist_paths;
use crate::runtime::escape::escape_control_characters;

/// Write a consistent backup of a sensor or a hub, also while it is running
#[derive(clap::Args)]
#[command(after_help = "The backup is not encrypted, and holds password hashes and keys. Only its owner can read it.")]
pub struct BackupArgs {
    /// A settings file. The backup holds its store, the file itself, and the files that it names
    #[arg(long, value_name = "FILE.toml", required_unless_present = "store")]
    settings: Option<PathBuf>,
    /// The store's directory [default: that of the settings]
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// A further file for the backup; may be repeated
    #[arg(long, value_name = "FILE")]
    include: Vec<PathBuf>,
    /// The backup to write; it must not exist
    #[arg(long, value_name = "FILE.zip")]
    out: PathBuf,
}

/// Verify a backup, and create its store in a new or empty directory
#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A file from `gridtap backup`
    #[arg(value_name = "FILE.zip")]
    backup: PathBuf,
    /// The directory for the store. If root restores, the files belong to the directory's owner
    #[arg(long, value_name = "DIR", required_unless_present = "check")]
    store: Option<PathBuf>,
    /// Only verify the backup
    #[arg(long, conflicts_with = "store")]
    check: bool,
}

fn format_contents(manifest: &Manifest) -> String {
    let byte_count = manifest.files.iter().map(|file| file.byte_count).sum();
    format!(
        "{}, {}, taken at {} by gridtap {}",
        format_count(manifest.files.len(), "file"),
        ByteSize(byte_count).display().si(),
        manifest.time,
        escape_control_characters(&manifest.program_version)
    )
}

/// Returns the existing files that `settings` names, except those that the store's snapshot has.
fn list_named_files(settings: &Settings, store_directory: &Path) -> Vec<PathBuf> {
    let mut paths = settings.list_input_paths();
    if let Some(policy) = &settings.policy {
        let watchlists =
            list_watchlist_paths(policy).inspect_err(|error| warn!("the backup lacks watchlists: {error:#}"));
        paths.extend(watchlists.unwrap_or_default());
    }
    // A sensor that is still learning has a checkpoint and no profile.
    if let Some(profile) = &settings.profile {
        paths.retain(|path| path != profile);
        let profile_files = [profile.clone(), profile.with_added_extension("learning")];
        let is_in_snapshot = *profile == store_directory.join("site.profile");
        paths.extend(profile_files.into_iter().filter(|path| !is_in_snapshot && path.exists()));
    }
    for path in paths.extract_if(.., |path| path.try_exists().is_ok_and(|exists| !exists)) {
        warn!("the settings name {}, which does not exist", path.display());
    }
    paths
}

pub fn run_backup(args: BackupArgs) -> Result<()> {
    let settings = Settings::read_or_default(args.settings.as_deref())?;
    let store_directory = args.store.as_ref().or(settings.store.directory.as_ref());
    let store_directory = store_directory.context("the settings have no store.folder; pass --store DIR")?;
    let mut external_files = list_named_files(&settings, store_directory);
    external_files.extend(args.settings.iter().chain(&args.include).cloned());
    let request = BackupRequest { store_directory, external_files: &external_files, user: &get_command_line_user() };
    let manifest = backup::create_backup(&request, &args.out)?;
    writeln!(stdout(), "Wrote {}: {}.", args.out.display(), format_contents(&manifest))?;
    if args.settings.is_none() {
        info!("With --settings, a backup also has the settings file, and the policy, profile and keys that it names.");
    }
    Ok(())
}

pub fn run_restore(args: RestoreArgs) -> Result<()> {
    let mut output = stdout().lock();
    let Some(directory) = &args.store else {
        let manifest = backup::verify_backup(&args.backup)?;
        return Ok(writeln!(output, "{} is intact: {}.", args.backup.display(), format_contents(&manifest))?);
    };
    let manifest = backup::restore_backup(&args.backup, directory, &get_command_line_user())?;
    writeln!(output, "Restored {}: {}.", directory.display(), format_contents(&manifest))?;
    let external_paths = manifest.files.iter().filter_map(|file| file.name.strip_prefix(EXTERNAL_DIRECTORY));
    for (index, path) in external_paths.enumerate() {
        if index == 0 {
            let source = directory.join(EXTERNAL_DIRECTORY);
            writeln!(output, "These files are below {}; move those that are missing:", source.display())?;
        }
        writeln!(output, "  {}", escape_control_characters(path))?;
    }
    Ok(())
}
