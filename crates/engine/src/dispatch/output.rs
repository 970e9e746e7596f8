//! Bounding a result, once the hooks have seen it.

use turnhouse_home::text;
use turnhouse_protocol::{Block, Content, extension::ToolOutput};

use crate::{Journal, context::json_bytes, turn::Turn};

impl<J: Journal> Turn<'_, J> {
    /// For a call of the model's.
    pub(super) fn max_output_bytes(&self) -> usize {
        let calls = self.spent.lock().round_calls;
        let of_window = self.gauge.lock().result_bytes(calls);
        self.within_workspace(of_window.min(self.spec.budget.max_tool_output_bytes))
    }

    pub(super) fn within_workspace(&self, bytes: usize) -> usize {
        let limit = self.workspace.restrictions().and_then(|workspace| workspace.max_output_bytes);
        limit.unwrap_or(bytes).min(bytes)
    }

    pub(super) async fn bound(&self, mut output: ToolOutput, limit: usize) -> ToolOutput {
        let whole = output.content.text();
        if whole.len() > limit {
            let rest = match self.workspace.spill(whole.clone(), limit / 2).await {
                Ok(path) => format!("`read` can page the whole output in {}", path.display()),
                Err(error) => format!("They could not be kept: {error}"),
            };
            let kept = text::abridged(&whole, limit, |bytes| {
                format!("{bytes} bytes are left out. {rest}")
            });
            output.content = with_text(&output.content, kept);
        }
        output.display.take_if(|display| json_bytes(display) > limit);
        if self.spent.lock().result_fits(&self.spec.budget, json_bytes(&output.content)) {
            output
        } else {
            ToolOutput::error(
                "The call ran, but this round's results are too large to hold its output.",
            )
        }
    }
}

pub(super) fn with_note(mut output: ToolOutput, note: &str) -> ToolOutput {
    let mut noted = output.content.text();
    text::push_note(&mut noted, note);
    output.content = with_text(&output.content, noted);
    output
}

/// The content's images, with this as all of its text.
pub(super) fn with_text(content: &Content, text: String) -> Content {
    let images: Vec<_> =
        content.blocks().iter().filter(|block| block.as_text().is_none()).cloned().collect();
    if images.is_empty() { text.into() } else { [vec![Block::text(text)], images].concat().into() }
}
