//! The client's address, with and without proxies.

use crate::server::*;

fn build_guard_behind(proxies: &[&str]) -> Builder {
    builder(Store::memory()).trusted_proxies(proxies.iter().map(|net| net.parse().unwrap()))
}

fn forward_for(server: &TestServer, chain: &str) -> Request {
    server.post("/").header("X-Forwarded-For", chain)
}

#[tokio::test]
async fn forwarding_header_counts_only_from_a_trusted_proxy() {
    let routes = guarded!(key = ip);
    pairs! { TestServer::start(build_guard_behind(&[]), routes), |s|
        forward_for(&s, "203.0.113.1"), forward_for(&s, "203.0.113.2") => repeat;
    }
    pairs! { TestServer::start(build_guard_behind(&["10.0.0.0/8"]), routes), |s|
        forward_for(&s, "203.0.113.1"), forward_for(&s, "203.0.113.2") => repeat;
    }
    pairs! { TestServer::start(build_guard_behind(&["127.0.0.0/8", "10.0.0.0/8"]), routes), |s|
        forward_for(&s, "203.0.113.1"), forward_for(&s, "198.51.100.9, 203.0.113.1") => repeat;
        forward_for(&s, "203.0.113.1"), forward_for(&s, "203.0.113.2") => new;
        forward_for(&s, "203.0.113.1"), forward_for(&s, "junk,203.0.113.1:4711 ,10.0.0.2") => repeat;
        forward_for(&s, "203.0.113.1"), forward_for(&s, "203.0.113.1").header("x-forwarded-for", "10.0.0.2") => repeat;
        forward_for(&s, "203.0.113.1"), forward_for(&s, "::ffff:203.0.113.1") => repeat;
        forward_for(&s, "2001:db8::1"), forward_for(&s, "[2001:DB8:0::1]:443") => repeat;
        forward_for(&s, "2001:db8::1"), forward_for(&s, "2001:db8::2") => new;
        forward_for(&s, "10.0.0.1"), forward_for(&s, "10.0.0.2") => new;
    }
    let server = TestServer::start(build_guard_behind(&["127.0.0.0/8"]), routes);
    expect! {
        forward_for(&server, "203.0.113.1, unknown") => "400 invalid_key",
        server.post("/").header("x-real-ip", "203.0.113.1") => "500 misconfigured",
    }
}

#[tokio::test]
async fn other_forwarding_headers_are_read_on_request() {
    let routes = guarded!(key = ip);
    let server = |name| {
        TestServer::start(
            build_guard_behind(&["127.0.0.0/8"]).forwarding_header(name),
            routes,
        )
    };
    let with =
        |server: &TestServer, name, value| forward_for(server, "192.0.2.1").header(name, value);
    pairs! { server("Forwarded"), |s|
        with(&s, "forwarded", "for=203.0.113.1"), with(&s, "forwarded", "for=203.0.113.2") => new;
        with(&s, "forwarded", r#"for="[2001:db8::1]""#),
            with(&s, "forwarded", r#"for=192.0.2.9, proto=https;For="[2001:db8::1]:80""#) => repeat;
    }
    pairs! { server("X-Real-IP"), |s|
        with(&s, "x-real-ip", "203.0.113.1"), with(&s, "x-real-ip", "203.0.113.2") => new;
    }
}

#[tokio::test]
async fn every_valid_forwarded_value_is_read() {
    let guard = build_guard_behind(&["127.0.0.0/8", "10.0.0.0/8"]).forwarding_header("forwarded");
    let server = TestServer::start(guard, guarded!(key = ip));
    let send_with = |value| server.post("/").header("forwarded", value);
    expect!(send_with("for=192.0.2.43") => RAN);
    for value in [
        r#"for="192.0.2.43:_abc""#,
        r#"for=192.0.2.43;ext="a,b""#,
        r#"ext="a;for=192.0.2.9, \"b\\";for=192.0.2.43"#,
        r#"for="192.0.2\.43", , for=10.0.0.1;by="x,y""#,
        r#"for="unterminated, for=192.0.2.43;proto=https"#,
        r#"for="unterminated, for="192.0.2.43:80""#,
    ] {
        assert_eq!(
            send_with(value).send().await.summary(),
            DUPLICATE,
            "{value}"
        );
    }
    expect! {
        send_with(r#"for="[2001:db8::1]:_p""#) => RAN,
        send_with(r#"for="[2001:db8::1]""#) => DUPLICATE,
        send_with("for=unknown") => "400 missing_key",
        send_with(r#"for="_hidden:_port", for=10.0.0.1"#) => "400 missing_key",
        send_with("for=192.0.2.43, proto=https") => "400 missing_key",
        send_with("for=junk") => "400 invalid_key",
    }
    assert_eq!(server.run_count(), 2);
}

#[tokio::test]
async fn undeclared_proxy_is_500_for_ip_and_the_forwarded_client_for_caller() {
    let server = TestServer::in_memory(guarded!(key = ip));
    expect!(forward_for(&server, "203.0.113.1") => "500 misconfigured", server.post("/") => RAN);
    assert!(server.log.get_text().contains(".trusted_proxies("));

    let routes = guarded!();
    pairs! { TestServer::in_memory(routes), |s|
        forward_for(&s, "203.0.113.1"), forward_for(&s, "203.0.113.2") => new;
        forward_for(&s, "10.0.0.1, 203.0.113.1"), forward_for(&s, "10.0.0.1, 203.0.113.2") => new;
        forward_for(&s, "10.0.0.1"), forward_for(&s, "10.0.0.2") => new;
        forward_for(&s, "203.0.113.1:1000"), forward_for(&s, "203.0.113.1:2000") => repeat;
    }
}
