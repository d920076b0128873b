//! Queries a primary's lost replicas to detect that one of them has been promoted.

use std::time::Duration;

use futures_util::future::join_all;
use redis::{InfoDict, RedisResult, aio::MultiplexedConnection};

use super::{
    info::{self, Address},
    replicas::ReplicaLoss,
};
use crate::store::timeout::run_with_timeout;

/// A listed replica that does not reply within this time counts as stalled.
const LISTED_QUERY_TIMEOUT: Duration = Duration::from_millis(200);
/// A promotion disconnects a replica, so a disconnected one gets longer to reply.
const DISCONNECTED_QUERY_TIMEOUT: Duration = Duration::from_secs(1);

/// Whether a replica in `loss` reports that it was promoted. `connect` opens a connection to one.
pub(super) async fn is_any_replica_promoted<F>(
    loss: &ReplicaLoss,
    connect: impl Fn(Address) -> F,
) -> bool
where
    F: Future<Output = RedisResult<MultiplexedConnection>>,
{
    let addresses = loss.listed.iter().chain(&loss.disconnected);
    let queries = addresses.map(|address| {
        let (connecting, is_disconnected) = (
            connect(address.clone()),
            loss.disconnected.contains(address),
        );
        let limit = match is_disconnected {
            true => DISCONNECTED_QUERY_TIMEOUT,
            false => LISTED_QUERY_TIMEOUT,
        };
        async move {
            let query = async {
                let command = info::build_info_command("replication");
                command.query_async(&mut connecting.await?).await
            };
            match run_with_timeout(limit, query).await {
                Some(Ok(replication_info)) => was_promoted(&replication_info),
                // A pool does not expose its password. A server that is up, requires one, and has
                // disconnected from its primary is assumed to be promoted.
                Some(Err(error)) => !error.is_io_error() && is_disconnected,
                None => false,
            }
        }
    });
    join_all(queries).await.contains(&true)
}

/// A promotion stores the old primary's id in `master_replid2`. A server that restarted empty
/// without `replicaof` is a primary too, but that field is all zeros.
fn was_promoted(replication_info: &InfoDict) -> bool {
    let previous_id: Option<String> = replication_info.get("master_replid2");
    !info::is_replica(replication_info)
        && previous_id.is_none_or(|id| id.bytes().any(|digit| digit != b'0'))
}
