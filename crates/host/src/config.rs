//! The `config` that a sidecar is sent, and the `key = value` files that it may come from.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use rustix::fs::OFlags;
use serde_json::{Map, Value};
use turnhouse_home::{Home, files, paths, text};
use turnhouse_protocol::api::Environment;

use crate::{
    Fault,
    manifest::{ConfigKey, Manifest, Protocol, override_prefix, shouted},
};

const MAX_FILE_BYTES: usize = 1024 * 1024;
const PROJECT_ROOT: &str = "SYNAPS_PROJECT_ROOT";
const PROJECT_MARKERS: [&str; 2] = [".git", ".synaps-project"];

pub(crate) struct Sources<'a> {
    pub(crate) id: &'a str,
    pub(crate) env: &'a Environment,
    pub(crate) files: &'a ConfigFiles,
    /// `[extensions.ID]` in config.toml.
    pub(crate) table: &'a Map<String, Value>,
    /// A process that is started only to be listed has none, and is given its data folder.
    pub(crate) project: &'a Path,
}

impl Sources<'_> {
    pub(crate) fn resolve(&self, manifest: &Manifest) -> Result<Map<String, Value>, Fault> {
        let mut config = self.table.clone();
        if manifest.protocol == Protocol::V1 {
            // Under Synaps, whatever the user sets arrives as a string.
            config
                .values_mut()
                .filter(|value| !value.is_string())
                .for_each(|value| *value = value.to_string().into());
        }
        for declared in &manifest.config {
            let ConfigKey { key, secret_env, .. } = declared;
            let from_table = config.remove(key).filter(|_| declared.host_context.is_none());
            match self
                .find(declared)
                .map(Value::from)
                .or(from_table)
                .or_else(|| declared.default.clone())
            {
                Some(value) => drop(config.insert(key.clone(), value)),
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

    fn find(&self, declared: &ConfigKey) -> Option<String> {
        let variable = |name: &str| self.env.get(name).map(str::to_owned);
        if declared.host_context.is_some() {
            return variable(PROJECT_ROOT).or_else(|| Some(self.project.display().to_string()));
        }
        variable(&(override_prefix(self.id) + &shouted(&declared.key)))
            .or_else(|| variable(declared.secret_env.as_ref()?))
            .or_else(|| self.files.get(&declared.key))
    }
}

/// The part of an environment that can matter to this extension, so that no more is kept.
pub(crate) fn relevant(env: &Environment, id: &str, secrets: &BTreeSet<String>) -> Environment {
    let prefix = override_prefix(id);
    env.iter()
        .filter(|(name, _)| {
            name.starts_with(&prefix) || secrets.contains(*name) || *name == PROJECT_ROOT
        })
        .collect()
}

/// A home folder that is a repository, as for dotfiles, is no project.
pub(crate) fn project_root<'a>(workspace: &'a Path, private: &[PathBuf]) -> &'a Path {
    let is_root = |above: &&Path| PROJECT_MARKERS.iter().any(|marker| above.join(marker).exists());
    workspace
        .ancestors()
        .find(is_root)
        .filter(|root| paths::check_apart(root, private).is_ok())
        .unwrap_or(workspace)
}

pub(crate) fn is_key(key: &str) -> bool {
    !key.is_empty()
        && !key.contains(|c: char| "./=#".contains(c) || c.is_whitespace() || c.is_control())
}

/// `config` in the data folder, which `config.set` writes, and then in the extension's own.
#[derive(Clone)]
pub(crate) struct ConfigFiles {
    written: PathBuf,
    shipped: PathBuf,
}

impl ConfigFiles {
    pub(crate) fn of(home: &Home, id: &str) -> Self {
        Self {
            written: home.extension_data(id).join("config"),
            shipped: home.extensions().join(id).join("config"),
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<String> {
        [&self.written, &self.shipped].into_iter().find_map(|path| {
            read(path).ok()?.lines().find_map(|line| value_of(line, key).map(str::to_owned))
        })
    }

    pub(crate) fn set(&self, key: &str, value: &str) -> io::Result<()> {
        let old = match read(&self.written) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            old => old?,
        };
        let others = old.lines().filter(|line| value_of(line, key).is_none());
        let new = others.flat_map(|line| [line, "\n"]).collect::<String>()
            + &format!("{key} = {value}\n");
        if new.len() > MAX_FILE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        files::replace(&self.written, new.as_bytes())
    }
}

fn value_of<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split_once('=').filter(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

/// The extension decides what is at this path. A link could make the daemon read it a file that
/// its sandbox hides, and a FIFO could make the daemon wait.
fn read(path: &Path) -> io::Result<String> {
    let file = File::options()
        .read(true)
        .custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed())
        .open(path)?;
    let mut bytes = Vec::new();
    text::decoded(file.take(MAX_FILE_BYTES as u64)).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
