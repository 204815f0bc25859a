//! The cards of central triage at a hub: commands and their results, a sensor's rules, and the forms that send them.

use anyhow::Result;
use detector::alert::Alert;
use detector::util::format::format_count;
use maud::{Markup, html};

use super::ViewContext;
use super::components::{format_label, render_card, render_table, render_time, render_truncation_notice};
use super::fleet::render_sensor_tags;
use super::profile_forms::render_hidden_field;
use super::triage::{render_collapsible_form, render_maintenance_fields, render_reason_field};
use crate::remote::{
    Announcement, CommandBody, CommandRecord, CommandState, OfferKind, check_delivery, find_alert_sensor, find_command,
    list_commands, list_keys, list_pending_commands,
};
use crate::runtime::escape::escape_control_characters;
use crate::store::AlertKey;
use crate::triage::TriageError;

const MAX_LISTED_COMMANDS: usize = 10;

/// Returns why `sensor` takes no commands, or `None` if it does.
fn find_delivery_error(context: &ViewContext, sensor: &str) -> Result<Option<String>> {
    match check_delivery(context.store, sensor) {
        Err(error) if error.is::<TriageError>() => Ok(Some(error.to_string())),
        result => result.map(|()| None),
    }
}

/// Returns true at a hub that can send commands about the alert `key`.
pub fn can_command_alert(context: &ViewContext, key: &str) -> bool {
    find_alert_sensor(context.store, key).is_some_and(|sensor| check_delivery(context.store, sensor).is_ok())
}

/// Renders where a decision on the alert `key` applies, or nothing unless that is a sensor other than this one.
pub fn render_decision_notice(context: &ViewContext, key: &str) -> Result<Markup> {
    let Some(sensor) = find_alert_sensor(context.store, key) else { return Ok(html! {}) };
    Ok(html! {
        p.footnote { @match find_delivery_error(context, sensor)? {
            None => { "A decision is sent to " (sensor) ", and waits if that is offline." }
            Some(cause) => { "A decision is not sent to the sensor: " (cause) "." }
        } }
    })
}

fn render_cancel_form(record: &CommandRecord) -> Markup {
    html! {
        details.collapsible name="decision" data-action="cancel" {
            summary { "Cancel" }
            form.fields method="post" action="/api/v1/commands" {
                (render_hidden_field("action", "cancel"))
                (render_hidden_field("sensor", &record.command.sensor))
                (render_hidden_field("id", &record.command.id))
                (render_reason_field())
                button.primary { "Cancel the command" }
            }
        }
    }
}

/// Renders the first of `records`, out of `total_count`, or nothing if there are none.
fn render_command_card(context: &ViewContext, title: &str, records: &[CommandRecord], total_count: usize) -> Markup {
    let list = html! {
        ul.feed {
            @for record in records.iter().take(MAX_LISTED_COMMANDS) {
                @let is_pending = record.state == CommandState::Pending;
                @let is_done = record.state == CommandState::Done;
                li {
                    div.inline-row {
                        span.tag.ongoing[is_pending].new[!is_pending && !is_done] { (format_label(record.state)) }
                        (render_sensor_tags([record.command.sensor.as_str()]))
                        strong { (escape_control_characters(&record.command.user)) }
                        (render_time(record.time))
                    }
                    p.long-text { (escape_control_characters(&record.description)) }
                    @if let Some(result) = record.result.as_ref().filter(|result| **result != record.description) {
                        p.sentence.secondary[is_done].error[!is_done] { (escape_control_characters(result)) }
                    }
                    @if is_pending && context.can_triage() { (render_cancel_form(record)) }
                }
            }
        }
        (render_truncation_notice(total_count, MAX_LISTED_COMMANDS, "commands; `gridtap fleet commands` lists all"))
    };
    html! { @if !records.is_empty() { (render_card(title, "", list)) } }
}

fn list_alert_commands(context: &ViewContext, key: &str) -> Result<Vec<CommandRecord>> {
    let AlertKey { id, sensor: Some(sensor) } = AlertKey::parse(key) else { return Ok(Vec::new()) };
    let mut records = list_commands(context.store, Some(sensor))?;
    records.retain(|record| record.command.body.get_alert_ids().iter().any(|other| other == id));
    Ok(records)
}

pub fn render_alert_commands(context: &ViewContext, alert: &Alert) -> Result<Markup> {
    let records = list_alert_commands(context, &alert.id)?;
    Ok(render_command_card(context, "Commands", &records, records.len()))
}

/// Renders the button that fetches the capture of `alert`. `is_fetched` is true if the hub has a copy, which is old if
/// the alert has continued.
pub fn render_capture_form(context: &ViewContext, alert: &Alert, is_fetched: bool) -> Result<Markup> {
    let is_pending = list_alert_commands(context, &alert.id)?.iter().any(|record| {
        record.state == CommandState::Pending && matches!(record.command.body, CommandBody::FetchCapture { .. })
    });
    Ok(html! {
        @if is_pending {
            span.tag.ongoing { "Fetching the packets" }
        } @else if context.can_triage() && alert.severity.is_paging() && can_command_alert(context, &alert.id) {
            form #fetch-capture method="post" action="/api/v1/commands" {
                (render_hidden_field("action", "fetch-capture"))
                (render_hidden_field("alert", &alert.id))
                button { @if is_fetched { "Fetch again" } @else { "Fetch the packets" } }
            }
        }
    })
}

