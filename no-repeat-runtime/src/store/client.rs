//! Wraps a backend with metrics and error logging.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{
    backend::{Action, Backend, Operation, OwnerToken, Reply},
    error::StoreError,
};
use crate::{
    key::Key,
    telemetry::{self, LogThrottle},
};

/// One guard's client for one store.
pub(crate) struct StoreClient {
    backend: Arc<dyn Backend>,
    error_throttle: LogThrottle,
}

impl StoreClient {
    /// Wraps `backend`.
    pub fn new(backend: Arc<dyn Backend>) -> Arc<Self> {
        Arc::new(Self {
            backend,
            error_throttle: LogThrottle::default(),
        })
    }

    /// Applies `action` to the key of `token`, or fails within the timeout.
    pub async fn execute(
        &self,
        token: &Arc<OwnerToken>,
        action: Action,
    ) -> Result<Reply, StoreError> {
        let _timer = telemetry::start_store_timer(action.name());
        let token = Arc::clone(token);
        let reply = self.backend.execute(Operation { token, action }).await;
        reply.inspect_err(|error| self.log_error(error))
    }

    /// Reads `key`. The reply is never `Applied`.
    pub async fn read(&self, key: &Key) -> Result<Reply, StoreError> {
        let token = OwnerToken::new(key.clone(), Bytes::new());
        self.execute(&token, Action::Read).await
    }

    /// See [`Backend::check_configuration`].
    pub async fn check_configuration(&self, prefix: &str) -> Result<(), StoreError> {
        self.backend.check_configuration(prefix).await
    }

    /// See [`Backend::failure_detection_time`].
    pub fn failure_detection_time(&self) -> Option<Duration> {
        self.backend.failure_detection_time()
    }

    /// See [`Backend::is_volatile`].
    pub fn is_volatile(&self) -> bool {
        self.backend.is_volatile()
    }

    /// Logs `error`, at most once a second.
    pub fn log_error(&self, error: &StoreError) {
        if let Some(suppressed) = self.error_throttle.try_emit() {
            tracing::error!(target: "no_repeat", %error, suppressed, "the store failed");
        }
    }
}
