//! Rows, tables and databases that another transaction has locked.

use std::sync::Arc;

use no_repeat_tests::sql::{MySql, Postgres};
use sqlx::{MySqlPool, PgPool};

use crate::{consumer::*, server::*};

/// Starts a paused call for each of `ids`, which continue those of the previous call.
async fn start_running_keys(consumer: &Arc<Consumer>, ids: std::ops::Range<usize>) {
    let run_count = ids.end;
    consumer.spawn_calls(ids, async |it, id| it.run_in_flight(id, true).await);
    consumer.counter.wait_for_runs(run_count).await;
}

/// Another transaction locks 8 of 48 running keys for longer than their TTL, and the repeats of those
/// keep arriving. The other 40 are still renewed, and new keys still run.
macro_rules! locked_rows_test {
    ($name:ident, $server:ty, $pool:ty) => {
        #[tokio::test]
        async fn $name() {
            let server = <$server>::start().await;
            let pool = <$pool>::connect(&server.url()).await.unwrap();
            let (first, second) = (Consumer::new(pool.clone()), Consumer::new(pool.clone()));
            start_running_keys(&first, 0..8).await;
            let select = "SELECT name FROM no_repeat_keys FOR UPDATE";
            let begin = match stringify!($server) {
                // Its default level would lock the gaps between the rows too.
                "MySql" => "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; BEGIN",
                _ => "BEGIN",
            };
            let mut holder = pool.begin_with(begin).await.unwrap();
            sqlx::raw_sql(select).execute(&mut *holder).await.unwrap();
            start_running_keys(&first, 8..48).await;

            let mut locked_calls = Vec::new();
            for round in 1..=10 {
                let call = async |it: Arc<Consumer>, id| it.run_in_flight(id, false).await;
                locked_calls.extend(second.spawn_calls(0..8, call));
                let repeats = second.spawn_calls(8..48, call);
                let new_calls = second.spawn_calls(round * 100..round * 100 + 20, call);
                assert_eq!(
                    count(&collect_codes(repeats).await, "request_in_progress"),
                    40
                );
                assert_eq!(count(&collect_codes(new_calls).await, "ok"), 20);
                sleep(ms(250)).await;
            }
            assert_eq!(count(&collect_codes(locked_calls).await, "ok"), 0);
            assert_eq!(second.counter.run_count(), 200);
        }
    };
}

locked_rows_test!(locked_rows_on_postgres_block_no_other_key, Postgres, PgPool);
locked_rows_test!(locked_rows_on_mysql_block_no_other_key, MySql, MySqlPool);

/// A handler's transaction holds a key, and calls without a transaction use that key and 40 others.
macro_rules! transaction_key_test {
    ($name:ident, $server:ty, $pool:ty, $connection:ty) => {
        #[tokio::test]
        async fn $name() {
            #[no_repeat_commit(guard = consumer.guard, group = "a", key = id, mode = in_flight, transaction = _tx)]
            async fn hold_key(consumer: &Consumer, id: usize, _tx: &mut $connection) -> CallResult {
                consumer.run_handler(true).await
            }

            let server = <$server>::start().await;
            let pool = <$pool>::connect(&server.url()).await.unwrap();
            let (first, second) = (Consumer::new(pool.clone()), Consumer::new(pool));
            let holder = first.spawn_calls([0], async |it, id| hold_key(&it, id).await);
            first.counter.wait_for_runs(1).await;
            let calls = second.spawn_calls(0..41, async |it, id| it.run_in_flight(id, false).await);
            let codes = collect_codes(calls).await;
            assert_eq!((&*codes[0], count(&codes, "ok")), ("request_in_progress", 40));
            first.counter.resume_handlers();
            assert_eq!(collect_codes(holder).await, ["ok"]);
            assert_eq!(get_code(&second.run_in_flight(0, false).await), "ok");
        }
    };
}

transaction_key_test!(
    key_of_a_postgres_transaction_blocks_no_other,
    Postgres,
    PgPool,
    sqlx::PgConnection
);
transaction_key_test!(
    key_of_a_mysql_transaction_blocks_no_other,
    MySql,
    MySqlPool,
    sqlx::MySqlConnection
);

#[tokio::test]
async fn table_lock_on_postgres_costs_a_bounded_number_of_backends() {
    let server = Postgres::start().await;
    let pool = PgPool::connect(&server.url()).await.unwrap();
    let inspector = PgPool::connect(&server.url()).await.unwrap();
    let consumer = Consumer::new(pool);
    consumer.run_in_transaction(0).await.unwrap();
    consumer.run_replayed(0, false).await.unwrap();
    let mut holder = inspector.begin().await.unwrap();
    let lock = sqlx::raw_sql("LOCK TABLE no_repeat_keys");
    lock.execute(&mut *holder).await.unwrap();

    let mut calls = Vec::new();
    for round in 1..=50 {
        let ids = round * 10..round * 10 + 5;
        calls.extend(
            consumer.spawn_calls(ids.clone(), async |it, id| it.run_replayed(id, false).await),
        );
        calls.extend(consumer.spawn_calls(ids, async |it, id| it.run_in_transaction(id).await));
        sleep(ms(100)).await;
    }
    assert_eq!(count(&collect_codes(calls).await, "store_unavailable"), 500);
    let count_backends =
        "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'";
    let backend_count: i64 = (sqlx::query_scalar(count_backends)
        .fetch_one(&inspector)
        .await)
        .unwrap();
    // Two for the test, and at most twice the pool's ten and the guard's four.
    assert!(backend_count <= 30, "{backend_count}");

    holder.rollback().await.unwrap();
    wait_until("both kinds of call run", async || {
        consumer.run_in_transaction(1).await.is_ok()
            && consumer.run_replayed(1, false).await.is_ok()
    })
    .await;
    assert_eq!(consumer.counter.run_count(), 4);
}

#[tokio::test]
async fn long_transaction_on_sqlite_lets_no_running_key_run_twice() {
    let (_directory, pool) = create_sqlite_pool().await;
    let (first, second) = (Consumer::new(pool.clone()), Consumer::new(pool.clone()));
    start_running_keys(&first, 0..40).await;
    let holder = pool.begin_with("BEGIN IMMEDIATE").await.unwrap();
    let mut repeats = Vec::new();
    for _ in 0..8 {
        for consumer in [&first, &second] {
            repeats.extend(
                consumer.spawn_calls(0..40, async |it, id| it.run_in_flight(id, false).await),
            );
        }
        sleep(ms(500)).await;
    }
    holder.commit().await.unwrap();
    assert_eq!(count(&collect_codes(repeats).await, "ok"), 0);
    assert_eq!(
        (first.counter.run_count(), second.counter.run_count()),
        (40, 0)
    );
    assert_eq!(get_code(&second.run_in_flight(40, false).await), "ok");
}
