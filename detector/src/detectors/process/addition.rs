//! Trains an addition to a process model, by testing that model against the new data.
//!
//! The addition has its own profile and range of each signal. Among the signals that the base model has too, it has the
//! relations and autoencoders of the base: unchanged if they hold, widened if the plant has changed, and omitted if
//! they no longer apply. Those that were fitted to the new data alone could fail on the old.

use std::collections::BTreeSet;

use super::gross_departure::has_range_check;
use super::model::ProcessModel;
use super::register_format::find_listed_value;
use super::relation::Relation;
use super::sample::{CurrentSample, TrainingSeries};
use super::signal::{SignalId, SignalKind, SignalProfile};
use super::signal_mapping::{SignalMapping, list_inputs};
use super::trainer::ProcessTrainer;
use super::window_autoencoder::WindowAutoencoder;
use super::window_monitor::WindowMonitor;
use crate::asset::point_list::{PointAddress, PointInfo};
use crate::asset::value_cache::ValueSource;
use crate::detectors::merging::BaseModel;
use crate::handler::{ProgressCallback, TrainedModel};
use crate::ml::mensa::MensaScores;
use crate::util::format::format_count;
use crate::util::lasting_change::is_lasting_change;

/// Tolerances are widened in steps of this factor.
const WIDENING_STEP: f32 = 1.25;
/// After a lasting change, the remaining violations are learned if they need no more than this factor.
const MAX_MARGINAL_WIDENING: f32 = 1.6;
/// A check that needs more is dropped. A law with a wide tolerance would confirm forged values.
const MAX_LAW_WIDENING: f32 = 3.0;
const MAX_WIDENING: f32 = 8.0;
/// After a lasting change, a value is stuck beyond this multiple of its longest constant period.
const STUCK_LIMIT_FACTOR: u32 = 3;

impl ProcessTrainer {
    pub fn finish_addition(
        mut self,
        base: &BaseModel<ProcessModel>,
        thread_count: usize,
        progress: ProgressCallback,
    ) -> TrainedModel<ProcessModel> {
        // Less data could suggest other data types, and the same registers would then be other signals.
        let points = &mut self.handler.points;
        for signal in &base.model.signals {
            if let (ValueSource::Point(key), Some(format)) = (&signal.source, signal.format)
                && !base.replaced_hosts.contains(&key.device.ip)
                && find_listed_value(points, key).is_none_or(|listed| listed.info.data_type.is_none())
            {
                let info = points.get_info(key).cloned().unwrap_or_else(|| PointInfo::from_name(key.to_string()));
                let sentinel = signal.encoding.as_ref().and_then(|encoding| encoding.sentinels.first().copied());
                let typed_info = PointInfo {
                    data_type: Some(format.data_type),
                    byte_order: format.byte_order,
                    exponent_address: info.exponent_address.or(signal.get_exponent_register().map(|key| key.address)),
                    sentinel: info.sentinel.or(sentinel),
                    ..info
                };
                points.0.insert(PointAddress::from_key(key), typed_info);
            }
        }
        self.fit_model(Some(base), thread_count, progress)
    }
}

/// Runs the checks of the base model on the rows of the addition.
struct Revalidator<'a> {
    signals: &'a [SignalProfile],
    training: TrainingSeries<'a>,
    /// The addition is as long as a first learning must be for its correlations to page.
    is_sufficient: bool,
    /// The signals that keep leaving their range in the base model.
    shifted_signals: BTreeSet<SignalId>,
    sample: CurrentSample,
    /// The checks that failed in an episode, and were left unchanged.
    episode_count: usize,
}

