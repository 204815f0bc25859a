//! The triage forms, and the page of suppression rules and decisions.
//!
//! The script sends a form to the JSON API as one object. `data-list` makes a field a list, `data-key` makes it a
//! number under that key in an object, and `data-zone` is the time zone of a date.

use anyhow::Result;
use detector::alert::Alert;
use detector::baseline::Baseline;
use detector::util::format::format_count;
use maud::{Markup, html};
use parsers::{Duration, Timestamp};
use strum::IntoEnumIterator;

use super::components::{format_label, render_card, render_pager, render_table, render_time, render_truncation_notice};
use super::{Page, QueryParameters, ROWS_PER_PAGE, ViewContext, fleet, fleet_commands};
use crate::render::time_zone::{format_display_zone, to_display_time};
use crate::runtime::escape::escape_control_characters;
use crate::runtime::read_wall_clock;
use crate::store::TriageStatus;
use crate::triage::{
    Decision, MAX_REASON_CHARS, RuleEffect, SuppressionRule, SuppressionRules, Verdict, list_alert_decisions,
    list_decisions,
};

const MAX_LISTED_RULES: usize = 200;

pub(super) fn render_reason_field() -> Markup {
    html! { label { "Reason" input name="why" required maxlength=(MAX_REASON_CHARS) autocomplete="off"; } }
}

/// Renders a form that submits the triage `action` with `fields`. `button` is the label of its submit button.
pub(super) fn render_form(action: &str, fields: Markup, button: &str) -> Markup {
    html! {
        form.fields method="post" action="/api/v1/decisions" {
            input type="hidden" name="action" value=(action);
            (fields)
            @if action != "acknowledge" { (render_reason_field()) }
            button.primary { (button) }
        }
    }
}

/// Like [`render_form`], collapsed under `label`. Opening one closes the others.
pub(super) fn render_collapsible_form(action: &str, label: &str, fields: Markup, button: &str) -> Markup {
    html! {
        details.collapsible name="decision" data-action=(action) {
            summary { (label) }
            (render_form(action, fields, button))
        }
    }
}

fn render_time_field(label: &str, name: &str, time: Timestamp) -> Markup {
    let value = to_display_time(time).strftime("%FT%R").to_string();
    let zone = format_display_zone();
    html! {
        label {
            (label) " (" (zone) ")"
            input type="datetime-local" name=(name) value=(value) data-zone=(zone) required;
        }
    }
}

/// An alert's id, and the revision that the page displays.
#[derive(Clone, Copy)]
pub struct DisplayedAlert<'a> {
    pub id: &'a str,
    pub revision: u32,
}

pub(super) fn render_revision_field(alert: DisplayedAlert) -> Markup {
    html! { input type="hidden" name="revisions" data-key=(alert.id) value=(alert.revision); }
}

fn render_id_fields(alerts: &[DisplayedAlert]) -> Markup {
    html! {
        @for alert in alerts {
            input type="hidden" name="alerts" value=(alert.id) data-list;
            (render_revision_field(*alert))
        }
    }
}

