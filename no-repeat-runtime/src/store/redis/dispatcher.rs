//! The task that serves one runtime's requests: it batches them, retries them, and completes each
//! within the timeout.
//!
//! Its clock counts ticks of its own event loop. While a handler blocks the worker no reply is
//! read, and a wall-clock timeout would fire on a healthy server. A stall counts as one tick.

use std::{
    collections::{BTreeMap, VecDeque},
    future::poll_fn,
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval},
};

use super::{
    batch::{Job, JobId, Request, send_batch, send_compensating_release},
    command::{self, NextStep, Outcome},
    context::StoreContext,
    error::convert_error,
    session::{ReplicationStatus, ShardId},
    session_set::{CompletedBatch, SessionEvent, SessionSet},
};
use crate::store::error::{StoreError, StoreErrorKind};

const MAX_TICK_INTERVAL: Duration = Duration::from_millis(50);
/// How often the dispatcher yields to let more requests join a batch.
const MAX_YIELD_COUNT: usize = 4;
const MAX_BATCH_SIZE: usize = 256;

/// The state of one dispatcher task.
struct Dispatcher {
    context: Arc<StoreContext>,
    timeout: Duration,
    /// The sum of all ticks.
    now: Duration,
    sessions: SessionSet,
    jobs: BTreeMap<JobId, Job>,
    last_job_id: JobId,
    /// The jobs to send as soon as a session is available.
    ready_jobs: VecDeque<JobId>,
    /// The jobs to retry at the next tick.
    delayed_jobs: Vec<JobId>,
}

/// The jobs of one shard that will be sent together.
struct PlannedBatch {
    shard: ShardId,
    is_isolated: bool,
    job_ids: Vec<JobId>,
}

