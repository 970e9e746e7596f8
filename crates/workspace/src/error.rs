use std::io;

use turnhouse_home::{paths::Overlap, text};
use turnhouse_process::sandbox::Unenforceable;
use turnhouse_protocol::extension::ToolOutput;

/// Written for the model, which is shown it as the tool's result.
#[derive(Debug, thiserror::Error)]
pub enum OperationError {
    #[error("The input is invalid: {}.", text::suggest_key(&.0.to_string()))]
    Input(serde_json::Error),
    #[error("That path is outside the workspace. Give a path inside it, such as a relative one.")]
    Outside,
    #[error("That path is among Turnhouse's own files, which no tool may use.")]
    Private,
    #[error(
        "That file may hold secrets, so it is kept from the file tools (`secret_files` under [tools] in config.toml)."
    )]
    Secret,
    #[error("There is no such file. Paths are relative to the workspace.")]
    NotFound,
    #[error("There is no such file.{0}")]
    Misspelt(String),
    #[error(
        "The file has changed since it was read, and this would erase that change. Read it again first."
    )]
    Changed,
    #[error("That is a folder. Give the path of a file.")]
    Folder,
    #[error("That folder is not empty. Delete what is in it first.")]
    NotEmpty,
    #[error("That is not a regular file.")]
    Special,
    #[error("That is a binary file, or UTF-16, and this tool takes only text.")]
    Binary,
    #[error("The file is larger than the limit of {0} bytes.")]
    TooLarge(u64),
    #[error("The offset is past the end: the file has {0} lines.")]
    PastEnd(u64),
    #[error("`old` is not in the file. Read the file, and copy the text exactly.{0}")]
    NoMatch(String),
    #[error("`old` is in the file {0} times. Give more of the text around it, or set `all`.")]
    Ambiguous(usize),
    #[error("The pattern is invalid: {0}")]
    Pattern(#[from] grep_regex::Error),
    #[error("The glob is invalid: {0}")]
    Glob(#[from] ignore::Error),
    #[error(
        "The glob leads out of the folder. Give that folder as `path`, and the rest as the glob."
    )]
    GlobOutside,
    #[error("This workspace does not allow that tool.")]
    Operation,
    #[error("The call did not run: it was approved as one that changes nothing.")]
    BeyondPermit,
    #[error("The command did not run: the workspace's path has become a link to another folder.")]
    RootMoved,
    #[error("That folder is outside the workspace, and can only be read.")]
    ReadOnly,
    #[error("There is no such process. It has ended, or the daemon has been restarted.")]
    NoProcess,
    #[error("The process takes no more input.")]
    NoInput,
    #[error("The process is not reading its input. It has been given the first {0} bytes of this.")]
    InputFull(usize),
    #[error("The action `input` needs `text`.")]
    NoText,
    #[error("The command did not run: {0} processes are running already. Stop one first.")]
    TooManyProcesses(usize),
    #[error("There is no such command.")]
    NoCommand,
    #[error("The variable {0} may not be set: it is not in the workspace's `env_allow`.")]
    Variable(String),
    #[error(
        "The command did not run: {0}. Use a folder that does not, or mend `read` and `write` under [shell] in config.toml."
    )]
    Overlap(#[from] Overlap),
    #[error(
        "The command did not run, since it cannot be sandboxed: {0}. The user can set `sandbox = false` under [shell] in config.toml."
    )]
    Unenforceable(#[from] Unenforceable),
    #[error(
        "The command did not run, since nothing could hold it to reading: {0}. Run it without `read_only`."
    )]
    ReadOnlyUnenforceable(Unenforceable),
    #[error("The record of changes cannot be used: {0}.")]
    Undo(#[from] turnhouse_undo::UndoError),
    #[error("The call failed: {0}.")]
    Io(io::Error),
    #[error("The tool failed unexpectedly.")]
    Panicked,
}

impl From<io::Error> for OperationError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::NotFound,
            io::ErrorKind::DirectoryNotEmpty => Self::NotEmpty,
            _ => Self::Io(error),
        }
    }
}

impl From<OperationError> for ToolOutput {
    fn from(error: OperationError) -> Self {
        Self::error(error.to_string())
    }
}
