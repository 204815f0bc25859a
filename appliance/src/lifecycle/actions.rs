//! Validates and applies an operator's action on the profile, and records it in the audit log.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Result, bail, ensure};
use detector::profile::MergeScope;
use detector::util::format::format_duration;
use parsers::Duration;

use super::candidate::find_candidate;
use super::installation::ProfileTarget;
use super::{Adoption, Candidate, CandidateState, SeenAlert, list_candidates, lock_changes};
use crate::config::ConfigDuration;
use crate::runtime::{ControlCommand, Health};
use crate::store::Store;
use crate::triage::{
    Decision, DeviceRequest, ProfileAction, TriageAction, TriageError, append_decision, build_invalid_error,
    read_named_alerts, validate_reason,
};

/// The default learning periods: of the site, of one host, and of a device that is accepted or replaced.
pub const DEFAULT_SITE_PERIOD: &str = "7d";
pub const DEFAULT_HOST_PERIOD: &str = "24h";
pub const DEFAULT_ADOPTION_PERIOD: &str = "15m";

const MAX_PERIOD: Duration = Duration::from_days(366);

/// Each candidate that is learning holds a trainer in memory, and each that is not closed has files on disk.
const MAX_OPEN_CANDIDATES: usize = 8;

const MAX_EXCLUDED_HOSTS: usize = 200;

/// What the audit log records about an action, other than its description.
pub(super) struct ActionContext<'a> {
    pub store: &'a Store,
    pub user: &'a str,
    pub reason: &'a str,
    pub action: TriageAction,
    pub revisions: BTreeMap<String, u32>,
}

/// Applies `action` under the name `user`. `seen_revisions` is as in a triage request, and `sensor` is the sensor that
/// is running on `store`, if any.
///
/// The returned decision is durable. A [`TriageError`] means that nothing was changed.
pub fn apply_profile_action(
    store: &Store,
    sensor: Option<&Health>,
    user: &str,
    reason: &str,
    seen_revisions: &BTreeMap<String, u32>,
    action: &ProfileAction,
) -> Result<Decision> {
    let _guard = lock_changes();
    let logged_action = TriageAction::Profile(action.clone());
    let reason = reason.trim();
    validate_reason(reason, &logged_action)?;
    let alerts = read_named_alerts(store, &logged_action, seen_revisions)?;
    let revisions = alerts.into_iter().map(|alert| (alert.id, alert.revision)).collect();
    let context = ActionContext { store, user, reason, action: logged_action, revisions };
    let decision = match action {
        ProfileAction::Learn { host, period } => {
            let default_period = if host.is_some() { DEFAULT_HOST_PERIOD } else { DEFAULT_SITE_PERIOD };
            let scope = host.map_or(MergeScope::Site, MergeScope::Device);
            context.start_candidate(sensor, scope, period.as_deref().unwrap_or(default_period), None)
        }
        ProfileAction::AcceptDevice(request) => context.start_adoption(sensor, MergeScope::Device, request),
        ProfileAction::ReplaceDevice(request) => context.start_adoption(sensor, MergeScope::ReplacedDevice, request),
        ProfileAction::Finish { candidate } => context.finish_learning(*candidate),
        ProfileAction::Exclude { candidate, hosts } => context.exclude_hosts(*candidate, hosts),
        ProfileAction::Approve { candidate, digest } => {
            let candidate = context.find_open_candidate(*candidate)?;
            ProfileTarget::from_sensor(sensor)?.install_candidate(&context, candidate, digest, "Approved")
        }
        ProfileAction::Reject { candidate } => {
            let candidate = Candidate { state: CandidateState::Rejected, ..context.find_open_candidate(*candidate)? };
            context.save_change(&candidate, format!("Rejected {candidate}"))
        }
        ProfileAction::Rollback { version, current } => {
            ProfileTarget::from_sensor(sensor)?.roll_back(&context, *version, *current)
        }
        ProfileAction::ApprovePolicy { digest } => context.approve_policy(sensor, digest),
        ProfileAction::RejectPolicy { digest } => context.reject_policy(digest),
    }?;
    if let Some(sensor) = sensor {
        sensor.send_command(ControlCommand::ReloadCandidates);
    }
    Ok(decision)
}

/// Fails unless a candidate can be added to `open_count` others.
pub(super) fn check_candidate_limit(open_count: usize) -> Result<()> {
    let message = format!("{MAX_OPEN_CANDIDATES} candidates are open, which is the limit; approve or reject one");
    ensure!(open_count < MAX_OPEN_CANDIDATES, build_invalid_error(message));
    Ok(())
}

fn parse_period(text: &str) -> Result<Duration, TriageError> {
    let build_error = |cause: &str| build_invalid_error(format!("invalid learning period `{text}`: {cause}"));
    let ConfigDuration(period) = text.parse().map_err(|error: anyhow::Error| build_error(&error.to_string()))?;
    if period > MAX_PERIOD { Err(build_error("the maximum is a year")) } else { Ok(period) }
}

