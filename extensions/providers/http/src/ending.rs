//! Servers' many words for how a reply ended, as the few that the host knows.

use turnhouse_sdk::protocol::{
    BlockKind,
    extension::{Reply, StopReason},
};

#[rustfmt::skip]
const COMPLETE: &[&str] = &[
    "stop", "end_turn", "completed",
    "eos", "eos_token", "end", "complete", // Together, Cohere and others
];
const AFTER_A_CALL: &[&str] = &["tool_calls", "tool_call", "function_call", "tool_use"];
#[rustfmt::skip]
const OUT_OF_ROOM: &[&str] = &[
    "length", "max_tokens", "max_output_tokens",
    "model_length",                  // Mistral
    "model_context_window_exceeded", // Anthropic
    "continuation",                  // Gemini
    "error_limit",                   // Cohere
];
#[rustfmt::skip]
const REFUSED: &[&str] = &[
    "refusal", "content_filter",
    "safety", "recitation", "blocklist", "spii",     // Gemini
    "prohibited_content", "model_armor", "escalation", "pup_limited_disabled",
    "image_safety", "image_prohibited_content", "image_recitation",
    "content_filtered", "guardrail_intervened", // Bedrock
    "sensitive",                                // Z.ai
    "error_toxic",                              // Cohere
];
/// The server gave up on the reply. Another try usually succeeds.
#[rustfmt::skip]
const ABANDONED: &[&str] = &[
    "error", "failed", "cancelled", "abort", "aborted", "network_error",
    "insufficient_system_resource",                // DeepSeek
    "server_timeout", "schema_enforcement_failed", // Anthropic
    "function_call_filter", "malformed_function_call", // Gemini
    "malformed_response", "unexpected_tool_call", "too_many_tool_calls",
];

const EMPTY: &str = "the model's reply is empty";
pub(crate) const CALL_IS_MISSING: &str = "the server announced a tool call, and sent none";

/// Why a reply ended.
pub struct ReplyEnding {
    /// One of the host's words, or else the server's.
    reason: String,
    detail: Option<String>,
}

impl ReplyEnding {
    /// Reads the server's word for it. Gemini adds a cause, as in `content_filter: RECITATION`.
    pub fn of(said: &str) -> Self {
        let word = said.split(':').next().unwrap_or_default().trim().to_lowercase();
        let is_in = |words: &[&str]| words.contains(&word.as_str());
        let (reason, detail) = if is_in(COMPLETE) {
            ("end_turn", None)
        } else if is_in(AFTER_A_CALL) {
            ("tool_use", None)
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

    /// A refusal, with the model's or the server's explanation.
    pub fn refusal(explanation: String) -> Self {
        Self { reason: "refusal".into(), detail: Some(explanation) }
    }

    /// Whether the model ended the reply itself. If not, its last call may lack the end of its
    /// input.
    pub fn is_complete(&self) -> bool {
        self.meaning() == StopReason::Complete
    }

    pub fn discards_the_reply(&self) -> bool {
        matches!(self.meaning(), StopReason::Refusal | StopReason::Error)
    }

    /// Sets the reply's stop reason, corrected by whether the reply really has a tool call.
    pub fn close(mut self, reply: &mut Reply) {
        let has = |kind: fn(&BlockKind) -> bool| reply.content.iter().any(|it| kind(&it.kind));
        let has_call = has(|kind| matches!(kind, BlockKind::ToolUse(_)));
        let has_text = has(|kind| matches!(kind, BlockKind::Text { .. }));
        match (self.reason.as_str(), has_call) {
            // The server's own word is no guide here: Gemini says `stop` after a call.
            ("end_turn", true) => self.reason = "tool_use".into(),
            ("end_turn", false) if !has_text => reply.notices.push(EMPTY.into()),
            ("tool_use", false) if has_text => {
                self.reason = "end_turn".into();
                reply.notices.push(CALL_IS_MISSING.into());
            }
            ("tool_use", false) => {
                self = Self { reason: "error".into(), detail: Some(CALL_IS_MISSING.into()) };
            }
            _ => {}
        }
        reply.stop_reason = Some(self.reason);
        reply.stop_detail = self.detail;
    }

    fn meaning(&self) -> StopReason {
        StopReason::of(Some(&self.reason))
    }
}
