//! A held key, and the write that ends it.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use tokio::time::timeout;

use super::{
    manager::LeaseManager, renewal::RenewalHandle, retry_queue::PendingWrite, state::Lease,
};
use crate::{
    background::now,
    key_request::{KeyRequest, get_min_final_window_ttl},
    policy::Mode,
    record::{self, Fingerprint},
    running_keys::Registration,
    store::{Action, MAX_SMALL_VALUE, OwnerToken, Reply, StoreError},
};

/// Passes a key's pending write to the retry queue when it is dropped, so that cancelling a future
/// loses no write.
pub(super) struct ClaimGuard {
    manager: Arc<LeaseManager>,
    pub token: Arc<OwnerToken>,
    ttl: Duration,
    pub pending_write: Option<PendingWrite>,
    /// The claim has no reply yet. A release could overtake it on another connection.
    is_claiming: bool,
    renewal: Option<RenewalHandle>,
    registration: Option<Registration>,
}

impl ClaimGuard {
    /// Guards the claim of `token` with `ttl`, which is about to be sent.
    pub fn new(manager: &Arc<LeaseManager>, token: Arc<OwnerToken>, ttl: Duration) -> Self {
        Self {
            manager: Arc::clone(manager),
            token,
            ttl,
            pending_write: Some(PendingWrite::Release),
            is_claiming: true,
            renewal: None,
            registration: None,
        }
    }

    /// Cancels the release if the claim was definitely not applied.
    pub fn record_claim_reply(&mut self, is_applied: bool) {
        self.is_claiming = false;
        if !is_applied && !self.token.is_indeterminate() {
            self.pending_write = None;
        }
    }

    /// Cancels the release, because the call starts.
    pub fn start(&mut self, renewal: RenewalHandle, registration: Registration) {
        (self.pending_write, self.renewal, self.registration) =
            (None, Some(renewal), Some(registration));
    }
}

impl Drop for ClaimGuard {
    fn drop(&mut self) {
        if self.is_claiming {
            self.token.mark_indeterminate();
        }
        if let Some(write) = self.pending_write.take() {
            let (token, renewal) = (Arc::clone(&self.token), self.renewal.take());
            drop(
                self.manager
                    .retry_queue
                    .enqueue(token, self.ttl, write, renewal),
            );
        }
    }
}

/// A key that is held and renewed. If this is dropped, renewal stops and the key expires.
pub(crate) struct LeasePermit {
    guard: ClaimGuard,
    mode: Mode,
    expire: Duration,
    fingerprint: Option<Fingerprint>,
    /// The claim's TTL is the window, so no write follows unless the key has been renewed.
    is_single_write: bool,
    /// The start of the window.
    accepted_at: Instant,
}

impl LeasePermit {
    /// The permit for the started claim in `guard`.
    pub(super) fn new(
        guard: ClaimGuard,
        request: &KeyRequest,
        is_single_write: bool,
        accepted_at: Instant,
    ) -> Self {
        Self {
            guard,
            mode: request.mode(),
            expire: request.expire,
            fingerprint: request.fingerprint,
            is_single_write,
            accepted_at,
        }
    }

    /// The state of the lease.
    pub fn get_lease(&self) -> Option<&Arc<Lease>> {
        Some(&self.guard.renewal.as_ref()?.lease)
    }

    /// Releases the key, or with `keeps` ends the window or stores `record`.
    ///
    /// # Errors
    /// If the store fails. The write is then retried in the background.
    pub async fn finalize(mut self, keeps: bool, record: Option<Bytes>) -> Result<(), StoreError> {
        let write = self.prepare_final_write(keeps, record);
        let ClaimGuard {
            manager,
            token,
            ttl,
            renewal,
            pending_write,
            ..
        } = &mut self.guard;
        let action = match write {
            None => return Ok(()),
            // A large record may be queued for long. Until it is written, it is replayed from memory.
            Some(
                write @ PendingWrite::Store {
                    fallback: Some(_), ..
                },
            ) => {
                let first_attempt =
                    manager
                        .retry_queue
                        .enqueue(Arc::clone(token), *ttl, write, renewal.take());
                let _ = Box::pin(timeout(manager.settings.timeout, first_attempt)).await;
                return Ok(());
            }
            Some(write) => pending_write.insert(write).to_action(),
        };
        let is_release = action == Action::Release;
        let reply = manager.store.execute(token, action).await?;
        // A delayed copy of the claim may still be applied, so the retry queue repeats the release.
        if is_release && token.is_indeterminate() {
            return Ok(());
        }
        if let (Reply::Held(_), Some(renewal)) = (reply, renewal) {
            renewal.report_other_owner();
        }
        *pending_write = None;
        Ok(())
    }

    /// Ends the lease after a panic or a cancellation. With `keeps` the call counts as done.
    pub fn abandon(mut self, keeps: bool) {
        if keeps && self.mode != Mode::InFlight {
            self.guard.pending_write = self.prepare_final_write(true, None);
        } else if let Some(lease) = self.get_lease().filter(|_| self.mode != Mode::Replay) {
            // The outcome is unknown, so the key stays. The call has ended, so `expire` is enough.
            let has_claim_ttl = !lease.stop_renewal() && self.is_single_write;
            if self.expire < self.guard.ttl && !has_claim_ttl {
                self.guard.pending_write = Some(PendingWrite::Store {
                    value: record::encode_renewed_claim(&self.guard.token.value),
                    expires_at: now() + self.expire,
                    fallback: None,
                });
            }
        }
    }

    /// Releases the key in the background. This process can claim it again at once.
    pub fn release_in_background(mut self) {
        self.guard.pending_write = self.prepare_final_write(false, None);
    }

    /// Returns the write that ends the lease, if one is needed. Renewal stops, except for a record:
    /// the key must not expire before that is written.
    fn prepare_final_write(&self, keeps: bool, record: Option<Bytes>) -> Option<PendingWrite> {
        let lease = self.get_lease()?;
        if keeps && self.mode == Mode::Replay {
            lease.mark_recording();
            let without_response = || record::encode_without_response(self.fingerprint.as_ref());
            let value = record.unwrap_or_else(without_response);
            let fallback = (value.len() > MAX_SMALL_VALUE).then(without_response);
            return Some(PendingWrite::Store {
                value,
                expires_at: now() + self.expire,
                fallback,
            });
        }
        let was_renewed = lease.stop_renewal();
        if !keeps || self.mode == Mode::InFlight {
            return Some(PendingWrite::Release);
        }
        (was_renewed || !self.is_single_write).then(|| PendingWrite::Store {
            value: record::encode_finished_window(&self.guard.token.value),
            expires_at: (self.accepted_at + self.expire)
                .max(now() + get_min_final_window_ttl(self.expire)),
            fallback: None,
        })
    }
}

/// A permit that is released when it is dropped, except during a panic.
pub(crate) struct ReleaseOnDrop(pub Option<LeasePermit>);

impl ReleaseOnDrop {
    /// Releases the key, and waits for the store's reply.
    pub async fn release(mut self) -> Result<(), StoreError> {
        match self.0.take() {
            Some(permit) => permit.finalize(false, None).await,
            None => Ok(()),
        }
    }
}

impl Drop for ReleaseOnDrop {
    fn drop(&mut self) {
        if let Some(permit) = self.0.take().filter(|_| !thread::panicking()) {
            permit.release_in_background();
        }
    }
}
