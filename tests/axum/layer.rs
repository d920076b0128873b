//! The layer's closures, what counts as a failure, and what a request keeps when its client leaves.

use axum::{
    extract::{FromRequestParts, Request as HttpRequest},
    middleware::{Next, from_fn},
    response::{IntoResponse, Redirect},
};
use http::{StatusCode, request::Parts};
use serde_json::json;

use crate::{server::*, shared::disconnects::assert_finishes_once};

#[tokio::test]
async fn err_is_a_failure_whatever_its_status_and_however_the_type_is_written() {
    async fn attempt(work: Work) -> Result<HttpResponse, Redirect> {
        let response = work.run().await;
        work.header::<u8>("x-err")
            .map_or(Ok(response), |_| Err(Redirect::to("/form")))
    }
    type Reply = Result<HttpResponse, Redirect>;
    #[no_repeat_commit]
    async fn aliased(work: Work) -> Reply {
        attempt(work).await
    }
    #[no_repeat_commit]
    async fn opaque(work: Work) -> impl IntoResponse {
        attempt(work).await
    }
    #[no_repeat_commit]
    async fn any_error(work: Work) -> axum::response::Result<impl IntoResponse> {
        Ok(attempt(work).await?)
    }
    for server in [
        TestServer::in_memory(routes!(aliased)),
        TestServer::in_memory(routes!(opaque)),
        TestServer::in_memory(routes!(any_error)),
    ] {
        expect! {
            server.post("/").header("x-err", 1) => "303",
            server.post("/").header("x-status", 303) => "303",
            server.post("/") => DUPLICATE,
        }
        assert_eq!(server.run_count(), 2);
    }
}

#[tokio::test]
async fn user_id_sees_what_an_extractor_has_disconnected_in_any_position() {
    #[derive(Clone)]
    struct Claims(String);
    impl<S: Sync> FromRequestParts<S> for Claims {
        type Rejection = StatusCode;

        async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
            let claims = Self(header(parts, "x-token").ok_or(StatusCode::FORBIDDEN)?);
            parts.extensions.insert(claims.clone());
            Ok(claims)
        }
    }
    #[no_repeat_commit(key = user_id)]
    async fn first(_: Claims, work: Work, _: String) -> HttpResponse {
        work.run().await
    }
    #[no_repeat_commit(key = user_id)]
    async fn last(work: Work, _: Claims) -> HttpResponse {
        work.run().await
    }
    let guard = || {
        builder(Store::memory())
            .user_id(|request| Some(request.extensions.get::<Claims>()?.0.clone()))
    };
    for server in [
        TestServer::start(guard(), routes!(first)),
        TestServer::start(guard(), routes!(last)),
    ] {
        let by = |token| server.post("/").header("x-token", token);
        expect!(server.post("/") => "403", by("a") => RAN, by("b") => RAN, by("a") => DUPLICATE);
        assert_eq!(server.run_count(), 2);
    }
}

#[tokio::test]
async fn on_reject_sees_the_request_and_may_return_any_response() {
    let server = TestServer::with_app(builder(Store::memory()), |layer| {
        guarded!()(Router::new()).layer(layer.on_reject(|request, refusal| {
            let body = json!({ "path": request.uri.path(), "code": refusal.code() });
            (refusal.status(), Json(body))
        }))
    });
    expect!(server.post("/orders") => RAN);
    let refusal = server.post("/orders").send().await;
    let expected = json!({ "path": "/orders", "code": "duplicate_request" });
    assert_eq!(
        (refusal.status, refusal.json(), server.run_count()),
        (409, expected, 1)
    );
}

#[tokio::test]
async fn submission_works_as_the_last_argument_and_beside_the_body() {
    #[no_repeat_commit]
    async fn last(work: Work, submission: Submission) -> HttpResponse {
        submission.keep();
        work.run().await
    }
    #[no_repeat_commit]
    async fn in_a_tuple(work: Work, (submission, _): (Submission, String)) -> HttpResponse {
        submission.keep();
        work.run().await
    }
    for server in [
        TestServer::in_memory(routes!(last)),
        TestServer::in_memory(routes!(in_a_tuple)),
    ] {
        expect!(server.post("/").header("x-status", 500) => "500", server.post("/") => DUPLICATE);
        assert_eq!(server.run_count(), 1);
    }
}

#[tokio::test]
async fn handler_keeps_its_task_locals_when_its_client_leaves() {
    tokio::task_local!(static LOCALE: &'static str);
    #[no_repeat_commit(mode = replay)]
    async fn handler(work: Work) -> HttpResponse {
        work.run().await;
        respond(201, &[], LOCALE.get())
    }
    let server = TestServer::in_memory(|router| {
        let set = |request: HttpRequest, next: Next| LOCALE.scope("fr", next.run(request));
        routes!(handler)(router).layer(from_fn(set))
    });
    server.start_paused(&server.from("ann")).await.reset();
    assert_finishes_once(&server).await;
    assert_eq!(server.from("ann").send().await.text(), "fr");
}

#[tokio::test]
async fn handler_that_hangs_after_its_client_has_disconnected_is_ended_once() {
    #[no_repeat_commit]
    async fn hangs(work: Work) -> HttpResponse {
        work.run().await
    }
    let server = TestServer::start(builder(Store::memory()).max_hold(ms(500)), routes!(hangs));
    server.start_paused(&server.post("/")).await.reset();
    wait_until("it is ended", async || {
        !find_log_lines("::hangs").is_empty()
    })
    .await;
    sleep(ms(300)).await;
    server.counter.resume_handlers();
    sleep(ms(100)).await;
    assert_eq!(
        (server.run_count(), server.counter.finished_count()),
        (1, 0)
    );
    let lines = find_log_lines("::hangs");
    assert_eq!(
        lines
            .iter()
            .filter(|it| it.contains("cancelled at max_hold"))
            .count(),
        1
    );
}
