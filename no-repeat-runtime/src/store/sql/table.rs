//! One guard's table: connecting to it, probing it and creating it.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    connection::SqlDialect,
    pool::{DynConnection, SqlPool},
    statements::{Query, Statements, TableName},
};
use crate::store::error::{StoreError, StoreErrorKind};

/// The state that a store's lanes share.
pub(super) struct Table {
    pub pool: SqlPool,
    pub dialect: SqlDialect,
    /// The limit on one operation.
    pub timeout: Duration,
    name: TableName,
    configured_statements: Box<dyn Statements>,
    /// They name the table's schema, so that no `search_path` or `USE` redirects them.
    qualified_statements: OnceLock<Box<dyn Statements>>,
    /// When the latest probe succeeded. `None` if it failed, or after an error since then.
    probed_at: Mutex<Option<Instant>>,
}

impl Table {
    pub fn new(pool: SqlPool, name: TableName, timeout: Duration) -> Self {
        let dialect = pool.adapter().dialect();
        Self {
            configured_statements: name.build_statements(dialect),
            qualified_statements: OnceLock::new(),
            probed_at: Mutex::new(None),
            pool,
            dialect,
            timeout,
            name,
        }
    }

    /// They are qualified with the schema once a probe has succeeded.
    pub fn statements(&self) -> &dyn Statements {
        let qualified = self.qualified_statements.get();
        &**qualified.unwrap_or(&self.configured_statements)
    }

    /// Whether a probe has succeeded within `max_age`, with no error since.
    pub fn is_probed(&self, max_age: Duration) -> bool {
        (self.probed_at.lock()).is_some_and(|probed_at| probed_at.elapsed() < max_age)
    }

    /// Makes [`Self::is_probed`] false until the next probe succeeds.
    pub fn invalidate_probe(&self) {
        *self.probed_at.lock() = None;
    }

    /// Opens and configures a connection for a lane.
    pub async fn connect(&self, is_writer: bool) -> Result<Box<dyn DynConnection>, StoreError> {
        let mut connection = self.pool.adapter().connect().await?;
        if let Some(query) = self.statements().configure_session(is_writer) {
            connection.run(&query).await?;
        }
        Ok(connection)
    }

    /// Checks that `connection` can use the table, and creates the table if it is missing.
    pub async fn probe(&self, connection: &mut dyn DynConnection) -> Result<(), StoreError> {
        let mut result = self.find_or_create(connection).await;
        if result.is_ok() && self.qualified_statements.get().is_none() {
            result = self.resolve_schema(connection).await;
        }
        *self.probed_at.lock() = result.is_ok().then(Instant::now);
        result
    }

    /// Looking for the table first needs no privilege to create it.
    async fn find_or_create(&self, connection: &mut dyn DynConnection) -> Result<(), StoreError> {
        let (statements, lock_timeout) = (self.statements(), self.timeout / 4);
        let probe = statements.probe(lock_timeout);
        match connection.run(&probe).await {
            Err(error) if error.kind() == StoreErrorKind::Configuration => {}
            result => return result.map(drop),
        }
        let create = statements.limit_script_lock_wait(lock_timeout) + &statements.create_table();
        let created = connection.run(&Query::script(create)).await;
        // Creating fails if another connection does it at the same time.
        match (connection.run(&probe).await, created) {
            (Ok(_), _) => Ok(()),
            (Err(error), Err(cause)) if cause.kind() == StoreErrorKind::Configuration => {
                Err(statements.explain_missing_table(&cause.with_context(error)))
            }
            (Err(_), Err(error)) | (Err(error), Ok(_)) => Err(error),
        }
    }

    async fn resolve_schema(&self, connection: &mut dyn DynConnection) -> Result<(), StoreError> {
        let query = self.configured_statements.describe_table();
        let mut name = self.name.clone();
        if let Some(row) = connection.run(&query).await?.rows.pop() {
            if !row.value.is_empty() {
                let reason = String::from_utf8_lossy(&row.value);
                return Err(self.reject(format_args!("the table {} {reason}", name.name)));
            }
            if row.number == 1 {
                self.require_shared_memory().await?;
            }
            name.schema = String::from_utf8(row.name).ok().or(name.schema);
        }
        let _ = (self.qualified_statements).set(name.build_statements(self.dialect));
        Ok(())
    }

    /// Fails unless a second connection sees the table of an SQLite database that has no file.
    async fn require_shared_memory(&self) -> Result<(), StoreError> {
        let probe = self.statements().probe(self.timeout);
        match self.connect(false).await?.run(&probe).await {
            Err(error) if error.kind() == StoreErrorKind::Configuration => Err(self.reject(
                "each connection has a private in-memory or temporary database, so keys would \
                 not be shared: use a file, the URL `sqlite::memory:` or `Store::memory()`",
            )),
            result => result.map(drop),
        }
    }

    fn reject(&self, message: impl std::fmt::Display) -> StoreError {
        (self.dialect).create_error(StoreErrorKind::Configuration, message)
    }
}
