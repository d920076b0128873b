//! The two ways to hold a key: a lease on the store, or the handler's own SQL transaction.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::instance::Engine;
#[cfg(feature = "_sql")]
use crate::transaction::{
    ConnectionReceiver, ConnectionSlot, OpenTransaction, TransactionArgument, TransactionManager,
};
use crate::{
    key_request::{Acquisition, Holder, KeyRequest},
    lease::{Lease, LeasePermit},
    store::{StoreClient, StoreError},
};

/// The connection that a call requests with `transaction`, if any.
#[derive(Default)]
pub struct ConnectionRequest(#[cfg(feature = "_sql")] Option<ConnectionSlot>);

#[cfg(feature = "_sql")]
impl ConnectionRequest {
    /// Requests an argument of type `A`, which refers to a `C`. The receiver passes it to the handler.
    pub fn open<A: TransactionArgument, C: std::any::Any>() -> (Self, ConnectionReceiver<C>) {
        let (slot, receiver) = ConnectionSlot::open();
        (Self(Some(slot)), receiver)
    }
}

/// How one call holds its key.
#[derive(Clone, Copy)]
pub(crate) enum LockStrategy<'a> {
    /// With a lease. Renewal stops after `max_hold`, which only a lock sets.
    Lease { max_hold: Option<Duration> },
    #[cfg(feature = "_sql")]
    Transaction(&'a TransactionManager, &'a ConnectionSlot),
    #[cfg(not(feature = "_sql"))]
    #[expect(dead_code, reason = "it only uses the lifetime")]
    Transaction(&'a !),
}

/// An accepted call's hold on its key.
#[allow(
    clippy::large_enum_variant,
    reason = "a box would add an allocation to each call"
)]
pub(crate) enum Permit {
    Lease(LeasePermit),
    #[cfg(feature = "_sql")]
    Transaction(Box<OpenTransaction>),
}

impl<'a> LockStrategy<'a> {
    /// The strategy for a call that requests `connection`. The error is the fix for the log.
    #[cfg_attr(not(feature = "_sql"), expect(unused_variables))]
    pub fn select(
        engine: &'a Engine,
        connection: &'a ConnectionRequest,
    ) -> Result<Self, &'static str> {
        #[cfg(feature = "_sql")]
        if let Some(slot) = &connection.0 {
            let manager = engine.transactions.as_ref().ok_or(
                "the handler has `transaction`, but the guard has no database: add \
                 `.database(pool.clone())` to `NoRepeat::builder`",
            )?;
            return manager.accepts(slot).then_some(Self::Transaction(manager, slot)).ok_or(
                "the `transaction` argument is for another kind of database or library than the guard's: \
                 change its type, or give `NoRepeat::builder` a `.database(pool.clone())` of that kind",
            );
        }
        Ok(Self::Lease { max_hold: None })
    }

    /// Whether it is [`Self::Transaction`].
    pub fn is_transaction(self) -> bool {
        matches!(self, Self::Transaction(..))
    }

    /// The store that has its finished keys.
    pub fn get_store(self, engine: &'a Engine) -> &'a Arc<StoreClient> {
        #[cfg(feature = "_sql")]
        if let Self::Transaction(manager, _) = self {
            return &manager.store;
        }
        &engine.leases.store
    }

    /// What holds the key of `request` according to this process, which needs no round trip.
    pub async fn find_local_holder(self, engine: &Engine, request: &KeyRequest) -> Option<Holder> {
        #[cfg(feature = "_sql")]
        if let Self::Transaction(manager, _) = self {
            Box::pin(manager.cancel_if_rolled_back(&request.key)).await;
        }
        let pending_entry = || {
            engine
                .leases
                .find_pending_entry(&request.key)
                .map(Holder::Entry)
        };
        engine
            .running_keys()
            .find_holder(&request.key)
            .or_else(pending_entry)
    }

    /// Takes the key if it is absent or has the value `replaced`. It never waits for a running call.
    pub async fn try_acquire(
        self,
        engine: &Engine,
        request: &KeyRequest,
        replaced: Option<&Bytes>,
    ) -> Result<Acquisition<Permit>, StoreError> {
        let running_keys = engine.running_keys();
        Ok(match self {
            Self::Lease { max_hold } => {
                let acquisition =
                    engine
                        .leases
                        .try_acquire(request, replaced, running_keys, max_hold);
                acquisition.await?.map(Permit::Lease)
            }
            #[cfg(feature = "_sql")]
            Self::Transaction(manager, slot) => {
                let acquisition =
                    Box::pin(manager.try_acquire(slot, request, replaced, running_keys));
                acquisition
                    .await?
                    .map(|open| Permit::Transaction(Box::new(open)))
            }
            #[cfg(not(feature = "_sql"))]
            Self::Transaction(never) => *never,
        })
    }

    /// What a handler needs to run with no key: nothing, or its transaction.
    pub async fn begin_unguarded(self) -> Result<Option<Permit>, StoreError> {
        #[cfg(feature = "_sql")]
        if let Self::Transaction(manager, slot) = self {
            let open = Box::pin(manager.begin_unguarded(slot)).await?;
            return Ok(Some(Permit::Transaction(Box::new(open))));
        }
        Ok(None)
    }
}

impl Permit {
    /// The permit as a lease's, if it is one.
    pub fn into_lease(self) -> Option<LeasePermit> {
        match self {
            Self::Lease(permit) => Some(permit),
            #[cfg(feature = "_sql")]
            Self::Transaction(_) => None,
        }
    }

    /// The state of its lease, if it has one.
    pub fn get_lease(&self) -> Option<&Arc<Lease>> {
        match self {
            Self::Lease(permit) => permit.get_lease(),
            #[cfg(feature = "_sql")]
            Self::Transaction(_) => None,
        }
    }

    /// Completes when the database is known to have rolled the transaction back.
    pub async fn wait_for_rollback(&self) {
        #[cfg(feature = "_sql")]
        if let Self::Transaction(open) = self {
            return open.wait_for_rollback().await;
        }
        std::future::pending().await
    }

    /// Releases the key, or with `keeps` stores `record` or ends the window.
    ///
    /// # Errors
    /// If a transaction may not have been committed. A lease's write is retried instead, so that no
    /// store error changes the result of a handler that has run.
    pub async fn finalize(self, keeps: bool, record: Option<Bytes>) -> Result<(), StoreError> {
        match self {
            Self::Lease(permit) => permit.finalize(keeps, record).await.or(Ok(())),
            #[cfg(feature = "_sql")]
            Self::Transaction(open) => Box::pin(open.finalize(keeps, record)).await,
        }
    }
}
