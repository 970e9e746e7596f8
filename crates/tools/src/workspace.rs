use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use cap_std::fs::{Dir, File, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;

use crate::ToolError;

/// A folder that tools cannot leave.
#[derive(Clone)]
pub struct Workspace(Arc<Root>);

struct Root {
    path: PathBuf,
    dir: Dir,
    private: Vec<PathBuf>,
}

impl Workspace {
    /// Nothing at or under a path in `private`, which are canonical, can be opened.
    pub fn open(root: &Path, private: Vec<PathBuf>) -> io::Result<Self> {
        let path = fs::canonicalize(root)?;
        let dir = Dir::open_ambient_dir(&path, cap_std::ambient_authority())?;
        Ok(Self(Arc::new(Root { path, dir, private })))
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    pub(crate) fn open_file(&self, path: &str) -> Result<File, ToolError> {
        let mut options = OpenOptions::new();
        // Opening a FIFO would otherwise wait for a writer.
        options.read(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed());
        let file = self.0.dir.open_with(self.resolve(path)?, &options)?;
        match file.metadata()?.file_type() {
            kind if kind.is_file() => Ok(file),
            kind if kind.is_dir() => Err(ToolError::Folder),
            _ => Err(ToolError::Special),
        }
    }

    /// Makes a path relative and free of links. cap-std refuses absolute paths and links even
    /// inside the root, and models send both; it still has the last word when the file is opened.
    fn resolve(&self, path: &str) -> Result<PathBuf, ToolError> {
        let joined = self.0.path.join(path);
        // What exists of the path is judged first, so that no error tells what exists outside.
        let existing =
            joined.ancestors().find_map(|part| Some((part, fs::canonicalize(part).ok()?)));
        let (part, resolved) = existing.ok_or(ToolError::Outside)?;
        let relative = resolved.strip_prefix(&self.0.path).map_err(|_| ToolError::Outside)?;
        if self.0.private.iter().any(|private| resolved.starts_with(private)) {
            return Err(ToolError::Private);
        }
        if part != joined {
            return Err(fs::metadata(&joined).err().map_or(ToolError::NotFound, ToolError::from));
        }
        Ok(Path::new(".").join(relative))
    }
}
