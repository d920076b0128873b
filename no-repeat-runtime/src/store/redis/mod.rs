//! The Redis store, for a single server, a proxy, Sentinel and Cluster.
//!
//! A connection is driven by the runtime that opened it and stalls with that runtime, so each
//! runtime has its own [`dispatcher`] task. The dispatcher encodes each operation as a [`command`]
//! and sends a [`batch`] of them over a [`session`], which waits for the [`replicas`]. Values above
//! `MAX_SMALL_VALUE` use a separate dispatcher.

mod batch;
mod builder;
#[cfg(feature = "cluster")]
mod cluster;
mod command;
mod conditional;
mod conflict_predictor;
mod connection;
mod connector;
mod context;
mod dialer;
mod dispatcher;
mod error;
mod eviction;
mod info;
mod promotion;
mod replicas;
#[cfg(feature = "sentinel")]
mod sentinel;
#[cfg(feature = "sentinel")]
mod sentinel_pool;
mod session;
mod session_set;
mod url;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{BoxFuture, try_join_all},
};
use once_cell::sync::OnceCell;
use parking_lot::RwLock;
use tokio::{
    runtime::{self, Handle},
    sync::{Semaphore, mpsc, oneshot},
    time::timeout,
};

use self::{
    batch::Request,
    command::{Encoding, Outcome},
    conflict_predictor::ConflictPredictor,
    connector::Connector,
    context::StoreContext,
};
pub use self::{builder::RedisStoreBuilder, dialer::RedisCredentials};
use super::{
    backend::{
        Action, Backend, BackendOptions, Entry, MAX_SMALL_VALUE, Operation, OwnerToken, Reply,
    },
    error::{StoreError, StoreErrorKind},
};
use crate::{background, keyed_mutex::KeyedMutex};

/// The total size of the large values that may be in transit at once, in either direction.
const MAX_LARGE_BYTES_IN_FLIGHT: usize = 2 << 20;
/// A large value may take this multiple of the timeout in the queue, and again in transit.
const LARGE_VALUE_TIMEOUT_FACTOR: u32 = 10;
/// The number of keys that `check_configuration` reads, so that it reaches several shards.
const PROBE_KEY_COUNT: u8 = 32;

type RequestSender = mpsc::UnboundedSender<Request>;
type OutcomeReceiver = oneshot::Receiver<Result<Outcome, StoreError>>;

/// One guard's Redis backend. Its dispatchers stop when it is dropped.
struct RedisBackend {
    context: Arc<StoreContext>,
    dispatchers: RwLock<Vec<(runtime::Id, RequestSender)>>,
    conflict_predictor: ConflictPredictor,
    /// Runs on the background thread.
    large_value_dispatcher: OnceCell<RequestSender>,
    /// One permit for each byte of `MAX_LARGE_BYTES_IN_FLIGHT`.
    large_value_permits: Semaphore,
    /// The value last read for each key that has concurrent readers.
    large_value_reads: KeyedMutex<Option<Bytes>>,
}

impl RedisBackend {
    /// Opens no connection.
    fn new(connector: Arc<Connector>, options: BackendOptions) -> Self {
        Self {
            context: Arc::new(StoreContext::new(connector, options)),
            dispatchers: RwLock::default(),
            conflict_predictor: ConflictPredictor::new(),
            large_value_dispatcher: OnceCell::new(),
            large_value_permits: Semaphore::new(MAX_LARGE_BYTES_IN_FLIGHT),
            large_value_reads: KeyedMutex::default(),
        }
    }

    /// Sends `operation`, and reads the key's value separately if it is too large for the reply.
    async fn apply_operation(&self, operation: Operation) -> Result<Reply, StoreError> {
        loop {
            let outcome = match &operation.action {
                Action::Record(value, _) | Action::Renew(value, _)
                    if value.len() > MAX_SMALL_VALUE =>
                {
                    Box::pin(self.send_large_operation(operation.clone(), value.len())).await?
                }
                _ => receive_outcome(self.enqueue_operation(operation.clone())?).await?,
            };
            self.conflict_predictor.record_outcome(&operation, &outcome);
            match outcome {
                Outcome::Reply(reply) => return Ok(reply),
                Outcome::LargeValue { length, remaining } => {
                    // If the key has expired or was deleted since, the operation is sent again.
                    let read = Box::pin(self.read_large_value(&operation.token, length));
                    if let Some(value) = read.await? {
                        return Ok(Reply::Held(Entry { value, remaining }));
                    }
                }
            }
        }
    }

