//! A dispatcher's sessions: the active one, the retired ones that may still reply, and the attempts
//! to open the next one.

use std::{
    collections::HashMap,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use redis::{ErrorKind, RedisError, RedisResult, Value};

use super::{
    batch::JobId,
    command::Encoding,
    context::StoreContext,
    error::convert_error,
    session::{ReplicationStatus, Session, ShardId},
};
use crate::store::error::StoreError;

/// The minimum time between attempts to connect.
const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);
/// A working session is not replaced before it has this age.
const MIN_SESSION_AGE: Duration = Duration::from_millis(500);
/// How long a retired session stays open, so that its compensating releases can be delivered.
const RETIRED_SESSION_TIMEOUT: Duration = Duration::from_secs(5);

/// Identifies a session within one dispatcher.
pub(super) type SessionId = u64;

/// A batch that has received its replies, or has failed.
pub(super) struct CompletedBatch {
    pub session_id: SessionId,
    /// The shard that its `WAIT` blocked.
    pub blocked_shard: Option<ShardId>,
    /// The job and the encoding of each command, in the order of the replies.
    pub attempts: Vec<(JobId, Encoding)>,
    pub result: RedisResult<(Vec<Value>, ReplicationStatus)>,
}

/// A session with its batches in flight.
pub(super) struct SessionEntry {
    pub session: Arc<Session>,
    pub id: SessionId,
    /// A batch that no job waits for resolves to `None`.
    pub batches: FuturesUnordered<BoxFuture<'static, Option<CompletedBatch>>>,
    /// The shards whose connection a `WAIT` blocks, and since when.
    pub blocked_shards: HashMap<ShardId, Duration>,
    /// The names of the actions whose script source was sent on this session.
    pub loaded_scripts: Vec<&'static str>,
    /// When it stopped accepting new batches.
    retired_at: Option<Duration>,
}

/// The output of [`SessionSet::poll_event`].
pub(super) enum SessionEvent {
    BatchCompleted(Option<CompletedBatch>),
    Connected,
    /// No session is active and none is expected soon, so pending jobs should fail now.
    ConnectFailed(StoreError),
}

/// One dispatcher's sessions. Each `Duration` that is a time is on the dispatcher's clock.
pub(super) struct SessionSet {
    context: Arc<StoreContext>,
    /// The last entry is active, unless it is retired.
    pub entries: Vec<SessionEntry>,
    /// The attempts to connect that are in progress, oldest first, with their start times.
    connect_attempts: Vec<(BoxFuture<'static, RedisResult<Session>>, Duration)>,
    is_replacement_requested: bool,
    last_attempt_at: Option<Instant>,
    last_session_id: SessionId,
    /// The latest of the consecutive failures to connect, and the time of the first.
    connect_failure: Option<(StoreError, Instant)>,
}

impl SessionSet {
    /// An empty set.
    pub fn new(context: Arc<StoreContext>) -> Self {
        Self {
            context,
            entries: Vec::new(),
            connect_attempts: Vec::new(),
            is_replacement_requested: false,
            last_attempt_at: None,
            last_session_id: 0,
            connect_failure: None,
        }
    }

    /// The session for new batches. A failover retires it.
    pub fn get_active(&mut self, now: Duration) -> Option<&mut SessionEntry> {
        let entry = self.entries.last_mut()?;
        if !entry.session.is_current() {
            entry.retired_at.get_or_insert(now);
        }
        entry.retired_at.is_none().then_some(entry)
    }

    /// The session `id`, unless it is closed.
    pub fn find_entry(&mut self, id: SessionId) -> Option<&mut SessionEntry> {
        self.entries.iter_mut().find(|entry| entry.id == id)
    }

    /// The error of the latest attempt to connect, if it failed.
    pub fn last_connect_error(&self) -> Option<StoreError> {
        (self.connect_failure.as_ref()).map(|(error, _)| error.clone())
    }

    /// Stops using the session `id`, which has failed or is unresponsive. A Cluster session serves
    /// the healthy nodes until its replacement is open.
    pub fn retire_session(&mut self, id: SessionId, now: Duration) {
        if self.context.connector.is_cluster() {
            self.request_replacement(id);
        } else if let Some(entry) = self.find_entry(id) {
            entry.retired_at.get_or_insert(now);
        }
    }

    /// Requests a new session in place of the session `id`, because it may reach a new primary.
    pub fn request_replacement(&mut self, id: SessionId) {
        self.is_replacement_requested |= self.entries.last().is_some_and(|entry| {
            entry.id == id && entry.session.connected_at.elapsed() > MIN_SESSION_AGE
        });
    }

