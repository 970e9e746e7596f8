//! What a turn has spent, against its budget.

use std::sync::Arc;

use parking_lot::Mutex;
use turnhouse_catalogue::Pricing;
use turnhouse_protocol::{Cost, Costs, ErrorCode, ModelId, TurnError, Usage};

use crate::budget::{TurnBudget, exceeded};

/// Counts a turn's rounds and tool calls, and adds its tokens, cost and output to its family's
/// totals. Each count fails once it passes its limit.
pub(crate) struct Meter {
    budget: TurnBudget,
    counts: Mutex<Counts>,
    totals: Arc<Mutex<Totals>>,
}

#[derive(Default)]
struct Counts {
    rounds: u64,
    tool_calls: u64,
}

/// What a client's turn and all of the turns beneath it have spent together.
#[derive(Default)]
pub(crate) struct Totals {
    output_bytes: u64,
    tokens: u64,
    costs: Costs,
    /// Set once a provider has replied without saying what it used.
    has_unknown_usage: bool,
}

impl Meter {
    pub(crate) fn new(budget: TurnBudget, totals: Arc<Mutex<Totals>>) -> Self {
        Self { budget, counts: Mutex::default(), totals }
    }

    pub(crate) fn add_round(&self) {
        self.counts.lock().rounds += 1;
    }

    pub(crate) fn add_usage(
        &self,
        usage: Option<Usage>,
        cost: Option<&Cost>,
    ) -> Result<(), TurnError> {
        let mut totals = self.totals.lock();
        match usage {
            Some(usage) => {
                let tokens = usage.all_input_tokens().saturating_add(usage.output_tokens);
                totals.tokens = totals.tokens.saturating_add(tokens);
            }
            None => totals.has_unknown_usage = true,
        }
        if let Some(cost) = cost {
            totals.costs.add(Some(cost.amount), cost.currency.clone());
        }
        totals.check(&self.budget, f64::gt)
    }

    pub(crate) fn add_output(&self, bytes: usize) -> Result<(), TurnError> {
        let mut totals = self.totals.lock();
        totals.output_bytes += bytes as u64;
        match self.budget.max_turn_output_bytes {
            limit if totals.output_bytes > limit => Err(exceeded("max_turn_output_bytes", limit)),
            _ => Ok(()),
        }
    }

    /// Counts as many of the `wanted` tool calls as may still run, and gives that number.
    pub(crate) fn take_tool_calls(&self, wanted: usize) -> usize {
        let mut counts = self.counts.lock();
        let allowed = (wanted as u64).min(self.budget.max_tool_calls - counts.tool_calls);
        counts.tool_calls += allowed;
        allowed as usize
    }

    /// Fails if another turn of the family has passed a limit.
    pub(crate) fn check_totals(&self) -> Result<(), TurnError> {
        self.totals.lock().check(&self.budget, f64::gt)
    }

    pub(crate) fn check_another_round(&self) -> Result<(), TurnError> {
        match self.budget.max_rounds {
            limit if self.counts.lock().rounds >= limit => Err(exceeded("max_rounds", limit)),
            _ => Ok(()),
        }
    }

    /// Whether there is anything left for a call to this model. A limit that cannot be measured
    /// allows no call.
    pub(crate) fn check_another_call(
        &self,
        model: &ModelId,
        pricing: &Pricing,
    ) -> Result<(), TurnError> {
        let totals = self.totals.lock();
        let limits_cost = self.budget.max_turn_cost.is_some();
        let limits_usage = limits_cost || self.budget.max_turn_tokens.is_some();
        let message = if limits_cost && !pricing.is_known() {
            format!(
                "max_turn_cost cannot be measured; add [prices.\"{model}\"] to config.toml, or currency = \"USD\" if its other [prices] have turned the list prices off"
            )
        } else if limits_cost && totals.costs.subtotals().len() > 1 {
            "max_turn_cost cannot be measured, since the config's currency changed during the turn"
                .to_owned()
        } else if limits_usage && totals.has_unknown_usage {
            "the provider reports no usage, so max_turn_tokens and max_turn_cost cannot be \
             measured; unset them"
                .to_owned()
        } else {
            return totals.check(&self.budget, f64::ge);
        };
        Err(TurnError::new(ErrorCode::BudgetExceeded, message))
    }
}

impl Totals {
    /// `is_over` compares what is spent with its limit.
    fn check(&self, budget: &TurnBudget, is_over: fn(&f64, &f64) -> bool) -> Result<(), TurnError> {
        if let Some(limit) = budget.max_turn_tokens
            && is_over(&(self.tokens as f64), &(limit as f64))
        {
            return Err(exceeded("max_turn_tokens", limit));
        }
        let cost = self.costs.subtotals().first().map_or(0.0, |subtotal| subtotal.cost);
        match budget.max_turn_cost {
            Some(limit) if is_over(&cost, &limit) => Err(exceeded("max_turn_cost", limit)),
            _ => Ok(()),
        }
    }
}
