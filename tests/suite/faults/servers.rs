//! A Redis server that is down, full, read-only or restarted.

use crate::server::*;

#[actix_web::test]
async fn dead_or_silent_redis_is_503_without_a_reconnect_storm_and_service_comes_back() {
    for is_killed in [true, false] {
        let mut redis = Redis::start().await;
        let relay = Relay::start(redis.port);
        let guard = builder(Store::redis(relay.url()).unwrap());
        let server = TestServer::start(guard, guarded!(expire = 60));
        expect!(server.from("a") => RAN, server.from("b") => RAN);
        if is_killed {
            redis.process.kill()
        } else {
            redis.process.signal("STOP")
        }

        let start = std::time::Instant::now();
        let summaries = send_concurrently((0..1000).map(|user| server.from(user))).await;
        assert_eq!(
            (count(&summaries, UNAVAILABLE), server.run_count()),
            (1000, 2)
        );
        let seconds = start.elapsed().as_secs() as usize + 1;
        assert!(
            seconds <= 5,
            "a request waits for one timeout, not for other requests'"
        );
        // Two workers and the background thread, each at most ten times a second.
        assert!(
            relay.connections() <= 3 + 30 * seconds,
            "{}",
            relay.connections()
        );
        let lines = find_log_lines(&format!("Redis at 127.0.0.1:{}", relay.port)).len();
        assert!((1..=seconds).contains(&lines), "{lines} lines");

        if is_killed {
            redis.restart().await
        } else {
            redis.process.signal("CONT")
        }
        sleep(ms(200)).await;
        let summaries = send_concurrently((0..1000).map(|user| server.from(user))).await;
        assert_eq!(
            count(&summaries, RAN),
            1000,
            "no claim that timed out remains"
        );
    }
}

#[actix_web::test]
async fn key_is_taken_again_after_redis_restarts_empty() {
    let mut redis = Redis::start().await;
    let server = TestServer::start(
        builder(redis.store()).lease(ms(900)),
        guarded!(mode = replay),
    );
    let first = server.start_paused(&server.from("ann")).await;
    let key = redis.get_only_key().await;
    redis.restart().await;
    wait_until("the key is back", async || {
        redis.keys().await == [key.clone()]
    })
    .await;
    expect!(server.from("ann") => IN_PROGRESS);
    assert_eq!(server.finish(first).await, RAN);
    expect!(server.from("ann") => REPLAYED);
    assert_eq!(server.run_count(), 1);
}

#[actix_web::test]
async fn redis_that_takes_no_writes_is_503_and_fails_the_check() {
    let redis = Redis::start().await;
    let server = TestServer::start(builder(redis.store()).timeout(ms(400)), guarded!());
    let follow = format!(
        "REPLICAOF 127.0.0.1 {}",
        no_repeat_tests::process::free_port()
    );
    for (user, (fault, cause, repair)) in [
        ("CONFIG SET maxmemory 1", "OOM", "CONFIG SET maxmemory 0"),
        (
            "CONFIG SET min-replicas-to-write 1",
            "NOREPLICAS",
            "CONFIG SET min-replicas-to-write 0",
        ),
        (&*follow, "replica", "REPLICAOF NO ONE"),
        (
            "ACL SETUSER default -set",
            "command",
            "ACL SETUSER default +set",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        redis.run::<()>(fault).await;
        expect!(server.from(user) => UNAVAILABLE);
        let error = server.guard.check().await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        redis.run::<()>(repair).await;
        expect!(server.from(user) => RAN);
    }
    assert_eq!(server.run_count(), 4);
}

#[actix_web::test]
async fn redis_that_fills_up_mid_handler_lets_no_repeat_run_and_gets_the_record_later() {
    let redis = Redis::start().await;
    let server = TestServer::start(
        builder(redis.store()).lease(ms(600)),
        guarded!(mode = replay),
    );
    let first = server.start_paused(&server.from("ann")).await;
    redis.run::<()>("CONFIG SET maxmemory 1").await;
    assert_eq!(server.finish(first).await, RAN);
    sleep(ms(900)).await;
    assert_eq!(redis.keys().await.len(), 1);
    redis.run::<()>("CONFIG SET maxmemory 0").await;
    server.guard.drain().await;
    expect!(server.from("ann") => REPLAYED);
    assert_eq!(server.run_count(), 1);
}

#[actix_web::test]
async fn flushed_scripts_and_closed_connections_cost_no_request() {
    let redis = Redis::start().await;
    let server = TestServer::with_workers(1, builder(redis.store()), guarded!(expire = 60));
    for (user, command) in ["PING", "SCRIPT FLUSH", "CLIENT KILL TYPE normal"]
        .into_iter()
        .enumerate()
    {
        redis.run::<()>(command).await;
        expect!(server.from(user) => RAN, server.from(user) => DUPLICATE);
    }
}

#[actix_web::test]
async fn key_of_another_type_fails_only_its_own_request() {
    let redis = Redis::start().await;
    let guard = builder(redis.store()).build();
    let lock = guard.try_lock("0", ms(60_000)).await.unwrap().unwrap();
    let key = redis.get_only_key().await;
    lock.release().await.unwrap();
    redis.run::<()>(&format!("LPUSH {key} x")).await;
    let one_batch = join_all((0..5).map(|name| guard.try_lock(name.to_string(), ms(60_000)))).await;
    assert!(
        one_batch[0]
            .as_ref()
            .unwrap_err()
            .to_string()
            .contains("WRONGTYPE")
    );
    assert!(
        one_batch[1..]
            .iter()
            .all(|lock| matches!(lock, Ok(Some(_))))
    );
}

#[test]
fn one_store_serves_one_runtime_after_another() {
    let fixtures = tokio::runtime::Runtime::new().unwrap();
    let redis = fixtures.block_on(Redis::start());
    let guard = builder(redis.store()).build();
    let idle = actix_web::rt::Runtime::new().unwrap();
    let _held = idle
        .block_on(guard.try_lock("held", ms(600)))
        .unwrap()
        .unwrap();
    for _ in 0..5 {
        actix_web::rt::System::new().block_on(async {
            guard.check().await.unwrap();
            assert!(guard.try_lock("held", ms(600)).await.unwrap().is_none());
            sleep(ms(200)).await;
        });
    }
}

#[test]
fn call_fails_when_its_runtime_shuts_down() {
    let fixtures = tokio::runtime::Runtime::new().unwrap();
    let redis = fixtures.block_on(Redis::start());
    let guard = builder(redis.store()).timeout(ms(600_000)).build();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(guard.check()).unwrap();
    redis.process.signal("STOP");

    let mut checking = Box::pin(guard.check());
    let waited = runtime.block_on(async { tokio::time::timeout(ms(50), &mut checking).await });
    assert!(waited.is_err());
    drop(runtime);
    let ended = fixtures.block_on(async { tokio::time::timeout(ms(20_000), checking).await });
    assert!(ended.unwrap().is_err());
}
