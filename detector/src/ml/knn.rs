//! A distance-weighted nearest-neighbour classifier over quantile-transformed rows.
//!
//! It complements a neural network, which smooths over a class that has few examples or is interleaved with another.
//! A large set of examples is searched through an inverted file index, so that a query's cost hardly grows with it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{LazyLock, OnceLock};

use super::quantile_transform::MAX_RANK;
use crate::storage::stored_schema;

/// The cap on the distance in one feature, in quantized units of 0 to 255.
const MAX_FEATURE_DISTANCE: u8 = 12;
/// An example that is this much further away than the nearest one has 1/e of its weight.
const DISTANCE_SCALE: f32 = 8.0;
/// A query is compared with the examples of its nearest clusters, until they number this many. The search is exact if
/// there are no more.
const MIN_COMPARED_COUNT: usize = 2_048;
/// The mean number of examples in a cluster.
const MEAN_CLUSTER_SIZE: usize = 64;
const BLOCK_WIDTH: usize = 32;

/// The weight of an example by how much further away it is than the nearest one. Later weights are below 1e-13.
static WEIGHTS: LazyLock<[f32; 240]> =
    LazyLock::new(|| std::array::from_fn(|distance| (-(distance as f32) / DISTANCE_SCALE).exp()));

/// Consecutive quantized features. The last block of a row is padded with zeros.
type Block = [u8; BLOCK_WIDTH];

#[derive(Clone, Debug, Default)]
pub struct KnnClassifier {
    examples: Vec<QuantizedExample>,
    /// Built by the first query.
    index: OnceLock<ClusterIndex>,
}

#[derive(Clone, Debug)]
struct QuantizedExample {
    class_index: usize,
    inputs: Vec<u8>,
}

/// The examples, grouped by their nearest centre. The centres are evenly spaced examples.
#[derive(Clone, Debug)]
struct ClusterIndex {
    blocks_per_row: usize,
    /// A row for each of `clusters`.
    centres: Vec<Block>,
    clusters: Vec<Cluster>,
}

#[derive(Clone, Debug, Default)]
struct Cluster {
    class_indexes: Vec<usize>,
    /// A row for each of `class_indexes`.
    rows: Vec<Block>,
}

/// Maps each rank to one byte. A value outside the range of ranks saturates.
fn quantize_inputs(inputs: &[f32]) -> Vec<u8> {
    inputs.iter().map(|input| (input / MAX_RANK * 127.0 + 128.0) as u8).collect()
}

/// Returns `inputs`, padded or truncated to `block_count` blocks.
fn split_into_blocks(inputs: &[u8], block_count: usize) -> Vec<Block> {
    let mut blocks = vec![[0; BLOCK_WIDTH]; block_count];
    blocks.as_flattened_mut().iter_mut().zip(inputs).for_each(|(cell, input)| *cell = *input);
    blocks
}

/// Appends to `distances` the Manhattan distance from `query` to each of `rows`. Each term is capped, so that one very
/// different feature does not dominate.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn append_distances(query: &[Block], rows: &[Block], distances: &mut Vec<u32>) {
    for row in rows.chunks_exact(query.len()) {
        let mut distance = 0_u32;
        for (left, right) in query.iter().zip(row) {
            let mut terms = [0; BLOCK_WIDTH];
            for lane in 0..BLOCK_WIDTH {
                terms[lane] = left[lane].abs_diff(right[lane]).min(MAX_FEATURE_DISTANCE);
            }
            // No sum can overflow, and an overflow check would prevent vector instructions.
            distance = terms.iter().fold(distance, |sum, &term| sum.wrapping_add(term.into()));
        }
        distances.push(distance);
    }
}

impl ClusterIndex {
    fn new(examples: &[QuantizedExample]) -> ClusterIndex {
        let blocks_per_row = examples.first().map_or(0, |example| example.inputs.len()).div_ceil(BLOCK_WIDTH).max(1);
        let to_blocks = |example: &QuantizedExample| split_into_blocks(&example.inputs, blocks_per_row);
        let centre_spacing = if examples.len() > MIN_COMPARED_COUNT { MEAN_CLUSTER_SIZE } else { MIN_COMPARED_COUNT };
        let centres: Vec<Block> = examples.iter().step_by(centre_spacing).flat_map(to_blocks).collect();
        let mut clusters = vec![Cluster::default(); centres.len() / blocks_per_row];
        let mut distances = Vec::new();
        for example in examples {
            let row = to_blocks(example);
            distances.clear();
            append_distances(&row, &centres, &mut distances);
            let min_distance = distances.iter().copied().min();
            let nearest = distances.iter().position(|&distance| Some(distance) == min_distance).unwrap_or(0);
            clusters[nearest].class_indexes.push(example.class_index);
            clusters[nearest].rows.extend(row);
        }
        ClusterIndex { blocks_per_row, centres, clusters }
    }

    /// Returns the clusters whose centres are nearest to `query`; see [`MIN_COMPARED_COUNT`].
    fn find_nearest_clusters(&self, query: &[Block]) -> Vec<&Cluster> {
        let mut distances = Vec::with_capacity(self.clusters.len());
        append_distances(query, &self.centres, &mut distances);
        let mut queue: BinaryHeap<Reverse<(u32, u32)>> = distances.into_iter().zip(0..).map(Reverse).collect();
        let mut clusters = Vec::new();
        let mut example_count = 0;
        while example_count < MIN_COMPARED_COUNT
            && let Some(Reverse((_, index))) = queue.pop()
        {
            let cluster = &self.clusters[index as usize];
            example_count += cluster.class_indexes.len();
            clusters.push(cluster);
        }
        clusters
    }
}

impl KnnClassifier {
    pub fn add_example(&mut self, class_index: usize, inputs: &[f32]) {
        self.examples.push(QuantizedExample { class_index, inputs: quantize_inputs(inputs) });
        self.index.take();
    }

    /// Returns each class's fraction of the examples' weights, which decay exponentially with distance from `inputs`.
    pub fn compute_probabilities(&self, inputs: &[f32], class_count: usize) -> Vec<f32> {
        let index = self.index.get_or_init(|| ClusterIndex::new(&self.examples));
        let query = split_into_blocks(&quantize_inputs(inputs), index.blocks_per_row);
        let clusters = index.find_nearest_clusters(&query);
        let mut distances = Vec::with_capacity(2 * MIN_COMPARED_COUNT);
        clusters.iter().for_each(|cluster| append_distances(&query, &cluster.rows, &mut distances));
        let min_distance = distances.iter().copied().min().unwrap_or(0);
        let weights = &*WEIGHTS;
        let mut class_weights = vec![0.0; class_count];
        for (&class_index, distance) in clusters.iter().flat_map(|cluster| &cluster.class_indexes).zip(distances) {
            if let Some(weight) = weights.get((distance - min_distance) as usize)
                && let Some(class_weight) = class_weights.get_mut(class_index)
            {
                *class_weight += weight;
            }
        }
        let total_weight = class_weights.iter().sum::<f32>().max(1.0);
        class_weights.iter().map(|weight| weight / total_weight).collect()
    }
}

stored_schema! {
    struct KnnClassifier {
        examples: Vec<QuantizedExample>,
        #[serde(skip)]
        index: OnceLock<ClusterIndex>,
    }
    struct QuantizedExample { class_index: usize, inputs: Vec<u8> }
}
