//! Builds a chart over time from the store's history.

use std::collections::BTreeMap;

use anyhow::Result;
use detector::alert::Severity;
use detector::asset::point_list::PointList;
use detector::records::{CaptureOutage, Signal, WriteRecord};
use maud::{Markup, html};
use parsers::{Duration, Protocol, Timestamp};
use strum::IntoEnumIterator;

use super::components::{format_label, render_empty_state};
use super::downsampling::{Interpolation, MarkDownsampler, SeriesDownsampler, list_break_times};
use super::signal_panel::{BY_EXCEPTION_MARGIN, SignalSamples};
use super::time_window::TimeWindow;
use crate::render::plot::{
    AMBER, BLUE, GREEN, GREY, LegendEntry, Plot, PlotLane, PlotMark, PlotPanel, PlotSeries, RED,
};
use crate::runtime::escape::escape_control_characters;
use crate::store::{AlertFilter, AlertIndexEntry, ScoreSeries, Store};

const VIOLET: &str = "#8a63d2";

/// The line of an expected value is at least the chart's width divided by this.
const EXPECTED_LINE_WIDTH_DIVISOR: i64 = 50;

/// The value that a model expected for a signal during `span`.
pub struct ExpectedValue {
    pub span: TimeWindow,
    pub value: f64,
}

/// The site-wide maximum scores of one detector.
struct MaxScoreSeries<'a> {
    downsampler: SeriesDownsampler<'a>,
    /// The store may return a minute more than once, so the maximum of the current one is tracked.
    current_minute: Timestamp,
    current_max_ratio: f32,
}

pub fn get_severity_colour(severity: Severity) -> &'static str {
    match severity {
        Severity::Critical | Severity::High => RED,
        Severity::Medium => AMBER,
        Severity::Low => BLUE,
        Severity::Info => GREY,
    }
}

fn format_detector_name(detector: &str) -> String {
    match detector {
        "mensa-traffic" => "MENSA on traffic".into(),
        "mensa-process" => "MENSA on measurements".into(),
        other => format_label(other).replace("Tls", "TLS"),
    }
}

fn format_alert_tooltip(alert: &AlertIndexEntry) -> String {
    let source = alert.sources().next().map_or_default(ToString::to_string);
    let target = alert.targets().next().map_or_default(ToString::to_string);
    let other_targets = match alert.targets().count() {
        0 | 1 => String::new(),
        target_count => format!(" and {} more", target_count - 1),
    };
    format!("{}: {source} to {target}{other_targets}", format_label(alert.kind))
}

/// Returns `None` if no series has a point. A panel with a `threshold` has a logarithmic axis.
fn build_panel(title: String, series: Vec<PlotSeries>, threshold: Option<f64>) -> Option<PlotPanel> {
    let has_points = series.iter().any(|series| !series.points.is_empty());
    has_points.then_some(PlotPanel {
        title,
        series,
        threshold,
        is_logarithmic: threshold.is_some(),
        ..PlotPanel::default()
    })
}

/// Returns a panel of `ratios`, which are scores divided by their thresholds.
fn build_score_panel(title: String, ratios: &SeriesDownsampler) -> Option<PlotPanel> {
    let panel = build_panel(title, vec![ratios.to_series(VIOLET, Interpolation::Maxima)], Some(1.0))?;
    Some(PlotPanel { note: ratios.describe_resolution("the highest score").unwrap_or_default(), ..panel })
}

/// A chart under construction. A lane or a panel that has no data in the window is omitted.
pub struct Chart<'a> {
    store: &'a Store,
    window: TimeWindow,
    plot: Plot,
    outages: Vec<CaptureOutage>,
    break_times: Vec<Timestamp>,
    /// It supplies the names of states.
    points: Option<&'a PointList>,
    /// The names of the signals that were added and have no value in the window.
    empty_signals: Vec<String>,
}

