//! The training data of one neighbourhood, with what the searches need to know about each signal.

use std::ops::Range;

use super::screening::{LogMatrix, SCREENING_ROW_COUNT};
use crate::asset::point_list::PointList;
use crate::asset::units::{Quantity, Units, parse_units};
use crate::detectors::process::operating_range::OperatingRange;
use crate::detectors::process::relation::MIN_ROW_COUNT;
use crate::detectors::process::sample::TrainingSeries;
use crate::detectors::process::signal::{SignalId, SignalKind, SignalProfile};
use crate::detectors::process::timing::TrainingCoverage;
use crate::ml::least_squares::LeastSquaresFit;
use crate::util::statistics::{compute_quantile, sort_finite};

/// An analog signal that can take part in a law.
pub struct Measurement {
    pub signal: SignalId,
    /// From the point list, with `si_factor` converting a raw value.
    pub units: Option<Units>,
    pub range: OperatingRange,
    /// The step in which it changes, if it is quantised or has a deadband. Otherwise zero.
    pub resolution: f64,
    /// Rows that are spread over the training period, in which it is well above zero.
    pub screening_rows: Vec<usize>,
    /// Its standard deviation in all rows.
    pub deviation: f64,
    /// `deviation` as a fraction of its smallest magnitude in `screening_rows`.
    pub relative_deviation: f64,
}

impl Measurement {
    fn new(signal: SignalId, units: Option<Units>, range: OperatingRange, series: &[f32]) -> Measurement {
        let screening_rows = select_screening_rows(series);
        let values: Vec<f64> = series.iter().filter(|value| value.is_finite()).map(|&value| value.into()).collect();
        let deviation = (LeastSquaresFit::new(&values).residual_sum_of_squares() / values.len() as f64).sqrt();
        let min_magnitude = screening_rows.iter().map(|&row| series[row].abs()).fold(f32::INFINITY, f32::min);
        let relative_deviation = deviation / f64::from(min_magnitude);
        let resolution = estimate_resolution(series);
        Measurement { signal, units, range, resolution, screening_rows, deviation, relative_deviation }
    }

    /// Returns false if the point list gives it units of none of `quantities`.
    pub fn may_be(&self, quantities: &[Quantity]) -> bool {
        self.units.is_none_or(|units| quantities.contains(&units.quantity))
    }

    pub fn may_be_power(&self) -> bool {
        self.may_be(&[Quantity::ActivePower, Quantity::ReactivePower, Quantity::ApparentPower])
    }

    /// Returns false if the point list gives the two measurements units of different quantities.
    pub fn may_equal(&self, other: &Measurement) -> bool {
        other.units.is_none_or(|units| self.may_be(&[units.quantity]))
    }
}

pub struct SearchData<'a> {
    /// All signals of the model.
    pub signals: &'a [SignalProfile],
    pub neighbourhood: Range<usize>,
    pub training: TrainingSeries<'a>,
    pub coverage: TrainingCoverage,
    /// In ascending order of signal.
    pub measurements: Vec<Measurement>,
    /// Has a column for each of `measurements`.
    pub logarithms: LogMatrix,
}

impl<'a> SearchData<'a> {
    /// `ranges` has one item for each of `signals`.
    pub fn new(
        signals: &'a [SignalProfile],
        ranges: &[OperatingRange],
        neighbourhood: Range<usize>,
        points: &PointList,
        training: TrainingSeries<'a>,
        coverage: TrainingCoverage,
    ) -> SearchData<'a> {
        let measurements = neighbourhood.clone().filter_map(|index| {
            let profile = &signals[index];
            let series = &training.series[index];
            let value_count = series.iter().filter(|value| !value.is_nan()).count();
            let info = profile.source.point().and_then(|key| points.get_info(key));
            let units = info.and_then(|info| {
                parse_units(&info.units).map(|units| Units { si_factor: units.si_factor * info.scale, ..units })
            });
            (profile.kind == SignalKind::Analog && value_count >= MIN_ROW_COUNT)
                .then(|| Measurement::new(index as SignalId, units, ranges[index], series))
        });
        let measurements: Vec<Measurement> = measurements.collect();
        let columns = Vec::from_iter(measurements.iter().map(|known| &training.series[known.signal as usize][..]));
        let logarithms = LogMatrix::new(&columns, training.row_count());
        SearchData { signals, measurements, logarithms, neighbourhood, training, coverage }
    }

    pub fn find_measurement(&self, signal: SignalId) -> Option<&Measurement> {
        let index = self.measurements.binary_search_by_key(&signal, |measurement| measurement.signal).ok()?;
        Some(&self.measurements[index])
    }

    pub fn get_series(&self, signal: SignalId) -> &[f32] {
        &self.training.series[signal as usize]
    }

    /// Returns true if the signals are on one device, or are both table columns.
    pub fn is_same_device(&self, left: SignalId, right: SignalId) -> bool {
        self.signals[left as usize].source.device() == self.signals[right as usize].source.device()
    }

    /// Iterates over the signals of the neighbourhood whose kind satisfies `is_match`.
    pub fn iter_signals(&self, is_match: impl Fn(SignalKind) -> bool) -> impl Iterator<Item = SignalId> {
        self.neighbourhood
            .clone()
            .filter(move |&index| is_match(self.signals[index].kind))
            .map(|index| index as SignalId)
    }
}

/// Returns the power of ten that is nearest to the magnitude of `value`, with its sign.
pub fn round_to_decade(value: f64) -> f64 {
    10_f64.powf(value.abs().log10().round()).copysign(value)
}

/// Returns true if `value` is within the fraction `tolerance` of a power of ten, of either sign.
pub fn is_near_decade(value: f64, tolerance: f64) -> bool {
    (value / round_to_decade(value) - 1.0).abs() <= tolerance
}

fn estimate_resolution(series: &[f32]) -> f64 {
    let pairs = series.array_windows().filter(|[earlier, later]| *earlier != 0.0 && *later != 0.0);
    let changes = sort_finite(pairs.map(|[earlier, later]| (later - earlier).abs()));
    let (unchanged, changed) = changes.split_at(changes.partition_point(|&change| change == 0.0));
    if unchanged.len() * 4 > changes.len() { compute_quantile(changed, 0.1).into() } else { 0.0 }
}

/// Returns rows in which the magnitude of `series` is in the upper two thirds of its non-zero values. Consecutive
/// items are far apart in time.
fn select_screening_rows(series: &[f32]) -> Vec<usize> {
    let magnitudes = sort_finite(series.iter().map(|value| value.abs()).filter(|&magnitude| magnitude > 0.0));
    let threshold = compute_quantile(&magnitudes, 0.33).max(0.03 * compute_quantile(&magnitudes, 0.99));
    let rows: Vec<usize> = (0..series.len()).filter(|&row| series[row].abs() >= threshold).collect();
    let golden_ratio = (5_f64.sqrt() - 1.0) / 2.0;
    let select_row = |index: usize| rows[((index as f64 * golden_ratio + 0.3).fract() * rows.len() as f64) as usize];
    (0..SCREENING_ROW_COUNT.min(rows.len())).map(select_row).collect()
}
