use std::time::Duration;

use super::health::Breaker;
use crate::rules::Rules;
use crate::tool::NestedLimits;

/// How every session's tool calls are handled. It comes from the config.
pub struct ToolPolicy {
    pub rules: Rules,
    /// How often a call is made again after a breakdown that may pass.
    pub retries: u32,
    pub breaker: Breaker,
    /// Adds each call that succeeds to its workspace's memories.
    pub record_calls: bool,
    /// How long a call that is stopped has to clean up.
    pub grace: Duration,
    pub nested: NestedLimits,
}
