//! The index of a call's step names, which `inspect` and `forget` read. Resuming does not use it.
//!
//! Each entry has its own key, so the cost of a step does not grow with the number of steps.

use std::{collections::HashSet, sync::atomic::Ordering::Relaxed};

use bytes::Bytes;
use futures_util::future::try_join_all;

use super::{
    keys::{derive_index_key, derive_manifest_key, derive_record_key, derive_sql_record_key},
    log::StepLog,
};
use crate::{
    key::Key,
    key_request::KeyRequest,
    lease::LeaseManager,
    record::{self, RecordState},
    store::{Entry, Reply, StoreClient, StoreError},
};

/// How many positions are read at once. A failed write leaves a gap, so the index ends at the first
/// such page that is empty.
const PAGE_SIZE: u32 = 32;

/// Where a step's record is. This is the first byte of its index entry.
#[derive(Clone, Copy)]
pub(super) enum StepKind {
    Store = 0,
    Sql = 1,
}

impl StepLog {
    /// Adds the step `name` at the first free position. A failure only hides it from `inspect`.
    pub(super) async fn append_to_index(
        &self,
        request: &KeyRequest,
        generation: &[u8],
        kind: StepKind,
        name: &str,
    ) {
        let entry = record::encode_value(None, &[&[kind as u8], name.as_bytes()].concat());
        loop {
            let key = derive_index_key(
                &request.key,
                generation,
                self.next_position.fetch_add(1, Relaxed),
            );
            if !matches!(
                self.insert_record(request, &key, entry.clone()).await,
                Ok(Some(_))
            ) {
                return;
            }
        }
    }
}

/// The stored steps of one call.
#[derive(Default)]
pub(crate) struct StepListing<'a> {
    /// The names of the finished steps, in the order in which they finished.
    pub finished_names: Vec<String>,
    /// The manifest, which is first, then the records and the index entries, each with its store.
    pub entries: Vec<(&'a StoreClient, Key, Entry)>,
}

impl<'a> StepListing<'a> {
    /// Reads `keys`, and adds those that exist to `entries`. Returns their values.
    async fn read_keys(
        &mut self,
        keys: Vec<(&'a StoreClient, Key)>,
    ) -> Result<Vec<Option<(Key, Bytes)>>, StoreError> {
        let replies = try_join_all(keys.iter().map(|(store, key)| store.read(key))).await?;
        let values = keys.into_iter().zip(replies).map(|((store, key), reply)| {
            let Reply::Held(entry) = reply else {
                return None;
            };
            self.entries.push((store, key.clone(), entry.clone()));
            Some((key, entry.value))
        });
        Ok(values.collect())
    }
}

/// Reads the steps of the call with `call_key`. SQL steps are looked up in `database`.
pub(crate) async fn list_steps<'a>(
    leases: &'a LeaseManager,
    database: &'a StoreClient,
    call_key: &str,
) -> Result<StepListing<'a>, StoreError> {
    let (store, mut listing, mut seen) = (&*leases.store, StepListing::default(), HashSet::new());
    let decode_body = |(key, value): (Key, Bytes)| match record::decode(
        &leases.settings.cipher.decrypt(&key, value),
    )?
    .state
    {
        RecordState::Finished(stored) => stored.body,
        _ => None,
    };
    let mut manifest = listing
        .read_keys(vec![(store, derive_manifest_key(call_key))])
        .await?;
    let Some(generation) = manifest.pop().flatten().and_then(decode_body) else {
        return Ok(listing);
    };
    for start in (0..u32::MAX - PAGE_SIZE).step_by(PAGE_SIZE as usize) {
        let keys = (start..start + PAGE_SIZE)
            .map(|position| (store, derive_index_key(call_key, &generation, position)));
        let entries = listing.read_keys(keys.collect()).await?;
        if entries.iter().all(Option::is_none) {
            break;
        }
        let (mut names, mut keys) = (Vec::new(), Vec::new());
        for entry in entries.into_iter().flatten().filter_map(decode_body) {
            // An SQL step that was rolled back and run again has two entries.
            if let Some((&kind, name)) = entry.split_first().filter(|_| seen.insert(entry.clone()))
            {
                let name = String::from_utf8_lossy(name).into_owned();
                keys.push(match kind == StepKind::Sql as u8 {
                    true => (database, derive_sql_record_key(call_key, &name)),
                    false => (store, derive_record_key(call_key, &generation, &name)),
                });
                names.push(name);
            }
        }
        let records = listing.read_keys(keys).await?;
        let finished = names
            .into_iter()
            .zip(records)
            .filter(|(_, record)| record.is_some());
        listing
            .finished_names
            .extend(finished.map(|(name, _)| name));
    }
    Ok(listing)
}
