//! The time window that a chart or a list shows.

use anyhow::Result;
use detector::records::DeviceRecord;
use maud::{Markup, html};
use parsers::{Duration, Timestamp};

use super::components::{render_hidden_field, render_time};
use super::{QueryParameters, ViewContext};
use crate::config::{PeriodBound, parse_date};
use crate::render::time_zone::{get_display_zone, to_display_time};
use crate::runtime::read_wall_clock;
use crate::store::{AlertFilter, TimeRange};

/// The values of the parameter `range`, with their durations.
const RANGES: [(&str, Duration); 5] = [
    ("1h", Duration::HOUR),
    ("6h", Duration::from_hours(6)),
    ("24h", Duration::DAY),
    ("7d", Duration::from_days(7)),
    ("30d", Duration::from_days(30)),
];
const DEFAULT_RANGE: &str = "24h";
/// The value of `range` for the whole history, which only lists offer.
const UNLIMITED_RANGE: &str = "all";

const MIN_MARGIN: Duration = Duration::from_mins(20);
const MAX_MARGIN: Duration = Duration::DAY;

/// An inclusive span of time.
#[derive(Clone, Copy)]
pub struct TimeWindow {
    pub start: Timestamp,
    pub end: Timestamp,
}

/// The window that the query selects, and the links that change it.
pub struct RangeSelection {
    pub window: TimeWindow,
    pub range_picker: Markup,
}

/// Renders the links that change the range, and the form that goes to a date. `earlier_end` and `later_end` are the
/// values of `to` for the adjacent windows, if those have data. Only a list offers the whole history.
fn render_range_picker(
    query: &QueryParameters,
    selected_name: &str,
    is_list: bool,
    earlier_end: Option<String>,
    later_end: Option<String>,
) -> Markup {
    let render_step = |end: Option<String>, label: &str, symbol: &str| {
        let url = end.map(|end| query.build_link_with(&[("range", selected_name), ("to", &end)]));
        html! { @if let Some(url) = url { a href=(url) aria-label=(label) { (symbol) } } }
    };
    let get_current_marker = |name: &str| (name == selected_name).then_some("true");
    let end = query.parse_period().ok().and_then(|period| period.to);
    html! {
        div.range-picker {
            nav.segments aria-label="Period" {
                (render_step(earlier_end, "Earlier", "‹"))
                @for (name, _) in RANGES {
                    a href=(query.build_link("range", name)) aria-current=[get_current_marker(name)] { (name) }
                }
                @if is_list {
                    @let url = query.build_link_with(&[("to", ""), ("range", UNLIMITED_RANGE)]);
                    a href=(url) aria-current=[get_current_marker(UNLIMITED_RANGE)] { "All" }
                }
                (render_step(later_end, "Later", "›"))
                @if end.is_some() { a href=(query.build_link("to", "")) { "Latest" } }
            }
            form.date-picker {
                @for (key, value) in query.iter_pairs().filter(|(key, _)| !matches!(*key, "range" | "to")) {
                    (render_hidden_field(key, value))
                }
                input type="date" name="to" value=[end.map(|end| to_display_time(end).date().to_string())]
                    aria-label="Date" required;
                button { "Go" }
            }
        }
    }
}

impl TimeWindow {
    /// Covers every timestamp.
    pub const UNBOUNDED: TimeWindow = TimeWindow { start: Timestamp(i64::MIN), end: Timestamp(i64::MAX) };

    /// Returns the window from the store's first record to its last, or to now while a sensor is running. For an empty
    /// store it is the last hour.
    pub fn from_history(context: &ViewContext, inventory: &[DeviceRecord]) -> Result<TimeWindow> {
        let store = context.store;
        let mut extent =
            context.status.as_ref().map(|status| TimeWindow { start: status.start_time, end: read_wall_clock() });
        let mut include_span = |start: Timestamp, end: Timestamp| {
            let previous = extent.unwrap_or(TimeWindow { start, end });
            extent = Some(TimeWindow { start: previous.start.min(start), end: previous.end.max(end) });
        };
        inventory.iter().for_each(|record| include_span(record.first_seen, record.last_seen));
        store.for_each_index_entry(&AlertFilter::default(), |alert| include_span(alert.first_seen, alert.last_seen));
        // A capture of requests alone has writes and traffic, but no devices.
        for bounds in store.find_history_bounds()?.into_iter().flatten() {
            include_span(*bounds.start(), *bounds.end());
        }
        // CSV input has no devices, so its first signal supplies the times.
        if inventory.is_empty()
            && let Some(signal) = store.get_first_signal()?
        {
            store.for_each_sample(&signal.name, TimeRange::default(), |sample| {
                include_span(sample.time, sample.time);
                Ok(())
            })?;
        }
        let now = read_wall_clock();
        let extent = extent.unwrap_or(TimeWindow { start: now - Duration::HOUR, end: now });
        Ok(if context.status.is_some() { TimeWindow { end: now, ..extent } } else { extent })
    }