impl ActionContext<'_> {
    /// Appends the action to the audit log. It precedes the change, so that a crash leaves none without its record.
    pub(super) fn record_decision(&self, description: String) -> Result<Decision> {
        append_decision(self.store, self.user, self.reason, description, self.revisions.clone(), self.action.clone())
    }

    fn save_change(&self, candidate: &Candidate, description: String) -> Result<Decision> {
        let decision = self.record_decision(description)?;
        candidate.save(self.store)?;
        Ok(decision)
    }

    fn find_open_candidate(&self, id: u32) -> Result<Candidate> {
        let candidate = find_candidate(self.store, id)?;
        let message = format!("candidate {id} is closed as {}", candidate.state);
        ensure!(!candidate.state.is_closed(), TriageError::Conflict(message));
        Ok(candidate)
    }

    fn start_adoption(
        &self,
        sensor: Option<&Health>,
        build_scope: fn(IpAddr) -> MergeScope,
        request: &DeviceRequest,
    ) -> Result<Decision> {
        let host = request.host;
        let inventory = self.store.list_devices()?;
        if inventory.iter().all(|record| record.device.ip != host)
            && inventory.iter().any(|record| record.masters.contains(&host))
        {
            bail!(build_invalid_error(format!(
                "{host} is a master, not a device; learn a candidate for it, and approve that after a review"
            )));
        }
        let alert = self.revisions.clone().pop_first().map(|(id, revision)| SeenAlert { id, revision });
        let adoption = Adoption { mac: request.mac, alert };
        let period = request.period.as_deref().unwrap_or(DEFAULT_ADOPTION_PERIOD);
        self.start_candidate(sensor, build_scope(host), period, Some(adoption))
    }

    fn start_candidate(
        &self,
        sensor: Option<&Health>,
        scope: MergeScope,
        period_text: &str,
        adoption: Option<Adoption>,
    ) -> Result<Decision> {
        let period = parse_period(period_text)?;
        // Checked now, and not only after a week of learning.
        ProfileTarget::from_sensor(sensor)?;
        let candidates = list_candidates(self.store)?;
        let mut candidate = Candidate {
            id: candidates.first().map_or(1, |latest| latest.id + 1),
            time: Default::default(),
            user: self.user.into(),
            reason: self.reason.into(),
            scope,
            adoption,
            state: CandidateState::Learning,
            period_seconds: period.as_secs(),
            observed_seconds: 0,
            is_finish_requested: false,
            excluded_hosts: Vec::new(),
            problem: None,
            is_offered: false,
        };
        let open_candidates = Vec::from_iter(candidates.iter().filter(|other| !other.state.is_closed()));
        if let Some(other) = open_candidates.iter().find(|other| other.get_host() == candidate.get_host()) {
            bail!(TriageError::Conflict(format!("{other} is still open; approve or reject it first")));
        }
        check_candidate_limit(open_candidates.len())?;
        let outcome = if candidate.adoption.is_some() { ", to be adopted automatically" } else { "" };
        let decision =
            self.record_decision(format!("Started {candidate}, learning for {}{outcome}", format_duration(period)))?;
        candidate.time = decision.time;
        candidate.insert(self.store, None)?;
        Ok(decision)
    }

    fn finish_learning(&self, id: u32) -> Result<Decision> {
        let candidate = Candidate { is_finish_requested: true, ..self.find_open_candidate(id)? };
        let message = format!("candidate {id} has already finished learning");
        ensure!(candidate.state == CandidateState::Learning, TriageError::Conflict(message));
        let message = format!("candidate {id} has observed no traffic yet; wait, or reject it");
        ensure!(candidate.observed_seconds > 0, build_invalid_error(message));
        self.save_change(&candidate, format!("Ended the learning of {candidate}"))
    }

    fn exclude_hosts(&self, id: u32, hosts: &[IpAddr]) -> Result<Decision> {
        let message = format!("`hosts` has {} addresses; the maximum is {MAX_EXCLUDED_HOSTS}", hosts.len());
        ensure!(hosts.len() <= MAX_EXCLUDED_HOSTS, build_invalid_error(message));
        let mut candidate = Candidate { excluded_hosts: hosts.to_vec(), ..self.find_open_candidate(id)? };
        ensure!(!candidate.is_offered, build_invalid_error("an offered profile is approved or rejected whole"));
        if candidate.state == CandidateState::Ready {
            candidate.state = CandidateState::Merging;
        }
        let host_list = Vec::from_iter(hosts.iter().map(IpAddr::to_string)).join(", ");
        let host_list = if hosts.is_empty() { "no host" } else { &host_list };
        self.save_change(&candidate, format!("Excluded {host_list} from {candidate}"))
    }
}
