//! A model's price, as the config and a policy write it.

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_protocol::Price;

/// For a million tokens. The cache's prices default to `input`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Price")]
pub struct PriceEntry {
    input: Rate,
    output: Rate,
    cache_read: Option<Rate>,
    cache_write: Option<Rate>,
}

impl From<PriceEntry> for Price {
    fn from(entry: PriceEntry) -> Self {
        let mut price = Self::new(entry.input.0, entry.output.0);
        price.cache_read = entry.cache_read.map(|Rate(rate)| rate);
        price.cache_write = entry.cache_write.map(|Rate(rate)| rate);
        price
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
struct Rate(f64);

#[derive(Debug, thiserror::Error)]
#[error("a price must be a number from 0 to 1e12")]
struct BadRate;

impl TryFrom<f64> for Rate {
    type Error = BadRate;

    fn try_from(rate: f64) -> Result<Self, BadRate> {
        // A negative one would pay back a budget, and a huge one would overflow a sum.
        (0.0..=1e12).contains(&rate).then_some(Self(rate)).ok_or(BadRate)
    }
}
