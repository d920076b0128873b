//! What every store must do. Each case runs on each store.

use std::time::Instant;

use tokio::time::sleep_until;

use super::arguments::{BackToForm, Login};
use crate::server::*;

macro_rules! on_each_store {
    ($($case:ident),+ $(,)?) => {
        mod memory {$(
            #[tokio::test]
            async fn $case() {
                super::$case(super::Store::memory()).await;
            }
        )+}
        mod redis {$(
            #[tokio::test]
            async fn $case() {
                let redis = super::Redis::start().await;
                super::$case(redis.store()).await;
            }
        )+}
        /// For deployments that are slow to start: one serves all cases, emptied between them.
        #[allow(dead_code, reason = "they run with one framework only")]
        pub async fn all_cases(store: Store, empty: impl AsyncFn()) {
            $(
                $case(store.clone()).await;
                empty().await;
            )+
            holder_that_lost_its_key_leaves_its_successor_alone(store, empty).await;
        }
    };
}

on_each_store! {
    simultaneous_repeats_run_once_in_every_mode,
    window_ends_at_expire_and_a_refusal_does_not_extend_it,
    slow_handler_is_followed_by_a_short_window,
    renewal_does_not_lengthen_the_window,
    failure_releases_the_key_before_the_client_sees_it,
    in_flight_refuses_only_while_the_handler_runs,
    replay_keeps_the_response_until_expire,
    lock_that_is_lost_leaves_its_successor_alone,
    lock_has_one_owner_and_outlasts_its_ttl,
}

async fn simultaneous_repeats_run_once_in_every_mode(store: Store) {
    let servers = [
        (
            TestServer::on(store.clone(), guarded!(key = user_id)),
            DUPLICATE,
        ),
        (
            TestServer::on(store.clone(), guarded!(mode = in_flight)),
            IN_PROGRESS,
        ),
        (TestServer::on(store, guarded!(mode = replay)), IN_PROGRESS),
    ];
    for (server, refused) in servers {
        let request = server.from("ann").header("x-sleep", 700);
        let others = [server.from("bob")];
        let summaries = send_concurrently(vec![request; 50].into_iter().chain(others)).await;
        assert_eq!(
            (count(&summaries, RAN), count(&summaries, refused)),
            (2, 49)
        );
        assert_eq!(server.run_count(), 2);
    }
}

async fn window_ends_at_expire_and_a_refusal_does_not_extend_it(store: Store) {
    let server = TestServer::on(store, guarded!(expire = 1, key = user_id));
    server.guard.check().await.unwrap();
    expect!(server.from("ann") => RAN);
    let accepted = Instant::now();

    sleep(ms(700)).await;
    let refusal = server.from("ann").send().await;
    assert_eq!(refusal.summary(), DUPLICATE);
    assert!((1..=301).contains(&refusal.json()["remaining_ms"].as_u64().unwrap()));

    sleep_until((accepted + ms(1200)).into()).await;
    expect!(server.from("ann") => RAN);
    assert_eq!(server.run_count(), 2);
}

async fn slow_handler_is_followed_by_a_short_window(store: Store) {
    let server = TestServer::on(store, guarded!(expire = 1, key = user_id));
    let first = server.start_paused(&server.from("ann")).await;
    for _ in 0..30 {
        sleep(ms(100)).await;
        expect!(server.from("ann") => DUPLICATE);
    }
    assert_eq!(server.finish(first).await, RAN);
    expect!(server.from("ann") => DUPLICATE);
    sleep(ms(1050)).await;
    expect!(server.from("ann") => RAN);
    assert_eq!(server.run_count(), 2);
}

async fn renewal_does_not_lengthen_the_window(store: Store) {
    let server = TestServer::on(store, guarded!(expire = 2, key = user_id));
    expect!(server.from("ann").header("x-sleep", 1000) => RAN);
    let refusal = server.from("ann").send().await;
    assert!(refusal.json()["remaining_ms"].as_u64().unwrap() <= 1050);
    assert_eq!(server.run_count(), 1);
}

async fn failure_releases_the_key_before_the_client_sees_it(store: Store) {
    #[no_repeat_commit(expire = 10, key = user_id)]
    async fn order(_: Login, work: Work, count: Json<u8>) -> Result<HttpResponse, BackToForm> {
        (*count > 0).then_some(()).ok_or(BackToForm)?;
        Ok(work.run().await)
    }

    let server = TestServer::on(store, routes!(order));
    for user in 0..20 {
        let request = server.from(user);
        expect! {
            request.json("?") => "400",
            request.json("1").header("x-bad-login", 1) => "401",
            request.json("1").header("x-status", 422) => "422",
            request.json("1").header("x-status", 500) => "500",
            request.json("0") => "303",
            request.json("1") => RAN,
            request.json("1") => DUPLICATE,
        }
    }
    assert_eq!(server.run_count(), 60);
}

