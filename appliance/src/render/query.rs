//! Renders the responses to a control request as JSON lines, as CSV, or as aligned text.

use std::io::{self, Write};

use detector::alert::Alert;
use serde::Serialize;

use super::alert::{format_point_range, join_names, write_alert_text};
use super::host::{HOST_COLUMNS, format_host_row};
use crate::control::{ControlRequest, ControlResponse};
use crate::runtime::escape::{escape_control_characters, escape_csv_cell};
use crate::store::{AlertKey, StoredAlert};
use crate::triage::{TriageState, TriageStates};

/// The widest padding of a text column. `format!` panics on very large widths, and such a column is unreadable anyway.
const MAX_PADDED_WIDTH: usize = 80;

/// Returns the CSV header for the responses to `request`.
fn get_column_names(request: &ControlRequest) -> &'static [&'static str] {
    match request {
        ControlRequest::Alerts(_) => &[
            "first_seen",
            "last_seen",
            "severity",
            "kind",
            "source",
            "target",
            "count",
            "summary",
            "techniques",
            "id",
            "incident",
            "ended",
            "replay",
            "behaviour",
            "standing",
            "verdict",
            "revision",
            "sources",
            "targets",
            "points",
            "tags",
        ],
        ControlRequest::Writes { .. } => {
            &["time", "source", "device", "name", "action", "old", "new", "outcome", "effect"]
        }
        ControlRequest::Signals { .. } => &["name", "units", "point"],
        ControlRequest::Values { .. } => &["time", "value", "good"],
        ControlRequest::Scores { .. } => &["start", "end", "subject", "detector", "score", "threshold"],
        ControlRequest::Tiers => &["start", "end", "downsampled_seconds", "bytes"],
        ControlRequest::Traffic(_) => &["start", "packets", "messages"],
        ControlRequest::Inventory { .. } => &[
            "device",
            "protocol",
            "mac",
            "first_seen",
            "last_seen",
            "messages",
            "poll_seconds",
            "masters",
            "identity",
            "quirks",
        ],
        ControlRequest::Hosts { .. } => HOST_COLUMNS,
        ControlRequest::Outages(_) => &["start", "end", "cause"],
        ControlRequest::Status
        | ControlRequest::Command(_)
        | ControlRequest::Api(_)
        | ControlRequest::Audit(_)
        | ControlRequest::Snapshot { .. } => &[],
    }
}

fn format_optional(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or_default(ToString::to_string)
}

pub fn join_items(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Returns the cells of `response`, in the order of [`get_column_names`].
fn format_row(response: &ControlResponse, states: &TriageStates) -> Vec<String> {
    macro_rules! format_cells {
        ($($cell:expr),*) => { vec![$($cell.to_string()),*] };
    }
    match response {
        ControlResponse::Alert(stored) => {
            let alert = &stored.alert;
            let state = states.get(&alert.id).copied().unwrap_or_default();
            format_cells! {
                alert.first_seen, alert.last_seen, alert.severity, alert.kind, alert.source, alert.target, alert.count,
                alert.summary, join_items(&alert.techniques), alert.id, alert.incident, alert.ended, stored.is_replay,
                alert.behaviour, state.status, format_optional(&state.verdict), alert.revision,
                join_names(&alert.sources), join_names(&alert.targets),
                join_names(alert.points.iter().map(format_point_range)), join_items(&alert.tags)
            }
        }
        ControlResponse::Write(write) => format_cells! {
            write.time, write.source, write.point.device, write.name, write.action, format_optional(&write.old),
            write.new, write.outcome, format_optional(&write.effect)
        },
        ControlResponse::Signal(signal) => format_cells![signal.name, signal.units, format_optional(&signal.point)],
        ControlResponse::Value(sample) => format_cells![sample.time, format_optional(&sample.value), sample.is_good],
        ControlResponse::Score(window) => {
            format_cells![window.start, window.end, window.subject, window.detector, window.score, window.threshold]
        }
        ControlResponse::Tier(tier) => {
            format_cells![tier.start, tier.end, format_optional(&tier.resolution_seconds), tier.stored_bytes]
        }
        ControlResponse::Traffic(count) => format_cells![count.start, count.packets, count.messages],
        ControlResponse::Device(record) => format_cells! {
            record.device, record.device.protocol, record.mac, record.first_seen, record.last_seen, record.messages,
            format_optional(&record.poll_seconds), join_items(&record.masters),
            join_items(record.identity.iter().map(|(name, value)| format!("{name}: {value}"))),
            join_items(&record.violations)
        },
        ControlResponse::Host(host) => format_host_row(host),
        ControlResponse::Outage(outage) => format_cells![outage.start, outage.end, outage.cause],
        ControlResponse::Status(_)
        | ControlResponse::Api(_)
        | ControlResponse::Audit(_)
        | ControlResponse::Snapshot(_) => Vec::new(),
    }
}

/// An alert with its triage state, if it has one. A new alert has the same JSON as in the output of `replay`.
#[derive(Serialize)]
struct AlertWithTriage<'a> {
    #[serde(flatten)]
    alert: &'a Alert,
    #[serde(flatten)]
    state: Option<&'a TriageState>,
    #[serde(flatten)]
    origin: Option<AlertSender<'a>>,
}

/// What a hub adds to an alert, whose `id` is that at its sensor.
#[derive(Serialize)]
struct AlertSender<'a> {
    sensor: &'a str,
    key: &'a str,
    replay: bool,
}

