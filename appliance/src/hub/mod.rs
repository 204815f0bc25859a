//! The hub behind `gridtap hub`: it collects the alerts, states and inventories of many sensors in one store.
//!
//! ```text
//! broker ─> Subscriber ─parse_message─> queue ─> MessageProcessor ─> store ─> console
//!    ^                                                 │    └──────> syslog, EVE
//!    └───────────── acknowledgements, after a sync ────┘
//! ```

mod alert_writer;
mod commands;
mod correlation;
mod fleet_monitor;
mod ingest;
mod main_loop;
mod message;
mod own_alerts;
mod reconciliation;
mod rejection_monitor;
mod sensor_tracker;
mod subscriber;
mod triage_messages;

pub(crate) use main_loop::Hub;
pub use message::{MAX_ALERT_BYTES, MessageBody, ReceivedAlert, SensorMessage, parse_message};
