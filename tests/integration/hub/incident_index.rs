//! The store's index of incidents, compared with a scan of all alerts.

use std::collections::BTreeMap;

use appliance::store::{AlertFilter, AlertIndexEntry, Store, StoredAlert};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::json;

use crate::support::directory::TestDirectory;
use crate::support::hub::{build_alert, format_id, with_fields};

#[test]
fn the_index_equals_a_scan_after_each_insertion_revision_move_and_removal() {
    let directory = TestDirectory::new();
    let store = Store::create(&directory.get_path("store")).unwrap();
    let mut random = Pcg64::seed_from_u64(7);
    for revision in 1..400 {
        let number = random.random_range(0..30);
        let incident = format_id(random.random_range(0..8));
        match random.random_range(0..4) {
            0 => store.remove_alert(&format_id(number)).unwrap(),
            1 => store.set_alert_incident(&format_id(number), &incident).unwrap(),
            _ => {
                let severity = ["low", "low", "medium", "high"][random.random_range(0..4)];
                let changes = json!({ "incident": incident, "revision": revision, "severity": severity });
                let alert = with_fields(build_alert(number, 66, random.random_range(0..10)), changes);
                store
                    .put_alert(&StoredAlert { alert: serde_json::from_value(alert).unwrap(), is_replay: false }, false)
                    .unwrap();
            }
        }
        let mut scanned = BTreeMap::<String, Vec<AlertIndexEntry>>::new();
        store.for_each_index_entry(&AlertFilter::default(), |alert| {
            scanned.entry(alert.incident.to_string()).or_default().insert(0, alert.clone());
        });
        scanned.retain(|_, alerts| alerts.iter().any(AlertIndexEntry::is_paging));
        let incidents = store.list_paging_incidents(None);
        assert_eq!(incidents.len(), scanned.len());
        for (id, totals) in incidents {
            let alerts = &scanned[&*id];
            let indexed_ids =
                store.read_incident(&id, |alerts| Vec::from_iter(alerts.iter().map(|alert| alert.id.clone())));
            assert_eq!(indexed_ids.unwrap(), Vec::from_iter(alerts.iter().map(|alert| alert.id.clone())));
            assert_eq!((totals.alert_count, totals.first_seen), (alerts.len(), alerts[0].first_seen));
            assert_eq!(Some(totals.max_severity), alerts.iter().map(|alert| alert.severity).max());
            assert_eq!(
                totals.latest_paging_time,
                alerts.iter().rfind(|alert| alert.is_paging()).map(|alert| alert.first_seen)
            );
        }
    }
}
