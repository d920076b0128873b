//! Steps whose records are in the guard's store.

use std::{future::pending, sync::Mutex};

use anyhow::{Result, anyhow, bail};
use futures_util::future::{join_all, try_join_all};
use no_repeat_runtime::{
    KeyState, NoRepeat, RefusalKind, Store, Submission, detect_replay, no_repeat_commit,
};
use no_repeat_tests::{
    ms,
    redis::Redis,
    sleep,
    sql::{MySql, Postgres},
    wait_until,
};

use crate::refusal;

pub const ORDER_ID: u64 = 1;

/// Runs `body` as the call `id`, whose payload is `amount`.
#[no_repeat_commit(guard = guard, group = "checkout", key = id, compare = amount, mode = replay, submission = submission)]
pub async fn run_call(
    guard: &NoRepeat,
    (id, amount): (u64, u64),
    submission: Submission,
    body: impl AsyncFnOnce(Submission) -> Result<String>,
) -> Result<String> {
    body(submission).await
}

/// The name and the provider key of each step that has run.
#[derive(Default)]
pub struct StepRuns(Mutex<Vec<(String, String)>>);

impl StepRuns {
    /// Runs the step `name`, which returns its name and the number of its run.
    pub async fn run(&self, submission: &Submission, name: &str) -> Result<String> {
        let step = async |key: &str| {
            let mut runs = self.0.lock().unwrap();
            runs.push((name.into(), key.into()));
            Ok(format!("{name} {}", runs.len()))
        };
        submission.run_step(name, step).await
    }

    /// Runs the steps `names` in order, and joins their values. The name `fail` fails the call.
    pub async fn run_all(&self, guard: &NoRepeat, call: (u64, u64), names: &str) -> Result<String> {
        let body = async |submission| {
            let mut values = Vec::new();
            for name in names.split(' ') {
                anyhow::ensure!(name != "fail", "the call failed");
                values.push(self.run(&submission, name).await?);
            }
            Ok(values.join(", "))
        };
        run_call(guard, call, body).await
    }

    pub fn get_names(&self) -> String {
        let runs = self.0.lock().unwrap();
        runs.iter().map(|it| &*it.0).collect::<Vec<_>>().join(" ")
    }

    fn get_keys(&self) -> Vec<String> {
        self.0
            .lock()
            .unwrap()
            .iter()
            .map(|it| it.1.clone())
            .collect()
    }
}

/// The store's key of `call`, which must not have finished.
pub async fn find_key(guard: &NoRepeat, call: (u64, u64)) -> String {
    let body = async |submission: Submission| bail!("{}", submission.key().unwrap());
    run_call(guard, call, body).await.unwrap_err().to_string()
}

fn build_guard(store: Store) -> NoRepeat {
    NoRepeat::builder(store).build()
}

async fn check_resumption(store: Store) {
    let (one, other, runs) = (
        build_guard(store.clone()),
        build_guard(store),
        StepRuns::default(),
    );
    let key = find_key(&one, (1, 100)).await;
    runs.run_all(&one, (1, 100), "charge save fail")
        .await
        .unwrap_err();
    let state = other.inspect(&key).await.unwrap();
    assert!(
        matches!(&state, KeyState::Resumable { steps, .. } if steps == &["charge", "save"]),
        "{state:?}"
    );

    let reused = runs.run_all(&other, (1, 99_900), "charge save email").await;
    assert_eq!(refusal(reused), ("key_reused", RefusalKind::Invalid));

    // A deployment has added a step, and reordered the others.
    for _ in 0..2 {
        let result = runs
            .run_all(&other, (1, 100), "audit save charge email")
            .await;
        assert_eq!(result.unwrap(), "audit 3, save 2, charge 1, email 4");
    }
    assert_eq!(runs.get_names(), "charge save audit email");

    one.forget(&key).await.unwrap();
    assert_eq!(one.inspect(&key).await.unwrap(), KeyState::Free);
    assert_eq!(
        runs.run_all(&one, (1, 5), "charge").await.unwrap(),
        "charge 5"
    );
}

