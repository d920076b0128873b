//! The SQL store. It routes each operation to a lane, and deletes expired rows.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use once_cell::sync::OnceCell;
use parking_lot::RwLock;
use tokio::{sync::Mutex, task::JoinSet, time::sleep};

use super::{
    connection::SqlDialect,
    lane::Lane,
    pool::{PoolAdapter, SqlPool},
    queue::{Job, JobKind, JobOutput, JobQueue, JobResult},
    statements::{SWEEP_BATCH_SIZE, Statements, TableName, encode_replacement},
    table::Table,
};
use crate::{
    background,
    store::{
        backend::{Backend, Entry, MAX_SMALL_VALUE, Operation, Reply},
        error::{StoreError, StoreErrorKind},
        handle::Store,
        key_store::{KeyStore, KeyStoreBackend},
        timeout::retry_until_timeout,
    },
};

/// sqlx's default busy timeout. Waiting for SQLite's one writer is not a failure.
const MIN_SQLITE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the writes to a key use the slow lane after one has found it locked.
const LOCKED_KEY_TTL: Duration = Duration::from_secs(2);
const LOCKED_KEY_RETRY_DELAY: Duration = Duration::from_millis(10);
const MIN_SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SWEEP_INTERVAL: Duration = Duration::from_secs(8);
/// The interval after a full sweep. It lets other writers run.
const SWEEP_BACKLOG_INTERVAL: Duration = Duration::from_millis(5);

/// The index of a lane. SQLite has one writer, so all its writes use `Replace`.
#[derive(Clone, Copy, PartialEq)]
enum LaneId {
    Insert,
    Replace,
    Read,
    /// Large values, recently locked keys and sweeps, which would delay other keys.
    Slow,
}

const LANE_IDS: [LaneId; 4] = [LaneId::Insert, LaneId::Replace, LaneId::Read, LaneId::Slow];

/// One guard's keys in an SQL table.
pub(crate) struct SqlStore {
    table: Arc<Table>,
    queues: [Arc<JobQueue>; LANE_IDS.len()],
    /// Orders this guard's writers where the database has only one.
    pub write_lock: Option<Arc<Mutex<()>>>,
    /// When a write last found each of these keys locked.
    locked_keys: RwLock<HashMap<Box<str>, Instant>>,
    /// The lanes and the sweeper. They start on first use, and stop when this is dropped.
    tasks: OnceCell<JoinSet<()>>,
}

impl SqlStore {
    /// Opens no connection.
    pub fn new(pool: SqlPool, name: TableName, timeout: Duration) -> Arc<Self> {
        let is_sqlite = pool.adapter().dialect() == SqlDialect::Sqlite;
        let timeout = timeout.max(MIN_SQLITE_TIMEOUT * u32::from(is_sqlite));
        Arc::new(Self {
            table: Arc::new(Table::new(pool, name, timeout)),
            queues: Default::default(),
            write_lock: is_sqlite.then(Arc::default),
            locked_keys: RwLock::default(),
            tasks: OnceCell::new(),
        })
    }

    /// The store with ownership checks, retries and its timeout.
    pub fn create_backend(self: &Arc<Self>) -> Arc<dyn Backend> {
        let (store, timeout) = (Arc::clone(self), self.table.timeout);
        Arc::new(SqlBackend(KeyStoreBackend { store, timeout }))
    }

    /// The application's pool.
    pub fn pool(&self) -> &dyn PoolAdapter {
        self.table.pool.adapter()
    }

    /// The table's statements. They name its schema once [`Self::wait_for_probe`] has succeeded.
    pub fn statements(&self) -> &dyn Statements {
        self.table.statements()
    }

    /// Succeeds if a probe has passed within `max_age`, or passes now. All callers share one probe.
    pub async fn wait_for_probe(&self, max_age: Duration) -> Result<(), StoreError> {
        match self.table.is_probed(max_age) {
            true => Ok(()),
            false => Box::pin(self.run_with_retries(LaneId::Read, JobKind::Probe)).await,
        }
    }

    /// Makes the next [`Self::wait_for_probe`] send a probe.
    pub fn invalidate_probe(&self) {
        self.table.invalidate_probe();
    }

    async fn run_with_retries(&self, lane: LaneId, kind: JobKind) -> Result<(), StoreError> {
        let attempt = || self.run_job(lane, kind, "", Vec::new(), Duration::ZERO);
        let result = retry_until_timeout(self.table.timeout, attempt).await;
        result.map(drop)
    }

    async fn run_job(
        &self,
        lane: LaneId,
        kind: JobKind,
        key: &str,
        operand: Vec<u8>,
        ttl: Duration,
    ) -> JobResult {
        self.tasks.get_or_try_init(|| self.spawn_tasks())?;
        let (job, receiver) = Job::new(kind, key, operand, ttl);
        self.get_queue(lane).push(job);
        receiver.await.map_err(StoreError::unavailable)?
    }

    fn get_queue(&self, lane: LaneId) -> &Arc<JobQueue> {
        match self.write_lock.is_some() && lane != LaneId::Read {
            true => &self.queues[LaneId::Replace as usize],
            false => &self.queues[lane as usize],
        }
    }

