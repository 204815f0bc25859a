//! Reduces any number of samples or marks to what a chart can show, in bounded memory.

use std::collections::BTreeMap;

use detector::records::CaptureOutage;
use detector::util::format::format_duration;
use parsers::{Duration, Timestamp};

use super::time_window::TimeWindow;
use crate::render::plot::{PlotMark, PlotSeries};

/// About the width of a chart in pixels.
const SERIES_BUCKET_COUNT: i64 = 900;

/// Marks that start in the same bucket are merged.
const MARK_BUCKET_COUNT: i64 = 300;

/// A line is broken at an interval longer than this multiple of the median interval, and than `MIN_GAP`.
const GAP_FACTOR: i64 = 4;
pub const MIN_GAP: Duration = Duration::from_mins(3);

/// How a line connects consecutive samples.
#[derive(Clone, Copy, PartialEq)]
pub enum Interpolation {
    Linear,
    /// Each value holds until the next sample.
    Step,
    /// Linear, between the maxima of the buckets.
    Maxima,
}

#[derive(Clone, Copy)]
struct TimedValue {
    time: Timestamp,
    value: f64,
    /// The length of the store's buckets, if it has downsampled this part of the series, and otherwise zero.
    resolution: Duration,
}

/// The samples that represent one bucket, or its part before or after a capture outage.
struct Bucket {
    index: i64,
    first: TimedValue,
    min: TimedValue,
    max: TimedValue,
    last: TimedValue,
    sample_count: i64,
    follows_outage: bool,
}

/// Downsamples a series to the first, the lowest, the highest and the last sample of each bucket.
pub struct SeriesDownsampler<'a> {
    window: TimeWindow,
    break_times: &'a [Timestamp],
    buckets: Vec<Bucket>,
}

/// Returns the times at which the lines in `window` break: the middle of each of `outages`, and at most one in a
/// bucket. The middle is used because a partial outage, such as packet loss, has samples throughout.
pub fn list_break_times(window: TimeWindow, outages: &[CaptureOutage]) -> Vec<Timestamp> {
    let mut times = Vec::from_iter(outages.iter().map(|outage| outage.start + (outage.end - outage.start) / 2));
    times.sort_unstable();
    let get_index = |time| window.get_bucket_index(time, SERIES_BUCKET_COUNT);
    times.dedup_by(|time, previous| *previous >= window.start && get_index(*time) == get_index(*previous));
    times
}

/// The two lines of a value that holds until it is reported again.
pub struct HeldSeries {
    pub reported: PlotSeries,
    /// The last reported value, across the gaps in `reported`.
    pub held: PlotSeries,
}

