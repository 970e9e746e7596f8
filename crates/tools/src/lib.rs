//! The tools that work on a session's folder, and `code`. They know nothing of providers or clients.

pub mod code;
mod commands;
mod error;
mod files;
mod settings;
mod spec;
mod spill;
mod workspace;

use std::{path::PathBuf, sync::Arc};

pub use files::image_type;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
pub use settings::{Restrictions, SecretFiles, Settings, ShellSettings};
use tokio_util::sync::CancellationToken;
use turnhouse_protocol::extension::ToolOutput;

use crate::error::ToolError;
pub use crate::workspace::Workspace;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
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

/// What a call would act on.
pub struct Target {
    /// What an approval rule is matched against: the command, its id, or the path in the workspace.
    pub subject: String,
    /// Where the path really leads.
    pub path: Option<PathBuf>,
    /// Whether it touches nothing but what is at or under `path`, and changes no path's meaning.
    pub is_contained: bool,
}

impl WorkspaceTool {
    pub fn target(self, workspace: &Workspace, input: &Map<String, Value>) -> Target {
        let field = |key| input.get(key).and_then(Value::as_str);
        let (path, follow) = match self {
            Self::Shell | Self::Command => {
                let subject = field("command").or(field("id")).unwrap_or_default().to_owned();
                return Target { subject, path: None, is_contained: false };
            }
            _ => (field("path").unwrap_or("."), self != Self::Delete),
        };
        let path = workspace.locate(path, follow).ok();
        let relative =
            path.as_deref().map(|path| path.strip_prefix(workspace.path()).unwrap_or(path));
        // An ignore file decides what `list` and `search` find beneath it.
        let is_ignore_file = relative
            .is_some_and(|path| files::IGNORE_FILES.iter().any(|name| path.ends_with(name)));
        let is_contained = self != Self::Delete && !is_ignore_file;
        Target {
            subject: relative.map(|path| path.display().to_string()).unwrap_or_default(),
            is_contained,
            path,
        }
    }

    /// Every failure is a result that the model can act on.
    pub async fn run(
        self,
        workspace: &Workspace,
        input: Map<String, Value>,
        call: Call,
    ) -> ToolOutput {
        let result = match self {
            Self::Shell => async { commands::shell(workspace, parse(input)?, &call).await }.await,
            Self::Command => async { commands::named(workspace, parse(input)?, &call).await }.await,
            Self::Read => blocking(workspace, input, call, files::read).await,
            Self::List => blocking(workspace, input, call, files::list).await,
            Self::Search => blocking(workspace, input, call, files::search).await,
            Self::Write => blocking(workspace, input, call, files::write).await,
            Self::Edit => blocking(workspace, input, call, files::edit).await,
            Self::Delete => blocking(workspace, input, call, files::delete).await,
        };
        result.unwrap_or_else(|error| ToolOutput::error(error.to_string()))
    }
}

impl Workspace {
    /// The folder's AGENTS.md as `read` would give it, if there is one that can be read.
    pub async fn instructions(&self, max_bytes: usize) -> Option<String> {
        let input = Map::from_iter([("path".to_owned(), "AGENTS.md".into())]);
        let call = Call { max_bytes, stop: CancellationToken::new(), progress: Arc::new(drop) };
        blocking(self, input, call, files::read).await.ok().map(|output| output.content.text())
    }
}

fn parse<T: DeserializeOwned>(input: Map<String, Value>) -> Result<T, ToolError> {
    serde_json::from_value(input.into()).map_err(ToolError::Input)
}

async fn blocking<T: DeserializeOwned + 'static>(
    workspace: &Workspace,
    input: Map<String, Value>,
    call: Call,
    tool: fn(&Workspace, T, &Call) -> Result<ToolOutput, ToolError>,
) -> Result<ToolOutput, ToolError> {
    let workspace = workspace.clone();
    let done = tokio::task::spawn_blocking(move || tool(&workspace, parse(input)?, &call)).await;
    done.unwrap_or(Err(ToolError::Panicked))
}
