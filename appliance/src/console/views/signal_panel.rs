//! Builds the chart panel of one signal, which shows where its values were not valid.

use anyhow::Result;
use detector::asset::point_list::PointList;
use detector::records::Signal;
use parsers::{Duration, Timestamp};

use super::downsampling::{HeldSeries, Interpolation, MIN_GAP, MarkDownsampler, SeriesDownsampler};
use super::time_window::TimeWindow;
use crate::render::plot::{AMBER, BLUE, PlotPanel};
use crate::store::{SignalSample, Store};

/// How far outside the window the nearest values of a point that is reported by exception are sought. It covers hourly
/// integrity polls.
pub const BY_EXCEPTION_MARGIN: Duration = Duration::from_mins(65);

/// The downsampled values of one signal in a window.
pub struct SignalSamples<'a> {
    window: TimeWindow,
    /// The samples this long before and after the window are read, so that the line reaches its edges.
    margin: Duration,
    /// The periods of continuous capture. Empty unless the signal's protocol reports by exception.
    observed_spans: Vec<TimeWindow>,
    good_values: SeriesDownsampler<'a>,
    all_values: SeriesDownsampler<'a>,
    /// The periods in which the value was flagged as bad, or was not a number.
    invalid_spans: MarkDownsampler,
    previous_sample: Option<SignalSample>,
    has_good_value: bool,
    has_flagged_value: bool,
    has_missing_value: bool,
}

fn get_resolution(sample: SignalSample) -> Option<Duration> {
    sample.resolution_seconds.map(Duration::from_secs)
}

fn get_good_value(sample: SignalSample) -> Option<f64> {
    sample.value.filter(|_| sample.is_good)
}

/// Returns the periods in `window` that have traffic counts without a gap. The time between two replayed files has
/// none.
fn list_observed_spans(store: &Store, window: TimeWindow) -> Result<Vec<TimeWindow>> {
    let mut spans: Vec<TimeWindow> = Vec::new();
    store.for_each_traffic_count(window.to_range(), |minute| {
        let end = minute.start + MIN_GAP;
        match spans.last_mut().filter(|span| span.end >= minute.start) {
            Some(span) => span.end = end,
            None => spans.push(TimeWindow { start: minute.start - Duration::MINUTE, end }),
        }
        Ok(())
    })?;
    Ok(spans)
}

impl<'a> SignalSamples<'a> {
    /// See [`SeriesDownsampler::new`] for `break_times`.
    pub fn read(store: &Store, signal: &Signal, window: TimeWindow, break_times: &'a [Timestamp]) -> Result<Self> {
        let is_by_exception =
            signal.point.is_some_and(|point| point.device.protocol.get_metadata().reports_by_exception);
        let margin = if is_by_exception { BY_EXCEPTION_MARGIN } else { MIN_GAP };
        let padded_window = window.extend_by(margin);
        let mut samples = SignalSamples {
            window,
            margin,
            observed_spans: if is_by_exception { list_observed_spans(store, padded_window)? } else { Vec::new() },
            good_values: SeriesDownsampler::new(window, break_times),
            all_values: SeriesDownsampler::new(window, break_times),
            invalid_spans: MarkDownsampler::new(window),
            previous_sample: None,
            has_good_value: false,
            has_flagged_value: false,
            has_missing_value: false,
        };
        // Downsampled values can be further outside the window.
        let period = padded_window.extend_by(store.get_coarsest_resolution().unwrap_or_default()).to_range();
        store.for_each_current_value(&signal.name, period, |sample| {
            let sample_window = padded_window.extend_by(get_resolution(sample).unwrap_or_default());
            if sample_window.to_range().overlaps(sample.time, sample.time) {
                samples.add_sample(sample);
            }
        })?;
        Ok(samples)
    }

    fn add_sample(&mut self, mut sample: SignalSample) {
        if sample.time > self.window.end {
            // The first later sample only shows that the previous value lasted to the end of the window.
            let Some(previous) = self.previous_sample.filter(|previous| previous.time <= self.window.end) else {
                return;
            };
            sample = SignalSample { time: sample.time, ..previous };
        }
        let good_value = get_good_value(sample);
        let resolution = get_resolution(sample);
        self.good_values.add_stored_sample(sample.time, good_value.unwrap_or(f64::NAN), resolution);
        self.all_values.add_stored_sample(sample.time, sample.value.unwrap_or(f64::NAN), resolution);
        let previous_sample = self.previous_sample.replace(sample);
        if sample.time < self.window.start {
            return;
        }
        self.has_good_value |= good_value.is_some();
        self.has_flagged_value |= sample.value.is_some() && !sample.is_good;
        self.has_missing_value |= sample.value.is_none();
        let max_interval = self.margin + resolution.unwrap_or_default();
        let invalid_start = previous_sample
            .filter(|previous| get_good_value(*previous).is_none() && sample.time - previous.time <= max_interval)
            .or(good_value.is_none().then_some(sample));
        if let Some(start) = invalid_start {
            self.invalid_spans.add_mark(start.time, sample.time, AMBER, String::new);
        }
    }

    /// Returns `None` if the window has no sample. `points` supplies the names of states.
    ///
    /// Flagged values are often placeholders that would flatten the others, so they are drawn only if no value is good.
    pub fn into_panel(self, signal: &Signal, points: Option<&PointList>) -> Option<PlotPanel> {
        let note = match (self.has_good_value, self.has_flagged_value, self.has_missing_value) {
            (false, false, false) => return None,
            (true, false, false) => "",
            (true, true, false) => "Shaded: the device flagged its values as bad.",
            (true, false, true) => "Shaded: the device reported no valid number.",
            (true, true, true) => "Shaded: the device flagged its values as bad, or reported no valid number.",
            (false, true, _) => "The device flagged every value in this period as bad.",
            (false, false, true) => "The device reported no valid number in this period.",
        };
        let (values, colour) = if self.has_good_value { (&self.good_values, BLUE) } else { (&self.all_values, AMBER) };
        let is_observed =
            |gap: TimeWindow| self.observed_spans.iter().any(|span| span.start <= gap.start && gap.end <= span.end);
        let HeldSeries { reported, held } = values.to_held_series(colour, Interpolation::Step, is_observed);
        let info = points
            .zip(signal.point)
            .and_then(|(points, point)| points.get_bit_info(&point, points.find_named_bit(&point, &signal.name)));
        let states = info.iter().flat_map(|info| &info.states);
        let units = if signal.units.is_empty() { String::new() } else { format!(" ({})", signal.units) };
        let resolution_note = values.describe_resolution("the extremes and state changes").unwrap_or_default();
        Some(PlotPanel {
            title: format!("{}{units}", signal.name),
            note: format!("{resolution_note} {note}").trim().into(),
            spans: self.invalid_spans.into_joined_marks("No valid value"),
            state_names: states.map(|(value, name)| (*value as f64, name.clone())).collect(),
            series: vec![reported],
            dotted_series: (!held.points.is_empty()).then_some(held),
            ..PlotPanel::default()
        })
    }
}