    /// Starts an attempt to connect if a session is needed and `RECONNECT_INTERVAL` has passed.
    ///
    /// An attempt that began during a network fault may never complete, and one on a slow network
    /// must not be cancelled. So a slow attempt continues, and another starts beside it.
    pub fn connect_if_needed(&mut self, now: Duration) {
        let is_needed = self.is_replacement_requested || self.get_active(now).is_none();
        let is_due = |time: Instant| time.elapsed() >= RECONNECT_INTERVAL;
        let is_slow =
            |(_, start): &(_, Duration)| now > *start + self.context.connect_timeout() / 2;
        if is_needed
            && self.connect_attempts.last().is_none_or(is_slow)
            && self.last_attempt_at.is_none_or(is_due)
        {
            self.last_attempt_at = Some(Instant::now());
            let attempt = Session::open(Arc::clone(&self.context)).boxed();
            self.connect_attempts.push((attempt, now));
        }
    }

    /// Whether [`Self::enforce_timeouts`] has an attempt or a retired session to time out.
    pub fn has_timers(&self) -> bool {
        !self.connect_attempts.is_empty()
            || self.entries.iter().any(|entry| entry.retired_at.is_some())
    }

    /// Retires a session whose `WAIT` outlasts `reply_timeout`, cancels overdue attempts to
    /// connect, and closes the retired sessions that are idle or overdue.
    pub fn enforce_timeouts(&mut self, now: Duration, reply_timeout: Duration) {
        // A `WAIT` can outlive the jobs of its batch, and the jobs behind it are not in flight.
        if let Some(entry) = self.entries.last()
            && (entry.blocked_shards.values()).any(|since| now > *since + reply_timeout)
        {
            self.retire_session(entry.id, now);
        }
        let open_timeout = self.context.session_open_timeout();
        (self.connect_attempts).retain(|(_, start)| now <= *start + open_timeout);
        self.entries.retain(|entry| {
            (entry.retired_at).is_none_or(|time| {
                !entry.batches.is_empty() && now < time + RETIRED_SESSION_TIMEOUT
            })
        });
    }

    /// Polls the batches in flight, then the attempts to connect.
    pub fn poll_event(&mut self, task: &mut Context<'_>, now: Duration) -> Poll<SessionEvent> {
        for entry in &mut self.entries {
            if let Poll::Ready(Some(batch)) = entry.batches.poll_next_unpin(task) {
                return Poll::Ready(SessionEvent::BatchCompleted(batch));
            }
        }
        let mut index = 0;
        while let Some((attempt, _)) = self.connect_attempts.get_mut(index) {
            let Poll::Ready(result) = attempt.poll_unpin(task) else {
                index += 1;
                continue;
            };
            drop(self.connect_attempts.remove(index));
            match result.map_err(|error| self.record_connect_failure(error)) {
                Ok(session) => {
                    self.activate_session(session, now);
                    return Poll::Ready(SessionEvent::Connected);
                }
                Err(Some(error)) if self.get_active(now).is_none() => {
                    return Poll::Ready(SessionEvent::ConnectFailed(error));
                }
                Err(_) => {}
            }
        }
        Poll::Pending
    }

    fn activate_session(&mut self, session: Session, now: Duration) {
        for entry in &mut self.entries {
            entry.retired_at.get_or_insert(now);
        }
        self.connect_attempts.clear();
        (self.is_replacement_requested, self.connect_failure) = (false, None);
        self.last_session_id += 1;
        self.entries.push(SessionEntry {
            session: Arc::new(session),
            id: self.last_session_id,
            batches: FuturesUnordered::new(),
            blocked_shards: HashMap::new(),
            loaded_scripts: Vec::new(),
            retired_at: None,
        });
    }

    /// Returns the error if authentication failed, or if attempts have failed for the whole timeout.
    fn record_connect_failure(&mut self, error: RedisError) -> Option<StoreError> {
        let since = (self.connect_failure.take()).map_or_else(Instant::now, |(_, since)| since);
        // A stall of this worker can trigger the client's timeout, so a timeout is inconclusive.
        let is_persistent = error.kind() == ErrorKind::AuthenticationFailed
            || error.code() == Some("WRONGPASS")
            || (!error.is_timeout() && since.elapsed() >= self.context.timeout);
        let error = convert_error(error);
        self.connect_failure = Some((error.clone(), since));
        is_persistent.then_some(error)
    }
}
