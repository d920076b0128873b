//! What only the middleware does. `GUARD_FORM=middleware` runs the other shared tests through it.

use std::{io::Read, time::Duration};

use futures_util::{StreamExt, stream};
use no_repeat_runtime::{KeyState, Policy, Refusal};

use crate::server::*;

const API: Policy = Policy::replay();
const REUSED: &str = "422 key_reused";

async fn create_order(work: Work, _: Json<u8>) -> HttpResponse {
    work.run().await
}

#[tokio::test]
async fn each_mode_runs_concurrent_repeats_once_with_no_set_up() {
    let redis = Redis::start().await;
    for (policy, concurrent, later) in [
        (Policy::window(), DUPLICATE, DUPLICATE),
        (Policy::in_flight(), IN_PROGRESS, RAN),
        (API, IN_PROGRESS, REPLAYED),
    ] {
        let server = TestServer::start(
            NoRepeat::builder(redis.store()),
            enforce(policy, unguarded()),
        );
        let request = server
            .post("/orders")
            .header("idempotency-key", 1)
            .json("1");
        let first = server.start_paused(&request).await;
        assert_eq!(
            count(
                &send_concurrently(vec![request.clone(); 20]).await,
                concurrent
            ),
            20
        );
        assert_eq!((&*server.finish(first).await, server.run_count()), (RAN, 1));
        expect!(request => later);
    }
}

#[tokio::test]
async fn methods_exclusions_and_an_optional_key_select_the_guarded_requests() {
    let is_guarded = async |server: &TestServer, method, path, key| {
        let request = Request::new(method, server.port, path).header("idempotency-key", key);
        expect!(request => RAN);
        request.send().await.is_replayed()
    };
    let server = TestServer::in_memory(enforce(API.optional_key(), unguarded()));
    for method in ["POST", "PUT", "PATCH", "DELETE", "GET", "OPTIONS"] {
        let expected = !matches!(method, "GET" | "OPTIONS");
        assert_eq!(
            is_guarded(&server, method, "/", "1").await,
            expected,
            "{method}"
        );
    }
    assert!(!is_guarded(&server, "POST", "/", "").await);

    let create = || {
        create_middleware(API)
            .methods(["get"])
            .exclude(|it| header::<u8>(it, "idempotency-key") == Some(9))
    };
    let server = TestServer::in_memory(wrap(create, unguarded()));
    assert!(is_guarded(&server, "GET", "/", "1").await);
    assert!(
        !is_guarded(&server, "GET", "/", "9").await && !is_guarded(&server, "POST", "/", "1").await
    );
    expect!(Request::new("GET", server.port, "/") => "400 missing_key");
}

#[tokio::test]
async fn one_caller_never_gets_the_response_of_another() {
    let server = TestServer::start(
        NoRepeat::builder(Store::memory()),
        enforce(API, unguarded()),
    );
    let anonymous = server.post("/orders").header("idempotency-key", 1);
    let mut callers = vec![anonymous.clone()];
    for (name, prefix) in [
        ("authorization", "Bearer "),
        ("authorization", "Basic "),
        ("x-api-key", ""),
        ("cookie", "id="),
    ] {
        callers.extend(
            ["YW5uOmFubmFubmFubmFubmFubg", "Ym9iOmJvYmJvYmJvYmJvYmJvYg"]
                .map(|it| anonymous.header(name, format!("{prefix}{it}"))),
        );
    }
    for _ in 0..2 {
        for (index, request) in callers.iter().enumerate() {
            assert_eq!(request.send().await.text(), format!("run {}", index + 1));
        }
    }
}

#[tokio::test]
async fn corrected_request_runs_under_the_same_key() {
    let server = TestServer::in_memory(enforce(API, routes!(create_order)));
    expect!(server.from("ann").json("?") => "400");
    for status in [401, 403, 404, 405, 413, 415, 422] {
        expect!(server.from("ann").json("1").header("x-status", status) => status.to_string());
    }
    expect! {
        server.from("ann").json("2") => RAN,
        server.from("ann").json(" 2") => REPLAYED,
        server.from("ann").json("3") => REUSED,
    }
    assert_eq!(server.run_count(), 8);
}

