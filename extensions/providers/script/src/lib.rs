//! `script:mock:default`, a provider that does what the prompt's first line says.
//! `docs/reference/providers.md` gives each verb's reply.

mod parse;

use std::{sync::Arc, time::Duration};

use turnhouse_sdk::{
    Error, Extension, Stream,
    protocol::{
        Block, BlockKind, Content, Message, Role, Usage,
        extension::{
            Capabilities, ErrorKind, Initialize, ModelSpec, ProviderRequest, ProviderSpec, Reply,
        },
    },
};

use crate::parse::Step;

/// How the host starts the message that asks again for structured output.
const CORRECTION: &str = "[The reply does not match the output schema";

/// The scripted provider. It has no state: the round that it is in follows from the request's
/// history.
pub struct Script;

impl Extension for Script {
    const MAX_CONCURRENCY: u32 = 4096;

    fn initialize(&self, _host: &Initialize) -> Result<Capabilities, Error> {
        let mut provider =
            ProviderSpec::new("mock", "Follows the script in the prompt's first line");
        provider.models.push(ModelSpec::new("default"));
        provider.dynamic_models = true;
        Ok(Capabilities::default().with_provider(provider))
    }

    async fn reply(&self, request: ProviderRequest, stream: Stream) -> Result<Reply, Error> {
        let conversation = Conversation::of(&request);
        let rounds = parse::script(conversation.script())
            .map_err(|error| Error::new(error).with_kind(ErrorKind::InvalidRequest))?;
        let steps =
            rounds.into_iter().nth(conversation.round()).unwrap_or_else(|| vec![Step::Results]);

        let mut text = String::new();
        let mut calls = Vec::new();
        for step in steps {
            let said = match step {
                Step::Say(said) => said,
                Step::Results => conversation.results(),
                Step::Tools => {
                    request.tools.iter().map(|tool| &*tool.name).collect::<Vec<_>>().join(",")
                }
                Step::Body => conversation.body().to_owned(),
                Step::Model => request.model.clone(),
                Step::Find(needle) => yes_or_no(conversation.has(&needle)),
                Step::Sys(needle) => {
                    yes_or_no(request.system_prompt.iter().any(|system| system.contains(&needle)))
                }
                Step::Fail(message) => return Err(Error::new(message)),
                Step::Tool { name, input } => {
                    let id = format!("call_{}_{}", request.messages.len(), calls.len() + 1);
                    calls.push(Block::tool_use(id, name, input));
                    continue;
                }
                Step::Sleep(milliseconds) => {
                    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
                    continue;
                }
                Step::Flood { count, bytes } => {
                    let delta = "x".repeat(bytes);
                    for _ in 0..count {
                        stream.text(&delta).await;
                        text += &delta;
                    }
                    continue;
                }
            };
            let delta = if text.is_empty() { said } else { format!("\n{said}") };
            stream.text(&delta).await;
            text += &delta;
        }
        Ok(reply(&request, text, calls))
    }
}

fn reply(request: &ProviderRequest, text: String, calls: Vec<Block>) -> Reply {
    let mut usage = Usage::default();
    usage.input_tokens = request.messages.len() as u64;
    usage.output_tokens = 1;
    let stop_reason = if calls.is_empty() { "end_turn" } else { "tool_use" };
    let text = (!text.is_empty()).then(|| Block::text(text));
    let mut reply = Reply::new(text.into_iter().chain(calls).collect());
    reply.stop_reason = Some(stop_reason.into());
    reply.usage = Some(usage);
    reply
}

fn yes_or_no(found: bool) -> String {
    if found { "yes" } else { "no" }.to_owned()
}

/// The conversation, split at the prompt of this turn.
struct Conversation<'a> {
    before: &'a [Arc<Message>],
    prompt: String,
    after: &'a [Arc<Message>],
}

impl<'a> Conversation<'a> {
    fn of(request: &'a ProviderRequest) -> Self {
        let messages = &request.messages;
        let is_prompt = |message: &Arc<Message>| {
            message.role == Role::User
                && results_in(message).next().is_none()
                && !message.content.text().starts_with(CORRECTION)
        };
        match messages.iter().rposition(is_prompt) {
            Some(at) => Self {
                before: &messages[..at],
                // Each block starts a line, so that what a hook adds is not taken for script.
                prompt: messages[at].content.text_joined("\n"),
                after: &messages[at + 1..],
            },
            None => Self { before: messages, prompt: String::new(), after: &[] },
        }
    }

    fn script(&self) -> &str {
        self.prompt.lines().next().unwrap_or("")
    }

    fn body(&self) -> &str {
        self.prompt.split_once('\n').map_or("", |(_, body)| body.trim_start_matches(['\r', '\n']))
    }

    fn round(&self) -> usize {
        self.after.iter().filter(|message| message.role == Role::Assistant).count()
    }

    fn results(&self) -> String {
        let last = self.after.last().into_iter().flat_map(|message| results_in(message));
        last.map(Content::text).collect::<Vec<_>>().join("\n")
    }

    /// Whether the text is anywhere in the conversation. The script itself does not count, or
    /// `find` would always find its own argument.
    fn has(&self, needle: &str) -> bool {
        let holds = |message: &Arc<Message>| {
            results_in(message)
                .chain([&message.content])
                .any(|content| content.text().contains(needle))
        };
        self.body().contains(needle) || self.before.iter().chain(self.after).any(holds)
    }
}

fn results_in(message: &Message) -> impl Iterator<Item = &Content> {
    message.content.blocks().iter().filter_map(|block| match &block.kind {
        BlockKind::ToolResult { content, .. } => Some(content),
        _ => None,
    })
}
