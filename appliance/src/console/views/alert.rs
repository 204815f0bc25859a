//! The page of one alert: its description, its observed and expected values, and its evidence.

use std::collections::BTreeSet;

use anyhow::Result;
use detector::alert::{Alert, AlertKind, Entity, Evidence, Metric};
use detector::asset::device::Device;
use detector::records::Signal;
use detector::util::format::{format_count, format_duration, format_number};
use maud::{Markup, Render, html};
use parsers::Duration;

use super::chart::{Chart, ExpectedValue, get_severity_colour};
use super::components::{format_integer, format_label, render_card, render_properties, render_severity, render_time};
use super::entities::{render_entities, render_points};
use super::time_window::TimeWindow;
use super::{Page, QueryParameters, ViewContext, alerts, device, fleet_commands, triage};
use crate::render::plot::PlotMark;
use crate::runtime::escape::escape_control_characters;
use crate::runtime::read_wall_clock;
use crate::store::{AlertFilter, EntityFilter, ScoreSeries};
use crate::triage::find_alert;

const MAX_SIGNAL_PANELS: usize = 3;
const MAX_SCORE_PANELS: usize = 2;

/// The most written points whose signals are looked up for the chart.
const MAX_WRITTEN_POINTS: usize = 100;

pub fn render_page(context: &ViewContext, query: &QueryParameters) -> Result<Page> {
    let alert = find_alert(context.store, &query.path_id)?;
    let has_capture = context.store.find_evidence_file(&alert.id).is_some();
    let capture_link = html! {
        (fleet_commands::render_capture_form(context, &alert, has_capture)?)
        @if has_capture {
            a.button href={"/api/v1/alerts/" (alert.id) "/capture"} { "Download the packets" }
        }
    };
    let body = html! {
        div #title .live {
            div.heading {
                h1 { (format_label(alert.kind)) }
                (render_severity(alert.severity))
                (alerts::render_tags(context, &alert))
                div.aside.inline-row { (capture_link) }
            }
            p.lead { (escape_control_characters(&alert.summary)) }
        }
        div.columns {
            div #evidence .live.stack {
                (render_guidance(&alert))
                @if let Some(chart) = render_chart(context, &alert, &context.store.list_score_series()?)? {
                    (render_card("Around the alert", "", chart))
                }
                (render_card("Evidence", "", render_evidence(&alert)))
            }
            div.stack {
                (triage::render_decision_forms(context, &alert)?)
                div #details .live.stack {
                    (fleet_commands::render_alert_commands(context, &alert)?)
                    (triage::render_alert_decisions(context, &alert)?)
                    (render_card("Details", "", render_details(context, &alert)?))
                }
            }
        }
    };
    Ok(Page::new(format_label(alert.kind), "/alerts", body).with_slow_refresh())
}

/// Renders the description and the recommended action of the alert's behaviour.
pub fn render_guidance(alert: &Alert) -> Markup {
    let metadata = alert.behaviour.metadata();
    html! {
        div.guidance {
            div { h3 { "What it means" } p { (metadata.description) } }
            div { h3 { "What to check" } p { (metadata.recommended_action) } }
        }
    }
}

pub fn render_details(context: &ViewContext, alert: &Alert) -> Result<Markup> {
    let filter = AlertFilter { incident: Some(alert.incident.clone()), ..AlertFilter::default() };
    let related_count = context.store.list_alerts(&filter, 0, 0)?.total_count;
    let duration = alert.last_seen - alert.first_seen;
    let last_seen = html! {
        @if duration > Duration::ZERO { (render_time(alert.last_seen)) ", " (format_duration(duration)) " later" }
    };
    let incident_link = html! {
        @if related_count > 1 {
            @let url = format!("/incidents/{}", alert.incident);
            (context.render_link(&url, format_count(related_count, "related alert")))
        }
    };
    Ok(render_properties([
        ("From", render_entities(context, &alert.sources)),
        ("To", render_entities(context, &alert.targets)),
        ("Points", render_points(context, alert)),
        ("First seen", render_time(alert.first_seen)),
        ("Last seen", last_seen),
        ("Occurrences", format_integer(alert.count).render()),
        ("Incident", incident_link),
        ("Classified as", escape_control_characters(alert.class.as_deref().unwrap_or_default()).render()),
        ("ATT&CK", alert.techniques.join(", ").render()),
        ("Id", html! { code { (alert.id) } }),
        ("Revision", alert.revision.render()),
    ]))
}

fn iter_metrics(alert: &Alert) -> impl Iterator<Item = &Metric> {
    alert.evidence.iter().flat_map(|evidence| &evidence.metrics)
}

/// Returns the names of the signals that may be relevant to `alert`, most relevant first. Not all need exist.
fn list_candidate_names(
    context: &ViewContext,
    alert: &Alert,
    is_involved_device: impl Fn(Device) -> bool,
) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for target in &alert.targets {
        if let Entity::Named(name) = target {
            names.push(name.to_string());
        }
    }
    names.extend(iter_metrics(alert).map(|metric| metric.name.clone()));
    // For a write, add the written points, and measurements of their device that may show its effect.
    if alert.kind == AlertKind::UnauthorizedWrite {
        let span = TimeWindow { start: alert.first_seen, end: alert.last_seen };
        let mut written_points = BTreeSet::new();
        context.store.for_each_write(span.to_range(), |write| {
            let is_from_source = alert.sources.iter().any(|source| source.ip() == Some(write.source));
            if is_from_source && is_involved_device(write.point.device) && written_points.len() < MAX_WRITTEN_POINTS {
                written_points.extend(write.point.to_point_key());
            }
            Ok(())
        })?;
        let signals = context.store.list_signals()?;
        let is_written = |signal: &&Signal| signal.point.is_some_and(|point| written_points.contains(&point));
        names.extend(signals.iter().filter(is_written).map(|signal| signal.name.clone()));
        let measurements = signals.iter().filter(|signal| {
            !signal.units.is_empty() && signal.point.is_some_and(|point| is_involved_device(point.device))
        });
        names.extend(device::select_default_signals(measurements).iter().map(|signal| signal.name.clone()));
    }
    Ok(names)
}

