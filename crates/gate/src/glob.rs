use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatchPattern;

/// A name in which `*` stands for any text.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Glob(WildMatchPattern<'*', '\0'>);

impl Glob {
    pub fn matches(&self, name: &str) -> bool {
        self.0.matches(name)
    }

    /// Whether it matches any name that starts with `prefix`.
    pub(crate) fn reaches_into(&self, prefix: &str) -> bool {
        let pattern = self.to_string();
        match pattern.split_once('*') {
            Some((head, _)) => head.starts_with(prefix) || prefix.starts_with(head),
            None => pattern.starts_with(prefix),
        }
    }

    /// Fails if it could match no `plugin:provider:model`, and so would hold for nothing.
    pub fn of_models(self) -> Result<Self, NoModelPattern> {
        let pattern = self.to_string();
        let is_possible = pattern.starts_with('*')
            || pattern.matches(':').count() + usize::from(pattern.contains('*')) >= 2;
        if is_possible && pattern.trim() == pattern { Ok(self) } else { Err(NoModelPattern) }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "a model is written as PLUGIN:PROVIDER:MODEL, with * for any text, such as \"openai:lab:*\""
)]
pub struct NoModelPattern;

impl From<String> for Glob {
    fn from(pattern: String) -> Self {
        Self(WildMatchPattern::new(&pattern))
    }
}

impl From<Glob> for String {
    fn from(glob: Glob) -> Self {
        glob.to_string()
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
