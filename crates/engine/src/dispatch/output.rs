//! Bounding a result, once the hooks have seen it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use turnhouse_home::text;
use turnhouse_protocol::extension::ToolOutput;
use turnhouse_workspace::Workspace;

use crate::{size::json_bytes, tool::with_text};

/// The bytes that are left for a round's results, which have to be sent in one message.
pub(super) struct RoundOutput(AtomicUsize);

impl RoundOutput {
    pub(super) fn new(bytes: usize) -> Self {
        Self(bytes.into())
    }

    /// The output if it still fits, and otherwise an error that says so.
    pub(super) fn admit(&self, output: ToolOutput) -> ToolOutput {
        let bytes = json_bytes(&output.content);
        match self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)) {
            Ok(_) => output,
            Err(_) => ToolOutput::error(
                "The call ran, but this round's results are too large to hold its output.",
            ),
        }
    }
}

/// Cuts text that is longer than `limit`, and keeps the whole of it in a file.
pub(super) async fn bound(
    mut output: ToolOutput,
    limit: usize,
    workspace: &Workspace,
) -> ToolOutput {
    let whole = output.content.text();
    if whole.len() > limit {
        let rest = workspace.spill(whole.clone(), limit / 2).await;
        let rest = rest.unwrap_or_else(|error| format!("They could not be kept: {error}"));
        let kept =
            text::abridged(&whole, limit, |bytes| format!("{bytes} bytes are left out. {rest}"));
        output.content = with_text(&output.content, kept);
    }
    output.display.take_if(|display| json_bytes(display) > limit);
    output
}

pub(super) fn with_note(mut output: ToolOutput, note: &str) -> ToolOutput {
    let mut noted = output.content.text();
    text::push_note(&mut noted, note);
    output.content = with_text(&output.content, noted);
    output
}
