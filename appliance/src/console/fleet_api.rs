//! The routes of the JSON API for a hub's commands, offers and keys.

use std::sync::Arc;

use anyhow::ensure;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::routing::{get, post};
use axum::{Extension, Router};
use serde::Deserialize;

use super::ConsoleState;
use super::api::{JsonResult, QueryPairs, StateExtractor, execute_request, parse_query};
use super::json_body::JsonBody;
use super::middleware::run_blocking;
use super::sessions::Session;
use crate::control::ApiRequest;
use crate::remote::{FleetRequest, OfferKind, write_offer_file};
use crate::triage::build_invalid_error;

/// The body of `POST /api/v1/commands`.
#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case", deny_unknown_fields)]
enum CommandRequest {
    FetchCapture { alert: String },
    Cancel { sensor: String, id: String, why: String },
}

pub(super) fn build_router() -> Router<Arc<ConsoleState>> {
    Router::new()
        .route("/commands", get(list_commands).post(post_command))
        .route("/offers", post(post_offer).layer(DefaultBodyLimit::max(OfferKind::Profile.get_max_bytes())))
        .route("/keys", get(list_keys))
}

async fn execute_fleet_request(state: Arc<ConsoleState>, session: Session, request: FleetRequest) -> JsonResult {
    execute_request(state, ApiRequest::Fleet { user: session.user_name, request }).await
}

async fn list_keys(State(state): StateExtractor, Extension(session): Extension<Session>) -> JsonResult {
    execute_fleet_request(state, session, FleetRequest::ListKeys).await
}

async fn list_commands(
    State(state): StateExtractor,
    Extension(session): Extension<Session>,
    Query(pairs): Query<QueryPairs>,
) -> JsonResult {
    let sensor = parse_query(&pairs, &["sensor"])?.get("sensor").map(String::from);
    execute_fleet_request(state, session, FleetRequest::ListCommands(sensor)).await
}

async fn post_command(
    State(state): StateExtractor,
    Extension(session): Extension<Session>,
    JsonBody(request): JsonBody<CommandRequest>,
) -> JsonResult {
    let request = match request {
        CommandRequest::FetchCapture { alert } => FleetRequest::FetchCapture { alert },
        CommandRequest::Cancel { sensor, id, why } => FleetRequest::Cancel { sensor, id, reason: why },
    };
    execute_fleet_request(state, session, request).await
}

/// The body is the file itself.
async fn post_offer(
    State(state): StateExtractor,
    Extension(session): Extension<Session>,
    Query(pairs): Query<QueryPairs>,
    content: Bytes,
) -> JsonResult {
    let store = state.store.clone();
    let build_request = move || {
        ensure!(store.is_hub(), build_invalid_error("only a hub makes offers"));
        let query = parse_query(&pairs, &["sensor", "kind", "why"])?;
        Ok(FleetRequest::Offer {
            sensors: query.get("sensor").into_iter().flat_map(|list| list.split(',')).map(String::from).collect(),
            kind: query.parse_value("kind")?.ok_or_else(|| build_invalid_error("`kind` is missing"))?,
            reason: query.get("why").unwrap_or_default().into(),
            digest: write_offer_file(store.directory(), &content)?,
        })
    };
    execute_fleet_request(state, session, run_blocking(build_request).await?).await
}