/// Wraps the forms that name revisions. The script refreshes this region only together with the rest of the page, and
/// never once a decision has been started in it.
pub fn render_decision_region(forms: Option<Markup>) -> Markup {
    html! { div #decision .live { @if let Some(forms) = forms { (render_card("Triage", "", forms)) } } }
}

/// Renders a form that acknowledges `new_alerts` and one that closes `unclosed_alerts`. A form is omitted if its list
/// is empty.
pub fn render_status_forms(new_alerts: &[DisplayedAlert], unclosed_alerts: &[DisplayedAlert]) -> Markup {
    let format_suffix =
        |alerts: &[DisplayedAlert]| if alerts.len() > 1 { format!(" {} alerts", alerts.len()) } else { String::new() };
    let close_fields = html! {
        (render_id_fields(unclosed_alerts))
        label { "Verdict" select name="verdict" required {
            option value="" { "Choose" }
            @for verdict in Verdict::iter() { option value=(verdict) { (format_label(verdict)) } }
        } }
    };
    html! {
        @if !new_alerts.is_empty() {
            @let button = format!("Acknowledge{}", format_suffix(new_alerts));
            (render_form("acknowledge", render_id_fields(new_alerts), &button))
        }
        @if !unclosed_alerts.is_empty() {
            @let button = format!("Close{}", format_suffix(unclosed_alerts));
            (render_collapsible_form("close", "Close with a verdict", close_fields, &button))
        }
    }
}

/// Renders the forms of all actions that apply to `alert`, or nothing for a user who may not triage.
pub fn render_decision_forms(context: &ViewContext, alert: &Alert) -> Result<Markup> {
    if !context.can_triage() {
        return Ok(html! {});
    }
    let displayed = [DisplayedAlert { id: &alert.id, revision: alert.revision }];
    let rules = SuppressionRules::load(context.store)?;
    let status = context.store.get_index_entry(&alert.id).map_or_default(|entry| entry.triage_status);
    let lines: Vec<_> = alert
        .accept
        .iter()
        .filter(|line| !rules.iter_accepted_lines().any(|accepted_line| accepted_line == *line))
        .collect();
    let alert_fields = html! {
        input type="hidden" name="alert" value=(alert.id);
        (render_revision_field(displayed[0]))
    };
    let accept_fields = html! {
        (alert_fields)
        p.secondary {
            (format_count(lines.len(), "line")) ". "
            "Only the selected lines are added to the baseline. This can be undone."
        }
        div.long-text.stack {
            @for line in &lines {
                label.check {
                    input type="checkbox" name="lines" value=(line) checked data-list;
                    (render_baseline_line(line))
                }
            }
        }
    };
    let mute_fields = html! {
        (alert_fields)
        p.secondary { "Repeats of this activity are stored and tagged, but not sent. Anything else is sent." }
        (render_time_field("Until", "until", read_wall_clock() + Duration::DAY))
    };
    let active_rules = rules
        .list()
        .iter()
        .filter(|rule| rule.effect.get_alert_id() == Some(&alert.id) && !rule.effect.has_expired(read_wall_clock()));
    let select_if = |condition: bool| if condition { &displayed[..] } else { &[] };
    let forms = html! {
        (render_status_forms(select_if(status == TriageStatus::New), select_if(status != TriageStatus::Closed)))
        @if status == TriageStatus::Closed {
            (render_collapsible_form("reopen", "Reopen", render_id_fields(&displayed), "Reopen"))
        }
        @let is_hub = context.store.is_hub();
        @let has_rules = !is_hub || fleet_commands::can_command_alert(context, &alert.id);
        @if !is_hub { (super::profile_forms::render_alert_forms(context, alert)?) }
        @if has_rules && !lines.is_empty() {
            (render_collapsible_form("accept", "Accept into the baseline", accept_fields, "Accept"))
        }
        @if has_rules { (render_collapsible_form("mute", "Mute until a date", mute_fields, "Mute")) }
        @for rule in active_rules {
            (render_undo_form(rule, &format!("Undo the {}", get_rule_label(&rule.effect).to_lowercase())))
        }
        (fleet_commands::render_decision_notice(context, &alert.id)?)
        @if has_rules && alert.accept.is_empty() {
            p.footnote {
                "No baseline line describes this alert, so it cannot be accepted. If it is expected, mute it."
            }
        }
    };
    Ok(render_decision_region(Some(forms)))
}

/// Renders `line` with the comment that names its function code, or unchanged if it cannot be parsed.
fn render_baseline_line(line: &str) -> Markup {
    let entry = line.parse::<Baseline>().ok().and_then(|mut parsed| parsed.entries.pop());
    let text = entry.map_or_else(|| line.into(), |entry| format!("{entry:#}"));
    html! { code { (escape_control_characters(&text)) } }
}

fn get_rule_label(effect: &RuleEffect) -> &'static str {
    match effect {
        RuleEffect::Acceptance { .. } => "Acceptance",
        RuleEffect::Mute(_) => "Mute",
        RuleEffect::Maintenance(_) => "Maintenance",
    }
}

fn render_undo_form(rule: &SuppressionRule, label: &str) -> Markup {
    render_collapsible_form("undo", label, html! { input type="hidden" name="rule" value=(rule.id); }, "Undo")
}

/// If `has_links`, each decision links to its first alert.
fn render_decision_list(context: &ViewContext, decisions: &[Decision], has_links: bool) -> Markup {
    html! {
        ul.feed {
            @for decision in decisions {
                @let first_alert_id = decision.action.get_alert_ids().first();
                li {
                    div.inline-row {
                        strong { (escape_control_characters(&decision.user)) }
                        (fleet::render_sensor_tags(decision.origin.as_deref()))
                        (render_time(decision.time))
                        @if let Some(id) = first_alert_id.filter(|_| has_links) {
                            (context.render_link(&format!("/alerts/{id}"), "See the alert"))
                        }
                    }
                    p.long-text { (escape_control_characters(&decision.description)) }
                    @if !decision.reason.is_empty() { blockquote { (escape_control_characters(&decision.reason)) } }
                }
            }
        }
    }
}

