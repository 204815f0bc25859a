//! The hash with which two sites confirm that their weights have the same meaning.

use parsers::Protocol;
use sha2::{Digest, Sha256};

use super::ModelKind;
use crate::detectors::{host_tls, traffic};

/// The [`compute_layout_digest`] of the networks of release 0.1.0.
const V1_LAYOUT_DIGEST: &str = "490a3d59dc29a877f9cba5374bea83ce6e4829f0270f1b2deba6eed0daf66491";
/// What that release sends for those networks. It hashed the features' English descriptions rather than their ids.
const V1_SCHEMA_HASH: &str = "b972e73d4322638605d212f6913e4a72a279ef0168d80069169fd6f6903644cb";

/// Returns a hash that is equal at two sites only if the features, scaling and architectures of `kinds` are.
pub(super) fn compute_schema_hash(kinds: &[ModelKind]) -> [u8; 32] {
    let digest = compute_layout_digest(kinds);
    if hex::encode(digest) == V1_LAYOUT_DIGEST {
        hex::FromHex::from_hex(V1_SCHEMA_HASH).expect("V1_SCHEMA_HASH has 64 hexadecimal digits")
    } else {
        digest
    }
}

fn compute_layout_digest(kinds: &[ModelKind]) -> [u8; 32] {
    let protocols = kinds.iter().filter_map(|kind| match *kind {
        ModelKind::Tls => None,
        ModelKind::Traffic(protocol) => Some(protocol),
    });
    let mut hasher = Sha256::new();
    hasher.update(encode(&host_tls::compute_schema_hash()));
    kinds.iter().for_each(|kind| hasher.update(encode(kind.create_untrained_network().architecture())));
    protocols.clone().for_each(|protocol| hasher.update(encode(&traffic::list_feature_ids(protocol))));
    protocols.for_each(|protocol| hasher.update(encode(&scale_reference_row(protocol))));
    hasher.finalize().into()
}

/// Returns a fixed row after scaling, in tenths. It depends on each feature's minimum deviation and on the threshold
/// of the logarithmic compression.
fn scale_reference_row(protocol: Protocol) -> Vec<i32> {
    let mut row = vec![1000.0; traffic::list_feature_ids(protocol).len()];
    traffic::scale_rows(&traffic::fit_scaler(protocol, &[]), &mut row);
    row.iter().map(|value| (value * 10.0).round() as i32).collect()
}

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_vec(value).expect("serializing to a Vec cannot fail")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schema_hash_equals_that_of_release_0_1_0() {
        assert_eq!(hex::encode(compute_schema_hash(&ModelKind::ALL[..ModelKind::V1_COUNT])), V1_SCHEMA_HASH);
    }
}
