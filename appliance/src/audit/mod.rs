//! Evidence for an audit: the report of a period, holds on incidents, and the threads that keep the audit journal's
//! record of coverage and apply retention by age. The journal itself is part of the store.

mod alerts;
mod coverage;
mod fleet_recorder;
mod holds;
mod monitor;
mod report;
mod status_recorder;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use alerts::{DelayStats, ReportedAlert};
pub use holds::{HoldAction, HoldRequest, apply_hold_request};
pub use monitor::AuditMonitor;
pub use report::{AuditReport, ReportRequest, build_report};

use crate::runtime::Health;
use crate::store::{ActiveHold, AuditAnchor, AuditEntry, AuditVerification, Store, TimeRange};

/// A request from the command line. The serde names are part of the control socket's protocol.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AuditRequest {
    Report(ReportRequest),
    /// Verifies the journal, also against these anchors.
    Verify(Vec<AuditAnchor>),
    /// Lists the events in `period` that have one of `types`, or any type if that is empty. The verification follows.
    Log {
        period: TimeRange,
        types: Vec<String>,
    },
    Holds,
    ChangeHold {
        user: String,
        request: HoldRequest,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AuditResponse {
    Report(Box<AuditReport>),
    Verification(AuditVerification),
    Entry(AuditEntry),
    Hold(ActiveHold),
}

/// Executes `request`, and calls `emit` for each response. `process` is the sensor or the hub that runs on `store`.
pub fn handle_audit_request(
    store: &Store,
    process: Option<&Health>,
    request: AuditRequest,
    mut emit: impl FnMut(AuditResponse) -> Result<()>,
) -> Result<()> {
    match request {
        AuditRequest::Report(request) => emit(AuditResponse::Report(build_report(store, process, &request)?.into())),
        AuditRequest::Verify(anchors) => emit(AuditResponse::Verification(store.verify_audit_journal(&anchors)?)),
        AuditRequest::Log { period, types } => {
            let verification = store.read_audit_journal(&[], |record| {
                let time = record.get_event_time();
                let has_type = types.is_empty() || types.iter().any(|name| name == record.event_type);
                let entry = (has_type && period.overlaps(time, time)).then(|| record.to_entry()).flatten();
                entry.map_or(Ok(()), |entry| emit(AuditResponse::Entry(entry)))
            })?;
            emit(AuditResponse::Verification(verification))
        }
        AuditRequest::Holds => store.list_holds()?.into_iter().map(AuditResponse::Hold).try_for_each(emit),
        AuditRequest::ChangeHold { user, request } => {
            emit(AuditResponse::Hold(apply_hold_request(store, &user, request)?))
        }
    }
}