#[tokio::test]
async fn retry_resumes_after_the_finished_steps_on_every_store() {
    let (redis, postgres, mysql) = tokio::join!(Redis::start(), Postgres::start(), MySql::start());
    let directory = tempfile::tempdir().unwrap();
    let sqlite_url = format!("sqlite://{}/keys.db?mode=rwc", directory.path().display());
    for store in [
        Store::memory(),
        redis.store(),
        Store::from_pool(sqlx::PgPool::connect(&postgres.url()).await.unwrap()),
        Store::from_pool(sqlx::MySqlPool::connect(&mysql.url()).await.unwrap()),
        Store::from_pool(sqlx::SqlitePool::connect(&sqlite_url).await.unwrap()),
    ] {
        check_resumption(store).await;
    }
}

#[tokio::test]
async fn provider_key_survives_data_loss_and_differs_for_each_step_and_call() {
    let runs = StepRuns::default();
    for id in [1, 1, 2] {
        let guard = build_guard(Store::memory());
        runs.run_all(&guard, (id, 100), "charge email")
            .await
            .unwrap();
    }
    let mut keys = runs.get_keys();
    assert_eq!(keys[..2], keys[2..4]);
    keys.sort();
    keys.dedup();
    assert_eq!(keys.len(), 4);
}

#[tokio::test]
async fn error_of_a_step_is_not_stored() {
    let (guard, runs) = (build_guard(Store::memory()), StepRuns::default());
    let declined = async |it: Submission| {
        it.run_step("charge", async |_| Err(anyhow!("declined")))
            .await
    };
    assert_eq!(
        run_call(&guard, (1, 1), declined)
            .await
            .unwrap_err()
            .to_string(),
        "declined"
    );
    assert_eq!(
        runs.run_all(&guard, (1, 1), "charge").await.unwrap(),
        "charge 1"
    );
}

#[tokio::test]
async fn cancellation_and_panic_leave_the_call_resumable_at_once() {
    let (guard, runs) = (build_guard(Store::memory()), StepRuns::default());
    let hang = async |submission| {
        runs.run(&submission, "charge").await?;
        pending().await
    };
    tokio::time::timeout(ms(200), run_call(&guard, (1, 1), hang))
        .await
        .unwrap_err();
    assert_eq!(
        runs.run_all(&guard, (1, 1), "charge email").await.unwrap(),
        "charge 1, email 2"
    );

    // Spawning also shows that the futures of steps are `Send`.
    let task_guard = guard.clone();
    let panic = async |submission: Submission| {
        submission
            .run_step("charge", async |_| anyhow::Ok(String::from("first")))
            .await?;
        panic!("as the test asked")
    };
    let task = tokio::spawn(async move { run_call(&task_guard, (2, 1), panic).await });
    assert!(task.await.unwrap_err().is_panic());
    assert_eq!(
        runs.run_all(&guard, (2, 1), "charge").await.unwrap(),
        "first"
    );
}

#[tokio::test]
async fn concurrent_steps_with_computed_names_are_all_stored_and_listed() {
    let redis = Redis::start().await;
    let (guard, runs) = (build_guard(redis.store()), StepRuns::default());
    let (key, names) = (
        find_key(&guard, (1, 1)).await,
        Vec::from_iter((0..100).map(|it| format!("item-{it}"))),
    );
    for _ in 0..2 {
        let body = async |submission| {
            try_join_all(names.iter().map(|name| runs.run(&submission, name))).await?;
            bail!("the call failed")
        };
        run_call(&guard, (1, 1), body).await.unwrap_err();
    }
    assert_eq!(runs.get_keys().len(), 100);
    assert!(
        matches!(guard.inspect(&key).await.unwrap(), KeyState::Resumable { steps, .. } if steps.len() == 100)
    );
    guard.forget(&key).await.unwrap();
    assert_eq!(redis.keys().await, [""; 0]);
}

#[tokio::test]
async fn one_name_twice_and_a_mode_without_records_are_errors() {
    #[no_repeat_commit(guard = guard, group = "window", key = ORDER_ID, expire = 10, submission = submission)]
    async fn in_window(
        guard: &NoRepeat,
        runs: &StepRuns,
        submission: Submission,
    ) -> Result<String> {
        runs.run(&submission, "charge").await
    }
    let (guard, runs) = (build_guard(Store::memory()), StepRuns::default());
    let misconfigured = ("misconfigured", RefusalKind::Invalid);
    assert_eq!(
        refusal(runs.run_all(&guard, (1, 1), "email email").await),
        misconfigured
    );
    assert_eq!(refusal(in_window(&guard, &runs).await), misconfigured);
    assert_eq!(runs.get_names(), "email");
}

