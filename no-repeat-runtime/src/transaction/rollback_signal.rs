//! Lets a repeat cancel a call whose transaction the database has rolled back.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::key::Key;

/// How long a transaction is assumed to be open after it was last known to be.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// The signals of this instance's open transactions, by key.
pub(super) type SignalTable = Arc<Mutex<HashMap<Key, Arc<RollbackSignal>>>>;

/// The channel between one open transaction and its repeats.
pub(super) struct RollbackSignal {
    last_checked_at: Mutex<Instant>,
    /// A repeat has found that the database no longer has the key's lock.
    pub rolled_back: Notify,
    /// The call has ended.
    pub ended: Notify,
}

impl RollbackSignal {
    /// Adds a signal for `key` to `table`.
    pub fn register(table: &SignalTable, key: &Key) -> Arc<Self> {
        let signal = Arc::new(Self {
            last_checked_at: Mutex::new(Instant::now()),
            rolled_back: Notify::new(),
            ended: Notify::new(),
        });
        table.lock().insert(key.clone(), Arc::clone(&signal));
        signal
    }

    /// Whether a check is due. If so, this counts as one.
    pub fn try_start_check(&self) -> bool {
        let mut last_checked_at = self.last_checked_at.lock();
        let is_due = last_checked_at.elapsed() >= CHECK_INTERVAL;
        if is_due {
            *last_checked_at = Instant::now();
        }
        is_due
    }
}
