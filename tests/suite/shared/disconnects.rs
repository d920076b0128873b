//! Clients that leave.

use futures_util::{StreamExt, stream};

use crate::server::*;

/// The request has been dropped by now. Its handler must still hold the key, and finish.
pub async fn assert_finishes_once(server: &TestServer) {
    sleep(ms(150)).await;
    expect!(server.from("ann") => IN_PROGRESS);
    server.counter.resume_handlers();
    server.guard.drain().await;
    assert_eq!(
        (server.run_count(), server.counter.finished_count()),
        (1, 1)
    );
    expect!(server.from("ann") => REPLAYED);
}

#[tokio::test]
async fn handler_finishes_after_an_http1_reset() {
    let redis = Redis::start().await;
    let server = TestServer::on(redis.store(), guarded!(mode = replay));
    server.start_paused(&server.from("ann")).await.reset();
    assert_finishes_once(&server).await;
}

#[tokio::test]
async fn handler_finishes_after_an_http2_reset() {
    let redis = Redis::start().await;
    let server = TestServer::on(redis.store(), guarded!(mode = replay));
    let socket = tokio::net::TcpStream::connect(("127.0.0.1", server.port))
        .await
        .unwrap();
    socket.set_zero_linger().unwrap();
    let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
    let connection = tokio::spawn(connection);
    let request = http::Request::post("http://localhost/orders").header("x-user", "ann");
    let request = request
        .header("idempotency-key", "key-1")
        .header("x-pause", 1);
    let (_response, mut stream) = client
        .send_request(request.body(()).unwrap(), true)
        .unwrap();
    server.counter.wait_for_runs(1).await;
    stream.send_reset(h2::Reason::CANCEL);
    sleep(ms(50)).await;
    connection.abort();
    assert_finishes_once(&server).await;
}

#[tokio::test]
async fn request_that_is_reset_during_its_claim_still_runs() {
    let redis = Redis::start().await;
    let relay = Relay::start(redis.port);
    let guard = builder(Store::redis(relay.url()).unwrap()).timeout(ms(5000));
    let server = TestServer::with_workers(1, guard, guarded!(expire = 10));
    expect!(server.from("warm") => RAN);
    relay.set(Link::HoldsRequests);
    let first = server.from("ann").start().await;
    sleep(ms(200)).await;
    first.reset();
    sleep(ms(100)).await;
    relay.set(Link::Healthy);
    server.guard.drain().await;
    assert_eq!(server.counter.finished_count(), 2);
    expect!(server.from("ann") => DUPLICATE);
}

#[tokio::test]
async fn drain_lets_a_handler_finish_whose_client_leaves_before_or_during_it() {
    let server = TestServer::in_memory(guarded!());
    let _lock = server
        .guard
        .try_lock("not waited for", ms(1000))
        .await
        .unwrap();
    let gone = server.from("ann").header("x-sleep", 500).start().await;
    let leaving = server.from("bob").header("x-sleep", 1000).start().await;
    server.counter.wait_for_runs(2).await;
    gone.reset();
    let leave = async {
        sleep(ms(700)).await;
        leaving.reset();
    };
    let shut_down = async {
        server.guard.drain().await;
        server.server.stop(true).await;
    };
    tokio::join!(leave, shut_down);
    assert_eq!(server.counter.finished_count(), 2);
}

#[no_repeat_commit(mode = in_flight, key = user_id, expire = "600ms")]
async fn export(work: Work) -> HttpResponse {
    work.run().await;
    let counter = work.counter();
    let last = stream::once(async move {
        counter.wait_for_resume().await;
        "b"
    });
    let chunks = stream::iter(["a"]).chain(last).map(Bytes::from);
    streamed(work.header("x-sized"), chunks)
}

#[tokio::test]
async fn stream_holds_its_key_and_releases_it_before_its_last_byte() {
    let redis = Redis::start().await;
    let relay = Relay::start(redis.port);
    relay.set(Link::Slow(ms(20)));
    for sized in ["no", "2"] {
        let server = TestServer::on(Store::redis(relay.url()).unwrap(), routes!(export));
        let mut first = server.from("ann").header("x-sized", sized).start().await;
        let head = first.head().await.unwrap();
        sleep(ms(1000)).await;
        expect!(server.from("ann") => IN_PROGRESS);
        server.counter.resume_handlers();
        assert_eq!(first.rest(head).await.unwrap().text(), "ab");
        assert!(redis.keys().await.is_empty());
        assert_eq!(server.run_count(), 1);
    }
}

#[tokio::test]
async fn stream_releases_its_key_when_the_client_leaves() {
    let redis = Redis::start().await;
    let server = TestServer::on(redis.store(), routes!(export));
    let mut first = server.from("ann").start().await;
    first.head().await.unwrap();
    first.reset();
    wait_until("the key is deleted", async || redis.keys().await.is_empty()).await;
    server.counter.resume_handlers();
    expect!(server.from("ann") => RAN);
}
