//! The actions that an operator can request, and the errors for a rejected request.

use std::collections::BTreeMap;
use std::net::IpAddr;

use parsers::Timestamp;
use serde::{Deserialize, Serialize};

use super::ProfileAction;
use crate::store::Verdict;

/// `alert` and `alerts` are alert ids. Unknown keys are rejected, because a misspelt `lines` or `hosts` would widen
/// the action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
pub enum TriageAction {
    Acknowledge {
        alerts: Vec<String>,
    },
    Close {
        alerts: Vec<String>,
        verdict: Verdict,
    },
    Reopen {
        alerts: Vec<String>,
    },
    /// Adds baseline `lines` of the alert to the accepted entries. `None` means all of its lines.
    Accept {
        alert: String,
        lines: Option<Vec<String>>,
    },
    Mute {
        alert: String,
        until: Timestamp,
    },
    /// Adds a maintenance window. `from` defaults to now, and `hosts` to the whole site.
    Maintenance {
        from: Option<Timestamp>,
        until: Timestamp,
        hosts: Option<Vec<IpAddr>>,
        /// The sensor to which a hub sends it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        sensor: Option<String>,
    },
    /// Removes the suppression rule with the id `rule`.
    Undo {
        rule: String,
    },
    /// Applied by [`crate::lifecycle`], and recorded in the same log.
    Profile(ProfileAction),
    /// An event of central triage other than a decision, such as an offer or a failed command. It cannot be requested.
    Remote {
        alerts: Vec<String>,
    },
}

impl TriageAction {
    /// Returns true if the action changes only the status of alerts, and adds no rule.
    pub fn is_status_change(&self) -> bool {
        matches!(self, TriageAction::Acknowledge { .. } | TriageAction::Close { .. } | TriageAction::Reopen { .. })
    }

    /// Returns a change of status for the alerts `ids` instead of its own. Any other action is returned unchanged.
    pub fn with_alerts(&self, ids: Vec<String>) -> TriageAction {
        match self {
            TriageAction::Acknowledge { .. } => TriageAction::Acknowledge { alerts: ids },
            TriageAction::Close { verdict, .. } => TriageAction::Close { alerts: ids, verdict: *verdict },
            TriageAction::Reopen { .. } => TriageAction::Reopen { alerts: ids },
            other => other.clone(),
        }
    }

    /// Returns the ids of the alerts that the action names.
    pub fn get_alert_ids(&self) -> &[String] {
        match self {
            TriageAction::Acknowledge { alerts }
            | TriageAction::Close { alerts, .. }
            | TriageAction::Reopen { alerts }
            | TriageAction::Remote { alerts } => alerts,
            TriageAction::Accept { alert, .. } | TriageAction::Mute { alert, .. } => std::slice::from_ref(alert),
            TriageAction::Maintenance { .. } | TriageAction::Undo { .. } => &[],
            TriageAction::Profile(action) => action.get_alert_ids(),
        }
    }

    pub fn get_alert_ids_mut(&mut self) -> &mut [String] {
        match self {
            TriageAction::Acknowledge { alerts }
            | TriageAction::Close { alerts, .. }
            | TriageAction::Reopen { alerts }
            | TriageAction::Remote { alerts } => alerts,
            TriageAction::Accept { alert, .. } | TriageAction::Mute { alert, .. } => std::slice::from_mut(alert),
            TriageAction::Maintenance { .. } | TriageAction::Undo { .. } => &mut [],
            TriageAction::Profile(action) => action.get_alert_ids_mut(),
        }
    }
}

/// An action with its reason. This is the body of `POST /api/v1/decisions`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TriageRequest {
    #[serde(default, rename = "why")]
    pub reason: String,
    /// The revision that the operator saw, by alert id. For an alert that is not listed, the latest is assumed.
    #[serde(default)]
    pub revisions: BTreeMap<String, u32>,
    #[serde(flatten)]
    pub action: TriageAction,
}

/// An error in the request, as opposed to a failure of the store.
#[derive(Debug, thiserror::Error)]
pub enum TriageError {
    /// The value names the missing resource, such as "alert 12ab".
    #[error("there is no {0}")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    /// The alert has changed since the operator saw it.
    #[error("{0}")]
    Conflict(String),
}

pub fn build_invalid_error(message: impl Into<String>) -> TriageError {
    TriageError::Invalid(message.into())
}
