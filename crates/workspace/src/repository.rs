//! The git repository that a folder is in.
//!
//! A command can write any `.git` file that it likes. So one that leads out of the folder counts only
//! if the other end, which the command could not write, agrees.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use turnhouse_home::{paths::check_apart, text};

use crate::settings::WorkspaceSettings;

pub(crate) struct Repository {
    /// The top of its working tree.
    pub(crate) top: PathBuf,
    /// Its `.git`, or for a worktree the main one's.
    pub(crate) git_dir: PathBuf,
}

/// What a model is told of a repository. It leaves out all that an edit or a commit would change.
pub struct GitState {
    pub top: PathBuf,
    /// None if HEAD is detached.
    pub branch: Option<String>,
    /// Such as "merge", if one has been begun and not finished.
    pub in_progress: Option<&'static str>,
}

/// The top of the nearest repository that a canonical path is in.
pub fn repository_top(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|above| above.join(".git").exists())
}

impl Repository {
    /// None if it is at or above the home folder, as one of dotfiles is, or is another user's.
    pub(crate) fn around(settings: &WorkspaceSettings) -> Option<Self> {
        let root = &settings.root;
        // A configured workspace is given its root, and nothing more.
        let is_configured = settings.restrictions.is_some();
        let ceiling = if is_configured { Some(root) } else { settings.repository.as_ref() };
        let top =
            repository_top(root).filter(|top| ceiling.is_none_or(|it| top.starts_with(it)))?;
        let git_dir = git_dir_of(top).filter(|dir| !is_configured || dir.starts_with(root))?;
        let homes =
            settings.env.get("HOME").map(PathBuf::from).into_iter().chain(std::env::home_dir());
        let homes = Vec::from_iter(homes.flat_map(|home| home.canonicalize()));
        let owner = |path: &Path| path.metadata().ok().map(|meta| meta.uid());
        let counts = |path: &Path| {
            path.starts_with(root)
                || !homes
                    .iter()
                    .any(|home| home.starts_with(path) || path.starts_with(home.join(".git")))
                    && check_apart(path, &settings.private).is_ok()
                    && owner(path) == owner(root)
        };
        (counts(top) && counts(&git_dir)).then(|| Self { top: top.to_owned(), git_dir })
    }

    pub(crate) fn state(self) -> GitState {
        const MARKS: [(&str, &str); 4] = [
            ("MERGE_HEAD", "merge"),
            ("rebase-merge", "rebase"),
            ("rebase-apply", "rebase"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
        ];
        let own_dir = named_git_dir(&self.top).unwrap_or(self.git_dir);
        let head = text::read_settings(&own_dir.join("HEAD")).unwrap_or_default();
        let branch =
            head.strip_prefix("ref: refs/heads/").and_then(|it| it.split_whitespace().next());
        GitState {
            top: self.top,
            branch: branch.map(|name| text::cut(name, 200).to_owned()),
            in_progress: MARKS.iter().find(|(mark, _)| own_dir.join(mark).exists()).map(|it| it.1),
        }
    }
}

/// The key and the value in a line of a git config.
pub(crate) fn setting(line: &str) -> Option<(String, &str)> {
    let (key, value) = line.split_once('=')?;
    Some((key.trim().to_lowercase(), value.trim().trim_matches('"')))
}

/// What the config in a git folder gives for `wanted`, in any section.
pub(crate) fn values_in(git_dir: &Path, wanted: &str) -> Vec<String> {
    let config = text::read_settings(&git_dir.join("config")).unwrap_or_default();
    let found = config.lines().filter_map(setting).filter(|(key, _)| key == wanted);
    found.map(|(_, value)| value.to_owned()).collect()
}

fn git_dir_of(top: &Path) -> Option<PathBuf> {
    let dot_git = top.join(".git");
    if dot_git.symlink_metadata().ok()?.is_dir() {
        return Some(dot_git);
    }
    let named = named_git_dir(top)?;
    // A submodule's config says where its files are.
    let leads_here = |path: String| named.join(path).canonicalize().is_ok_and(|it| it == top);
    if values_in(&named, "worktree").into_iter().any(leads_here) {
        return Some(named);
    }
    let back = text::read_settings(&named.join("gitdir")).ok()?;
    let points_back = named.join(back.trim_end()).canonicalize().is_ok_and(|back| back == dot_git);
    let common =
        named.parent().filter(|above| points_back && above.ends_with("worktrees"))?.parent()?;
    (common.join("HEAD").is_file() && common.join("objects").is_dir()).then(|| common.to_owned())
}

/// Where the `.git` file of a worktree or a submodule leads.
pub(crate) fn named_git_dir(top: &Path) -> Option<PathBuf> {
    let dot_git = Some(top.join(".git")).filter(|path| path.is_file())?;
    let line = text::read_settings(&dot_git).ok()?;
    top.join(line.strip_prefix("gitdir:")?.trim()).canonicalize().ok()
}
