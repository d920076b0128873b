//! The fixtures must do what the suites rely on, or those would pass for the wrong reason.

use std::time::Instant;

use futures_util::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    ms,
    proxy::Twemproxy,
    redis::Redis,
    relay::{Link, Relay},
    sql::{MySql, PgBouncer, Postgres},
};

const ONE_ROW: &str = "CREATE TABLE t (n int); INSERT INTO t VALUES (7)";

#[tokio::test]
async fn postgres_keeps_its_rows_over_a_crash_and_pgbouncer_reaches_them() {
    let mut server = Postgres::with("work_mem = 5MB").await;
    server.run(ONE_ROW).await;
    server.restart().await;
    assert!(server.process.output().contains("automatic recovery"));
    assert_eq!(server.run("SHOW work_mem").await, "5MB");
    let pooler = PgBouncer::start(&server).await;
    assert_eq!(pooler.run("SELECT n FROM t").await, "7");
}

#[tokio::test]
async fn mysql_keeps_its_rows_over_a_crash_and_sends_its_handshake_through_a_relay() {
    let mut server = MySql::with("max_connections = 77").await;
    server.run(ONE_ROW).await;
    server.restart().await;
    let row = server.run("SELECT n, @@max_connections FROM t").await;
    assert_eq!(row, "7\t77");
    let relay = Relay::start(server.port);
    let mut client = TcpStream::connect(("127.0.0.1", relay.port)).await.unwrap();
    let handshake = tokio::time::timeout(ms(5000), client.read_u8()).await;
    assert!(handshake.unwrap().is_ok());
}

/// Sets `key` to `length` bytes through a loopback port.
async fn set_key(port: u16, key: usize, length: usize) {
    let mut client = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    let mut command = redis::cmd("SET");
    let command = command.arg(key).arg(vec![0_u8; length]);
    client
        .write_all(&command.get_packed_command())
        .await
        .unwrap();
    let mut reply = [0; 5];
    client.read_exact(&mut reply).await.unwrap();
    assert_eq!(&reply, b"+OK\r\n");
}

#[tokio::test]
async fn twemproxy_spreads_keys_over_both_shards() {
    let proxy = Twemproxy::start().await;
    join_all((0..40).map(|key| set_key(proxy.port, key, 1))).await;
    for node in &proxy.nodes {
        assert!(node.keys().await.len() > 5);
    }
}

#[tokio::test]
async fn limited_link_is_shared_by_its_connections_and_counts_their_bytes() {
    let redis = Redis::start().await;
    let relay = Relay::start(redis.port);
    relay.set(Link::Limited(100));
    let start = Instant::now();
    join_all((0..5).map(|key| set_key(relay.port, key, 1_000_000))).await;
    assert!(start.elapsed() > ms(390), "40 megabits take 400 ms");
    assert_eq!(relay.request_bytes() / 1000, 5000);
    assert_eq!(relay.reply_bytes(), 25);
}
