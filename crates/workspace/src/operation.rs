//! All that a workspace can be asked to do. A node is sent these, so their fields only grow.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An operation's name, as `operations` in the config lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "WorkspaceTool")]
pub enum OperationKind {
    Read,
    List,
    Search,
    Write,
    Edit,
    Delete,
    Shell,
    Command,
    /// It is allowed wherever `shell` is.
    Process,
}

impl OperationKind {
    pub const fn runs_commands(self) -> bool {
        matches!(self, Self::Shell | Self::Command | Self::Process)
    }

    pub const fn is_read_only(self) -> bool {
        match self {
            Self::Read | Self::List | Self::Search => true,
            Self::Write
            | Self::Edit
            | Self::Delete
            | Self::Shell
            | Self::Command
            | Self::Process => false,
        }
    }
}

/// It serialises as its arguments alone.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Operation {
    Read(Read),
    List(List),
    Search(Search),
    Write(Write),
    Edit(Edit),
    Delete(Delete),
    Shell(Shell),
    Command(Command),
    Process(ProcessCall),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Read {
    pub path: String,
    /// The first line, from 1.
    pub offset: Option<u64>,
    pub limit: Option<u64>,
    #[serde(default)]
    pub line_numbers: bool,
}

#[derive(Serialize, Deserialize)]
pub struct List {
    pub path: Option<String>,
    pub glob: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Search {
    pub pattern: String,
    /// How many lines to show on each side of a match.
    pub context: Option<usize>,
    #[serde(flatten)]
    pub among: List,
}

#[derive(Serialize, Deserialize)]
pub struct Write {
    pub path: String,
    pub content: String,
}

#[derive(Serialize, Deserialize)]
pub struct Edit {
    pub path: String,
    pub old: String,
    pub new: String,
    #[serde(default)]
    pub all: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Delete {
    pub path: String,
}

#[derive(Serialize, Deserialize)]
pub struct Shell {
    pub command: String,
    /// With either of these, it outlasts the call.
    #[serde(default)]
    pub background: bool,
    #[serde(default)]
    pub tty: bool,
    /// The sandbox then lets it write nothing, reach no network and read no secret file.
    #[serde(default)]
    pub read_only: bool,
}

/// Something to do with a command that has outlasted its call.
#[derive(Serialize, Deserialize)]
pub struct ProcessCall {
    pub id: String,
    pub action: ProcessAction,
    pub text: Option<String>,
    pub wait_ms: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProcessAction {
    Output,
    Input,
    Stop,
}

/// One of the workspace's named commands.
#[derive(Serialize, Deserialize)]
pub struct Command {
    pub id: String,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

/// What an operation acts on, as its caller wrote it.
pub(crate) enum Operand<'a> {
    Path(&'a str),
    /// A command line, the id of a named command, or what is typed to a process.
    Command(&'a str),
    /// A process that has been approved already, which is only read or stopped.
    Process,
}

impl Operation {
    /// Reads an operation as a node is sent it.
    pub(crate) fn parse(kind: OperationKind, arguments: Value) -> serde_json::Result<Self> {
        use serde_json::from_value;
        match kind {
            OperationKind::Read => from_value(arguments).map(Self::Read),
            OperationKind::List => from_value(arguments).map(Self::List),
            OperationKind::Search => from_value(arguments).map(Self::Search),
            OperationKind::Write => from_value(arguments).map(Self::Write),
            OperationKind::Edit => from_value(arguments).map(Self::Edit),
            OperationKind::Delete => from_value(arguments).map(Self::Delete),
            OperationKind::Shell => from_value(arguments).map(Self::Shell),
            OperationKind::Command => from_value(arguments).map(Self::Command),
            OperationKind::Process => from_value(arguments).map(Self::Process),
        }
    }

    pub fn kind(&self) -> OperationKind {
        match self {
            Self::Read(_) => OperationKind::Read,
            Self::List(_) => OperationKind::List,
            Self::Search(_) => OperationKind::Search,
            Self::Write(_) => OperationKind::Write,
            Self::Edit(_) => OperationKind::Edit,
            Self::Delete(_) => OperationKind::Delete,
            Self::Shell(_) => OperationKind::Shell,
            Self::Command(_) => OperationKind::Command,
            Self::Process(_) => OperationKind::Process,
        }
    }

    pub(crate) fn operand(&self) -> Operand<'_> {
        match self {
            Self::Read(Read { path, .. })
            | Self::Write(Write { path, .. })
            | Self::Edit(Edit { path, .. })
            | Self::Delete(Delete { path }) => Operand::Path(path),
            Self::List(among) | Self::Search(Search { among, .. }) => {
                Operand::Path(among.path.as_deref().unwrap_or("."))
            }
            Self::Shell(Shell { command, .. }) | Self::Command(Command { id: command, .. }) => {
                Operand::Command(command)
            }
            Self::Process(ProcessCall { action: ProcessAction::Input, text, .. }) => {
                Operand::Command(text.as_deref().unwrap_or(""))
            }
            Self::Process(_) => Operand::Process,
        }
    }

    /// Whether it could change a file.
    pub(crate) fn may_write(&self) -> bool {
        match self {
            Self::Shell(shell) => !shell.read_only,
            Self::Process(attend) => attend.action == ProcessAction::Input,
            other => !other.kind().is_read_only(),
        }
    }

    /// Whether a path that ends in a link means the link's target. `Delete` removes the link itself.
    pub(crate) fn follows_last_link(&self) -> bool {
        self.kind() != OperationKind::Delete
    }
}