fn write_alert_json(stored: &StoredAlert, states: &TriageStates, output: &mut impl Write) -> serde_json::Result<()> {
    let key = &stored.alert.id;
    let AlertKey { id, sensor } = AlertKey::parse(key);
    let alert = &Alert { id: id.into(), ..stored.alert.clone() };
    let origin = sensor.map(|sensor| AlertSender { sensor, key, replay: stored.is_replay });
    serde_json::to_writer(output, &AlertWithTriage { alert, state: states.get(key), origin })
}

/// Writes one JSON object on a line for each response. `states` supplies the triage state of alerts.
pub fn write_json(responses: &[ControlResponse], states: &TriageStates, output: &mut impl Write) -> io::Result<()> {
    responses.iter().try_for_each(|response| {
        match response {
            ControlResponse::Alert(stored) => write_alert_json(stored, states, output),
            ControlResponse::Write(write) => serde_json::to_writer(&mut *output, write),
            ControlResponse::Signal(signal) => serde_json::to_writer(&mut *output, signal),
            ControlResponse::Value(sample) => serde_json::to_writer(&mut *output, sample),
            ControlResponse::Score(window) => serde_json::to_writer(&mut *output, window),
            ControlResponse::Tier(tier) => serde_json::to_writer(&mut *output, tier),
            ControlResponse::Traffic(count) => serde_json::to_writer(&mut *output, count),
            ControlResponse::Device(record) => serde_json::to_writer(&mut *output, record),
            ControlResponse::Host(host) => serde_json::to_writer(&mut *output, host),
            ControlResponse::Outage(outage) => serde_json::to_writer(&mut *output, outage),
            ControlResponse::Status(status) => serde_json::to_writer(&mut *output, status),
            ControlResponse::Audit(audit) => serde_json::to_writer(&mut *output, audit),
            ControlResponse::Api(value) => serde_json::to_writer(&mut *output, value),
            ControlResponse::Snapshot(path) => serde_json::to_writer(&mut *output, path),
        }?;
        writeln!(output)
    })
}

/// Writes a header and a row for each response to `request`, with spreadsheet formulas escaped.
pub fn write_csv(
    request: &ControlRequest,
    responses: &[ControlResponse],
    states: &TriageStates,
    output: &mut impl Write,
) -> io::Result<()> {
    // A negative number starts like a spreadsheet formula, but must not be escaped as one.
    let escape_cell =
        |text: String| if text.parse().is_ok_and(f64::is_finite) { text } else { escape_csv_cell(&text).into_owned() };
    let mut csv_writer = csv::Writer::from_writer(Vec::new());
    csv_writer.write_record(get_column_names(request))?;
    responses
        .iter()
        .try_for_each(|response| csv_writer.write_record(format_row(response, states).into_iter().map(escape_cell)))?;
    csv_writer.flush()?;
    output.write_all(csv_writer.get_ref())
}

/// Writes alerts in their human-readable form, and other responses as a table with aligned columns.
pub fn write_text(
    request: &ControlRequest,
    responses: &[ControlResponse],
    states: &TriageStates,
    output: &mut impl Write,
) -> io::Result<()> {
    if let ControlRequest::Alerts(_) = request {
        return responses.iter().try_for_each(|response| match response {
            ControlResponse::Alert(stored) => {
                write_alert_text(output, &stored.alert, states.get(&stored.alert.id).map(TriageState::to_string))
            }
            _ => Ok(()),
        });
    }
    write_aligned_table(output, get_column_names(request), || {
        responses.iter().map(|response| format_row(response, states))
    })
}

/// Writes a header and escaped rows in aligned columns. `iter_cells` is called twice, first to measure the columns.
pub fn write_aligned_table<Rows: Iterator<Item = Vec<String>>>(
    output: &mut impl Write,
    column_names: &[&str],
    iter_cells: impl Fn() -> Rows,
) -> io::Result<()> {
    let format_header = || Vec::from_iter(column_names.iter().map(|name| name.to_uppercase()));
    let escape_row = |row: Vec<String>| row.iter().map(|text| escape_control_characters(text).into_owned()).collect();
    let iter_rows = || std::iter::once(format_header()).chain(iter_cells().map(escape_row));
    let mut widths = vec![0; column_names.len()];
    for row in iter_rows() {
        for (width, text) in widths.iter_mut().zip(row) {
            *width = text.chars().count().max(*width);
        }
    }
    iter_rows().try_for_each(|row| {
        let padded = row.iter().zip(&widths).map(|(text, width)| format!("{text:0$}  ", *width.min(&MAX_PADDED_WIDTH)));
        writeln!(output, "{}", padded.collect::<String>().trim_end())
    })
}

#[cfg(test)]
mod tests {
    use detector::records::Signal;

    use super::*;

    #[test]
    fn csv_escapes_a_formula_but_not_a_negative_number() {
        let signal = ControlResponse::Signal(Signal { name: "=cmd()\n".into(), units: "-1.5".into(), point: None });
        let mut output = Vec::new();
        write_csv(&ControlRequest::Signals { device: None }, &[signal], &TriageStates::new(), &mut output).unwrap();
        assert_eq!(String::from_utf8(output).unwrap(), "name,units,point\n'=cmd()\\n,-1.5,\n");
    }
}
