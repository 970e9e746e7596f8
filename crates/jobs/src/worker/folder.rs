//! A job's own folder: empty, or a clone of its repository.
//!
//! The worker keeps one bare copy of each repository in the home, where no job can reach it. A folder lasts for one job.
//! What is left of it is a commit and a diff, from which any worker can make it again.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::task::spawn_blocking;
use turnhouse_home::{Home, HomeError, files};

use super::git::{Git, GitError};
use crate::queue::Lease;

const MAX_DIFF_BYTES: u64 = 8 << 20;
/// For the folder of a job that left no diff.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const LOCK_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, thiserror::Error)]
pub(super) enum FolderError {
    #[error(transparent)]
    Git(#[from] GitError),
    #[error("the repository has no branch, tag or commit {0}")]
    NoRevision(String),
    #[error("{0}")]
    Io(#[from] io::Error),
}

pub(super) struct Folders {
    root: PathBuf,
    mirrors: PathBuf,
    /// So that the jobs of one worker wait for a repository without a thread each.
    turns: Mutex<HashMap<PathBuf, Arc<tokio::sync::Mutex<()>>>>,
}

/// What a folder is made from.
pub(super) struct Origin<'a> {
    pub(super) repo: Option<&'a str>,
    pub(super) revision: Option<&'a str>,
    /// What the revision was for the session's first job, and what has been changed since.
    pub(super) commit: Option<&'a str>,
    pub(super) diff: Option<&'a str>,
}

pub(super) struct Folder {
    path: PathBuf,
    /// The bare copy of its repository, and the commit there.
    base: Option<(PathBuf, String)>,
    /// Where temporary repositories go.
    private: PathBuf,
    /// An earlier job of its session left it.
    pub(super) was_there: bool,
}

impl Folders {
    pub(super) fn new(home: &Home) -> Result<Self, HomeError> {
        Ok(Self {
            root: home.job_folders()?,
            mirrors: home.jobs().join("repositories"),
            turns: Mutex::default(),
        })
    }

    /// Each attempt has its own, since the last one's turn may still be ending.
    pub(super) fn new_path(&self, Lease { job_id, epoch }: &Lease) -> PathBuf {
        let name = job_id.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_");
        self.root.join(format!("{name}.{epoch}"))
    }

    /// Makes the folder, unless it is there.
    pub(super) async fn open(
        &self,
        path: PathBuf,
        origin: Origin<'_>,
    ) -> Result<Folder, FolderError> {
        // The queue names a follow-up's session, and a folder of the user's own must never be taken for a job's.
        if path.parent() != Some(&self.root) {
            return Err(io::Error::other(format!(
                "its session works outside {}",
                self.root.display()
            ))
            .into());
        }
        files::create_folder(&self.root)?;
        files::create_folder(&self.mirrors)?;
        let mut folder =
            Folder { was_there: path.exists(), path, base: None, private: self.mirrors.clone() };
        // It gets its name only when it is whole.
        let unfinished = TempDir::new_in(&self.root)?;
        if let Some(repo) = origin.repo {
            let mirror = self.mirrors.join(hex::encode(&Sha256::digest(repo)[..16]));
            let turn = self.turns.lock().entry(mirror.clone()).or_default().clone();
            let (_turn, lock) = (turn.lock().await, mirror.with_extension("lock"));
            let _lock = spawn_blocking(move || files::lock(&lock, LOCK_TIMEOUT))
                .await
                .map_err(io::Error::from)??;
            let commit = fetch(&mirror, repo, &origin).await?;
            if !folder.was_there {
                clone(&mirror, repo, &commit, unfinished.path()).await?;
            }
            folder.base = Some((mirror, commit));
        }
        if !folder.was_there {
            if let Some(diff) = origin.diff.filter(|diff| !diff.is_empty()) {
                let git_dir = folder.new_git_dir().await?;
                Git::new(git_dir.path(), unfinished.path())
                    .input(diff)
                    .run(["apply", "--whitespace=nowarn"])
                    .await?;
            }
            fs::rename(unfinished.path(), &folder.path)?;
        }
        Ok(folder)
    }

    /// Removes the folders that have been left for a week.
    pub(super) async fn prune(&self) {
        let root = self.root.clone();
        let pruned = spawn_blocking(move || {
            for entry in fs::read_dir(root).into_iter().flatten().flatten() {
                let age = entry
                    .metadata()
                    .and_then(|it| it.modified())
                    .ok()
                    .and_then(|at| at.elapsed().ok());
                if age > Some(KEPT_FOR) {
                    let _ = turnhouse_process::remove_scratch(&entry.path());
                }
            }
        });
        let _ = pruned.await;
    }
}

impl Folder {
    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn commit(&self) -> Option<&str> {
        self.base.as_ref().map(|(_, commit)| &**commit)
    }

