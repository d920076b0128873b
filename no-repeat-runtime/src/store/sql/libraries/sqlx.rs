//! sqlx, on PostgreSQL, MySQL and SQLite.

use std::{
    any::{Any, TypeId},
    time::Duration,
};

use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};
use sqlx::{AssertSqlSafe, Database, Pool, Row, SqlSafeStr, Transaction, pool::PoolConnection};
use sqlx_core::transaction::TransactionManager;

use crate::store::{
    error::{StoreError, StoreErrorKind},
    sql::{
        connection::{SqlConnection, SqlDialect, SqlParameter, SqlRow, SqlRows, SqlStatement},
        pool::{Checkout, DynConnection, PoolAdapter, PooledConnection, SqlFuture, SqlPool},
    },
};

/// The code that `SqlDialect::classify_error` expects, if the server sent `error`.
pub(super) fn get_error_code(error: &sqlx::Error) -> Option<String> {
    let error = error.as_database_error()?;
    #[cfg(feature = "mysql")]
    if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
        return Some(error.number().to_string());
    }
    error.code().map(String::from)
}

/// What differs between sqlx's drivers.
trait Driver: Database<Connection: SqlConnection> {
    const DIALECT: SqlDialect;
    const BEGIN: &str = "BEGIN";

    /// With `false`, makes every commit on `connection` fail.
    fn allow_commits(
        _connection: &mut Self::Connection,
        _is_allowed: bool,
    ) -> impl Future<Output = sqlx::Result<()>> + Send {
        async { Ok(()) }
    }

    fn wrap_error(error: sqlx::Error) -> StoreError {
        Self::DIALECT.wrap_error(get_error_code(&error).as_deref(), error)
    }
}

#[cfg(feature = "postgres")]
impl Driver for sqlx::Postgres {
    const DIALECT: SqlDialect = SqlDialect::Postgres;
}

#[cfg(feature = "mysql")]
impl Driver for sqlx::MySql {
    const DIALECT: SqlDialect = SqlDialect::MySql;
}

#[cfg(feature = "sqlite")]
impl Driver for sqlx::Sqlite {
    const DIALECT: SqlDialect = SqlDialect::Sqlite;
    const BEGIN: &str = "BEGIN IMMEDIATE";

    /// Some errors end an SQLite transaction. Each later statement of the handler would then be
    /// committed by itself.
    async fn allow_commits(
        connection: &mut Self::Connection,
        is_allowed: bool,
    ) -> sqlx::Result<()> {
        let mut handle = connection.lock_handle().await?;
        match is_allowed {
            true => handle.remove_commit_hook(),
            false => handle.set_commit_hook(|| false),
        }
        Ok(())
    }
}

/// sqlx has no trait for binding, decoding and counting rows on any driver.
macro_rules! implement_driver {
    ($feature:literal, $database:ty, $connection:ty) => {
        #[cfg(feature = $feature)]
        impl SqlConnection for $connection {
            fn dialect(&self) -> SqlDialect {
                <$database>::DIALECT
            }

            async fn run_statement(
                &mut self,
                statement: SqlStatement<'_>,
            ) -> Result<SqlRows, StoreError> {
                let (sql, wrap_error) = (AssertSqlSafe(statement.sql), <$database>::wrap_error);
                if statement.is_script() {
                    let result = sqlx::Executor::execute(self, sqlx::raw_sql(sql)).await;
                    return result.map(|_| SqlRows::default()).map_err(wrap_error);
                }
                let mut query = sqlx::query(sql);
                for parameter in statement.parameters {
                    query = match *parameter {
                        SqlParameter::Text(text) => query.bind(text),
                        SqlParameter::Bytes(bytes) => query.bind(bytes),
                        SqlParameter::Integer(integer) => query.bind(integer),
                    };
                }
                if !statement.returns_rows {
                    let result = query.execute(self).await.map_err(wrap_error)?;
                    return Ok(result.rows_affected().into());
                }
                let query = query.try_map(|row: <$database as Database>::Row| {
                    Ok(SqlRow {
                        name: row.try_get_unchecked(0)?,
                        value: row.try_get_unchecked(1)?,
                        number: row.try_get_unchecked(2)?,
                    })
                });
                Ok(query.fetch_all(self).await.map_err(wrap_error)?.into())
            }
        }

        #[cfg(feature = $feature)]
        impl From<Pool<$database>> for SqlPool {
            fn from(pool: Pool<$database>) -> Self {
                Self::new(pool)
            }
        }
    };
}

