//! Begins a handler's transaction on a connection from the application's pool, and claims its key.

use std::{any::TypeId, sync::Arc, time::Duration};

use tokio::{
    sync::OwnedMutexGuard,
    time::{sleep, timeout},
};

use super::role::RoleTracker;
use crate::{
    store::{
        StoreClient, StoreError, StoreErrorKind, retry_until_timeout,
        sql::{Checkout, PooledConnection, Query, RowClaim, SqlDialect, SqlStore},
    },
    telemetry::LogThrottle,
};

/// A transaction with no key has no row to prove that it is still open, so it has a savepoint.
const SET_SAVEPOINT: &str = "SAVEPOINT no_repeat";
pub(super) const RELEASE_SAVEPOINT: &str = "RELEASE SAVEPOINT no_repeat";

/// The database of one guard's transactions.
pub(super) struct Database {
    pub store: Arc<SqlStore>,
    /// For its throttled error log.
    pub client: Arc<StoreClient>,
    pub timeout: Duration,
    /// How long a transaction may be idle.
    pub max_hold: Duration,
    pub roles: RoleTracker,
    pub abort_throttle: LogThrottle,
}

/// A transaction that a handler can use.
pub(super) struct Begun {
    pub checkout: Checkout,
    /// PostgreSQL's `role` setting at the claim, if the commit must check it.
    pub role: Option<String>,
    /// Where the database has one writer, the right to be it.
    pub write_guard: Option<OwnedMutexGuard<()>>,
}

/// Why a claim failed. Its transaction has been rolled back.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Conflict {
    /// A live row or an open transaction holds the key.
    Held,
    /// An open transaction holds the key, and may be superseding the visible row.
    Locked,
}

/// A claim for [`Database::begin`].
#[derive(Clone, Copy)]
pub(super) struct ClaimRequest<'a> {
    pub row: RowClaim<'a>,
    /// Whether a conflict with an open transaction must be reported as [`Conflict::Locked`].
    pub detects_lock: bool,
}

impl Database {
    pub fn dialect(&self) -> SqlDialect {
        self.store.pool().dialect()
    }

    /// Begins a transaction for an argument of `argument_type`, and makes `claim` in it.
    pub async fn begin(
        &self,
        argument_type: TypeId,
        claim: Option<ClaimRequest<'_>>,
    ) -> Result<Result<Begun, Conflict>, StoreError> {
        self.store.wait_for_probe(Duration::MAX).await?;
        let write_guard = self.acquire_write_lock().await?;
        let mut first_checkout = Some(self.acquire_connection(argument_type).await?);
        let attempt = |checkout: Option<Checkout>| async move {
            // Another call may have failed meanwhile. If the table is locked, each claim that is
            // sent leaves a backend waiting.
            self.store.wait_for_probe(Duration::MAX).await?;
            let checkout = match checkout {
                Some(checkout) => checkout,
                None => self.store.pool().acquire(argument_type).await?,
            };
            self.begin_on(checkout, claim).await.map_err(|error| {
                if error.kind() != StoreErrorKind::Locked {
                    self.store.invalidate_probe();
                }
                error.with_kind(StoreErrorKind::Unavailable)
            })
        };
        let result = match write_guard {
            // SQLite's busy timeout limits the wait for another process's transaction.
            Some(_) => attempt(first_checkout).await,
            None => retry_until_timeout(self.timeout, || attempt(first_checkout.take())).await,
        };
        let result = result.inspect_err(|_| self.store.invalidate_probe())?;
        Ok(result.map(|begun| Begun {
            write_guard,
            ..begun
        }))
    }

    /// Where the database has one writer, calls wait here rather than with a connection each.
    async fn acquire_write_lock(&self) -> Result<Option<OwnedMutexGuard<()>>, StoreError> {
        let Some(write_lock) = self.store.write_lock.clone() else {
            return Ok(None);
        };
        let limit = self.store.pool().acquire_timeout().unwrap_or(self.max_hold);
        let write_guard = timeout(limit, write_lock.lock_owned()).await.map_err(|_| {
            let message = format_args!("timed out after {limit:?} waiting for the write lock");
            (self.dialect()).create_error(StoreErrorKind::Timeout, message)
        })?;
        Ok(Some(write_guard))
    }

