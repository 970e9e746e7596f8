//! One model's place in a Hugging Face cache, which Python's tools may be using too.
//!
//! ```text
//! models--OWNER--NAME/refs/REVISION              holds a COMMIT
//! models--OWNER--NAME/snapshots/COMMIT/FILE      links to a blob
//! models--OWNER--NAME/blobs/DIGEST               is DIGEST.incomplete until it is verified
//! .locks/models--OWNER--NAME/DIGEST.lock         is held by whoever writes that
//! ```

use std::{
    fs::{self, File},
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use super::{ModelName, digest::Digest};
use crate::{fault::Fault, folder::Folder};

const PREFIX: &str = "models--";

pub(super) struct Cache {
    root: PathBuf,
    locks: PathBuf,
    revision: String,
}

/// The models that a cache has at least a part of.
pub(super) fn models(cache: &Path) -> impl Iterator<Item = ModelName> {
    fs::read_dir(cache).into_iter().flatten().filter_map(|entry| {
        entry.ok()?.file_name().to_str()?.strip_prefix(PREFIX)?.replacen("--", "/", 1).parse().ok()
    })
}

impl Cache {
    pub(super) fn new(cache: &Path, ModelName { owner, name, revision }: &ModelName) -> Self {
        let folder = format!("{PREFIX}{owner}--{name}");
        let (root, locks) = (cache.join(&folder), cache.join(".locks").join(&folder));
        Self { root, locks, revision: revision.clone() }
    }

    /// The snapshot that the revision last stood for. It may lack files.
    pub(super) fn current(&self) -> Option<Folder> {
        let remembered = fs::read_to_string(self.root.join("refs").join(&self.revision));
        let commit = remembered.as_deref().unwrap_or(&self.revision).trim();
        Some(self.snapshot(&commit.to_owned().try_into().ok()?))
    }

    pub(super) fn set_current(&self, commit: &Digest) -> Result<(), Fault> {
        if self.revision == commit.as_str() {
            return Ok(());
        }
        let path = self.root.join("refs").join(&self.revision);
        let draft = path.with_file_name(format!(".{}", uuid::Uuid::now_v7()));
        create(&draft, |draft| fs::write(draft, commit.as_str()))?;
        fs::rename(&draft, &path).map_err(Fault::io(&path))
    }

    pub(super) fn snapshot(&self, commit: &Digest) -> Folder {
        Folder::new(self.root.join("snapshots").join(commit.as_str()))
    }

    pub(super) fn blob(&self, digest: &Digest) -> PathBuf {
        self.root.join("blobs").join(digest.as_str())
    }

    pub(super) fn lock_file(&self, digest: &Digest) -> Result<File, Fault> {
        open_to_append(&self.locks.join(digest.as_str()).with_extension("lock"))
    }
}

/// Puts a blob into a snapshot, as `path`.
pub(super) fn link(path: &Path, digest: &Digest) -> Result<(), Fault> {
    create(path, |path| match symlink(Path::new("../../blobs").join(digest.as_str()), path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    })
}

pub(super) fn open_to_append(path: &Path) -> Result<File, Fault> {
    create(path, |path| File::options().create(true).append(true).open(path))
}

fn create<T>(path: &Path, make: impl FnOnce(&Path) -> io::Result<T>) -> Result<T, Fault> {
    let parent = path.parent().map_or(Ok(()), fs::create_dir_all);
    parent.and_then(|()| make(path)).map_err(Fault::io(path))
}
