//! What config.toml says of a model.

use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_protocol::{Price, extension::ModelCapabilities};

/// The config's entries for one model, which win over every other source.
#[derive(Clone, Default)]
pub struct Configured {
    pub overrides: Overrides,
    pub price: Option<Price>,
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
