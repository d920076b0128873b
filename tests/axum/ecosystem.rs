//! The attribute beside the crates that apps use with axum.

use axum::{debug_handler, extract::State, routing};
use http::StatusCode;
use tower_http::{limit::RequestBodyLimitLayer, timeout::TimeoutLayer};
use tower_sessions::{MemoryStore, Session, SessionManagerLayer};
use utoipa::OpenApi;

use crate::{server::*, shared::disconnects::assert_finishes_once};

#[tokio::test]
async fn stacks_with_debug_handler_in_either_order() {
    #[debug_handler]
    #[no_repeat_commit]
    async fn above(State(shop): State<u8>, work: Work, Json(sku): Json<u8>) -> HttpResponse {
        assert_eq!((shop, sku), (7, 1));
        work.run().await
    }
    #[no_repeat_commit]
    #[debug_handler]
    async fn below(State(shop): State<u8>, work: Work, Json(sku): Json<u8>) -> HttpResponse {
        assert_eq!((shop, sku), (7, 1));
        work.run().await
    }
    #[no_repeat_commit]
    #[debug_handler]
    async fn state_last(work: Work, State(shop): State<u8>) -> HttpResponse {
        assert_eq!(shop, 7);
        work.run().await
    }
    let server = TestServer::in_memory(|router: Router| {
        let routes = Router::new()
            .route("/above", routing::post(above))
            .route("/below", routing::post(below))
            .route("/last", routing::post(state_last));
        router.merge(routes.with_state(7))
    });
    for path in ["/above", "/below", "/last"] {
        let request = server.post(path).json("1");
        expect!(request => RAN, request => DUPLICATE);
    }
    assert_eq!(server.run_count(), 3);
}

#[tokio::test]
async fn stacks_with_instrument_in_either_order() {
    #[tracing::instrument(name = "traced", skip(work), err)]
    #[no_repeat_commit]
    async fn above(work: Work, Path(path): Path<String>) -> Result<HttpResponse, StatusCode> {
        work.run().await;
        Err(StatusCode::IM_A_TEAPOT)
    }
    #[no_repeat_commit(on_failure = keep)]
    #[tracing::instrument(name = "traced", skip(work), err)]
    async fn below(work: Work, Path(path): Path<String>) -> Result<HttpResponse, StatusCode> {
        work.run().await;
        Err(StatusCode::IM_A_TEAPOT)
    }
    let above = TestServer::in_memory(routes!(above));
    let below = TestServer::in_memory(routes!(below));
    expect!(above.post("/a") => "418", below.post("/b") => "418", below.post("/b") => DUPLICATE);
    assert_eq!((above.run_count(), below.run_count()), (1, 1));
    assert_eq!(find_log_lines(r#"traced{path="a"}"#).len(), 1);
    assert_eq!(find_log_lines(r#"traced{path="b"}"#).len(), 1);
}

#[tokio::test]
async fn stacks_with_utoipa_in_either_order() {
    #[utoipa::path(post, path = "/above", responses((status = 201)))]
    #[no_repeat_commit]
    async fn above(work: Work, _note: Json<Vec<u32>>) -> HttpResponse {
        work.run().await
    }
    #[no_repeat_commit(max_body = 4 * 1024)]
    #[utoipa::path(post, path = "/below", responses((status = 201)))]
    async fn below(work: Work, _note: Json<Vec<u32>>) -> HttpResponse {
        work.run().await
    }
    #[derive(OpenApi)]
    #[openapi(paths(above, below))]
    struct Api;

    let server = TestServer::in_memory(|router: Router| {
        let router = router.route("/above", routing::post(above));
        router.route("/below", routing::post(below))
    });
    let api = serde_json::to_value(Api::openapi()).unwrap();
    for path in ["/above", "/below"] {
        let request = server.post(path).json("[1]");
        expect!(request => RAN, request => DUPLICATE);
        let body = &api["paths"][path]["post"]["requestBody"];
        assert_eq!(
            body["content"]["application/json"]["schema"]["type"],
            "array"
        );
    }
    assert_eq!(server.run_count(), 2);
}

#[tokio::test]
async fn takes_the_session_from_tower_sessions() {
    async fn visit(session: Session) {
        session.insert("seen", true).await.unwrap();
    }
    let guard =
        builder(Store::memory()).session(|request| request.extensions.get::<Session>()?.id());
    let server = TestServer::start(guard, |router| {
        let router = guarded!(key = session)(router).route("/visit", routing::post(visit));
        router.layer(SessionManagerLayer::new(MemoryStore::default()))
    });
    for _visitor in 0..2 {
        let page = server.post("/visit").send().await;
        let cookie = page.header("set-cookie").unwrap().split_once(';');
        let order = server.post("/").header("cookie", cookie.unwrap().0);
        expect!(order => RAN, order => DUPLICATE);
    }
    expect!(server.post("/") => "401 missing_identity");
    assert_eq!(server.run_count(), 2);
}

#[tokio::test]
async fn handler_finishes_after_a_timeout_layer_fires_on_either_side_of_the_guards() {
    let timeout = TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, ms(500));
    let routes = guarded!(mode = replay);
    let inside = TestServer::in_memory(move |router| routes(router).layer(timeout));
    let outside = TestServer::with_app(builder(Store::memory()), |layer| {
        routes(Router::new()).layer(layer).layer(timeout)
    });
    for server in [inside, outside] {
        expect!(server.from("ann").header("x-pause", 1) => "504");
        assert_finishes_once(&server).await;
    }
}

#[tokio::test]
async fn body_past_a_limit_layer_is_still_413() {
    #[no_repeat_commit]
    async fn handler(work: Work, _: Bytes) -> HttpResponse {
        work.run().await
    }
    let server = TestServer::in_memory(|router| {
        routes!(handler)(router).layer(RequestBodyLimitLayer::new(10))
    });
    let sized = |size| server.post("/").body("text/plain", vec![b'x'; size]);
    expect!(sized(11).in_chunks(4) => "413", sized(10).in_chunks(4) => RAN);
    assert_eq!(server.run_count(), 1);
}
