//! The Llama architecture, on candle's tensors.
//!
//! candle-transformers has one too, but it builds a hundred other models with it, and its cache
//! can neither be wound back to a shared prefix nor be left between two layers.

mod attention;
mod config;
mod projection;
mod rope;
mod weights;

use candle_core::{Device, Module, Tensor};
use candle_nn::RmsNorm;
pub(crate) use config::Config;

use self::{
    attention::{Attention, Span},
    projection::Projection,
    weights::Weights,
};
use crate::{fault::Fault, folder::Folder};

/// A prompt is read this many tokens at a time, which bounds both memory and the wait for a cancel.
const CHUNK_TOKENS: usize = 128;

/// Called between steps of long work, which ends if it fails.
pub(crate) type Checkpoint<'a> = &'a dyn Fn() -> Result<(), Fault>;

pub(crate) struct Llama {
    config: Config,
    embeddings: Tensor,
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
        checkpoint: Checkpoint,
    ) -> Result<Self, Fault> {
        let weights = Weights::open(folder, checkpoint)?;
        let &Config { vocabulary, hidden, .. } = config;
        let embeddings = weights.tensor("model.embed_tokens.weight", &[vocabulary, hidden])?;
        let head = if config.tied_embeddings {
            Projection::new(embeddings.clone(), None)?
        } else {
            weights.projection("lm_head", hidden, vocabulary)?
        };
        let layers = (0..config.layers)
            .map(|index| Layer::load(&weights, &format!("model.layers.{index}"), config))
            .collect::<Result<_, _>>()?;
        let norm = weights.norm("model.norm", config)?;
        Ok(Self { config: config.clone(), embeddings, layers, norm, head, cached: Vec::new() })
    }

    /// Makes room for `capacity` tokens that start with `prompt`. Returns how many of them the
    /// last call left in the cache.
    pub(crate) fn begin(&mut self, prompt: &[u32], capacity: usize) -> Result<usize, Fault> {
        let shared = self.cached.iter().zip(prompt).take_while(|(old, new)| old == new).count();
        // The last token is always read again, for its logits.
        let kept = shared.min(prompt.len().saturating_sub(1));
        self.cached.truncate(kept);
        for layer in &mut self.layers {
            layer.attention.resize(kept, capacity)?;
        }
        Ok(kept)
    }

    /// The scores for the token after `tokens`, which must extend those of the last call.
    pub(crate) fn next_logits(
        &mut self,
        tokens: &[u32],
        checkpoint: Checkpoint,
    ) -> Result<Vec<f32>, Fault> {
        loop {
            let positions = self.cached.len()..tokens.len().min(self.cached.len() + CHUNK_TOKENS);
            let chunk = &tokens[positions.clone()];
            let span = Span::new(&self.config, positions)?;
            let mut state = self.embeddings.index_select(&Tensor::new(chunk, &Device::Cpu)?, 0)?;
            for layer in &mut self.layers {
                checkpoint()?;
                state = layer.forward(&state, &span)?;
            }
            self.cached.extend(chunk);
            if self.cached.len() == tokens.len() {
                let last = state.narrow(0, chunk.len() - 1, 1)?;
                return Ok(last.apply(&self.norm)?.apply(&self.head)?.squeeze(0)?.to_vec1()?);
            }
        }
    }
}

struct Layer {
    attention_norm: RmsNorm,
    attention: Attention,
    mlp_norm: RmsNorm,
    gate: Projection,
    up: Projection,
    down: Projection,
}

impl Layer {
    fn load(weights: &Weights, name: &str, config: &Config) -> Result<Self, Fault> {
        let &Config { hidden, intermediate, .. } = config;
        Ok(Self {
            attention_norm: weights.norm(&format!("{name}.input_layernorm"), config)?,
            attention: Attention::load(weights, &format!("{name}.self_attn"), config)?,
            mlp_norm: weights.norm(&format!("{name}.post_attention_layernorm"), config)?,
            gate: weights.projection(&format!("{name}.mlp.gate_proj"), hidden, intermediate)?,
            up: weights.projection(&format!("{name}.mlp.up_proj"), hidden, intermediate)?,
            down: weights.projection(&format!("{name}.mlp.down_proj"), intermediate, hidden)?,
        })
    }

    fn forward(&mut self, state: &Tensor, span: &Span) -> candle_core::Result<Tensor> {
        let state =
            (state + self.attention.forward(&self.attention_norm.forward(state)?, span)?)?;
        let normed = self.mlp_norm.forward(&state)?;
        let gated = (self.gate.forward(&normed)?.silu()? * self.up.forward(&normed)?)?;
        state + self.down.forward(&gated)?
    }
}
