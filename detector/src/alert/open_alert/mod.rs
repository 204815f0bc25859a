//! One alert that has not ended: merges findings into it, and decides which of them must be sent.

mod render;

use std::sync::Arc;

use parsers::{Duration, Timestamp};
use sha2::{Digest, Sha256};

use super::evidence_list::{DescriptionId, EntryKey, EvidenceEntry, EvidenceList};
use super::finding_index::{FindingIndex, Recurrence};
use super::rate_limiter::{RevisionPriority, RevisionRateLimiter};
use super::scope::AlertScope;
use super::{Alert, AlertKind, Entity, Finding, FindingHeader, Mute, Severity, WindowClass};
use crate::behaviour::Behaviour;

/// The distinct sources, and targets, of the alert's own kind are counted up to this limit.
const MAX_PRIMARY_ENTITIES: usize = 32;
/// Of the findings that a full index cannot hold, this many per tick are described. The others are only counted.
const MAX_UNINDEXED_DESCRIPTIONS: u32 = 16;
/// As the end of a mute, makes a finding count as new when it next recurs.
const ALREADY_EXPIRED: Timestamp = Timestamp(i64::MIN);

/// How a finding belongs to an open alert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergeAction {
    /// The alert holds this finding already.
    Repeat,
    /// It is of the same kind, and part of the same event.
    Member,
    /// The alert's event accounts for it.
    Evidence,
    /// It is more specific than the primary finding, and replaces that.
    Primary,
}

/// A finding's header, with the aggregator's state that is needed to merge it.
#[derive(Clone, Copy)]
pub struct MergeInput<'a> {
    pub header: &'a FindingHeader,
    pub key: EntryKey,
    pub mutes: &'a [Arc<Mute>],
    /// The finding indexes of all open alerts together are below their limit.
    pub has_capacity: bool,
}

/// All findings of one behaviour, listed or not.
struct BehaviourStats {
    behaviour: Behaviour,
    count: u64,
    first_seen: Timestamp,
    last_seen: Timestamp,
    idle_timeout: Duration,
}

struct ClassVote {
    class: String,
    /// The sum of the confidences of the windows with this class.
    weight: f32,
}

pub struct OpenAlert {
    pub serial: u64,
    pub id: String,
    pub incident: String,
    /// When a source or target of the alert's own kind was last added.
    pub last_entity_added: Timestamp,
    /// How far the clock has stepped back while the alert was open.
    pub clock_rollback: Duration,
    severity: Severity,
    revision: u32,
    escalation_revision: u32,
    index: FindingIndex,
    evidence: EvidenceList,
    scope: AlertScope,
    behaviour_stats: Vec<BehaviourStats>,
    primary_sources: Vec<Entity>,
    primary_targets: Vec<Entity>,
    class_votes: Vec<ClassVote>,
    rate_limiter: RevisionRateLimiter,
    unindexed_descriptions: u32,
    /// It holds a finding that no mute covered, so its revisions go to the sinks.
    is_sent: bool,
    /// The mutes that were made from this alert, or that covered one of its findings.
    muted_by: Vec<Arc<Mute>>,
    /// A mute has kept one of its findings from the sinks.
    has_unsent_finding: bool,
    /// An operator has acknowledged or closed it since its last escalation.
    is_decided: bool,
    /// The next revision is an escalation.
    has_escalated: bool,
    /// It has changed since its last revision or snapshot.
    has_changed: bool,
}

fn is_global_unit(entity: &Entity) -> bool {
    matches!(entity, Entity::Device(device) if device.is_global_unit())
}

impl OpenAlert {
    /// Returns the alert, and the evidence entry of `finding`.
    pub fn new(serial: u64, input: MergeInput, finding: Finding) -> (OpenAlert, Option<DescriptionId>) {
        let MergeInput { header, key, .. } = input;
        let FindingHeader { behaviour, source, target, first_seen, last_seen, subject, .. } = header;
        let identity = format!("{first_seen} {last_seen} {behaviour} {source} {target} {subject}");
        let mut alert = OpenAlert {
            serial,
            id: hex::encode(&Sha256::digest(identity)[..8]),
            incident: String::new(),
            last_entity_added: *last_seen,
            clock_rollback: Duration::ZERO,
            severity: header.severity,
            revision: 0,
            escalation_revision: 0,
            index: FindingIndex::default(),
            // The merge below counts it.
            evidence: EvidenceList::new(key, Finding { count: 0, ..finding.clone() }),
            scope: AlertScope::default(),
            behaviour_stats: Vec::new(),
            primary_sources: Vec::new(),
            primary_targets: Vec::new(),
            class_votes: Vec::new(),
            rate_limiter: RevisionRateLimiter::new(*last_seen),
            unindexed_descriptions: 0,
            is_sent: false,
            muted_by: Vec::new(),
            has_unsent_finding: false,
            is_decided: false,
            has_escalated: false,
            has_changed: false,
        };
        let description_id = alert.merge_finding(input, MergeAction::Primary, || finding);
        (alert, description_id)
    }

