//! A connection with its server's capabilities. It sends a pipeline, followed by `WAIT` if the
//! primary has replicas, and decides whether the writes would survive a failover.
//!
//! `INFO` is appended to a pipeline a few times a second, so tracking replicas adds no round trip.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use redis::{Cmd, ErrorKind, InfoDict, Pipeline, RedisResult, Value};

use super::{
    conditional::ConditionalDialect,
    connection::{Connection, parse_reply},
    connector::PrimaryCheck,
    context::{PrimaryState, SharedPrimary, StoreContext},
    error::is_unsupported,
    info::{self, build_info_command},
};

const INFO_INTERVAL: Duration = Duration::from_millis(100);
/// `WAIT` blocks its connection, so its timeout is short and the batch is retried.
const MAX_WAIT_TIMEOUT: Duration = Duration::from_millis(400);
/// A primary is verified only by evidence from this long before the write, or later.
const MAX_EVIDENCE_AGE: Duration = Duration::from_secs(3);
/// How often a primary without replicas is verified.
const VERIFY_INTERVAL: Duration = Duration::from_millis(500);

/// Identifies a primary within one session. It is 0 outside a Cluster.
pub(super) type ShardId = u16;

/// One session's state for one primary.
#[derive(Clone, Default)]
struct Shard {
    primary: SharedPrimary,
    last_info_at: Option<Instant>,
}

/// An open connection, and what is known about the servers behind it.
pub(super) struct Session {
    context: Arc<StoreContext>,
    connection: Connection,
    pub connected_at: Instant,
    /// The connector's failover count at `connected_at`.
    failover_count: u64,
    #[cfg(feature = "cluster")]
    shard_map: super::cluster::ShardMap,
    shards: Mutex<HashMap<ShardId, Shard>>,
    supports_info: AtomicBool,
    waits_for_replicas: AtomicBool,
    /// `None` on a Cluster, whose nodes may differ, and after a conditional command was rejected.
    pub conditional_dialect: Mutex<Option<ConditionalDialect>>,
}

/// Whether a batch's writes would survive a failover.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReplicationStatus {
    /// Every required replica has acknowledged them, or none is required.
    Replicated,
    /// The primary has more replicas than `WAIT` was sent for.
    NotAwaited,
    /// A replica has not acknowledged them, or the primary may have been replaced.
    Unknown,
}

impl Session {
    /// Connects, and detects the server's capabilities.
    pub async fn open(context: Arc<StoreContext>) -> RedisResult<Self> {
        let (connected_at, failover_count) = (Instant::now(), context.connector.failover_count());
        let connect = || context.connector.connect(context.connect_timeout());
        let mut session = Self {
            connection: connect().await?,
            context: Arc::clone(&context),
            connected_at,
            failover_count,
            #[cfg(feature = "cluster")]
            shard_map: Default::default(),
            shards: Mutex::default(),
            supports_info: AtomicBool::new(true),
            waits_for_replicas: AtomicBool::new(context.wait_for_replicas),
            conditional_dialect: Mutex::default(),
        };
        #[cfg(feature = "cluster")]
        if let Connection::Cluster(cluster) = &mut session.connection {
            session.shard_map = super::cluster::ShardMap::fetch(cluster).await?;
            return Ok(session);
        }
        // Some proxies close the connection on an unsupported command. Unlike a network fault, that
        // repeats on two more connections that have just replied to `PING`.
        for attempt_index in 0..3 {
            match session.detect_capabilities().await {
                Err(error) if error.is_io_error() => session.connection = connect().await?,
                result => return result.map(|()| session),
            }
            if attempt_index < 2 {
                let reply = session
                    .connection
                    .send_command(redis::cmd("PING"), "")
                    .await?;
                reject_transient_error(reply)?;
            }
        }
        session.disable_info();
        Ok(session)
    }

