use std::{
    fs, io,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use cap_std::fs::{Dir, File, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;

use crate::{Restrictions, Settings, ToolError};

const MAX_LINKS: u32 = 40;
const MAX_FILE_BYTES: u64 = 16 * 1024 * 1024;

/// A folder that tools cannot leave.
#[derive(Clone)]
pub struct Workspace(Arc<(Settings, Dir)>);

impl Workspace {
    pub fn open(mut settings: Settings) -> io::Result<Self> {
        settings.root = fs::canonicalize(&settings.root)?;
        let dir = Dir::open_ambient_dir(&settings.root, cap_std::ambient_authority())?;
        Ok(Self(Arc::new((settings, dir))))
    }

    pub fn path(&self) -> &Path {
        &self.settings().root
    }

    pub fn restrictions(&self) -> Option<&Restrictions> {
        self.settings().restrictions.as_ref()
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.0
    }

    /// Every access goes through this handle, which has the last word on what is inside.
    pub(crate) fn dir(&self) -> &Dir {
        &self.0.1
    }

    /// The most that is written, edited or sent as an image.
    pub(crate) fn max_file_bytes(&self) -> u64 {
        self.restrictions()
            .and_then(|restrictions| restrictions.max_file_bytes)
            .unwrap_or(MAX_FILE_BYTES)
    }

    /// Where a path leads, whether or not anything is there. cap-std refuses absolute paths and
    /// links even inside the root, and models send both, so they are followed here first.
    pub(crate) fn locate(&self, path: &str, follow_last: bool) -> io::Result<PathBuf> {
        let (path, mut links) = (self.path().join(path), 0);
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) if !follow_last => {
                Ok(follow(parent, &mut links)?.join(name))
            }
            _ => follow(&path, &mut links),
        }
    }

    /// The path beneath the handle, if a file tool may use it.
    pub(crate) fn resolve(&self, path: &str, follow_last: bool) -> Result<PathBuf, ToolError> {
        if path.starts_with("~/") {
            return Err(ToolError::Outside);
        }
        let located = self.locate(path, follow_last)?;
        self.admit(&located, located.is_dir())?;
        // A secret's name may be that of a link to a file with a harmless one.
        let named = self.locate(path, false)?;
        if let Err(ToolError::Secret) = self.admit(&named, false) {
            return Err(ToolError::Secret);
        }
        Ok(Path::new(".").join(located.strip_prefix(self.path()).unwrap_or(&located)))
    }

    pub(crate) fn admit(&self, located: &Path, is_folder: bool) -> Result<(), ToolError> {
        let relative = located.strip_prefix(self.path()).map_err(|_| ToolError::Outside)?;
        if self.settings().private.iter().any(|private| located.starts_with(private)) {
            return Err(ToolError::Private);
        }
        if self.settings().secret_files.covers(relative, is_folder) {
            Err(ToolError::Secret)
        } else {
            Ok(())
        }
    }

    pub(crate) fn open_file(&self, resolved: &Path) -> Result<File, ToolError> {
        let mut options = OpenOptions::new();
        // Opening a FIFO would otherwise wait for a writer.
        options.read(true).custom_flags((OFlags::NONBLOCK | OFlags::NOFOLLOW).bits().cast_signed());
        let file = self.dir().open_with(resolved, &options)?;
        match file.metadata()?.file_type() {
            kind if kind.is_file() => Ok(file),
            kind if kind.is_dir() => Err(ToolError::Folder),
            _ => Err(ToolError::Special),
        }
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
