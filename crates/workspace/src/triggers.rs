//! The files through which git would run a program: later, and outside the sandbox.

use std::{
    collections::BTreeMap,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use turnhouse_home::text;

use crate::{
    repository::{Repository, named_git_dir, setting, values_in},
    settings::WorkspaceSettings,
};

/// What `git init` puts in a config, none of which runs anything.
const INITIAL_KEYS: [&str; 5] =
    ["repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase"];
/// Commands choose what is in these folders, so the work of looking is bounded.
const MAX_ENTRIES: usize = 512;
const MAX_READ_BYTES: u64 = 64 * 1024;

/// A digest of each.
struct Triggers(BTreeMap<PathBuf, u64>);

/// Notices changes while a session's commands may be running. What the user changes otherwise is no news.
#[derive(Default)]
pub(crate) struct TriggerWatch(Mutex<Watched>);

#[derive(Default)]
struct Watched {
    calls: usize,
    before: Option<Triggers>,
}

/// One call's part in it.
pub(crate) struct WatchedCall<'a>(&'a TriggerWatch);

impl TriggerWatch {
    pub(crate) fn begin(&self, settings: &WorkspaceSettings) -> WatchedCall<'_> {
        let mut watched = self.0.lock();
        watched.calls += 1;
        watched.before.get_or_insert_with(|| Triggers::of(settings));
        WatchedCall(self)
    }
}

impl WatchedCall<'_> {
    /// The files that have changed since this was last asked.
    pub(crate) fn end(self, settings: &WorkspaceSettings, has_lasting: bool) -> Vec<String> {
        let mut watched = self.0.0.lock();
        let now = Triggers::of(settings);
        let changed = watched.before.iter().flat_map(|before| now.changed_since(before));
        let changed = changed.map(|path| path.display().to_string()).collect();
        watched.before = (has_lasting || watched.calls > 1).then_some(now);
        changed
    }
}

impl Drop for WatchedCall<'_> {
    fn drop(&mut self) {
        self.0.0.lock().calls -= 1;
    }
}

impl Triggers {
    fn of(settings: &WorkspaceSettings) -> Self {
        let digests = paths(settings).into_iter().filter_map(|path| Some((digest(&path)?, path)));
        Self(digests.map(|(digest, path)| (path, digest)).collect())
    }

    /// The files that are new or differ, since `before`.
    fn changed_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = &'a Path> {
        let changed = self.0.iter().filter(|(path, digest)| before.0.get(*path) != Some(digest));
        changed.map(|(path, _)| path.as_path())
    }
}

/// The configs of the repository and its submodules, what they include, their folders of hooks, and the
/// files that the hooks really are.
pub(crate) fn paths(settings: &WorkspaceSettings) -> Vec<PathBuf> {
    let Some(Repository { top, git_dir }) = Repository::around(settings) else { return Vec::new() };
    // In a worktree, these can put another config in the place of the repository's.
    let own_dir = named_git_dir(&top).unwrap_or_else(|| git_dir.clone());
    let mut paths =
        vec![top.join(".git"), own_dir.join("config.worktree"), own_dir.join("commondir")];
    let included = values_in(&git_dir, "path").into_iter().take(MAX_ENTRIES);
    paths.extend(included.map(|path| resolved(git_dir.join(path))));
    let elsewhere = values_in(&git_dir, "hookspath").into_iter().take(MAX_ENTRIES);
    let mut folders = Vec::from_iter(elsewhere.map(|path| resolved(top.join(path))));
    for git_dir in with_submodules(git_dir) {
        paths.push(git_dir.join("config"));
        folders.push(resolved(git_dir.join("hooks")));
    }
    let hooks = folders.iter().flat_map(|folder| entries(folder));
    let hooks = hooks.filter(|hook| hook.extension().is_none_or(|end| end != "sample"));
    paths.extend(hooks.take(MAX_ENTRIES).map(resolved));
    [paths, folders].concat()
}

fn with_submodules(git_dir: PathBuf) -> Vec<PathBuf> {
    let mut unseen = Vec::from_iter(entries(&git_dir.join("modules")));
    let mut found = vec![git_dir];
    for _ in 0..MAX_ENTRIES {
        let Some(folder) = unseen.pop() else { break };
        if folder.join("HEAD").exists() {
            unseen.extend(entries(&folder.join("modules")));
            found.push(folder);
        } else {
            // A submodule's name may have slashes.
            unseen.extend(entries(&folder));
        }
    }
    found
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().take(MAX_ENTRIES).map(|entry| entry.path())
}

fn resolved(path: PathBuf) -> PathBuf {
    path.canonicalize().unwrap_or(path)
}

/// None unless it is a file that says more than a new repository's would.
fn digest(path: &Path) -> Option<u64> {
    let meta = path.metadata().ok().filter(|meta| meta.is_file())?;
    let mut hasher = DefaultHasher::new();
    if meta.len() > MAX_READ_BYTES {
        (meta.ino(), meta.ctime(), meta.ctime_nsec()).hash(&mut hasher);
        return Some(hasher.finish());
    }
    let content = text::settings_bytes(path).ok()?;
    let is_initial = |line: &str| {
        line == "[core]" || setting(line).is_some_and(|(key, _)| INITIAL_KEYS.contains(&&*key))
    };
    if path.ends_with("config") && String::from_utf8_lossy(&content).lines().all(is_initial) {
        return None;
    }
    (content, meta.mode()).hash(&mut hasher);
    Some(hasher.finish())
}
