//! What a hub's store holds besides alerts: its sensors and their inventories. Both are also kept in memory.
//!
//! Two sensors can raise alerts with the same id, so a hub stores each alert under the key `SENSOR:ID`. That key is the
//! alert's `id` everywhere in the hub's process, and the outputs split it again.

mod inventory;
mod sensor;
mod triage;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use parsers::Timestamp;
use serde::{Deserialize, Serialize};

pub use inventory::{FleetHost, InventoryPage, MAX_INVENTORY_PAGE_BYTES, MAX_INVENTORY_PAGES};
pub use sensor::{SensorInstance, SensorOutage, SensorRecord, SensorReport, SensorState};
pub use triage::{DecidedState, FleetTriage};

use super::{AuditEvent, Document, Store};
use crate::runtime::{lock, read_wall_clock};

/// The size limit of all inventory pages together, in hosts.
const MAX_FLEET_HOSTS: usize = 100_000;

/// The parts of an alert's key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AlertKey<'a> {
    /// The alert's id at its sensor.
    pub id: &'a str,
    /// `None` unless the alert is in a hub.
    pub sensor: Option<&'a str>,
}

impl AlertKey<'_> {
    /// Starts the id of each alert that a hub raises itself. No id from a sensor has a dot.
    pub const HUB_ID_PREFIX: &'static str = "hub.";

    pub fn is_hub_alert(self) -> bool {
        self.sensor.is_some() && self.id.starts_with(AlertKey::HUB_ID_PREFIX)
    }

    pub fn parse(key: &str) -> AlertKey<'_> {
        let parts = key.split_once(':');
        AlertKey { id: parts.map_or(key, |(_, id)| id), sensor: parts.map(|(sensor, _)| sensor) }
    }

    /// Returns the key under which a hub stores the alert `id` of `sensor`.
    pub fn format(id: &str, sensor: &str) -> String {
        format!("{sensor}:{id}")
    }
}

/// Marks the store of a hub. It is random, and names the hub's session at the broker.
#[derive(Serialize, Deserialize)]
struct HubId(String);

impl Document for HubId {
    const TABLE: &'static str = "hub";
}

/// The latest `first_seen` of a sensor's evicted alerts, by sensor name.
#[derive(Serialize, Deserialize)]
struct EvictionWatermark(Timestamp);

impl Document for EvictionWatermark {
    const TABLE: &'static str = "fleet-evictions";
}

#[derive(Default)]
pub(super) struct FleetIndex {
    hub_id: Option<String>,
    sensors: BTreeMap<String, Arc<SensorRecord>>,
    /// By sensor name, and then by page index.
    inventories: BTreeMap<String, BTreeMap<usize, Arc<InventoryPage>>>,
    host_count: usize,
}

impl FleetIndex {
    fn get_page(&self, sensor: &str, page_index: usize) -> Option<&Arc<InventoryPage>> {
        self.inventories.get(sensor)?.get(&page_index)
    }

    fn insert_page(&mut self, sensor: &str, page_index: usize, page: InventoryPage) {
        self.host_count += page.hosts.len();
        let previous = self.inventories.entry(sensor.into()).or_default().insert(page_index, page.into());
        self.host_count -= previous.map_or(0, |page| page.hosts.len());
    }
}

/// The hosts that one sensor has seen.
pub struct SensorInventory {
    pub sensor: String,
    pub pages: Vec<Arc<InventoryPage>>,
}

impl SensorInventory {
    pub fn iter_hosts(&self) -> impl Iterator<Item = &FleetHost> {
        self.pages.iter().flat_map(|page| &page.hosts)
    }

    /// Returns the number of hosts that the sensor knows, which may be more than it publishes.
    pub fn get_total_count(&self) -> usize {
        self.pages.first().map_or(0, |page| page.total_count)
    }
}

fn format_page_key(sensor: &str, page_index: usize) -> String {
    format!("{sensor}/{page_index}")
}

impl Store {
    pub(super) fn load_fleet(&self) -> Result<()> {
        let mut fleet = FleetIndex { hub_id: self.get_document("")?.map(|HubId(id)| id), ..FleetIndex::default() };
        fleet
            .sensors
            .extend(self.list_documents::<SensorRecord>("")?.into_iter().map(|(name, record)| (name, record.into())));
        for (key, page) in self.list_documents::<InventoryPage>("")? {
            if let Some((sensor, page_index)) = key.split_once('/') {
                fleet.insert_page(sensor, page_index.parse()?, page);
            }
        }
        *lock(&self.inner.fleet) = fleet;
        Ok(())
    }

    pub fn is_hub(&self) -> bool {
        lock(&self.inner.fleet).hub_id.is_some()
    }

    pub fn get_hub_id(&self) -> Option<String> {
        lock(&self.inner.fleet).hub_id.clone()
    }

    /// Durably makes this the store of a hub.
    pub fn set_hub_id(&self, id: &str) -> Result<()> {
        self.put_document("", &HubId(id.into()))?;
        lock(&self.inner.fleet).hub_id = Some(id.into());
        self.sync()
    }

