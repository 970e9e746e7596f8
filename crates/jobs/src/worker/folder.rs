//! A job's own folder: empty, or a clone of its repository.
//!
//! It lasts for one job. What is left of it is a commit and a diff, from which any worker can make it again.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::task::spawn_blocking;
use turnhouse_home::{Home, HomeError, files};

use super::{
    diff::{Comparer, Diff},
    git::GitError,
    mirror::Mirror,
};
use crate::queue::LeaseId;

/// For the folder of a job that left no whole diff.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const LOCK_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, thiserror::Error)]
pub(super) enum FolderError {
    #[error(transparent)]
    Git(#[from] GitError),
    #[error("the repository is empty, or has no branch, tag or commit {0}")]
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

/// The commit that a folder began from, and the mirror that has it.
pub(super) struct Base {
    pub(super) mirror: PathBuf,
    pub(super) commit: String,
}

pub(super) struct Folder {
    path: PathBuf,
    base: Option<Base>,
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
    pub(super) fn new_path(&self, LeaseId { job_id, epoch }: &LeaseId) -> PathBuf {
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
            let mirror = Mirror { path: mirror, repo };
            let commit = mirror.fetch(origin.revision.unwrap_or("HEAD"), origin.commit).await?;
            if !folder.was_there {
                mirror.check_out(&commit, unfinished.path()).await?;
            }
            folder.base = Some(Base { mirror: mirror.path, commit });
        }
        if !folder.was_there {
            if let Some(diff) = origin.diff.filter(|diff| !diff.is_empty()) {
                Comparer::new(&self.mirrors, unfinished.path(), folder.base.as_ref())
                    .await?
                    .apply(diff)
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
        self.base.as_ref().map(|base| &*base.commit)
    }

    /// Gives all that differs from the commit. The folder is removed only if that is whole.
    pub(super) async fn into_diff(self) -> Result<Diff, FolderError> {
        if self.base.is_none() && fs::remove_dir(&self.path).is_ok() {
            return Ok(Diff { text: String::new(), gaps: Vec::new() });
        }
        let diff =
            Comparer::new(&self.private, &self.path, self.base.as_ref()).await?.diff().await?;
        if diff.gaps.is_empty() {
            let _ = spawn_blocking(move || turnhouse_process::remove_scratch(&self.path)).await;
        }
        Ok(diff)
    }
}
