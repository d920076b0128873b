//! The guard as an application holds it.

use std::{fmt, sync::Arc, time::Duration};

#[cfg(feature = "_sql")]
use crate::store::sql::{SWEEP_BATCH_SIZE, SqlConnection, step};
use crate::{
    admin::{self, ForgetError, KeyState},
    engine::Engine,
    health,
    lock::Lock,
    shutdown,
    store::StoreError,
};

/// The guard behind every `#[no_repeat_commit]` and middleware of an application. Clones share
/// everything.
///
/// Build it once. On actix-web give each worker a clone with `App::app_data`, bare or in
/// `web::Data`, or with `App::wrap`; a scope or resource can have its own. On axum add its `layer()`.
///
/// ```
/// use actix_web::App;
/// use no_repeat_runtime::{NoRepeat, Store};
///
/// let guard = NoRepeat::builder(Store::memory()).build();
/// let app = App::new().app_data(guard.clone());
/// ```
#[derive(Clone)]
pub struct NoRepeat(pub(crate) Arc<GuardState>);

/// What the builder creates.
pub(crate) struct GuardState {
    pub engine: Arc<Engine>,
    #[cfg(feature = "_http")]
    pub http: crate::web::HttpSettings,
    /// The builder's closures. Only the actix-web adapter knows their type.
    #[cfg(feature = "actix")]
    pub hooks: Option<Box<dyn std::any::Any + Send + Sync>>,
}

impl NoRepeat {
    /// Claims and releases a key, for start-up and readiness probes.
    ///
    /// ```
    /// # async fn start(guard: no_repeat_runtime::NoRepeat) -> std::io::Result<()> {
    /// guard.check().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If a store or the database is unreachable, full or read-only, or lacks a permission or a
    /// feature. Also if a Redis would evict keys, or is a Cluster node behind `Store::redis`.
    ///
    /// # Cancel safety
    /// A cancelled check may leave its key, which expires after three times `timeout`.
    pub async fn check(&self) -> Result<(), StoreError> {
        health::check_stores(&self.0.engine).await
    }

    /// For actix-web's `HttpServer::shutdown_signal` or axum's `with_graceful_shutdown`, which by
    /// themselves would cancel a handler whose client has disconnected.
    ///
    /// After SIGTERM or Ctrl-C, every guard of the process refuses new calls with 503, except those
    /// inside an accepted call. The future completes when the running calls have finished, after
    /// `max_hold`, or at a further Ctrl-C.
    ///
    /// # Cancel safety
    /// Dropping it before a signal has no effect. After a signal, new calls stay refused.
    pub fn shutdown_signal(&self) -> impl Future<Output = ()> + Send + use<> {
        shutdown::drain_after_signal()
    }

    /// Waits for the guarded calls that are running now, at most for `max_hold`. It refuses none.
    ///
    /// # Cancel safety
    /// It is cancel safe.
    pub async fn drain(&self) {
        self.0.engine.drain().await;
    }

    /// Takes the lock `name`, or returns `None` at once if it is held.
    ///
    /// The lock is renewed while it is held, so `ttl` is only how long it outlives a crash.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # async fn run(guard: no_repeat_runtime::NoRepeat) -> std::io::Result<()> {
    /// if let Some(lock) = guard.try_lock("reindex", Duration::from_secs(60)).await? {
    ///     // Only one instance is here at a time.
    ///     lock.release().await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If the store fails. The lock is then not held.
    ///
    /// # Cancel safety
    /// It is cancel safe: a claim that was already sent is released in the background.
    pub async fn try_lock(
        &self,
        name: impl AsRef<str>,
        ttl: Duration,
    ) -> Result<Option<Lock>, StoreError> {
        self.acquire_lock(name, ttl, Duration::ZERO).await
    }

    /// Like [`Self::try_lock`], but waits for the lock, and returns `None` only after `wait`.
    /// Waiters in one process get the lock in order of arrival.
    ///
    /// # Errors
    /// If the store fails. The lock is then not held.
    ///
    /// # Cancel safety
    /// It is cancel safe, but a new call goes to the end of the queue.
    pub async fn acquire_lock(
        &self,
        name: impl AsRef<str>,
        ttl: Duration,
        wait: Duration,
    ) -> Result<Option<Lock>, StoreError> {
        Lock::acquire(&self.0.engine, name.as_ref().as_bytes(), ttl, wait).await
    }

    /// Returns the state of `key`, as a refusal, a log event or `derive_key` gives it. For a short
    /// window that takes most of a second.
    ///
    /// ```
    /// # use no_repeat_runtime::{KeyState, NoRepeat, StoreError};
    /// # async fn show(guard: NoRepeat, key: &str) -> Result<(), StoreError> {
    /// if let KeyState::Finished { status, age, .. } = guard.inspect(key).await? {
    ///     println!("answered with {status:?}, {age:?} ago");
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If the store fails, or the key is not one of this guard's.
    ///
    /// # Cancel safety
    /// It is cancel safe.
    pub async fn inspect(&self, key: impl AsRef<str>) -> Result<KeyState, StoreError> {
        admin::inspect_key(&self.0.engine, key.as_ref()).await
    }

    /// Deletes a finished `key` and its steps, so that the same request runs again. A free key is
    /// no error. An SQL step is deleted only from the guard's own database.
    ///
    /// # Errors
    /// If its request is still running, or as for [`Self::inspect`].
    ///
    /// # Cancel safety
    /// A cancelled call may have deleted some steps. Call it again.
    pub async fn forget(&self, key: impl AsRef<str>) -> Result<(), ForgetError> {
        admin::forget_key(&self.0.engine, key.as_ref()).await
    }
}

#[cfg(feature = "_sql")]
impl NoRepeat {
    /// Creates the guard's table in the database of `connection`, unless it exists.
    ///
    /// The guard does this itself in its store and its `database`. Call it for any other database
    /// that `run_sql_step` writes to, such as a tenant's.
    ///
    /// # Errors
    /// If the statement fails.
    ///
    /// # Cancel safety
    /// It is cancel safe. On MySQL it commits an open transaction.
    pub async fn create_table(
        &self,
        connection: &mut impl SqlConnection,
    ) -> Result<(), StoreError> {
        step::create_table(connection, &self.0.engine.step_table.name).await
    }

    /// Deletes the expired rows of the table from [`Self::create_table`], and returns their count.
    /// Call it periodically, outside a transaction.
    ///
    /// # Errors
    /// If a statement fails.
    ///
    /// # Cancel safety
    /// It is cancel safe.
    pub async fn sweep_table(
        &self,
        connection: &mut impl SqlConnection,
    ) -> Result<u64, StoreError> {
        let mut deleted_count = 0;
        loop {
            let count = step::sweep_table(connection, &self.0.engine.step_table.name).await?;
            deleted_count += count;
            if count < SWEEP_BATCH_SIZE {
                return Ok(deleted_count);
            }
        }
    }
}

impl fmt::Debug for NoRepeat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NoRepeat").finish_non_exhaustive()
    }
}
