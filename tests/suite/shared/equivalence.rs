//! What makes two requests the same, beyond their caller and their bytes.

use crate::server::*;

const KEY_REUSED: &str = "422 key_reused";

#[actix_web::test]
async fn put_patch_and_delete_repeat_only_the_last_accepted_one() {
    let redis = Redis::start().await;
    for store in [Store::memory(), redis.store()] {
        let server = TestServer::on(store, guarded!(expire = 10));
        let send = |method, value| {
            Request::new(method, server.port, "/volume")
                .header("x-user", "ann")
                .json(value)
        };
        expect! {
            send("PUT", "1") => RAN,
            send("PUT", "1") => DUPLICATE,
            send("PUT", "2") => RAN,
            send("PUT", "1") => RAN,
            send("PUT", " 1") => DUPLICATE,
            send("DELETE", "") => RAN,
            send("DELETE", "") => DUPLICATE,
            send("PUT", "1") => RAN,
            send("PATCH", "1") => RAN,
            send("POST", "1") => RAN,
            send("POST", "2") => RAN,
            send("POST", "1") => DUPLICATE,
            send("PATCH", "1") => DUPLICATE,
        }
        assert_eq!(server.run_count(), 8);

        // A slow first request neither refuses a different one, nor takes the key back from it.
        let slow = server.start_paused(&send("PUT", "3")).await;
        expect!(send("PUT", "3") => DUPLICATE, send("PUT", "4") => RAN);
        assert_eq!(server.finish(slow).await, RAN);
        expect!(send("PUT", "4") => DUPLICATE, send("PUT", "3") => RAN);

        let different = (10..30)
            .map(|value| Request::new("PUT", server.port, "/other").json(value.to_string()));
        assert_eq!(count(&send_concurrently(different).await, RAN), 20);
        assert_eq!(
            count(&send_concurrently(vec![send("PUT", "5"); 20]).await, RAN),
            1
        );
    }
}

#[actix_web::test]
async fn headers_that_change_the_meaning_count_wherever_the_body_does() {
    for (name, one, other) in [
        ("Content-Range", "bytes 0-2/6", "bytes 3-5/6"),
        ("Upload-Offset", "0", "3"),
        ("X-Goog-Upload-Offset", "0", "3"),
        ("If-Match", "\"1\"", "\"2\""),
        ("X-HTTP-Method-Override", "PUT", "DELETE"),
        ("X-Organization-Id", "1", "2"),
        ("OpenAI-Organization", "org-a", "org-b"),
        ("X-Scope-OrgID", "1", "2"),
        ("X-Org", "1", "2"),
        ("X-Tenant", "a", "b"),
        ("TenantId", "a", "b"),
        ("X-Workspace-Slug", "a", "b"),
        ("Stripe-Account", "acct_1", "acct_2"),
        ("X-Goog-User-Project", "a", "b"),
        ("X-Shopify-Shop-Domain", "a.example", "b.example"),
        ("X-Team-Id", "1", "2"),
        ("x_company_id", "1", "2"),
        ("X-Store-Code", "de", "fr"),
        ("Content-Type", "image/png", "text/csv"),
        (
            "Content-Type",
            "application/json",
            "application/merge-patch+json",
        ),
        (
            "Content-Type",
            "text/plain",
            "text/plain; charset=ISO-8859-1",
        ),
    ] {
        for (server, repeat, different) in [
            (TestServer::in_memory(guarded!()), DUPLICATE, RAN),
            (
                TestServer::in_memory(guarded!(mode = replay, key = (user_id, body))),
                REPLAYED,
                RAN,
            ),
            (
                TestServer::in_memory(guarded!(mode = replay)),
                REPLAYED,
                KEY_REUSED,
            ),
        ] {
            let with = |value| match name {
                "Content-Type" => server.from("ann").body(value, "[1]"),
                _ => server.from("ann").json("[1]").header(name, value),
            };
            expect!(with(one) => RAN, with(one) => repeat);
            assert_eq!(
                with(other).send().await.summary(),
                different,
                "{name}: {other}"
            );
            assert_eq!(server.run_count(), 1 + usize::from(different == RAN));
        }
    }
}

#[actix_web::test]
async fn per_request_header_with_a_tenant_word_in_its_name_does_not_count() {
    let server = TestServer::in_memory(guarded!(mode = replay));
    expect!(server.from("ann") => RAN);
    for name in [
        "X-Tenant-Trace-Id",
        "X-Account-Signature",
        "X-Shop-Request-Id",
        "X-Org-Timestamp",
        "X-Project-Nonce",
        "X-Geo-ASN-Org",
        "X-Shopify-Webhook-Id",
        "X-Original-Url",
        "X-Forwarded-For",
    ] {
        let response = server.from("ann").header(name, 1).send().await;
        assert_eq!(response.summary(), REPLAYED, "{name}");
    }
    assert_eq!(server.run_count(), 1);
}

