//! The alerts that the hub raises itself, about a sensor or about its own connection and store.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use detector::alert::Alert;
use detector::behaviour::Behaviour;

use super::alert_writer::AlertWriter;
use crate::runtime::{build_sensor_alert, read_wall_clock};
use crate::store::{AlertFilter, AlertKey, Store, StoredAlert};

/// Returns an ongoing alert about `sensor`. Its key is unique.
pub fn build_hub_alert(sensor: &str, behaviour: Behaviour, summary: String) -> StoredAlert {
    let alert = build_sensor_alert(behaviour, read_wall_clock(), summary);
    let key = AlertKey::format(&format!("{}{}{:02x}", AlertKey::HUB_ID_PREFIX, alert.id, behaviour as u8), sensor);
    StoredAlert { alert: Alert { incident: key.clone(), id: key, ..alert }, is_replay: false }
}

/// Keeps at most one alert ongoing for each sensor and behaviour, also across restarts.
pub struct OwnAlerts {
    /// The keys of the ongoing alerts, by sensor name.
    ongoing: BTreeMap<String, BTreeMap<Behaviour, Arc<str>>>,
}

impl OwnAlerts {
    pub fn from_store(store: &Store) -> OwnAlerts {
        let mut ongoing = BTreeMap::<String, BTreeMap<_, _>>::new();
        store.for_each_index_entry(&AlertFilter::default(), |entry| {
            if !entry.has_ended
                && let key @ AlertKey { sensor: Some(sensor), .. } = AlertKey::parse(&entry.id)
                && key.is_hub_alert()
            {
                ongoing.entry(sensor.into()).or_default().insert(entry.behaviour, entry.id.clone());
            }
        });
        OwnAlerts { ongoing }
    }

    pub fn is_ongoing(&self, sensor: &str, behaviour: Behaviour) -> bool {
        self.ongoing.get(sensor).is_some_and(|keys| keys.contains_key(&behaviour))
    }

    /// Iterates over the sensors that have an ongoing alert of `behaviour`.
    pub fn iter_sensors(&self, behaviour: Behaviour) -> impl Iterator<Item = &str> {
        self.ongoing.keys().map(String::as_str).filter(move |sensor| self.is_ongoing(sensor, behaviour))
    }

    /// Does nothing if such an alert is ongoing.
    pub fn raise_alert(
        &mut self,
        writer: &mut AlertWriter,
        sensor: &str,
        behaviour: Behaviour,
        format_summary: impl FnOnce() -> String,
    ) -> Result<()> {
        if !self.is_ongoing(sensor, behaviour) {
            let stored = build_hub_alert(sensor, behaviour, format_summary());
            let key = stored.alert.id.as_str().into();
            writer.write_revision(stored, false)?;
            self.ongoing.entry(sensor.into()).or_default().insert(behaviour, key);
        }
        Ok(())
    }

    /// Does nothing unless such an alert is ongoing.
    pub fn end_alert(&mut self, writer: &mut AlertWriter, sensor: &str, behaviour: Behaviour) -> Result<()> {
        let Some(key) = self.ongoing.get_mut(sensor).and_then(|keys| keys.remove(&behaviour)) else { return Ok(()) };
        writer.end_alert(&key, |alert| {
            alert.revision += 1;
            alert.last_seen = alert.last_seen.max(read_wall_clock());
        })
    }
}
