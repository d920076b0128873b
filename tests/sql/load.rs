//! Many calls on a healthy database.

use no_repeat_runtime::StoreErrorKind;
use no_repeat_tests::sql::{MySql, Postgres};
use sqlx::{MySqlPool, PgPool};

use crate::{consumer::*, server::*};

/// A relay that delays each direction by 5 ms.
fn start_slow_relay(port: u16) -> Relay {
    let relay = Relay::start(port);
    relay.set(Link::Slow(ms(5)));
    relay
}

/// 500 concurrent keys run once each, although every key is called twice.
async fn assert_burst_runs_each_key_once(store: impl Into<Store>) {
    let consumer = Consumer::new(store);
    consumer.guard.check().await.unwrap();
    let ids = (0..1000).map(|index| index / 2);
    let calls = consumer.spawn_calls(ids, async |it, id| it.run_replayed(id, false).await);
    assert_eq!(count(&collect_codes(calls).await, "ok"), 1000);
    assert_eq!(consumer.counter.run_count(), 500);
}

#[tokio::test]
async fn burst_on_postgres_is_batched_and_refuses_nothing() {
    let server = Postgres::start().await;
    let relay = start_slow_relay(server.port);
    assert_burst_runs_each_key_once(PgPool::connect_lazy(&server.url_at(relay.port)).unwrap())
        .await;
    assert!(relay.round_trips() < 500, "{}", relay.round_trips());
}

#[tokio::test]
async fn burst_on_mysql_is_batched_and_refuses_nothing() {
    let server = MySql::start().await;
    let relay = start_slow_relay(server.port);
    let pool = MySqlPool::connect_lazy(&server.url_at(relay.port)).unwrap();
    assert_burst_runs_each_key_once(pool).await;
    assert!(relay.round_trips() < 500, "{}", relay.round_trips());
}

#[tokio::test]
async fn burst_on_sqlite_refuses_nothing() {
    let (_directory, pool) = create_sqlite_pool().await;
    assert_burst_runs_each_key_once(pool).await;
}

#[tokio::test]
async fn postgres_serves_5000_waiters_on_one_key() {
    let server = Postgres::start().await;
    let relay = start_slow_relay(server.port);
    let consumer = Consumer::new(PgPool::connect_lazy(&server.url_at(relay.port)).unwrap());
    consumer.guard.check().await.unwrap();
    let calls = consumer.spawn_calls([0; 5000], async |it, id| it.run_replayed(id, true).await);
    sleep(ms(1500)).await;
    consumer.counter.resume_handlers();
    assert_eq!(count(&collect_codes(calls).await, "ok"), 5000);
    assert_eq!(consumer.counter.run_count(), 1);
}

#[tokio::test]
async fn postgres_holds_10_000_running_keys_and_refuses_claims_when_renewals_lag() {
    const KEY_COUNT: usize = 10_000;
    let server = Postgres::start().await;
    let relay = start_slow_relay(server.port);
    let consumer = Consumer::new(PgPool::connect_lazy(&server.url_at(relay.port)).unwrap());
    consumer.guard.check().await.unwrap();
    for start in (0..KEY_COUNT).step_by(250) {
        consumer.spawn_calls(start..start + 250, async |it, id| {
            it.run_with_long_ttl(id, true).await
        });
        consumer.counter.wait_for_runs(start + 250).await;
    }
    sleep(ms(6500)).await;
    let other = Consumer::new(PgPool::connect_lazy(&server.url()).unwrap());
    for start in (0..KEY_COUNT).step_by(250) {
        let calls = other.spawn_calls(start..start + 250, async |it, id| {
            it.run_with_long_ttl(id, false).await
        });
        assert_eq!(
            count(&collect_codes(calls).await, "request_in_progress"),
            250
        );
    }
    assert_eq!(other.counter.run_count(), 0);

    relay.set(Link::HoldsRequests);
    wait_until("a claim is refused for the backlog", async || {
        let error = consumer.guard.try_lock("new", ms(1000)).await.unwrap_err();
        error.kind() == StoreErrorKind::Overloaded && error.to_string().contains("renewals")
    })
    .await;
}

#[tokio::test]
async fn postgres_serves_1000_concurrent_transactions_on_a_pool_of_ten() {
    let server = Postgres::start().await;
    let relay = start_slow_relay(server.port);
    let consumer = Consumer::new(PgPool::connect_lazy(&server.url_at(relay.port)).unwrap());
    let calls = consumer.spawn_calls(0..1000, async |it, id| it.run_in_transaction(id).await);
    assert_eq!(count(&collect_codes(calls).await, "ok"), 1000);
    assert_eq!(consumer.counter.run_count(), 1000);
}
