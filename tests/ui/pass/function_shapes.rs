//! Every shape of plain function, each of which must run once for two calls, and add no warning.

#![deny(warnings, unused_qualifications, unused_results, clippy::pedantic)]

use std::{
    cell::Cell,
    error::Error,
    rc::Rc,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use async_trait::async_trait;
use no_repeat_runtime::{NoRepeat, Refusal, Store, no_repeat_commit};
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{SqliteConnection, SqlitePool};

static GUARD: LazyLock<NoRepeat> = LazyLock::new(|| NoRepeat::builder(Store::memory()).build());
static RUNS: AtomicUsize = AtomicUsize::new(0);

#[expect(clippy::unnecessary_wraps)]
fn run<T, E>(value: T) -> Result<T, E> {
    let _ = RUNS.fetch_add(1, Ordering::SeqCst);
    Ok(value)
}

struct Message {
    id: u64,
    text: String,
}

#[no_repeat_commit(guard = GUARD, expire = "1h", group = "free", key = id)]
async fn free(id: u64) -> Result<(), Box<dyn Error + Send + Sync>> {
    run(()).inspect(|()| assert_eq!(id, 1))
}

#[no_repeat_commit(guard = guard, expire = "1h", group = "borrowed", key = message.id)]
async fn borrowed<'a>(guard: &NoRepeat, message: &'a Message) -> Result<&'a str, Refusal> {
    run(&message.text[..])
}

#[no_repeat_commit(guard = GUARD, group = "generic", key = (id, name.as_ref()), mode = replay)]
async fn generic<K: Serialize, T, E>(id: &K, name: impl AsRef<str>, value: T) -> Result<T, E>
where
    T: Serialize + DeserializeOwned,
    E: From<Refusal>,
{
    run(value)
}

#[no_repeat_commit(guard = GUARD, expire = "1h", group = "destructured", key = id)]
async fn destructured(Message { ref id, .. }: Message) -> anyhow::Result<impl ToString> {
    run(id.to_string().parse::<u8>()?)
}

#[no_repeat_commit(guard = GUARD, expire = "1h", group = "not send", key = id.get())]
async fn not_send(id: Rc<Cell<u8>>) -> Result<Rc<Cell<u8>>, Refusal> {
    run(id)
}

#[no_repeat_commit(guard = guard, expire = "1h", group = "transactional", key = id, transaction = tx)]
async fn transactional(guard: &NoRepeat, id: u8, tx: &mut SqliteConnection) -> anyhow::Result<u8> {
    run(sqlx::query_scalar("SELECT $1")
        .bind(id)
        .fetch_one(tx)
        .await?)
}

#[derive(Clone)]
struct Worker {
    guard: Arc<NoRepeat>,
    count: u8,
}

impl Worker {
    #[no_repeat_commit(guard = self.guard, expire = "1h", group = "mutable", key = id)]
    async fn mutable(&mut self, id: u8) -> anyhow::Result<()> {
        self.count += id;
        run(())
    }

    #[no_repeat_commit(guard = self.guard, expire = "1h", group = "owned", key = self.count)]
    async fn owned(mut self) -> anyhow::Result<Self> {
        self.count += 1;
        run(self)
    }

    #[no_repeat_commit(guard = self.guard, group = "traced", key = id, mode = replay)]
    #[tracing::instrument(skip(self), err)]
    async fn traced(self: Arc<Self>, id: u8) -> anyhow::Result<u8> {
        run(id)
    }
}

#[async_trait]
trait Boxed: Sync {
    async fn required(&self, message: &Message) -> anyhow::Result<u64>;

    async fn instrumented(&self, id: u8) -> anyhow::Result<u8>;

    #[no_repeat_commit(guard = GUARD, expire = "1h", group = "provided", key = id)]
    async fn provided(&self, id: u8) -> anyhow::Result<u8> {
        run(id)
    }
}

#[async_trait]
impl Boxed for Worker {
    #[no_repeat_commit(guard = self.guard, group = "required", key = message.id, mode = replay)]
    async fn required(&self, message: &Message) -> anyhow::Result<u64> {
        run(message.text.len().try_into()?)
    }

    #[no_repeat_commit(guard = self.guard, expire = "1h", group = "instrumented", key = id)]
    #[tracing::instrument(skip(self), err)]
    async fn instrumented(&self, id: u8) -> anyhow::Result<u8> {
        run(id)
    }
}

trait Native {
    fn native(&self, id: u8) -> impl Future<Output = anyhow::Result<u8>> + Send;
}

impl Native for Worker {
    #[no_repeat_commit(guard = self.guard, expire = "1h", group = "native", key = id)]
    async fn native(&self, id: u8) -> anyhow::Result<u8> {
        run(id)
    }
}

/// Returns how many calls were refused. It is spawned, so each future in it must be `Send`.
async fn call_each() -> usize {
    let (id, text) = (1, "tea".into());
    let (message, guard) = (Message { id, text }, Arc::new(GUARD.clone()));
    let mut worker = Worker { guard, count: 0 };
    let refused = [
        free(1).await.is_err(),
        borrowed(&GUARD, &message).await.is_err(),
        generic::<_, _, Refusal>(&1, "name", vec![1]).await.is_err(),
        worker.mutable(1).await.is_err(),
        Worker {
            count: 0,
            ..worker.clone()
        }
        .owned()
        .await
        .is_err(),
        Arc::new(worker.clone()).traced(1).await.is_err(),
        worker.required(&message).await.is_err(),
        worker.instrumented(1).await.is_err(),
        worker.provided(1).await.is_err(),
        worker.native(1).await.is_err(),
        destructured(message).await.is_err(),
    ];
    refused.into_iter().filter(|it| *it).count()
}

#[tokio::main]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/keys.db?mode=rwc", folder.path().display());
    let pool = SqlitePool::connect(&url).await.unwrap();
    let guard = NoRepeat::builder(Store::from_pool(pool)).build();
    // Three of the repeats are replayed.
    for (refused, is_first) in [(0, true), (8, false)] {
        assert_eq!(tokio::spawn(call_each()).await.unwrap(), refused);
        assert_eq!(not_send(Rc::default()).await.is_ok(), is_first);
        assert_eq!(transactional(&guard, 1).await.is_ok(), is_first);
        assert_eq!(RUNS.load(Ordering::SeqCst), 13);
    }
}
