//! Bodies, under each of axum's extractors.

use axum::{
    Form,
    body::{Body, HttpBody, to_bytes},
    extract::{DefaultBodyLimit, Multipart, Request as HttpRequest},
};

use crate::server::*;

async fn first_field(mut parts: Multipart) -> Bytes {
    let field = parts.next_field().await.unwrap().unwrap();
    field.bytes().await.unwrap()
}

#[tokio::test]
async fn each_extractor_gets_what_was_sent() {
    macro_rules! check {
        ($body:ident: $extractor:ty => $read:expr, $request:expr) => {{
            #[no_repeat_commit]
            async fn handler(work: Work, $body: $extractor) -> HttpResponse {
                assert_eq!($read, "tea");
                work.run().await
            }
            let server = TestServer::in_memory(routes!(handler));
            let request: fn(&TestServer) -> Request = $request;
            expect!(request(&server).in_chunks(1) => RAN, request(&server) => DUPLICATE);
            assert_eq!(server.run_count(), 1);
        }};
    }
    let text = |server: &TestServer| server.post("/").body("text/plain", "tea");
    check!(it: Json<String> => *it, |server| server.post("/").json("\"tea\""));
    check!(it: Form<Vec<(String, String)>> => it[0].1, |server| server.post("/").form("a=tea"));
    check!(it: Bytes => it, text);
    check!(it: String => it, text);
    check!(it: Body => to_bytes(it, 100).await.unwrap(), text);
    check!(it: HttpRequest => to_bytes(it.into_body(), 100).await.unwrap(), text);
    check!(it: Multipart => first_field(it).await, |server| upload(server, "b", "a", b"tea"));
}

#[tokio::test]
async fn body_still_tells_its_length() {
    #[no_repeat_commit]
    async fn forward(work: Work, body: Body) -> HttpResponse {
        assert_eq!(body.size_hint().exact(), Some(3));
        work.run().await
    }
    let server = TestServer::in_memory(routes!(forward));
    expect!(server.post("/").json("123") => RAN, server.post("/").json("123") => DUPLICATE);
    assert_eq!(server.run_count(), 1);
}

#[tokio::test]
async fn upload_counts_by_name_and_content() {
    #[no_repeat_commit(expire = 60)]
    async fn handler(work: Work, parts: Multipart) -> HttpResponse {
        assert_eq!(first_field(parts).await.len(), 5_000_000);
        work.run().await
    }
    let server =
        TestServer::in_memory(|router| routes!(handler)(router).layer(DefaultBodyLimit::disable()));
    let mut file = vec![b'x'; 5_000_000];
    expect! {
        upload(&server, "one", "a.bin", &file) => RAN,
        upload(&server, "another-boundary", "a.bin", &file) => DUPLICATE,
        upload(&server, "one", "b.bin", &file) => RAN,
    }
    *file.last_mut().unwrap() = b'y';
    expect!(upload(&server, "one", "a.bin", &file) => RAN);
    assert_eq!(server.run_count(), 3);
}
