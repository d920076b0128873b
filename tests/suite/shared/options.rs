//! The attribute's options, the builder's settings and `Submission`.

use std::time::Duration;

use no_repeat_runtime::OnStoreError;

use super::arguments::{DROPPED, Permit};
use crate::server::*;

#[tokio::test]
async fn key_is_the_prefix_the_group_and_a_hash_with_the_default_ttl() {
    let redis = Redis::start().await;
    let own_prefix = builder(redis.store()).prefix("shop:");
    let cases = [
        (TestServer::on(redis.store(), guarded!()), "no_repeat:", 3),
        (
            TestServer::start(own_prefix, guarded!(group = "pay", expire = "2h")),
            "shop:pay:",
            7200,
        ),
        (
            TestServer::on(redis.store(), guarded!(prefix = "{a}", mode = replay)),
            "(a)",
            86400,
        ),
        (
            TestServer::on(redis.store(), guarded!(expire = Duration::MAX)),
            "no_repeat:",
            3_153_600_000,
        ),
    ];
    for (server, prefix, seconds) in cases {
        expect!(server.from("ann") => RAN);
        let key = redis.get_only_key().await;
        assert_eq!(key.strip_prefix(prefix).map(str::len), Some(22), "{key}");
        let ttl: u64 = redis.run(&format!("PTTL {key}")).await;
        assert!(
            (seconds * 1000 - 1000..=seconds * 1000).contains(&ttl),
            "{ttl}"
        );
        redis.run::<()>("FLUSHALL").await;
    }
}

#[tokio::test]
async fn round_trips_are_one_for_window_and_a_replay_and_two_otherwise() {
    async fn trips(routes: impl Routes) -> [usize; 2] {
        let redis = Redis::start().await;
        let relay = Relay::start(redis.port);
        let server =
            TestServer::with_workers(1, builder(Store::redis(relay.url()).unwrap()), routes);
        let mut counts = Vec::new();
        for user in ["warm", "ann", "ann"] {
            server.from(user).send().await;
            counts.push(relay.round_trips());
        }
        [counts[1] - counts[0], counts[2] - counts[1]]
    }
    assert_eq!(trips(guarded!()).await, [1, 1]);
    assert_eq!(trips(guarded!(mode = in_flight)).await, [2, 2]);
    assert_eq!(trips(guarded!(mode = replay)).await, [2, 1]);
}

#[tokio::test]
async fn when_and_expire_see_the_arguments() {
    #[derive(serde::Deserialize)]
    struct Form {
        window: Option<u64>,
    }
    #[no_repeat_commit(when = form.window.is_some(), expire = ms(form.window.unwrap()))]
    async fn handler(form: Query<Form>, work: Work) -> HttpResponse {
        work.run().await
    }
    let server = TestServer::in_memory(routes!(handler));
    expect! {
        server.post("/") => RAN,
        server.post("/") => RAN,
        server.post("/?window=0") => "500 misconfigured",
        server.post("/?window=400") => RAN,
        server.post("/?window=400") => DUPLICATE,
    }
    sleep(ms(450)).await;
    expect!(server.post("/?window=400") => RAN);
    assert_eq!(server.run_count(), 4);
}

#[tokio::test]
async fn is_failure_releases_the_key_behind_a_success_status() {
    let guard = builder(Store::memory())
        .is_failure(|response, body| status(response) == 201 && body == Some(b"run 1"));
    let server = TestServer::start(guard, guarded!());
    expect!(server.from("ann") => RAN, server.from("ann") => RAN, server.from("ann") => DUPLICATE);
    assert_eq!(server.run_count(), 2);
}

#[tokio::test]
async fn submission_overrules_the_response() {
    macro_rules! server {
        ($($options:tt)*) => {{
            #[no_repeat_commit($($options)*)]
            async fn handler(submission: Submission, work: Work) -> HttpResponse {
                assert!(submission.key().unwrap().starts_with("no_repeat:"));
                assert!(!submission.is_lost());
                let response = work.run().await;
                if response.status() == 303 { submission.release() } else { submission.keep() }
                response
            }
            TestServer::in_memory(routes!(handler))
        }};
    }
    for (server, kept) in [
        (server!(), DUPLICATE),
        (server!(mode = replay), "503 replayed"),
    ] {
        expect! {
            server.from("ann").header("x-status", 303) => "303",
            server.from("ann").header("x-status", 503) => "503",
            server.from("ann") => kept,
        }
        assert_eq!(server.run_count(), 2);
    }
}