impl Revalidator<'_> {
    /// Returns the factor by which a check's tolerances must grow, or `None` if a lasting violation needs more than
    /// `max_factor`. `flag_rows` returns the violations under a factor. Unless `learns_episodes`, a clear violation in
    /// an episode stays one.
    fn find_widening(
        &mut self,
        learns_episodes: bool,
        max_factor: f32,
        flag_rows: impl Fn(f32, &mut CurrentSample) -> Vec<bool>,
    ) -> Option<f32> {
        let iter_factors = |first: f32, limit: f32| {
            std::iter::successors(Some(first), |factor| Some(factor * WIDENING_STEP))
                .take_while(move |factor| *factor <= limit)
        };
        let sample = &mut self.sample;
        if !flag_rows(1.0, sample).contains(&true) {
            return Some(1.0);
        }
        let lasting_factor =
            iter_factors(1.0, max_factor).find(|factor| !is_lasting_change(&flag_rows(*factor, sample)))?;
        let has_changed = lasting_factor > 1.0;
        let marginal_limit = lasting_factor * if has_changed { MAX_MARGINAL_WIDENING } else { 1.0 };
        let limit = if learns_episodes { max_factor.max(marginal_limit) } else { marginal_limit };
        let factor = iter_factors(lasting_factor, limit).find(|factor| !flag_rows(*factor, sample).contains(&true));
        self.episode_count += usize::from(factor.is_none());
        // Later data of the changed plant needs a margin.
        Some(factor.unwrap_or(lasting_factor) * if has_changed { WIDENING_STEP } else { 1.0 })
    }

    /// Returns true if one of `signals` is in a new season. The base model had no evidence about such rows, so the
    /// addition is trusted like a first learning.
    fn has_new_season(&self, signals: &[SignalId]) -> bool {
        self.is_sufficient && signals.iter().any(|signal| self.shifted_signals.contains(signal))
    }

    fn adapt_relation(&mut self, relation: Relation) -> Option<Relation> {
        let Revalidator { signals, training, is_sufficient, .. } = *self;
        if is_sufficient
            && let Some(extended) = relation.extend_ranges(training)
            && !extended
                .widen_tolerances(1.0 / WIDENING_STEP)
                .flag_violations(signals, training, &mut self.sample)
                .contains(&true)
        {
            return Some(extended);
        }
        let max_factor = match relation.model.law_kind() {
            Some(kind) if kind.is_exact() => MAX_LAW_WIDENING,
            // An approximate law that keeps failing rests on an assumption that the plant no longer meets.
            Some(_) => 1.0,
            None => MAX_WIDENING,
        };
        let factor = self.find_widening(
            !relation.is_exact_law() && self.has_new_season(&relation.model.list_signals()),
            max_factor,
            |factor, sample| relation.widen_tolerances(factor).flag_violations(signals, training, sample),
        )?;
        Some(relation.widen_tolerances(factor))
    }

    fn adapt_autoencoder(&mut self, autoencoder: WindowAutoencoder) -> Option<WindowAutoencoder> {
        let training = self.training;
        let inputs = list_inputs(&autoencoder);
        let widen_thresholds = |factor: f32| {
            let mut widened = autoencoder.clone();
            widened.inputs.iter_mut().for_each(|input| input.error_threshold *= factor);
            widened
        };
        let factor = self.find_widening(self.has_new_season(&inputs), MAX_WIDENING, |factor, sample| {
            let mut monitor = WindowMonitor::new(widen_thresholds(factor), 1);
            let mut scores = MensaScores::default();
            let is_violated = |row: usize| {
                if !training.is_consecutive[row] {
                    monitor.reset();
                }
                sample.load_row(training, row, &inputs);
                monitor.push_sample(sample, &mut scores) && monitor.update_cusums(&scores, Default::default()).is_some()
            };
            (0..training.row_count()).map(is_violated).collect()
        })?;
        Some(widen_thresholds(factor))
    }
}

impl ProcessModel {
    /// Keeps the episodes that `base` would report out of this addition: it sets a gross departure in `series` to NaN,
    /// and keeps the stuck-value limits of `base`. Returns the number of signals that had such an episode.
    pub(super) fn mask_episodes(&mut self, base: &ProcessModel, series: &mut [Vec<f32>]) -> usize {
        let mut masked_count = 0;
        for (base_index, index) in SignalMapping::match_signals(&base.signals, &self.signals).iter_pairs() {
            let known = &base.signals[base_index];
            let values = &mut series[index];
            adapt_stuck_limit(&mut self.signals[index], known, values);
            let Some(range) = base.ranges.get(base_index).filter(|_| has_range_check(known, base.coverage)) else {
                continue;
            };
            let plausible_values = range.compute_plausible_values(base.coverage);
            let is_departure = |value: &f32| value.is_finite() && !plausible_values.contains(value);
            if !is_lasting_change(&Vec::from_iter(values.iter().map(is_departure))) {
                masked_count += usize::from(values.iter().any(|value| is_departure(value) && !range.is_zero(*value)));
                values.iter_mut().filter(|value| is_departure(value)).for_each(|value| *value = f32::NAN);
            }
        }
        masked_count
    }

