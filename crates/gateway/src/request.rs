//! From a Chat Completions request to `model.stream`. Fields that are not here are ignored.

use serde::Deserialize;
use serde_json::{Map, Value};
use turnhouse_protocol::{
    Block, Content, Message, ModelId, Role, Sampling, api::ModelStream, extension::ToolSpec,
};

use crate::ApiError;

/// The body of `POST /v1/chat/completions`.
#[derive(Deserialize)]
pub(crate) struct ChatRequest {
    pub(crate) model: String,
    messages: Vec<ChatMessage>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    tools: Option<Vec<Tool>>,
    tool_choice: Option<Value>,
    response_format: Option<ResponseFormat>,
    temperature: Option<f64>,
    max_tokens: Option<u64>,
    max_completion_tokens: Option<u64>,
    reasoning_effort: Option<String>,
    n: Option<u64>,
    stop: Option<Value>,
    logprobs: Option<bool>,
    functions: Option<Value>,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum ChatMessage {
    #[serde(alias = "developer")]
    System {
        content: Parts,
    },
    User {
        content: Parts,
    },
    Assistant {
        content: Option<Parts>,
        tool_calls: Option<Vec<ToolCall>>,
    },
    Tool {
        tool_call_id: String,
        content: Parts,
    },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "content is a string, or a list of text and image_url parts")]
