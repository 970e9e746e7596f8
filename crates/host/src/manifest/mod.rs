//! An extension's folder and its `extension.json`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use turnhouse_gate::trust::Access;
use turnhouse_home::{Home, text};
use turnhouse_protocol::extension::VERSION;

pub(crate) const REGISTER_PROVIDERS: &str = "providers.register";
pub(crate) const REGISTER_TOOLS: &str = "tools.register";
const PERMISSIONS: [&str; 2] = [REGISTER_PROVIDERS, REGISTER_TOOLS];

const FILE: &str = "extension.json";

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("{}: {}", path.display(), text::suggest_key(&source.to_string()))]
    Malformed { path: PathBuf, source: serde_json::Error },
    #[error("its manifest has protocol_version {0}, and this Turnhouse speaks version {VERSION}")]
    Version(u32),
    #[error("the `command` in its manifest is blank")]
    NoCommand,
    #[error("the only `runtime` is \"process\"")]
    Runtime,
    #[error("there is no permission `{typed}`; the nearest is `{nearest}`")]
    Permission { typed: String, nearest: &'static str },
    #[error("its name is that of a bundled sidecar; rename its folder")]
    Clash,
    #[error("its name must be 1 to 64 bytes with no colon or space; rename its folder")]
    Name,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Manifest {
    #[serde(default = "first_version")]
    pub protocol_version: u32,
    runtime: Option<String>,
    pub command: String,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(flatten)]
    pub access: Access,
}

fn first_version() -> u32 {
    1
}

impl Manifest {
    /// `bundled` names the ids that are taken.
    pub fn load(home: &Home, id: &str, bundled: &[&str]) -> Result<Self, ManifestError> {
        if bundled.contains(&id) {
            return Err(ManifestError::Clash);
        }
        if !is_segment(id) {
            return Err(ManifestError::Name);
        }
        Self::read(&home.extensions().join(id).join(FILE))?.validated()
    }

    fn read(path: &Path) -> Result<Self, ManifestError> {
        let text = text::read_settings(path)
            .map_err(|source| ManifestError::Read { path: path.to_owned(), source })?;
        serde_json::from_str(&text)
            .map_err(|source| ManifestError::Malformed { path: path.to_owned(), source })
    }

    fn validated(self) -> Result<Self, ManifestError> {
        if self.protocol_version != VERSION {
            return Err(ManifestError::Version(self.protocol_version));
        }
        if self.runtime.as_ref().is_some_and(|runtime| runtime != "process") {
            return Err(ManifestError::Runtime);
        }
        if self.command.trim().is_empty() {
            return Err(ManifestError::NoCommand);
        }
        match self.access.permissions.iter().find(|name| !PERMISSIONS.contains(&name.as_str())) {
            Some(typed) => Err(ManifestError::Permission {
                typed: typed.clone(),
                nearest: text::nearest(typed, PERMISSIONS).unwrap_or_default(),
            }),
            None => Ok(self),
        }
    }
}

/// The ids of the folders in `extensions/`, sorted.
pub fn installed(home: &Home) -> Vec<String> {
    let entries = fs::read_dir(home.extensions()).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut ids: Vec<_> = names.filter(|id| is_installed(home, id)).collect();
    ids.sort();
    ids
}

pub fn is_installed(home: &Home, id: &str) -> bool {
    !id.is_empty()
        && !id.starts_with('.')
        && !id.contains('/')
        && home.extensions().join(id).is_dir()
}

/// Whether a name can be one part of a `plugin:provider:model`.
pub fn is_segment(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && !name.contains(|c: char| c == ':' || c.is_whitespace() || c.is_control())
}