    /// Replaces the relations and autoencoders among known signals by those of `base`. `masked_count` is the result of
    /// [`ProcessModel::mask_episodes`]. Returns a diagnostic if an episode was not learned.
    pub(super) fn adopt_base(
        &mut self,
        base: &BaseModel<ProcessModel>,
        training: TrainingSeries,
        masked_count: usize,
    ) -> Option<String> {
        let mapping = SignalMapping::match_signals(&base.model.signals, &self.signals);
        let missing_values = vec![f32::NAN; self.signals.len()];
        let is_shifted = |&(base_index, index): &(usize, usize)| {
            let range = base.model.ranges[base_index];
            let is_outside = |value: &f32| value.is_finite() && !range.is_near(*value) && !range.is_zero(*value);
            is_lasting_change(&Vec::from_iter(training.series[index].iter().map(is_outside)))
                && base.model.signals[base_index].kind == SignalKind::Analog
        };
        let mut revalidator = Revalidator {
            signals: &self.signals,
            training,
            is_sufficient: self.coverage.is_sufficient(),
            sample: CurrentSample {
                values: missing_values.clone(),
                lagged_values: missing_values,
                ..CurrentSample::default()
            },
            shifted_signals: mapping.iter_pairs().filter(is_shifted).map(|(_, index)| index as SignalId).collect(),
            episode_count: masked_count,
        };
        let relations = base.model.relations.iter().filter_map(|relation| mapping.map_relation(relation));
        let mut relations = Vec::from_iter(relations.filter_map(|relation| revalidator.adapt_relation(relation)));
        let autoencoders =
            base.model.autoencoders.iter().filter_map(|autoencoder| mapping.map_autoencoder(autoencoder));
        let mut autoencoders =
            Vec::from_iter(autoencoders.filter_map(|autoencoder| revalidator.adapt_autoencoder(autoencoder)));
        let episode_count = revalidator.episode_count;

        let settled_signals = self.list_settled_signals(base, &mapping);
        let is_much_longer = self.coverage.duration() / 2 >= base.model.coverage.duration();
        let supersedes_base = is_much_longer && !base.model.coverage.is_sufficient();
        let is_unsettled =
            |signals: &[SignalId]| supersedes_base || signals.iter().any(|signal| !settled_signals.contains(signal));
        let get_key =
            |relation: &Relation| (relation.model.law_kind(), BTreeSet::from_iter(relation.model.list_signals()));
        let known_keys = BTreeSet::from_iter(relations.iter().map(get_key));
        relations.extend(self.relations.drain(..).filter(|relation| {
            !known_keys.contains(&get_key(relation))
                && (is_unsettled(&relation.model.list_signals()) || (is_much_longer && relation.is_exact_law()))
        }));
        let grouped_signals = BTreeSet::from_iter(autoencoders.iter().flat_map(list_inputs));
        autoencoders.extend(self.autoencoders.drain(..).filter(|autoencoder| {
            let inputs = list_inputs(autoencoder);
            is_unsettled(&inputs) && !inputs.iter().all(|signal| grouped_signals.contains(signal))
        }));
        self.relations = relations;
        self.autoencoders = autoencoders;
        (episode_count > 0).then(|| {
            let checks = format_count(episode_count, "check");
            format!("Measurements: {checks} of the profile failed only for a time, which was not learned as normal.")
        })
    }

    /// Returns the signals that `base` has learned in full. It has not if their device was replaced, if they were
    /// constant, or if none of the device's signals has an autoencoder, as after a short extension.
    fn list_settled_signals(&self, base: &BaseModel<ProcessModel>, mapping: &SignalMapping) -> BTreeSet<SignalId> {
        let signals = &base.model.signals;
        let inputs = base.model.autoencoders.iter().flat_map(list_inputs);
        let learned_devices = BTreeSet::from_iter(inputs.map(|signal| signals[signal as usize].source.device()));
        let is_settled = |known: &SignalProfile| {
            let device = known.source.device();
            known.kind != SignalKind::Constant
                && device.is_none_or(|device| !base.replaced_hosts.contains(&device.ip))
                && (learned_devices.contains(&device) || !self.coverage.is_sufficient())
        };
        mapping
            .iter_pairs()
            .filter(|(known, _)| is_settled(&signals[*known]))
            .map(|(_, index)| index as SignalId)
            .collect()
    }
}

/// Gives `signal` the stuck-value limit of `known`, unless its `values` now stay constant for longer as a rule.
fn adapt_stuck_limit(signal: &mut SignalProfile, known: &SignalProfile, values: &[f32]) {
    let Some(limit) = known.stuck_limit_steps else { return };
    let min_length = (limit / 2) as usize * signal.steps_per_poll().max(1) as usize;
    let flag_run = |run: &[f32]| std::iter::repeat_n(run.len() > min_length && run[0] != 0.0, run.len());
    let is_constant = Vec::from_iter(values.chunk_by(|left, right| left == right).flat_map(flag_run));
    // A value that never changes is frozen, and not slower.
    if signal.change_count > 0 && is_lasting_change(&is_constant) {
        signal.stuck_limit_steps = Some(limit.max(signal.max_unchanged_steps.saturating_mul(STUCK_LIMIT_FACTOR)));
    } else {
        signal.stuck_limit_steps = Some(limit);
        signal.max_unchanged_steps = signal.max_unchanged_steps.min(known.max_unchanged_steps);
    }
}