#[tokio::test]
async fn route_moves_between_the_attribute_and_the_middleware_with_its_records() {
    #[no_repeat_commit(policy = API, expire = 100)]
    async fn with_attribute(work: Work) -> HttpResponse {
        work.run().await
    }
    let redis = Redis::start().await;
    let attribute = TestServer::on(redis.store(), routes!(with_attribute));
    let middleware = TestServer::on(redis.store(), enforce(API, unguarded()));
    expect!(attribute.from("ann").json("1") => RAN, middleware.from("ann").json("1") => REPLAYED);
    let ttl: u64 = redis
        .run(&format!("TTL {}", redis.get_only_key().await))
        .await;
    assert!(
        (90..=100).contains(&ttl),
        "the attribute's option overrides the policy's"
    );
    expect!(middleware.from("bob").json("1") => RAN, attribute.from("bob").json("1") => REPLAYED);
}

#[tokio::test]
async fn inner_attribute_or_middleware_decides_alone_and_leaves_no_second_claim() {
    #[no_repeat_commit(mode = in_flight)]
    async fn toggle(work: Work) -> HttpResponse {
        work.run().await
    }
    let redis = Redis::start().await;
    for server in [
        TestServer::on(redis.store(), enforce(API, routes!(toggle))),
        TestServer::on(
            redis.store(),
            enforce(API, enforce(Policy::in_flight(), unguarded())),
        ),
    ] {
        let first = server.start_paused(&server.from("ann")).await;
        redis.get_only_key().await;
        expect!(server.from("ann") => IN_PROGRESS);
        assert_eq!(server.finish(first).await, RAN);
        expect!(server.from("ann") => RAN);
        assert_eq!((redis.keys().await.len(), server.run_count()), (0, 2));
    }
    let excluded = wrap(|| create_middleware(API).exclude(|_| true), unguarded());
    let server = TestServer::on(redis.store(), enforce(API, excluded));
    expect!(server.from("ann") => RAN, server.from("ann") => RAN);

    // Both derive the same key.
    let server = TestServer::on(redis.store(), enforce(API, enforce(API, unguarded())));
    expect!(server.from("ann") => RAN, server.from("ann") => REPLAYED);
    redis.get_only_key().await;
}

#[tokio::test]
async fn attribute_with_a_transaction_leaves_nothing_behind_after_a_crash() {
    #[no_repeat_commit(policy = API, transaction = tx)]
    async fn save(work: Work, tx: &mut sqlx::PgConnection) -> HttpResponse {
        sqlx::query("INSERT INTO orders VALUES (1)")
            .execute(tx)
            .await
            .unwrap();
        work.run().await
    }
    let (redis, postgres) = tokio::join!(Redis::start(), no_repeat_tests::sql::Postgres::start());
    postgres.run("CREATE TABLE orders (id int)").await;
    let [(crashed, link), (other, _link)] = [(); 2].map(|()| {
        let (to_redis, to_postgres) = (Relay::start(redis.port), Relay::start(postgres.port));
        let pool = sqlx::PgPool::connect_lazy(&postgres.url_at(to_postgres.port)).unwrap();
        let guard = builder(Store::redis(to_redis.url()).unwrap()).database(pool);
        (
            TestServer::start(guard, enforce(API, routes!(save))),
            [to_redis, to_postgres],
        )
    });
    let _abandoned = crashed.start_paused(&crashed.from("ann")).await;
    link.iter().for_each(|it| it.set(Link::Cut));
    assert_eq!(redis.keys().await.len(), 0);
    wait_until("the retry runs", async || {
        other.from("ann").status().await == 201
    })
    .await;
    expect!(other.from("ann") => REPLAYED);
    assert_eq!(postgres.run("SELECT count(*)::text FROM orders").await, "1");
}

#[tokio::test]
async fn compressed_response_is_replayed_in_a_coding_that_the_client_accepts() {
    async fn report(work: Work) -> HttpResponse {
        work.run().await;
        respond(201, &["content-type: text/plain"], "report ".repeat(50_000))
    }
    for server in [
        TestServer::in_memory(enforce(API, compressed(routes!(report)))),
        TestServer::in_memory(compressed(enforce(API, routes!(report)))),
    ] {
        for (user, accepted) in [
            ("ann", "gzip"),
            ("ann", "gzip"),
            ("ann", "br;q=0, gzip;q=0"),
            ("bob", ""),
            ("bob", ""),
        ] {
            let response = server
                .from(user)
                .header("accept-encoding", accepted)
                .send()
                .await;
            let mut text = String::from_utf8_lossy(&response.body).into_owned();
            if accepted == "gzip" {
                text.clear();
                flate2::read::GzDecoder::new(&response.body[..])
                    .read_to_string(&mut text)
                    .unwrap();
            }
            assert!(text == "report ".repeat(50_000), "{user} {accepted}");
        }
        assert_eq!(server.run_count(), 2);
    }
}

