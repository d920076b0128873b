//! The operations that differ between topologies: connecting, and verifying that a server is still
//! the primary.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use deadpool::managed::Manager;
use redis::{
    ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisError, RedisResult,
    aio::MultiplexedConnection,
};

#[cfg(feature = "cluster")]
use super::cluster;
use super::{
    connection::{Connection, connect_to_server},
    dialer::Dialer,
    error::convert_error,
    info::Address,
    promotion::is_any_replica_promoted,
    replicas::ReplicaLoss,
};
#[cfg(feature = "sentinel")]
use super::{
    sentinel::SentinelMonitor,
    sentinel_pool::{self, SentinelPoolMonitor},
};
use crate::store::error::{StoreError, StoreErrorKind};

/// How long a single address may take to move to a promoted replica. A replica that is still a
/// primary after this time was detached, and did not replace its primary.
const ADDRESS_MOVE_TIMEOUT: Duration = Duration::from_secs(30);

/// Opens connections to one Redis deployment.
pub(super) struct Connector {
    topology: Topology,
    dialer: Arc<Dialer>,
}

/// The kind of deployment, and how to reach it. Only the manager of a pool is used, because an idle
/// pooled connection stalls with the runtime that opened it.
#[allow(clippy::large_enum_variant, reason = "a store has only one")]
pub(super) enum Topology {
    Server(ConnectionInfo),
    ServerPool(deadpool_redis::Pool),
    #[cfg(feature = "sentinel")]
    Sentinel(SentinelMonitor),
    #[cfg(feature = "sentinel")]
    SentinelPool(SentinelPoolMonitor),
    #[cfg(feature = "cluster")]
    Cluster(cluster::SeedNodes),
    #[cfg(feature = "cluster")]
    ClusterPool(deadpool_redis::cluster::Pool),
}

/// The input of [`Connector::verify_primary`]: a primary whose write lacks acknowledgements.
#[cfg_attr(not(all(feature = "sentinel", feature = "cluster")), allow(dead_code))]
pub(super) struct PrimaryCheck<'a> {
    pub connection: Connection,
    /// When `connection` was opened.
    pub connected_at: Instant,
    /// A key that this primary serves.
    pub routing_key: &'a str,
    /// Evidence from before this time does not count.
    pub since: Instant,
    /// `None` if the primary is not expected to have a replica.
    pub replica_loss: Option<ReplicaLoss>,
    /// Whether this primary has never been verified.
    pub is_first_check: bool,
}

impl Connector {
    /// Opens no connection.
    pub fn new(topology: Topology, dialer: Dialer) -> Self {
        let dialer = Arc::new(dialer);
        Self { topology, dialer }
    }

    /// Whether one connection reaches several primaries.
    pub fn is_cluster(&self) -> bool {
        #[cfg(feature = "cluster")]
        if let Topology::Cluster(_) | Topology::ClusterPool(_) = self.topology {
            return true;
        }
        false
    }

    /// Connects to the primary, or to a Cluster with `node_timeout` for each node.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub async fn connect(&self, node_timeout: Duration) -> RedisResult<Connection> {
        #[cfg(feature = "tls")]
        if rustls::crypto::CryptoProvider::get_default().is_none() {
            // rustls panics without a provider. Installing it lazily lets the application go first.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        }
        Ok(match &self.topology {
            Topology::Server(info) => self.dialer.connect(info.clone()).await?.into(),
            Topology::ServerPool(pool) => {
                let connection = pool.manager().create().await;
                connection.map_err(explain_closed_handshake)?.into()
            }
            #[cfg(feature = "sentinel")]
            Topology::Sentinel(monitor) => monitor.connect(&self.dialer).await?.into(),
            #[cfg(feature = "sentinel")]
            Topology::SentinelPool(monitor) => monitor.connect().await?,
            #[cfg(feature = "cluster")]
            Topology::Cluster(seeds) => seeds.connect(&self.dialer, node_timeout).await?.into(),
            #[cfg(feature = "cluster")]
            Topology::ClusterPool(pool) => pool.manager().create().await?.into(),
        })
    }

    /// How often the primary has changed. A connection opened before a change must not be used.
    pub fn failover_count(&self) -> u64 {
        match &self.topology {
            #[cfg(feature = "sentinel")]
            Topology::Sentinel(monitor) => monitor.failover_count(),
            #[cfg(feature = "sentinel")]
            Topology::SentinelPool(monitor) => monitor.failover_count(),
            _ => 0,
        }
    }

