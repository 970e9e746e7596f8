use std::{fmt::Display, num::NonZeroU64, sync::Arc, time::Duration};

use parking_lot::Mutex;
use turnhouse_catalogue::Pricing;
use turnhouse_host::StreamLimits;
use turnhouse_protocol::{Cost, Costs, ErrorCode, Limits, ModelId, TurnError, Usage};

const TOOL_TIMEOUT_MS: u64 = 120_000;
/// Adding a longer time to the clock could overflow it.
const A_YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// A turn's limits, each with its value.
#[derive(Clone, Copy)]
pub struct Budget {
    max_rounds: u64,
    pub(crate) max_tool_calls: u64,
    max_turn_output_bytes: u64,
    max_turn_tokens: Option<u64>,
    max_turn_cost: Option<f64>,
    pub(crate) turn_timeout: Option<Duration>,
    pub(crate) stage_timeout: Option<Duration>,
    pub(crate) max_parallel_tools: usize,
    pub(crate) tool_timeout: Duration,
    /// That of the config, which a session may have shortened.
    pub(crate) usual_tool_timeout: Duration,
    pub(crate) approval_timeout: Duration,
    pub(crate) max_tool_output_bytes: usize,
    pub(crate) stream: StreamLimits,
    pub(crate) max_retries: u32,
    /// Leaves a frame room for the rest of the params.
    pub(crate) max_request_bytes: usize,
    /// Keeps the message that holds a round's results small enough to be sent.
    max_round_output_bytes: usize,
}

