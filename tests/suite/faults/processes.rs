//! Handlers that die with their process.

use std::process::Command;

use no_repeat_tests::process::{Process, free_port};

use crate::server::*;

#[actix_web::test]
async fn killed_process_blocks_a_retry_for_the_lease_only() {
    let redis = Redis::start().await;
    let (port, runs) = (free_port(), tempfile::NamedTempFile::new().unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_fault-run"));
    command.args([
        "app",
        &port.to_string(),
        runs.path().to_str().unwrap(),
        &redis.url(),
    ]);
    let mut app = Process::spawn_listening(&mut command, port).await;
    let payment = post(port, "/replay")
        .header("x-user", 1)
        .header("idempotency-key", "k");
    let _first = payment
        .header("x-id", 1)
        .header("x-sleep", 60_000)
        .start()
        .await;
    let started = || {
        std::fs::read_to_string(&runs)
            .unwrap()
            .matches("start")
            .count()
    };
    wait_until("the handler starts", async || started() == 1).await;
    app.kill();

    let _app = Process::spawn_listening(&mut command, port).await;
    let retry = payment.header("x-id", 2);
    expect!(retry => IN_PROGRESS);
    let ttl: u64 = redis
        .run(&format!("PTTL {}", redis.get_only_key().await))
        .await;
    assert!(ttl <= 3000, "the app's lease is 3 s");
    sleep(ms(ttl + 50)).await;
    expect!(retry => RAN);
    assert_eq!(started(), 2);
}
