//! The integration tests, in one binary. Most of them run the `gridtap` binary.

#[path = "../support/mod.rs"]
mod support;

mod accept_and_mute;
mod alert_entities;
mod alert_rules;
mod attacks;
mod audit;
#[cfg(target_os = "linux")]
mod backup;
mod baseline;
#[cfg(target_os = "linux")]
mod browser;
#[cfg(target_os = "linux")]
mod browser_forms;
mod browser_plots;
mod built_in_classes;
mod built_in_impostors;
mod capture_formats;
mod capture_merging;
mod classifier;
mod cli_errors;
mod commands;
mod console;
mod console_sessions;
mod decision_revisions;
mod decode;
mod dnp3_rules;
mod docs_sync;
mod downsampling;
mod encodings;
mod evaluate;
mod evidence;
mod extension;
mod federated_models;
mod federation;
#[cfg(target_os = "linux")]
mod file_modes;
mod formats;
mod guards;
mod history;
mod history_samples;
mod host_identity;
mod host_observations;
mod hosts;
#[cfg(target_os = "linux")]
mod hub;
mod iec104;
mod iec104_rules;
#[cfg(target_os = "linux")]
mod interface_drops;
mod interop;
mod inventory;
mod layering;
#[cfg(target_os = "linux")]
mod live_candidates;
#[cfg(target_os = "linux")]
mod live_site_changes;
#[cfg(target_os = "linux")]
mod live_triage;
mod login_guessing;
mod measurement_laws;
mod measurement_seasons;
mod mensa;
mod modbus_devices;
mod mqtt;
mod mqtt_limits;
#[cfg(target_os = "linux")]
mod netns;
#[cfg(target_os = "linux")]
mod package;
mod point_lists;
mod policy;
mod process;
mod real_stacks;
mod relays;
mod replay;
mod report;
mod search;
mod simulator;
#[cfg(target_os = "linux")]
mod store_damage;
mod store_fixtures;
#[cfg(target_os = "linux")]
mod syslog;
mod syslog_tls;
mod table_exports;
mod tables;
mod tls;
mod tls_clients;
mod training_scale;
mod transactions;
mod triage;
#[cfg(target_os = "linux")]
mod watch;
#[cfg(target_os = "linux")]
mod watch_broker;
#[cfg(target_os = "linux")]
mod watch_faults;
mod write_audit;
mod write_permissions;
