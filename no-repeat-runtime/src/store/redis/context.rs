//! The settings and the primaries' state that all of one guard's connections share, so that a lost
//! replica delays requests once, not once on each worker.

use std::{
    collections::HashMap,
    sync::{Arc, Once},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use redis::InfoDict;

use super::{connector::Connector, replicas::ReplicaTracker};
use crate::{
    store::backend::BackendOptions,
    telemetry::{self, LogThrottle},
};

/// How long a primary's state outlives its last connection. A reconnect must not forget a replica
/// that has disconnected, because that replica may have been promoted.
const PRIMARY_STATE_TTL: Duration = Duration::from_secs(60);

pub(super) type SharedPrimary = Arc<Mutex<PrimaryState>>;

/// The state that one guard's dispatchers and sessions share.
pub(super) struct StoreContext {
    pub connector: Arc<Connector>,
    pub timeout: Duration,
    pub wait_for_replicas: bool,
    /// By replication id, which a promotion changes. The time is when it was last seen in use.
    primaries: Mutex<HashMap<String, (SharedPrimary, Instant)>>,
    wait_unsupported_warning: Once,
    eviction_log_throttle: LogThrottle,
}

/// What the guard knows about one primary.
#[derive(Default)]
pub(super) struct PrimaryState {
    pub replicas: ReplicaTracker,
    /// When `Connector::verify_primary` last succeeded for it.
    pub verified_at: Option<Instant>,
    /// The highest `evicted_keys` that it has reported.
    evicted_key_count: Option<u64>,
}

impl StoreContext {
    /// A context that knows no primary.
    pub fn new(connector: Arc<Connector>, options: BackendOptions) -> Self {
        Self {
            connector,
            timeout: options.timeout,
            wait_for_replicas: options.wait_for_replicas,
            primaries: Mutex::default(),
            wait_unsupported_warning: Once::new(),
            eviction_log_throttle: LogThrottle::default(),
        }
    }

    /// At least 1 s, so that a connection that outlasts a shorter `timeout` serves later requests.
    pub fn connect_timeout(&self) -> Duration {
        self.timeout.max(Duration::from_secs(1))
    }

    /// The limit on opening a session. The Cluster client may wait for an unresponsive node twice
    /// while it connects, and a single server adds a capability check.
    pub fn session_open_timeout(&self) -> Duration {
        self.connect_timeout() * if self.connector.is_cluster() { 3 } else { 2 }
    }

    /// Applies a primary's `INFO replication` and `INFO stats`, and returns its state.
    pub fn update_primary(
        &self,
        replication_info: &InfoDict,
        stats_info: Option<InfoDict>,
    ) -> SharedPrimary {
        let replication_id = replication_info.get("master_replid").unwrap_or_default();
        let primary = self.get_or_insert_primary(replication_id);
        let current_count: Option<u64> = stats_info.and_then(|stats| stats.get("evicted_keys"));
        let mut state = primary.lock();
        state.replicas.apply_info(replication_info, Instant::now());
        let previous_count = state.evicted_key_count;
        state.evicted_key_count = previous_count.max(current_count);
        drop(state);

        if let (Some(current), Some(previous)) = (current_count, previous_count)
            && current > previous
        {
            self.report_evictions(current - previous);
        }
        primary
    }

    fn get_or_insert_primary(&self, replication_id: String) -> SharedPrimary {
        let (mut primaries, now) = (self.primaries.lock(), Instant::now());
        primaries.retain(|_, (primary, used_at)| {
            if Arc::strong_count(primary) > 1 {
                *used_at = now;
            }
            now < *used_at + PRIMARY_STATE_TTL
        });
        let (primary, _) = primaries.entry(replication_id).or_insert_with(|| {
            // A primary that was just partitioned lists no replicas, but its sentinels still do.
            let state = PrimaryState {
                replicas: ReplicaTracker::new(self.connector.get_expected_replica_count()),
                ..PrimaryState::default()
            };
            (Arc::new(Mutex::new(state)), now)
        });
        Arc::clone(primary)
    }

    fn report_evictions(&self, evicted_count: u64) {
        telemetry::increment_counter("no_repeat_evicted_keys_total", evicted_count);
        if self.eviction_log_throttle.try_emit().is_some() {
            tracing::error!(
                target: "no_repeat", evicted_count,
                "Redis has evicted keys, so repeats can run: set `maxmemory-policy noeviction`"
            );
        }
    }

    /// Logs once that the server does not support `INFO` or `WAIT`.
    pub fn warn_wait_unsupported(&self) {
        if self.wait_for_replicas {
            self.wait_unsupported_warning.call_once(|| {
                tracing::warn!(
                    target: "no_repeat", server = %self.connector,
                    "Redis rejects INFO or WAIT, so a failover can lose keys: add `+info +wait` to \
                     its ACL, or `.wait_for_replicas(false)` to the builder if it lacks them"
                );
            });
        }
    }
}
