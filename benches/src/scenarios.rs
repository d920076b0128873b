//! Which routes are compared under which load.

use std::slice;

use no_repeat_tests::{redis::Redis, topology::Cluster, wait_until};

use crate::{
    chart,
    load::{Load, Plan, Target, slow_link},
};

const ALL: [&str; 18] = [
    "window/no-repeat",
    "window/floor",
    "window/by-hand",
    "window/rslock",
    "window/rslock-shared",
    "window/pool-of-64",
    "in_flight/no-repeat",
    "in_flight/try_lock",
    "in_flight/floor",
    "in_flight/by-hand",
    "in_flight/rslock",
    "in_flight/rslock-shared",
    "replay/no-repeat",
    "replay/middleware",
    "replay/floor",
    "replay/by-hand",
    "replay/idempotency-kit",
    "replay/idempotent",
];
pub const FRESH: Load = Load {
    connections: 64,
    repeats: None,
};

fn routes(is_included: impl Fn(&str) -> bool) -> Vec<&'static str> {
    ALL.into_iter().filter(|route| is_included(route)).collect()
}

fn routes_without(words: &[&str]) -> Vec<&'static str> {
    routes(|route| words.iter().all(|word| !route.contains(word)))
}

async fn standalone(redis: &Redis) -> Target<'_> {
    Target::start("server", &[redis.url()], slice::from_ref(redis)).await
}

pub async fn fresh(plan: &Plan) {
    let redis = Redis::start().await;
    let title = "A new key in each request, 64 connections:";
    let rows = standalone(&redis)
        .await
        .compare(title, plan, FRESH, &ALL)
        .await;
    if plan.only.is_empty() {
        chart::draw(&rows[1..]);
    }
}

pub async fn connections(plan: &Plan) {
    let redis = Redis::start().await;
    let target = standalone(&redis).await;
    let routes = routes_without(&["pool", "try_lock", "shared", "by-hand"]);
    for (connections, title) in [(1, "1 connection:"), (8, "8 connections:")] {
        let load = Load {
            connections,
            ..FRESH
        };
        target.compare(title, plan, load, &routes).await;
    }
}

pub async fn compare_many_connections(plan: &Plan) {
    let redis = Redis::start().await;
    let routes = routes(|route| {
        ["no-repeat", "rslock", "kit"]
            .iter()
            .any(|it| route.ends_with(it))
    });
    let load = Load {
        connections: 10_000,
        ..FRESH
    };
    standalone(&redis)
        .await
        .compare("10,000 connections:", plan, load, &routes)
        .await;
}

pub async fn repeats(plan: &Plan) {
    let redis = Redis::start().await;
    let target = standalone(&redis).await;
    let routes = routes_without(&["in_flight", "pool", "floor", "shared", "by-hand"]);
    for keys in [1, 20_000] {
        let load = Load {
            repeats: Some(keys),
            ..FRESH
        };
        let title = format!("Repeats of {keys} keys, 64 connections:");
        target.compare(&title, plan, load, &routes).await;
    }
    let load = Load {
        repeats: Some(1000),
        ..FRESH
    };
    let title = "1000 keys, each taken and freed again and again, 64 connections:";
    let routes = ["in_flight/no-repeat", "in_flight/rslock"];
    target.compare(title, plan, load, &routes).await;
}

pub async fn topologies(plan: &Plan) {
    let routes = routes(|route| route.contains("no-repeat") || route.ends_with("rslock"));
    {
        let redis = Redis::start().await;
        let relay = slow_link(redis.port);
        let target = Target::start("server", &[relay.url()], slice::from_ref(&redis)).await;
        target
            .compare(
                "A relay that delays to its next 1 ms tick, each way:",
                plan,
                FRESH,
                &routes,
            )
            .await;
        let storm = Load {
            repeats: Some(1),
            ..FRESH
        };
        let title = "The same link, and duplicates of one running request:";
        target
            .compare(title, plan, storm, &["storm/no-repeat", "storm/rslock"])
            .await;
    }
    {
        let cluster = Cluster::start("").await;
        let target = Target::start("cluster", &cluster.urls(), &cluster.nodes).await;
        let routes = [&routes[..], &["window/cluster-client"]].concat();
        target
            .compare("A Cluster of three primaries:", plan, FRESH, &routes)
            .await;
    }
    let primary = Redis::start().await;
    let replica = Redis::with(&format!("replicaof 127.0.0.1 {}", primary.port)).await;
    wait_until("the replica follows", async || replica.is_following().await).await;
    let nodes = [primary, replica];
    let routes = [
        "window/no-repeat",
        "window/pool-and-wait",
        "in_flight/no-repeat",
        "in_flight/pool-and-wait",
        "replay/no-repeat",
        "replay/pool-and-wait",
    ];
    let target = Target::start("server", &[nodes[0].url()], &nodes).await;
    target
        .compare("A primary with one replica:", plan, FRESH, &routes)
        .await;
}

pub async fn axum(plan: &Plan) {
    let redis = Redis::start().await;
    let target = Target::start("axum", &[redis.url()], slice::from_ref(&redis)).await;
    let routes = [
        "replay/no-repeat",
        "replay/middleware",
        "replay/idempotent-layer",
        "replay/axum-idempotent",
        "replay/idempotency-kit",
    ];
    target
        .compare("axum, 64 connections:", plan, FRESH, &routes)
        .await;
}
