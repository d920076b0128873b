//! The keys whose calls run in this process, and the calls that wait for a key.
//!
//! A repeat of a running key is answered from this table. So it needs no round trip, and is refused
//! even if the store has lost the key.

use std::{
    collections::{HashMap, hash_map},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{
    background::now,
    key::Key,
    key_request::Holder,
    keyed_mutex::{KeyedMutex, KeyedMutexEntry},
    record::Fingerprint,
    store::{Entry, StoreError},
};

/// What the first waiter for a key last found, and when it asked.
pub(crate) type Observation = (tokio::time::Instant, Result<Holder, StoreError>);

/// See the module.
#[derive(Default)]
pub(crate) struct RunningKeys {
    running: Mutex<HashMap<Key, RunningKey>>,
    waiters: KeyedMutex<Option<Observation>>,
}

/// The call that holds a key.
pub(crate) struct RunningKey {
    /// The value of its claim.
    pub claim: Bytes,
    pub kind: RunningKind,
}

/// How a running call holds its key.
pub(crate) enum RunningKind {
    /// With a lease. In `window`, `window_end` is the earliest time at which the key expires.
    Lease { window_end: Instant },
    /// With a lock that has a `max_hold`, and whose key has expired by `expires_at`.
    LimitedLock { expires_at: Instant },
    /// With an open SQL transaction.
    #[cfg_attr(not(feature = "_sql"), expect(dead_code))]
    Transaction(Option<Fingerprint>),
}

/// Removes a key from the table when it is dropped, and wakes the key's first waiter.
pub(crate) struct Registration {
    table: Arc<RunningKeys>,
    key: Key,
    claim: Bytes,
}

impl RunningKey {
    fn to_holder(&self) -> Option<Holder> {
        let (end, now) = match self.kind {
            RunningKind::Transaction(fingerprint) => return Some(Holder::Transaction(fingerprint)),
            RunningKind::Lease { window_end } => (window_end, now()),
            RunningKind::LimitedLock { expires_at } => {
                (expires_at, Some(now()).filter(|now| *now < expires_at)?)
            }
        };
        Some(Holder::Entry(Entry {
            value: self.claim.clone(),
            remaining: Some(
                end.saturating_duration_since(now)
                    .max(Duration::from_millis(1)),
            ),
        }))
    }
}

impl RunningKeys {
    /// The call that runs under `key`.
    pub fn find_holder(&self, key: &Key) -> Option<Holder> {
        self.running.lock().get(key)?.to_holder()
    }

    /// Adds `call` under `key`. Fails with the call that runs there, unless `replaced` starts with
    /// that call's claim.
    pub fn register(
        self: &Arc<Self>,
        key: &Key,
        call: RunningKey,
        replaced: Option<&Bytes>,
    ) -> Result<Registration, Holder> {
        let (claim, mut running) = (call.claim.clone(), self.running.lock());
        let entry = running.entry(key.clone());
        if let hash_map::Entry::Occupied(other) = &entry
            && !replaced.is_some_and(|value| value.starts_with(&other.get().claim))
            && let Some(holder) = other.get().to_holder()
        {
            return Err(holder);
        }
        entry.insert_entry(call);
        let (table, key) = (Arc::clone(self), key.clone());
        Ok(Registration { table, key, claim })
    }

    /// Adds a waiter for `key`. It is notified when a call of this process stops holding the key.
    pub fn enqueue_waiter(&self, key: &Key) -> KeyedMutexEntry<Option<Observation>> {
        self.waiters.enqueue(key)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut running = self.table.running.lock();
        // A superseding call may have replaced the entry.
        if let Some((key, other)) = running.remove_entry(&self.key)
            && other.claim != self.claim
        {
            running.insert(key, other);
        }
        drop(running);
        self.table.waiters.notify(&self.key);
    }
}
