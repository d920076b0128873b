//! SeaORM. Its pool is an sqlx pool, so only its transaction type needs code.

use futures_util::future::BoxFuture;
use sea_orm::{
    ConnectionTrait, DatabaseConnection, DatabaseConnectionType, DatabaseTransaction, DbBackend,
    DbErr, RuntimeErr, Statement, Value,
};

use super::sqlx::get_error_code;
use crate::store::{
    error::{StoreError, StoreErrorKind},
    sql::{
        connection::{SqlConnection, SqlDialect, SqlParameter, SqlRow, SqlRows, SqlStatement},
        pool::{Checkout, DynConnection, PoolAdapter, SqlFuture, SqlPool},
    },
};

fn get_dialect(connection: &DatabaseTransaction) -> SqlDialect {
    match connection.get_database_backend() {
        DbBackend::MySql => SqlDialect::MySql,
        DbBackend::Sqlite => SqlDialect::Sqlite,
        _ => SqlDialect::Postgres,
    }
}

fn wrap_error(dialect: SqlDialect, error: DbErr) -> StoreError {
    let code = match &error {
        DbErr::Conn(RuntimeErr::SqlxError(error))
        | DbErr::Exec(RuntimeErr::SqlxError(error))
        | DbErr::Query(RuntimeErr::SqlxError(error)) => get_error_code(error),
        _ => None,
    };
    dialect.wrap_error(code.as_deref(), error)
}

async fn run_statement(
    connection: &DatabaseTransaction,
    statement: SqlStatement<'_>,
) -> Result<SqlRows, DbErr> {
    if statement.is_script() {
        connection.execute_unprepared(statement.sql).await?;
        return Ok(SqlRows::default());
    }
    let values = statement.parameters.iter().map(|it| match *it {
        SqlParameter::Text(text) => Value::from(text),
        SqlParameter::Bytes(bytes) => Value::from(bytes),
        SqlParameter::Integer(integer) => Value::from(integer),
    });
    let backend = connection.get_database_backend();
    let query = Statement::from_sql_and_values(backend, statement.sql, values);
    if !statement.returns_rows {
        return Ok(connection.execute_raw(query).await?.rows_affected().into());
    }
    let mut rows = Vec::new();
    for row in connection.query_all_raw(query).await? {
        rows.push(SqlRow {
            name: row.try_get_by_index(0)?,
            value: row.try_get_by_index(1)?,
            number: row.try_get_by_index(2)?,
        });
    }
    Ok(rows.into())
}

macro_rules! implement_connection {
    ($($connection:ty),*) => {$(
        impl SqlConnection for $connection {
            fn dialect(&self) -> SqlDialect {
                get_dialect(self)
            }

            async fn run_statement(&mut self, statement: SqlStatement<'_>) -> Result<SqlRows, StoreError> {
                let result = run_statement(self, statement).await;
                result.map_err(|error| wrap_error(self.dialect(), error))
            }
        }
    )*};
}

implement_connection!(DatabaseTransaction, &DatabaseTransaction);

impl From<DatabaseConnection> for SqlPool {
    fn from(database: DatabaseConnection) -> Self {
        match database.inner {
            #[cfg(feature = "postgres")]
            DatabaseConnectionType::SqlxPostgresPoolConnection(_) => Self::new(database),
            #[cfg(feature = "mysql")]
            DatabaseConnectionType::SqlxMySqlPoolConnection(_) => {
                database.get_mysql_connection_pool().clone().into()
            }
            #[cfg(feature = "sqlite")]
            DatabaseConnectionType::SqlxSqlitePoolConnection(_) => {
                database.get_sqlite_connection_pool().clone().into()
            }
            _ => Self::new(UnsupportedPool),
        }
    }
}

/// A `DatabaseConnection` with no sqlx pool that the enabled features support.
struct UnsupportedPool;

impl UnsupportedPool {
    fn fail<T>() -> SqlFuture<'static, T> {
        let message = "SeaORM's `DatabaseConnection` is disconnected or a mock, or its database \
                       needs the feature `postgres`, `mysql` or `sqlite` of no-repeat-runtime";
        Box::pin(async move {
            Err(StoreError::from_message(
                StoreErrorKind::Configuration,
                message,
            ))
        })
    }
}

impl PoolAdapter for UnsupportedPool {
    fn dialect(&self) -> SqlDialect {
        SqlDialect::Postgres
    }

