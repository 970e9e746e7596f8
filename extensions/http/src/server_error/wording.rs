//! Most servers have no code for a long prompt, a stale signature or a bad tool, so this is where an
//! error's words are read. The lists cannot be complete: the host tests what they leave unexplained.

use serde_json::Value;
use turnhouse_sdk::protocol::extension::{Blame, ErrorKind};

use crate::{FittedTool, Toolset};

/// An overflow names one of these, and either its size or that there is too much of it.
const WHAT_OVERFLOWS: &[&str] = &["context", "prompt", "input", "token", "messages", "request"];
const TOO_MUCH: &[&str] = &["too long", "too large", "too many tokens", "reduce the length"];
#[rustfmt::skip]
const SIZES: &[&str] = &[
    "context length", "context_length", "context size", "context_size", "context window",
    "context limit", "model length", "prompt length", "input length", "sequence length",
    "token limit", "token count", "number of tokens", "input tokens exceed", "exceeds max length",
];
/// What else can be too long or too large.
const NOT_THE_PROMPT: &[&str] = &["tools", "tool_call", "image", "pdf", "file", "string too long"];
const STALE_THINKING: &[&str] = &[
    "`thinking` block",
    "`redacted_thinking` block",
    "invalid_encrypted_content",
    "could not be decrypted",
    "of type 'reasoning'",
    "required 'reasoning' item",
];
#[rustfmt::skip]
const REFUSED: &[&str] = &[
    "invalid_prompt", "policy_violation", "bio_policy", "cyber_policy", // OpenAI
    "content_filter", "content management policy",                      // Azure
    "was flagged",                                                      // OpenRouter
    "violates usage guidelines",                                        // xAI
    "content exists risk",                                              // DeepSeek
    "data_inspection_failed",                                           // Alibaba
    "content filtering policy",                                         // Anthropic
];
/// These may come as 429, but waiting a minute does not help. Gemini names the quota that ran out.
#[rustfmt::skip]
const QUOTA_SPENT: &[&str] = &[
    "insufficient_quota", "spend_limit", "spending limit", "usage_limit", "usage limit",
    "credit balance", "insufficient balance", "perday", "per day", "per-day", "limit: 0,",
];
/// Gemini's and xAI's, which come as 400.
const BAD_KEY: &[&str] =
    &["api_key_invalid", "api key not valid", "pass a valid api key", "incorrect api key"];
/// llama.cpp's and Ollama's, which come as 500 and will not pass.
const CANNOT_BE_SERVED: &[&str] = &[
    "input is not supported",
    "failed to load image",
    "image: unknown format",
    "--jinja",
    "schema conversion failed",
    "jinja exception",
    OUT_OF_MEMORY,
];
const OUT_OF_MEMORY: &str = "requires more system memory";
#[rustfmt::skip]
const UNSUPPORTED: &[&str] = &[
    "unsupported", "not support", "unknown", "unrecognized", "not permitted", "not allowed",
    "deprecated", "unavailable", "must be verified", "invalid schema",
];
#[rustfmt::skip]
const ABOUT_TOOLS: &[&str] = &[
    "tools", "tool choice", "tool use", "tool calling", "function", "schema", "grammar", "parser",
];
/// Those of a call in the history, and not of a tool's definition.
const ABOUT_CALLS: &[&str] = &["messages[", "messages.", "input[", "tool_use_id", "tool_call_id"];
#[rustfmt::skip]
const ABOUT_SETTINGS: &[&str] = &[
    "temperature", "effort", "max_tokens", "max_completion_tokens", "max_output_tokens",
    "support thinking", "model_not_found", "invalid model", OUT_OF_MEMORY,
];
/// What comes before the index of a tool. Gemini's is first, since it follows `tools[0]`.
const BEFORE_AN_INDEX: [&str; 4] = ["function_declarations[", "tools[", "tools.", "\"tools\","];

/// The whole of an error, as JSON in lower case.
#[derive(Debug)]
pub(super) struct Wording(String);

impl Wording {
    pub(super) fn of(error: &Value) -> Self {
        let mut error = error.clone();
        forget_quotes(&mut error);
        Self(error.to_string().to_lowercase())
    }

