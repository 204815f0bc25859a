//! The signals that have had values. They are stored in compressed lists, because a large site has hundreds of
//! thousands, and a database key for each would cost more than an hour of their values.
//!
//! A later list replaces the descriptions in earlier ones, and in the table `signals` that earlier releases wrote.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use detector::records::Signal;
use serde::{Deserialize, Serialize};

use super::database::KeyPrefix;
use super::documents::MAX_DISCOVERED_DOCUMENTS;
use super::{Document, Store};
use crate::runtime::lock;

/// The signals in one stored list, which then takes about 2 KB.
const MAX_LIST_LENGTH: usize = 256;
const COMPRESSION_LEVEL: i32 = 1;

/// A signal in the table that earlier releases wrote.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct SignalDocument(Signal);

impl Document for SignalDocument {
    const TABLE: &'static str = "signals";
}

#[derive(Default)]
pub(super) struct SignalCatalogue {
    by_name: BTreeMap<Box<str>, Arc<Signal>>,
    unsaved: Vec<Arc<Signal>>,
}

impl Store {
    fn read_catalogue(&self) -> Result<SignalCatalogue> {
        let mut signals =
            Vec::from_iter(self.list_documents("")?.into_iter().map(|(_, SignalDocument(signal))| signal));
        self.inner.database.scan(&KeyPrefix::SignalLists.build_key(&[]), &[], |_, bytes| {
            signals.append(&mut serde_json::from_slice(&zstd::decode_all(bytes)?)?);
            Ok(true)
        })?;
        let mut by_name = BTreeMap::new();
        by_name.extend(signals.into_iter().map(|signal| (signal.name.as_str().into(), Arc::new(signal))));
        Ok(SignalCatalogue { by_name, unsaved: Vec::new() })
    }

    /// Reads the catalogue from the database at its first use.
    fn with_catalogue<T>(&self, operation: impl FnOnce(&mut SignalCatalogue) -> T) -> Result<T> {
        match &mut *lock(&self.inner.signal_catalogue) {
            Some(catalogue) => Ok(operation(catalogue)),
            slot => Ok(operation(slot.insert(self.read_catalogue().context("cannot read the list of signals")?))),
        }
    }

    /// Adds or replaces `signal` until the next [`Store::save_signals`]. A full catalogue rejects a new signal.
    pub(super) fn register_signal(&self, signal: &Arc<Signal>) -> Result<()> {
        self.with_catalogue(|catalogue| {
            let is_full = catalogue.by_name.len() >= MAX_DISCOVERED_DOCUMENTS;
            if is_full && !catalogue.by_name.contains_key(signal.name.as_str()) {
                self.inner.rejected_count.fetch_add(1, Relaxed);
            } else if catalogue.by_name.insert(signal.name.as_str().into(), signal.clone()).as_ref() != Some(signal) {
                catalogue.unsaved.push(signal.clone());
            }
        })
    }

    pub(super) fn save_signals(&self) -> Result<()> {
        let database = &self.inner.database;
        let mut catalogue = lock(&self.inner.signal_catalogue);
        let Some(catalogue) = &mut *catalogue else { return Ok(()) };
        for signals in catalogue.unsaved.chunks(MAX_LIST_LENGTH) {
            // The write sequence can go back when the database is rebuilt, so the last key is the only safe base.
            let keys = database.find_first_and_last_keys(&KeyPrefix::SignalLists.build_key(&[]))?;
            let last_number = keys.last().and_then(|key| key.first_chunk()).map_or(0, |key| u64::from_be_bytes(*key));
            let key = KeyPrefix::SignalLists.build_key(&[&(last_number + 1).to_be_bytes()]);
            database.insert(&key, &zstd::bulk::compress(&serde_json::to_vec(signals)?, COMPRESSION_LEVEL)?)?;
        }
        catalogue.unsaved = Vec::new();
        Ok(())
    }

    pub fn get_signal(&self, name: &str) -> Result<Option<Signal>> {
        self.with_catalogue(|catalogue| catalogue.by_name.get(name).map(|signal| Signal::clone(signal)))
    }

    /// Returns the signal whose name sorts first.
    pub fn get_first_signal(&self) -> Result<Option<Signal>> {
        self.with_catalogue(|catalogue| catalogue.by_name.values().next().map(|signal| Signal::clone(signal)))
    }

    /// Returns every signal that has had values, sorted by name.
    pub fn list_signals(&self) -> Result<Vec<Signal>> {
        self.with_catalogue(|catalogue| catalogue.by_name.values().map(|signal| Signal::clone(signal)).collect())
    }
}
