//! The two Java designs that the attribute mirrors.

use serde_json::json;

use crate::server::*;

#[actix_web::test]
async fn no_repeat_commit_keeps_the_key_whatever_happens_and_lets_anonymous_callers_pass() {
    let redis = Redis::start().await;
    let guard = builder(redis.store()).on_reject(|_, refusal| {
        let left = refusal.remaining().map(|left| left.as_secs() < 10);
        HttpResponse::Ok().json(json!({ "code": refusal.status().as_u16(), "left": left }))
    });
    let routes = guarded!(
        expire = 10,
        key = (user_id, session),
        on_missing = allow,
        on_failure = keep
    );
    let server = TestServer::start(guard, routes);
    let by = |method, target, session| {
        let request = Request::new(method, server.port, target).header("x-user", "ann");
        request.header("x-session", session)
    };
    expect!(by("POST", "/a", 1).header("x-status", 500) => "500");
    sleep(ms(5)).await;
    assert_eq!(
        by("POST", "/a", 1).send().await.json(),
        json!({ "code": 409, "left": true })
    );
    expect! {
        by("POST", "/a", 2) => RAN,
        by("POST", "/b", 1) => RAN,
        by("PUT", "/a", 1) => RAN,
        server.post("/a") => RAN,
        server.post("/a") => RAN,
    }
    assert_eq!((server.run_count(), redis.keys().await.len()), (6, 4));
}

#[actix_web::test]
async fn repeat_submit_is_per_method_and_deletes_its_key_in_finally() {
    let redis = Redis::start().await;
    let by_ip = guarded!(
        mode = in_flight,
        expire = 5,
        key = ip,
        group = "save",
        prefix = "repeat_submit:"
    );
    let by_user = guarded!(
        mode = in_flight,
        expire = 5,
        key = user_id,
        group = "save",
        prefix = "repeat_submit:"
    );
    for (server, other_user) in [
        (TestServer::on(redis.store(), by_ip), IN_PROGRESS),
        (TestServer::on(redis.store(), by_user), RAN),
    ] {
        let first = server
            .start_paused(&server.from("ann").header("x-status", 500))
            .await;
        let key = redis.get_only_key().await;
        assert!(key.starts_with("repeat_submit:save:"));
        assert!((3000..=5000).contains(&redis.run::<u64>(&format!("PTTL {key}")).await));
        expect! {
            server.post("/another/path").header("x-user", "ann") => IN_PROGRESS,
            server.from("bob") => other_user,
        }
        assert_eq!(server.finish(first).await, "500");
        assert!(redis.keys().await.is_empty());
        assert_eq!(server.run_count(), 1 + usize::from(other_user == RAN));
    }
}
