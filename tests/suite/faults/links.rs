//! Links to Redis that lose, hold or cut what passes.

use crate::server::*;

/// An instance with an open connection through a relay, and one that reaches Redis directly.
async fn start_instances(routes: impl Routes) -> (Redis, Relay, TestServer, TestServer) {
    let redis = Redis::start().await;
    let relay = Relay::start(redis.port);
    let relayed = builder(Store::redis(relay.url()).unwrap()).lease(ms(3000));
    let relayed = TestServer::with_workers(1, relayed, routes.clone());
    expect!(relayed.from("warm").header("x-status", 503) => "503");
    redis.run::<()>("CONFIG RESETSTAT").await;
    let direct = TestServer::on(redis.store(), routes);
    (redis, relay, relayed, direct)
}

#[actix_web::test]
async fn claim_whose_reply_is_lost_runs_once() {
    for link in [Link::LosesReplies, Link::CutsAtReply] {
        let (_redis, relay, server, other) = start_instances(guarded!(expire = 60)).await;
        relay.set_for_open(link);
        expect!(server.from("ann") => RAN, other.from("ann") => DUPLICATE);
        assert_eq!((server.run_count(), other.run_count()), (2, 0));
    }
}

#[actix_web::test]
async fn claim_that_was_applied_and_timed_out_does_not_block_the_retry() {
    let (redis, relay, server, other) = start_instances(guarded!(expire = 60)).await;
    relay.set(Link::LosesReplies);
    expect!(server.from("ann") => UNAVAILABLE);
    assert_eq!(redis.count_calls("set").await, 1, "the claim was applied");
    wait_until("it is undone", async || redis.keys().await.is_empty()).await;
    expect!(other.from("ann") => RAN);
    assert_eq!((server.run_count(), other.run_count()), (1, 1));
}

#[actix_web::test]
async fn claim_timed_out_on_a_cut_link_is_released_once_the_link_is_back() {
    let (redis, relay, server, _) = start_instances(guarded!(expire = 60)).await;
    relay.set(Link::CutsAtReply);
    expect!(server.from("ann") => UNAVAILABLE, server.from("bob") => UNAVAILABLE);
    assert_eq!(redis.keys().await.len(), 1);
    relay.set(Link::Healthy);
    expect!(server.from("ann") => RAN);
    assert_eq!(server.run_count(), 2);
}

#[actix_web::test]
async fn claim_that_is_applied_after_it_timed_out_is_undone_at_once() {
    let (redis, relay, server, other) = start_instances(guarded!(expire = 60)).await;
    relay.set(Link::HoldsRequests);
    expect!(server.from("ann") => UNAVAILABLE);
    sleep(ms(100)).await;
    relay.set(Link::Healthy);
    wait_until("it is applied", async || {
        redis.count_calls("set").await == 1
    })
    .await;
    expect!(other.from("ann") => RAN);
}

#[actix_web::test]
async fn delayed_duplicate_of_a_claim_does_not_outlive_its_release() {
    let (redis, relay, server, _) = start_instances(guarded!(expire = 60)).await;
    relay.set_for_open(Link::HoldsRequests);
    expect!(server.from("ann").header("x-status", 500) => "500");
    relay.set(Link::Healthy);
    wait_until("it is applied", async || {
        redis.count_calls("set").await == 2
    })
    .await;
    wait_until("it is released", async || redis.keys().await.is_empty()).await;
}

#[actix_web::test]
async fn delayed_duplicate_of_a_claim_does_not_extend_its_window() {
    let (redis, relay, server, _) = start_instances(guarded!(expire = 20)).await;
    // The next claim of this key goes as a script, which knows its own token.
    expect!(server.from("ann") => RAN);
    redis.run::<()>("FLUSHALL").await;
    relay.set_for_open(Link::HoldsRequests);
    expect!(server.from("ann") => RAN);
    sleep(ms(1000)).await;
    let before = redis.count_scripts().await;
    relay.set(Link::Healthy);
    wait_until("the copy is applied", async || {
        redis.count_scripts().await > before
    })
    .await;
    let left: u64 = redis
        .run(&format!("PTTL {}", redis.get_only_key().await))
        .await;
    assert!(left <= 19_000, "{left}");
    assert_eq!(server.run_count(), 3);
}

#[actix_web::test]
async fn slow_link_within_the_timeout_costs_no_request() {
    let (_redis, relay, server, other) = start_instances(guarded!(expire = 60)).await;
    relay.set(Link::Slow(ms(330)));
    expect!(server.from("ann") => RAN, other.from("ann") => DUPLICATE);
}

