//! Grouped-query attention, with a cache that can be wound back to any position.

use std::ops::Range;

use ndarray::{Array2, Array3, ArrayViewMut1, Axis, s};
use rayon::prelude::*;

use crate::{Matrix, projection::dot_each_row};

/// One layer's keys and values for the tokens read so far, with room for those still to come.
pub struct Cache {
    /// By head, position and channel.
    keys: Array3<f32>,
    /// By head, channel and position, so that mixing them reads along rows too.
    values: Array3<f32>,
}

impl Cache {
    /// It has no room until it is resized.
    pub fn new(heads: usize, head_size: usize) -> Self {
        Self::with_capacity(heads, head_size, 0)
    }

    /// Sizes it for `capacity` positions, and keeps the first `kept`.
    pub fn resize(&mut self, kept: usize, capacity: usize) {
        let (heads, _, head_size) = self.keys.dim();
        let old = std::mem::replace(self, Self::with_capacity(heads, head_size, capacity));
        let (keys, values) = (s![.., ..kept, ..], s![.., .., ..kept]);
        self.keys.slice_mut(keys).assign(&old.keys.slice(keys));
        self.values.slice_mut(values).assign(&old.values.slice(values));
    }

    /// Stores the keys and values of the tokens from position `start` on.
    pub fn store(&mut self, start: usize, keys: &Matrix, values: &Matrix) {
        let (heads, _, head_size) = self.keys.dim();
        let positions = start..start + keys.nrows();
        for head in 0..heads {
            let channels = s![.., head * head_size..(head + 1) * head_size];
            self.keys.slice_mut(s![head, positions.clone(), ..]).assign(&keys.slice(channels));
            let values = values.slice(channels).reversed_axes();
            self.values.slice_mut(s![head, .., positions.clone()]).assign(&values);
        }
    }

    /// For each token from position `start` on, the mix of the values up to its own.
    pub fn attend(&self, start: usize, queries: &Matrix) -> Matrix {
        let (cached_heads, _, head_size) = self.keys.dim();
        let heads_sharing = queries.ncols() / head_size / cached_heads;
        let end = start + queries.nrows();
        let scale = (head_size as f32).sqrt().recip();
        let mut mixed = Matrix::zeros(queries.dim());
        let heads = queries.axis_chunks_iter(Axis(1), head_size);
        let heads = Vec::from_iter(heads.zip(mixed.axis_chunks_iter_mut(Axis(1), head_size)));
        heads.into_par_iter().enumerate().for_each(|(head, (queries, mixed))| {
            let cached = head / heads_sharing;
            let mut shares = Array2::zeros((queries.nrows(), end));
            dot_each_row(queries, self.keys.slice(s![cached, ..end, ..]), shares.view_mut());
            for (position, scores) in (start..).zip(shares.rows_mut()) {
                let (seen, mut later) = scores.split_at(Axis(0), position + 1);
                softmax(seen, scale);
                later.fill(0.0);
            }
            dot_each_row(shares.view(), self.values.slice(s![cached, .., ..end]), mixed);
        });
        mixed
    }

    fn with_capacity(heads: usize, head_size: usize, capacity: usize) -> Self {
        Self {
            keys: Array3::zeros((heads, capacity, head_size)),
            values: Array3::zeros((heads, head_size, capacity)),
        }
    }
}

fn softmax(mut scores: ArrayViewMut1<f32>, scale: f32) {
    let highest = scores.fold(f32::MIN, |highest, score| highest.max(*score));
    scores.mapv_inplace(|score| ((score - highest) * scale).exp());
    scores /= scores.sum();
}

/// The rotary embeddings of a run of positions. A table for a whole window would mostly go unused.
pub struct Rotation {
    /// The sine and cosine, by token and by pair of channels.
    angles: Array2<(f32, f32)>,
}

impl Rotation {
    /// There is a frequency for each pair of a head's channels.
    pub fn new(frequencies: &[f64], positions: Range<usize>) -> Self {
        let angles =
            Array2::from_shape_fn((positions.len(), frequencies.len()), |(token, pair)| {
                let (sin, cos) = ((positions.start + token) as f64 * frequencies[pair]).sin_cos();
                (sin as f32, cos as f32)
            });
        Self { angles }
    }

    /// Each channel in the first half of a head turns together with its twin in the second.
    pub fn apply(&self, mut heads: Matrix) -> Matrix {
        for (mut token, angles) in heads.rows_mut().into_iter().zip(self.angles.rows()) {
            for head in token.exact_chunks_mut(2 * angles.len()) {
                let (first, second) = head.split_at(Axis(0), angles.len());
                for ((x, y), (sin, cos)) in first.into_iter().zip(second).zip(angles) {
                    (*x, *y) = (*x * cos - *y * sin, *x * sin + *y * cos);
                }
            }
        }
        heads
    }
}
