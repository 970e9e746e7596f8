//! The `agent` tool.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use turnhouse_home::text::push_note;
use turnhouse_protocol::{
    Ending, ModelId, TurnResult, TurnStatus,
    extension::{ToolOutput, ToolSpec},
};

use super::{Child, Origin, Unborn};
use crate::{
    Halt, InvalidSchema, Journal, OutputSchema,
    library::{Entry, LibraryError, choice},
    turn::Turn,
};

#[derive(Deserialize)]
struct Input {
    prompt: String,
    profile: Option<String>,
    model: Option<ModelId>,
    effort: Option<String>,
    resume: Option<String>,
    output_schema: Option<Map<String, Value>>,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(transparent)]
    Input(#[from] serde_json::Error),
    #[error(transparent)]
    Profile(#[from] LibraryError),
    #[error(transparent)]
    Schema(#[from] InvalidSchema),
    #[error(transparent)]
    Unborn(#[from] Unborn),
}

pub(crate) fn spec(profiles: &[Entry]) -> ToolSpec {
    let text = |description: &str| json!({"type": "string", "description": description});
    let properties = json!({
        "prompt": {"type": "string", "pattern": "\\S"},
        "profile": choice(profiles),
        "model": text("plugin:provider:model; by default, yours"),
        "effort": {"type": "string", "pattern": "^[a-z_-]{1,64}$"},
        "resume": text("The id of an earlier agent, to go on with its history"),
        "output_schema": {"type": "object", "description": "A JSON Schema for its reply"},
    });
    let schema = json!({"type": "object", "properties": properties, "required": ["prompt"], "additionalProperties": false});
    let about = "Give a task to a child agent, which sees only this prompt, and get its reply. \
                 Several calls in one round run at the same time";
    let mut spec = ToolSpec::new("agent", about, schema);
    // It does nothing but through calls that are each approved.
    spec.read_only = true;
    spec
}

impl<J: Journal> Turn<'_, J> {
    pub(crate) async fn use_agent(
        &self,
        origin: Origin<'_>,
        input: &Map<String, Value>,
    ) -> Result<ToolOutput, Halt> {
        let result = match self.child(input) {
            Ok(child) => self.run_agent(origin, child, None).await?.map_err(Refusal::from),
            Err(refusal) => Err(refusal),
        };
        let refused = |why| ToolOutput::error(format!("The agent did not start: {why}."));
        Ok(result.map_or_else(refused, output))
    }

    fn child(&self, input: &Map<String, Value>) -> Result<Child, Refusal> {
        let Input { prompt, profile, model, effort, resume, output_schema } =
            serde_json::from_value(input.clone().into())?;
        // A child that is resumed keeps the profile that it began with.
        let profile = profile.filter(|_| resume.is_none());
        let profile = profile.map(|name| self.engine.library.profile(&name)).transpose()?;
        let output_schema = output_schema.map(OutputSchema::of_a_model).transpose()?;
        Ok(Child {
            prompt: prompt.into(),
            resume,
            profile,
            model,
            effort,
            output_schema,
            ..Child::default()
        })
    }
}

/// Structured output is given bare, for a program to parse.
fn output(TurnResult { session_id, ending, .. }: TurnResult) -> ToolOutput {
    let Ending { status, text, output, error, .. } = ending;
    let with_id = |mut text: String| {
        push_note(&mut text, &format!("agent {session_id}"));
        text
    };
    let mut result = match (status, output, error) {
        (TurnStatus::Completed, Some(output), _) => ToolOutput::new(output.to_string()),
        (TurnStatus::Completed, ..) => ToolOutput::new(with_id(text)),
        (.., Some(error)) => {
            let detail = error.detail.as_ref().map(|detail| format!("\n{detail}"));
            let text = format!(
                "The agent failed with {}: {error}{}",
                error.code,
                detail.unwrap_or_default()
            );
            ToolOutput::error(with_id(text))
        }
        _ => ToolOutput::error(with_id("The agent was canceled.".into())),
    };
    result.display = Some(json!({"session_id": session_id}));
    result
}