    /// Returns the keys of the alerts that have the `id` at their sensors. It is empty unless the store is a hub's.
    pub fn find_alert_keys(&self, id: &str) -> Vec<String> {
        if AlertKey::parse(id).sensor.is_some() {
            return Vec::new();
        }
        let keys = self.list_sensors().into_iter().map(|record| AlertKey::format(id, &record.name));
        keys.filter(|key| self.get_index_entry(key).is_some()).collect()
    }

    /// Returns the sensors, sorted by name.
    pub fn list_sensors(&self) -> Vec<Arc<SensorRecord>> {
        lock(&self.inner.fleet).sensors.values().cloned().collect()
    }

    pub fn get_sensor(&self, name: &str) -> Option<Arc<SensorRecord>> {
        lock(&self.inner.fleet).sensors.get(name).cloned()
    }

    /// Replaces the record in memory only, as is enough for a heartbeat.
    pub fn cache_sensor(&self, record: SensorRecord) {
        lock(&self.inner.fleet).sensors.insert(record.name.clone(), record.into());
    }

    pub fn put_sensor(&self, record: SensorRecord) -> Result<()> {
        self.record_sensor_change(&record.name, Some(&record));
        self.put_document(&record.name, &record)?;
        self.cache_sensor(record);
        Ok(())
    }

    /// Records in the audit journal the outage that ends, and whether monitoring begins or ends, when the sensor `name`
    /// gets the `new` record, or for `None` is removed. A record keeps only its latest outages.
    fn record_sensor_change(&self, name: &str, new: Option<&SensorRecord>) {
        let old = self.get_sensor(name);
        let old = old.as_deref();
        if let Some(SensorOutage { start, end: None, cause }) = old.and_then(|old| old.outages.last()) {
            let end = match new {
                Some(new) => new
                    .outages
                    .iter()
                    .rfind(|outage| outage.start == *start && outage.cause == *cause)
                    .and_then(|outage| outage.end),
                None => Some(read_wall_clock()),
            };
            if let Some(end) = end {
                self.record_audit_event(&AuditEvent::Outage {
                    sensor: Some(name.into()),
                    start: *start,
                    end,
                    cause: cause.clone(),
                });
            }
        }
        let [was_monitored, is_monitored] = [old, new].map(|record| record.is_some_and(SensorRecord::is_monitored));
        if was_monitored != is_monitored {
            self.record_audit_event(&AuditEvent::Fleet { sensor: name.into(), is_monitored });
        }
    }

    /// Removes the sensor and its inventory. Its alerts stay.
    pub fn remove_sensor(&self, name: &str) -> Result<()> {
        self.record_sensor_change(name, None);
        let mut fleet = lock(&self.inner.fleet);
        for (page_index, page) in fleet.inventories.remove(name).unwrap_or_default() {
            fleet.host_count -= page.hosts.len();
            self.remove_document::<InventoryPage>(&format_page_key(name, page_index))?;
        }
        fleet.sensors.remove(name);
        self.remove_document::<SensorRecord>(name)
    }

    /// Returns false, and stores nothing, if the fleet would have more than `MAX_FLEET_HOSTS`.
    pub fn put_inventory_page(&self, sensor: &str, page_index: usize, page: InventoryPage) -> Result<bool> {
        let mut fleet = lock(&self.inner.fleet);
        let replaced_count = fleet.get_page(sensor, page_index).map_or(0, |page| page.hosts.len());
        if fleet.host_count - replaced_count + page.hosts.len() > MAX_FLEET_HOSTS {
            return Ok(false);
        }
        self.put_document(&format_page_key(sensor, page_index), &page)?;
        fleet.insert_page(sensor, page_index, page);
        Ok(true)
    }

    /// Returns the inventory of `sensor`, or for `None` of every sensor, sorted by name.
    pub fn list_inventories(&self, sensor: Option<&str>) -> Vec<SensorInventory> {
        let fleet = lock(&self.inner.fleet);
        let selected = fleet.inventories.iter().filter(|(name, _)| sensor.is_none_or(|sensor| sensor == *name));
        let inventories = selected.map(|(name, pages)| {
            // The broker retains the later pages of an inventory that has shrunk.
            let page_count = pages.values().next().map_or(0, |page| page.page_count);
            let pages = pages.range(..page_count).map(|(_, page)| page.clone()).collect();
            SensorInventory { sensor: name.clone(), pages }
        });
        inventories.collect()
    }

    /// Alerts of `sensor` up to this `first_seen` may be absent because they were evicted.
    pub fn get_eviction_watermark(&self, sensor: &str) -> Result<Option<Timestamp>> {
        Ok(self.get_document(sensor)?.map(|EvictionWatermark(time)| time))
    }

    pub(super) fn raise_eviction_watermark(&self, sensor: &str, first_seen: Timestamp) -> Result<()> {
        let is_higher = self.get_eviction_watermark(sensor)? < Some(first_seen);
        if is_higher { self.put_document(sensor, &EvictionWatermark(first_seen)) } else { Ok(()) }
    }
}
