//! config.toml. `config/config.toml` in the repository explains every key.

mod approval;
pub(crate) mod built_in;
mod daemon;
mod edit;
mod file;
mod merge;
mod project;
mod provider;
mod telemetry;
mod tools;
mod values;

pub use approval::CHECK_RULE;
pub(crate) use daemon::{DaemonSection, LogLevel};
pub use edit::{edit_config, lock_config, rewrite_config, subtable};
pub(crate) use file::Config;
pub use file::{
    ConfigError, JobsConfig, check_config, config_schema, host_settings, jobs_config, mcp_servers,
    node_config, read_config,
};
pub(crate) use provider::{Preference, Provider};
pub(crate) use {
    approval::check_rule,
    project::{Addition, add_to_project},
};
