use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_workspace::{Operation, OperationKind, operation};

use crate::definition::WorkspaceTool;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Read {
    /// The file's path, relative to the workspace
    path: String,
    /// The first line, from 1
    #[schemars(range(min = 1))]
    offset: Option<u64>,
    /// The most lines to read
    #[schemars(range(min = 1))]
    limit: Option<u64>,
    /// Put its number and a tab before each line
    #[serde(default)]
    line_numbers: bool,
}

impl WorkspaceTool for Read {
    const NAME: &'static str = "read";
    const DESCRIPTION: &'static str = "Read a file";
    const KIND: OperationKind = OperationKind::Read;

    fn operation(self) -> Operation {
        let Self { path, offset, limit, line_numbers } = self;
        Operation::Read(operation::Read { path, offset, limit, line_numbers })
    }
}
