//! The config that is in force. A turn keeps the models, limits and workspace that it began with.

use std::sync::Arc;

use turnhouse_protocol::api::ConfigReloaded;

use super::Sessions;
use crate::{ConfigError, config::Config};

impl Sessions {
    pub(crate) fn config(&self) -> Arc<Config> {
        self.config.load_full()
    }

    /// An error leaves the old config in force.
    pub(crate) fn reload_config(&self) -> Result<ConfigReloaded, ConfigError> {
        let first = self.first_config.lock();
        let mut reloaded = ConfigReloaded::default();
        if let Some(config) = self.config().successor(&self.home.config_file())? {
            self.engine.host.reconfigure(config.for_host());
            self.engine.policy.store(config.tool_policy().into());
            self.config.store(config.into());
            self.reconfigured.notify_one();
            reloaded.changed = true;
            tracing::info!("reloaded the config");
        }
        reloaded.needs_restart = first.fixed_at_start(&self.config());
        Ok(reloaded)
    }
}
