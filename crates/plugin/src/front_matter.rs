//! Markdown that begins with YAML between two lines of `---`.

use std::fmt::Display;

use serde_json::{Map, Value};

const FENCE: &str = "---";
/// People write prose after these, with colons, brackets and further lines that YAML does not allow.
const PROSE_KEYS: [&str; 2] = ["description", "argument-hint"];
/// What a line of such prose may begin with, in an example of a dialogue.
const SPEAKERS: [&str; 2] = ["user", "assistant"];

pub struct Document {
    /// None if it has no front matter.
    pub fields: Option<Map<String, Value>>,
    pub body: String,
}

/// What is wrong in a file's text, and where.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Mistake {
    pub line: usize,
    pub message: String,
}

impl Mistake {
    pub fn new(line: usize, message: impl Display) -> Self {
        Self { line, message: message.to_string() }
    }
}

impl Document {
    pub fn parse(source: &str) -> Result<Self, Mistake> {
        let lines = Vec::from_iter(source.split(['\n', '\r']));
        let is_fence = |at: &usize| lines[*at].trim() == FENCE;
        let Some(first) = lines.iter().position(|line| !line.trim().is_empty()).filter(is_fence)
        else {
            return Ok(Self { fields: None, body: lines.join("\n").trim().to_owned() });
        };
        let unclosed = || Mistake::new(first + 1, "the front matter needs a closing ---");
        let last = (first + 1..lines.len()).find(is_fence).ok_or_else(unclosed)?;
        let yaml = &lines[first + 1..last];
        let fields = parse_yaml(&yaml.join("\n")).or_else(|_| parse_yaml(&with_prose_quoted(yaml)));
        let fields = fields.map_err(|it| Mistake::new(first + 1 + it.line, it.message))?;
        Ok(Self { fields: Some(fields), body: lines[last + 1..].join("\n").trim().to_owned() })
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.fields.as_ref()?.get(key)
    }

    /// None if it is missing or blank.
    pub fn text(&self, key: &str) -> Option<String> {
        let text = match self.get(key)? {
            Value::Null => return None,
            Value::String(text) => text.trim().to_owned(),
            other => other.to_string(),
        };
        (!text.is_empty()).then_some(text)
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        self.text(key)?.parse().ok()
    }
}

/// The number of the first line that sets `key`, in YAML or as TOML would.
pub fn line_of(source: &str, key: &str) -> Option<usize> {
    let is_set = |line: &str| {
        line.strip_prefix(key).is_some_and(|rest| rest.trim_start().starts_with([':', '=']))
    };
    source.split(['\n', '\r']).position(is_set).map(|at| at + 1)
}

fn parse_yaml(yaml: &str) -> Result<Map<String, Value>, Mistake> {
    let parsed = serde_saphyr::from_str::<Option<_>>(yaml).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line() as usize);
        let message = error.without_snippet().to_string();
        Mistake::new(line, message.split(" at line ").next().unwrap_or_default())
    });
    Ok(parsed?.unwrap_or_default())
}

/// Makes each piece of prose one quoted line. Blank lines take the place of the rest, so no line moves.
fn with_prose_quoted(lines: &[&str]) -> String {
    let entries = lines.chunk_by(|_, next| key_of(next).is_none()).map(|entry| {
        let whole = entry.join("\n");
        match whole.split_once(':') {
            Some((key, prose))
                if PROSE_KEYS.contains(&key)
                    && parse_yaml(&whole).map_or(true, |it| it.len() > 1) =>
            {
                format!("{key}: {}{}", Value::from(prose.trim()), "\n".repeat(entry.len() - 1))
            }
            _ => whole,
        }
    });
    Vec::from_iter(entries).join("\n")
}

fn key_of(line: &str) -> Option<&str> {
    let (key, _) = line.split_once([':', '='])?;
    let key = key.trim_end();
    let is_key = key.starts_with(|c: char| c.is_ascii_lowercase())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        && !SPEAKERS.contains(&key);
    (is_key || key.eq_ignore_ascii_case("tools")).then_some(key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prose_that_is_not_yaml_is_kept_and_takes_no_other_key_with_it() {
        for prose in [
            "Tastes code. Example: after a commit",
            "Use it.\n\n<example>\nContext: a commit\nuser: \"go\"\nassistant: yes: now\n</example>",
            "[file] [line]",
            "\"Half quoted\" and more",
        ] {
            let source = format!("---\ndescription: {prose}\ntools: [read]\n---\nBody\n");
            let document = Document::parse(&source).unwrap();
            assert_eq!(document.text("description").unwrap(), prose);
            assert_eq!(document.get("tools").unwrap()[0], "read");
            assert_eq!(document.body, "Body");
        }
    }

    #[test]
    fn another_mistake_is_given_with_its_own_line() {
        let source = "\n---\ndescription: a: b\nmore\nmodel: a: b\n---\n";
        assert_eq!(Document::parse(source).err().unwrap().line, 5);
    }
}
