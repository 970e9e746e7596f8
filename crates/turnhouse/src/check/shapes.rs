//! Whether the host would take an answer.

use serde::de::DeserializeOwned;
use serde_json::Value;
use turnhouse_gate::trust::Grant;
use turnhouse_host::{
    is_sound, nests_too_deep,
    parts::{Effect, bounded, effect_of},
};
use turnhouse_protocol::{
    Block,
    extension::{HookAction, HookKind, Reply, ToolCall, ToolOutput},
};

use super::sample::SESSION;

/// Why the host would reject an answer. Each reads as the end of "the answer …".
#[derive(Debug, thiserror::Error)]
pub(super) enum ShapeError {
    #[error("has the wrong shape: {0}")]
    Shape(#[from] serde_path_to_error::Error<serde_json::Error>),
    #[error("{0}")]
    Rule(&'static str),
}

pub(super) fn parse<T: DeserializeOwned>(result: Value) -> Result<T, ShapeError> {
    require(!nests_too_deep(&result), "is nested too deeply")?;
    Ok(serde_path_to_error::deserialize(result)?)
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), ShapeError> {
    if holds { Ok(()) } else { Err(ShapeError::Rule(otherwise)) }
}

pub(super) fn reply(result: Value) -> Result<(), ShapeError> {
    require(parse::<Reply>(result)?.content.iter().all(is_sound), "has a malformed block")
}

pub(super) fn output(result: Value, call: &ToolCall) -> Result<(), ShapeError> {
    let is_ours = |key, ours| result[key].is_null() || result[key] == ours;
    require(
        is_ours("call_id", &*call.call_id) && is_ours("session_id", SESSION),
        "names another call",
    )?;
    let is_plain = parse::<ToolOutput>(result)?.content.blocks().iter().all(Block::is_plain);
    require(is_plain, "has a block that is neither text nor an image")
}

pub(super) fn action(result: Value, kind: HookKind, grant: &Grant) -> Result<(), ShapeError> {
    let action = bounded(parse::<HookAction>(result)?, kind).map_err(ShapeError::Rule)?;
    let is_allowed = !matches!(effect_of(&action, kind, grant), Effect::NotAllowed);
    require(is_allowed, "has an action that this hook may not take")
}

pub(super) fn other_actions(kind: HookKind) -> &'static str {
    match kind {
        HookKind::BeforeToolCall => ", or block {reason}, confirm {message} or modify {input}",
        HookKind::AfterToolCall => ", or with tools.transform_output, replace {output}",
        HookKind::BeforeRequest => ", or block {reason} or replace {output}",
        HookKind::BeforeMessage | HookKind::OnSessionStart => ", or inject {content}",
        _ => "",
    }
}
