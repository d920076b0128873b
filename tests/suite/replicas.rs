//! The guard waits for a primary's replicas, so that a failover loses no key.

mod setup;

use std::time::{Duration, Instant};

use no_repeat_tests::topology::{PRIMARY, Replicated, Topology};
use tokio::time::timeout;

use self::setup::{
    build_unclaimed_requests, count_log_lines, create_stores, has_new_key, start_server,
};
use crate::server::*;

const TOPOLOGIES: [Topology; 3] = [Topology::Single, Topology::Sentinel, Topology::Cluster];
/// Enough for a request that does not wait, and well below a replica's grace period.
const SHORT_DELAY: Duration = ms(300);
const UNRESPONSIVE_MESSAGE: &str = "a replica is unresponsive";

/// While `replica` receives nothing, none of `requests` may start. Afterwards each must run once.
async fn assert_waits_for(
    deployment: &Replicated,
    replica: usize,
    server: &TestServer,
    requests: &[Request],
) {
    let (primary, runs) = (&deployment.nodes[0], server.run_count());
    let known = primary.keys().await;
    deployment.set_replication(0, &[replica], Link::Silent);
    let sending = send_concurrently(requests.iter().map(|request| request.to(server.port)));
    let (summaries, ()) = tokio::join!(sending, async {
        wait_until("the primary has a claim", async || {
            has_new_key(primary, &known).await
        })
        .await;
        sleep(SHORT_DELAY).await;
        assert_eq!(server.run_count(), runs, "{:?}", deployment.topology);
        deployment.heal_partition();
    });
    assert_eq!(summaries, vec![RAN; requests.len()]);
    assert_eq!(server.run_count(), runs + requests.len());
}

#[actix_web::test]
async fn no_handler_or_lock_starts_before_every_replica_has_its_claim() {
    for topology in TOPOLOGIES {
        let deployment = Replicated::start(topology, 2, "").await;
        for (store, replica) in create_stores(&deployment).into_iter().zip([1, 2]) {
            // Its very first request has to wait too, and no path may depend on another's wait.
            let server = start_server(builder(store).timeout(ms(5000)));
            for path in ["/window", "/in_flight", "/replay", "/lock"] {
                let requests = build_unclaimed_requests(&deployment, path, 2).await;
                assert_waits_for(&deployment, replica, &server, &requests).await;
            }
        }
    }
}

#[actix_web::test]
async fn replay_response_is_sent_only_when_the_replicas_have_its_record() {
    for topology in TOPOLOGIES {
        let deployment = Replicated::start(topology, 2, "").await;
        for store in create_stores(&deployment) {
            let server = start_server(builder(store).timeout(ms(5000)));
            let request =
                build_unclaimed_requests(&deployment, "/replay", 1).await[0].to(server.port);
            let mut first = server.start_paused(&request).await;
            deployment.set_replication(0, &[2], Link::Silent);
            server.counter.resume_handlers();
            assert!(
                timeout(SHORT_DELAY, first.head()).await.is_err(),
                "{topology:?}"
            );
            assert_eq!(server.counter.finished_count(), 1);
            deployment.heal_partition();
            assert_eq!(first.response().await.unwrap().summary(), RAN);
            expect!(request => REPLAYED);
            assert_eq!(server.run_count(), 1);
        }
    }
}

#[actix_web::test]
async fn replay_response_is_sent_after_the_timeout_if_a_replica_stays_unresponsive() {
    let deployment = Replicated::start(Topology::Single, 1, "").await;
    let server = start_server(builder(deployment.store()).timeout(SHORT_DELAY));
    let request = build_unclaimed_requests(&deployment, "/replay", 1).await[0].to(server.port);
    let first = server.start_paused(&request).await;
    deployment.nodes[1].process.signal("STOP");
    assert_eq!(server.finish(first).await, RAN);
    assert!(
        count_log_lines(&deployment, 1, UNRESPONSIVE_MESSAGE) == 0,
        "the response waited until the replica was excluded"
    );
    expect!(request => REPLAYED);
    assert_eq!(server.run_count(), 1);
}

#[derive(Clone, Copy, Debug)]
enum Loss {
    Restarted,
    Stalled,
    CutOff,
}

