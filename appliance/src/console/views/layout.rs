//! The layout around a view: the HTML document, the menu, and the sensor's state.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::components::format_label;
use super::{ICON_SVG, Page, STYLESHEET, ViewContext};
use crate::render::time_zone::{format_display_zone, list_zone_names};
use crate::runtime::escape::escape_control_characters;

/// The path and the label of each menu entry.
const MENU: [(&str, &str); 9] = [
    ("/", "Overview"),
    ("/alerts", "Alerts"),
    ("/incidents", "Incidents"),
    ("/devices", "Devices"),
    ("/hosts", "Hosts"),
    ("/controls", "Controls"),
    ("/triage", "Triage"),
    ("/profile", "Profile"),
    ("/audit", "Audit"),
];

const HUB_MENU: [(&str, &str); 6] = [
    ("/", "Fleet"),
    ("/alerts", "Alerts"),
    ("/incidents", "Incidents"),
    ("/inventory", "Inventory"),
    ("/triage", "Triage"),
    ("/audit", "Audit"),
];

fn render_document(title: &str, head: Markup, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (escape_control_characters(title)) " · gridtap" }
                (head)
            }
            body { (body) }
        }
    }
}

fn render_asset_links() -> Markup {
    html! {
        link rel="stylesheet" href="/console.css";
        link rel="icon" href="/icon.svg";
        script src="/console.js" {}
    }
}

fn render_brand() -> Markup {
    html! { span.brand { (PreEscaped(ICON_SVG)) "gridtap" } }
}

fn render_sensor_state(context: &ViewContext) -> Markup {
    let (class, text) = match &context.status {
        None => ("idle", "Stored history".into()),
        Some(status) if context.store.is_hub() => super::fleet::describe_hub_state(status),
        Some(status) if !status.is_capture_healthy() => ("bad", format!("{}: capture outage", status.sensor_name)),
        Some(status) if !status.faults.is_empty() => ("warn", format!("{}: fault", status.sensor_name)),
        Some(status) => ("good", format!("{}: capturing", status.sensor_name)),
    };
    html! { a class={"state " (class)} href="/" { (text) } }
}

/// The script stores the selected zone in a cookie.
fn render_zone_selector() -> Markup {
    let selected_name = format_display_zone();
    html! {
        select #time-zone .borderless aria-label="Time zone" title="Time zone" autocomplete="off" {
            option { (selected_name) }
            @if selected_name != "UTC" { option { "UTC" } }
            @for name in list_zone_names() { @if name != selected_name { option { (name) } } }
        }
    }
}

pub fn render_console_page(context: &ViewContext, page: &Page) -> Markup {
    let head = html! {
        (render_asset_links())
        meta name="page-token" content=[context.session.map(|session| &session.csrf_token)];
    };
    let body = html! {
        header.navbar {
            (render_brand())
            nav aria-label="Main" {
                @for &(path, name) in (if context.store.is_hub() { &HUB_MENU[..] } else { &MENU[..] }) {
                    a href=(path) aria-current=[(path == page.section).then_some("page")] { (name) }
                }
            }
            div #sensor .live { (render_sensor_state(context)) }
            @if let Some(session) = context.session {
                span.user { (escape_control_characters(&session.user_name)) small { (session.get_role()) } }
            }
            (render_zone_selector())
            button #theme .borderless type="button" aria-label="Toggle theme" title="Toggle theme" {}
            form method="post" action="/api/v1/logout" { button.borderless { "Log out" } }
        }
        p #stale .banner.bad role="alert" hidden { "The console is not responding. What you see is out of date." }
        main data-refresh-seconds=(page.refresh_interval.as_secs()) { (page.body) }
        footer { "Times are in " (format_display_zone()) ". gridtap " (env!("CARGO_PKG_VERSION")) }
    };
    render_document(&page.title, head, body)
}

pub fn build_error_page(message: &str) -> Page {
    let body = html! { h1 { "This page cannot be shown" } p.lead { (escape_control_characters(message)) } };
    Page::new("Error", "", body).with_slow_refresh()
}

/// `is_link_rejected` is true if the user followed an invalid one-time login link.
pub fn render_login_page(has_accounts: bool, is_link_rejected: bool) -> Markup {
    let body = html! {
        main.login {
            h1 { (render_brand()) }
            form.card.fields method="post" action="/api/v1/login" {
                @if is_link_rejected { p.error { "That link has been used, or has expired." } }
                @if !has_accounts {
                    p { "There is no account yet, and no default password. On the sensor, run:" }
                    pre { "gridtap user --store DIR \\\n  add NAME --role operator" }
                }
                label { "Name" input name="name" autocomplete="username" autocapitalize="none" required autofocus; }
                label { "Password" input name="password" type="password" autocomplete="current-password" required; }
                button.primary { "Log in" }
                noscript { p.error { "The console needs JavaScript." } }
            }
        }
    };
    render_document("Log in", render_asset_links(), body)
}

/// Renders a self-contained page without scripts or external resources. Its menu links to the elements of `content`
/// that have the ids `section_ids`.
pub fn render_report_page(title: &str, section_ids: &[&str], content: Markup) -> Markup {
    let head = html! {
        meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
        style { (PreEscaped(STYLESHEET)) }
    };
    let body = html! {
        header.navbar {
            (render_brand())
            nav aria-label="Sections" { @for name in section_ids { a href={"#" (name)} { (format_label(name)) } } }
        }
        main.report { (content) }
        footer { "Times are UTC. Generated by gridtap " (env!("CARGO_PKG_VERSION")) }
    };
    render_document(title, head, body)
}