#[actix_web::test]
async fn outage_after_the_handler_changes_no_response_and_the_write_is_retried() {
    for (status, afterwards) in [(201, REPLAYED), (429, RAN)] {
        let (_redis, relay, server, other) = start_instances(guarded!(mode = replay)).await;
        let first = server
            .start_paused(&server.from("ann").header("x-status", status))
            .await;
        relay.set(Link::Cut);
        assert_eq!(server.finish(first).await, status.to_string());
        relay.set(Link::Healthy);
        server.guard.drain().await;
        expect!(other.from("ann") => afterwards);
    }
}

#[actix_web::test]
async fn renewal_outlasts_an_outage() {
    let (_redis, relay, server, other) = start_instances(guarded!(mode = in_flight)).await;
    let first = server.start_paused(&server.from("ann")).await;
    relay.set(Link::Cut);
    sleep(ms(2200)).await;
    relay.set(Link::Healthy);
    for _ in 0..20 {
        expect!(other.from("ann") => IN_PROGRESS);
        sleep(ms(100)).await;
    }
    assert_eq!(server.finish(first).await, RAN);
}

#[actix_web::test]
async fn renewal_that_is_applied_late_does_not_bring_back_a_released_key() {
    let (redis, relay, server, _) = start_instances(guarded!(mode = in_flight)).await;
    let renewals = async || redis.count_calls("pexpire").await;
    let first = server.start_paused(&server.from("ann")).await;
    wait_until("it is renewed", async || renewals().await == 1).await;
    relay.set_for_open(Link::HoldsRequests);
    wait_until("it is renewed over a new connection", async || {
        renewals().await == 2
    })
    .await;
    assert_eq!(server.finish(first).await, RAN);
    let trips = redis.count_calls("evalsha").await;
    relay.set(Link::Healthy);
    wait_until("the held renewal is applied", async || {
        redis.count_calls("evalsha").await > trips
    })
    .await;
    assert!(redis.keys().await.is_empty());
}

#[actix_web::test]
async fn instance_with_a_pending_record_replays_it_even_after_the_lease() {
    let (redis, relay, server, other) = start_instances(guarded!(mode = replay)).await;
    let first = server.start_paused(&server.from("ann")).await;
    relay.set(Link::Cut);
    assert_eq!(server.finish(first).await, RAN);
    wait_until("the lease ends", async || redis.keys().await.is_empty()).await;
    expect!(server.from("ann") => REPLAYED);
    relay.set(Link::Healthy);
    server.guard.drain().await;
    expect!(other.from("ann") => REPLAYED);
}

#[actix_web::test]
async fn lock_that_is_cancelled_in_progress_is_not_left_held() {
    let redis = Redis::start().await;
    let relay = Relay::start(redis.port);
    let guard = builder(Store::redis(relay.url()).unwrap())
        .timeout(ms(10_000))
        .build();
    guard.check().await.unwrap();
    relay.set_for_open(Link::HoldsRequests);
    let locking = tokio::time::timeout(ms(100), guard.try_lock("job", ms(3_600_000)));
    assert!(locking.await.is_err());
    guard.drain().await;
    let claims = redis.count_calls("set").await;
    relay.set(Link::Healthy);
    wait_until("the claim is applied", async || {
        redis.count_calls("set").await > claims
    })
    .await;
    wait_until("it is released", async || redis.keys().await.is_empty()).await;
}

#[actix_web::test]
async fn callers_that_all_time_out_early_still_get_a_new_connection() {
    let redis = Redis::start().await;
    let relay = Relay::start(redis.port);
    let guard = builder(Store::redis(relay.url()).unwrap()).build();
    guard.check().await.unwrap();
    relay.set_for_open(Link::HoldsRequests);
    wait_until("a call succeeds", async || {
        let checking = tokio::time::timeout(ms(100), guard.check());
        checking.await == Ok(Ok(()))
    })
    .await;
}

#[actix_web::test]
async fn handshake_whose_reply_was_lost_does_not_fail_requests_after_the_fault() {
    let redis = Redis::start().await;
    let relay = Relay::start(redis.port);
    relay.set(Link::LosesReplies);
    let guard = builder(Store::redis(relay.url()).unwrap()).timeout(ms(3000));
    let server = TestServer::with_workers(1, guard, guarded!(expire = 60));
    let mut connection = server.from("ann").start().await;
    wait_until("the handshake is sent", async || relay.round_trips() > 0).await;
    sleep(ms(200)).await;
    relay.set(Link::Healthy);
    assert_eq!(connection.response().await.unwrap().summary(), RAN);
    assert_eq!(server.run_count(), 1);
}
