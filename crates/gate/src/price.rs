use schemars::JsonSchema;
use serde::Deserialize;
use turnhouse_protocol::Usage;

/// For a million tokens. The cache's prices default to `input`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    input: Rate,
    output: Rate,
    cache_read: Option<Rate>,
    cache_write: Option<Rate>,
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
        (0.0..=1e12).contains(&rate).then_some(Self(rate)).ok_or(BadRate)
    }
}

impl Price {
    pub fn of(self, usage: Usage) -> f64 {
        let priced = [
            (usage.input_tokens, self.input),
            (usage.output_tokens, self.output),
            (usage.cache_read_input_tokens, self.cache_read.unwrap_or(self.input)),
            (usage.cache_creation_input_tokens, self.cache_write.unwrap_or(self.input)),
        ];
        priced.into_iter().map(|(tokens, Rate(rate))| tokens as f64 * rate).sum::<f64>() / 1e6
    }
}