/// Renders the commands of all sensors that have no result yet, newest first.
pub fn render_pending_commands(context: &ViewContext) -> Result<Markup> {
    let mut pending = list_pending_commands(context.store, None)?;
    pending.sort_by_key(|command| std::cmp::Reverse(command.time));
    let records =
        pending.iter().take(MAX_LISTED_COMMANDS).map(|first| find_command(context.store, &first.sensor, &first.id));
    let records: Vec<_> = records.filter_map(Result::transpose).collect::<Result<_>>()?;
    Ok(render_command_card(context, "Pending commands", &records, pending.len()))
}

/// Renders the hub's public keys, and how a sensor is made to obey one.
pub fn render_key_card(context: &ViewContext) -> Result<Markup> {
    let keys = list_keys(context.store)?;
    let content = html! {
        div.fields {
            p.secondary { "A sensor obeys this hub if its settings name one of these keys under " code { "[hub]" } "." }
            @for key in &keys {
                p.public-key { code { "keys = [\"" (key.key) "\"]" } }
                p.secondary { "Created " (render_time(key.created)) ", named by " (format_count(key.sensors.len(), "sensor")) }
            }
        }
        p.footnote { "A sensor's page has its rules, and the forms for maintenance and offers." }
    };
    Ok(render_card("Hub keys", "", content))
}

fn render_rules(context: &ViewContext, sensor: &str, announcement: &Announcement, can_undo: bool) -> Markup {
    let rows = html! {
        @for rule in &announcement.rules {
            tr {
                td.main.sentence { (escape_control_characters(&rule.description)) }
                td.nowrap { (escape_control_characters(&rule.user)) }
                td { @if can_undo && context.can_triage() {
                    @let field = render_hidden_field("rule", AlertKey::format(&rule.id, sensor));
                    (render_collapsible_form("undo", "Undo", field, "Undo"))
                } }
            }
        }
    };
    let table = html! {
        @let empty_message = "No acceptance, mute or maintenance window is active.";
        (render_table("responsive", &["Rule", "Created by", ""], rows, empty_message))
        (render_truncation_notice(announcement.rule_count, announcement.rules.len(), "rules; the sensor lists all"))
    };
    render_card("Active rules", "", table)
}

fn render_rejections(announcement: &Announcement) -> Markup {
    let rows = html! {
        @for rejection in announcement.rejections.latest.iter().rev() {
            tr {
                td { (render_time(rejection.time)) }
                td.nowrap { span.tag.new { (format_label(rejection.cause)) } }
                td.main.sentence { (escape_control_characters(&rejection.detail)) }
            }
        }
    };
    let total_text = format!("{} in all", announcement.rejections.total_count);
    let table = render_table("responsive", &["Time", "Cause", "Detail"], rows, "");
    html! { @if !announcement.rejections.latest.is_empty() { (render_card("Rejected commands", total_text, table)) } }
}

/// Renders the commands to `sensor`, the messages that it has rejected, and its rules.
pub fn render_sensor_cards(context: &ViewContext, sensor: &str) -> Result<Markup> {
    let records = list_commands(context.store, Some(sensor))?;
    Ok(html! {
        (render_command_card(context, "Commands", &records, records.len()))
        @if let Some(announcement) = context.store.get_document::<Announcement>(sensor)? {
            (render_rejections(&announcement))
            (render_rules(context, sensor, &announcement, find_delivery_error(context, sensor)?.is_none()))
        }
    })
}

fn render_offer_form(sensor: &str, kind: OfferKind, explanation: &str) -> Markup {
    html! {
        details.collapsible name="decision" data-action={"offer-" (kind)} {
            summary { "Offer a " (kind) }
            form.fields method="post" action="/api/v1/offers" {
                (render_hidden_field("sensor", sensor))
                (render_hidden_field("kind", kind))
                p.secondary { (explanation) }
                label { "File" input type="file" required; }
                (render_reason_field())
                button.primary { "Offer" }
            }
        }
    }
}

/// Renders the forms for commands to `sensor`, or why it takes none.
pub fn render_sensor_forms(context: &ViewContext, sensor: &str) -> Result<Markup> {
    let content = match find_delivery_error(context, sensor)? {
        Some(cause) => {
            html! { p.footnote { "Nothing is sent: " (cause) ". See the " a href="/triage" { "hub's keys" } "." } }
        }
        None if !context.can_triage() => return Ok(html! {}),
        None => html! {
            @let fields = html! { (render_hidden_field("sensor", sensor)) (render_maintenance_fields()) };
            (render_collapsible_form("maintenance", "Plan maintenance", fields, "Add the window"))
            (render_offer_form(sensor, OfferKind::Policy, "It replaces the sensor's policy once it is approved there."))
            (render_offer_form(sensor, OfferKind::Profile, "It becomes a candidate, which is reviewed at the sensor."))
        },
    };
    Ok(render_card("Send a command", "", content))
}