async fn in_flight_refuses_only_while_the_handler_runs(store: Store) {
    let server = TestServer::on(store, guarded!(mode = in_flight, key = user_id));
    let first = server.start_paused(&server.from("ann")).await;
    expect!(server.from("ann") => IN_PROGRESS);
    assert_eq!(server.finish(first).await, RAN);
    for _ in 0..200 {
        expect!(server.from("ann") => RAN);
    }
    assert_eq!(server.run_count(), 201);
}

async fn replay_keeps_the_response_until_expire(store: Store) {
    let server = TestServer::on(store, guarded!(mode = replay, expire = 1));
    expect!(server.from("ann") => RAN);
    sleep(ms(600)).await;
    let repeat = server.from("ann").send().await;
    assert_eq!((&*repeat.summary(), repeat.text()), (REPLAYED, "run 1"));
    sleep(ms(500)).await;
    assert_eq!(server.from("ann").send().await.text(), "run 2");
}

#[tokio::test]
async fn holder_that_lost_its_key_on_redis_leaves_its_successor_alone() {
    let redis = Redis::start().await;
    holder_that_lost_its_key_leaves_its_successor_alone(redis.store(), async || {
        redis.run("FLUSHALL").await
    })
    .await;
}

/// The store loses the first instance's key, and the second instance claims it.
async fn holder_that_lost_its_key_leaves_its_successor_alone(store: Store, empty: impl AsyncFn()) {
    async fn check(
        store: &Store,
        empty: &impl AsyncFn(),
        routes: impl Routes,
        last_status: u16,
        refused: &str,
    ) {
        let [first, second] = [(); 2].map(|()| TestServer::on(store.clone(), routes.clone()));
        let lost = first
            .start_paused(&first.from("ann").header("x-status", last_status))
            .await;
        // The first instance may retake its key before the second one's claim.
        let successor = loop {
            empty().await;
            let mut connection = second.from("ann").header("x-pause", 1).start().await;
            tokio::select! {
                () = second.counter.wait_for_runs(1) => break connection,
                refusal = connection.response() => assert_eq!(refusal.unwrap().summary(), refused),
            }
        };

        assert_eq!(first.finish(lost).await, last_status.to_string());
        expect!(first.from("ann") => refused);
        assert_eq!(second.finish(successor).await, RAN);
        assert_eq!((first.run_count(), second.run_count()), (1, 1));
    }
    check(
        &store,
        &empty,
        guarded!(expire = 60, group = "a"),
        500,
        DUPLICATE,
    )
    .await;
    check(&store, &empty, guarded!(mode = in_flight), 200, IN_PROGRESS).await;
    check(&store, &empty, guarded!(mode = replay), 200, IN_PROGRESS).await;
    let server = TestServer::on(store, guarded!(mode = replay));
    expect!(server.from("ann") => REPLAYED);
}

async fn lock_that_is_lost_leaves_its_successor_alone(store: Store) {
    let (limited, other) = (
        builder(store.clone()).max_hold(ms(1)).build(),
        builder(store).build(),
    );
    let lost = limited.try_lock("job", ms(600)).await.unwrap().unwrap();
    let successor = other
        .acquire_lock("job", ms(60_000), ms(20_000))
        .await
        .unwrap()
        .unwrap();
    assert!(lost.is_lost());
    lost.release().await.unwrap();
    assert!(limited.try_lock("job", ms(600)).await.unwrap().is_none() && !successor.is_lost());
}

async fn lock_has_one_owner_and_outlasts_its_ttl(store: Store) {
    let guard = builder(store).build();
    let lock = async |name| guard.try_lock(name, ms(600)).await.unwrap();
    let held = lock("job").await.unwrap();
    assert!(lock("other job").await.is_some());
    sleep(ms(1000)).await;
    assert!(lock("job").await.is_none());
    assert!(!held.is_lost());
    held.release().await.unwrap();

    let elsewhere = guard.clone();
    let in_a_task = tokio::spawn(async move { elsewhere.try_lock("job", ms(600)).await });
    drop(in_a_task.await.unwrap().unwrap().unwrap());
    assert!(
        lock("job").await.is_some(),
        "a dropped lock is free at once"
    );
}
