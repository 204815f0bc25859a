//! Samples each device's windows, trains a network for each protocol, and calibrates each device.

use std::net::IpAddr;

use parsers::{Event, Protocol};

use super::calibration::calibrate_thresholds;
use super::features::ModelFeatures;
use super::model::{DeviceCalibration, FederationSample, ProtocolNetwork, TrafficModel};
use super::network::{TRAINING_CONFIG, create_network, fit_scaler_to_features, scale_rows};
use super::windows::{MAX_DEVICES_WITH_WINDOWS, TrafficWindow, TrafficWindower, WINDOW_DURATION};
use crate::asset::device::Device;
use crate::handler::{DetectorOutput, EventHandler, MessageContext, ProgressCallback, TrainedModel};
use crate::ml::mensa::MensaModel;
use crate::ml::threshold::count_training_rows;
use crate::util::format::{format_count, format_duration, format_number};
use crate::util::parallel::map_in_parallel;
use crate::util::sampling::{HalvableSample, SampleRate, halve_largest, remove_alternate_blocks};

/// For all devices; about 60 MB of rows. Beyond it, the largest device sample is halved.
pub const MAX_SAMPLED_WINDOWS: usize = 250_000;
/// Windows are sampled in blocks, because calibration needs consecutive ones. Every device can keep one block.
const WINDOWS_PER_BLOCK: usize = 24;
const _: () = assert!(WINDOWS_PER_BLOCK * MAX_DEVICES_WITH_WINDOWS < MAX_SAMPLED_WINDOWS);
/// A device with fewer windows gets no model.
const MIN_WINDOW_COUNT: usize = 6;
/// With fewer windows, a device's infrequent behaviour is unknown, so its alerts have low severity.
const MIN_WINDOW_COUNT_FOR_PAGING: usize = 100;

/// Saving it discards the open window, as a discontinuity does.
#[derive(Default)]
pub struct TrafficTrainer {
    pub(super) windower: TrafficWindower,
    /// Indexed by device id.
    pub(super) samples: Vec<DeviceSample>,
    /// The total size of `samples`.
    pub(super) sampled_window_count: usize,
    /// The columns of the samples. A trainer that is resumed keeps those that it started with.
    pub(super) features: ModelFeatures,
}

/// A sample of one device's windows, spread evenly over the training period.
#[derive(Default)]
pub(super) struct DeviceSample {
    /// Row-major, in time order.
    pub rows: Vec<f32>,
    /// The master of each row.
    pub masters: Vec<IpAddr>,
    /// All of the device's windows, sampled or not.
    pub window_count: usize,
    pub rate: SampleRate,
}

impl EventHandler for TrafficTrainer {
    fn on_message(&mut self, context: &MessageContext, output: &mut DetectorOutput) {
        self.windower.on_message(context, output);
    }

    fn on_event(&mut self, event: &Event, output: &mut DetectorOutput) {
        self.windower.on_event(event, output);
        for window in self.windower.drain() {
            let index = window.device_id.index();
            if index >= self.samples.len() {
                self.samples.resize_with(index + 1, DeviceSample::default);
            }
            self.sampled_window_count += usize::from(self.samples[index].add_window(&window, &self.features));
        }
        while self.sampled_window_count > MAX_SAMPLED_WINDOWS
            && let Some(removed_count) = halve_largest(&mut self.samples)
        {
            self.sampled_window_count -= removed_count;
        }
    }
}

impl DeviceSample {
    /// Returns true if `window` was sampled.
    fn add_window(&mut self, window: &TrafficWindow, features: &ModelFeatures) -> bool {
        let is_sampled = self.rate.keeps_block((self.window_count / WINDOWS_PER_BLOCK) as u64);
        self.window_count += 1;
        if is_sampled {
            self.rows.extend(features.get_set(window.protocol).select(window.features()));
            self.masters.push(window.master);
        }
        is_sampled
    }

    /// Returns the most frequent master. It sorts `masters`, which then no longer correspond to `rows`.
    pub(super) fn find_main_master(&mut self) -> Option<IpAddr> {
        self.masters.sort_unstable();
        self.masters.chunk_by(IpAddr::eq).max_by_key(|run| run.len()).map(|run| run[0])
    }
}

impl HalvableSample for DeviceSample {
    fn item_count(&self) -> usize {
        self.masters.len()
    }

    fn halve(&mut self) {
        let feature_count = self.rows.len() / self.item_count();
        remove_alternate_blocks(&mut self.rows, WINDOWS_PER_BLOCK * feature_count);
        remove_alternate_blocks(&mut self.masters, WINDOWS_PER_BLOCK);
        self.rate.halve();
    }
}

impl TrafficTrainer {
    /// Trains the model. `devices` is indexed by device id.
    pub fn finish(
        self,
        devices: &[Device],
        thread_count: usize,
        progress: ProgressCallback,
    ) -> TrainedModel<TrafficModel> {
        self.fit_model(&TrafficModel::default(), devices, thread_count, progress)
    }

