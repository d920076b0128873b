//! Acquires keys, and chooses their TTLs.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::{
    permit::{ClaimGuard, LeasePermit},
    renewal::{RenewalHandle, RenewalScheduler},
    retry_queue::{PendingWrite, RetryQueue},
    state::LeaseOptions,
};
use crate::{
    background::{self, now},
    key::Key,
    key_request::{Acquisition, Holder, KeyRequest},
    policy::{Mode, Target},
    record,
    running_keys::{RunningKey, RunningKeys, RunningKind},
    settings::Settings,
    store::{Action, Entry, OwnerToken, Reply, StoreClient, StoreError, StoreErrorKind},
};

/// A `window` call that runs for this long is slow: its key gets the full lease as its TTL.
pub(crate) const FIRST_RENEWAL_DELAY: Duration = Duration::from_millis(250);
/// Outlasts one renewal interval plus a failover with the defaults of Sentinel or a Cluster.
const MIN_DEFAULT_LEASE: Duration = Duration::from_secs(60);

/// One guard's leases on its store.
pub(crate) struct LeaseManager {
    pub store: Arc<StoreClient>,
    pub settings: Settings,
    pub(super) retry_queue: Arc<RetryQueue>,
    scheduler: Arc<RenewalScheduler>,
}

impl LeaseManager {
    /// A manager with no leases.
    pub fn new(store: Arc<StoreClient>, settings: &Settings) -> Arc<Self> {
        Arc::new(Self {
            scheduler: RenewalScheduler::new(Arc::clone(&store)),
            retry_queue: RetryQueue::new(Arc::clone(&store), settings),
            settings: settings.clone(),
            store,
        })
    }

    /// The `lease` setting, or its default for this store.
    pub fn get_lease(&self) -> Duration {
        self.settings.lease.unwrap_or_else(|| {
            let detection_time = self.store.failure_detection_time().unwrap_or_default();
            MIN_DEFAULT_LEASE.max(detection_time * 2)
        })
    }

    /// Waits for the pending writes, at most for the timeout.
    pub async fn drain(&self) {
        self.retry_queue.drain().await;
    }

    /// The value that this guard has yet to write to `key`. The key's claim may have expired.
    pub fn find_pending_entry(&self, key: &Key) -> Option<Entry> {
        self.retry_queue.find_pending_entry(key)
    }

    /// Claims the key of `request` if it is absent, or if it has the value `replaced`.
    ///
    /// With `max_hold`, renewal stops after that time. Otherwise it stops with the permit.
    pub async fn try_acquire(
        self: &Arc<Self>,
        request: &KeyRequest,
        replaced: Option<&Bytes>,
        running_keys: &Arc<RunningKeys>,
        max_hold: Option<Duration>,
    ) -> Result<Acquisition<LeasePermit>, StoreError> {
        // Renewals need the background thread.
        background::start().map_err(StoreError::unavailable)?;
        let (policy, expire) = (request.policy, request.expire);
        let ttl = self.get_running_ttl(request);
        // A function's caller must learn whether the first call has finished, which takes a write.
        let is_http_window = policy.mode == Mode::Window && policy.target != Target::Function;
        let is_single_write = is_http_window
            && expire <= ttl
            && self.scheduler.handler_speeds.is_quick(policy.handler);
        let claim_ttl = if is_single_write { expire } else { ttl };
        let value = record::encode_claim(request.fingerprint.as_ref(), is_single_write);
        let mut guard = ClaimGuard::new(self, OwnerToken::new(request.key.clone(), value), ttl);

        let sent_at = now();
        let reply = self
            .send_claim(&guard.token, claim_ttl, policy.mode, replaced)
            .await;
        guard.record_claim_reply(reply == Ok(Reply::Applied));
        match reply? {
            Reply::Held(entry) => return Ok(Acquisition::Held(Holder::Entry(entry))),
            Reply::Locked => return Ok(Acquisition::Held(Holder::Transaction(None))),
            Reply::Applied | Reply::NotFound => {}
        }

        let mut accepted_at = now();
        let options = LeaseOptions {
            token: Arc::clone(&guard.token),
            handler: policy.handler,
            ttl,
            renewal_deadline: max_hold.map(|limit| accepted_at + limit),
            may_be_superseded: request.supersedes,
            is_http_window,
        };
        let is_reply_late = accepted_at - sent_at >= claim_ttl / 2;
        let renewal = self
            .scheduler
            .start(options, sent_at, claim_ttl, !is_reply_late);
        if is_reply_late {
            if let Some(entry) = Box::pin(self.confirm_claim(&renewal)).await? {
                return Ok(Acquisition::Held(Holder::Entry(entry)));
            }
            accepted_at = now();
        }

        let call = describe_running_key(&guard.token, accepted_at + expire, max_hold);
        Ok(match running_keys.register(&request.key, call, replaced) {
            Ok(registration) => {
                guard.start(renewal, registration);
                Acquisition::Acquired(LeasePermit::new(
                    guard,
                    request,
                    is_single_write,
                    accepted_at,
                ))
            }
            // The store has lost that call's key. Dropping `guard` releases this claim.
            Err(holder) => Acquisition::Held(holder),
        })
    }

