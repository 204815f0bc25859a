//! The API routes of the audit report and of holds, and the audit journal's records of logins.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Json, Router};

use super::ConsoleState;
use super::api::{QueryPairs, build_download, parse_query};
use super::json_body::JsonBody;
use super::middleware::{ApiError, run_blocking};
use super::sessions::Session;
use super::views::audit::render_report;
use crate::audit::{HoldRequest, ReportRequest, apply_hold_request, build_report};
use crate::control::accounts::{Account, AccountRole};
use crate::store::{ActiveHold, AuditEvent, Store};

type StateExtractor = State<Arc<ConsoleState>>;

pub(super) fn build_router() -> Router<Arc<ConsoleState>> {
    Router::new().route("/audit/report", get(download_report)).route("/holds", get(list_holds).post(post_hold))
}

async fn download_report(
    State(state): StateExtractor,
    Extension(session): Extension<Session>,
    Query(pairs): Query<QueryPairs>,
) -> Result<impl IntoResponse, ApiError> {
    if session.get_role() != AccountRole::Operator {
        let message = "this request requires the operator role, because the report lists accounts and logins";
        return Err(ApiError::new(StatusCode::FORBIDDEN, message));
    }
    let build_response = move || {
        let query = parse_query(&pairs, &["from", "to", "sensor", "anchor", "format"])?;
        let is_html = match query.get("format") {
            None | Some("json") => false,
            Some("html") => true,
            Some(_) => return Err(query.build_invalid_value_error("format")),
        };
        let request = ReportRequest {
            period: query.parse_period()?,
            sensor: query.get("sensor").map(String::from),
            anchors: Vec::from_iter(query.parse_value("anchor")?),
        };
        let report = build_report(&state.store, state.sensor.as_ref(), &request)?;
        Ok(if is_html {
            build_download("text/html; charset=utf-8", "audit-report.html", render_report(&report).into_bytes())
        } else {
            build_download("application/json", "audit-report.json", serde_json::to_vec(&report)?)
        })
    };
    run_blocking(build_response).await
}

async fn list_holds(State(state): StateExtractor) -> Result<Json<Vec<ActiveHold>>, ApiError> {
    run_blocking(move || state.store.list_holds()).await.map(Json)
}

async fn post_hold(
    State(state): StateExtractor,
    Extension(session): Extension<Session>,
    JsonBody(request): JsonBody<HoldRequest>,
) -> Result<Json<ActiveHold>, ApiError> {
    run_blocking(move || apply_hold_request(&state.store, &session.user_name, request)).await.map(Json)
}

/// Records a login or a logout. It succeeds even if the store fails, so that operators can still read their alerts.
pub(super) async fn record_session_event(store: &Store, event: AuditEvent) {
    let store = store.clone();
    let record_event = move || {
        store.record_audit_event(&event);
        store.sync_journal()
    };
    let _ = run_blocking(record_event).await;
}

/// Records a failed login with the `name` that was entered, if that is an account's. It blocks.
pub(super) fn record_failed_login(store: &Store, name: Option<&str>, address: IpAddr, cause: &str) {
    let user = name.filter(|name| matches!(store.get_document::<Account>(name), Ok(Some(_)))).map(String::from);
    if store.record_limited_audit_event(&AuditEvent::FailedLogin { user, address, cause: cause.into() }) {
        let _ = store.sync_journal();
    }
}
