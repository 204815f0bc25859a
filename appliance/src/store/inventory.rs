//! The inventory of devices and hosts. A record is merged into the stored one, so no run erases what another observed.
//!
//! Most updates only advance a time or a count. Those stay in memory, where queries see them, until
//! [`Store::save_inventory`]. Any other update is written at once.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Mutex;

use anyhow::Result;
use detector::asset::device::Device;
use detector::asset::host_directory::HostDirectory;
use detector::asset::host_list::{Host, build_host_list};
use detector::asset::host_record::{HostAddress, HostRecord, SeenPeriod};
use detector::records::{DeviceRecord, Records};
use serde::{Deserialize, Serialize};

use super::documents::MAX_DISCOVERED_DOCUMENTS;
use super::{Document, Store};
use crate::net::mac_vendor::find_mac_vendor;
use crate::runtime::lock;

/// A full table rejects new hosts.
const MAX_HOSTS: usize = 60_000;
/// A host that no other has answered is rejected at this size already, so that forged sources leave capacity.
const MAX_HOSTS_FOR_UNANSWERED: usize = 20_000;
/// The masters, and the identity fields, that a device keeps over all runs.
const MAX_LISTED: usize = 64;
/// Beyond this many runs, the oldest two of a device are joined.
const MAX_COUNTED_RUNS: usize = 16;

impl Document for DeviceRecord {
    const TABLE: &'static str = "inventory";
}

impl Document for HostRecord {
    const TABLE: &'static str = "inventory-hosts";
}

/// The messages of a device that one run of a sensor, or one replay, has counted.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct RunCount {
    period: SeenPeriod,
    messages: u64,
}

impl RunCount {
    fn from_record(record: &DeviceRecord) -> RunCount {
        let period = SeenPeriod { first_seen: record.first_seen, last_seen: record.last_seen };
        RunCount { period, messages: record.messages }
    }

    fn join(self, other: RunCount) -> RunCount {
        RunCount { period: self.period.union(other.period), messages: self.messages + other.messages }
    }
}

/// The stored form of a [`DeviceRecord`], whose `messages` is the sum of `runs`.
#[derive(Clone, Serialize, Deserialize)]
struct StoredDevice {
    #[serde(flatten)]
    record: DeviceRecord,
    /// In time order, and disjoint. Empty if `record` is from a single run.
    #[serde(default)]
    runs: Vec<RunCount>,
}

impl Document for StoredDevice {
    const TABLE: &'static str = DeviceRecord::TABLE;
}

/// A document that accumulates observations.
trait InventoryDocument: Document + Clone {
    /// Adds `observed`. Returns true if that changed more than times and counts.
    fn merge_observed(&mut self, observed: Self) -> bool;
}

impl InventoryDocument for HostRecord {
    fn merge_observed(&mut self, observed: HostRecord) -> bool {
        self.merge(observed)
    }
}

/// Appends the items of `observed` that `list` lacks.
fn append_missing<T: PartialEq>(list: &mut Vec<T>, observed: Vec<T>) {
    for item in observed {
        if list.len() < MAX_LISTED && !list.contains(&item) {
            list.push(item);
        }
    }
}

impl StoredDevice {
    /// Runs that overlap in time have counted the same messages, so only the higher count is kept.
    fn add_run(&mut self, observed: RunCount) {
        if self.runs.is_empty() {
            self.runs.push(RunCount::from_record(&self.record));
        }
        let overlapping = self.runs.extract_if(.., |run| run.period.overlaps(observed.period)).reduce(RunCount::join);
        self.runs.push(overlapping.map_or(observed, |run| RunCount {
            period: run.period.union(observed.period),
            messages: run.messages.max(observed.messages),
        }));
        self.runs.sort_by_key(|run| run.period);
        if self.runs.len() > MAX_COUNTED_RUNS {
            self.runs[0] = self.runs.remove(1).join(self.runs[0]);
        }
        self.record.messages = self.runs.iter().map(|run| run.messages).sum();
    }
}

impl InventoryDocument for StoredDevice {
    /// Where the two differ in one value, the record that was seen later has the current one.
    fn merge_observed(&mut self, StoredDevice { record: observed, .. }: StoredDevice) -> bool {
        let previous = self.record.clone();
        self.add_run(RunCount::from_record(&observed));
        let record = &mut self.record;
        let is_later = observed.last_seen >= record.last_seen;
        record.first_seen = record.first_seen.min(observed.first_seen);
        if is_later {
            record.last_seen = observed.last_seen;
            record.mac = observed.mac;
        }
        if is_later || record.poll_seconds.is_none() {
            record.poll_seconds = observed.poll_seconds.or(record.poll_seconds);
        }
        append_missing(&mut record.masters, observed.masters);
        append_missing(&mut record.violations, observed.violations);
        for (name, value) in observed.identity {
            match record.identity.iter_mut().find(|(known_name, _)| *known_name == name) {
                Some((_, known_value)) if is_later => *known_value = value,
                Some(_) => {}
                None => append_missing(&mut record.identity, vec![(name, value)]),
            }
        }
        let DeviceRecord { last_seen, messages, poll_seconds, .. } = *record;
        *record != DeviceRecord { last_seen, messages, poll_seconds, ..previous }
    }
}

/// The documents that are newer than their stored versions, by key.
type UnsavedDocuments<D> = Mutex<BTreeMap<String, D>>;

#[derive(Default)]
pub(super) struct UnsavedInventory {
    devices: UnsavedDocuments<StoredDevice>,
    hosts: UnsavedDocuments<HostRecord>,
}

/// Returns the key of `device` in the inventory table. It is part of the stored format, and is never parsed.
fn format_device_key(device: &Device) -> String {
    format!("{} {} {}", device.ip, device.protocol.get_metadata().unit_label, device.unit)
}

