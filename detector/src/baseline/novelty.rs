//! Estimates from the baseline how likely a master is to access a point that training did not observe.

use std::collections::BTreeMap;

use parsers::{PointType, Protocol};

use super::{AddressInterval, RequestAction};

/// A new read, or a new function on a written point, is a paging finding if its estimated probability is below this.
const MAX_UNSEEN_PROBABILITY: f64 = 0.03;
/// A master routinely writes new points if it wrote at least this many points exactly once...
const MIN_SINGLETON_COUNT: u64 = 3;
/// ...and those writes were at least this fraction of its writes to the table.
const MIN_SINGLETON_FRACTION: f64 = 0.25;

/// A Good-Turing estimator: the fraction of observations that were singletons estimates the probability that the
/// next observation is of a new item.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoveltyEstimator {
    /// The observations of all items.
    pub total_count: u64,
    /// The items that were observed exactly once.
    pub singleton_count: u64,
}

impl NoveltyEstimator {
    pub fn add_item(&mut self, observation_count: u64) {
        self.total_count = self.total_count.saturating_add(observation_count);
        self.singleton_count += u64::from(observation_count == 1);
    }

    /// Returns true if a new item is improbable. The estimate is smoothed, so that a few repeats are not conclusive.
    pub fn is_converged(self) -> bool {
        (self.singleton_count as f64 + 0.5) / (self.total_count as f64 + 1.0) < MAX_UNSEEN_PROBABILITY
    }

    /// Returns true if new items are frequent. With few observations, this and `is_converged` are both false.
    fn expects_new_items(self) -> bool {
        self.singleton_count >= MIN_SINGLETON_COUNT
            && self.singleton_count as f64 >= MIN_SINGLETON_FRACTION * self.total_count as f64
    }
}

/// One master's writes to one table, over all its devices.
#[derive(Clone, Debug, Default)]
pub struct TableWrites {
    /// Its items are the points of each device.
    by_point: NoveltyEstimator,
    /// The operation count of each address, summed over the devices.
    by_address: BTreeMap<Option<AddressInterval>, u64>,
}

impl TableWrites {
    /// Adds one `allow` entry for a device of `protocol`.
    pub fn add_entry(
        &mut self,
        protocol: Protocol,
        action: RequestAction,
        addresses: Option<AddressInterval>,
        request_count: u64,
    ) {
        // A select and its operate are one operation.
        if action.is_select(protocol) || request_count == 0 {
            return;
        }
        // So are opening a switch and closing it again.
        let is_switch = action.table.is_some_and(PointType::is_binary_control);
        let operation_count = if is_switch { request_count.div_ceil(2) } else { request_count };
        self.by_point.add_item(operation_count);
        let address_total = self.by_address.entry(addresses).or_default();
        *address_total = address_total.saturating_add(operation_count);
    }

    /// Returns true if the master's first write to `addresses` of some device is consistent with training. Writing
    /// one address of many devices does not make a write to another address expected.
    pub fn expects_new_point(&self, addresses: Option<AddressInterval>) -> bool {
        let expects_new_addresses = || {
            let mut estimator = NoveltyEstimator::default();
            self.by_address.values().for_each(|&operation_count| estimator.add_item(operation_count));
            estimator.expects_new_items()
        };
        self.by_point.expects_new_items() && (self.by_address.contains_key(&addresses) || expects_new_addresses())
    }

    /// Returns true if there were too few writes to establish which functions the master uses.
    pub fn expects_new_function(&self) -> bool {
        !NoveltyEstimator { singleton_count: 0, ..self.by_point }.is_converged()
    }
}
