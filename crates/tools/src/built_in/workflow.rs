use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use turnhouse_agents::{Origin, Report, WorkflowRun};
use turnhouse_engine::{
    Halt,
    tool::{Call, Delegation, Footprint, Outcome},
};
use turnhouse_gate::ToolPermit;
use turnhouse_protocol::extension::{ToolOutput, ToolSpec};
use turnhouse_workspace::Workspace;

use crate::definition::{BuiltIn, Listing, ToolServices, list_choices, property};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Workflow {
    name: String,
    /// Text or JSON that every step is given
    input: Option<Value>,
    /// Keep the steps that an earlier run with this input finished
    #[serde(default)]
    resume: bool,
}

impl BuiltIn for Workflow {
    const NAME: &'static str = "workflow";
    const DESCRIPTION: &'static str = "Run one of the user's workflows of child agents";
    /// It does nothing but through calls that are each approved.
    const IS_READ_ONLY: bool = true;
    const DELEGATION: Delegation = Delegation::ToTurns;

    fn offer(mut spec: ToolSpec, listing: &Listing<'_>) -> Option<ToolSpec> {
        let workflows = &listing.index.workflows;
        list_choices(property(&mut spec, "name"), workflows);
        (!workflows.is_empty()).then_some(spec)
    }

    fn footprint(self, _: &Workspace) -> Footprint {
        Footprint::Turns
    }

    async fn run(
        self,
        _: ToolPermit,
        call: &Call<'_>,
        services: &ToolServices,
    ) -> Result<Outcome, Halt> {
        let Self { name, input, resume } = self;
        let ToolServices { library, agents, .. } = services;
        let workflow = match library.workflow(&name, agents.max_steps()) {
            Ok(workflow) => workflow,
            Err(error) => {
                let reason = format!("The workflow did not run: {error}.");
                return Ok(Outcome::Answered(ToolOutput::error(reason)));
            }
        };
        let run = WorkflowRun { agents: agents.clone(), workflow, input, resume };
        let Report { text, error, .. } = run.run_steps(Origin::of_call(call)).await?;
        Ok(Outcome::Answered(match error {
            None => ToolOutput::new(text),
            Some(error) => {
                let text = format!("The workflow failed with {}: {error}.\n\n{text}", error.code);
                ToolOutput::error(text.trim_end())
            }
        }))
    }
}