async fn assert_lost_replica_costs_two_seconds_and_is_used_again(topology: Topology) {
    let mut deployment = Replicated::start(topology, 2, "").await;
    let servers = create_stores(&deployment).map(|store| start_server(builder(store)));
    let losses = [Loss::Restarted, Loss::Stalled, Loss::CutOff];
    for (loss, server) in losses.into_iter().zip(servers.iter().cycle()) {
        let requests = build_unclaimed_requests(&deployment, "/window", 20).await;
        let mut requests = requests.iter().map(|request| request.to(server.port));
        let mut next = || requests.next().unwrap();
        expect!(next() => RAN);
        let lines = count_log_lines(&deployment, 1, UNRESPONSIVE_MESSAGE);

        let start = Instant::now();
        match loss {
            Loss::Restarted => deployment.nodes[1].process.kill(),
            Loss::Stalled => deployment.nodes[1].process.signal("STOP"),
            Loss::CutOff => deployment.isolate_replica(0, 1, Link::Silent),
        }
        let (runs, mut summaries) = (server.run_count(), Vec::new());
        while start.elapsed() < ms(2000) && count(&summaries, RAN) == 0 {
            summaries.push(next().send().await.summary());
        }
        assert_eq!(
            count(&summaries, RAN) + count(&summaries, UNAVAILABLE),
            summaries.len()
        );
        expect!(next() => RAN, next() => RAN);
        assert_eq!(
            server.run_count(),
            runs + count(&summaries, RAN) + 2,
            "{loss:?}"
        );
        assert!(
            count_log_lines(&deployment, 1, UNRESPONSIVE_MESSAGE) > lines,
            "{loss:?}"
        );
        assert_waits_for_the_other_replica(&deployment, server, loss, next()).await;

        match loss {
            Loss::Restarted => deployment.nodes[1].restart().await,
            Loss::Stalled => deployment.nodes[1].process.signal("CONT"),
            Loss::CutOff => deployment.heal_partition(),
        }
        deployment.wait_until_stable().await;
        for _ in 0..3 {
            sleep(SHORT_DELAY).await;
            expect!(next() => RAN);
        }
        assert_waits_for(&deployment, 1, server, &[next()]).await;
    }
}

async fn assert_waits_for_the_other_replica(
    deployment: &Replicated,
    server: &TestServer,
    loss: Loss,
    request: Request,
) {
    let runs = server.run_count();
    deployment.nodes[2].process.signal("STOP");
    let mut waiting = request.start().await;
    sleep(SHORT_DELAY).await;
    assert_eq!(server.run_count(), runs, "{loss:?}");
    deployment.nodes[2].process.signal("CONT");
    assert_eq!(waiting.response().await.unwrap().summary(), RAN);
}

#[actix_web::test]
async fn single_primary_continues_without_a_lost_replica_and_uses_it_again() {
    assert_lost_replica_costs_two_seconds_and_is_used_again(Topology::Single).await;
}

#[actix_web::test]
async fn sentinel_continues_without_a_lost_replica_and_uses_it_again() {
    assert_lost_replica_costs_two_seconds_and_is_used_again(Topology::Sentinel).await;
}

#[actix_web::test]
async fn cluster_continues_without_a_lost_replica_and_uses_it_again() {
    assert_lost_replica_costs_two_seconds_and_is_used_again(Topology::Cluster).await;
}

/// Requests keep coming while the primary is cut off from all but the apps, and is replaced.
async fn assert_deposed_primary_starts_no_handler(topology: Topology, link: Link) {
    // The failover comes only after the time for which a guard waits for a lost replica.
    let deployment = Replicated::start(topology, 2, "cluster-node-timeout 3000").await;
    for sentinel in &deployment.sentinels {
        let slower = format!("SENTINEL SET {PRIMARY} down-after-milliseconds 3000");
        sentinel.run::<()>(&slower).await;
    }
    let requests = build_unclaimed_requests(&deployment, "/window", 6).await;
    let servers = create_stores(&deployment).map(|store| start_server(builder(store)));
    expect!(requests[0].to(servers[0].port) => RAN, requests[1].to(servers[1].port) => RAN);
    let (old, writes) = (
        &deployment.nodes[0],
        deployment.nodes[0].count_calls("set").await,
    );

    deployment.isolate_primary(0, link);
    let send_with_retries = async |(request, server): (&Request, &TestServer)| {
        let request = request.to(server.port);
        wait_until("the request runs", async || {
            request.send().await.summary() == RAN
        })
        .await;
        let roles = deployment.nodes[1..3]
            .iter()
            .map(|node| node.run::<String>("INFO replication"));
        let is_replaced = join_all(roles)
            .await
            .iter()
            .any(|info| info.contains("role:master"));
        assert!(is_replaced, "it ran on the old primary");
    };
    join_all(
        requests[2..]
            .iter()
            .zip(servers.iter().cycle())
            .map(send_with_retries),
    )
    .await;
    assert!(
        old.count_calls("set").await > writes,
        "the old primary took no claim"
    );

    let observer = start_server(builder(deployment.store()));
    for request in &requests {
        let request = request.to(observer.port);
        wait_until("the repeat is processed", async || {
            request.send().await.summary() != UNAVAILABLE
        })
        .await;
    }
    assert_eq!(
        (
            servers[0].run_count(),
            servers[1].run_count(),
            observer.run_count()
        ),
        (3, 3, 0)
    );
}

#[actix_web::test]
async fn primary_that_the_sentinels_depose_starts_no_handler() {
    for link in [Link::Cut, Link::Silent] {
        assert_deposed_primary_starts_no_handler(Topology::Sentinel, link).await;
    }
}

