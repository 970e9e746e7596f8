//! Most servers have no code for a long prompt, a stale signature or a bad tool, so this is where an
//! error's words are read. The lists cannot be complete: the host tests what they leave unexplained.

use serde_json::Value;
use turnhouse_sdk::protocol::extension::{Blame, ErrorKind};

use crate::{FittedTool, Toolset};

/// These mean an overflow whatever the status. llama.cpp's can come as 500.
#[rustfmt::skip]
const OVERFLOW: &[&str] = &[
    "context length", "context_length", "context size", "context_size", "context window",
    "context limit", "maximum model length", "maximum prompt length", "prompt is too long",
    "prompt too long", "reduce the length of the messages", "exceeds the maximum number of tokens",
    "max_tokens must be at least 1, got -", // vLLM gives the room that the prompt has left
];
/// These do only in a rejection, and only if it is not about something else.
#[rustfmt::skip]
const LIKE_OVERFLOW: &[&str] = &[
    "prompt length", "input length", "sequence length", "token limit", "token count",
    "number of tokens", "too many tokens", "input tokens exceed", "exceeds max length",
    "input is too long", "input too long", "input is too large", "request too large",
    "request is too large", "conversation is too long", "messages too long",
];
const NOT_THE_PROMPT: &[&str] = &["tools", "image", "pdf", "output token", "completion token"];
const STALE_THINKING: &[&str] = &[
    "`thinking` block",
    "`redacted_thinking` block",
    "invalid_encrypted_content",
    "could not be decrypted",
    "of type 'reasoning'",
    "required 'reasoning' item",
    "items are not persisted",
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
    "credit balance", "insufficient balance", "perday", "per-day", "limit: 0,",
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
    "contains an invalid argument", // All that Gemini says of some schemas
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

    /// Gateways say in many ways that they have no such path.
    pub(super) fn says_no_such_path(&self, status: Option<u16>) -> bool {
        let no_path = [
            "operation is unsupported",
            "not implemented",
            "endpoint",
            "route",
            "unknown url",
            "unknown path",
        ];
        match status {
            Some(404) => !self.says(&["model"]) || self.says(&["/models"]),
            Some(300..400 | 403 | 405 | 501) => true,
            // One that reads every path as Chat Completions misses that API's `messages`.
            Some(400 | 422) if self.says(&["'messages'", "\"messages\"", "`messages`"]) => {
                self.says(&["required", "missing"])
            }
            None | Some(400 | 500) => self.says(&no_path),
            _ => false,
        }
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
            _ if self.is_overflow(status) => ErrorKind::ContextOverflow,
            Some(400) if self.says(BAD_KEY) => ErrorKind::Auth,
            // Groq and Ollama fail on the model's malformed call. The next is usually sound.
            _ if self.says(&["tool_use_failed", "error parsing tool call"]) => {
                ErrorKind::Unavailable
            }
            None | Some(500) if self.says(CANNOT_BE_SERVED) => ErrorKind::InvalidRequest,
            Some(498 | 503 | 529) => ErrorKind::Overloaded,
            Some(501 | 505) => ErrorKind::InvalidRequest,
            Some(408 | 409 | 424 | 425 | 500..600) => ErrorKind::Unavailable,
            Some(300..500) => ErrorKind::InvalidRequest,
            _ if self.says(&["overloaded", "try again"]) => ErrorKind::Overloaded,
            _ => ErrorKind::Other,
        }
    }

    /// A compaction is for good, so this errs toward no. The host tests what is left unexplained.
    fn is_overflow(&self, status: Option<u16>) -> bool {
        let is_otherwise =
            [NOT_THE_PROMPT, ABOUT_SETTINGS, QUOTA_SPENT].iter().any(|it| self.says(it));
        let is_rejection = matches!(status, Some(400 | 422));
        self.says(OVERFLOW) || (is_rejection && self.says(LIKE_OVERFLOW) && !is_otherwise)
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
