//! Calls that share a round trip each get their own reply.

use std::collections::{HashMap, HashSet};

use actix_web::web::scope;
use no_repeat_runtime::Lock;
use no_repeat_tests::{client::Response, topology::Cluster};

use crate::{server::*, topologies::start_sharded_node};

/// Runs `check` on one server, on a sharded one behind one address, and on a Cluster.
async fn run_on_each_deployment(check: impl AsyncFn(Store, &[Redis])) {
    for node in [Redis::start().await, start_sharded_node().await] {
        check(node.store(), &[node]).await;
    }
    let cluster = Cluster::start("").await;
    check(cluster.store(), &cluster.nodes).await;
}

async fn list_all_keys(nodes: &[Redis]) -> Vec<String> {
    join_all(nodes.iter().map(Redis::keys)).await.concat()
}

/// Each round releases some locks and asks for others, all in one turn of the event loop.
async fn assert_locks_follow_the_model(store: Store, nodes: &[Redis]) {
    let (guard, mut random) = (builder(store).build(), fastrand::Rng::with_seed(7));
    let mut held: HashMap<u8, Lock> = HashMap::new();
    for round in 0..30 {
        if round % 4 == 3 {
            join_all(nodes.iter().map(|node| node.run::<()>("SCRIPT FLUSH"))).await;
        }
        let to_release: HashMap<_, _> = held.extract_if(|name, _| name % 3 == round % 3).collect();
        let mut names: Vec<_> = (0..random.u8(1..200)).map(|_| random.u8(..100)).collect();
        names.retain(|name| !to_release.contains_key(name));
        let free: HashSet<_> = names.iter().filter(|n| !held.contains_key(n)).collect();

        let ttl = |name: u8| ms(60_000 + u64::from(name % 2));
        let (released, taken) = tokio::join!(
            join_all(to_release.into_values().map(Lock::release)),
            join_all(names.iter().map(|n| guard.try_lock(n.to_string(), ttl(*n)))),
        );
        assert!(released.iter().all(Result::is_ok));
        let before = held.len();
        for (name, lock) in names.iter().zip(taken) {
            if let Some(lock) = lock.unwrap() {
                assert!(held.insert(*name, lock).is_none(), "{name} is held twice");
            }
        }
        assert_eq!(held.len() - before, free.len());
        assert_eq!(list_all_keys(nodes).await.len(), held.len());
    }
}

#[actix_web::test]
async fn each_free_lock_goes_to_one_caller_of_a_batch() {
    run_on_each_deployment(assert_locks_follow_the_model).await;
}

/// A route for each mode, and one more whose records last another time.
fn configure_all_modes(config: &mut ServiceConfig) {
    config
        .service(scope("/window").configure(guarded!(expire = 60)))
        .service(scope("/in_flight").configure(guarded!(mode = in_flight)))
        .service(scope("/replay").configure(guarded!(mode = replay)))
        .service(scope("/brief").configure(guarded!(mode = replay, expire = 600)));
}

/// Sends `requests` while the only worker is blocked, so that it finds them all at once.
async fn send_in_one_batch(server: &TestServer, requests: &[Request]) -> Vec<Response> {
    let mut connections = Vec::new();
    for _ in requests {
        connections.push(Connection::open(server.port).await.unwrap());
    }
    let runs = server.run_count();
    let _blocker = server
        .post("/in_flight/block")
        .header("x-block", 200)
        .start()
        .await;
    server.counter.wait_for_runs(runs + 1).await;
    let sends = connections.iter_mut().zip(requests);
    join_all(sends.map(async |(connection, request)| connection.send(request).await.unwrap())).await
}

async fn assert_modes_share_batches(store: Store, nodes: &[Redis]) {
    let server = TestServer::with_workers(1, builder(store), configure_all_modes);
    let modes = ["window", "in_flight", "replay", "brief"];
    let requests = (0..40).map(|user| {
        let request = server.post(&format!("/{}/orders", modes[user % 4]));
        request.header("x-user", user).header("idempotency-key", 1)
    });
    let requests: Vec<_> = requests.collect();
    let firsts = send_in_one_batch(&server, &requests).await;
    let repeats = send_in_one_batch(&server, &requests).await;
    for (user, (first, repeat)) in firsts.iter().zip(repeats).enumerate() {
        assert_eq!(first.summary(), RAN);
        assert_eq!(
            repeat.summary(),
            [DUPLICATE, RAN, REPLAYED, REPLAYED][user % 4]
        );
        match modes[user % 4] {
            "window" => assert!(repeat.json()["remaining_ms"].as_u64().unwrap() > 30_000),
            mode => assert_eq!(repeat.text() == first.text(), mode != "in_flight"),
        }
    }
    assert_eq!(server.run_count(), 2 + 40 + 10);

    let mut longer_than = HashMap::from([(60, 0), (600, 0)]);
    for node in nodes {
        for key in node.keys().await {
            let ttl: i64 = node.run(&format!("TTL {key}")).await;
            longer_than
                .iter_mut()
                .for_each(|(limit, count)| *count += i32::from(ttl > *limit));
        }
    }
    assert_eq!((longer_than[&60], longer_than[&600]), (20, 10));
}

#[actix_web::test]
async fn modes_in_one_batch_keep_their_own_replies_and_ttls() {
    run_on_each_deployment(assert_modes_share_batches).await;
}

#[actix_web::test]
async fn forbidden_prefix_fails_only_its_own_requests_in_a_batch() {
    let redis = Redis::with("user app on >s3cret ~no_repeat:* +@all").await;
    let store = Store::redis(redis.url().replace("//", "//app:s3cret@")).unwrap();
    let server = TestServer::with_workers(1, builder(store), |config: &mut ServiceConfig| {
        configure_all_modes(config);
        config
            .service(scope("/a").configure(guarded!(prefix = "other:")))
            .service(scope("/b").configure(guarded!(mode = in_flight, prefix = "other:")));
    });
    let paths = ["/window/x", "/a/x", "/in_flight/x", "/b/x"];
    let responses = send_in_one_batch(&server, &paths.map(|path| server.post(path))).await;
    let summaries: Vec<_> = responses.iter().map(Response::summary).collect();
    assert_eq!(summaries, [RAN, UNAVAILABLE, RAN, UNAVAILABLE]);
    assert_eq!(server.run_count(), 1 + 2);
}

#[actix_web::test]
async fn key_is_finalized_without_a_script_where_the_server_can_and_may() {
    for (rights, is_forbidden) in [("", false), ("-@string +set +get +getrange +strlen", true)] {
        let redis = Redis::with(&format!("user default on nopass ~* +@all {rights}")).await;
        let mut has_native = false;
        for name in ["delex", "delifeq"] {
            let command = format!("COMMAND INFO {name}");
            has_native |= redis.run::<Vec<redis::Value>>(&command).await != [redis::Value::Nil];
        }
        let toggle = TestServer::on(redis.store(), guarded!(mode = in_flight));
        let payment = TestServer::on(redis.store(), guarded!(mode = replay));
        expect!(toggle.from("ann") => RAN, toggle.from("bob") => RAN, payment.from("ann") => RAN);
        let scripts = redis.count_scripts().await;
        match (has_native, is_forbidden) {
            (true, false) => assert_eq!(scripts, 0),
            (true, true) => assert_eq!(scripts, 2),
            (false, _) => assert_eq!(scripts, 3),
        }
        expect!(toggle.from("ann") => RAN, payment.from("ann") => REPLAYED);
        assert_eq!((toggle.run_count(), payment.run_count()), (3, 1));
    }
}
