use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_workspace::{Operation, OperationKind, operation};

use crate::definition::WorkspaceTool;

#[derive(Deserialize, JsonSchema)]
pub(super) struct List {
    /// A folder or file, relative to the workspace; by default, all of it
    path: Option<String>,
    /// Only files that match, such as *.rs or src/**
    glob: Option<String>,
}

impl WorkspaceTool for List {
    const NAME: &'static str = "list";
    const DESCRIPTION: &'static str =
        "List a folder, or with a glob all files beneath it. What git ignores is left out";
    const KIND: OperationKind = OperationKind::List;

    fn operation(self) -> Operation {
        Operation::List(operation::List { path: self.path, glob: self.glob })
    }
}
