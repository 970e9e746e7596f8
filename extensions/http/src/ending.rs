//! Servers' many words for how a reply ended, as the few that the host knows.

use turnhouse_sdk::protocol::{
    BlockKind,
    extension::{Reply, StopReason},
};

#[rustfmt::skip]
const COMPLETE: &[&str] = &[
    "stop", "tool_calls", "function_call", // Chat Completions
    "end_turn", "tool_use",                // Messages
    "completed",                           // Responses
    "eos", "eos_token", "end",             // Together and others
];
#[rustfmt::skip]
const OUT_OF_ROOM: &[&str] = &[
    "length", "max_tokens", "max_output_tokens",
    "model_length",                  // Mistral
    "model_context_window_exceeded", // Anthropic
    "continuation",                  // Gemini
];
#[rustfmt::skip]
const REFUSED: &[&str] = &[
    "refusal", "content_filter",
    "safety", "recitation", "blocklist", "spii",     // Gemini
    "prohibited_content", "model_armor", "escalation", "pup_limited_disabled",
    "image_safety", "image_prohibited_content", "image_recitation",
    "content_filtered", "guardrail_intervened", // Bedrock
    "sensitive",                                // Z.ai
];
/// The next sample is usually sound.
#[rustfmt::skip]
const ABANDONED: &[&str] = &[
    "error", "failed", "cancelled", "abort", "aborted", "network_error",
    "insufficient_system_resource",                // DeepSeek
    "server_timeout", "schema_enforcement_failed", // Anthropic
    "function_call_filter", "malformed_function_call", // Gemini
    "malformed_response", "unexpected_tool_call", "too_many_tool_calls",
];

pub struct Ending {
    /// One of the host's words, or else the server's.
    reason: String,
    detail: Option<String>,
}

impl Ending {
    /// Gemini follows its word with a cause, as in `content_filter: RECITATION`.
    pub fn of(said: &str) -> Self {
        let word = said.split(':').next().unwrap_or_default().trim().to_lowercase();
        let is_in = |words: &[&str]| words.contains(&word.as_str());
        let (reason, detail) = if is_in(COMPLETE) {
            ("end_turn", None)
        } else if is_in(OUT_OF_ROOM) {
            ("max_tokens", None)
        } else if is_in(REFUSED) {
            ("refusal", Some(format!("the reason given is `{said}`")))
        } else if is_in(ABANDONED) {
            ("error", Some(format!("the server gave up on the reply, with the reason `{said}`")))
        } else {
            (said, None)
        };
        Self { reason: reason.to_owned(), detail }
    }

    /// `explanation` is the model's or the server's.
    pub fn refusal(explanation: String) -> Self {
        Self { reason: "refusal".into(), detail: Some(explanation) }
    }

    /// If not, the reply's last call may lack the end of its input.
    pub fn is_complete(&self) -> bool {
        self.meaning() == StopReason::Complete
    }

    pub fn discards_the_reply(&self) -> bool {
        matches!(self.meaning(), StopReason::Refusal | StopReason::Error)
    }

    pub fn close(self, reply: &mut Reply) {
        let has_call =
            reply.content.iter().any(|block| matches!(block.kind, BlockKind::ToolUse(_)));
        // The server's own word is no guide here: Gemini says `stop` after a call.
        let reason = if has_call && self.is_complete() { "tool_use".into() } else { self.reason };
        reply.stop_reason = Some(reason);
        reply.stop_detail = self.detail;
    }

    fn meaning(&self) -> StopReason {
        StopReason::of(Some(&self.reason))
    }
}
