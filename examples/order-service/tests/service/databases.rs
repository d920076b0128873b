//! SQLite files of each format, and PostgreSQL.

use futures_util::future::join_all;
use no_repeat_tests::{
    client::{Request, get, post},
    process::Process,
    sql::Postgres,
};
use serde_json::json;
use tempfile::{TempDir, tempdir};

use crate::{Service, TEA, command, sqlite};

async fn folder_with(sql: &'static str) -> TempDir {
    let data_directory = tempdir().unwrap();
    let mut database = sqlite(&data_directory).await;
    sqlx::raw_sql(sql).execute(&mut database).await.unwrap();
    data_directory
}

/// The token of the user in the format files.
fn ann() -> String {
    let key = jsonwebtoken::EncodingKey::from_secret(&[0; 32]).unwrap();
    let claims = json!({"sub": "ann", "exp": 9_999_999_999_u64});
    jsonwebtoken::encode(&Default::default(), &claims, &key).unwrap()
}

#[actix_web::test]
async fn database_of_format_1_opens_whole() {
    let data_directory = folder_with(concat!(
        include_str!("format-1.sql"),
        "INSERT INTO payments VALUES (3, 'ann', 5); INSERT INTO votes VALUES (1);"
    ))
    .await;
    let mut service = Service::start(&data_directory, None).await;
    let order = json!({"id": 7, "sku": "茶", "quantity": 2});
    assert_eq!(service.orders(&ann()).await, [order]);

    // The second start meets the file as the first one upgraded it.
    service.restart().await;
    let order = service.post("/orders", &ann()).json(TEA);
    assert_eq!(order.send().await.json()["id"], 8);
    let payment = service
        .post("/payments", &ann())
        .header("idempotency-key", "a");
    assert_eq!(
        payment.json(r#"{"amount": 5}"#).send().await.json()["id"],
        4
    );
    assert_eq!(
        service.post("/votes", &ann()).send().await.json()["votes"],
        2
    );
}

#[actix_web::test]
async fn database_of_format_2_opens_whole() {
    let data_directory = folder_with(include_str!("format-2.sql")).await;
    let service = Service::start(&data_directory, None).await;
    let order = json!({"id": 7, "sku": "茶", "quantity": 2});
    assert_eq!(service.orders(&ann()).await, [order]);
    let form = get(service.port, "/form/67e55044-10b1-426f-9247-bb680e5fe0c8");
    let page = form.send().await;
    assert!(page.text().contains("This form was already sent"));
    assert!(!page.text().contains('茶'), "a stranger sees the order");
}

#[actix_web::test]
async fn database_of_a_later_format_is_refused() {
    let data_directory = folder_with("PRAGMA user_version = 3").await;
    let mut process = Process::spawn(&mut command(data_directory.path()));
    assert!(!process.wait_for_exit().await.success());
    assert!(process.output().contains("a later version"));
}

#[actix_web::test]
async fn instances_that_start_at_once_on_postgres_share_their_guests_and_orders() {
    let postgres = Postgres::start().await;
    let url = postgres.url();
    let services = join_all([(); 3].map(|()| Service::on_postgres(&url))).await;
    let token = services[0].guest().await;
    assert_eq!(
        services[1].post("/orders", &token).json(TEA).status().await,
        201
    );
    let order = json!({"id": 1, "sku": "tea", "quantity": 1});
    assert_eq!(services[2].orders(&token).await, [order]);
    let vote = post(services[0].port, "/votes").send().await;
    assert_eq!(vote.json(), json!({"votes": 1}));

    // With no Redis each instance has keys of its own, so only the column stops these repeats.
    let form = get(services[0].port, "/form").send().await;
    let form = post(services[0].port, form.header("location").unwrap());
    let form = form
        .header("cookie", format!("guest={token}"))
        .form("sku=rice&quantity=2");
    let sends = services
        .iter()
        .map(async |service| form.to(service.port).status().await);
    assert_eq!(join_all(sends).await, [303; 3]);
    assert_eq!(services[0].orders(&token).await.len(), 2);

    let start_over = Request::new("DELETE", services[0].port, "/demo/orders");
    let deleted = start_over.header("authorization", format!("Bearer {token}"));
    assert_eq!(deleted.send().await.json(), json!({"deleted": [1]}));
    assert_eq!(postgres.run("SELECT sku FROM orders").await.trim(), "rice");
}
