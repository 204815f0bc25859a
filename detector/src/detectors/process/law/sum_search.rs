//! Finds signed sums of signals, such as an incomer and its feeders.
//!
//! Loads correlate too much for greedy selection, and noise spreads the weights of a plain regression over similar
//! signals. The weights of a sum are ±1 apart from the signals' scales, so the search uses integer bootstrapping: it
//! fixes the weight that is most certain to its nearest allowed value, conditions the others on it, and repeats.

use super::screening::TopCandidates;
use super::search_data::{Measurement, SearchData, round_to_decade};
use super::validation::MAX_UNEXPLAINED_VARIATION;
use super::{Equation, Law, LawKind, Operand, SumTerm, validate_law};
use crate::asset::units::Quantity;
use crate::detectors::process::relation::{INSTRUMENT_ACCURACY, Relation, RelationModel};
use crate::detectors::process::signal::SignalId;
use crate::ml::least_squares::{dot_product, root_mean_square};
use crate::ml::ridge_posterior::RidgePosterior;

/// The most rows that the search samples. It uses only the first three quarters of the training period, so that
/// validation includes rows that it has not seen.
const MAX_ROW_COUNT: usize = 768;
/// The weights that all terms of a sum may share: equal scales, a total with other units or decimal places, and the
/// mean of three phases.
const COMMON_WEIGHTS: [f64; 6] = [1.0, 1e-3, 1e3, 0.1, 10.0, 1.0 / 3.0];
/// The largest error of a candidate, as a fraction of the root sum of squares of its terms.
const MAX_SCREENING_ERROR: f64 = 0.025;
/// The standard deviation of a term's gain, from the ratio errors of its instruments and from losses.
const GAIN_DEVIATION: f64 = 0.01;
/// No gain may be further than this from one,
const MAX_GAIN_ERROR: f64 = 0.05;
/// and an unmetered constant load may add at most this fraction of the target.
const MAX_OFFSET: f64 = 0.1;
/// This fraction of the offset counts as error, so that a metered constant load is a term.
const OFFSET_COST: f64 = 0.02;
/// Removing a term must multiply the error by more than this.
const MIN_TERM_GAIN: f64 = 1.05;
/// Multiplies the error of a sum whose terms have different scales.
const MIXED_SCALE_PENALTY: f64 = 2.0;

/// The variance of the noise, as a fraction of a target's sum of squares. Errors are correlated in time, so the sample
/// counts as a few dozen independent rows.
const RELATIVE_NOISE_VARIANCE: f64 = INSTRUMENT_ACCURACY * INSTRUMENT_ACCURACY / 30.0;
/// A candidate is rejected early if it has this multiple of the residual variance that validation accepts.
const VARIANCE_MARGIN: f64 = 2.0;
/// The most columns among which the terms of one sum are searched. The cost of a search is cubic in it.
const MAX_TERM_COUNT: usize = 64;
/// A term is at most this multiple of the target. The error of its instrument would otherwise exceed a third of that.
const MAX_TERM_RATIO: f64 = 100.0;

/// The sampled values of the signals that can be terms.
struct SumSearch<'a> {
    measurements: Vec<&'a Measurement>,
    /// In SI units, where the point list has units.
    columns: Vec<Vec<f64>>,
    /// The inner products of `columns`, and the sum of each.
    gram: Vec<Vec<f64>>,
    totals: Vec<f64>,
    /// The weights with which all columns add up to zero. Fixing one weight gives the regression of its column on all
    /// others, so that one matrix inversion serves every target.
    joint_posterior: RidgePosterior,
}

/// A term of a candidate, with its weight before and after the gains are fitted.
#[derive(Clone, Copy)]
struct CandidateTerm {
    column: usize,
    nominal_weight: f64,
    weight: f64,
}

struct CandidateSum {
    terms: Vec<CandidateTerm>,
    offset: f64,
    /// The root mean square of the residual, with the cost of the offset.
    error: f64,
}

