//! Models and statistics over rows of numbers.

pub(crate) mod cusum;
pub mod knn;
pub(crate) mod least_squares;
pub mod mensa;
pub(crate) mod quantile_transform;
pub(crate) mod ridge_posterior;
pub mod scaler;
pub(crate) mod threshold;
pub(crate) mod vector;
