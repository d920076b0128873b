//! Proxies and hosted services, whose replies and failovers differ from those of a plain Redis.

use std::{error::Error, time::Instant};

use no_repeat_runtime::StoreErrorKind;
use no_repeat_tests::{
    process::free_port,
    proxy::Twemproxy,
    topology::{Replicated, Topology},
};
use redis::IntoConnectionInfo;

use crate::{
    server::*,
    topologies::{assert_guards, check_error},
};

const EVICTING: &str = "maxmemory 64mb\nmaxmemory-policy volatile-lru";
const WITHOUT_CONFIG: &str = "user default on nopass ~* &* +@all -config";

fn create_pool(info: impl IntoConnectionInfo) -> deadpool_redis::Pool {
    let manager = deadpool_redis::Manager::new(info).unwrap();
    deadpool_redis::Pool::builder(manager).build().unwrap()
}

/// A server with one worker, and so one connection, that guards every path in `window` mode.
fn start_server(store: Store) -> TestServer {
    TestServer::with_workers(1, builder(store), guarded!(expire = 60))
}

fn count_log_lines(relay: &Relay, text: &str) -> usize {
    let address = format!("127.0.0.1:{}", relay.port);
    let lines = find_log_lines(text);
    lines.iter().filter(|line| line.contains(&address)).count()
}

#[actix_web::test]
async fn pool_that_reaches_twemproxy_guards_through_it() {
    let proxy = Twemproxy::start().await;
    let info = proxy.url().into_connection_info().unwrap();
    let settings = info.redis_settings().clone().set_skip_set_lib_name();
    let pool = create_pool(info.set_redis_settings(settings));
    assert_guards(Store::from_pool(pool)).await;
}

#[actix_web::test]
async fn pool_whose_handshake_twemproxy_rejects_fails_with_the_fix() {
    let proxy = Twemproxy::start().await;
    let pool = create_pool(proxy.url());
    assert!(pool.get().await.is_err(), "the app cannot use it either");
    let error = check_error(Store::from_pool(pool)).await;
    assert!(error.contains("set_skip_set_lib_name"), "{error}");
}

#[actix_web::test]
async fn check_finds_an_evicting_shard_behind_twemproxy() {
    let proxy = Twemproxy::start().await;
    let command = "CONFIG SET maxmemory 64mb maxmemory-policy volatile-lru";
    proxy.nodes[1].run::<()>(command).await;
    assert!(check_error(proxy.store()).await.contains("volatile-lru"));
}

#[actix_web::test]
async fn check_finds_an_evicting_policy_that_info_reports_in_part() {
    for (hidden_field, acl) in [
        (("maxmemory:", "xxxxxxxxx:"), WITHOUT_CONFIG),
        (("maxmemory_policy:", "xxxxxxxxx_policy:"), ""),
    ] {
        let redis = Redis::with(&format!("{EVICTING}\n{acl}")).await;
        let relay = Relay::start(redis.port);
        relay.rewrite_replies(&[hidden_field]);
        let error = check_error(Store::redis(relay.url()).unwrap()).await;
        assert!(error.contains("volatile-lru"), "{error}");
    }
}

#[actix_web::test]
async fn check_warns_of_a_hidden_policy_and_fails_once_a_key_was_evicted() {
    let redis = Redis::with(&format!("{EVICTING}\nuser app on >pw ~* +@all -config")).await;
    let relay = Relay::start(redis.port);
    relay.rewrite_replies(&[("maxmemory", "xxxxxxxxx")]);
    let store = Store::redis(relay.url().replace("//", "//app:pw@")).unwrap();
    let server = start_server(store.clone());
    server.guard.check().await.unwrap();
    assert_eq!(count_log_lines(&relay, "maxmemory-policy"), 1);

    expect!(server.from("ann") => RAN);
    redis.run::<()>("CONFIG SET maxmemory 1").await;
    wait_until("the key is evicted", async || redis.keys().await.is_empty()).await;
    redis.run::<()>("CONFIG SET maxmemory 64mb").await;
    assert!(check_error(store).await.contains("has evicted"));
}

#[actix_web::test]
async fn replica_listed_without_an_offset_is_waited_for() {
    let deployment = Replicated::start(Topology::Single, 1, "").await;
    let relay = Relay::start(deployment.nodes[0].port);
    relay.rewrite_replies(&[("offset=", "xxxxxx=")]);
    let server = start_server(Store::redis(relay.url()).unwrap());
    expect!(server.from("early") => RAN);
    deployment.set_replication(0, &[1], Link::Silent);
    let mut connection = server.from("ann").start().await;
    sleep(ms(300)).await;
    assert_eq!(server.run_count(), 1);
    deployment.heal_partition();
    assert_eq!(connection.response().await.unwrap().summary(), RAN);
}

