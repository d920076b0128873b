//! A claim takes the cheapest command that is likely to complete it, and a misprediction changes no result.

use no_repeat_tests::topology::{Replicated, Topology};

use crate::server::*;

#[actix_web::test]
async fn replay_is_one_plain_read_and_its_key_runs_again_once_it_is_gone() {
    let redis = Redis::start().await;
    let server = TestServer::on(redis.store(), guarded!(mode = replay));
    expect!(server.from("ann") => RAN);
    let before = (redis.count_scripts().await, redis.count_calls("set").await);
    expect!(server.from("ann") => REPLAYED, server.from("ann") => REPLAYED);
    assert_eq!(
        (redis.count_scripts().await, redis.count_calls("set").await),
        before
    );
    assert_eq!(
        (redis.count_calls("getrange").await, server.run_count()),
        (2, 1)
    );

    redis.run::<()>("FLUSHALL").await;
    expect!(server.from("ann") => RAN, server.from("ann") => REPLAYED);
    assert_eq!(server.run_count(), 2);
}

#[actix_web::test]
async fn replay_on_a_primary_with_a_replica_waits_for_it_too() {
    let deployment = Replicated::start(Topology::Single, 1, "").await;
    let server = TestServer::on(deployment.store(), guarded!(mode = replay));
    expect!(server.from("ann") => RAN, server.from("ann") => REPLAYED);
    deployment.set_replication(0, &[1], Link::Silent);
    let mut repeat = server.from("ann").start().await;
    let answer = tokio::time::timeout(ms(300), repeat.response()).await;
    assert!(answer.is_err(), "the replica was not waited for");
    assert_eq!(server.run_count(), 1);
}

#[actix_web::test]
async fn burst_of_another_instances_keys_stops_trying_to_set_them_and_new_keys_still_run() {
    let redis = Redis::start().await;
    let first = TestServer::on(redis.store(), guarded!(mode = replay));
    let second = TestServer::on(redis.store(), guarded!(mode = replay));
    assert_eq!(
        count(
            &send_concurrently((0..40).map(|n| first.from(n))).await,
            RAN
        ),
        40
    );
    let before = redis.count_calls("set").await;
    for user in 0..40 {
        expect!(second.from(user) => REPLAYED);
    }
    assert_eq!(redis.count_calls("set").await - before, 9);

    let before = redis.count_calls("getrange").await;
    for user in 40..80 {
        expect!(second.from(user) => RAN);
    }
    assert_eq!(redis.count_calls("getrange").await - before, 8);
    assert_eq!((first.run_count(), second.run_count()), (40, 40));
}

#[actix_web::test]
async fn released_key_is_claimed_again_without_a_script() {
    let redis = Redis::start().await;
    let server = TestServer::on(redis.store(), guarded!(mode = in_flight));
    expect!(server.from("ann") => RAN, server.from("ann") => RAN, server.from("ann") => RAN);
    // Of the scripts, only a claim's reads the remaining TTL.
    assert_eq!(
        (redis.count_calls("pttl").await, server.run_count()),
        (0, 3)
    );
}
