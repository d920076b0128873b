//! The scenarios on SQL databases. Each syncs its commits to disk, and has a pool of ten.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use no_repeat_tests::{
    client::{Connection, post},
    redis::Redis,
    sql::{MySql, Postgres},
};

use crate::{
    checkout,
    load::{Load, Plan, Target, slow_link},
    median, print_table_header,
    scenarios::FRESH,
    sql_server::TABLES,
};

const ROUTES: [&str; 2] = ["transaction/no-repeat", "transaction/by-hand"];
/// Under the storm, this many slow requests run at a time, each for this many milliseconds.
const SLOW_KEYS: u64 = 4;
const SLOW_MS: u128 = 200;

const LIBRARY_ROUTES: [&str; 6] = [
    "sea-orm/no-repeat",
    "sea-orm/by-hand",
    "diesel-async/no-repeat",
    "diesel-async/by-hand",
    "tokio-postgres/no-repeat",
    "tokio-postgres/by-hand",
];

async fn start_postgres() -> Postgres {
    let server = Postgres::with(
        "fsync = on\nsynchronous_commit = on\nshared_buffers = 2GB\nmax_wal_size = 8GB\nmax_connections = 200",
    )
    .await;
    server.run(TABLES).await;
    server
}

async fn start() -> (Postgres, Target<'static>) {
    let server = start_postgres().await;
    let target = Target::start("postgres", &[server.url()], &[]).await;
    (server, target)
}

/// The honest requests a second from 64 clients, of whose requests `repeats` in ten repeat a slow one.
async fn honest_rate(port: u16, route: &str, repeats: u8, time: Duration) -> f64 {
    let (start, run) = (Instant::now(), fastrand::u64(..));
    let client = async |_| {
        let (mut connection, mut honest) = (Connection::open(port).await.unwrap(), 0);
        while start.elapsed() < time {
            let request = post(port, &format!("/{route}"));
            if fastrand::u8(..10) < repeats {
                let (turn, key) = (
                    start.elapsed().as_millis() / SLOW_MS,
                    fastrand::u64(..SLOW_KEYS),
                );
                let repeat = request.header("idempotency-key", format!("{run}-{turn}-{key}"));
                let status = connection
                    .send(&repeat.header("x-slow", SLOW_MS))
                    .await
                    .unwrap()
                    .status;
                assert!([201, 409].contains(&status), "void run: {status}");
            } else {
                let fresh = request.header("idempotency-key", fastrand::u128(..));
                assert_eq!(connection.send(&fresh).await.unwrap().status, 201);
                honest += 1;
            }
        }
        honest
    };
    f64::from(join_all((0..64).map(client)).await.iter().sum::<u32>())
        / start.elapsed().as_secs_f64()
}

pub async fn compare(plan: &Plan) {
    let (server, target) = start().await;
    let title =
        "PostgreSQL, fresh keys, 64 connections. `bare` is the work in a transaction with no key:";
    let routes = [&ROUTES[..], &["transaction/floor"], &LIBRARY_ROUTES].concat();
    target.compare(title, plan, FRESH, &routes).await;
    print_table_header(
        "While 90% of requests repeat slow running ones:",
        &["Route", "Honest req/s"],
    );
    for route in ROUTES {
        let mut rates = Vec::new();
        for _ in 0..plan.rounds.min(3) {
            rates.push(honest_rate(target.port, route, 9, Duration::from_secs(3)).await);
        }
        println!("| {route} | {:.0} |", median(rates));
    }

    let relay = slow_link(server.port);
    let target = Target::start("postgres", &[server.url_at(relay.port)], &[]).await;
    let title = "Fresh keys, through a relay that delays to its next 1 ms tick, each way:";
    target
        .compare(title, plan, FRESH, &[&ROUTES[..], &LIBRARY_ROUTES].concat())
        .await;
}

pub async fn compare_stores(plan: &Plan) {
    let (postgres, directory) = (start_postgres().await, tempfile::tempdir().unwrap());
    let (mysql, relay) = (
        MySql::with("innodb_flush_log_at_trx_commit = 1").await,
        slow_link(postgres.port),
    );
    let sqlite_url = format!("sqlite://{}/keys.db?mode=rwc", directory.path().display());
    for (title, url, connections) in [
        (
            "PostgreSQL as the store, 64 connections:",
            postgres.url(),
            64,
        ),
        ("The same, 1 connection:", postgres.url(), 1),
        (
            "The same, 64 connections and a slow link:",
            postgres.url_at(relay.port),
            64,
        ),
        ("MariaDB as the store, 64 connections:", mysql.url(), 64),
        ("SQLite as the store, 64 connections:", sqlite_url, 64),
    ] {
        let routes = [
            "window/no-repeat",
            "window/by-hand",
            "replay/no-repeat",
            "replay/by-hand",
        ];
        let target = Target::start("sql-store", &[url], &[]).await;
        target
            .compare(
                title,
                plan,
                Load {
                    connections,
                    ..FRESH
                },
                &routes,
            )
            .await;
    }
}

pub async fn compare_checkouts(plan: &Plan) {
    let (postgres, redis) = (start_postgres().await, [Redis::start().await]);
    postgres.run(checkout::TABLE).await;
    let target = Target::start("postgres", &[postgres.url(), redis[0].url()], &redis).await;
    let title = "A checkout, 64 connections. `bare` is the order's transaction alone:";
    target
        .compare(
            title,
            plan,
            FRESH,
            &["checkout/no-repeat", "checkout/by-hand"],
        )
        .await;
}

pub async fn large_table(plan: &Plan) {
    let (server, target) = start().await;
    print_table_header(
        "Steady load with `expire = 3`:",
        &["Seconds", "req/s", "Rows"],
    );
    for step in 1..=6 {
        let rate = honest_rate(target.port, "brief", 0, Duration::from_secs(5)).await;
        let rows = server.run("SELECT count(*) FROM no_repeat_keys").await;
        println!("| {} | {rate:.0} | {} |", step * 5, rows.trim());
    }
    target
        .compare("An all but empty table:", plan, FRESH, &ROUTES)
        .await;
    // In order, which fills the index in a fraction of the time. The keys spread as real ones do.
    let fill = "INSERT INTO no_repeat_keys SELECT 'no_repeat:' || left(encode(decode(md5(n::text), 'hex'), 'base64'), 22) COLLATE \"C\" AS name,
        repeat('x', 60)::bytea, 4000000000000 FROM generate_series(1, 10000000) n ORDER BY name";
    let pool = sqlx::PgPool::connect(&server.url()).await.unwrap();
    for statement in [fill, "VACUUM ANALYZE no_repeat_keys", "CHECKPOINT"] {
        sqlx::raw_sql(statement).execute(&pool).await.unwrap();
    }
    target
        .compare("10,000,000 rows in our table:", plan, FRESH, &ROUTES)
        .await;
}
