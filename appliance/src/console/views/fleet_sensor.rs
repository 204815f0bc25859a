//! A hub's page of one sensor: its status, its outages and its latest alerts.

use anyhow::Result;
use detector::util::format::{format_count, format_duration};
use maud::{Markup, Render, html};

use super::components::{
    format_integer, format_label, render_card, render_empty_state, render_properties, render_table, render_time,
};
use super::fleet::{build_sensor_url, describe_state, get_state_class};
use super::{Page, QueryParameters, ViewContext, alerts, fleet_commands, overview};
use crate::runtime::escape::escape_control_characters;
use crate::runtime::read_wall_clock;
use crate::store::{AlertFilter, SensorRecord};
use crate::triage::TriageError;

const MAX_LISTED_ALERTS: usize = 10;

fn render_details(context: &ViewContext, record: &SensorRecord) -> Markup {
    let report = record.report.clone().unwrap_or_default();
    let has_report = record.report.is_some();
    let render_text = |text: &Option<String>| escape_control_characters(text.as_deref().unwrap_or_default()).render();
    let host_count: usize =
        context.store.list_inventories(Some(&record.name)).iter().map(|inventory| inventory.get_total_count()).sum();
    let properties = [
        ("Last heartbeat", record.last_heartbeat_time.map_or_default(render_time)),
        (
            "Version",
            if has_report && report.version.is_none() { "not reported".render() } else { render_text(&report.version) },
        ),
        ("Host name", render_text(&report.hostname)),
        ("Mode", escape_control_characters(&format_label(&report.mode)).render()),
        ("Profile hash", html! { @if report.profile_hash.is_some() { code { (render_text(&report.profile_hash)) } } }),
        ("Started", report.start_time.map_or_default(render_time)),
        ("Last packet", report.last_packet_time.map_or_default(render_time)),
        ("Messages", html! { @if has_report { (format_integer(report.message_count)) } }),
        ("Backlog", html! { @if has_report { (format_count(report.outbox_count, "alert")) } }),
        (
            "Inventory",
            html! {
                @if host_count > 0 { a href=(build_sensor_url("/inventory", &record.name)) { (format_count(host_count, "host")) } }
            },
        ),
    ];
    let interfaces = report.interfaces.iter().map(|interface| {
        (
            "Interface",
            html! { (escape_control_characters(&interface.name)) ": " (overview::render_interface(interface)) },
        )
    });
    render_properties(properties.into_iter().chain(interfaces))
}

fn render_outages(record: &SensorRecord) -> Markup {
    let rows = html! {
        @for outage in record.outages.iter().rev() {
            tr {
                td { (render_time(outage.start)) }
                td.nowrap {
                    (format_duration(outage.end.unwrap_or_else(read_wall_clock) - outage.start))
                    @if outage.end.is_none() { " " span.tag.ongoing { "Ongoing" } }
                }
                td.main.sentence { (escape_control_characters(&outage.cause)) }
            }
        }
    };
    render_table("responsive", &["Start", "Duration", "Cause"], rows, "The hub has seen no outage of this sensor.")
}

fn render_warnings(record: &SensorRecord) -> Markup {
    html! {
        @for instance in &record.duplicates {
            div.banner.warn {
                h2 { "Sensor on " (escape_control_characters(instance.hostname.as_deref().unwrap_or("an unknown host"))) }
                p { "Started " (render_time(instance.start_time)) }
            }
        }
        @for (component, cause) in record.report.iter().flat_map(|report| &report.faults) {
            div.banner.warn {
                h2 { (escape_control_characters(&format_label(component))) }
                p { (escape_control_characters(cause)) }
            }
        }
        @if let Some(reason) = &record.last_rejection {
            div.banner.warn {
                h2 { (format_count(record.rejected_count, "rejected message")) }
                p { "The latest, on " (escape_control_characters(reason)) }
            }
        }
    }
}

pub fn render_page(context: &ViewContext, query: &QueryParameters) -> Result<Page> {
    let name = query.get("sensor").unwrap_or_default();
    let record = context.store.get_sensor(name).ok_or_else(|| TriageError::NotFound(format!("sensor {name}")))?;
    let filter = AlertFilter { sensor: Some(name.into()), ..AlertFilter::default() };
    let latest = context.store.list_alerts(&filter, 0, MAX_LISTED_ALERTS)?;
    let alerts_link =
        html! { a href=(build_sensor_url("/alerts", name)) { "All " (format_integer(latest.total_count)) } };
    let feed = if latest.alerts.is_empty() {
        render_empty_state("There are no alerts.")
    } else {
        alerts::render_feed(context, &latest.alerts)
    };
    let body = html! {
        div #sensor-page .live.stack {
            div class={"banner " (get_state_class(record.state))} {
                h1 { (name) ": " (format_label(record.state).to_lowercase()) }
                p.sentence { (describe_state(&record)) }
            }
            (render_warnings(&record))
        }
        div.columns {
            div #sensor-activity .live.stack {
                (render_card("Latest alerts", alerts_link, feed))
                (fleet_commands::render_sensor_cards(context, name)?)
                (render_card("Capture outages", "", render_outages(&record)))
            }
            div.stack {
                // Not refreshed, because that would discard a file that is being chosen.
                (fleet_commands::render_sensor_forms(context, name)?)
                div #sensor-status .live { (render_card("Last status", "", render_details(context, &record))) }
            }
        }
    };
    Ok(Page::new(name, "/", body))
}
