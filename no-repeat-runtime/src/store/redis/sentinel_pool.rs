//! Tracks the primary of an application's Sentinel pool, which does not expose its sentinels.
//!
//! They can be queried only by opening a connection, which holds the pool's lock. So the primary is
//! polled instead, and a connection is opened only while a failover may be in progress.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use deadpool::managed::Manager;
use deadpool_redis::sentinel::Pool;
use once_cell::sync::OnceCell;
use redis::{ErrorKind, RedisResult};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    connection::Connection,
    connector::{PrimaryCheck, connect_anonymously},
    info,
    promotion::is_any_replica_promoted,
    sentinel::{POLL_INTERVAL, POLL_TIMEOUT},
};
use crate::background;

/// Within this time of a promotion, the sentinels report the new primary and demote the old one.
const FAILOVER_DURATION: Duration = Duration::from_secs(12);
/// How often the sentinels are queried after that, while a replica is still missing.
const SLOW_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// A replica with a higher `lag` counts as missing.
const MAX_LAG_SECONDS: u64 = 2;

/// Detects the failovers of a Sentinel pool's primary.
pub(super) struct SentinelPoolMonitor {
    pool: Pool,
    failover_count: Arc<AtomicU64>,
    /// Started by the first connection, and aborted when this is dropped.
    poller: OnceCell<JoinSet<()>>,
}

impl SentinelPoolMonitor {
    /// Starts no task until [`Self::connect`] is called.
    pub fn new(pool: Pool) -> Self {
        let (failover_count, poller) = Default::default();
        Self {
            pool,
            failover_count,
            poller,
        }
    }

    /// How often the primary has changed.
    pub fn failover_count(&self) -> u64 {
        self.failover_count.load(Ordering::Acquire)
    }

    /// Connects to the primary. Fails without `INFO`, which detecting a failover needs.
    pub async fn connect(&self) -> RedisResult<Connection> {
        let (connection, run_id) = connect_to_primary(&self.pool).await?;
        let runtime = background::get_handle()?;
        self.poller.get_or_init(|| {
            let (mut poller, count) = (JoinSet::new(), Arc::clone(&self.failover_count));
            poller.spawn_on(poll_primary(self.pool.clone(), run_id, count), &runtime);
            poller
        });
        Ok(connection)
    }
}

/// Returns a connection to the primary that the sentinels report, and that server's `run_id`.
async fn connect_to_primary(pool: &Pool) -> RedisResult<(Connection, Option<String>)> {
    let mut connection = Connection::from(pool.manager().create().await?);
    let Some(server_info) = connection.query_info("server", "").await? else {
        let message = "INFO failed: a Sentinel pool needs the ACL permission +info";
        return Err((ErrorKind::InvalidClientConfig, message).into());
    };
    Ok((connection, server_info.get("run_id")))
}

/// Increments `failover_count` whenever the pool connects to a server with another `run_id`.
async fn poll_primary(pool: Pool, mut run_id: Option<String>, failover_count: Arc<AtomicU64>) {
    let mut primary: Option<Connection> = None;
    let (mut peak_count, mut last_count) = (0, 0);
    let (mut replica_lost_at, mut reconnected_at) = (None, Instant::now());
    loop {
        let replica_count = timeout(POLL_TIMEOUT, count_replicas(&mut primary)).await;
        let replica_count = replica_count.ok().flatten();
        if let Some(count) = replica_count {
            replica_lost_at = (count < last_count).then(Instant::now).or(replica_lost_at);
            (peak_count, last_count) = (peak_count.max(count), count);
        }
        let is_due = replica_lost_at.is_some_and(|time| time.elapsed() < FAILOVER_DURATION)
            || reconnected_at.elapsed() > SLOW_POLL_INTERVAL;
        if replica_count.is_none() || (last_count < peak_count && is_due) {
            reconnected_at = Instant::now();
            let result = timeout(POLL_TIMEOUT, connect_to_primary(&pool)).await;
            if let Ok(Ok((connection, new_run_id))) = result {
                let is_first_connection = primary.replace(connection).is_none();
                if new_run_id != run_id {
                    (run_id, peak_count, last_count) = (new_run_id, 0, 0);
                    failover_count.fetch_add(1, Ordering::Release);
                }
                // Count at once: the promotion of a replica that was never counted is undetectable.
                if is_first_connection {
                    continue;
                }
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Returns `None` if `primary` is not connected, fails, or has become a replica.
async fn count_replicas(primary: &mut Option<Connection>) -> Option<usize> {
    let replication_info = primary
        .as_mut()?
        .query_info("replication", "")
        .await
        .ok()??;
    let replicas = info::parse_replicas(&replication_info).into_iter();
    let replicas = replicas.filter(|replica| replica.lag <= MAX_LAG_SECONDS);
    (!info::is_replica(&replication_info)).then(|| replicas.count())
}

/// Whether no lost replica reports a promotion, and half of the sentinels still ping the primary.
pub(super) async fn verify_primary(mut check: PrimaryCheck<'_>) -> bool {
    match &check.replica_loss {
        None if !check.is_first_check => return true,
        Some(loss)
            if loss.since.elapsed() < FAILOVER_DURATION
                && is_any_replica_promoted(loss, connect_anonymously).await =>
        {
            return false;
        }
        _ => {}
    }
    let command = redis::cmd("CLIENT").arg(("LIST", "TYPE", "normal")).take();
    match check.connection.query::<String>(command, "").await {
        // A sentinel pings once a second, so its connection has `idle=0`.
        Ok(Some(clients)) => {
            let sentinels = clients
                .lines()
                .filter(|line| line.contains(" name=sentinel-"));
            let active = sentinels.clone().filter(|line| line.contains(" idle=0 "));
            let active_count = active.count();
            active_count > 0 && active_count * 2 >= sentinels.count()
        }
        // The ACL forbids `CLIENT LIST`.
        Ok(None) => true,
        Err(_) => false,
    }
}
