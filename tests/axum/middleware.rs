//! The middleware in the routers and layer stacks of axum.

use std::convert::Infallible;

use axum::{
    body::Body,
    extract::{Request as AxumRequest, WebSocketUpgrade},
    middleware::{Next, from_fn},
    response::IntoResponse,
    routing::{get, post as post_route},
};
use futures_util::stream;
use http::{HeaderMap, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use no_repeat_runtime::Policy;
use tower::ServiceExt;
use tower_http::{cors::CorsLayer, limit::RequestBodyLimitLayer, timeout::TimeoutLayer};

use crate::server::*;

const API: Policy = Policy::replay();

#[tokio::test]
async fn nested_routers_closures_and_the_fallback_are_guarded() {
    let run = async |work: Work| work.run().await;
    let server = TestServer::with_app(builder(Store::memory()), |layer| {
        let shop = Router::new().route("/orders/{id}", post_route(run));
        let inner = shop.clone().layer(layer.clone().enforce(API));
        let api = Router::new()
            .nest("/api/{shop}", shop)
            .fallback(run)
            .layer(layer.enforce(API));
        api.nest("/inner/{shop}", inner)
            .route("/outside", post_route(run))
    });
    let send = |path| server.post(path).header("idempotency-key", 1);
    for path in [
        "/api/a/orders/1",
        "/api/b/orders/1",
        "/inner/a/orders/1",
        "/inner/b/orders/1",
        "/other",
    ] {
        expect!(send(path) => RAN, send(path) => REPLAYED);
    }
    expect!(send("/outside") => RAN, send("/outside") => RAN);
}

async fn authenticate(mut request: AxumRequest, next: Next) -> HttpResponse {
    if request.headers().contains_key("x-expired") {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let user = request.headers()["authorization"].to_str().unwrap()[7..10].to_owned();
    request.extensions_mut().insert(user);
    next.run(request).await
}

#[tokio::test]
async fn authentication_cors_and_a_body_limit_work_on_either_side() {
    let guard = Builder::from(NoRepeat::builder(Store::memory()))
        .user_id(|it| it.extensions.get::<String>().cloned());
    let server = TestServer::with_app(guard, |layer| {
        let layers = (
            CorsLayer::permissive(),
            from_fn(authenticate),
            RequestBodyLimitLayer::new(100),
        );
        let (routes, middleware) = (unguarded()(Router::new()), layer.enforce(API));
        let outside = routes
            .clone()
            .layer(middleware.clone())
            .layer(layers.2)
            .layer((layers.0.clone(), layers.1.clone()));
        let inside = routes
            .layer(layers.2)
            .layer((layers.0, layers.1))
            .layer(middleware);
        Router::new()
            .nest("/outside", outside)
            .nest("/inside", inside)
    });
    let send = |path, token| {
        let request = server
            .post(path)
            .header("idempotency-key", 1)
            .header("origin", "https://shop.example");
        request.header("authorization", format!("Bearer {token}"))
    };
    for path in ["/outside/orders", "/inside/orders"] {
        assert_eq!(
            send(path, "ann-1").header("x-expired", 1).status().await,
            401
        );
        assert_eq!(
            send(path, "ann-1").form("x".repeat(200)).status().await,
            413
        );
        expect!(send(path, "ann-1") => RAN, send(path, "bob-1") => RAN);
        let replay = send(path, "ann-1").send().await;
        assert_eq!(
            (
                &*replay.summary(),
                replay.header("access-control-allow-origin")
            ),
            (REPLAYED, Some("*"))
        );
    }
    // Outside, the user id is known, so a refreshed token is the same caller.
    expect!(send("/outside/orders", "ann-2") => REPLAYED);
    assert_eq!(server.run_count(), 4);
}

#[tokio::test]
async fn timeout_outside_does_not_cancel_accepted_work_and_one_inside_is_a_failure() {
    let timeout = TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, ms(200));
    let routes = || unguarded()(Router::new());
    let outside = TestServer::with_app(builder(Store::memory()), |it| {
        routes().layer(it.enforce(API)).layer(timeout)
    });
    let inside = TestServer::with_app(builder(Store::memory()), |it| {
        routes().layer(timeout).layer(it.enforce(API))
    });
    for (server, replay, finished_count) in [(outside, REPLAYED, 1), (inside, "504 replayed", 0)] {
        assert_eq!(server.from("ann").header("x-pause", 1).status().await, 504);
        server.counter.resume_handlers();
        wait_until("it is replayed", async || {
            server.from("ann").send().await.summary() == replay
        })
        .await;
        assert_eq!(
            (server.run_count(), server.counter.finished_count()),
            (1, finished_count)
        );
    }
}

#[tokio::test]
async fn websocket_passes_even_where_get_is_guarded() {
    let echo = async |upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async |mut socket| {
            let message = socket.recv().await.unwrap().unwrap();
            socket.send(message).await.unwrap();
        })
    };
    let server = TestServer::with_app(builder(Store::memory()), |layer| {
        Router::new()
            .route("/", get(echo))
            .layer(layer.enforce(API).methods(["GET"]))
    });
    assert_websocket_echoes(server.port).await;
}

#[tokio::test]
async fn trailers_pass_in_both_directions_in_both_forms() {
    async fn echo(body: Body) -> Body {
        Body::new(body.collect().await.unwrap())
    }
    #[no_repeat_commit]
    async fn echo_with_attribute(body: Body) -> Body {
        echo(body).await
    }
    let guard = NoRepeat::builder(Store::memory()).build();
    let app = Router::new()
        .route("/middleware", post_route(echo))
        .layer(guard.layer().enforce(Policy::window()));
    let app = app
        .route("/attribute", post_route(echo_with_attribute))
        .layer(guard.layer());
    let trailers = HeaderMap::from_iter([("checksum".parse().unwrap(), "42".parse().unwrap())]);
    for path in ["/middleware", "/attribute"] {
        let frames = [
            Frame::data(Bytes::from("tea")),
            Frame::trailers(trailers.clone()),
        ];
        let body = StreamBody::new(stream::iter(frames.map(Ok::<_, Infallible>)));
        let response = app
            .clone()
            .oneshot(http::Request::post(path).body(body).unwrap())
            .await
            .unwrap();
        let echoed = response.into_body().collect().await.unwrap();
        assert_eq!(echoed.trailers(), Some(&trailers), "{path}");
        assert_eq!(echoed.to_bytes(), "tea");
    }
}
