use std::{num::NonZeroU64, time::Duration};

use turnhouse_host::StreamLimits;
use turnhouse_protocol::{ErrorCode, Limits, TurnError};

/// Adding a longer time to the clock could overflow it.
const A_YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A turn's limits, each with its value.
#[derive(Clone, Copy)]
pub struct Budget {
    pub(crate) max_rounds: u64,
    pub(crate) max_tool_calls: u64,
    pub(crate) tool_timeout: Duration,
    pub(crate) max_tool_output_bytes: usize,
    pub(crate) max_turn_output_bytes: u64,
    pub(crate) stream: StreamLimits,
    /// Keeps the message that holds a round's results small enough to be sent.
    pub(crate) max_round_output_bytes: usize,
}

impl Budget {
    pub fn new(session: &Limits, config: &Limits, max_frame_bytes: usize) -> Self {
        let limit = |key: fn(&Limits) -> Option<NonZeroU64>, default| {
            key(session).or(key(config)).map_or(default, NonZeroU64::get)
        };
        let time = |key, default| Duration::from_millis(limit(key, default)).min(A_YEAR);
        let idle = time(|limits| limits.stream_idle_ms, 120_000);
        let max_tool_output_bytes = limit(|limits| limits.max_tool_output_bytes, 64 << 10);
        Self {
            max_rounds: limit(|limits| limits.max_rounds, 200),
            max_tool_calls: session.max_tool_calls.or(config.max_tool_calls).unwrap_or(1000),
            tool_timeout: time(|limits| limits.tool_timeout_ms, 120_000),
            max_tool_output_bytes: max_tool_output_bytes.min(max_frame_bytes as u64) as usize,
            max_turn_output_bytes: limit(|limits| limits.max_turn_output_bytes, 64 << 20),
            stream: StreamLimits {
                first_event: idle * 5 / 2,
                idle,
                max_bytes: limit(|limits| limits.max_response_bytes, 16 << 20),
            },
            max_round_output_bytes: max_frame_bytes / 4 * 3,
        }
    }
}

pub(crate) fn exceeded(key: &str, limit: u64) -> TurnError {
    let message = format!(
        "the turn reached its limit {key} = {limit}; raise it under [limits] in config.toml"
    );
    TurnError::new(ErrorCode::BudgetExceeded, message)
}
