//! The page of one point or signal: its values, the writes to it, and its alerts.

use anyhow::Result;
use detector::alert::Entity;
use detector::asset::device::PointKey;
use detector::records::{Signal, WriteRecord};
use maud::{Markup, html};
use parsers::Timestamp;

use super::chart::Chart;
use super::components::{render_card, render_empty_state, render_truncation_notice};
use super::device::MAX_PLOTTED_SIGNALS;
use super::time_window::{RangeSelection, TimeWindow};
use super::{Page, QueryParameters, ROWS_PER_PAGE, ViewContext, alerts, build_url, controls};
use crate::render::time_zone::to_display_time;
use crate::runtime::escape::escape_control_characters;
use crate::store::{AlertFilter, AlertIndexEntry, starts_with_words};
use crate::triage::TriageError;

const MAX_LISTED_ALERTS: usize = 10;

/// Returns the URL of the page of `point`. The page opens on the day of `time`, or else on the latest data.
pub fn build_page_url(point: PointKey, time: Option<Timestamp>) -> String {
    let date = time.map(|time| to_display_time(time).date().to_string());
    let device = point.device.to_string();
    let address = point.address.to_string();
    let pairs = [("device", device.as_str()), ("table", point.table.into()), ("address", address.as_str())];
    build_url("/point", date.as_deref().map(|date| ("to", date)).into_iter().chain(pairs))
}

/// Renders `name`, as a link if the store has values of a signal with that name.
pub fn render_signal_name(context: &ViewContext, name: &str) -> Markup {
    let text = escape_control_characters(name);
    match context.store.get_signal(name) {
        Ok(Some(_)) => context.render_link(&build_url("/point", [("name", name)]), text),
        _ => html! { (text) },
    }
}

/// Returns the name that the point list gives `point`. Without that list, it is the name in a stored write.
pub fn find_point_name(context: &ViewContext, point: PointKey) -> Option<String> {
    let listed_name = context.profile.points.get_info(&point).map(|info| info.name.clone());
    listed_name.or_else(|| context.store.find_point_name(point).ok()?)
}

/// What the page is about.
struct PointSubject {
    name: String,
    /// `None` for a column of a table.
    point: Option<PointKey>,
    signals: Vec<Signal>,
}

impl PointSubject {
    /// Reads the signal in the parameter `name`, or else the point in `device`, `table` and `address`.
    fn from_query(context: &ViewContext, query: &QueryParameters) -> Result<PointSubject> {
        if let Some(name) = query.get("name") {
            let signal = context.store.get_signal(name)?;
            let signal = signal.ok_or_else(|| TriageError::NotFound(format!("signal named \"{name}\"")))?;
            return Ok(PointSubject { name: name.into(), point: signal.point, signals: vec![signal] });
        }
        let filter = query.parse_entity("device", context.store)?;
        let Some(&Entity::Device(device)) = filter.as_ref().map(|filter| filter.entity()) else {
            return Err(query.build_invalid_value_error("device"));
        };
        let table = query.parse_value("table")?.ok_or_else(|| query.build_invalid_value_error("table"))?;
        let address = query.parse_value("address")?.ok_or_else(|| query.build_invalid_value_error("address"))?;
        let point = PointKey { device, table, address };
        let name = find_point_name(context, point);
        let mut signals = context.store.list_signals()?;
        // A control and its status are two points, such as "Feeder 1 breaker" and "Feeder 1 breaker position".
        let has_similar_name =
            |signal: &Signal| name.as_ref().is_some_and(|name| starts_with_words(&signal.name, name));
        signals.retain(|signal| {
            signal.point.is_some_and(|other| other == point || (other.device == device && has_similar_name(signal)))
        });
        signals.sort_by_key(|signal| signal.point != Some(point));
        let name = name.or_else(|| Some(signals.first()?.name.clone())).unwrap_or_else(|| point.to_string());
        Ok(PointSubject { name, point: Some(point), signals })
    }

    fn matches_write(&self, write: &WriteRecord) -> bool {
        self.point.is_some_and(|point| {
            write.point == point.into() || (write.point.device == point.device && write.name == self.name)
        })
    }

    fn matches_alert(&self, alert: &AlertIndexEntry) -> bool {
        let is_own_signal = |entity: &Entity| matches!(entity, Entity::Named(name) if self.signals.iter().any(|signal| signal.name == **name));
        self.point.is_some_and(|point| alert.points.iter().any(|range| range.contains(&point.into())))
            || alert.entities().any(is_own_signal)
    }
}

fn render_recent_alerts(context: &ViewContext, subject: &PointSubject) -> Result<Markup> {
    let mut ids = Vec::new();
    context.store.for_each_index_entry(&AlertFilter::default(), |alert| {
        ids.extend(subject.matches_alert(alert).then(|| alert.id.clone()));
    });
    let listed_alerts = alerts::read_alerts(context, ids.iter().take(MAX_LISTED_ALERTS))?;
    Ok(html! {
        @if ids.is_empty() { (render_empty_state("No alert involves this point.")) }
        (alerts::render_feed(context, &listed_alerts))
        (render_truncation_notice(ids.len(), MAX_LISTED_ALERTS, "alerts"))
    })
}

pub fn render_page(context: &ViewContext, query: &QueryParameters) -> Result<Page> {
    let subject = PointSubject::from_query(context, query)?;
    let history = TimeWindow::from_history(context, &context.store.list_devices()?)?;
    let RangeSelection { window, range_picker } = history.select_range(query)?;
    let mut chart = Chart::new(context.store, window)?.with_points(&context.profile.points);
    chart.add_alerts_if(AlertFilter::default(), |alert| subject.matches_alert(alert));
    chart.add_writes(|write| subject.matches_write(write))?;
    for signal in subject.signals.iter().take(MAX_PLOTTED_SIGNALS) {
        chart.add_signal(signal, None)?;
    }
    let writes = controls::render_write_table(context, window, 0, ROWS_PER_PAGE, |write| subject.matches_write(write))?;
    let body = html! {
        div.heading {
            h1 { (escape_control_characters(&subject.name)) }
            @if let Some(point) = subject.point {
                p.secondary {
                    (point.table.format_name()) " " (point.address) " of "
                    (context.render_entity(&Entity::Device(point.device)))
                }
            }
        }
        div #point .live.columns {
            div.stack {
                (render_card("Over time", range_picker, chart.render_svg()))
                @if writes.total_count > 0 {
                    (render_card("Controls", "", html! {
                        (writes.html)
                        (render_truncation_notice(writes.total_count, ROWS_PER_PAGE, "writes in this period"))
                    }))
                }
            }
            (render_card("Alerts", "", render_recent_alerts(context, &subject)?))
        }
    };
    Ok(Page::new(subject.name, "/devices", body).with_slow_refresh())
}
