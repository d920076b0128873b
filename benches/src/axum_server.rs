//! The same handler on axum with two threads: bare, behind us and behind each peer.

use std::{convert::Infallible, sync::Arc, thread};

use axum::{
    Router,
    http::{HeaderMap, StatusCode},
    routing::{get, post},
    serve::ListenerExt,
};
use axum_idempotent::{IdempotentLayer, IdempotentOptions};
use fred::prelude::{Client, ClientLike, Config};
use idempotency_kit::{IdempotencyExecutor, IdempotencyKey};
use no_repeat_runtime::{NoRepeat, Policy, Store, axum::no_repeat_commit};
use ruts::{
    CookieOptions, Session, SessionLayer,
    store::{Ttl, redis::RedisStore},
};
use tokio::{net::TcpListener, runtime::Builder};
use tower_cookies::CookieManagerLayer;

use crate::server::{BODY, TTL, get_worker_count};

type Sessions = RedisStore<Client>;

async fn bare() -> (StatusCode, &'static str) {
    (StatusCode::CREATED, BODY)
}

#[no_repeat_commit(mode = replay)]
async fn replay() -> (StatusCode, &'static str) {
    bare().await
}

#[no_repeat_commit(expire = 10, key = (user_id, idempotency_key))]
async fn window() -> (StatusCode, &'static str) {
    bare().await
}

#[no_repeat_commit(mode = in_flight, expire = 10, key = (user_id, idempotency_key))]
async fn in_flight() -> (StatusCode, &'static str) {
    bare().await
}

/// idempotent's layer, with keys scoped to a user as ours are.
async fn with_idempotent(url: &str) -> Router {
    let store = idempotent::valkey::ValkeyStore::with_url(url)
        .try_build()
        .await
        .unwrap();
    let layer = idempotent::middleware::IdempotencyLayer::new(store).scope(|_| Some("user".into()));
    Router::new()
        .route("/replay/idempotent-layer", post(bare))
        .layer(layer)
}

/// axum-idempotent's layer, which claims no key and so lets simultaneous repeats through.
async fn with_layer(url: &str) -> Router {
    let mut config = Config::from_url(url).unwrap();
    config.version = fred::types::RespVersion::RESP2;
    let connection = fred::types::config::ConnectionConfig {
        tcp: fred::types::config::TcpConfig {
            nodelay: Some(true),
            ..Default::default()
        },
        ..Default::default()
    };
    let client = Client::new(config, None, Some(connection), None);
    client.init().await.unwrap();
    let sessions = Arc::new(Sessions::new(Arc::new(client)).await.unwrap());
    let options =
        IdempotentOptions::default().use_idempotency_key_header(Some("Idempotency-Key"), true);
    let start = async |session: Session<Sessions>| {
        let stored = session.set("user", &1, Ttl::new(3600).unwrap(), None);
        stored.await.unwrap();
    };
    Router::new()
        .route("/replay/axum-idempotent", post(bare))
        .layer(IdempotentLayer::<Sessions>::new(options))
        .route("/session", get(start))
        .layer(
            SessionLayer::new(sessions).with_cookie_options(CookieOptions::build().name("session")),
        )
        .layer(CookieManagerLayer::new())
}

/// idempotency-kit, which has no layer, in a handler.
async fn with_kit(url: &str) -> Router {
    let connection = redis_27::aio::ConnectionManager::new(redis_27::Client::open(url).unwrap());
    let store = Arc::new(idempotency_kit::RedisStore::new(connection.await.unwrap()));
    let handler = move |headers: HeaderMap| async move {
        let key = IdempotencyKey::derive("orders", headers["idempotency-key"].as_bytes()).unwrap();
        let work = || async { Ok::<_, Infallible>(BODY.into()) };
        let body = IdempotencyExecutor::execute(&*store, &key, TTL, work).await;
        (StatusCode::CREATED, body.unwrap())
    };
    Router::new().route("/replay/idempotency-kit", post(handler))
}

pub fn serve(port: u16, url: String) {
    let serving = async move {
        let guard = NoRepeat::builder(Store::redis(&url).unwrap()).build();
        let layer = guard.layer().user_id(|_| Some("user"));
        let middleware = layer.clone().enforce(Policy::replay());
        let app = Router::new()
            .route("/window/no-repeat", post(window))
            .route("/in_flight/no-repeat", post(in_flight))
            .route("/replay/no-repeat", post(replay))
            .layer(layer)
            .route("/replay/middleware", post(bare).layer(middleware.clone()))
            .route(
                "/unguarded/middleware",
                post(bare).layer(middleware.methods(["PUT"])),
            )
            .merge(with_idempotent(&url).await)
            .route("/bare", post(bare))
            .merge(with_layer(&url).await)
            .merge(with_kit(&url).await);
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        axum::serve(
            listener.tap_io(|socket| socket.set_nodelay(true).unwrap()),
            app,
        )
        .await
        .unwrap();
    };
    let runtime = Builder::new_multi_thread()
        .worker_threads(get_worker_count())
        .enable_all()
        .build()
        .unwrap();
    thread::spawn(move || runtime.block_on(serving))
        .join()
        .unwrap();
}
