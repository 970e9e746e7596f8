//! What is decided from a call's input: whether it is valid, what it touches, and how to mend it.

use serde_json::{Value, json};
use turnhouse_home::text;
use turnhouse_host::Scope;
use turnhouse_protocol::{
    Content, ErrorCode, Message, Role,
    extension::{ProviderRequest, ToolSpec},
};
use turnhouse_tools::Target;

use super::{Attempted, Dispatch, Input, schedule::Footprint};
use crate::{
    Halt, Journal, Model,
    offer::{Kind, Tool},
    retry::Failure,
    schema,
    turn::Turn,
};

const MAX_REFLECTED_ERROR_BYTES: usize = 4096;
const REFLECT: &str = "A tool call failed. Reply with a corrected input, as one JSON object and \
                       nothing else, or with null if no other input would help.";

pub(super) fn validate(tool: &Tool, input: &Input, scope: Scope<'_>) -> Result<(), String> {
    let Tool { spec, runtime_name, .. } = tool;
    // A schema that is itself faulty cannot judge, and the tool may well work.
    let Some(validator) = tool.validator() else {
        let plugin = runtime_name.split(':').next().unwrap_or_default();
        (scope.notice)(
            plugin,
            format!("the schema of {} is not valid, so its input is not checked", spec.name),
        );
        return Ok(());
    };
    let Some(problems) = schema::problems(validator, &input.clone().into()) else {
        return Ok(());
    };
    let keys = spec
        .input_schema
        .get("properties")
        .and_then(Value::as_object)
        .into_iter()
        .flat_map(|properties| properties.keys());
    let keys = keys
        .cloned()
        .reduce(|all, key| format!("{all}, {key}"))
        .map(|keys| format!(" Its keys are: {keys}."));
    Err(format!("The input is invalid: {problems}.{}", keys.unwrap_or_default()))
}

impl<J: Journal> Turn<'_, J> {
    pub(super) fn footprint(&self, on: &Dispatch<'_>, tool: &Tool, input: &Input) -> Footprint {
        let writes = !tool.spec.read_only;
        match &tool.kind {
            // A correction could touch anything, and later calls must not have gone ahead of it.
            _ if self.reflection(on).is_some() && tool.is_repeatable() => Footprint::Exclusive,
            Kind::Workspace(kind) => (self.workspace.extent(*kind, input))
                .map_or(Footprint::Exclusive, |path| Footprint::Files { path, writes }),
            Kind::Extension(extension) if tool.spec.parallel => {
                // Calls that all leave the resource out mean the same default one.
                let value = |pointer: &String| {
                    Value::from(input.clone()).pointer(pointer).cloned().unwrap_or_default()
                };
                let resource = tool
                    .spec
                    .resource
                    .as_ref()
                    .map(|pointer| (extension.plugin.clone(), value(pointer)));
                Footprint::Sidecar { resource, sees_files: extension.sees_files, writes }
            }
            Kind::Agent | Kind::Workflow => Footprint::Agents,
            Kind::Extension(_) | Kind::Memory(_) | Kind::Code => Footprint::Exclusive,
        }
    }

    pub(super) fn target(&self, tool: &Tool, input: &Input) -> Target {
        match tool.kind {
            Kind::Workspace(kind) => self.workspace.target(kind, input),
            _ => Target { subject: json!(input).to_string(), path: None },
        }
    }

    /// A program's call is not corrected: it is the program that has to hear of a failure.
    fn reflection(&self, on: &Dispatch<'_>) -> Option<&Model> {
        self.spec.reflection.as_ref().filter(|_| on.parent.is_none())
    }

    /// The input that the reflection model proposes instead, if there is such a model.
    pub(super) async fn correction(
        &self,
        on: &Dispatch<'_>,
        tool: &Tool,
        failed: &Attempted,
    ) -> Result<Option<Input>, Halt> {
        let Some(model) = self.reflection(on).filter(|_| failed.is_correctable) else {
            return Ok(None);
        };
        let input = &on.call.input;
        let ToolSpec { name, description, input_schema, .. } = &tool.spec;
        let error =
            text::abridged(&failed.output.content.text(), MAX_REFLECTED_ERROR_BYTES, |_| {
                "…".into()
            });
        let question = json!({"tool": name, "description": description, "input_schema": input_schema, "input": input, "error": error});
        let mut request = ProviderRequest::default();
        request.system_prompt = Some(REFLECT.to_owned());
        request.messages.push(Message::new(Role::User, question.to_string()).into());
        let answer = match self.ask_aside_once(model, &request, &[]).await {
            Ok(answer) => answer,
            Err(Failure { halt: Halt::Failed(error), .. })
                if error.code != ErrorCode::BudgetExceeded =>
            {
                self.notice(model, format!("going on without the reflection model: {error}"));
                return self.unless_stopped(async { None }).await;
            }
            Err(failure) => return Err(failure.halt),
        };
        let proposal = Content::from(answer.reply.content.clone()).text();
        self.discard(model, answer).await?;
        Ok(match schema::json_in(&proposal) {
            Some(Value::Object(proposed)) if proposed != *input => Some(proposed),
            _ => None,
        })
    }
}
