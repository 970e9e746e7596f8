use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_workspace::{Operation, OperationKind, operation};

use crate::definition::WorkspaceTool;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Search {
    /// The regular expression
    pattern: String,
    /// A folder or file, relative to the workspace; by default, all of it
    path: Option<String>,
    /// Only files that match, such as *.rs or src/**
    glob: Option<String>,
    /// How many lines to show around each match
    #[schemars(range(max = 100))]
    context: Option<usize>,
}

impl WorkspaceTool for Search {
    const NAME: &'static str = "search";
    const DESCRIPTION: &'static str =
        "Find the lines that match a regular expression. What git ignores is left out";
    const KIND: OperationKind = OperationKind::Search;

    fn operation(self) -> Operation {
        let among = operation::List { path: self.path, glob: self.glob };
        Operation::Search(operation::Search { pattern: self.pattern, context: self.context, among })
    }
}