    /// Gives all that differs from the commit, for `git apply`, and removes the folder. If that fails, it stays.
    pub(super) async fn into_diff(self) -> Result<String, FolderError> {
        if self.base.is_none() && fs::remove_dir(&self.path).is_ok() {
            return Ok(String::new());
        }
        let diff = self.diff().await?;
        let _ = spawn_blocking(move || turnhouse_process::remove_scratch(&self.path)).await;
        Ok(diff)
    }

    async fn diff(&self) -> Result<String, FolderError> {
        let git_dir = self.new_git_dir().await?;
        let git = || Git::new(git_dir.path(), &self.path);
        git().run(["read-tree", self.commit().unwrap_or("--empty")]).await?;
        let before = String::from_utf8_lossy(&git().run(["write-tree"]).await?).trim().to_owned();

        // Not `git add`, which runs git in each nested repository, with the config that the job has left there.
        let tracked = git().run(["ls-files", "-z", "--cached"]).await?;
        let added = loop {
            let untracked = git().run(["ls-files", "-z", "--others", "--exclude-standard"]).await?;
            let nested =
                Vec::from_iter(untracked.split(|it| *it == 0).filter(|it| it.ends_with(b"/")));
            if nested.is_empty() {
                break untracked;
            }
            // A new repository, as `cargo new` makes, hides its files from git. They count, and its history does not.
            for folder in nested {
                let its = self.path.join(OsStr::from_bytes(folder)).join(".git");
                fs::remove_file(&its).or_else(|_| turnhouse_process::remove_scratch(&its))?;
            }
        };
        let update = ["update-index", "-z", "--add", "--remove", "--replace", "--stdin"];
        git().input([tracked, added].concat()).run(update).await?;

        let compare =
            ["diff-index", "--cached", "--binary", "--no-ext-diff", "--no-textconv", &before];
        if let Ok(diff) = String::from_utf8(git().at_most(MAX_DIFF_BYTES).run(compare).await?) {
            return Ok(diff);
        }
        // JSON holds only UTF-8, and git writes a binary file's change in ASCII.
        files::create_folder(&git_dir.path().join("info"))?;
        fs::write(git_dir.path().join("info/attributes"), "* -diff\n")?;
        Ok(String::from_utf8(git().at_most(MAX_DIFF_BYTES).run(compare).await?)
            .map_err(io::Error::other)?)
    }

    /// An empty repository that can read the commit.
    async fn new_git_dir(&self) -> Result<TempDir, FolderError> {
        let git_dir = TempDir::new_in(&self.private)?;
        init(git_dir.path()).await?;
        if let Some((mirror, _)) = &self.base {
            fs::write(
                git_dir.path().join("objects/info/alternates"),
                mirror.join("objects").as_os_str().as_bytes(),
            )?;
        }
        Ok(git_dir)
    }
}

async fn init(git_dir: &Path) -> Result<(), FolderError> {
    files::create_folder(git_dir)?;
    Git::outside(git_dir).run(["init", "--quiet", "--bare", "--template=", "."]).await?;
    Ok(())
}

/// Brings the bare copy up to date, and gives the commit to start from.
async fn fetch(mirror: &Path, repo: &str, origin: &Origin<'_>) -> Result<String, FolderError> {
    if !mirror.join("HEAD").exists() {
        init(mirror).await?;
    }
    let revision = origin.revision.unwrap_or("HEAD");
    let mut refspecs =
        vec!["+refs/heads/*:refs/heads/*".to_owned(), "+refs/tags/*:refs/tags/*".to_owned()];
    // Neither the default branch nor a pull request's ref is among those.
    let is_apart = revision == "HEAD" || revision.starts_with("refs/");
    refspecs.extend(is_apart.then(|| format!("+{revision}:refs/wanted")));
    let command = ["fetch", "--quiet", "--prune", "--", repo];
    Git::bare(mirror).run(command.into_iter().chain(refspecs.iter().map(String::as_str))).await?;

    let wanted = origin.commit.unwrap_or(if is_apart { "refs/wanted" } else { revision });
    let found = Git::bare(mirror)
        .run(["rev-parse", "--verify", "--end-of-options", &format!("{wanted}^{{commit}}")])
        .await;
    let commit =
        found.map_err(|_| FolderError::NoRevision(origin.commit.unwrap_or(revision).to_owned()))?;
    Ok(String::from_utf8_lossy(&commit).trim().to_owned())
}

/// A copy, and no hard links, through which a job could write to the bare copy.
async fn clone(mirror: &Path, repo: &str, commit: &str, folder: &Path) -> Result<(), GitError> {
    let command = ["clone", "--quiet", "--no-checkout", "--no-hardlinks", "--origin=origin", "--"]
        .map(Path::new);
    Git::outside(folder).run(command.into_iter().chain([mirror, Path::new(".")])).await?;
    let git = || Git::new(&folder.join(".git"), folder);
    git().run(["checkout", "--quiet", "--detach", commit]).await?;
    git().run(["remote", "set-url", "--", "origin", repo]).await.map(drop)
}
