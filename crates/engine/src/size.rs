//! How much of a model's context something takes, without that model's tokenizer.

use std::{
    io,
    iter::Sum,
    ops::{Add, Div, Sub},
};

use serde::Serialize;
use serde_json::Value;
use turnhouse_host::ShownTools;
use turnhouse_protocol::{BlockKind, Content, Message, extension::ProviderRequest};

/// Providers scale a large image down to about this.
const IMAGE_TOKENS: u64 = 1600;
/// The role markers around a message or a result.
const FRAME_TOKENS: u64 = 8;

/// An estimate in tokens, and the exact length as JSON. A request has to fit in both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Size {
    pub(crate) tokens: u64,
    pub(crate) bytes: u64,
}

impl Size {
    pub(crate) fn of(value: &(impl Serialize + ?Sized)) -> Self {
        let mut counter = Counter::default();
        let _ = serde_json::to_writer(&mut counter, value);
        Self { tokens: counter.twelfths.div_ceil(12), bytes: counter.bytes }
    }

    pub(crate) fn of_message(message: &Message) -> Self {
        Self { tokens: tokens(&message.content), bytes: json_bytes(message) as u64 }
    }

    pub(crate) fn of_content(content: &Content) -> Self {
        Self { tokens: tokens(content), bytes: json_bytes(content) as u64 }
    }

    pub(crate) fn fits(self, room: Self) -> bool {
        self.tokens <= room.tokens && self.bytes <= room.bytes
    }

    fn with(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self { tokens: combine(self.tokens, other.tokens), bytes: combine(self.bytes, other.bytes) }
    }
}

/// An estimate of a whole request, as the budgets reserve it and a count of tokens reports it.
pub(crate) fn input_tokens(request: &ProviderRequest, tools: &ShownTools) -> u64 {
    let history = request.messages.iter().map(|message| Size::of_message(message).tokens);
    let translated = Size::of(&(&request.system_prompt, tools)).tokens + history.sum::<u64>();
    // An original may have what its translation lacks.
    let original = request.original.iter().flat_map(|it| it.fields.values().chain(&it.history));
    translated.max(original.map(text_tokens).sum())
}

/// Leaves out base64 and ciphertext, which take far fewer tokens than their length would say.
fn text_tokens(value: &Value) -> u64 {
    let is_encoded = |text: &str| {
        text.len() > 1024
            && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"+/=-_:;,".contains(&it))
    };
    match value {
        Value::String(text) if !is_encoded(text) => Size::of(text).tokens,
        Value::Array(items) => items.iter().map(text_tokens).sum(),
        Value::Object(fields) => fields.values().map(text_tokens).sum(),
        _ => 0,
    }
}

/// How long the value is as JSON, without keeping that JSON.
pub fn json_bytes(value: &impl Serialize) -> usize {
    struct Length(usize);
    impl io::Write for Length {
        fn write(&mut self, json: &[u8]) -> io::Result<usize> {
            self.0 += json.len();
            Ok(json.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut length = Length(0);
    let _ = serde_json::to_writer(&mut length, value);
    length.0
}

fn tokens(content: &Content) -> u64 {
    let of_block = |kind: &BlockKind| match kind {
        BlockKind::Text { text, .. } => Size::of(text).tokens,
        BlockKind::ToolUse(call) => Size::of(call).tokens,
        BlockKind::ToolResult { content, .. } => tokens(content),
        BlockKind::Image { .. } => IMAGE_TOKENS,
        // A model that also sees the pages counts more, which the gauge then learns.
        BlockKind::Document(document) => Size::of(&document.text).tokens,
        BlockKind::Thinking { thinking, .. } => Size::of(thinking).tokens,
        _ => 0,
    };
    FRAME_TOKENS
        + match content {
            Content::Text(text) => Size::of(text).tokens,
            _ => content.blocks().iter().map(|block| of_block(&block.kind)).sum(),
        }
}

#[derive(Default)]
struct Counter {
    /// Twelfths of a token, so that the weights are whole numbers.
    twelfths: u64,
    bytes: u64,
}

impl io::Write for Counter {
    fn write(&mut self, json: &[u8]) -> io::Result<usize> {
        // Prose has about four bytes to a token, other scripts three, numbers and code two.
        let weight = |byte: &u8| match byte {
            b'a'..=b'z' | b'A'..=b'Z' | b' ' => 3,
            0x80.. => 4,
            _ => 6,
        };
        self.twelfths += json.iter().map(weight).sum::<u64>();
        self.bytes += json.len() as u64;
        Ok(json.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.with(other, u64::saturating_add)
    }
}

/// Stops at zero.
impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.with(other, u64::saturating_sub)
    }
}

impl Div<u64> for Size {
    type Output = Self;

    fn div(self, parts: u64) -> Self {
        Self { tokens: self.tokens / parts, bytes: self.bytes / parts }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Add::add)
    }
}
