//! The default lease outlasts a failover with Sentinel's default `down-after-milliseconds`.

use actix_web::web::scope;
use no_repeat_tests::topology::{PRIMARY, Sentinels};

use crate::server::*;

const REQUEST_COUNT: usize = 100;

fn configure_routes(config: &mut ServiceConfig) {
    config
        .service(scope("/window").configure(guarded!(key = user_id)))
        .service(scope("/in_flight").configure(guarded!(mode = in_flight, key = user_id)))
        .service(scope("/replay").configure(guarded!(mode = replay)));
}

fn build_requests(server: &TestServer) -> impl Iterator<Item = Request> {
    (0..REQUEST_COUNT).map(|user| {
        let mode = ["window", "in_flight", "replay"][user % 3];
        let request = server.post(&format!("/{mode}/orders"));
        request.header("x-user", user).header("idempotency-key", 1)
    })
}

async fn start_sentinels(down_after_ms: u64) -> Sentinels {
    let deployment = Sentinels::start("user holder on >pw ~* +@all").await;
    for sentinel in &deployment.sentinels {
        let command = format!("SENTINEL SET {PRIMARY} down-after-milliseconds {down_after_ms}");
        sentinel.run::<()>(&command).await;
    }
    deployment
}

/// Kills the primary under running requests, and returns how many of their repeats run on another
/// instance after the failover.
async fn count_second_runs(configure_guard: fn(Builder) -> Builder) -> usize {
    let mut deployment = start_sentinels(30_000).await;
    let urls = deployment.urls().into_iter();
    let store = Store::sentinel(urls.map(|url| url.replace("//", "//holder:pw@")), PRIMARY);
    let holder = TestServer::start(configure_guard(builder(store.unwrap())), configure_routes);
    let other = TestServer::on(deployment.store(), configure_routes);
    let mut connections = Vec::new();
    for request in build_requests(&holder) {
        connections.push(holder.start_paused(&request).await);
    }
    sleep(ms(1000)).await;

    // The repeats reach the new primary before the holder's renewals do.
    deployment.relays[1].set_for("holder", Link::Cut);
    deployment.nodes[0].process.kill();
    sleep(ms(29_000)).await;
    deployment.successor_of(0).await;
    wait_until("the new primary has processed every repeat", async || {
        count(
            &send_concurrently(build_requests(&other)).await,
            UNAVAILABLE,
        ) == 0
    })
    .await;
    deployment.heal_partition();
    for connection in connections {
        assert_eq!(holder.finish(connection).await, RAN);
    }
    assert_eq!(holder.run_count(), REQUEST_COUNT);
    other.run_count()
}

#[actix_web::test]
async fn running_requests_keep_their_keys_through_a_failover_with_default_settings() {
    let (with_defaults, with_short_lease) = tokio::join!(
        count_second_runs(|guard| guard),
        count_second_runs(|guard| guard.lease(ms(30_000))),
    );
    assert_eq!(with_defaults, 0);
    assert!(with_short_lease >= REQUEST_COUNT, "{with_short_lease}");
}

#[actix_web::test]
async fn default_lease_is_twice_a_longer_down_after_time() {
    let deployment = start_sentinels(100_000).await;
    let server = TestServer::on(deployment.store(), guarded!(mode = replay));
    server.guard.check().await.unwrap();
    let _running = server.start_paused(&server.from("ann")).await;
    let primary = &deployment.nodes[0];
    let ttl_seconds: u64 = primary
        .run(&format!("TTL {}", primary.get_only_key().await))
        .await;
    assert!((190..=200).contains(&ttl_seconds), "{ttl_seconds}");
}