    /// Writes `value` to `key` if that is absent. After a failure the write is retried in the
    /// background.
    pub async fn insert_value(
        self: &Arc<Self>,
        key: Key,
        value: Bytes,
        ttl: Duration,
    ) -> Result<Reply, StoreError> {
        let token = OwnerToken::new(key, record::encode_claim(None, false));
        let mut guard = ClaimGuard::new(self, token, ttl);
        guard.record_claim_reply(false);
        let expires_at = now() + ttl;
        let action = guard
            .pending_write
            .insert(PendingWrite::Store {
                value,
                expires_at,
                fallback: None,
            })
            .to_action();
        let reply = self.store.execute(&guard.token, action).await?;
        guard.pending_write = None;
        Ok(reply)
    }

    /// The TTL of a running call's key, which is how long it outlives a crash.
    fn get_running_ttl(&self, request: &KeyRequest) -> Duration {
        match request.mode() {
            Mode::InFlight if request.policy.has_explicit_expire => request.expire,
            Mode::Window if request.policy.keeps_on_failure => self.get_lease().max(request.expire),
            _ => self.get_lease(),
        }
    }

    async fn send_claim(
        &self,
        token: &Arc<OwnerToken>,
        ttl: Duration,
        mode: Mode,
        replaced: Option<&Bytes>,
    ) -> Result<Reply, StoreError> {
        let replaced = match replaced {
            Some(value) => value.clone(),
            None => {
                let expects_record = mode == Mode::Replay;
                match self
                    .store
                    .execute(
                        token,
                        Action::Claim {
                            ttl,
                            expects_record,
                        },
                    )
                    .await?
                {
                    Reply::Held(entry) if self.retry_queue.is_releasing(&entry.value) => {
                        entry.value
                    }
                    reply => return Ok(reply),
                }
            }
        };
        let previous = OwnerToken::new(token.key.clone(), replaced);
        // Rare paths are boxed, which keeps every call's future small.
        let reply = Box::pin(
            self.store
                .execute(&previous, Action::Record(token.value.clone(), ttl)),
        )
        .await;
        if previous.is_indeterminate() {
            token.mark_indeterminate();
        }
        reply
    }

    /// Renews a claim whose reply was slow, or was unread on a blocked worker. Returns the value of
    /// another call that holds the key by now.
    async fn confirm_claim(&self, renewal: &RenewalHandle) -> Result<Option<Entry>, StoreError> {
        if let Reply::Held(entry) = renewal.renew_now().await? {
            return Ok(Some(entry));
        }
        if renewal.lease.try_mark_started() {
            return Ok(None);
        }
        // This reply was unread for a whole TTL too.
        let token = &renewal.lease.options.token;
        match self.store.read(&token.key).await? {
            Reply::Held(entry) if !entry.value.starts_with(&token.value) => Ok(Some(entry)),
            _ => {
                let message = "the store replies too slowly for this `expire` or `lease`";
                let error = StoreError::from_message(StoreErrorKind::Timeout, message);
                self.store.log_error(&error);
                Err(error)
            }
        }
    }
}

fn describe_running_key(
    token: &OwnerToken,
    expires_at: Instant,
    max_hold: Option<Duration>,
) -> RunningKey {
    RunningKey {
        claim: token.value.clone(),
        kind: match max_hold {
            Some(limit) => RunningKind::LimitedLock {
                expires_at: expires_at + limit,
            },
            None => RunningKind::Lease {
                window_end: expires_at,
            },
        },
    }
}