impl<'a> Chart<'a> {
    /// Creates a chart with the capture outages shaded, so that missing data is not mistaken for an idle network.
    pub fn new(store: &'a Store, window: TimeWindow) -> Result<Chart<'a>> {
        let plot = Plot {
            title: String::new(),
            subtitle: String::new(),
            start: window.start,
            end: window.end,
            legend: Vec::new(),
            spans: Vec::new(),
            lanes: Vec::new(),
            panels: Vec::new(),
        };
        let mut outage_marks = MarkDownsampler::new(window);
        let outages = store.list_outages(window.extend_by(BY_EXCEPTION_MARGIN).to_range())?;
        for outage in outages.iter().filter(|outage| window.to_range().overlaps(outage.start, outage.end)) {
            outage_marks.add_mark(outage.start, outage.end, GREY, || outage.cause.clone());
        }
        let break_times = list_break_times(window, &outages);
        let mut chart = Chart { store, window, plot, outages, break_times, points: None, empty_signals: Vec::new() };
        chart.add_shading("Capture outage", outage_marks.into_marks());
        Ok(chart)
    }

    /// Labels the values of signals with the state names in `points`.
    pub fn with_points(self, points: &'a PointList) -> Chart<'a> {
        Chart { points: Some(points), ..self }
    }

    /// Shades the spans of `marks` in every panel, with `name` in the legend.
    pub fn add_shading(&mut self, name: &str, marks: Vec<PlotMark>) {
        self.plot.legend.extend(marks.first().map(|mark| LegendEntry::new(mark.colour, name)));
        self.plot.spans.extend(marks);
    }

    fn add_lane(&mut self, name: String, marks: Vec<PlotMark>) {
        if !marks.is_empty() {
            self.plot.lanes.push(PlotLane { name, marks });
        }
    }

    /// Adds the alerts that match `filter`, in one lane for each severity.
    pub fn add_alerts(&mut self, filter: AlertFilter) {
        self.add_alerts_if(filter, |_| true);
    }

    /// Like [`Chart::add_alerts`], for the alerts that also satisfy `is_included`.
    pub fn add_alerts_if(&mut self, filter: AlertFilter, is_included: impl Fn(&AlertIndexEntry) -> bool) {
        let mut lanes: Vec<_> = Severity::iter().map(|_| MarkDownsampler::new(self.window)).collect();
        self.store.for_each_index_entry(&AlertFilter { period: self.window.to_range(), ..filter }, |alert| {
            if is_included(alert) {
                let colour = get_severity_colour(alert.severity);
                let lane = &mut lanes[alert.severity as usize];
                lane.add_mark(alert.first_seen, alert.last_seen, colour, || format_alert_tooltip(alert));
            }
        });
        for (severity, lane) in Severity::iter().zip(lanes).rev() {
            self.add_lane(format_label(severity), lane.into_marks());
        }
    }

    /// Adds the writes that satisfy `is_included`, in a lane and as vertical lines through every panel.
    pub fn add_writes(&mut self, is_included: impl Fn(&WriteRecord) -> bool) -> Result<()> {
        let mut downsampler = MarkDownsampler::new(self.window);
        self.store.for_each_write(self.window.to_range(), |write| {
            if is_included(&write) {
                downsampler.add_mark(write.time, write.time, VIOLET, || {
                    let WriteRecord { source, name, action, new, outcome, .. } = &write;
                    match write.point.table {
                        Some(_) => format!("{source} set {name} to {new} ({outcome})"),
                        None => format!("{source} sent {action} for {name} ({outcome})"),
                    }
                });
            }
            Ok(())
        })?;
        let marks = downsampler.into_marks();
        self.plot.spans.extend(marks.clone());
        self.add_lane("Controls".into(), marks);
        Ok(())
    }

    /// Adds a panel with the packets and messages per minute.
    pub fn add_traffic(&mut self) -> Result<()> {
        let mut packets = SeriesDownsampler::new(self.window, &self.break_times);
        let mut messages = SeriesDownsampler::new(self.window, &self.break_times);
        self.store.for_each_traffic_count(self.window.to_range(), |minute| {
            // The last minute of a capture is incomplete, and would look like a drop in traffic.
            if packets.is_empty() || minute.start + Duration::MINUTE <= self.window.end {
                let is_in_outage = |outage: &CaptureOutage| (outage.start..outage.end).contains(&minute.start);
                let is_unobserved = minute.packets == 0 && self.outages.iter().any(is_in_outage);
                let to_value = |count: u64| if is_unobserved { f64::NAN } else { count as f64 };
                packets.add_sample(minute.start, to_value(minute.packets));
                messages.add_sample(minute.start, to_value(minute.messages));
            }
            Ok(())
        })?;
        let series =
            vec![packets.to_series(BLUE, Interpolation::Linear), messages.to_series(GREEN, Interpolation::Linear)];
        if let Some(panel) = build_panel("Traffic per minute".into(), series, None) {
            let message_label = format!("{} messages", Protocol::format_names("and"));
            self.plot.legend.extend([LegendEntry::new(BLUE, "Packets"), LegendEntry::new(GREEN, &message_label)]);
            self.plot.panels.push(panel);
        }
        Ok(())
    }

    /// Adds a panel for each detector, with its highest score over all subjects.
    pub fn add_max_scores(&mut self) -> Result<()> {
        let mut series_by_detector = BTreeMap::new();
        self.store.for_each_max_score(self.window.to_range(), |minute, detector, ratio| {
            let series = series_by_detector.entry(detector).or_insert_with(|| MaxScoreSeries {
                downsampler: SeriesDownsampler::new(self.window, &self.break_times),
                current_minute: minute,
                current_max_ratio: ratio,
            });
            let is_same_minute = series.current_minute == minute;
            series.current_max_ratio = if is_same_minute { ratio.max(series.current_max_ratio) } else { ratio };
            series.current_minute = minute;
            series.downsampler.add_sample(minute, f64::from(series.current_max_ratio));
        })?;
        for (detector, series) in series_by_detector.into_iter().rev() {
            let title = format!("{}: the site's highest score ÷ threshold", format_detector_name(&detector));
            self.plot.panels.extend(build_score_panel(title, &series.downsampler));
        }
        Ok(())
    }

    /// Adds a panel with the scores of `series`.
    pub fn add_scores(&mut self, series: &ScoreSeries) -> Result<()> {
        let mut ratios = SeriesDownsampler::new(self.window, &self.break_times);
        self.store.for_each_score(series, self.window.to_range(), |window, resolution| {
            let ratio = f64::from(window.score) / f64::from(window.threshold.max(f32::MIN_POSITIVE));
            ratios.add_stored_sample(window.start, ratio, resolution);
            Ok(())
        })?;
        let title = format!("{}: score ÷ threshold of {}", format_detector_name(&series.detector), series.subject);
        self.plot.panels.extend(build_score_panel(title, &ratios));
        Ok(())
    }

    /// Adds a panel with the values of `signal`, and with a line for `expected`.
    pub fn add_signal(&mut self, signal: &Signal, expected: Option<ExpectedValue>) -> Result<()> {
        let samples = SignalSamples::read(self.store, signal, self.window, &self.break_times)?;
        let Some(mut panel) = samples.into_panel(signal, self.points) else {
            self.empty_signals.push(signal.name.clone());
            return Ok(());
        };
        if let Some(ExpectedValue { span, value }) = expected {
            let min_duration = (self.window.end - self.window.start) / EXPECTED_LINE_WIDTH_DIVISOR;
            let end = span.end.max(span.start + min_duration);
            panel.series.push(PlotSeries { colour: GREEN, points: vec![(span.start, value), (end, value)] });
            let entries =
                [LegendEntry::new(BLUE, "Observed"), LegendEntry::new(GREEN, "Expected when the alert opened")];
            if !self.plot.legend.contains(&entries[0]) {
                self.plot.legend.extend(entries);
            }
        }
        self.plot.panels.push(panel);
        Ok(())
    }

    pub fn has_panels(&self) -> bool {
        !self.plot.panels.is_empty()
    }

    /// Renders the chart as inline SVG, or a notice if it has no data.
    pub fn render_svg(self) -> Markup {
        if self.plot.panels.is_empty() && self.plot.lanes.is_empty() {
            return render_empty_state("No data was recorded in this period.");
        }
        html! {
            (self.plot.render_inline())
            @if self.plot.panels.iter().any(|panel| panel.dotted_series.is_some()) {
                p.footnote { "A dotted line is the last value that the device reported." }
            }
            @if !self.empty_signals.is_empty() {
                p.footnote {
                    "No value was recorded in this period for "
                    (escape_control_characters(&self.empty_signals.join(", "))) "."
                }
            }
            @if self.plot.panels.iter().any(|panel| panel.threshold.is_some()) {
                p.footnote {
                    "A score above its threshold raises an alert only if it persists and no control explains it."
                }
            }
        }
    }
}
