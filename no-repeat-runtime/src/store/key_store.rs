//! The public trait for a store, and the adapter that builds the engine's operations from it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};

use super::{
    backend::{Action, Backend, Entry, Operation, Reply},
    error::{StoreError, StoreErrorKind},
    timeout::retry_until_timeout,
};

/// A store for [`Store::custom`](crate::Store::custom): a map from keys to bytes with a TTL.
///
/// Each method is one atomic, linearizable operation on one key. An expired key is absent for all
/// four, and a key never expires before its TTL. The guard supplies timeouts, retries and renewal,
/// so an implementation has none. The feature `testing` exports a conformance suite.
///
/// A write may return `false` although it was applied: the guard then reads the key.
///
/// # Cancel safety
///
/// The guard drops a future when its timeout expires, and then assumes that the write may still be
/// applied. It calls the methods from the application's runtimes and from its own background
/// runtime, so they must not block.
///
/// # Example
///
/// ```
/// use std::{collections::HashMap, sync::Mutex, time::{Duration, Instant}};
///
/// use no_repeat_runtime::{Entry, KeyStore, NoRepeat, Store, StoreError};
///
/// #[derive(Default)]
/// struct MapStore(Mutex<HashMap<String, (Vec<u8>, Instant)>>);
///
/// impl MapStore {
///     fn compare_and_set(&self, key: &str, expected: Option<&[u8]>, value: &[u8], ttl: Duration) -> bool {
///         let (mut map, now) = (self.0.lock().unwrap(), Instant::now());
///         map.retain(|_, (_, expires_at)| *expires_at > now);
///         let matches = map.get(key).map(|(value, _)| &value[..]) == expected;
///         if matches {
///             map.insert(key.into(), (value.into(), now + ttl));
///         }
///         matches
///     }
/// }
///
/// impl KeyStore for MapStore {
///     async fn get(&self, key: &str) -> Result<Option<Entry>, StoreError> {
///         Ok(self.0.lock().unwrap().get(key).and_then(|(value, expires_at)| {
///             let remaining = Some(expires_at.checked_duration_since(Instant::now())?);
///             Some(Entry { value: value.clone().into(), remaining })
///         }))
///     }
///
///     async fn insert(&self, key: &str, value: &[u8], ttl: Duration) -> Result<bool, StoreError> {
///         Ok(self.compare_and_set(key, None, value, ttl))
///     }
///
///     async fn replace(&self, key: &str, expected: &[u8], value: &[u8], ttl: Duration) -> Result<bool, StoreError> {
///         Ok(self.compare_and_set(key, Some(expected), value, ttl))
///     }
///
///     async fn delete(&self, key: &str, expected: &[u8]) -> Result<bool, StoreError> {
///         Ok(self.compare_and_set(key, Some(expected), &[], Duration::ZERO))
///     }
/// }
///
/// let guard = NoRepeat::builder(Store::custom(MapStore::default())).build();
/// ```
pub trait KeyStore: Send + Sync + 'static {
    /// Returns the value of `key` and its remaining TTL, or `None` if it is absent.
    fn get(&self, key: &str) -> impl Future<Output = Result<Option<Entry>, StoreError>> + Send;

    /// Writes `value` with `ttl` if `key` is absent. Returns whether it was written.
    fn insert(
        &self,
        key: &str,
        value: &[u8],
        ttl: Duration,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send;

    /// Writes `value` with `ttl` if the value of `key` equals `expected`. Returns whether it was
    /// written. In a renewal, `value` starts with `expected`.
    fn replace(
        &self,
        key: &str,
        expected: &[u8],
        value: &[u8],
        ttl: Duration,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send;

    /// Deletes `key` if its value equals `expected`. Returns whether it was deleted.
    fn delete(
        &self,
        key: &str,
        expected: &[u8],
    ) -> impl Future<Output = Result<bool, StoreError>> + Send;
}

/// Adds ownership checks, retries and a timeout to a [`KeyStore`].
pub(crate) struct KeyStoreBackend<S> {
    pub store: Arc<S>,
    pub timeout: Duration,
}

impl<S: KeyStore> Backend for KeyStoreBackend<S> {
    fn execute(&self, operation: Operation) -> BoxFuture<'_, Result<Reply, StoreError>> {
        self.execute_with_retries(operation).boxed()
    }
}

impl<S: KeyStore> KeyStoreBackend<S> {
    async fn execute_with_retries(&self, operation: Operation) -> Result<Reply, StoreError> {
        let mark_if_indeterminate = |error: &StoreError| {
            if error.kind() != StoreErrorKind::Overloaded {
                operation.token.mark_indeterminate();
            }
        };
        let attempt = || async {
            match self.apply(&operation).await {
                Err(error) if error.kind() == StoreErrorKind::Locked => match operation.action {
                    Action::Claim { .. } | Action::Read => Ok(Reply::Locked),
                    _ => Err(error),
                },
                result => result.inspect_err(mark_if_indeterminate),
            }
        };
        let result = retry_until_timeout(self.timeout, attempt).await;
        result.inspect_err(mark_if_indeterminate)
    }

    /// Writes optimistically, and after a failed write reads the key to decide what follows.
    async fn apply(&self, Operation { token, action }: &Operation) -> Result<Reply, StoreError> {
        let (store, key) = (&*self.store, &*token.key);
        let is_claim = matches!(action, Action::Claim { .. });
        // The key's assumed value. `None` means absent.
        let mut current: Option<Bytes> = (!is_claim).then(|| token.value.clone());
        loop {
            let is_applied = match (action, &current) {
                (Action::Read, _) => false,
                (Action::Claim { ttl, .. }, _) => store.insert(key, &token.value, *ttl).await?,
                (Action::Record(value, ttl), None) => store.insert(key, value, *ttl).await?,
                (Action::Record(value, ttl) | Action::Renew(value, ttl), Some(expected)) => {
                    store.replace(key, expected, value, *ttl).await?
                }
                (Action::Release, Some(expected)) => store.delete(key, expected).await?,
                (Action::Renew(..) | Action::Release, None) => return Ok(Reply::NotFound),
            };
            if is_applied {
                return Ok(Reply::Applied);
            }
            current = match (action, store.get(key).await?) {
                (Action::Read, entry) => return Ok(entry.map_or(Reply::NotFound, Reply::Held)),
                (_, None) => None,
                (Action::Claim { .. }, Some(entry)) if entry.value == token.value => {
                    return Ok(Reply::Applied);
                }
                (Action::Record(value, _), Some(entry)) if entry.value == value => {
                    return Ok(Reply::Applied);
                }
                (_, Some(entry)) if is_claim || !entry.value.starts_with(&token.value) => {
                    return Ok(Reply::Held(entry));
                }
                (_, Some(entry)) => Some(entry.value),
            };
            // Lets the timeout fire if an inconsistent store never suspends this loop.
            tokio::task::coop::consume_budget().await;
        }
    }
}