    /// Reads the server's role, replicas and version, and tests `WAIT` if it has replicas.
    async fn detect_capabilities(&mut self) -> RedisResult<()> {
        let mut commands = Pipeline::new();
        commands.add_command(build_info_command("replication"));
        commands.add_command(build_info_command("server"));
        let mut replies = self.connection.send_pipeline(commands, "").await?;
        let server_info = replies.pop().and_then(parse_reply);
        *self.conditional_dialect.get_mut() =
            server_info.as_ref().and_then(ConditionalDialect::detect);
        let reply = replies.pop().unwrap_or(Value::Nil);
        self.apply_info_reply(0, reply, None, self.context.wait_for_replicas)?;
        if self.get_required_replica_count(0) > 0 {
            let command = build_wait_command(0, MAX_WAIT_TIMEOUT);
            self.connection.send_command(command, "").await?;
        }
        Ok(())
    }

    fn disable_info(&self) {
        self.supports_info.store(false, Relaxed);
        self.disable_waiting();
    }

    fn disable_waiting(&self) {
        self.waits_for_replicas.store(false, Relaxed);
        self.context.warn_wait_unsupported();
    }

    /// A handle to its connection.
    pub fn connection(&self) -> Connection {
        self.connection.clone()
    }

    /// Whether the server has accepted `INFO` so far.
    pub fn supports_info(&self) -> bool {
        self.supports_info.load(Relaxed)
    }

    /// Whether it is connected to a Cluster.
    pub fn is_cluster(&self) -> bool {
        self.context.connector.is_cluster()
    }

    /// Whether no failover has been observed since it was opened.
    pub fn is_current(&self) -> bool {
        self.failover_count == self.context.connector.failover_count()
    }

