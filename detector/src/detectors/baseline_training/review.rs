//! What an operator should review after training. A live sensor reports it as findings, so that it reaches the sinks.

use std::collections::BTreeMap;
use std::net::IpAddr;

use parsers::Timestamp;

use super::TrainingAlert;
use crate::alert::{Entity, Finding};
use crate::asset::device::{Device, PointKey};
use crate::asset::point_list::PointList;
use crate::baseline::{Baseline, BaselineEntry, RequestAction};
use crate::behaviour::Behaviour;
use crate::util::format::{format_count, format_list};

/// The points that one line of [`TrainingReview::writers`] names.
const MAX_NAMED_POINTS: usize = 6;
/// The sources with write permission that the overview names, and the lines that it has for each.
const MAX_NAMED_WRITERS: usize = 8;
const MAX_LINES_PER_WRITER: usize = 4;
/// The sources with withheld entries that get a finding each. The baseline text lists them all.
const MAX_WITHHELD_SOURCES: usize = 24;

#[derive(Debug, Default)]
pub struct TrainingReview {
    /// For each source that may write, a line of text for each device, function and table.
    pub writers: BTreeMap<IpAddr, Vec<String>>,
    pub alerts: Vec<TrainingAlert>,
}

impl TrainingReview {
    pub(super) fn new(baseline: &Baseline, points: &PointList, alerts: Vec<TrainingAlert>) -> TrainingReview {
        TrainingReview { writers: describe_writers(baseline, points), alerts }
    }

    /// Returns one finding for the whole of `baseline`, then one for each source with withheld entries.
    pub fn to_findings(&self, baseline: &Baseline, now: Timestamp) -> Vec<Finding> {
        let mut withheld: BTreeMap<IpAddr, Vec<BaselineEntry>> = BTreeMap::new();
        for entry in &baseline.withheld {
            if let Some(source) = entry.get_source_ip() {
                withheld.entry(source).or_default().push(entry.clone());
            }
        }
        let overview = Finding {
            messages: self.list_writes(),
            ..make_finding(now, Entity::Sensor, self.format_overview(baseline, withheld.len()))
        };
        let to_finding = |(source, accept): (IpAddr, Vec<BaselineEntry>)| {
            let source_text = source.to_string();
            let cause = self.alerts.iter().find(|alert| !alert.is_learned && alert.source == source_text);
            let cause = cause.map_or_default(|alert| format!(" {}", alert.summary));
            let lines = format_count(accept.len(), "baseline line");
            let summary = format!("Learning withheld {lines} of {source}, which raises alerts until accepted.{cause}");
            Finding { accept, ..make_finding(now, Entity::Host(source), summary) }
        };
        [overview].into_iter().chain(withheld.into_iter().take(MAX_WITHHELD_SOURCES).map(to_finding)).collect()
    }

    fn format_overview(&self, baseline: &Baseline, withheld_source_count: usize) -> String {
        let devices = baseline.entries.iter().filter(|entry| entry.is_device());
        let devices = format_count(devices.count(), "device");
        let writers = if self.writers.is_empty() {
            "No source may write".to_owned()
        } else {
            format!("These sources may write: {}", format_list(self.writers.keys(), MAX_NAMED_WRITERS))
        };
        let withheld = match withheld_source_count {
            0 => "Nothing was withheld".to_owned(),
            count => format!("Lines of {} were withheld", format_count(count, "source")),
        };
        format!("Learning is over, with {devices} in the baseline. {writers}. {withheld}.")
    }

    /// Returns the first lines of each source that the overview names.
    fn list_writes(&self) -> Vec<String> {
        let mut messages = Vec::new();
        for (source, lines) in self.writers.iter().take(MAX_NAMED_WRITERS) {
            messages.extend(lines.iter().take(MAX_LINES_PER_WRITER).map(|line| format!("{source} to {line}")));
        }
        messages
    }
}

fn make_finding(now: Timestamp, source: Entity, summary: String) -> Finding {
    Finding::new(Behaviour::LearningReview, now, source, Entity::Named("baseline".into()), summary)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct WriteGroupKey {
    master: IpAddr,
    device: Device,
    action: RequestAction,
}

#[derive(Default)]
struct WriteGroup {
    request_count: u64,
    point_names: Vec<String>,
}

/// Returns the value of [`TrainingReview::writers`].
fn describe_writers(baseline: &Baseline, points: &PointList) -> BTreeMap<IpAddr, Vec<String>> {
    let mut groups: BTreeMap<WriteGroupKey, WriteGroup> = BTreeMap::new();
    for entry in &baseline.entries {
        if let &BaselineEntry::Allow { master, device, action, addresses, request_count, .. } = entry
            && action.sets_values(device.protocol)
        {
            let group = groups.entry(WriteGroupKey { master, device, action }).or_default();
            group.request_count += request_count;
            if let Some((table, address)) = action.table.zip(addresses.map(|addresses| addresses.first)) {
                let info = points.get_info(&PointKey { device, table, address });
                group.point_names.push(info.map_or_else(|| address.to_string(), |info| info.name.clone()));
            }
        }
    }
    let mut writers: BTreeMap<IpAddr, Vec<String>> = BTreeMap::new();
    for (WriteGroupKey { master, device, action }, group) in groups {
        let function = action.function.and_then(|code| device.protocol.get_request_name(code, action.object));
        let names = format_list(group.point_names.iter(), MAX_NAMED_POINTS);
        let operand = action.table.map_or_default(|table| format!(", {} {names}", table.format_name()));
        let line = format!("{device}: {} x {}{operand}", group.request_count, function.unwrap_or("write"));
        writers.entry(master).or_default().push(line);
    }
    writers
}
