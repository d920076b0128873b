//! `transaction` on a plain function: a transactional inbox.

use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures_util::future::join_all;
use no_repeat_runtime::{NoRepeat, RefusalKind, Store, no_repeat_commit};
use no_repeat_tests::{ms, sql::Postgres, work::InvocationCounter};
use sqlx::{PgConnection, PgPool, SqliteConnection, SqlitePool};

use crate::refusal;

const TABLE: &str = "CREATE TABLE shipments (id BIGINT)";
const INSERT: &str = "INSERT INTO shipments VALUES ($1)";

/// The trait knows nothing of the connection.
#[async_trait]
trait Consumer: Send + Sync {
    async fn consume(&self, id: &i64, step: &str) -> Result<String>;
}

macro_rules! inbox {
    ($module:ident: $pool:ty, $connection:ty, $open:expr) => {
        mod $module {
            use super::*;

            struct Inbox {
                guard: NoRepeat,
                pool: $pool,
                counter: InvocationCounter,
            }

            impl Inbox {
                /// The first value keeps the database alive.
                async fn start() -> (impl Sized, Arc<Self>) {
                    let (database, pool) = $open.await;
                    sqlx::query(TABLE).execute(&pool).await.unwrap();
                    let guard = NoRepeat::builder(Store::from_pool(pool.clone()));
                    let (guard, counter) = (guard.timeout(ms(10_000)).build(), InvocationCounter::default());
                    (database, Arc::new(Self { guard, pool, counter }))
                }

                async fn count_rows(&self) -> i64 {
                    let count = sqlx::query_scalar("SELECT count(*) FROM shipments");
                    count.fetch_one(&self.pool).await.unwrap()
                }

                /// Writes its row, then does as `step` says: `x-pause` or `fail`.
                async fn ship(&self, tx: &mut $connection, id: i64, step: &str) -> Result<String> {
                    sqlx::query(INSERT).bind(id).execute(tx).await?;
                    let (_, text) = self.counter.run(|name| (name == step).then_some(1)).await;
                    ensure!(step != "fail", "out of stock");
                    Ok(text)
                }

                #[no_repeat_commit(guard = self.guard, group = "a", key = id, expire = 60, transaction = tx)]
                async fn window(&self, id: i64, step: &str, tx: &mut $connection) -> Result<String> {
                    self.ship(tx, id, step).await
                }
            }

            #[async_trait]
            impl Consumer for Inbox {
                #[no_repeat_commit(guard = self.guard, group = "b", key = id, mode = replay, wait = 30, transaction = tx)]
                async fn consume(&self, tx: &mut $connection, id: &i64, step: &str) -> Result<String> {
                    self.ship(tx, *id, step).await
                }
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 4)]
            async fn concurrent_deliveries_write_one_row_each_and_get_one_value() {
                let (_database, inbox) = Inbox::start().await;
                let deliveries = (0..200).map(|index| {
                    let consumer: Arc<dyn Consumer> = inbox.clone();
                    tokio::spawn(async move { consumer.consume(&(index / 10), "").await.unwrap() })
                });
                for repeats in join_all(deliveries).await.chunks(10) {
                    let first = repeats[0].as_ref().unwrap();
                    assert!(repeats.iter().all(|it| it.as_ref().unwrap() == first));
                }
                assert_eq!((inbox.counter.run_count(), inbox.count_rows().await), (20, 20));
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn err_rolls_back_and_a_commit_is_done() {
                let (_database, inbox) = Inbox::start().await;
                let failed = inbox.window(1, "fail").await.unwrap_err();
                assert_eq!((&*failed.to_string(), inbox.count_rows().await), ("out of stock", 0));
                assert_eq!(inbox.window(1, "").await.unwrap(), "run 2");
                assert_eq!(refusal(inbox.window(1, "").await).1, RefusalKind::Done);
                assert_eq!((inbox.counter.run_count(), inbox.count_rows().await), (2, 1));
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn dropped_call_rolls_back_and_the_next_delivery_runs() {
                let (_database, inbox) = Inbox::start().await;
                tokio::select! {
                    () = inbox.counter.wait_for_runs(1) => {}
                    result = inbox.consume(&1, "x-pause") => panic!("the call completed early: {result:?}"),
                }
                assert_eq!(inbox.consume(&1, "").await.unwrap(), "run 2");
                assert_eq!(inbox.count_rows().await, 1);
            }
        }
    };
}

inbox!(postgres: PgPool, PgConnection, async {
    let server = Postgres::start().await;
    let pool = PgPool::connect(&server.url()).await.unwrap();
    (server, pool)
});

inbox!(sqlite: SqlitePool, SqliteConnection, async {
    let data_directory = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/inbox.db?mode=rwc", data_directory.path().display());
    (data_directory, SqlitePool::connect(&url).await.unwrap())
});
