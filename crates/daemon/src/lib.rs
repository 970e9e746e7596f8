//! The Turnhouse daemon: config, wiring, the socket API and the relay. It never uses the terminal.

mod api;
mod catalogue;
mod config;
mod endpoints;
mod lifecycle;
mod logging;
mod pick;
mod records;
mod sessions;
mod socket;

pub use config::{ConfigError, check_config, node_config};
pub use lifecycle::{DaemonError, Options, run};
pub use records::{Records, RecordsError};
