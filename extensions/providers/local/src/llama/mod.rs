//! The Llama architecture. Its cache can be wound back to a prefix that two prompts share, and its
//! work can be left between any two layers.

mod config;
mod layer;
mod rope;
mod weights;

pub(crate) use config::Config;
use ndarray::{ArcArray2, Axis};
use turnhouse_arithmetic::{Projection, RmsNorm, Rotation};

use self::{layer::Layer, weights::Weights};
use crate::{error::LocalError, folder::Folder};

/// A prompt is read this many tokens at a time, which bounds both memory and the wait for a cancel.
const CHUNK_TOKENS: usize = 128;

/// Called between steps of long work, which ends if it fails.
pub(crate) type CancelCheck<'a> = &'a dyn Fn() -> Result<(), LocalError>;

/// A model's weights in memory, with its cache of the tokens that it last read.
pub(crate) struct Llama {
    embeddings: ArcArray2<f32>,
    rope_frequencies: Vec<f64>,
    layers: Vec<Layer>,
    norm: RmsNorm,
    head: Projection,
    /// The tokens whose keys and values every layer has.
    cached: Vec<u32>,
}

impl Llama {
    pub(crate) fn load(
        folder: &Folder,
        config: &Config,
        check_canceled: CancelCheck,
    ) -> Result<Self, LocalError> {
        let weights = Weights::open(folder, check_canceled)?;
        let &Config { vocabulary, hidden, .. } = config;
        let embeddings = weights.matrix("model.embed_tokens.weight", vocabulary, hidden)?;
        let head = if config.tied_embeddings {
            Projection { weight: embeddings.clone(), bias: None }
        } else {
            weights.projection("lm_head", hidden, vocabulary)?
        };
        let layers = (0..config.layers)
            .map(|index| Layer::load(&weights, &format!("model.layers.{index}"), config))
            .collect::<Result<_, _>>()?;
        let norm = weights.norm("model.norm", config)?;
        let rope_frequencies = rope::frequencies(config);
        Ok(Self { embeddings, rope_frequencies, layers, norm, head, cached: Vec::new() })
    }

    /// Makes room for `capacity` tokens that start with `prompt`. Returns how many of them the
    /// last call left in the cache.
    pub(crate) fn begin(&mut self, prompt: &[u32], capacity: usize) -> usize {
        let shared = self.cached.iter().zip(prompt).take_while(|(old, new)| old == new).count();
        // The last token is always read again, for its logits.
        let kept = shared.min(prompt.len().saturating_sub(1));
        self.cached.truncate(kept);
        for layer in &mut self.layers {
            layer.cache.resize(kept, capacity);
        }
        kept
    }

    /// The scores for the token after `tokens`, which must extend those of the last call.
    pub(crate) fn next_logits(
        &mut self,
        tokens: &[u32],
        check_canceled: CancelCheck,
    ) -> Result<Vec<f32>, LocalError> {
        loop {
            let start = self.cached.len();
            let positions = start..tokens.len().min(start + CHUNK_TOKENS);
            let chunk = &tokens[positions.clone()];
            let rotation = Rotation::new(&self.rope_frequencies, positions);
            let rows = Vec::from_iter(chunk.iter().map(|token| *token as usize));
            if let Some(token) = rows.iter().find(|row| **row >= self.embeddings.nrows()) {
                return Err(LocalError::Missing(format!("embedding for token {token}")));
            }
            let mut state = self.embeddings.select(Axis(0), &rows);
            for layer in &mut self.layers {
                check_canceled()?;
                layer.forward(&mut state, start, &rotation);
            }
            self.cached.extend(chunk);
            if self.cached.len() == tokens.len() {
                let last = state.select(Axis(0), &[chunk.len() - 1]);
                return Ok(self.head.forward(&self.norm.forward(&last)).row(0).to_vec());
            }
        }
    }
}