    /// Returns whether the write was applied.
    async fn write_key(
        &self,
        kind: JobKind,
        key: &str,
        operand: Vec<u8>,
        ttl: Duration,
    ) -> Result<bool, StoreError> {
        let is_recent = |locked_at: &Instant| locked_at.elapsed() < LOCKED_KEY_TTL;
        let was_locked = self.locked_keys.read().get(key).is_some_and(is_recent);
        let lane = match kind {
            _ if was_locked || operand.len() > MAX_SMALL_VALUE => LaneId::Slow,
            JobKind::Insert => LaneId::Insert,
            _ => LaneId::Replace,
        };
        let output = self.run_job(lane, kind, key, operand, ttl).await?;
        if let JobOutput::Locked = output {
            {
                let mut locked_keys = self.locked_keys.write();
                locked_keys.retain(|_, locked_at| is_recent(locked_at));
                locked_keys.insert(key.into(), Instant::now());
            }
            // The caller reads the key next, and may then repeat the write.
            sleep(LOCKED_KEY_RETRY_DELAY).await;
        }
        Ok(matches!(output, JobOutput::Done))
    }

    fn spawn_tasks(&self) -> Result<JoinSet<()>, StoreError> {
        let runtime = background::get_handle().map_err(StoreError::unavailable)?;
        let mut tasks = JoinSet::new();
        for (id, queue) in LANE_IDS.into_iter().zip(&self.queues) {
            let (table, queue) = (Arc::clone(&self.table), Arc::clone(queue));
            let (is_writer, write_lock) = (id != LaneId::Read, self.write_lock.clone());
            let lane = Lane::new(
                Arc::clone(&table),
                Arc::clone(&queue),
                is_writer,
                write_lock,
            );
            let run = async move {
                tokio::select! {
                    () = lane.run() => {}
                    () = table.pool.adapter().wait_until_closed() => {}
                }
                let message = "the application has closed its pool";
                let error = (table.dialect).create_error(StoreErrorKind::Unavailable, message);
                loop {
                    queue.wait_for_job().await;
                    queue.fail_all(&error);
                }
            };
            tasks.spawn_on(run.boxed(), &runtime);
        }
        let (pool, queue) = (
            self.table.pool.clone(),
            Arc::clone(self.get_queue(LaneId::Slow)),
        );
        let sweep = async move {
            tokio::select! {
                () = sweep_periodically(&queue) => {}
                () = pool.adapter().wait_until_closed() => {}
            }
        };
        tasks.spawn_on(sweep.boxed(), &runtime);
        Ok(tasks)
    }
}

impl<P> From<P> for Store
where
    SqlPool: From<P>,
{
    fn from(pool: P) -> Self {
        let pool = SqlPool::from(pool);
        let database = Some(pool.clone());
        let mut store = Self::from_factory(move |options| {
            SqlStore::new(pool.clone(), options.table, options.timeout).create_backend()
        });
        store.database = database;
        store
    }
}

async fn sweep_periodically(queue: &JobQueue) {
    let mut interval = MIN_SWEEP_INTERVAL;
    loop {
        sleep(interval).await;
        let (job, receiver) = Job::new(JobKind::Sweep, "", Vec::new(), Duration::ZERO);
        queue.push(job);
        interval = match receiver.await {
            Ok(Ok(JobOutput::Deleted(SWEEP_BATCH_SIZE..))) => SWEEP_BACKLOG_INTERVAL,
            Ok(Ok(JobOutput::Deleted(1..))) => MIN_SWEEP_INTERVAL,
            result => {
                if let Ok(Err(error)) = result {
                    tracing::warn!(target: "no_repeat", %error, "expired keys were not deleted");
                }
                (interval * 2).clamp(MIN_SWEEP_INTERVAL, MAX_SWEEP_INTERVAL)
            }
        };
    }
}

/// `replace` and `delete` match any value that starts with `expected`. That is the engine's rule for
/// ownership, and it saves a renewal two more round trips.
impl KeyStore for SqlStore {
    async fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
        let read = self.run_job(LaneId::Read, JobKind::Read, key, Vec::new(), Duration::ZERO);
        match read.await? {
            JobOutput::Found(entry) => Ok(Some(entry)),
            JobOutput::Locked => {
                let message = "an open transaction holds the key";
                Err((self.table.dialect).create_error(StoreErrorKind::Locked, message))
            }
            _ => Ok(None),
        }
    }

    async fn insert(&self, key: &str, value: &[u8], ttl: Duration) -> Result<bool, StoreError> {
        if (self.get_queue(LaneId::Replace)).has_renewal_backlog(self.table.timeout / 2) {
            let message = "renewals are late, so new keys are refused";
            return Err((self.table.dialect).create_error(StoreErrorKind::Overloaded, message));
        }
        self.write_key(JobKind::Insert, key, value.into(), ttl)
            .await
    }

    async fn replace(
        &self,
        key: &str,
        expected: &[u8],
        value: &[u8],
        ttl: Duration,
    ) -> Result<bool, StoreError> {
        let kind = match value.starts_with(expected) {
            true => JobKind::Renew,
            false => JobKind::Replace,
        };
        (self.write_key(kind, key, encode_replacement(expected, value), ttl)).await
    }

    async fn delete(&self, key: &str, expected: &[u8]) -> Result<bool, StoreError> {
        let operand = encode_replacement(expected, &[]);
        (self.write_key(JobKind::Replace, key, operand, Duration::ZERO)).await
    }
}

/// Adds the configuration check, which `KeyStore` does not have.
struct SqlBackend(KeyStoreBackend<SqlStore>);

impl Backend for SqlBackend {
    fn execute(&self, operation: Operation) -> BoxFuture<'_, Result<Reply, StoreError>> {
        self.0.execute(operation)
    }

    fn check_configuration<'a>(
        &'a self,
        _prefix: &'a str,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async {
            let store = &*self.0.store;
            store.wait_for_probe(Duration::ZERO).await?;
            // On SQLite the check's write would wait for a handler's transaction.
            match store.write_lock {
                Some(_) => Ok(()),
                None => store.run_with_retries(LaneId::Slow, JobKind::Check).await,
            }
        })
    }
}
