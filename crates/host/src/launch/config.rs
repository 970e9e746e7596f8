//! The `config` that a sidecar is sent in `initialize`.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};
use turnhouse_home::paths;
use turnhouse_protocol::api::Environment;

use crate::{
    discovery::{config_key::ConfigKey, manifest::Manifest},
    error::Fault,
    synaps::{
        Protocol,
        config_files::ConfigFiles,
        variables::{PROJECT_ROOT, as_variable, override_prefix},
    },
};

const PROJECT_MARKERS: [&str; 2] = [".git", ".synaps-project"];

/// Where a declared key's value may come from. The first of these that has one wins: `env`,
/// `files`, `table`, and the manifest's default.
pub(super) struct ConfigSources<'a> {
    pub(super) id: &'a str,
    pub(super) env: &'a Environment,
    pub(super) files: &'a ConfigFiles,
    /// `[extensions.ID]` in config.toml.
    pub(super) table: &'a Map<String, Value>,
    /// The project's root. A process that is started only to be listed gets its data folder here.
    pub(super) project: &'a Path,
}

impl ConfigSources<'_> {
    pub(super) fn resolve(&self, manifest: &Manifest) -> Result<Map<String, Value>, Fault> {
        let mut config = self.table.clone();
        if manifest.protocol == Protocol::V1 {
            // Under Synaps, whatever the user sets arrives as a string.
            for value in config.values_mut().filter(|value| !value.is_string()) {
                *value = value.to_string().into();
            }
        }
        for declared in &manifest.config {
            let ConfigKey { key, secret_env, .. } = declared;
            let from_table = config.remove(key).filter(|_| declared.host_context.is_none());
            let found = self.find(declared).map(Value::from);
            match found.or(from_table).or_else(|| declared.default.clone()) {
                Some(value) => {
                    config.insert(key.clone(), value);
                }
                None if declared.required => {
                    return Err(Fault::ConfigMissing {
                        key: key.clone(),
                        variable: secret_env.clone(),
                    });
                }
                None => {}
            }
        }
        Ok(config)
    }

    /// The key's value from the host itself, the environment or the files.
    fn find(&self, declared: &ConfigKey) -> Option<String> {
        let variable = |name: &str| self.env.get(name).map(str::to_owned);
        if declared.host_context.is_some() {
            return variable(PROJECT_ROOT).or_else(|| Some(self.project.display().to_string()));
        }
        variable(&(override_prefix(self.id) + &as_variable(&declared.key)))
            .or_else(|| variable(declared.secret_env.as_ref()?))
            .or_else(|| self.files.get(&declared.key))
    }
}

/// The nearest folder at or above `workspace` that is marked as a project, or else `workspace`. One
/// that holds Turnhouse's own files does not count, such as a home folder with a dotfiles
/// repository.
pub(super) fn project_root<'a>(workspace: &'a Path, private: &[PathBuf]) -> &'a Path {
    let is_root = |above: &&Path| PROJECT_MARKERS.iter().any(|marker| above.join(marker).exists());
    workspace
        .ancestors()
        .find(is_root)
        .filter(|root| paths::check_apart(root, private).is_ok())
        .unwrap_or(workspace)
}