#[tokio::test]
async fn report_only_runs_everything_and_logs_what_it_would_refuse() {
    let guard = || builder(Store::memory()).report_only(true);
    for server in [
        TestServer::start(guard(), guarded!(key = user_id)),
        TestServer::start(guard(), guarded!(mode = replay)),
        TestServer::start(guard(), guarded!(mode = replay, key = session)),
    ] {
        let request = server.from("ann").header("x-session", "s");
        let first = server.start_paused(&request).await;
        let repeat = tokio::time::timeout(ms(3000), request.send()).await;
        assert_eq!(repeat.expect("no repeat waits").summary(), RAN);
        assert_eq!(server.finish(first).await, RAN);
        expect!(request => RAN, server.post("/") => RAN);
        assert_eq!(server.run_count(), 4);
        assert_eq!(server.log.get_text().matches("would refuse").count(), 3);
    }
}

#[tokio::test]
async fn stopped_redis_is_503_unless_the_app_or_the_attribute_allows() {
    let mut redis = Redis::start().await;
    let guard = |choice| {
        builder(redis.store())
            .timeout(ms(200))
            .on_store_error(choice)
    };
    let cases = [
        (TestServer::on(redis.store(), guarded!()), UNAVAILABLE),
        (
            TestServer::start(guard(OnStoreError::Allow), guarded!()),
            RAN,
        ),
        (
            TestServer::start(
                guard(OnStoreError::Reject),
                guarded!(on_store_error = allow),
            ),
            RAN,
        ),
        (
            TestServer::start(
                guard(OnStoreError::Allow),
                guarded!(on_store_error = reject),
            ),
            UNAVAILABLE,
        ),
    ];
    expect!(cases[0].0.from("ann") => RAN);
    redis.process.kill();
    for (server, summary) in cases {
        let runs = server.run_count();
        let response = server.from("ann").send().await;
        assert_eq!(response.summary(), summary);
        assert_eq!(
            response.header("retry-after").is_some(),
            summary == UNAVAILABLE
        );
        assert_eq!(server.run_count() - runs, usize::from(summary == RAN));
        assert!(server.guard.check().await.is_err());
    }
}

#[tokio::test]
async fn arguments_live_until_the_body_ends_and_drop_last_to_first() {
    #[no_repeat_commit]
    async fn handler(_: Permit<1>, _unused: Permit<2>, work: Work) -> HttpResponse {
        let response = work.run().await;
        DROPPED.lock().unwrap().push(0);
        response
    }
    let server = TestServer::in_memory(routes!(handler));
    server.start_paused(&server.post("/")).await.reset();
    sleep(ms(100)).await;
    server.counter.resume_handlers();
    server.guard.drain().await;
    assert_eq!(*DROPPED.lock().unwrap(), [0, 2, 1]);
}

#[tokio::test]
async fn metrics_count_each_outcome_by_handler() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new();
    let metrics = recorder.install_recorder().unwrap();
    #[no_repeat_commit(mode = replay, on_missing = allow)]
    async fn counted(work: Work) -> HttpResponse {
        work.run().await
    }
    let mut redis = Redis::start().await;
    let guard = builder(redis.store());
    let server = TestServer::start(guard, routes!(counted));
    let first = server.start_paused(&server.from("ann")).await;
    expect!(server.from("ann") => IN_PROGRESS);
    redis.run::<()>("FLUSHALL").await;
    let lost = format!(r#"{}::counted",code="",outcome="lost"}} 1"#, module_path!());
    wait_until("it is lost", async || metrics.render().contains(&lost)).await;
    server.finish(first).await;
    expect! {
        server.from("ann") => REPLAYED,
        server.from("ann").json("1") => "422 key_reused",
        server.post("/") => RAN,
    }
    redis.process.kill();
    expect!(server.from("ann") => UNAVAILABLE);

    let text = metrics.render();
    for (outcome, code) in [
        ("accepted", ""),
        ("duplicate", "request_in_progress"),
        ("replayed", ""),
        ("invalid", "key_reused"),
        ("unguarded", ""),
        ("store_error", "store_unavailable"),
        ("lost", ""),
    ] {
        let labels = format!(
            r#"handler="{}::counted",code="{code}",outcome="{outcome}""#,
            module_path!()
        );
        assert!(
            text.contains(&format!("no_repeat_requests_total{{{labels}}} 1\n")),
            "{text}"
        );
    }
    assert!(text.contains(r#"no_repeat_store_seconds_count{operation="claim"}"#));
}