    /// Returns the finding that determines the alert's kind and summary.
    pub fn primary(&self) -> &Finding {
        self.evidence.primary()
    }

    pub fn kind(&self) -> AlertKind {
        self.primary().behaviour.metadata().kind
    }

    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// The sources of the findings of the alert's own kind.
    pub fn sources(&self) -> &[Entity] {
        &self.primary_sources
    }

    /// The targets of the findings of the alert's own kind.
    pub fn targets(&self) -> &[Entity] {
        &self.primary_targets
    }

    pub fn indexed_finding_count(&self) -> usize {
        self.index.len()
    }

    /// Returns true if a finding of the alert's own kind has not timed out at `now`. Evidence of other kinds keeps an
    /// alert open, but not current.
    pub fn is_current(&self, now: Timestamp) -> bool {
        self.iter_primary_stats().any(|stats| now - stats.last_seen <= stats.idle_timeout)
    }

    /// Returns true if every behaviour has timed out at `now`, or lies more than its timeout after `now`.
    pub fn is_expired(&self, now: Timestamp) -> bool {
        let is_in_future = |stats: &BehaviourStats| stats.last_seen - self.clock_rollback - now > stats.idle_timeout;
        self.behaviour_stats.iter().all(|stats| now - stats.last_seen > stats.idle_timeout || is_in_future(stats))
    }

    fn iter_primary_stats(&self) -> impl Iterator<Item = &BehaviourStats> {
        let kind = self.kind();
        self.behaviour_stats.iter().filter(move |stats| stats.behaviour.metadata().kind == kind)
    }

    #[inline]
    pub fn contains(&self, key: EntryKey, header: &FindingHeader) -> bool {
        self.index.contains(key.finding_key, header)
    }

    /// Merges a finding, and calls `describe` only if its details are needed. Returns the evidence entry if one was
    /// added or replaced. Call [`OpenAlert::take_due_revision`] afterwards.
    pub fn merge_finding(
        &mut self,
        input: MergeInput,
        action: MergeAction,
        describe: impl FnOnce() -> Finding,
    ) -> Option<DescriptionId> {
        let MergeInput { header, key, mutes, has_capacity } = input;
        self.count_occurrence(header, action);
        self.evidence.count_occurrence(key, header);
        let may_be_muted = mutes.iter().any(|mute| mute.may_cover(header));
        let raises_severity = header.severity > self.severity;
        // Sources beyond those that can be listed are most likely spoofed, and will not recur.
        let has_capacity = has_capacity && self.scope.has_capacity_for_source();
        let recurrence = match self.index.record_finding(key.finding_key, header, has_capacity) {
            _ if action == MergeAction::Primary => Recurrence::NewFinding,
            Some(Recurrence::Unchanged) => return None,
            Some(Recurrence::Grown) => {
                self.scope.add_finding(&describe());
                return None;
            }
            // A repeat that gets its own revision is described, since its outcome may differ from the previous one's.
            Some(Recurrence::RepeatedEvent)
                if !(may_be_muted || self.is_decided || self.rate_limiter.has_routine_token()) =>
            {
                self.schedule_delivery(header, Recurrence::RepeatedEvent);
                return None;
            }
            Some(recurrence) => recurrence,
            None if self.unindexed_descriptions < MAX_UNINDEXED_DESCRIPTIONS => {
                self.unindexed_descriptions += 1;
                Recurrence::NewFinding
            }
            None if may_be_muted || raises_severity => Recurrence::NewFinding,
            None => {
                self.schedule_delivery(header, Recurrence::NewFinding);
                return None;
            }
        };

        let finding = describe();
        let mute = mutes.iter().filter(|mute| mute.covers(header, &finding)).max_by_key(|mute| mute.until);
        self.scope.add_finding(&finding);
        self.severity = self.severity.max(header.severity);
        let needs_entry = recurrence != Recurrence::RepeatedEvent || mute.is_none();
        let description_id = needs_entry.then(|| self.evidence.insert(key, finding));
        // The first paging finding that is sent becomes the primary, or the summary would describe a muted finding.
        if action == MergeAction::Primary || (mute.is_none() && !self.is_sent && header.severity.is_paging()) {
            self.evidence.set_primary(key);
            self.primary_sources = vec![header.source.clone()];
            self.primary_targets = vec![header.target.clone()];
            self.last_entity_added = header.last_seen;
        } else if header.behaviour.metadata().kind == self.kind() && self.is_outranked_by(header) {
            self.evidence.set_primary(key);
            // The global unit stands for the host, and is not a further target beside one of its units.
            self.primary_targets.retain(|target| {
                *target == header.target || !(is_global_unit(target) && target.is_same_host(&header.target))
            });
        }
        self.index.set_muted_until(key.finding_key, mute.map(|mute| mute.until));
        match mute {
            Some(mute) => self.record_muted(mute),
            None => self.schedule_delivery(header, recurrence),
        }
        description_id
    }

