use std::io;

use turnhouse_home::text;

/// Written for the model, which is shown it as the tool's result.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ToolError {
    #[error("The input is invalid: {}.", text::suggest_key(&.0.to_string()))]
    Input(serde_json::Error),
    #[error("That path is outside the workspace. Give a path inside it.")]
    Outside,
    #[error("That path is among Turnhouse's own files, which no tool may use.")]
    Private,
    #[error("There is no such file. Paths are relative to the workspace.")]
    NotFound,
    #[error("That is a folder. Give the path of a file.")]
    Folder,
    #[error("That is not a regular file.")]
    Special,
    #[error("That is a binary file, and only text can be read.")]
    Binary,
    #[error("The offset is past the end: the file has {0} lines.")]
    PastEnd(u64),
    #[error("The file cannot be read: {0}.")]
    Io(io::Error),
    #[error("The tool failed unexpectedly.")]
    Panicked,
}

impl From<io::Error> for ToolError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Self::NotFound,
            _ => Self::Io(error),
        }
    }
}
