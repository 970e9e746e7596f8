use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_workspace::{Operation, OperationKind, operation};

use crate::definition::WorkspaceTool;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Edit {
    /// The file's path, relative to the workspace
    path: String,
    /// Text that is in the file once
    #[schemars(length(min = 1))]
    old: String,
    /// What takes its place
    new: String,
    /// Replace every occurrence
    #[serde(default)]
    all: bool,
}

impl WorkspaceTool for Edit {
    const NAME: &'static str = "edit";
    const DESCRIPTION: &'static str = "Replace exact text in a file";
    const KIND: OperationKind = OperationKind::Edit;

    fn operation(self) -> Operation {
        let Self { path, old, new, all } = self;
        Operation::Edit(operation::Edit { path, old, new, all })
    }
}
