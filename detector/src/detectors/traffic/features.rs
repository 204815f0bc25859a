//! The features of one window of one device's traffic. No address, port or time of day is among them.
//!
//! A row holds the common features, then the protocol's status features, then its function counts.

use parsers::Protocol;

use super::counters::WindowCounts;
use super::protocols::{FUNCTION_SLOT_COUNT, LINK_ONLY, MAX_STATUS_FEATURE_COUNT, get_feature_table};
use crate::storage::FeatureSet;

/// The upper bound on the width of a row of any protocol.
pub const MAX_FEATURE_COUNT: usize = COMMON_FEATURES.len() + MAX_STATUS_FEATURE_COUNT + FUNCTION_SLOT_COUNT;

/// What changes a feature in normal operation, which determines the severity of a shift in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VariationSource {
    /// The master's polling schedule, which changes only with its configuration.
    Schedule,
    /// The master's commands other than polls, controls and its start-up sequence. No state of the link causes them.
    Command,
    /// The master's session: it reconnects and tests the link when the link fails.
    Session,
    /// The network link, which has periods of loss and latency.
    Link,
    /// The physical process and its operators: a storm or a switching programme can last for hours.
    Process,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeatureUnit {
    Count,
    Percent,
    Microseconds,
}

#[derive(Clone, Copy, Debug)]
pub struct FeatureMetadata {
    pub source: VariationSource,
    pub unit: FeatureUnit,
    /// A lower bound on the feature's standard deviation, in `unit`.
    pub min_deviation: f32,
    /// A second lower bound, as a fraction of the feature's median.
    pub min_relative_deviation: f32,
    /// If true, the feature counts events of which one a minute is anomalous for a device that had none in training.
    pub is_novelty_significant: bool,
}

impl FeatureMetadata {
    const fn with_significant_novelty(self) -> FeatureMetadata {
        FeatureMetadata { is_novelty_significant: true, ..self }
    }
}

const fn define_count(source: VariationSource, min_deviation: f32, min_relative_deviation: f32) -> FeatureMetadata {
    FeatureMetadata {
        source,
        unit: FeatureUnit::Count,
        min_deviation,
        min_relative_deviation,
        is_novelty_significant: false,
    }
}

const fn define_percent(source: VariationSource, min_deviation: f32) -> FeatureMetadata {
    FeatureMetadata { unit: FeatureUnit::Percent, ..define_count(source, min_deviation, 0.0) }
}

const fn define_duration(source: VariationSource, min_deviation: f32, min_relative_deviation: f32) -> FeatureMetadata {
    FeatureMetadata { unit: FeatureUnit::Microseconds, ..define_count(source, min_deviation, min_relative_deviation) }
}

struct Feature {
    /// Saved models refer to the feature by this. It never changes, and a feature with a new meaning gets a new id.
    id: &'static str,
    /// The name of the feature in alerts and exported tables.
    description: &'static str,
    metadata: FeatureMetadata,
    /// The mean of no values is NaN, which the model treats as missing.
    compute: fn(&WindowCounts) -> f32,
}

