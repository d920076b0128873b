//! `replay`, for a payment API and a webhook.

use std::io::Read;

use futures_util::stream;

use crate::server::*;

const KEY_REUSED: &str = "422 key_reused";
const NOT_KEPT: &str = "409 response_unavailable";

#[tokio::test]
async fn payment_follows_the_idempotency_key_draft() {
    let redis = Redis::start().await;
    let server = TestServer::on(redis.store(), guarded!(mode = replay));
    let payment = server.from("ann").json(r#"{"sum":5,"to":"bob"}"#);
    let other_query = server
        .post("/orders?dry")
        .header("x-user", "ann")
        .header("idempotency-key", "key-1");

    let first = server.start_paused(&payment).await;
    let early = payment.send().await;
    assert_eq!(
        (&*early.summary(), early.header("retry-after")),
        (IN_PROGRESS, Some("1"))
    );
    expect!(server.from("ann").json(r#"{"sum":6,"to":"bob"}"#) => KEY_REUSED);
    assert_eq!(server.finish(first).await, RAN);
    expect! {
        server.from("ann").json(r#"{ "to": "bob", "sum": 5 }"#) => REPLAYED,
        server.from("ann").json(r#"{"sum":6,"to":"bob"}"#) => KEY_REUSED,
        other_query.json(r#"{"sum":5,"to":"bob"}"#) => KEY_REUSED,
    }
    assert_eq!(server.run_count(), 1);
}

#[tokio::test]
async fn idempotency_key_is_one_in_both_spellings_and_refused_when_malformed() {
    let server = TestServer::in_memory(guarded!(mode = replay));
    let no_key = server.post("/").header("x-user", "ann");
    let key = |key: &str| no_key.header("Idempotency-Key", key);
    expect! {
        key(r#"a"b\c"#) => RAN,
        key(r#""a\"b\\c""#) => REPLAYED,
        key(&"k".repeat(255)) => RAN,
        key(&format!("\"{}\"", "k".repeat(255))) => REPLAYED,
        no_key => "400 missing_key",
        key("") => "400 missing_key",
        key("\"\"") => "400 missing_key",
        key(&"k".repeat(256)) => "400 invalid_key",
        key("a").header("idempotency-key", "b") => "400 invalid_key",
        key(r#""a", "b""#) => "400 invalid_key",
        key("\"open") => "400 invalid_key",
        key("clé") => "400 invalid_key",
    }
    assert_eq!(server.run_count(), 2);
}

#[tokio::test]
async fn errors_are_replayed_unless_they_invite_a_retry() {
    let server = TestServer::in_memory(guarded!(mode = replay));
    for status in [400, 402, 500, 401, 408, 425, 429, 503] {
        // Below the middleware, a 400 may come from an extractor.
        let is_kept = [402, 500].contains(&status) || (status == 400 && !is_middleware_run());
        expect! {
            server.from(status).header("x-status", status) => status.to_string(),
            server.from(status) => if is_kept { format!("{status} replayed") } else { RAN.into() },
        }
    }
    assert_eq!(server.run_count(), 13 + usize::from(is_middleware_run()));
}

#[tokio::test]
async fn users_with_one_key_and_body_each_get_their_own_response() {
    let server = TestServer::in_memory(guarded!(mode = replay));
    for (user, text) in [
        ("ann", "run 1"),
        ("bob", "run 2"),
        ("ann", "run 1"),
        ("bob", "run 2"),
    ] {
        assert_eq!(server.from(user).json("1").send().await.text(), text);
    }
}

#[tokio::test]
async fn argument_named_user_id_is_not_taken_for_the_caller() {
    #[no_repeat_commit(mode = replay)]
    async fn pay(user_id: Path<String>, work: Work) -> HttpResponse {
        assert_eq!(*user_id, "orders");
        work.run().await
    }
    let server = TestServer::in_memory(routes!(pay));
    expect!(server.post("/orders").header("idempotency-key", "k") => "401 missing_identity");
    assert_eq!(server.run_count(), 0);
}

#[tokio::test]
async fn replay_has_the_first_status_headers_and_bytes_in_any_encoding() {
    const BODY: &[u8] = &[0xff, 0, b'\r', b'\n', 7];
    #[no_repeat_commit(mode = replay)]
    async fn pay(work: Work) -> HttpResponse {
        let lines = [
            "link: <b>",
            "link: <a>",
            "x-empty: ",
            "set-cookie: s=1",
            "connection: x-hop",
            "x-hop: 1",
        ];
        respond(
            work.run().await.status().as_u16(),
            &lines,
            BODY.repeat(1000),
        )
    }
    let redis = Redis::start().await;
    let server = TestServer::on(redis.store(), compressed(routes!(pay)));
    let (plain, zipped) = (
        server.from("ann"),
        server.from("ann").header("accept-encoding", "gzip"),
    );
    let first = zipped.header("x-status", 202).send().await;
    assert_eq!(
        (first.header("set-cookie"), first.header("content-encoding")),
        (Some("s=1"), Some("gzip"))
    );

    let mut repeat = plain.send().await;
    assert_eq!((repeat.status, &repeat.body), (202, &BODY.repeat(1000)));
    repeat
        .headers
        .retain(|(name, _)| !["date", "vary"].contains(&name.as_str()));
    repeat.headers.sort_by_key(|line| line.0.clone());
    let lines: Vec<_> = repeat
        .headers
        .iter()
        .map(|(name, value)| format!("{name}: {value}"))
        .collect();
    let kept = [
        "content-length: 5000",
        "idempotent-replayed: true",
        "link: <b>",
        "link: <a>",
        "x-empty: ",
    ];
    assert_eq!(lines, kept);

    let mut unzipped = Vec::new();
    let repeat = zipped.send().await;
    flate2::read::GzDecoder::new(&repeat.body[..])
        .read_to_end(&mut unzipped)
        .unwrap();
    assert_eq!((unzipped, server.run_count()), (BODY.repeat(1000), 1));
}

#[tokio::test]
async fn client_that_hung_up_gets_the_stored_response() {
    let redis = Redis::start().await;
    let server = TestServer::on(redis.store(), guarded!(mode = replay));
    server.start_paused(&server.from("ann")).await.reset();
    sleep(ms(100)).await;
    server.counter.resume_handlers();
    server.guard.drain().await;
    expect!(server.from("ann") => REPLAYED);
    assert_eq!(server.run_count(), 1);
}

#[tokio::test]
async fn repeats_find_no_gap_between_running_and_stored() {
    let redis = Redis::start().await;
    let server = TestServer::on(redis.store(), guarded!(mode = replay));
    for round in 1..=30 {
        let request = server.from(round).header("x-sleep", 10);
        let hammer = async |_| {
            let mut connection = Connection::open(server.port).await.unwrap();
            loop {
                match &*connection.send(&request).await.unwrap().summary() {
                    REPLAYED => return,
                    summary => assert!([RAN, IN_PROGRESS].contains(&summary)),
                }
            }
        };
        join_all((0..8).map(hammer)).await;
        assert_eq!(server.run_count(), round);
    }
}

#[tokio::test]
async fn streamed_or_large_response_arrives_whole_and_never_runs_again() {
    #[no_repeat_commit(mode = replay)]
    async fn export(work: Work) -> HttpResponse {
        work.run().await;
        let body = vec![7; work.header("x-size").unwrap()];
        match work.header::<u8>("x-stream") {
            None => respond(201, &[], body),
            Some(_) => streamed(None, stream::iter([body.into()])),
        }
    }
    let redis = Redis::start().await;
    let server = TestServer::on(redis.store(), routes!(export));
    for (request, size, repeat) in [
        (server.from("a").header("x-stream", 1), 10, NOT_KEPT),
        (server.from("b"), 3_000_000, NOT_KEPT),
        (server.from("c"), (1 << 20) + 1, NOT_KEPT),
        (server.from("d"), 1 << 20, REPLAYED),
        (server.from("e"), 0, REPLAYED),
    ] {
        let request = request.header("x-size", size);
        assert!(request.send().await.body == vec![7; size]);
        let again = request.send().await;
        assert_eq!(again.summary(), repeat);
        assert!(repeat == NOT_KEPT || again.body == vec![7; size]);
    }
    assert_eq!(server.run_count(), 5);
}

#[tokio::test]
async fn webhook_runs_again_after_a_failure_and_not_after_a_success() {
    #[derive(serde::Deserialize)]
    struct Event {
        id: String,
    }
    #[no_repeat_commit(mode = replay, key = (shared, event.id), compare = false, expire = "72h")]
    async fn hook(work: Work, event: Json<Event>) -> HttpResponse {
        work.run().await
    }
    let redis = Redis::start().await;
    let server = TestServer::start(NoRepeat::builder(redis.store()), routes!(hook));
    let delivery = |id, attempt| {
        server
            .post("/")
            .json(format!(r#"{{"id":"{id}","attempt":{attempt}}}"#))
    };
    expect! {
        delivery("a", 1).header("x-status", 500) => "500",
        delivery("a", 2) => RAN,
        delivery("a", 3) => REPLAYED,
    }
    let ttl: u64 = redis
        .run(&format!("TTL {}", redis.get_only_key().await))
        .await;
    assert_eq!(ttl.div_ceil(3600), 72);
    expect!(delivery("b", 1) => RAN);
    assert_eq!(server.run_count(), 3);
}

#[tokio::test]
async fn record_that_cannot_be_read_is_503_and_never_a_second_run() {
    let redis = Redis::start().await;
    let server = TestServer::on(
        redis.store(),
        guarded!(mode = replay, on_store_error = allow),
    );
    expect!(server.from("ann") => RAN);
    let key = redis.get_only_key().await;
    let record: Vec<u8> = redis.run(&format!("GET {key}")).await;
    for damaged in [&[&[2], &record[1..]].concat(), &record[..20], b""] {
        redis
            .query::<()>(redis::cmd("SET").arg(&key).arg(damaged))
            .await
            .unwrap();
        expect!(server.from("ann") => UNAVAILABLE);
    }
    assert_eq!(server.run_count(), 1);
}

#[tokio::test]
async fn values_keep_their_format_and_those_of_older_formats_are_read() {
    const FINGERPRINT: &[u8] = b"\xbd\x61\xb2\x19\x88\x8a\x18\x5e\xee\x13\x1c\xcd\x22\xf7\xb7\xa5";
    const RESPONSE: &[u8] = b"\x00\xc9\x01\x08location\x09/orders/1\x00created";
    #[no_repeat_commit(mode = replay)]
    async fn pay(work: Work) -> HttpResponse {
        work.run().await;
        respond(201, &["location: /orders/1"], "created")
    }
    let redis = Redis::start().await;
    let server = TestServer::on(redis.store(), routes!(pay));
    let first = server.start_paused(&server.from("ann")).await;
    let key = redis.get_only_key().await;
    let value = async || redis.run::<Vec<u8>>(&format!("GET {key}")).await;
    let running = value().await;
    assert_eq!((&running[..2], &running[12..]), (&[1, 0][..], FINGERPRINT));
    server.finish(first).await;
    let finished = value().await;
    let (head, tail) = (
        [
            &[1, 1],
            FINGERPRINT,
            &RESPONSE[..3],
            b"\x13idempotent-replayed\x083\0",
        ]
        .concat(),
        &RESPONSE[3..],
    );
    // The six bytes between them are the time.
    assert_eq!(
        (&finished[..head.len()], &finished[head.len() + 6..]),
        (&head[..], tail)
    );
    let format_2 = [
        &RESPONSE[..3],
        b"\x13idempotent-replayed\x012",
        &RESPONSE[3..],
    ]
    .concat();

    for (stored, summary) in [
        (
            [&[1, 0], b"a 10 token".as_slice(), FINGERPRINT],
            IN_PROGRESS,
        ),
        ([&[1, 1], FINGERPRINT, RESPONSE], REPLAYED),
        ([&[1, 1], FINGERPRINT, &format_2], REPLAYED),
        ([&[1, 2], FINGERPRINT, b"3"], NOT_KEPT),
        ([&[1, 1], &[0; 16], RESPONSE], REPLAYED),
        ([&[1, 2], FINGERPRINT, b""], NOT_KEPT),
        ([&[1, 2], FINGERPRINT, b"2"], NOT_KEPT),
    ] {
        redis
            .query::<()>(redis::cmd("SET").arg(&key).arg(stored.concat()))
            .await
            .unwrap();
        expect!(server.from("ann") => summary);
    }
    assert_eq!(server.run_count(), 1);
}
