//! What calls cost. Amounts in different currencies are never added.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Usage;

/// Where a context window or a price came from. The first of these that has one wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Source {
    Config,
    Provider,
    Catalogue,
    /// A source from a later release.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a million tokens cost. The cache's prices default to `input`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Price {
    pub input: f64,
    pub output: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_read: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_write: Option<f64>,
}

impl Price {
    pub fn new(input: f64, output: f64) -> Self {
        Self { input, output, cache_read: None, cache_write: None }
    }

    pub fn of(self, usage: Usage) -> f64 {
        let priced = [
            (usage.input_tokens, self.input),
            (usage.output_tokens, self.output),
            (usage.cache_read_input_tokens, self.cache_read.unwrap_or(self.input)),
            (usage.cache_creation_input_tokens, self.cache_write.unwrap_or(self.input)),
        ];
        priced.into_iter().map(|(tokens, rate)| tokens as f64 * rate).sum::<f64>() / 1e6
    }
}

/// The cost of one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Cost {
    #[serde(rename = "cost")]
    pub amount: f64,
    /// Absent if the config has prices and names no `currency`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    #[serde(rename = "cost_source")]
    pub source: Source,
}

impl Cost {
    pub fn new(amount: f64, currency: Option<String>, source: Source) -> Self {
        Self { amount, currency, source }
    }
}

/// A sum of costs in one currency.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Subtotal {
    pub cost: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
}

/// Costs added up, each currency by itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Costs(Vec<Subtotal>);

impl Costs {
    pub fn of(cost: Option<f64>, currency: Option<String>) -> Self {
        Self(cost.map(|cost| Subtotal { cost, currency }).into_iter().collect())
    }

    pub fn add(&mut self, cost: Option<f64>, currency: Option<String>) {
        let Some(cost) = cost else { return };
        match self.0.iter_mut().find(|subtotal| subtotal.currency == currency) {
            Some(subtotal) => subtotal.cost += cost,
            None => self.0.push(Subtotal { cost, currency }),
        }
    }

    pub fn subtotals(&self) -> &[Subtotal] {
        &self.0
    }

    /// The sum and its currency. There is none unless all of the costs share a currency.
    pub fn total(&self) -> (Option<f64>, Option<String>) {
        match &self.0[..] {
            [only] => (Some(only.cost), only.currency.clone()),
            _ => (None, None),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
