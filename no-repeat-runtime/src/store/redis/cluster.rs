//! Redis Cluster: connecting, grouping keys by primary, and verifying a primary.

use std::{collections::HashMap, fmt, time::Duration};

use redis::{
    ConnectionInfo, RedisResult, Value,
    cluster::{ClusterClientBuilder, NodeAddress},
    cluster_async::ClusterConnection,
    cluster_routing::Slot,
};

use super::{
    connector::PrimaryCheck, dialer::Dialer, dialer::RedisCredentials, error::convert_error,
    info::Address, session::ShardId, url,
};
use crate::store::error::StoreError;

/// The nodes through which the client discovers a Cluster.
pub(super) struct SeedNodes {
    nodes: Vec<ConnectionInfo>,
    #[cfg(feature = "tls")]
    certificates: Option<redis::TlsCertificates>,
}

impl SeedNodes {
    /// Parses `urls`, and fails if their settings conflict.
    pub fn from_urls(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, StoreError> {
        let urls: Vec<_> = urls.into_iter().collect();
        let seeds = Self {
            nodes: url::parse_urls(&urls)?,
            #[cfg(feature = "tls")]
            certificates: url::read_certificates(urls[0].as_ref())?,
        };
        seeds
            .configure_client(None)
            .build()
            .map_err(convert_error)?;
        Ok(seeds)
    }

    /// Connects to the Cluster, with `node_timeout` for each node.
    pub async fn connect(
        &self,
        dialer: &Dialer,
        node_timeout: Duration,
    ) -> RedisResult<ClusterConnection> {
        let convert = |address: &Address| NodeAddress::new(&address.host, address.port);
        let address_map = (dialer.address_map.iter())
            .map(|(announced, reachable)| (convert(announced), convert(reachable)));
        let client = self
            .configure_client(dialer.fetch_credentials().await?)
            .node_address_map(address_map.collect())
            .connection_timeout(node_timeout)
            .build()?;
        client.get_async_connection().await
    }

    fn configure_client(&self, credentials: Option<RedisCredentials>) -> ClusterClientBuilder {
        let nodes = self.nodes.iter().map(|node| {
            // A frozen node still accepts connections. `CLIENT SETINFO` makes its handshake time
            // out, so that the client skips it.
            let settings = node.redis_settings().clone();
            let settings = settings.set_lib_name("no-repeat", env!("CARGO_PKG_VERSION"));
            let node = node.clone().set_redis_settings(settings);
            match &credentials {
                Some(credentials) => credentials.apply_to(node),
                None => node,
            }
        });
        // The client resends a whole batch when one command is redirected, so retries are few.
        let builder = ClusterClientBuilder::new(nodes)
            .tcp_settings(url::create_tcp_settings())
            .retries(3)
            .min_retry_wait(10)
            .max_retry_wait(100);
        #[cfg(feature = "tls")]
        if let Some(certificates) = self.certificates.clone() {
            return builder.certs(certificates);
        }
        builder
    }
}

impl fmt::Display for SeedNodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&url::format_addresses(&self.nodes))
    }
}

/// Maps each slot to the id of its primary. It only groups commands into batches: the client routes.
#[derive(Default)]
pub(super) struct ShardMap(HashMap<Slot, ShardId>);

impl ShardMap {
    /// Reads `CLUSTER SLOTS`.
    pub async fn fetch(connection: &mut ClusterConnection) -> RedisResult<Self> {
        let mut command = redis::cmd("CLUSTER");
        let ranges: Vec<Vec<Value>> = command.arg("SLOTS").query_async(connection).await?;
        let (mut shards, mut primaries) = (HashMap::with_capacity(1 << 14), Vec::new());
        for range in &ranges {
            if let [Value::Int(first), Value::Int(last), primary, ..] = &range[..] {
                let index = primaries.iter().position(|known| *known == primary);
                let shard = index.unwrap_or(primaries.len()) as ShardId;
                primaries.extend(index.is_none().then_some(primary));
                let slots = (*first as u16..=*last as u16).filter_map(Slot::new);
                shards.extend(slots.map(|slot| (slot, shard)));
            }
        }
        Ok(Self(shards))
    }

    /// Returns `None` if no primary serves `key`, or if this is the empty map of a single server.
    pub fn find_shard(&self, key: &str) -> Option<ShardId> {
        let slot = (!self.0.is_empty()).then(|| Slot::for_key(key))?;
        self.0.get(&slot).copied()
    }
}

/// Whether the primary has heard from the other nodes after `check.since`. They replace only a
/// primary that they cannot reach. Returns `true` if the ACL forbids the queries.
pub(super) async fn verify_primary(check: PrimaryCheck<'_>) -> bool {
    let (mut connection, key) = (check.connection, check.routing_key);
    let command = redis::cmd("CLUSTER").arg("NODES").take();
    let nodes = connection.query::<String>(command, key).await;
    match (nodes, connection.query_info("server", key).await) {
        (Ok(Some(nodes)), Ok(Some(server_info))) => {
            let now_ms = server_info.get("server_time_usec").unwrap_or(0_u64) / 1000;
            let since_ms = now_ms.saturating_sub(check.since.elapsed().as_millis() as u64);
            is_connected_to_majority(&nodes, since_ms)
        }
        (nodes, server_info) => nodes.is_ok() && server_info.is_ok(),
    }
}

/// One line of `CLUSTER NODES`.
struct ClusterNode<'a> {
    id: &'a str,
    flags: &'a str,
    primary_id: &'a str,
    /// Its link is connected, and no ping to it is unanswered.
    is_reachable: bool,
    last_pong_ms: Option<u64>,
}

fn parse_node(line: &str) -> Option<ClusterNode<'_>> {
    let fields: Vec<_> = line.split(' ').collect();
    let [id, _, flags, primary_id, ping_ms, pong_ms, _, link_state] = *fields.first_chunk()?;
    Some(ClusterNode {
        id,
        flags,
        primary_id,
        is_reachable: ping_ms == "0" && link_state == "connected",
        last_pong_ms: pong_ms.parse().ok(),
    })
}

/// Whether the node that returned `nodes` reaches most primaries, and got a pong after `since_ms`.
fn is_connected_to_majority(nodes: &str, since_ms: u64) -> bool {
    let nodes: Vec<_> = nodes.lines().filter_map(parse_node).collect();
    let Some(this_node) = nodes.iter().find(|node| node.flags.contains("myself")) else {
        return false;
    };
    let (replicas, others): (Vec<_>, Vec<_>) =
        (nodes.iter()).partition(|node| node.primary_id == this_node.id);
    let primaries = others.iter().filter(|node| node.flags.contains("master"));
    let primary_count = primaries.clone().count();
    let reachable_count = primaries.filter(|node| node.is_reachable).count();
    let has_recent_pong =
        (others.iter()).any(|node| node.id != this_node.id && node.last_pong_ms >= Some(since_ms));
    // A failover needs a replica, and the votes of a majority of at least three primaries.
    replicas.is_empty()
        || primary_count < 3
        || (reachable_count * 2 > primary_count && has_recent_pong)
}
