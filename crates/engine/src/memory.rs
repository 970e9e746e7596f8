//! `remember` and `recall`.

use serde_json::{Map, Value, json};
use turnhouse_home::text;
use turnhouse_protocol::{
    TurnError,
    extension::{ToolOutput, ToolSpec},
};

use crate::{Journal, turn::Turn};

/// Of each kind, for each workspace, so that a record of calls never pushes out a note.
const KEPT: usize = 1000;
const MAX_NOTE_CHARS: usize = 4000;
const MAX_CALL_BYTES: usize = 500;
const RECALLED: usize = 10;

#[derive(Clone, Copy)]
pub(crate) enum MemoryTool {
    Remember,
    Recall,
}

impl MemoryTool {
    pub(crate) const ALL: [Self; 2] = [Self::Remember, Self::Recall];

    pub(crate) fn spec(self) -> ToolSpec {
        let (name, description) = match self {
            Self::Remember => ("remember", "Save a fact about this workspace, for later sessions"),
            Self::Recall => ("recall", "Look up what was saved with `remember`. It reads no files"),
        };
        let properties =
            json!({self.field(): {"type": "string", "minLength": 1, "maxLength": MAX_NOTE_CHARS}});
        let schema = json!({"type": "object", "properties": properties, "required": [self.field()], "additionalProperties": false});
        let mut spec = ToolSpec::new(name, description, schema);
        spec.read_only = matches!(self, Self::Recall);
        spec
    }

    fn field(self) -> &'static str {
        match self {
            Self::Remember => "text",
            Self::Recall => "query",
        }
    }
}

impl<J: Journal> Turn<'_, J> {
    pub(crate) async fn use_memory(
        &self,
        tool: MemoryTool,
        input: &Map<String, Value>,
    ) -> Result<ToolOutput, TurnError> {
        let (workspace, text) = (
            &self.workspace.identity(),
            input.get(tool.field()).and_then(Value::as_str).unwrap_or_default(),
        );
        if let MemoryTool::Remember = tool {
            return self
                .journal
                .remember(workspace, "note", text.to_owned(), KEPT)
                .await
                .map(|()| ToolOutput::new("Remembered."));
        }
        let found = self.journal.recall(workspace, text, RECALLED).await?;
        let lines = found.iter().map(|memory| {
            format!("[{}, {}] {}", memory.kind, text::cut(&memory.created_at, 10), memory.text)
        });
        Ok(ToolOutput::new(
            lines
                .reduce(|all, line| format!("{all}\n{line}"))
                .unwrap_or_else(|| "Nothing matches.".into()),
        ))
    }

    /// Its output is left out: that is where secrets are.
    pub(crate) async fn remember_call(
        &self,
        name: &str,
        input: &Map<String, Value>,
    ) -> Result<(), TurnError> {
        let call = format!("{name} {}", json!(input));
        self.journal
            .remember(
                &self.workspace.identity(),
                "tool_call",
                text::cut(&call, MAX_CALL_BYTES).to_owned(),
                KEPT,
            )
            .await
    }
}
