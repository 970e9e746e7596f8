//! JSON Schemas of the wire types, as `turnhouse schema` prints them.

use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::{
    Event, api,
    extension::{self as ext, CancelRequest, StreamEvent, ToolProgress},
};

pub fn api() -> Value {
    #[derive(JsonSchema)]
    #[expect(dead_code, reason = "jsonrpsee reads it")]
    struct Unsubscribe {
        subscription: u64,
    }
    #[derive(JsonSchema)]
    #[schemars(rename = "{E}Notification")]
    #[expect(dead_code, reason = "jsonrpsee writes it")]
    struct Notification<E> {
        subscription: u64,
        result: Option<E>,
        /// Ends the subscription.
        error: Option<String>,
    }

    let mut document = Document::default();
    api::describe_methods(&mut document);
    document.method::<Unsubscribe, bool>(api::SESSION_UNSUBSCRIBE);
    document.method::<Unsubscribe, bool>(api::MODEL_UNSUBSCRIBE);
    document.notification::<Notification<Event>>(api::SESSION_EVENT);
    document.notification::<Notification<api::ModelEvent>>(api::MODEL_EVENT);
    document.method::<Unsubscribe, bool>(api::DAEMON_UNSUBSCRIBE);
    document.notification::<Notification<api::DaemonEvent>>(api::DAEMON_EVENT);
    document.finish("The Turnhouse socket API")
}

pub fn extension_protocol() -> Value {
    let mut document = Document::default();
    ext::describe_nested_methods(&mut document);
    for message in &mut document.messages {
        let params = &mut message["properties"]["params"];
        params["properties"] = json!({"request_id": {"type": "integer"}});
        params["required"] = json!(["request_id"]);
    }
    ext::describe_methods(&mut document);
    document.method::<ext::ProviderRequest, ext::Reply>(ext::PROVIDER_COMPLETE);
    document.method::<(), Value>(ext::SHUTDOWN);
    document.notification::<StreamEvent>(ext::STREAM_EVENT);
    document.notification::<ToolProgress>(ext::TOOL_PROGRESS);
    document.notification::<CancelRequest>(ext::CANCEL_REQUEST);
    document.generator.subschema_for::<ext::ErrorData>();
    document.finish("The Turnhouse extension protocol, version 2")
}

#[doc(hidden)]
pub fn of_file<T: JsonSchema>(name: &str) -> Value {
    let mut schema = SchemaGenerator::default().into_root_schema_for::<T>();
    schema.insert("title".into(), format!("Turnhouse's {name}").into());
    schema.into()
}

/// A schema that matches any request or notification. `results` has each method's result.
#[derive(Default)]
pub(crate) struct Document {
    generator: SchemaGenerator,
    messages: Vec<Value>,
    results: Map<String, Value>,
}

impl Document {
    pub(crate) fn method<Params: JsonSchema, Output: JsonSchema>(&mut self, name: &str) {
        self.notification::<Params>(name);
        self.results.insert(name.into(), self.generator.subschema_for::<Output>().into());
    }

    fn notification<Params: JsonSchema>(&mut self, name: &str) {
        let params = self.generator.subschema_for::<Params>();
        let properties = json!({"method": {"const": name}, "params": params});
        self.messages.push(json!({"properties": properties}));
    }

    fn finish(mut self, title: &str) -> Value {
        json!({
            "$schema": self.generator.settings().meta_schema,
            "title": title,
            "description": "Matches any request or notification. The result of the method M is #/results/M.",
            "type": "object",
            "required": ["method"],
            "oneOf": self.messages,
            "results": self.results,
            "$defs": self.generator.take_definitions(true),
        })
    }
}
