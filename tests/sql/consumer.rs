//! Guarded functions that count their runs, and the databases that they run on.

use std::sync::Arc;

use no_repeat_runtime::{Refusal, no_repeat_commit};
use sqlx::{PgConnection, SqlitePool};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::server::*;

pub type CallResult = Result<String, Refusal>;

/// One instance of an application.
pub struct Consumer {
    pub guard: NoRepeat,
    pub counter: InvocationCounter,
}

impl Consumer {
    pub fn new(store: impl Into<Store>) -> Arc<Self> {
        Self::from_builder(NoRepeat::builder(store.into()))
    }

    pub fn from_builder(builder: Builder) -> Arc<Self> {
        let (guard, counter) = (builder.build(), InvocationCounter::default());
        Arc::new(Self { guard, counter })
    }

    pub async fn run_handler(&self, pauses: bool) -> CallResult {
        let get_header = |name: &str| (pauses && name == "x-pause").then_some(1);
        Ok(self.counter.run(get_header).await.1)
    }

    /// With `pauses`, the key is renewed until `resume_handlers`.
    #[no_repeat_commit(guard = self.guard, group = "a", key = id, mode = in_flight, expire = 1)]
    pub async fn run_in_flight(&self, id: usize, pauses: bool) -> CallResult {
        self.run_handler(pauses).await
    }

    /// Like `run_in_flight`, with a TTL that an unoptimised build can renew for 10,000 keys.
    #[no_repeat_commit(guard = self.guard, group = "b", key = id, mode = in_flight, expire = 6)]
    pub async fn run_with_long_ttl(&self, id: usize, pauses: bool) -> CallResult {
        self.run_handler(pauses).await
    }

    #[no_repeat_commit(guard = self.guard, group = "c", key = id, mode = replay, wait = 30)]
    pub async fn run_replayed(&self, id: usize, pauses: bool) -> CallResult {
        self.run_handler(pauses).await
    }

    #[no_repeat_commit(guard = self.guard, group = "d", key = size, mode = replay)]
    pub async fn return_text(&self, size: usize) -> CallResult {
        self.run_handler(false).await?;
        Ok("x".repeat(size))
    }

    #[no_repeat_commit(guard = self.guard, group = "e", key = id, mode = replay, transaction = tx)]
    pub async fn run_in_transaction(&self, id: usize, tx: &mut PgConnection) -> CallResult {
        sqlx::raw_sql("SELECT pg_sleep(0.02)")
            .execute(tx)
            .await
            .unwrap();
        self.run_handler(false).await
    }

    /// Runs `call` for each of `ids` in a task of its own.
    pub fn spawn_calls<F: Future<Output = CallResult> + Send + 'static>(
        self: &Arc<Self>,
        ids: impl IntoIterator<Item = usize>,
        call: impl Fn(Arc<Self>, usize) -> F,
    ) -> Vec<JoinHandle<CallResult>> {
        let spawn = |id| tokio::spawn(call(Arc::clone(self), id));
        ids.into_iter().map(spawn).collect()
    }
}

/// The refusal codes of `calls`, with `"ok"` for a call that returned a value.
pub async fn collect_codes(calls: Vec<JoinHandle<CallResult>>) -> Vec<String> {
    let results = join_all(calls).await.into_iter();
    (results.map(|result| get_code(&result.unwrap()).to_owned())).collect()
}

pub fn get_code(result: &CallResult) -> &'static str {
    result.as_ref().map_or_else(Refusal::code, |_| "ok")
}

/// A pool on a new SQLite file in WAL mode.
pub async fn create_sqlite_pool() -> (TempDir, SqlitePool) {
    let directory = TempDir::new().unwrap();
    let url = format!("sqlite://{}/keys.db?mode=rwc", directory.path().display());
    let pool = SqlitePool::connect(&url).await.unwrap();
    let enable_wal = sqlx::raw_sql("PRAGMA journal_mode = WAL");
    enable_wal.execute(&pool).await.unwrap();
    (directory, pool)
}
