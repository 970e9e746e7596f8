//! Turnhouse's messages and tools, in the shapes that chat templates expect.

use minijinja::{Value, context, value::Serde};
use serde_json::{Map, Value as Json};
use turnhouse_sdk::protocol::{
    BlockKind, Role, ToolUse,
    extension::{ProviderRequest, ToolSpec},
};

use super::Quote;

const PARAGRAPH: &str = "\n\n";

pub(super) struct Conversation<'a>(Vec<Entry<'a>>);

struct Entry<'a> {
    role: &'static str,
    text: String,
    calls: Vec<&'a ToolUse>,
    /// The call that this is the result of.
    answers: Option<&'a ToolUse>,
}

impl<'a> Conversation<'a> {
    pub(super) fn of(request: &'a ProviderRequest) -> Self {
        let mut entries = Vec::from_iter(
            request.system_prompt.iter().map(|system| Entry::new("system", system.clone())),
        );
        let mut calls = Vec::new();
        for message in &request.messages {
            let content = &message.content;
            if message.role == Role::Assistant {
                calls = content.tool_uses().collect();
                entries.push(Entry {
                    calls: calls.clone(),
                    ..Entry::new("assistant", content.text())
                });
                continue;
            }
            for block in content.blocks() {
                if let BlockKind::ToolResult { tool_use_id, content, .. } = &block.kind {
                    let answers = calls.iter().copied().find(|call| call.id == *tool_use_id);
                    entries.push(Entry { answers, ..Entry::new("tool", content.text()) });
                }
            }
            entries.push(Entry::new("user", content.text_joined(PARAGRAPH)));
        }
        entries.retain(|entry| !entry.text.is_empty() || entry.is_about_tools());
        Self(entries)
    }

    /// For a template that has no system role.
    pub(super) fn with_system_as_user(mut self) -> Self {
        if let Some(first) = self.0.first_mut().filter(|first| first.role == "system") {
            first.role = "user";
        }
        self
    }

    /// For a template that cannot show these calls, which another model may have made.
    pub(super) fn with_tools_as_text(mut self) -> Self {
        for entry in &mut self.0 {
            if entry.role == "tool" {
                let name = entry.answers.map_or("a tool", |call| &call.name);
                *entry = Entry::new("user", format!("Result of {name}:\n{}", entry.text));
            }
            for call in std::mem::take(&mut entry.calls) {
                entry.append(&format!(
                    "Called {} with {}",
                    call.name,
                    Json::from(call.input.clone())
                ));
            }
        }
        self
    }

    pub(super) fn into_messages(mut self, quote: Quote) -> Value {
        // Many templates insist that the two sides take turns.
        self.0.dedup_by(|next, entry| {
            let joins =
                next.role == entry.role && !next.is_about_tools() && !entry.is_about_tools();
            if joins {
                entry.append(&next.text);
            }
            joins
        });
        self.0.iter().map(|entry| entry.to_message(quote)).collect()
    }
}

impl Entry<'_> {
    fn new(role: &'static str, text: String) -> Self {
        Self { role, text, calls: Vec::new(), answers: None }
    }

    fn is_about_tools(&self) -> bool {
        self.role == "tool" || !self.calls.is_empty()
    }

    fn append(&mut self, text: &str) {
        if !self.text.is_empty() {
            self.text += PARAGRAPH;
        }
        self.text += text;
    }

    /// Templates test whether a key is there, so none is given without need.
    fn to_message(&self, quote: Quote) -> Value {
        let mut message: Vec<(_, Value)> =
            vec![("role", self.role.into()), ("content", quote(&self.text).into())];
        if let Some(call) = self.answers {
            message.push(("tool_call_id", quote(&call.id).into()));
            message.push(("name", quote(&call.name).into()));
        }
        if !self.calls.is_empty() {
            let calls = self.calls.iter().map(|call| {
                let function =
                    context! { name => quote(&call.name), arguments => object(&call.input, quote) };
                context! { id => quote(&call.id), type => "function", function }
            });
            message.push(("tool_calls", calls.collect()));
        }
        Value::from_pairs(message)
    }
}

pub(super) fn tool(tool: &ToolSpec, quote: Quote) -> Value {
    let function = context! {
        name => quote(&tool.name),
        description => quote(&tool.description),
        parameters => object(&tool.input_schema, quote),
    };
    context! { type => "function", function }
}

fn object(fields: &Map<String, Json>, quote: Quote) -> Value {
    Value::from_pairs(fields.iter().map(|(key, field)| (quote(key), value(field, quote))))
}

fn value(json: &Json, quote: Quote) -> Value {
    match json {
        Json::String(text) => quote(text).into(),
        Json::Array(items) => items.iter().map(|item| value(item, quote)).collect(),
        Json::Object(fields) => object(fields, quote),
        scalar => Serde(scalar).into(),
    }
}
