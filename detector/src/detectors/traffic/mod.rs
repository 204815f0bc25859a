//! The traffic detector: MENSA on one-minute windows of each device's traffic.
//!
//! It finds shifts in function mix, order, size and timing that no rule covers. `windows` divides time, `counters`
//! counts a device's messages in a window, and `features` converts the counts to a row, using the tables in
//! `protocols`. `trainer` and `detector` both take their rows from `windows`, and filter scores with `persistence`.

mod addition;
mod calibration;
mod counters;
mod detector;
mod features;
mod federated;
mod merge;
mod model;
mod network;
mod persistence;
mod protocols;
mod registration;
mod schema;
#[cfg(test)]
mod tests;
mod trainer;
mod windows;

pub use detector::TrafficDetector;
pub use features::list_feature_names;
pub(crate) use features::{list_feature_ids, list_function_ids};
pub(crate) use federated::SharedNetwork;
pub use model::TrafficModel;
pub use network::{TRAINING_CONFIG, fit_scaler, scale_rows, train_network};
pub(crate) use protocols::{FUNCTION_SLOT_COUNT, get_message_slot};
pub use trainer::TrafficTrainer;
pub use windows::{TrafficWindow, TrafficWindower, WINDOW_DURATION};
