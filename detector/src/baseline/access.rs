//! Splits a request into the accesses that it needs permission for. Training and detection share this definition.

use parsers::{EventBatch, Message, ValueKind};

use super::{AddressInterval, Interval, RequestAction};

/// A written range of more addresses than this is one access. No legal write without values is that long.
const MAX_SPLIT_COUNT: u32 = 2000;

/// One part of a request: a range that it reads, a point that it writes, or its function alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Access {
    pub action: RequestAction,
    /// `None` for all addresses, or if the action has none.
    pub addresses: Option<AddressInterval>,
    /// The raw value that is written.
    pub value: Option<f64>,
}

/// Calls `visit` for each object range of `request`, and then for each point that it writes. A written range whose
/// values were decoded is visited only through its points. If the only range is written and has no values, each of its
/// addresses is visited, since permissions to write are for single points.
#[inline]
pub fn for_each_access(request: &Message, batch: &EventBatch, mut visit: impl FnMut(Access)) {
    let ranges = batch.get_ranges(request);
    let points = batch.get_points(request);
    let base_action = RequestAction { function: request.function, ..RequestAction::default() };
    let to_object_access =
        |object| Access { action: RequestAction { object, ..base_action }, addresses: None, value: None };
    if ranges.is_empty() {
        return visit(to_object_access(request.get_subfunction()));
    }
    let iter_written_points = || points.iter().filter(|point| point.kind == ValueKind::Write);
    for range in ranges {
        let Some(point_type) = range.point_type else {
            visit(to_object_access(Some(range.group.into())));
            continue;
        };
        if !(range.is_write && iter_written_points().any(|point| point.point_type == point_type)) {
            let action = RequestAction { table: Some(point_type), is_write: range.is_write, ..base_action };
            let bounds = request.get_protocol().get_address_bounds(range);
            let to_access = |addresses| Access { action, addresses, value: None };
            match bounds {
                Some((first, last)) if range.is_write && ranges.len() == 1 && last - first < MAX_SPLIT_COUNT => {
                    (first..=last).for_each(|address| visit(to_access(Some(Interval::from_value(address)))));
                }
                _ => visit(to_access(bounds.map(|(first, last)| Interval { first, last }))),
            }
        } else if !request.get_protocol().get_metadata().has_object_groups {
            // The request has one written range. If it is truncated, its points cover only the start of that range.
            let action = RequestAction { table: Some(point_type), is_write: true, ..base_action };
            for offset in points.len() as u32..range.count.min(MAX_SPLIT_COUNT) {
                visit(Access { action, addresses: Some(Interval::from_value(range.start + offset)), value: None });
            }
        }
    }
    for point in iter_written_points() {
        let object = request.get_subfunction();
        let action = RequestAction { object, table: Some(point.point_type), is_write: true, ..base_action };
        visit(Access { action, addresses: Some(Interval::from_value(point.address)), value: Some(point.value) });
    }
}