#[actix_web::test]
async fn guard_that_starts_just_after_its_primary_is_cut_off_starts_no_handler_on_it() {
    let deployment = Replicated::start(Topology::Sentinel, 1, "").await;
    for sentinel in &deployment.sentinels {
        let slower = format!("SENTINEL SET {PRIMARY} down-after-milliseconds 60000");
        sentinel.run::<()>(&slower).await;
    }
    let requests = build_unclaimed_requests(&deployment, "/window", 1).await;
    deployment.isolate_primary(0, Link::Cut);
    sleep(ms(100)).await;
    let attempts = create_stores(&deployment).map(async |store| {
        let server = start_server(builder(store));
        for _ in 0..3 {
            expect!(requests[0].to(server.port) => UNAVAILABLE);
        }
        server.run_count()
    });
    assert_eq!(join_all(attempts).await, [0, 0]);
}

#[actix_web::test]
async fn primary_that_its_cluster_deposes_starts_no_handler() {
    for link in [Link::Cut, Link::Silent] {
        assert_deposed_primary_starts_no_handler(Topology::Cluster, link).await;
    }
}

#[actix_web::test]
async fn nothing_waits_without_replicas_or_where_waiting_is_turned_off() {
    for (replicas, waits) in [(0, true), (1, false)] {
        let deployment = Replicated::start(Topology::Single, replicas, "").await;
        deployment.set_replication(0, &deployment.replicas_of(0), Link::Silent);
        let server = start_server(builder(deployment.store()).wait_for_replicas(waits));
        let request = build_unclaimed_requests(&deployment, "/replay", 1).await[0].to(server.port);
        expect!(request => RAN, request => REPLAYED);
        assert_eq!(server.run_count(), 1);
        assert_eq!(deployment.nodes[0].count_calls("wait").await, 0);
    }
}

#[actix_web::test]
async fn acl_without_wait_works_and_one_log_line_names_the_fix() {
    let permissions = "~no_repeat:* +evalsha +eval +set +get +getrange +strlen +pttl +pexpire +del";
    for more in ["", " +info"] {
        let user = format!("user app on >pw {permissions}{more}");
        let deployment = Replicated::start(Topology::Single, 1, &user).await;
        let url = deployment.urls()[0].replace("//", "//app:pw@");
        let server = start_server(builder(Store::redis(url).unwrap()));
        for request in build_unclaimed_requests(&deployment, "/replay", 8).await {
            expect!(request.to(server.port) => RAN, request.to(server.port) => REPLAYED);
        }
        assert_eq!(server.run_count(), 8);
        assert_eq!(
            count_log_lines(&deployment, 0, "+wait"),
            1,
            "{permissions}{more}"
        );
    }
}

#[actix_web::test]
async fn connection_that_becomes_unresponsive_in_a_requests_last_wait_is_replaced() {
    let deployment = Replicated::start(Topology::Single, 1, "").await;
    let routes = guarded!(expire = 60, key = user_id);
    let server = TestServer::with_workers(1, builder(deployment.store()), routes);
    expect!(server.from("early") => RAN);
    deployment.nodes[1].process.signal("STOP");
    let mut timed_out = server.from("ann").start().await;
    sleep(ms(920)).await;
    // Of those who connect, only the guard starts with `INFO`.
    deployment.relays[0].set_for("INFO", Link::LosesReplies);
    assert_eq!(timed_out.response().await.unwrap().summary(), UNAVAILABLE);
    deployment.nodes[1].process.signal("CONT");
    sleep(SHORT_DELAY).await;
    deployment.heal_partition();
    let runs = async || server.from("bob").send().await.summary() == RAN;
    wait_until("service is back", runs).await;
    assert_eq!(server.run_count(), 2);
}

#[actix_web::test]
async fn retry_after_a_503_is_not_refused_by_the_claim_that_waited_for_a_replica() {
    let deployment = Replicated::start(Topology::Single, 1, "").await;
    let routes = guarded!(expire = 60, key = user_id);
    let server = TestServer::with_workers(1, builder(deployment.store()).timeout(ms(2000)), routes);
    let other = builder(deployment.nodes[0].store()).wait_for_replicas(false);
    let other = TestServer::with_workers(1, other, routes);
    expect!(server.from("early") => RAN, other.from("early") => DUPLICATE);
    // With no new connection, the guard can neither exclude the replica nor release a key in another way.
    deployment.nodes[0]
        .run::<()>("CONFIG SET maxclients 1")
        .await;
    deployment.nodes[1].process.signal("STOP");
    // Their timeouts expire at different moments of a `WAIT`.
    let users = (0..5).map(async |user| {
        sleep(ms(100 * user)).await;
        expect!(server.from(user) => UNAVAILABLE);
        sleep(ms(200)).await;
        expect!(other.from(user) => RAN);
    });
    join_all(users).await;
    assert_eq!((server.run_count(), other.run_count()), (1, 5));
    // A server with no room for another client is not one that lacks `WAIT`.
    assert_eq!(count_log_lines(&deployment, 0, "+wait"), 0);
}
