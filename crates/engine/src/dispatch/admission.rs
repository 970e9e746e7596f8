//! Whether a call names a tool that its caller may use, with an input that the tool takes.

use serde_json::Value;
use turnhouse_home::text;
use turnhouse_protocol::InputFault;

use super::call::PendingCall;
use crate::{
    schema,
    tool::{Input, Registered},
};

/// What is wrong with a call as the model wrote it.
#[derive(Clone, Copy)]
pub(super) enum Flaw {
    RepeatedId,
    Input(InputFault),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum NotAdmitted {
    #[error("This call did not run: an earlier one had its id.")]
    RepeatedId,
    #[error("There is no tool named {name}. {}", hint(nearest.as_deref()))]
    NotOffered { name: String, nearest: Option<String> },
    #[error(
        "This call did not run: the reply reached its token limit before the input was complete. \
         Make the call again with a shorter input."
    )]
    Cut,
    #[error("This call did not run: its input is not a valid JSON object. Make the call again.")]
    Malformed,
    #[error("This call did not run: a tool cannot call itself, or a tool that called it.")]
    Recursive,
    #[error("This call did not run: calls may be nested only {0} deep.")]
    TooDeep(usize),
}

impl NotAdmitted {
    /// For the audit log.
    pub(super) fn code(&self) -> &'static str {
        match self {
            Self::RepeatedId => "repeated_id",
            Self::NotOffered { .. } => "not_offered",
            Self::Cut | Self::Malformed => "schema",
            Self::Recursive => "recursion",
            Self::TooDeep(_) => "depth",
        }
    }
}

pub(super) fn admit<'a>(
    call: &PendingCall<'a>,
    flaw: Option<Flaw>,
) -> Result<&'a Registered, NotAdmitted> {
    let tools = call.round.tools;
    let name = &call.request.name;
    let max_depth = call.tree.limits.max_depth;
    match (flaw, tools.find(name)) {
        (Some(Flaw::RepeatedId), _) => Err(NotAdmitted::RepeatedId),
        (_, None) => {
            let names = tools.all().iter().map(|tool| tool.spec().name.as_str());
            let nearest = text::nearest(name, names).map(str::to_owned);
            Err(NotAdmitted::NotOffered { name: name.clone(), nearest })
        }
        (Some(Flaw::Input(InputFault::Cut)), _) => Err(NotAdmitted::Cut),
        (Some(Flaw::Input(_)), _) => Err(NotAdmitted::Malformed),
        (_, Some(tool)) if call.parent.is_some_and(|parent| parent.is_within(&tool.definition)) => {
            Err(NotAdmitted::Recursive)
        }
        _ if call.ticket.depth() > max_depth => Err(NotAdmitted::TooDeep(max_depth)),
        (None, Some(tool)) => Ok(tool),
    }
}

/// Some models write `null` or `""` for each input that they mean to leave out. An extension's tool may
/// take either for a value, so there one is dropped only if the schema refuses it.
pub(super) fn drop_placeholders(tool: &Registered, input: &mut Input) {
    let required = tool.spec().input_schema.get("required").and_then(Value::as_array);
    let is_placeholder = |key: &String, value: &Value| {
        (value.is_null() || value == "")
            && !required.is_some_and(|keys| keys.iter().any(|it| it == key))
    };
    if !input.iter().any(|(key, value)| is_placeholder(key, value)) {
        return;
    }
    let whole = Value::from(input.clone());
    let errors = tool.validator().into_iter().flat_map(|it| it.iter_errors(&whole));
    let refused = Vec::from_iter(errors.map(|error| error.instance_path().to_string()));
    input.retain(|key, value| {
        let is_unwanted =
            tool.definition.extension.is_none() || refused.contains(&format!("/{key}"));
        !(is_unwanted && is_placeholder(key, value))
    });
}

/// What the caller is told if the input does not match the tool's schema.
pub(super) fn schema_problems(
    call: &PendingCall<'_>,
    tool: &Registered,
    input: &Input,
) -> Option<String> {
    let spec = tool.spec();
    // A schema that is itself faulty cannot judge, and the tool may well work.
    let Some(validator) = tool.validator() else {
        let owner = tool.definition.extension.as_ref().unwrap_or(&spec.name);
        let notice =
            format!("the schema of {} is not valid, so its input is not checked", spec.name);
        call.turn().recorder.notice(owner, notice);
        return None;
    };
    let problems = schema::problems(validator, &input.clone().into())?;
    let properties = spec.input_schema.get("properties").and_then(Value::as_object);
    let keys: Vec<_> = properties.into_iter().flatten().map(|(key, _)| key.as_str()).collect();
    Some(match keys[..] {
        [] => format!("The input is invalid: {problems}."),
        _ => format!("The input is invalid: {problems}. Its keys are: {}.", keys.join(", ")),
    })
}

fn hint(nearest: Option<&str>) -> String {
    nearest.map_or("No tools are on offer.".into(), |nearest| format!("The nearest is {nearest}."))
}
