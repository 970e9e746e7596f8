//! Fields that a request can do without. No listing says which of them a model takes, so each is
//! sent until its server objects.

use serde_json::Value;

use crate::ServerError;

/// A field that can be left out of a request.
struct Optional {
    /// The table that it is in, or none at the top.
    within: Option<&'static str>,
    name: &'static str,
    /// How an error may speak of it.
    mentions: &'static [&'static str],
    /// What was asked for with it, which is then a loss. None for a field that is our own idea.
    asked_as: Option<&'static str>,
    /// Whether only a call with controls does without it. In a turn, the user has a setting to mend.
    is_a_control: bool,
}

const OPTIONAL: [Optional; 20] = [
    Optional { asked_as: Some("temperature"), ..field("temperature", &["temperature"]) },
    field("stream_options", &["stream_options", "include_usage"]),
    field("prompt_cache_key", &["prompt_cache_key"]),
    field("cache_control", &["cache_control"]),
    field("include", &["encrypted content", "encrypted_content", "\"include\"", "'include'"]),
    Optional {
        within: Some("reasoning"),
        ..field("summary", &["summar", "\"reasoning\"", "'reasoning'"])
    },
    // The schema is in the system prompt too, and the host checks a turn's reply against it.
    Optional {
        asked_as: Some("response_format"),
        ..field("response_format", &["response_format", "response format"])
    },
    Optional {
        within: Some("text"),
        asked_as: Some("response_format"),
        ..field("format", &["text.format", "response_format"])
    },
    control("top_p", &["top_p"]),
    control("top_k", &["top_k"]),
    control("seed", &["seed"]),
    control("frequency_penalty", &["frequency_penalty", "frequencypenalty"]),
    control("presence_penalty", &["presence_penalty", "presencepenalty"]),
    control("parallel_tool_calls", &["parallel_tool_calls"]),
    control("tool_choice", &["tool_choice"]),
    // The host cuts the reply itself.
    Optional { asked_as: None, ..control("stop", &["'stop'", "\"stop\"", "`stop`", ": stop"]) },
    effort(None, "reasoning_effort", &["reasoning_effort", "reasoningeffort"]),
    effort(Some("reasoning"), "effort", &["reasoning.effort"]),
    effort(Some("output_config"), "effort", &["effort"]),
    effort(None, "think", &["think"]),
];

const fn field(name: &'static str, mentions: &'static [&'static str]) -> Optional {
    Optional { within: None, name, mentions, asked_as: None, is_a_control: false }
}

const fn control(name: &'static str, mentions: &'static [&'static str]) -> Optional {
    Optional { asked_as: Some(name), is_a_control: true, ..field(name, mentions) }
}

const fn effort(
    within: Option<&'static str>,
    name: &'static str,
    mentions: &'static [&'static str],
) -> Optional {
    Optional { within, asked_as: Some("effort"), ..control(name, mentions) }
}

/// The optional fields that one model's server has objected to.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Unsupported([bool; OPTIONAL.len()]);

impl Unsupported {
    /// Remembers each field that was sent and that the error objects to. Gives whether there was a
    /// new one, so that another try is worthwhile.
    pub fn learn(&mut self, error: &ServerError, sent: &Value, has_controls: bool) -> bool {
        let before = *self;
        for (field, is_unsupported) in OPTIONAL.iter().zip(&mut self.0) {
            let table = field.within.map_or(sent, |within| &sent[within]);
            *is_unsupported |= (has_controls || !field.is_a_control)
                && table.get(field.name).is_some()
                && error.objects_to(field.mentions);
        }
        *self != before
    }

    /// Forgets the objections to an effort and a tool choice. Those are often to one value alone.
    pub fn worth_keeping(mut self) -> Self {
        for (field, is_unsupported) in OPTIONAL.iter().zip(&mut self.0) {
            *is_unsupported &= !matches!(field.asked_as, Some("effort" | "tool_choice"));
        }
        self
    }

    /// Removes the unsupported fields from a request, and names those that had been asked for.
    pub fn remove_from(self, body: &mut Value, has_controls: bool) -> Vec<&'static str> {
        let mut asked = Vec::new();
        let Some(top) = body.as_object_mut() else { return asked };
        for (field, is_unsupported) in OPTIONAL.iter().zip(self.0) {
            if !is_unsupported || (field.is_a_control && !has_controls) {
                continue;
            }
            let table = match field.within {
                Some(within) => top.get_mut(within).and_then(Value::as_object_mut),
                None => Some(&mut *top),
            };
            if table.and_then(|table| table.remove(field.name)).is_some() {
                asked.extend(field.asked_as);
            }
            // A table that has lost its last field goes too.
            top.retain(|name, value| {
                Some(name.as_str()) != field.within
                    || value.as_object().is_none_or(|it| !it.is_empty())
            });
        }
        asked
    }
}
