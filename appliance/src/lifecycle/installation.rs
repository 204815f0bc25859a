//! Replaces the profile in force: by an approval, an automatic adoption or a rollback.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use detector::Profile;

use super::actions::ActionContext;
use super::candidate::find_candidate;
use super::history::{find_version, sync_history};
use super::{
    Candidate, CandidateFile, CandidateState, ProfileVersion, compute_review_digest, lock_changes, read_file,
    write_file,
};
use crate::runtime::fs::{get_parent_directory, write_atomically};
use crate::runtime::{ControlCommand, Health, SensorMode, wait_until};
use crate::store::Store;
use crate::triage::{Decision, ProfileAction, TriageAction, TriageError, build_invalid_error};

/// How long an action waits for the sensor to load the new profile.
pub(super) const LOAD_TIMEOUT: Duration = Duration::from_secs(8);

/// A sensor that is detecting, with the file of its profile.
pub(super) struct ProfileTarget<'a> {
    sensor: &'a Health,
    /// Without symbolic links, which a replacement would remove.
    path: PathBuf,
}

/// Returns `path` without symbolic links. Fails unless the sensor may replace it. `noun` names its content.
pub(super) fn resolve_replaceable_path(path: &Path, noun: &str) -> Result<PathBuf> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    if let Err(error) = tempfile::tempfile_in(get_parent_directory(&path)) {
        bail!(build_invalid_error(format!(
            "the sensor cannot replace {}: {error}; move the {noun} into the store's directory",
            path.display()
        )));
    }
    Ok(path)
}

impl<'a> ProfileTarget<'a> {
    /// Fails unless `sensor` is detecting, and may replace the file of its profile.
    pub(super) fn from_sensor(sensor: Option<&'a Health>) -> Result<ProfileTarget<'a>> {
        let sensor = sensor.ok_or_else(|| build_invalid_error("this action needs a running `gridtap watch`"))?;
        let status = sensor.get_status();
        let Some(path) = status.profile_path.filter(|_| status.mode == SensorMode::Detecting) else {
            bail!(build_invalid_error("the sensor is still learning its first profile"));
        };
        Ok(ProfileTarget { sensor, path: resolve_replaceable_path(&path, "profile")? })
    }

    /// Records the decision, replaces the file with `bytes`, and adds `version` to the history.
    fn replace_file(&self, context: &ActionContext, version: ProfileVersion, bytes: &[u8]) -> Result<Decision> {
        let store = context.store;
        Profile::from_bytes(bytes).context("the sensor could not load this profile")?;
        // The copy is written first, so that a full disk fails the action before anything has changed.
        write_file(&version.get_path(store), bytes)?;
        let description = format!("{}; the profile is now version {}", version.description, version.number);
        let decision = context.record_decision(description)?;
        if let Err(error) = write_atomically(&self.path, bytes) {
            let _ = fs::remove_file(version.get_path(store));
            context.record_decision(format!("Decision {} had no effect: {error:#}", decision.id))?;
            return Err(error);
        }
        let load_count = self.sensor.get_status().profile_load_count;
        self.sensor.send_command(ControlCommand::ReloadProfile);
        let Decision { time, user, reason, .. } = decision.clone();
        ProfileVersion { time, user: Some(user), reason: Some(reason), ..version }.insert(store)?;
        wait_until(LOAD_TIMEOUT, || self.sensor.get_status().profile_load_count != load_count);
        Ok(decision)
    }

    /// Installs the proposal of `candidate`, if `digest` identifies it together with the present file. `verb` begins
    /// the description.
    pub(super) fn install_candidate(
        &self,
        context: &ActionContext,
        candidate: Candidate,
        digest: &str,
        verb: &str,
    ) -> Result<Decision> {
        let store = context.store;
        if candidate.state == CandidateState::Merging {
            let message =
                format!("candidate {} is being merged into the profile; review the candidate again", candidate.id);
            bail!(TriageError::Conflict(message));
        }
        if candidate.state != CandidateState::Ready {
            let message = format!("candidate {} is not ready for review: it is {}", candidate.id, candidate.state);
            bail!(TriageError::Conflict(message));
        }
        let bytes = read_file(&candidate.get_path(store, CandidateFile::Proposal))?;
        if compute_review_digest(&read_file(&self.path)?, &bytes) != digest {
            // The file may have changed without a reload, in which case the sensor has yet to merge again.
            self.sensor.send_command(ControlCommand::ReloadCandidates);
            bail!(TriageError::Conflict(format!(
                "the digest {digest} is not that of candidate {} and the profile in force; review the candidate again",
                candidate.id
            )));
        }
        let latest = sync_history(store, &self.path)?;
        let version = ProfileVersion::new(latest.as_ref(), &bytes, format!("{verb} {candidate}"));
        let decision = self.replace_file(context, version, &bytes)?;
        Candidate { state: CandidateState::Approved, problem: None, ..candidate }.save(store)?;
        Ok(decision)
    }

    /// See [`ProfileAction::Rollback`].
    pub(super) fn roll_back(
        &self,
        context: &ActionContext,
        number: Option<u32>,
        seen: Option<u32>,
    ) -> Result<Decision> {
        let build_empty_error = || build_invalid_error("the history has no earlier version of the profile");
        let latest = sync_history(context.store, &self.path)?.ok_or_else(build_empty_error)?;
        if let Some(seen) = seen.filter(|seen| *seen != latest.number) {
            let message = format!("version {} is in force, not version {seen}; review it first", latest.number);
            bail!(TriageError::Conflict(message));
        }
        let restored = find_version(context.store, number.or(latest.previous).ok_or_else(build_empty_error)?)?;
        let bytes = restored.read_bytes(context.store)?;
        let message = format!("version {} equals the profile in force", restored.number);
        ensure!(!has_content(&self.path, &bytes), build_invalid_error(message));
        let version = ProfileVersion::new(Some(&latest), &bytes, format!("Rolled back to version {}", restored.number));
        // A second rollback goes further back, and does not undo the first.
        self.replace_file(context, ProfileVersion { previous: restored.previous, ..version }, &bytes)
    }
}

fn has_content(path: &Path, expected: &[u8]) -> bool {
    read_file(path).is_ok_and(|bytes| bytes == expected)
}

/// Installs the ready `candidate` whose review has `digest`, in the name of the operator who started it.
pub fn adopt_candidate(store: &Store, sensor: &Health, candidate: &Candidate, digest: &str) -> Result<Decision> {
    let _guard = lock_changes();
    let context = ActionContext {
        store,
        user: &candidate.user,
        reason: &candidate.reason,
        action: TriageAction::Profile(ProfileAction::Approve { candidate: candidate.id, digest: digest.into() }),
        revisions: Default::default(),
    };
    let target = ProfileTarget::from_sensor(Some(sensor))?;
    target.install_candidate(&context, find_candidate(store, candidate.id)?, digest, "Automatically adopted")
}
