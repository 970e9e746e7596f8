//! The JSON that a reply must be. Chat Completions and Responses ask for it with the same fields,
//! nested differently.

use serde_json::{Value, json};
use turnhouse_http::schema;
use turnhouse_sdk::protocol::{ResponseFormat, extension::ProviderRequest};

const DEFAULT_NAME: &str = "reply";

pub(crate) enum ReplyFormat {
    AnyObject,
    Schema { name: String, schema: Value, strict: bool },
}

impl ReplyFormat {
    /// The format that a caller has asked for, with its schema as it was written.
    pub(crate) fn asked(request: &ProviderRequest, asked: ResponseFormat) -> Self {
        let Some(schema) = request.output_schema.clone() else { return Self::AnyObject };
        let name = asked.name.unwrap_or_else(|| DEFAULT_NAME.into());
        Self::Schema { name, schema: schema.into(), strict: asked.strict }
    }

    /// The format for a turn's output schema, which is strict if the server can enforce it.
    pub(crate) fn of_turn(request: &ProviderRequest) -> Option<Self> {
        let schema = schema::for_reply(request.output_schema.as_ref()?)?;
        let strict = schema::is_enforceable(&schema);
        Some(Self::Schema { name: DEFAULT_NAME.into(), schema, strict })
    }

    /// The value of `response_format`.
    pub(crate) fn for_chat(self) -> Value {
        match self {
            Self::AnyObject => json!({"type": "json_object"}),
            Self::Schema { name, schema, strict } => {
                let format = json!({"name": name, "schema": schema, "strict": strict});
                json!({"type": "json_schema", "json_schema": format})
            }
        }
    }

    /// The value of `text.format`.
    pub(crate) fn for_responses(self) -> Value {
        match self {
            Self::AnyObject => json!({"type": "json_object"}),
            Self::Schema { name, schema, strict } => {
                json!({"type": "json_schema", "name": name, "schema": schema, "strict": strict})
            }
        }
    }
}
