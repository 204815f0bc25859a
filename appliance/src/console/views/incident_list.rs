//! The page that lists incidents.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use detector::alert::{Entity, Severity};
use detector::util::format::{format_count, format_duration};
use maud::{Markup, html};
use strum::{Display, EnumIter, IntoEnumIterator};

use super::alerts::render_verdict;
use super::chart::get_severity_colour;
use super::components::{format_label, render_pager, render_severity, render_table, render_time};
use super::entities::render_primary;
use super::incidents::Incident;
use super::list_controls::{
    render_filter_form, render_period_filter, render_results_or_error, render_severity_filter, render_sort_headings,
    render_state_filter,
};
use super::time_window::TimeWindow;
use super::{Page, QueryParameters, ROWS_PER_PAGE, ViewContext, fleet};
use crate::store::search::SearchScope;
use crate::store::{AlertIndexEntry, IncidentTotals, SortKey, TriageStatus, Verdict};
use crate::triage::{TriageStates, get_triage_state, list_triage_states};

/// The most alerts in the small timeline of a list row.
const MAX_MINI_TIMELINE_ALERTS: usize = 40;
/// The width of an alert without duration in that timeline.
const MIN_BAR_PERCENT: f64 = 3.0;
/// For more closed alerts than this, one scan of all decisions replaces a lookup for each alert.
const MAX_VERDICT_LOOKUPS: usize = 500;

#[derive(Clone, Copy, Default, PartialEq, Display, EnumIter)]
#[strum(serialize_all = "lowercase")]
enum IncidentSortKey {
    /// The start of its newest paging alert.
    #[default]
    Latest,
    Time,
    Severity,
    Count,
}

impl SortKey for IncidentSortKey {
    fn is_descending_by_default(self) -> bool {
        true
    }
}

const COLUMNS: [(&str, Option<IncidentSortKey>); 6] = [
    ("Severity", Some(IncidentSortKey::Severity)),
    ("First seen", Some(IncidentSortKey::Time)),
    ("Alerts", Some(IncidentSortKey::Count)),
    ("From", None),
    ("Latest activity", Some(IncidentSortKey::Latest)),
    ("State", None),
];

/// What a row shows of an incident. It is computed while the index is locked, so that no alert is copied.
struct IncidentRow {
    id: Arc<str>,
    totals: IncidentTotals,
    window: TimeWindow,
    title: String,
    sources: Vec<Entity>,
    mini_timeline: Markup,
    sensor_tags: Markup,
    open_count: usize,
    closed_ids: Vec<Arc<str>>,
    tags: BTreeSet<String>,
}

impl IncidentRow {
    fn from_incident(id: Arc<str>, totals: IncidentTotals, incident: &Incident) -> IncidentRow {
        let alerts = incident.alerts.iter();
        let closed_alerts = alerts.clone().filter(|alert| alert.triage_status == TriageStatus::Closed);
        IncidentRow {
            id,
            totals,
            window: incident.get_window(),
            title: incident.format_title(),
            sources: incident.collect_entities(AlertIndexEntry::sources),
            mini_timeline: render_mini_timeline(incident),
            sensor_tags: fleet::render_sensor_tags(alerts.clone().filter_map(|alert| alert.get_sensor())),
            open_count: alerts.clone().filter(|alert| alert.is_open()).count(),
            closed_ids: closed_alerts.map(|alert| alert.id.clone()).collect(),
            tags: alerts.flat_map(|alert| &alert.tags).cloned().collect(),
        }
    }
}

/// Returns true if `query` has a parameter that selects alerts.
fn has_filter(query: &QueryParameters) -> bool {
    query.iter_pairs().any(|(key, value)| !value.is_empty() && !matches!(key, "sort" | "order"))
}

/// Returns the number of incidents that have a paging alert and an alert that matches `query`, and the rows of its page.
fn read_rows(context: &ViewContext, query: &QueryParameters) -> Result<(usize, Vec<IncidentRow>)> {
    let filter = query.build_filter(context.store)?;
    let mut incidents = context.store.list_paging_incidents(has_filter(query).then_some(&filter));
    let total_count = incidents.len();
    let order = query.parse_sort_order::<IncidentSortKey>()?;
    let compare_incidents = |(left_id, left): &(Arc<str>, IncidentTotals),
                             (right_id, right): &(Arc<str>, IncidentTotals)| {
        let by_latest = left.latest_paging_time.cmp(&right.latest_paging_time);
        let ascending = match order.key {
            IncidentSortKey::Latest => by_latest,
            IncidentSortKey::Time => left.first_seen.cmp(&right.first_seen),
            IncidentSortKey::Severity => left.max_severity.cmp(&right.max_severity),
            IncidentSortKey::Count => left.alert_count.cmp(&right.alert_count),
        };
        order.apply_direction(ascending).then(by_latest.reverse()).then_with(|| left_id.cmp(right_id))
    };
    let skip_count = query.get_skip_count()?;
    let end_index = skip_count + ROWS_PER_PAGE;
    if end_index < total_count {
        incidents.select_nth_unstable_by(end_index, compare_incidents);
        incidents.truncate(end_index);
    }
    incidents.sort_unstable_by(compare_incidents);
    let rows = incidents.into_iter().skip(skip_count).filter_map(|(id, totals)| {
        context.store.read_incident(&id, |alerts| IncidentRow::from_incident(id.clone(), totals, &Incident { alerts }))
    });
    Ok((total_count, rows.collect()))
}