    fn connect(&self) -> SqlFuture<'_, Box<dyn DynConnection>> {
        Self::fail()
    }

    fn wait_until_closed(&self) -> BoxFuture<'_, ()> {
        Box::pin(std::future::pending())
    }

    fn provides(&self, _argument_type: std::any::TypeId) -> bool {
        true
    }

    fn acquire(&self, _argument_type: std::any::TypeId) -> SqlFuture<'_, Checkout> {
        Self::fail()
    }

    fn acquire_timeout(&self) -> Option<std::time::Duration> {
        None
    }
}

/// `transaction` needs PostgreSQL. MySQL and SQLite need access to the connection after the
/// transaction has ended, and SeaORM keeps it private.
#[cfg(feature = "postgres")]
mod postgres {
    use std::{
        any::{Any, TypeId},
        panic::{AssertUnwindSafe, catch_unwind},
        time::Duration,
    };

    use futures_util::{FutureExt, TryFutureExt};
    use sea_orm::TransactionTrait;

    use super::*;
    use crate::store::sql::{pool::PooledConnection, statements::Query};

    fn wrap_error(error: DbErr) -> StoreError {
        super::wrap_error(SqlDialect::Postgres, error)
    }

    impl PoolAdapter for DatabaseConnection {
        fn dialect(&self) -> SqlDialect {
            SqlDialect::Postgres
        }

        fn connect(&self) -> SqlFuture<'_, Box<dyn DynConnection>> {
            PoolAdapter::connect(self.get_postgres_connection_pool())
        }

        fn wait_until_closed(&self) -> BoxFuture<'_, ()> {
            self.get_postgres_connection_pool().wait_until_closed()
        }

        fn provides(&self, argument_type: TypeId) -> bool {
            argument_type == TypeId::of::<DatabaseTransaction>()
                || self.get_postgres_connection_pool().provides(argument_type)
        }

        fn acquire(&self, argument_type: TypeId) -> SqlFuture<'_, Checkout> {
            if argument_type != TypeId::of::<DatabaseTransaction>() {
                return PoolAdapter::acquire(self.get_postgres_connection_pool(), argument_type);
            }
            let transaction = self.begin().map_err(wrap_error);
            (transaction.map_ok(|it| Checkout::new(OpenTransaction(Some(it))))).boxed()
        }

        fn acquire_timeout(&self) -> Option<Duration> {
            self.get_postgres_connection_pool().acquire_timeout()
        }
    }

    /// SeaORM acquires a connection and begins in one call. It is `None` after the rollback.
    struct OpenTransaction(Option<DatabaseTransaction>);

    impl DynConnection for OpenTransaction {
        fn run<'a>(&'a mut self, query: &'a Query<'a>) -> SqlFuture<'a, SqlRows> {
            match &mut self.0 {
                Some(transaction) => transaction.run(query),
                None => async { Err(StoreError::unavailable("the transaction has ended")) }.boxed(),
            }
        }
    }

    impl PooledConnection for OpenTransaction {
        fn begin(&mut self) -> SqlFuture<'_, ()> {
            async { Ok(()) }.boxed()
        }

        /// If a nested transaction has outlived the handler, SeaORM's `commit` would only release
        /// a savepoint and report success. The chained transaction is empty, and the rollback that
        /// `drop` queues for it travels with the pool's ping.
        fn commit(&mut self) -> SqlFuture<'_, ()> {
            async { self.run(&Query::script("COMMIT AND CHAIN")).await.map(drop) }.boxed()
        }

        fn roll_back(&mut self) -> SqlFuture<'_, ()> {
            Box::pin(async {
                match self.0.take() {
                    Some(transaction) => transaction.rollback().await.map_err(wrap_error),
                    None => Ok(()),
                }
            })
        }

        fn get_argument(&mut self, _argument_type: TypeId) -> Option<&mut dyn Any> {
            Some(self.0.as_mut()?)
        }

        /// Unlike `drop`, `rollback` waits for a stream or nested transaction that is in use.
        fn discard(mut self: Box<Self>) {
            if let Ok(runtime) = tokio::runtime::Handle::try_current() {
                runtime.spawn(async move { self.roll_back().await }.boxed());
            }
        }
    }

    impl Drop for OpenTransaction {
        /// SeaORM's `drop` panics while another task runs a statement in a nested transaction.
        fn drop(&mut self) {
            let _ = catch_unwind(AssertUnwindSafe(|| self.0 = None));
        }
    }
}
