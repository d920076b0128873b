//! Bodies, under each of actix-web's extractors.

use actix_multipart::{
    Multipart,
    form::{MultipartForm, tempfile::TempFile},
};
use actix_web::{dev::Service, web};
use futures_util::TryStreamExt;

use crate::server::*;

#[derive(MultipartForm)]
struct Upload {
    file: TempFile,
}

#[actix_web::test]
async fn upload_counts_by_name_and_content_at_any_size() {
    #[no_repeat_commit(expire = 60)]
    async fn handler(form: MultipartForm<Upload>, work: Work) -> HttpResponse {
        assert_eq!(form.file.size, 30_000_000);
        work.run().await
    }
    let server = TestServer::in_memory(routes!(handler));
    let mut file = vec![b'x'; 30_000_000];
    expect! {
        upload(&server, "one", "a.bin", &file) => RAN,
        upload(&server, "another-boundary", "a.bin", &file) => DUPLICATE,
        upload(&server, "one", "b.bin", &file) => RAN,
    }
    *file.last_mut().unwrap() = b'y';
    expect!(upload(&server, "one", "a.bin", &file) => RAN);
    assert_eq!(server.run_count(), 3);
}

#[actix_web::test]
async fn each_extractor_gets_what_was_sent_in_any_position() {
    macro_rules! check {
        ($body:ident: $extractor:ty => $read:expr, $request:expr) => {{
            #[no_repeat_commit]
            async fn first($body: $extractor, work: Work) -> HttpResponse {
                assert_eq!($read, "tea");
                work.run().await
            }
            #[no_repeat_commit]
            async fn last(work: Work, $body: $extractor) -> HttpResponse {
                assert_eq!($read, "tea");
                work.run().await
            }
            for server in [TestServer::in_memory(routes!(first)), TestServer::in_memory(routes!(last))] {
                let request: fn(&TestServer) -> Request = $request;
                expect!(request(&server).in_chunks(1) => RAN, request(&server) => DUPLICATE);
                assert_eq!(server.run_count(), 1);
            }
        }};
    }
    async fn first_field(mut parts: Multipart) -> web::Bytes {
        let mut field = parts.try_next().await.unwrap().unwrap();
        field.bytes(100).await.unwrap().unwrap()
    }
    let text = |server: &TestServer| server.post("/").body("text/plain", "tea");
    let file = |server: &TestServer| upload(server, "b", "a", b"tea");
    check!(it: web::Json<String> => *it, |server| server.post("/").json("\"tea\""));
    check!(it: web::Form<Vec<(String, String)>> => it[0].1, |server| server.post("/").form("a=tea"));
    check!(it: web::Bytes => it, text);
    check!(it: String => it, text);
    check!(it: web::Payload => it.to_bytes().await.unwrap(), text);
    check!(it: Multipart => first_field(it).await, file);
    check!(it: MultipartForm<Upload> => std::fs::read_to_string(&it.file.file).unwrap(), file);
}

#[actix_web::test]
async fn body_that_a_middleware_has_taken_is_500_and_not_one_key_for_all() {
    let server = TestServer::in_memory(|config: &mut ServiceConfig| {
        let scope = web::scope("")
            .configure(guarded!())
            .wrap_fn(|mut request, next| {
                let taken = actix_web::HttpMessage::take_payload(&mut request);
                let response = next.call(request);
                async move { (response.await, taken).0 }
            });
        config.service(scope);
    });
    let order = server.post("/").json("1");
    expect!(order => "500 misconfigured", order.in_chunks(1) => "500 misconfigured");
    assert_eq!(server.run_count(), 0);
}
