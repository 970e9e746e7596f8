//! A server's prompts, which the user sends as slash commands.

use rmcp::{Peer, RoleClient, model::GetPromptRequestParams};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use turnhouse_sdk::protocol::extension::PromptSpec;

use crate::{error::BridgeError, output::output};

#[derive(Deserialize)]
pub(crate) struct Prompt {
    name: String,
    description: Option<String>,
    #[serde(default)]
    arguments: Vec<Argument>,
}

#[derive(Deserialize)]
struct Argument {
    name: String,
    required: Option<bool>,
}

impl Prompt {
    pub(crate) async fn list(server: &Peer<RoleClient>) -> Vec<Self> {
        if server.peer_info().is_none_or(|info| info.capabilities.prompts.is_none()) {
            return Vec::new();
        }
        let listed = server
            .list_all_prompts()
            .await
            .inspect_err(|error| eprintln!("its prompts are left out: {error}"));
        listed.iter().flatten().flat_map(|prompt| Self::deserialize(json!(prompt))).collect()
    }

    pub(crate) fn spec(&self, prefix: &str) -> PromptSpec {
        let mut spec = PromptSpec::default();
        spec.name =
            format!("{prefix}{}", self.name).replace(|c: char| c.is_whitespace() || c == '/', "-");
        spec.description =
            format!("{} {}", self.usage(), self.description.as_deref().unwrap_or_default())
                .trim()
                .to_owned();
        spec
    }

    /// The text of all of its messages.
    pub(crate) async fn get(
        &self,
        server: &Peer<RoleClient>,
        typed: &str,
    ) -> Result<String, BridgeError> {
        let arguments = self.read(typed).ok_or_else(|| BridgeError::Arguments(self.usage()))?;
        let prompt = json!(
            server
                .get_prompt(GetPromptRequestParams::new(&self.name).with_arguments(arguments))
                .await?
        );
        let contents = prompt["messages"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|message| message["content"].clone());
        let blocks = output(json!({"content": Value::from_iter(contents)})).content.into_blocks();
        let texts = blocks
            .iter()
            .map(|block| block.as_text().unwrap_or("[an image or a PDF, which is left out]"));
        Ok(Vec::from_iter(texts).join("\n"))
    }

    fn usage(&self) -> String {
        let shown = |it: &Argument| {
            if it.required == Some(true) {
                it.name.to_uppercase()
            } else {
                format!("[{}]", it.name.to_uppercase())
            }
        };
        Vec::from_iter(self.arguments.iter().map(shown)).join(" ")
    }

    /// Arguments are given as `NAME=VALUE` or in order, and the last takes all the words that are left.
    fn read(&self, typed: &str) -> Option<Map<String, Value>> {
        let mut values = Map::new();
        let mut words = Vec::new();
        for word in shlex::split(typed)
            .unwrap_or_else(|| typed.split_whitespace().map(Into::into).collect())
        {
            match word
                .split_once('=')
                .filter(|(name, _)| self.arguments.iter().any(|it| it.name == *name))
            {
                Some((name, value)) => drop(values.insert(name.into(), value.into())),
                None => words.push(word),
            }
        }
        let open =
            Vec::from_iter(self.arguments.iter().filter(|it| !values.contains_key(&it.name)));
        if words.len() > open.len() {
            let rest = words.split_off(open.len().checked_sub(1)?);
            words.push(rest.join(" "));
        }
        values.extend(
            open.iter().zip(words).map(|(argument, word)| (argument.name.clone(), word.into())),
        );
        self.arguments
            .iter()
            .all(|it| it.required != Some(true) || values.contains_key(&it.name))
            .then_some(values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_go_by_name_or_in_order() {
        let arguments = json!([{"name": "city", "required": true}, {"name": "note"}]);
        let prompt = Prompt::deserialize(json!({"name": "p", "arguments": arguments})).unwrap();
        let read = |typed| prompt.read(typed).map(Value::from);
        assert_eq!(
            read("'New York' be brief"),
            Some(json!({"city": "New York", "note": "be brief"}))
        );
        assert_eq!(read("note=a=b Oslo"), Some(json!({"city": "Oslo", "note": "a=b"})));
        assert_eq!(read("note=x"), None);
    }
}