    /// A protocol for which `base` has a network keeps that network, which must have the trainer's features.
    pub(super) fn fit_model(
        self,
        base: &TrafficModel,
        devices: &[Device],
        thread_count: usize,
        progress: ProgressCallback,
    ) -> TrainedModel<TrafficModel> {
        let mut model = TrafficModel {
            features: self.features,
            devices: vec![None; self.samples.len().min(devices.len())],
            ..TrafficModel::default()
        };
        let mut samples: Vec<_> = self.samples.into_iter().take(devices.len()).enumerate().collect();
        samples.retain(|(_, sample)| sample.item_count() >= MIN_WINDOW_COUNT);
        let modelled_count = samples.len();
        let mut diagnostics = Vec::new();
        let mut tasks = Vec::new();
        for protocol in Protocol::ALL {
            let protocol_samples: Vec<_> =
                samples.extract_if(.., |(index, _)| devices[*index].protocol == protocol).collect();
            if protocol_samples.is_empty() {
                continue;
            }
            let window_count: usize = protocol_samples.iter().map(|(_, sample)| sample.window_count).sum();
            let network = base.find_network(protocol).cloned();
            let verb = if network.is_some() { "calibrated" } else { "trained" };
            diagnostics.push(format!(
                "Traffic model: {verb} MENSA on {} one-minute windows of {} traffic from {}.",
                format_number(window_count as f64),
                protocol.get_name(),
                format_count(protocol_samples.len(), "device")
            ));
            tasks.push((protocol, network, protocol_samples));
        }
        let protocol_models = map_in_parallel(
            tasks,
            thread_count,
            &mut |fraction| progress("Training MENSA on traffic", fraction),
            |(protocol, network, samples)| model.train_protocol(protocol, network, samples, modelled_count),
        );
        for ProtocolModel { network, calibrations, sample } in protocol_models {
            model.networks.push(network);
            model.samples.push(sample);
            for (device_index, calibration) in calibrations {
                model.devices[device_index] = Some(calibration);
            }
        }

        let format_window_count = |window_count: usize| format_duration(WINDOW_DURATION * window_count as i64);
        let undertrained_count =
            model.devices.iter().flatten().filter(|device| !device.has_sufficient_training).count();
        if undertrained_count > 0 {
            diagnostics.push(format!(
                "Traffic model: {undertrained_count} of {modelled_count} devices have less than {} of training \
                 traffic, so their traffic anomalies will have low severity.",
                format_window_count(MIN_WINDOW_COUNT_FOR_PAGING)
            ));
        }
        let min_duration = format_window_count(MIN_WINDOW_COUNT);
        if modelled_count == 0 {
            diagnostics.push(format!("Traffic model: not trained, because no device has {min_duration} of traffic."));
        } else if modelled_count < devices.len() {
            diagnostics.push(format!(
                "Traffic model: {} of {} devices are not covered. A device needs {min_duration} of traffic, and the \
                 limit is {} devices.",
                devices.len() - modelled_count,
                devices.len(),
                format_number(MAX_DEVICES_WITH_WINDOWS as f64)
            ));
        }
        TrainedModel { model: (modelled_count > 0).then_some(model), diagnostics }
    }
}

/// The part of a [`TrafficModel`] for one protocol.
struct ProtocolModel {
    network: ProtocolNetwork,
    /// Each with its device's id.
    calibrations: Vec<(usize, DeviceCalibration)>,
    sample: FederationSample,
}

impl TrafficModel {
    /// Trains the network of `protocol` unless `network` is given, and calibrates its devices.
    ///
    /// `samples` pairs each device's id with its sample. `device_count` counts the site's modelled devices.
    fn train_protocol(
        &self,
        protocol: Protocol,
        network: Option<MensaModel>,
        mut samples: Vec<(usize, DeviceSample)>,
        device_count: usize,
    ) -> ProtocolModel {
        let metadata = self.features.list_metadata(protocol);
        let feature_count = metadata.len();
        let mut training_rows = Vec::new();
        let mut scalers = Vec::new();
        for (_, sample) in &mut samples {
            let training_range = ..count_training_rows(sample.item_count()) * feature_count;
            let scaler = fit_scaler_to_features(&metadata, &sample.rows[training_range]);
            scale_rows(&scaler, &mut sample.rows);
            training_rows.extend_from_slice(&sample.rows[training_range]);
            scalers.push(scaler);
        }
        let network = network.unwrap_or_else(|| {
            let mut network = create_network(feature_count, TRAINING_CONFIG.seed);
            network.train(&training_rows, &TRAINING_CONFIG, &mut |_| {});
            network
        });

        let mut calibrations = Vec::new();
        for ((device_index, sample), scaler) in samples.iter_mut().zip(scalers) {
            let thresholds = calibrate_thresholds(&network, &sample.rows, &metadata, device_count);
            let calibration = sample.find_main_master().map(|master| DeviceCalibration {
                scaler,
                master,
                has_sufficient_training: sample.window_count >= MIN_WINDOW_COUNT_FOR_PAGING,
                overall_threshold: thresholds.overall,
                paging_threshold: thresholds.paging,
            });
            calibrations.extend(calibration.map(|calibration| (*device_index, calibration)));
        }
        let (device_indices, device_rows): (Vec<_>, Vec<_>) =
            samples.iter().map(|(index, sample)| (*index, sample.rows.as_slice())).unzip();
        let sample = FederationSample::new(protocol, feature_count, device_indices, &device_rows);
        ProtocolModel { network: ProtocolNetwork { protocol, network }, calibrations, sample }
    }
}
