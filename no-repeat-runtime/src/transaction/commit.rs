//! Ends a handler's transaction.

use std::time::Duration;

use super::database::{Database, RELEASE_SAVEPOINT};
use crate::store::{
    StoreError, StoreErrorKind, run_with_timeout,
    sql::{Checkout, PooledConnection, Query, SqlDialect},
};

/// A commit gets this many times the timeout, because it runs the handler's deferred work too.
const COMMIT_TIMEOUT_FACTOR: u32 = 5;

/// The last write of a key's row.
#[derive(Clone, Copy)]
pub(super) struct FinalRow<'a> {
    pub handler: &'static str,
    pub key: &'a str,
    pub claim: &'a [u8],
    pub value: &'a [u8],
    pub ttl: Duration,
    /// PostgreSQL's `role` setting at the claim, if the commit must check it.
    pub role: Option<&'a str>,
}

impl Database {
    /// Writes `row`, if the call has a key, and commits. After an error the outcome is unknown.
    pub async fn commit(
        &self,
        mut checkout: Checkout,
        row: Option<FinalRow<'_>>,
    ) -> Result<(), StoreError> {
        let mut result = None;
        let end = async {
            let connection = checkout.connection();
            let committed = result.insert(match row {
                Some(row) => self.write_and_commit(connection, row).await,
                None => release_savepoint_and_commit(connection).await,
            });
            // The rollback releases the key before the client sees the failure.
            if committed.is_ok() || connection.roll_back().await.is_ok() {
                let _ = (self.release_connection(checkout, row.map_or("", |row| row.key))).await;
            }
        };
        let limit = self.timeout * COMMIT_TIMEOUT_FACTOR;
        run_with_timeout(limit, end).await;
        let result = result.unwrap_or_else(|| {
            let message = format_args!("no reply to COMMIT within {limit:?}");
            Err(self
                .dialect()
                .create_error(StoreErrorKind::Timeout, message))
        });
        result.map_err(|error| match (error.kind(), self.dialect()) {
            // The handler ended the transaction, or its deferred work lacks a privilege.
            (StoreErrorKind::Configuration, SqlDialect::Postgres) => {
                error.with_kind(StoreErrorKind::TransactionAborted)
            }
            _ => error.into_retryable_if_locked(),
        })
    }

    /// Rolls back. If that fails, the connection is discarded, which has the same effect.
    pub async fn roll_back(&self, mut checkout: Checkout, key: &str) {
        let end = async {
            checkout.connection().roll_back().await?;
            self.release_connection(checkout, key).await
        };
        run_with_timeout(self.timeout, end).await;
    }

    /// Logs an error from [`Self::commit`], at most once a second.
    pub fn log_commit_error(&self, error: &StoreError) {
        if error.kind() != StoreErrorKind::TransactionAborted {
            self.client.log_error(error);
        } else if let Some(suppressed) = self.abort_throttle.try_emit() {
            tracing::error!(
                target: "no_repeat", %error, suppressed,
                "the handler succeeded but its transaction cannot commit, and a retry would fail \
                 too: return SQL errors, or run a statement that may fail in a savepoint (a nested \
                 transaction) and end that; check deferred constraints in the handler with \
                 `SET CONSTRAINTS ALL IMMEDIATE`"
            );
        }
    }

    async fn write_and_commit(
        &self,
        connection: &mut dyn PooledConnection,
        row: FinalRow<'_>,
    ) -> Result<(), StoreError> {
        let finish = (self.store.statements()).finish(row.key, row.claim, row.value, row.ttl);
        if let Some(role) = row.role {
            let handler_role = self.swap_role(connection, role).await?;
            self.roles.record_commit(row.handler, handler_role != role);
            if handler_role != role {
                connection.run(&finish).await?;
                // Deferred triggers run at the commit, and must have the handler's role.
                self.swap_role(connection, &handler_role).await?;
                return connection.commit().await;
            }
        }
        match connection.run_and_commit(&finish).await {
            Ok(result) => self.dialect().require_finished_row(&result),
            // The handler may have changed its role for the first time. The retry checks that.
            Err(error) if error.kind() == StoreErrorKind::Configuration && row.role.is_none() => {
                self.roles.record_commit(row.handler, true);
                Err(error.with_kind(StoreErrorKind::Unavailable))
            }
            Err(error) => Err(error),
        }
    }

    /// Sets the transaction's role, and returns the previous one.
    async fn swap_role(
        &self,
        connection: &mut dyn PooledConnection,
        role: &str,
    ) -> Result<String, StoreError> {
        let row = match self.store.statements().swap_role(role) {
            Some(query) => connection.run(&query).await?.rows.pop(),
            None => None,
        };
        Ok(row.map_or(role.into(), |row| {
            String::from_utf8_lossy(&row.value).into()
        }))
    }
}

async fn release_savepoint_and_commit(
    connection: &mut dyn PooledConnection,
) -> Result<(), StoreError> {
    connection.run(&Query::script(RELEASE_SAVEPOINT)).await?;
    connection.commit().await
}
