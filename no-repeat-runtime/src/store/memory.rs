//! The store for one process.

use std::{
    collections::HashMap,
    future::ready,
    hash::{BuildHasher, RandomState},
    panic::Location,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use super::{
    backend::{Action, Backend, Entry, Operation, OwnerToken, Reply},
    error::{StoreError, StoreErrorKind},
};
use crate::{background, key::Key, worker_shared::WorkerShared};

/// The default limit on the bytes of keys and values.
pub(super) const DEFAULT_CAPACITY: usize = 1 << 30;
const SHARD_COUNT: usize = 64;
/// The bytes that an entry needs besides its key and value: its map slot and allocator headers.
const ENTRY_OVERHEAD: usize = 128;
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// A shard's next sweep is delayed by this for each entry, which bounds the CPU share of sweeps.
const SWEEP_DELAY_PER_ENTRY: Duration = Duration::from_micros(10);

/// One `Store::memory()`.
pub(super) struct MemoryStore {
    table: WorkerShared<Table>,
    capacity: usize,
}

/// The entries, sharded to reduce lock contention.
struct Table {
    shards: [Mutex<Shard>; SHARD_COUNT],
    hasher: RandomState,
}

impl MemoryStore {
    /// An empty store of `capacity` bytes, which the application creates at `location`.
    pub fn new(location: &'static Location<'static>, capacity: usize) -> Arc<Self> {
        let table = WorkerShared::new(location);
        Arc::new(Self { table, capacity })
    }
}

impl Backend for MemoryStore {
    fn execute(
        &self,
        Operation { token, action }: Operation,
    ) -> BoxFuture<'_, Result<Reply, StoreError>> {
        let table = self.table.get_or_init(|| Table::new(self.capacity));
        let shard = &table.shards[table.hasher.hash_one(&token.key) as usize % SHARD_COUNT];
        ready(shard.lock().apply(&token, action, background::now())).boxed()
    }
}

impl Table {
    fn new(capacity: usize) -> Arc<Self> {
        let table = Arc::new(Self {
            shards: std::array::from_fn(|_| Mutex::new(Shard::new(capacity.div_ceil(SHARD_COUNT)))),
            hasher: RandomState::new(),
        });
        background::spawn(sweep_periodically(Arc::downgrade(&table)));
        table
    }
}

async fn sweep_periodically(table: Weak<Table>) {
    while let Some(table) = table.upgrade() {
        for shard in &table.shards {
            shard.lock().sweep(background::now());
            // Renewals share this thread.
            tokio::task::yield_now().await;
        }
        tokio::time::sleep(SWEEP_INTERVAL).await;
    }
}

#[derive(Default)]
struct Shard {
    /// Each key's value, and its expiry.
    entries: HashMap<Key, (Bytes, Instant)>,
    bytes: usize,
    capacity: usize,
    next_sweep: Option<Instant>,
}

impl Shard {
    fn new(capacity: usize) -> Self {
        Self {
            capacity,
            ..Self::default()
        }
    }

    fn apply(
        &mut self,
        token: &OwnerToken,
        action: Action,
        now: Instant,
    ) -> Result<Reply, StoreError> {
        let live = self.entries.get(&token.key).filter(|(_, end)| *end > now);
        let may_change = |value: &Bytes| match &action {
            Action::Read => false,
            Action::Record(record, _) if record == value => true,
            _ => value.starts_with(&token.value),
        };
        match (live, &action) {
            (Some((value, end)), _) if !may_change(value) => {
                let (value, remaining) = (value.clone(), Some(*end - now));
                return Ok(Reply::Held(Entry { value, remaining }));
            }
            (None, Action::Renew(..) | Action::Release | Action::Read) => {
                return Ok(Reply::NotFound);
            }
            (None, Action::Claim { .. }) if self.bytes >= self.capacity => {
                return Err(StoreError::from_message(
                    StoreErrorKind::Overloaded,
                    "the memory store is full: raise the limit with `Store::memory_with_capacity`",
                ));
            }
            _ => {}
        }
        let mut insert = |value: Bytes, ttl| {
            self.bytes += get_entry_size(&token.key, &value);
            self.entries.insert(token.key.clone(), (value, now + ttl))
        };
        let replaced = match action {
            Action::Claim { ttl, .. } => insert(token.value.clone(), ttl),
            Action::Renew(value, ttl) | Action::Record(value, ttl) => insert(value, ttl),
            Action::Release | Action::Read => self.entries.remove(&token.key),
        };
        self.bytes -= replaced.map_or(0, |(value, _)| get_entry_size(&token.key, &value));
        Ok(Reply::Applied)
    }

    fn sweep(&mut self, now: Instant) {
        if self.next_sweep.is_some_and(|until| now < until) {
            return;
        }
        let length_before = self.entries.len();
        for (key, (value, _)) in self.entries.extract_if(|_, (_, end)| *end <= now) {
            self.bytes -= get_entry_size(&key, &value);
        }
        // Tombstones make a `HashMap` double before it is full. Shrink it to the capacity that the
        // last interval needed.
        self.entries
            .shrink_to(length_before.min(self.entries.len() * 2));
        self.next_sweep = Some(now + SWEEP_DELAY_PER_ENTRY * self.entries.len() as u32);
    }
}

fn get_entry_size(key: &str, value: &[u8]) -> usize {
    key.len() + value.len() + ENTRY_OVERHEAD
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHARD_CAPACITY: usize = 1 << 20;
    const TTL: Duration = Duration::from_secs(10);
    const CLAIM: Action = Action::Claim {
        ttl: TTL,
        expects_record: false,
    };
    const NANOSECOND: Duration = Duration::from_nanos(1);

    fn create_token(key: &str, value: &'static str) -> Arc<OwnerToken> {
        OwnerToken::new(key.into(), value.into())
    }

    #[test]
    fn key_is_held_until_its_ttl_and_no_longer() {
        let (mut shard, start) = (Shard::new(SHARD_CAPACITY), Instant::now());
        let mut claim = |value, now| shard.apply(&create_token("k", value), CLAIM, now);
        assert_eq!(claim("first", start), Ok(Reply::Applied));
        let entry = Entry {
            value: "first".into(),
            remaining: Some(NANOSECOND),
        };
        assert_eq!(
            claim("next", start + TTL - NANOSECOND),
            Ok(Reply::Held(entry))
        );
        assert_eq!(claim("next", start + TTL), Ok(Reply::Applied));
    }

    #[test]
    fn full_shard_refuses_new_keys_and_keeps_the_live_ones_until_they_are_swept() {
        let (mut shard, start) = (Shard::new(SHARD_CAPACITY), Instant::now());
        let record = Action::Record(vec![0; SHARD_CAPACITY].into(), TTL);
        shard
            .apply(&create_token("big", "a"), record, start)
            .unwrap();

        shard.sweep(start + TTL / 2);
        let mut claim = |key| shard.apply(&create_token(key, "b"), CLAIM, start + TTL / 2);
        assert!(claim("new").is_err());
        assert!(matches!(claim("big"), Ok(Reply::Held(_))));

        shard.sweep(start + TTL);
        assert_eq!((shard.entries.capacity(), shard.bytes), (0, 0));
    }
}
