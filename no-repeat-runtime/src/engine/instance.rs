//! One guard's state.

use std::{collections::HashSet, panic::Location, sync::Arc};

use parking_lot::RwLock;

use super::{active_calls::ActiveCalls, call::Call};
use crate::{
    key::{self, Key},
    lease::{Lease, LeaseManager},
    running_keys::RunningKeys,
    settings::Settings,
    steps::{StepContext, StepLog},
    store::{Store, StoreClient},
    worker_shared::WorkerShared,
};
#[cfg(feature = "_sql")]
use crate::{
    store::sql::{SqlDialect, SqlPool, SqlStore},
    transaction::TransactionManager,
};

/// Where a guard keeps its keys.
pub(crate) struct StoreConfig {
    pub store: Store,
    /// A store that the application has moved from. It is read, and never written.
    pub previous_store: Option<Store>,
    /// The database for `transaction`, if it is not the store.
    #[cfg(feature = "_sql")]
    pub database: Option<SqlPool>,
}

/// The state behind one `NoRepeat`.
pub(crate) struct Engine {
    pub settings: Settings,
    pub leases: Arc<LeaseManager>,
    #[cfg(feature = "_sql")]
    pub transactions: Option<TransactionManager>,
    pub previous_store: Option<Arc<StoreClient>>,
    #[cfg(feature = "_sql")]
    pub step_table: Arc<crate::steps::StepTable>,
    pub active_calls: ActiveCalls,
    /// The store is an SQLite database, which an open transaction locks as a whole.
    pub store_has_one_writer: bool,
    running_keys: WorkerShared<RunningKeys>,
    /// The prefixes that policies have used instead of the guard's.
    prefixes: RwLock<HashSet<&'static str>>,
}

impl Engine {
    /// The state for the guard that the application builds at `location`. It connects on first use.
    pub fn new(
        stores: StoreConfig,
        settings: Settings,
        location: &'static Location<'static>,
    ) -> Self {
        let open = |store: &Store| store.open(settings.get_backend_options());
        #[cfg(not(feature = "_sql"))]
        let (client, store_has_one_writer) = (open(&stores.store), false);
        #[cfg(feature = "_sql")]
        let (client, transactions, store_has_one_writer) = {
            let database = stores.database.as_ref().or(stores.store.database.as_ref());
            let transactions = database.map(|pool| {
                let store = SqlStore::new(pool.clone(), settings.table.clone(), settings.timeout);
                TransactionManager::new(store, &settings)
            });
            let client = match (&transactions, &stores.database) {
                (Some(shared), None) => Arc::clone(&shared.store),
                _ => open(&stores.store),
            };
            let has_one_writer = stores
                .store
                .database
                .is_some_and(|it| it.adapter().dialect() == SqlDialect::Sqlite);
            (client, transactions, has_one_writer)
        };
        Self {
            leases: LeaseManager::new(client, &settings),
            #[cfg(feature = "_sql")]
            step_table: Arc::new(crate::steps::StepTable::new(
                settings.table.clone(),
                transactions.as_ref().map(|it| Arc::clone(&it.store)),
            )),
            #[cfg(feature = "_sql")]
            transactions,
            previous_store: stores.previous_store.as_ref().map(open),
            active_calls: ActiveCalls::default(),
            store_has_one_writer,
            running_keys: WorkerShared::new(location),
            prefixes: RwLock::default(),
            settings,
        }
    }

    /// The keys whose calls run in this process.
    pub fn running_keys(&self) -> &Arc<RunningKeys> {
        self.running_keys.get_or_init(Arc::default)
    }

    /// The client of the database for `transaction`, if that is not the store.
    pub fn get_separate_database(&self) -> Option<&Arc<StoreClient>> {
        #[cfg(feature = "_sql")]
        if let Some(transactions) = &self.transactions {
            return Some(&transactions.store).filter(|it| !Arc::ptr_eq(it, &self.leases.store));
        }
        None
    }

    /// The step log of `call`, which holds its key if it `is_guarded`.
    pub(super) fn create_step_log(
        &self,
        call: &Call,
        is_guarded: bool,
        lease: Option<Arc<Lease>>,
    ) -> StepLog {
        StepLog::new(StepContext {
            policy: call.policy,
            request: call.key_request().cloned(),
            is_guarded,
            lease,
            leases: Arc::clone(&self.leases),
            store_has_one_writer: self.store_has_one_writer,
            #[cfg(feature = "_sql")]
            table: Arc::clone(&self.step_table),
        })
    }

    /// Records that keys under `prefix` are this guard's.
    pub fn register_prefix(&self, prefix: &'static str) {
        if !self.prefixes.read().contains(prefix) {
            self.prefixes.write().insert(prefix);
        }
    }

    /// Whether `key` has the form of this guard's keys.
    pub fn owns_key(&self, key: &Key) -> bool {
        key::is_under(key, &self.settings.prefix)
            || self.prefixes.read().iter().any(|it| key::is_under(key, it))
    }

    /// Waits for the calls that are running now, and then for their pending writes.
    pub async fn drain(&self) {
        let limit = self.settings.get_max_hold_or_default();
        let _ = tokio::time::timeout(limit, self.active_calls.drain()).await;
        self.leases.drain().await;
    }
}
