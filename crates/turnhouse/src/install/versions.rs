//! `versions/ID/STAMP`: each version is built where it stays, since a venv cannot be moved, and
//! `extensions/ID` is a link to the one in use.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rustix::fs::{CWD, RenameFlags};
use serde::{Deserialize, Serialize};
use turnhouse_gate::{
    Gate,
    trust::{Grant, Source},
};
use turnhouse_home::{Home, files};
use turnhouse_host::manifest::versions::{current, kept_at, point, settle};

use super::origin::Origin;
use crate::failure::Failure;

const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// The right to change what is installed, which one command has at a time. When it is dropped, it deletes all that
/// no link and no grant names, and so whatever a failed or killed install has left.
pub(crate) struct Versions<'a> {
    home: &'a Home,
    gate: &'a Gate,
    _lock: File,
}

/// Kept beside a version. It outlasts a revoked grant, and has the login that a grant must not show.
#[derive(Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub(crate) origin: Origin,
    pub(crate) source: Source,
    /// The files as they were fetched, before any build.
    pub(crate) digest: String,
    pub(crate) skips_build: bool,
}

impl Receipt {
    /// That of the version in use. None if the user has put that there.
    pub(crate) fn of(home: &Home, id: &str) -> Option<Self> {
        let folder = home.extensions().join(current(home, id)?).canonicalize().ok()?;
        let saved = folder
            .starts_with(home.versions().canonicalize().ok()?)
            .then(|| fs::read(receipt_of(&folder)))?;
        serde_json::from_slice(&saved.ok()?).ok()
    }
}

impl<'a> Versions<'a> {
    pub(crate) fn lock(home: &'a Home, gate: &'a Gate) -> Result<Self, Failure> {
        let lock = files::lock(&home.lock_file("install"), LOCK_TIMEOUT).map_err(|error| {
            match error.kind() {
                io::ErrorKind::TimedOut => {
                    io::Error::other("another install is running; try again when it has ended")
                }
                _ => error,
            }
        })?;
        for (id, grant) in &gate.trust()?.grants {
            settle(home, id, grant)?;
        }
        Ok(Self { home, gate, _lock: lock })
    }

    /// An empty folder for a new version of `id`.
    pub(crate) fn new_version(&self, id: &str) -> io::Result<PathBuf> {
        let folder = self.home.versions().join(id).join(files::stamp());
        files::create_folder(&folder)?;
        folder.canonicalize()
    }

    /// An empty folder that lasts no longer than this command.
    pub(crate) fn scratch(&self) -> io::Result<PathBuf> {
        self.new_version(".scratch")
    }

    /// Puts the version in `folder` in use, under `grant`. Whenever this is cut off, one version is whole.
    pub(crate) async fn switch_to(
        &self,
        id: &str,
        folder: &Path,
        receipt: &Receipt,
        mut grant: Grant,
    ) -> Result<Grant, Failure> {
        let Self { home, gate, .. } = self;
        files::replace(
            &receipt_of(folder),
            &serde_json::to_vec(receipt).map_err(io::Error::from)?,
        )?;
        rustix::fs::syncfs(File::open(folder)?).map_err(io::Error::from)?;
        let link = self.link_to(id, folder);
        let old_link = self.adopt(id)?;
        grant.link = Some(link.clone());
        grant.previous = gate
            .trust()?
            .grants
            .get(id)
            .filter(|_| old_link.is_some())
            .map(|old| Arc::new(retired(old, old_link.clone())));
        if grant.previous.is_some() {
            gate.grant(id, grant.clone()).await?;
            settle(home, id, &grant)?;
            return Ok(grant);
        }
        // Nothing is running that the link could break, and a grant without its files would block what it guards.
        point(home, id, &link)?;
        if let Err(error) = gate.grant(id, grant.clone()).await {
            let _ = old_link
                .map_or_else(|| fs::remove_file(home.extension(id)), |old| point(home, id, &old));
            return Err(error.into());
        }
        Ok(grant)
    }

    /// Changes places between the version in use, whose grant is `now`, and the one before it.
    pub(crate) async fn switch_back(
        &self,
        id: &str,
        now: &Grant,
        mut before: Grant,
    ) -> Result<Grant, Failure> {
        before.previous = Some(retired(now, self.adopt(id)?).into());
        self.gate.roll_back(id, before.clone()).await?;
        settle(self.home, id, &before)?;
        Ok(before)
    }

    /// Where the extension's link leads. If it is a folder instead, that first changes places with a link to where
    /// it then is, so that it is never missing.
    fn adopt(&self, id: &str) -> io::Result<Option<PathBuf>> {
        let entry = self.home.extension(id);
        if fs::symlink_metadata(&entry).is_ok_and(|meta| meta.is_dir()) {
            let place = self.new_version(id)?;
            fs::remove_dir(&place)?;
            symlink(self.link_to(id, &place), &place)?;
            rustix::fs::renameat_with(CWD, &place, CWD, &entry, RenameFlags::EXCHANGE)?;
        }
        Ok(current(self.home, id))
    }

    /// Relative, so that it survives a restore elsewhere, unless `extensions` is itself a link to somewhere else.
    fn link_to(&self, id: &str, folder: &Path) -> PathBuf {
        let relative =
            Path::new("../versions").join(id).join(folder.file_name().unwrap_or_default());
        if self.home.extensions().is_symlink() { folder.to_owned() } else { relative }
    }

    fn sweep(&self) -> Option<()> {
        let trust = self.gate.trust().ok()?;
        let list = |folder: &Path| {
            fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
        };
        let extensions = self.home.extensions();
        let (unfinished, entries): (Vec<_>, Vec<_>) = list(&extensions).partition(|it| {
            it.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b".link-"))
        });
        unfinished.iter().for_each(|link| drop(fs::remove_file(link)));
        let granted = trust.grants.iter().flat_map(|(id, grant)| {
            let both = [Some(grant), grant.previous.as_deref()].into_iter().flatten();
            both.filter_map(|grant| Some(kept_at(self.home, id, grant.link.as_ref()?)))
        });
        let folders =
            entries.into_iter().chain(granted).filter_map(|path| path.canonicalize().ok());
        let kept = BTreeSet::from_iter(folders.flat_map(|folder| [receipt_of(&folder), folder]));

        for owner in list(&self.home.versions().canonicalize().ok()?) {
            for path in list(&owner).filter(|path| !kept.contains(path)) {
                let _ =
                    fs::remove_file(&path).or_else(|_| turnhouse_process::remove_scratch(&path));
            }
            let _ = fs::remove_dir(owner);
        }
        fs::remove_dir(self.home.versions()).ok()
    }
}

impl Drop for Versions<'_> {
    fn drop(&mut self) {
        self.sweep();
    }
}

/// A grant as it is kept for a rollback, which goes back one version only.
fn retired(grant: &Grant, link: Option<PathBuf>) -> Grant {
    let mut grant = grant.clone();
    grant.link = link;
    grant.previous = None;
    grant
}

fn receipt_of(folder: &Path) -> PathBuf {
    folder.with_added_extension("json")
}