pub fn render_alert_decisions(context: &ViewContext, alert: &Alert) -> Result<Markup> {
    let decisions = list_alert_decisions(context.store, &alert.id)?;
    Ok(html! {
        @if !decisions.is_empty() { (render_card("Decisions", "", render_decision_list(context, &decisions, false))) }
    })
}

/// Renders a table of `rules`, each with the form that undoes it.
fn render_rule_table(context: &ViewContext, rules: &[&SuppressionRule]) -> Markup {
    let rows = html! {
        @for rule in rules.iter().take(MAX_LISTED_RULES) {
            tr {
                @let label = html! { strong { (get_rule_label(&rule.effect)) } };
                td.nowrap { @match rule.effect.get_alert_id() {
                    Some(id) => (context.render_link(&format!("/alerts/{id}"), label)),
                    None => (label),
                } }
                td.main {
                    @match &rule.effect {
                        RuleEffect::Acceptance { lines, .. } => {
                            (format_count(lines.len(), "baseline line"))
                            div.long-text { @for line in lines { div { (render_baseline_line(line)) } } }
                        }
                        other => div.sentence { (escape_control_characters(&other.to_string())) },
                    }
                    blockquote { (escape_control_characters(&rule.reason)) }
                }
                td.nowrap { (escape_control_characters(&rule.user)) br; (render_time(rule.time)) }
                td { @if context.can_triage() { (render_undo_form(rule, "Undo")) } }
            }
        }
    };
    html! {
        @let empty_message = "No acceptance, mute or maintenance window is active.";
        (render_table("responsive", &["Rule", "Effect and reason", "Created by", ""], rows, empty_message))
        (render_truncation_notice(rules.len(), MAX_LISTED_RULES, "rules; `gridtap triage rules` lists all"))
    }
}

pub(super) fn render_maintenance_fields() -> Markup {
    let now = read_wall_clock();
    html! {
        p.secondary { "Alerts that start during the window are tagged. They are still stored and sent." }
        (render_time_field("From", "from", now))
        (render_time_field("Until", "until", now + Duration::from_hours(4)))
        label { "Addresses" input name="hosts" placeholder="The whole site" data-list="words"; }
    }
}

pub fn render_page(context: &ViewContext, query: &QueryParameters) -> Result<Page> {
    let rules = SuppressionRules::load(context.store)?;
    let now = read_wall_clock();
    let skip_count = query.get_skip_count()?;
    let (expired_rules, mut active_rules): (Vec<_>, Vec<_>) =
        rules.list().iter().rev().partition(|rule| rule.effect.has_expired(now));
    // Mutes and maintenance windows come first, since each acceptance is also listed on its device's page.
    active_rules.sort_by_key(|rule| matches!(rule.effect, RuleEffect::Acceptance { .. }));
    let mut decisions = list_decisions(context.store, skip_count, ROWS_PER_PAGE + 1)?;
    let has_more = decisions.len() > ROWS_PER_PAGE;
    decisions.truncate(ROWS_PER_PAGE);
    let body = html! {
        div.heading { h1 { "Triage" } }
        div.columns {
            div #rules .live.stack {
                @if context.store.is_hub() {
                    (fleet_commands::render_pending_commands(context)?)
                } @else { (render_card("Active rules", "", render_rule_table(context, &active_rules))) }
                @if !expired_rules.is_empty() {
                    @let hint = "Undoing a maintenance window removes its tags";
                    (render_card("Expired rules", hint, render_rule_table(context, &expired_rules)))
                }
                (render_card("Decision log", "", html! {
                    @if decisions.is_empty() {
                        p.empty-state { "There are no decisions yet." }
                    } @else { (render_decision_list(context, &decisions, true)) }
                    (render_pager(query, skip_count + decisions.len(), has_more)?)
                }))
            }
            @if context.store.is_hub() {
                (fleet_commands::render_key_card(context)?)
            } @else if context.can_triage() {
                (render_card("Plan maintenance", "", render_form("maintenance", render_maintenance_fields(), "Add the window")))
            }
        }
    };
    Ok(Page::new("Triage", "/triage", body).with_slow_refresh())
}