    /// The shard of `key`. Only keys of one shard may share a pipeline.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub fn find_shard(&self, key: &str) -> ShardId {
        #[cfg(feature = "cluster")]
        if let Some(shard) = self.shard_map.find_shard(key) {
            return shard;
        }
        0
    }

    /// How many replicas must acknowledge a write to `shard`.
    pub fn get_required_replica_count(&self, shard: ShardId) -> usize {
        let shards = self.shards.lock();
        let shard = shards
            .get(&shard)
            .filter(|_| self.waits_for_replicas.load(Relaxed));
        shard.map_or(0, |shard| shard.primary.lock().replicas.required_count)
    }

    /// Sends `commands` to the primary of `routing_key`, and waits for `awaited_count` replicas.
    /// `awaited_count` is `None` if no command needs replication.
    pub async fn send_pipeline(
        &self,
        mut commands: Pipeline,
        routing_key: &str,
        awaited_count: Option<usize>,
    ) -> RedisResult<(Vec<Value>, ReplicationStatus)> {
        let (command_count, sent_at) = (commands.len(), Instant::now());
        let shard_id = self.find_shard(routing_key);
        let mut shard = self.shards.lock().entry(shard_id).or_default().clone();
        if let Some(count @ 1..) = awaited_count {
            let timeout = (self.context.timeout * 2 / 5).min(MAX_WAIT_TIMEOUT);
            commands.add_command(build_wait_command(count, timeout));
        }
        let is_info_due = (shard.last_info_at).is_none_or(|time| sent_at >= time + INFO_INTERVAL);
        if is_info_due && self.supports_info() {
            commands.add_command(build_info_command("replication"));
            commands.add_command(build_info_command("stats"));
        }

        let mut replies = self
            .connection()
            .send_pipeline(commands, routing_key)
            .await?;
        let mut appended = replies
            .split_off(command_count.min(replies.len()))
            .into_iter();
        let mut acknowledged_count = 0;
        if awaited_count > Some(0) {
            match reject_transient_error(appended.next().unwrap_or(Value::Nil))? {
                Value::Int(count) => acknowledged_count = count as usize,
                Value::ServerError(_) => self.disable_waiting(),
                _ => {}
            }
        }
        let awaited_count = || awaited_count.filter(|_| self.waits_for_replicas.load(Relaxed));
        if let Some(reply) = appended.next() {
            let is_required = awaited_count().is_some();
            let updated = self.apply_info_reply(shard_id, reply, appended.next(), is_required)?;
            shard = updated.unwrap_or(shard);
        }
        let status = match awaited_count() {
            Some(awaited_count) => {
                let write = Write {
                    routing_key,
                    sent_at,
                    awaited_count,
                    acknowledged_count,
                };
                self.classify_write(&shard.primary, write).await
            }
            None => ReplicationStatus::Replicated,
        };
        Ok((replies, status))
    }

    /// Applies the replies to `INFO replication` and `INFO stats`, and returns the updated shard.
    /// Fails if the server is a replica, or on a transient error if the reply `is_required`.
    fn apply_info_reply(
        &self,
        shard_id: ShardId,
        replication_reply: Value,
        stats_reply: Option<Value>,
        is_required: bool,
    ) -> RedisResult<Option<Shard>> {
        if is_unsupported(&replication_reply) {
            self.disable_info();
            return Ok(None);
        }
        let replication_info: InfoDict = match replication_reply.extract_error() {
            Ok(reply) => redis::from_redis_value(reply)?,
            Err(error) if is_required => return Err(error),
            Err(_) => return Ok(None),
        };
        if info::is_replica(&replication_info) {
            return Err((ErrorKind::Client, "the server is a replica").into());
        }
        let stats_info = stats_reply.and_then(parse_reply);
        let shard = Shard {
            primary: self.context.update_primary(&replication_info, stats_info),
            last_info_at: Some(Instant::now()),
        };
        self.shards.lock().insert(shard_id, shard.clone());
        Ok(Some(shard))
    }

    /// Decides whether `write` would survive a failover. If it has no acknowledgement, or too few
    /// after the grace period, that depends on whether `primary` is still the primary.
    async fn classify_write(
        &self,
        primary: &Mutex<PrimaryState>,
        write: Write<'_>,
    ) -> ReplicationStatus {
        let Write {
            routing_key,
            sent_at,
            awaited_count,
            acknowledged_count,
        } = write;
        let (replica_loss, verified_at) = {
            let PrimaryState {
                replicas,
                verified_at,
                ..
            } = &mut *primary.lock();
            if replicas.record_acknowledgements(acknowledged_count, awaited_count, sent_at) {
                let is_verified = verified_at.is_some_and(|time| sent_at < time + VERIFY_INTERVAL);
                if acknowledged_count > 0 || is_verified {
                    return ReplicationStatus::Replicated;
                }
                (None, *verified_at)
            } else if acknowledged_count >= awaited_count {
                return ReplicationStatus::NotAwaited;
            } else if let Some(loss) = replicas.detect_loss(Instant::now()) {
                (Some(loss), *verified_at)
            } else {
                return ReplicationStatus::Unknown;
            }
        };
        let lost_since = replica_loss.as_ref().map(|loss| loss.since);
        let since = lost_since.max(sent_at.checked_sub(MAX_EVIDENCE_AGE));
        let check = PrimaryCheck {
            connection: self.connection(),
            connected_at: self.connected_at,
            routing_key,
            since: since.unwrap_or(sent_at),
            replica_loss,
            is_first_check: verified_at.is_none(),
        };
        // After a failover, the sentinels' evidence is about the new primary.
        if !Box::pin(self.context.connector.verify_primary(check)).await || !self.is_current() {
            return ReplicationStatus::Unknown;
        }
        let mut primary = primary.lock();
        primary.verified_at = Some(sent_at);
        if lost_since.is_some() {
            primary
                .replicas
                .exclude_unresponsive_replicas(acknowledged_count);
        }
        match acknowledged_count >= primary.replicas.required_count {
            true => ReplicationStatus::Replicated,
            false => ReplicationStatus::NotAwaited,
        }
    }
}

/// A pipeline's writes, with the argument and the result of its `WAIT`.
struct Write<'a> {
    routing_key: &'a str,
    sent_at: Instant,
    awaited_count: usize,
    acknowledged_count: usize,
}

fn build_wait_command(replica_count: usize, timeout: Duration) -> Cmd {
    // A timeout of 0 would block forever.
    let timeout_ms = timeout.as_millis().max(1) as u64;
    redis::cmd("WAIT").arg((replica_count, timeout_ms)).take()
}

/// Turns an error reply into `Err`, unless it says that the command is unsupported.
fn reject_transient_error(reply: Value) -> RedisResult<Value> {
    match is_unsupported(&reply) {
        true => Ok(reply),
        false => reply.extract_error(),
    }
}
