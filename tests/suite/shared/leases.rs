//! A key is not given up while its call runs.

use crate::server::*;

/// An instance whose link to `redis` can be broken, and one whose link cannot.
fn start_instances(redis: &Redis, relay: &Relay, routes: impl Routes) -> [TestServer; 2] {
    let stores = [Store::redis(relay.url()).unwrap(), redis.store()];
    stores.map(|store| TestServer::on(store, routes.clone()))
}

#[tokio::test]
async fn running_call_outlasts_an_outage_that_is_longer_than_expire() {
    async fn check(routes: impl Routes, refusal: &str, was_quick: bool) {
        let redis = Redis::start().await;
        let relay = Relay::start(redis.port);
        let [first, second] = start_instances(&redis, &relay, routes);
        if was_quick {
            expect!(first.from("eve") => RAN);
        }
        let paused = first.start_paused(&first.from("ann")).await;
        sleep(ms(1000) * was_quick.into()).await;
        // The handler is new, or known to be slow now, so this claim is protected from its start.
        let just_started = first.start_paused(&first.from("bob")).await;
        relay.set(Link::Silent);
        sleep(ms(4000)).await;
        expect!(second.from("ann") => refusal, second.from("bob") => refusal);
        relay.set(Link::Healthy);
        assert_eq!(
            [first.finish(paused).await, first.finish(just_started).await],
            [RAN; 2]
        );
        wait_until("the keys end", async || redis.keys().await.is_empty()).await;
        assert_eq!(
            (first.run_count(), second.run_count()),
            (2 + usize::from(was_quick), 0)
        );
    }
    tokio::join!(
        check(guarded!(), DUPLICATE, false),
        check(guarded!(), DUPLICATE, true),
        check(guarded!(mode = in_flight), IN_PROGRESS, false)
    );
}

#[tokio::test]
async fn restart_with_no_data_runs_no_key_twice_on_one_instance() {
    async fn check(routes: impl Routes, refusal: &str) {
        let mut redis = Redis::start().await;
        let app = TestServer::on(redis.store(), routes);
        let paused = app.start_paused(&app.from("ann")).await;
        redis.restart().await;
        expect!(app.from("ann") => refusal);
        assert_eq!((&*app.finish(paused).await, app.run_count()), (RAN, 1));
    }
    check(guarded!(expire = 60), DUPLICATE).await;
    check(guarded!(mode = in_flight), IN_PROGRESS).await;
    check(guarded!(mode = replay), IN_PROGRESS).await;
}

#[tokio::test]
async fn running_keys_are_retaken_after_a_restart_and_stay_lost() {
    #[no_repeat_commit(mode = replay)]
    async fn report_loss(submission: Submission, work: Work) -> HttpResponse {
        work.run().await;
        respond(if submission.is_lost() { 410 } else { 201 }, &[], "")
    }
    let mut redis = Redis::start().await;
    let [first, second] = [(); 2].map(|()| TestServer::on(redis.store(), routes!(report_loss)));
    let mut paused = Vec::new();
    for user in 0..5 {
        paused.push(first.start_paused(&first.from(user)).await);
    }
    redis.restart().await;
    // The next scheduled renewal is 10 s after the claim.
    sleep(ms(2000)).await;
    for user in 0..5 {
        expect!(second.from(user) => IN_PROGRESS);
    }
    for connection in paused {
        assert_eq!(first.finish(connection).await, "410");
    }
    assert_eq!((first.run_count(), second.run_count()), (5, 0));
}

#[tokio::test]
async fn explicit_max_hold_cancels_the_handler_before_its_key_expires() {
    let guard = builder(Store::memory()).max_hold(ms(700));
    let app = TestServer::start(guard, guarded!(mode = in_flight, expire = "600ms"));
    let mut hung = app.start_paused(&app.from("ann")).await;
    wait_until("the retry runs", async || {
        app.from("ann").status().await == 201
    })
    .await;
    app.counter.resume_handlers();
    assert_eq!(
        hung.response().await.unwrap().summary(),
        "504 max_hold_exceeded"
    );
    assert_eq!((app.run_count(), app.counter.finished_count()), (2, 1));
}

#[tokio::test]
async fn absent_optional_idempotency_key_runs_unguarded() {
    let app = TestServer::in_memory(guarded!(
        mode = replay,
        key = (user_id, optional(idempotency_key))
    ));
    let order = |item| app.post("/").header("x-user", "ann").json(item);
    expect!(order("1") => RAN, order("1") => RAN, order("2") => RAN);
    expect!(app.from("ann") => RAN, app.from("ann") => REPLAYED);
    assert_eq!(app.run_count(), 4);
}

#[tokio::test]
async fn anonymous_request_with_an_idempotency_key_is_scoped_by_its_caller() {
    let app = TestServer::in_memory(guarded!(mode = replay, on_missing = allow));
    let order = |cookie| {
        app.post("/")
            .header("cookie", cookie)
            .header("idempotency-key", "k")
    };
    expect!(order("sid=a") => RAN, order("sid=a") => REPLAYED, order("sid=b") => RAN);
    expect!(app.post("/") => RAN, app.post("/") => RAN);
    assert_eq!(app.run_count(), 4);
}

#[tokio::test]
async fn refusal_tells_generated_sdks_whether_to_retry() {
    let window = TestServer::in_memory(guarded!(expire = 60));
    let replay = TestServer::in_memory(guarded!(mode = replay));
    for (app, expected) in [(window, Some("false")), (replay, None)] {
        let _paused = app.start_paused(&app.from("ann")).await;
        let refusal = app.from("ann").send().await;
        let headers = ["x-should-retry", "stripe-should-retry"].map(|name| refusal.header(name));
        assert_eq!(
            (refusal.status, headers, app.run_count()),
            (409, [expected; 2], 1)
        );
    }
}
