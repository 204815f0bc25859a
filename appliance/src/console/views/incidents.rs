//! Incidents, which are groups of related alerts, and the page of one.

use std::collections::BTreeSet;

use anyhow::Result;
use detector::alert::{Entity, Severity};
use detector::util::format::format_duration;
use maud::{Markup, html};

use super::chart::Chart;
use super::components::{
    format_label, render_card, render_pager, render_properties, render_severity, render_time, render_truncation_notice,
};
use super::entities::render_entities;
use super::time_window::TimeWindow;
use super::triage::{self, DisplayedAlert};
use super::{Page, QueryParameters, ROWS_PER_PAGE, ViewContext, alerts};
use crate::runtime::escape::escape_control_characters;
use crate::store::{AlertFilter, AlertIndexEntry, StoredAlert, TriageStatus};
use crate::triage::{MAX_ALERTS_PER_ACTION, TriageError};

const MAX_TITLE_KINDS: usize = 4;
/// The most sources, and the most targets, on an incident's page.
const MAX_LISTED_ENTITIES: usize = 256;

pub(super) struct Incident<'a> {
    /// Oldest first. There is at least one.
    pub(super) alerts: Vec<&'a AlertIndexEntry>,
}

impl<'a> Incident<'a> {
    pub(super) fn get_window(&self) -> TimeWindow {
        let end = self.alerts.iter().map(|alert| alert.last_seen).max().unwrap_or_default();
        TimeWindow { start: self.alerts[0].first_seen, end }
    }

    pub(super) fn get_max_severity(&self) -> Severity {
        self.alerts.iter().map(|alert| alert.severity).max().unwrap_or(Severity::Info)
    }

    /// Returns its first few distinct alert kinds, in order of occurrence.
    pub(super) fn format_title(&self) -> String {
        let mut seen_kinds = BTreeSet::new();
        let kinds = self.alerts.iter().map(|alert| alert.kind).filter(|kind| seen_kinds.insert(*kind)).enumerate();
        let labels = kinds.map(|(index, kind)| if index < MAX_TITLE_KINDS { format_label(kind) } else { "…".into() });
        Vec::from_iter(labels.take(MAX_TITLE_KINDS + 1)).join(" → ")
    }

    /// Returns the distinct entities that `select` yields for its alerts, sorted.
    pub(super) fn collect_entities<I: Iterator<Item = &'a Entity>>(
        &self,
        select: fn(&'a AlertIndexEntry) -> I,
    ) -> Vec<Entity> {
        let distinct_entities = foldhash::HashSet::from_iter(self.alerts.iter().copied().flat_map(select));
        let mut entities = Vec::from_iter(distinct_entities.into_iter().cloned());
        entities.sort_unstable();
        entities
    }
}

fn render_entity_list(context: &ViewContext, entities: &[Entity], noun: &str) -> Markup {
    html! {
        (render_entities(context, &entities[..entities.len().min(MAX_LISTED_ENTITIES)]))
        (render_truncation_notice(entities.len(), MAX_LISTED_ENTITIES, noun))
    }
}

pub fn render_page(context: &ViewContext, query: &QueryParameters) -> Result<Page> {
    let filter = AlertFilter { incident: Some(query.path_id.clone()), ..AlertFilter::default() };
    let entries = context.store.read_incident(&query.path_id, |alerts| Vec::from_iter(alerts.into_iter().cloned()));
    let entries = entries.ok_or_else(|| TriageError::NotFound(format!("incident {}", query.path_id)))?;
    let incident = Incident { alerts: entries.iter().collect() };
    let TimeWindow { start, end } = incident.get_window();
    let mut chart = Chart::new(context.store, TimeWindow::with_margins(start, end))?;
    chart.add_alerts(filter);
    let sources = incident.collect_entities(AlertIndexEntry::sources);
    let targets = incident.collect_entities(AlertIndexEntry::targets);
    chart.add_writes(|write| sources.binary_search(&Entity::Host(write.source)).is_ok())?;
    chart.add_traffic()?;
    let page_entries = incident.alerts.iter().skip(query.get_skip_count()?).take(ROWS_PER_PAGE);
    let page_alerts = alerts::read_alerts(context, page_entries.map(|alert| &alert.id))?;
    // These revisions were read before `page_alerts`, so none is later than what the page shows.
    let select_alerts = |is_included: fn(TriageStatus) -> bool| {
        let included =
            incident.alerts.iter().filter(|alert| is_included(alert.triage_status)).take(MAX_ALERTS_PER_ACTION);
        Vec::from_iter(included.map(|alert| DisplayedAlert { id: &alert.id, revision: alert.revision }))
    };
    let new_alerts = select_alerts(|status| status == TriageStatus::New);
    let unclosed_alerts = select_alerts(|status| status != TriageStatus::Closed);
    let forms = (context.can_triage() && !unclosed_alerts.is_empty()).then(|| {
        html! {
            (triage::render_status_forms(&new_alerts, &unclosed_alerts))
            @if context.store.is_hub() { p.footnote { "A decision is sent to each sensor that obeys this hub." } }
            @if unclosed_alerts.len() == MAX_ALERTS_PER_ACTION {
                (render_truncation_notice(incident.alerts.len(), MAX_ALERTS_PER_ACTION, "alerts in these forms"))
            }
        }
    });
    let timeline = html! {
        ol.timeline {
            @for StoredAlert { alert, .. } in &page_alerts {
                li {
                    div.timeline-time {
                        (render_time(alert.first_seen))
                        @if alert.first_seen > start {
                            span.secondary { "+" (format_duration(alert.first_seen - start)) }
                        }
                    }
                    div.timeline-event {
                        div.inline-row {
                            (render_severity(alert.severity))
                            (alerts::render_title(context, alert))
                            (alerts::render_tags(context, alert))
                        }
                        p { (escape_control_characters(&alert.summary)) }
                        div.subjects { (alerts::render_subjects(context, alert)) }
                    }
                }
            }
        }
        (render_pager(query, incident.alerts.len(), false)?)
    };
    let body = html! {
        div.heading { h1 { (incident.format_title()) } (render_severity(incident.get_max_severity())) }
        div.columns {
            div #timeline .live.stack {
                (render_card("Over time", "", chart.render_svg()))
                (render_card("Timeline", "", timeline))
            }
            div.stack {
                (triage::render_decision_region(forms))
                (super::audit::render_hold_card(context, &query.path_id)?)
                (render_card("Details", "", render_properties([
                    ("First seen", render_time(start)),
                    ("Last seen", render_time(end)),
                    ("Sensors", super::fleet::render_sensor_links(entries.iter().filter_map(AlertIndexEntry::get_sensor))),
                    ("From", render_entity_list(context, &sources, "sources")),
                    ("To", render_entity_list(context, &targets, "targets")),
                    ("Id", html! { code { (query.path_id) } }),
                ])))
            }
        }
    };
    Ok(Page::new("Incident", "/incidents", body).with_slow_refresh())
}
