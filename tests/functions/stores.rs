//! Records in an earlier store are still honoured.

use anyhow::Result;
use no_repeat_runtime::{NoRepeat, Store, no_repeat_commit};
use no_repeat_tests::work::InvocationCounter;
use sqlx::{SqliteConnection, SqlitePool};

#[no_repeat_commit(guard = guard, group = "pay", key = id, mode = replay)]
async fn pay(guard: &NoRepeat, counter: &InvocationCounter, id: u64) -> Result<String> {
    Ok(counter.run(|_| None).await.1)
}

#[no_repeat_commit(guard = guard, group = "pay", key = id, mode = replay, transaction = _tx)]
async fn pay_in_transaction(
    guard: &NoRepeat,
    counter: &InvocationCounter,
    id: u64,
    _tx: &mut SqliteConnection,
) -> Result<String> {
    Ok(counter.run(|_| None).await.1)
}

#[tokio::test]
async fn adding_transaction_replays_what_the_store_has_recorded() {
    let data_directory = tempfile::tempdir().unwrap();
    let url = format!(
        "sqlite://{}/shop.db?mode=rwc",
        data_directory.path().display()
    );
    let pool = SqlitePool::connect(&url).await.unwrap();
    let guard = NoRepeat::builder(Store::memory()).database(pool).build();
    let counter = InvocationCounter::default();
    pay(&guard, &counter, 1).await.unwrap();
    for (id, expected) in [(1, "run 1"), (2, "run 2"), (1, "run 1"), (2, "run 2")] {
        assert_eq!(
            pay_in_transaction(&guard, &counter, id).await.unwrap(),
            expected
        );
    }
}
