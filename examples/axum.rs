//! An order route on axum.
//!
//! `cargo run -p no-repeat-examples --example axum` prints a request to send twice. An argument
//! names another address to listen on.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use axum::{Router, extract::State, http::StatusCode, routing::post};
use no_repeat_runtime::{NoRepeat, Store, axum::no_repeat_commit};
use tokio::net::TcpListener;

#[no_repeat_commit(expire = 10)]
async fn create_order(State(orders): State<Arc<AtomicU64>>, sku: String) -> (StatusCode, String) {
    let number = orders.fetch_add(1, Ordering::Relaxed) + 1;
    (StatusCode::CREATED, format!("order {number}: {sku}\n"))
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let guard = NoRepeat::builder(Store::memory()).build();
    let app = Router::new()
        .route("/orders", post(create_order))
        .with_state(Arc::default())
        .layer(guard.layer());

    let address = std::env::args().nth(1);
    let listener = TcpListener::bind(address.as_deref().unwrap_or("127.0.0.1:8080")).await?;
    println!("curl {}/orders -d tea", listener.local_addr()?);
    // Callers who are not signed in are told apart by their address.
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    axum::serve(listener, app)
        .with_graceful_shutdown(guard.shutdown_signal())
        .await
}
