//! Paths that the user gives a sandbox.

use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;

/// The path with `~` as the user's home. `None` if it is relative, or holds a `..` that would hide
/// where it leads.
pub fn expand(path: &str) -> Option<PathBuf> {
    let path = Path::new(path);
    let expanded = match path.strip_prefix("~") {
        Ok(rest) => std::env::home_dir()?.join(rest).components().collect(),
        Err(_) => path.to_owned(),
    };
    let has_parent_part = path.components().any(|part| part == Component::ParentDir);
    (expanded.is_absolute() && !has_parent_part).then_some(expanded)
}

/// A path on the command line, which may start with `~` and may be relative.
pub fn as_typed(path: &str) -> PathBuf {
    expand(path).unwrap_or_else(|| path.into())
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
/// A sandbox root that would expose one of Turnhouse's private paths.
pub struct Overlap {
    root: PathBuf,
    private: PathBuf,
}

/// Checks that a sandbox root neither holds nor lies in any of the canonical paths in `private`.
pub fn check_apart(root: &Path, private: &[PathBuf]) -> Result<(), Overlap> {
    // The root's ancestors count too: in its data folder, a sidecar could swap one for a link.
    let ancestors: Vec<_> = root.ancestors().filter_map(|part| part.canonicalize().ok()).collect();
    let resolved = root.canonicalize().ok();
    for private in private {
        let holds_it = resolved.as_ref().is_some_and(|root| private.starts_with(root));
        let lies_in_it = ancestors.iter().any(|ancestor| ancestor.starts_with(private));
        if holds_it || lies_in_it {
            return Err(Overlap { root: root.to_owned(), private: private.clone() });
        }
    }
    Ok(())
}
