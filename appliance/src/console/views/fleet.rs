//! A hub's start page, with every sensor's state, and the components that name sensors on other pages.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use detector::alert::Severity;
use detector::util::format::format_count;
use foldhash::HashMap;
use maud::{Markup, html};
use strum::IntoEnumIterator;

use super::components::{
    format_integer, format_label, render_card, render_pager, render_severity, render_table, render_tile, render_time,
};
use super::list_controls::render_option;
use super::{Page, QueryParameters, ROWS_PER_PAGE, ViewContext, build_url, overview};
use crate::runtime::SensorStatus;
use crate::runtime::escape::escape_control_characters;
use crate::store::{AlertFilter, AlertState, SensorRecord, SensorState, Store};

/// More sensors are shown as their number.
const MAX_SENSOR_TAGS: usize = 3;
const MAX_SENSOR_LINKS: usize = 50;

/// The actionable alerts of one sensor.
#[derive(Clone, Copy, Default)]
struct ActionableTotals {
    max_severity: Option<Severity>,
    alert_count: usize,
}

pub fn build_sensor_url(path: &str, sensor: &str) -> String {
    build_url(path, [("sensor", sensor)])
}

/// Renders a link to each distinct one of `sensors`.
pub fn render_sensor_tags<'a>(sensors: impl IntoIterator<Item = &'a str>) -> Markup {
    let sensors = BTreeSet::from_iter(sensors);
    html! {
        @if sensors.len() > MAX_SENSOR_TAGS {
            span.tag.site { (format_count(sensors.len(), "sensor")) }
        } @else {
            @for sensor in sensors { a.tag.site href=(build_sensor_url("/sensor", sensor)) title="Sensor" { (sensor) } }
        }
    }
}

/// Like [`render_sensor_tags`], for a list of properties.
pub fn render_sensor_links<'a>(sensors: impl IntoIterator<Item = &'a str>) -> Markup {
    let sensors = BTreeSet::from_iter(sensors);
    html! {
        @for (index, sensor) in sensors.iter().take(MAX_SENSOR_LINKS).enumerate() {
            @if index > 0 { ", " }
            a href=(build_sensor_url("/sensor", sensor)) { (sensor) }
        }
        @if sensors.len() > MAX_SENSOR_LINKS { " and " (sensors.len() - MAX_SENSOR_LINKS) " more" }
    }
}

/// Renders the choice of the parameter `sensor`, or nothing unless the store is a hub's.
pub fn render_sensor_filter(context: &ViewContext, query: &QueryParameters) -> Markup {
    let records = context.store.list_sensors();
    let names = BTreeSet::from_iter(records.iter().map(|record| record.name.as_str()).chain(query.get("sensor")));
    html! {
        @if context.store.is_hub() {
            select name="sensor" aria-label="Sensor" {
                option value="" { "Any sensor" }
                @for name in names { (render_option(query, "sensor", name, &escape_control_characters(name))) }
            }
        }
    }
}

/// Returns the CSS class and the text of the hub's own state.
pub fn describe_hub_state(status: &SensorStatus) -> (&'static str, String) {
    match status.broker_connected {
        Some(false) => ("bad", "Hub: no broker".into()),
        _ if !status.faults.is_empty() => ("warn", "Hub: fault".into()),
        _ => ("good", "Hub: receiving".into()),
    }
}

pub fn get_state_class(state: SensorState) -> &'static str {
    match state {
        SensorState::Offline | SensorState::Silent | SensorState::DuplicateName | SensorState::CaptureOutage => "bad",
        SensorState::Fault => "warn",
        SensorState::NoStatus => "idle",
        SensorState::Online => "good",
    }
}

/// Returns what an operator should know about the sensor's state, which may be nothing.
pub fn describe_state(record: &SensorRecord) -> String {
    let report = record.report.as_ref();
    let text = match record.state {
        SensorState::Offline => "Stopped or disconnected.".into(),
        SensorState::Silent => "Its heartbeat is overdue.".into(),
        SensorState::DuplicateName => "Two sensors use this name, and disconnect each other.".into(),
        SensorState::CaptureOutage => report.and_then(|report| report.outage_cause.clone()).unwrap_or_default(),
        SensorState::Fault => report.and_then(|report| report.faults.values().next().cloned()).unwrap_or_default(),
        SensorState::NoStatus => "Only alerts, as from a replay.".into(),
        SensorState::Online => report.map_or_default(|report| match report.mode.as_str() {
            "detecting" => String::new(),
            "learning" => format!("Learning, {:.0}% done.", report.learning_progress * 100.0),
            mode => format_label(mode),
        }),
    };
    escape_control_characters(&text).into()
}

/// Returns the sensors that have the parameter `state`, and whose name, version or profile hash contains `search`.
pub fn select_sensors(store: &Store, query: &QueryParameters) -> Result<Vec<Arc<SensorRecord>>> {
    let state = query.parse_value::<SensorState>("state")?;
    let search = query.get("search").unwrap_or_default().trim().to_lowercase();
    let mut records = store.list_sensors();
    records.retain(|record| {
        let reported = record.report.iter().flat_map(|report| [&report.version, &report.profile_hash]).flatten();
        state.is_none_or(|state| record.state == state)
            && reported.chain([&record.name]).any(|text| text.to_lowercase().contains(&search))
    });
    Ok(records)
}

fn count_actionable_alerts(store: &Store) -> HashMap<String, ActionableTotals> {
    let mut totals_by_sensor = HashMap::<String, ActionableTotals>::default();
    store.for_each_index_entry(
        &AlertFilter { state: Some(AlertState::Actionable), ..AlertFilter::default() },
        |entry| {
            let totals = totals_by_sensor.entry(entry.get_sensor().unwrap_or_default().into()).or_default();
            totals.max_severity = totals.max_severity.max(Some(entry.severity));
            totals.alert_count += 1;
        },
    );
    totals_by_sensor
}

