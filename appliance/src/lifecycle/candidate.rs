//! The stored state of a candidate profile, and its files.

use std::fmt;
use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use detector::profile::{ChangeKind, MergeScope, ProfileDifference};
use parsers::{Duration, Mac, Timestamp};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter, IntoEnumIterator};

use super::{build_key, get_file_path, lock_changes, read_file, write_file};
use crate::store::{Document, Store};
use crate::triage::TriageError;

/// The approved, rejected and failed candidates that are kept.
const MAX_CLOSED_CANDIDATES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum CandidateState {
    Learning,
    Training,
    /// Trained, and being merged into the profile in force.
    Merging,
    /// Waiting for a decision.
    Ready,
    Approved,
    Rejected,
    Failed,
}

impl CandidateState {
    pub fn is_closed(self) -> bool {
        matches!(self, CandidateState::Approved | CandidateState::Rejected | CandidateState::Failed)
    }
}

/// The terms on which a device's candidate is adopted without an approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Adoption {
    /// The MAC address that the operator expects.
    pub mac: Option<Mac>,
    /// The alert to close.
    pub alert: Option<SeenAlert>,
}

/// An alert, and the revision of it that the operator saw.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeenAlert {
    pub id: String,
    pub revision: u32,
}

/// `time`, `user` and `reason` are those of the decision that started it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub id: u32,
    pub time: Timestamp,
    #[serde(rename = "who")]
    pub user: String,
    #[serde(rename = "why")]
    pub reason: String,
    pub scope: MergeScope,
    /// `None` if the candidate needs an approval in any case.
    pub adoption: Option<Adoption>,
    pub state: CandidateState,
    pub period_seconds: i64,
    /// Updated for each percent of the period.
    pub observed_seconds: i64,
    #[serde(rename = "finish_requested")]
    pub is_finish_requested: bool,
    /// The hosts whose new baseline entries are withheld.
    pub excluded_hosts: Vec<IpAddr>,
    /// Why it failed, or why it was not adopted automatically.
    pub problem: Option<String>,
    /// True if a hub has sent it. It then has no learning period, and replaces the whole profile.
    #[serde(default, rename = "offered")]
    pub is_offered: bool,
}

impl Document for Candidate {
    const TABLE: &'static str = "candidates";
}

/// The files of a candidate, named by their extension.
#[derive(Clone, Copy, PartialEq, Display, EnumIter)]
pub enum CandidateFile {
    #[strum(serialize = "learning")]
    Checkpoint,
    /// The profile that was trained on the candidate's traffic alone.
    #[strum(serialize = "addition")]
    Addition,
    /// The profile that an approval installs.
    #[strum(serialize = "profile")]
    Proposal,
    #[strum(serialize = "json")]
    Review,
}

/// What an approval would change.
#[derive(Serialize, Deserialize)]
pub struct Review {
    /// Identifies the profile in force together with the proposal. An approval must name it.
    pub digest: String,
    /// The digest of the profile in force when the review was made.
    pub base_digest: String,
    pub difference: ProfileDifference,
    /// What the merge could not add, and why.
    pub diagnostics: Vec<String>,
}

impl Review {
    /// Counts the changes other than withheld entries, which allow nothing.
    pub fn count_changes(&self) -> usize {
        self.difference.changes.iter().filter(|change| change.kind != ChangeKind::Withheld).count()
    }
}

/// The response of `GET /api/v1/profile/candidates/{id}`.
#[derive(Serialize, Deserialize)]
pub struct CandidateDetails {
    pub candidate: Candidate,
    pub review: Option<Review>,
}

impl Candidate {
    /// Returns `None` for a candidate of the whole site.
    pub fn get_host(&self) -> Option<IpAddr> {
        self.scope.get_host()
    }

    pub fn get_period(&self) -> Duration {
        Duration::from_secs(self.period_seconds)
    }

    /// Returns the observed part of the learning period, from 0 to 100.
    pub fn get_percent_observed(&self) -> i64 {
        (100 * self.observed_seconds / self.period_seconds.max(1)).min(100)
    }

    /// Returns what is learned, such as "the whole site" or "the new device 10.0.0.7".
    pub fn format_subject(&self) -> String {
        match self.scope {
            MergeScope::Site if self.is_offered => "the profile that a hub offered".into(),
            MergeScope::Site => "the whole site".into(),
            MergeScope::Device(host) if self.adoption.is_some() => format!("the new device {host}"),
            MergeScope::Device(host) => format!("the host {host}"),
            MergeScope::ReplacedDevice(host) => format!("the replaced device {host}"),
        }
    }

