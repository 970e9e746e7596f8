//! What goes into an operation besides its arguments, and what comes out.

use std::{path::PathBuf, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use turnhouse_home::text;
use turnhouse_protocol::extension::ToolOutput;

/// The terms on which one operation runs.
#[derive(Clone)]
pub struct Terms {
    /// Operations that can stop at a sensible place keep their output within this.
    pub max_bytes: usize,
    /// Asks the operation to clean up and return what it has.
    pub stop: CancellationToken,
    pub progress: Arc<dyn Fn(String) + Send + Sync>,
}

impl Terms {
    /// What is left of `max_bytes` once there is room for a note that says there is more.
    pub(crate) fn room(&self) -> usize {
        const NOTE_BYTES: usize = 96;
        self.max_bytes.saturating_sub(NOTE_BYTES)
    }
}

/// What a call would act on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// What an approval rule is matched against: the command, its id, or the path in the workspace.
    pub subject: String,
    /// Where the path leads.
    pub path: Option<PathBuf>,
}

pub enum Ran {
    Done(ToolOutput),
    /// It did not run, since a link makes its path lead to what it was not approved for.
    Redirected(Target),
}

/// The result of a call that was stopped, with what it had written by then.
pub fn timed_out(partial: ToolOutput, limit: Duration, fix: &str) -> ToolOutput {
    let mut output = partial.content.text();
    let note = format!("The call timed out after {limit:?}, and was stopped.{fix}");
    text::push_note(&mut output, &note);
    ToolOutput::error(output)
}