#[actix_web::test]
async fn empty_container_is_a_missing_key_part() {
    #[no_repeat_commit(key = event["id"])]
    async fn alone(work: Work, event: Json<serde_json::Value>) -> HttpResponse {
        work.run().await
    }
    #[no_repeat_commit(mode = replay, key = (shared, event["sender"], event["id"]), compare = false)]
    async fn shared(work: Work, event: Json<serde_json::Value>) -> HttpResponse {
        work.run().await
    }
    #[no_repeat_commit(mode = replay, key = (shared, event["sender"], optional(event["id"])))]
    async fn optional(work: Work, event: Json<serde_json::Value>) -> HttpResponse {
        work.run().await
    }
    let send_id = async |server: &TestServer, id: &str| {
        let event = format!(r#"{{"sender":"a","id":{id}}}"#);
        server.post("/").json(event).send().await.summary()
    };

    let server = TestServer::in_memory(routes!(alone));
    for id in ["[]", "{}", "[[], {}]", r#"[" ", null]"#, r#"{"a":null}"#] {
        assert_eq!(send_id(&server, id).await, "400 missing_key", "{id}");
    }
    for id in ["[0]", "[false]", r#"["", "a"]"#, r#"{"a":"","b":{"c":1}}"#] {
        assert_eq!(send_id(&server, id).await, RAN, "{id}");
    }
    assert_eq!(server.run_count(), 4);

    let shared = TestServer::in_memory(routes!(shared));
    let optional = TestServer::in_memory(routes!(optional));
    for id in ["[]", "{}"] {
        assert_eq!(send_id(&shared, id).await, "400 missing_key", "{id}");
        assert_eq!(send_id(&optional, id).await, RAN, "{id}");
    }
    assert_eq!((shared.run_count(), optional.run_count()), (0, 2));
}

#[actix_web::test]
async fn empty_container_is_a_missing_key_part_of_a_function() {
    #[no_repeat_runtime::no_repeat_commit(guard = guard, group = "ship", key = (topic, id), mode = replay)]
    async fn ship(
        guard: &NoRepeat,
        topic: &str,
        id: &serde_json::Value,
    ) -> Result<String, no_repeat_runtime::Refusal> {
        Ok(id.to_string())
    }
    let guard = NoRepeat::builder(Store::memory()).build();
    for (id, expected) in [
        ("[]", Err("missing_key")),
        ("{}", Err("missing_key")),
        ("[1]", Ok("[1]")),
    ] {
        let result = ship(&guard, "orders", &id.parse().unwrap()).await;
        assert_eq!(
            result.as_deref().map_err(|refusal| refusal.code()),
            expected
        );
    }
}

#[actix_web::test]
async fn key_that_is_only_a_blank_value_is_missing() {
    #[no_repeat_commit(mode = replay, key = (shared, work.header::<String>("x-event").map(|id| id.replace('_', " "))), compare = false)]
    async fn hook(work: Work) -> HttpResponse {
        work.run().await
    }
    #[no_repeat_commit(key = (user_id, String::new()))]
    async fn order(work: Work) -> HttpResponse {
        work.run().await
    }
    let (hook, order) = (
        TestServer::in_memory(routes!(hook)),
        TestServer::in_memory(routes!(order)),
    );
    expect! {
        hook.post("/").header("x-event", "") => "400 missing_key",
        hook.post("/").header("x-event", "__") => "400 missing_key",
        hook.post("/").header("x-event", "a") => RAN,
        order.from("ann") => RAN,
        order.from("ann") => DUPLICATE,
    }
    assert_eq!((hook.run_count(), order.run_count()), (1, 1));
}

#[actix_web::test]
async fn doubled_header_and_parameters_leave_the_key_as_it_is() {
    let server = TestServer::in_memory(guarded!(mode = replay));
    let key = |key| {
        server
            .post("/")
            .header("x-user", "ann")
            .header("idempotency-key", key)
    };
    expect! {
        key("k-1") => RAN,
        key("k-1, k-1") => REPLAYED,
        key("k-1,k-1,k-1") => REPLAYED,
        key(r#""k-1", "k-1""#) => REPLAYED,
        key("k-1").header("idempotency-key", r#""k-1""#) => REPLAYED,
        key(r#""k-1";v=1"#) => REPLAYED,
        key("a,b") => RAN,
        key("a,b, a,b") => REPLAYED,
    }
    assert_eq!(server.run_count(), 2);

    let server = TestServer::in_memory(guarded!(key = header("x-event")));
    expect!(server.post("/").header("x-event", "1") => RAN, server.post("/").header("x-event", "1, 1") => DUPLICATE);
}

#[actix_web::test]
async fn preflight_and_probe_spend_no_key_of_a_group() {
    let server = TestServer::in_memory(guarded!(key = user_id, group = "pay"));
    let by = |method| Request::new(method, server.port, "/").header("x-user", "ann");
    assert_eq!(by("HEAD").start().await.head().await.unwrap().status, 201);
    expect!(by("OPTIONS") => RAN, by("OPTIONS") => RAN, by("POST") => RAN, by("POST") => DUPLICATE);
    assert_eq!(server.run_count(), 4);
}
