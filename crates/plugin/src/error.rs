use std::{io, path::PathBuf};

use crate::front_matter::Mistake;

/// Why a plugin, or one of its files, cannot be used. Paths are from the top of its folder.
#[derive(Debug, thiserror::Error)]
pub enum PluginError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("{}: {source}", path.display())]
    Json { path: PathBuf, source: serde_path_to_error::Error<serde_json::Error> },
    #[error("{}, {source}", path.display())]
    Markdown { path: PathBuf, source: Mistake },
    #[error("{} leads outside the plugin's folder", .0.display())]
    Outside(PathBuf),
    #[error("it has more than the limit of {0} skills, commands or agents")]
    TooMany(usize),
    #[error("it runs only on {0}")]
    Platform(String),
    #[error("its manifest.json does not say how to start its server")]
    NoServer,
}
