//! Steps whose records are in the application's own transaction, on each database.

use anyhow::{Result, bail};
use no_repeat_runtime::{KeyState, NoRepeat, RefusalKind, Store, Submission, no_repeat_commit};
use no_repeat_tests::{
    ms, sleep,
    sql::{MySql, Postgres},
    wait_until,
};
use sqlx::AssertSqlSafe;

use crate::{
    refusal,
    steps::{ORDER_ID, StepRuns, find_key, run_call},
};

/// The cases for one database. `$start` returns its server and the URLs of two databases on it.
/// `$begin` lists a statement that opens a transaction at each isolation level.
macro_rules! test_database {
    ($name:ident, $pool:ty, $connection:ty, $start:ident, $begin:expr) => {
        mod $name {
            use super::*;

            async fn connect(url: &str) -> $pool {
                let pool = <$pool>::connect(url).await.unwrap();
                sqlx::raw_sql("CREATE TABLE orders (id BIGINT)").execute(&pool).await.unwrap();
                pool
            }

            /// A guard with an empty store, as after a loss of data.
            fn build_guard(pool: &$pool) -> NoRepeat {
                NoRepeat::builder(Store::memory()).database(pool.clone()).build()
            }

            async fn count_orders(pool: &$pool) -> i64 {
                sqlx::query_scalar("SELECT count(*) FROM orders").fetch_one(pool).await.unwrap()
            }

            async fn insert_order(connection: &mut $connection) -> Result<String> {
                sqlx::query("INSERT INTO orders VALUES (1)").execute(connection).await?;
                Ok(format!("order {}", fastrand::u64(..)))
            }

            /// Runs the step, waits for `delay` milliseconds, and commits.
            async fn save(submission: Submission, pool: &$pool, begin: &'static str, delay: u64) -> Result<String> {
                let mut tx = pool.begin_with(AssertSqlSafe(begin)).await?;
                let order = submission.run_sql_step("save", &mut *tx, async |tx| insert_order(tx).await).await?;
                sleep(ms(delay)).await;
                tx.commit().await?;
                Ok(order)
            }

            #[tokio::test]
            async fn step_is_exactly_once_at_each_isolation_level_with_concurrent_transactions() {
                let (_server, [url, _]) = $start().await;
                let pool = connect(&url).await;
                build_guard(&pool).check().await.unwrap();
                for (id, begin) in (1..).zip($begin) {
                    // Each attempt has its own store, so only the row keeps them apart.
                    let attempt = || {
                        let (guard, pool) = (build_guard(&pool), pool.clone());
                        let body = async move |it| save(it, &pool, begin, 200).await;
                        tokio::spawn(async move { run_call(&guard, (id, 100), body).await })
                    };
                    let (first, second) = tokio::try_join!(attempt(), attempt()).unwrap();
                    let stored = attempt().await.unwrap().unwrap();
                    assert!(first.is_ok() || second.is_ok(), "{begin}");
                    for result in [first, second] {
                        match result {
                            Ok(order) => assert_eq!(order, stored, "{begin}"),
                            error => assert_eq!(refusal(error).1, RefusalKind::Unavailable, "{begin}"),
                        }
                    }
                    let guard = build_guard(&pool);
                    let reused = run_call(&guard, (id, 999), async |it| save(it, &pool, begin, 0).await);
                    assert_eq!(refusal(reused.await).0, "key_reused");
                    assert_eq!(count_orders(&pool).await, id as i64, "{begin}");
                }
            }

            #[tokio::test]
            async fn rollback_and_error_undo_the_work_and_its_record() {
                let (_server, [url, _]) = $start().await;
                let pool = connect(&url).await;
                let guard = build_guard(&pool);
                let roll_back = async |submission: Submission| {
                    let mut tx = pool.begin().await?;
                    submission.run_sql_step("save", &mut *tx, async |tx| insert_order(tx).await).await?;
                    tx.rollback().await?;
                    bail!("rolled back")
                };
                let commit_after_error = async |submission: Submission| {
                    let mut tx = pool.begin().await?;
                    let result = submission.run_sql_step("save", &mut *tx, async |tx| {
                        insert_order(tx).await?;
                        sqlx::query("SELECT * FROM missing_table").execute(tx).await?;
                        Ok(String::new())
                    });
                    let result = result.await;
                    tx.commit().await.unwrap();
                    result
                };
                assert_eq!(run_call(&guard, (1, 1), roll_back).await.unwrap_err().to_string(), "rolled back");
                let error = run_call(&guard, (1, 1), commit_after_error).await.unwrap_err();
                assert!(error.is::<sqlx::Error>(), "{error}");
                assert_eq!(count_orders(&pool).await, 0);
                run_call(&guard, (1, 1), async |it| save(it, &pool, "BEGIN", 0).await).await.unwrap();
                assert_eq!(count_orders(&pool).await, 1);
            }

            #[tokio::test]
            async fn connection_outside_a_transaction_is_refused_before_the_step_runs() {
                let (_server, [url, _]) = $start().await;
                let pool = connect(&url).await;
                let body = async |submission: Submission| {
                    let mut connection = pool.acquire().await?;
                    submission.run_sql_step("save", &mut *connection, async |it| insert_order(it).await).await
                };
                assert_eq!(refusal(run_call(&build_guard(&pool), (1, 1), body).await).0, "misconfigured");
                assert_eq!(count_orders(&pool).await, 0);
            }

            #[tokio::test]
            async fn tenant_database_gets_the_table_and_is_swept() {
                #[no_repeat_commit(guard = guard, group = "tenant", key = ORDER_ID, mode = replay, expire = 2, submission = submission)]
                async fn save_briefly(guard: &NoRepeat, pool: &$pool, submission: Submission) -> Result<String> {
                    save(submission, pool, "BEGIN", 0).await
                }
                let (_server, [_, url]) = $start().await;
                let (tenant, guard) = (connect(&url).await, || NoRepeat::builder(Store::memory()).build());
                assert_eq!(refusal(save_briefly(&guard(), &tenant).await).0, "misconfigured");

                let mut connection = tenant.acquire().await.unwrap();
                guard().create_table(&mut connection).await.unwrap();
                let order = save_briefly(&guard(), &tenant).await.unwrap();
                assert_eq!(guard().sweep_table(&mut connection).await, Ok(0));
                assert_eq!(save_briefly(&guard(), &tenant).await.unwrap(), order);
                assert_eq!(count_orders(&tenant).await, 1);
                wait_until("the row is swept", async || guard().sweep_table(&mut connection).await == Ok(1)).await;
            }

            #[tokio::test]
            async fn both_kinds_of_step_resume_with_the_database_as_the_store() {
                let (_server, [url, _]) = $start().await;
                let (pool, runs) = (connect(&url).await, StepRuns::default());
                let guard = NoRepeat::builder(Store::from_pool(pool.clone())).build();
                let key = find_key(&guard, (1, 1)).await;
                let fail_after_commit = async |submission: Submission| {
                    save(submission.clone(), &pool, "BEGIN", 0).await?;
                    runs.run(&submission, "email").await?;
                    bail!("failed after the commit")
                };
                for _ in 0..2 {
                    let error = run_call(&guard, (1, 1), fail_after_commit).await.unwrap_err();
                    assert_eq!(error.to_string(), "failed after the commit");
                }
                assert_eq!((count_orders(&pool).await, &*runs.get_names()), (1, "email"));
                let lists_both = |state| matches!(state, KeyState::Resumable { steps, .. } if steps.len() == 2);
                wait_until("both are listed", async || lists_both(guard.inspect(&key).await.unwrap())).await;

                guard.forget(&key).await.unwrap();
                run_call(&guard, (1, 1), fail_after_commit).await.unwrap_err();
                assert_eq!((count_orders(&pool).await, &*runs.get_names()), (2, "email email"));
            }
        }
    };
}

