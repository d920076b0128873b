//! diesel-async on PostgreSQL.

use diesel_async::{
    AnsiTransactionManager, AsyncConnection, AsyncPgConnection, SimpleAsyncConnection,
    TransactionManager,
    pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool},
};

use crate::handler::{self, INSERT_ORDER, TestTransaction};

type Db = sqlx::Postgres;
type AppPool = Pool<AsyncPgConnection>;

async fn connect_app_pool(url: &str, size: u32) -> AppPool {
    let pool = AppPool::builder(AsyncDieselConnectionManager::new(url))
        .max_size(size as usize)
        .build()
        .unwrap();
    // All are opened here, because a connection ends with the runtime that has opened it.
    futures_util::future::try_join_all((0..size).map(|_| pool.get()))
        .await
        .unwrap();
    pool
}

impl TestTransaction for &mut AsyncPgConnection {
    async fn run_ignoring_error(&mut self, sql: &str) {
        let _ = (**self).batch_execute(sql).await;
    }

    async fn insert_in_nested_transaction(&mut self, commits: bool) {
        let result = (**self).transaction(async |nested| {
            nested.batch_execute(INSERT_ORDER).await?;
            commits.ok_or(diesel::result::Error::RollbackTransaction)
        });
        assert_eq!(result.await.is_ok(), commits);
    }

    async fn leave_nested_transaction_open(&mut self) {
        AnsiTransactionManager::begin_transaction(&mut **self)
            .await
            .unwrap();
    }
}

macro_rules! order_routes {
    ($($options:tt)*) => { order_routes_with!(&mut diesel_async::AsyncPgConnection, $($options)*) };
}

#[path = "../suite/shared/transactions/cases.rs"]
#[allow(clippy::duplicate_mod)]
mod cases;
#[path = "../suite/shared/transactions/postgres_cases.rs"]
#[allow(clippy::duplicate_mod)]
mod postgres_cases;

cancellation_test!(&mut diesel_async::AsyncPgConnection);
