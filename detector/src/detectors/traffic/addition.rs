//! Trains an addition to a traffic model. It keeps the networks, and calibrates each schedule that is new to them.

use parsers::Protocol;

use super::features::FeatureMetadata;
use super::model::{DeviceCalibration, TrafficModel};
use super::network::{fit_scaler_to_features, scale_rows};
use super::persistence::{MIN_RUN_LENGTH, PersistenceFilter};
use super::trainer::{DeviceSample, TrafficTrainer};
use crate::asset::device::{Device, DeviceTable};
use crate::detectors::merging::BaseModel;
use crate::handler::{ProgressCallback, TrainedModel};
use crate::ml::mensa::{MensaModel, MensaScores};
use crate::storage::FeatureSet;
use crate::util::format::format_list;
use crate::util::lasting_change::is_lasting_change;

/// Unless the windows need more, a feature of a new schedule has its former spread, or this fraction of its median.
const MAX_RELATIVE_SPREAD: f32 = 0.1;
const MAX_NAMED_DEVICES: usize = 6;

/// The unscaled windows of one device, with the network that scores them.
struct DeviceWindows<'a> {
    sample: &'a DeviceSample,
    network: &'a MensaModel,
    metadata: &'a [FeatureMetadata],
}

impl TrafficTrainer {
    /// `devices` is indexed by the trainer's device ids.
    pub fn finish_addition(
        mut self,
        base: &BaseModel<TrafficModel>,
        devices: &[Device],
        thread_count: usize,
        progress: ProgressCallback,
    ) -> TrainedModel<TrafficModel> {
        let base_ids = DeviceTable::new(base.devices);
        let mut alternatives = Vec::new();
        let mut transient_devices = Vec::new();
        for protocol in Protocol::ALL {
            let Some(network) = base.model.find_network(protocol) else { continue };
            self.select_features(protocol, base.model.features.get_set(protocol), devices);
            let metadata = &self.features.list_metadata(protocol);
            for (index, (sample, device)) in self.samples.iter().zip(devices).enumerate() {
                let Some(id) = base_ids.get_id(device).filter(|_| device.protocol == protocol) else { continue };
                let calibrations = base.model.iter_calibrations(id.index());
                let Some(first) = calibrations.clone().next() else { continue };
                let windows = DeviceWindows { sample, network, metadata };
                let all_windows = vec![true; sample.masters.len()];
                let is_shifted = calibrations.fold(all_windows, |flags, known| windows.flag_shifts(known, &flags));
                if is_lasting_change(&is_shifted) {
                    alternatives.extend(windows.calibrate_schedule(first, &is_shifted).map(|new| (index, vec![new])));
                } else if is_shifted.contains(&true) {
                    transient_devices.push(device);
                }
            }
        }
        let mut trained = self.fit_model(base.model, devices, thread_count, progress);
        // The diagnostics of a short training would describe the addition, and not the merged model.
        let has_new_device = devices.iter().any(|device| base_ids.get_id(device).is_none());
        trained.diagnostics.retain(|_| has_new_device);
        if let Some(model) = &mut trained.model {
            model.alternatives.extend(alternatives);
        }
        if !transient_devices.is_empty() {
            let devices = format_list(transient_devices.iter(), MAX_NAMED_DEVICES);
            trained
                .diagnostics
                .push(format!("Traffic model: a shift that did not last was not learned for {devices}."));
        }
        trained
    }

    /// Reduces the samples of `protocol` to `features`. They are discarded if they lack one of those features.
    fn select_features(&mut self, protocol: Protocol, features: &FeatureSet, devices: &[Device]) {
        let own_features = std::mem::replace(&mut self.features.0[protocol as usize], features.clone());
        let columns = FeatureSet::from_ids(features.get_ids().to_vec(), own_features.get_ids());
        for (sample, _) in self.samples.iter_mut().zip(devices).filter(|(_, device)| device.protocol == protocol) {
            let rows = sample.rows.chunks_exact(own_features.get_ids().len());
            match &columns {
                Ok(columns) => sample.rows = rows.flat_map(|row| columns.select(row)).collect(),
                Err(_) => *sample = DeviceSample::default(),
            }
        }
    }
}

impl DeviceWindows<'_> {
    /// Returns for each window whether it is one of `candidates`, and is part of a finding under `calibration`.
    fn flag_shifts(&self, calibration: &DeviceCalibration, candidates: &[bool]) -> Vec<bool> {
        let mut rows = self.sample.rows.clone();
        scale_rows(&calibration.scaler, &mut rows);
        let mut filter = PersistenceFilter::default();
        let mut scores = MensaScores::default();
        let mut is_shifted = vec![false; candidates.len()];
        for (index, row) in rows.chunks_exact(self.metadata.len()).enumerate() {
            self.network.score_into(row, &mut scores);
            let sustained = filter.add_window(row, &scores, self.metadata);
            if sustained.overall > calibration.overall_threshold || sustained.paging > calibration.paging_threshold {
                let run = (index + 1).saturating_sub(MIN_RUN_LENGTH)..=index;
                is_shifted[run.clone()].copy_from_slice(&candidates[run]);
            }
        }
        is_shifted
    }

    /// Returns a calibration for the shifted windows, with the thresholds of `known` and at least its spreads.
    fn calibrate_schedule(&self, known: &DeviceCalibration, is_shifted: &[bool]) -> Option<DeviceCalibration> {
        let mut shifted = DeviceSample::default();
        let windows = self.sample.rows.chunks_exact(self.metadata.len()).zip(&self.sample.masters);
        for ((row, master), _) in windows.zip(is_shifted).filter(|(_, is_shifted)| **is_shifted) {
            shifted.rows.extend(row);
            shifted.masters.push(*master);
        }
        let scaler = fit_scaler_to_features(self.metadata, &shifted.rows);
        let mut wide = DeviceCalibration { scaler, master: shifted.find_main_master()?, ..known.clone() };
        let mut narrow = wide.clone();
        for ((wide, narrow), known) in
            wide.scaler.scales.iter_mut().zip(&mut narrow.scaler.scales).zip(&known.scaler.scales)
        {
            wide.spread = wide.spread.max(known.spread);
            narrow.spread = wide.spread.min(known.spread.max(MAX_RELATIVE_SPREAD * wide.centre.abs()));
        }
        // An attack during the new schedule widens the fitted spreads, which would then hide its repetition.
        Some(if is_lasting_change(&self.flag_shifts(&narrow, is_shifted)) { wide } else { narrow })
    }
}
