//! `RedisStoreBuilder`: passwords that are rotated, and servers that announce another address.

use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use no_repeat_runtime::{RedisCredentials, RedisStoreBuilder};
use no_repeat_tests::topology::{Cluster, PRIMARY, Replicated, Topology};

use crate::{
    server::*,
    topologies::{assert_guards, check_error},
};

const APP_USER: &str = "user app on >password-0 ~* +@all";

fn create_builder(deployment: &Replicated, user_info: &str) -> RedisStoreBuilder {
    let urls = deployment.urls().into_iter();
    let urls: Vec<_> = (urls.map(|url| url.replace("//", &format!("//{user_info}")))).collect();
    let builder = match deployment.topology {
        Topology::Single => RedisStoreBuilder::server(&urls[0]),
        Topology::Sentinel => RedisStoreBuilder::sentinel(urls, PRIMARY),
        Topology::Cluster => RedisStoreBuilder::cluster(urls),
    };
    builder.unwrap()
}

async fn assert_survives_password_rotation(topology: Topology) {
    let deployment = Replicated::start(topology, 1, APP_USER).await;
    let password = Arc::new(Mutex::new("password-0".to_owned()));
    let current_password = Arc::clone(&password);
    let rotating = create_builder(&deployment, "").credentials_provider(move || {
        let credentials = RedisCredentials::new("app", &*current_password.lock().unwrap());
        async { io::Result::Ok(credentials) }
    });
    let [rotating, fixed] = [rotating, create_builder(&deployment, "app:password-0@")]
        .map(|store| TestServer::with_workers(1, builder(store.build()), guarded!(expire = 60)));
    expect!(rotating.from("early") => RAN, fixed.from("early") => DUPLICATE);

    for round in 1..=2 {
        sleep(ms(600)).await;
        *password.lock().unwrap() = format!("password-{round}");
        let mut killed_count = 0;
        for node in &deployment.nodes {
            let command = format!("ACL SETUSER app resetpass >password-{round}");
            node.run::<()>(&command).await;
            killed_count += node.run::<usize>("CLIENT KILL USER app").await;
        }
        assert!(killed_count > 0);
        let requests = || (0..10).map(|user| rotating.from(round * 10 + user));
        assert_eq!(
            send_concurrently(requests()).await,
            [RAN; 10],
            "{topology:?}"
        );
        assert_eq!(send_concurrently(requests()).await, [DUPLICATE; 10]);
        expect!(fixed.from("ann") => UNAVAILABLE);
    }
    assert_eq!((rotating.run_count(), fixed.run_count()), (21, 0));
}

#[actix_web::test]
async fn single_server_reconnects_with_a_rotated_password() {
    assert_survives_password_rotation(Topology::Single).await;
}

#[actix_web::test]
async fn sentinel_reconnects_with_a_rotated_password() {
    assert_survives_password_rotation(Topology::Sentinel).await;
}

#[actix_web::test]
async fn cluster_reconnects_with_a_rotated_password() {
    assert_survives_password_rotation(Topology::Cluster).await;
}

#[actix_web::test]
async fn provider_that_fails_panics_or_is_slow_delays_service_only_until_it_returns() {
    let redis = Redis::with(APP_USER).await;
    let failing = (RedisStoreBuilder::server(redis.url()).unwrap())
        .credentials_provider(async || Err("the token service is down"));
    let error = check_error(failing.build()).await;
    assert!(error.contains("the token service is down"), "{error}");

    let call_count = Arc::new(AtomicUsize::new(0));
    let shared_count = Arc::clone(&call_count);
    let store = RedisStoreBuilder::server(redis.url()).unwrap();
    let store = store.credentials_provider(move || {
        let call_index = shared_count.fetch_add(1, Ordering::SeqCst);
        async move {
            assert!(call_index > 0, "the first call panics");
            // Longer than an attempt to connect.
            sleep(ms(2500)).await;
            io::Result::Ok(RedisCredentials::new("app", "password-0"))
        }
    });
    let server = TestServer::with_workers(1, builder(store.build()), guarded!(expire = 60));
    let has_run = async || server.from("ann").send().await.summary() == RAN;
    wait_until("a request runs", has_run).await;
    assert_eq!(server.run_count(), 1);
    // The third call is for the background thread's connection, which releases the refused claims.
    assert!((2..=3).contains(&call_count.load(Ordering::SeqCst)));
}

#[actix_web::test]
async fn cluster_nodes_are_reached_at_their_mapped_addresses() {
    let cluster = Cluster::start("").await;
    // Each node announces a relay that closes every connection.
    let relays = cluster.nodes.iter().map(|node| Relay::start(node.port));
    let relays: Vec<_> = relays.collect();
    let mut mapped = RedisStoreBuilder::cluster(cluster.urls()).unwrap();
    for (node, relay) in cluster.nodes.iter().zip(&relays) {
        relay.set(Link::Cut);
        let command = format!("CONFIG SET cluster-announce-port {}", relay.port);
        node.run::<()>(&command).await;
        mapped = mapped.map_address(("127.0.0.1", relay.port), ("127.0.0.1", node.port));
    }
    for node in &cluster.nodes {
        wait_until("the announced ports have propagated", async || {
            let nodes: String = node.run("CLUSTER NODES").await;
            (relays.iter()).all(|relay| nodes.contains(&format!(":{}@", relay.port)))
        })
        .await;
    }
    assert!(builder(cluster.store()).build().check().await.is_err());
    assert_guards(mapped.build()).await;
}

#[actix_web::test]
async fn sentinel_primary_is_reached_at_its_mapped_address() {
    let deployment = Replicated::start(Topology::Sentinel, 0, APP_USER).await;
    let (announced, reachable) = (&deployment.relays[0], &deployment.nodes[0]);
    announced.set_for("password-0", Link::Cut);
    let create_builder = || create_builder(&deployment, "app:password-0@");
    let unmapped = builder(create_builder().build()).build();
    assert!(unmapped.check().await.is_err());
    let mapped =
        create_builder().map_address(("127.0.0.1", announced.port), ("127.0.0.1", reachable.port));
    assert_guards(mapped.build()).await;
}
