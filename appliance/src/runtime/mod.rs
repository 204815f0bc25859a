//! Process-wide services: the clock, logging, status, threads, retries, files and privileges.

pub mod async_worker;
pub mod backoff;
mod clock;
pub mod escape;
pub mod fs;
mod health;
mod hub_link;
pub mod input_warnings;
mod limit;
mod locks;
pub mod logging;
#[cfg(target_os = "linux")]
pub mod privileges;
pub mod progress;
mod random;
mod run_mode;
#[cfg(target_os = "linux")]
pub mod signals;
mod status;
pub mod supervisor;
#[cfg(target_os = "linux")]
pub mod systemd;
mod test_alert;
mod thread;
pub mod worker_queue;

pub use clock::read_wall_clock;
pub use health::{ControlCommand, Health};
pub use hub_link::{CommandSettings, HubLink, LinkConnection, LinkMessage};
pub use limit::{LogThrottle, ResourceLimit};
pub use locks::lock;
pub use random::{generate_random_bytes, generate_secret};
pub use run_mode::RunMode;
pub use status::{Component, InterfaceStatus, LastAlert, OpenAlertCounts, SensorMode, SensorStatus, StoreUsage};
pub use test_alert::{build_sensor_alert, build_test_alert};
pub use thread::{join_with_timeout, spawn_thread, wait_until};
