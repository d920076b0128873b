//! A dispatcher's pending jobs, and how several of them are sent as one pipeline.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::FutureExt;
use redis::Pipeline;
use tokio::sync::oneshot;

use super::{
    OutcomeReceiver,
    command::{self, Encoding, Outcome},
    session::ShardId,
    session_set::{CompletedBatch, SessionEntry, SessionId},
};
use crate::store::{
    backend::{Action, Operation},
    error::StoreError,
};

/// Identifies a job within one dispatcher. An older job has a lower id.
pub(super) type JobId = u64;

/// An operation that a caller has queued on a dispatcher.
pub(super) struct Request {
    pub operation: Operation,
    /// The encoding of the next attempt.
    pub encoding: Encoding,
    pub outcome_sender: oneshot::Sender<Result<Outcome, StoreError>>,
}

impl Request {
    /// Returns the request and the receiver of its outcome.
    pub fn new(operation: Operation, encoding: Encoding) -> (Self, OutcomeReceiver) {
        let (outcome_sender, receiver) = oneshot::channel();
        let request = Self {
            operation,
            encoding,
            outcome_sender,
        };
        (request, receiver)
    }
}

/// A request that has no outcome yet, with its retry state. Times are on the dispatcher's clock.
pub(super) struct Job {
    pub request: Request,
    pub deadline: Duration,
    /// The session on which its latest attempt is in flight, and when that was sent.
    pub in_flight: Option<(SessionId, Duration)>,
    /// Sent in a batch of its own. On a Cluster, one redirected command fails its whole batch.
    pub is_isolated: bool,
    pub last_error: Option<StoreError>,
    /// Whether any attempt was sent.
    pub was_sent: bool,
}

impl Job {
    /// Records that an attempt may have been applied. Later attempts use the script, because
    /// `SET NX` cannot tell the earlier attempt's value from another owner's.
    pub fn mark_indeterminate(&mut self) {
        if self.request.operation.action != Action::Read {
            self.request.operation.token.mark_indeterminate();
            if let Encoding::Plain | Encoding::ReadFirst = self.request.encoding {
                self.request.encoding = Encoding::ScriptHash;
            }
        }
    }

    /// Whether its outcome must wait for the replicas. The next renewal replaces a lost one.
    pub fn needs_replication(&self) -> bool {
        !matches!(
            self.request.operation.action,
            Action::Renew(..) | Action::Read
        )
    }

    /// Whether its action is [`Action::Claim`].
    pub fn is_claim(&self) -> bool {
        matches!(self.request.operation.action, Action::Claim { .. })
    }

    /// The key of its operation.
    pub fn key(&self) -> &crate::key::Key {
        &self.request.operation.token.key
    }

    /// Adapts the encoding to what the session of `entry` supports.
    fn select_encoding(&mut self, entry: &mut SessionEntry, has_replicas: bool) {
        let (action, encoding) = (&self.request.operation.action, &mut self.request.encoding);
        if matches!(action, Action::Release | Action::Record(..))
            && *encoding != Encoding::ScriptSource
        {
            let dialect = entry.session.conditional_dialect.lock();
            let dialect = dialect.filter(|_| !self.was_sent);
            *encoding = dialect.map_or(Encoding::ScriptHash, Encoding::Conditional);
        }
        // `WAIT` does not cover the write that a plain read observed.
        if *encoding == Encoding::ReadFirst && has_replicas {
            *encoding = Encoding::ScriptHash;
        }
        // Sending the source first saves a round trip if the server has not cached the script.
        if *encoding == Encoding::ScriptHash && !entry.loaded_scripts.contains(&action.name()) {
            entry.loaded_scripts.push(action.name());
            *encoding = Encoding::ScriptSource;
        }
    }
}

/// Sends the jobs in `job_ids`, whose keys all belong to `shard`, as one pipeline.
pub(super) fn send_batch(
    entry: &mut SessionEntry,
    shard: ShardId,
    job_ids: &[JobId],
    jobs: &mut BTreeMap<JobId, Job>,
    now: Duration,
) {
    let (session, session_id) = (Arc::clone(&entry.session), entry.id);
    let replica_count = session.get_required_replica_count(shard);
    let mut commands = Pipeline::with_capacity(job_ids.len() + 1);
    let (mut attempts, mut routing_key, mut needs_replication) = (Vec::new(), None, false);
    // While a slot migrates, the Cluster client redirects the whole batch, and `ASKING` admits its
    // first command. That command's key may still be on the old node, so `PING` goes first.
    let starts_with_ping = job_ids.len() > 1 && session.is_cluster();
    if starts_with_ping {
        commands.add_command(redis::cmd("PING"));
    }
    for id in job_ids {
        if let Some(job) = jobs.get_mut(id) {
            job.select_encoding(entry, replica_count > 0);
            let (operation, encoding) = (&job.request.operation, job.request.encoding);
            commands.add_command(command::encode_operation(
                operation,
                encoding,
                replica_count > 0,
            ));
            attempts.push((*id, encoding));
            (job.in_flight, job.was_sent) = (Some((session_id, now)), true);
            routing_key.get_or_insert_with(|| job.key().clone());
            needs_replication |= job.needs_replication();
        }
    }
    let awaited_count = needs_replication.then_some(replica_count);
    let blocked_shard = (awaited_count > Some(0)).then_some(shard);
    entry.blocked_shards.extend(blocked_shard.zip(Some(now)));
    entry.batches.push(Box::pin(async move {
        let routing_key = routing_key?;
        let mut result = (session.send_pipeline(commands, &routing_key, awaited_count)).await;
        if let Ok((replies, _)) = &mut result {
            replies.drain(..replies.len().min(usize::from(starts_with_ping)));
            let encodings = attempts.iter().map(|(_, encoding)| *encoding);
            if super::conditional::is_any_rejected(encodings.zip(&*replies)) {
                *session.conditional_dialect.lock() = None;
            }
        }
        Some(CompletedBatch {
            session_id,
            blocked_shard,
            attempts,
            result,
        })
    }));
}

/// Sends a release after a claim that has timed out. If a paused server or a slow network delivers
/// that claim later, the release follows it on the same connection.
pub(super) fn send_compensating_release(entry: &SessionEntry, claim: &Operation) {
    let (token, action) = (Arc::clone(&claim.token), Action::Release);
    let (key, mut connection) = (token.key.clone(), entry.session.connection());
    // The reply is ignored, so `NOSCRIPT` could not be handled.
    let encoding = Encoding::ScriptSource;
    let release = command::encode_operation(&Operation { token, action }, encoding, false);
    let send = async move { connection.send_command(release, &key).await.ok().and(None) };
    entry.batches.push(send.boxed());
}
