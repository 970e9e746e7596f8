//! Rotary position embeddings.

use std::{f64::consts::TAU, ops::Range};

use candle_core::{Device, Result, Tensor};
use serde_json::Value;

use super::Config;
use crate::fault::Fault;

/// How a model was stretched beyond the window that it first learned.
#[derive(Clone, Copy)]
pub(super) enum Scaling {
    None,
    Linear { factor: f64 },
    Llama3 { factor: f64, low: f64, high: f64, first_window: f64 },
}

impl Scaling {
    pub(super) fn read(settings: &Value) -> std::result::Result<Self, Fault> {
        let kind = settings["rope_type"].as_str().or(settings["type"].as_str());
        let kind = kind.unwrap_or("default");
        let number = |key| {
            let found = settings[key].as_f64().filter(|number| *number > 0.0);
            found.ok_or_else(|| Fault::Unsupported(format!("rope scaling without a {key}")))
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
            _ => Err(Fault::Unsupported(format!("the rope scaling {kind:?}"))),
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

/// The rotations of a run of positions. A table for a whole window would mostly go unused.
pub(super) struct Rotation {
    cos: Tensor,
    sin: Tensor,
}

impl Rotation {
    pub(super) fn new(config: &Config, positions: Range<usize>) -> Result<Self> {
        let pairs = config.head_size / 2;
        let frequency = |pair| config.rope_theta.powf(-(pair as f64) / pairs as f64);
        let frequencies: Vec<_> =
            (0..pairs).map(|pair| config.rope_scaling.apply(frequency(pair))).collect();
        let table = |function: fn(f64) -> f64| {
            let angles = (positions.clone())
                .flat_map(|at| frequencies.iter().map(move |frequency| at as f64 * frequency));
            let values = angles.map(|angle| function(angle) as f32).collect();
            Tensor::from_vec(values, (positions.len(), pairs), &Device::Cpu)
        };
        Ok(Self { cos: table(f64::cos)?, sin: table(f64::sin)? })
    }

    /// `heads` has the shape (head, token, channel).
    pub(super) fn apply(&self, heads: &Tensor) -> Result<Tensor> {
        candle_nn::rotary_emb::rope(&heads.unsqueeze(0)?, &self.cos, &self.sin)?.squeeze(0)
    }
}