impl<'a> SeriesDownsampler<'a> {
    /// `break_times` is the result of [`list_break_times`].
    pub fn new(window: TimeWindow, break_times: &'a [Timestamp]) -> SeriesDownsampler<'a> {
        SeriesDownsampler { window, break_times, buckets: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    /// Samples must be added in time order. A `value` of NaN is a missing value. Of the samples before the window, only
    /// the last is kept, as the start of the line.
    pub fn add_sample(&mut self, time: Timestamp, value: f64) {
        self.add_stored_sample(time, value, None);
    }

    /// Like [`SeriesDownsampler::add_sample`], for a sample that the store may have downsampled to `resolution`.
    pub fn add_stored_sample(&mut self, time: Timestamp, value: f64, resolution: Option<Duration>) {
        if time < self.window.start {
            self.buckets.clear();
        }
        let sample = TimedValue { time, value, resolution: resolution.unwrap_or_default() };
        let index = self.window.get_bucket_index(time, SERIES_BUCKET_COUNT);
        let count_breaks = |time| self.break_times.partition_point(|break_time| *break_time < time);
        let follows_outage = self.buckets.last().is_some_and(|last| count_breaks(last.last.time) < count_breaks(time));
        let Some(bucket) = self.buckets.last_mut().filter(|bucket| bucket.index == index && !follows_outage) else {
            let [first, min, max, last] = [sample; 4];
            return self.buckets.push(Bucket { index, first, min, max, last, sample_count: 1, follows_outage });
        };
        if value < bucket.min.value || bucket.min.value.is_nan() {
            bucket.min = sample;
        }
        if value > bucket.max.value || bucket.max.value.is_nan() {
            bucket.max = sample;
        }
        bucket.last = sample;
        bucket.sample_count += 1;
    }

    /// Returns a sentence that says how far the store has downsampled the series, or `None` if it has not. `kept` names
    /// what remains of each interval.
    pub fn describe_resolution(&self, kept: &str) -> Option<String> {
        let samples = self.buckets.iter().flat_map(|bucket| [bucket.first, bucket.last]);
        let downsampled = samples.filter(|sample| sample.resolution > Duration::ZERO);
        let resolutions = downsampled.clone().map(|sample| sample.resolution);
        let mut interval = format_duration(resolutions.clone().min()?);
        if resolutions.clone().min() != resolutions.clone().max() {
            interval = format!("{interval} to {}", format_duration(resolutions.max()?));
        }
        let end = downsampled.map(|sample| sample.time).max()?;
        let is_partial = self.buckets.last().is_some_and(|bucket| bucket.last.time > end);
        let subject = if is_partial { "Older values are downsampled" } else { "Downsampled" };
        Some(format!("{subject} to {kept} of each {interval}."))
    }

    /// Returns the longest interval between samples that is drawn as a continuous line.
    fn compute_max_interval(&self) -> Duration {
        let estimate_interval = |(index, bucket): (usize, &Bucket)| match bucket.sample_count {
            _ if bucket.last.resolution > Duration::ZERO => None,
            1 => Some(self.buckets.get(index + 1)?.first.time - bucket.last.time),
            count => Some((bucket.last.time - bucket.first.time) / (count - 1)),
        };
        let mut intervals: Vec<_> = self.buckets.iter().enumerate().filter_map(estimate_interval).collect();
        intervals.sort_unstable();
        let median = intervals.get(intervals.len() / 2).copied().unwrap_or_default();
        let bucket_width = (self.window.end - self.window.start) / SERIES_BUCKET_COUNT;
        median.saturating_mul(GAP_FACTOR).max(MIN_GAP).max(bucket_width)
    }

    /// Returns the line to draw. A NaN point breaks it at each capture outage, and wherever there is a gap in the
    /// samples.
    pub fn to_series(&self, colour: &'static str, interpolation: Interpolation) -> PlotSeries {
        self.to_held_series(colour, interpolation, |_| false).reported
    }

    /// Like [`SeriesDownsampler::to_series`]. A value holds across a gap that has no capture outage and satisfies
    /// `is_observed`, so that a change after the gap has an edge.
    pub fn to_held_series(
        &self,
        colour: &'static str,
        interpolation: Interpolation,
        is_observed: impl Fn(TimeWindow) -> bool,
    ) -> HeldSeries {
        let max_interval = self.compute_max_interval();
        let mut points: Vec<(Timestamp, f64)> = Vec::new();
        let mut held_points = Vec::new();
        let mut previous_sample = None;
        for bucket in &self.buckets {
            let end = bucket.first.time;
            if let Some(TimedValue { time: start, value, resolution }) = previous_sample.replace(bucket.last)
                && (bucket.follows_outage
                    || end - start > max_interval.max(resolution.max(bucket.first.resolution) * 2))
            {
                points.push((start, f64::NAN));
                if !bucket.follows_outage && value.is_finite() && is_observed(TimeWindow { start, end }) {
                    held_points.extend([(start, value), (end, value), (end, f64::NAN)]);
                    points.push((end, value));
                }
            }
            let mut samples = match interpolation {
                Interpolation::Maxima => [bucket.max; 4],
                Interpolation::Linear | Interpolation::Step => [bucket.first, bucket.min, bucket.max, bucket.last],
            };
            samples.sort_by_key(|sample| sample.time);
            for TimedValue { time, value, .. } in samples {
                if let (Interpolation::Step, Some(&(_, held_value))) = (interpolation, points.last())
                    && held_value.is_finite()
                {
                    points.push((time, held_value));
                }
                points.push((time, value));
            }
        }
        points.dedup();
        HeldSeries { reported: PlotSeries { colour, points }, held: PlotSeries { colour, points: held_points } }
    }
}

struct MergedMark {
    /// Covers all merged marks, and has the tooltip of the first.
    mark: PlotMark,
    count: usize,
}

/// Merges the marks that start in the same bucket.
pub struct MarkDownsampler {
    window: TimeWindow,
    buckets: BTreeMap<i64, MergedMark>,
}

impl MarkDownsampler {
    pub fn new(window: TimeWindow) -> MarkDownsampler {
        MarkDownsampler { window, buckets: BTreeMap::new() }
    }

    /// `format_tooltip` is called only for the first mark of a bucket.
    pub fn add_mark(
        &mut self,
        start: Timestamp,
        end: Timestamp,
        colour: &'static str,
        format_tooltip: impl FnOnce() -> String,
    ) {
        let entry = self.buckets.entry(self.window.get_bucket_index(start, MARK_BUCKET_COUNT));
        let merged = entry.or_insert_with(|| MergedMark {
            mark: PlotMark { start, end, colour, tooltip: format_tooltip() },
            count: 0,
        });
        merged.mark.start = merged.mark.start.min(start);
        merged.mark.end = merged.mark.end.max(end);
        merged.count += 1;
    }

    /// Joins the marks that touch or overlap, and gives each of the results `tooltip`.
    pub fn into_joined_marks(self, tooltip: &str) -> Vec<PlotMark> {
        let mut marks: Vec<PlotMark> = Vec::new();
        for MergedMark { mark, .. } in self.buckets.into_values() {
            match marks.last_mut().filter(|previous| previous.end >= mark.start) {
                Some(previous) => previous.end = previous.end.max(mark.end),
                None => marks.push(PlotMark { tooltip: tooltip.into(), ..mark }),
            }
        }
        marks
    }

    /// Returns one mark for each bucket. The tooltip of a merged one states how many others it includes.
    pub fn into_marks(self) -> Vec<PlotMark> {
        let to_mark = |MergedMark { mark, count }| match count {
            1 => mark,
            _ => PlotMark { tooltip: format!("{}, and {} more", mark.tooltip, count - 1), ..mark },
        };
        self.buckets.into_values().map(to_mark).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::plot::{BLUE, RED};

    const ONE_DAY: TimeWindow = TimeWindow { start: Timestamp::EPOCH, end: Timestamp::from_secs(86_400) };

    #[test]
    fn series_is_bounded_keeps_its_maximum_and_breaks_at_a_gap() {
        let mut downsampler = SeriesDownsampler::new(ONE_DAY, &[]);
        for second in (0..86_400).filter(|second| !(40_000..44_000).contains(second)) {
            downsampler.add_sample(Timestamp::from_secs(second), if second == 777 { 9.0 } else { 1.0 });
        }
        let points = downsampler.to_series(BLUE, Interpolation::Step).points;
        assert!(points.len() <= 4 * SERIES_BUCKET_COUNT as usize);
        assert!(points.contains(&(Timestamp::from_secs(777), 9.0)));
        let break_times: Vec<_> = points.iter().filter(|(_, value)| value.is_nan()).map(|(time, _)| *time).collect();
        assert_eq!(break_times, [Timestamp::from_secs(39_999)]);
    }

    #[test]
    fn marks_in_one_bucket_are_merged_and_counted() {
        let mut downsampler = MarkDownsampler::new(ONE_DAY);
        for second in 0..86_400 {
            downsampler.add_mark(Timestamp::from_secs(second), Timestamp::EPOCH, RED, || "Trip".into());
        }
        let marks = downsampler.into_marks();
        assert_eq!(marks.len(), 300);
        assert_eq!(marks[0].tooltip, "Trip, and 287 more");
    }
}