    /// Returns the state as a phrase, with the progress while learning.
    pub fn format_state(&self) -> String {
        match (self.state, self.get_host()) {
            (CandidateState::Learning, Some(host)) if self.observed_seconds == 0 => {
                format!("waiting for traffic of {host}")
            }
            (CandidateState::Learning, _) if self.observed_seconds >= self.period_seconds => {
                "waiting for more responses".into()
            }
            (CandidateState::Learning, _) => format!("learning, {}% done", self.get_percent_observed()),
            (CandidateState::Ready, _) => "ready for review".into(),
            (state, _) => state.to_string(),
        }
    }

    pub fn get_path(&self, store: &Store, file: CandidateFile) -> PathBuf {
        get_file_path(store, &format!("candidate-{}.{file}", self.id))
    }

    pub fn read_review(&self, store: &Store) -> Result<Review> {
        let path = self.get_path(store, CandidateFile::Review);
        serde_json::from_slice(&read_file(&path)?).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Stores the candidate durably, and then removes the files that its state no longer needs.
    pub(super) fn save(&self, store: &Store) -> Result<()> {
        store.put_document(&build_key(self.id), self)?;
        store.sync()?;
        self.remove_files(store, |file| !self.needs_file(file));
        Ok(())
    }

    fn needs_file(&self, file: CandidateFile) -> bool {
        match file {
            CandidateFile::Checkpoint => matches!(self.state, CandidateState::Learning | CandidateState::Training),
            CandidateFile::Addition | CandidateFile::Proposal => !self.state.is_closed(),
            CandidateFile::Review => true,
        }
    }

    fn remove_files(&self, store: &Store, should_remove: impl Fn(CandidateFile) -> bool) {
        for file in CandidateFile::iter().filter(|file| should_remove(*file)) {
            let _ = fs::remove_file(self.get_path(store, file));
        }
    }

    /// Stores a new candidate, and forgets the oldest closed ones. `addition` is the profile of an offered one.
    pub(super) fn insert(&self, store: &Store, addition: Option<&[u8]>) -> Result<()> {
        // A store that was restored from a backup can have files of another candidate with this id.
        self.remove_files(store, |_| true);
        addition.map_or(Ok(()), |bytes| write_file(&self.get_path(store, CandidateFile::Addition), bytes))?;
        self.save(store)?;
        let closed_candidates = list_candidates(store)?.into_iter().filter(|other| other.state.is_closed());
        for expired in closed_candidates.skip(MAX_CLOSED_CANDIDATES) {
            expired.remove_files(store, |_| true);
            store.remove_document::<Candidate>(&build_key(expired.id))?;
        }
        Ok(())
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "candidate {} for {}", self.id, self.format_subject())
    }
}

/// Returns the candidates, newest first.
pub fn list_candidates(store: &Store) -> Result<Vec<Candidate>> {
    store.list_document_range(0, usize::MAX)
}

pub(super) fn find_candidate(store: &Store, id: u32) -> Result<Candidate> {
    Ok(store.get_document(&build_key(id))?.ok_or_else(|| TriageError::NotFound(format!("candidate {id}")))?)
}

/// The review is present if the candidate is ready, or was decided after it had been.
pub fn get_candidate_details(store: &Store, id: u32) -> Result<CandidateDetails> {
    let candidate = find_candidate(store, id)?;
    let review = match candidate.state {
        CandidateState::Ready => Some(candidate.read_review(store)?),
        CandidateState::Approved | CandidateState::Rejected => candidate.read_review(store).ok(),
        _ => None,
    };
    Ok(CandidateDetails { candidate, review })
}

/// Applies `change` to the stored form of `candidate` and returns the result, unless an operator has changed its state
/// or its excluded hosts since `candidate` was read. No action runs during `change`.
pub fn update_candidate(
    store: &Store,
    candidate: &Candidate,
    change: impl FnOnce(&mut Candidate) -> Result<()>,
) -> Result<Option<Candidate>> {
    let _guard = lock_changes();
    let mut stored = find_candidate(store, candidate.id)?;
    if stored.state != candidate.state || stored.excluded_hosts != candidate.excluded_hosts {
        return Ok(None);
    }
    change(&mut stored)?;
    stored.save(store)?;
    Ok(Some(stored))
}

/// Removes what a killed sensor has left: temporary files, and the files of the states that candidates have passed.
/// Call it before any other thread writes to the directory without the lock.
pub fn remove_unused_files(store: &Store) -> Result<()> {
    let _guard = lock_changes();
    for entry in fs::read_dir(get_file_path(store, "")).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(b".gridtap") {
            let _ = fs::remove_file(entry.path());
        }
    }
    for candidate in list_candidates(store)? {
        candidate.remove_files(store, |file| !candidate.needs_file(file));
    }
    Ok(())
}