/// Serves `requests` until all of their senders are dropped.
pub(super) async fn run_dispatcher(
    context: Arc<StoreContext>,
    timeout: Duration,
    mut requests: mpsc::UnboundedReceiver<Request>,
) {
    let tick_interval = (timeout / 20).clamp(Duration::from_millis(1), MAX_TICK_INTERVAL);
    let mut ticks = interval(tick_interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut dispatcher = Dispatcher {
        sessions: SessionSet::new(Arc::clone(&context)),
        context,
        timeout,
        now: Duration::ZERO,
        jobs: BTreeMap::new(),
        last_job_id: 0,
        ready_jobs: VecDeque::new(),
        delayed_jobs: Vec::new(),
    };
    let mut is_under_load = false;
    loop {
        let has_timers = !dispatcher.jobs.is_empty() || dispatcher.sessions.has_timers();
        tokio::select! {
            biased;
            event = poll_fn(|task| dispatcher.sessions.poll_event(task, dispatcher.now)) => {
                dispatcher.handle_event(event);
            }
            _ = ticks.tick(), if has_timers => dispatcher.advance_clock(tick_interval),
            request = requests.recv() => {
                let Some(request) = request else { return };
                if is_under_load || !requests.is_empty() {
                    yield_for_more_requests(&requests).await;
                }
                is_under_load = !requests.is_empty();
                dispatcher.add_job(request);
                while let Ok(request) = requests.try_recv() {
                    dispatcher.add_job(request);
                }
            }
        }
        dispatcher.send_ready_jobs();
    }
}

/// Lets the worker's runnable tasks queue their requests first, because a batch costs far more than
/// a command in it. It never sleeps.
async fn yield_for_more_requests(requests: &mpsc::UnboundedReceiver<Request>) {
    for _ in 0..MAX_YIELD_COUNT {
        let previous_length = requests.len();
        tokio::task::yield_now().await;
        if requests.len() == previous_length || requests.len() >= MAX_BATCH_SIZE {
            return;
        }
    }
}

fn create_unreplicated_error() -> StoreError {
    let message = "a replica has not acknowledged the write, or a failover is in progress";
    StoreError::from_message(StoreErrorKind::Unavailable, message)
}

impl Dispatcher {
    fn add_job(&mut self, request: Request) {
        self.last_job_id += 1;
        self.ready_jobs.push_back(self.last_job_id);
        let job = Job {
            request,
            deadline: self.now + self.timeout,
            in_flight: None,
            is_isolated: false,
            last_error: None,
            was_sent: false,
        };
        self.jobs.insert(self.last_job_id, job);
    }

    /// Groups `ready_jobs` by shard, and sends each group as a batch.
    fn send_ready_jobs(&mut self) {
        if self.jobs.is_empty() {
            return self.ready_jobs.clear();
        }
        self.sessions.connect_if_needed(self.now);
        let Some(entry) = self.sessions.get_active(self.now) else {
            return self.ready_jobs.retain(|id| self.jobs.contains_key(id));
        };
        let mut batches: Vec<PlannedBatch> = Vec::new();
        for id in std::mem::take(&mut self.ready_jobs) {
            let Some(job) = self.jobs.get(&id) else {
                continue;
            };
            let (shard, is_isolated) = (entry.session.find_shard(job.key()), job.is_isolated);
            let open_batch = batches.iter_mut().rfind(|batch| {
                batch.shard == shard && !batch.is_isolated && batch.job_ids.len() < MAX_BATCH_SIZE
            });
            match open_batch.filter(|_| !is_isolated) {
                Some(batch) => batch.job_ids.push(id),
                None => batches.push(PlannedBatch {
                    shard,
                    is_isolated,
                    job_ids: vec![id],
                }),
            }
        }
        for PlannedBatch { shard, job_ids, .. } in batches {
            // Batches sent behind a `WAIT` would each add a `WAIT`, so their jobs accumulate here.
            if entry.blocked_shards.contains_key(&shard) {
                self.ready_jobs.extend(job_ids);
            } else {
                send_batch(entry, shard, &job_ids, &mut self.jobs, self.now);
            }
        }
    }

    fn handle_event(&mut self, event: SessionEvent) {
        match event {
            SessionEvent::BatchCompleted(Some(batch)) => self.handle_batch(batch),
            SessionEvent::BatchCompleted(None) => {}
            // Jobs in flight on an old session are sent on the new one too, and the first reply
            // wins. So a connection that a firewall dropped fails no request.
            SessionEvent::Connected => {
                for (id, job) in &mut self.jobs {
                    if job.in_flight.take().is_some() {
                        job.mark_indeterminate();
                        self.ready_jobs.push_back(*id);
                    }
                }
            }
            SessionEvent::ConnectFailed(error) => {
                self.fail_expired_jobs(Duration::MAX, Some(error))
            }
        }
    }

    /// Completes, resends or fails each job of `batch`.
    fn handle_batch(&mut self, batch: CompletedBatch) {
        let Some(entry) = self.sessions.find_entry(batch.session_id) else {
            return;
        };
        (entry.blocked_shards).retain(|shard, _| Some(*shard) != batch.blocked_shard);
        let (replies, status, batch_error) = match batch.result {
            // The writes of a replaced primary are lost.
            Ok(_) if !entry.session.is_current() => (Vec::new(), ReplicationStatus::Unknown, None),
            Ok((replies, status)) => (replies, status, None),
            Err(error) => (
                Vec::new(),
                ReplicationStatus::Replicated,
                Some(convert_error(error)),
            ),
        };
        if status == ReplicationStatus::Unknown {
            self.sessions.request_replacement(batch.session_id);
        }
        let (mut replies, had_one_job) = (replies.into_iter(), batch.attempts.len() == 1);
        for (id, encoding) in batch.attempts {
            let reply = replies.next();
            let Some(job) = self.jobs.get_mut(&id) else {
                continue;
            };
            let is_latest_attempt =
                (job.in_flight).is_some_and(|(session_id, _)| session_id == batch.session_id);
            let next_step = match reply {
                Some(reply) => command::decode_reply(&job.request.operation, encoding, reply),
                None => NextStep::Retry(
                    batch_error
                        .clone()
                        .unwrap_or_else(create_unreplicated_error),
                ),
            };
            let should_delay = match next_step {
                NextStep::Complete(outcome)
                    if status == ReplicationStatus::Replicated || !job.needs_replication() =>
                {
                    self.complete_job(id, Ok(outcome));
                    continue;
                }
                _ if !is_latest_attempt => continue,
                NextStep::Fail(error) => {
                    self.complete_job(id, Err(self.context.connector.add_address(error)));
                    continue;
                }
                NextStep::Resend(encoding) => {
                    job.request.encoding = encoding;
                    false
                }
                NextStep::Complete(_) => {
                    job.mark_indeterminate();
                    job.last_error = Some(create_unreplicated_error());
                    // A `WAIT` has already delayed the retry.
                    status == ReplicationStatus::Unknown && batch.blocked_shard.is_none()
                }
                NextStep::Retry(error) => {
                    job.mark_indeterminate();
                    job.is_isolated = self.context.connector.is_cluster();
                    self.sessions.retire_session(batch.session_id, self.now);
                    // The first retry is immediate, and so is the first one in isolation.
                    job.last_error.replace(error).is_some() && (had_one_job || !job.is_isolated)
                }
            };
            job.in_flight = None;
            match should_delay {
                true => self.delayed_jobs.push(id),
                false => self.ready_jobs.push_back(id),
            }
        }
        // No `WAIT` blocks the connection now, so a compensating release is applied at once.
        if batch.blocked_shard.is_some() {
            self.fail_expired_jobs(self.now, None);
        }
    }

    fn complete_job(&mut self, id: JobId, result: Result<Outcome, StoreError>) {
        if let Some(job) = self.jobs.remove(&id) {
            let _ = job.request.outcome_sender.send(result);
        }
    }

    /// Retires a session that is unresponsive for half the timeout, and fails expired jobs.
    fn advance_clock(&mut self, tick_interval: Duration) {
        self.now += tick_interval;
        self.sessions.enforce_timeouts(self.now, self.timeout / 2);
        self.ready_jobs.extend(self.delayed_jobs.drain(..));
        for (session_id, sent_at) in self.jobs.values().filter_map(|job| job.in_flight) {
            if self.now > sent_at + self.timeout / 2 {
                self.sessions.retire_session(session_id, self.now);
            }
        }
        self.fail_expired_jobs(self.now, self.sessions.last_connect_error());
    }

    /// Whether `job` is a claim whose release would be queued behind a `WAIT` that is not overdue.
    /// If it failed now, its client's retry would be refused as a repeat.
    fn is_release_blocked(&self, job: &Job) -> bool {
        let blocked_since = self.sessions.entries.last().and_then(|entry| {
            entry
                .blocked_shards
                .get(&entry.session.find_shard(job.key()))
        });
        job.was_sent
            && job.is_claim()
            && blocked_since.is_some_and(|since| self.now <= *since + self.timeout / 2)
    }

    /// Fails the jobs whose deadline is before `time`, with `connect_error` if there is one.
    fn fail_expired_jobs(&mut self, time: Duration, connect_error: Option<StoreError>) {
        let expired = self.jobs.iter().take_while(|(_, job)| job.deadline < time);
        let expired = expired.filter(|(_, job)| !self.is_release_blocked(job));
        for id in expired.map(|(id, _)| *id).collect::<Vec<_>>() {
            let Some(mut job) = self.jobs.remove(&id) else {
                continue;
            };
            if job.in_flight.is_some() {
                job.mark_indeterminate();
            }
            if job.is_claim() && job.request.operation.token.is_indeterminate() {
                for entry in &self.sessions.entries {
                    send_compensating_release(entry, &job.request.operation);
                }
            }
            let error = connect_error.clone().or(job.last_error).unwrap_or_else(|| {
                let message = format_args!("no reply within {:?}", self.timeout);
                StoreError::from_message(StoreErrorKind::Timeout, message)
            });
            let error = self.context.connector.add_address(error);
            let _ = job.request.outcome_sender.send(Err(error));
        }
    }
}
