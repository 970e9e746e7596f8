//! What one call counts for.

use std::{iter::Sum, ops::Add};

use serde::{Deserialize, Serialize};
use turnhouse_protocol::{ErrorCode, Price, Usage};

use crate::audit::provider_call::{IntentOutcome, OutcomeKind};

/// What is reserved for a reply that has no `max_tokens`.
const USUAL_REPLY_TOKENS: u64 = 4096;
const BYTES_A_TOKEN: u64 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub(super) calls: u64,
    pub(super) tokens: u64,
    pub(super) cost: f64,
}

/// What the caller expects a call to take.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub input_tokens: u64,
    pub max_output_tokens: Option<u64>,
    /// The rates that the call is priced by.
    pub price: Option<Price>,
    /// The provider's or the catalogue's, which the config may have replaced in `price`. Under a policy's limit on
    /// cost it is the least that counts.
    pub list_price: Option<Price>,
}

impl Charge {
    pub(super) const BARE_CALL: Self = Self { calls: 1, tokens: 0, cost: 0.0 };

    pub(super) fn of_call(usage: Usage, cost: f64) -> Self {
        Self {
            calls: 1,
            tokens: usage.all_input_tokens().saturating_add(usage.output_tokens),
            cost,
        }
    }
}

impl Estimate {
    /// What has to be left of a budget.
    pub(super) fn needed(&self) -> Charge {
        self.with_reply(self.max_output_tokens.unwrap_or(0))
    }

    /// What is held while the call runs.
    pub(super) fn reserved(&self) -> Charge {
        self.with_reply(self.usual_reply())
    }

    /// What a call counts for once it has ended. One that may have been paid for, with no word of how much, is
    /// taken to have used what it reserved, or more if its reply was longer.
    pub(super) fn settled(&self, outcome: &IntentOutcome, reply_bytes: u64) -> Charge {
        let was_turned_away = outcome.kind == OutcomeKind::Error
            && outcome.first_event_ms.is_none()
            && !matches!(outcome.error_class, Some(ErrorCode::Timeout | ErrorCode::SidecarCrashed));
        let reported = outcome.cost.as_ref().map(|cost| cost.amount);
        match outcome.usage {
            Some(usage) => Charge::of_call(usage, self.cost_of(usage, reported)),
            None if was_turned_away => Charge::BARE_CALL,
            None => self.with_reply(self.usual_reply().max(reply_bytes / BYTES_A_TOKEN)),
        }
    }

    fn usual_reply(&self) -> u64 {
        self.max_output_tokens.unwrap_or(USUAL_REPLY_TOKENS)
    }

    fn with_reply(&self, output_tokens: u64) -> Charge {
        let mut usage = Usage::default();
        usage.input_tokens = self.input_tokens;
        usage.output_tokens = output_tokens;
        Charge::of_call(usage, self.cost_of(usage, None))
    }

    fn cost_of(&self, usage: Usage, reported: Option<f64>) -> f64 {
        let at = |price: Option<Price>| price.map_or(0.0, |price| price.of(usage));
        reported.unwrap_or(at(self.price)).max(at(self.list_price))
    }
}

impl Add for Charge {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            calls: self.calls + other.calls,
            tokens: self.tokens.saturating_add(other.tokens),
            cost: self.cost + other.cost,
        }
    }
}

impl Sum for Charge {
    fn sum<I: Iterator<Item = Self>>(charges: I) -> Self {
        charges.fold(Self::default(), Add::add)
    }
}
