//! Bodies, and the limits on them.

use crate::server::*;

#[tokio::test]
async fn formatting_makes_no_difference_and_every_value_does() {
    let routes = guarded!();
    let json = |server: &TestServer, text: &str| server.post("/").json(text);
    let typed =
        |server: &TestServer, content_type, text: &str| server.post("/").body(content_type, text);
    let (deep, latin) = (
        "[".repeat(100_000),
        "application/x-www-form-urlencoded; charset=ISO-8859-1",
    );
    pairs! { TestServer::in_memory(routes), |s|
        json(&s, r#"{"a":1,"b":"é"}"#), json(&s, r#"{ "b": "\u00e9", "a": 1 }"#) => repeat;
        json(&s, r#"{"a":1,"b":2}"#), typed(&s, "Application/JSON ; charset=utf-8", r#"{"b":2,"a":1}"#) => repeat;
        typed(&s, "application/ld+json", r#"{"a":1,"b":2}"#), typed(&s, "Application/LD+JSON", r#"{"b":2,"a":1}"#) => repeat;
        json(&s, "123456789012345678901234567890"), json(&s, "123456789012345678901234567891") => new;
        json(&s, "[1,2]"), json(&s, "[2,1]") => new;
        json(&s, r#"{"a":1,"a":2}"#), json(&s, r#"{"a":2,"a":1}"#) => new;
        json(&s, r#"{"a":[1,2]}"#), json(&s, r#"{"a":[1,2]}"#).in_chunks(1) => repeat;
        json(&s, "{broken"), json(&s, "{broken").in_chunks(2) => repeat;
        json(&s, "{broken"), json(&s, "{ broken") => new;
        json(&s, &deep), json(&s, &deep) => repeat;
        json(&s, &deep), json(&s, &format!("{deep} ")) => new;
        json(&s, ""), s.post("/") => repeat;
        json(&s, "[1]").header("content-encoding", "br"), json(&s, "[ 1]").header("content-encoding", "br") => new;
        typed(&s, "text/plain", "[1]"), typed(&s, "text/plain", "[ 1]") => new;
        s.post("/").form("b&a&".repeat(250_001)), s.post("/").form("a&b&".repeat(250_001)) => new;
        s.post("/").form("t=1&t=2"), s.post("/").form("t=2&t=1") => new;
        s.post("/").form("a=x+y&b=2"), s.post("/").form("b=2&a=x%20y") => repeat;
        s.post("/").form("a=%C3%A9"), typed(&s, latin, "a=%E9") => repeat;
    }
}

#[tokio::test]
async fn extractor_reads_under_its_own_limit_alone() {
    #[no_repeat_commit]
    async fn by_default(work: Work, text: Json<String>) -> HttpResponse {
        assert_eq!(text.len(), 1_500_000);
        work.run().await
    }
    #[no_repeat_commit(max_body = 1000)]
    async fn past_max_body(work: Work, _: Json<String>) -> HttpResponse {
        work.run().await
    }
    let text = format!("\"{}\"", "x".repeat(1_500_000));
    for (server, expected_after_reformatting) in [
        (TestServer::in_memory(routes!(by_default)), DUPLICATE),
        (TestServer::in_memory(routes!(past_max_body)), RAN),
    ] {
        expect! {
            server.post("/").json(&*text) => RAN,
            server.post("/").json(&*text) => DUPLICATE,
            server.post("/").json(format!(" {text}")) => expected_after_reformatting,
        }
    }
}

#[tokio::test]
async fn body_that_the_guard_holds_is_refused_past_max_body() {
    #[no_repeat_commit]
    async fn handler(work: Work) -> HttpResponse {
        work.run().await
    }
    let server = TestServer::start(builder(Store::memory()).max_body(1000), routes!(handler));
    let sized = |size| server.post("/").body("text/plain", vec![b'x'; size]);
    expect! {
        sized(1000) => RAN,
        sized(1001) => "413 body_too_large",
        sized(1001).in_chunks(100) => "413 body_too_large",
    }
    // The declared length is enough: the guard does not wait for the body.
    let mut connection = Connection::open(server.port).await.unwrap();
    let bytes = sized(5000).bytes();
    connection
        .write(&bytes[..bytes.len() - 5000])
        .await
        .unwrap();
    assert_eq!(connection.response().await.unwrap().status, 413);
    assert_eq!(server.run_count(), 1);
    assert!(
        server
            .log
            .get_text()
            .contains("raise `max_body`, or leave `body` out of `key`")
    );
}

#[tokio::test]
async fn body_that_is_cut_short_claims_nothing() {
    #[no_repeat_commit]
    async fn lenient(work: Work, _: Option<Json<String>>) -> HttpResponse {
        work.run().await
    }
    let redis = Redis::start().await;
    for server in [
        TestServer::on(redis.store(), guarded!()),
        TestServer::on(redis.store(), routes!(lenient)),
    ] {
        let whole = server.post("/").json("\"some tea\"");
        for request in [whole.clone(), whole.in_chunks(4)] {
            let (bytes, mut connection) = (
                request.bytes(),
                Connection::open(server.port).await.unwrap(),
            );
            connection.write(&bytes[..bytes.len() - 6]).await.unwrap();
            connection.finish_writing().await;
            assert!(
                connection
                    .response()
                    .await
                    .map_or(true, |response| response.status == 400)
            );
        }
        assert_eq!((server.run_count(), redis.keys().await.len()), (0, 0));
    }
}
