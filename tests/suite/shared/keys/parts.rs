//! Paths, queries, identities, headers and expressions.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::server::*;

#[tokio::test]
async fn path_and_query_count_as_the_handler_sees_them() {
    let routes = guarded!();
    pairs! { TestServer::in_memory(routes), |s|
        s.post("/orders/1/pay"), s.post("/orders/2/pay") => new;
        s.post("/orders/1/pay"), s.post("/orders/%31/p%61y") => repeat;
        s.post("/p/a%2Fb/c"), s.post("/p/a/b%2Fc") => new;
        s.post("/p/a%2Fb"), s.post("/p/a%2fb") => repeat;
        s.post("/p/a%252Fb"), s.post("/p/a%252fb") => new;
        s.post("/p"), Request::new("PUT", s.port, "/p") => new;
        s.post("/?a=1&b=2"), s.post("/?b=2&a=1") => repeat;
        s.post("/?a=x+y"), s.post("/?%61=x%20y&") => repeat;
        s.post("/?a=x+y"), s.post("/?a=x%2By") => new;
        s.post("/?a=1&b=2"), s.post("/?a=1%26b%3D2") => new;
        s.post("/?t=1&t=2"), s.post("/?t=2&t=1") => new;
        s.post("/?q=%D6%D0"), s.post("/?q=%CE%C4") => new;
    }
    pairs! { TestServer::in_memory(guarded!(group = "pay")), |s|
        s.post("/orders/1/pay"), s.post("/orders/2/pay") => repeat;
    }
}

#[tokio::test]
async fn caller_is_the_first_identity_there_is() {
    let routes = guarded!();
    pairs! { TestServer::in_memory(routes), |s|
        s.from("ann"), s.from("bob") => new;
        s.from("ann").header("cookie", "a=1"), s.from("ann").header("cookie", "a=2") => repeat;
        s.from("ann"), s.post("/orders").header("x-session", "ann") => new;
        s.post("/").header("x-session", 1), s.post("/").header("x-session", 2) => new;
        s.post("/").header("authorization", "Bearer a"), s.post("/").header("authorization", "Bearer A") => new;
        s.post("/").header("authorization", "Bearer a"), s.post("/").header("Authorization", "bearer  a") => repeat;
        s.post("/").header("X-Api-Key", 1), s.post("/").header("X-Api-Key", 2) => new;
        s.post("/").header("satoken", 1), s.post("/").header("satoken", 2) => new;
        s.post("/").header("x-user-id", 1), s.post("/").header("x-user-id", 2) => new;
        s.post("/").header("x-request-id", 1), s.post("/").header("x-request-id", 2) => repeat;
        s.post("/").header("idempotency-key", 1), s.post("/").header("sec-fetch-user", "?1") => repeat;
        s.post("/").header("cookie", "a=1"), s.post("/").header("cookie", "a=2") => new;
        s.post("/").header("cookie", "a=1; b=2"), s.post("/").header("cookie", "b=2").header("cookie", "a=1") => repeat;
    }
}

#[tokio::test]
async fn tenants_keep_their_users_apart() {
    let guard = || builder(Store::memory()).tenant(|request| header::<u32>(request, "x-tenant"));
    let routes = guarded!(key = user_id);
    pairs! { TestServer::start(guard(), routes), |s|
        s.from(1).header("x-tenant", 1), s.from(1).header("x-tenant", 2) => new;
        s.from(1).header("x-tenant", 11), s.from(11).header("x-tenant", 1) => new;
        s.from(1).header("x-tenant", 1), s.from(1).header("x-tenant", 1) => repeat;
    }
}

#[tokio::test]
async fn headers_never_run_together_and_may_be_optional() {
    let routes = guarded!(key = (optional(header("A")), optional(header("b"))));
    pairs! { TestServer::in_memory(routes), |s|
        s.post("/").header("a", "a:b").header("b", "c"), s.post("/").header("a", "a").header("b", "b:c") => new;
        s.post("/").header("a", 1), s.post("/").header("b", 1) => new;
        s.post("/").header("a", "1, 2"), s.post("/").header("A", 1).header("a", 2) => repeat;
        s.post("/"), s.post("/") => repeat;
    }
}

