//! What a file operation would change, for the user who is asked about it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Query;
use crate::{
    error::OperationError,
    files,
    folder::Folder,
    local::FileCall,
    operation::{Operation, OperationKind},
};

#[derive(Serialize, Deserialize)]
pub(crate) struct PreviewCall {
    kind: OperationKind,
    input: Value,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Preview {
    pub diff: Option<String>,
    /// The size of the file that a `write` would replace.
    pub replaces_bytes: Option<u64>,
}

impl PreviewCall {
    /// None unless it changes a file.
    pub(crate) fn of(operation: &Operation) -> Option<Self> {
        let kind = operation.kind();
        let changes_a_file = !kind.is_read_only() && !kind.runs_commands();
        changes_a_file.then(|| Self { kind, input: serde_json::json!(operation) })
    }
}

impl Query for PreviewCall {
    const METHOD: &'static str = "node.preview";
    type Answer = Preview;

    /// It fails as the operation would.
    fn answer(self, folder: &Folder) -> Result<Preview, OperationError> {
        let operation = Operation::parse(self.kind, self.input).map_err(OperationError::Input)?;
        folder.settings().check(&operation)?;
        let file = FileCall::new(folder, &operation, folder.target(&operation));
        file.with_target(|folder, path| match operation {
            Operation::Write(write) => Ok(files::plan_write(folder, path, write)?.preview_write()),
            Operation::Edit(edit) => Ok(files::plan_edit(folder, path, edit)?.preview()),
            Operation::Delete(delete) => Ok(files::plan_delete(folder, path, delete)?.preview()),
            _ => Ok(Preview::default()),
        })
    }
}
