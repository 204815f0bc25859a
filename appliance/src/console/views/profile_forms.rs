//! The forms that change the profile, and those of them that the pages of an alert and of a host offer.

use std::net::IpAddr;

use anyhow::Result;
use detector::alert::Alert;
use detector::baseline::{Baseline, BaselineEntry};
use detector::behaviour::Behaviour;
use maud::{Markup, html};
use parsers::Mac;

use super::ViewContext;
use super::components::render_card;
use super::host_summary::HostSummary;
use super::profile::render_candidate_link;
use super::triage::{DisplayedAlert, render_form, render_revision_field};
use crate::lifecycle::{Candidate, DEFAULT_ADOPTION_PERIOD, DEFAULT_HOST_PERIOD, list_candidates};
use crate::runtime::SensorMode;

/// An alert offers the forms for at most this many of its devices. The page of each device has its own.
const MAX_OFFERED_DEVICES: usize = 4;

/// Returns true if the user is an operator, and a sensor is detecting.
pub fn can_change_profile(context: &ViewContext) -> bool {
    context.can_triage() && context.status.as_ref().is_some_and(|status| status.mode == SensorMode::Detecting)
}

pub fn render_hidden_field(name: &str, value: impl ToString) -> Markup {
    html! { input type="hidden" name=(name) value=(value.to_string()); }
}

/// Renders the form of the profile action `operation`, collapsed under `label`. `button` labels its submit button.
pub fn render_operation_form(operation: &str, label: &str, fields: Markup, button: &str) -> Markup {
    let fields = html! { (render_hidden_field("operation", operation)) (fields) };
    html! {
        details.collapsible name="decision" data-action=(operation) {
            summary { (label) }
            (render_form("profile", fields, button))
        }
    }
}

pub fn render_period_field(default_period: &str) -> Markup {
    html! {
        label { "Learn for" input name="period" value=(default_period) placeholder="30m, 12h or 7d" required; }
    }
}

/// A device for which a page offers one of the two actions that need no review.
#[derive(PartialEq)]
struct DeviceOffer {
    host: IpAddr,
    mac: Option<Mac>,
    is_replacement: bool,
}

impl DeviceOffer {
    /// `alert_fields` name the alert that the adoption closes, if any.
    fn render_form(&self, alert_fields: &Markup) -> Markup {
        let DeviceOffer { host, mac, is_replacement } = *self;
        let fields = html! {
            (alert_fields)
            (render_hidden_field("host", host))
            p.secondary {
                "The sensor learns " (host) " and adopts what its approved masters read from it. "
                @if is_replacement { "Its old MAC address and models are dropped; its permissions stay. " }
                "No write and no other host is added."
            }
            label { "MAC address" input name="mac" value=[mac] placeholder="Any, if it uses only one"; }
            (render_period_field(DEFAULT_ADOPTION_PERIOD))
        };
        if is_replacement {
            render_operation_form(
                "replace-device",
                &format!("The device {host} was replaced"),
                fields,
                "Learn it again",
            )
        } else {
            render_operation_form("accept-device", &format!("Accept the device {host}"), fields, "Accept the device")
        }
    }
}

fn is_device_in_profile(context: &ViewContext, host: IpAddr) -> bool {
    context.profile.devices.iter().any(|device| device.ip == host)
}

/// Returns the candidates that are not closed.
fn list_open_candidates(context: &ViewContext) -> Result<Vec<Candidate>> {
    let mut candidates = list_candidates(context.store)?;
    candidates.retain(|candidate| !candidate.state.is_closed());
    Ok(candidates)
}

fn render_open_candidate(candidate: &Candidate) -> Markup {
    html! {
        p.footnote {
            (render_candidate_link(candidate)) " for " (candidate.format_subject()) ": " (candidate.format_state())
        }
    }
}

/// Returns the devices that `alert` shows to be new, or to have another identity.
fn list_alert_offers(context: &ViewContext, alert: &Alert) -> Vec<DeviceOffer> {
    use Behaviour::{ForgedArp, IdentityChange, MacChange, StackChange};
    let entries = Baseline::parse_entries(&alert.accept).unwrap_or_default();
    let find_mac = |host| {
        entries.iter().find_map(|entry| match *entry {
            BaselineEntry::Host { ip, mac } if ip == host => mac,
            _ => None,
        })
    };
    let has_new_identity = (alert.evidence.iter())
        .any(|finding| matches!(finding.behaviour, MacChange | ForgedArp | StackChange | IdentityChange));
    let mut offers = Vec::new();
    for entry in &entries {
        let offer = match *entry {
            BaselineEntry::Device { device, .. } if entry.is_device() && !context.profile.devices.contains(&device) => {
                DeviceOffer { host: device.ip, mac: find_mac(device.ip), is_replacement: false }
            }
            BaselineEntry::Host { ip, .. } | BaselineEntry::ModelException { ip, .. }
                if has_new_identity && is_device_in_profile(context, ip) =>
            {
                DeviceOffer { host: ip, mac: find_mac(ip), is_replacement: true }
            }
            _ => continue,
        };
        if !offers.contains(&offer) && offers.len() < MAX_OFFERED_DEVICES {
            offers.push(offer);
        }
    }
    offers
}

/// Renders, for each device that `alert` shows to be new or replaced, its form or the candidate that is learning it.
pub fn render_alert_forms(context: &ViewContext, alert: &Alert) -> Result<Markup> {
    if !can_change_profile(context) {
        return Ok(html! {});
    }
    let candidates = list_open_candidates(context)?;
    let alert_fields = html! {
        (render_hidden_field("alert", &alert.id))
        (render_revision_field(DisplayedAlert { id: &alert.id, revision: alert.revision }))
    };
    Ok(html! {
        @for offer in list_alert_offers(context, alert) {
            @match candidates.iter().find(|candidate| candidate.get_host() == Some(offer.host)) {
                Some(candidate) => (render_open_candidate(candidate)),
                None => (offer.render_form(&alert_fields)),
            }
        }
    })
}

/// Renders the card with the open candidate of `host`, or else with the forms that start one.
pub fn render_host_card(context: &ViewContext, hosts: &HostSummary, host: IpAddr) -> Result<Markup> {
    if let Some(candidate) = list_open_candidates(context)?.iter().find(|other| other.get_host() == Some(host)) {
        return Ok(render_card("Profile", "", render_open_candidate(candidate)));
    }
    if !can_change_profile(context) {
        return Ok(html! {});
    }
    let records = Vec::from_iter(hosts.inventory.iter().filter(|record| record.device.ip == host));
    let has_new_unit = records.iter().any(|record| !context.profile.devices.contains(&record.device));
    let learn_fields = html! {
        (render_hidden_field("host", host))
        p.secondary { "The sensor learns all that involves " (host) ". Nothing changes until you approve the result." }
        (render_period_field(DEFAULT_HOST_PERIOD))
    };
    // The inventory can still have the MAC address of the device that was removed.
    let replacement = DeviceOffer { host, mac: None, is_replacement: true };
    let mac = records.first().map(|record| record.mac).filter(|mac| *mac != Mac::UNKNOWN);
    let forms = html! {
        @if has_new_unit { (DeviceOffer { host, mac, is_replacement: false }.render_form(&html! {})) }
        @if is_device_in_profile(context, host) { (replacement.render_form(&html! {})) }
        (render_operation_form("learn", "Learn a candidate for this host", learn_fields, "Start learning"))
    };
    Ok(render_card("Profile", "", forms))
}
