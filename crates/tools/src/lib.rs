//! The tools that work on a session's folder. They know nothing of providers or clients.

mod error;
mod read;
mod workspace;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use turnhouse_protocol::extension::{ToolOutput, ToolSpec};

use crate::error::ToolError;
pub use crate::workspace::Workspace;

#[derive(Clone, Copy, Debug)]
pub enum WorkspaceTool {
    Read,
}

impl WorkspaceTool {
    pub const ALL: [Self; 1] = [Self::Read];

    pub fn spec(self) -> ToolSpec {
        match self {
            Self::Read => read::spec(),
        }
    }

    /// Every failure is a result that the model can act on.
    pub async fn run(
        self,
        workspace: &Workspace,
        input: Map<String, Value>,
        max_bytes: usize,
    ) -> ToolOutput {
        let workspace = workspace.clone();
        let result = blocking(move || match self {
            Self::Read => read::run(&workspace, &parse(input)?, max_bytes),
        });
        result.await.map_or_else(|error| ToolOutput::error(error.to_string()), ToolOutput::new)
    }
}

impl Workspace {
    /// The folder's AGENTS.md as `read` would give it, if there is one that can be read.
    pub async fn instructions(&self, max_bytes: usize) -> Option<String> {
        let workspace = self.clone();
        blocking(move || read::run(&workspace, &read::Input::whole("AGENTS.md"), max_bytes))
            .await
            .ok()
    }
}

fn parse<T: DeserializeOwned>(input: Map<String, Value>) -> Result<T, ToolError> {
    serde_json::from_value(input.into()).map_err(ToolError::Input)
}

async fn blocking(
    work: impl FnOnce() -> Result<String, ToolError> + Send + 'static,
) -> Result<String, ToolError> {
    tokio::task::spawn_blocking(work).await.unwrap_or(Err(ToolError::Panicked))
}
