//! What an on-call engineer uses: key lookup, spans, encrypted records and limits.

use no_repeat_runtime::{ForgetError, KeyQuery, KeyState, Keyring, Policy, Refusal};
use no_repeat_tests::sql::Postgres;
use tracing::instrument::WithSubscriber;
use tracing_subscriber::fmt::format::FmtSpan;

use crate::server::*;

/// The runbook's steps, from a user id and an `Idempotency-Key` alone, in a separate support tool.
async fn check_runbook(store: Store) {
    let server = TestServer::on(store.clone(), guarded!(mode = replay));
    let request = Request::new("POST", server.port, "/orders/caf%C3%A9").host("api.example.com");
    let request = request
        .header("x-user", 42)
        .header("idempotency-key", "abc")
        .json("1");
    let support = NoRepeat::builder(store).build();
    let query = KeyQuery::route(
        Policy::replay(),
        "post",
        "https://api.example.com/orders/caf%C3%A9",
    );
    let key = support
        .derive_key(query.user_id(42).idempotency_key("abc"))
        .unwrap();

    let first = server.start_paused(&request.header("x-status", 500)).await;
    assert!(matches!(
        support.inspect(&key).await,
        Ok(KeyState::Running { .. })
    ));
    assert_eq!(support.forget(&key).await, Err(ForgetError::Running));
    assert_eq!(server.finish(first).await, "500");
    expect!(request => "500 replayed");
    sleep(ms(100)).await;

    let state = support.inspect(&key).await.unwrap();
    assert!(
        matches!(state, KeyState::Finished { status: Some(500), age: Some(age), .. } if age >= ms(100)),
        "{state:?}"
    );
    support.forget(&key).await.unwrap();
    expect!(request => RAN, request => REPLAYED);
    assert_eq!(server.run_count(), 2);
}

#[tokio::test]
async fn runbook_finds_and_releases_a_stuck_key_on_redis_and_postgres() {
    let (redis, postgres) = tokio::join!(Redis::start(), Postgres::start());
    check_runbook(redis.store()).await;
    check_runbook(Store::from_pool(
        sqlx::PgPool::connect(&postgres.url()).await.unwrap(),
    ))
    .await;
}

#[no_repeat_runtime::no_repeat_commit(guard = guard, group = "ship", key = (shop, id), mode = replay, submission = submission)]
async fn ship(
    guard: &NoRepeat,
    shop: &str,
    id: u64,
    submission: Submission,
) -> Result<String, Refusal> {
    submission
        .run_step("label", async |_| Ok(String::from("secret label")))
        .await
}