fn render_mini_timeline(incident: &Incident) -> Markup {
    let window = incident.get_window();
    let to_percent = |time| window.normalize_time(time) * (100.0 - MIN_BAR_PERCENT);
    html! {
        svg.mini-timeline aria-hidden="true" {
            @for alert in incident.alerts.iter().step_by(incident.alerts.len().div_ceil(MAX_MINI_TIMELINE_ALERTS)) {
                @let start = to_percent(alert.first_seen);
                @let width = to_percent(alert.last_seen) - start + MIN_BAR_PERCENT;
                @let height = 6 + 4 * alert.severity as u8;
                rect x=(format!("{start:.1}%")) width=(format!("{width:.1}%"))
                    y=(22 - height) height=(height) rx="2" fill=(get_severity_colour(alert.severity)) {}
            }
        }
    }
}

/// Returns at least the states of the closed alerts of `rows`.
fn read_closed_states(context: &ViewContext, rows: &[IncidentRow]) -> Result<TriageStates> {
    let closed_ids = rows.iter().flat_map(|row| &row.closed_ids);
    if closed_ids.clone().count() > MAX_VERDICT_LOOKUPS {
        return list_triage_states(context.store);
    }
    closed_ids.map(|id| Ok((id.to_string(), get_triage_state(context.store, id)?))).collect()
}

/// Renders the number of open alerts, and the distinct verdicts and tags of all alerts.
fn render_tags(row: &IncidentRow, states: &TriageStates) -> Markup {
    let verdicts = Vec::from_iter(row.closed_ids.iter().filter_map(|id| states.get(&**id)?.verdict));
    html! {
        span.tags {
            (row.sensor_tags)
            @if row.open_count > 0 { span.tag.new { (row.open_count) " open" } } @else { span.tag { "Resolved" } }
            @for verdict in Verdict::iter().filter(|verdict| verdicts.contains(verdict)) { (render_verdict(verdict)) }
            @for tag in &row.tags { span.tag { (format_label(tag)) } }
        }
    }
}

fn render_results(context: &ViewContext, query: &QueryParameters) -> Result<Markup> {
    let (total_count, incidents) = read_rows(context, query)?;
    let states = read_closed_states(context, &incidents)?;
    let rows = html! {
        @for incident in &incidents {
            @let TimeWindow { start, end } = incident.window;
            tr {
                td.nowrap { (render_severity(incident.totals.max_severity)) }
                td.nowrap { (render_time(start)) }
                td.main {
                    a href={"/incidents/" (incident.id)} { strong { (incident.title) } }
                    p {
                        (format_count(incident.totals.alert_count, "alert"))
                        @if end > start { " over " (format_duration(end - start)) }
                    }
                }
                td { (render_primary(context, &incident.sources)) }
                td { (incident.mini_timeline) }
                td { (render_tags(incident, &states)) }
            }
        }
    };
    let empty_message = if has_filter(query) { "No incident matches." } else { "There are no paging alerts." };
    Ok(html! {
        section #incidents .card.live {
            header { h2 { (format_count(total_count, "incident")) } }
            (render_table("responsive", &render_sort_headings(Some(query), &COLUMNS)?, rows, empty_message))
            (render_pager(query, total_count, false)?)
        }
    })
}

pub fn render_page(context: &ViewContext, query: &QueryParameters) -> Result<Page> {
    let fields = html! { (render_severity_filter(query, Severity::High)) (fleet::render_sensor_filter(context, query)) (render_period_filter(query)) };
    let body = html! {
        div.heading {
            h1 { "Incidents" }
            p.secondary {
                "Alerts that share a host"
                @if context.store.is_hub() { ", or a source or a behaviour at several sites," }
                " and are close in time."
            }
            (render_state_filter(query))
        }
        (render_filter_form(query, SearchScope::Alerts, "Search the alerts of each incident", fields, &["state"]))
        (render_results_or_error(render_results(context, query))?)
    };
    Ok(Page::new("Incidents", "/incidents", body).with_slow_refresh())
}
