//! The JSON API.

use futures_util::future::join_all;
use no_repeat_tests::{client::post, redis::Redis};
use serde_json::json;
use tempfile::tempdir;

use crate::{Service, TEA};

#[actix_web::test]
async fn burst_over_two_processes_makes_one_order() {
    let (redis, data_directory) = (Redis::start().await, tempdir().unwrap());
    let services =
        join_all([(); 2].map(|()| Service::start(&data_directory, Some(redis.url())))).await;
    for _ in 0..20 {
        let (ann, bob) = (services[0].guest().await, services[1].guest().await);
        let clicks = (0..50).map(|click| services[click % 2].post("/orders", &ann).json(TEA));
        let all = clicks.chain([services[0].post("/orders", &bob).json(TEA)]);
        let mut statuses = join_all(all.map(async |request| request.status().await)).await;
        assert_eq!(statuses.pop(), Some(201));
        statuses.sort_unstable();
        assert_eq!(statuses, [[201].as_slice(), &[409; 49]].concat());
        for user in [ann, bob] {
            assert_eq!(services[1].orders(&user).await.len(), 1);
        }
    }
}

#[actix_web::test]
async fn only_a_verified_token_and_a_valid_order_take_the_key() {
    let (data_directory, elsewhere) = (tempdir().unwrap(), tempdir().unwrap());
    let service = Service::start(&data_directory, None).await;
    let (token, foreign) = (
        service.guest().await,
        Service::start(&elsewhere, None).await.guest().await,
    );
    let (claims, _) = token.rsplit_once('.').unwrap();
    let order = service.post("/orders", &token);
    for (request, status) in [
        (post(service.port, "/orders").json(TEA), 401),
        (service.post("/orders", &foreign).json(TEA), 401),
        (
            service.post("/orders", &format!("{claims}.")).json(TEA),
            401,
        ),
        (order.json("{"), 400),
        (order.json(r#"{"sku": " ", "quantity": 1}"#), 422),
        (order.json(r#"{"sku": "tea", "quantity": 0}"#), 422),
        (order.json(TEA), 201),
    ] {
        assert_eq!(request.status().await, status);
    }
    assert_eq!(
        service.orders(&token).await,
        [json!({"id": 1, "sku": "tea", "quantity": 1})]
    );
}

#[actix_web::test]
async fn votes_reports_and_payments_are_guarded() {
    let data_directory = tempdir().unwrap();
    let service = Service::start(&data_directory, None).await;
    let token = service.guest().await;

    let vote = post(service.port, "/votes");
    assert_eq!(vote.send().await.json(), json!({"votes": 1}));
    assert_eq!(
        vote.header("x-forwarded-for", "203.0.113.1").status().await,
        409
    );

    let report = service.post("/reports", &token);
    let mut statuses = join_all([report.status(), report.status()]).await;
    statuses.sort_unstable();
    assert_eq!((statuses, report.status().await), (vec![200, 409], 200));

    let payment = service.post("/payments", &token).json(r#"{"amount": 5}"#);
    assert_eq!(payment.status().await, 400);
    for (key, id) in [("a", 1), ("a", 1), ("b", 2)] {
        let response = payment.header("idempotency-key", key).send().await;
        assert_eq!(response.json(), json!({"id": id, "amount": 5}));
    }
}