#[tokio::test]
async fn server_sent_events_reach_the_client_while_the_stream_is_open() {
    async fn subscribe(work: Work) -> HttpResponse {
        work.run().await;
        streamed(
            None,
            stream::iter([Bytes::from("data: 1\n\n")]).chain(stream::pending()),
        )
    }
    for policy in [Policy::window(), Policy::in_flight(), API] {
        let server = TestServer::in_memory(enforce(policy, routes!(subscribe)));
        let mut connection = server.from("ann").start().await;
        assert_eq!(connection.head().await.unwrap().status, 201);
        connection.read_until("data: 1").await.unwrap();
        assert_eq!(
            (server.from("ann").status().await, server.run_count()),
            (409, 1)
        );
    }
}

#[tokio::test]
async fn request_stream_that_waits_for_the_response_is_not_blocked() {
    for (policy, repeat) in [(Policy::window(), RAN), (API, REPLAYED)] {
        let server = TestServer::in_memory(enforce(policy, unguarded()));
        let bytes = server
            .from("ann")
            .body("application/x-ndjson", "1\n")
            .in_chunks(2)
            .bytes();
        for expected in [RAN, repeat] {
            let mut connection = Connection::open(server.port).await.unwrap();
            connection
                .write(bytes.strip_suffix(b"0\r\n\r\n").unwrap())
                .await
                .unwrap();
            assert_eq!(connection.response().await.unwrap().summary(), expected);
        }
    }
}

#[tokio::test]
async fn upload_above_max_body_passes_whole_and_is_compared_by_its_length_and_start() {
    async fn upload(work: Work, body: Bytes) -> HttpResponse {
        work.run().await;
        respond(201, &[], body)
    }
    let server = TestServer::in_memory(enforce(API.max_body(1000), routes!(upload)));
    let content = Vec::from_iter((0..=u8::MAX).cycle().take(20_000));
    let send = |user, content: &[u8]| server.from(user).body("image/png", content);
    assert!(send("ann", &content).send().await.body == content);
    assert!(send("bob", &content).in_chunks(700).send().await.body == content);
    expect! {
        send("ann", &content) => REPLAYED,
        send("bob", &content).in_chunks(300) => REPLAYED,
        send("ann", &content[..19_999]) => REUSED,
        send("ann", &[&content[..999], &[0], &content[1000..]].concat()) => REUSED,
    }
    assert_eq!(server.run_count(), 2);
}

#[tokio::test]
async fn request_continues_after_its_client_has_disconnected() {
    let server = TestServer::in_memory(enforce(API.wait(Duration::from_secs(20)), unguarded()));
    server.start_paused(&server.from("ann")).await.reset();
    let retry = server.from("ann").start().await;
    sleep(ms(200)).await;
    assert_eq!(
        (&*server.finish(retry).await, server.run_count()),
        (REPLAYED, 1)
    );
}

async fn run_steps(submission: Submission, work: Work) -> Result<HttpResponse, Refusal> {
    let charge = async |_: &str| Ok::<_, Refusal>(work.counter().run(|_| None).await.1);
    let charge = submission.run_step("charge", charge).await?;
    let key = format!("x-key: {}", submission.key().unwrap_or_default());
    Ok(respond(
        work.header("x-status").unwrap_or(201),
        &[&key],
        charge,
    ))
}

#[tokio::test]
async fn server_error_after_a_step_is_resumed_and_not_replayed_in_both_forms() {
    #[no_repeat_commit(mode = replay)]
    async fn checkout(submission: Submission, work: Work) -> Result<HttpResponse, Refusal> {
        run_steps(submission, work).await
    }
    for server in [
        TestServer::in_memory(routes!(checkout)),
        TestServer::in_memory(enforce(API, routes!(run_steps))),
        TestServer::in_memory(enforce(Policy::window(), routes!(checkout))),
    ] {
        let order = server.from("ann").json("100");
        let failure = order.header("x-status", 502).send().await;
        let state = server
            .guard
            .inspect(failure.header("x-key").unwrap())
            .await
            .unwrap();
        assert!(matches!(state, KeyState::Resumable { .. }), "{state:?}");
        expect!(server.from("ann").json("99900") => REUSED, order => RAN, order => REPLAYED);
        assert_eq!(server.run_count(), 1);
    }
    let server = TestServer::in_memory(enforce(API.optional_key(), routes!(run_steps)));
    expect!(server.post("/") => RAN, server.post("/") => RAN);
    assert_eq!(server.run_count(), 2);
}
