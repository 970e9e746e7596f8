//! The worker's bare copy of a repository. It is in the home, where no job can reach it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::{
    folder::FolderError,
    git::{Git, GitError},
};

/// Where a ref goes that is neither a branch nor a tag, such as `HEAD` or a pull request's.
const WANTED: &str = "refs/wanted";

/// Its user holds its lock.
pub(super) struct Mirror<'a> {
    pub(super) path: PathBuf,
    pub(super) repo: &'a str,
}

impl Mirror<'_> {
    /// Brings it up to date, and gives the commit that `revision` names. That is `pinned`, if there is one.
    pub(super) async fn fetch(
        &self,
        revision: &str,
        pinned: Option<&str>,
    ) -> Result<String, FolderError> {
        let Self { path, repo } = self;
        if !path.exists() {
            let new = TempDir::new_in(path.parent().unwrap_or(path))?;
            Git::with_logins(new.path())
                .run(["clone", "--quiet", "--bare", "--no-local", "--template=", "--", repo, "."])
                .await?;
            fs::rename(new.path(), path)?;
        }
        let (name, steps) = revision.split_at(revision.find(['~', '^']).unwrap_or(revision.len()));
        let is_apart = name == "HEAD" || name.starts_with("refs/");
        let apart = format!("+{name}:{WANTED}");
        let command =
            ["--git-dir=.", "fetch", "--quiet", "--prune", "--update-shallow", "--", repo];
        let refspecs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
            .into_iter()
            .chain(is_apart.then_some(&*apart));
        let missing = || FolderError::NoRevision(pinned.unwrap_or(revision).to_owned());
        match Git::with_logins(path).run(command.into_iter().chain(refspecs)).await {
            Err(GitError::Failed(said)) if said.contains("couldn't find remote ref") => {
                return Err(missing());
            }
            fetched => fetched?,
        };
        let wanted = pinned
            .map_or_else(|| format!("{}{steps}", if is_apart { WANTED } else { name }), Into::into);
        let commit = format!("{wanted}^{{commit}}");
        Git::outside(path)
            .line(["--git-dir=.", "rev-parse", "--verify", "--end-of-options", &commit])
            .await
            .map_err(|_| missing())
    }

    /// A copy, and no hard links, through which a job could write to the mirror.
    pub(super) async fn check_out(&self, commit: &str, folder: &Path) -> Result<(), GitError> {
        // A clone of a shallow repository has only what its branches, tags and HEAD lead to.
        Git::outside(&self.path)
            .run(["--git-dir=.", "update-ref", "--no-deref", "HEAD", commit])
            .await?;
        let command = ["clone", "--quiet", "--no-checkout", "--no-hardlinks", "--template=", "--"]
            .map(Path::new);
        Git::outside(folder).run(command.into_iter().chain([&*self.path, Path::new(".")])).await?;
        let git = || Git::new(&folder.join(".git"), folder);
        git().run(["checkout", "--quiet", "--detach", commit]).await?;
        git().run(["remote", "set-url", "--", "origin", self.repo]).await.map(drop)
    }
}