    /// The sentinels' `down-after-milliseconds`, once one of them has replied.
    pub fn failure_detection_time(&self) -> Option<Duration> {
        #[cfg(feature = "sentinel")]
        if let Topology::Sentinel(monitor) = &self.topology {
            return monitor.failure_detection_time();
        }
        None
    }

    /// How many replicas the sentinels report for the primary.
    pub fn get_expected_replica_count(&self) -> usize {
        #[cfg(feature = "sentinel")]
        if let Topology::Sentinel(monitor) = &self.topology {
            return monitor.count_linked_replicas();
        }
        0
    }

    /// Whether there is evidence that no failover has replaced the primary in `check`.
    pub async fn verify_primary(&self, check: PrimaryCheck<'_>) -> bool {
        match &self.topology {
            Topology::Server(info) => {
                let connect = |address| self.dialer.connect_to_announced(info, address);
                verify_single_address(check, connect).await
            }
            Topology::ServerPool(_) => verify_single_address(check, connect_anonymously).await,
            #[cfg(feature = "sentinel")]
            Topology::Sentinel(monitor) => monitor.verify_primary(check.since),
            #[cfg(feature = "sentinel")]
            Topology::SentinelPool(_) => sentinel_pool::verify_primary(check).await,
            #[cfg(feature = "cluster")]
            Topology::Cluster(_) | Topology::ClusterPool(_) => cluster::verify_primary(check).await,
        }
    }

    /// An error whose message names the server.
    pub fn create_error(&self, kind: StoreErrorKind, message: impl fmt::Display) -> StoreError {
        self.add_address(StoreError::from_message(kind, message))
    }

    /// Converts `error`, and names the server in its message.
    pub fn wrap_error(&self, error: RedisError) -> StoreError {
        self.add_address(convert_error(error))
    }

    /// Prefixes the message of `error` with the server's address.
    pub fn add_address(&self, error: StoreError) -> StoreError {
        error.with_context(format_args!("Redis at {self}"))
    }
}

/// The server's address. A pool does not expose it.
impl fmt::Display for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.topology {
            Topology::Server(info) => info.addr().fmt(f),
            Topology::ServerPool(_) => f.write_str("the pool's address"),
            #[cfg(feature = "sentinel")]
            Topology::Sentinel(monitor) => monitor.fmt(f),
            #[cfg(feature = "sentinel")]
            Topology::SentinelPool(_) => f.write_str("the Sentinel pool's primary"),
            #[cfg(feature = "cluster")]
            Topology::Cluster(seeds) => seeds.fmt(f),
            #[cfg(feature = "cluster")]
            Topology::ClusterPool(_) => f.write_str("the Cluster pool's nodes"),
        }
    }
}

/// A managed failover promotes a replica, and moves the address to it seconds later. So the address
/// must still lead to the primary after the loss, and no replica may report a promotion.
async fn verify_single_address<F>(check: PrimaryCheck<'_>, connect: impl Fn(Address) -> F) -> bool
where
    F: Future<Output = RedisResult<MultiplexedConnection>>,
{
    let Some(loss) = &check.replica_loss else {
        return true;
    };
    let move_deadline = loss.since + ADDRESS_MOVE_TIMEOUT;
    check.connected_at > check.since
        && (check.connected_at > move_deadline || !is_any_replica_promoted(loss, connect).await)
}

/// Connects without credentials or TLS, because a pool does not expose its settings.
pub(super) async fn connect_anonymously(address: Address) -> RedisResult<MultiplexedConnection> {
    connect_to_server((address.host, address.port).into_connection_info()?).await
}

/// Names the fix if a pool's connection was accepted, then closed during the handshake. The guard
/// cannot omit `CLIENT SETINFO` itself, because a pool exposes neither its address nor its settings.
fn explain_closed_handshake(error: RedisError) -> RedisError {
    if !error.is_connection_dropped() || error.is_connection_refusal() {
        return error;
    }
    let message = "the server closed the connection during the handshake. twemproxy does that on \
                   CLIENT SETINFO: use `Store::redis(url)`, or create the pool with \
                   `RedisConnectionInfo::set_skip_set_lib_name`";
    (ErrorKind::Io, message, error.to_string()).into()
}
