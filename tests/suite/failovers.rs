//! Sentinel and Cluster while their primaries and slots move.

use std::cell::Cell;

use deadpool_redis::{Runtime, cluster};
use no_repeat_tests::topology::{Cluster, Sentinels};

use crate::{
    server::*,
    topologies::{assert_guards, sentinel_pool},
};

/// An instance on the sentinels' URLs, and one on the app's own pool.
async fn start_sentinel_instances(deployment: &Sentinels) -> [TestServer; 2] {
    let servers = [deployment.store(), sentinel_pool(deployment, None)]
        .map(|store| TestServer::with_workers(1, builder(store), guarded!(expire = 60)));
    expect!(servers[0].from("early") => RAN, servers[1].from("early") => DUPLICATE);
    let replica = &deployment.nodes[1];
    wait_until("the key is replicated", async || {
        replica.keys().await.len() == 1
    })
    .await;
    servers
}

#[actix_web::test]
async fn sentinel_survives_its_primary_and_a_silent_sentinel() {
    let mut deployment = Sentinels::start("").await;
    let servers = start_sentinel_instances(&deployment).await;
    deployment.nodes[0].process.kill();
    for server in &servers {
        let is_back = async || {
            let summary = server.from("early").send().await.summary();
            assert!([UNAVAILABLE, DUPLICATE].contains(&&*summary), "{summary}");
            summary == DUPLICATE
        };
        wait_until("service is back", is_back).await;
    }
    expect!(servers[1].from("ann") => RAN, servers[0].from("ann") => DUPLICATE);
    deployment.sentinels[0].process.signal("STOP");
    assert_guards(deployment.store()).await;
}

#[actix_web::test]
async fn nobody_writes_to_the_old_primary_a_second_after_a_planned_failover() {
    let deployment = Sentinels::start("").await;
    let servers = start_sentinel_instances(&deployment).await;
    deployment.fail_over().await;
    sleep(ms(1000)).await;
    let old = &deployment.nodes[0];
    let calls = old.count_calls("set").await;
    let fresh = TestServer::on(deployment.store(), guarded!(expire = 60));
    expect! {
        servers[0].from("ann") => RAN,
        fresh.from("ann") => DUPLICATE,
        servers[1].from("ann") => DUPLICATE,
    }
    assert_eq!(old.count_calls("set").await, calls);
    assert!(
        !old.is_following().await,
        "the old primary would still have taken writes"
    );
}

#[actix_web::test]
async fn keys_spread_over_the_cluster_whatever_the_route_prefix_or_group() {
    let cluster = Cluster::start("").await;
    let pool = cluster::Config::from_urls(cluster.urls()).create_pool(Some(Runtime::Tokio1));
    let routes = guarded!(expire = 60, prefix = "{app}:", group = "{pay}");
    let servers = [cluster.store(), Store::from_pool(pool.unwrap())]
        .map(|store| TestServer::on(store, routes));
    for (server, summary) in servers.iter().zip([RAN, DUPLICATE]) {
        assert_eq!(
            count(
                &send_concurrently((0..90).map(|user| server.from(user))).await,
                summary
            ),
            90
        );
    }
    for node in &cluster.nodes {
        assert!(node.keys().await.len() > 10);
    }
}

#[actix_web::test]
async fn cluster_survives_a_killed_or_frozen_primary() {
    for signal in ["KILL", "STOP"] {
        let mut cluster = Cluster::start("").await;
        cluster.add_replica().await;
        let server = TestServer::on(cluster.store(), guarded!(expire = 120));
        let all = async || send_concurrently((0..30).map(|user| server.from(user))).await;
        assert_eq!(count(&all().await, RAN), 30);
        let keys = cluster.nodes[0].keys().await.len();
        wait_until("the keys are replicated", async || {
            cluster.nodes[3].keys().await.len() == keys
        })
        .await;

        cluster.nodes[0].process.signal(signal);
        let is_back = async || {
            let summaries = all().await;
            assert_eq!(
                count(&summaries, DUPLICATE) + count(&summaries, UNAVAILABLE),
                30
            );
            count(&summaries, DUPLICATE) == 30
        };
        wait_until("service is back", is_back).await;
        assert_eq!(
            count(
                &send_concurrently((30..60).map(|user| server.from(user))).await,
                RAN
            ),
            30
        );
        assert_eq!(server.run_count(), 60);
    }
}

