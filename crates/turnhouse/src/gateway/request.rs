//! From a Chat Completions request to `model.stream`. Fields that are not here are ignored.

use serde::Deserialize;
use serde_json::{Map, Value};
use turnhouse_protocol::{
    Block, Content, Message, ModelId, Role, Sampling, api::ModelStream, extension::ToolSpec,
};

use super::Refusal;

#[derive(Deserialize)]
pub(super) struct Chat {
    pub(super) model: String,
    messages: Vec<Said>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    tools: Option<Vec<Tool>>,
    tool_choice: Option<Value>,
    response_format: Option<Format>,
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
enum Said {
    #[serde(alias = "developer")]
    System {
        content: Parts,
    },
    User {
        content: Parts,
    },
    Assistant {
        content: Option<Parts>,
        tool_calls: Option<Vec<Call>>,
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
struct Call {
    id: String,
    function: Arguments,
}

#[derive(Deserialize)]
struct Arguments {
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
enum Format {
    Text,
    JsonObject,
    JsonSchema { json_schema: Schema },
}

#[derive(Deserialize)]
struct Schema {
    schema: Map<String, Value>,
}

impl Chat {
    pub(super) fn parse(body: &[u8]) -> Result<Self, Refusal> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(body)).map_err(
            |error| {
                let param = error.path().iter().next().map(|_| error.path().to_string());
                Refusal::Invalid { param, why: error.into_inner().to_string() }
            },
        )
    }

    pub(super) fn is_streamed(&self) -> bool {
        self.stream == Some(true)
    }

    pub(super) fn wants_usage(&self) -> bool {
        self.stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true))
    }

    pub(super) fn translate(self) -> Result<ModelStream, Refusal> {
        self.refuse_what_would_change_the_reply()?;
        let model: ModelId = self.model.parse().map_err(|_| Refusal::NoModel)?;
        let (mut system, messages) = conversation(self.messages)?;
        let mut asked = ModelStream::new(model, messages);
        asked.tools = self.tools.into_iter().flatten().map(Tool::spec).collect();
        system.extend(choose(self.tool_choice.unwrap_or_default(), &mut asked.tools)?);
        match self.response_format {
            Some(Format::JsonSchema { json_schema }) => {
                asked.output_schema = Some(json_schema.schema)
            }
            Some(Format::JsonObject) => {
                system.push("Reply with one JSON object and nothing else.".into())
            }
            Some(Format::Text) | None => {}
        }
        asked.system = (!system.is_empty()).then(|| system.join("\n\n"));
        let sampling = asked.sampling.insert(Sampling::default());
        sampling.temperature = self.temperature;
        sampling.max_tokens = self.max_completion_tokens.or(self.max_tokens);
        asked.effort = self.reasoning_effort;
        Ok(asked)
    }

    fn refuse_what_would_change_the_reply(&self) -> Result<(), Refusal> {
        let asked = [
            ("n", self.n.is_some_and(|choices| choices != 1)),
            (
                "stop",
                self.stop
                    .as_ref()
                    .is_some_and(|stop| stop.as_array().is_none_or(|all| !all.is_empty())),
            ),
            ("logprobs", self.logprobs == Some(true)),
            ("functions", self.functions.is_some()),
        ];
        match asked.into_iter().find(|(_, is_asked)| *is_asked) {
            Some((param, _)) => {
                Err(Refusal::invalid(param, "the gateway does not support it; leave it out"))
            }
            None => Ok(()),
        }
    }
}

/// The system prompts, and the other messages with a round's results in one.
fn conversation(said: Vec<Said>) -> Result<(Vec<String>, Vec<Message>), Refusal> {
    let (mut system, mut messages) = (Vec::new(), Vec::<Message>::new());
    let mut follows_a_result = false;
    for said in said {
        let is_result = matches!(said, Said::Tool { .. });
        let mut message = match said {
            Said::System { content } => {
                system.push(content.translate()?.text_joined("\n"));
                continue;
            }
            Said::User { content } => Message::new(Role::User, content.translate()?),
            Said::Tool { tool_call_id, content } => Message::new(
                Role::User,
                vec![Block::tool_result(tool_call_id, content.translate()?, false)],
            ),
            Said::Assistant { content, tool_calls } => {
                let mut blocks =
                    content.map(Parts::translate).transpose()?.unwrap_or_default().into_blocks();
                blocks.retain(|block| block.as_text() != Some(""));
                blocks.extend(tool_calls.into_iter().flatten().map(Call::block));
                Message::new(Role::Assistant, blocks)
            }
        };
        if let Some(results) = messages.pop_if(|_| is_result && follows_a_result) {
            message.content =
                [results.content.into_blocks(), message.content.into_blocks()].concat().into();
        }
        messages.push(message);
        follows_a_result = is_result;
    }
    Ok((system, messages))
}

/// Narrows the tools, and gives what the model is to be told. No provider is made to call one.
fn choose(choice: Value, tools: &mut Vec<ToolSpec>) -> Result<Option<String>, Refusal> {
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
        return Err(Refusal::invalid("tool_choice", "it names no function that is in `tools`"));
    }
    Ok(Some("You must answer by calling a tool.".into()))
}

impl Parts {
    fn translate(self) -> Result<Content, Refusal> {
        let block = |part| match part {
            Part::Text { text } => Ok(Block::text(text)),
            Part::ImageUrl { image_url: Image { url } } => {
                let inline = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
                let remote = || {
                    Refusal::invalid(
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

impl Call {
    /// Arguments that were cut off must not fail every later request.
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
