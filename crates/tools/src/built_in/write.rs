use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_protocol::ApprovalRequest;
use turnhouse_workspace::{Operation, OperationKind, Workspace, operation};

use crate::definition::WorkspaceTool;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Write {
    /// The file's path, relative to the workspace
    path: String,
    /// All of its text
    content: String,
}

impl WorkspaceTool for Write {
    const NAME: &'static str = "write";
    const DESCRIPTION: &'static str = "Create a file, or replace all of it";
    const KIND: OperationKind = OperationKind::Write;

    fn operation(self) -> Operation {
        Operation::Write(operation::Write { path: self.path, content: self.content })
    }

    /// Says how much would be lost. Only a file on this machine can be looked at.
    fn preview(request: &mut ApprovalRequest, workspace: &Workspace) {
        if let (Some(path), Some(_)) = (&request.path, workspace.local_path()) {
            request.replaces_bytes = path.metadata().ok().map(|file| file.len());
        }
    }
}
