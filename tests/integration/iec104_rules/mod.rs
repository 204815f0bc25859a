//! The IEC 104 rules, on built sessions and on a simulated site.

mod commands;
mod connections;
mod scenarios;
mod session_builder;
