//! The Gaussian posterior of the weights of a linear model, and the rounding of those weights to allowed values.

use super::least_squares::{dot_product, subtract_scaled};

pub struct RidgePosterior {
    pub means: Vec<f64>,
    covariance: Vec<Vec<f64>>,
    prior_deviations: Vec<f64>,
}

impl RidgePosterior {
    /// `gram` holds the inner products of the columns, and `target_products` those of the target with each column. A
    /// column whose prior deviation is zero keeps a weight of zero.
    pub fn new(
        gram: &[Vec<f64>],
        target_products: &[f64],
        prior_deviations: &[f64],
        noise_variance: f64,
    ) -> RidgePosterior {
        // The precision matrix of the weights in units of their prior deviations.
        let build_row = |(row, products): (usize, &Vec<f64>)| -> Vec<f64> {
            let scale = prior_deviations[row] / noise_variance;
            let cells = products.iter().zip(prior_deviations).enumerate();
            cells.map(|(column, (product, deviation))| product * deviation * scale + f64::from(row == column)).collect()
        };
        let mut covariance: Vec<Vec<f64>> = gram.iter().enumerate().map(build_row).collect();
        invert_positive_definite(&mut covariance);
        for (row, row_deviation) in covariance.iter_mut().zip(prior_deviations) {
            row.iter_mut().zip(prior_deviations).for_each(|(cell, deviation)| *cell *= row_deviation * deviation);
        }
        let compute_mean = |row: &Vec<f64>| dot_product(row, target_products) / noise_variance;
        let means = covariance.iter().map(compute_mean).collect();
        RidgePosterior { means, covariance, prior_deviations: prior_deviations.to_vec() }
    }

    /// Returns the number of weights that the data determines rather than the prior.
    pub fn count_effective_parameters(&self) -> f64 {
        let columns = self.prior_deviations.iter().enumerate().filter(|(_, deviation)| **deviation > 0.0);
        columns.map(|(column, deviation)| 1.0 - self.covariance[column][column] / deviation.powi(2)).sum()
    }

    /// Returns the correlation coefficient of the weights of two columns, whose prior deviations are not zero.
    pub fn compute_correlation(&self, first: usize, second: usize) -> f64 {
        self.covariance[first][second] / (self.covariance[first][first] * self.covariance[second][second]).sqrt()
    }

    /// Returns the means of the weights given that the weight of `column` is one. They are NaN if its prior deviation is
    /// zero.
    pub fn compute_conditional_means(&self, column: usize) -> Vec<f64> {
        let covariances = &self.covariance[column];
        let gain = (1.0 - self.means[column]) / covariances[column];
        self.means.iter().zip(covariances).map(|(mean, covariance)| mean + gain * covariance).collect()
    }

    /// Replaces each weight with `round_weight(column, mean)`. The weight that is nearest to its result and has the
    /// smallest variance goes first, and the others are conditioned on it.
    pub fn fix_weights(mut self, round_weight: impl Fn(usize, f64) -> f64) -> Vec<f64> {
        let mut free_columns: Vec<usize> =
            (0..self.means.len()).filter(|&column| self.prior_deviations[column] > 0.0).collect();
        loop {
            let measure_uncertainty = |column: usize| {
                let distance = self.means[column] - round_weight(column, self.means[column]);
                (self.covariance[column][column] + distance * distance) / self.prior_deviations[column].powi(2)
            };
            let uncertainties = free_columns.iter().map(|&column| measure_uncertainty(column)).enumerate();
            let Some((index, _)) = uncertainties.min_by(|left, right| left.1.total_cmp(&right.1)) else {
                return self.means;
            };
            let fixed = free_columns.remove(index);
            let weight = round_weight(fixed, self.means[fixed]);
            let shift = weight - std::mem::replace(&mut self.means[fixed], weight);
            let fixed_row = std::mem::take(&mut self.covariance[fixed]);
            for &column in free_columns.iter().filter(|_| fixed_row[fixed] > 0.0) {
                let gain = fixed_row[column] / fixed_row[fixed];
                self.means[column] += gain * shift;
                subtract_scaled(&mut self.covariance[column], gain, &fixed_row);
            }
        }
    }
}

/// Inverts `matrix` in place by Gauss-Jordan elimination, which needs no pivoting for a positive definite matrix.
fn invert_positive_definite(matrix: &mut [Vec<f64>]) {
    for pivot in 0..matrix.len() {
        let mut pivot_row = std::mem::take(&mut matrix[pivot]);
        let reciprocal = std::mem::replace(&mut pivot_row[pivot], 1.0).recip();
        pivot_row.iter_mut().for_each(|cell| *cell *= reciprocal);
        for row in matrix.iter_mut().filter(|row| !row.is_empty()) {
            let factor = std::mem::take(&mut row[pivot]);
            subtract_scaled(row, factor, &pivot_row);
        }
        matrix[pivot] = pivot_row;
    }
}
