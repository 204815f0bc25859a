//! The pages that show what a candidate or a rollback would change, with the forms that decide on it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use detector::alert::Entity;
use detector::profile::{ChangeCategory, ChangeKind, ProfileChange, ProfileDifference};
use detector::util::format::{format_count, format_duration};
use maud::{Markup, Render, html};

use super::components::{
    format_integer, format_label, render_card, render_empty_state, render_properties, render_time,
    render_truncation_notice,
};
use super::profile::render_state_tag;
use super::profile_forms::{can_change_profile, render_hidden_field, render_operation_form};
use super::{Page, QueryParameters, ViewContext};
use crate::lifecycle::{
    Candidate, CandidateDetails, CandidateState, Review, RollbackPreview, get_candidate_details, preview_rollback,
};
use crate::runtime::escape::escape_control_characters;
use crate::triage::TriageError;

/// The most changes of one category on a page, other than the writes and the hosts, which no approval may hide.
/// `gridtap profile show` has no limit.
const MAX_LISTED_CHANGES: usize = 1000;

/// A category with more changes is collapsed at first, unless it is that of the writes.
const MAX_EXPANDED_CHANGES: usize = 12;

/// A difference never changes on the screen, so these requests only check that the console still responds.
const DIFFERENCE_REFRESH_INTERVAL: Duration = Duration::from_mins(1);

/// Parses the id of a candidate, or the number of a version, in a URL.
pub fn parse_number(text: &str) -> Result<u32> {
    Ok(text.parse().map_err(|_| TriageError::NotFound(format!("candidate or version `{text}`")))?)
}

fn render_change(context: &ViewContext, change: &ProfileChange) -> Markup {
    html! {
        tr {
            td.nowrap { span.tag.new[change.kind == ChangeKind::Added] { (format_label(change.kind)) } }
            td.nowrap { @if let Some(host) = change.host { (context.render_entity(&Entity::Host(host))) } }
            td.main {
                (escape_control_characters(&change.summary))
                @for line in &change.lines { p { code { (escape_control_characters(line)) } } }
            }
        }
    }
}

/// Renders a collapsible table of `changes` for each category.
fn render_categories<'a>(context: &ViewContext, changes: impl Iterator<Item = &'a ProfileChange>) -> Markup {
    let mut categories = BTreeMap::<ChangeCategory, Vec<&ProfileChange>>::new();
    changes.for_each(|change| categories.entry(change.category).or_default().push(change));
    html! {
        @for (category, changes) in categories {
            @let is_complete = matches!(category, ChangeCategory::Write | ChangeCategory::Host);
            @let max_count = if is_complete { usize::MAX } else { MAX_LISTED_CHANGES };
            details.collapsible open[category == ChangeCategory::Write || changes.len() <= MAX_EXPANDED_CHANGES] {
                summary { (category.get_title()) span.tag { (format_integer(changes.len())) } }
                table.responsive {
                    tbody { @for change in changes.iter().take(max_count) { (render_change(context, change)) } }
                }
                (render_truncation_notice(changes.len(), max_count, "changes; `gridtap profile` prints all"))
            }
        }
    }
}

/// Renders a card named `title` with the changes, and one with the withheld entries if there are any.
fn render_difference(context: &ViewContext, title: &str, difference: &ProfileDifference) -> Markup {
    let (withheld, effective): (Vec<_>, Vec<_>) =
        difference.changes.iter().partition(|change| change.kind == ChangeKind::Withheld);
    let has_writes = effective.iter().any(|change| change.category == ChangeCategory::Write);
    let summary =
        format!("{}{}", format_count(effective.len(), "change"), if has_writes { "" } else { ", none to writes" });
    html! {
        @if effective.is_empty() {
            (render_card(title, "", render_empty_state("Nothing differs.")))
        } @else {
            (render_card(title, summary, render_categories(context, effective.into_iter())))
        }
        @if !withheld.is_empty() {
            (render_card("Withheld", "These still raise alerts", render_categories(context, withheld.into_iter())))
        }
    }
}

fn render_progress(candidate: &Candidate) -> Markup {
    let text = match candidate.state {
        CandidateState::Learning if candidate.adoption.is_some() => {
            "It is adopted when it has finished. Until then, the device raises alerts as before."
        }
        CandidateState::Learning => "The profile in force goes on detecting. The changes appear here after learning.",
        _ => "Learning is over, and the models are being trained and merged.",
    };
    let percent = (candidate.state == CandidateState::Learning).then(|| candidate.get_percent_observed());
    html! {
        div.fields {
            progress max="100" value=[percent] {}
            p.secondary { (text) }
        }
    }
}

fn render_candidate_forms(context: &ViewContext, candidate: &Candidate, review: Option<&Review>) -> Markup {
    let render_form = |operation, label, fields: Markup, button| {
        let fields = html! { (render_hidden_field("candidate", candidate.id)) (fields) };
        render_operation_form(operation, label, fields, button)
    };
    let excluded_hosts = Vec::from_iter(candidate.excluded_hosts.iter().map(IpAddr::to_string)).join(", ");
    html! {
        @if let Some(review) = review.filter(|_| can_change_profile(context)) {
            (render_form("approve", "Approve", html! {
                (render_hidden_field("digest", &review.digest))
                p.secondary { "Exactly the changes on this page come into force at once. You can roll them back." }
            }, "Approve"))
        }
        @if candidate.state == CandidateState::Learning && candidate.observed_seconds > 0 {
            (render_form("finish", "Finish learning now", html! {}, "Finish"))
        }
        @if !candidate.is_offered {
            (render_form("exclude", "Exclude hosts", html! {
                p.secondary { "The candidate withholds the baseline lines of these hosts." }
                label { "Addresses" input name="hosts" value=(excluded_hosts) placeholder="None" data-list="words"; }
            }, "Exclude"))
        }
        (render_form("reject", "Reject", html! {}, "Reject"))
    }
}

