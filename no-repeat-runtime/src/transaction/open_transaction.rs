//! A transaction whose handler is running.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::sync::OwnedMutexGuard;

use super::{
    commit::FinalRow,
    connection_slot::ConnectionSlot,
    database::{Begun, Database},
    rollback_signal::{RollbackSignal, SignalTable},
};
use crate::{
    key_request::{KeyRequest, get_min_final_window_ttl},
    policy::Mode,
    record,
    running_keys::Registration,
    store::{StoreError, StoreErrorKind},
};

/// An open transaction. Dropping it discards its connection, which rolls it back.
pub(crate) struct OpenTransaction {
    database: Arc<Database>,
    slot: ConnectionSlot,
    role: Option<String>,
    pub(super) held_key: Option<HeldKey>,
    _write_guard: Option<OwnedMutexGuard<()>>,
}

/// The key that a transaction holds.
pub(super) struct HeldKey {
    pub request: KeyRequest,
    pub claim: Bytes,
    pub registration: Registration,
    pub signal: Arc<RollbackSignal>,
    pub signal_table: SignalTable,
}

impl HeldKey {
    /// The claim has given the row `expire`. This is lower, so that only a slow handler changes the
    /// indexed `expires_at`.
    fn get_min_final_ttl(&self) -> Duration {
        let expire = self.request.expire;
        match self.request.mode() {
            Mode::Window => get_min_final_window_ttl(expire),
            Mode::InFlight => Duration::ZERO,
            Mode::Replay => expire - expire / 100,
        }
    }
}

impl OpenTransaction {
    /// Puts the connection of `begun` into `slot`.
    pub(super) fn new(database: &Arc<Database>, slot: &ConnectionSlot, begun: Begun) -> Self {
        slot.fill(begun.checkout);
        Self {
            database: Arc::clone(database),
            slot: slot.clone(),
            role: begun.role,
            held_key: None,
            _write_guard: begun.write_guard,
        }
    }

    /// Completes when a repeat has found that the database has rolled this transaction back.
    pub async fn wait_for_rollback(&self) {
        match &self.held_key {
            Some(held_key) => held_key.signal.rolled_back.notified().await,
            None => std::future::pending().await,
        }
    }

    /// With `keeps`, writes `record` and commits. Otherwise rolls back.
    pub async fn finalize(self, keeps: bool, record: Option<Bytes>) -> Result<(), StoreError> {
        if keeps {
            let result = self.commit(record).await;
            return result.inspect_err(|error| self.database.log_commit_error(error));
        }
        if let Some(checkout) = self.slot.take() {
            let key = self.held_key.as_ref().map_or("", |it| &it.request.key);
            self.database.roll_back(checkout, key).await;
        }
        Ok(())
    }

    async fn commit(&self, record: Option<Bytes>) -> Result<(), StoreError> {
        let checkout = self.slot.take().ok_or_else(|| {
            let message = "the handler still uses its connection";
            (self.database.dialect()).create_error(StoreErrorKind::Unavailable, message)
        })?;
        let Some(held_key @ HeldKey { request, claim, .. }) = &self.held_key else {
            return self.database.commit(checkout, None).await;
        };
        let row = FinalRow {
            handler: request.policy.handler,
            key: &request.key,
            claim,
            value: &record.unwrap_or_else(|| record::encode_finished_window(claim)),
            ttl: held_key.get_min_final_ttl(),
            role: self.role.as_deref(),
        };
        self.database.commit(checkout, Some(row)).await
    }
}

impl Drop for OpenTransaction {
    fn drop(&mut self) {
        drop(self.slot.take());
        if let Some(held_key) = self.held_key.take() {
            held_key.signal_table.lock().remove(&held_key.request.key);
            drop(held_key.registration);
            held_key.signal.ended.notify_waiters();
        }
    }
}
