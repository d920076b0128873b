//! CSRF and CAPTCHA tokens, which are new on each page or click and do not count.

use crate::server::*;

fn build_multipart(server: &TestServer, fields: &[(&str, &str)]) -> Request {
    let encode_part = |(disposition, value): &(&str, &str)| {
        format!("--b\r\nContent-Disposition: form-data; {disposition}\r\n\r\n{value}\r\n")
    };
    let body = fields.iter().map(encode_part).collect::<String>() + "--b--\r\n";
    server
        .from("ann")
        .body("multipart/form-data; boundary=b", body)
}

/// A form, a multipart form, a query and a JSON object, each with the field `name` and one other.
fn build_requests(server: &TestServer, name: &str, value: &str, sku: &str) -> [Request; 4] {
    let fields = format!("{name}={value}&sku={sku}");
    let disposition = format!("name=\"{name}\"");
    [
        server.from("ann").form(&*fields),
        build_multipart(server, &[(&disposition, value), ("name=\"sku\"", sku)]),
        server
            .post(&format!("/orders?{fields}"))
            .header("x-user", "ann"),
        server
            .from("ann")
            .json(format!(r#"{{"{name}":"{value}","sku":"{sku}"}}"#)),
    ]
}

#[tokio::test]
async fn only_csrf_and_captcha_fields_are_left_out() {
    for (name, is_counted) in [
        ("_csrf", false),
        ("csrf_token", false),
        ("csrfToken", false),
        ("csrfmiddlewaretoken", false),
        ("authenticity_token", false),
        ("__RequestVerificationToken", false),
        ("_token", false),
        ("order[_token]", false),
        ("g-recaptcha-response", false),
        ("cf-turnstile-response", false),
        ("token", true),
        ("card_token", true),
        ("order[token]", true),
        ("csrf_enabled", true),
        ("nonce", true),
    ] {
        let server = TestServer::in_memory(guarded!(expire = 60));
        for index in 0..4 {
            let build = |value, sku| build_requests(&server, name, value, sku)[index].clone();
            let is_new = is_new(&server, &build("t1", "tea"), &build("t2", "tea")).await;
            assert_eq!(is_new, is_counted, "{name} in request {index}");
            expect!(build("t1", "rice") => RAN);
        }
    }
}

#[tokio::test]
async fn data_under_a_token_name_still_counts() {
    let routes = guarded!(expire = 60);
    let json = |server: &TestServer, text: &str| server.from("ann").json(text);
    let file = r#"name="_csrf"; filename="a.txt""#;
    pairs! { TestServer::in_memory(routes), |s|
        json(&s, r#"{"csrf":true}"#), json(&s, r#"{"csrf":false}"#) => new;
        json(&s, r#"{"a":{"_csrf":"1"}}"#), json(&s, r#"{"a":{"_csrf":"2"}}"#) => new;
        json(&s, r#"[{"_csrf":"1"}]"#), json(&s, r#"[{"_csrf":"2"}]"#) => new;
        json(&s, r#"{"_csrf":"1"}"#), json(&s, "{}") => repeat;
        build_multipart(&s, &[(file, "1")]), build_multipart(&s, &[(file, "2")]) => new;
    }
}

#[tokio::test]
async fn retry_with_a_new_token_is_replayed() {
    let server = TestServer::in_memory(guarded!(mode = replay));
    expect! {
        server.from("ann").form("sku=tea&_csrf=1") => RAN,
        server.from("ann").form("sku=tea&_csrf=2") => REPLAYED,
        server.from("ann").form("sku=rice&_csrf=1") => "422 key_reused",
    }
    assert_eq!(server.run_count(), 1);
}
