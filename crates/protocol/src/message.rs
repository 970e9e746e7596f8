use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::is_false;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Message {
    pub role: Role,
    pub content: Content,
}

impl Message {
    pub fn new(role: Role, content: impl Into<Content>) -> Self {
        Self { role, content: content.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or an array of blocks")]
#[non_exhaustive]
pub enum Content {
    Text(String),
    Blocks(Vec<Block>),
}

impl Content {
    /// The blocks; none when the content is a plain string.
    pub fn blocks(&self) -> &[Block] {
        match self {
            Self::Text(_) => &[],
            Self::Blocks(blocks) => blocks,
        }
    }

    /// The string, or every text block joined as it was streamed.
    pub fn text(&self) -> String {
        self.text_joined("")
    }

    /// The string, or the text blocks with `separator` between them.
    pub fn text_joined(&self, separator: &str) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Blocks(blocks) => {
                blocks.iter().filter_map(Block::as_text).collect::<Vec<_>>().join(separator)
            }
        }
    }

    /// The content as blocks; a string is one text block.
    pub fn into_blocks(self) -> Vec<Block> {
        match self {
            Self::Text(text) => vec![Block::text(text)],
            Self::Blocks(blocks) => blocks,
        }
    }

    pub fn tool_uses(&self) -> impl Iterator<Item = &ToolUse> {
        self.blocks().iter().filter_map(|block| match &block.kind {
            BlockKind::ToolUse(call) => Some(call),
            _ => None,
        })
    }
}

impl Default for Content {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Content {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<Vec<Block>> for Content {
    fn from(blocks: Vec<Block>) -> Self {
        Self::Blocks(blocks)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Block {
    #[serde(flatten)]
    pub kind: BlockKind,
    /// Opaque to Turnhouse, which stores it and sends it back only to the provider that made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_data: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum BlockKind {
    #[non_exhaustive]
    Text {
        text: String,
    },
    #[non_exhaustive]
    Thinking {
        thinking: String,
        #[serde(default)]
        signature: String,
    },
    #[non_exhaustive]
    Image {
        source: ImageSource,
    },
    Document(Document),
    ToolUse(ToolUse),
    #[non_exhaustive]
    ToolResult {
        tool_use_id: String,
        content: Content,
        #[serde(default, skip_serializing_if = "is_false")]
        is_error: bool,
    },
    /// Any other object, passed through as it is.
    #[serde(untagged)]
    Other(Map<String, Value>),
}

/// A PDF. A model that takes none is sent its text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Document {
    /// Spelled as an image's is, with the media type `application/pdf`.
    pub source: ImageSource,
    /// The file's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// Turnhouse fills this in, unless it is given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Turnhouse fills this in with the text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pages: Option<u64>,
}

impl Document {
    pub const MEDIA_TYPE: &str = "application/pdf";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ToolUse {
    pub id: String,
    pub name: String,
    #[serde(default)]
    pub input: Map<String, Value>,
    /// Set by a provider that could not read the model's input. The call then gets an error
    /// result and does not run. It is not stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_fault: Option<InputFault>,
}

impl ToolUse {
    pub fn new(id: impl Into<String>, name: impl Into<String>, input: Map<String, Value>) -> Self {
        Self { id: id.into(), name: name.into(), input, input_fault: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum InputFault {
    /// The reply reached its token limit first.
    Cut,
    /// It is not a JSON object.
    #[serde(other)]
    Malformed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum ImageSource {
    #[non_exhaustive]
    Base64 { media_type: String, data: String },
}

impl ImageSource {
    pub fn media_type(&self) -> &str {
        let Self::Base64 { media_type, .. } = self;
        media_type
    }

    pub fn base64(&self) -> &str {
        let Self::Base64 { data, .. } = self;
        data
    }
}

impl Block {
    pub fn text(text: impl Into<String>) -> Self {
        BlockKind::Text { text: text.into() }.into()
    }

    pub fn thinking(thinking: impl Into<String>, signature: impl Into<String>) -> Self {
        BlockKind::Thinking { thinking: thinking.into(), signature: signature.into() }.into()
    }

    /// `data` is base64.
    pub fn image(media_type: impl Into<String>, data: impl Into<String>) -> Self {
        let source = ImageSource::Base64 { media_type: media_type.into(), data: data.into() };
        BlockKind::Image { source }.into()
    }

    /// `data` is base64.
    pub fn pdf(title: Option<String>, data: impl Into<String>) -> Self {
        let media_type = Document::MEDIA_TYPE.to_owned();
        let source = ImageSource::Base64 { media_type, data: data.into() };
        BlockKind::Document(Document { source, title, text: None, pages: None }).into()
    }

    pub fn tool_use(
        id: impl Into<String>,
        name: impl Into<String>,
        input: Map<String, Value>,
    ) -> Self {
        BlockKind::ToolUse(ToolUse::new(id, name, input)).into()
    }

    /// A call whose input could not be read.
    pub fn faulty_tool_use(
        id: impl Into<String>,
        name: impl Into<String>,
        fault: InputFault,
    ) -> Self {
        let (id, name) = (id.into(), name.into());
        BlockKind::ToolUse(ToolUse { id, name, input: Map::new(), input_fault: Some(fault) }).into()
    }

    pub fn tool_result(tool_use_id: impl Into<String>, content: Content, is_error: bool) -> Self {
        BlockKind::ToolResult { tool_use_id: tool_use_id.into(), content, is_error }.into()
    }

    pub fn as_text(&self) -> Option<&str> {
        match &self.kind {
            BlockKind::Text { text } => Some(text),
            _ => None,
        }
    }

    /// Whether this is text, an image or a PDF and nothing more: all that a prompt or a tool may give.
    pub fn is_plain(&self) -> bool {
        let is_input = match &self.kind {
            BlockKind::Text { .. } | BlockKind::Image { .. } => true,
            BlockKind::Document(document) => document.source.media_type() == Document::MEDIA_TYPE,
            _ => false,
        };
        is_input && self.provider_data.is_none()
    }
}

impl From<BlockKind> for Block {
    fn from(kind: BlockKind) -> Self {
        Self { kind, provider_data: None }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unknown_blocks_and_provider_data_survive_a_round_trip() {
        let wire = json!([
            {"type": "redacted_thinking", "data": "x", "provider_data": [1]},
            {"type": "tool_use", "id": "a", "name": "read", "input": {}, "provider_data": {"k": 2}},
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}},
        ]);
        let content: Content = serde_json::from_value(wire.clone()).unwrap();
        assert_eq!(content.tool_uses().count(), 1);
        assert_eq!(serde_json::to_value(&content).unwrap(), wire);
    }
}
