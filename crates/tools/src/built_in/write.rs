use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_workspace::{Operation, OperationKind, operation};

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
}
