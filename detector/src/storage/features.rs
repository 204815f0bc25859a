//! The features that a saved model was trained on, by stable id.

use serde::{Serialize, Serializer};

use super::{DecodeError, Payload};

/// A model's inputs, as an ordered selection from the *available* features: those that this release computes.
///
/// It is stored as its ids, so a release can add or reorder features and still give a saved model its own inputs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FeatureSet {
    ids: Vec<String>,
    /// For each of `ids`, its index among the available features.
    indices: Vec<usize>,
    available_count: usize,
}

impl FeatureSet {
    /// Selects every available feature, in order.
    pub fn from_available(ids: Vec<String>) -> FeatureSet {
        FeatureSet { indices: (0..ids.len()).collect(), available_count: ids.len(), ids }
    }

    /// Selects the features with these `ids`. There are at most as many as in `available_ids`.
    pub fn from_ids(ids: Vec<String>, available_ids: &[String]) -> Result<FeatureSet, DecodeError> {
        let find_index = |(position, id): (usize, &String)| {
            if available_ids.get(position) == Some(id) {
                return Ok(position);
            }
            let index = available_ids.iter().position(|available_id| available_id == id);
            index.ok_or_else(|| DecodeError::UnknownFeature(id.clone()))
        };
        let indices: Vec<usize> = ids.iter().enumerate().map(find_index).collect::<Result<_, _>>()?;
        if indices.len() > available_ids.len() || indices.is_empty() != available_ids.is_empty() {
            return Err(DecodeError::Malformed);
        }
        Ok(FeatureSet { ids, indices, available_count: available_ids.len() })
    }

    /// Reads the ids from `payload`. A section of `version` 1 has none, and uses the whitespace-separated `v1_ids`.
    pub fn decode(
        version: u16,
        payload: &mut Payload,
        v1_ids: &str,
        available_ids: &[String],
    ) -> Result<FeatureSet, DecodeError> {
        let ids = match version {
            1 => v1_ids.split_whitespace().map(String::from).collect(),
            _ => payload.read_value()?,
        };
        FeatureSet::from_ids(ids, available_ids)
    }

    /// Fails unless the set has `input_count` features.
    pub fn check_width(&self, input_count: usize) -> Result<(), DecodeError> {
        if self.ids.len() == input_count { Ok(()) } else { Err(DecodeError::Malformed) }
    }

    /// Returns true if it selects every available feature, in order.
    pub fn is_identity(&self) -> bool {
        self.indices.iter().copied().eq(0..self.available_count)
    }

    pub fn get_ids(&self) -> &[String] {
        &self.ids
    }

    pub fn get_indices(&self) -> &[usize] {
        &self.indices
    }

    /// Returns the selected items of `row`, which has one item for each available feature.
    pub fn select<T: Clone>(&self, row: &[T]) -> impl Iterator<Item = T> {
        self.indices.iter().map(|index| row[*index].clone())
    }
}

impl Serialize for FeatureSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.ids.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_set(ids: &str, available_ids: &str) -> Result<FeatureSet, DecodeError> {
        let available_ids: Vec<String> = available_ids.split_whitespace().map(String::from).collect();
        FeatureSet::decode(1, &mut Payload(&[]), ids, &available_ids)
    }

    #[test]
    fn a_set_selects_its_own_features_after_others_are_added_and_reordered() {
        let features = parse_set("a b c", "c new a b").unwrap();
        assert_eq!(Vec::from_iter(features.select(&[30, 99, 10, 20])), [10, 20, 30]);
        assert!(!features.is_identity());
        assert!(!parse_set("a b", "a b new").unwrap().is_identity());
        assert!(parse_set("a padding padding", "a padding padding").unwrap().is_identity());
    }

    #[test]
    fn unknown_missing_and_excess_ids_are_rejected() {
        assert_eq!(parse_set("a b", "a"), Err(DecodeError::UnknownFeature("b".into())));
        assert_eq!(parse_set("", "a"), Err(DecodeError::Malformed));
        assert_eq!(parse_set("a a", "a"), Err(DecodeError::Malformed));
    }
}