    /// Queues `operation` on the dispatcher of the caller's runtime, or of the background thread
    /// if the caller has no runtime.
    fn enqueue_operation(&self, operation: Operation) -> Result<OutcomeReceiver, StoreError> {
        let runtime = background::get_current_handle().map_err(error::wrap_runtime_error)?;
        let encoding = match operation.action {
            Action::Claim { expects_record, .. } => {
                (self.conflict_predictor).choose_encoding(&operation.token.key, expects_record)
            }
            _ => Encoding::ScriptHash,
        };
        let (request, receiver) = Request::new(operation, encoding);

        let is_usable =
            |(id, sender): &&(_, RequestSender)| *id == runtime.id() && !sender.is_closed();
        if let Some((_, sender)) = self.dispatchers.read().iter().find(is_usable) {
            let _ = sender.send(request);
            return Ok(receiver);
        }
        let mut dispatchers = self.dispatchers.write();
        dispatchers.retain(|(_, sender)| !sender.is_closed());
        let existing = dispatchers.iter().find(is_usable).cloned();
        let (_, sender) = existing.unwrap_or_else(|| {
            let sender = self.spawn_dispatcher(&runtime, self.context.timeout);
            dispatchers.push((runtime.id(), sender.clone()));
            (runtime.id(), sender)
        });
        let _ = sender.send(request);
        Ok(receiver)
    }

    fn spawn_dispatcher(&self, runtime: &Handle, timeout: Duration) -> RequestSender {
        let (sender, requests) = mpsc::unbounded_channel();
        let context = Arc::clone(&self.context);
        runtime.spawn(dispatcher::run_dispatcher(context, timeout, requests).boxed());
        sender
    }

    /// Acquires permits for `length` bytes, then sends an operation that transfers that many.
    async fn send_large_operation(
        &self,
        operation: Operation,
        length: usize,
    ) -> Result<Outcome, StoreError> {
        let limit = self.context.timeout * LARGE_VALUE_TIMEOUT_FACTOR;
        let permit_count = length.min(MAX_LARGE_BYTES_IN_FLIGHT) as u32;
        let permits = timeout(limit, self.large_value_permits.acquire_many(permit_count));
        let _permits = permits.await.map_err(|_| {
            let message = format_args!("a record of {length} bytes was queued for {limit:?}");
            (self.context.connector).create_error(StoreErrorKind::Overloaded, message)
        })?;
        let runtime = background::get_handle().map_err(error::wrap_runtime_error)?;
        let (request, receiver) = Request::new(operation, Encoding::Plain);
        let spawn = || self.spawn_dispatcher(&runtime, limit);
        let _ = self.large_value_dispatcher.get_or_init(spawn).send(request);
        receive_outcome(receiver).await
    }

    /// Reads the value of `token`'s key. Concurrent readers of one key share one `GET`.
    async fn read_large_value(
        &self,
        token: &Arc<OwnerToken>,
        length: usize,
    ) -> Result<Option<Bytes>, StoreError> {
        let entry = self.large_value_reads.enqueue(&token.key);
        let limit = self.context.timeout * LARGE_VALUE_TIMEOUT_FACTOR;
        let mut cached = timeout(limit, entry.acquire_lock()).await.map_err(|_| {
            let message = format_args!("a record of {length} bytes was not read within {limit:?}");
            (self.context.connector).create_error(StoreErrorKind::Timeout, message)
        })?;
        if cached.as_ref().is_none_or(|value| value.len() != length) {
            let (token, action) = (Arc::clone(token), Action::Read);
            let read = self.send_large_operation(Operation { token, action }, length);
            *cached = match read.await? {
                Outcome::Reply(Reply::Held(entry)) => Some(entry.value),
                _ => None,
            };
        }
        Ok(cached.clone())
    }

    /// Fails if a shard is unreachable, or evicts keys when it is full.
    async fn check_shards(&self, prefix: &str) -> Result<(), StoreError> {
        let keys: Vec<_> = (0..PROBE_KEY_COUNT)
            .map(|index| crate::key::derive_lock_key(prefix, &[0xff, index]))
            .collect();
        try_join_all(keys.iter().map(|key| {
            let (token, action) = (OwnerToken::new(key.clone(), Bytes::new()), Action::Read);
            self.apply_operation(Operation { token, action })
        }))
        .await?;
        eviction::check_eviction_policy(&self.context, &keys).await
    }
}

async fn receive_outcome(receiver: OutcomeReceiver) -> Result<Outcome, StoreError> {
    receiver.await.unwrap_or_else(|_| {
        let message = "the runtime is shutting down";
        Err(StoreError::from_message(
            StoreErrorKind::Unavailable,
            message,
        ))
    })
}

impl Backend for RedisBackend {
    fn execute(&self, operation: Operation) -> BoxFuture<'_, Result<Reply, StoreError>> {
        self.apply_operation(operation).boxed()
    }

    fn check_configuration<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, Result<(), StoreError>> {
        self.check_shards(prefix).boxed()
    }

    fn failure_detection_time(&self) -> Option<Duration> {
        self.context.connector.failure_detection_time()
    }

    fn is_volatile(&self) -> bool {
        true
    }
}
