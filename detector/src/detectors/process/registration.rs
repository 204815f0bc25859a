//! Connects the process detector to the detector registry.

use super::{ProcessModel, ProcessTrainer};
use crate::asset::device::Device;
use crate::behaviour::Behaviour;
use crate::detectors::merging::BaseModel;
use crate::detectors::{BoxedDetector, DetectorModel, InputSummary, Trainer, TrainerConfig};
use crate::handler::{ProgressCallback, TrainedModel};

impl Trainer for ProcessTrainer {
    type Model = ProcessModel;

    const IS_REQUIRED_IN_CHECKPOINT: bool = true;

    fn create(config: &TrainerConfig) -> Option<Self> {
        Some(ProcessTrainer::new(config.points))
    }

    fn train(self, input: &InputSummary, progress: ProgressCallback) -> TrainedModel<ProcessModel> {
        if input.has_rows || !input.devices.is_empty() {
            self.finish(input.thread_count, progress)
        } else {
            TrainedModel::default()
        }
    }

    fn train_addition(
        self,
        base: &BaseModel<ProcessModel>,
        input: &InputSummary,
        progress: ProgressCallback,
    ) -> TrainedModel<ProcessModel> {
        self.finish_addition(base, input.thread_count, progress)
    }
}

impl DetectorModel for ProcessModel {
    const DETECTOR_NAMES: &[&str] =
        &[Behaviour::UncommandedChange.metadata().detector, super::format::MENSA_DETECTOR_NAME];

    /// The detection engine creates the process detector, also without a model: the rules read its value cache.
    fn create_detector(&self, _: &[Device]) -> Option<BoxedDetector> {
        None
    }
}
