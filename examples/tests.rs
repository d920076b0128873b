//! Runs the examples. `cargo test` builds them along with this.

use std::{env, path::Path, process::Command};

use no_repeat_tests::{
    client::{get, post},
    ms,
    process::{Process, free_port, program},
    redis::Redis,
    relay::{Link, Relay},
    sleep, wait_until,
};

/// The command that runs the example `name`. Cargo documents `examples/` beside a profile's binaries.
fn find_example(name: &str) -> Command {
    let test = env::current_exe().unwrap();
    let mut candidates = test.ancestors().map(|it| it.join("examples").join(name));
    Command::new(candidates.find(|path| path.is_file()).unwrap())
}

async fn start_server(name: &str) -> (Process, u16) {
    let port = free_port();
    (
        Process::spawn_listening(find_example(name).arg(format!("127.0.0.1:{port}")), port).await,
        port,
    )
}

#[tokio::test]
async fn axum_takes_each_order_once() {
    let (_server, port) = start_server("axum").await;
    for (sku, status, text) in [
        ("tea", 201, "order 1: tea"),
        ("tea", 409, "duplicate_request"),
        ("rye", 201, "order 2: rye"),
    ] {
        let response = post(port, "/orders").body("text/plain", sku).send().await;
        assert_eq!(response.status, status);
        assert!(response.text().contains(text), "{}", response.text());
    }
}

/// The SDK's defaults, apart from the address.
const STRIPE_SCRIPT: &str = "
import sys, stripe
stripe.api_key, stripe.api_base = 'sk_test_local', sys.argv[1]
charge = stripe.Charge.create(amount=100)
print(charge.id, charge.last_response.headers['idempotent-replayed'])";

#[tokio::test]
async fn stripe_sdk_gets_one_charge_through_a_slow_handler_and_a_lost_response() {
    let (_server, port) = start_server("middleware").await;
    let relay = Relay::start(port);
    let mut python = Command::new(program("python3"));
    let packages = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/tools/python");
    python.env("PYTHONPATH", packages).env("no_proxy", "*");
    let mut client = Process::spawn(python.args([
        "-c",
        STRIPE_SCRIPT,
        &format!("http://127.0.0.1:{}", relay.port),
    ]));

    // The first attempt is cut while the handler runs. The second waits, and loses its response.
    for (attempt, link) in [(1, Link::Cut), (2, Link::CutsAtReply)] {
        wait_until("the SDK connects", async || relay.connections() >= attempt).await;
        sleep(ms(200)).await;
        relay.set_for_open(link);
    }
    assert!(
        client.wait_for_exit().await.success(),
        "{}",
        client.output()
    );
    assert_eq!(
        (client.output().trim(), relay.connections()),
        ("ch_1 true", 3)
    );
    assert_eq!(
        get(port, "/v1/charges")
            .send()
            .await
            .json()
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[tokio::test]
async fn consumer_resumes_after_sigkill_and_acknowledges_redeliveries() {
    let redis = Redis::start().await;
    let start_consumer = || Process::spawn(find_example("consumer").arg(redis.url()));
    let count_calls = async |service| redis.run::<Vec<u64>>(&format!("HVALS {service}")).await;
    redis.run::<()>("XADD orders 1 order 1 cents 250").await;
    let mut first = start_consumer();
    wait_until("the last step runs", async || {
        count_calls("mail").await == [1]
    })
    .await;
    first.kill();

    // The producer sends the order again, and then its id with another amount.
    redis.run::<()>("XADD orders 2 order 1 cents 250").await;
    redis.run::<()>("XADD orders 3 order 1 cents 99900").await;
    let second = start_consumer();
    wait_until("all messages are acknowledged", async || {
        second.output().contains("fulfilled")
            && redis
                .run::<Vec<redis::Value>>("XPENDING orders shippers - + 9")
                .await
                .is_empty()
    })
    .await;
    for (service, calls) in [("payments", [1]), ("shipping", [1]), ("mail", [2])] {
        assert_eq!(count_calls(service).await, calls, "{service}");
    }
    assert_eq!(second.output().matches("fulfilled").count(), 1);
    assert_eq!(
        redis.run::<Vec<String>>("LRANGE dead-letters 0 -1").await,
        ["3-0"]
    );
}