    /// Waits for a busy pool as long as the application would, but only while probes succeed.
    async fn acquire_connection(&self, argument_type: TypeId) -> Result<Checkout, StoreError> {
        let probe_interval = self.timeout / 2;
        let wait_for_failure = async {
            loop {
                sleep(probe_interval).await;
                if let Err(error) = self.store.wait_for_probe(probe_interval).await {
                    return error;
                }
            }
        };
        tokio::select! {
            biased;
            checkout = self.store.pool().acquire(argument_type) => checkout,
            error = wait_for_failure => Err(error),
        }
    }

    async fn begin_on(
        &self,
        mut checkout: Checkout,
        claim: Option<ClaimRequest<'_>>,
    ) -> Result<Result<Begun, Conflict>, StoreError> {
        let (statements, connection) = (self.store.statements(), checkout.connection());
        if let Some(query) = statements.prepare_connection(self.max_hold) {
            connection.run(&query).await?;
        }
        let role = match claim {
            None => self.begin_without_key(connection).await.map(|()| None)?,
            Some(claim) => match self.begin_with_claim(connection, claim).await? {
                Ok(role) => role,
                Err(conflict) => {
                    connection.roll_back().await?;
                    self.release_connection(checkout, claim.row.key).await?;
                    return Ok(Err(conflict));
                }
            },
        };
        Ok(Ok(Begun {
            checkout,
            role,
            write_guard: None,
        }))
    }

    async fn begin_without_key(
        &self,
        connection: &mut dyn PooledConnection,
    ) -> Result<(), StoreError> {
        connection
            .begin_and_run(&Query::script(SET_SAVEPOINT))
            .await?;
        if let Some(query) = self.store.statements().set_idle_timeout(self.max_hold) {
            connection.run(&query).await?;
        }
        Ok(())
    }

    /// Returns the current role if the claim selects it.
    async fn begin_with_claim(
        &self,
        connection: &mut dyn PooledConnection,
        ClaimRequest { row, detects_lock }: ClaimRequest<'_>,
    ) -> Result<Result<Option<String>, Conflict>, StoreError> {
        let statements = self.store.statements();
        let query = statements.claim(row);
        if self.dialect() != SqlDialect::MySql {
            let mut result = connection.begin_and_run(&query).await?;
            let role = result
                .rows
                .pop()
                .map(|it| String::from_utf8_lossy(&it.value).into());
            if role.is_some() || result.affected_row_count == 1 {
                return Ok(Ok(role));
            }
            return Ok(Err(
                match detects_lock && !self.lock_key(connection, row.key).await? {
                    true => Conflict::Locked,
                    false => Conflict::Held,
                },
            ));
        }
        // MySQL's claim cannot take the key's lock itself.
        connection.begin().await?;
        if !self.lock_key(connection, row.key).await? {
            return Ok(Err(if detects_lock {
                Conflict::Locked
            } else {
                Conflict::Held
            }));
        }
        let is_claimed = connection.run(&query).await?.affected_row_count == 1 || {
            let rows = connection.run(&statements.read(&[row.key])).await?.rows;
            rows.first().is_some_and(|it| it.value == row.value)
        };
        Ok(is_claimed.then_some(None).ok_or(Conflict::Held))
    }

    /// Returns `false` if another transaction has the lock on `key`.
    async fn lock_key(
        &self,
        connection: &mut dyn PooledConnection,
        key: &str,
    ) -> Result<bool, StoreError> {
        let Some(query) = self.store.statements().lock_key(key) else {
            return Ok(true);
        };
        let rows = connection.run(&query).await?.rows;
        Ok(rows.first().is_some_and(|row| row.number == 1))
    }

    /// Restores the session of a connection whose transaction has ended, and returns it to the pool.
    pub async fn release_connection(
        &self,
        mut checkout: Checkout,
        key: &str,
    ) -> Result<(), StoreError> {
        if let Some(query) = self.store.statements().restore_connection(key) {
            checkout.connection().run(&query).await?;
        }
        checkout.release();
        Ok(())
    }
}