enum Parts {
    Text(String),
    List(Vec<Part>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part {
    Text { text: String },
    ImageUrl { image_url: Image },
}

#[derive(Deserialize)]
struct Image {
    url: String,
}

#[derive(Deserialize)]
struct ToolCall {
    id: String,
    function: FunctionCall,
}

#[derive(Deserialize)]
struct FunctionCall {
    name: String,
    arguments: String,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Tool {
    Function { function: Function },
}

#[derive(Deserialize)]
struct Function {
    name: String,
    description: Option<String>,
    parameters: Option<Value>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ResponseFormat {
    Text,
    JsonObject,
    JsonSchema { json_schema: Schema },
}

#[derive(Deserialize)]
struct Schema {
    schema: Map<String, Value>,
}

impl ChatRequest {
    pub(crate) fn parse(body: &[u8]) -> Result<Self, ApiError> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let mut json = serde_json::Deserializer::from_slice(body);
        serde_path_to_error::deserialize(&mut json).map_err(|error| {
            let is_at_root = error.path().iter().next().is_none();
            let param = (!is_at_root).then(|| error.path().to_string());
            ApiError::Invalid { param, why: error.into_inner().to_string() }
        })
    }

    pub(crate) fn is_streamed(&self) -> bool {
        self.stream == Some(true)
    }

    pub(crate) fn wants_usage(&self) -> bool {
        self.stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true))
    }

    pub(crate) fn translate(self) -> Result<ModelStream, ApiError> {
        self.reject_unsupported()?;
        let model: ModelId = self.model.parse().map_err(|_| ApiError::NoModel)?;
        let (mut system, messages) = conversation(self.messages)?;
        let mut call = ModelStream::new(model, messages);
        call.tools = self.tools.into_iter().flatten().map(Tool::spec).collect();
        system.extend(apply_tool_choice(self.tool_choice.unwrap_or_default(), &mut call.tools)?);
        match self.response_format {
            Some(ResponseFormat::JsonSchema { json_schema }) => {
                call.output_schema = Some(json_schema.schema)
            }
            Some(ResponseFormat::JsonObject) => {
                system.push("Reply with one JSON object and nothing else.".into())
            }
            Some(ResponseFormat::Text) | None => {}
        }
        call.system = (!system.is_empty()).then(|| system.join("\n\n"));
        let sampling = call.sampling.insert(Sampling::default());
        sampling.temperature = self.temperature;
        sampling.max_tokens = self.max_completion_tokens.or(self.max_tokens);
        call.effort = self.reasoning_effort;
        Ok(call)
    }

    /// Rejects the parameters that the gateway cannot honour, and whose silent loss would change
    /// the reply.
    fn reject_unsupported(&self) -> Result<(), ApiError> {
        let has_stop_sequences = match &self.stop {
            Some(Value::Array(sequences)) => !sequences.is_empty(),
            other => other.is_some(),
        };
        let unsupported = [
            ("n", self.n.is_some_and(|choices| choices != 1)),
            ("stop", has_stop_sequences),
            ("logprobs", self.logprobs == Some(true)),
            ("functions", self.functions.is_some()),
        ];
        for (param, is_set) in unsupported {
            if is_set {
                return Err(ApiError::invalid(
                    param,
                    "the gateway does not support it; leave it out",
                ));
            }
        }
        Ok(())
    }
}

/// Splits a chat into its system prompts and its other messages. OpenAI sends each tool result as
/// a message of its own; here a round's results become one message.
fn conversation(chat: Vec<ChatMessage>) -> Result<(Vec<String>, Vec<Message>), ApiError> {
    let mut system = Vec::new();
    let mut messages = Vec::<Message>::new();
    let mut follows_a_result = false;
    for entry in chat {
        let is_result = matches!(entry, ChatMessage::Tool { .. });
        let mut message = match entry {
            ChatMessage::System { content } => {
                system.push(content.translate()?.text_joined("\n"));
                continue;
            }
            ChatMessage::User { content } => Message::new(Role::User, content.translate()?),
            ChatMessage::Tool { tool_call_id, content } => Message::new(
                Role::User,
                vec![Block::tool_result(tool_call_id, content.translate()?, false)],
            ),
            ChatMessage::Assistant { content, tool_calls } => {
                let mut blocks =
                    content.map(Parts::translate).transpose()?.unwrap_or_default().into_blocks();
                blocks.retain(|block| block.as_text() != Some(""));
                blocks.extend(tool_calls.into_iter().flatten().map(ToolCall::block));
                Message::new(Role::Assistant, blocks)
            }
        };
        if is_result
            && follows_a_result
            && let Some(results) = messages.pop()
        {
            message.content =
                [results.content.into_blocks(), message.content.into_blocks()].concat().into();
        }
        messages.push(message);
        follows_a_result = is_result;
    }
    Ok((system, messages))
}

/// Narrows `tools` as `tool_choice` says. Providers cannot be forced to call a tool, so where one is
/// required this returns an instruction for the system prompt.
fn apply_tool_choice(choice: Value, tools: &mut Vec<ToolSpec>) -> Result<Option<String>, ApiError> {
    match (choice.as_str(), choice["function"]["name"].as_str()) {
        _ if choice.is_null() => return Ok(None),
        (Some("auto"), _) => return Ok(None),
        (Some("none"), _) => {
            tools.clear();
            return Ok(None);
        }
        (Some("required"), _) => {}
        (_, name) => tools.retain(|tool| Some(tool.name.as_str()) == name),
    }
    if tools.is_empty() {
        return Err(ApiError::invalid("tool_choice", "it names no function that is in `tools`"));
    }
    Ok(Some("You must answer by calling a tool.".into()))
}

impl Parts {
    fn translate(self) -> Result<Content, ApiError> {
        let block = |part| match part {
            Part::Text { text } => Ok(Block::text(text)),
            Part::ImageUrl { image_url: Image { url } } => {
                let inline = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
                let remote = || {
                    ApiError::invalid(
                        "messages",
                        "the gateway fetches no image; send it as a base64 data URL",
                    )
                };
                inline.map(|(media_type, data)| Block::image(media_type, data)).ok_or_else(remote)
            }
        };
        Ok(match self {
            Self::Text(text) => text.into(),
            Self::List(parts) => {
                parts.into_iter().map(block).collect::<Result<Vec<_>, _>>()?.into()
            }
        })
    }
}

impl ToolCall {
    /// Arguments that are not JSON become an empty object: a call that was cut off stays in the
    /// client's history, and must not fail every later request.
    fn block(Self { id, function }: Self) -> Block {
        Block::tool_use(
            id,
            function.name,
            serde_json::from_str(&function.arguments).unwrap_or_default(),
        )
    }
}

impl Tool {
    fn spec(Self::Function { function }: Self) -> ToolSpec {
        let Function { name, description, parameters } = function;
        ToolSpec::new(name, description.unwrap_or_default(), parameters.unwrap_or_default())
    }
}
