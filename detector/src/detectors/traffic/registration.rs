//! Connects the traffic detector to the detector registry.

use super::{TrafficDetector, TrafficModel, TrafficTrainer};
use crate::asset::device::Device;
use crate::behaviour::Behaviour;
use crate::detectors::merging::BaseModel;
use crate::detectors::{BoxedDetector, DetectorModel, InputSummary, Trainer, TrainerConfig};
use crate::handler::{ProgressCallback, TrainedModel};

impl Trainer for TrafficTrainer {
    type Model = TrafficModel;

    const REQUIRES_PACKETS: bool = true;
    const IS_REQUIRED_IN_CHECKPOINT: bool = true;

    fn create(_: &TrainerConfig) -> Option<Self> {
        Some(TrafficTrainer::default())
    }

    fn train(self, input: &InputSummary, progress: ProgressCallback) -> TrainedModel<TrafficModel> {
        self.finish(input.devices, input.thread_count, progress)
    }

    fn train_addition(
        self,
        base: &BaseModel<TrafficModel>,
        input: &InputSummary,
        progress: ProgressCallback,
    ) -> TrainedModel<TrafficModel> {
        self.finish_addition(base, input.devices, input.thread_count, progress)
    }
}

impl DetectorModel for TrafficModel {
    const DETECTOR_NAMES: &[&str] = &[Behaviour::TrafficShift.metadata().detector];

    fn create_detector(&self, devices: &[Device]) -> Option<BoxedDetector> {
        Some(Box::new(TrafficDetector::new(self, devices)))
    }
}
