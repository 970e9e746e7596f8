//! The `thinking` field, which each generation of models takes in its own way.

use serde_json::{Value, json};

use crate::messages::is_thinking;

/// The tokens that an effort buys, for a model that thinks to a budget.
pub(crate) const BUDGETS: [(&str, u64); 3] = [("low", 2_000), ("medium", 8_000), ("high", 24_000)];
pub(crate) const NO_EFFORT: &str = "none";
const LEAST_BUDGET: u64 = 1024;

/// How a model takes the `thinking` field.
#[derive(Clone, Copy)]
pub(crate) enum ThinkingStyle {
    /// Thinks when it is given an effort, and decides how much.
    Adaptive,
    /// May think unasked, and then shows nothing of it. To the host, that is a stalled stream.
    AlwaysAdaptive,
    /// Thinks up to a number of tokens that the request gives.
    Budgeted,
    Never,
}

impl ThinkingStyle {
    /// The field's value, or `None` if it is to be left out.
    pub(crate) fn field(
        self,
        effort: Option<&str>,
        max_tokens: u64,
        messages: &[Value],
    ) -> Option<Value> {
        match (self, effort) {
            (Self::AlwaysAdaptive, _) | (Self::Adaptive, Some(_)) => {
                Some(json!({"type": "adaptive", "display": "summarized"}))
            }
            (Self::Budgeted, Some(effort)) if !began_without_thinking(messages) => {
                let (_, budget) = BUDGETS.into_iter().find(|(level, _)| *level == effort)?;
                // Thinking counts toward max_tokens, and must leave room for the answer.
                let budget = budget.min(max_tokens / 4 * 3);
                (budget >= LEAST_BUDGET)
                    .then(|| json!({"type": "enabled", "budget_tokens": budget}))
            }
            _ => None,
        }
    }
}

/// Whether the current tool loop's first reply has no thinking, as after a fallback from another
/// model or once stale thinking has been dropped. A budget cannot be turned on in such a loop.
fn began_without_thinking(messages: &[Value]) -> bool {
    let is_prompt = |message: &Value| {
        message["role"] == "user" && message["content"][0]["type"] != "tool_result"
    };
    let first_reply = messages.iter().rposition(is_prompt).and_then(|at| messages.get(at + 1));
    first_reply.is_some_and(|reply| !is_thinking(&reply["content"][0]))
}
