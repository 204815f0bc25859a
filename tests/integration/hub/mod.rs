//! `gridtap hub` with a real Mosquitto.

mod browser;
mod crashes;
mod decisions;
mod incident_index;
mod incidents;
mod ingest;
mod messages;
mod recovery;
mod sensors;
mod signatures;
mod transfers;