/// The features that every protocol has.
const COMMON_FEATURES: [Feature; 21] = {
    use VariationSource::*;
    [
        Feature {
            id: "polls",
            description: "polls a minute",
            metadata: define_count(Schedule, 0.5, 0.05),
            compute: |counts| counts.poll_count,
        },
        Feature {
            id: "integrity-polls",
            description: "integrity polls a minute",
            metadata: define_count(Schedule, 0.5, 0.05),
            compute: |counts| counts.integrity_poll_count,
        },
        Feature {
            id: "distinct-polls",
            description: "different polls",
            metadata: define_count(Schedule, 0.7, 0.1),
            compute: |counts| counts.poll_bitmap.count_ones() as f32,
        },
        Feature {
            id: "poll-bytes",
            description: "bytes in a poll",
            metadata: define_count(Schedule, 0.5, 0.05),
            compute: |counts| counts.poll_bytes / counts.poll_count,
        },
        Feature {
            id: "poll-addresses",
            description: "addresses in a poll",
            metadata: define_count(Schedule, 0.5, 0.05),
            compute: |counts| counts.address_count / counts.poll_count,
        },
        Feature {
            id: "max-poll-addresses",
            description: "addresses in the widest poll",
            metadata: define_count(Schedule, 1.0, 0.1),
            compute: |counts| counts.max_address_count as f32,
        },
        Feature {
            id: "poll-interval",
            description: "time between repeats of a poll",
            metadata: define_duration(Schedule, 2e3, 0.04),
            compute: WindowCounts::estimate_poll_interval,
        },
        Feature {
            id: "poll-jitter",
            description: "jitter of the polls",
            metadata: define_percent(Schedule, 2.5),
            compute: |counts| 100.0 * counts.jitter_sum / counts.jitter_sample_count,
        },
        Feature {
            id: "reordered-polls",
            description: "polls out of their order",
            metadata: define_percent(Schedule, 6.0),
            compute: |counts| 100.0 * counts.reordered_poll_count / counts.repeated_poll_count,
        },
        Feature {
            id: "ascending-polls",
            description: "polls that go up in address",
            metadata: define_percent(Schedule, 6.0),
            compute: |counts| 100.0 * counts.ascending_poll_count / counts.poll_count,
        },
        Feature {
            id: "out-of-sequence-requests",
            description: "requests out of sequence",
            metadata: define_percent(Schedule, 6.0),
            compute: |counts| 100.0 * counts.out_of_sequence_count / counts.sequenced_request_count,
        },
        Feature {
            id: "refusals",
            description: "refusals a minute",
            metadata: define_count(Link, 1.0, 0.1),
            compute: |counts| counts.refusal_count,
        },
        Feature {
            id: "connections",
            description: "new connections a minute",
            metadata: define_count(Session, 0.7, 0.1).with_significant_novelty(),
            compute: |counts| counts.new_connection_count,
        },
        Feature {
            id: "malformed-messages",
            description: "flawed messages a minute",
            metadata: define_count(Link, 1.0, 0.1),
            compute: |counts| counts.malformed_count,
        },
        Feature {
            id: "unanswered-polls",
            description: "unanswered polls",
            metadata: define_percent(Link, 4.0),
            compute: |counts| 100.0 * (counts.poll_count - counts.poll_response_count).max(0.0) / counts.poll_count,
        },
        Feature {
            id: "mean-response-time",
            description: "mean reply time",
            metadata: define_duration(Link, 4e3, 0.25),
            compute: |counts| counts.response_time_sum / counts.poll_response_count,
        },
        Feature {
            id: "min-response-time",
            description: "fastest reply time",
            metadata: define_duration(Link, 3e3, 0.25),
            compute: |counts| counts.min_response_time,
        },
        Feature {
            id: "responses",
            description: "responses a minute",
            metadata: define_count(Process, 1.0, 0.1),
            compute: |counts| counts.response_count,
        },
        Feature {
            id: "response-bytes",
            description: "bytes in a response",
            metadata: define_count(Process, 2.0, 0.1),
            compute: |counts| counts.response_bytes / counts.response_count,
        },
        Feature {
            id: "max-response-bytes",
            description: "bytes in the largest response",
            metadata: define_count(Process, 8.0, 0.2),
            compute: |counts| counts.max_response_bytes as f32,
        },
        Feature {
            id: "response-values",
            description: "values in a response",
            metadata: define_count(Process, 1.0, 0.1),
            compute: |counts| counts.value_count / counts.response_count,
        },
    ]
};

/// Returns the width of a row of `protocol`.
pub fn get_feature_count(protocol: Protocol) -> usize {
    let table = get_feature_table(protocol);
    COMMON_FEATURES.len() + table.status_features.len() + table.functions.len() + 1
}

/// Returns the unscaled features of a window. Only the first [`get_feature_count`] values belong to the row.
pub fn compute_row(protocol: Protocol, counts: &WindowCounts) -> [f32; MAX_FEATURE_COUNT] {
    let status_features = get_feature_table(protocol).status_features;
    let mut row = [0.0; MAX_FEATURE_COUNT];
    let (common_values, rest) = row.split_at_mut(COMMON_FEATURES.len());
    let (status_values, function_values) = rest.split_at_mut(status_features.len());
    for (value, feature) in common_values.iter_mut().zip(&COMMON_FEATURES) {
        *value = (feature.compute)(counts);
    }
    for (value, feature) in status_values.iter_mut().zip(status_features) {
        *value = 100.0 * counts.get_max_status_count(feature.bits) / counts.response_count;
    }
    function_values[..FUNCTION_SLOT_COUNT].copy_from_slice(&counts.function_counts);
    row
}

