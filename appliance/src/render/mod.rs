//! Formats alerts, messages, statistics and plots as text, JSON, CSV and SVG.

pub mod alert;
pub mod audit;
pub mod coverage;
pub mod decoder_stats;
pub mod guards;
pub mod host;
pub mod investigation;
pub mod json_buffer;
pub mod message;
pub mod message_json;
pub mod plot;
mod plot_axes;
mod plot_bands;
pub mod profile_difference;
pub mod query;
pub mod summary;
pub mod time_zone;
pub mod tls;
pub mod training_report;
pub mod transaction;
pub mod uninspected;
