//! The host name that the client asked for.

use crate::server::*;

#[tokio::test]
async fn default_key_tells_public_host_names_apart() {
    let routes = guarded!(expire = 60);
    let to = |server: &TestServer, host| server.from(1).host(host);
    let forwarded = |server: &TestServer, name, value| to(server, "lb.example").header(name, value);
    pairs! { TestServer::in_memory(routes), |s|
        to(&s, "a.shop.example"), to(&s, "b.shop.example") => new;
        to(&s, "a.localhost:3000"), to(&s, "b.localhost:3000") => new;
        to(&s, "1.shop.example"), to(&s, "2.shop.example") => new;
        to(&s, "a.shop.example"), to(&s, "A.Shop.Example.:8443") => repeat;
        to(&s, "10.0.0.1:80"), to(&s, "[2001:db8::1]:81") => repeat;
        to(&s, "203.0.113.1"), to(&s, "[::ffff:203.0.113.2]") => repeat;
        to(&s, "app-1:8080"), to(&s, "localhost") => repeat;
        to(&s, "ip-10-0-0-1.ec2.internal"), to(&s, "app.default.svc.cluster.local.") => repeat;
        to(&s, "app.default.svc:80"), to(&s, "app.service.consul") => repeat;
        forwarded(&s, "x-forwarded-host", "a.shop.example"), forwarded(&s, "x-forwarded-host", "b.shop.example") => new;
        forwarded(&s, "x-forwarded-host", "a.shop.example:443, edge.example"), to(&s, "a.shop.example") => repeat;
        forwarded(&s, "x-original-host", "a.shop.example"), to(&s, "a.shop.example") => repeat;
        forwarded(&s, "forwarded", r#"by="x,y";Host="a.shop.example:443", host=edge.example"#), to(&s, "a.shop.example") => repeat;
        forwarded(&s, "forwarded", "for=192.0.2.1"), to(&s, "lb.example") => repeat;
        forwarded(&s, "x-forwarded-host", "203.0.113.1"), to(&s, "app-1") => repeat;
    }
    let put = |server: &TestServer, host| Request::new("PUT", server.port, "/").host(host);
    pairs! { TestServer::in_memory(routes), |s|
        put(&s, "a.shop.example"), put(&s, "b.shop.example") => new;
    }
}

#[tokio::test]
async fn forwarded_host_from_an_untrusted_peer_is_ignored() {
    let routes = guarded!(expire = 60);
    let trusting =
        |network: &str| builder(Store::memory()).trusted_proxies([network.parse().unwrap()]);
    let to = |server: &TestServer, host| server.from(1).header("x-forwarded-host", host);
    pairs! { TestServer::start(trusting("10.0.0.0/8"), routes), |s|
        to(&s, "a.shop.example"), to(&s, "b.shop.example") => repeat;
    }
    pairs! { TestServer::start(trusting("127.0.0.0/8"), routes), |s|
        to(&s, "a.shop.example"), to(&s, "b.shop.example") => new;
    }
}

#[tokio::test]
async fn record_is_not_replayed_to_another_host() {
    for server in [
        TestServer::in_memory(guarded!(mode = replay)),
        TestServer::in_memory(guarded!(mode = replay, key = user_id, compare = false)),
    ] {
        let to = |host| server.from(1).host(host);
        expect!(to("a.shop.example") => RAN, to("b.shop.example") => RAN);
        assert_eq!(to("a.shop.example:443").send().await.text(), "run 1");
        assert_eq!(to("b.shop.example").send().await.text(), "run 2");
        assert_eq!(server.run_count(), 2);
    }
}

#[tokio::test]
async fn host_is_left_out_under_a_tenant_closure_or_an_explicit_key() {
    let with_tenant = || builder(Store::memory()).tenant(|request| header::<u32>(request, "x-t"));
    for (server, expected) in [
        (
            TestServer::start(with_tenant(), guarded!(expire = 60)),
            DUPLICATE,
        ),
        (
            TestServer::start(with_tenant(), guarded!(mode = replay)),
            REPLAYED,
        ),
        (
            TestServer::in_memory(guarded!(expire = 60, key = user_id)),
            DUPLICATE,
        ),
    ] {
        let to = |host| server.from(1).host(host);
        expect!(to("shop.example") => RAN, to("www.shop.example") => expected);
        assert_eq!(server.run_count(), 1);
    }
}

#[tokio::test]
async fn uri_authority_is_the_host_without_a_host_header() {
    let server = TestServer::in_memory(guarded!(expire = 60));
    let absolute = |host| server.post(&format!("http://{host}/orders")).host("");
    expect! {
        absolute("a.shop.example") => RAN,
        absolute("b.shop.example") => RAN,
        server.post("/orders").host("a.shop.example") => DUPLICATE,
    }
    assert_eq!(server.run_count(), 2);
}