/// Starts to move `key`'s slot from the first node to the second, and returns the slot.
async fn start_migration(cluster: &Cluster, key: &str) -> u16 {
    let (from, to) = (&cluster.nodes[0], &cluster.nodes[1]);
    let (from_id, to_id) = (cluster.id(0).await, cluster.id(1).await);
    let slot = from.run(&format!("CLUSTER KEYSLOT {key}")).await;
    to.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"))
        .await;
    from.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"))
        .await;
    slot
}

#[actix_web::test]
async fn held_key_does_not_follow_a_redirected_one_of_its_batch() {
    let cluster = Cluster::start("").await;
    let guard = builder(cluster.store()).build();
    let lock_all = || join_all((0..40).map(|name| guard.try_lock(name.to_string(), ms(60_000))));
    let locks = lock_all().await.into_iter();
    let mut held: Vec<_> = locks.map(|lock| lock.unwrap().unwrap()).collect();
    let keys = cluster.nodes[0].keys().await;
    for lock in held.split_off(20) {
        lock.release().await.unwrap();
    }
    for key in &keys {
        start_migration(&cluster, key).await;
    }
    let again = lock_all().await;
    let taken: Vec<_> = again.iter().map(|it| matches!(it, Ok(Some(_)))).collect();
    assert_eq!(taken, [[false; 20], [true; 20]].concat());
    let moved = cluster.nodes[1].keys().await;
    let stayed = cluster.nodes[0].keys().await;
    assert!(stayed.iter().all(|key| !moved.contains(key)), "{moved:?}");
}

#[actix_web::test]
async fn slots_migrate_under_load() {
    let cluster = Cluster::start("").await;
    let server = TestServer::on(cluster.store(), guarded!(mode = replay, group = "g"));
    assert_eq!(
        count(
            &send_concurrently((0..60).map(|user| server.from(user))).await,
            RAN
        ),
        60
    );
    let (from, to) = (&cluster.nodes[0], &cluster.nodes[1]);
    let to_id = cluster.id(1).await;
    let keys = from.keys().await;
    // Half of the keys are then claimed and recorded anew while their slots move.
    let forgotten: Vec<_> = keys.iter().step_by(2).collect();

    let moving = Cell::new(true);
    let migrate = async {
        for key in &keys {
            let slot = start_migration(&cluster, key).await;
            if forgotten.contains(&key) {
                from.run::<()>(&format!("DEL {key}")).await;
            }
            sleep(ms(50)).await;
            from.run::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 5000", to.port))
                .await;
            sleep(ms(50)).await;
            for node in [to, from] {
                node.run::<()>(&format!("CLUSTER SETSLOT {slot} NODE {to_id}"))
                    .await;
            }
        }
        moving.set(false);
    };
    let load = async {
        while moving.get() {
            let summaries = send_concurrently((0..120).map(|user| server.from(user / 2))).await;
            assert_eq!(
                count(&summaries, UNAVAILABLE),
                0,
                "{:#?}",
                find_log_lines("store failed")
            );
        }
    };
    tokio::join!(migrate, load);
    send_concurrently((0..60).map(|user| server.from(user))).await;
    assert!(from.keys().await.is_empty());
    assert_eq!(server.run_count(), 60 + forgotten.len());
}

#[actix_web::test]
async fn locks_won_while_a_migrating_node_stalls_stay_held() {
    let cluster = Cluster::start("cluster-node-timeout 60000").await;
    let from = &cluster.nodes[0];
    let guards = [(); 2].map(|()| builder(cluster.store()).timeout(ms(2000)).build());
    let lock = async |guard: usize, name: &u32| {
        let locking = guards[guard].try_lock(name.to_string(), ms(60_000));
        locking.await.unwrap()
    };
    let mut on_node = Vec::new();
    for name in 0..60 {
        let taken = lock(0, &name).await.unwrap();
        on_node.extend(from.keys().await.pop().map(|key| (name, key)));
        taken.release().await.unwrap();
    }

    // One key of each three is redirected, after every call has also gone over a new connection.
    for three in on_node[..12].chunks(3) {
        start_migration(&cluster, &three[2].1).await;
        join_all((0..5).map(|_| guards[0].check())).await;
        from.process.signal("STOP");
        let locking = join_all(three.iter().map(|(name, _)| lock(0, name)));
        let (locks, ()) = tokio::join!(locking, async {
            sleep(ms(1200)).await;
            from.process.signal("CONT");
        });
        sleep(ms(200)).await;
        for ((name, _), won) in three.iter().zip(&locks) {
            assert!(won.is_some() && lock(1, name).await.is_none());
        }
    }
}
