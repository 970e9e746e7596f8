use std::{fmt::Display, num::NonZeroU64, time::Duration};

use turnhouse_host::StreamLimits;
use turnhouse_protocol::{ErrorCode, Limits, TurnError};

const TOOL_TIMEOUT_MS: u64 = 120_000;
const LONGEST_TOOL_TIMEOUT_MS: u64 = 30 * 60 * 1000;
/// Adding a longer time to the clock could overflow it.
pub(crate) const A_YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A turn's limits, each with its value: the session's, the config's, or the default.
#[derive(Clone, Copy)]
pub struct TurnBudget {
    pub(crate) max_rounds: u64,
    pub max_tool_calls: u64,
    pub(crate) max_turn_output_bytes: u64,
    pub(crate) max_turn_tokens: Option<u64>,
    pub(crate) max_turn_cost: Option<f64>,
    pub(crate) turn_timeout: Option<Duration>,
    pub stage_timeout: Option<Duration>,
    pub(crate) max_parallel_tools: usize,
    pub tool_timeout: Duration,
    /// The most that a call may ask for, which is more than `tool_timeout` unless the user has set that.
    pub(crate) longest_tool_timeout: Duration,
    /// The config's `tool_timeout_ms`, where `tool_timeout` may be a session's own.
    pub usual_tool_timeout: Duration,
    pub(crate) approval_timeout: Duration,
    pub(crate) max_tool_output_bytes: usize,
    pub(crate) stream: StreamLimits,
    pub(crate) max_retries: u32,
    /// Leaves a frame room for the rest of the params.
    pub(crate) max_request_bytes: usize,
    /// Keeps the message that holds a round's results small enough to be sent.
    pub(crate) max_round_output_bytes: usize,
}

impl TurnBudget {
    pub fn new(session: &Limits, config: &Limits, max_frame_bytes: usize) -> Self {
        let set = |key: fn(&Limits) -> Option<NonZeroU64>| {
            key(session).or(key(config)).map(NonZeroU64::get)
        };
        let limit = |key, default| set(key).unwrap_or(default);
        let time = |milliseconds| Duration::from_millis(milliseconds).min(A_YEAR);
        let size = |bytes: u64| bytes.min(max_frame_bytes as u64) as usize;
        let idle = time(limit(|limits| limits.stream_idle_ms, 120_000));
        // A client may lower the limits on spending, and never raise them.
        let both = [session, config];
        Self {
            max_rounds: limit(|limits| limits.max_rounds, 200),
            max_tool_calls: session.max_tool_calls.or(config.max_tool_calls).unwrap_or(1000),
            max_turn_output_bytes: limit(|limits| limits.max_turn_output_bytes, 64 << 20),
            max_turn_tokens: both
                .iter()
                .filter_map(|it| it.max_turn_tokens)
                .min()
                .map(NonZeroU64::get),
            max_turn_cost: both.iter().filter_map(|it| it.max_turn_cost).reduce(f64::min),
            turn_timeout: set(|limits| limits.turn_timeout_ms).map(time),
            stage_timeout: set(|limits| limits.stage_timeout_ms).map(time),
            max_parallel_tools: size(limit(|limits| limits.max_parallel_tools, 8)),
            tool_timeout: time(limit(|limits| limits.tool_timeout_ms, TOOL_TIMEOUT_MS)),
            longest_tool_timeout: time(limit(
                |limits| limits.tool_timeout_ms,
                LONGEST_TOOL_TIMEOUT_MS,
            )),
            usual_tool_timeout: time(
                config.tool_timeout_ms.map_or(TOOL_TIMEOUT_MS, NonZeroU64::get),
            ),
            approval_timeout: time(limit(|limits| limits.approval_timeout_ms, 3_600_000)),
            max_tool_output_bytes: size(limit(|limits| limits.max_tool_output_bytes, 64 << 10)),
            stream: StreamLimits {
                first_event: idle * 5 / 2,
                idle,
                max_bytes: limit(|limits| limits.max_response_bytes, 16 << 20),
            },
            max_retries: session.max_retries.or(config.max_retries).unwrap_or(4),
            max_request_bytes: max_frame_bytes / 16 * 15,
            max_round_output_bytes: max_frame_bytes / 4 * 3,
        }
    }

    pub(crate) fn turn_timed_out(&self) -> TurnError {
        exceeded("turn_timeout_ms", self.turn_timeout.unwrap_or_default().as_millis())
    }

    pub(crate) fn too_many_calls(&self) -> TurnError {
        exceeded("max_tool_calls", self.max_tool_calls)
    }
}

pub(crate) fn exceeded(key: &str, limit: impl Display) -> TurnError {
    let message = format!(
        "the turn reached its limit {key} = {limit}; raise it under [limits] in config.toml"
    );
    TurnError::new(ErrorCode::BudgetExceeded, message)
}
