//! The tools that work on a session's folder, and `code`. They know nothing of providers or clients.

pub mod code;
mod commands;
mod error;
mod files;
mod folder;
mod helper;
pub mod pdf;
pub mod remote;
mod settings;
mod spec;
mod spill;
mod workspace;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

pub use files::attachment_type;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
pub use settings::{Restrictions, SecretFiles, Settings, ShellSettings};
use tokio_util::sync::CancellationToken;
use turnhouse_home::text;
use turnhouse_protocol::extension::ToolOutput;
pub use workspace::{Ran, Ready, Target, Workspace};

use crate::{error::ToolError, folder::Folder, remote::Link};

type Input = Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkspaceTool {
    Read,
    List,
    Search,
    Write,
    Edit,
    Delete,
    Shell,
    Command,
}

/// What one call is given besides its input.
#[derive(Clone)]
pub struct Call {
    /// Tools that can stop at a sensible place keep their output within this.
    pub max_bytes: usize,
    /// Asks the call to clean up and return what it has.
    pub stop: CancellationToken,
    pub progress: Arc<dyn Fn(String) + Send + Sync>,
}

impl WorkspaceTool {
    fn target(
        self,
        root: &Path,
        input: &Input,
        locate: impl FnOnce(&str) -> Option<PathBuf>,
    ) -> Target {
        let field = |key| input.get(key).and_then(Value::as_str);
        if let Self::Shell | Self::Command = self {
            let subject = field("command").or(field("id")).unwrap_or_default().to_owned();
            return Target { subject, path: None };
        }
        let path = locate(field("path").unwrap_or("."));
        let relative = path.as_deref().map(|path| path.strip_prefix(root).unwrap_or(path));
        Target {
            subject: relative.map(|path| path.display().to_string()).unwrap_or_default(),
            path,
        }
    }
}

/// The result of a call that was stopped, with what it had written by then.
pub fn timed_out(partial: ToolOutput, limit: Duration, fix: &str) -> ToolOutput {
    let mut output = partial.content.text();
    text::push_note(
        &mut output,
        &format!("The call timed out after {limit:?}, and was stopped.{fix}"),
    );
    ToolOutput::error(output)
}

fn parse<T: DeserializeOwned>(input: Input) -> Result<T, ToolError> {
    serde_json::from_value(input.into()).map_err(ToolError::Input)
}

async fn blocking<T: DeserializeOwned>(
    input: Input,
    tool: impl FnOnce(T) -> Result<ToolOutput, ToolError> + Send + 'static,
) -> ToolOutput {
    let done = tokio::task::spawn_blocking(move || tool(parse(input)?)).await;
    done.unwrap_or(Err(ToolError::Panicked)).unwrap_or_else(Into::into)
}