/// Returns the table size up to which `record` is added as a new host.
pub fn get_max_host_count(record: &HostRecord) -> usize {
    if record.is_answered() { MAX_HOSTS } else { MAX_HOSTS_FOR_UNANSWERED }
}

/// Returns the hosts of `records`, sorted by address, with their vendors, their share of `devices`, and what
/// `directory` declares about them.
pub fn describe_hosts<'a>(
    records: impl IntoIterator<Item = HostRecord>,
    devices: impl IntoIterator<Item = &'a DeviceRecord>,
    directory: &HostDirectory,
) -> Vec<Host> {
    let mut devices_by_ip = BTreeMap::<IpAddr, Vec<&DeviceRecord>>::new();
    devices.into_iter().for_each(|record| devices_by_ip.entry(record.device.ip).or_default().push(record));
    let mut hosts = build_host_list(records);
    for host in &mut hosts {
        host.vendor = host.macs.first().copied().and_then(find_mac_vendor).map(String::from);
        if let Some(ip) = host.ip {
            host.name = directory.get_name(ip).map(String::from);
            host.roles = directory.get_roles(ip).to_vec();
            host.zone = directory.get_zone(ip).map(String::from);
        }
        let records = host.ip.and_then(|ip| devices_by_ip.remove(&ip)).unwrap_or_default();
        for record in &records {
            let Device { protocol, unit, .. } = record.device;
            let prefix = (records.len() > 1).then(|| format!("{} {unit}: ", protocol.get_metadata().unit_label));
            let prefix = prefix.unwrap_or_default();
            host.devices.push(record.device);
            host.identity
                .extend(record.identity.iter().map(|(name, value)| (format!("{prefix}{name}"), value.clone())));
        }
    }
    hosts
}

impl Store {
    /// Merges the devices and the hosts of `records` into the inventory.
    pub(super) fn merge_inventory(&self, records: &Records) -> Result<()> {
        let UnsavedInventory { devices, hosts } = &self.inner.unsaved_inventory;
        for record in &records.inventory {
            let observed = StoredDevice { record: record.clone(), runs: Vec::new() };
            self.merge_document(devices, format_device_key(&record.device), observed, MAX_DISCOVERED_DOCUMENTS)?;
        }
        for record in &records.hosts {
            self.merge_document(hosts, record.address.to_string(), record.clone(), get_max_host_count(record))?;
        }
        Ok(())
    }

    /// A new document is rejected if its table has `max_count` documents.
    fn merge_document<D: InventoryDocument>(
        &self,
        unsaved: &UnsavedDocuments<D>,
        key: String,
        observed: D,
        max_count: usize,
    ) -> Result<()> {
        let mut unsaved = lock(unsaved);
        let existing = unsaved.remove(&key).map_or_else(|| self.get_document(&key), |document| Ok(Some(document)))?;
        let Some(mut document) = existing else {
            return if self.admit_discovered::<D>(max_count)? { self.put_document(&key, &observed) } else { Ok(()) };
        };
        // After a failed write, the document stays in memory for the next attempt.
        let result = document.merge_observed(observed).then(|| self.put_document(&key, &document));
        if !matches!(result, Some(Ok(()))) {
            unsaved.insert(key, document);
        }
        result.unwrap_or(Ok(()))
    }

    /// Writes the updates that are only in memory.
    pub fn save_inventory(&self) -> Result<()> {
        self.save_documents(&self.inner.unsaved_inventory.devices)?;
        self.save_documents(&self.inner.unsaved_inventory.hosts)
    }

    fn save_documents<D: Document>(&self, unsaved: &UnsavedDocuments<D>) -> Result<()> {
        let mut unsaved = lock(unsaved);
        unsaved.iter().try_for_each(|(key, document)| self.put_document(key, document))?;
        unsaved.clear();
        Ok(())
    }

    fn list_current_documents<D: InventoryDocument>(&self, unsaved: &UnsavedDocuments<D>) -> Result<Vec<D>> {
        // Copied first: a document that is saved in between is then in the database.
        let unsaved = lock(unsaved).clone();
        let mut documents = BTreeMap::from_iter(self.list_documents::<D>("")?);
        documents.extend(unsaved);
        Ok(documents.into_values().collect())
    }

    /// Returns the devices of the decoded protocols, sorted by address.
    pub fn list_devices(&self) -> Result<Vec<DeviceRecord>> {
        let documents = self.list_current_documents(&self.inner.unsaved_inventory.devices)?;
        let mut devices = Vec::from_iter(documents.into_iter().map(|document| document.record));
        devices.sort_by_key(|record| record.device);
        Ok(devices)
    }

    /// Returns every host that has sent a frame: those with an IP address first, sorted by it.
    pub fn list_hosts(&self) -> Result<Vec<Host>> {
        let records = self.list_current_documents(&self.inner.unsaved_inventory.hosts)?;
        Ok(describe_hosts(records, &self.list_devices()?, &self.get_host_directory()?))
    }

    /// Returns the host that has `address`.
    pub fn find_host(&self, address: HostAddress) -> Result<Option<Host>> {
        Ok(self.list_hosts()?.into_iter().find(|host| host.has_address(address)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use parsers::Protocol;

    use super::*;

    #[test]
    fn inventory_keys_are_stable_and_differ_between_protocols() {
        let format_key = |protocol| format_device_key(&Device { ip: [10, 0, 1, 5].into(), protocol, unit: 3 });
        assert_eq!(format_key(Protocol::Modbus), "10.0.1.5 unit 3");
        assert_eq!(format_key(Protocol::Dnp3), "10.0.1.5 outstation 3");
        assert_eq!(BTreeSet::from(Protocol::ALL.map(format_key)).len(), Protocol::COUNT);
    }
}
