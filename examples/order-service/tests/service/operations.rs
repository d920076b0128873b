//! Starting, watching and stopping the service.

use std::{fs, net::TcpListener};

use no_repeat_tests::{
    client::get,
    process::{Process, free_port},
    redis::Redis,
    wait_until,
};
use tempfile::tempdir;

use crate::{Service, TEA, command};

#[actix_web::test]
async fn start_that_cannot_work_ends_with_one_line() {
    let data_directory = tempdir().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for (flag, value, cause) in [
        ("--port", "1".into(), "unexpected argument '--port'"),
        (
            "--bind",
            taken.local_addr().unwrap().to_string(),
            "cannot listen on 127.0.0.1",
        ),
        (
            "--database",
            "no/such/data_directory".into(),
            "cannot open no/such/data_directory",
        ),
        (
            "--database",
            ":memory:".into(),
            "a file's path or a postgres:// URL",
        ),
        (
            "--database",
            "mysql://shop:s3cret@127.0.0.1".into(),
            "a file's path or a postgres:// URL",
        ),
        (
            "--database",
            format!("postgres://shop:s3cret@127.0.0.1:{}/shop", free_port()),
            "refused",
        ),
        ("--redis-url", "localhost".into(), "not a Redis URL"),
        (
            "--redis-url",
            format!("redis://:s3cret@127.0.0.1:{}", free_port()),
            "refused",
        ),
    ] {
        let mut process = Process::spawn(command(data_directory.path()).args([flag, &value]));
        assert!(!process.wait_for_exit().await.success());
        let output = process.output();
        assert!(
            output.lines().count() == 1 && output.contains(cause),
            "{output}"
        );
        assert!(!output.contains("s3cret"));
    }
}

#[actix_web::test]
async fn printed_curl_lines_make_one_order_of_two() {
    let data_directory = tempdir().unwrap();
    let service = Service::start(&data_directory, None).await;
    wait_until("it prints", async || {
        service.process.output().contains("done\n")
    })
    .await;
    let printed = service.process.output();
    let lines: Vec<_> = printed
        .lines()
        .filter(|line| line.starts_with("  "))
        .collect();
    let mut shell =
        Process::spawn(std::process::Command::new("sh").args(["-c", &lines.join("\n")]));
    assert!(shell.wait_for_exit().await.success());
    assert!(shell.output().contains("duplicate_request"));
    assert!(
        shell
            .output()
            .ends_with(r#"[{"id":1,"sku":"tea","quantity":1}]"#)
    );
}

#[actix_web::test]
async fn health_follows_redis_and_metrics_count_outcomes() {
    let (mut redis, data_directory) = (Redis::start().await, tempdir().unwrap());
    let service = Service::start(&data_directory, Some(redis.url())).await;
    let order = service.post("/orders", &service.guest().await).json(TEA);
    assert_eq!([order.status().await, order.status().await], [201, 409]);
    let metrics = get(service.port, "/metrics").send().await;
    let series = r#"{handler="order_service::api::create_order",code="duplicate_request",outcome="duplicate"} 1"#;
    assert!(metrics.text().contains(series), "{}", metrics.text());
    assert!(metrics.text().contains("no_repeat_store_seconds_bucket"));

    let health = get(service.port, "/health");
    assert_eq!(health.status().await, 200);
    redis.process.kill();
    assert_eq!(health.status().await, 503);
}

#[actix_web::test]
async fn stop_waits_for_an_order_whose_client_has_disconnected() {
    let (redis, data_directory) = (Redis::start().await, tempdir().unwrap());
    let mut service = Service::start(&data_directory, Some(redis.url())).await;
    let token = service.guest().await;
    let click = service
        .post("/demo/window/1?delay_ms=1500", &token)
        .json(TEA)
        .start()
        .await;
    wait_until("it is accepted", async || redis.keys().await.len() == 1).await;
    click.reset();
    service.process.signal("TERM");
    assert!(service.process.wait_for_exit().await.success());

    // The file is whole without its write-ahead log.
    let copy = tempdir().unwrap();
    fs::copy(
        data_directory.path().join("orders.db"),
        copy.path().join("orders.db"),
    )
    .unwrap();
    assert_eq!(
        Service::start(&copy, None).await.orders(&token).await.len(),
        1
    );
}
