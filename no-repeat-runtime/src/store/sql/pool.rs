//! An application's pool and its connections, with the library's types erased.

use std::{
    any::{Any, TypeId},
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};

use super::{
    connection::{SqlConnection, SqlDialect, SqlRows},
    statements::Query,
};
use crate::store::error::StoreError;

pub(crate) type SqlFuture<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// An application's connection pool, for [`Builder::database`](crate::Builder::database).
///
/// With the matching Cargo feature it converts from an sqlx `Pool`, SeaORM's `DatabaseConnection`,
/// and the deadpool `Pool` of diesel-async or deadpool-postgres.
#[derive(Clone)]
pub struct SqlPool(Arc<dyn PoolAdapter>);

impl std::fmt::Debug for SqlPool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("SqlPool").field(&self.0.dialect()).finish()
    }
}

impl SqlPool {
    pub(super) fn new(adapter: impl PoolAdapter + 'static) -> Self {
        Self(Arc::new(adapter))
    }

    pub(crate) fn adapter(&self) -> &dyn PoolAdapter {
        &*self.0
    }
}

/// What the guard needs from a library's pool.
pub(crate) trait PoolAdapter: Send + Sync {
    fn dialect(&self) -> SqlDialect;

    /// Opens a connection outside the pool, with the pool's current settings.
    fn connect(&self) -> SqlFuture<'_, Box<dyn DynConnection>>;

    /// Completes when the application closes the pool.
    fn wait_until_closed(&self) -> BoxFuture<'_, ()>;

    /// Whether a handler's argument can refer to the type `argument_type`.
    fn provides(&self, argument_type: TypeId) -> bool;

    /// Takes a connection from the pool for a handler whose argument refers to `argument_type`.
    fn acquire(&self, argument_type: TypeId) -> SqlFuture<'_, Checkout>;

    /// How long the application lets a request wait for a connection, if it sets a limit.
    fn acquire_timeout(&self) -> Option<Duration>;
}

/// The `dyn`-compatible form of [`SqlConnection`].
pub(crate) trait DynConnection: Send {
    fn run<'a>(&'a mut self, query: &'a Query<'a>) -> SqlFuture<'a, SqlRows>;
}

impl<C: SqlConnection> DynConnection for C {
    fn run<'a>(&'a mut self, query: &'a Query<'a>) -> SqlFuture<'a, SqlRows> {
        self.run_statement(query.as_statement()).boxed()
    }
}

/// A connection from the application's pool. Dropping it returns it to the pool.
pub(crate) trait PooledConnection: DynConnection {
    /// Begins a transaction that the library knows of, so that a nested one is a savepoint.
    fn begin(&mut self) -> SqlFuture<'_, ()>;

    fn commit(&mut self) -> SqlFuture<'_, ()>;

    fn roll_back(&mut self) -> SqlFuture<'_, ()>;

    /// Begins a transaction and runs `query` in it. A library may pipeline the two.
    fn begin_and_run<'a>(&'a mut self, query: &'a Query<'a>) -> SqlFuture<'a, SqlRows> {
        Box::pin(async move {
            self.begin().await?;
            self.run(query).await
        })
    }

    /// Runs `query`, and commits if it has affected a row. A PostgreSQL library may pipeline the
    /// two, because there the query raises an error rather than affect no row.
    fn run_and_commit<'a>(&'a mut self, query: &'a Query<'a>) -> SqlFuture<'a, SqlRows> {
        Box::pin(async move {
            let result = self.run(query).await?;
            if result.affected_row_count > 0 {
                self.commit().await?;
            }
            Ok(result)
        })
    }

    /// The value of type `argument_type` that the handler's argument refers to.
    fn get_argument(&mut self, argument_type: TypeId) -> Option<&mut dyn Any>;

    /// Ends its transaction in whatever state it is, without waiting.
    fn discard(self: Box<Self>);
}

/// A pooled connection that is discarded when dropped, so that it cannot return to the pool inside
/// a transaction. Only [`Self::release`] returns it.
pub struct Checkout(Option<Box<dyn PooledConnection>>);

impl Checkout {
    pub(super) fn new(connection: impl PooledConnection + 'static) -> Self {
        Self(Some(Box::new(connection)))
    }

    /// Returns the connection to its pool. Its transaction must have ended.
    pub(crate) fn release(mut self) {
        self.0 = None;
    }

    pub(crate) fn connection(&mut self) -> &mut dyn PooledConnection {
        let connection = self.0.as_deref_mut();
        connection.expect("only `release` and `drop` take the connection")
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        if let Some(connection) = self.0.take() {
            // A pool spawns tasks when it loses a connection, which needs a runtime.
            let runtime = crate::background::get_current_handle();
            let _context = runtime.as_ref().map(tokio::runtime::Handle::enter);
            connection.discard();
        }
    }
}
