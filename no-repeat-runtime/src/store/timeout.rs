//! A timeout that a blocked worker does not trigger, and retries within it.

use std::{pin::pin, time::Duration};

use tokio::time::{sleep, timeout};

use super::error::{StoreError, StoreErrorKind};

const RETRY_INTERVAL: Duration = Duration::from_millis(50);
const TICKS_PER_TIMEOUT: u32 = 10;

/// Returns the output of `future`, or `None` after `limit`.
///
/// The time is counted in ticks. While a handler blocks the thread no reply is read, so a stall of
/// any length counts as one tick.
pub(crate) async fn run_with_timeout<T>(
    limit: Duration,
    future: impl Future<Output = T>,
) -> Option<T> {
    let mut future = pin!(future);
    for _ in 0..TICKS_PER_TIMEOUT {
        if let Ok(output) = timeout(limit / TICKS_PER_TIMEOUT, &mut future).await {
            return Some(output);
        }
    }
    None
}

/// Repeats `attempt` while it fails with `Unavailable`, for at most `limit`. The first retry is
/// immediate, because the usual cause is a stale connection or a deadlock.
pub(crate) async fn retry_until_timeout<T, F: Future<Output = Result<T, StoreError>>>(
    limit: Duration,
    mut attempt: impl FnMut() -> F,
) -> Result<T, StoreError> {
    let mut last_error = None;
    let attempts = async {
        loop {
            match attempt().await {
                Err(error) if error.kind() == StoreErrorKind::Unavailable => {
                    if last_error.replace(error).is_some() {
                        sleep(RETRY_INTERVAL).await;
                    }
                }
                result => return result,
            }
        }
    };
    let result = run_with_timeout(limit, attempts).await;
    result.unwrap_or_else(|| {
        Err(last_error.unwrap_or_else(|| {
            let message = format_args!("no reply within {limit:?}");
            StoreError::from_message(StoreErrorKind::Timeout, message)
        }))
    })
}