/// Renders the signals and scores that `alert` concerns, or the site's traffic if there are none. `score_series` lists
/// all series in the store. Returns `None` if no data was recorded.
pub fn render_chart(context: &ViewContext, alert: &Alert, score_series: &[ScoreSeries]) -> Result<Option<Markup>> {
    let span = TimeWindow { start: alert.first_seen, end: alert.last_seen };
    let padded = TimeWindow::with_margins(span.start, span.end);
    let window = TimeWindow { end: padded.end.min(read_wall_clock().max(span.end)), ..padded };
    let mut chart = Chart::new(context.store, window)?.with_points(&context.profile.points);
    let colour = get_severity_colour(alert.severity);
    let mark = PlotMark { start: span.start, end: span.end, colour, tooltip: alert.summary.clone() };
    chart.add_shading("This alert", vec![mark]);

    let filters = Vec::from_iter(alert.entities().cloned().map(EntityFilter::from));
    let is_involved_device = |device| filters.iter().any(|filter| filter.matches_device(device));
    let mut signals: Vec<Signal> = Vec::new();
    for name in list_candidate_names(context, alert, is_involved_device)? {
        if let Some(signal) = context.store.get_signal(&name)?
            && !signals.contains(&signal)
            && signals.len() < MAX_SIGNAL_PANELS
        {
            let expected =
                iter_metrics(alert).find(|metric| metric.name == signal.name).and_then(|metric| metric.expected);
            chart.add_signal(&signal, expected.map(|value| ExpectedValue { span, value }))?;
            signals.push(signal);
        }
    }
    chart.add_writes(|write| {
        let is_plotted = |point| signals.iter().any(|signal| signal.point == Some(point));
        is_involved_device(write.point.device) || write.point.to_point_key().is_some_and(is_plotted)
    })?;
    let is_alerting_detector =
        |series: &&ScoreSeries| alert.evidence.iter().any(|evidence| *evidence.detector == *series.detector);
    let is_involved_subject = |series: &&ScoreSeries| alert.entities().any(|entity| series.covers(entity));
    for series in score_series.iter().filter(is_alerting_detector).filter(is_involved_subject).take(MAX_SCORE_PANELS) {
        chart.add_scores(series)?;
    }
    if !chart.has_panels() {
        chart.add_traffic()?;
    }
    Ok(chart.has_panels().then(|| chart.render_svg()))
}

pub fn render_evidence(alert: &Alert) -> Markup {
    html! {
        @for finding in &alert.evidence { (render_finding(finding, &alert.summary)) }
        @if alert.evidence.is_empty() { p.empty-state { "This alert has no evidence." } }
    }
}

/// Renders one evidence entry. Its text is omitted if it equals the alert's `summary`.
fn render_finding(finding: &Evidence, summary: &str) -> Markup {
    let frames = Vec::from_iter(finding.frames.iter().map(u64::to_string));
    html! {
        div.finding {
            div.inline-row {
                (render_severity(finding.severity))
                strong { (format_label(finding.behaviour)) }
                span.secondary {
                    "by " (finding.detector) ", " (format_count(finding.count, "time"))
                    ", from " (render_time(finding.first_seen))
                }
            }
            @if finding.text != summary { p { (escape_control_characters(&finding.text)) } }
            @if !finding.metrics.is_empty() {
                div.metrics { @for metric in &finding.metrics { (render_metric(metric)) } }
            }
            @if !finding.messages.is_empty() {
                pre.messages { @for message in &finding.messages { span { (escape_control_characters(message)) } } }
            }
            @if !frames.is_empty() {
                p.secondary { @if frames.len() == 1 { "Frame " } @else { "Frames " } (frames.join(", ")) }
            }
        }
    }
}

/// Renders the observed value, the expected value and the threshold as bars from zero, on one scale.
fn render_metric(metric: &Metric) -> Markup {
    let bars = [("observed", Some(metric.observed)), ("expected", metric.expected), ("threshold", metric.threshold)];
    let bars = Vec::from_iter(bars.into_iter().filter_map(|(name, value)| Some((name, value?))));
    // The values are halved, so that the difference of the largest finite numbers is finite.
    let min = bars.iter().fold(0.0, |min: f64, (_, value)| min.min(value / 2.0));
    let max = bars.iter().fold(0.0, |max: f64, (_, value)| max.max(value / 2.0));
    let to_percent = |value: f64| (value / 2.0 - min) / (max - min).max(f64::MIN_POSITIVE) * 99.0;
    html! {
        figure.metric {
            figcaption { (escape_control_characters(&metric.name)) }
            @for (name, value) in bars {
                span { (format_label(name)) }
                svg class=(name) aria-hidden="true" {
                    rect x={(format!("{:.1}%", to_percent(value.min(0.0))))} height="100%" rx="2"
                        width={(format!("{:.1}%", (to_percent(value) - to_percent(0.0)).abs().max(1.0)))} {}
                }
                b { (format_number(value)) }
            }
        }
    }
}
