//! Extensions come from one folder, the user's. Nothing in a workspace is ever looked at.

use std::fs;

use turnhouse_home::Home;

use super::{ManifestError, shouted};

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

pub fn is_installed(home: &Home, id: &str) -> bool {
    is_looked_at(id) && home.extensions().join(id).is_dir()
}

/// Whether an extension can have this id.
pub fn check_id(home: &Home, id: &str, bundled: &[&str]) -> Result<(), ManifestError> {
    if bundled.contains(&id) {
        return Err(ManifestError::Bundled);
    }
    if !is_segment(id) || !is_looked_at(id) {
        return Err(ManifestError::Name);
    }
    // Twins would read each other's variables. The newcomer, or else the later one, gives way.
    let is_new = !is_installed(home, id);
    let twin = installed(home)
        .into_iter()
        .find(|other| (is_new || other.as_str() < id) && shouted(other) == shouted(id));
    twin.map_or(Ok(()), |twin| Err(ManifestError::Twin(twin)))
}

/// Whether a name can be one part of a `plugin:provider:model`.
pub fn is_segment(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && !name.contains(|c: char| c == ':' || c.is_whitespace() || c.is_control())
}

fn is_looked_at(name: &str) -> bool {
    let lower = name.to_lowercase();
    let is_set_aside =
        lower.contains(".backup.") || SET_ASIDE.iter().any(|end| lower.ends_with(end));
    !name.is_empty() && !name.starts_with('.') && !name.contains('/') && !is_set_aside
}