    /// Returns the window from `start` to `end` with margins, which show the normal behaviour for comparison.
    pub fn with_margins(start: Timestamp, end: Timestamp) -> TimeWindow {
        let margin = (end - start).clamp(MIN_MARGIN, MAX_MARGIN);
        TimeWindow { start: start - margin, end: end + margin / 2 }
    }

    /// Returns the part of this window that the parameters `range` and `to` select. It is at least one minute long.
    pub fn select_range(self, query: &QueryParameters) -> Result<RangeSelection> {
        self.select_named_range(query, query.get("range").unwrap_or(DEFAULT_RANGE), false)
    }

    /// Like [`TimeWindow::select_range`], with the whole history as a further choice. That is the default for a search
    /// without a date, so that an older match is not mistaken for no match.
    pub fn select_list_range(self, query: &QueryParameters) -> Result<RangeSelection> {
        let is_undated_search = query.get("search").is_some() && query.get("to").is_none();
        match query.get("range").unwrap_or(if is_undated_search { UNLIMITED_RANGE } else { DEFAULT_RANGE }) {
            UNLIMITED_RANGE => Ok(RangeSelection {
                window: self,
                range_picker: render_range_picker(query, UNLIMITED_RANGE, true, None, None),
            }),
            range_name => self.select_named_range(query, range_name, true),
        }
    }

    fn select_named_range(self, query: &QueryParameters, range_name: &str, is_list: bool) -> Result<RangeSelection> {
        let range = RANGES.into_iter().find(|(name, _)| *name == range_name);
        let (_, duration) = range.ok_or_else(|| query.build_invalid_value_error("range"))?;
        let end = query.parse_period()?.to.unwrap_or(self.end);
        // A date selects its calendar day, which is not always 24 hours long, and is stepped by days.
        let date = query.get("to").and_then(parse_date).filter(|_| duration == Duration::DAY);
        let requested = match date {
            Some(date) => TimeWindow {
                start: PeriodBound::Start.parse_past_in_zone(&date.to_string(), &get_display_zone())?,
                end,
            },
            None => TimeWindow { start: end - duration, end },
        };
        let format_end = |end: Timestamp| match date {
            Some(_) => to_display_time(end).date().to_string(),
            None => end.to_string(),
        };
        let earlier_end = (requested.start > self.start).then(|| format_end(requested.start - Duration::MICROSECOND));
        let next_end = end + if date.is_some() { Duration::MICROSECOND } else { duration };
        // The last window has no `to`, so that it follows new data.
        let later_end =
            (end < self.end).then(|| if next_end < self.end { format_end(next_end) } else { String::new() });
        let range_picker = render_range_picker(query, range_name, is_list, earlier_end, later_end);
        Ok(RangeSelection { window: requested.clip_to(self), range_picker })
    }

    /// Returns the part of this window that is in `history`, extended to one minute. A window outside `history` is
    /// returned whole.
    fn clip_to(self, history: TimeWindow) -> TimeWindow {
        if !history.to_range().overlaps(self.start, self.end) {
            return self;
        }
        let end = self.end.min(history.end);
        TimeWindow { start: self.start.max(history.start).min(end - Duration::MINUTE), end }
    }

    /// Returns this window with `margin` added at both ends.
    pub fn extend_by(self, margin: Duration) -> TimeWindow {
        TimeWindow { start: self.start - margin, end: self.end + margin }
    }

    pub fn to_range(self) -> TimeRange {
        TimeRange { from: Some(self.start), to: Some(self.end) }
    }

    pub fn render_label(self) -> Markup {
        html! { (render_time(self.start)) " to " (render_time(self.end)) }
    }

    /// Returns the position of `time`, from 0 at the window's start to 1 at its end, clamped to that range.
    pub fn normalize_time(self, time: Timestamp) -> f64 {
        let duration_micros = (self.end - self.start).as_micros().max(1);
        ((time - self.start).as_micros() as f64 / duration_micros as f64).clamp(0.0, 1.0)
    }

    /// Returns the index of the bucket that contains `time`, if the window is divided into `bucket_count` equal parts.
    pub fn get_bucket_index(self, time: Timestamp, bucket_count: i64) -> i64 {
        (self.normalize_time(time) * bucket_count as f64) as i64
    }
}
