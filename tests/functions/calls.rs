//! What a call gets in each mode, and what it leaves behind.

use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use no_repeat_runtime::{Builder, NoRepeat, RefusalKind::*, Store, no_repeat_commit};
use no_repeat_tests::{ms, redis::Redis, sleep, work::InvocationCounter};

use crate::refusal;

#[derive(Clone)]
struct Worker {
    guard: NoRepeat,
    counter: Arc<InvocationCounter>,
}

/// What the body of a call does.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Succeed,
    Fail,
    WaitAtGate,
}

impl Worker {
    fn new(guard: Builder) -> Self {
        let (guard, counter) = (guard.build(), Arc::default());
        Self { guard, counter }
    }

    fn on(store: Store) -> Self {
        Self::new(NoRepeat::builder(store))
    }

    async fn work(&self, step: Step) -> Result<String> {
        let header = |name: &str| (name == "x-pause" && step == Step::WaitAtGate).then_some(1);
        let (_, text) = self.counter.run(header).await;
        ensure!(step != Step::Fail, "out of stock");
        Ok(text)
    }

    #[no_repeat_commit(guard = self.guard, group = "ship", key = id, expire = 60)]
    async fn window(&self, id: u64, step: Step) -> Result<String> {
        self.work(step).await
    }

    #[no_repeat_commit(guard = self.guard, group = "ship", key = id, mode = in_flight)]
    async fn in_flight(&self, id: u64, step: Step) -> Result<String> {
        self.work(step).await
    }

    #[no_repeat_commit(guard = self.guard, group = "ship", key = id, mode = replay)]
    async fn replay(&self, id: u64, step: Step) -> Result<String> {
        self.work(step).await
    }

    #[no_repeat_commit(guard = self.guard, group = "ship", key = id, mode = replay, wait = 0)]
    async fn impatient(&self, id: u64, step: Step) -> Result<String> {
        self.work(step).await
    }

