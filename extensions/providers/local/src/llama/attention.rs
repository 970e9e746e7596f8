//! Grouped-query attention, with a cache that can be wound back to any position.

use std::ops::Range;

use candle_core::{DType, Device, Module, Result, Tensor};

use super::{Config, projection::Projection, rope::Rotation, weights::Weights};
use crate::fault::Fault;

/// What every layer needs to know of the tokens that are being read.
pub(super) struct Span {
    positions: Range<usize>,
    rotation: Rotation,
    /// Keeps each token from seeing those after it. A lone token has none.
    mask: Option<Tensor>,
}

impl Span {
    pub(super) fn new(config: &Config, positions: Range<usize>) -> Result<Self> {
        let mask = (positions.len() > 1).then(|| {
            let row =
                |at| (0..positions.end).map(move |seen| if seen > at { f32::MIN } else { 0.0 });
            let rows = positions.clone().flat_map(row).collect();
            Tensor::from_vec(rows, (positions.len(), positions.end), &Device::Cpu)
        });
        let rotation = Rotation::new(config, positions.clone())?;
        Ok(Self { mask: mask.transpose()?, rotation, positions })
    }
}

pub(super) struct Attention {
    query: Projection,
    key: Projection,
    value: Projection,
    output: Projection,
    /// Both have the shape (head, position, channel), with room for positions still to come.
    keys: Tensor,
    values: Tensor,
}

impl Attention {
    pub(super) fn load(
        weights: &Weights,
        name: &str,
        config: &Config,
    ) -> std::result::Result<Self, Fault> {
        let &Config { hidden, heads, kv_heads, head_size, .. } = config;
        let projection = |part, from, to| weights.projection(&format!("{name}.{part}"), from, to);
        let empty = || Tensor::zeros((kv_heads, 0, head_size), DType::F32, &Device::Cpu);
        Ok(Self {
            query: projection("q_proj", hidden, heads * head_size)?,
            key: projection("k_proj", hidden, kv_heads * head_size)?,
            value: projection("v_proj", hidden, kv_heads * head_size)?,
            output: projection("o_proj", heads * head_size, hidden)?,
            keys: empty()?,
            values: empty()?,
        })
    }

    /// Sizes the cache for `capacity` positions, and keeps the first `kept`.
    pub(super) fn resize(&mut self, kept: usize, capacity: usize) -> Result<()> {
        for cache in [&mut self.keys, &mut self.values] {
            let (heads, _, channels) = cache.dims3()?;
            let resized = Tensor::zeros((heads, capacity, channels), DType::F32, &Device::Cpu)?;
            if kept > 0 {
                resized.slice_set(&cache.narrow(1, 0, kept)?.contiguous()?, 1, 0)?;
            }
            *cache = resized;
        }
        Ok(())
    }

    /// `input` has the shape (token, channel).
    pub(super) fn forward(&mut self, input: &Tensor, span: &Span) -> Result<Tensor> {
        let Range { start, end } = span.positions;
        let count = end - start;
        let (kv_heads, _, head_size) = self.keys.dims3()?;
        let heads = |projection: &Projection| {
            projection
                .forward(input)?
                .reshape((count, (), head_size))?
                .transpose(0, 1)?
                .contiguous()
        };
        self.keys.slice_set(&span.rotation.apply(&heads(&self.key)?)?, 1, start)?;
        self.values.slice_set(&heads(&self.value)?, 1, start)?;

        // Heads that share keys become rows of one matrix, so the cache is never copied.
        let queries = span.rotation.apply(&heads(&self.query)?)?;
        let queries = (queries.reshape((kv_heads, (), head_size))? / (head_size as f64).sqrt())?;
        let mut scores = queries.matmul(&self.keys.narrow(1, 0, end)?.t()?)?;
        if let Some(mask) = &span.mask {
            let masked = scores.reshape(((), count, end))?.broadcast_add(mask)?;
            scores = masked.reshape(scores.shape())?;
        }
        let shares = candle_nn::ops::softmax_last_dim(&scores)?;
        let mixed = shares.matmul(&self.values.narrow(1, 0, end)?)?;
        let by_token = mixed.reshape(((), count, head_size))?.transpose(0, 1)?;
        self.output.forward(&by_token.reshape((count, ()))?)
    }
}