/// `representatives` is the result of `select_representatives`, and `laws` holds the laws found so far.
pub fn find_sums(data: &SearchData, representatives: &[SignalId], laws: &[Relation]) -> Vec<Relation> {
    find_sums_of_targets(data, representatives, laws, |_| true)
}

fn find_sums_of_targets(
    data: &SearchData,
    representatives: &[SignalId],
    laws: &[Relation],
    is_target: impl Fn(SignalId) -> bool,
) -> Vec<Relation> {
    let non_additive = list_non_additive_signals(laws);
    let is_term = |(measurement, representative): &(&Measurement, &SignalId)| {
        let mut duplicates = data.measurements.iter().zip(representatives).filter(|(_, other)| other == representative);
        measurement.signal == **representative
            && !duplicates.any(|(duplicate, _)| non_additive.contains(&duplicate.signal))
            && measurement.units.is_none_or(|units| units.quantity != Quantity::PowerFactor)
    };
    let terms = data.measurements.iter().zip(representatives).filter(is_term).map(|(measurement, _)| measurement);
    let search = SumSearch::new(data, terms.collect());
    let mut targets: Vec<usize> = (0..search.columns.len()).collect();
    targets.sort_by(|&left, &right| search.gram[right][right].total_cmp(&search.gram[left][left]));
    let mut sums: Vec<Relation> = Vec::new();
    for target in targets {
        let signal = search.measurements[target].signal;
        if is_target(signal) && sums.iter().all(|sum| !sum.model.list_signals().contains(&signal)) {
            sums.extend(search.find_sum(target).and_then(|law| validate_law(law, data)));
        }
    }
    sums
}

/// Removes each approximate current from `laws` whose target is a sum that includes its two powers. The hypotenuse of two similar
/// loads is nearly proportional to their sum, and such a law would exclude their incomer from [`find_sums`].
pub fn remove_approximated_sums(data: &SearchData, representatives: &[SignalId], laws: &mut Vec<Relation>) {
    let list_target_and_powers = |relation: &Relation| match &relation.model {
        RelationModel::Law(Law {
            kind: LawKind::ApproximateCurrent,
            target,
            equation: Equation::Quotient { dividend: Operand::Hypotenuse { first, second, .. }, .. },
            ..
        }) => Some([*target, *first, *second]),
        _ => None,
    };
    let other_laws = Vec::from_iter(laws.iter().filter(|law| list_target_and_powers(law).is_none()).cloned());
    let targets = Vec::from_iter(laws.iter().filter_map(list_target_and_powers).map(|[target, ..]| target));
    if !targets.is_empty() {
        let sums = find_sums_of_targets(data, representatives, &other_laws, |signal| targets.contains(&signal));
        let sums = Vec::from_iter(sums.iter().map(|sum| sum.model.list_signals()));
        let is_in_sum =
            |signals: [SignalId; 3]| sums.iter().any(|sum| signals.iter().all(|signal| sum.contains(signal)));
        laws.retain(|law| !list_target_and_powers(law).is_some_and(is_in_sum));
    }
}

/// Returns the signals that `laws` show to be currents, apparent powers, power factors or voltages. Currents add only
/// while all feeders have the same phase angle.
fn list_non_additive_signals(laws: &[Relation]) -> Vec<SignalId> {
    let mut signals = Vec::new();
    for relation in laws {
        if let RelationModel::Law(Law { kind, target, equation: Equation::Quotient { divisors, .. }, .. }) =
            &relation.model
        {
            signals.push(*target);
            if *kind != LawKind::PowerFactor {
                signals.extend(divisors.iter().copied().flat_map(Operand::list_signals));
            }
        }
    }
    signals
}

fn get_si_factor(measurement: &Measurement) -> f64 {
    measurement.units.map_or(1.0, |units| units.si_factor)
}

