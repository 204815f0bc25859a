//! The thread that trains each candidate, merges it into the profile in force, and adopts it if no review is needed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use detector::Profile;
use detector::alert::{Entity, Finding};
use detector::baseline::{Baseline, BaselineEntry};
use detector::behaviour::Behaviour;
use detector::profile::{MergedProfile, ProfileDifference};
use detector::util::format::format_count;
use tracing::{info, warn};

use super::SharedState;
use super::device_filter::DeviceFilter;
use crate::lifecycle::{
    Candidate, CandidateFile, CandidateState, Review, SeenAlert, adopt_candidate, compute_digest,
    compute_review_digest, list_candidates, read_file, record_external_change, update_candidate, write_file,
};
use crate::runtime::{Component, SensorMode, lock, read_wall_clock};
use crate::sensor::checkpoint::TrainingCheckpoint;
use crate::sensor::online_training::lower_thread_priority;
use crate::triage::{TriageAction, TriageError, TriageRequest, Verdict, apply_triage_request, find_alert};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Runs until the sensor stops.
pub(super) fn run_processor(shared: &SharedState) {
    lower_thread_priority();
    while !shared.is_stopping.load(Relaxed) {
        if !shared.processor_trigger.take_if_due() {
            std::thread::park_timeout(POLL_INTERVAL);
            continue;
        }
        let result = advance_candidates(shared);
        if result.is_err() {
            shared.processor_trigger.request_retry();
        }
        shared.health.report_result(Component::Candidates, result);
    }
}

/// Takes one step for each candidate that has one to take. A failure does not delay the other candidates.
fn advance_candidates(shared: &SharedState) -> Result<()> {
    let status = shared.health.get_status();
    let Some(profile_path) = status.profile_path.filter(|_| status.mode == SensorMode::Detecting) else {
        return Ok(());
    };
    // Not a fault: an approval or a rollback tries again, and fails if it cannot.
    if let Err(error) = record_external_change(&shared.store, &profile_path) {
        warn!("the profile was not added to its history: {error:#}");
    }
    let mut result = Ok(());
    for candidate in list_candidates(&shared.store)?.iter().rev() {
        let step = Step { shared, candidate, profile_path: &profile_path };
        let step_result = catch_unwind(AssertUnwindSafe(|| step.run()))
            .unwrap_or_else(|_| step.record_failure(&anyhow!("the step `{}` panicked", candidate.state)));
        result = result.and(step_result.with_context(|| format!("cannot process {candidate}")));
    }
    result
}

/// The next step of one candidate.
struct Step<'a> {
    shared: &'a SharedState,
    candidate: &'a Candidate,
    profile_path: &'a Path,
}

