//! The profiles and policies that a hub offers. They need an approval at the sensor, unless `hub.auto_approve` is set.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use detector::Profile;
use detector::profile::MergeScope;
use parsers::Timestamp;
use serde::{Deserialize, Serialize};

use super::actions::{ActionContext, check_candidate_limit};
use super::installation::{LOAD_TIMEOUT, ProfileTarget, resolve_replaceable_path};
use super::{Adoption, Candidate, CandidateState, compute_digest, list_candidates, lock_changes, read_file};
use crate::input::policy::parse_offered_policy;
use crate::runtime::fs::write_atomically;
use crate::runtime::{Component, ControlCommand, Health, wait_until};
use crate::store::{Document, Store};
use crate::triage::{Decision, TriageAction, TriageError, build_invalid_error};

/// The latest policy that a hub has offered, until it is approved or rejected.
#[derive(Serialize, Deserialize)]
pub struct PolicyOffer {
    pub time: Timestamp,
    #[serde(rename = "who")]
    pub user: String,
    #[serde(rename = "why")]
    pub reason: String,
    /// An approval must name it.
    pub digest: String,
    /// Phrases that list the content, such as `3 rules`.
    pub contents: Vec<String>,
    pub text: String,
}

impl Document for PolicyOffer {
    const TABLE: &'static str = "policy-offer";
}

fn build_context<'a>(store: &'a Store, user: &'a str, reason: &'a str) -> ActionContext<'a> {
    ActionContext {
        store,
        user,
        reason,
        action: TriageAction::Remote { alerts: Vec::new() },
        revisions: Default::default(),
    }
}

/// Makes the profile file `content` a candidate that replaces the whole profile, and rejects an earlier offered one.
pub fn receive_profile(store: &Store, sensor: &Health, user: &str, reason: &str, content: &[u8]) -> Result<Decision> {
    let _guard = lock_changes();
    ProfileTarget::from_sensor(Some(sensor))?;
    Profile::from_bytes(content).context(build_invalid_error("the sensor cannot load this profile"))?;
    let candidates = list_candidates(store)?;
    let (superseded, others): (Vec<_>, Vec<_>) =
        candidates.iter().filter(|other| !other.state.is_closed()).partition(|other| other.is_offered);
    check_candidate_limit(others.len())?;
    let is_approved = sensor.hub_link.get_command_settings().approves_offers;
    let mut candidate = Candidate {
        id: candidates.first().map_or(1, |latest| latest.id + 1),
        time: Default::default(),
        user: user.into(),
        reason: reason.into(),
        scope: MergeScope::Site,
        adoption: is_approved.then_some(Adoption { mac: None, alert: None }),
        state: CandidateState::Merging,
        period_seconds: 0,
        observed_seconds: 0,
        is_finish_requested: false,
        excluded_hosts: Vec::new(),
        problem: None,
        is_offered: true,
    };
    let context = build_context(store, user, reason);
    for earlier in superseded {
        context.record_decision(format!("Rejected {earlier}, which a later offer replaces"))?;
        Candidate { state: CandidateState::Rejected, ..earlier.clone() }.save(store)?;
    }
    let outcome = if is_approved { "to be adopted automatically" } else { "which awaits an approval at the sensor" };
    let decision = context.record_decision(format!("Added {candidate}, {outcome}"))?;
    candidate.time = decision.time;
    candidate.insert(store, Some(content))?;
    sensor.send_command(ControlCommand::ReloadCandidates);
    Ok(decision)
}

/// Returns the file that the policy `text` would replace, and the phrases that list its content. Fails unless `sensor`
/// could put it in force.
fn check_policy(sensor: &Health, text: &str) -> Result<(PathBuf, Vec<String>)> {
    let settings = sensor.hub_link.get_command_settings();
    let Some(path) = settings.policy_path else {
        bail!(build_invalid_error("the sensor's settings have no `policy`; set it to a file in the store's directory"));
    };
    let policy = parse_offered_policy(text, &path, &settings.profile.points)
        .context(build_invalid_error("the policy is not valid at this sensor"))?;
    Ok((resolve_replaceable_path(&path, "policy")?, policy.contents))
}

/// Stores the policy file `content` in place of an earlier offer, or puts it in force if the settings approve offers.
pub fn receive_policy(store: &Store, sensor: &Health, user: &str, reason: &str, content: &[u8]) -> Result<Decision> {
    let _guard = lock_changes();
    let text = str::from_utf8(content).context(build_invalid_error("the policy is not UTF-8"))?;
    let (path, contents) = check_policy(sensor, text)?;
    let context = build_context(store, user, reason);
    let digest = compute_digest(content);
    if sensor.hub_link.get_command_settings().approves_offers {
        return context.install_policy(
            sensor,
            &path,
            text,
            format!("Automatically adopted the offered policy {digest}"),
        );
    }
    let decision = context
        .record_decision(format!("Added the offered policy {digest}, which awaits an approval at the sensor"))?;
    let offer = PolicyOffer {
        time: decision.time,
        user: user.into(),
        reason: reason.into(),
        digest,
        contents,
        text: text.into(),
    };
    store.put_document("", &offer)?;
    store.sync().map(|()| decision)
}

impl ActionContext<'_> {
    fn find_policy_offer(&self, digest: &str) -> Result<PolicyOffer> {
        let offer: PolicyOffer =
            self.store.get_document("")?.ok_or_else(|| TriageError::NotFound("offered policy".into()))?;
        let message = format!("the offered policy does not have the digest {digest}; review it again");
        ensure!(offer.digest == digest, TriageError::Conflict(message));
        Ok(offer)
    }

    fn remove_policy_offer(&self) -> Result<()> {
        self.store.remove_document::<PolicyOffer>("")?;
        self.store.sync()
    }

    /// Replaces the file at `path`, which is kept as `PATH.previous`, and reloads. If the reload fails, the file is
    /// restored.
    fn install_policy(&self, sensor: &Health, path: &Path, text: &str, description: String) -> Result<Decision> {
        let previous = read_file(path)?;
        write_atomically(&path.with_added_extension("previous"), &previous)?;
        let decision = self.record_decision(description)?;
        let reload_count = sensor.get_status().reload_count;
        let result = write_atomically(path, text.as_bytes()).and_then(|()| {
            sensor.send_command(ControlCommand::Reload);
            let has_reloaded = wait_until(LOAD_TIMEOUT, || sensor.get_status().reload_count != reload_count);
            let Some(cause) = sensor.get_status().faults.remove(&Component::Reload).filter(|_| has_reloaded) else {
                return Ok(());
            };
            write_atomically(path, &previous)?;
            bail!(build_invalid_error(cause))
        });
        if let Err(error) = result {
            self.record_decision(format!("Decision {} had no effect: {error:#}", decision.id))?;
            return Err(error);
        }
        self.remove_policy_offer().map(|()| decision)
    }

    pub(super) fn approve_policy(&self, sensor: Option<&Health>, digest: &str) -> Result<Decision> {
        let offer = self.find_policy_offer(digest)?;
        let sensor = sensor.ok_or_else(|| build_invalid_error("this action needs a running `gridtap watch`"))?;
        let (path, _) = check_policy(sensor, &offer.text)?;
        self.install_policy(sensor, &path, &offer.text, format!("Approved the offered policy {digest}"))
    }

    pub(super) fn reject_policy(&self, digest: &str) -> Result<Decision> {
        self.find_policy_offer(digest)?;
        let decision = self.record_decision(format!("Rejected the offered policy {digest}"))?;
        self.remove_policy_offer().map(|()| decision)
    }
}
