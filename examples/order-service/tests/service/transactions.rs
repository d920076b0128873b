//! The handlers with `transaction`, on each database.

use futures_util::future::join_all;
use no_repeat_tests::{sql::Postgres, wait_until};
use serde_json::json;
use tempfile::tempdir;

use crate::{Service, TEA};

#[actix_web::test]
async fn each_key_makes_one_row_on_sqlite() {
    let data_directory = tempdir().unwrap();
    let services = join_all([(); 2].map(|()| Service::start(&data_directory, None))).await;
    each_key_makes_one_row(services).await;
}

#[actix_web::test]
async fn each_key_makes_one_row_on_postgres() {
    let postgres = Postgres::start().await;
    let url = postgres.url();
    let services = join_all([(); 2].map(|()| Service::on_postgres(&url))).await;
    each_key_makes_one_row(services).await;
    assert_eq!(
        postgres.run("SELECT count(*) FROM payments").await.trim(),
        "1"
    );
}

/// A checkout whose last step fails resumes there. The second instance has an empty store.
async fn check_resumed_checkout(services: &[Service]) {
    let token = services[0].guest().await;
    let checkout = services[0]
        .post("/checkout", &token)
        .header("idempotency-key", 1)
        .json(TEA);
    assert_eq!(checkout.header("x-fail-mail", 1).status().await, 502);
    let first = checkout.send().await;
    assert_eq!(
        [first.summary(), checkout.send().await.summary()],
        ["201", "201 replayed"]
    );
    let count_events = |text| services[0].process.output().matches(text).count();
    assert_eq!(
        [
            count_events("charged a card"),
            count_events("sent a receipt")
        ],
        [1, 1]
    );
    assert_eq!(
        checkout.to(services[1].port).send().await.json(),
        first.json()
    );
    assert_eq!(services[0].orders(&token).await.len(), 1);
}

/// The two instances share nothing but their database.
async fn each_key_makes_one_row(mut services: Vec<Service>) {
    check_resumed_checkout(&services).await;
    let token = services[0].guest().await;
    let order = services[0]
        .post("/demo/transaction/1?delay_ms=1000", &token)
        .json(TEA);

    // A crash before the commit leaves nothing, so the retry runs.
    let early = order.header("idempotency-key", "early");
    let _unanswered = early.start().await;
    wait_until("it runs", async || {
        services[0].has_counted("order", "accepted", 1).await
    })
    .await;
    services[0].restart().await;
    assert_eq!(services[0].orders(&token).await.len(), 0);
    assert_eq!(early.send().await.summary(), "201");

    // A lost answer and a crash after the commit leave the order, and the retry gets it.
    let late = order.header("idempotency-key", "late");
    assert_eq!(late.header("x-lose-answer", "true").status().await, 502);
    services[0].restart().await;
    let retry = late.send().await;
    assert_eq!(retry.summary(), "201 replayed");
    assert_eq!(services[1].orders(&token).await[1..], [retry.json()]);

    let payment = services[0]
        .post("/payments", &token)
        .header("idempotency-key", "a");
    let five = payment.json(r#"{"amount": 5}"#);
    let burst = (0..20).map(async |click| five.to(services[click % 2].port).send().await);
    let answers = join_all(burst).await;
    for answer in &answers {
        assert_eq!(answer.json(), json!({"id": 1, "amount": 5}));
    }
    assert_eq!(
        answers
            .iter()
            .filter(|answer| !answer.is_replayed())
            .count(),
        1
    );
    let six = payment.json(r#"{"amount": 6}"#).send().await;
    assert_eq!(six.summary(), "422 key_reused");
}

#[actix_web::test]
async fn slow_transaction_on_sqlite_lets_reads_through_and_writes_wait() {
    let data_directory = tempdir().unwrap();
    let service = Service::start(&data_directory, None).await;
    let token = service.guest().await;
    let slow = service.post("/demo/transaction/1?delay_ms=3000", &token);
    let mut slow = slow.header("idempotency-key", "a").json(TEA).start().await;
    wait_until("it runs", async || {
        service.has_counted("order", "accepted", 1).await
    })
    .await;
    assert_eq!(service.orders(&token).await.len(), 0);
    let write = service.post("/orders", &token).json(TEA).send().await;
    assert_eq!(write.json()["id"], 2);
    assert_eq!(slow.response().await.unwrap().json()["id"], 1);
}