    /// Drops `call` once its body has started.
    async fn cancel(&self, call: impl Future<Output = Result<String>>) {
        tokio::select! {
            () = self.counter.wait_for_runs(self.counter.run_count() + 1) => {}
            result = call => panic!("it has ended: {result:?}"),
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn many_deliveries_on_many_threads_ship_each_message_once() {
    let redis = Redis::start().await;
    let patient = || Worker::new(NoRepeat::builder(redis.store()).timeout(ms(10_000)));
    let workers = [patient(), patient()];
    let runs = || workers[0].counter.run_count() + workers[1].counter.run_count();
    let deliveries = || (0..3000).map(|index| (workers[index % 2].clone(), index as u64 / 10));

    let spawn = |(worker, id): (Worker, u64)| {
        tokio::spawn(async move { worker.replay(id, Step::Succeed).await.unwrap() })
    };
    let shipments = join_all(deliveries().map(spawn)).await;
    for repeats in shipments.chunks(10) {
        let first = repeats[0].as_ref().unwrap();
        assert!(repeats.iter().all(|it| it.as_ref().unwrap() == first));
    }
    assert_eq!(runs(), 300);

    let spawn = |(worker, id): (Worker, u64)| {
        tokio::spawn(async move { worker.window(id, Step::Succeed).await })
    };
    let results = join_all(deliveries().map(spawn)).await.into_iter();
    let refused = results.map(Result::unwrap).filter(Result::is_err);
    let codes: Vec<_> = refused.map(|result| refusal(result).0).collect();
    assert_eq!((codes, runs()), (vec!["duplicate_request"; 2700], 600));
}

#[tokio::test(flavor = "multi_thread")]
async fn refusal_tells_running_from_done_and_from_a_store_that_is_down() {
    let mut redis = Redis::start().await;
    let worker = Worker::on(redis.store());
    let firsts = async {
        let step = Step::WaitAtGate;
        tokio::try_join!(
            worker.window(1, step),
            worker.in_flight(1, step),
            worker.impatient(1, step)
        )
    };
    let repeats = async {
        worker.counter.wait_for_runs(3).await;
        let step = Step::Succeed;
        assert_eq!(
            refusal(worker.window(1, step).await),
            ("duplicate_request", Running)
        );
        assert_eq!(
            refusal(worker.in_flight(1, step).await),
            ("request_in_progress", Running)
        );
        assert_eq!(
            refusal(worker.impatient(1, step).await),
            ("request_in_progress", Running)
        );
        worker.counter.resume_handlers();
    };
    let (_, _, shipment) = tokio::join!(firsts, repeats).0.unwrap();

    let step = Step::Succeed;
    assert_eq!(
        refusal(worker.window(1, step).await),
        ("duplicate_request", Done)
    );
    assert_eq!(worker.impatient(1, step).await.unwrap(), shipment);
    assert_eq!(worker.in_flight(1, step).await.unwrap(), "run 4");
    redis.process.kill();
    assert_eq!(
        refusal(worker.window(2, step).await),
        ("store_unavailable", Unavailable)
    );
    assert_eq!(worker.counter.run_count(), 4);
}

#[tokio::test]
async fn err_comes_back_as_it_is_and_releases_the_key() {
    let worker = Worker::on(Store::memory());
    for failed in [
        worker.window(1, Step::Fail).await,
        worker.replay(1, Step::Fail).await,
    ] {
        assert_eq!(failed.unwrap_err().to_string(), "out of stock");
    }
    assert_eq!(worker.window(1, Step::Succeed).await.unwrap(), "run 3");
    assert_eq!(worker.replay(1, Step::Succeed).await.unwrap(), "run 4");
}

#[tokio::test(flavor = "multi_thread")]
async fn dropped_call_is_never_done_and_holds_its_key_for_the_lease() {
    let redis = Redis::start().await;
    let worker = Worker::new(NoRepeat::builder(redis.store()).lease(ms(1000)));
    worker.cancel(worker.window(1, Step::WaitAtGate)).await;
    worker.cancel(worker.impatient(1, Step::WaitAtGate)).await;
    assert_eq!(refusal(worker.window(1, Step::Succeed).await).1, Running);
    assert_eq!(refusal(worker.impatient(1, Step::Succeed).await).1, Running);
    sleep(ms(1200)).await;
    assert_eq!(worker.window(1, Step::Succeed).await.unwrap(), "run 3");
    assert_eq!(worker.impatient(1, Step::Succeed).await.unwrap(), "run 4");
    assert_eq!(worker.counter.finished_count(), 2);
}

#[tokio::test]
async fn value_that_no_longer_deserialises_or_was_too_large_is_an_error_and_no_second_run() {
    #[no_repeat_commit(guard = worker.guard, group = "ship", key = id, mode = replay)]
    async fn next_version(worker: &Worker, id: u64) -> Result<Vec<String>> {
        Ok(vec![worker.work(Step::Succeed).await?])
    }
    let redis = Redis::start().await;
    let worker = Worker::on(redis.store());
    worker.replay(1, Step::Succeed).await.unwrap();
    assert_eq!(
        refusal(next_version(&worker, 1).await),
        ("stored_value_unreadable", Invalid)
    );
    assert_eq!(worker.replay(1, Step::Succeed).await.unwrap(), "run 1");

    let small = Worker::new(NoRepeat::builder(redis.store()).max_response(3));
    small.replay(2, Step::Succeed).await.unwrap();
    assert_eq!(
        refusal(small.replay(2, Step::Succeed).await),
        ("response_unavailable", Done)
    );
    assert_eq!(
        (worker.counter.run_count(), small.counter.run_count()),
        (1, 1)
    );
}

#[tokio::test]
async fn names_of_request_parts_are_plain_arguments_here() {
    #[no_repeat_commit(guard = worker.guard, group = "mail", key = (user_id, body), expire = 60)]
    async fn mail(worker: &Worker, user_id: u64, body: &str) -> Result<String> {
        worker.work(Step::Succeed).await
    }
    let worker = Worker::on(Store::memory());
    for (user_id, body) in [(1, "hello"), (2, "hello"), (1, "goodbye")] {
        mail(&worker, user_id, body).await.unwrap();
        assert_eq!(refusal(mail(&worker, user_id, body).await).1, Done);
    }
    assert_eq!(worker.counter.run_count(), 3);
}

#[tokio::test]
async fn message_with_no_id_is_invalid_and_never_a_shared_key() {
    #[no_repeat_commit(guard = worker.guard, group = "mail", key = id, expire = 60)]
    async fn mail(worker: &Worker, id: Option<&str>) -> Result<String> {
        worker.work(Step::Succeed).await
    }
    let worker = Worker::on(Store::memory());
    for id in [None, Some("")] {
        assert_eq!(refusal(mail(&worker, id).await), ("missing_key", Invalid));
    }
    assert_eq!(worker.counter.run_count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn local_release_wakes_the_next_waiter() {
    #[no_repeat_commit(guard = worker.guard, group = "turn", key = 1 + 1, mode = in_flight, wait = 10)]
    async fn take_turn(worker: &Worker) -> Result<String> {
        sleep(ms(1)).await;
        worker.work(Step::Succeed).await
    }
    let redis = Redis::start().await;
    let worker = Worker::on(redis.store());
    join_all((0..400).map(|_| take_turn(&worker))).await;
    assert_eq!(worker.counter.run_count(), 400);
}
