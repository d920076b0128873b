//! Handlers that block, panic or hang.

use crate::server::*;

#[tokio::test]
async fn key_holds_while_its_handler_blocks_the_worker() {
    let redis = Redis::start().await;
    let routes = guarded!(expire = 1, key = user_id);
    let blocked = TestServer::with_workers(1, builder(redis.store()), routes);
    let other = TestServer::on(redis.store(), routes);
    let mut first = blocked.from("ann").header("x-block", 3500).start().await;
    blocked.counter.wait_for_runs(1).await;
    let start = std::time::Instant::now();
    while start.elapsed() < ms(3000) {
        expect!(other.from("ann") => DUPLICATE);
        sleep(ms(100)).await;
    }
    assert_eq!(first.response().await.unwrap().summary(), RAN);
    assert_eq!(other.run_count(), 0);
}

#[tokio::test]
async fn claim_under_way_on_a_blocked_worker_is_no_503_and_is_checked_again() {
    let redis = Redis::start().await;
    let relay = Relay::start(redis.port);
    let routes = guarded!(expire = 1, key = user_id);
    let (keyed, mut keys_made) = tokio::sync::watch::channel(0);
    let guard = builder(Store::redis(relay.url()).unwrap()).user_id(move |request| {
        keyed.send_modify(|count| *count += 1);
        header::<String>(request, "x-user")
    });
    let blocked = TestServer::with_workers(1, guard, routes);
    // Loads the script, which the blocked worker could not.
    blocked.guard.check().await.unwrap();
    // Only a handler that has proved quick gets claims with the window as their TTL.
    expect!(blocked.from("quick") => RAN);
    redis.run::<()>("FLUSHALL").await;
    let other = TestServer::on(redis.store(), routes);
    let mut blocker = blocked
        .start_paused(&blocked.from("blocker").header("x-block", 3000))
        .await;

    relay.set(Link::HoldsRequests);
    let (mut ann, mut bob) = (
        blocked.from("ann").start().await,
        blocked.from("bob").start().await,
    );
    keys_made.wait_for(|count| *count == 4).await.unwrap();
    sleep(ms(100)).await;
    blocked.counter.resume_handlers();
    sleep(ms(100)).await;
    relay.set(Link::Healthy);
    wait_until("both claims are applied", async || {
        redis.keys().await.len() == 3
    })
    .await;
    wait_until("both expire unread", async || redis.keys().await.len() == 1).await;
    let successor = other.start_paused(&other.from("ann")).await;

    assert_eq!(blocker.response().await.unwrap().summary(), RAN);
    assert_eq!(ann.response().await.unwrap().summary(), DUPLICATE);
    assert_eq!(bob.response().await.unwrap().summary(), RAN);
    expect!(other.from("bob") => DUPLICATE);
    assert_eq!(other.finish(successor).await, RAN);
    assert_eq!((blocked.run_count(), other.run_count()), (3, 1));
}

#[tokio::test]
async fn panic_stops_renewal_and_the_key_expires() {
    let redis = Redis::start().await;
    let short_lease = builder(redis.store()).lease(ms(1000));
    for (server, refused) in [
        (
            TestServer::on(redis.store(), guarded!(expire = 1)),
            DUPLICATE,
        ),
        (
            TestServer::on(redis.store(), guarded!(expire = 1, mode = in_flight)),
            IN_PROGRESS,
        ),
        (
            TestServer::start(short_lease, guarded!(mode = replay, on_failure = release)),
            IN_PROGRESS,
        ),
    ] {
        let mut first = server.from("ann").header("x-panic", 1).start().await;
        assert!(first.response().await.is_err());
        expect!(server.from("ann") => refused);
        sleep(ms(1100)).await;
        expect!(server.from("ann") => RAN);
        assert_eq!(server.run_count(), 2);
    }
}

#[tokio::test]
async fn panic_in_replay_with_keep_is_recorded_as_unavailable() {
    let redis = Redis::start().await;
    let server = TestServer::start(
        builder(redis.store()).lease(ms(300)),
        guarded!(mode = replay),
    );
    let mut first = server.from("ann").header("x-panic", 1).start().await;
    assert!(first.response().await.is_err());
    sleep(ms(600)).await;
    expect!(server.from("ann") => "409 response_unavailable");
    assert_eq!(server.run_count(), 1);
}

/// Answers 410 if its key was lost while it waited.
#[no_repeat_commit(mode = in_flight, key = user_id, expire = "600ms")]
async fn checks_its_key(submission: Submission, work: Work) -> HttpResponse {
    assert!(!submission.is_lost());
    let response = work.run().await;
    if submission.is_lost() {
        respond(410, &[], "")
    } else {
        response
    }
}

#[tokio::test]
async fn holder_neither_renews_nor_deletes_a_successors_key() {
    let redis = Redis::start().await;
    let server = TestServer::on(redis.store(), routes!(checks_its_key));
    let first = server.start_paused(&server.from("ann")).await;
    let key = redis.get_only_key().await;
    redis
        .run::<()>(&format!("SET {key} successor PX 60000"))
        .await;
    sleep(ms(700)).await;
    assert_eq!(server.finish(first).await, "410");
    assert_eq!(
        redis.run::<String>(&format!("GET {key}")).await,
        "successor"
    );
    assert!(redis.run::<u64>(&format!("PTTL {key}")).await > 30_000);
}
