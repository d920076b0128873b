//! tokio-postgres, with deadpool-postgres as its pool. It pipelines `BEGIN` and `COMMIT`.

use std::{
    any::{Any, TypeId},
    error::Error as _,
    time::Duration,
};

use deadpool::managed::Manager;
use deadpool_postgres::{
    ClientWrapper, Object, Pool, PoolError, StatementCache,
    tokio_postgres::{
        Client, Error, Row, Statement, Transaction,
        types::{ToSql, Type},
    },
};
use futures_util::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, join},
};

use super::poll_until_closed;
use crate::store::{
    error::StoreError,
    sql::{
        connection::{SqlConnection, SqlDialect, SqlParameter, SqlRow, SqlRows, SqlStatement},
        pool::{Checkout, DynConnection, PoolAdapter, PooledConnection, SqlFuture, SqlPool},
        statements::Query,
    },
};

const DIALECT: SqlDialect = SqlDialect::Postgres;

/// The error's own message names only its category. A server error's detail may quote row data.
fn wrap_error(error: Error) -> StoreError {
    let message = match (error.as_db_error(), error.source()) {
        (Some(server_error), _) => server_error.message().to_owned(),
        (None, Some(source)) => format!("{error}: {source}"),
        (None, None) => error.to_string(),
    };
    DIALECT.wrap_error(error.code().map(|code| code.code()), message)
}

fn bind<'a>(parameter: &'a SqlParameter<'_>) -> (&'a (dyn ToSql + Sync), Type) {
    match parameter {
        SqlParameter::Text(text) => (text, Type::TEXT),
        SqlParameter::Bytes(bytes) => (bytes, Type::BYTEA),
        SqlParameter::Integer(integer) => (integer, Type::INT8),
    }
}

fn decode_rows(rows: &[Row]) -> Result<SqlRows, Error> {
    let rows = rows.iter().map(|row| {
        Ok(SqlRow {
            name: row.try_get(0)?,
            value: row.try_get(1)?,
            number: row.try_get(2)?,
        })
    });
    rows.collect::<Result<Vec<_>, _>>().map(SqlRows::from)
}

/// Prepares `statement` once for each connection.
async fn prepare(
    client: &Client,
    cache: &StatementCache,
    statement: SqlStatement<'_>,
) -> Result<Statement, Error> {
    let types = Vec::from_iter(statement.parameters.iter().map(|it| bind(it).1));
    cache.prepare_typed(client, statement.sql, &types).await
}

/// Its first poll sends the request, which keeps the order in a pipeline.
async fn run_prepared(
    client: &Client,
    prepared: &Statement,
    statement: SqlStatement<'_>,
) -> Result<SqlRows, Error> {
    let values = Vec::from_iter(statement.parameters.iter().map(|it| bind(it).0));
    match statement.returns_rows {
        true => decode_rows(&client.query(prepared, &values).await?),
        false => Ok(client.execute(prepared, &values).await?.into()),
    }
}

/// Without a cache it uses an unnamed statement, which takes one round trip too.
async fn run_statement(
    client: &Client,
    cache: Option<&StatementCache>,
    statement: SqlStatement<'_>,
) -> Result<SqlRows, Error> {
    if statement.is_script() {
        client.batch_execute(statement.sql).await?;
        return Ok(SqlRows::default());
    }
    if let Some(cache) = cache {
        let prepared = prepare(client, cache, statement).await?;
        return run_prepared(client, &prepared, statement).await;
    }
    let values = Vec::from_iter(statement.parameters.iter().map(bind));
    match statement.returns_rows {
        true => decode_rows(&client.query_typed(statement.sql, &values).await?),
        false => Ok(client.execute_typed(statement.sql, &values).await?.into()),
    }
}

