use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_workspace::{Operation, OperationKind, operation};

use crate::definition::WorkspaceTool;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Delete {
    /// The file's path, relative to the workspace
    path: String,
}

impl WorkspaceTool for Delete {
    const NAME: &'static str = "delete";
    const DESCRIPTION: &'static str = "Delete a file, a link or an empty folder";
    const KIND: OperationKind = OperationKind::Delete;

    fn operation(self) -> Operation {
        Operation::Delete(operation::Delete { path: self.path })
    }
}
