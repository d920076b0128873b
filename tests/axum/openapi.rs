//! The header and the refusals in the documents that utoipa and aide generate.

use aide::axum::{ApiRouter, routing as api};
use no_repeat_runtime::{IdempotencyKeyHeader, Policy, Refusal};
use serde_json::{Value, json};
use utoipa::OpenApi;

use crate::server::*;

const API: Policy = Policy::replay().optional_key();

/// Whether the operation requires the header, if it has one, and its problem+json statuses.
fn summarize_operation(
    document: &impl serde::Serialize,
    path: &str,
    method: &str,
) -> (Value, String) {
    let document = serde_json::to_value(document).unwrap();
    let operation = document["paths"][path][method].as_object().unwrap();
    let parameters = operation
        .get("parameters")
        .and_then(Value::as_array)
        .into_iter()
        .flatten();
    let headers: Vec<_> = parameters
        .filter(|it| it["name"] == "Idempotency-Key" && it["in"] == "header")
        .collect();
    assert!(headers.len() < 2 && headers.iter().all(|it| it.get("example").is_none()));
    let responses = operation["responses"].as_object().unwrap();
    assert!(
        responses.contains_key("200"),
        "the handler's own response stays"
    );
    let is_problem = |response: &Value| {
        response["content"]["application/problem+json"]["schema"]["properties"]["code"].is_object()
    };
    let mut statuses: Vec<_> = responses
        .iter()
        .filter(|it| is_problem(it.1))
        .map(|it| &**it.0)
        .collect();
    statuses.sort_unstable();
    (
        headers
            .first()
            .map_or(Value::Null, |it| (it["required"] == true).into()),
        statuses.join(" "),
    )
}

#[test]
#[expect(dead_code, reason = "only the documents of the handlers are used")]
fn utoipa_documents_the_middleware_and_a_single_handler() {
    #[utoipa::path(method(get, post), path = "/orders", responses((status = 200)))]
    fn orders() {}
    #[utoipa::path(post, path = "/pay", params(IdempotencyKeyHeader), responses((status = 200), Refusal))]
    fn pay() {}
    #[derive(OpenApi)]
    #[openapi(paths(orders, pay), modifiers(&API))]
    struct Document;

    let document = Document::openapi();
    assert_eq!(
        summarize_operation(&document, "/orders", "post"),
        (json!(false), "400 409 422 503".into())
    );
    assert_eq!(
        summarize_operation(&document, "/orders", "get"),
        (json!(null), String::new())
    );
    assert_eq!(
        summarize_operation(&document, "/pay", "post"),
        (json!(true), "400 409 422 503".into())
    );
}

#[tokio::test]
async fn aide_documents_guarded_handlers_and_the_middleware() {
    #[no_repeat_commit(mode = replay)]
    async fn pay(_: Submission, amount: String) -> Result<String, Refusal> {
        Ok(amount)
    }
    #[no_repeat_commit(status = 429)]
    async fn vote() -> String {
        String::new()
    }
    aide::generate::on_error(|error| panic!("{error}"));
    let mut document = aide::openapi::OpenApi::default();
    let router = ApiRouter::new()
        .api_route("/orders", api::post(pay))
        .api_route("/vote", api::post(vote))
        .api_route(
            "/plain",
            api::get(async || String::new()).put(async || String::new()),
        )
        .finish_api(&mut document);
    assert_eq!(
        summarize_operation(&document, "/orders", "post"),
        (json!(true), "400 409 422 503".into())
    );
    assert_eq!(
        summarize_operation(&document, "/vote", "post"),
        (json!(null), "429 503".into())
    );

    API.document_aide_api(&mut document);
    assert_eq!(
        summarize_operation(&document, "/plain", "put"),
        (json!(false), "400 409 422 503".into())
    );
    assert_eq!(
        summarize_operation(&document, "/plain", "get"),
        (json!(null), String::new())
    );

    let server = TestServer::with_app(builder(Store::memory()), |layer| router.layer(layer));
    expect!(server.from("ann") => "200", server.from("ann") => "200 replayed");
}
