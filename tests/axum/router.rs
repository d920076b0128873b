//! The guard in an axum `Router`: nesting, unit tests, and set-ups that are wrong.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Extension,
    body::{Body, to_bytes},
    extract::{ConnectInfo, Request as HttpRequest, connect_info::MockConnectInfo},
    middleware::{Next, from_fn},
    routing,
};
use tower::ServiceExt;

use crate::server::*;

#[tokio::test]
async fn nested_routers_keep_their_prefixes_apart() {
    let instance = TestServer::in_memory(|router: Router| {
        let inner = guarded!()(Router::new());
        router.nest("/eu", inner.clone()).nest("/us", inner)
    });
    expect! {
        instance.post("/eu/orders") => RAN,
        instance.post("/us/orders") => RAN,
        instance.post("/eu/orders") => DUPLICATE,
        instance.post("/eu/orders?page=2") => RAN,
    }
    assert_eq!(instance.run_count(), 3);
}

#[tokio::test]
async fn nested_router_can_have_a_guard_of_its_own() {
    let instance = TestServer::in_memory(|router| {
        let own = builder(Store::memory()).max_body(1).build();
        let trial = guarded!()(Router::new()).layer(own.layer());
        guarded!()(router).nest("/trial/v2", trial)
    });
    expect! {
        instance.post("/").json("12") => RAN,
        instance.post("/trial/v2/orders").json("12") => "413 body_too_large",
        instance.post("/trial/v2/orders").json("1") => RAN,
        instance.post("/trial/v2/orders").json("1") => DUPLICATE,
    }
    assert_eq!(instance.run_count(), 2);
}

#[tokio::test]
async fn route_without_the_attribute_repeats_and_ends_with_its_client() {
    let instance = TestServer::in_memory(routes!(async |work: Work| work.run().await));
    expect!(instance.from("ann") => RAN, instance.from("ann") => RAN);
    instance.start_paused(&instance.from("ann")).await.reset();
    sleep(ms(300)).await;
    instance.counter.resume_handlers();
    sleep(ms(100)).await;
    assert_eq!(
        (instance.run_count(), instance.counter.finished_count()),
        (3, 2)
    );
}

#[tokio::test]
async fn bare_attribute_needs_only_the_layer_under_oneshot() {
    let (guard, counter) = (
        NoRepeat::builder(Store::memory()).build(),
        Arc::new(InvocationCounter::default()),
    );
    let app = guarded!()(Router::new()).layer(Extension(counter.clone()));
    let app = app.layer(guard.layer());
    for (body, status) in [("tea", 201), ("tea", 409), ("rice", 201)] {
        let request = http::Request::post("/").body(Body::from(body)).unwrap();
        assert_eq!(app.clone().oneshot(request).await.unwrap().status(), status);
    }
    assert_eq!(counter.run_count(), 2);
}

#[tokio::test]
async fn unit_test_can_name_its_peer() {
    let (guard, counter) = (
        NoRepeat::builder(Store::memory()).build(),
        Arc::new(InvocationCounter::default()),
    );
    let app = guarded!(key = ip)(Router::new()).layer(Extension(counter.clone()));
    let app = app.layer(guard.layer());
    for (peer, status) in [
        ("203.0.113.1:1", 201),
        ("203.0.113.1:2", 409),
        ("203.0.113.2:1", 201),
    ] {
        let app = app
            .clone()
            .layer(MockConnectInfo(peer.parse::<SocketAddr>().unwrap()));
        let response = app.oneshot(HttpRequest::new(Body::empty())).await.unwrap();
        assert_eq!(response.status(), status);
    }
    assert_eq!(counter.run_count(), 2);
}

