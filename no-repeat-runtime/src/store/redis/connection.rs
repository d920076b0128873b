//! One interface over redis-rs's single-server and Cluster connections.

use std::time::Duration;

use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionInfo, FromRedisValue, InfoDict, Pipeline,
    RedisResult, Value,
    aio::{ConnectionLike, MultiplexedConnection},
};

/// A multiplexed connection. Clones share it.
#[derive(Clone)]
pub(super) enum Connection {
    Server(MultiplexedConnection),
    #[cfg(feature = "cluster")]
    Cluster(redis::cluster_async::ClusterConnection),
}

/// Connects to one server with the client's timeouts disabled. The caller applies its own.
pub(super) async fn connect_to_server(info: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    Client::open(info)?
        .get_multiplexed_async_connection_with_config(&config)
        .await
}

impl Connection {
    /// Sends `commands` to the primary of `routing_key`, and returns one reply for each. An error
    /// reply is a `Value::ServerError`, not an `Err`.
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub async fn send_pipeline(
        &mut self,
        commands: Pipeline,
        routing_key: &str,
    ) -> RedisResult<Vec<Value>> {
        let count = commands.len();
        match self {
            Self::Server(server) => server.req_packed_commands(&commands, 0, count).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(cluster) => {
                use redis::cluster_routing::{Route, SlotAddr};
                let route = Some(Route::with_key(routing_key, SlotAddr::Master)).into();
                cluster.route_pipeline(commands, 0, count, route).await
            }
        }
    }

    /// Like [`Self::send_pipeline`], for one command.
    pub async fn send_command(&mut self, command: Cmd, routing_key: &str) -> RedisResult<Value> {
        let mut commands = Pipeline::new();
        commands.add_command(command);
        let mut replies = self.send_pipeline(commands, routing_key).await?;
        Ok(replies.pop().unwrap_or(Value::Nil))
    }

    /// Sends `command` and parses the reply. Returns `None` for an error reply.
    pub async fn query<T: FromRedisValue>(
        &mut self,
        command: Cmd,
        routing_key: &str,
    ) -> RedisResult<Option<T>> {
        Ok(parse_reply(self.send_command(command, routing_key).await?))
    }

    /// Reads one section of `INFO`. Returns `None` for an error reply.
    pub async fn query_info(
        &mut self,
        section: &str,
        routing_key: &str,
    ) -> RedisResult<Option<InfoDict>> {
        self.query(super::info::build_info_command(section), routing_key)
            .await
    }
}

/// Returns `None` if `reply` is an error or has another type.
pub(super) fn parse_reply<T: FromRedisValue>(reply: Value) -> Option<T> {
    redis::from_redis_value(reply.extract_error().ok()?).ok()
}

impl From<MultiplexedConnection> for Connection {
    fn from(mut connection: MultiplexedConnection) -> Self {
        // The dispatcher enforces timeouts. A pool's response timeout can be raised but not unset.
        connection.set_response_timeout(Duration::from_secs(3600));
        Self::Server(connection)
    }
}

#[cfg(feature = "cluster")]
impl From<redis::cluster_async::ClusterConnection> for Connection {
    fn from(connection: redis::cluster_async::ClusterConnection) -> Self {
        Self::Cluster(connection)
    }
}
