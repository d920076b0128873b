//! What a refused client and the log are told.

use serde_json::json;

use crate::server::*;

#[tokio::test]
async fn repeat_gets_problem_details_and_no_retry_after() {
    let server = TestServer::in_memory(guarded!(expire = 10));
    expect!(server.from("secret-ann") => RAN);
    let refusal = server.from("secret-ann").send().await;
    let mut problem = refusal.json();
    let remaining = problem.as_object_mut().unwrap().remove("remaining_ms");
    assert!((5000..=10_000).contains(&remaining.unwrap().as_u64().unwrap()));
    let key = problem.as_object_mut().unwrap().remove("key").unwrap();
    assert_eq!(find_log_lines(key.as_str().unwrap()).len(), 1);
    let expected = json!({
        "type": "about:blank", "title": "Conflict", "status": 409,
        "detail": "This request was already received.", "code": "duplicate_request",
    });
    assert_eq!(problem, expected);
    assert_eq!(
        refusal.header("content-type"),
        Some("application/problem+json")
    );
    assert_eq!(refusal.header("retry-after"), None);
    assert!(server.log.get_text().contains("duplicate_request"));
    assert!(!server.log.get_text().contains("secret-ann"));
}

#[tokio::test]
async fn browser_gets_a_page_and_the_message_stays_text() {
    let server = TestServer::in_memory(guarded!(message = "<b>\"慢\" & steady", status = 429));
    expect!(server.from("ann") => RAN);
    for (accept, is_page) in [
        (
            "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
            true,
        ),
        ("TEXT/HTML, */*", true),
        ("application/json, text/html", false),
        ("text/html;q=0.1, */*", false),
        ("text/html;q=0", false),
        ("*/*", false),
        ("html;;", false),
    ] {
        let refusal = server.from("ann").header("accept", accept).send().await;
        assert_eq!(refusal.status, 429);
        if is_page {
            assert_eq!(
                refusal.header("content-type"),
                Some("text/html; charset=utf-8")
            );
            assert!(
                refusal
                    .text()
                    .contains("<h1>&lt;b>\"慢\" &amp; steady</h1>")
            );
        } else {
            assert_eq!(refusal.json()["detail"], "<b>\"慢\" & steady", "{accept}");
        }
    }
    assert_eq!(server.run_count(), 1);
}

#[tokio::test]
async fn missing_part_is_refused_and_never_a_shared_key() {
    let redis = Redis::start().await;
    let server = TestServer::on(
        redis.store(),
        guarded!(key = (user_id, session, header("X-Device"))),
    );
    let signed_in = server.from("ann").header("x-session", "s");
    expect! {
        server.post("/") => "401 missing_identity",
        server.from("").header("x-session", "s") => "401 missing_identity",
        server.from("ann") => "401 missing_identity",
        signed_in => "400 missing_key",
        signed_in.header("x-device", "") => "400 missing_key",
    }
    assert_eq!((server.run_count(), redis.keys().await.len()), (0, 0));
}

#[tokio::test]
async fn identity_without_a_source_is_500_even_where_missing_is_allowed() {
    let bare = || NoRepeat::builder(Store::memory());
    for (server, fix) in [
        (
            TestServer::start(bare(), guarded!(key = user_id, on_missing = allow)),
            ".user_id(|req|",
        ),
        (
            TestServer::start(bare(), guarded!(key = optional(session))),
            ".session(|req|",
        ),
    ] {
        expect!(server.from("ann") => "500 misconfigured");
        assert_eq!(server.run_count(), 0);
        assert!(server.log.get_text().contains(fix));
    }
}
