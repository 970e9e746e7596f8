//! Extensions come from one folder, the user's. Nothing in a workspace is ever looked at.

use std::fs;

use turnhouse_home::Home;

use super::error::ManifestError;
use crate::synaps::variables::as_variable;

/// The endings of folders that are backups, or switched off.
const SET_ASIDE: [&str; 8] =
    [".backup", ".update-backup", ".bak", ".disabled", ".old", ".orig", ".tmp", ".temp"];

/// The ids of the folders in `extensions/`, sorted. That is also the order of their hooks.
pub fn installed(home: &Home) -> Vec<String> {
    let entries = fs::read_dir(home.extensions()).into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let mut ids: Vec<_> = names.filter(|id| is_installed(home, id)).collect();
    ids.sort();
    ids
}

/// Whether `extensions/` has a folder for this id. Its manifest may still be invalid.
pub fn is_installed(home: &Home, id: &str) -> bool {
    is_candidate(id) && home.extension(id).is_dir()
}

/// Checks that an extension can have this id.
pub fn check_id(home: &Home, id: &str, bundled: &[&str]) -> Result<(), ManifestError> {
    if bundled.contains(&id) {
        return Err(ManifestError::Bundled);
    }
    if !is_segment(id) || !is_candidate(id) {
        return Err(ManifestError::Name);
    }
    // Ids that differ only in case, - or _ would read each other's variables. The one that is not
    // installed yet is refused, or else the one that sorts later.
    let is_new = !is_installed(home, id);
    let twin = installed(home)
        .into_iter()
        .find(|other| (is_new || other.as_str() < id) && as_variable(other) == as_variable(id));
    twin.map_or(Ok(()), |twin| Err(ManifestError::Twin(twin)))
}

/// Whether a name can be one part of a `plugin:provider:model`.
pub fn is_segment(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && !name.contains(|c: char| c == ':' || c.is_whitespace() || c.is_control())
}

/// Whether a folder of this name may hold an extension: it is neither hidden nor set aside.
fn is_candidate(name: &str) -> bool {
    let lower = name.to_lowercase();
    let is_set_aside =
        lower.contains(".backup.") || SET_ASIDE.iter().any(|end| lower.ends_with(end));
    !name.is_empty() && !name.starts_with('.') && !name.contains('/') && !is_set_aside
}
