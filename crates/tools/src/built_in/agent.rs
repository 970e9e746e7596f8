use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use turnhouse_agents::{Child, Library, LibraryError, Origin, SpawnError};
use turnhouse_engine::{
    Halt,
    schema::{InvalidSchema, OutputSchema},
    tool::{Call, Delegation, Footprint, Outcome},
};
use turnhouse_gate::ToolPermit;
use turnhouse_home::text::push_note;
use turnhouse_protocol::{
    Ending, InvalidModelId, ModelId, TurnResult, TurnStatus,
    extension::{ToolOutput, ToolSpec},
};
use turnhouse_settings::Settings;
use turnhouse_workspace::Workspace;

use crate::definition::{BuiltIn, Listing, ToolServices, list_choices, property};

#[derive(Deserialize, JsonSchema)]
pub(super) struct Agent {
    #[schemars(pattern(r"\S"))]
    prompt: String,
    profile: Option<String>,
    /// plugin:provider:model; by default, yours
    model: Option<String>,
    #[schemars(pattern("^[a-z_-]{1,64}$"))]
    effort: Option<String>,
    /// The id of an earlier agent, to go on with its history
    resume: Option<String>,
    /// A JSON Schema for its reply
    output_schema: Option<Map<String, Value>>,
}

#[derive(Debug, thiserror::Error)]
enum StartError {
    #[error(transparent)]
    Model(#[from] InvalidModelId),
    #[error(transparent)]
    Profile(#[from] LibraryError),
    #[error(transparent)]
    Schema(#[from] InvalidSchema),
    #[error(transparent)]
    Spawn(#[from] SpawnError),
}

impl BuiltIn for Agent {
    const NAME: &'static str = "agent";
    const DESCRIPTION: &'static str = "Give a task to a child agent, which sees only this prompt, \
        and get its reply. Several calls in one round run at the same time";
    /// It does nothing but through calls that are each approved.
    const IS_READ_ONLY: bool = true;
    const DELEGATION: Delegation = Delegation::ToTurns;

    fn offer(mut spec: ToolSpec, listing: &Listing<'_>) -> Option<ToolSpec> {
        list_choices(property(&mut spec, "profile"), &listing.index.profiles);
        Some(spec)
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
        let result = match self.child(&services.library, call) {
            Ok(child) => {
                let ran = services.agents.run_child(Origin::of_call(call), child).await?;
                ran.map_err(StartError::from)
            }
            Err(error) => Err(error),
        };
        Ok(Outcome::Answered(match result {
            Ok(result) => output(result),
            Err(error) => ToolOutput::error(format!("The agent did not start: {error}.")),
        }))
    }
}

impl Agent {
    fn child(self, library: &Library, call: &Call<'_>) -> Result<Child, StartError> {
        let model = self.model.map(ModelId::try_from).transpose()?;
        let own = Settings { model, effort: self.effort, ..Settings::default() };
        let settings = match self.profile {
            // A child that is resumed keeps the profile that it began with.
            Some(name) if self.resume.is_none() => {
                let profile = library.profile(&name)?;
                if !profile.caveats.is_empty() {
                    let notice = format!("in the profile {name}: {}", profile.caveats.join("; "));
                    call.turn.recorder.notice("turnhouse", notice);
                }
                profile.settings().overlay(own)
            }
            _ => own,
        };
        Ok(Child {
            prompt: self.prompt.into(),
            resume: self.resume.map(Into::into),
            settings,
            output_schema: self.output_schema.map(OutputSchema::written_by_a_model).transpose()?,
            ..Child::default()
        })
    }
}

/// Text ends with the agent's id, for `resume`. Structured output is bare, for a program to parse.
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
            let mut text = format!("The agent failed with {}: {error}", error.code);
            if let Some(detail) = &error.detail {
                text += &format!("\n{detail}");
            }
            ToolOutput::error(with_id(text))
        }
        _ => ToolOutput::error(with_id("The agent was canceled.".into())),
    };
    result.display = Some(json!({"session_id": session_id}));
    result
}
