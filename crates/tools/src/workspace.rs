//! A session's folder as a turn uses it, whether it is on this machine or another.

use std::{
    io,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use turnhouse_protocol::extension::ToolOutput;

use crate::{
    Call, Folder, Input, Link, Restrictions, Settings, ToolError, WorkspaceTool, blocking, files,
    remote::{CallIds, Connection, Remote, Ticket, Unreached},
};

const INSTRUCTIONS: &str = "AGENTS.md";

#[derive(Clone)]
pub struct Workspace {
    pub(crate) settings: Arc<Settings>,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Here(Folder),
    There(Remote, Link),
}

/// What a call would act on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    /// What an approval rule is matched against: the command, its id, or the path in the workspace.
    pub subject: String,
    /// Where the path leads.
    pub path: Option<PathBuf>,
}

pub enum Ran {
    Done(ToolOutput),
    /// It did not run, since a link makes its path lead to what it was not approved for.
    Elsewhere(Target),
}

/// What will run a call, with nothing left to wait for.
pub struct Ready(Runner);

enum Runner {
    Spilled(PathBuf),
    Folder(Folder),
    Node(Arc<Connection>),
}

impl Workspace {
    /// A remote one is not reached until a call runs, and then through `link`.
    pub fn open(settings: Settings, link: &Link) -> io::Result<Self> {
        Ok(if let Some(remote) = settings.remote.clone() {
            Self { settings: settings.into(), place: Place::There(remote, link.clone()) }
        } else {
            let folder = Folder::open(settings)?;
            Self { settings: folder.shared_settings(), place: Place::Here(folder) }
        })
    }

    pub fn path(&self) -> &Path {
        &self.settings.root
    }

    /// None if it is on another machine.
    pub fn local_path(&self) -> Option<&Path> {
        self.settings.remote.is_none().then(|| self.path())
    }

    /// Its path, kept apart from the same path on any other machine.
    pub fn identity(&self) -> PathBuf {
        match &self.settings.remote {
            Some(remote) => format!("{}:{}", remote.name, self.path().display()).into(),
            None => self.path().to_owned(),
        }
    }

    pub fn restrictions(&self) -> Option<&Restrictions> {
        self.settings.restrictions.as_ref()
    }

    /// Of a remote one, it knows no links.
    pub fn target(&self, tool: WorkspaceTool, input: &Input) -> Target {
        match &self.place {
            Place::Here(folder) => folder.target(tool, input),
            Place::There(..) => {
                tool.target(self.path(), input, |path| Some(normalised(&self.path().join(path))))
            }
        }
    }

    /// The path at or under which is all that the call touches, if it changes no path's meaning.
    pub fn extent(&self, tool: WorkspaceTool, input: &Input) -> Option<PathBuf> {
        let path = self.target(tool, input).path.filter(|_| tool != WorkspaceTool::Delete)?;
        // An ignore file decides what `list` and `search` find beneath it.
        let is_ignore_file = files::IGNORE_FILES.iter().any(|name| path.ends_with(name));
        match self.place {
            Place::Here(_) => (!is_ignore_file).then_some(path),
            Place::There(..) => Some(self.path().to_owned()),
        }
    }

    /// Why the call cannot run, if that can be told without a look at the folder.
    pub fn refusal(&self, tool: WorkspaceTool, input: &Input) -> Option<String> {
        // An absolute path may lead inside through a link that only the node can see.
        let path = input.get("path").and_then(|path| path.as_str()).map(Path::new);
        let path = path.filter(|path| path.is_relative() && self.local_path().is_none());
        let by_its_name = || match path {
            Some(path) => self.settings.admit(&normalised(&self.path().join(path)), false),
            None => Ok::<_, ToolError>(()),
        };
        self.settings
            .check(tool, input)
            .and_then(|()| by_its_name())
            .err()
            .map(|why| why.to_string())
    }

    /// Opens the link to a remote one, if this call needs that.
    pub async fn ready(
        &self,
        tool: WorkspaceTool,
        input: &Input,
        ids: &CallIds,
    ) -> Result<Ready, Unreached> {
        Ok(Ready(match (self.spilled(tool, input), &self.place) {
            (Some(file), _) => Runner::Spilled(file),
            (None, Place::Here(folder)) => Runner::Folder(folder.clone()),
            (None, Place::There(remote, link)) => {
                Runner::Node(link.connection(&self.settings, remote, ids).await?)
            }
        }))
    }

    /// The folder's AGENTS.md as `read` would give it, if it is here and can be read.
    pub async fn instructions(&self, max_bytes: usize) -> Option<String> {
        let Place::Here(folder) = &self.place else { return None };
        folder.dir().symlink_metadata(INSTRUCTIONS).ok()?;
        let input = Input::from_iter([("path".to_owned(), INSTRUCTIONS.into())]);
        let call = Call { max_bytes, stop: Default::default(), progress: Arc::new(drop) };
        let output = folder.run(WorkspaceTool::Read, input, call).await;
        (!output.is_error).then(|| output.content.text())
    }
}

impl Ready {
    /// Every failure is a result that the model can act on.
    pub async fn run(self, tool: WorkspaceTool, input: Input, call: Call, ticket: Ticket) -> Ran {
        match self.0 {
            Runner::Spilled(file) => Ran::Done(
                blocking(input, move |input| files::read_spilled(&file, &input, &call)).await,
            ),
            Runner::Folder(folder) => match folder.redirected(tool, &input, &ticket.approved) {
                Some(target) => Ran::Elsewhere(target),
                None => Ran::Done(folder.run(tool, input, call).await),
            },
            Runner::Node(connection) => connection.run(tool, input, call, ticket).await,
        }
    }
}

fn normalised(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = normal.pop(),
            part => normal.push(part),
        }
    }
    normal
}
