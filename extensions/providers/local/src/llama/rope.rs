//! Rotary position embeddings.

use std::f64::consts::TAU;

use serde_json::Value;

use super::Config;
use crate::error::LocalError;

/// How a model was stretched beyond the window that it first learned.
#[derive(Clone, Copy)]
pub(super) enum Scaling {
    None,
    Linear { factor: f64 },
    Llama3 { factor: f64, low: f64, high: f64, first_window: f64 },
}

impl Scaling {
    pub(super) fn read(settings: &Value) -> Result<Self, LocalError> {
        let kind = settings["rope_type"].as_str().or(settings["type"].as_str());
        let kind = kind.unwrap_or("default");
        let number = |key| {
            let found = settings[key].as_f64().filter(|number| *number > 0.0);
            found.ok_or_else(|| LocalError::Unsupported(format!("rope scaling without a {key}")))
        };
        match kind {
            // Dynamic scaling starts only past the window, where we never go.
            "default" | "dynamic" => Ok(Self::None),
            "linear" => Ok(Self::Linear { factor: number("factor")? }),
            "llama3" => Ok(Self::Llama3 {
                factor: number("factor")?,
                low: number("low_freq_factor")?,
                high: number("high_freq_factor")?,
                first_window: number("original_max_position_embeddings")?,
            }),
            _ => Err(LocalError::Unsupported(format!("the rope scaling {kind:?}"))),
        }
    }

    fn apply(self, frequency: f64) -> f64 {
        match self {
            Self::None => frequency,
            Self::Linear { factor } => frequency / factor,
            // Fast waves stay as they are, slow ones are stretched, and those between are blended.
            Self::Llama3 { factor, low, high, first_window } => {
                let turns = first_window * frequency / TAU;
                let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / factor)
            }
        }
    }
}

/// How fast each pair of a head's channels turns, in radians for each position.
pub(super) fn frequencies(config: &Config) -> Vec<f64> {
    let pairs = config.head_size / 2;
    let frequency = |pair| config.rope_theta.powf(-(pair as f64) / pairs as f64);
    (0..pairs).map(|pair| config.rope_scaling.apply(frequency(pair))).collect()
}