#[tokio::test]
async fn router_without_the_layer_gets_500_and_the_log_names_the_line() {
    get_log();
    let counter = Arc::new(InvocationCounter::default());
    #[no_repeat_commit]
    async fn no_layer(work: Work, _: Json<u8>) -> HttpResponse {
        work.run().await
    }
    let app = Router::new().route("/", routing::post(no_layer));
    let request = http::Request::post("/").header("content-type", "application/json");
    let app = app.layer(Extension(counter.clone()));
    let response = app
        .oneshot(request.body(Body::from("1")).unwrap())
        .await
        .unwrap();
    assert_eq!((response.status().as_u16(), counter.run_count()), (500, 0));
    let problem = to_bytes(response.into_body(), 1000).await.unwrap();
    let problem = str::from_utf8(&problem).unwrap();
    assert!(problem.contains("misconfigured") && !problem.contains("layer"));
    assert!(find_log_lines("::no_layer")[0].contains(".layer(guard.layer())"));
}

#[tokio::test]
async fn missing_peer_is_500_only_where_the_key_needs_it() {
    #[no_repeat_commit]
    async fn peerless_caller(work: Work) -> HttpResponse {
        work.run().await
    }
    #[no_repeat_commit(key = ip)]
    async fn peerless_ip(work: Work) -> HttpResponse {
        work.run().await
    }
    let instance = TestServer::in_memory(|router: Router| {
        let router = router.route("/orders", routing::post(peerless_caller));
        let router = router.route("/ip", routing::post(peerless_ip));
        router.layer(from_fn(|mut request: HttpRequest, next: Next| {
            request.extensions_mut().remove::<ConnectInfo<SocketAddr>>();
            next.run(request)
        }))
    });
    let with_token = instance.post("/orders").header("authorization", "Bearer a");
    expect! {
        instance.post("/orders") => "500 misconfigured",
        instance.post("/ip") => "500 misconfigured",
        instance.from("ann") => RAN,
        with_token => RAN,
        with_token => DUPLICATE,
    }
    assert_eq!(instance.run_count(), 2);
    for handler in ["peerless_caller", "peerless_ip"] {
        assert!(
            find_log_lines(handler)[0]
                .contains("into_make_service_with_connect_info::<SocketAddr>()")
        );
    }
}

/// Were it ignored, one tenant's users would get another's responses.
#[tokio::test]
async fn closure_on_the_builder_in_place_of_the_layer_is_500() {
    #[no_repeat_commit]
    async fn misplaced_closure(work: Work) -> HttpResponse {
        work.run().await
    }
    let guard = || Builder::from(NoRepeat::builder(Store::memory()).tenant(|_| Some("acme")));
    for (guard, summary, runs) in [
        (guard(), "500 misconfigured", 0),
        (guard().user_id(|_| Some(1)), "500 misconfigured", 0),
        (guard().tenant(|_| Some("acme")), RAN, 1),
    ] {
        let instance = TestServer::start(guard, routes!(misplaced_closure));
        expect!(instance.post("/") => summary);
        assert_eq!(instance.run_count(), runs);
    }
    assert!(find_log_lines("misplaced_closure")[0].contains("guard.layer()"));
}

#[tokio::test]
async fn caller_with_a_password_or_an_idempotency_key_needs_no_peer_address() {
    for (request_header, server, expected) in [
        (
            ("authorization", "Basic a"),
            TestServer::in_memory(remove_peer(guarded!(expire = 60))),
            DUPLICATE,
        ),
        (
            ("idempotency-key", "k"),
            TestServer::in_memory(remove_peer(guarded!(mode = replay, on_missing = allow))),
            REPLAYED,
        ),
    ] {
        let request = server.post("/").header(request_header.0, request_header.1);
        expect!(request => RAN, request => expected);
        assert_eq!(server.run_count(), 1);
    }

    fn remove_peer(routes: impl Routes) -> impl Routes {
        move |router: Router| {
            routes.clone()(router).layer(from_fn(|mut request: HttpRequest, next: Next| {
                request.extensions_mut().remove::<ConnectInfo<SocketAddr>>();
                next.run(request)
            }))
        }
    }
}
