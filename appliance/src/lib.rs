//! The `gridtap` application: commands, capture, the store, the sinks and the console.
//!
//! Each module imports only from those before it in this order: `runtime`, `config`, `net`, `input`, `pipeline`,
//! `store`, `triage`, `lifecycle`, `audit`, `remote`, `control`, `render`, `sinks`, `console`, `evaluation`,
//! `federation`, `sensor`, `hub`, `cli`.

mod audit;
mod backup;
mod cli;
mod config;
mod console;
mod control;
mod evaluation;
mod federation;
pub mod hub;
pub mod input;
mod lifecycle;
mod net;
pub mod pipeline;
mod remote;
mod render;
mod runtime;
mod sensor;
pub mod sinks;
pub mod store;
mod triage;

pub use cli::run;
pub use runtime::build_test_alert;
