//! config.toml. `config/config.toml` in the repository explains every key.

mod approval;
pub(crate) mod built_in;
mod daemon;
mod file;
mod merge;
mod project;
mod provider;
mod tools;
mod values;

pub(crate) use daemon::{DaemonSection, LogLevel};
pub(crate) use file::Config;
pub use file::{ConfigError, check_config, config_schema, mcp_servers, node_config, read_config};
pub(crate) use project::widen_project;
pub(crate) use provider::{Preference, Provider};
