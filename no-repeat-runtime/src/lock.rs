//! A lease on a named key, for code that is not a guarded call.

use std::{fmt, time::Duration};

use crate::{
    engine::{AdmissionDecision, Engine, LockStrategy, Permit},
    key,
    key_request::KeyRequest,
    lease::ReleaseOnDrop,
    policy::ResolvedPolicy,
    refusal::RefusalReason,
    store::StoreError,
};

/// A lock from [`NoRepeat::try_lock`](crate::NoRepeat::try_lock) or
/// [`NoRepeat::acquire_lock`](crate::NoRepeat::acquire_lock). It is renewed until it is released, or
/// has been held for an explicit `max_hold`.
///
/// Dropping it releases it in the background. After a panic it expires instead, because the work
/// under it may be incomplete.
#[must_use = "dropping the lock releases it"]
pub struct Lock(ReleaseOnDrop);

impl Lock {
    /// Takes the lock `name`. Returns `None` if it is still held after `wait`.
    pub(crate) async fn acquire(
        engine: &Engine,
        name: &[u8],
        ttl: Duration,
        wait: Duration,
    ) -> Result<Option<Self>, StoreError> {
        let key = key::derive_lock_key(&engine.settings.prefix, name);
        let request = KeyRequest::new(key, &ResolvedPolicy::LOCK, ttl, wait);
        let strategy = LockStrategy::Lease {
            max_hold: engine.settings.max_hold,
        };
        match engine.acquire_key(strategy, &request, request.wait).await {
            AdmissionDecision::Run(permit) => {
                Ok(Some(Self(ReleaseOnDrop(Permit::into_lease(permit)))))
            }
            AdmissionDecision::StoreFailed(error) => Err(error),
            AdmissionDecision::Refuse(RefusalReason::StoreUnavailable) => Err(
                StoreError::unavailable("the store failed while the lock was awaited"),
            ),
            _ => Ok(None),
        }
    }

    /// Releases the lock, unless it has another owner by now.
    ///
    /// # Errors
    /// If the store fails. The release is then retried in the background.
    ///
    /// # Cancel safety
    /// A cancelled release continues in the background.
    pub async fn release(self) -> Result<(), StoreError> {
        self.0.release().await
    }

    /// Whether another owner could have held the lock. Once this is true, it stays true.
    #[must_use]
    pub fn is_lost(&self) -> bool {
        let lease = self.0.0.as_ref().and_then(|permit| permit.get_lease());
        lease.is_none_or(|lease| lease.is_lost())
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock").finish_non_exhaustive()
    }
}
