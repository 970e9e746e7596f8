//! The Turnhouse daemon: config, wiring, the socket API and the relay. It never uses the terminal.

mod api;
mod config;
mod endpoints;
mod lifecycle;
mod listing;
mod logging;
mod pick;
mod records;
mod sessions;
mod socket;

pub use config::{ConfigError, check_config, config_schema, mcp_servers, node_config, read_config};
pub use lifecycle::{DaemonError, Options, Stopped, run};
pub use records::{Records, RecordsError};
