//! A marketplace: an index of plugins, in its own repository or in others.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{error::PluginError, folder::Folder, server::climbs_out};

const FILES: [&str; 3] =
    [".claude-plugin/marketplace.json", ".synaps-plugin/marketplace.json", "marketplace.json"];

#[derive(Deserialize)]
pub struct Marketplace {
    pub plugins: Vec<Entry>,
    #[serde(default)]
    metadata: Value,
}

#[derive(Deserialize)]
pub struct Entry {
    pub name: String,
    #[serde(default)]
    source: Value,
    /// It may add to the plugin's manifest, or stand in for it.
    #[serde(flatten)]
    pub manifest: Map<String, Value>,
}

/// Where a listed plugin's files are.
#[derive(Debug, PartialEq)]
pub enum Location {
    /// A path from the marketplace's own folder.
    Beside(String),
    Git {
        url: String,
        revision: Option<String>,
        subdir: Option<String>,
    },
    /// A kind of source that Turnhouse does not fetch from, such as `npm`.
    Other(String),
}

impl Marketplace {
    pub fn find(folder: &Path) -> Result<Option<Self>, PluginError> {
        let folder = Folder::closed(folder)?;
        FILES.iter().find(|file| folder.has(file)).map(|file| folder.json(file)).transpose()
    }

    pub fn locate(&self, entry: &Entry) -> Result<Location, PluginError> {
        let field = |key: &str| entry.source[key].as_str().map(str::to_owned);
        let on_github = |repo: String| match repo.contains(':') || repo.starts_with(['/', '.']) {
            true => repo,
            false => format!("https://github.com/{repo}.git"),
        };
        let Some(path) = entry.source.as_str() else {
            return Ok(match field("url").or_else(|| field("repo")) {
                Some(url) => Location::Git {
                    url: on_github(url),
                    revision: field("sha").or_else(|| field("ref")),
                    subdir: field("path"),
                },
                None => Location::Other(field("source").unwrap_or("none".into())),
            });
        };
        if path.contains("://") {
            return Ok(Location::Git { url: path.to_owned(), revision: None, subdir: None });
        }
        let base = self.metadata["pluginRoot"].as_str().filter(|_| !path.starts_with(['.', '/']));
        let path = base.map_or(path.to_owned(), |base| format!("{base}/{path}"));
        if path.starts_with('/') || climbs_out(&path) {
            return Err(PluginError::Outside(path.into()));
        }
        Ok(Location::Beside(path))
    }
}
