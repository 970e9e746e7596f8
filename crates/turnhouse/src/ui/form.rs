//! A tool's own question for the user, asked one field at a time.

use console::Style;
use serde_json::{Map, Value};
use turnhouse_client::display::{plain_value, reveal};
use turnhouse_engine::schema;
use turnhouse_protocol::{
    api::{ApprovalAnswer, Decision},
    extension::AskUser,
};

use super::{question::Said, terminal};

/// It begins with whether to answer at all, so that a no costs one key.
pub(super) struct Form {
    /// Those that are left, the next one last.
    fields: Vec<Field>,
    /// None until the user has agreed to answer.
    content: Option<Map<String, Value>>,
}

struct Field {
    name: String,
    schema: Value,
    is_required: bool,
}

impl Form {
    /// Prints the question, and says whose it is: it is not Turnhouse that asks.
    pub(super) fn show(tool: &str, AskUser { message, schema, url, .. }: &AskUser) -> Self {
        terminal::styled_note(
            &format!("{} asks:", terminal::one_line(tool, 80)),
            Style::new().bold(),
        );
        for line in terminal::without_repeats(reveal(message).lines().map(str::to_owned)) {
            terminal::note(format!("  | {line}"));
        }
        url.iter().for_each(|url| terminal::note(terminal::field("its page", &reveal(url))));
        let schema = Value::from(schema.clone().unwrap_or_default());
        let is_required = |name: &str| {
            schema["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name))
        };
        let field = |(name, it): (&String, &Value)| Field {
            name: name.clone(),
            schema: it.clone(),
            is_required: is_required(name),
        };
        Self {
            fields: schema["properties"]
                .as_object()
                .into_iter()
                .flatten()
                .rev()
                .map(field)
                .collect(),
            content: None,
        }
    }

    pub(super) fn prompt(&self) -> String {
        match (&self.content, self.fields.last()) {
            (Some(_), Some(field)) => field.prompt(),
            (None, Some(_)) => "Answer it? [y]es, [N]o: ".into(),
            (_, None) => "Accept? [y]es, [N]o: ".into(),
        }
    }

    /// Takes one line. Gives the answer once that is whole.
    pub(super) fn take(&mut self, approval_id: &str, line: &str) -> Option<ApprovalAnswer> {
        match (&mut self.content, self.fields.last()) {
            (None, _) if Said::of(line) == Said::Yes => self.content = Some(Map::new()),
            (None, _) if Said::of(line) == Said::Unclear => return None,
            (None, _) => return Some(ApprovalAnswer::new(approval_id, Decision::Deny)),
            (Some(content), Some(field)) => match field.read(line.trim()) {
                Some(value) => {
                    content.extend(value.map(|value| (field.name.clone(), value)));
                    self.fields.pop();
                }
                None => {
                    terminal::note("That does not fit. Try again, or press Esc to stop the turn.")
                }
            },
            (Some(_), None) => {}
        }
        let mut answer = ApprovalAnswer::new(approval_id, Decision::Allow);
        answer.content = self.content.clone();
        self.fields.is_empty().then_some(answer)
    }
}

impl Field {
    fn prompt(&self) -> String {
        let Self { name, schema, is_required } = self;
        let choices = Vec::from_iter(self.choices().iter().map(|it| plain_value(it)));
        let hints = [
            schema["description"].as_str().map(str::to_owned),
            (!choices.is_empty()).then(|| choices.join(" | ")),
            match schema["type"].as_str() {
                Some("boolean") => Some("y or n".into()),
                Some("array") => Some("several, with commas".into()),
                Some("integer" | "number") => Some("a number".into()),
                _ => schema["format"].as_str().map(str::to_owned),
            },
            schema
                .get("default")
                .map(|it| format!("by default {}", plain_value(it)))
                .or((!is_required).then(|| "optional".into())),
        ];
        let hints = Vec::from_iter(hints.into_iter().flatten()).join("; ");
        let title = schema["title"].as_str().unwrap_or(name);
        terminal::one_line(
            &reveal(&if hints.is_empty() {
                title.to_owned()
            } else {
                format!("{title} ({hints})")
            }),
            400,
        ) + ": "
    }

    fn choices(&self) -> Vec<&Value> {
        let schema = self.schema.get("items").unwrap_or(&self.schema);
        let listed =
            ["enum", "oneOf", "anyOf"].iter().filter_map(|key| schema[key].as_array()).flatten();
        listed.filter_map(|it| if it.is_object() { it.get("const") } else { Some(it) }).collect()
    }

    /// None if it does not fit. The inner one is None for an optional field that is left empty.
    fn read(&self, line: &str) -> Option<Option<Value>> {
        if line.is_empty() {
            let default = self.schema.get("default").filter(|it| !it.is_null()).cloned();
            return (default.is_some() || !self.is_required).then_some(default);
        }
        let as_text = Value::from(line);
        let candidates = match (self.schema["type"].as_str(), Said::of(line)) {
            (Some("boolean"), Said::Yes) => vec![true.into()],
            (Some("boolean"), Said::No) => vec![false.into()],
            (Some("array"), _) => vec![line.split(',').map(str::trim).collect()],
            _ => [as_text].into_iter().chain(serde_json::from_str(line)).collect(),
        };
        let validator = self.schema.as_object().and_then(|it| schema::compile(it).ok());
        candidates
            .into_iter()
            .find(|value| validator.as_ref().is_none_or(|it| it.is_valid(value)))
            .map(Some)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_line_is_read_as_its_fields_type() {
        let rows = [
            (json!({"type": "string"}), "12", Some(json!("12"))),
            (json!({"type": "integer", "maximum": 20}), "12", Some(json!(12))),
            (json!({"type": "integer", "maximum": 10}), "12", None),
            (json!({"type": "boolean"}), "Yes", Some(json!(true))),
            (json!({"type": "string", "enum": ["a"]}), "b", None),
            (
                json!({"type": "array", "items": {"enum": ["a", "b"]}}),
                "a, b",
                Some(json!(["a", "b"])),
            ),
            (json!({"type": "string", "default": "x"}), "", Some(json!("x"))),
            (json!({"type": "string"}), "", None),
        ];
        for (schema, line, expected) in rows {
            assert_eq!(
                Field { name: "f".into(), schema, is_required: true }.read(line).flatten(),
                expected,
                "{line}"
            );
        }
    }
}