/// Returns the metadata of a window's features, in their order.
pub fn list_feature_metadata(protocol: Protocol) -> Vec<FeatureMetadata> {
    const SCHEDULED_FUNCTION: FeatureMetadata = define_count(VariationSource::Schedule, 1.0, 0.1);
    const OTHER_FUNCTION: FeatureMetadata = define_count(VariationSource::Command, 1.0, 0.1).with_significant_novelty();
    let table = get_feature_table(protocol);
    let get_function_metadata = |&function: &u8| match function {
        _ if protocol.is_read_function(function) => define_count(VariationSource::Schedule, 0.7, 0.05),
        _ if table.process_functions.contains(&function) => define_count(VariationSource::Process, 2.0, 0.1),
        // A master tests an idle or failing link.
        LINK_ONLY => define_count(VariationSource::Session, 2.0, 0.1),
        _ if table.housekeeping_functions.contains(&function) => SCHEDULED_FUNCTION,
        _ if table.startup_functions.contains(&function) => SCHEDULED_FUNCTION.with_significant_novelty(),
        _ => OTHER_FUNCTION,
    };
    (COMMON_FEATURES.iter().map(|feature| feature.metadata))
        .chain(table.status_features.iter().map(|_| define_percent(VariationSource::Process, 10.0)))
        .chain(table.functions.iter().map(get_function_metadata))
        .chain([OTHER_FUNCTION])
        .collect()
}

/// Returns the id of each slot of [`get_message_slot`](super::get_message_slot) that `protocol` uses.
pub fn list_function_ids(protocol: Protocol) -> impl Iterator<Item = String> {
    let functions = get_feature_table(protocol).functions.iter();
    functions.map(|function| format!("function.{function}")).chain(["function.other".to_owned()])
}

/// Returns the stable ids of a window's features, in their order.
pub fn list_feature_ids(protocol: Protocol) -> Vec<String> {
    (COMMON_FEATURES.iter().map(|feature| feature.id.to_owned()))
        .chain(get_feature_table(protocol).status_features.iter().map(|feature| feature.id.to_owned()))
        .chain(list_function_ids(protocol))
        .collect()
}

/// Returns the display names of a window's features, in their order. Times are in microseconds and ratios in percent.
pub fn list_feature_names(protocol: Protocol) -> Vec<String> {
    let table = get_feature_table(protocol);
    let format_function_name = |&function: &u8| match function {
        _ if table.unsolicited_function == Some(function) => "unsolicited responses a minute".to_owned(),
        LINK_ONLY => "link-layer requests a minute".to_owned(),
        _ => format!("'{}' requests a minute", protocol.get_function_name(function).unwrap_or_default()),
    };
    (COMMON_FEATURES.iter().map(|feature| feature.description.to_owned()))
        .chain(table.status_features.iter().map(|feature| format!("responses that indicate {}", feature.description)))
        .chain(table.functions.iter().map(format_function_name))
        .chain(["requests with an undefined function a minute".to_owned()])
        .collect()
}

/// The features that a model takes from a window, indexed by protocol. The default is all of them.
#[derive(Clone, Debug)]
pub struct ModelFeatures(pub [FeatureSet; Protocol::COUNT]);

impl Default for ModelFeatures {
    fn default() -> ModelFeatures {
        ModelFeatures(Protocol::ALL.map(|protocol| FeatureSet::from_available(list_feature_ids(protocol))))
    }
}

impl ModelFeatures {
    pub fn get_set(&self, protocol: Protocol) -> &FeatureSet {
        &self.0[protocol as usize]
    }

    /// Returns the metadata of each of the model's inputs.
    pub fn list_metadata(&self, protocol: Protocol) -> Vec<FeatureMetadata> {
        self.get_set(protocol).select(&list_feature_metadata(protocol)).collect()
    }
}