    /// Returns true if `header` is more severe than the primary finding, or as severe and more specific: a whole walk
    /// against one of its commands, or an ASDU against the STARTDT that preceded it.
    fn is_outranked_by(&self, header: &FindingHeader) -> bool {
        let primary = self.primary();
        let is_connection_probe = primary.behaviour == Behaviour::IdentityRead && is_global_unit(&primary.target);
        let is_more_specific = header.behaviour == Behaviour::CommandWalk
            || is_connection_probe && header.behaviour == Behaviour::UnauthorizedRead;
        header.severity > primary.severity || header.severity == primary.severity && is_more_specific
    }

    fn count_occurrence(&mut self, header: &FindingHeader, action: MergeAction) {
        let &FindingHeader { behaviour, count, first_seen, last_seen, idle_timeout, .. } = header;
        self.has_changed = true;
        match self.behaviour_stats.iter_mut().find(|stats| stats.behaviour == behaviour) {
            Some(stats) => {
                stats.count += count;
                stats.last_seen = stats.last_seen.max(last_seen);
                stats.idle_timeout = idle_timeout;
            }
            None => self.behaviour_stats.push(BehaviourStats { behaviour, count, first_seen, last_seen, idle_timeout }),
        }
        if action != MergeAction::Member {
            return;
        }
        let lists = [(&mut self.primary_sources, &header.source), (&mut self.primary_targets, &header.target)];
        for (entities, entity) in lists {
            let is_full = entities.len() >= MAX_PRIMARY_ENTITIES;
            if is_full || !entities.contains(entity) {
                self.last_entity_added = last_seen;
                if !is_full {
                    entities.push(entity.clone());
                }
            }
        }
    }

    /// Schedules a revision for a finding that no mute covers.
    fn schedule_delivery(&mut self, header: &FindingHeader, recurrence: Recurrence) {
        let is_paging = header.severity.is_paging();
        let is_event = header.behaviour.is_discrete_event();
        let is_primary_kind = header.behaviour.metadata().kind == self.kind();
        // Non-paging supporting evidence neither causes a revision nor unmutes the alert.
        if !(is_paging || is_event || is_primary_kind) {
            return;
        }
        let is_urgent = match recurrence {
            Recurrence::NewFinding => is_paging || is_event,
            Recurrence::NewEvent => is_paging || self.is_decided,
            _ => self.is_decided,
        };
        let priority = if is_urgent || !self.is_sent { RevisionPriority::Urgent } else { RevisionPriority::Routine };
        self.rate_limiter.record_change(priority);
        // A recurring non-paging write must not keep escalating the paging alert that it was merged into.
        let is_escalating_event = is_event && (recurrence == Recurrence::NewFinding || !self.severity.is_paging());
        self.has_escalated |= !self.is_sent || is_paging || is_escalating_event;
        self.is_decided &= !self.has_escalated;
        self.is_sent = true;
    }

    fn record_muted(&mut self, mute: &Arc<Mute>) {
        self.has_unsent_finding = true;
        if !self.muted_by.contains(mute) {
            self.muted_by.push(mute.clone());
        }
        // The revisions of an alert that was never sent go to the store alone.
        if !self.is_sent {
            self.rate_limiter.record_change(RevisionPriority::Routine);
        }
    }

