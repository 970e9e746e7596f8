//! What the daemon and a script's process say to each other, as lines of JSON.

use std::{io, num::NonZeroUsize};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The hidden subcommand that must call `serve`.
pub const COMMAND: &str = "run-script";
/// A script holds back its further calls until one of these has ended.
pub(super) const MAX_CALLS_IN_FLIGHT: usize = 16;
pub(super) const MAX_LOG_BYTES: usize = 64 * 1024;

/// `[code]` in the config.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Limits")]
pub struct ScriptLimits {
    pub(super) memory_bytes: NonZeroUsize,
    /// The time that it may compute, as opposed to wait for tools.
    pub(super) busy_ms: u32,
}

impl Default for ScriptLimits {
    fn default() -> Self {
        Self { memory_bytes: const { NonZeroUsize::new(64 << 20).unwrap() }, busy_ms: 10_000 }
    }
}

impl ScriptLimits {
    /// The largest text that goes into a script or comes out of one.
    pub(crate) fn max_text_bytes(&self) -> usize {
        self.memory_bytes.get() / 8
    }
}

/// The daemon's first line.
#[derive(Serialize, Deserialize)]
pub(crate) struct Script {
    pub(crate) source: String,
    /// The names of those that it may call.
    pub(crate) tools: Vec<String>,
    pub(crate) limits: ScriptLimits,
}

/// Each of the daemon's later lines: the result of a call.
#[derive(Serialize, Deserialize)]
pub(super) struct Settled {
    pub(super) id: u32,
    pub(super) text: String,
    pub(super) is_error: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum FromScript {
    Call(ScriptCall),
    Log(String),
    End { text: String, is_error: bool },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ScriptCall {
    pub(super) id: u32,
    pub(crate) name: String,
    pub(crate) input: Map<String, Value>,
    pub(crate) timeout_ms: Option<u64>,
}

pub(super) fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
