//! The traits that a detector implements in order to be listed in the registry.

use super::merging::{BaseModel, MergeableModel};
use crate::asset::device::Device;
use crate::asset::point_list::PointList;
use crate::handler::{EventHandler, ProgressCallback, TrainedModel};
use crate::records::Label;
use crate::storage::Section;

/// Collects training data from events, and trains a model from it. Its section is saved in the learning checkpoint.
pub trait Trainer: EventHandler + Section {
    type Model: DetectorModel;

    /// If true, the trainer also receives the input within labelled attacks. Otherwise an attack is a discontinuity.
    const RECEIVES_ATTACKS: bool = false;
    /// If true, [`Trainer::train`] is skipped when the input held no packets, and otherwise runs directly after the
    /// baseline is built, before that of the other trainers.
    const REQUIRES_PACKETS: bool = false;
    /// If true, a checkpoint without this trainer's section is damaged. A new detector leaves it false, because
    /// existing checkpoints lack its section.
    const IS_REQUIRED_IN_CHECKPOINT: bool = false;

    /// Called when learning starts. Returns `None` if the detector does not apply to `config`.
    fn create(config: &TrainerConfig) -> Option<Self>;

    /// Called after the last event.
    fn train(self, input: &InputSummary, progress: ProgressCallback) -> TrainedModel<Self::Model>;

    /// Called instead of [`Trainer::train`] if the result will be merged into `base`. A trainer overrides it to test
    /// `base` against the new data, which [`MergeableModel::merge`] no longer has.
    fn train_addition(
        self,
        _base: &BaseModel<Self::Model>,
        input: &InputSummary,
        progress: ProgressCallback,
    ) -> TrainedModel<Self::Model> {
        self.train(input, progress)
    }
}

/// A trained model. Its section is saved in the profile.
pub trait DetectorModel: Section + Clone + MergeableModel {
    /// The names under which its detector reports findings. `evaluate` runs each of them alone.
    const DETECTOR_NAMES: &[&str] = &[];

    /// Returns the handler that scores events with this model. `devices` is the profile's list, indexed by device id.
    ///
    /// Returns `None` if there is no handler to run, or if the detection engine creates it by itself.
    fn create_detector(&self, devices: &[Device]) -> Option<BoxedDetector>;
}

pub type BoxedDetector = Box<dyn EventHandler + Send>;

/// What the operator supplies before learning starts.
pub struct TrainerConfig<'a> {
    pub points: &'a PointList,
    pub labels: &'a [Label],
}

/// What the training input turned out to hold, and the threads that training may use.
pub struct InputSummary<'a> {
    /// The devices that responded, indexed by device id.
    pub devices: &'a [Device],
    pub has_packets: bool,
    /// Whether it held rows of a measurement table.
    pub has_rows: bool,
    /// No model may depend on it.
    pub thread_count: usize,
}