    /// Adds to the `accept` lines those of a finding that was merged without being described.
    pub fn extend_scope(&mut self, finding: &Finding) {
        self.scope.add_finding(finding);
    }

    /// Appends `sentence` to the evidence entry `id`, if that is still listed.
    pub fn append_to_evidence(&mut self, id: DescriptionId, sentence: &str) {
        let Some(EvidenceEntry { key, finding, .. }) = self.evidence.find_description(id) else { return };
        finding.summary.push(' ');
        finding.summary.push_str(sentence);
        self.has_changed = true;
        let priority = if finding.severity.is_paging() && self.is_sent {
            RevisionPriority::Urgent
        } else {
            RevisionPriority::Routine
        };
        if !(self.is_sent && self.index.is_muted(key.finding_key)) {
            self.rate_limiter.record_change(priority);
        }
    }

    /// After this, the next discrete event is sent immediately even if it is part of a series.
    pub fn mark_decided(&mut self) {
        self.is_decided = true;
        if self.has_escalated && self.rate_limiter.has_pending_change() {
            self.rate_limiter.record_change(RevisionPriority::Urgent);
        }
    }

    /// A rule made from this alert covers the deferred repeats, so they no longer escalate it.
    pub fn mark_suppressed(&mut self) {
        self.has_escalated &= !self.rate_limiter.cancel_routine_change();
    }

    /// Applies a change of the active mutes from `previous_mutes` to `mutes`.
    pub fn update_mutes(&mut self, mutes: &[Arc<Mute>], previous_mutes: &[Arc<Mute>]) {
        if self.muted_by.iter().any(|mute| !mutes.contains(mute)) {
            self.release();
        }
        // An unchanged condition is not matched against mutes, but must be sent again when its own mute expires.
        for mute in mutes.iter().filter(|mute| mute.alert == self.id && !previous_mutes.contains(mute)) {
            self.index.set_all_muted_until(Some(mute.until));
            self.muted_by.push(mute.clone());
        }
    }

    /// Sends the alert in its current state, since the rule that suppressed it was removed. That is an escalation if it
    /// holds a finding that was never sent. Otherwise its triage decision applies until one of its findings recurs.
    pub fn release(&mut self) {
        let has_unsent_finding = std::mem::take(&mut self.has_unsent_finding);
        self.index.set_all_muted_until((!has_unsent_finding).then_some(ALREADY_EXPIRED));
        self.muted_by.clear();
        self.is_sent = true;
        self.has_escalated |= has_unsent_finding;
        self.rate_limiter.record_change(RevisionPriority::Urgent);
    }

    pub fn on_tick(&mut self, now: Timestamp) {
        self.rate_limiter.on_tick(now);
        self.unindexed_descriptions = 0;
    }

    /// Does nothing unless `window` overlaps a listed finding.
    pub fn add_class_vote(&mut self, window: &WindowClass) {
        let is_overlapping = |finding: &Finding| finding.first_seen <= window.end && finding.last_seen >= window.start;
        if !self.evidence.iter_findings().any(is_overlapping) {
            return;
        }
        // An alert was raised, so a `normal` window only means that the classifier does not recognize the attack.
        let (class, weight) = match window.class.as_str() {
            "normal" | "unknown" => ("unknown", 0.0),
            class => (class, window.confidence),
        };
        match self.class_votes.iter_mut().find(|vote| vote.class == class) {
            Some(vote) => vote.weight += weight,
            None => self.class_votes.push(ClassVote { class: class.to_owned(), weight }),
        }
    }

    /// Returns a new revision if a change is pending and the rate limit allows one.
    pub fn take_due_revision(&mut self) -> Option<Alert> {
        self.rate_limiter.try_take_revision().then(|| self.make_revision())
    }

    pub fn into_final_revision(mut self) -> Alert {
        Alert { ended: true, ..self.make_revision() }
    }

    /// Returns the alert with its current revision number if it has changed, and no revision is about to follow.
    pub fn take_snapshot(&mut self) -> Option<Alert> {
        (self.has_changed && !self.has_escalated).then(|| self.render())
    }

    fn make_revision(&mut self) -> Alert {
        self.revision += 1;
        if std::mem::take(&mut self.has_escalated) {
            self.escalation_revision = self.revision;
        }
        self.render()
    }
}
