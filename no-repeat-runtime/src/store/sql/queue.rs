//! The operations that wait for one lane, in order of priority.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::store::{backend::Entry, error::StoreError};

/// Each insert takes an entry in PostgreSQL's lock table, which all backends share.
const MAX_INSERT_BATCH_SIZE: usize = 256;
const MAX_BATCH_SIZE: usize = 2048;
/// A batch ends with the job that reaches this size.
const MAX_BATCH_BYTES: usize = 1 << 20;

/// What a job does. Earlier variants have priority.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum JobKind {
    Renew,
    Sweep,
    /// Runs the statements that a probe does not.
    Check,
    /// Records and releases. They share a batch with renewals.
    Replace,
    Insert,
    Probe,
    Read,
}

const KIND_COUNT: usize = JobKind::Read as usize + 1;

/// The result of a job.
#[derive(Clone)]
pub(super) enum JobOutput {
    /// The write was applied, or the probe or check passed.
    Done,
    /// The write's condition did not hold, or the key that was read is absent.
    Skipped,
    /// Another transaction has locked the key. Nothing was written or found.
    Locked,
    Found(Entry),
    Deleted(u64),
}

pub(super) type JobResult = Result<JobOutput, StoreError>;

/// One operation, and the channel to its caller.
pub(super) struct Job {
    pub kind: JobKind,
    pub key: Box<str>,
    /// See `WriteRow::operand`.
    pub operand: Vec<u8>,
    pub ttl: Duration,
    pub queued_at: Instant,
    sender: Option<oneshot::Sender<JobResult>>,
}

impl Job {
    pub fn new(
        kind: JobKind,
        key: &str,
        operand: Vec<u8>,
        ttl: Duration,
    ) -> (Self, oneshot::Receiver<JobResult>) {
        let (sender, receiver) = oneshot::channel();
        let job = Self {
            kind,
            key: key.into(),
            operand,
            ttl,
            queued_at: Instant::now(),
            sender: Some(sender),
        };
        (job, receiver)
    }

    /// Sends `result` to the caller, unless the job has already replied.
    pub fn reply(&mut self, result: JobResult) {
        if let Some(sender) = self.sender.take() {
            let _ = sender.send(result);
        }
    }

    /// Whether the caller still waits for a reply.
    pub fn is_awaited(&self) -> bool {
        self.sender.as_ref().is_some_and(|it| !it.is_closed())
    }
}

/// One FIFO queue for each kind of job.
#[derive(Default)]
pub(super) struct JobQueue {
    jobs: Mutex<[VecDeque<Job>; KIND_COUNT]>,
    job_added: Notify,
}

impl JobQueue {
    pub fn push(&self, job: Job) {
        self.jobs.lock()[job.kind as usize].push_back(job);
        self.job_added.notify_one();
    }

    /// Returns a batch that could not run to the front of its queues.
    pub fn requeue(&self, batch: Vec<Job>) {
        let mut jobs = self.jobs.lock();
        for job in batch.into_iter().rev() {
            jobs[job.kind as usize].push_front(job);
        }
    }

    /// Completes when a job is queued.
    pub async fn wait_for_job(&self) {
        while self.jobs.lock().iter().all(VecDeque::is_empty) {
            self.job_added.notified().await;
        }
    }

    /// Removes the jobs for one statement, and drops those whose caller no longer waits.
    pub fn take_batch(&self) -> Vec<Job> {
        let (mut jobs, mut batch, mut byte_count) = (self.jobs.lock(), Vec::<Job>::new(), 0);
        for queue in jobs.iter_mut() {
            while let Some(kind) = queue.front().map(|job| job.kind) {
                let fits = match (batch.first().map(|first| first.kind), kind) {
                    (None, _) => true,
                    (Some(JobKind::Insert), JobKind::Insert) => batch.len() < MAX_INSERT_BATCH_SIZE,
                    (Some(JobKind::Renew), JobKind::Replace) => batch.len() < MAX_BATCH_SIZE,
                    (Some(first), _) => first == kind && batch.len() < MAX_BATCH_SIZE,
                };
                if !fits || byte_count >= MAX_BATCH_BYTES {
                    break;
                }
                if let Some(job) = queue.pop_front().filter(Job::is_awaited) {
                    byte_count += job.operand.len();
                    batch.push(job);
                }
            }
        }
        batch
    }

    /// Fails every queued job with `error`.
    pub fn fail_all(&self, error: &StoreError) {
        let jobs = std::mem::take(&mut *self.jobs.lock());
        for mut job in jobs.into_iter().flatten() {
            job.reply(Err(error.clone()));
        }
    }

    /// Whether more than one batch of renewals waits, the first for a quarter of its TTL or for
    /// `max_delay`.
    pub fn has_renewal_backlog(&self, max_delay: Duration) -> bool {
        let renewals = &self.jobs.lock()[JobKind::Renew as usize];
        let is_late = |job: &Job| job.queued_at.elapsed() > max_delay.min(job.ttl / 4);
        renewals.len() > MAX_BATCH_SIZE && renewals.front().is_some_and(is_late)
    }
}
