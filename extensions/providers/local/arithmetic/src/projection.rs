//! A linear layer that uses every core.

use ndarray::{
    ArcArray2, Array1, ArrayView2, ArrayViewMut2, Axis,
    linalg::{general_mat_mul, general_mat_vec_mul},
};
use rayon::prelude::*;

use crate::Matrix;

/// Fewer weights than this are not worth handing to another thread.
const MIN_BAND_WEIGHTS: usize = 32 * 1024;

pub struct Projection {
    /// A row for each channel of the output. A model's head may share it with its embeddings.
    pub weight: ArcArray2<f32>,
    pub bias: Option<Array1<f32>>,
}

impl Projection {
    /// Each thread takes one band of the weight's rows.
    pub fn forward(&self, input: &Matrix) -> Matrix {
        let rows = self.weight.nrows().div_ceil(self.bands());
        let mut output = Matrix::zeros((input.nrows(), self.weight.nrows()));
        let weights = self.weight.axis_chunks_iter(Axis(0), rows);
        Vec::from_iter(weights.zip(output.axis_chunks_iter_mut(Axis(1), rows)))
            .into_par_iter()
            .for_each(|(band, output)| dot_each_row(input.view(), band, output));
        if let Some(bias) = &self.bias {
            output += bias;
        }
        output
    }

    fn bands(&self) -> usize {
        (self.weight.len() / MIN_BAND_WEIGHTS).clamp(1, rayon::current_num_threads())
    }
}

/// Sets `output[i, j]` to the dot product of `left`'s row `i` and `right`'s row `j`.
pub(crate) fn dot_each_row(
    left: ArrayView2<f32>,
    right: ArrayView2<f32>,
    mut output: ArrayViewMut2<f32>,
) {
    // A product of matrices first copies both into blocks, which one row does not repay.
    if left.nrows() == 1 {
        general_mat_vec_mul(1.0, &right, &left.row(0), 0.0, &mut output.row_mut(0));
    } else {
        general_mat_mul(1.0, &left, &right.t(), 0.0, &mut output);
    }
}

#[cfg(test)]
mod tests {
    use rayon::ThreadPoolBuilder;

    use super::*;

    #[test]
    fn uneven_bands_give_what_the_whole_does() {
        // Small whole numbers, whose sums are exact in any order.
        let numbers = |shape| Matrix::from_shape_fn(shape, |(i, j)| ((i + 3 * j) % 7) as f32);
        let (weight, bias) = (numbers((1000, 100)), numbers((1, 1000)).row(0).to_owned());
        let projection = Projection { weight: weight.to_shared(), bias: Some(bias.clone()) };
        let three_threads = ThreadPoolBuilder::new().num_threads(3).build().unwrap();
        assert_eq!(three_threads.install(|| projection.bands()), 3);
        for tokens in [1, 5] {
            let input = numbers((tokens, 100));
            let output = three_threads.install(|| projection.forward(&input));
            assert_eq!(output, input.dot(&weight.t()) + &bias);
        }
    }
}
