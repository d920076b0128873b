//! A step's record inside the caller's own transaction, and the table's upkeep on any connection.
//!
//! [`begin_step`] locks the record's row before the step runs, so a concurrent transaction with the
//! same step waits. The row is expired until [`finish_step`], so committing it records nothing.

use std::time::Duration;

use bytes::Bytes;

use super::{
    connection::{SqlConnection, SqlDialect},
    statements::{Query, TableName},
};
use crate::store::error::{StoreError, StoreErrorKind};

const SET_SAVEPOINT: &str = "SAVEPOINT no_repeat_step";
const RELEASE_SAVEPOINT: &str = "RELEASE SAVEPOINT no_repeat_step";
const ROLL_BACK_TO_SAVEPOINT: &str = "ROLLBACK TO SAVEPOINT no_repeat_step";

/// Returns the stored value of `key`. If there is none, it writes `placeholder`, which must be
/// unique, and leaves a savepoint open for [`finish_step`] or [`roll_back_step`].
pub(crate) async fn begin_step(
    connection: &mut impl SqlConnection,
    table: &TableName,
    key: &str,
    placeholder: &[u8],
) -> Result<Option<Bytes>, StoreError> {
    set_savepoint(connection).await?;
    let statements = table.build_statements(connection.dialect());
    let mut stored_value = None;
    for query in statements.reserve(key, placeholder) {
        match query.run_on(connection).await {
            Ok(mut result) => stored_value = result.rows.pop().map(|row| row.value),
            Err(error) => {
                // On PostgreSQL this makes the caller's transaction usable again.
                let _ = roll_back_step(connection).await;
                return Err(match error.kind() {
                    StoreErrorKind::Configuration => statements.explain_missing_table(&error),
                    _ => error.into_retryable_if_locked(),
                });
            }
        }
    }
    let stored_value = stored_value.filter(|value| value != placeholder);
    if stored_value.is_some() {
        run_script(connection, RELEASE_SAVEPOINT).await?;
    }
    Ok(stored_value.map(Bytes::from))
}

/// Replaces `placeholder` with `value`, which lives for `ttl`, and releases the savepoint.
pub(crate) async fn finish_step(
    connection: &mut impl SqlConnection,
    table: &TableName,
    key: &str,
    placeholder: &[u8],
    value: &[u8],
    ttl: Duration,
) -> Result<(), StoreError> {
    let dialect = connection.dialect();
    let query = (table.build_statements(dialect)).finish(key, placeholder, value, ttl);
    let result = query.run_on(connection).await;
    let result = result.map_err(StoreError::into_retryable_if_locked)?;
    dialect.require_finished_row(&result)?;
    run_script(connection, RELEASE_SAVEPOINT).await
}

/// Undoes everything since [`begin_step`].
pub(crate) async fn roll_back_step(connection: &mut impl SqlConnection) -> Result<(), StoreError> {
    run_script(connection, ROLL_BACK_TO_SAVEPOINT).await?;
    run_script(connection, RELEASE_SAVEPOINT).await
}

/// Creates `table` unless it exists. On MySQL this commits an open transaction.
pub(crate) async fn create_table(
    connection: &mut impl SqlConnection,
    table: &TableName,
) -> Result<(), StoreError> {
    let sql = table.build_statements(connection.dialect()).create_table();
    run_script(connection, &sql).await
}

/// Deletes up to `SWEEP_BATCH_SIZE` expired rows, and returns their count.
pub(crate) async fn sweep_table(
    connection: &mut impl SqlConnection,
    table: &TableName,
) -> Result<u64, StoreError> {
    let query = table.build_statements(connection.dialect()).sweep();
    let result = query.run_on(connection).await;
    let result = result.map_err(StoreError::into_retryable_if_locked)?;
    Ok(result.affected_row_count)
}

/// Sets the savepoint, or fails if `connection` is not in a transaction.
async fn set_savepoint(connection: &mut impl SqlConnection) -> Result<(), StoreError> {
    let dialect = connection.dialect();
    let no_transaction = || {
        let message = "`run_sql_step` needs an open transaction: begin one, pass it to the step, \
                       and commit it afterwards";
        dialect.create_error(StoreErrorKind::Configuration, message)
    };
    // Outside a transaction SQLite's `SAVEPOINT` would begin one. Inside one, `BEGIN` fails.
    if dialect == SqlDialect::Sqlite && run_script(connection, "BEGIN; ROLLBACK").await.is_ok() {
        return Err(no_transaction());
    }
    let mut result = run_script(connection, SET_SAVEPOINT).await;
    // Outside a transaction MySQL accepts a savepoint, and discards it at once.
    if dialect == SqlDialect::MySql && result.is_ok() {
        result = run_script(connection, ROLL_BACK_TO_SAVEPOINT).await;
    }
    result.map_err(|error| match error.kind() {
        StoreErrorKind::Configuration => no_transaction(),
        _ => error,
    })
}

async fn run_script(connection: &mut impl SqlConnection, sql: &str) -> Result<(), StoreError> {
    let result = Query::script(sql).run_on(connection).await;
    result
        .map(drop)
        .map_err(StoreError::into_retryable_if_locked)
}
