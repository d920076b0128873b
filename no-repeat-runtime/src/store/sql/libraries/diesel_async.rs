//! diesel-async on PostgreSQL, with its deadpool pool.

use std::{
    any::{Any, TypeId},
    time::Duration,
};

use deadpool::managed::Manager;
use diesel::{
    QueryResult,
    connection::TransactionManagerStatus,
    pg::Pg,
    query_builder::{AstPass, Query, QueryFragment, QueryId},
    query_dsl::RunQueryDslSupport,
    result::Error,
    sql_types::{BigInt, Binary, Text},
};
use diesel_async::{
    AnsiTransactionManager, AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection,
    TransactionManager,
    pooled_connection::deadpool::{Object, Pool},
};
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};

use super::poll_until_closed;
use crate::store::{
    error::{StoreError, StoreErrorKind},
    sql::{
        connection::{SqlConnection, SqlDialect, SqlParameter, SqlRow, SqlRows, SqlStatement},
        pool::{Checkout, DynConnection, PoolAdapter, PooledConnection, SqlFuture, SqlPool},
    },
};

const DIALECT: SqlDialect = SqlDialect::Postgres;

fn wrap_error(error: Error) -> StoreError {
    let code = match &error {
        Error::DatabaseError(_, information) => information.sqlstate().map(|it| it.to_string()),
        _ => None,
    };
    DIALECT.wrap_error(code.as_deref(), error)
}

/// A query that diesel caches by its text. `sql_query` would be prepared on every call.
struct CachedQuery<'a>(SqlStatement<'a>);

impl QueryId for CachedQuery<'_> {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl RunQueryDslSupport for CachedQuery<'_> {}

impl Query for CachedQuery<'_> {
    type SqlType = (Binary, Binary, BigInt);
}

impl QueryFragment<Pg> for CachedQuery<'_> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, Pg>) -> QueryResult<()> {
        pass.push_sql(self.0.sql);
        // Binding appends a placeholder, and the text already has them. So they go in a comment.
        pass.push_sql(" -- ");
        for parameter in self.0.parameters {
            match parameter {
                SqlParameter::Text(text) => pass.push_bind_param::<Text, _>(text)?,
                SqlParameter::Bytes(bytes) => pass.push_bind_param::<Binary, _>(bytes)?,
                SqlParameter::Integer(integer) => pass.push_bind_param::<BigInt, _>(integer)?,
            }
        }
        Ok(())
    }
}

impl SqlConnection for AsyncPgConnection {
    fn dialect(&self) -> SqlDialect {
        DIALECT
    }

    async fn run_statement(&mut self, statement: SqlStatement<'_>) -> Result<SqlRows, StoreError> {
        if statement.is_script() {
            let result = self.batch_execute(statement.sql).await;
            return result.map(|()| SqlRows::default()).map_err(wrap_error);
        }
        let query = CachedQuery(statement);
        if !statement.returns_rows {
            return Ok((query.execute(self).await.map_err(wrap_error)? as u64).into());
        }
        let rows = query.load(self).await.map_err(wrap_error)?.into_iter();
        let rows = rows.map(|(name, value, number)| SqlRow {
            name,
            value,
            number,
        });
        Ok(Vec::from_iter(rows).into())
    }
}

impl SqlConnection for Object<AsyncPgConnection> {
    fn dialect(&self) -> SqlDialect {
        DIALECT
    }

    async fn run_statement(&mut self, statement: SqlStatement<'_>) -> Result<SqlRows, StoreError> {
        (**self).run_statement(statement).await
    }
}

impl From<Pool<AsyncPgConnection>> for SqlPool {
    fn from(pool: Pool<AsyncPgConnection>) -> Self {
        Self::new(pool)
    }
}

impl PoolAdapter for Pool<AsyncPgConnection> {
    fn dialect(&self) -> SqlDialect {
        DIALECT
    }

    fn connect(&self) -> SqlFuture<'_, Box<dyn DynConnection>> {
        let connection = self.manager().create().map_ok(|it| Box::new(it) as _);
        (connection.map_err(|error| DIALECT.wrap_error(None, error))).boxed()
    }

    fn wait_until_closed(&self) -> BoxFuture<'_, ()> {
        poll_until_closed(self).boxed()
    }

    fn provides(&self, argument_type: TypeId) -> bool {
        argument_type == TypeId::of::<AsyncPgConnection>()
    }

    fn acquire(&self, _argument_type: TypeId) -> SqlFuture<'_, Checkout> {
        let connection = self.get().map_err(|error| DIALECT.wrap_error(None, error));
        connection.map_ok(Checkout::new).boxed()
    }

    fn acquire_timeout(&self) -> Option<Duration> {
        self.timeouts().wait
    }
}

/// The number of open transactions, or `None` if diesel has lost track of it.
fn get_transaction_depth(connection: &mut AsyncPgConnection) -> Option<u32> {
    let status: &mut TransactionManagerStatus =
        AnsiTransactionManager::transaction_manager_status_mut(connection);
    Some(status.transaction_depth().ok()?.map_or(0, u32::from))
}

/// Fails unless the guard's transaction is the only open one.
fn require_outermost(connection: &mut AsyncPgConnection) -> Result<(), StoreError> {
    (get_transaction_depth(connection) == Some(1)).ok_or_else(|| {
        let message = "the handler left a nested transaction open";
        DIALECT.create_error(StoreErrorKind::TransactionAborted, message)
    })
}

impl PooledConnection for Object<AsyncPgConnection> {
    fn begin(&mut self) -> SqlFuture<'_, ()> {
        let begin = AnsiTransactionManager::begin_transaction_sql(&mut **self, "BEGIN");
        begin.map_err(wrap_error).boxed()
    }

    fn commit(&mut self) -> SqlFuture<'_, ()> {
        Box::pin(async {
            require_outermost(self)?;
            (AnsiTransactionManager::commit_transaction(&mut **self).await).map_err(wrap_error)
        })
    }

    fn roll_back(&mut self) -> SqlFuture<'_, ()> {
        Box::pin(async {
            require_outermost(self)?;
            (AnsiTransactionManager::rollback_transaction(&mut **self).await).map_err(wrap_error)
        })
    }

    fn get_argument(&mut self, _argument_type: TypeId) -> Option<&mut dyn Any> {
        Some(&mut **self)
    }

    /// The pool would keep the transaction and its locks until the next checkout.
    fn discard(self: Box<Self>) {
        drop(Object::take(*self));
    }
}
