//! A linear layer that uses every core, also for a lone token.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;
use rayon::prelude::*;

/// Fewer weights than this are not worth handing to another thread.
const MIN_BAND_WEIGHTS: usize = 32 * 1024;

/// Candle multiplies a matrix by a vector on one thread, and writing a reply is little else.
pub(super) struct Projection {
    whole: Linear,
    /// Views of `whole` that each give a run of its outputs.
    bands: Vec<Linear>,
}

impl Projection {
    pub(super) fn new(weight: Tensor, bias: Option<Tensor>) -> Result<Self> {
        let count = (weight.elem_count() / MIN_BAND_WEIGHTS).clamp(1, rayon::current_num_threads());
        let biases = bias.as_ref().map(|bias| bias.chunk(count, 0)).transpose()?;
        let mut biases = biases.into_iter().flatten();
        let bands = weight.chunk(count, 0)?.into_iter();
        let bands = bands.map(|rows| Linear::new(rows, biases.next())).collect();
        Ok(Self { whole: Linear::new(weight, bias), bands })
    }
}

impl Module for Projection {
    /// `input` has the shape (token, channel).
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        if input.dim(0)? > 1 {
            return self.whole.forward(input);
        }
        let outputs = self.bands.par_iter().map(|band| band.forward(input));
        Tensor::cat(&outputs.collect::<Result<Vec<_>>>()?, 1)
    }
}

#[cfg(test)]
mod tests {
    use candle_core::Device;
    use rayon::ThreadPoolBuilder;

    use super::*;

    #[test]
    fn uneven_bands_give_what_the_whole_does() -> Result<()> {
        // Small whole numbers, whose sums are exact in any order.
        let numbers = |count| Tensor::from_iter((0..count).map(|at| (at % 7) as f32), &Device::Cpu);
        let (weight, bias) = (numbers(1000 * 100)?.reshape((1000, 100))?, numbers(1000)?);
        let input = numbers(100)?.unsqueeze(0)?;
        let three_threads = ThreadPoolBuilder::new().num_threads(3).build().unwrap();
        let projection = three_threads.install(|| Projection::new(weight, Some(bias)))?;

        assert_eq!(projection.bands.len(), 3);
        let expected = projection.whole.forward(&input)?.to_vec2::<f32>()?;
        assert_eq!(projection.forward(&input)?.to_vec2::<f32>()?, expected);
        Ok(())
    }
}
