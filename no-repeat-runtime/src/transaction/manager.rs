//! Acquires a key by opening a transaction, or finds what holds the key.

use std::{sync::Arc, time::Instant};

use bytes::Bytes;
use tokio::time::timeout;

use super::{
    connection_slot::ConnectionSlot,
    database::{ClaimRequest, Conflict, Database},
    open_transaction::{HeldKey, OpenTransaction},
    rollback_signal::{RollbackSignal, SignalTable},
};
use crate::{
    key::Key,
    key_request::{Acquisition, Holder, KeyRequest},
    keyed_mutex::KeyedMutex,
    record,
    running_keys::{RunningKey, RunningKeys, RunningKind},
    settings::Settings,
    store::{
        Reply, StoreClient, StoreError,
        sql::{RowClaim, SqlStore},
    },
};

/// A claim is repeated if its holder has gone by the time that it is read.
const MAX_CLAIM_ATTEMPTS: usize = 3;

/// One guard's transactions.
pub(crate) struct TransactionManager {
    database: Arc<Database>,
    /// Reads the table outside any transaction.
    pub store: Arc<StoreClient>,
    /// Only one request for a key uses the pool at a time. The value is the last failure.
    claim_queues: KeyedMutex<Option<(Instant, StoreError)>>,
    rollback_signals: SignalTable,
}

impl TransactionManager {
    /// Opens no connection.
    pub fn new(sql_store: Arc<SqlStore>, settings: &Settings) -> Self {
        let store = StoreClient::new(sql_store.create_backend());
        Self {
            database: Arc::new(Database {
                store: sql_store,
                client: Arc::clone(&store),
                timeout: settings.timeout,
                max_hold: settings.get_max_hold_or_default(),
                roles: Default::default(),
                abort_throttle: Default::default(),
            }),
            store,
            claim_queues: KeyedMutex::default(),
            rollback_signals: SignalTable::default(),
        }
    }

    /// Whether the pool has connections of the type that `slot` is for.
    pub fn accepts(&self, slot: &ConnectionSlot) -> bool {
        self.database.store.pool().provides(slot.argument_type)
    }

    /// Whether a transaction locks the whole database.
    pub fn has_one_writer(&self) -> bool {
        self.database.store.write_lock.is_some()
    }

    /// Cancels this instance's call under `key` if the database no longer has its lock, and waits
    /// for that call to end. A hung handler would otherwise keep refusing its retries.
    pub async fn cancel_if_rolled_back(&self, key: &Key) {
        let get_signal = || self.rollback_signals.lock().get(key).cloned();
        let Some(signal) = get_signal().filter(|it| !self.has_one_writer() && it.try_start_check())
        else {
            return;
        };
        if self.store.read(key).await == Ok(Reply::NotFound) {
            let ended = signal.ended.notified();
            signal.rolled_back.notify_one();
            if get_signal().is_some_and(|it| Arc::ptr_eq(&it, &signal)) {
                let _ = timeout(self.database.timeout, ended).await;
            }
        }
    }

    /// Opens a transaction for `slot` that holds the key of `request`, if the key is absent or has
    /// the value `replaced`.
    pub async fn try_acquire(
        &self,
        slot: &ConnectionSlot,
        request: &KeyRequest,
        replaced: Option<&Bytes>,
        running_keys: &Arc<RunningKeys>,
    ) -> Result<Acquisition<OpenTransaction>, StoreError> {
        let (enqueued_at, queue) = (Instant::now(), self.claim_queues.enqueue(&request.key));
        let mut last_failure = queue.acquire_lock().await;
        if let Some(holder) = running_keys.find_holder(&request.key) {
            return Ok(Acquisition::Held(holder));
        }
        // Requests that were queued during a failure share it, instead of each waiting for a timeout.
        if let Some((_, error)) = last_failure.as_ref().filter(|(at, _)| *at > enqueued_at) {
            return Err(error.clone());
        }
        let claim = record::encode_claim(request.fingerprint.as_ref(), false);
        let acquisition = self.claim_row(slot, request, &claim, replaced).await;
        *last_failure = (acquisition.as_ref().err()).map(|error| (Instant::now(), error.clone()));
        let mut open = match acquisition? {
            Acquisition::Acquired(open) => open,
            held => return Ok(held),
        };
        let call = RunningKey {
            claim: claim.clone(),
            kind: RunningKind::Transaction(request.fingerprint),
        };
        Ok(match running_keys.register(&request.key, call, None) {
            Ok(registration) => {
                open.held_key = Some(HeldKey {
                    request: request.clone(),
                    claim,
                    registration,
                    signal: RollbackSignal::register(&self.rollback_signals, &request.key),
                    signal_table: Arc::clone(&self.rollback_signals),
                });
                Acquisition::Acquired(open)
            }
            Err(holder) => Acquisition::Held(holder),
        })
    }

    /// Opens a transaction for `slot` that holds no key.
    pub async fn begin_unguarded(
        &self,
        slot: &ConnectionSlot,
    ) -> Result<OpenTransaction, StoreError> {
        let open = self.begin(slot, None).await?;
        open.map_err(|_| StoreError::unavailable("a transaction with no key had a conflict"))
    }

    async fn claim_row(
        &self,
        slot: &ConnectionSlot,
        request: &KeyRequest,
        claim: &Bytes,
        replaced: Option<&Bytes>,
    ) -> Result<Acquisition<OpenTransaction>, StoreError> {
        // Reading first spares a repeat the wait for the one writer.
        if self.has_one_writer()
            && !request.supersedes
            && let Some(holder) = self.read_holder(&request.key).await?
        {
            return Ok(Acquisition::Held(holder));
        }
        let claim = ClaimRequest {
            row: RowClaim {
                key: &request.key,
                value: claim,
                superseded_value: replaced.unwrap_or(claim),
                ttl: request.expire,
                idle_timeout: self.database.max_hold,
                selects_role: self.database.roles.needs_check(request.policy.handler),
            },
            detects_lock: request.supersedes,
        };
        for _ in 0..MAX_CLAIM_ATTEMPTS {
            match self.begin(slot, Some(claim)).await? {
                Ok(open) => return Ok(Acquisition::Acquired(open)),
                Err(Conflict::Locked) => break,
                Err(Conflict::Held) => {
                    if let Some(holder) = self.read_holder(&request.key).await? {
                        return Ok(Acquisition::Held(holder));
                    }
                }
            }
        }
        Ok(Acquisition::Held(Holder::Transaction(None)))
    }

    async fn begin(
        &self,
        slot: &ConnectionSlot,
        claim: Option<ClaimRequest<'_>>,
    ) -> Result<Result<OpenTransaction, Conflict>, StoreError> {
        let result = self.database.begin(slot.argument_type, claim).await;
        let result = result.inspect_err(|error| self.store.log_error(error))?;
        Ok(result.map(|begun| OpenTransaction::new(&self.database, slot, begun)))
    }

    /// Outside a transaction the read is current at every isolation level, and holds no connection
    /// of the application's.
    async fn read_holder(&self, key: &Key) -> Result<Option<Holder>, StoreError> {
        Ok(match self.store.read(key).await? {
            Reply::Held(entry) => Some(Holder::Entry(entry)),
            Reply::Locked => Some(Holder::Transaction(None)),
            Reply::NotFound | Reply::Applied => None,
        })
    }
}
