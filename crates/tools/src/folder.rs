use std::{
    fs, io,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use cap_std::fs::{Dir, File, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;
use turnhouse_protocol::extension::ToolOutput;

use crate::{
    Call, Input, Restrictions, Settings, Target, ToolError, WorkspaceTool, blocking, commands,
    files, parse,
};

const MAX_LINKS: u32 = 40;

/// A folder on this machine, which tools cannot leave.
#[derive(Clone)]
pub(crate) struct Folder {
    settings: Arc<Settings>,
    dir: Arc<Dir>,
}

impl Folder {
    pub(crate) fn open(mut settings: Settings) -> io::Result<Self> {
        settings.root = fs::canonicalize(&settings.root)?;
        let dir = Dir::open_ambient_dir(&settings.root, cap_std::ambient_authority())?;
        Ok(Self { settings: settings.into(), dir: dir.into() })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.settings().root
    }

    pub(crate) fn restrictions(&self) -> Option<&Restrictions> {
        self.settings().restrictions.as_ref()
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Every access goes through this handle, which has the last word on what is inside.
    pub(crate) fn dir(&self) -> &Dir {
        &self.dir
    }

    pub(crate) fn shared_settings(&self) -> Arc<Settings> {
        self.settings.clone()
    }

    pub(crate) fn target(&self, tool: WorkspaceTool, input: &Input) -> Target {
        tool.target(self.path(), input, |path| {
            self.locate(path, tool != WorkspaceTool::Delete).ok()
        })
    }

    /// The call's target, if it is no longer the `approved` one. A link can be made or changed
    /// while the user is being asked.
    pub(crate) fn redirected(
        &self,
        tool: WorkspaceTool,
        input: &Input,
        approved: &str,
    ) -> Option<Target> {
        Some(self.target(tool, input)).filter(|target| target.subject != approved)
    }

    pub(crate) async fn run(&self, tool: WorkspaceTool, input: Input, call: Call) -> ToolOutput {
        use WorkspaceTool::{Command, Delete, Edit, List, Read, Search, Shell, Write};
        let folder = self.clone();
        let ran = async move {
            Ok::<_, ToolError>(match tool {
                Shell => commands::shell(&folder, parse(input)?, &call).await?,
                Command => commands::named(&folder, parse(input)?, &call).await?,
                Read => blocking(input, move |input| files::read(&folder, input, &call)).await,
                List => blocking(input, move |input| files::list(&folder, input, &call)).await,
                Search => blocking(input, move |input| files::search(&folder, input, &call)).await,
                Write => blocking(input, move |input| files::write(&folder, input, &call)).await,
                Edit => blocking(input, move |input| files::edit(&folder, input, &call)).await,
                Delete => blocking(input, move |input| files::delete(&folder, input, &call)).await,
            })
        };
        ran.await.unwrap_or_else(Into::into)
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
        self.settings.admit(&located, located.is_dir())?;
        // A secret's name may be that of a link to a file with a harmless one.
        let named = self.locate(path, false)?;
        if let Err(ToolError::Secret) = self.settings.admit(&named, false) {
            return Err(ToolError::Secret);
        }
        Ok(Path::new(".").join(located.strip_prefix(self.path()).unwrap_or(&located)))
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
