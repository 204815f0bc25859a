//! Helpers that know nothing of protocols or detectors.

pub(crate) mod capacity;
pub mod format;
pub(crate) mod lasting_change;
pub mod observed_time;
pub(crate) mod parallel;
pub mod range_set;
pub(crate) mod rate;
pub(crate) mod sampling;
pub(crate) mod statistics;
