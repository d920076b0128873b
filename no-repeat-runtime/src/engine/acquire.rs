//! One attempt to acquire a key, including superseding and the records of earlier stores and formats.

use std::sync::Arc;

use futures_util::future::{join, join_all};

use super::{
    instance::Engine,
    strategy::{LockStrategy, Permit},
};
use crate::{
    key::Key,
    key_request::{Acquisition, Holder, KeyRequest},
    record::{self, Fingerprint},
    store::{Reply, StoreClient, StoreError},
};

/// Whether `request` replaces a holder that has `fingerprint`, instead of being its repeat.
pub(super) fn is_superseding(request: &KeyRequest, fingerprint: Option<Fingerprint>) -> bool {
    request.supersedes && fingerprint != request.fingerprint
}

impl Engine {
    /// Takes the key of `request`, or returns what holds it, decrypted. It never waits for a call.
    pub(super) async fn try_acquire_key(
        &self,
        strategy: LockStrategy<'_>,
        request: &KeyRequest,
    ) -> Result<Acquisition<Permit>, StoreError> {
        let has_earlier_locations = !request.legacy_keys.is_empty()
            || self.previous_store.is_some()
            || (strategy.is_transaction() && self.get_separate_database().is_some());
        let mut acquisition = match strategy.find_local_holder(self, request).await {
            Some(holder) => Acquisition::Held(holder),
            None if has_earlier_locations => {
                Box::pin(self.acquire_unless_recorded(strategy, request)).await?
            }
            None => strategy.try_acquire(self, request, None).await?,
        };
        if let Acquisition::Held(Holder::Entry(entry)) = &acquisition
            && request.supersedes
            && record::decode(&entry.value)
                .is_some_and(|it| is_superseding(request, Some(it.fingerprint)))
        {
            let replaced = entry.value.clone();
            acquisition = Box::pin(strategy.try_acquire(self, request, Some(&replaced))).await?;
        }
        if let Acquisition::Held(Holder::Entry(entry)) = &mut acquisition {
            entry.value = self
                .settings
                .cipher
                .decrypt(&request.key, std::mem::take(&mut entry.value));
        }
        Ok(acquisition)
    }

    /// Claims the key and reads its earlier locations concurrently, so that they share a round
    /// trip. If one of those has a record, the claim is released again.
    async fn acquire_unless_recorded(
        &self,
        strategy: LockStrategy<'_>,
        request: &KeyRequest,
    ) -> Result<Acquisition<Permit>, StoreError> {
        let claim = strategy.try_acquire(self, request, None);
        let (acquisition, earlier) = join(claim, self.find_earlier_holder(strategy, request)).await;
        match (acquisition?, earlier.transpose()) {
            (Acquisition::Acquired(permit), Some(earlier)) => {
                permit.finalize(false, None).await?;
                earlier.map(Acquisition::Held)
            }
            (acquisition, _) => Ok(acquisition),
        }
    }

    /// Looks for the request under its legacy keys, and in the stores that its route used before.
    async fn find_earlier_holder(
        &self,
        strategy: LockStrategy<'_>,
        request: &KeyRequest,
    ) -> Result<Option<Holder>, StoreError> {
        let own_store = strategy.get_store(self);
        let other_stores = [Some(&self.leases.store), self.previous_store.as_ref()];
        let other_stores = other_stores
            .into_iter()
            .flatten()
            .filter(|it| !Arc::ptr_eq(it, own_store));
        let mut legacy_keys: Vec<_> = request.legacy_keys.iter().map(|it| &it.key).collect();
        legacy_keys.dedup();
        legacy_keys.retain(|key| **key != request.key);

        let mut reads = Vec::new();
        for store in other_stores.chain([own_store]) {
            let current_key = (!Arc::ptr_eq(store, own_store)).then_some(&request.key);
            let keys = current_key.into_iter().chain(legacy_keys.iter().copied());
            reads.extend(keys.map(|key| read_holder(store, key, request)));
        }
        join_all(reads)
            .await
            .into_iter()
            .find_map(Result::transpose)
            .transpose()
    }
}

/// Reads `key` from `store`, and returns its value if that makes `request` a repeat.
async fn read_holder(
    store: &StoreClient,
    key: &Key,
    request: &KeyRequest,
) -> Result<Option<Holder>, StoreError> {
    let entry = match store.read(key).await? {
        Reply::Held(entry) => entry,
        Reply::Locked if *key == request.key => return Ok(Some(Holder::Transaction(None))),
        _ => return Ok(None),
    };
    let record = record::decode(&entry.value);
    let is_repeat = match *key == request.key {
        true => !record.is_some_and(|it| is_superseding(request, Some(it.fingerprint))),
        false => record.is_some_and(|it| {
            request
                .legacy_keys
                .iter()
                .any(|legacy| legacy.matches(key, &it))
        }),
    };
    Ok(is_repeat.then_some(Holder::Entry(entry)))
}
