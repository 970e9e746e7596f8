//! Paths in a folder on this machine: where each leads, and whether it may be used.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
    sync::{Arc, Weak},
};

use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, File, OpenOptions, OpenOptionsExt};
use parking_lot::Mutex;
use rustix::fs::OFlags;
use turnhouse_undo::{Image, Place};

use crate::{
    call::Target,
    error::OperationError,
    operation::Operation,
    repository::Repository,
    settings::{Restrictions, WorkspaceSettings},
    undo::ChangeLog,
};

const MAX_LINKS: u32 = 40;

/// A folder on this machine, which operations cannot leave.
#[derive(Clone)]
pub(crate) struct Folder {
    settings: Arc<WorkspaceSettings>,
    /// Every access goes through this handle, which has the last word on what is inside.
    dir: Arc<Dir>,
    /// False for another that the session may use.
    is_the_sessions: bool,
    log: ChangeLog,
}

/// A path beneath the folder that had no link in it when it was resolved. It is opened without
/// following any, so a link that appears later cannot send the operation elsewhere.
pub(crate) struct Resolved(PathBuf);

impl Resolved {
    /// For a path that was found by a walk which follows no link.
    pub(crate) fn found(relative: PathBuf) -> Self {
        Self(relative)
    }

    /// From the folder's root. Empty for the root itself.
    pub(crate) fn relative(&self) -> &Path {
        &self.0
    }
}

/// Turns in the same folder share one descriptor.
fn open_shared(root: &Path) -> io::Result<Arc<Dir>> {
    /// By path, device and inode, since another folder can take a path's place.
    static OPEN: Mutex<BTreeMap<(PathBuf, u64, u64), Weak<Dir>>> = Mutex::new(BTreeMap::new());
    let meta = fs::metadata(root)?;
    let key = (root.to_owned(), meta.dev(), meta.ino());
    if let Some(dir) = OPEN.lock().get(&key).and_then(Weak::upgrade) {
        return Ok(dir);
    }
    let dir = Arc::new(Dir::open_ambient_dir(root, cap_std::ambient_authority())?);
    let mut open = OPEN.lock();
    open.retain(|_, dir| dir.strong_count() > 0);
    open.insert(key, Arc::downgrade(&dir));
    Ok(dir)
}

impl Folder {
    pub(crate) fn open(mut settings: WorkspaceSettings, log: ChangeLog) -> io::Result<Self> {
        settings.root = fs::canonicalize(&settings.root)?;
        Ok(Self {
            dir: open_shared(&settings.root)?,
            settings: settings.into(),
            is_the_sessions: true,
            log,
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.settings.root
    }

    pub(crate) fn restrictions(&self) -> Option<&Restrictions> {
        self.settings.restrictions.as_ref()
    }

    pub(crate) fn settings(&self) -> &Arc<WorkspaceSettings> {
        &self.settings
    }

    pub(crate) fn log(&self) -> &ChangeLog {
        &self.log
    }

    /// A command is given the folder by its path, which must not have become a way to another.
    pub(crate) fn check_root(&self) -> Result<(), OperationError> {
        match fs::canonicalize(self.path()) {
            Ok(real) if real != self.path() => Err(OperationError::RootMoved),
            _ => Ok(()),
        }
    }

    pub(crate) fn has(&self, path: &Path) -> io::Result<()> {
        self.dir.symlink_metadata(Path::new(".").join(path)).map(drop)
    }

    /// What the operation would act on now, with every link followed.
    pub(crate) fn target(&self, operation: &Operation) -> Target {
        self.settings
            .target(operation, |path| self.locate(path, operation.follows_last_link()).ok())
    }

    /// The folder in which a file operation finds `located`: this one, one that was added, or for
    /// reading, the repository that this one is in.
    pub(crate) fn holding(&self, located: &Path, writes: bool) -> Result<Self, OperationError> {
        let holds = |root: &PathBuf| located.starts_with(root);
        if holds(&self.settings.root) {
            return Ok(self.clone());
        }
        let root = match self.settings.added.iter().find(|root| holds(root)) {
            Some(added) => added.clone(),
            None => match Repository::around(&self.settings).map(|it| it.top).filter(holds) {
                Some(_) if writes => return Err(OperationError::ReadOnly),
                top => top.ok_or(OperationError::Outside)?,
            },
        };
        let other = Self::open(
            WorkspaceSettings { root: root.clone(), ..(*self.settings).clone() },
            self.log.clone(),
        )?;
        if other.path() == root {
            Ok(Self { is_the_sessions: false, ..other })
        } else {
            Err(OperationError::Outside)
        }
    }

    /// A path beneath it, as the model can give it back.
    pub(crate) fn shown(&self, relative: &Path) -> String {
        let start = if self.is_the_sessions { Path::new("") } else { self.path() };
        start.join(relative).display().to_string()
    }

    /// Admits a file operation's path. `located` is where `target` found that it leads, and `link` is the
    /// same with its last part not followed.
    pub(crate) fn admit(&self, link: &Path, located: &Path) -> Result<Resolved, OperationError> {
        self.settings.admit(located, located.is_dir())?;
        // A secret's name may be that of a link to a file with a harmless one.
        if let Err(OperationError::Secret) = self.settings.admit(link, false) {
            return Err(OperationError::Secret);
        }
        Ok(Resolved(located.strip_prefix(self.path()).unwrap_or(located).to_owned()))
    }

    /// Where a path leads, whether or not anything is there. cap-std refuses absolute paths and
    /// links even inside the root, and models send both, so they are followed here first.
    pub(crate) fn locate(&self, path: &str, follow_last: bool) -> io::Result<PathBuf> {
        let path = self.path().join(path);
        let mut links = 0;
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) if !follow_last => {
                Ok(follow(parent, &mut links)?.join(name))
            }
            _ => follow(&path, &mut links),
        }
    }

