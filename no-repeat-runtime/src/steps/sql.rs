//! Runs one step whose record is a row in the caller's open transaction.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures_util::future::{OptionFuture, join};
use serde::{Serialize, de::DeserializeOwned};

use super::{index::StepKind, keys::derive_sql_record_key, log::StepLog};
use crate::{
    background,
    key::Key,
    record,
    refusal::{Refusal, RefusalReason},
    store::{
        StoreClient, StoreError, StoreErrorKind,
        sql::{
            SqlConnection, SqlDialect, TableName,
            step::{begin_step, create_table, finish_step, roll_back_step},
        },
    },
};

const UNUSABLE_CONNECTION: &str = "`run_sql_step` needs an open transaction and the guard's table: \
    give the guard `.database(pool)`, or call `create_table` for that database";

/// The table of one guard's SQL steps.
pub(crate) struct StepTable {
    pub name: TableName,
    /// The guard's own database. Its first use creates the table, and starts the sweeper.
    database: Option<Arc<StoreClient>>,
    is_prepared: AtomicBool,
}

impl StepTable {
    /// The table `name`, which the guard maintains in `database`.
    pub fn new(name: TableName, database: Option<Arc<StoreClient>>) -> Self {
        Self {
            name,
            database,
            is_prepared: AtomicBool::new(false),
        }
    }

    /// Creates the table in the guard's database. The step reports a failure, if it is affected.
    async fn prepare(self: &Arc<Self>, connection: &mut impl SqlConnection, key: &Key) {
        let Some(database) = self.database.clone() else {
            return;
        };
        let (table, key) = (Arc::clone(self), key.clone());
        let open = async move {
            let is_open = database.read(&key).await.is_ok();
            table.is_prepared.fetch_or(is_open, Relaxed);
        };
        // On SQLite another connection would wait for the caller's transaction.
        if connection.dialect() == SqlDialect::Sqlite {
            let _ = create_table(connection, &self.name).await;
            return background::spawn(open);
        }
        open.await;
    }
}

/// See `Submission::run_sql_step`. `log` is `None` in a handler that no guard applies to.
pub(crate) async fn run_sql_step<C, T, E>(
    log: Option<&Arc<StepLog>>,
    name: &str,
    connection: &mut C,
    step: impl AsyncFnOnce(&mut C) -> Result<T, E>,
) -> Result<T, E>
where
    C: SqlConnection,
    T: Serialize + DeserializeOwned,
    E: From<Refusal>,
{
    let Some(log) = log else {
        return step(connection).await;
    };
    let (refuse, refuse_error) = (|it| log.refuse(it), |it| refuse_error(log, &it));
    let Some(request) = log.register_step(name).map_err(refuse)? else {
        return step(connection).await;
    };
    // The caller's transaction may hold the write lock of an SQLite store. The row has a
    // fingerprint of its own, so the manifest can follow the commit.
    let manifest = match log.context.store_has_one_writer {
        true => None,
        false => Some(log.load_manifest(request).await.map_err(refuse)?),
    };
    let (table, key) = (
        &log.context.table,
        derive_sql_record_key(&request.key, name),
    );
    if !table.is_prepared.load(Relaxed) {
        Box::pin(table.prepare(connection, &key)).await;
    }
    let placeholder = record::generate_token();
    let stored = begin_step(connection, &table.name, &key, &placeholder).await;
    if let Some(stored) = stored.map_err(refuse_error)? {
        log.next_position.fetch_add(1, Relaxed);
        return Ok(log.decode_step(request, &key, stored).map_err(refuse)?);
    }

    let result = match log.check_lease() {
        Ok(()) => step(connection).await,
        Err(reason) => Err(refuse(reason).into()),
    };
    let result = result.and_then(|value| {
        let record = log.encrypt(&key, log.encode_step(request, &value));
        Ok((record.map_err(refuse)?, value))
    });
    let (record, value) = match result {
        Ok(finished) => finished,
        // A failed rollback leaves a transaction that cannot be committed.
        Err(error) => {
            let _ = roll_back_step(connection).await;
            return Err(error);
        }
    };
    let expire = request.expire;
    let finish = finish_step(connection, &table.name, &key, &placeholder, &record, expire);
    let append =
        manifest.map(|it| log.append_to_index(request, &it.generation, StepKind::Sql, name));
    if let (Err(error), _) = join(finish, OptionFuture::from(append)).await {
        // The caller must not be able to commit the work without its record.
        let _ = roll_back_step(connection).await;
        return Err(refuse_error(error).into());
    }
    if manifest.is_none() {
        background::spawn(index_after_commit(Arc::clone(log), name.into()));
    }
    Ok(value)
}

/// Adds the SQL step `name` to the index, once the store can be written again.
async fn index_after_commit(log: Arc<StepLog>, name: String) {
    if let Some(request) = &log.context.request
        && let Ok(manifest) = log.load_manifest(request).await
    {
        log.append_to_index(request, &manifest.generation, StepKind::Sql, &name)
            .await;
    }
}

/// Logs the database's `error`, and returns the step's refusal.
fn refuse_error(log: &StepLog, error: &StoreError) -> Refusal {
    log.context.leases.store.log_error(error);
    log.refuse(match error.kind() {
        StoreErrorKind::Configuration => RefusalReason::Misconfigured(UNUSABLE_CONNECTION),
        StoreErrorKind::TransactionAborted => RefusalReason::TransactionAborted,
        _ => RefusalReason::StoreUnavailable,
    })
}
