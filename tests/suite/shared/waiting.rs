//! `replay` for an HTML form, whose repeats wait for the first request.

use crate::server::*;

/// Two instances on one Redis, and a form for the first.
fn instances(redis: &Redis) -> (TestServer, TestServer, Request) {
    let routes = guarded!(mode = replay, key = (session, body), expire = 10, wait = 20);
    let (one, other) = (
        TestServer::on(redis.store(), routes),
        TestServer::on(redis.store(), routes),
    );
    let form = one.post("/orders").header("x-session", "s").form("sku=tea");
    (one, other, form)
}

async fn start_all(request: &Request, count: usize) -> Vec<Connection> {
    join_all((0..count).map(|_| request.start())).await
}

async fn summaries(connections: Vec<Connection>) -> Vec<String> {
    let read = async |mut connection: Connection| connection.response().await.unwrap().summary();
    join_all(connections.into_iter().map(read)).await
}

#[tokio::test]
async fn second_click_on_another_instance_waits_and_gets_the_same_redirect() {
    let redis = Redis::start().await;
    let (one, other, form) = instances(&redis);
    one.start_paused(&form.header("x-status", 303))
        .await
        .reset();
    let second = start_all(&form.to(other.port), 1).await;
    sleep(ms(300)).await;
    one.counter.resume_handlers();
    assert_eq!(summaries(second).await, ["303 replayed"]);
    assert_eq!((one.run_count(), other.run_count()), (1, 0));
}

#[tokio::test]
async fn one_waiter_runs_in_the_place_of_a_first_that_fails() {
    let redis = Redis::start().await;
    let (one, other, form) = instances(&redis);
    let first = one.start_paused(&form.header("x-status", 500)).await;
    let mut waiters = start_all(&form, 10).await;
    waiters.extend(start_all(&form.to(other.port), 10).await);
    sleep(ms(200)).await;
    assert_eq!(one.finish(first).await, "500");
    let summaries = summaries(waiters).await;
    assert_eq!(
        (count(&summaries, RAN), count(&summaries, REPLAYED)),
        (1, 19)
    );
    assert_eq!(one.run_count() + other.run_count(), 2);
}

#[tokio::test]
async fn thousand_waiters_ask_redis_no_more_than_one_does() {
    let redis = Redis::start().await;
    let (one, other, form) = instances(&redis);
    let first = one.start_paused(&form).await;
    let waiters = start_all(&form.to(other.port), 1000).await;
    // Each claim that is refused reads the key once.
    let claims = async || redis.count_calls("getrange").await;
    wait_until("all wait", async || claims().await > 1000).await;
    sleep(ms(500)).await;

    let (before, start) = (claims().await, std::time::Instant::now());
    sleep(ms(1000)).await;
    let polls = claims().await - before;
    assert!(
        u128::from(polls) <= start.elapsed().as_millis() / 25,
        "{polls} polls"
    );
    expect!(other.post("/orders").header("x-session", "t").form("sku=tea") => RAN);

    let before = claims().await;
    assert_eq!(one.finish(first).await, RAN);
    assert_eq!(count(&summaries(waiters).await, REPLAYED), 1000);
    assert!(claims().await - before < 20);
    assert_eq!((one.run_count(), other.run_count()), (1, 1));
}

#[tokio::test]
async fn waiter_gives_up_at_wait() {
    let server = TestServer::in_memory(guarded!(mode = replay, key = user_id, wait = "200ms"));
    let _first = server.start_paused(&server.from("ann")).await;
    let start = std::time::Instant::now();
    // The default of 5 s would still be waiting when the first request ends.
    let finish = async {
        sleep(ms(3000)).await;
        server.counter.resume_handlers();
    };
    let waiters = async {
        (
            send_concurrently(vec![server.from("ann"); 5]).await,
            start.elapsed(),
        )
    };
    let ((summaries, waited), ()) = tokio::join!(waiters, finish);
    assert_eq!(summaries, [IN_PROGRESS; 5]);
    assert!(waited >= ms(200));
    assert_eq!(server.run_count(), 1);
}

#[tokio::test]
async fn store_error_while_waiting_is_503_and_no_waiter_runs() {
    let mut redis = Redis::start().await;
    let routes = guarded!(mode = replay, key = user_id, on_store_error = allow);
    let [holder, server] = [(); 2].map(|()| TestServer::on(redis.store(), routes));
    let _first = holder.start_paused(&holder.from("ann")).await;
    let waiters = start_all(&server.from("ann"), 20).await;
    sleep(ms(300)).await;
    redis.process.kill();
    assert_eq!(summaries(waiters).await, [UNAVAILABLE; 20]);
    assert_eq!((holder.run_count(), server.run_count()), (1, 0));
}