#[tokio::test]
async fn expressions_count_by_value() {
    #[derive(Default, Deserialize, Serialize)]
    #[serde(default)]
    struct Order {
        cart_id: Option<u64>,
        parts: (String, String),
        extras: HashMap<u8, Vec<HashSet<String>>>,
    }
    #[no_repeat_commit(key = (user_id, order.cart_id, order.parts.0, order.parts.1, order.extras))]
    async fn handler(work: Work, order: Json<Order>) -> HttpResponse {
        work.run().await
    }
    let order = |server: &TestServer, members: &str| {
        server
            .from("ann")
            .json(format!(r#"{{"cart_id":1,{members}}}"#))
    };
    pairs! { TestServer::in_memory(routes!(handler)), |s|
        order(&s, r#""time":1"#), order(&s, r#""time":2"#) => repeat;
        order(&s, r#""time":1"#), s.from("ann").json(r#"{"cart_id":2}"#) => new;
        order(&s, r#""parts":["a:b","c"]"#), order(&s, r#""parts":["a","b:c"]"#) => new;
        order(&s, r#""extras":{"1":[["a","b","c","d","e","f"]],"2":[],"3":[],"4":[]}"#),
            order(&s, r#""extras":{"4":[],"3":[],"2":[],"1":[["f","e","d","c","b","a"]]}"#) => repeat;
        order(&s, r#""extras":{"1":[["a"],["b"]]}"#), order(&s, r#""extras":{"1":[["b"],["a"]]}"#) => new;
    }
    let server = TestServer::in_memory(routes!(handler));
    expect!(server.from("ann").json("{}") => "400 missing_key");
}

#[tokio::test]
async fn expression_is_read_through_deref_and_null_is_missing() {
    #[no_repeat_commit(key = (path, &body, body["id"]), group = "all")]
    async fn handler(
        path: Path<String>,
        work: Work,
        body: Json<serde_json::Value>,
    ) -> HttpResponse {
        work.run().await
    }
    let server = TestServer::in_memory(routes!(handler));
    expect! {
        server.post("/a").json(r#"{"id":7}"#) => RAN,
        server.post("/a").json(r#"{"id":7}"#) => DUPLICATE,
        server.post("/a").json(r#"{"id":"7"}"#) => RAN,
        server.post("/b").json(r#"{"id":7}"#) => RAN,
        server.post("/a").json("{}") => "400 missing_key",
    }
    assert_eq!(server.run_count(), 3);
}

#[tokio::test]
async fn user_id_option_and_closure_agree() {
    #[no_repeat_commit(key = user_id, user_id = work.header::<u32>("x-id"))]
    async fn handler(work: Work) -> HttpResponse {
        work.run().await
    }
    let store = Store::memory();
    let by_option = TestServer::on(store.clone(), routes!(handler));
    let by_closure = TestServer::on(store, guarded!(key = user_id));
    expect! {
        by_option.from("ignored").header("x-id", 7) => RAN,
        by_closure.from(7) => DUPLICATE,
        by_option.from("ignored") => "401 missing_identity",
    }
    assert_eq!((by_option.run_count(), by_closure.run_count()), (1, 0));
}

#[tokio::test]
async fn argument_named_user_id_is_enough_alone_and_adds_to_the_signed_in_user() {
    #[no_repeat_commit(key = user_id, group = "follow")]
    async fn follow(user_id: Path<u32>, work: Work) -> HttpResponse {
        work.run().await
    }
    pairs! { TestServer::start(NoRepeat::builder(Store::memory()), routes!(follow)), |s|
        s.post("/1"), s.post("/1") => repeat;
        s.post("/1"), s.post("/2") => new;
    }
    pairs! { TestServer::in_memory(routes!(follow)), |s|
        s.post("/1").header("x-user", "ann"), s.post("/1").header("x-user", "bob") => new;
        s.post("/1").header("x-user", "ann"), s.post("/2").header("x-user", "ann") => new;
        s.post("/1").header("cookie", "a=1"), s.post("/1").header("cookie", "a=2") => new;
    }
}
