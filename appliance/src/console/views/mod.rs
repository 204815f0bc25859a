//! The pages as HTML. A view reads the store and does not depend on HTTP, so the report uses the same views.
//!
//! maud escapes HTML in every value. Text from the wire also goes through `escape_control_characters`, which makes
//! bidirectional control characters visible.

pub mod alert;
pub mod alerts;
pub mod audit;
mod chart;
mod components;
pub mod controls;
pub mod device;
pub mod devices;
mod downsampling;
mod entities;
pub mod fleet;
mod fleet_commands;
pub mod fleet_inventory;
pub mod fleet_sensor;
pub mod host;
mod host_projection;
mod host_summary;
pub mod hosts;
pub mod incident_list;
pub mod incidents;
mod investigation;
pub mod layout;
mod list_controls;
pub mod overview;
pub mod point;
pub mod profile;
mod profile_forms;
pub mod profile_review;
mod query;
mod register_map;
pub mod report;
mod signal_panel;
pub mod signals;
mod time_window;
pub mod topology;
pub mod triage;

use std::sync::OnceLock;
use std::time::Duration;

use detector::Profile;
use detector::alert::Entity;
use detector::asset::host_directory::HostDirectory;
use detector::detectors::host_flow::HostPosition;
use maud::{Markup, Render, html};

pub use host_summary::HostSummary;
pub use query::{QueryParameters, build_url};

use super::sessions::Session;
use crate::control::accounts::AccountRole;
use crate::runtime::SensorStatus;
use crate::runtime::escape::escape_control_characters;
use crate::store::Store;

pub const STYLESHEET: &str = include_str!("../assets/console.css");
pub const ICON_SVG: &str = include_str!("../assets/icon.svg");

pub const ROWS_PER_PAGE: usize = 50;

const DEFAULT_REFRESH_INTERVAL: Duration = Duration::from_secs(3);
const SLOW_REFRESH_INTERVAL: Duration = Duration::from_secs(10);

/// The data from which a view is rendered, and the session for which it is rendered.
pub struct ViewContext<'a> {
    pub store: &'a Store,
    pub profile: &'a Profile,
    /// The names, roles and zones from the policy.
    pub host_directory: &'a HostDirectory,
    /// The cached projection of the hosts in `profile`.
    pub host_positions: &'a OnceLock<Vec<HostPosition>>,
    /// The status of the running sensor, if there is one.
    pub status: Option<SensorStatus>,
    /// `None` in a report, which has no links to other pages and no forms.
    pub session: Option<&'a Session>,
}

/// A rendered view, without the layout around it.
pub struct Page {
    pub title: String,
    /// The path of the menu entry that is highlighted.
    pub section: &'static str,
    /// How often the script refreshes the elements that have the class `live`.
    pub refresh_interval: Duration,
    pub body: Markup,
}

impl Page {
    fn new(title: impl Into<String>, section: &'static str, body: Markup) -> Page {
        Page { title: title.into(), section, refresh_interval: DEFAULT_REFRESH_INTERVAL, body }
    }

    /// For a page that is expensive to render and rarely changes.
    fn with_slow_refresh(self) -> Page {
        Page { refresh_interval: SLOW_REFRESH_INTERVAL, ..self }
    }
}

impl ViewContext<'_> {
    fn is_report(&self) -> bool {
        self.session.is_none()
    }

    /// Returns true if the user may submit triage actions.
    fn can_triage(&self) -> bool {
        self.session.is_some_and(|session| session.get_role() == AccountRole::Operator)
    }

    /// Renders `content` as a link to `url`, or without a link in a report.
    fn render_link(&self, url: &str, content: impl Render) -> Markup {
        // A hub has no page for a site's device or point.
        let is_site_page = ["/device", "/point", "/hosts"].iter().any(|path| url.starts_with(path));
        let has_page = !self.is_report() && !(is_site_page && self.store.is_hub());
        html! { @if has_page { a href=(url) { (content) } } @else { (content) } }
    }

    /// Renders a source or a target, as a link if it has a page: a host, a device or a signal. A host that the
    /// policy names is rendered as its name, followed by the address.
    fn render_entity(&self, entity: &Entity) -> Markup {
        if let Entity::Named(name) = entity {
            return html! { span.entity { (point::render_signal_name(self, name)) } };
        }
        let name = entity.to_string();
        let text = html! {
            @if let Some(host_name) = entity.ip().and_then(|ip| self.host_directory.get_name(ip)) {
                (escape_control_characters(host_name)) " " span.host-address { (name) }
            } @else {
                (escape_control_characters(&name))
            }
        };
        let url = match entity {
            Entity::Host(_) | Entity::Mac(_) => Some(host::build_page_url(&name)),
            Entity::Device(_) => Some(device::build_page_url(&name)),
            Entity::Named(_) | Entity::Sensor => None,
        };
        html! { span.entity { @if let Some(url) = url { (self.render_link(&url, text)) } @else { (text) } } }
    }
}
