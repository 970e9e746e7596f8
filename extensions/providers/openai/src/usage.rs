//! What a reply's `usage` says, in the spelling of either of OpenAI's APIs.

use serde_json::Value;
use turnhouse_sdk::protocol::Usage;

const XAI_TICKS_IN_A_DOLLAR: f64 = 1e10;

/// The prompt's count includes the cached tokens, which Turnhouse counts apart.
pub(crate) fn tokens(reported: &Value) -> Option<Usage> {
    let either = |chat, responses| reported.get(chat).unwrap_or(&reported[responses]);
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let prompt = either("prompt_tokens", "input_tokens").as_u64()?;
    let details = either("prompt_tokens_details", "input_tokens_details");
    let mut usage = Usage::default();
    usage.cache_read_input_tokens =
        count(&details["cached_tokens"]).max(count(&reported["prompt_cache_hit_tokens"]));
    usage.cache_creation_input_tokens = count(&details["cache_write_tokens"]);
    usage.input_tokens = prompt.saturating_sub(usage.all_input_tokens());
    // Gemini and xAI count thinking in the total alone.
    usage.output_tokens = count(either("completion_tokens", "output_tokens"))
        .max(count(&reported["total_tokens"]).saturating_sub(prompt));
    Some(usage)
}

/// OpenRouter's or xAI's.
pub(crate) fn cost_usd(reported: &Value) -> Option<f64> {
    let Some(cost) = reported["cost"].as_f64() else {
        return Some(reported["cost_in_usd_ticks"].as_f64()? / XAI_TICKS_IN_A_DOLLAR);
    };
    // With the user's own key for the provider behind it, `cost` is only OpenRouter's fee.
    let upstream = reported["cost_details"]["upstream_inference_cost"].as_f64();
    Some(cost + upstream.filter(|_| reported["is_byok"] == true).unwrap_or(0.0))
}
