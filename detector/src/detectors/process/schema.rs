//! The stored layout of the process model and of its trainer.

use std::collections::BTreeSet;
use std::net::IpAddr;

use parsers::{Duration, Timestamp};
use serde::Serialize;
use smallvec::SmallVec;

use super::constant_run::ConstantRun;
use super::law::{Equation, Law, LawKind, Operand, SumTerm};
use super::migration::{ProcessModelV1, ProcessTrainerV1};
use super::model::ProcessModel;
use super::operating_range::OperatingRange;
use super::register_bits::BitRegisters;
use super::register_format::RegisterFormat;
use super::regression::{ColumnStats, Factor, FactorTransform, Regression, Term};
use super::relation::{NoiseModel, Relation, RelationModel, Thresholds};
use super::replay::{FingerprintIndex, RollingHash};
use super::report_times::ReportTimes;
use super::sampler::{ColumnState, ProcessImage};
use super::signal::{SignalKind, SignalProfile};
use super::subnet_groups::SubnetGroups;
use super::timing::TrainingCoverage;
use super::trainer::ProcessTrainer;
use super::training_set::{ChangeStats, TrainingRow, TrainingSet, VaryingCell};
use super::value_encoding::{ReportedFlags, ValueEncoding};
use super::window_autoencoder::{AutoencoderInput, WindowAutoencoder};
use crate::asset::device::{Device, DeviceId, PointKey};
use crate::asset::point_list::{ByteOrder, DataType, PointList, Sentinel};
use crate::asset::value_cache::{ValueCache, ValueChange, ValueSource};
use crate::ml::mensa::MensaModel;
use crate::storage::{DecodeError, Payload, Section, stored_schema};
use crate::util::sampling::SampleRate;

impl Section for ProcessModel {
    const NAME: &str = "process";
    const VERSION: u16 = 2;

    fn to_payload(&self) -> impl Serialize {
        self
    }

    fn decode(version: u16, payload: &mut Payload) -> Result<ProcessModel, DecodeError> {
        if version == 1 { payload.read_value().map(ProcessModelV1::migrate) } else { payload.read_value() }
    }
}

impl Section for ProcessTrainer {
    const NAME: &str = "process-trainer";
    const VERSION: u16 = 2;

    fn to_payload(&self) -> impl Serialize {
        self
    }

    fn decode(version: u16, payload: &mut Payload) -> Result<ProcessTrainer, DecodeError> {
        let mut trainer: ProcessTrainer =
            if version == 1 { payload.read_value().map(ProcessTrainerV1::migrate)? } else { payload.read_value()? };
        trainer.image.bit_registers = BitRegisters::new(&trainer.handler.points);
        Ok(trainer)
    }
}

