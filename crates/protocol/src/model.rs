use std::{fmt, ops::AddAssign, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const MAX_MODEL_ID_BYTES: usize = 512;

/// `plugin:provider:model`, split at the first two colons.
///
/// It may also be an alias from the daemon's config, which has no plugin and no provider. `parse`
/// takes only the full form, and [`or_alias`](Self::or_alias) either.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct ModelId {
    plugin: String,
    provider: String,
    model: String,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "a model id is plugin:provider:model, such as script:mock:default, or a name from \
     [aliases] in config.toml; `turnhouse models` lists them"
)]
#[non_exhaustive]
pub struct InvalidModelId;

impl ModelId {
    pub fn or_alias(name: &str) -> Result<Self, InvalidModelId> {
        let is_alias = name.len() <= MAX_MODEL_ID_BYTES
            && name.split(':').count() <= 2
            && !name.split(':').any(str::is_empty)
            && !name.contains(|it: char| it.is_control() || it.is_whitespace());
        if !is_alias {
            return name.parse();
        }
        Ok(Self { plugin: String::new(), provider: String::new(), model: name.to_owned() })
    }

    /// Its name, if it is an alias.
    pub fn alias(&self) -> Option<&str> {
        self.plugin.is_empty().then_some(&self.model)
    }

    pub fn plugin(&self) -> &str {
        &self.plugin
    }

    pub fn provider(&self) -> &str {
        &self.provider
    }

    pub fn model(&self) -> &str {
        &self.model
    }
}

impl FromStr for ModelId {
    type Err = InvalidModelId;

    fn from_str(id: &str) -> Result<Self, InvalidModelId> {
        if id.len() > MAX_MODEL_ID_BYTES || id.contains(char::is_control) {
            return Err(InvalidModelId);
        }
        let mut parts = id.splitn(3, ':').filter(|part| !part.is_empty()).map(str::to_owned);
        let mut part = || parts.next().ok_or(InvalidModelId);
        Ok(Self { plugin: part()?, provider: part()?, model: part()? })
    }
}

impl TryFrom<String> for ModelId {
    type Error = InvalidModelId;

    fn try_from(id: String) -> Result<Self, InvalidModelId> {
        Self::or_alias(&id)
    }
}

impl From<ModelId> for String {
    fn from(id: ModelId) -> Self {
        id.to_string()
    }
}

impl fmt::Display for ModelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.alias() {
            Some(name) => f.write_str(name),
            None => write!(f, "{}:{}:{}", self.plugin, self.provider, self.model),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Sampling {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u64>,
}

impl Sampling {
    /// These, with whatever `upper` sets in their place.
    #[doc(hidden)]
    pub fn overlay(self, upper: Self) -> Self {
        Self {
            temperature: upper.temperature.or(self.temperature),
            max_tokens: upper.max_tokens.or(self.max_tokens),
        }
    }
}

/// Token counts. `input_tokens` leaves out what was read from or written to a cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Value")]
#[schemars(!from, default)]
#[non_exhaustive]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_input_tokens: u64,
    pub cache_creation_input_tokens: u64,
}

impl Usage {
    /// The whole input, cached or not.
    pub fn all_input_tokens(&self) -> u64 {
        [self.cache_read_input_tokens, self.cache_creation_input_tokens]
            .into_iter()
            .fold(self.input_tokens, u64::saturating_add)
    }
}

// A sidecar's usage is free-form, and an odd count must not cost the user a whole reply.
impl From<Value> for Usage {
    fn from(usage: Value) -> Self {
        let count = |key| usage.get(key).and_then(Value::as_u64).unwrap_or(0);
        Self {
            input_tokens: count("input_tokens"),
            output_tokens: count("output_tokens"),
            cache_read_input_tokens: count("cache_read_input_tokens"),
            cache_creation_input_tokens: count("cache_creation_input_tokens"),
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        for (total, more) in [
            (&mut self.input_tokens, other.input_tokens),
            (&mut self.output_tokens, other.output_tokens),
            (&mut self.cache_read_input_tokens, other.cache_read_input_tokens),
            (&mut self.cache_creation_input_tokens, other.cache_creation_input_tokens),
        ] {
            *total = total.saturating_add(more);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_may_hold_colons_and_slashes() {
        let id: ModelId = "openai:ollama:meta/llama3:8b".parse().unwrap();
        assert_eq!(
            (id.plugin(), id.provider(), id.model()),
            ("openai", "ollama", "meta/llama3:8b")
        );
    }

    #[test]
    fn every_part_is_needed() {
        for id in ["", "a", "a:b", "a:b:", "a::c", ":b:c", "a::c:d", "a:b:c\n"] {
            assert!(id.parse::<ModelId>().is_err(), "{id:?}");
        }
    }
}
