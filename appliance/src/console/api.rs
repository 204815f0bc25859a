//! The JSON API, which `docs/api.md` describes. The command line sends the same [`ApiRequest`]s over the control
//! socket.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use axum::extract::{ConnectInfo, Path, Query, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use super::ConsoleState;
use super::audit_api::{self, record_failed_login, record_session_event};
use super::json_body::JsonBody;
use super::middleware::{ApiError, run_blocking};
use super::sessions::{ATTEMPT_PERIOD, Session};
use super::views::{QueryParameters, ROWS_PER_PAGE};
use crate::control::api::handle_api_request;
use crate::control::{ApiRequest, accounts};
use crate::runtime::{Health, lock};
use crate::store::{AuditEvent, Store, StoredAlert};
use crate::triage::{self, TriageError, TriageRequest, build_invalid_error};

pub(super) type StateExtractor = State<Arc<ConsoleState>>;
pub(super) type JsonResult = Result<Json<Value>, ApiError>;

pub(super) fn build_router() -> Router<Arc<ConsoleState>> {
    Router::new()
        .route("/login", post(handle_login))
        .route("/logout", post(handle_logout))
        .route("/status", get(async |State(state): StateExtractor| Json(state.sensor.as_ref().map(Health::get_status))))
        .merge(super::list_api::build_router())
        .merge(audit_api::build_router())
        .merge(super::fleet_api::build_router())
        .route("/alerts/{id}", get(get_alert))
        .route("/alerts/{id}/capture", get(download_capture))
        .route("/rules", get(async |State(state): StateExtractor| execute_request(state, ApiRequest::Rules).await))
        .route("/decisions", get(list_decisions).post(post_decision))
        .route("/profile", get(async |State(state): StateExtractor| execute_request(state, ApiRequest::Profile).await))
        .route("/profile/candidates/{id}", serve_by_number(ApiRequest::Candidate))
        .route("/profile/versions/{id}", serve_by_number(ApiRequest::ProfileVersion))
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is no such route"))
}

/// Returns a GET handler that executes the request for the number in the route's `{id}`.
fn serve_by_number(build_request: fn(u32) -> ApiRequest) -> axum::routing::MethodRouter<Arc<ConsoleState>> {
    get(async move |State(state): StateExtractor, Path(id): Path<String>| {
        execute_request(state, build_request(super::views::profile_review::parse_number(&id)?)).await
    })
}

pub(super) async fn execute_request(state: Arc<ConsoleState>, request: ApiRequest) -> JsonResult {
    run_blocking(move || handle_api_request(&state.store, state.sensor.as_ref(), request)).await.map(Json)
}

#[derive(Deserialize)]
struct Credentials {
    name: String,
    password: String,
}

async fn handle_login(
    State(state): StateExtractor,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    JsonBody(Credentials { name, password }): JsonBody<Credentials>,
) -> Result<impl IntoResponse, ApiError> {
    // Only one hash is computed at a time: each takes 19 MB and a CPU core, which the packet loop needs.
    static HASH_LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let name = name.trim().to_lowercase();
    if !lock(&state.sessions).begin_attempt(&name, peer.ip(), Instant::now()) {
        let record_failure = move || {
            record_failed_login(&state.store, Some(&name), peer.ip(), "too many failed logins");
            Ok(())
        };
        run_blocking(record_failure).await?;
        let message = format!("too many failed logins; wait {} minutes", ATTEMPT_PERIOD.as_secs() / 60);
        return Err(ApiError::new(StatusCode::TOO_MANY_REQUESTS, message));
    }
    let hash_guard = HASH_LOCK.lock().await;
    let store = state.store.clone();
    let account_name = name.clone();
    let verify_password = move || {
        // The closure owns the guard, because hashing continues even if the client disconnects.
        let _hash_guard = hash_guard;
        let account = accounts::verify_password(&store, &account_name, &password)?;
        if account.is_none() {
            record_failed_login(&store, Some(&account_name), peer.ip(), "invalid name or password");
        }
        Ok(account)
    };
    let verified = run_blocking(verify_password).await?;
    let Some(account) = verified else {
        // The name is not logged, because users sometimes type their password into that field.
        info!(peer = %peer.ip(), "console: a login from {} failed", peer.ip());
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, "invalid name or password"));
    };
    lock(&state.sessions).record_success(&name, peer.ip());
    let role = account.role;
    let session = state.start_session(&name, Some(account))?;
    record_session_event(&state.store, AuditEvent::Login { user: name.clone(), address: peer.ip() }).await;
    Ok((session.cookie_header, Json(json!({ "name": name, "role": role, "token": session.token }))))
}

