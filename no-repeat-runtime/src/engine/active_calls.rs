//! Counts the guarded calls in progress, so that a shutdown can wait for them.

use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;

/// One guard's calls in progress.
#[derive(Default)]
pub(crate) struct ActiveCalls {
    table: Mutex<CallTable>,
    call_finished: Notify,
}

#[derive(Default)]
struct CallTable {
    /// For each call, the value of `drain_count` when it started.
    calls: Slab<u64>,
    drain_count: u64,
    is_closed: bool,
}

/// Counts a call until it is dropped.
pub(crate) struct CallCounter<'a> {
    calls: &'a ActiveCalls,
    index: usize,
}

impl ActiveCalls {
    /// Counts a call. After [`Self::close`] it fails, unless the call `is_nested` in an accepted one.
    pub fn try_add(&self, is_nested: bool) -> Option<CallCounter<'_>> {
        let table = &mut *self.table.lock();
        (is_nested || !table.is_closed).then(|| CallCounter {
            calls: self,
            index: table.calls.insert(table.drain_count),
        })
    }

    /// Refuses new calls from now on.
    pub fn close(&self) {
        self.table.lock().is_closed = true;
    }

    /// Waits for the calls that are in progress now.
    pub async fn drain(&self) {
        let drain_count = {
            let mut table = self.table.lock();
            table.drain_count += 1;
            table.drain_count
        };
        loop {
            let finished = self.call_finished.notified();
            if self
                .table
                .lock()
                .calls
                .iter()
                .all(|(_, started)| *started >= drain_count)
            {
                return;
            }
            finished.await;
        }
    }
}

impl Drop for CallCounter<'_> {
    fn drop(&mut self) {
        let mut table = self.calls.table.lock();
        if table.calls.try_remove(self.index) < Some(table.drain_count) {
            self.calls.call_finished.notify_waiters();
        }
    }
}
