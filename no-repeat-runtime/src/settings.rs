//! The guard's settings that do not depend on HTTP. The builder documents each.

use std::time::Duration;

use crate::{policy::OnStoreError, record::RecordCipher, store::BackendOptions};

/// Longer durations are clamped to this, so that no clock overflows and every store accepts the TTL.
pub(crate) const MAX_DURATION: Duration = Duration::from_hours(100 * 365 * 24);
/// The limit where `max_hold` is not set and nothing else would end the wait.
const DEFAULT_MAX_HOLD: Duration = Duration::from_mins(10);

/// Clamps `duration` to the range of a TTL.
pub(crate) fn clamp_ttl(duration: Duration) -> Duration {
    duration.clamp(Duration::from_millis(1), MAX_DURATION)
}

/// One guard's settings. `None` is a setting that the application has not made.
#[derive(Clone)]
pub(crate) struct Settings {
    pub prefix: String,
    pub timeout: Duration,
    pub lease: Option<Duration>,
    pub max_hold: Option<Duration>,
    pub max_response: usize,
    pub on_store_error: OnStoreError,
    pub report_only: bool,
    pub wait_for_replicas: bool,
    pub cipher: RecordCipher,
    #[cfg(feature = "_sql")]
    pub table: crate::store::sql::TableName,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            prefix: "no_repeat:".into(),
            timeout: Duration::from_secs(1),
            lease: None,
            max_hold: None,
            max_response: 1 << 20,
            on_store_error: OnStoreError::Reject,
            report_only: false,
            wait_for_replicas: true,
            cipher: RecordCipher::default(),
            #[cfg(feature = "_sql")]
            table: Default::default(),
        }
    }
}

impl Settings {
    /// The limit on a disconnected request, a shutdown, an upload and an idle transaction.
    pub fn get_max_hold_or_default(&self) -> Duration {
        self.max_hold.unwrap_or(DEFAULT_MAX_HOLD)
    }

    /// The settings that a store's backend needs.
    pub fn get_backend_options(&self) -> BackendOptions {
        BackendOptions {
            timeout: self.timeout,
            wait_for_replicas: self.wait_for_replicas,
            #[cfg(feature = "_sql")]
            table: self.table.clone(),
        }
    }
}