stored_schema! {
    struct ProcessModel {
        coverage: TrainingCoverage,
        signals: Vec<SignalProfile>,
        constants: Vec<ConstantRun>,
        forced_points: Option<BTreeSet<PointKey>>,
        subnet_groups: SubnetGroups,
        ranges: Vec<OperatingRange>,
        relations: Vec<Relation>,
        autoencoders: Vec<WindowAutoencoder>,
    }
    struct TrainingCoverage { step_interval: Duration, step_count: u32 }
    struct ConstantRun { start: PointKey, value_count: u32, format: Option<RegisterFormat> }
    struct RegisterFormat { data_type: DataType, byte_order: ByteOrder }
    struct ValueEncoding { sentinels: Vec<Sentinel>, exponent_address: Option<u32>, companion: Option<u32> }
    struct SubnetGroups { boundaries: Vec<IpAddr> }

    enum SignalKind { Constant, State { is_rare: bool }, Counter, Analog }
    struct SignalProfile {
        source: ValueSource,
        format: Option<RegisterFormat>,
        encoding: Option<Box<ValueEncoding>>,
        primary_register: u8,
        offset: f32,
        kind: SignalKind,
        staleness_limit_steps: u32,
        change_count: u32,
        median_change: f32,
        counter_rate: Option<f32>,
        min: f32,
        max: f32,
        max_unchanged_steps: u32,
        stuck_limit_steps: Option<u32>,
        is_non_repeating: bool,
    }

    struct OperatingRange { low: f32, high: f32, is_zero_rare: bool }

    struct Relation {
        model: RelationModel,
        is_invariant: bool,
        is_local_invariant: bool,
        noise: NoiseModel,
        thresholds: Thresholds,
    }
    enum RelationModel { Law(Law), Regression(Regression) }
    struct Law { kind: LawKind, target: u32, equation: Equation, window_steps: u8 }
    enum LawKind { ApparentPower, Current, ApproximateCurrent, PowerFactor, Energy, Sum, Shared, Balance, Setpoint }
    enum Equation {
        Sum { terms: Vec<SumTerm>, offset: f64 },
        Quotient { scale: f64, dividend: Operand, divisors: Vec<Operand>, typical_divisor: f64 },
        Rate { counter: u32, scale: f64, lag_weight: f64 },
    }
    struct SumTerm { signal: u32, weight: f64 }
    enum Operand { Magnitude(u32), Hypotenuse { first: u32, second: u32, ratio: f64 } }
    struct NoiseModel { absolute_share: f32, reference_magnitude: f32, min_magnitude: f32, max_magnitude: f32 }
    struct Thresholds {
        residual_deviation: f32,
        bias_tolerance: f32,
        scatter_tolerance: f32,
        bias_limit: f32,
        scatter_limit: f32,
    }
    enum FactorTransform { Identity, Reciprocal, Lagged }
    struct Factor { signal: u32, transform: FactorTransform }
    struct Term { weight: f64, factors: SmallVec<Factor, 2>, stats: ColumnStats }
    struct ColumnStats { min: f64, max: f64, mean: f64, inverse_rms: f64 }
    struct Regression {
        target: u32,
        target_stats: ColumnStats,
        intercept: f64,
        terms: Vec<Term>,
        slope_uncertainty: f64,
    }

    struct AutoencoderInput { signal: u32, deviation: f32, max_magnitude: f32, error_threshold: f32, cusum_limit: f32 }
    struct WindowAutoencoder { inputs: Vec<AutoencoderInput>, score_threshold: f32, model: MensaModel }
}

stored_schema! {
    struct ProcessTrainer {
        image: ProcessImage,
        handler: TrainingSet,
        #[serde(skip)] changes: Vec<ValueChange>,
        #[serde(skip)] gap_addresses: BTreeSet<IpAddr>,
        step_interval: Duration,
        network_step_start: Option<Timestamp>,
        columns: Vec<ColumnState>,
        table_step_time: Option<Timestamp>,
    }
    struct ProcessImage {
        cache: ValueCache,
        has_responded: Vec<bool>,
        #[serde(skip)] bit_registers: BitRegisters,
        #[serde(skip)] report_times: ReportTimes,
        #[serde(skip)] host_units: BTreeSet<(Device, DeviceId)>,
    }
    struct ColumnState { cell: Option<u32>, has_value: bool }

    struct TrainingSet {
        points: PointList,
        step_count: u32,
        excluded_devices: BTreeSet<DeviceId>,
        varying_cells: Vec<VaryingCell>,
        first_seen_steps: Vec<u32>,
        reported_flags: ReportedFlags,
        rows: Vec<TrainingRow>,
        value_count: usize,
        #[serde(with = "crate::util::sampling::as_stride")] sample_rate: SampleRate,
        last_step_at: Option<Timestamp>,
        fingerprints: FingerprintIndex,
    }
    struct ReportedFlags { forced_cells: BTreeSet<u32>, nan_cells: BTreeSet<u32> }
    struct TrainingRow { step: u32, interval: Duration, values: Vec<f32> }
    struct VaryingCell {
        cell: u32,
        initial_value: f32,
        stats: ChangeStats,
        rolling_hash: RollingHash,
        has_changed: bool,
        unchanged_steps: u32,
        steps_since_refresh: u32,
    }
    struct ChangeStats {
        step_count: u32,
        refresh_count: u32,
        change_count: u32,
        max_unchanged_steps: u32,
        max_sentinel_steps: u32,
        has_repeated: bool,
    }

    struct RollingHash {
        hash: u64,
        position: u16,
        recent_magnitudes: [f32; 4],
        uncounted_novel_bits: u8,
        match_lag: u16,
        last_match_position: u16,
        novel_match_count: u8,
        #[serde(skip)] match_started_at: Timestamp,
    }
    struct FingerprintIndex { slots: Vec<u64>, max_slot_count: usize, inserted_count: usize, anchor_spacing: usize }
}
