use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_engine::tool::Subject;
use turnhouse_workspace::{
    Operation, OperationKind,
    operation::{ProcessAction, ProcessCall},
};

use crate::definition::WorkspaceTool;

/// Beyond the wait, for the rest of a burst of output.
const SLACK: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
pub(super) struct Process {
    id: String,
    action: ProcessAction,
    /// For input; end a line with \n
    text: Option<String>,
    /// How long to wait for output
    wait_ms: Option<u32>,
}

impl WorkspaceTool for Process {
    const NAME: &'static str = "process";
    const DESCRIPTION: &'static str = "Read, type to or stop a background or tty command";
    const KIND: OperationKind = OperationKind::Process;
    const SUBJECT: Subject = Subject::Typing;

    fn operation(self) -> Operation {
        let Self { id, action, text, wait_ms } = self;
        Operation::Process(ProcessCall { id, action, text, wait_ms: wait_ms.map(u64::from) })
    }

    fn timeout(&self) -> Option<Duration> {
        self.wait_ms.map(|ms| Duration::from_millis(ms.into()) + SLACK)
    }
}