    pub(crate) fn open_file(&self, path: &Resolved) -> Result<File, OperationError> {
        let (parent, name) = self.open_parent(path)?;
        let mut options = OpenOptions::new();
        // Opening a FIFO would otherwise wait for a writer.
        options.read(true).custom_flags((OFlags::NONBLOCK | OFlags::NOFOLLOW).bits().cast_signed());
        let file = parent.open_with(name, &options)?;
        match file.metadata()?.file_type() {
            kind if kind.is_file() => Ok(file),
            kind if kind.is_dir() => Err(OperationError::Folder),
            _ => Err(OperationError::Special),
        }
    }

    /// The folder that holds the path, and its name in there.
    pub(crate) fn open_parent<'a>(&self, path: &'a Resolved) -> io::Result<(Dir, &'a OsStr)> {
        self.descend(path, |_, _| Ok(()))
    }

    /// As `open_parent`, but makes the folders that are missing, and adds each to `made`.
    pub(crate) fn create_parent<'a>(
        &self,
        path: &'a Resolved,
        made: &mut Vec<(PathBuf, Image)>,
    ) -> io::Result<(Dir, &'a OsStr)> {
        let mut whole = self.path().to_owned();
        self.descend(path, |dir, name| {
            whole.push(name);
            match dir.create_dir(name) {
                Ok(()) => made.push((whole.clone(), Place::new(dir.try_clone()?, name).read(0)?)),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
            Ok(())
        })
    }

    fn descend<'a>(
        &self,
        Resolved(path): &'a Resolved,
        mut before_entering: impl FnMut(&Dir, &OsStr) -> io::Result<()>,
    ) -> io::Result<(Dir, &'a OsStr)> {
        let mut dir = self.dir.try_clone()?;
        for name in path.parent().into_iter().flatten() {
            before_entering(&dir, name)?;
            dir = dir.open_dir_nofollow(name)?;
        }
        Ok((dir, path.file_name().unwrap_or(".".as_ref())))
    }
}

/// As `canonicalize`, but the path, or a link's target, need not exist.
fn follow(path: &Path, links: &mut u32) -> io::Result<PathBuf> {
    let mut located = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => _ = located.pop(),
            part => located.push(part),
        }
        if let Ok(target) = fs::read_link(&located) {
            *links += 1;
            if *links > MAX_LINKS {
                return Err(rustix::io::Errno::LOOP.into());
            }
            located.pop();
            located = follow(&located.join(target), links)?;
        }
    }
    Ok(located)
}