async fn handle_logout(
    State(state): StateExtractor,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Extension(session): Extension<Session>,
) -> Json<Value> {
    lock(&state.sessions).remove_session(&session);
    record_session_event(&state.store, AuditEvent::Logout { user: session.user_name, address: peer.ip() }).await;
    Json(json!({}))
}

async fn post_decision(
    State(state): StateExtractor,
    Extension(session): Extension<Session>,
    JsonBody(request): JsonBody<TriageRequest>,
) -> JsonResult {
    execute_request(state, ApiRequest::Triage { user: session.user_name, request }).await
}

pub(super) type QueryPairs = Vec<(String, String)>;

/// Rejects a key that is not in `valid_keys`, and a duplicate other than `kind`. Ignoring either would return a
/// misleading result.
pub(super) fn parse_query(pairs: &QueryPairs, valid_keys: &[&str]) -> Result<QueryParameters> {
    for (index, (key, _)) in pairs.iter().enumerate() {
        let message = format!("unknown parameter `{key}`; expected one of {}", valid_keys.join(", "));
        ensure!(valid_keys.contains(&key.as_str()), build_invalid_error(message));
        let is_duplicate = key != "kind" && pairs[..index].iter().any(|(earlier, _)| earlier == key);
        ensure!(!is_duplicate, build_invalid_error(format!("duplicate parameter `{key}`")));
    }
    Ok(serde_json::from_value(json!(pairs))?)
}

async fn list_decisions(State(state): StateExtractor, Query(pairs): Query<QueryPairs>) -> JsonResult {
    let query = parse_query(&pairs, &["alert", "page"])?;
    let alert = query.get("alert").map(String::from);
    execute_request(state, ApiRequest::Decisions { alert, skip: query.get_skip_count()?, limit: ROWS_PER_PAGE }).await
}

/// Returns the alert with its triage state.
pub(super) fn to_alert_json(store: &Store, StoredAlert { alert, is_replay }: StoredAlert) -> Result<Value> {
    let triage::TriageState { status, verdict } = triage::get_triage_state(store, &alert.id)?;
    let is_open = store.get_index_entry(&alert.id).is_some_and(|entry| entry.is_open());
    let mut record =
        json!({ "standing": status, "verdict": verdict, "open": is_open, "replay": is_replay, "alert": alert });
    if let Some(sensor) = crate::store::AlertKey::parse(&alert.id).sensor {
        record["sensor"] = sensor.into();
    }
    Ok(record)
}

async fn get_alert(State(state): StateExtractor, Path(id): Path<String>) -> JsonResult {
    let build_response = move || {
        let id = triage::resolve_alert_id(&state.store, &id)?;
        let stored = state.store.get_alert(&id)?.ok_or_else(|| TriageError::NotFound(format!("alert {id}")))?;
        to_alert_json(&state.store, stored).map(Json)
    };
    run_blocking(build_response).await
}

/// Returns a response that a browser saves as the file `name`.
pub(super) fn build_download(media_type: &str, name: &str, bytes: Vec<u8>) -> impl IntoResponse + use<> {
    ([(CONTENT_TYPE, media_type.to_owned()), (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\""))], bytes)
}

async fn download_capture(State(state): StateExtractor, Path(id): Path<String>) -> Result<impl IntoResponse, ApiError> {
    let build_response = move || {
        let path = state
            .store
            .find_evidence_file(&id)
            .ok_or_else(|| TriageError::NotFound(format!("capture of alert {id}")))?;
        Ok(build_download("application/x-pcapng", &format!("{}.pcapng", id.replace(':', "@")), std::fs::read(path)?))
    };
    run_blocking(build_response).await
}
