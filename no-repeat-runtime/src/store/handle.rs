//! The public `Store`, with the constructors that need no server.

use std::{fmt, panic::Location, sync::Arc};

use super::{
    backend::{Backend, BackendOptions},
    client::StoreClient,
    key_store::{KeyStore, KeyStoreBackend},
    memory::{self, MemoryStore},
};

type BackendFactory = dyn Fn(BackendOptions) -> Arc<dyn Backend> + Send + Sync;

/// Where a guard keeps its keys.
///
/// Creating one opens no connection and needs no runtime.
/// [`NoRepeat::check`](crate::NoRepeat::check) tests it. Clones share their keys.
///
/// ```
/// use no_repeat_runtime::{NoRepeat, Store};
///
/// let guard = NoRepeat::builder(Store::redis("redis://127.0.0.1")?).build();
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Store {
    factory: Arc<BackendFactory>,
    /// The application's pool, if this is an SQL store.
    #[cfg(feature = "_sql")]
    pub(crate) database: Option<super::sql::SqlPool>,
}

impl Store {
    /// Keys in this process, for tests and for a service with one instance. A restart loses them.
    ///
    /// All workers share it, even if it is created inside the closure of `HttpServer::new`. It
    /// never evicts a live key: at 1 GiB it refuses new keys.
    #[must_use]
    #[track_caller]
    pub fn memory() -> Self {
        Self::memory_with_capacity(memory::DEFAULT_CAPACITY)
    }

    /// Like [`Store::memory`], but it refuses new keys at about `bytes` of keys and records.
    #[must_use]
    #[track_caller]
    pub fn memory_with_capacity(bytes: usize) -> Self {
        let store = MemoryStore::new(Location::caller(), bytes);
        Self::from_factory(move |_| store.clone())
    }

    /// Keys in the application's own implementation of [`KeyStore`].
    #[must_use]
    pub fn custom(store: impl KeyStore) -> Self {
        let store = Arc::new(store);
        Self::from_factory(move |BackendOptions { timeout, .. }| {
            let store = Arc::clone(&store);
            Arc::new(KeyStoreBackend { store, timeout })
        })
    }

    /// The server behind the application's own pool: a `deadpool_redis` pool, or with the matching
    /// feature a Sentinel, Cluster or SQL pool.
    ///
    /// The guard opens a few connections of its own with the pool's settings, so it neither
    /// exhausts the pool nor waits for it. Only a call with `transaction` takes one from the pool.
    #[must_use]
    pub fn from_pool(pool: impl Into<Self>) -> Self {
        pool.into()
    }

    /// A store for which `factory` creates each guard's backend.
    pub(super) fn from_factory(
        factory: impl Fn(BackendOptions) -> Arc<dyn Backend> + Send + Sync + 'static,
    ) -> Self {
        Self {
            factory: Arc::new(factory),
            #[cfg(feature = "_sql")]
            database: None,
        }
    }

    /// Creates one guard's client. It connects on first use.
    pub(crate) fn open(&self, options: BackendOptions) -> Arc<StoreClient> {
        StoreClient::new((self.factory)(options))
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
