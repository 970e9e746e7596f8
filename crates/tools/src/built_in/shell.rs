use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_engine::tool::Subject;
use turnhouse_workspace::{Operation, OperationKind, operation};

use crate::definition::WorkspaceTool;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Shell {
    /// The command line
    command: String,
    /// Stop it sooner than the session's limit
    #[schemars(range(min = 1))]
    timeout_ms: Option<u64>,
}

impl WorkspaceTool for Shell {
    const NAME: &'static str = "shell";
    const DESCRIPTION: &'static str = "Run a bash command in the workspace, in a sandbox and with no input. \
        Whatever it leaves running is killed, and its $TMPDIR removed, when it ends";
    const KIND: OperationKind = OperationKind::Shell;
    const SUBJECT: Subject = Subject::CommandLine;

    fn operation(self) -> Operation {
        Operation::Shell(operation::Shell { command: self.command })
    }

    fn timeout(&self) -> Option<Duration> {
        self.timeout_ms.map(Duration::from_millis)
    }
}