#[tokio::test]
async fn derived_key_is_the_stored_key_of_a_group_a_tenant_a_body_and_a_function() {
    let redis = Redis::start().await;
    let guard = builder(redis.store()).tenant(|it| header::<String>(it, "x-shop"));
    let server = TestServer::start(guard, guarded!(group = "pay", expire = "2h"));
    expect!(server.from("ann").header("x-shop", "a").json(r#"{"a":1,"b":2}"#) => RAN);
    let query = KeyQuery::route(Policy::window().group("pay"), "POST", "/")
        .user_id("ann")
        .tenant("a");
    let query = query
        .header("X-Shop", "a")
        .header("Content-Type", "application/json")
        .body(r#"{"b":2, "a":1}"#);
    assert_eq!(
        server.guard.derive_key(query).unwrap(),
        redis.get_only_key().await
    );

    ship(&server.guard, "a", 7).await.unwrap();
    let query = KeyQuery::function(Policy::replay().group("ship"))
        .value("a")
        .value(&7_u64);
    let state = server
        .guard
        .inspect(server.guard.derive_key(query).unwrap())
        .await
        .unwrap();
    assert!(matches!(state, KeyState::Finished { steps, .. } if steps == ["label"]));

    let incomplete = KeyQuery::route(Policy::replay(), "POST", "/").user_id(42);
    assert_eq!(
        server.guard.derive_key(incomplete).unwrap_err().code(),
        "missing_key"
    );
}

#[tokio::test]
async fn each_call_has_a_span_with_its_handler_mode_and_outcome() {
    let output = LogWriter::default();
    let subscriber = tracing_subscriber::fmt()
        .with_ansi(false)
        .with_span_events(FmtSpan::CLOSE);
    let subscriber = subscriber.with_writer(output.clone()).finish();
    let guard = NoRepeat::builder(Store::memory()).build();
    let calls = async { [ship(&guard, "a", 1).await, ship(&guard, "a", 1).await] };
    assert!(
        calls
            .with_subscriber(subscriber)
            .await
            .iter()
            .all(Result::is_ok)
    );
    let output = output.get_text();
    let spans: Vec<_> = output
        .lines()
        .filter(|line| line.contains("close"))
        .collect();
    assert_eq!(spans.len(), 2, "{output}");
    for (span, outcome) in spans.into_iter().zip(["accepted", "replayed"]) {
        assert!(
            span.contains(&format!(r#"::ship" mode="replay" outcome="{outcome}""#)),
            "{span}"
        );
    }
}

#[tokio::test]
async fn encrypted_records_replay_across_a_rotation_and_are_never_run_again() {
    let redis = Redis::start().await;
    let start = |keyring: Option<Keyring>| {
        let guard = builder(redis.store());
        let guard = keyring
            .into_iter()
            .fold(guard, |guard, it| guard.encrypt_records(it));
        TestServer::start(guard, guarded!(mode = replay))
    };
    let old = start(Some(Keyring::new(1, [1; 32])));
    expect!(old.from("ann") => RAN);
    let ann_key = redis.get_only_key().await;
    ship(&old.guard, "a", 1).await.unwrap();
    for key in redis.keys().await {
        let value = String::from_utf8_lossy(&redis.run::<Vec<u8>>(&format!("GET {key}")).await)
            .into_owned();
        assert!(
            !value.contains("run 1") && !value.contains("label"),
            "{value}"
        );
    }

    let (plain, rotated) = (
        start(None),
        start(Some(
            Keyring::new(2, [2; 32]).with_decryption_key(1, [1; 32]),
        )),
    );
    expect! {
        plain.from("bob") => RAN,
        rotated.from("bob") => REPLAYED,
        rotated.from("ann") => REPLAYED,
        rotated.from("eve") => RAN,
        old.from("eve") => UNAVAILABLE,
        plain.from("ann") => UNAVAILABLE,
    }
    // A record is valid under its own key only.
    let query = KeyQuery::route(Policy::replay(), "POST", "/orders")
        .user_id("eve")
        .idempotency_key("key-1");
    let eve_key = old.guard.derive_key(query).unwrap();
    redis
        .run::<()>(&format!("COPY {ann_key} {eve_key} REPLACE"))
        .await;
    expect!(rotated.from("eve") => UNAVAILABLE);
    assert_eq!([&old, &plain, &rotated].map(TestServer::run_count), [1; 3]);
}

#[tokio::test]
async fn undecryptable_record_does_not_run_even_where_store_errors_are_allowed() {
    let store = Store::memory();
    let [first, second] = [1, 2].map(|id| {
        let guard = builder(store.clone()).encrypt_records(Keyring::new(1, [id; 32]));
        TestServer::start(guard, guarded!(mode = replay, on_store_error = allow))
    });
    expect!(first.from("ann") => RAN, second.from("ann") => UNAVAILABLE);
    assert_eq!(second.run_count(), 0);
}

#[tokio::test]
async fn full_memory_store_refuses_new_keys_with_a_problem_type_that_links_to_the_docs() {
    let guard = builder(Store::memory_with_capacity(100_000))
        .problem_type_prefix("https://shop.example/errors#");
    let server = TestServer::start(guard, guarded!(expire = 60));
    let mut connection = Connection::open(server.port).await.unwrap();
    for user in 0.. {
        let response = connection.send(&server.from(user)).await.unwrap();
        if response.status != 201 {
            assert_eq!(
                response.json()["type"],
                "https://shop.example/errors#store_unavailable"
            );
            break;
        }
        assert!(user < 10_000);
    }
    expect!(server.from(0) => DUPLICATE);
}
