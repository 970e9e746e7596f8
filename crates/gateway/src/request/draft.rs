//! A request in Turnhouse's own terms, while an API is reading it.

use serde_json::{Map, Value, json};
use turnhouse_protocol::{
    Block, BlockKind, Content, Controls, Document, Message, ResponseFormat, Role, Sampling,
    ToolChoice, ToolUse, extension::ToolSpec,
};

use super::Object;
use crate::error::ApiError;

pub(super) const BETWEEN_SYSTEM_PARTS: &str = "\n\n";

/// It also reads the parts that the APIs spell alike.
#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) system: Vec<String>,
    pub(crate) messages: Vec<Message>,
    pub(crate) tools: Vec<ToolSpec>,
    pub(crate) sampling: Sampling,
    pub(crate) effort: Option<String>,
    pub(crate) output_schema: Option<Map<String, Value>>,
    pub(crate) controls: Controls,
    /// A system message came after other messages, and has been moved to the top.
    pub(crate) is_reordered: bool,
}

impl Draft {
    /// Adds to the last message if that is of the same reply, or of the same round's results.
    /// OpenAI's APIs send each of those as an item of its own.
    pub(crate) fn add(&mut self, role: Role, content: impl Into<Content>) {
        let content = content.into();
        let is_result = |block: &Block| matches!(block.kind, BlockKind::ToolResult { .. });
        let are_results = |content: &Content| content.blocks().last().is_some_and(is_result);
        match self.messages.last_mut() {
            Some(last)
                if last.role == role
                    && (role == Role::Assistant
                        || are_results(&last.content) && are_results(&content)) =>
            {
                let mut blocks = std::mem::take(&mut last.content).into_blocks();
                blocks.extend(content.into_blocks());
                last.content = blocks.into();
            }
            _ => self.messages.push(Message::new(role, content)),
        }
    }

    pub(crate) fn add_system(&mut self, content: &Content) {
        self.is_reordered |= !self.messages.is_empty();
        let mut end: usize =
            self.system.iter().map(|part| part.len() + BETWEEN_SYSTEM_PARTS.len()).sum();
        for block in content.blocks() {
            end += block.as_text().map_or(0, str::len);
            if let Some(data) = &block.provider_data {
                let marks = self.controls.cache_control.get_or_insert_default();
                marks.system = data.get("cache_control").cloned();
                marks.system_bytes = Some(end);
            }
            end += "\n".len();
        }
        self.system.push(content.text_joined("\n"));
    }

    /// `schema` is the name of the field that has the tool's schema.
    pub(crate) fn add_function(
        &mut self,
        name: String,
        function: &Object<'_>,
        schema: &'static str,
    ) -> Result<(), ApiError> {
        if function.get("strict")? == Some(true) {
            self.controls.strict.push(name.clone());
        }
        let description: Option<&str> = function.get("description")?;
        let schema = function.get::<Map<_, _>>(schema)?;
        self.tools.push(ToolSpec::new(name, description.unwrap_or_default(), json!(schema)));
        self.read_tool_mark(function)
    }

    pub(crate) fn read_tool_mark(&mut self, tool: &Object<'_>) -> Result<(), ApiError> {
        if let Some(mark) = tool.get("cache_control")? {
            self.controls.cache_control.get_or_insert_default().tools = Some(mark);
        }
        Ok(())
    }

    /// The block, with the cache mark of the part that it was read from.
    pub(crate) fn marked(
        &mut self,
        mut block: Block,
        part: &Object<'_>,
    ) -> Result<Block, ApiError> {
        if let Some(mark) = part.get::<Value>("cache_control")? {
            self.controls.cache_control.get_or_insert_default();
            block.provider_data = Some(json!({"cache_control": mark}));
        }
        Ok(block)
    }

    /// Call it once the tools have been read.
    pub(crate) fn choose_tool(&mut self, choice: ToolChoice, body: &Object<'_>) {
        let is_possible = match &choice {
            ToolChoice::Tool(name) => self.tools.iter().any(|tool| tool.name == *name),
            ToolChoice::None if self.tools.is_empty() => return,
            _ => !self.tools.is_empty(),
        };
        if is_possible {
            self.controls.tool_choice = Some(choice);
        } else {
            body.untranslatable(Some("tool_choice"), "it names no function that is in `tools`");
        }
    }