macro_rules! implement_connection {
    ($($connection:ty),+: |$this:ident| $client:expr, $cache:expr) => {$(
        impl SqlConnection for $connection {
            fn dialect(&self) -> SqlDialect {
                DIALECT
            }

            async fn run_statement(&mut self, statement: SqlStatement<'_>) -> Result<SqlRows, StoreError> {
                let $this = &*self;
                run_statement($client, $cache, statement).await.map_err(wrap_error)
            }
        }
    )+};
}

implement_connection!(Client, &Client: |this| this, None);
implement_connection!(Transaction<'_>, &Transaction<'_>: |this| this.client(), None);
implement_connection!(Object, &Object, ClientWrapper: |this| this, Some(&this.statement_cache));
implement_connection!(
    deadpool_postgres::Transaction<'_>, &deadpool_postgres::Transaction<'_>:
    |this| this.client(), Some(&this.statement_cache)
);

impl From<Pool> for SqlPool {
    fn from(pool: Pool) -> Self {
        Self::new(pool)
    }
}

impl PoolAdapter for Pool {
    fn dialect(&self) -> SqlDialect {
        DIALECT
    }

    fn connect(&self) -> SqlFuture<'_, Box<dyn DynConnection>> {
        Box::pin(async {
            let mut client = self.manager().create().await.map_err(wrap_error)?;
            self.manager().detach(&mut client);
            Ok(Box::new(client) as _)
        })
    }

    fn wait_until_closed(&self) -> BoxFuture<'_, ()> {
        poll_until_closed(self).boxed()
    }

    fn provides(&self, argument_type: TypeId) -> bool {
        [TypeId::of::<Object>(), TypeId::of::<Client>()].contains(&argument_type)
    }

    fn acquire(&self, _argument_type: TypeId) -> SqlFuture<'_, Checkout> {
        let client = self.get().map_err(|error| match error {
            PoolError::Backend(error) => wrap_error(error),
            error => DIALECT.wrap_error(None, error),
        });
        client.map_ok(Checkout::new).boxed()
    }

    fn acquire_timeout(&self) -> Option<Duration> {
        self.timeouts().wait
    }
}

impl PooledConnection for Object {
    fn begin(&mut self) -> SqlFuture<'_, ()> {
        self.batch_execute("BEGIN").map_err(wrap_error).boxed()
    }

    fn commit(&mut self) -> SqlFuture<'_, ()> {
        self.batch_execute("COMMIT").map_err(wrap_error).boxed()
    }

    fn roll_back(&mut self) -> SqlFuture<'_, ()> {
        self.batch_execute("ROLLBACK").map_err(wrap_error).boxed()
    }

    fn begin_and_run<'a>(&'a mut self, query: &'a Query<'a>) -> SqlFuture<'a, SqlRows> {
        let pipeline = async {
            let run = run_statement(self, Some(&self.statement_cache), query.as_statement());
            let (begun, result) = join(self.batch_execute("BEGIN"), run).await;
            begun.and(result)
        };
        pipeline.map_err(wrap_error).boxed()
    }

    fn run_and_commit<'a>(&'a mut self, query: &'a Query<'a>) -> SqlFuture<'a, SqlRows> {
        let pipeline = async {
            let statement = query.as_statement();
            let prepared = prepare(self, &self.statement_cache, statement).await?;
            let run = run_prepared(self, &prepared, statement);
            // After an error in `run`, `COMMIT` rolls back and reports success.
            let (result, committed) = join(run, self.batch_execute("COMMIT")).await;
            result.and_then(|rows| committed.map(|()| rows))
        };
        pipeline.map_err(wrap_error).boxed()
    }

    fn get_argument(&mut self, argument_type: TypeId) -> Option<&mut dyn Any> {
        Some(match argument_type == TypeId::of::<Client>() {
            true => &mut ***self as &mut dyn Any,
            false => self,
        })
    }

    /// The pool would pass the open transaction on to its next user.
    fn discard(self: Box<Self>) {
        drop(Object::take(*self));
    }
}