implement_driver!("postgres", sqlx::Postgres, sqlx::PgConnection);
implement_driver!("mysql", sqlx::MySql, sqlx::MySqlConnection);
implement_driver!("sqlite", sqlx::Sqlite, sqlx::SqliteConnection);

macro_rules! implement_wrapper {
    ($wrapper:ty) => {
        impl<DB: Database<Connection: SqlConnection>> SqlConnection for $wrapper {
            fn dialect(&self) -> SqlDialect {
                (**self).dialect()
            }

            fn run_statement(
                &mut self,
                statement: SqlStatement<'_>,
            ) -> impl Future<Output = Result<SqlRows, StoreError>> + Send {
                (**self).run_statement(statement)
            }
        }
    };
}

implement_wrapper!(Transaction<'_, DB>);
implement_wrapper!(PoolConnection<DB>);

impl<DB: Driver> PoolAdapter for Pool<DB> {
    fn dialect(&self) -> SqlDialect {
        DB::DIALECT
    }

    /// Only a pool runs the application's `after_connect`, so a temporary one opens the connection.
    fn connect(&self) -> SqlFuture<'_, Box<dyn DynConnection>> {
        Box::pin(async {
            let options = self.options().clone().min_connections(0).max_connections(1);
            let pool = options.connect_lazy_with((*self.connect_options()).clone());
            let connection = pool.acquire().await.map_err(DB::wrap_error)?;
            Ok(Box::new(connection.detach()) as _)
        })
    }

    fn wait_until_closed(&self) -> BoxFuture<'_, ()> {
        self.close_event().boxed()
    }

    fn provides(&self, argument_type: TypeId) -> bool {
        argument_type == TypeId::of::<DB::Connection>()
    }

    fn acquire(&self, _argument_type: TypeId) -> SqlFuture<'_, Checkout> {
        let connection = Pool::acquire(self).map_err(DB::wrap_error);
        connection.map_ok(Checkout::new).boxed()
    }

    fn acquire_timeout(&self) -> Option<Duration> {
        Some(self.options().get_acquire_timeout())
    }
}

/// Allows commits again, and fails unless the guard's transaction is the only open one.
async fn prepare_to_end<DB: Driver>(connection: &mut DB::Connection) -> Result<(), StoreError> {
    (DB::allow_commits(connection, true).await).map_err(DB::wrap_error)?;
    (DB::TransactionManager::get_transaction_depth(connection) == 1).ok_or_else(|| {
        let message = "the handler left a nested transaction open";
        DB::DIALECT.create_error(StoreErrorKind::TransactionAborted, message)
    })
}

impl<DB: Driver> PooledConnection for PoolConnection<DB> {
    fn begin(&mut self) -> SqlFuture<'_, ()> {
        let begin = async {
            DB::TransactionManager::begin(self, Some(DB::BEGIN.into_sql_str())).await?;
            DB::allow_commits(self, false).await
        };
        begin.map_err(DB::wrap_error).boxed()
    }

    fn commit(&mut self) -> SqlFuture<'_, ()> {
        Box::pin(async {
            prepare_to_end::<DB>(self).await?;
            (DB::TransactionManager::commit(self).await).map_err(DB::wrap_error)
        })
    }

    fn roll_back(&mut self) -> SqlFuture<'_, ()> {
        Box::pin(async {
            prepare_to_end::<DB>(self).await?;
            (DB::TransactionManager::rollback(self).await).map_err(DB::wrap_error)
        })
    }

    fn get_argument(&mut self, _argument_type: TypeId) -> Option<&mut dyn Any> {
        Some(&mut **self)
    }

    fn discard(self: Box<Self>) {
        drop(self.detach());
    }
}
