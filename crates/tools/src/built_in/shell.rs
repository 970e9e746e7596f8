use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_engine::tool::Subject;
use turnhouse_protocol::extension::ToolSpec;
use turnhouse_workspace::{Operation, OperationKind, operation};

use crate::definition::{Listing, WorkspaceTool};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Shell {
    /// The command line
    command: String,
    /// 120000 by default, and up to 1800000
    #[schemars(range(min = 1))]
    timeout_ms: Option<u64>,
    /// Leave it running, as for a server
    background: Option<bool>,
    /// Leave it running in a terminal, to type to
    tty: Option<bool>,
    /// Run it unasked, with no writes and no network
    read_only: Option<bool>,
}

impl WorkspaceTool for Shell {
    const NAME: &'static str = "shell";
    const DESCRIPTION: &'static str = "Run a bash command in the workspace, with no input. \
        Whatever it leaves running is killed when it ends.";
    const KIND: OperationKind = OperationKind::Shell;
    const SUBJECT: Subject = Subject::CommandLine;
    /// The workspace then holds each command to `read_only`.
    const PLANS: bool = true;

    fn operation(self) -> Operation {
        let (background, tty) = (self.background == Some(true), self.tty == Some(true));
        let read_only = self.read_only == Some(true);
        Operation::Shell(operation::Shell { command: self.command, background, tty, read_only })
    }

    fn timeout(&self) -> Option<Duration> {
        self.timeout_ms.map(Duration::from_millis)
    }

    fn offer(mut spec: ToolSpec, listing: &Listing<'_>) -> Option<ToolSpec> {
        spec.description = format!("{} {}", spec.description, listing.reach).trim_end().to_owned();
        Some(spec)
    }
}
