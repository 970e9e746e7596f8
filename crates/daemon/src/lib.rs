//! The Turnhouse daemon: it reads the config, wires the other crates together, and serves the socket
//! API. It never uses the terminal.
//!
//! Each module imports only those after it:
//!
//! - `lifecycle` goes from start to stop.
//! - `api` is the socket's methods. To add one, start in `api/methods`.
//! - `daemon` is the parts that those methods call, wired together.
//! - `session_config` answers what sessions ask of the config.
//! - `models` says where each model is reached, lists models, and picks one.
//! - `records`, `runtime`, `socket`, `logging`, `team` and `stop` each own one thing for the daemon's life.
//! - `config` is config.toml.

mod api;
mod config;
mod daemon;
mod lifecycle;
mod logging;
mod models;
mod records;
mod runtime;
mod session_config;
mod socket;
mod stop;
mod team;

pub use config::{
    CHECK_RULE, ConfigError, JobsConfig, check_config, config_schema, edit_config, host_settings,
    jobs_config, lock_config, mcp_servers, node_config, read_config, rewrite_config, subtable,
};
pub use daemon::Options;
pub use lifecycle::{DaemonError, Stopped, allow_many_open_files, run};
pub use models::LAST_RESORT;
pub use records::{Records, RecordsError};
pub use runtime::runtime;
