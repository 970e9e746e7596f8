//! What config.toml says of a model.

use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_protocol::{Price, extension::ModelCapabilities};

/// The config's entries for one model, which win over every other source.
#[derive(Clone, Default)]
pub struct Configured {
    pub overrides: Overrides,
    pub price: Option<ConfiguredPrice>,
    /// The currency of all costs. `None` if the config has prices and does not name theirs.
    pub currency: Option<String>,
}

/// What the user knows of a model better than its provider does.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Overrides {
    context_window: Option<NonZeroU64>,
    tools: Option<bool>,
    images: Option<bool>,
    pdfs: Option<bool>,
}

impl Overrides {
    pub(crate) fn context_window(self) -> Option<u64> {
        self.context_window.map(NonZeroU64::get)
    }

    pub(crate) fn apply(self, capabilities: &mut ModelCapabilities) {
        capabilities.tool_use = self.tools.unwrap_or(capabilities.tool_use);
        capabilities.images = self.images.or(capabilities.images);
        capabilities.pdfs = self.pdfs.unwrap_or(capabilities.pdfs);
    }
}

/// For a million tokens. The cache's prices default to `input`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Price")]
pub struct ConfiguredPrice {
    input: Rate,
    output: Rate,
    cache_read: Option<Rate>,
    cache_write: Option<Rate>,
}

impl From<ConfiguredPrice> for Price {
    fn from(configured: ConfiguredPrice) -> Self {
        let mut price = Self::new(configured.input.0, configured.output.0);
        price.cache_read = configured.cache_read.map(|Rate(rate)| rate);
        price.cache_write = configured.cache_write.map(|Rate(rate)| rate);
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
        is_amount(rate).then_some(Self(rate)).ok_or(BadRate)
    }
}

/// A negative amount would pay back a budget, and a huge one would overflow a sum.
pub(crate) fn is_amount(amount: f64) -> bool {
    (0.0..=1e12).contains(&amount)
}
