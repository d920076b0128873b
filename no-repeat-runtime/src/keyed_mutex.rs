//! A fair asynchronous mutex for each key.
//!
//! The lock holder queries the store and leaves the result in the mutex for those queued behind it.
//! So many repeats of one key cost the store no more than one does.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{MutexGuard, Notify};

use crate::key::Key;

#[derive(Default)]
struct Queue<T> {
    mutex: tokio::sync::Mutex<T>,
    notify: Notify,
}

/// Each key's queue, with its number of entries.
type Table<T> = Arc<Mutex<HashMap<Key, (Arc<Queue<T>>, usize)>>>;

/// A mutex around a `T` for each key that has an entry.
#[derive(Default)]
pub(crate) struct KeyedMutex<T>(Table<T>);

/// Keeps one key's mutex and its value alive.
pub(crate) struct KeyedMutexEntry<T> {
    table: Table<T>,
    key: Key,
    queue: Arc<Queue<T>>,
}

impl<T: Default> KeyedMutex<T> {
    /// Creates an entry for `key`.
    pub fn enqueue(&self, key: &Key) -> KeyedMutexEntry<T> {
        let mut table = self.0.lock();
        let (queue, entry_count) = table.entry(key.clone()).or_default();
        *entry_count += 1;
        KeyedMutexEntry {
            table: Arc::clone(&self.0),
            key: key.clone(),
            queue: Arc::clone(queue),
        }
    }

    /// Completes the current or next `wait_for_notification` on `key`, if the key has an entry.
    pub fn notify(&self, key: &Key) {
        if let Some((queue, _)) = self.0.lock().get(key) {
            queue.notify.notify_one();
        }
    }
}

impl<T> KeyedMutexEntry<T> {
    /// Locks the key's mutex, in order of arrival.
    pub async fn acquire_lock(&self) -> MutexGuard<'_, T> {
        self.queue.mutex.lock().await
    }

    /// Waits for [`KeyedMutex::notify`].
    pub async fn wait_for_notification(&self) {
        self.queue.notify.notified().await;
    }
}

impl<T> Drop for KeyedMutexEntry<T> {
    fn drop(&mut self) {
        let mut table = self.table.lock();
        if let Some((_, entry_count)) = table.get_mut(&self.key) {
            *entry_count -= 1;
            if *entry_count == 0 {
                table.remove(&self.key);
            }
        }
    }
}
