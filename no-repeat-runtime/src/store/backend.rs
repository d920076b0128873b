//! The operations that the engine sends to a store.
//!
//! Each one is atomic and idempotent, and never modifies a key that has another owner. So each one
//! can be retried.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};

use super::error::StoreError;
use crate::key::Key;

/// Larger values use a separate connection, so that no claim is queued behind one.
pub(crate) const MAX_SMALL_VALUE: usize = 4096;

/// The guard's settings that apply to a backend.
#[derive(Clone)]
pub(crate) struct BackendOptions {
    pub timeout: Duration,
    pub wait_for_replicas: bool,
    #[cfg(feature = "_sql")]
    pub table: super::sql::TableName,
}

/// One guard's connection to a store.
///
/// Redis and the memory store implement this directly. Every other store implements the public
/// `KeyStore`, which `KeyStoreBackend` adapts.
pub(crate) trait Backend: Send + Sync {
    /// Applies `operation`, or fails within the timeout.
    fn execute(&self, operation: Operation) -> BoxFuture<'_, Result<Reply, StoreError>>;

    /// Detects configuration errors that claiming and releasing one key under `prefix` does not.
    fn check_configuration<'a>(
        &'a self,
        _prefix: &'a str,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        async { Ok(()) }.boxed()
    }

    /// How long the deployment waits before it replaces a failed primary, if it reports that.
    fn failure_detection_time(&self) -> Option<Duration> {
        None
    }

    /// Whether a restart can delete keys. The keys of running calls are then probed.
    fn is_volatile(&self) -> bool {
        false
    }
}

/// An action on the key of `token`.
#[derive(Clone, Debug)]
pub(crate) struct Operation {
    pub token: Arc<OwnerToken>,
    pub action: Action,
}

/// Proves that one call owns one key.
#[derive(Debug)]
pub(crate) struct OwnerToken {
    pub key: Key,
    /// The token owns the key while the key's value starts with these bytes.
    pub value: Bytes,
    is_indeterminate: AtomicBool,
}

impl OwnerToken {
    /// A token for which no write has been sent.
    pub fn new(key: Key, value: Bytes) -> Arc<Self> {
        Arc::new(Self {
            key,
            value,
            is_indeterminate: AtomicBool::new(false),
        })
    }

    /// Records that a write got no definite reply: it may have been applied, or may be later.
    pub fn mark_indeterminate(&self) {
        self.is_indeterminate.store(true, Ordering::Relaxed);
    }

    /// Whether [`Self::mark_indeterminate`] was called.
    pub fn is_indeterminate(&self) -> bool {
        self.is_indeterminate.load(Ordering::Relaxed)
    }
}

/// What an operation does. Each duration is the key's new TTL.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    /// Writes the token's value if the key is absent. Succeeds too if the key has that value.
    Claim {
        ttl: Duration,
        /// A conflict usually finds a finished record, and does not need the remaining TTL.
        expects_record: bool,
    },
    /// Writes the value if the token owns the key.
    Renew(Bytes, Duration),
    /// Writes the value if the key is absent, is owned by the token, or has that value.
    Record(Bytes, Duration),
    /// Deletes the key if the token owns it.
    Release,
    /// Modifies nothing, and never replies `Applied`.
    Read,
}

impl Action {
    /// The `operation` label of its metric.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Claim { .. } => "claim",
            Self::Renew(..) => "renew",
            Self::Record(..) => "record",
            Self::Release => "release",
            Self::Read => "read",
        }
    }
}

/// The result of an operation.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reply {
    Applied,
    /// The key is absent, so there was nothing to renew, release or read.
    NotFound,
    /// The key has this value, and was not modified.
    Held(Entry),
    /// An open SQL transaction holds the key, and its row is not visible yet.
    Locked,
}

/// A key's value and its remaining TTL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The value, exactly as it was written.
    pub value: Bytes,
    /// The time until the key expires, or `None` if the store did not report it.
    pub remaining: Option<Duration>,
}

/// Rounds `ttl` up, because a key must not expire early.
pub(super) fn to_milliseconds(ttl: Duration) -> i64 {
    ttl.as_nanos().div_ceil(1_000_000).max(1) as i64
}
