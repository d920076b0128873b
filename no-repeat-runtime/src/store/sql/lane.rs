//! A lane: one dedicated connection that runs the jobs of one queue, a batch at a time.
//!
//! Lanes run on the background runtime, so neither a blocked worker nor an exhausted pool delays a
//! renewal.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::Mutex,
    time::{sleep, timeout},
};

use super::{
    batch,
    connection::SqlDialect,
    pool::DynConnection,
    queue::{Job, JobKind, JobOutput, JobQueue},
    table::Table,
};
use crate::store::error::{StoreError, StoreErrorKind};

/// An idle connection is closed before a firewall is likely to drop it silently.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const RECONNECT_DELAY: Duration = Duration::from_millis(20);
/// A claim that has less of its timeout left than this, or than a quarter, is not sent.
const MIN_REMAINING_TIMEOUT: Duration = Duration::from_millis(250);
const SWEEP_TIMEOUT: Duration = Duration::from_secs(30);
/// After SQLite was busy, expired rows are kept this long, so that their owners can renew them.
const RENEWAL_GRACE_PERIOD: Duration = Duration::from_millis(150);

pub(super) struct Lane {
    table: Arc<Table>,
    queue: Arc<JobQueue>,
    is_writer: bool,
    /// Held for each batch where the database has one writer.
    write_lock: Option<Arc<Mutex<()>>>,
    connection: Option<Box<dyn DynConnection>>,
    is_probed: bool,
    /// When SQLite last reported that another connection had its lock.
    busy_at: Option<Instant>,
}

impl Lane {
    pub fn new(
        table: Arc<Table>,
        queue: Arc<JobQueue>,
        is_writer: bool,
        write_lock: Option<Arc<Mutex<()>>>,
    ) -> Self {
        Self {
            table,
            queue,
            is_writer,
            write_lock: write_lock.filter(|_| is_writer),
            connection: None,
            is_probed: false,
            busy_at: None,
        }
    }

    /// Runs jobs until the future is dropped.
    pub async fn run(mut self) {
        loop {
            if (timeout(IDLE_TIMEOUT, self.queue.wait_for_job()).await).is_err() {
                self.connection = None;
                continue;
            }
            if !self.is_probed || self.connection.is_none() {
                match self.connect_and_probe().await {
                    Ok(()) => {}
                    Err(error) if self.is_sqlite_busy(&error) => continue,
                    Err(error) => {
                        self.queue.fail_all(&error.into_retryable_if_locked());
                        sleep(RECONNECT_DELAY).await;
                        continue;
                    }
                }
            }
            self.run_next_batch().await;
        }
    }

    /// No other statement is sent until the probe passes. It has a lock timeout on the server, so a
    /// locked table does not leave one waiting backend for each retry.
    async fn connect_and_probe(&mut self) -> Result<(), StoreError> {
        let (table, connection, is_writer) = (&*self.table, self.connection.take(), self.is_writer);
        let probe = async {
            let mut connection = match connection {
                Some(connection) => connection,
                None => table.connect(is_writer).await?,
            };
            Ok((table.probe(&mut *connection).await, connection))
        };
        let probed = run_with_limit(table, table.timeout * 3, probe).await;
        let (result, connection) = probed.inspect_err(|_| table.invalidate_probe())?;
        let error_kind = result.as_ref().err().map(StoreError::kind);
        if matches!(error_kind, None | Some(StoreErrorKind::Locked)) {
            self.connection = Some(connection);
        }
        self.is_probed = result.is_ok();
        result
    }

    async fn run_next_batch(&mut self) {
        // The batch is chosen after the wait, so that renewals that were queued meanwhile go first.
        let _write_guard = match &self.write_lock {
            Some(write_lock) => Some(Arc::clone(write_lock).lock_owned().await),
            None => None,
        };
        let mut jobs = self.queue.take_batch();
        let is_in_grace_period =
            (self.busy_at).is_some_and(|it| it.elapsed() < RENEWAL_GRACE_PERIOD);
        jobs.retain_mut(|job| self.admit_job(job, is_in_grace_period));
        let (Some(first), Some(connection)) = (jobs.first(), &mut self.connection) else {
            return;
        };
        let limit = match first.kind {
            JobKind::Sweep => SWEEP_TIMEOUT,
            // A large value gets a microsecond more for each byte.
            _ => self.table.timeout * 3 / 2 + Duration::from_micros(first.operand.len() as u64),
        };
        let run = batch::run_batch(
            &self.table,
            &mut **connection,
            &mut jobs,
            is_in_grace_period,
        );
        let Err(error) = run_with_limit(&self.table, limit, run).await else {
            return;
        };
        if self.is_sqlite_busy(&error) {
            self.queue.requeue(jobs);
            // SQLite reports some conflicts without waiting.
            return sleep(Duration::from_millis(1)).await;
        }
        self.is_probed = false;
        if error.kind() != StoreErrorKind::Locked {
            self.connection = None;
        }
        for mut job in jobs {
            // The retry passes a probe, which repairs or explains a configuration error.
            job.reply(Err(match job.kind {
                JobKind::Check | JobKind::Probe => error.clone().into_retryable_if_locked(),
                _ => error.clone().with_kind(StoreErrorKind::Unavailable),
            }));
        }
    }

    /// Replies to `job` and returns `false` if it should not be sent now.
    fn admit_job(&self, job: &mut Job, is_in_grace_period: bool) -> bool {
        let limit = self.table.timeout;
        let max_delay = limit - MIN_REMAINING_TIMEOUT.min(limit / 4);
        match job.kind {
            JobKind::Insert if job.queued_at.elapsed() > max_delay => {
                let message = format_args!("a claim was queued for more than {max_delay:?}");
                let error = (self.table.dialect).create_error(StoreErrorKind::Overloaded, message);
                job.reply(Err(error));
            }
            JobKind::Sweep if is_in_grace_period => job.reply(Ok(JobOutput::Deleted(0))),
            _ => return true,
        }
        false
    }

    /// Returns whether `error` says that another connection has SQLite's lock, and records when.
    fn is_sqlite_busy(&mut self, error: &StoreError) -> bool {
        let is_busy =
            self.table.dialect == SqlDialect::Sqlite && error.kind() == StoreErrorKind::Locked;
        if is_busy {
            self.busy_at = Some(Instant::now());
        }
        is_busy
    }
}

async fn run_with_limit<T>(
    table: &Table,
    limit: Duration,
    future: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    timeout(limit, future).await.unwrap_or_else(|_| {
        let message = format_args!("no reply within {limit:?}");
        Err((table.dialect).create_error(StoreErrorKind::Unavailable, message))
    })
}
