//! Paths that the user gives a sandbox.

use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;

/// The path with `~` as the user's home. None if it is not absolute, or hides where it leads.
pub fn expand(path: &str) -> Option<PathBuf> {
    let path = Path::new(path);
    let expanded = match path.strip_prefix("~") {
        Ok(rest) => std::env::home_dir()?.join(rest).components().collect(),
        Err(_) => path.to_owned(),
    };
    (expanded.is_absolute() && !path.components().any(|part| part == Component::ParentDir))
        .then_some(expanded)
}

/// A path in the config.
#[derive(Clone, serde::Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct UserPath {
    pub path: PathBuf,
    /// For another machine, where `~` is something else.
    pub written: PathBuf,
}

#[derive(Debug, thiserror::Error)]
#[error("a path must start with / or ~/ and hold no `..`")]
pub struct InvalidPath;

impl TryFrom<String> for UserPath {
    type Error = InvalidPath;

    fn try_from(written: String) -> Result<Self, InvalidPath> {
        Ok(Self { path: expand(&written).ok_or(InvalidPath)?, written: written.into() })
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{} overlaps Turnhouse's own {}, and a sandbox cannot leave part of a folder out",
    root.display(),
    private.display()
)]
pub struct Overlap {
    root: PathBuf,
    private: PathBuf,
}

/// Checks that a sandbox root neither holds nor lies in any of the canonical paths in `private`.
pub fn check_apart(root: &Path, private: &[PathBuf]) -> Result<(), Overlap> {
    // The way to a root counts too: in its data folder, a sidecar could put a link on it.
    let way: Vec<_> = root.ancestors().filter_map(|part| part.canonicalize().ok()).collect();
    let resolved = root.canonicalize().ok();
    let overlaps = |private: &&PathBuf| {
        resolved.as_ref().is_some_and(|root| private.starts_with(root))
            || way.iter().any(|part| part.starts_with(private))
    };
    private
        .iter()
        .find(overlaps)
        .map_or(Ok(()), |private| Err(Overlap { root: root.to_owned(), private: private.clone() }))
}
