//! `[aliases]`: other names for models.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use turnhouse_protocol::{InvalidModelId, ModelId};
use wildmatch::WildMatchPattern;

/// A name may have `*` for any text.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Aliases(BTreeMap<Name, Target>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct Name(String);

#[derive(Clone, Deserialize)]
#[serde(try_from = "Value")]
struct Target(ModelId);

impl Aliases {
    /// The model that `id` names. An alias's own entry comes first, and then the longest pattern
    /// that it matches.
    pub fn model(&self, id: &ModelId) -> Result<ModelId, InvalidModelId> {
        let Some(wanted) = id.alias() else { return Ok(id.clone()) };
        let matching = self
            .iter()
            .filter(|(name, _)| WildMatchPattern::<'*', '\0'>::new(name).matches(wanted));
        match matching.max_by_key(|(name, _)| (*name == wanted, name.len())) {
            Some((_, model)) => Ok(model.clone()),
            None => wanted.parse(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &ModelId)> {
        self.0.iter().map(|(Name(name), Target(model))| (name.as_str(), model))
    }
}

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let is_alias = ModelId::or_alias(&name).is_ok_and(|id| id.alias().is_some());
        let why = "an alias is one word with at most one colon, so that it is no model's own id";
        is_alias.then_some(Self(name)).ok_or(why)
    }
}

impl TryFrom<Value> for Target {
    type Error = &'static str;

    fn try_from(id: Value) -> Result<Self, Self::Error> {
        let why = "an alias stands for a whole plugin:provider:model; a name with a dot in it needs \
                   quotes, as in \"gpt-5.2\" = \"openai:lab:big\"";
        id.as_str().and_then(|id| id.parse().ok()).map(Self).ok_or(why)
    }
}
