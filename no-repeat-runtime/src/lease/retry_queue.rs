//! Repeats, on the background thread, the writes that a call could not complete.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::{sleep, timeout},
};

use super::renewal::RenewalHandle;
use crate::{
    background::{self, now},
    key::Key,
    settings::Settings,
    store::{Action, Entry, MAX_SMALL_VALUE, OwnerToken, Reply, StoreClient},
};

/// An outage can fail any number of claims. Releases beyond this count get one attempt each.
const MAX_QUEUED_RELEASES: usize = 10_000;
/// The limit on the bytes of large records that wait for a retry. Others are replaced by their fallback.
pub(crate) const MAX_QUEUED_RECORD_BYTES: usize = 64 << 20;
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(100);
/// A record's retry delay doubles up to this for each byte, which is about 30 s for 1 MiB.
const MAX_RETRY_DELAY_PER_BYTE: Duration = Duration::from_micros(30);
/// How long after it was sent a claim with no reply may still be applied.
const MAX_CLAIM_DELAY: Duration = Duration::from_secs(30);
/// How long a write is retried.
const MAX_RETRY_TIME: Duration = Duration::from_mins(10);

/// The last write to a call's key.
#[derive(Clone)]
pub(super) enum PendingWrite {
    Release,
    Store {
        value: Bytes,
        expires_at: Instant,
        /// A small value that records that the call ran, for when a large `value` cannot be written.
        fallback: Option<Bytes>,
    },
}

impl PendingWrite {
    /// The store action for this write at the current time.
    pub fn to_action(&self) -> Action {
        match self {
            Self::Store {
                value, expires_at, ..
            } => match expires_at.checked_duration_since(now()) {
                Some(ttl) if !ttl.is_zero() => Action::Record(value.clone(), ttl),
                _ => Action::Release,
            },
            Self::Release => Action::Release,
        }
    }
}

/// One guard's pending writes.
pub(super) struct RetryQueue {
    store: Arc<StoreClient>,
    timeout: Duration,
    /// The claims that are being released.
    releases: Mutex<HashSet<Bytes>>,
    /// The pending values by key, each with the claim that it replaces.
    values: Mutex<HashMap<Key, (Bytes, PendingWrite)>>,
    queued_record_bytes: AtomicUsize,
    /// The number of writes that have not been applied once.
    pending_count: AtomicUsize,
    write_finished: Notify,
    retry_now: Notify,
}

impl RetryQueue {
    /// An empty queue.
    pub fn new(store: Arc<StoreClient>, settings: &Settings) -> Arc<Self> {
        let (releases, values, queued_record_bytes, pending_count, write_finished, retry_now) =
            Default::default();
        let timeout = settings.timeout;
        Arc::new(Self {
            store,
            timeout,
            releases,
            values,
            queued_record_bytes,
            pending_count,
            write_finished,
            retry_now,
        })
    }

    /// Whether `value` is a claim that this guard is releasing.
    pub fn is_releasing(&self, value: &Bytes) -> bool {
        let releases = self.releases.lock();
        // A renewal may have appended one byte to the claim.
        releases.contains(value)
            || value
                .split_last()
                .is_some_and(|(_, claim)| releases.contains(claim))
    }

    /// The value that is pending for `key`.
    pub fn find_pending_entry(&self, key: &Key) -> Option<Entry> {
        let values = (self.pending_count.load(SeqCst) > 0).then(|| self.values.lock())?;
        match values.get(key)?.1.to_action() {
            Action::Record(value, ttl) => Some(Entry {
                value,
                remaining: Some(ttl),
            }),
            _ => None,
        }
    }

    /// Retries every write now, and waits until none is pending, at most for the timeout.
    pub async fn drain(&self) {
        self.retry_now.notify_waiters();
        let all_finished = async {
            while let (finished, 1..) = (
                self.write_finished.notified(),
                self.pending_count.load(SeqCst),
            ) {
                finished.await;
            }
        };
        let _ = timeout(self.timeout, all_finished).await;
    }

