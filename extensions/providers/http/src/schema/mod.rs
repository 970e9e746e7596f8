//! JSON Schemas, as servers take them. One that a server cannot read fails the whole request, so a
//! rule that any might refuse moves to a description. The host validates against the originals.

mod fit;
mod root;
mod strict;
#[cfg(test)]
mod tests;

use serde_json::{Map, Value};

use self::fit::Fitter;
pub use self::strict::is_enforceable;
use crate::names;

/// How much of JSON Schema a server reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Standard,
    /// No references, few keywords, and identifiers as properties' names.
    Gemini,
    /// No references, and only what describes a value's shape. It drops the rest in silence.
    Ollama,
}

/// Also gives the real and the sent name of each property that had to be renamed.
pub(crate) fn for_tool(
    original: &Map<String, Value>,
    style: Style,
) -> (Value, Vec<(String, String)>) {
    let name = if style == Style::Gemini { names::identifier } else { names::property };
    Fitter::run(original, style, name)
}

/// None unless the reply is to be an object, which is all that servers can be asked for.
pub fn for_reply(original: &Map<String, Value>) -> Option<Value> {
    original.get("type").filter(|kind| *kind == "object")?;
    Some(Fitter::run(original, Style::Standard, str::to_owned).0)
}
