//! A store for unit tests: the memory store, with a call log and injected failures.

use std::{panic::Location, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    backend::{Action, Backend, Operation, Reply},
    error::StoreError,
    memory::MemoryStore,
};

type ActionFilter = fn(&Action) -> bool;

/// See the module.
pub(crate) struct ScriptedStore {
    memory: Mutex<Arc<MemoryStore>>,
    fails: Mutex<ActionFilter>,
    start: Instant,
    calls: Mutex<Vec<(Duration, Action)>>,
}

impl ScriptedStore {
    /// An empty store that works.
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            memory: Mutex::new(MemoryStore::new(Location::caller(), 1 << 30)),
            fails: Mutex::new(|_| false),
            start: Instant::now(),
            calls: Mutex::default(),
        })
    }

    /// It as a `Store`.
    pub fn to_store(self: &Arc<Self>) -> super::Store {
        let this = Arc::clone(self);
        super::Store::from_factory(move |_| this.clone())
    }

    /// From now on, the actions that `fails` picks end in an error.
    pub fn fail_actions(&self, fails: ActionFilter) {
        *self.fails.lock() = fails;
    }

    /// Loses all keys, as a restart does.
    pub fn delete_all_keys(&self) {
        *self.memory.lock() = MemoryStore::new(Location::caller(), 1 << 30);
    }

    /// When each action that `is_selected` picks was asked for, in milliseconds from the start.
    pub fn get_call_times(&self, is_selected: ActionFilter) -> Vec<u128> {
        let calls = self.calls.lock();
        let calls = calls.iter().filter(|(_, action)| is_selected(action));
        calls.map(|(time, _)| time.as_millis()).collect()
    }
}

impl Backend for ScriptedStore {
    fn execute(&self, operation: Operation) -> BoxFuture<'_, Result<Reply, StoreError>> {
        let call = (self.start.elapsed(), operation.action.clone());
        self.calls.lock().push(call);
        let (memory, fails) = (
            self.memory.lock().clone(),
            self.fails.lock()(&operation.action),
        );
        async move {
            if fails {
                operation.token.mark_indeterminate();
                return Err(StoreError::unavailable("injected failure"));
            }
            memory.execute(operation).await
        }
        .boxed()
    }
}
