//! Finds signals that measure the same quantity, and regulated values that follow a setpoint.

use super::screening::{RatioFit, TopCandidates, fit_ratio, gather_magnitudes, may_fit};
use super::search_data::{Measurement, SearchData, is_near_decade};
use super::validation::MAX_UNSHARED_VARIATION;
use super::{Equation, Law, LawKind, SumTerm, validate_law};
use crate::detectors::process::relation::Relation;
use crate::detectors::process::signal::{SignalId, SignalKind, SignalProfile};

/// The largest mean relative difference of a candidate pair.
const MAX_SCREENING_ERROR: f64 = 0.02;
/// Two meters of one quantity agree within this fraction, apart from their units.
const MAX_SCALE_ERROR: f64 = 0.012;
/// Each signal is compared with this many earlier ones, so that among three or more the faulty one can be isolated.
const LINK_COUNT: usize = 2;
/// The most earlier measurements that are fitted to one signal.
const MAX_FIT_COUNT: usize = 16;
/// The most candidates that are validated for one signal.
const MAX_ATTEMPT_COUNT: usize = 4;

struct Candidate {
    source: SignalId,
    fit: RatioFit,
}

pub fn find_shared_quantities(data: &SearchData) -> Vec<Relation> {
    let mut laws = Vec::new();
    for (index, target) in data.measurements.iter().enumerate() {
        let candidates = rank_sources(data, target, select_sources(data, index));
        laws.extend(validate_candidates(data, LawKind::Shared, target, candidates).take(LINK_COUNT));
        if target.range.is_regulated() {
            let settings = data.iter_signals(|kind| matches!(kind, SignalKind::State { .. }));
            let setpoints = settings.filter(|&signal| {
                let SignalProfile { min, max, .. } = data.signals[signal as usize];
                0.0 < min && min < max
            });
            let candidates = rank_sources(data, target, setpoints);
            laws.extend(validate_candidates(data, LawKind::Setpoint, target, candidates).next());
        }
    }
    laws
}

/// Returns true if `ratio` is that of two measurements of one quantity: a power of ten, also between line and phase
/// values.
pub fn has_equal_scales(ratio: f64) -> bool {
    [1.0, 3_f64.sqrt(), 3_f64.sqrt().recip()].iter().any(|factor| is_near_decade(ratio * factor, MAX_SCALE_ERROR))
}

/// Returns the largest error of a candidate for `target` that validation could accept.
fn compute_max_error(target: &Measurement) -> f64 {
    MAX_SCREENING_ERROR.min(MAX_UNSHARED_VARIATION * target.relative_deviation)
}

/// Returns the measurements before `target_index` that have the lowest estimated errors, in ascending order of signal.
fn select_sources(data: &SearchData, target_index: usize) -> impl Iterator<Item = SignalId> {
    let target = &data.measurements[target_index];
    let reciprocals = gather_magnitudes(data.get_series(target.signal), &target.screening_rows).map(f32::recip);
    let errors = data.logarithms.estimate_product_errors(&target.screening_rows, &reciprocals);
    let mut top = TopCandidates::new(MAX_FIT_COUNT);
    for (source, error) in data.measurements[..target_index].iter().zip(errors) {
        if may_fit(error, compute_max_error(target)) && source.may_equal(target) {
            top.insert(error, source.signal);
        }
    }
    let mut sources: Vec<SignalId> = top.into_candidates().collect();
    sources.sort_unstable();
    sources.into_iter()
}

/// Returns the `sources` that are nearly proportional to `target`, best first.
fn rank_sources(data: &SearchData, target: &Measurement, sources: impl Iterator<Item = SignalId>) -> Vec<Candidate> {
    let target_series = data.get_series(target.signal);
    let screen_source = |source| {
        let series = data.get_series(source);
        let ratios = target.screening_rows.iter().map(|&row| target_series[row] / series[row]);
        Some(Candidate { source, fit: fit_ratio(ratios, compute_max_error(target))? })
    };
    let mut candidates: Vec<Candidate> = sources.filter_map(screen_source).collect();
    candidates.sort_by(|left, right| left.fit.error.total_cmp(&right.fit.error));
    candidates
}

fn validate_candidates(
    data: &SearchData,
    kind: LawKind,
    target: &Measurement,
    candidates: Vec<Candidate>,
) -> impl Iterator<Item = Relation> {
    candidates.into_iter().take(MAX_ATTEMPT_COUNT).filter_map(move |Candidate { source, fit }| {
        // Two loads with one profile are proportional too, and in a few hours a load can look regulated.
        let is_one_quantity = if target.range.is_regulated() {
            has_equal_scales(fit.scale) || data.coverage.is_sufficient()
        } else {
            is_near_decade(fit.scale, MAX_SCALE_ERROR) && !data.is_same_device(source, target.signal)
        };
        let kind = if kind == LawKind::Shared && !is_one_quantity { LawKind::Balance } else { kind };
        let equation = Equation::Sum { terms: vec![SumTerm { signal: source, weight: fit.scale }], offset: 0.0 };
        validate_law(Law::new(kind, target.signal, equation), data)
    })
}

/// Returns, for each measurement of `data`, the first signal that measures the same quantity according to `laws`.
pub fn select_representatives(data: &SearchData, laws: &[Relation]) -> Vec<SignalId> {
    let mut representatives: Vec<SignalId> = data.measurements.iter().map(|measurement| measurement.signal).collect();
    for law in laws.iter().filter(|law| law.is_exact_law()) {
        let members = data.measurements.iter().zip(&representatives);
        let signals = law.model.list_signals();
        let merged: Vec<SignalId> =
            members.filter(|(measurement, _)| signals.contains(&measurement.signal)).map(|(_, &first)| first).collect();
        let first = merged.iter().copied().min().unwrap_or_default();
        representatives.iter_mut().filter(|signal| merged.contains(signal)).for_each(|signal| *signal = first);
    }
    representatives
}
