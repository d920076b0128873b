//! Keys are a stored format. A change to any value here needs a new format version.
//!
//! `tests/run` also runs this with serde_json's `preserve_order` and `arbitrary_precision` on.

use std::{
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
};

use actix_web::{App, test, test::TestRequest, web};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use no_repeat_runtime::{NoRepeat, Store, Submission, no_repeat_commit};
use serde_json::Value;

/// The key of `request`, from user 7 at 192.0.2.1, under these options.
macro_rules! key {
    ($request:expr, ($($argument:ident: $type:ty),*), $($options:tt)*) => {{
        #[no_repeat_commit($($options)*)]
        async fn handler(submission: Submission, $($argument: $type),*) -> String {
            submission.key().unwrap().to_owned()
        }
        let guard = NoRepeat::builder(Store::memory())
            .user_id(|request| (!request.headers().contains_key("x-anonymous")).then_some(7))
            .session(|request| request.headers().contains_key("x-session").then_some("s"))
            .tenant(|request| request.headers().contains_key("x-tenant").then_some("acme"));
        let app = App::new().app_data(guard.build()).default_service(web::to(handler));
        let request = $request.peer_addr("192.0.2.1:5".parse().unwrap()).to_request();
        let key = test::call_and_read_body(&test::init_service(app).await, request).await;
        String::from_utf8(key.to_vec()).unwrap()
    }};
}

fn post(headers: &[(&str, &str)]) -> TestRequest {
    let request = TestRequest::post().uri("/orders?b=2&a=x+y");
    headers
        .iter()
        .fold(request, |request, line| request.append_header(*line))
}

fn post_body(content_type: &str, body: impl Into<String>) -> TestRequest {
    post(&[("content-type", content_type)]).set_payload(body.into())
}

#[derive(serde::Serialize)]
enum Shape {
    Unit,
    Newtype(Option<char>),
    Tuple(i128, f32),
    Struct {
        set: HashSet<u8>,
        map: HashMap<bool, ()>,
    },
}

fn build_shapes() -> [Shape; 4] {
    let (set, map) = ([3, 1, 2].into(), [(true, ()), (false, ())].into());
    [
        Shape::Unit,
        Shape::Newtype(Some('é')),
        Shape::Tuple(-1, 0.5),
        Shape::Struct { set, map },
    ]
}

#[actix_web::test]
async fn keys_of_format_1() {
    const JSON: &str = r#"{"z": [1, -2, 2.50, 1e3, null, true], "a": {"y": "\u00e9\"", "x": 18446744073709551615}}"#;
    const PARTS: &str = "--b\r\nContent-Disposition: form-data; name=\"f\"\r\n\r\ntea\r\n--b--\r\n";
    let long = format!(r#"{{"b": "{}", "a": 1}}"#, "x".repeat(2000));
    let anonymous = ("x-anonymous", "1");
    let keys = [
        key!(post(&[]), (), key = user_id),
        key!(
            post(&[("x-tenant", "1")]),
            (),
            key = user_id,
            mode = in_flight,
            group = "pay",
            prefix = "shop:"
        ),
        key!(post(&[("idempotency-key", "\"k\"")]), (), mode = replay),
        key!(
            post(&[("x-session", "1"), ("x-a", "1")]),
            (),
            key = (header("x-a"), optional(header("x-b")), ip, session)
        ),
        key!(post(&[anonymous, ("authorization", "Bearer t")]), (),),
        key!(post(&[anonymous, ("cookie", "b=2; a=1")]), (),),
        key!(post(&[anonymous, ("x-api-key", "k")]), (),),
        key!(post_body("application/json", JSON), (),),
        key!(post_body("application/json", long), (),),
        key!(
            post_body("application/x-www-form-urlencoded", "b=%21&a=1"),
            (),
        ),
        key!(post_body("multipart/form-data; boundary=b", PARTS), (),),
        key!(post_body("multipart/form-data; boundary=c", PARTS), (),),
        key!(post_body("text/plain", "tea"), (),),
        key!(post_body("application/json", JSON), (json: web::Json<Value>), key = json),
        key!(post(&[]), (user_id: String), key = (user_id, build_shapes())),
    ];
    assert_eq!(keys.join("\n"), include_str!("format-1.keys").trim_end());
}

/// The key for a hash input with `fields`, written as docs/formats.md describes it.
fn derive_documented_key(fields: &[(u8, &[u8])]) -> String {
    let mut input = vec![1];
    for (tag, bytes) in fields {
        input.extend([*tag, bytes.len().try_into().unwrap()]);
        input.extend(*bytes);
    }
    let hash = blake3::hash(&input);
    format!(
        "no_repeat:{}",
        URL_SAFE_NO_PAD.encode(&hash.as_bytes()[..16])
    )
}

#[actix_web::test]
async fn keys_of_format_3() {
    let request = post(&[
        ("host", "A.Shop.Example:443"),
        ("authorization", "Basic YTpi"),
        ("cookie", "mp_1f_mixpanel=1; app_auth=a; XSRF-TOKEN=t"),
        ("x-org", "acme"),
        ("content-type", "application/x-www-form-urlencoded"),
    ]);
    let address = Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped().octets();
    let body_digest = [b"f", &blake3::hash(b"&\x03sku\x03tea").as_bytes()[..]].concat();
    let expected = derive_documented_key(&[
        (1, &[1]),
        (22, b"a.shop.example"),
        (4, b"POST"),
        (5, b"/orders"),
        (10, b"basic YTpi"),
        (9, &address),
        (11, b"app_auth=a"),
        (12, b"&\x01a\x03x y&\x01b\x012"),
        (17, &body_digest),
        (14, b"x-org"),
        (15, b"acme"),
    ]);

    #[no_repeat_commit]
    async fn handler(submission: Submission) -> String {
        submission.key().unwrap().to_owned()
    }
    let app = App::new().app_data(NoRepeat::builder(Store::memory()).build());
    let app = test::init_service(app.default_service(web::to(handler))).await;
    let request = request.peer_addr("192.0.2.1:5".parse().unwrap());
    let request = request.set_payload("_csrf=t&sku=tea").to_request();
    assert_eq!(test::call_and_read_body(&app, request).await, expected);
}
