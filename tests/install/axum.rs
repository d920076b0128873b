//! An app that depends on axum and the runtime. It prints two statuses.

use axum::{Router, body::Body, http::Request, http::StatusCode, routing::post};
use no_repeat_runtime::{NoRepeat, Store, axum::no_repeat_commit};
use tower::ServiceExt;

#[no_repeat_commit(key = (caller, sku))]
async fn order(sku: String) -> (StatusCode, String) {
    (StatusCode::CREATED, sku)
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let guard = NoRepeat::builder(Store::memory()).build();
    let app = Router::new().route("/", post(order)).layer(guard.layer());
    let send = async || {
        let request = Request::post("/").body(Body::from("tea")).unwrap();
        app.clone()
            .oneshot(request)
            .await
            .unwrap()
            .status()
            .as_u16()
    };
    println!("{} {}", send().await, send().await);
}
