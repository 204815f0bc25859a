//! The web console and its JSON API, and the HTML report, which uses the same views.
//!
//! Every request passes through `middleware` first. Pages only read; every change is a request to `api`.

mod api;
mod audit_api;
mod fleet_api;
mod json_body;
mod list_api;
mod middleware;
mod report;
mod routes;
mod sessions;
mod tls;
mod views;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use anyhow::{Context, Result};
use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;
use detector::Profile;
use detector::detectors::host_flow::HostPosition;
use tracing::{info, warn};

pub use report::HtmlReport;
pub use tls::load_configured_certificate;
pub use views::audit::render_report as render_audit_report;
pub use views::report::ReportDetail;

use crate::config::{ConsoleSettings, SafeName};
use crate::control::accounts;
use crate::net::http_server::HttpServer;
use crate::runtime::async_worker::AsyncWorker;
use crate::runtime::logging::print_unfiltered;
use crate::runtime::supervisor::Supervisor;
use crate::runtime::{Component, Health, ResourceLimit, lock};
use crate::store::Store;
use sessions::{LOGIN_LINK_LIFETIME, SessionTable};

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8470);

/// The size limit of a request body: several times the largest triage action.
const MAX_BODY_BYTES: usize = 64 << 10;

/// The profile that the views display.
#[derive(Default)]
struct DisplayedProfile {
    profile: Arc<Profile>,
    /// The two-dimensional projection of its hosts, computed when a page first needs it.
    host_positions: OnceLock<Vec<HostPosition>>,
}

/// The state that all request handlers share.
struct ConsoleState {
    store: Store,
    sensor: Option<Health>,
    profile: Mutex<Arc<DisplayedProfile>>,
    sessions: Mutex<SessionTable>,
    address: SocketAddr,
    /// The names, in lower case, that are valid in a `Host` header.
    host_names: Vec<String>,
    is_tls: bool,
}

/// The console's HTTP server. Dropping it stops the server.
pub struct Console {
    state: Arc<ConsoleState>,
    _server: AsyncWorker,
}

impl Console {
    /// Binds the configured address and starts serving. `sensor` is the sensor that is running on `store`, if any.
    pub fn start(settings: &ConsoleSettings, store: Store, sensor: Option<Health>) -> Result<Console> {
        let listen_address = settings.listen.unwrap_or(DEFAULT_ADDRESS);
        let listener = TcpListener::bind(listen_address)
            .with_context(|| format!("the console cannot listen on {listen_address}"))?;
        let address = listener.local_addr()?;
        let hostname = SafeName::from_hostname();
        let mut host_names: Vec<_> =
            settings.names.iter().chain([&hostname]).map(|name| name.to_string().to_lowercase()).collect();
        host_names.push("localhost".into());
        let tls = tls::build_acceptor(settings, address.ip(), &host_names, &store)?;
        let health = sensor.clone().unwrap_or_default();
        let sessions = Mutex::new(SessionTable::new(store.clone(), health.clone()));
        let is_tls = tls.is_some();
        let state =
            Arc::new(ConsoleState { store, sensor, profile: Mutex::default(), sessions, address, host_names, is_tls });
        let routes = routes::build_router()
            .nest("/api/v1", api::build_router())
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(from_fn_with_state(state.clone(), middleware::filter_request))
            .with_state(state.clone());
        let server =
            HttpServer { routes, tls, health, limit: ResourceLimit::ConsoleConnections }.start("console", listener)?;
        Ok(Console { state, _server: server })
    }

    /// Starts the console of a live sensor on a background thread, and retries until the start succeeds. Never blocks.
    pub fn start_supervised(settings: ConsoleSettings, store: Store, health: Health) -> Supervisor<Console> {
        let mut has_warned = false;
        Supervisor::start(Component::Console, health.clone(), None, move || {
            match Console::start(&settings, store.clone(), Some(health.clone())) {
                Ok(console) => {
                    console.log_address(false).unwrap_or_else(|error| warn!("{error:#}"));
                    Ok(Some(console))
                }
                // A second sensor on the same host finds the default port in use, which is not a fault.
                Err(error) if settings == ConsoleSettings::default() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!("{error:#}; choose another address with --console");
                    }
                    Ok(None)
                }
                Err(error) => Err(error),
            }
        })
    }

    /// Sets the profile whose baseline and point list the views display. It must not include accepted entries, which
    /// the views read from the store.
    pub fn set_profile(&self, profile: Arc<Profile>) {
        let mut displayed = lock(&self.state.profile);
        if !Arc::ptr_eq(&displayed.profile, &profile) {
            *displayed = Arc::new(DisplayedProfile { profile, host_positions: OnceLock::new() });
        }
    }

    /// Prints the console's URL and, if the store has no account, how to create one. With `should_print_login_link` it
    /// then also prints a one-time login link: set that only for the user's own terminal, never for a log.
    pub fn log_address(&self, should_print_login_link: bool) -> Result<()> {
        let ConsoleState { store, sessions, address, host_names, is_tls, .. } = &*self.state;
        let host = if address.ip().is_unspecified() {
            format!("{}:{}", host_names[0], address.port())
        } else {
            address.to_string()
        };
        let url = format!("{}://{host}", if *is_tls { "https" } else { "http" });
        print_unfiltered(format_args!("The console is at {url}"));
        if accounts::has_accounts(store)? {
            return Ok(());
        }
        let directory = store.directory().display();
        info!("The console has no account yet. Add one: gridtap user --store {directory} add NAME --role operator");
        if should_print_login_link {
            let key = lock(sessions).create_login_link_key(Instant::now())?;
            let minutes = LOGIN_LINK_LIFETIME.as_secs() / 60;
            print_unfiltered(format_args!(
                "Or log in with this link, which works once within {minutes} minutes: {url}/login?key={key}"
            ));
        }
        Ok(())
    }
}

/// Returns the operating system's name for the user who started the process.
pub fn get_local_user_name() -> String {
    let name = ["SUDO_USER", "USER", "USERNAME"].iter().find_map(|variable| std::env::var(variable).ok());
    name.unwrap_or_else(|| "local user".into())
}
