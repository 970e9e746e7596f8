//! Reading a stranger's folder.

use std::path::{Component, Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;
use turnhouse_home::text;

use crate::error::PluginError;

/// A plugin's folder. What it reads goes to models, so it follows no path and no link out of itself.
pub(crate) struct Folder {
    /// Canonical.
    root: PathBuf,
    /// False for the user's own, whose links are theirs.
    is_closed: bool,
}

impl Folder {
    pub(crate) fn closed(root: &Path) -> Result<Self, PluginError> {
        let unreadable = |source| PluginError::Read { path: root.to_owned(), source };
        Ok(Self { root: root.canonicalize().map_err(unreadable)?, is_closed: true })
    }

    pub(crate) fn users_own(root: &Path) -> Self {
        Self { root: root.to_owned(), is_closed: false }
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub(crate) fn has(&self, path: impl AsRef<Path>) -> bool {
        self.root.join(path).exists()
    }

    pub(crate) fn locate(&self, path: impl AsRef<Path>) -> Result<PathBuf, PluginError> {
        let path = path.as_ref();
        let outside = || PluginError::Outside(path.to_owned());
        if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let real = self.root.join(path).canonicalize();
        let real = real.map_err(|source| PluginError::Read { path: path.to_owned(), source })?;
        if self.is_closed && !real.starts_with(&self.root) { Err(outside()) } else { Ok(real) }
    }

    pub(crate) fn text(&self, path: impl AsRef<Path>) -> Result<String, PluginError> {
        let path = path.as_ref();
        text::read_settings(&self.locate(path)?)
            .map_err(|source| PluginError::Read { path: path.to_owned(), source })
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, path: &str) -> Result<T, PluginError> {
        let text = self.text(path)?;
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text))
            .map_err(|source| PluginError::Json { path: path.into(), source })
    }

    /// The parts that a manifest's key gives, after the one in the `usual` file. Each is in place or
    /// in a file of its own, and may be wrapped in `key` once more.
    pub(crate) fn tables<T: DeserializeOwned>(
        &self,
        manifest: &Value,
        key: &str,
        usual: &str,
    ) -> Result<Vec<T>, PluginError> {
        let mut given = one_or_many(&manifest[key]).to_vec();
        let is_usual =
            |it: &Value| it.as_str().map(|it| it.trim_start_matches("./")) == Some(usual);
        if self.has(usual) && !given.iter().any(is_usual) {
            given.insert(0, usual.into());
        }
        let read = |given: Value| {
            let (path, table) = match given {
                Value::String(path) => (path.clone(), self.json(&path)?),
                table => (format!("its manifest's `{key}`"), table),
            };
            serde_path_to_error::deserialize(table.get(key).unwrap_or(&table))
                .map_err(|source| PluginError::Json { path: path.into(), source })
        };
        given.into_iter().map(read).collect()
    }
}

pub(crate) fn one_or_many(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(many) => many,
        one => std::slice::from_ref(one),
    }
}
