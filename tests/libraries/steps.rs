//! `run_sql_step` on the transaction types that `transaction` does not use.

use deadpool_postgres::{Manager, Pool, tokio_postgres::NoTls};
use diesel_async::{AsyncConnection, AsyncPgConnection};
use no_repeat_runtime::SqlConnection;
use no_repeat_tests::sql::{MySql, Postgres};
use sea_orm::{Database, TransactionTrait};

use crate::server::*;

fn build_guard() -> NoRepeat {
    NoRepeat::builder(Store::memory()).build()
}

/// Its step returns `value`, or fails if that is `None`.
#[no_repeat_commit(guard = guard, group = "a", key = id, mode = replay, submission = submission)]
async fn save<C: SqlConnection>(
    guard: &NoRepeat,
    id: u32,
    submission: Submission,
    transaction: &mut C,
    value: Option<u32>,
) -> anyhow::Result<u32> {
    let step = async |_: &mut C| value.ok_or(anyhow::anyhow!("no value"));
    submission.run_sql_step("save", transaction, step).await
}

/// Each call has a new memory store, so only the row can return the first value.
async fn assert_step_runs_once(transaction: &mut impl SqlConnection) {
    build_guard().create_table(transaction).await.unwrap();
    assert_step_runs_once_on_existing_table(transaction).await;
}

async fn assert_step_runs_once_on_existing_table(transaction: &mut impl SqlConnection) {
    let error = save(&build_guard(), 1, transaction, None)
        .await
        .unwrap_err();
    assert_eq!(error.to_string(), "no value");
    for value in [7, 8] {
        assert_eq!(
            save(&build_guard(), 1, transaction, Some(value))
                .await
                .unwrap(),
            7
        );
    }
    assert_eq!(build_guard().sweep_table(transaction).await.unwrap(), 0);
}

#[tokio::test]
async fn step_runs_once_on_sea_orm_with_each_database() {
    let (postgres, mysql) = tokio::join!(Postgres::start(), MySql::start());
    for url in [postgres.url(), mysql.url(), "sqlite::memory:".into()] {
        let database = Database::connect(url).await.unwrap();
        // On MySQL, creating the table would commit the step's transaction.
        let mut transaction = database.begin().await.unwrap();
        build_guard().create_table(&mut transaction).await.unwrap();
        transaction.commit().await.unwrap();
        assert_step_runs_once_on_existing_table(&mut database.begin().await.unwrap()).await;
    }
}

#[tokio::test]
async fn step_runs_once_on_diesel_async() {
    let server = Postgres::start().await;
    let mut connection = AsyncPgConnection::establish(&server.url()).await.unwrap();
    connection.begin_test_transaction().await.unwrap();
    assert_step_runs_once(&mut connection).await;
}

#[tokio::test]
async fn step_runs_once_on_both_tokio_postgres_transactions() {
    let server = Postgres::start().await;
    let pool = Pool::builder(Manager::new(server.url().parse().unwrap(), NoTls));
    let mut client = pool.build().unwrap().get().await.unwrap();
    assert_step_runs_once(&mut client.transaction().await.unwrap()).await;
    let plain_client: &mut deadpool_postgres::tokio_postgres::Client = &mut client;
    assert_step_runs_once(&mut plain_client.transaction().await.unwrap()).await;
}