/// `url` and the URL of the database `tenant` on the same server.
fn add_tenant_url(url: String) -> [String; 2] {
    let (address, query) = url.split_once('?').unwrap_or((&url, ""));
    let tenant_url = format!("{}/tenant?{query}", address.rsplit_once('/').unwrap().0);
    [url, tenant_url]
}

async fn start_postgres() -> (Postgres, [String; 2]) {
    let server = Postgres::start().await;
    server.run("CREATE DATABASE tenant").await;
    let urls = add_tenant_url(server.url());
    (server, urls)
}

async fn start_mysql() -> (MySql, [String; 2]) {
    let server = MySql::start().await;
    server.run("CREATE DATABASE tenant").await;
    let urls = add_tenant_url(server.url());
    (server, urls)
}

async fn start_sqlite() -> (tempfile::TempDir, [String; 2]) {
    let directory = tempfile::tempdir().unwrap();
    let urls = add_tenant_url(format!(
        "sqlite://{}/shop?mode=rwc",
        directory.path().display()
    ));
    (directory, urls)
}

test_database!(
    postgres,
    sqlx::PgPool,
    sqlx::PgConnection,
    start_postgres,
    [
        "BEGIN ISOLATION LEVEL READ COMMITTED",
        "BEGIN ISOLATION LEVEL REPEATABLE READ",
        "BEGIN ISOLATION LEVEL SERIALIZABLE",
    ]
);
test_database!(
    mysql,
    sqlx::MySqlPool,
    sqlx::MySqlConnection,
    start_mysql,
    [
        "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; BEGIN",
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN",
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; BEGIN",
        "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; BEGIN",
    ]
);
test_database!(
    sqlite,
    sqlx::SqlitePool,
    sqlx::SqliteConnection,
    start_sqlite,
    ["BEGIN DEFERRED", "BEGIN IMMEDIATE", "BEGIN EXCLUSIVE",]
);
