//! The alerts and the totals of each incident, so that no page has to group all alerts.

use std::sync::Arc;

use detector::alert::Severity;
use foldhash::{HashMap, HashSet};
use parsers::Timestamp;

use super::alert_index::AlertIndex;
use super::{AlertFilter, AlertIndexEntry, Store};
use crate::runtime::lock;

/// The sort keys of one incident, over all of its alerts.
#[derive(Clone, Copy)]
pub struct IncidentTotals {
    pub first_seen: Timestamp,
    /// `None` if it has no paging alert.
    pub latest_paging_time: Option<Timestamp>,
    pub max_severity: Severity,
    pub alert_count: usize,
}

impl IncidentTotals {
    fn from_alert(alert: &AlertIndexEntry) -> IncidentTotals {
        IncidentTotals {
            first_seen: alert.first_seen,
            latest_paging_time: alert.is_paging().then_some(alert.first_seen),
            max_severity: alert.severity,
            alert_count: 1,
        }
    }

    fn merge(self, other: IncidentTotals) -> IncidentTotals {
        IncidentTotals {
            first_seen: self.first_seen.min(other.first_seen),
            latest_paging_time: self.latest_paging_time.max(other.latest_paging_time),
            max_severity: self.max_severity.max(other.max_severity),
            alert_count: self.alert_count + other.alert_count,
        }
    }
}

struct IndexedIncident {
    /// The sorted keys of its alerts in [`AlertIndex::by_time`]. There is at least one.
    alert_keys: Vec<(Timestamp, Arc<str>)>,
    /// `None` from the removal of an alert until the next query.
    totals: Option<IncidentTotals>,
}

#[derive(Default)]
pub(super) struct IncidentIndex(HashMap<Arc<str>, IndexedIncident>);

impl IncidentIndex {
    pub fn insert(&mut self, alert: &AlertIndexEntry) {
        let key = (alert.first_seen, alert.id.clone());
        let totals = IncidentTotals::from_alert(alert);
        match self.0.get_mut(&*alert.incident) {
            Some(incident) => {
                incident.alert_keys.insert(incident.alert_keys.partition_point(|other| *other < key), key);
                incident.totals = incident.totals.map(|previous| previous.merge(totals));
            }
            None => {
                let id = if *alert.incident == *alert.id { alert.id.clone() } else { (*alert.incident).into() };
                self.0.insert(id, IndexedIncident { alert_keys: vec![key], totals: Some(totals) });
            }
        }
    }

    pub fn remove(&mut self, alert: &AlertIndexEntry) {
        let Some(incident) = self.0.get_mut(&*alert.incident) else { return };
        if let Ok(index) = incident.alert_keys.binary_search(&(alert.first_seen, alert.id.clone())) {
            incident.alert_keys.remove(index);
        }
        incident.totals = None;
        if incident.alert_keys.is_empty() {
            self.0.remove(&*alert.incident);
        }
    }
}

impl AlertIndex {
    /// Iterates over the alerts of the incident `id`, oldest first.
    pub(super) fn iter_incident<'a>(
        &'a self,
        id: &str,
    ) -> impl DoubleEndedIterator<Item = &'a AlertIndexEntry> + use<'a> {
        let keys = self.incidents.0.get(id).into_iter().flat_map(|incident| &incident.alert_keys);
        keys.filter_map(|key| self.by_time.get(key))
    }
}

impl Store {
    /// Returns, in no order, the incidents that have a paging alert. With a `filter`, one of their alerts must match it,
    /// and only then are alerts scanned.
    pub fn list_paging_incidents(&self, filter: Option<&AlertFilter>) -> Vec<(Arc<str>, IncidentTotals)> {
        let index = &mut *lock(&self.inner.alerts);
        for incident in index.incidents.0.values_mut().filter(|incident| incident.totals.is_none()) {
            let alerts = incident.alert_keys.iter().filter_map(|key| index.by_time.get(key));
            incident.totals = alerts.map(IncidentTotals::from_alert).reduce(IncidentTotals::merge);
        }
        let matching_ids =
            filter.map(|filter| HashSet::from_iter(index.iter_matching(filter).map(|alert| &*alert.incident)));
        let incidents = index.incidents.0.iter().filter_map(|(id, incident)| {
            let totals = incident.totals.filter(|totals| totals.latest_paging_time.is_some())?;
            matching_ids.as_ref().is_none_or(|ids| ids.contains(&**id)).then(|| (id.clone(), totals))
        });
        incidents.collect()
    }

    /// Calls `read` with the alerts of the incident `id`, oldest first. Returns `None` if it has none. The index is locked
    /// meanwhile, so `read` must not call the store.
    pub fn read_incident<T>(&self, id: &str, read: impl FnOnce(Vec<&AlertIndexEntry>) -> T) -> Option<T> {
        let index = lock(&self.inner.alerts);
        let alerts = Vec::from_iter(index.iter_incident(id));
        (!alerts.is_empty()).then(|| read(alerts))
    }
}
