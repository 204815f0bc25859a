//! The part of the baseline that applies to the requests of one master to one device.

use parsers::prefetch::prefetch_value;
use parsers::{PointType, Protocol};

use super::{Access, AddressInterval, ClockRegister, RequestAction, ValueInterval};

/// One `allow` entry, without its master and device.
#[derive(Clone, Copy, Debug)]
pub struct Permission {
    /// The result of [`RequestAction::to_key`] for `action`.
    pub(super) key: u64,
    pub action: RequestAction,
    pub addresses: Option<AddressInterval>,
    pub values: Option<ValueInterval>,
    /// How often training observed the request. Zero if an operator added the entry.
    pub request_count: u64,
}

#[derive(Clone, Debug, Default)]
pub struct PeerBaseline {
    /// A `link` line makes the source a master of the device. Other sources can have `allow` lines too.
    pub is_authorized_master: bool,
    /// The highest count of messages in one direction in 10 seconds.
    pub peak: u32,
    /// Sorted by key.
    pub(super) permissions: Vec<Permission>,
    /// The tunnel functions that have an `allow` line without `object`, which allows all their subfunctions.
    pub(super) unrestricted_functions: Vec<u8>,
    /// Sorted by address.
    pub(super) clock_registers: Vec<ClockRegister>,
}

impl PeerBaseline {
    pub(super) fn sort_permissions(&mut self) {
        self.permissions.sort_by_key(|permission| permission.key);
        self.clock_registers.sort_by_key(|register| register.address);
    }

    /// Returns a baseline that allows everything that `self` or `other` does.
    pub(super) fn union(&self, other: &PeerBaseline) -> PeerBaseline {
        let mut union = PeerBaseline {
            is_authorized_master: self.is_authorized_master || other.is_authorized_master,
            peak: self.peak.max(other.peak),
            permissions: [self.permissions.as_slice(), &other.permissions].concat(),
            unrestricted_functions: [self.unrestricted_functions.as_slice(), &other.unrestricted_functions].concat(),
            clock_registers: [self.clock_registers.as_slice(), &other.clock_registers].concat(),
        };
        union.sort_permissions();
        union
    }

    /// Returns true if training observed a write to the point of `access`, with any function.
    pub fn has_learned_write(&self, access: &Access) -> bool {
        self.permissions.iter().any(|permission| {
            permission.request_count > 0
                && permission.action.is_write
                && permission.action.table == access.action.table
                && permission.addresses == access.addresses
        })
    }

    /// Returns true if an entry allows a select of the point at `address`.
    /// A point without any entry follows the other points of `table`, if all of them are selected.
    pub fn requires_select(&self, protocol: Protocol, table: PointType, address: u32) -> bool {
        let iter_writes = || {
            self.permissions
                .iter()
                .filter(|permission| permission.action.is_write && permission.action.table == Some(table))
        };
        let iter_point_writes = |address| {
            iter_writes().filter(move |write| write.addresses.is_none_or(|addresses| addresses.contains(address)))
        };
        let is_selected = |address| iter_point_writes(address).any(|write| write.action.is_select(protocol));
        if iter_point_writes(address).next().is_some() {
            return is_selected(address);
        }
        iter_writes().next().is_some()
            && iter_writes().filter_map(|write| write.addresses).all(|other| is_selected(other.first))
    }

    /// Iterates over the permissions for the action of `access` that include all its addresses.
    #[inline(always)]
    pub fn find_permissions(&self, access: &Access) -> impl Iterator<Item = &Permission> {
        let key = access.action.to_key();
        let requested = access.addresses;
        let first_index = self.permissions.partition_point(|permission| permission.key < key);
        let candidates = self.permissions[first_index..].iter().take_while(move |permission| permission.key == key);
        candidates.filter(move |permission| match (permission.addresses, requested) {
            (None, _) => true,
            (Some(allowed), Some(requested)) => allowed.contains_interval(requested),
            (Some(_), None) => false,
        })
    }

    /// Returns true if the action and the addresses of `access` are allowed. Its value is not checked.
    #[inline(always)]
    pub fn allows_access(&self, access: &Access) -> bool {
        self.find_permissions(access).next().is_some()
            || access.action.function.is_some_and(|function| self.unrestricted_functions.contains(&function))
    }

    pub fn has_clock_registers(&self) -> bool {
        !self.clock_registers.is_empty()
    }

    /// Returns the `clock-register` entries of the holding register at `address`.
    pub fn get_clock_registers(&self, address: u32) -> &[ClockRegister] {
        let start = self.clock_registers.partition_point(|register| register.address < address);
        let end = self.clock_registers.partition_point(|register| register.address <= address);
        &self.clock_registers[start..end]
    }

    /// Returns true if `access` writes a value to a clock register.
    pub fn is_clock_access(&self, access: &Access) -> bool {
        access.value.is_some()
            && access.action.table == Some(PointType::HoldingRegister)
            && access.addresses.is_some_and(|addresses| !self.get_clock_registers(addresses.first).is_empty())
    }

    /// Returns true if an entry that an operator added includes the value of `access`.
    pub fn allows_exact_value(&self, access: &Access) -> bool {
        let has_value = |values: ValueInterval| access.value.is_some_and(|value| values.contains(value));
        self.find_permissions(access)
            .any(|permission| permission.request_count == 0 && permission.values.is_some_and(has_value))
    }

    pub fn prefetch_permissions(&self) {
        prefetch_value(&self.permissions[..]);
    }

    /// Returns true if any permission has the code `function`. `None` stands for link-layer frames.
    pub fn has_function(&self, function: Option<u8>) -> bool {
        self.permissions.iter().any(|permission| permission.action.function == function)
    }
}
