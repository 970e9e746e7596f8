//! The arithmetic of a transformer's layers, on ndarray's matrices.
//!
//! It is a crate of its own so that this alone is fully optimized, in a debug build too. For that to
//! hold, nothing public here is generic.

mod attention;
mod projection;

pub use attention::{Cache, Rotation};
use half::{bf16, f16};
use ndarray::{Array1, Array2, Zip};
pub use projection::Projection;

/// A row for each token, and a column for each channel.
pub type Matrix = Array2<f32>;

/// How a weight is stored. Each is little-endian.
#[derive(Clone, Copy)]
pub enum Precision {
    Bf16,
    F16,
    F32,
}

impl Precision {
    /// Reads weights, widened to 32 bits.
    pub fn widen(self, bytes: &[u8]) -> Vec<f32> {
        let halves = bytes.as_chunks().0.iter();
        match self {
            Self::Bf16 => halves.map(|bytes| bf16::from_le_bytes(*bytes).to_f32()).collect(),
            Self::F16 => halves.map(|bytes| f16::from_le_bytes(*bytes).to_f32()).collect(),
            Self::F32 => bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect(),
        }
    }
}

/// Divides each token by the root of its mean square, and then weights its channels.
pub struct RmsNorm {
    pub weight: Array1<f32>,
    pub epsilon: f32,
}

impl RmsNorm {
    pub fn forward(&self, input: &Matrix) -> Matrix {
        let mut output = input * &self.weight;
        for (token, mut normed) in input.rows().into_iter().zip(output.rows_mut()) {
            normed /= (token.dot(&token) / token.len() as f32 + self.epsilon).sqrt();
        }
        output
    }
}

/// `values`, each multiplied by the SiLU of its gate.
pub fn swiglu(gates: &Matrix, mut values: Matrix) -> Matrix {
    Zip::from(&mut values)
        .and(gates)
        .for_each(|value, gate| *value *= gate / (1.0 + (-gate).exp()));
    values
}

/// Adds what a layer has made to the state that it was made from.
pub fn add_residual(state: &mut Matrix, change: &Matrix) {
    *state += change;
}
