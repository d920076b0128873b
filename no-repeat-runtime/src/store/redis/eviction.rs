//! Checks that Redis does not evict keys, because the repeat of an evicted key would run.

use std::{collections::HashMap, sync::Arc};

use redis::{InfoDict, RedisResult};

use super::{connection::Connection, context::StoreContext, session::Session};
use crate::{
    key::Key,
    store::{
        error::{StoreError, StoreErrorKind},
        timeout::run_with_timeout,
    },
};

/// A sharding proxy rejects `INFO`, but routes a script to the shard of its key.
const INFO_SCRIPT: &str = "return redis.call('INFO', 'memory') .. redis.call('INFO', 'stats')";

/// What one server reports. Hosted services omit some fields.
#[derive(Default)]
struct EvictionSettings {
    max_memory: Option<u64>,
    policy: Option<String>,
    evicted_key_count: Option<u64>,
}

impl EvictionSettings {
    /// Whether the server is known not to evict keys.
    fn is_safe(&self) -> bool {
        self.max_memory == Some(0) || self.policy.as_deref() == Some("noeviction")
    }

    /// Sets the missing fields from `info`.
    fn merge_info(&mut self, info: Option<InfoDict>) {
        if let Some(info) = info {
            self.max_memory = self.max_memory.or(info.get("maxmemory"));
            self.policy = self.policy.take().or(info.get("maxmemory_policy"));
            self.evicted_key_count = self.evicted_key_count.or(info.get("evicted_keys"));
        }
    }
}

/// Fails if the server of one of `probe_keys` evicts keys. Logs a warning if that is unknown.
pub(super) async fn check_eviction_policy(
    context: &Arc<StoreContext>,
    probe_keys: &[Key],
) -> Result<(), StoreError> {
    let connector = &context.connector;
    // Opening the session is followed by up to three round trips for each shard.
    let limit = context.session_open_timeout() + context.connect_timeout() * 3;
    let Some(servers) = run_with_timeout(limit, query_servers(context, probe_keys)).await else {
        let message = format_args!("maxmemory-policy was not read within {limit:?}");
        return Err(connector.create_error(StoreErrorKind::Timeout, message));
    };
    let mut servers = servers.map_err(|error| connector.wrap_error(error))?;
    servers.retain(|settings| !settings.is_safe());
    for settings in &servers {
        let cause = match (&settings.policy, settings.evicted_key_count) {
            (Some(policy), _) => format!("its maxmemory-policy, {policy}, evicts keys"),
            (None, Some(count @ 1..)) => format!("it has evicted {count} keys"),
            (None, _) => continue,
        };
        let message =
            format_args!("{cause}, and their repeats would run: set `maxmemory-policy noeviction`");
        return Err(connector.create_error(StoreErrorKind::Configuration, message));
    }
    if !servers.is_empty() {
        tracing::warn!(
            target: "no_repeat", server = %connector,
            "Redis does not report its maxmemory-policy: confirm with its provider that it is \
             `noeviction`, because the repeat of an evicted key runs"
        );
    }
    Ok(())
}

/// Returns the settings of each server that has one of `probe_keys`.
async fn query_servers(
    context: &Arc<StoreContext>,
    probe_keys: &[Key],
) -> RedisResult<Vec<EvictionSettings>> {
    let session = Session::open(Arc::clone(context)).await?;
    let queries = probe_keys.iter().enumerate().filter_map(|(index, key)| {
        // A proxy does not reveal a key's shard, so every key is probed.
        let shard = session.find_shard(key);
        let mut earlier_keys = probe_keys[..index].iter();
        let is_new_shard = earlier_keys.all(|earlier| session.find_shard(earlier) != shard);
        (is_new_shard || !session.supports_info())
            .then(|| query_server(session.connection(), key, session.supports_info()))
    });
    futures_util::future::try_join_all(queries.collect::<Vec<_>>()).await
}

async fn query_server(
    mut connection: Connection,
    key: &str,
    supports_info: bool,
) -> RedisResult<EvictionSettings> {
    let mut settings = EvictionSettings::default();
    if !supports_info {
        let command = redis::cmd("EVAL").arg((INFO_SCRIPT, 1, key)).take();
        settings.merge_info(connection.query(command, key).await?);
        return Ok(settings);
    }
    settings.merge_info(connection.query_info("memory", key).await?);
    if !settings.is_safe() {
        settings.merge_info(connection.query_info("stats", key).await?);
        // A proxy may close the connection on `CONFIG`, so it is last and its failure is ignored.
        let command = redis::cmd("CONFIG").arg(("GET", "maxmemory*")).take();
        let config = connection
            .query::<HashMap<String, String>>(command, key)
            .await;
        if let Ok(Some(mut config)) = config {
            let max_memory = config.get("maxmemory").and_then(|bytes| bytes.parse().ok());
            settings.max_memory = settings.max_memory.or(max_memory);
            settings.policy = settings.policy.or(config.remove("maxmemory-policy"));
        }
    }
    Ok(settings)
}