impl Step<'_> {
    /// An error is temporary, such as a full disk. One that a retry would repeat fails the candidate instead.
    fn run(&self) -> Result<()> {
        match self.candidate.state {
            CandidateState::Training => self.train_addition(),
            CandidateState::Merging => self.merge_addition(),
            CandidateState::Ready => {
                let base_digest = compute_digest(&read_file(self.profile_path)?);
                match self.candidate.read_review(&self.shared.store) {
                    Ok(review) if review.base_digest == base_digest => self.adopt_if_allowed(&review),
                    _ => self.advance_to(CandidateState::Merging, |_| Ok(())).map(drop),
                }
            }
            _ => Ok(()),
        }
    }

    /// Applies `change` and sets `state`. Returns false, and does neither, if an operator has acted in the meantime.
    fn advance_to(&self, state: CandidateState, change: impl FnOnce(&mut Candidate) -> Result<()>) -> Result<bool> {
        let updated = update_candidate(&self.shared.store, self.candidate, |candidate| {
            candidate.state = state;
            change(candidate)
        })?;
        self.shared.processor_trigger.request_now();
        Ok(updated.is_some())
    }

    /// Logs `text`, which follows the candidate's name, and raises it as a note.
    fn report_note(&self, text: &str) {
        let Candidate { id, state, .. } = self.candidate;
        let summary = format!("Candidate {id} for {} {text}", self.candidate.format_subject());
        info!("{summary}");
        // The target differs for each step, so that its note is not merged into that of an earlier one.
        let step = if *state == CandidateState::Ready { " adoption" } else { "" };
        let target = Entity::Named(format!("candidate {id}{step}").into());
        let finding = Finding::new(Behaviour::LearningReview, read_wall_clock(), Entity::Sensor, target, summary);
        lock(&self.shared.findings).push(finding);
    }

    fn record_failure(&self, error: &anyhow::Error) -> Result<()> {
        let set_problem = |candidate: &mut Candidate| {
            candidate.problem = Some(format!("{error:#}"));
            Ok(())
        };
        if self.advance_to(CandidateState::Failed, set_problem)? {
            self.report_note(&format!("has failed: {error:#}."));
        }
        Ok(())
    }

    fn read_file(&self, file: CandidateFile) -> Result<Vec<u8>> {
        read_file(&self.candidate.get_path(&self.shared.store, file))
    }

    fn write_file(&self, file: CandidateFile, bytes: &[u8]) -> Result<()> {
        write_file(&self.candidate.get_path(&self.shared.store, file), bytes)
    }

    fn train_addition(&self) -> Result<()> {
        let checkpoint =
            self.read_file(CandidateFile::Checkpoint).and_then(|bytes| TrainingCheckpoint::from_bytes(&bytes));
        let mut checkpoint = match checkpoint {
            Ok(checkpoint) => checkpoint,
            Err(error) => return self.record_failure(&error.context("its checkpoint cannot be used")),
        };
        checkpoint.insert_discontinuity();
        let base = self.shared.build_effective_profile()?;
        let period = checkpoint.observed_time.total;
        let addition = checkpoint.trainer.finish_addition(&base, Some(period), &mut |_, _| {}).profile.to_bytes();
        self.advance_to(CandidateState::Merging, |_| self.write_file(CandidateFile::Addition, &addition)).map(drop)
    }

    /// Withholds from `addition` what the candidate may not add. Returns why it cannot be adopted automatically, if it
    /// was meant to be.
    fn restrict_addition(&self, addition: &mut Profile) -> Result<Option<String>> {
        if let Some(baseline) = &mut addition.baseline {
            let is_excluded =
                |entry: &mut BaselineEntry| self.candidate.excluded_hosts.iter().any(|host| entry.involves_host(*host));
            baseline.withheld.extend(baseline.entries.extract_if(.., is_excluded));
        }
        let base = self.shared.build_effective_profile()?;
        let Some(filter) = DeviceFilter::from_candidate(self.candidate, &base) else { return Ok(None) };
        filter.restrict_addition(addition);
        let result = filter.check_adoption(addition.baseline.as_ref().unwrap_or(&Baseline::default()));
        Ok(result.err().map(|error| error.to_string()))
    }

    fn merge_addition(&self) -> Result<()> {
        let addition = self.read_file(CandidateFile::Addition).and_then(|bytes| Ok(Profile::from_bytes(&bytes)?));
        let mut addition = match addition {
            Ok(addition) => addition,
            Err(error) => return self.record_failure(&error.context("what it learned cannot be used")),
        };
        let problem = self.restrict_addition(&mut addition)?;
        let base_bytes = read_file(self.profile_path)?;
        let mut base =
            Profile::from_bytes(&base_bytes).with_context(|| format!("cannot read {}", self.profile_path.display()))?;
        let active = self.shared.get_active_profile();
        if active.has_point_list {
            base.points = active.profile.points.clone();
        }
        if active.has_point_list || !self.candidate.is_offered {
            addition.points = base.points.clone();
        }
        let MergedProfile { profile, diagnostics } = if self.candidate.is_offered {
            MergedProfile { profile: addition, diagnostics: Vec::new() }
        } else {
            base.merge(&addition, self.candidate.scope)
        };
        let proposal = profile.to_bytes();
        let review = Review {
            digest: compute_review_digest(&base_bytes, &proposal),
            base_digest: compute_digest(&base_bytes),
            difference: ProfileDifference::between(&base, &profile),
            diagnostics,
        };
        let is_first_review = self.candidate.read_review(&self.shared.store).is_err();
        // A candidate that has once needed a review is never adopted without one.
        let problem = problem.or_else(|| self.candidate.problem.clone());
        let is_ready = self.advance_to(CandidateState::Ready, |candidate| {
            candidate.problem = problem.clone();
            self.write_file(CandidateFile::Proposal, &proposal)?;
            self.write_file(CandidateFile::Review, &serde_json::to_vec(&review)?)
        })?;
        if is_ready && problem != self.candidate.problem {
            self.report_note(&format!("needs a review, because {}.", problem.unwrap_or_default()));
        } else if is_ready && is_first_review && self.candidate.adoption.is_none() {
            self.report_note(&format!("is ready for review, with {}.", format_count(review.count_changes(), "change")));
        }
        Ok(())
    }

    fn adopt_if_allowed(&self, review: &Review) -> Result<()> {
        let Some(adoption) = self.candidate.adoption.as_ref().filter(|_| self.candidate.problem.is_none()) else {
            return Ok(());
        };
        match adopt_candidate(&self.shared.store, &self.shared.health, self.candidate, &review.digest) {
            // An operator has acted in the meantime, which has triggered the next step.
            Err(error) if matches!(error.downcast_ref(), Some(TriageError::Conflict(_))) => return Ok(()),
            result => result?,
        };
        self.report_note(&format!("was adopted, with {}.", format_count(review.count_changes(), "change")));
        if let Some(SeenAlert { id: alert_id, revision }) = &adoption.alert
            && let Err(error) = self.close_alert(alert_id, *revision)
        {
            info!("Alert {alert_id} stays open: {error:#}.");
        }
        Ok(())
    }

    /// Closes the alert from which the candidate was started, unless it shows more than was adopted or has escalated
    /// since `revision`. If its behaviour continues, it is sent again at once.
    fn close_alert(&self, alert_id: &str, revision: u32) -> Result<()> {
        let SharedState { store, health, .. } = self.shared;
        let alert = find_alert(store, alert_id)?;
        let has_command = alert.evidence.iter().any(|finding| finding.behaviour.is_command());
        ensure!(!has_command, "it has a write or a command, which the candidate does not allow");
        let filter = DeviceFilter::from_candidate(self.candidate, &self.shared.build_effective_profile()?);
        ensure!(filter.is_some_and(|filter| filter.covers_hosts_of(&alert)), "it involves other hosts too");
        let request = TriageRequest {
            reason: self.candidate.reason.clone(),
            revisions: [(alert_id.to_owned(), revision)].into(),
            action: TriageAction::Close { alerts: vec![alert_id.to_owned()], verdict: Verdict::Authorized },
        };
        apply_triage_request(store, Some(health), &self.candidate.user, request).map(drop)
    }
}
