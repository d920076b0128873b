//! Every shape of axum handler, each of which must run once for two requests, and add no warning.

#![deny(warnings, unused_qualifications, unused_results, clippy::pedantic)]

use std::{fmt, sync::Arc};

use axum::{
    Json, Router,
    body::Body,
    debug_handler,
    extract::{State, rejection::JsonRejection},
    http::{Method, Request, StatusCode},
    response::IntoResponse,
    routing::post,
};
use no_repeat_runtime::{NoRepeat, Store, axum::no_repeat_commit};
use sqlx::{SqliteConnection, SqlitePool};
use tower::ServiceExt;

#[derive(serde::Deserialize, serde::Serialize)]
struct Order {
    sku: String,
}

#[no_repeat_commit]
async fn nothing() {}

/// Has a doc comment.
#[no_repeat_commit(expire = 10, key = user_id)]
async fn opaque(_: Method) -> impl IntoResponse {
    (StatusCode::OK, "ok")
}

#[no_repeat_commit(key = (sku, sku.len() + 1), when = !sku.is_empty())]
#[debug_handler]
async fn destructured(
    Json(Order { mut sku }): Json<Order>,
) -> Result<impl IntoResponse, StatusCode> {
    if "1".parse::<u8>().map_err(|_| StatusCode::GONE)? == 0 {
        return Err(StatusCode::GONE);
    }
    sku.push('!');
    Ok(sku)
}

#[no_repeat_commit(key = (shop, sku))]
async fn by_reference(
    State(ref shop): State<Arc<str>>,
    Json(Order { ref sku }): Json<Order>,
) -> String {
    format!("{shop} {sku}")
}

#[no_repeat_commit(key = order)]
async fn mutable(_unused: Method, mut order: Json<Order>) -> Json<Order> {
    order.sku.push('!');
    order
}

#[no_repeat_commit]
async fn optional(order: Option<Json<Order>>) -> String {
    order.map_or_default(|order| order.0.sku)
}

#[no_repeat_commit]
async fn fallible(order: Result<Json<Order>, JsonRejection>) -> axum::response::Result<String> {
    Ok(order?.0.sku)
}

#[no_repeat_commit]
async fn generic<T: fmt::Display + Send>(State(state): State<T>) -> String {
    state.to_string()
}

#[no_repeat_commit]
async fn conditional(#[cfg(true)] body: String, #[cfg(false)] _absent: Method) -> String {
    body
}

#[no_repeat_commit(transaction = tx)]
#[debug_handler]
async fn transactional(
    State(shop): State<Arc<str>>,
    tx: &mut SqliteConnection,
) -> Result<String, String> {
    let echo = sqlx::query_scalar("SELECT $1").bind(&*shop);
    echo.fetch_one(tx).await.map_err(|error| error.to_string())
}

type M = Method;

#[rustfmt::skip]
#[allow(clippy::too_many_arguments)]
#[no_repeat_commit(key = last.as_str())]
async fn sixteen(_: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, last: M) -> String {
    last.to_string()
}

macro_rules! generated {
    ($name:ident, $key:expr, $body:ty) => {
        #[no_repeat_commit(key = $key)]
        async fn $name(body: $body) -> $body {
            body
        }
    };
}
generated!(from_a_macro, (user_id, body), String);

#[tokio::main]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/keys.db?mode=rwc", folder.path().display());
    let pool = SqlitePool::connect(&url).await.unwrap();
    let guard = NoRepeat::builder(Store::memory()).database(pool).build();
    let handlers = [
        post(nothing),
        post(opaque),
        post(destructured),
        post(by_reference),
        post(mutable),
        post(optional),
        post(fallible),
        post(generic::<Arc<str>>),
        post(conditional),
        post(transactional),
        post(sixteen),
        post(from_a_macro),
    ];
    for (index, handler) in handlers.into_iter().enumerate() {
        let path = format!("/{index}");
        let app = Router::new()
            .route(&path, handler)
            .with_state(Arc::from("shop"));
        let app = app.layer(guard.layer().user_id(|_| Some(1)));
        for status in [200, 409] {
            let request = Request::post(&path).header("content-type", "application/json");
            let request = request.body(Body::from(r#"{"sku":"tea"}"#)).unwrap();
            let response = app.clone().oneshot(request).await.unwrap();
            assert_eq!(response.status(), status, "{path}");
        }
    }
}
