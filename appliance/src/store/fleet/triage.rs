//! The triage state of an alert at a hub, which follows from the sensor's last report and the hub's own decision.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::runtime::lock;
use crate::store::{Document, Store, TriageStatus, Verdict};

/// A triage state, which holds until the alert escalates after `revision`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DecidedState {
    #[serde(rename = "standing")]
    pub status: TriageStatus,
    pub verdict: Option<Verdict>,
    /// Who recorded `verdict`.
    #[serde(rename = "who")]
    pub user: Option<String>,
    pub revision: u32,
}

/// Stored under the alert's key, possibly before the alert itself.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FleetTriage {
    pub reported: Option<DecidedState>,
    /// The hub's decision, unless the sensor has reported since. It takes precedence over `reported`.
    pub local: Option<DecidedState>,
    /// The id of the pending command that carries `local`.
    pub command: Option<String>,
}

impl Document for FleetTriage {
    const TABLE: &'static str = "fleet-triage";
}

impl FleetTriage {
    /// Returns the state of an alert that last escalated in `escalation_revision`, or `None` if it is new.
    pub fn find_state(&self, escalation_revision: u32) -> Option<&DecidedState> {
        self.local.iter().chain(&self.reported).find(|state| state.revision >= escalation_revision)
    }
}

impl Store {
    /// Applies `edit` to the record of the alert `key`, and sets the alert's status from the result.
    pub fn edit_fleet_triage(&self, key: &str, edit: impl FnOnce(&mut FleetTriage)) -> Result<()> {
        let mut index = lock(&self.inner.alerts);
        let previous: FleetTriage = self.get_document(key)?.unwrap_or_default();
        let mut triage = previous.clone();
        edit(&mut triage);
        if triage != previous {
            self.put_document(key, &triage)?;
        }
        if let Some(entry) = index.get_mut(key) {
            let status = triage.find_state(entry.escalation_revision).map_or_default(|state| state.status);
            if entry.triage_status != status {
                self.put_document(key, &status)?;
                entry.triage_status = status;
            }
        }
        Ok(())
    }

    /// Applies a state that arrived before the stored revision of the alert `key` did.
    pub fn refresh_fleet_triage(&self, key: &str) -> Result<()> {
        self.edit_fleet_triage(key, |_| {})
    }
}