#[tokio::test]
async fn value_that_is_unreadable_or_too_large_is_an_error_and_not_a_second_run() {
    let guard = NoRepeat::builder(Store::memory()).max_response(100).build();
    let runs = StepRuns::default();
    for (id, value) in [(1, serde_json::json!(7)), (2, "x".repeat(200).into())] {
        let body = async |submission: Submission| {
            let returned = submission
                .run_step("charge", async |_| anyhow::Ok(value.clone()))
                .await?;
            assert_eq!(returned, value);
            bail!("the call failed")
        };
        run_call(&guard, (id, 1), body).await.unwrap_err();
        let retry = runs.run_all(&guard, (id, 1), "charge").await;
        assert_eq!(
            refusal(retry),
            ("stored_value_unreadable", RefusalKind::Invalid)
        );
    }
    assert_eq!(runs.get_names(), "");
}

#[tokio::test]
async fn step_does_not_start_once_the_lease_is_lost() {
    let redis = Redis::start().await;
    let (guard, runs) = (
        NoRepeat::builder(redis.store()).lease(ms(600)).build(),
        StepRuns::default(),
    );
    let body = async |submission: Submission| {
        runs.run(&submission, "charge").await?;
        redis
            .run::<()>(&format!("DEL {}", submission.key().unwrap()))
            .await;
        wait_until("the lease is lost", async || submission.is_lost()).await;
        runs.run(&submission, "email").await
    };
    let error = run_call(&guard, (1, 1), body).await.unwrap_err();
    assert!(
        error
            .downcast_ref::<no_repeat_runtime::Refusal>()
            .unwrap()
            .retry_after()
            .is_some()
    );
    assert_eq!(
        refusal::<()>(Err(error)),
        ("lease_lost", RefusalKind::Unavailable)
    );
    assert_eq!(
        runs.run_all(&guard, (1, 1), "charge email").await.unwrap(),
        "charge 1, email 2"
    );
}

#[tokio::test]
async fn steps_of_an_unguarded_call_run_every_time() {
    #[no_repeat_commit(guard = guard, group = "off", key = ORDER_ID, mode = replay, when = false, submission = submission)]
    async fn unguarded(
        guard: &NoRepeat,
        runs: &StepRuns,
        submission: Submission,
    ) -> Result<String> {
        runs.run(&submission, "charge").await
    }
    let (guard, runs) = (build_guard(Store::memory()), StepRuns::default());
    for expected in ["charge 1", "charge 2"] {
        assert_eq!(unguarded(&guard, &runs).await.unwrap(), expected);
    }
    assert_ne!(runs.get_keys()[0], runs.get_keys()[1]);
}

#[tokio::test]
async fn caller_tells_a_replay_from_a_first_run_and_another_payload_is_refused() {
    let (guard, runs) = (build_guard(Store::memory()), StepRuns::default());
    for expected in [false, true] {
        let (result, is_replay) = detect_replay(runs.run_all(&guard, (1, 100), "charge")).await;
        assert_eq!((&*result.unwrap(), is_replay), ("charge 1", expected));
    }
    assert_eq!(
        refusal(runs.run_all(&guard, (1, 200), "charge").await).0,
        "key_reused"
    );
}

#[tokio::test]
async fn acquire_lock_waits_for_the_holder_on_any_instance() {
    let redis = Redis::start().await;
    let (guards, holder) = (
        [(); 2].map(|()| build_guard(redis.store())),
        Mutex::new(None),
    );
    let work = (0..10).map(async |index| {
        let lock = guards[index % 2]
            .acquire_lock("job", ms(5000), ms(20_000))
            .await;
        let lock = lock.unwrap().unwrap();
        assert_eq!(holder.lock().unwrap().replace(index), None);
        sleep(ms(20)).await;
        assert_eq!(holder.lock().unwrap().take(), Some(index));
        lock.release().await.unwrap();
    });
    join_all(work).await;

    let _held = guards[0].try_lock("job", ms(5000)).await.unwrap().unwrap();
    assert!(
        guards[1]
            .acquire_lock("job", ms(5000), ms(100))
            .await
            .unwrap()
            .is_none()
    );
}
