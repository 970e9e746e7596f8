//! The `workflow` tool.

use serde_json::{Map, Value, json};
use turnhouse_protocol::extension::{ToolOutput, ToolSpec};

use super::{Report, WorkflowRun};
use crate::{
    Halt, Journal,
    agents::Origin,
    library::{Entry, choice},
    turn::Turn,
};

pub(crate) fn spec(workflows: &[Entry]) -> ToolSpec {
    let properties = json!({
        "name": choice(workflows),
        "input": {"description": "Text or JSON that every step is given"},
        "resume": {"type": "boolean", "description": "Keep the steps that an earlier run with this input finished"},
    });
    let schema = json!({"type": "object", "properties": properties, "required": ["name"], "additionalProperties": false});
    let mut spec =
        ToolSpec::new("workflow", "Run one of the user's workflows of child agents", schema);
    // It does nothing but through calls that are each approved.
    spec.read_only = true;
    spec
}

impl<J: Journal> Turn<'_, J> {
    pub(crate) async fn use_workflow(
        &self,
        origin: Origin<'_>,
        input: &Map<String, Value>,
    ) -> Result<ToolOutput, Halt> {
        let name = input.get("name").and_then(Value::as_str).unwrap_or_default();
        let workflow = match self.engine.workflow(name) {
            Ok(workflow) => workflow,
            Err(error) => {
                return Ok(ToolOutput::error(format!("The workflow did not run: {error}.")));
            }
        };
        let resume = input.get("resume") == Some(&Value::Bool(true));
        let run = WorkflowRun { workflow, input: input.get("input").cloned(), resume };
        let Report { text, error, .. } = self.run_workflow(origin, &run).await?;
        Ok(match error {
            None => ToolOutput::new(text),
            Some(error) => {
                let text = format!("The workflow failed with {}: {error}.\n\n{text}", error.code);
                ToolOutput::error(text.trim_end())
            }
        })
    }
}
