//! The page that lists the candidates and the versions of the profile.

use anyhow::Result;
use detector::util::format::{format_count, format_duration};
use maud::{Markup, html};

use super::components::{format_label, render_card, render_table, render_time};
use super::profile_forms::{can_change_profile, render_hidden_field, render_operation_form, render_period_field};
use super::{Page, QueryParameters, ViewContext};
use crate::lifecycle::{
    Candidate, CandidateState, DEFAULT_HOST_PERIOD, DEFAULT_SITE_PERIOD, PolicyOffer, ProfileOverview, ProfileVersion,
    get_overview,
};
use crate::runtime::escape::escape_control_characters;

pub(super) fn render_candidate_link(candidate: &Candidate) -> Markup {
    html! { a href={"/profile/candidates/" (candidate.id)} { strong { "Candidate " (candidate.id) } } }
}

pub(super) fn render_state_tag(candidate: &Candidate) -> Markup {
    let is_ready = candidate.state == CandidateState::Ready;
    html! {
        span.tag.new[is_ready].ongoing[!is_ready && !candidate.state.is_closed()] {
            (format_label(candidate.format_state()))
        }
    }
}

fn render_candidate_row(candidate: &Candidate) -> Markup {
    html! {
        tr {
            td.nowrap { (render_candidate_link(candidate)) }
            td.nowrap { (render_state_tag(candidate)) }
            td.main {
                div.sentence {
                    (candidate.format_subject())
                    @if !candidate.is_offered { ", for " (format_duration(candidate.get_period())) }
                }
                @if let Some(problem) = &candidate.problem { p.error { (escape_control_characters(problem)) } }
                blockquote { (escape_control_characters(&candidate.reason)) }
            }
            td.nowrap { (escape_control_characters(&candidate.user)) br; (render_time(candidate.time)) }
        }
    }
}

fn render_version_row(version: &ProfileVersion, is_in_force: bool) -> Markup {
    html! {
        tr {
            td.nowrap {
                @if is_in_force {
                    strong { "Version " (version.number) } " " span.tag.new { "In force" }
                } @else {
                    a href={"/profile/versions/" (version.number)} { strong { "Version " (version.number) } }
                }
            }
            td.main {
                (escape_control_characters(&version.description))
                @if let Some(reason) = &version.reason { blockquote { (escape_control_characters(reason)) } }
            }
            td.nowrap {
                @if let Some(user) = &version.user { (escape_control_characters(user)) br; }
                (render_time(version.time))
            }
        }
    }
}

/// It is never refreshed, so the forms name the digest of the text that the operator has read.
fn render_policy_offer(context: &ViewContext, offer: &PolicyOffer) -> Markup {
    let digest_field = render_hidden_field("digest", &offer.digest);
    let content = html! {
        div.fields {
            div.inline-row { strong { (escape_control_characters(&offer.user)) } (render_time(offer.time)) }
            blockquote { (escape_control_characters(&offer.reason)) }
            p.secondary { "It has " (escape_control_characters(&offer.contents.join("; "))) "." }
            pre.long-text { @for line in offer.text.lines() { (escape_control_characters(line)) "\n" } }
        }
        @if context.can_triage() {
            (render_operation_form("approve-policy", "Approve", digest_field.clone(), "Replace the policy"))
            (render_operation_form("reject-policy", "Reject", digest_field, "Reject"))
        }
    };
    render_card("Offered policy", html! { code { (offer.digest) } }, content)
}

fn render_learning_forms() -> Markup {
    let site_fields = html! {
        p.secondary { "For a new season or a new polling schedule. Nothing changes until you approve the result." }
        (render_period_field(DEFAULT_SITE_PERIOD))
    };
    let host_fields = html! {
        p.secondary { "For one device or master, such as a second HMI. Nothing changes until you approve the result." }
        label { "Address" input name="host" required autocomplete="off"; }
        (render_period_field(DEFAULT_HOST_PERIOD))
    };
    html! {
        (render_operation_form("learn", "For the whole site", site_fields, "Start learning"))
        (render_operation_form("learn", "For one host", host_fields, "Start learning"))
        p.footnote { "To accept a new or a replaced device in one step, open its alert or its page." }
    }
}

pub fn render_page(context: &ViewContext, _: &QueryParameters) -> Result<Page> {
    let ProfileOverview { mut candidates, versions, policy_offer } = get_overview(context.store)?;
    candidates.sort_by_key(|candidate| candidate.state.is_closed());
    let candidate_rows = html! { @for candidate in &candidates { (render_candidate_row(candidate)) } };
    let version_rows = html! {
        @for (index, version) in versions.iter().enumerate() { (render_version_row(version, index == 0)) }
    };
    let body = html! {
        div #title .live.heading {
            h1 { "Profile" }
            @if let Some(version) = versions.first() {
                p.secondary {
                    "Version " (version.number) " is in force"
                    @if context.profile.baseline.is_some() {
                        ", with " (format_count(context.profile.devices.len(), "device"))
                    }
                }
            }
        }
        div.columns {
            div.stack {
                @if let Some(offer) = &policy_offer { (render_policy_offer(context, offer)) }
                div #profiles .live.stack {
                    (render_card("Candidates", "", render_table(
                        "responsive",
                        &["Candidate", "State", "Scope and reason", "Started by"],
                        candidate_rows,
                        "There is no candidate. The sensor can learn one while the profile in force goes on detecting.",
                    )))
                    (render_card("Versions", "", html! {
                        @let empty_message = "No sensor has used a profile with this store yet.";
                        @let headings = ["Version", "Change and reason", "Made by"];
                        (render_table("responsive", &headings, version_rows, empty_message))
                        @if versions.len() > 1 { p.footnote { "Open an earlier version to compare it, or to roll back." } }
                    }))
                }
            }
            @if can_change_profile(context) {
                (render_card("Learn a candidate", "", render_learning_forms()))
            } @else if context.can_triage() {
                p.secondary { "To change the profile, a sensor must be running and have learned its first one." }
            }
        }
    };
    Ok(Page::new("Profile", "/profile", body))
}
