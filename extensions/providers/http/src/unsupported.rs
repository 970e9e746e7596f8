//! Fields that a request can do without. No listing says which of them a model takes, so each is
//! sent until its server objects.

use serde_json::Value;

use crate::ServerError;

struct Optional {
    /// The table that it is in, or none at the top.
    within: Option<&'static str>,
    name: &'static str,
    /// How an error may speak of it.
    mentions: &'static [&'static str],
    /// The user asked for it, and so is told.
    is_the_users: bool,
}

const OPTIONAL: [Optional; 8] = [
    Optional { is_the_users: true, ..field("temperature", &["temperature"]) },
    field("stream_options", &["stream_options", "include_usage"]),
    field("prompt_cache_key", &["prompt_cache_key"]),
    field("cache_control", &["cache_control"]),
    field("include", &["encrypted content", "encrypted_content", "\"include\"", "'include'"]),
    Optional {
        within: Some("reasoning"),
        ..field("summary", &["summar", "\"reasoning\"", "'reasoning'"])
    },
    // The schema is in the system prompt too, and the host checks the reply against it.
    field("response_format", &["response_format", "response format"]),
    Optional { within: Some("text"), ..field("format", &["text.format", "response_format"]) },
];

const fn field(name: &'static str, mentions: &'static [&'static str]) -> Optional {
    Optional { within: None, name, mentions, is_the_users: false }
}

/// The optional fields that one model's server has objected to.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Unsupported([bool; OPTIONAL.len()]);

impl Unsupported {
    /// Gives whether the error names one that was sent, so that another try is worthwhile.
    pub fn learn(&mut self, error: &ServerError, sent: &Value) -> bool {
        let before = *self;
        for (field, is_unsupported) in OPTIONAL.iter().zip(&mut self.0) {
            let table = field.within.map_or(sent, |within| &sent[within]);
            *is_unsupported |= table.get(field.name).is_some() && error.objects_to(field.mentions);
        }
        *self != before
    }

    /// Gives a notice for each that the user had asked for.
    pub fn take_from(self, body: &mut Value) -> Vec<String> {
        let mut notices = Vec::new();
        let Some(top) = body.as_object_mut() else { return notices };
        for (field, _) in OPTIONAL.iter().zip(self.0).filter(|(_, is_unsupported)| *is_unsupported)
        {
            let table = match field.within {
                Some(within) => top.get_mut(within).and_then(Value::as_object_mut),
                None => Some(&mut *top),
            };
            if table.and_then(|table| table.remove(field.name)).is_some() && field.is_the_users {
                notices.push(format!("this model takes no {}, so none is sent", field.name));
            }
            top.retain(|name, value| {
                Some(name.as_str()) != field.within
                    || value.as_object().is_none_or(|it| !it.is_empty())
            });
        }
        notices
    }
}