fn render_candidate_properties(context: &ViewContext, candidate: &Candidate, review: Option<&Review>) -> Markup {
    let render_host = |host: &IpAddr| html! { (context.render_entity(&Entity::Host(*host))) " " };
    let observed_time = format_duration(parsers::Duration::from_secs(candidate.observed_seconds));
    render_properties([
        ("Host", candidate.get_host().as_ref().map_or_default(render_host)),
        ("Started by", escape_control_characters(&candidate.user).render()),
        ("Started", render_time(candidate.time)),
        ("Reason", escape_control_characters(&candidate.reason).render()),
        (
            "Observed",
            html! { @if !candidate.is_offered { (observed_time) " of " (format_duration(candidate.get_period())) } },
        ),
        ("Excluded", html! { @for host in &candidate.excluded_hosts { (render_host(host)) } }),
        ("Digest", html! { @if let Some(review) = review { code { (review.digest) } } }),
    ])
}

pub fn render_candidate_page(context: &ViewContext, query: &QueryParameters) -> Result<Page> {
    let CandidateDetails { candidate, review } = get_candidate_details(context.store, parse_number(&query.path_id)?)?;
    let review = review.as_ref();
    let is_open = !candidate.state.is_closed();
    // A review is never refreshed, so the form names the digest of the changes that the operator has read.
    let is_live = is_open && (review.is_none() || (candidate.adoption.is_some() && candidate.problem.is_none()));
    let title = format!("Candidate {}", candidate.id);
    let difference_title = match candidate.state {
        CandidateState::Approved => "What it changed",
        CandidateState::Rejected => "What it would have changed",
        _ => "What it would change",
    };
    let body = html! {
        div #candidate .stack.live[is_live] {
            div.heading {
                h1 { (title) }
                (render_state_tag(&candidate))
                p.secondary { "For " (candidate.format_subject()) }
            }
            @if let Some(problem) = &candidate.problem {
                div.banner.warn {
                    @let has_failed = candidate.state == CandidateState::Failed;
                    strong { @if has_failed { "It has failed" } @else { "It was not adopted automatically" } }
                    p.sentence { (escape_control_characters(problem)) "." }
                }
            }
            div.columns {
                div.stack {
                    @if let Some(review) = review {
                        (render_difference(context, difference_title, &review.difference))
                        @if !review.diagnostics.is_empty() {
                            (render_card("Notes", "", html! {
                                ul.feed {
                                    @for note in &review.diagnostics { li { (escape_control_characters(note)) } }
                                }
                            }))
                        }
                    } @else if is_open {
                        (render_card("Progress", "", render_progress(&candidate)))
                    } @else {
                        (render_card("Changes", "", render_empty_state("It was closed before its changes were known.")))
                    }
                }
                div.stack {
                    @if is_open && context.can_triage() {
                        (render_card("Decision", "", render_candidate_forms(context, &candidate, review)))
                    }
                    (render_card("Details", "", render_candidate_properties(context, &candidate, review)))
                }
            }
        }
    };
    let page = Page::new(title, "/profile", body);
    Ok(if is_live { page } else { Page { refresh_interval: DIFFERENCE_REFRESH_INTERVAL, ..page } })
}

pub fn render_version_page(context: &ViewContext, query: &QueryParameters) -> Result<Page> {
    let RollbackPreview { version, current, is_in_force, difference } =
        preview_rollback(context.store, parse_number(&query.path_id)?)?;
    let title = format!("Version {}", version.number);
    let fields = html! {
        (render_hidden_field("version", version.number))
        (render_hidden_field("current", current))
        p.secondary { "This version comes into force at once. Version " (current) " stays in the history." }
    };
    let render_text = |text: &Option<String>| escape_control_characters(text.as_deref().unwrap_or_default()).render();
    let properties = render_properties([
        ("Change", escape_control_characters(&version.description).render()),
        ("Made by", render_text(&version.user)),
        ("Reason", render_text(&version.reason)),
        ("Time", render_time(version.time)),
    ]);
    let body = html! {
        div.heading {
            h1 { (title) }
            p.secondary {
                @if is_in_force { "The profile in force is the same as this version" }
                @else { "Compared with version " (current) ", which is in force" }
            }
        }
        div.columns {
            div.stack { (render_difference(context, "What a rollback would change", &difference)) }
            div.stack {
                @if !is_in_force && can_change_profile(context) {
                    @let form = render_operation_form("rollback", "Roll back to this version", fields, "Roll back");
                    (render_card("Decision", "", form))
                }
                (render_card("Details", "", properties))
            }
        }
    };
    Ok(Page { refresh_interval: DIFFERENCE_REFRESH_INTERVAL, ..Page::new(title, "/profile", body) })
}