impl Budget {
    pub fn new(session: &Limits, config: &Limits, max_frame_bytes: usize) -> Self {
        let set = |key: fn(&Limits) -> Option<NonZeroU64>| {
            key(session).or(key(config)).map(NonZeroU64::get)
        };
        let limit = |key, default| set(key).unwrap_or(default);
        let time = |milliseconds| Duration::from_millis(milliseconds).min(A_YEAR);
        let size = |bytes: u64| bytes.min(max_frame_bytes as u64) as usize;
        let idle = time(limit(|limits| limits.stream_idle_ms, 120_000));
        Self {
            max_rounds: limit(|limits| limits.max_rounds, 200),
            max_tool_calls: session.max_tool_calls.or(config.max_tool_calls).unwrap_or(1000),
            max_turn_output_bytes: limit(|limits| limits.max_turn_output_bytes, 64 << 20),
            max_turn_tokens: set(|limits| limits.max_turn_tokens),
            max_turn_cost: session.max_turn_cost.or(config.max_turn_cost),
            turn_timeout: set(|limits| limits.turn_timeout_ms).map(time),
            stage_timeout: set(|limits| limits.stage_timeout_ms).map(time),
            max_parallel_tools: size(limit(|limits| limits.max_parallel_tools, 8)),
            tool_timeout: time(limit(|limits| limits.tool_timeout_ms, TOOL_TIMEOUT_MS)),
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

    pub(crate) fn expiry(&self) -> TurnError {
        exceeded("turn_timeout_ms", self.turn_timeout.unwrap_or_default().as_millis())
    }

    pub(crate) fn too_many_calls(&self) -> TurnError {
        exceeded("max_tool_calls", self.max_tool_calls)
    }
}

#[derive(Default)]
pub(crate) struct Spent {
    rounds: u64,
    tool_calls: u64,
    round_output_bytes: usize,
    /// How many calls the latest round makes.
    pub(crate) round_calls: usize,
    total: Arc<Mutex<Total>>,
}

/// What a client's turn and all of its child agents have spent together.
#[derive(Default)]
pub(crate) struct Total {
    output_bytes: u64,
    tokens: u64,
    costs: Costs,
    has_unknown_usage: bool,
}

impl Spent {
    pub(crate) fn toward(total: Arc<Mutex<Total>>) -> Self {
        Self { total, ..Self::default() }
    }

    pub(crate) fn round(
        &mut self,
        budget: &Budget,
        usage: Option<Usage>,
        cost: Option<&Cost>,
        bytes: usize,
    ) -> Result<(), TurnError> {
        self.rounds += 1;
        self.round_output_bytes = 0;
        self.usage(budget, usage, cost)?;
        self.output(budget, bytes)
    }

    pub(crate) fn usage(
        &mut self,
        budget: &Budget,
        usage: Option<Usage>,
        cost: Option<&Cost>,
    ) -> Result<(), TurnError> {
        let mut total = self.total.lock();
        total.has_unknown_usage |= usage.is_none();
        let usage = usage.unwrap_or_default();
        let counts = [usage.all_input_tokens(), usage.output_tokens];
        total.tokens = counts.into_iter().fold(total.tokens, u64::saturating_add);
        if let Some(cost) = cost {
            total.costs.add(Some(cost.amount), cost.currency.clone());
        }
        total.check_spending(budget, |spent, limit| spent > limit)
    }

    pub(crate) fn output(&mut self, budget: &Budget, bytes: usize) -> Result<(), TurnError> {
        let mut total = self.total.lock();
        total.output_bytes += bytes as u64;
        let limit = budget.max_turn_output_bytes;
        if total.output_bytes > limit {
            Err(exceeded("max_turn_output_bytes", limit))
        } else {
            Ok(())
        }
    }

    /// Gives how many of the calls may run.
    pub(crate) fn calls(&mut self, budget: &Budget, wanted: usize) -> usize {
        let allowed = (wanted as u64).min(budget.max_tool_calls - self.tool_calls);
        self.tool_calls += allowed;
        self.round_calls = allowed as usize;
        allowed as usize
    }

    /// Another agent of the family may have passed a limit.
    pub(crate) fn check_total(&self, budget: &Budget) -> Result<(), TurnError> {
        self.total.lock().check_spending(budget, |spent, limit| spent > limit)
    }

    pub(crate) fn nested_call(&mut self, budget: &Budget) -> Result<(), TurnError> {
        if self.tool_calls == budget.max_tool_calls {
            return Err(budget.too_many_calls());
        }
        self.tool_calls += 1;
        Ok(())
    }

    /// Whether a result of this size still fits in the round's message.
    pub(crate) fn result_fits(&mut self, budget: &Budget, bytes: usize) -> bool {
        let fits = self.round_output_bytes + bytes <= budget.max_round_output_bytes;
        self.round_output_bytes += if fits { bytes } else { 0 };
        fits
    }

    pub(crate) fn check_another_round(&self, budget: &Budget) -> Result<(), TurnError> {
        if self.rounds >= budget.max_rounds {
            Err(exceeded("max_rounds", budget.max_rounds))
        } else {
            Ok(())
        }
    }

    /// A limit that cannot be measured allows no call.
    pub(crate) fn check_another_call(
        &self,
        budget: &Budget,
        model: &ModelId,
        pricing: &Pricing,
    ) -> Result<(), TurnError> {
        let unmeasurable =
            |message: String| Err(TurnError::new(ErrorCode::BudgetExceeded, message));
        if budget.max_turn_cost.is_some() && !pricing.is_known() {
            return unmeasurable(format!(
                "max_turn_cost cannot be measured; add [prices.\"{model}\"] to config.toml"
            ));
        }
        let total = self.total.lock();
        if budget.max_turn_cost.is_some() && total.costs.subtotals().len() > 1 {
            return unmeasurable("max_turn_cost cannot be measured, since the config's currency changed during the turn".into());
        }
        if total.has_unknown_usage
            && (budget.max_turn_tokens.is_some() || budget.max_turn_cost.is_some())
        {
            return unmeasurable("the provider reports no usage, so max_turn_tokens and max_turn_cost cannot be measured; unset them".into());
        }
        total.check_spending(budget, |spent, limit| spent >= limit)
    }
}

impl Total {
    fn check_spending(
        &self,
        budget: &Budget,
        is_over: fn(f64, f64) -> bool,
    ) -> Result<(), TurnError> {
        let tokens = (
            "max_turn_tokens",
            self.tokens as f64,
            budget.max_turn_tokens.map(|limit| limit as f64),
        );
        let cost = self.costs.subtotals().first().map_or(0.0, |subtotal| subtotal.cost);
        for (key, spent, limit) in [tokens, ("max_turn_cost", cost, budget.max_turn_cost)] {
            if let Some(limit) = limit.filter(|limit| is_over(spent, *limit)) {
                return Err(exceeded(key, limit));
            }
        }
        Ok(())
    }
}

fn exceeded(key: &str, limit: impl Display) -> TurnError {
    let message = format!(
        "the turn reached its limit {key} = {limit}; raise it under [limits] in config.toml"
    );
    TurnError::new(ErrorCode::BudgetExceeded, message)
}