#[actix_web::test]
async fn transient_error_from_wait_or_info_does_not_disable_waiting() {
    let cases = [("WAIT", "XAIT"), ("INFO", "XNFO")].map(async |renamed_command| {
        let deployment = Replicated::start(Topology::Single, 1, "").await;
        let relay = Relay::start(deployment.nodes[0].port);
        relay.rewrite_requests(&[renamed_command]);
        relay.rewrite_replies(&[("ERR unknown command", "ERR backend timeout")]);
        let server = start_server(Store::redis(relay.url()).unwrap());
        // Together they outlast the grace period of an unresponsive replica.
        expect!(server.from("ann") => UNAVAILABLE, server.from("bob") => UNAVAILABLE);
        assert_eq!(server.run_count(), 0);

        relay.rewrite_requests(&[]);
        let has_run = async || server.from("cy").send().await.summary() == RAN;
        wait_until("a request runs", has_run).await;
        assert!(deployment.nodes[0].count_calls("wait").await > 0);
        assert_eq!(count_log_lines(&relay, "+wait"), 0);
    });
    join_all(cases).await;
}

/// Promotes the replica, and moves the address to it 5 s later. `link` is the state of the
/// replication link meanwhile: over a silent one, the old primary still lists the replica.
async fn assert_runs_once_while_the_address_moves(link: Link, create_store: fn(String) -> Store) {
    let deployment = Replicated::start(Topology::Single, 1, "user app on >pw ~* +@all").await;
    let address = Relay::start(deployment.nodes[0].port);
    let url = address.url().replace("//", "//app:pw@");
    let server = start_server(create_store(url.clone()));
    expect!(server.from("early") => RAN);

    deployment.set_replication(0, &[1], link);
    deployment.nodes[1].run::<()>("REPLICAOF NO ONE").await;
    let promoted_at = Instant::now();
    let send_all =
        async |server: &TestServer| send_concurrently((0..3).map(|user| server.from(user))).await;
    while promoted_at.elapsed() < ms(5000) {
        send_all(&server).await;
        sleep(ms(50)).await;
    }
    address.set_target(deployment.nodes[1].port);
    wait_until("all requests have run", async || {
        count(&send_all(&server).await, DUPLICATE) == 3
    })
    .await;

    let other = start_server(create_store(url));
    assert_eq!(send_all(&other).await, [DUPLICATE; 3], "{link:?}");
    assert_eq!((server.run_count(), other.run_count()), (4, 0));
}

#[actix_web::test]
async fn no_handler_runs_on_the_old_primary_before_its_address_moves() {
    let from_url = |url| Store::redis(url).unwrap();
    let from_pool = |url| Store::from_pool(create_pool(url));
    tokio::join!(
        assert_runs_once_while_the_address_moves(Link::Healthy, from_url),
        assert_runs_once_while_the_address_moves(Link::Silent, from_url),
        assert_runs_once_while_the_address_moves(Link::Healthy, from_pool),
    );
}

#[actix_web::test]
async fn errors_have_a_kind_and_keep_the_redis_error_as_source() {
    let redis = Redis::with("user app on >s3cret ~other:* +@all").await;
    let get_error = async |url: String| {
        let guard = builder(Store::redis(url).unwrap()).build();
        guard.check().await.unwrap_err()
    };
    let with_user = |credentials| redis.url().replace("//", &format!("//{credentials}@"));
    redis.run::<()>("CONFIG SET maxmemory 1").await;
    for (url, kind) in [
        (with_user("app:wr0ng"), StoreErrorKind::Configuration),
        (with_user("app:s3cret"), StoreErrorKind::Configuration),
        (redis.url(), StoreErrorKind::Overloaded),
        (
            no_repeat_tests::redis::url(free_port()),
            StoreErrorKind::Unavailable,
        ),
    ] {
        let error = get_error(url).await;
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.source().unwrap().is::<redis::RedisError>(), "{error}");
    }
    redis.process.signal("STOP");
    assert_eq!(get_error(redis.url()).await.kind(), StoreErrorKind::Timeout);
    let error = Store::redis("http://host").unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Configuration);
}

#[actix_web::test]
async fn error_that_quotes_the_password_is_redacted_and_has_no_source() {
    let redis = Redis::with("rename-command AUTH \"\"").await;
    let store = Store::redis(redis.url().replace("//", "//app:s3cret@")).unwrap();
    let error = builder(store).build().check().await.unwrap_err();
    assert!(error.to_string().contains("unknown command"), "{error}");
    assert!(!format!("{error:?}").contains("s3cret") && error.source().is_none());
}
