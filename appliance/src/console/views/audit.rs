//! The audit page, the audit report as a file, and the hold on an incident's page.

use anyhow::Result;
use detector::util::format::{format_count, format_duration};
use maud::{Markup, html};
use parsers::Duration;

use super::components::{format_label, render_card, render_properties, render_table, render_time};
use super::{Page, QueryParameters, ViewContext, layout};
use crate::audit::AuditReport;
use crate::render::audit::{ReportTable, build_tables, format_title, list_summary_fields, list_warnings};
use crate::runtime::escape::escape_control_characters;
use crate::store::ActiveHold;
use crate::triage::MAX_REASON_CHARS;

/// A longer cell wraps.
const MAX_UNWRAPPED_BYTES: usize = 40;

fn render_report_table(table: &ReportTable) -> Markup {
    let rows = html! {
        @for row in &table.rows {
            tr { @for cell in row {
                @let class = if cell.len() <= MAX_UNWRAPPED_BYTES { "nowrap" } else { "main" };
                td class=(class) { (escape_control_characters(cell)) }
            } }
        }
    };
    let headings = Vec::from_iter(table.columns.iter().map(format_label));
    render_card(&table.title, "", render_table("", &headings, rows, "None."))
}

/// Renders a self-contained page.
pub fn render_report(report: &AuditReport) -> String {
    let title = format_title(report);
    let tables = build_tables(report);
    let sections = Vec::from_iter(tables.chunk_by(|left, right| left.section == right.section));
    let fields = list_summary_fields(report).into_iter();
    let summary = render_properties(fields.map(|(label, value)| (label, html! { (value) })));
    let warnings = list_warnings(report);
    let content = html! {
        div.heading { h1 { (escape_control_characters(&title)) } }
        @if !warnings.is_empty() {
            div class={"banner " (if report.journal.is_intact { "warn" } else { "bad" })} {
                @for warning in &warnings { p { (escape_control_characters(warning)) } }
            }
        }
        div #audit-summary { (render_card("Summary", "", summary)) }
        @for section in &sections {
            div.stack id=(section[0].section) { @for table in *section { (render_report_table(table)) } }
        }
    };
    let section_ids = Vec::from_iter(sections.iter().map(|section| section[0].section));
    layout::render_report_page(&title, &section_ids, content).into_string()
}

/// Renders a collapsed form that submits `action`, which is `hold` or `release`.
fn render_hold_form(action: &str, label: &str, incident: &str) -> Markup {
    html! {
        details.collapsible data-action=(action) {
            summary { (label) }
            form.fields method="post" action="/api/v1/holds" {
                input type="hidden" name="action" value=(action);
                input type="hidden" name="incident" value=(incident);
                label { "Reason" input name="why" required maxlength=(MAX_REASON_CHARS) autocomplete="off"; }
                button.primary { (format_label(action)) }
            }
        }
    }
}

/// Renders the hold on `incident` with the form that releases it, or the form that places one.
pub fn render_hold_card(context: &ViewContext, incident: &str) -> Result<Markup> {
    let content = match context.store.find_hold(incident)? {
        None if !context.can_triage() => return Ok(html! {}),
        None => render_hold_form("hold", "Hold this incident", incident),
        Some(hold) => html! {
            (render_properties([
                ("Held by", html! { (escape_control_characters(&hold.user)) }),
                ("Since", render_time(hold.time)),
                ("Reason", html! { (escape_control_characters(&hold.reason)) }),
            ]))
            @if context.can_triage() { (render_hold_form("release", "Release the hold", &hold.incident)) }
        },
    };
    let explanation = if context.store.is_hub() {
        "A hold keeps its alerts at the hub. To keep its packets and history, hold it at each sensor too."
    } else {
        "A hold keeps its alerts, packets and history, whatever their age and the quota."
    };
    Ok(html! { div #hold .live { (render_card("Hold", "", html! { (content) p.footnote { (explanation) } })) } })
}

fn render_hold_table(context: &ViewContext, holds: &[ActiveHold]) -> Markup {
    let rows = html! {
        @for ActiveHold { hold, alert_count, .. } in holds {
            @let entry = hold.alert_ids.iter().find_map(|id| context.store.get_index_entry(id));
            @let incident = entry.as_ref().map_or(hold.incident.as_str(), |entry| &entry.incident);
            tr {
                td.nowrap { (context.render_link(&format!("/incidents/{incident}"), html! { code { (incident) } })) }
                td.main { (format_count(*alert_count, "alert")) blockquote { (escape_control_characters(&hold.reason)) } }
                td.nowrap { (escape_control_characters(&hold.user)) br; (render_time(hold.time)) }
                td { @if context.can_triage() { (render_hold_form("release", "Release", &hold.incident)) } }
            }
        }
    };
    let empty_message = "No incident is held. Place a hold on an incident's page.";
    render_table("responsive", &["Incident", "Alerts and reason", "Held by", ""], rows, empty_message)
}

fn render_report_form(context: &ViewContext) -> Markup {
    html! {
        form.fields action="/api/v1/audit/report" {
            label { "First day (UTC)" input type="date" name="from"; }
            label { "Last day (UTC)" input type="date" name="to"; }
            @if context.store.is_hub() {
                label { "Sensor" select name="sensor" {
                    option value="" { "All" }
                    @for record in context.store.list_sensors() { option { (record.name) } }
                } }
            }
            label { "Format" select name="format" { option value="html" { "HTML" } option value="json" { "JSON" } } }
            button.primary { "Download the report" }
        }
        p.footnote { "Without days, it covers all records. It also verifies the audit journal." }
    }
}

pub fn render_page(context: &ViewContext, _: &QueryParameters) -> Result<Page> {
    let anchor = context.store.get_audit_anchor();
    let max_age = context.status.as_ref().map(|status| match status.max_age_seconds {
        Some(seconds) => format_duration(Duration::from_secs(seconds)),
        None => "Not set".into(),
    });
    let properties = render_properties([
        ("Anchor", html! { @if let Some(anchor) = anchor { code { (anchor) } } @else { "It has no record yet" } }),
        ("Maximum age", html! { (max_age.unwrap_or_default()) }),
        ("Fault", html! { (escape_control_characters(&context.store.get_audit_fault().unwrap_or_default())) }),
    ]);
    let body = html! {
        div.heading { h1 { "Audit" } }
        div.columns {
            div #audit .live.stack {
                (render_card("Audit journal", "", properties))
                (render_card("Holds", "", render_hold_table(context, &context.store.list_holds()?)))
            }
            @if context.can_triage() { (render_card("Report", "", render_report_form(context))) }
        }
    };
    Ok(Page::new("Audit", "/audit", body).with_slow_refresh())
}