fn render_banner(context: &ViewContext, records: &[Arc<SensorRecord>]) -> Markup {
    let Some(status) = &context.status else {
        return html! { div.banner.idle { h1 { "Stored history" } p { "No hub is running on this store, so the states are old." } } };
    };
    let failing_count = records.iter().filter(|record| get_state_class(record.state) == "bad").count();
    let monitored_count = records.iter().filter(|record| record.state != SensorState::NoStatus).count();
    html! {
        @if status.broker_connected == Some(false) {
            div.banner.bad role="alert" { h1 { "No connection to the broker" } p { "The sensors' states are old." } }
        } @else if failing_count > 0 {
            div.banner.bad role="alert" {
                h1 { "Not monitoring: " (format_integer(failing_count)) " of " (format_count(monitored_count, "sensor")) }
            }
        } @else if monitored_count == 0 {
            div.banner.idle { h1 { "No sensor has reported yet" } p { "Start each with " code { "--mqtt" } " and this hub's broker." } }
        } @else {
            div.banner.good { h1 { "Every sensor is capturing" } }
        }
        @for (component, cause) in &status.faults {
            div.banner.warn { h2 { (format_label(component)) } p { (escape_control_characters(cause)) } }
        }
    }
}

fn render_sensor_row(record: &SensorRecord, totals: ActionableTotals) -> Markup {
    let report = record.report.as_ref();
    let description = describe_state(record);
    html! {
        tr {
            td.nowrap { span class={"state " (get_state_class(record.state))} { (format_label(record.state)) } }
            td.main {
                a href=(build_sensor_url("/sensor", &record.name)) { strong { (record.name) } }
                @if !description.is_empty() { p.sentence { (description) } }
                @if record.rejected_count > 0 { p.error { (format_count(record.rejected_count, "rejected message")) } }
            }
            td.nowrap {
                @if let Some(severity) = totals.max_severity {
                    (render_severity(severity)) " "
                    a href=(build_url("/alerts", [("state", "actionable"), ("sensor", &record.name)])) {
                        (format_integer(totals.alert_count)) " open"
                    }
                }
            }
            td.nowrap.secondary {
                @if let Some(version) = report.and_then(|report| report.version.as_ref()) {
                    span.narrow-label { "Version " } (escape_control_characters(version))
                }
            }
            td.nowrap.secondary {
                @if let Some(hash) = report.and_then(|report| report.profile_hash.as_ref()) {
                    span.narrow-label { "Profile " } code { (escape_control_characters(hash)) }
                }
            }
            td.number {
                @if let Some(report) = report { span.narrow-label { "Backlog " } (format_integer(report.outbox_count)) }
            }
            td.nowrap { @if let Some(time) = record.last_heartbeat_time { span.narrow-label.secondary { "Heartbeat " } (render_time(time)) } }
        }
    }
}

fn render_sensor_table(context: &ViewContext, query: &QueryParameters) -> Result<Markup> {
    let totals_by_sensor = count_actionable_alerts(context.store);
    let get_totals = |record: &SensorRecord| totals_by_sensor.get(&record.name).copied().unwrap_or_default();
    let mut records = select_sensors(context.store, query)?;
    records.sort_by_key(|record| {
        let urgency = if record.state == SensorState::NoStatus { SensorState::Online } else { record.state };
        (urgency, record.state == SensorState::NoStatus, Reverse(get_totals(record).max_severity))
    });
    let rows = html! {
        @for record in records.iter().skip(query.get_skip_count()?).take(ROWS_PER_PAGE) {
            (render_sensor_row(record, get_totals(record)))
        }
    };
    let headings = ["State", "Sensor", "Alerts", "Version", "Profile", "Backlog", "Last heartbeat"];
    let table = html! {
        (render_table("responsive", &headings, rows, "No sensor matches."))
        (render_pager(query, records.len(), false)?)
    };
    Ok(render_card(&format_count(records.len(), "sensor"), "", table))
}

pub fn render_page(context: &ViewContext, query: &QueryParameters) -> Result<Page> {
    let records = context.store.list_sensors();
    let capturing_count =
        records.iter().filter(|record| matches!(record.state, SensorState::Online | SensorState::Fault)).count();
    let inventories = context.store.list_inventories(None);
    let host_count: usize = inventories.iter().map(|inventory| inventory.iter_hosts().count()).sum();
    let open_alerts = overview::list_actionable_alerts(context);
    let body = html! {
        div #summary .live.stack {
            (render_banner(context, &records))
            div.tiles {
                @for severity in Severity::iter().rev().filter(|severity| severity.is_paging()) {
                    (overview::render_severity_tile(&open_alerts, severity))
                }
                a.tile href="/" {
                    (render_tile("Sensors", format_integer(capturing_count), format!("of {} capturing", format_integer(records.len()))))
                }
                a.tile href="/inventory" { (render_tile("Hosts", format_integer(host_count), "at all sites")) }
            }
        }
        div.columns {
            div.stack {
                form.filters role="search" {
                    input type="search" name="search" value=[query.get("search").map(escape_control_characters)]
                        placeholder="Name, version or profile hash" aria-label="Search" autocapitalize="none";
                    select name="state" aria-label="State" {
                        option value="" { "Any state" }
                        @for state in SensorState::iter() { (render_option(query, "state", &state.to_string(), &format_label(state))) }
                    }
                    button { "Search" }
                }
                div #sensors .live { (render_sensor_table(context, query)?) }
            }
            div #attention .live { (overview::render_attention_card(context, &open_alerts)?) }
        }
    };
    Ok(Page::new("Fleet", "/", body))
}
