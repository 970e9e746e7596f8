//! How one version's files differ from another's.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use turnhouse_gate::trust;
use turnhouse_host::{built, manifest};

const NAMES_SHOWN: usize = 8;

/// How an update differs from what is installed, as lines for the user who must agree to it.
pub(super) async fn changes(old: &Path, new: &Path, id: &str) -> Vec<String> {
    let (Ok(mut before), Ok(after)) = (trust::digests(old).await, trust::digests(new).await) else {
        return vec!["the files cannot be compared with those that are installed".into()];
    };
    // The new version has not been built yet.
    before.retain(|path, _| {
        after.contains_key(path)
            || ![built::ROOT, "node_modules", "package-lock.json"]
                .iter()
                .any(|it| path.starts_with(it))
    });
    type Files = BTreeMap<PathBuf, Vec<u8>>;
    let only_in = |these: &Files, those: &Files| {
        these.keys().filter(|path| !those.contains_key(*path)).cloned().collect()
    };
    let edited =
        after.iter().filter(|(path, digest)| before.get(*path).is_some_and(|old| old != *digest));
    let edited = edited.map(|(path, _)| path.clone()).collect();
    let groups: [(_, Vec<PathBuf>); 3] = [
        ("changes", edited),
        ("adds", only_in(&after, &before)),
        ("removes", only_in(&before, &after)),
    ];
    let mut changes: Vec<_> = groups
        .into_iter()
        .filter(|(_, paths)| !paths.is_empty())
        .map(|(verb, paths)| {
            let names: Vec<_> =
                paths.iter().take(NAMES_SHOWN).map(|path| path.display().to_string()).collect();
            let more = match paths.len().saturating_sub(NAMES_SHOWN) {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            format!("{verb} {}{more}", names.join(", "))
        })
        .collect();
    let command = |folder| {
        manifest::Manifest::read(folder, id)
            .ok()
            .map(|manifest| [vec![manifest.command], manifest.args].concat())
    };
    if let Some(was) = command(old).filter(|was| Some(was) != command(new).as_ref()) {
        changes.push(format!("changes the command, which was: {}", was.join(" ")));
    }
    if changes.is_empty() { vec!["changes no file".into()] } else { changes }
}