impl<'a> SumSearch<'a> {
    fn new(data: &SearchData, mut measurements: Vec<&'a Measurement>) -> SumSearch<'a> {
        let row_count = data.training.row_count() * 3 / 4;
        let sample_size = MAX_ROW_COUNT.min(row_count);
        let mut rows: Vec<usize> = (0..sample_size).map(|index| index * row_count / sample_size).collect();
        // The signals with the most values come first, and a signal is left out if it would cost too many rows.
        let is_missing = |measurement: &Measurement, row: usize| data.get_series(measurement.signal)[row].is_nan();
        measurements.sort_by_cached_key(|measurement| rows.iter().filter(|&&row| is_missing(measurement, row)).count());
        measurements.retain(|measurement| {
            let complete_rows: Vec<usize> = rows.iter().copied().filter(|&row| !is_missing(measurement, row)).collect();
            let is_kept = complete_rows.len() * 4 >= sample_size;
            if is_kept {
                rows = complete_rows;
            }
            is_kept
        });
        let extract_column = |measurement: &&Measurement| -> Vec<f64> {
            let series = data.get_series(measurement.signal);
            rows.iter().map(|&row| f64::from(series[row]) * get_si_factor(measurement)).collect()
        };
        let columns: Vec<Vec<f64>> = measurements.iter().map(extract_column).collect();
        let gram: Vec<Vec<f64>> =
            columns.iter().map(|left| columns.iter().map(|right| dot_product(left, right)).collect()).collect();
        let totals = columns.iter().map(|column| column.iter().sum()).collect();
        let get_deviation =
            |column: usize| if gram[column][column] > 0.0 { gram[column][column].sqrt().recip() } else { 0.0 };
        let deviations: Vec<f64> = (0..columns.len()).map(get_deviation).collect();
        let joint_posterior =
            RidgePosterior::new(&gram, &vec![0.0; columns.len()], &deviations, RELATIVE_NOISE_VARIANCE);
        SumSearch { measurements, columns, gram, totals, joint_posterior }
    }

    /// Returns the largest residual variance of the column `target` that could pass validation. A sum of signals with
    /// units need not explain the target's variation.
    fn compute_max_variance(&self, target: usize) -> f64 {
        match self.measurements[target] {
            Measurement { units: Some(_), .. } => f64::INFINITY,
            Measurement { deviation, .. } => VARIANCE_MARGIN * (MAX_UNEXPLAINED_VARIATION * deviation).powi(2),
        }
    }

    /// Returns the columns that are most significant in a regression of `target` on all others, in ascending order.
    /// Returns `None` if not even that regression explains `target`.
    fn select_term_columns(&self, target: usize) -> Option<Vec<usize>> {
        let weights = self.joint_posterior.compute_conditional_means(target);
        let squared_error: f64 =
            self.gram.iter().zip(&weights).map(|(row, weight)| weight * dot_product(row, &weights)).sum();
        // The target is one of the parameters.
        let fitted_count = self.joint_posterior.count_effective_parameters() - 1.0;
        let degrees_of_freedom = (self.columns[target].len() as f64 - fitted_count).max(1.0);
        (squared_error <= self.compute_max_variance(target) * degrees_of_freedom).then(|| {
            let is_term = |&column: &usize| {
                column != target
                    && self.gram[column][column] > 0.0
                    && self.measurements[column].may_equal(self.measurements[target])
            };
            let mut top = TopCandidates::new(MAX_TERM_COUNT);
            for column in (0..self.columns.len()).filter(is_term) {
                top.insert(-self.joint_posterior.compute_correlation(target, column).abs() as f32, column);
            }
            let mut columns: Vec<usize> = top.into_candidates().collect();
            columns.sort_unstable();
            columns
        })
    }

    /// Returns the best sum of at least two terms for the column `target`.
    fn find_sum(&self, target: usize) -> Option<Law> {
        let columns = self.select_term_columns(target)?;
        let compute_norm_ratio = |column: usize| (self.gram[target][target] / self.gram[column][column]).sqrt();
        let free_posterior = self.compute_posterior(target, &columns, compute_norm_ratio);
        if self.measure_error(target, &self.expand_weights(&columns, &free_posterior.means)) > MAX_SCREENING_ERROR {
            return None;
        }
        let mut candidates = Vec::new();
        for weight in COMMON_WEIGHTS {
            let compute_share = |column: usize| weight / compute_norm_ratio(column);
            let columns =
                Vec::from_iter(columns.iter().copied().filter(|&column| compute_share(column) <= MAX_TERM_RATIO));
            // All terms together must be about as large as the target.
            if columns.iter().copied().map(compute_share).sum::<f64>() > 0.5 {
                let round_weight = |_, mean: f64| weight * (mean / weight).round().clamp(-1.0, 1.0);
                let weights = self.compute_posterior(target, &columns, |_| weight).fix_weights(round_weight);
                candidates.push(self.expand_weights(&columns, &weights));
            }
        }
        let sums = candidates.into_iter().filter_map(|weights| self.refine_sum(target, &weights));
        let common = sums.reduce(|best, other| if other.error * MIN_TERM_GAIN < best.error { other } else { best });
        // Without a point list, each device may have its own scale. A term below 2% of the target is not resolved then.
        let min_weights = Vec::from_iter(columns.iter().map(|&column| 0.02 * compute_norm_ratio(column)));
        let mixed_weights = free_posterior
            .fix_weights(|index, mean| if mean.abs() < min_weights[index] { 0.0 } else { round_to_decade(mean) });
        let mixed_weights = self.expand_weights(&columns, &mixed_weights);
        let is_better = |mixed: &CandidateSum| {
            common.as_ref().is_none_or(|common| mixed.error * MIXED_SCALE_PENALTY < common.error)
        };
        let best = self.refine_sum(target, &mixed_weights).filter(is_better).or(common)?;
        self.to_law(target, &best)
    }

    /// Returns the posterior of the weights of `columns`. `get_prior_deviation` returns the standard deviation of a
    /// column's weight before the data is seen.
    fn compute_posterior(
        &self,
        target: usize,
        columns: &[usize],
        get_prior_deviation: impl Fn(usize) -> f64,
    ) -> RidgePosterior {
        let select_products = |row: usize| Vec::from_iter(columns.iter().map(|&column| self.gram[row][column]));
        let gram = Vec::from_iter(columns.iter().copied().map(select_products));
        let deviations = Vec::from_iter(columns.iter().copied().map(get_prior_deviation));
        RidgePosterior::new(&gram, &select_products(target), &deviations, self.estimate_noise_variance(target))
    }

    /// Returns a weight for every column, given the `weights` of `columns`. The others are zero.
    fn expand_weights(&self, columns: &[usize], weights: &[f64]) -> Vec<f64> {
        let mut all_weights = vec![0.0; self.columns.len()];
        columns.iter().zip(weights).for_each(|(&column, &weight)| all_weights[column] = weight);
        all_weights
    }

    fn estimate_noise_variance(&self, target: usize) -> f64 {
        RELATIVE_NOISE_VARIANCE * self.gram[target][target]
    }

    /// Returns the root mean square of the residual, as a fraction of that of all terms and the target.
    fn measure_error(&self, target: usize, weights: &[f64]) -> f64 {
        let mut squared_error = self.gram[target][target];
        let mut squared_magnitude = squared_error;
        for (column, &weight) in weights.iter().enumerate().filter(|(_, weight)| **weight != 0.0) {
            squared_error += weight * (dot_product(&self.gram[column], weights) - 2.0 * self.gram[column][target]);
            squared_magnitude += weight * weight * self.gram[column][column];
        }
        // Large terms that cancel each other must not make an error look small.
        (squared_error.max(0.0) / squared_magnitude.min(16.0 * self.gram[target][target])).sqrt()
    }

    /// Fits an offset, and a gain near one for each of `terms`.
    fn fit_gains(&self, target: usize, mut terms: Vec<CandidateTerm>) -> CandidateSum {
        let row_count = self.columns[target].len() as f64;
        // The offset is the weight of a last column of ones.
        let build_row = |column: usize| -> Vec<f64> {
            terms.iter().map(|term| self.gram[column][term.column]).chain([self.totals[column]]).collect()
        };
        let mut gram: Vec<Vec<f64>> = terms.iter().map(|term| build_row(term.column)).collect();
        gram.push(terms.iter().map(|term| self.totals[term.column]).chain([row_count]).collect());
        let target_products = build_row(target);
        let mut weights: Vec<f64> = terms.iter().map(|term| term.nominal_weight).chain([0.0]).collect();
        let residual_products: Vec<f64> =
            gram.iter().zip(&target_products).map(|(row, product)| product - dot_product(row, &weights)).collect();
        let mut deviations: Vec<f64> = weights.iter().map(|weight| GAIN_DEVIATION * weight.abs()).collect();
        deviations[terms.len()] = MAX_OFFSET * root_mean_square(&self.columns[target]);
        let posterior =
            RidgePosterior::new(&gram, &residual_products, &deviations, self.estimate_noise_variance(target));
        weights.iter_mut().zip(posterior.means).for_each(|(weight, correction)| *weight += correction);

        let fitted_square: f64 =
            gram.iter().zip(&weights).map(|(row, weight)| weight * dot_product(row, &weights)).sum();
        let squared_error = self.gram[target][target] - 2.0 * dot_product(&target_products, &weights) + fitted_square;
        let offset = weights[terms.len()];
        terms.iter_mut().zip(weights).for_each(|(term, weight)| term.weight = weight);
        CandidateSum { terms, offset, error: (squared_error.max(0.0) / row_count).sqrt().hypot(OFFSET_COST * offset) }
    }

    /// Fits the gains of the sum with `weights`, and removes the terms that only stand in for losses or noise. Returns
    /// `None` if the sum does not fit the column `target`.
    fn refine_sum(&self, target: usize, weights: &[f64]) -> Option<CandidateSum> {
        if self.measure_error(target, weights) > MAX_SCREENING_ERROR {
            return None;
        }
        let columns = weights.iter().enumerate().filter(|(_, weight)| **weight != 0.0);
        let terms = columns.map(|(column, &weight)| CandidateTerm { column, nominal_weight: weight, weight });
        let mut sum = self.fit_gains(target, terms.collect());
        if sum.error.powi(2) - (OFFSET_COST * sum.offset).powi(2) > self.compute_max_variance(target) {
            return None;
        }
        for index in (0..sum.terms.len()).rev() {
            let reduced = self.fit_gains(target, [&sum.terms[..index], &sum.terms[index + 1..]].concat());
            if reduced.error <= MIN_TERM_GAIN * sum.error {
                sum = reduced;
            }
        }
        let is_plausible =
            sum.terms.iter().all(|term| (term.weight / term.nominal_weight - 1.0).abs() <= MAX_GAIN_ERROR)
                && sum.offset.abs() <= MAX_OFFSET * root_mean_square(&self.columns[target]);
        is_plausible.then_some(sum)
    }

    /// Returns `None` for a single term, which the search for shared quantities covers.
    fn to_law(&self, target: usize, sum: &CandidateSum) -> Option<Law> {
        let target_factor = get_si_factor(self.measurements[target]);
        let to_raw_term = |term: &CandidateTerm| {
            let measurement = self.measurements[term.column];
            SumTerm { signal: measurement.signal, weight: term.weight * get_si_factor(measurement) / target_factor }
        };
        let mut terms: Vec<SumTerm> = sum.terms.iter().map(to_raw_term).collect();
        terms.sort_by_key(|term| term.signal);
        let equation = Equation::Sum { terms, offset: sum.offset / target_factor };
        (sum.terms.len() >= 2).then(|| Law::new(LawKind::Sum, self.measurements[target].signal, equation))
    }
}
