//! What goes into an operation besides its arguments, and what comes out.

use std::{path::PathBuf, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use turnhouse_home::text;
use turnhouse_protocol::extension::ToolOutput;

use crate::session::{Granted, Oversight};

/// The key in a result's `display` of what the user is to be told of the call.
pub const NOTICES: &str = "notices";

/// Whose call it is.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallIds {
    #[serde(default)]
    pub session_id: String,
    pub turn_id: String,
    /// None outside a staged task.
    pub stage: Option<String>,
    pub call_id: String,
}

/// What any operation is held to.
#[derive(Clone)]
pub struct CallLimits {
    /// Operations that can stop at a sensible place keep their output within this.
    pub max_bytes: usize,
    /// Asks the operation to clean up and return what it has.
    pub stop: CancellationToken,
    pub progress: Arc<dyn Fn(String) + Send + Sync>,
    /// Whether progress may have a command's output, which no hook has seen yet.
    pub shows_output: bool,
}

/// What an operation runs with: its limits, its ids, what it was granted, and whom it asks for more.
pub(crate) struct CallContext {
    pub(crate) limits: CallLimits,
    pub(crate) ids: CallIds,
    pub(crate) granted: Granted,
    pub(crate) oversight: Arc<dyn Oversight>,
    /// The file that shows how long the command has run, if its changes are being watched.
    pub(crate) heartbeat: Option<PathBuf>,
}

impl CallLimits {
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
    pub consent: Consent,
}

/// What it takes for a call to run, beside what its tool says of itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Consent {
    /// It counts as read-only.
    Needless,
    #[default]
    Usual,
    /// It changes what git will run outside the sandbox, so no rule or mode can allow it.
    Always,
}

impl Target {
    /// For a call that names no file.
    pub fn of(subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), path: None, consent: Consent::Usual }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ran {
    Done(ToolOutput),
    /// It did not run, since a link makes its path lead to what it was not approved for.
    #[serde(rename = "elsewhere")]
    Redirected(Target),
}

pub(crate) fn add_notice(output: &mut ToolOutput, notice: String) {
    match &mut output.display.get_or_insert(json!({}))[NOTICES] {
        Value::Array(notices) => notices.push(notice.into()),
        none => *none = json!([notice]),
    }
}

/// The result of a call that was stopped, with what it had written by then.
pub fn timed_out(partial: ToolOutput, limit: Duration, fix: &str) -> ToolOutput {
    let mut output = partial.content.text();
    let note = format!("The call timed out after {limit:?}, and was stopped.{fix}");
    text::push_note(&mut output, &note);
    let mut result = ToolOutput::error(output);
    result.display = partial.display;
    result
}
