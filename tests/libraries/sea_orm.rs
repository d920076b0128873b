//! SeaORM on PostgreSQL, and its pools on MySQL and SQLite.

use no_repeat_tests::sql::MySql;
use sea_orm::{
    ConnectionTrait, Database, DatabaseConnection, DatabaseTransaction, TransactionTrait,
};

use crate::{
    handler::{self, INSERT_ORDER, TestTransaction},
    server::*,
};

type Db = sqlx::Postgres;
type AppPool = DatabaseConnection;

async fn connect_app_pool(url: &str, size: u32) -> AppPool {
    cases::connect_sqlx_pool(url, size).await.into()
}

impl TestTransaction for &DatabaseTransaction {
    async fn run_ignoring_error(&mut self, sql: &str) {
        let _ = self.execute_unprepared(sql).await;
    }

    async fn insert_in_nested_transaction(&mut self, commits: bool) {
        let nested = self.begin().await.unwrap();
        nested.execute_unprepared(INSERT_ORDER).await.unwrap();
        if commits {
            nested.commit().await.unwrap();
        }
    }

    async fn leave_nested_transaction_open(&mut self) {
        let nested = self.begin().await.unwrap();
        tokio::spawn(async move {
            sleep(ms(300)).await;
            drop(nested);
        });
    }
}

macro_rules! order_routes {
    ($($options:tt)*) => { order_routes_with!(&sea_orm::DatabaseTransaction, $($options)*) };
}

#[path = "../suite/shared/transactions/cases.rs"]
#[allow(clippy::duplicate_mod)]
mod cases;
#[path = "../suite/shared/transactions/postgres_cases.rs"]
#[allow(clippy::duplicate_mod)]
mod postgres_cases;

cancellation_test!(&sea_orm::DatabaseTransaction);

#[actix_web::test]
async fn mysql_and_sqlite_pools_are_stores() {
    let (server, directory) = (MySql::start().await, tempfile::tempdir().unwrap());
    let sqlite_url = format!("sqlite://{}/keys.db?mode=rwc", directory.path().display());
    for url in [server.url(), sqlite_url] {
        let store = Store::from_pool(Database::connect(url).await.unwrap());
        let app = TestServer::on(store, guarded!(mode = replay));
        expect!(app.from("ann") => RAN, app.from("ann") => REPLAYED);
        assert_eq!(app.run_count(), 1);
    }
}

#[actix_web::test]
async fn disconnected_database_fails_the_check() {
    let guard = NoRepeat::builder(Store::from_pool(DatabaseConnection::default())).build();
    let error = guard.check().await.unwrap_err();
    assert!(error.to_string().contains("disconnected"), "{error}");
}
