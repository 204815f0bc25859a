//! Incremental linear least squares by Gram-Schmidt orthogonalisation.

/// A column counts as linearly dependent if its part orthogonal to the others has at most this fraction of its squared
/// norm. Such a column adds only rounding error.
const COLLINEARITY_TOLERANCE: f64 = 1e-9;
const LANE_COUNT: usize = 8;

#[multiversion::multiversion(targets("x86_64+avx2"))]
pub fn dot_product(left: &[f64], right: &[f64]) -> f64 {
    // One sum for each lane allows vector instructions with a summation order that is the same in every build.
    let (left_chunks, left_remainder) = left.as_chunks::<LANE_COUNT>();
    let (right_chunks, right_remainder) = right.as_chunks::<LANE_COUNT>();
    let mut sums = [0.0; LANE_COUNT];
    for (left, right) in left_chunks.iter().zip(right_chunks) {
        for lane in 0..LANE_COUNT {
            sums[lane] += left[lane] * right[lane];
        }
    }
    let remainder_sum: f64 = left_remainder.iter().zip(right_remainder).map(|(left, right)| left * right).sum();
    sums.iter().sum::<f64>() + remainder_sum
}

/// Returns zero if `values` is empty.
pub fn root_mean_square(values: &[f64]) -> f64 {
    (dot_product(values, values) / values.len().max(1) as f64).sqrt()
}

/// Computes `vector -= factor * column`.
#[multiversion::multiversion(targets("x86_64+avx2"))]
pub fn subtract_scaled(vector: &mut [f64], factor: f64, column: &[f64]) {
    for (value, element) in vector.iter_mut().zip(column) {
        *value -= factor * element;
    }
}

/// A least-squares fit to which predictor columns are added one at a time.
#[derive(Clone)]
pub struct LeastSquaresFit {
    /// An orthonormal basis of the columns.
    basis: Vec<Vec<f64>>,
    /// For each basis vector, its coefficients as a linear combination of the columns.
    basis_coefficients: Vec<Vec<f64>>,
    residuals: Vec<f64>,
    /// The intercept, then the weight of each column.
    pub weights: Vec<f64>,
}

impl LeastSquaresFit {
    /// Fits `target` with an intercept only.
    pub fn new(target: &[f64]) -> LeastSquaresFit {
        let empty = LeastSquaresFit {
            basis: Vec::new(),
            basis_coefficients: Vec::new(),
            residuals: target.to_vec(),
            weights: Vec::new(),
        };
        empty.with_column(&vec![1.0; target.len()])
    }

    pub fn residual_sum_of_squares(&self) -> f64 {
        dot_product(&self.residuals, &self.residuals)
    }

    /// Returns by how much adding `column` would reduce the residual sum of squares.
    pub fn compute_gain(&self, column: &[f64]) -> f64 {
        let squared_norm = dot_product(column, column);
        let projected_squared_norm: f64 = self.basis.iter().map(|vector| dot_product(vector, column).powi(2)).sum();
        let orthogonal_squared_norm = squared_norm - projected_squared_norm;
        if orthogonal_squared_norm > COLLINEARITY_TOLERANCE * squared_norm {
            dot_product(&self.residuals, column).powi(2) / orthogonal_squared_norm
        } else {
            0.0
        }
    }

    /// Adds `column` and refits. A column that depends linearly on the earlier ones gets a weight of zero.
    pub fn with_column(mut self, column: &[f64]) -> LeastSquaresFit {
        let mut orthogonal = column.to_vec();
        let mut coefficients = vec![0.0; self.weights.len()];
        coefficients.push(1.0);
        for (vector, vector_coefficients) in self.basis.iter().zip(&self.basis_coefficients) {
            let projection = dot_product(vector, &orthogonal);
            subtract_scaled(&mut orthogonal, projection, vector);
            subtract_scaled(&mut coefficients, projection, vector_coefficients);
        }
        self.weights.push(0.0);
        let squared_norm = dot_product(&orthogonal, &orthogonal);
        if squared_norm > COLLINEARITY_TOLERANCE * dot_product(column, column) {
            orthogonal.iter_mut().chain(&mut coefficients).for_each(|value| *value /= squared_norm.sqrt());
            let projection = dot_product(&orthogonal, &self.residuals);
            subtract_scaled(&mut self.residuals, projection, &orthogonal);
            subtract_scaled(&mut self.weights, -projection, &coefficients);
            self.basis.push(orthogonal);
            self.basis_coefficients.push(coefficients);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fit_recovers_the_weights_and_ignores_a_duplicate_column() {
        let x: Vec<f64> = (0..21).map(f64::from).collect();
        let y: Vec<f64> = (0..21).map(|index| f64::from(index * index % 7)).collect();
        let target: Vec<f64> = x.iter().zip(&y).map(|(x, y)| 4.0 + 2.0 * x - 3.0 * y).collect();
        let partial_fit = LeastSquaresFit::new(&target).with_column(&x);
        assert!((partial_fit.compute_gain(&y) - partial_fit.residual_sum_of_squares()).abs() < 1e-6);
        assert_eq!(partial_fit.compute_gain(&x), 0.0);
        let weights = partial_fit.with_column(&x).with_column(&y).weights;
        assert!(weights.iter().zip([4.0, 2.0, 0.0, -3.0]).all(|(actual, expected)| (actual - expected).abs() < 1e-9));
    }
}