    pub(super) fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.0.contains(phrase))
    }

    pub(super) fn says_unsupported(&self) -> bool {
        self.says(UNSUPPORTED)
    }

    pub(super) fn kind(&self, status: Option<u16>) -> ErrorKind {
        match status {
            None | Some(400 | 403 | 422 | 451) if self.says(REFUSED) => ErrorKind::Refused,
            Some(401 | 403) => ErrorKind::Auth,
            // Some gateways pass this one on as 429.
            _ if self.says(STALE_THINKING) => ErrorKind::StaleThinking,
            // It has more tokens than are allowed in a minute, so only a shorter one can pass.
            Some(429) if self.says(&["request too large"]) => ErrorKind::ContextOverflow,
            Some(429) if self.says(QUOTA_SPENT) => ErrorKind::InvalidRequest,
            Some(429) => ErrorKind::RateLimited,
            Some(413) => ErrorKind::ContextOverflow,
            _ if self.is_overflow() => ErrorKind::ContextOverflow,
            Some(400) if self.says(BAD_KEY) => ErrorKind::Auth,
            // Groq refuses its own model's malformed call, and the next sample is usually sound.
            _ if self.says(&["tool_use_failed"]) => ErrorKind::Unavailable,
            None | Some(500) if self.says(CANNOT_BE_SERVED) => ErrorKind::InvalidRequest,
            Some(498 | 503 | 529) => ErrorKind::Overloaded,
            Some(501 | 505) => ErrorKind::InvalidRequest,
            Some(408 | 409 | 424 | 425 | 500..600) => ErrorKind::Unavailable,
            Some(300..500) => ErrorKind::InvalidRequest,
            _ if self.says(&["overloaded", "try again"]) => ErrorKind::Overloaded,
            _ => ErrorKind::Other,
        }
    }

    fn is_overflow(&self) -> bool {
        // Every error of OpenAI's kind has the word `request` in its type.
        let text = Self(self.0.replace("invalid_request", ""));
        let is_too_much = text.says(TOO_MUCH) && text.says(WHAT_OVERFLOWS);
        text.says(SIZES)
            || (is_too_much && !text.says(NOT_THE_PROMPT) && !text.says(ABOUT_SETTINGS))
    }

    /// For an invalid request.
    pub(super) fn blame(&self, status: Option<u16>, tools: &Toolset) -> Option<Blame> {
        let is_about_tools =
            !tools.tools().is_empty() && self.says(ABOUT_TOOLS) && !self.says(ABOUT_CALLS);
        // OpenRouter answers 404 if none of its providers takes tools or images.
        let is_about_content = matches!(status, None | Some(400 | 415 | 422 | 500))
            || (status == Some(404) && self.says(&["that support"]));
        if !is_about_content || self.says(QUOTA_SPENT) {
            Some(Blame::Settings)
        } else if is_about_tools && let Some(tool) = self.named_tool(tools.tools()) {
            Some(Blame::Tool(tool.real_name().to_owned()))
        } else if self.says(ABOUT_SETTINGS) {
            Some(Blame::Settings)
        } else {
            is_about_tools.then_some(Blame::Tools)
        }
    }

    fn named_tool<'a>(&self, tools: &'a [FittedTool]) -> Option<&'a FittedTool> {
        let at_index = |before: &str| {
            let (_, rest) = self.0.split_once(before)?;
            tools.get(rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok()?)
        };
        let is_named = |tool: &&FittedTool| {
            let name = tool.name.to_lowercase();
            let quoted = ["function '", "tool '", "function `", "tool `", "for tool ", "schema] "];
            quoted.iter().any(|before| {
                let start = format!("{before}{name}");
                self.0.split(&start).skip(1).any(|rest| rest.starts_with(['\'', '`', ',', ':']))
            })
        };
        tools.iter().find(is_named).or_else(|| BEFORE_AN_INDEX.into_iter().find_map(at_index))
    }

    pub(super) fn advice(&self) -> Option<&'static str> {
        let smaller = "set a smaller context_window under [models.\"ID\"] in config.toml";
        self.says(&[OUT_OF_MEMORY]).then_some(smaller)
    }
}

/// Some servers quote the request in an error, and its words must not pass for theirs.
fn forget_quotes(error: &mut Value) {
    match error {
        Value::Object(fields) => {
            fields.retain(|name, _| {
                !["input", "flagged_input", "failed_generation"].contains(&&**name)
            });
            fields.values_mut().for_each(forget_quotes);
        }
        Value::Array(items) => items.iter_mut().for_each(forget_quotes),
        _ => {}
    }
}