    /// Queues `write` for `token`, whose claim expires within `ttl` after `renewal` is dropped. The
    /// receiver completes after the first attempt.
    pub fn enqueue(
        self: &Arc<Self>,
        token: Arc<OwnerToken>,
        ttl: Duration,
        write: PendingWrite,
        renewal: Option<RenewalHandle>,
    ) -> oneshot::Receiver<()> {
        let (this, (attempted, first_attempt)) = (Arc::clone(self), oneshot::channel());
        self.pending_count.fetch_add(1, SeqCst);
        if let PendingWrite::Store { .. } = write {
            self.values
                .lock()
                .insert(token.key.clone(), (token.value.clone(), write.clone()));
            background::spawn(
                async move { this.retry_store(token, write, renewal, attempted).await },
            );
            return first_attempt;
        }
        let mut releases = self.releases.lock();
        let has_capacity = releases.len() < MAX_QUEUED_RELEASES;
        releases.extend(has_capacity.then(|| token.value.clone()));
        let retry_time = has_capacity.then(|| ttl.clamp(MAX_CLAIM_DELAY, MAX_RETRY_TIME));
        background::spawn(async move { this.retry_release(&token, retry_time).await });
        first_attempt
    }

    fn mark_write_finished(&self) {
        self.pending_count.fetch_sub(1, SeqCst);
        self.write_finished.notify_waiters();
    }

    async fn retry_release(&self, token: &Arc<OwnerToken>, retry_time: Option<Duration>) {
        let deadline = now() + retry_time.unwrap_or_default();
        while self.store.execute(token, Action::Release).await.is_err() && now() < deadline {
            sleep(FIRST_RETRY_DELAY).await;
        }
        self.mark_write_finished();
        // A delayed copy of the claim may be applied after the release.
        let mut delay = FIRST_RETRY_DELAY;
        while retry_time.is_some() && token.is_indeterminate() && delay < MAX_CLAIM_DELAY {
            sleep(delay).await;
            let _ = self.store.execute(token, Action::Release).await;
            delay *= 2;
        }
        // A claim that found this value just before the release has yet to call `is_releasing`.
        sleep(self.timeout).await;
        self.releases.lock().remove(&token.value);
    }

    async fn retry_store(
        &self,
        mut token: Arc<OwnerToken>,
        mut write: PendingWrite,
        mut renewal: Option<RenewalHandle>,
        attempted: oneshot::Sender<()>,
    ) {
        let (key, claim, deadline) = (
            token.key.clone(),
            token.value.clone(),
            now() + MAX_RETRY_TIME,
        );
        let (mut attempted, mut delay, mut reserved_bytes) =
            (Some(attempted), FIRST_RETRY_DELAY, 0);
        while let PendingWrite::Store {
            value,
            expires_at,
            fallback,
        } = &write
            && now() < deadline
        {
            let (length, expires_at) = (value.len(), *expires_at);
            match (
                self.store.execute(&token, write.to_action()).await,
                fallback.clone(),
            ) {
                // The fallback was applied, although its reply was lost.
                (Ok(Reply::Held(entry)), Some(fallback)) if entry.value == fallback => {
                    token = OwnerToken::new(key.clone(), fallback);
                    continue;
                }
                (Ok(Reply::Held(_)), _) => {
                    renewal.iter().for_each(RenewalHandle::report_other_owner);
                    break;
                }
                (Ok(_), _) => break,
                (Err(_), None) => {}
                (Err(_), Some(value)) => {
                    let fallback = PendingWrite::Store {
                        value: value.clone(),
                        expires_at,
                        fallback: None,
                    };
                    if token.value != value
                        && self.store.execute(&token, fallback.to_action()).await
                            == Ok(Reply::Applied)
                    {
                        (token, renewal) = (OwnerToken::new(key.clone(), value), None);
                    }
                    if reserved_bytes > 0 || self.try_reserve_bytes(length) {
                        reserved_bytes = length;
                    } else {
                        self.values
                            .lock()
                            .insert(key.clone(), (claim.clone(), fallback.clone()));
                        write = fallback;
                    }
                }
            }
            attempted.take();
            let _ = timeout(delay, self.retry_now.notified()).await;
            delay = (delay * 2).min(
                MAX_RETRY_DELAY_PER_BYTE * reserved_bytes.clamp(MAX_SMALL_VALUE, 1 << 20) as u32,
            );
        }
        self.queued_record_bytes.fetch_sub(reserved_bytes, SeqCst);
        self.remove_pending_value(&key, &claim);
        self.mark_write_finished();
    }

    /// Removes the pending value of `key`, unless it belongs to a later claim than `claim`.
    fn remove_pending_value(&self, key: &Key, claim: &Bytes) {
        let mut values = self.values.lock();
        if values.get(key).is_some_and(|pending| pending.0 == claim) {
            values.remove(key);
        }
    }

    fn try_reserve_bytes(&self, bytes: usize) -> bool {
        let add =
            |queued: usize| Some(queued + bytes).filter(|total| *total <= MAX_QUEUED_RECORD_BYTES);
        self.queued_record_bytes
            .try_update(SeqCst, SeqCst, add)
            .is_ok()
    }
}
