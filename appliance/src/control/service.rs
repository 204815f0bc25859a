//! Executes a control request against an open store.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use detector::records::{Signal, WriteRecord};

use super::search::{resolve_search, search_devices};
use super::{ControlRequest, ControlResponse, api};
use crate::audit::handle_audit_request;
use crate::runtime::Health;
use crate::store::search::{SearchRecord, WriteMatcher};
use crate::store::{AuditEvent, EntityFilter, Store, starts_with_words};

/// Returns true if `device` matches the source or the target of `write`, and `point` is the first words of its name or
/// description. `None` matches everything.
fn matches_write(device: Option<&EntityFilter>, point: Option<&str>, write: &WriteRecord) -> bool {
    let matches_point =
        |name| starts_with_words(&write.name, name) || starts_with_words(&write.point.to_string(), name);
    device.is_none_or(|filter| filter.matches_device(write.point.device) || filter.matches_host(write.source))
        && point.is_none_or(matches_point)
}

/// Returns the signal whose name or point description is `name`, ignoring ASCII case.
fn find_signal(store: &Store, name: &str) -> Result<Signal> {
    if let Some(signal) = store.get_signal(name)? {
        return Ok(signal);
    }
    let is_match = |signal: &Signal| {
        signal.name.eq_ignore_ascii_case(name)
            || signal.point.is_some_and(|point| point.to_string().eq_ignore_ascii_case(name))
    };
    match store.list_signals()?.into_iter().find(is_match) {
        Some(signal) => Ok(signal),
        None => bail!("the store has no signal named \"{name}\"; `gridtap history signals` lists them"),
    }
}

/// Executes `request`, and calls `emit` for each response. `sensor` is the sensor that is running on `store`, if any.
pub(super) fn handle_request(
    store: &Store,
    sensor: Option<&Health>,
    request: ControlRequest,
    emit: &mut dyn FnMut(ControlResponse) -> Result<()>,
) -> Result<()> {
    match (request, sensor) {
        (ControlRequest::Alerts(mut filter), _) => {
            filter.search = resolve_search(store, filter.search)?;
            let mut ids = Vec::new();
            store.for_each_index_entry(&filter, |entry| ids.push(entry.id.clone()));
            let mut alerts = ids.iter().rev().filter_map(|id| store.get_alert(id).transpose());
            alerts.try_for_each(|alert| emit(ControlResponse::Alert(Box::new(alert?))))
        }
        (ControlRequest::Writes { period, device, point, search }, _) => {
            let mut matcher = WriteMatcher::new(resolve_search(store, search)?);
            store.for_each_write(period, |write| {
                let is_match = matches_write(device.as_ref(), point.as_deref(), &write) && matcher.matches(&write);
                if is_match { emit(ControlResponse::Write(write)) } else { Ok(()) }
            })
        }
        (ControlRequest::Signals { device }, _) => {
            let matches_device = |signal: &Signal| {
                device
                    .as_ref()
                    .is_none_or(|filter| signal.point.is_some_and(|point| filter.matches_device(point.device)))
            };
            store.list_signals()?.into_iter().filter(matches_device).map(ControlResponse::Signal).try_for_each(emit)
        }
        (ControlRequest::Values { period, signal }, _) => {
            store.for_each_sample(&find_signal(store, &signal)?.name, period, |sample| {
                emit(ControlResponse::Value(sample))
            })
        }
        (ControlRequest::Scores { period, device }, _) => {
            let mut matching_series = store.list_score_series()?;
            if let Some(filter) = &device {
                matching_series.retain(|series| {
                    series.entities.iter().any(|entity| filter.matches(entity)) || filter.to_string() == *series.subject
                });
            }
            matching_series.into_iter().try_for_each(|series| {
                store.for_each_score(&series, period, |score, _| emit(ControlResponse::Score(score)))
            })
        }
        (ControlRequest::Traffic(period), _) => {
            store.for_each_traffic_count(period, |count| emit(ControlResponse::Traffic(count)))
        }
        (ControlRequest::Tiers, _) => store.list_tiers()?.into_iter().map(ControlResponse::Tier).try_for_each(emit),
        (ControlRequest::Inventory { device, search }, _) => {
            let inventory = store.list_devices()?;
            let mut records = search_devices(&inventory, &resolve_search(store, search)?);
            records.retain(|record| device.as_ref().is_none_or(|filter| filter.matches_device(record.device)));
            records.into_iter().cloned().map(ControlResponse::Device).try_for_each(emit)
        }
        (ControlRequest::Hosts { period, device, search }, _) => {
            let search = resolve_search(store, search)?;
            let mut hosts = store.list_hosts()?;
            hosts.retain(|host| search.matches_record(|| SearchRecord::from_host(host)));
            hosts.retain(|host| period.overlaps(host.period.first_seen, host.period.last_seen));
            hosts.retain(|host| device.as_ref().is_none_or(|filter| filter.matches_inventory_host(host)));
            hosts.into_iter().map(|host| ControlResponse::Host(Box::new(host))).try_for_each(emit)
        }
        (ControlRequest::Outages(period), _) => {
            store.list_outages(period)?.into_iter().map(ControlResponse::Outage).try_for_each(emit)
        }
        (ControlRequest::Api(request), _) => {
            emit(ControlResponse::Api(api::handle_api_request(store, sensor, request)?))
        }
        (ControlRequest::Audit(request), _) => {
            handle_audit_request(store, sensor, request, |response| emit(ControlResponse::Audit(response.into())))
        }
        (ControlRequest::Snapshot { user, description }, _) => {
            let _guard = crate::lifecycle::lock_changes();
            emit(ControlResponse::Snapshot(store.create_snapshot(&AuditEvent::Backup { user, description })?))
        }
        (ControlRequest::Status, Some(sensor)) => emit(ControlResponse::Status(Box::new(sensor.get_status()))),
        (ControlRequest::Command(command), Some(sensor)) => {
            sensor.send_command(command);
            Ok(())
        }
        (ControlRequest::Status | ControlRequest::Command(_), None) => Err(build_no_sensor_error(store.directory())),
    }
}

pub(super) fn build_no_sensor_error(directory: &Path) -> anyhow::Error {
    anyhow!("no `gridtap watch` is running on the store {}", directory.display())
}
