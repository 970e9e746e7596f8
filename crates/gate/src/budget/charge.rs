//! What one call counts for.

use std::{iter::Sum, ops::Add};

use serde::{Deserialize, Serialize};
use turnhouse_protocol::{ErrorCode, Price, Usage};

use crate::audit::record::OutcomeKind;

/// What is reserved for a reply that has no `max_tokens`.
const USUAL_REPLY_TOKENS: u64 = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Charge {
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
    /// The provider's or the catalogue's, which the config may have replaced in `price`.
    pub list_price: Option<Price>,
}

/// What a budget needs of an outcome.
#[derive(Deserialize)]
pub(crate) struct Settlement {
    pub(crate) outcome: OutcomeKind,
    pub(crate) error_class: Option<ErrorCode>,
    pub(crate) first_event_ms: Option<u64>,
    pub(crate) usage: Option<Usage>,
    pub(crate) cost: Option<f64>,
    pub(crate) list_cost: Option<f64>,
}

impl Charge {
    pub(super) const BARE_CALL: Self = Self { calls: 1, tokens: 0, cost: 0.0 };
}

impl Estimate {
    /// What has to be left of a budget.
    pub(super) fn needed(&self) -> Charge {
        self.with_reply(self.max_output_tokens.unwrap_or(0))
    }

    /// What is held while the call runs.
    pub(super) fn reserved(&self) -> Charge {
        self.with_reply(self.max_output_tokens.unwrap_or(USUAL_REPLY_TOKENS))
    }

    fn with_reply(&self, output_tokens: u64) -> Charge {
        let mut usage = Usage::default();
        usage.input_tokens = self.input_tokens;
        usage.output_tokens = output_tokens;
        let costs = self.price.into_iter().chain(self.list_price).map(|price| price.of(usage));
        let tokens = self.input_tokens.saturating_add(output_tokens);
        Charge { calls: 1, tokens, cost: costs.fold(0.0, f64::max) }
    }
}

impl Settlement {
    /// A call that may have been paid for, with no word of how much, keeps what it reserved.
    pub(super) fn charge(&self, reserved: Charge) -> Charge {
        let cost = self.cost.into_iter().chain(self.list_cost).reduce(f64::max);
        let was_turned_away = self.outcome == OutcomeKind::Error
            && self.first_event_ms.is_none()
            && !matches!(self.error_class, Some(ErrorCode::Timeout | ErrorCode::SidecarCrashed));
        let assumed = if was_turned_away { Charge::BARE_CALL } else { reserved };
        let tokens = self.usage.map(|it| it.all_input_tokens().saturating_add(it.output_tokens));
        Charge {
            calls: 1,
            tokens: tokens.unwrap_or(assumed.tokens),
            cost: cost.unwrap_or(assumed.cost),
        }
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
