//! The routes of the HTML pages and the static assets.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use axum::extract::{ConnectInfo, Path, Query, State};
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_TYPE, COOKIE};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get};
use axum::{Extension, Router};
use cookie::Cookie;
use jiff::tz::TimeZone;

use super::audit_api::{record_failed_login, record_session_event};
use super::middleware::{ApiError, run_blocking};
use super::sessions::Session;
use super::views::{self, Page, QueryParameters, ViewContext};
use super::{ConsoleState, get_local_user_name};
use crate::control::accounts;
use crate::render::time_zone::with_display_zone;
use crate::runtime::{Health, lock};
use crate::store::AuditEvent;
use crate::triage::TriageError;

/// The cookie in which the script stores the IANA name of the display zone.
const TIME_ZONE_COOKIE: &str = "gridtap-time-zone";

type View = fn(&ViewContext, &QueryParameters) -> Result<Page>;

pub fn build_router() -> Router<Arc<ConsoleState>> {
    let serve_asset =
        |media_type: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, media_type)], text));
    Router::new()
        .route("/", serve_view(views::overview::render_page))
        .route("/alerts", serve_view(views::alerts::render_page))
        .route("/alerts/{id}", serve_view(views::alert::render_page))
        .route("/incidents", serve_view(views::incident_list::render_page))
        .route("/incidents/{id}", serve_view(views::incidents::render_page))
        .route("/devices", serve_view(views::devices::render_page))
        .route("/device", serve_view(views::device::render_page))
        .route("/devices/group", serve_view(views::topology::render_group_page))
        .route("/point", serve_view(views::point::render_page))
        .route("/hosts", serve_view(views::hosts::render_page))
        .route("/hosts/{id}", serve_view(views::host::render_page))
        .route("/signals", serve_view(views::signals::render_page))
        .route("/controls", serve_view(views::controls::render_page))
        .route("/sensor", serve_view(views::fleet_sensor::render_page))
        .route("/inventory", serve_view(views::fleet_inventory::render_page))
        .route("/triage", serve_view(views::triage::render_page))
        .route("/audit", serve_view(views::audit::render_page))
        .route("/profile", serve_view(views::profile::render_page))
        .route("/profile/candidates/{id}", serve_view(views::profile_review::render_candidate_page))
        .route("/profile/versions/{id}", serve_view(views::profile_review::render_version_page))
        .fallback(serve_view(|_, _| Err(TriageError::NotFound("such page".into()).into())))
        .route("/login", get(handle_login_page))
        .route("/console.css", serve_asset("text/css; charset=utf-8", views::STYLESHEET))
        .route("/console.js", serve_asset("text/javascript; charset=utf-8", include_str!("assets/console.js")))
        .route("/icon.svg", serve_asset("image/svg+xml", views::ICON_SVG))
}

/// Returns a GET handler for `view`. An `{id}` in the route is passed as [`QueryParameters::path_id`].
fn serve_view(view: View) -> MethodRouter<Arc<ConsoleState>> {
    get(
        async move |State(state): State<Arc<ConsoleState>>,
                    Extension(session): Extension<Session>,
                    headers: HeaderMap,
                    id: Option<Path<String>>,
                    Query(mut query): Query<QueryParameters>| {
            query.path_id = id.map_or_default(|Path(id)| id);
            let render = move || render_view(&state, &session, &query, view);
            run_blocking(move || Ok(with_display_zone(find_time_zone(&headers).unwrap_or(TimeZone::UTC), render))).await
        },
    )
}

/// Returns the zone that the user has selected, unless the system's database lacks it.
fn find_time_zone(headers: &HeaderMap) -> Option<TimeZone> {
    let mut cookies = Cookie::split_parse(headers.get(COOKIE)?.to_str().ok()?).flatten();
    TimeZone::get(cookies.find(|cookie| cookie.name() == TIME_ZONE_COOKIE)?.value()).ok()
}

/// Renders `view` in the console's layout, or an error page with the matching status code if it fails.
fn render_view(state: &ConsoleState, session: &Session, query: &QueryParameters, view: View) -> Response {
    let displayed = lock(&state.profile).clone();
    let context = ViewContext {
        store: &state.store,
        profile: &displayed.profile,
        // A page that the store cannot supply reports the error itself.
        host_directory: &state.store.get_host_directory().unwrap_or_default(),
        host_positions: &displayed.host_positions,
        status: state.sensor.as_ref().map(Health::get_status),
        session: Some(session),
    };
    match view(&context, query).map_err(ApiError::from) {
        Ok(page) => views::layout::render_console_page(&context, &page).into_response(),
        Err(ApiError { status, message }) => {
            let page = views::layout::build_error_page(&message);
            (status, views::layout::render_console_page(&context, &page)).into_response()
        }
    }
}

/// Renders the login form, or starts a session if the parameter `key` is a valid one-time login key.
async fn handle_login_page(
    State(state): State<Arc<ConsoleState>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Query(query): Query<QueryParameters>,
) -> Result<Response, ApiError> {
    let key = query.get("key");
    let has_accounts = accounts::has_accounts(&state.store)?;
    if !has_accounts && key.is_some_and(|key| lock(&state.sessions).redeem_login_link_key(key, Instant::now())) {
        let user = format!("{} (by link)", get_local_user_name());
        let session = state.start_session(&user, None)?;
        record_session_event(&state.store, AuditEvent::Login { user, address: peer.ip() }).await;
        return Ok((session.cookie_header, Redirect::to("/")).into_response());
    }
    if key.is_some() {
        let record_failure = move || {
            record_failed_login(&state.store, None, peer.ip(), "invalid login link");
            Ok(())
        };
        run_blocking(record_failure).await?;
    }
    Ok(views::layout::render_login_page(has_accounts, key.is_some()).into_response())
}
