//! The networks that sites share, and one site's training of them.

use std::fmt;

use parsers::Protocol;

use super::{ClientUpdate, ClientWeights, GlobalModel};
use crate::detectors::host_tls::{AutoencoderVariant, TlsAutoencoder, TlsFeatureRow};
use crate::detectors::traffic;
use crate::ml::mensa::{MensaModel, TrainingConfig};
use crate::profile::Profile;

/// Optimizer steps per round at one site. With more, the sites' networks drift too far apart to be averaged.
const STEPS_PER_ROUND: usize = 60;

/// A network that sites can share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModelKind {
    Tls,
    Traffic(Protocol),
}

impl fmt::Display for ModelKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ModelKind::Tls => f.write_str("TLS autoencoder"),
            ModelKind::Traffic(protocol) => write!(f, "{} traffic model", protocol.get_name()),
        }
    }
}

/// One site's own network of one kind, and its row-major data for it.
pub(super) struct LocalDataset<'a> {
    pub network: &'a MensaModel,
    pub training_rows: Vec<f32>,
    /// Later rows, held out from training. Not empty.
    pub validation_rows: Vec<f32>,
}

impl ModelKind {
    pub const COUNT: usize = 4;
    /// A message of format version 1 has the first this many networks.
    pub(super) const V1_COUNT: usize = 3;
    /// The networks in a message, in their order. This list is part of the message format: a protocol that is not
    /// in it is trained locally only, and adding one needs a new format version.
    pub const ALL: [ModelKind; ModelKind::COUNT] = [
        ModelKind::Tls,
        ModelKind::Traffic(Protocol::Modbus),
        ModelKind::Traffic(Protocol::Dnp3),
        ModelKind::Traffic(Protocol::Iec104),
    ];

    /// Returns the initial network, which is the same at every site.
    pub(super) fn create_untrained_network(self) -> MensaModel {
        match self {
            ModelKind::Tls => {
                let autoencoder = TlsAutoencoder::new(AutoencoderVariant::FeedForward);
                autoencoder.as_shareable().expect("a new feed-forward autoencoder takes all features").clone()
            }
            ModelKind::Traffic(protocol) => {
                traffic::train_network(protocol, &[], &TrainingConfig::default(), &mut |_| {})
            }
        }
    }

    /// Returns `None` if `weights` do not match the architecture, or are not all finite.
    pub(super) fn create_network(self, weights: &[f32]) -> Option<MensaModel> {
        MensaModel::with_weights(self.create_untrained_network().architecture().clone(), weights.to_vec()).ok()
    }

    /// Returns `None` if `profile` has no shareable network of this kind, or no validation rows for it.
    pub(super) fn get_dataset(self, profile: &Profile) -> Option<LocalDataset<'_>> {
        let dataset = match self {
            ModelKind::Tls => {
                let model = profile.models.host_tls.as_ref()?;
                let flatten = |rows: Vec<TlsFeatureRow>| rows.iter().flat_map(TlsFeatureRow::to_values).collect();
                LocalDataset {
                    network: model.network().as_shareable()?,
                    training_rows: flatten(model.collect_training_rows()),
                    validation_rows: flatten(model.collect_validation_rows()),
                }
            }
            ModelKind::Traffic(protocol) => {
                let traffic::SharedNetwork { network, training_rows, validation_rows } =
                    profile.models.traffic.as_ref()?.get_shared_network(protocol)?;
                LocalDataset { network, training_rows, validation_rows }
            }
        };
        (!dataset.validation_rows.is_empty()).then_some(dataset)
    }

    /// Replaces this kind's network in `profile`, and recalibrates the site's thresholds for it.
    pub(super) fn install_network(self, profile: &mut Profile, network: MensaModel) {
        match self {
            ModelKind::Tls => {
                let weights = network.weights().to_vec();
                if let Some(model) = &mut profile.models.host_tls
                    && let Ok(autoencoder) = TlsAutoencoder::with_weights(AutoencoderVariant::FeedForward, weights)
                {
                    model.set_network(autoencoder);
                }
            }
            ModelKind::Traffic(protocol) => {
                if let Some(model) = &mut profile.models.traffic {
                    model.set_network(protocol, network);
                }
            }
        }
    }

    /// Trains this kind's network for one round, starting from `weights`, which belong to `global`.
    fn train_locally(self, profile: &Profile, global: &GlobalModel, weights: &[f32]) -> Option<ClientWeights> {
        let dataset = self.get_dataset(profile)?;
        let mut network = self.create_network(weights)?;
        let base_config = match self {
            ModelKind::Tls => TlsAutoencoder::get_training_config(),
            ModelKind::Traffic(_) => traffic::TRAINING_CONFIG,
        };
        // The learning rate decays from round to round, as it does from step to step in local training.
        let remaining_fraction = 1.0 - f64::from(global.round) / f64::from(global.round_count.max(1));
        let config = TrainingConfig {
            step_count: STEPS_PER_ROUND,
            learning_rate: base_config.learning_rate * remaining_fraction.sqrt(),
            seed: global.round.into(),
            ..base_config
        };
        network.train(&dataset.training_rows, &config, &mut |_| {});
        let row_count = (dataset.training_rows.len() / network.architecture().feature_count) as u32;
        Some(ClientWeights { row_count, weights: network.weights().to_vec() })
    }
}

/// Trains each network that `profile` has data for, starting from the weights in `global`.
pub fn train_client_update(profile: &Profile, global: &GlobalModel) -> ClientUpdate {
    let models = std::array::from_fn(|index| {
        ModelKind::ALL[index].train_locally(profile, global, &global.models[index].weights)
    });
    ClientUpdate { run_id: global.run_id, round: global.round, models }
}
