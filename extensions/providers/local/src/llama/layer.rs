//! One of a model's layers: attention, and then a feed-forward network.

use turnhouse_arithmetic::{Cache, Matrix, Projection, RmsNorm, Rotation, add_residual, swiglu};

use super::{Config, weights::Weights};
use crate::error::LocalError;

pub(super) struct Layer {
    attention_norm: RmsNorm,
    query: Projection,
    key: Projection,
    value: Projection,
    output: Projection,
    pub(super) cache: Cache,
    mlp_norm: RmsNorm,
    gate: Projection,
    up: Projection,
    down: Projection,
}

impl Layer {
    pub(super) fn load(weights: &Weights, name: &str, config: &Config) -> Result<Self, LocalError> {
        let &Config { hidden, intermediate, heads, kv_heads, head_size, .. } = config;
        let norm = |part| weights.norm(&format!("{name}.{part}"), config);
        let projection = |part, from, to| weights.projection(&format!("{name}.{part}"), from, to);
        Ok(Self {
            attention_norm: norm("input_layernorm")?,
            query: projection("self_attn.q_proj", hidden, heads * head_size)?,
            key: projection("self_attn.k_proj", hidden, kv_heads * head_size)?,
            value: projection("self_attn.v_proj", hidden, kv_heads * head_size)?,
            output: projection("self_attn.o_proj", heads * head_size, hidden)?,
            cache: Cache::new(kv_heads, head_size),
            mlp_norm: norm("post_attention_layernorm")?,
            gate: projection("mlp.gate_proj", hidden, intermediate)?,
            up: projection("mlp.up_proj", hidden, intermediate)?,
            down: projection("mlp.down_proj", intermediate, hidden)?,
        })
    }

    /// `state` is that of the tokens from position `start` on, and `rotation` is for those too.
    pub(super) fn forward(&mut self, state: &mut Matrix, start: usize, rotation: &Rotation) {
        let normed = self.attention_norm.forward(state);
        let keys = rotation.apply(self.key.forward(&normed));
        self.cache.store(start, &keys, &self.value.forward(&normed));
        let mixed = self.cache.attend(start, &rotation.apply(self.query.forward(&normed)));
        add_residual(state, &self.output.forward(&mixed));

        let normed = self.mlp_norm.forward(state);
        let gated = swiglu(&self.gate.forward(&normed), self.up.forward(&normed));
        add_residual(state, &self.down.forward(&gated));
    }
}