    /// Reads what both of OpenAI's APIs have. `named` reads a `tool_choice` that is an object.
    pub(crate) fn read_openai_controls(
        &mut self,
        body: &Object<'_>,
        named: impl FnOnce(&Object<'_>) -> Result<Option<String>, ApiError>,
    ) -> Result<(), ApiError> {
        self.sampling.temperature = body.get("temperature")?;
        self.controls.top_p = body.get("top_p")?;
        self.controls.prompt_cache_key = body.get("prompt_cache_key")?;
        // Calls are parallel unless that is turned off.
        self.controls.parallel_tool_calls =
            body.get("parallel_tool_calls")?.filter(|is: &bool| !is && !self.tools.is_empty());
        body.skip_if("store", |store| *store == false);
        if !body.peek("tool_choice").is_some_and(Value::is_object) {
            match body.get("tool_choice")? {
                None | Some("auto") => {}
                Some("none") => self.choose_tool(ToolChoice::None, body),
                Some("required" | "any") => self.choose_tool(ToolChoice::Required, body),
                Some(_) => return Err(body.invalid("tool_choice", "it is auto, none or required")),
            }
        } else if let Some(name) = named(&body.require_object("tool_choice")?)? {
            self.choose_tool(ToolChoice::Tool(name), body);
        } else {
            body.only_for_its_own_api(&["tool_choice"]);
        }
        Ok(())
    }

    /// `within` is the field that has a schema's fields, where they are not the format's own.
    pub(crate) fn read_format(
        &mut self,
        format: &Object<'_>,
        within: Option<&'static str>,
    ) -> Result<(), ApiError> {
        let mut asked = ResponseFormat::default();
        match format.require("type")? {
            "text" => return Ok(()),
            "json_object" => {}
            "json_schema" => {
                let inner = within.map(|name| format.require_object(name)).transpose()?;
                let fields = inner.as_ref().unwrap_or(format);
                self.output_schema = Some(fields.require("schema")?);
                asked.name = fields.get("name")?;
                asked.strict = fields.get("strict")?.unwrap_or(false);
            }
            _ => format.untranslatable(None, "the format is text, json_object or json_schema"),
        }
        self.controls.response_format = Some(asked);
        Ok(())
    }
}

/// The image of a data URL.
pub(crate) fn image(url: Option<&str>, part: &Object<'_>) -> Option<Block> {
    let inline = url.and_then(base64_of);
    if inline.is_none() {
        part.untranslatable(None, "the gateway fetches no image; send it as base64 data");
    }
    inline.map(|(media_type, data)| Block::image(media_type, data))
}

/// The PDF of one of OpenAI's files. Its data is a data URL, or bare base64.
pub(crate) fn file(file: &Object<'_>) -> Result<Option<Block>, ApiError> {
    let name = file.get("filename")?;
    match file.get::<&str>("file_data")?.map(|data| base64_of(data).unwrap_or(("", data))) {
        Some(("" | Document::MEDIA_TYPE, data)) => return Ok(Some(Block::pdf(name, data))),
        Some(_) => file.untranslatable(None, "the only kind of file that this model takes is PDF"),
        None => file.untranslatable(None, "the gateway fetches no file; send it as `file_data`"),
    }
    Ok(None)
}

/// For a part of a message that is of a type with no translation.
pub(crate) fn unknown_part(part: &Object<'_>, kind: &str) -> Option<Block> {
    part.untranslatable(None, &format!("this model's provider takes no `{kind}`; leave it out"));
    None
}

/// Arguments that are not JSON become an empty object: a call that was cut off stays in the
/// client's history, and must not fail every later request.
pub(crate) fn tool_use(id: &str, name: &str, arguments: &str) -> Block {
    Block::tool_use(id, name, serde_json::from_str(arguments).unwrap_or_default())
}

/// The other way round. Malformed input stays malformed, so that the client does not run the call.
pub(crate) fn arguments(call: &ToolUse) -> String {
    if call.input_fault.is_some() { "{".into() } else { json!(call.input).to_string() }
}

fn base64_of(url: &str) -> Option<(&str, &str)> {
    url.strip_prefix("data:")?.split_once(";base64,")
}
