//! The parts of a request that come from settings, for a turn's call and for a lone one alike.

use serde_json::{Map, Value};
use turnhouse_host::Delta;
use turnhouse_protocol::{EventKind, Sampling, extension::ProviderRequest};

use crate::schema;

/// A request with no messages or tools yet. `system` is the parts of its system prompt.
pub(crate) fn new<'a>(
    system: impl IntoIterator<Item = &'a String>,
    sampling: Sampling,
    effort: Option<String>,
    output_schema: Option<Map<String, Value>>,
) -> ProviderRequest {
    let instruction = output_schema.as_ref().map(schema::instruction);
    let mut parts: Vec<&str> = system.into_iter().map(String::as_str).collect();
    parts.extend(instruction.as_deref());
    parts.retain(|part| !part.is_empty());

    let mut request = ProviderRequest::default();
    request.system_prompt = (!parts.is_empty()).then(|| parts.join("\n\n"));
    request.temperature = sampling.temperature;
    request.max_tokens = sampling.max_tokens;
    request.effort = effort;
    request.output_schema = output_schema;
    request
}

/// A piece of a reply, as a session's clients are shown it.
pub(crate) fn live_event(delta: Delta) -> Option<EventKind> {
    Some(match delta {
        Delta::Text(text) => EventKind::text_delta(text),
        Delta::Thinking(text) => EventKind::thinking_delta(text),
        Delta::Progress { task, done, total } => EventKind::model_progress(task, done, total),
        Delta::Raw(_) => return None,
    })
}
