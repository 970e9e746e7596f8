//! A model's chat template, and what it can show.

use std::{collections::BTreeMap, sync::Arc};

use minijinja::{Environment, Value, context};
use serde_json::{Map, Value as Json, json};
use turnhouse_sdk::protocol::{
    Block, Content, Message, Role,
    extension::{ProviderRequest, ToolSpec},
};

use super::{
    Quote, ReplyReader,
    conversation::{self, Conversation},
    jinja,
};
use crate::{
    fault::Fault,
    folder::{CHAT_TEMPLATE, Folder, SPECIAL_TOKENS, TOKENIZER_CONFIG},
};

/// The names that Transformers gives to a model's templates.
const DEFAULT: &str = "default";
const TOOL_USE: &str = "tool_use";
const PROBE: &str = "turnhouse_probe";

pub(crate) struct Template {
    environment: Environment<'static>,
    /// The spellings of `bos_token`, `eos_token` and the like.
    tokens: BTreeMap<String, String>,
    takes_system: bool,
    takes_tools: bool,
}

impl Template {
    pub(crate) fn read(folder: &Folder) -> Result<Self, Fault> {
        let settings: Map<String, Json> = folder.required_json(TOKENIZER_CONFIG)?;
        let older: Map<String, Json> = folder.json(SPECIAL_TOKENS)?.unwrap_or_default();
        let tokens = (older.iter().chain(&settings))
            .filter(|(name, _)| name.ends_with("_token"))
            .filter_map(|(name, token)| {
                Some((name.clone(), token.as_str().or(token["content"].as_str())?.to_owned()))
            })
            .collect();

        let own_file = folder.text(CHAT_TEMPLATE)?.map(Json::String);
        let written = own_file.as_ref().or(settings.get("chat_template"));
        let mut environment = jinja::environment()?;
        for name in [DEFAULT, TOOL_USE] {
            let source = written.and_then(|written| source(written, name));
            let source = jinja::without_generation_tags(source.ok_or(Fault::NoTemplate)?);
            environment.add_template_owned(name, source)?;
        }
        let unknown = Self { environment, tokens, takes_system: false, takes_tools: false };
        Ok(Self {
            takes_system: unknown.shows_system(),
            takes_tools: unknown.shows_tools(),
            ..unknown
        })
    }

    pub(crate) fn takes_tools(&self) -> bool {
        self.takes_tools
    }

    pub(crate) fn eos_token(&self) -> Option<&str> {
        self.tokens.get("eos_token").map(String::as_str)
    }

    /// The prompt for the model's next reply. Tools that it cannot be offered are left out.
    pub(crate) fn render(&self, request: &ProviderRequest, quote: Quote) -> Result<String, Fault> {
        let conversation = || match Conversation::of(request) {
            whole if self.takes_system => whole,
            whole => whole.with_system_as_user(),
        };
        let tools = if self.takes_tools { &request.tools[..] } else { &[] };
        // A template with tools may still refuse a history, as Llama 3's does two calls at once.
        if self.takes_tools
            && let Ok(prompt) = self.fill(conversation(), tools, quote)
        {
            return Ok(prompt);
        }
        self.fill(conversation().with_tools_as_text(), tools, quote)
    }

    /// Only running a template tells: one may name a role and drop it, or raise an exception.
    fn shows_system(&self) -> bool {
        let mut request = greeting();
        request.system_prompt = Some(PROBE.to_owned());
        self.sample(&request).is_some_and(|prompt| prompt.contains(PROBE))
    }

    /// It must list tools, and write calls in a form that we can read, as its model then will.
    fn shows_tools(&self) -> bool {
        let properties = json!({"path": {"type": "string", "description": "A path"}});
        let schema = json!({"type": "object", "properties": properties, "required": ["path"]});
        let mut request = greeting();
        request.tools = vec![ToolSpec::new(PROBE, "Reads a file", schema)];
        let Some(asked) = self.sample(&request).filter(|prompt| prompt.contains(PROBE)) else {
            return false;
        };

        let input = Map::from_iter([("path".to_owned(), "notes.txt".into())]);
        let call = Block::tool_use("call_1", PROBE, input.clone());
        request.messages.push(Arc::new(Message::new(Role::Assistant, vec![call])));
        let answered = self.sample(&request).unwrap_or_default();
        let mut reader = ReplyReader::new(&request.tools);
        reader.push(answered.strip_prefix(&asked).unwrap_or(&answered));
        let (_, blocks) = reader.finish(false);
        Content::from(blocks).tool_uses().any(|read| read.name == PROBE && read.input == input)
    }

    fn sample(&self, request: &ProviderRequest) -> Option<String> {
        self.fill(Conversation::of(request), &request.tools, &str::to_owned).ok()
    }

    fn fill(
        &self,
        conversation: Conversation,
        tools: &[ToolSpec],
        quote: Quote,
    ) -> Result<String, Fault> {
        let (name, tools) = match tools {
            [] => (DEFAULT, Value::from(())),
            _ => (TOOL_USE, tools.iter().map(|tool| conversation::tool(tool, quote)).collect()),
        };
        let prompt = self.environment.get_template(name)?.render(context! {
            messages => conversation.into_messages(quote),
            tools,
            add_generation_prompt => true,
            ..Value::from_pairs(self.tokens.clone())
        })?;
        if prompt.is_empty() { Err(Fault::NoTemplate) } else { Ok(prompt) }
    }
}

fn greeting() -> ProviderRequest {
    let mut request = ProviderRequest::default();
    request.messages = vec![Arc::new(Message::new(Role::User, "Hello"))];
    request
}

/// `written` is one template for every use, or a list of named ones.
fn source<'a>(written: &'a Json, name: &str) -> Option<&'a str> {
    let named = |name| written.as_array()?.iter().find(|entry| entry["name"] == name);
    named(name).or(named(DEFAULT)).map_or(written, |entry| &entry["template"]).as_str()
}
