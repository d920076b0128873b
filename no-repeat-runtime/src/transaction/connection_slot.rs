//! Passes a connection from the guard to the handler, and back.

use std::{
    any::{Any, TypeId},
    future::pending,
    marker::PhantomData,
    sync::Arc,
};

use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};

use crate::store::sql::Checkout;

/// Holds one connection. The guard fills it before the handler starts.
#[derive(Clone)]
pub(crate) struct ConnectionSlot {
    checkout: Arc<Mutex<Option<Checkout>>>,
    /// The type that the handler's argument refers to.
    pub(super) argument_type: TypeId,
}

/// The handler's side of a slot, for an argument that refers to a `C`.
pub struct ConnectionReceiver<C>(ConnectionSlot, PhantomData<fn() -> C>);

impl<C: Any> ConnectionReceiver<C> {
    /// Locks the connection for as long as the handler runs.
    pub async fn connection(self) -> OwnedMappedMutexGuard<Option<Checkout>, C> {
        let checkout = self.0.checkout.lock_owned().await;
        let argument = OwnedMutexGuard::try_map(checkout, |checkout| {
            let connection = checkout.as_mut()?.connection();
            connection.get_argument(TypeId::of::<C>())?.downcast_mut()
        });
        match argument {
            Ok(argument) => argument,
            // The guard has checked the type, and starts no handler before it has filled the slot.
            Err(_) => pending().await,
        }
    }
}

impl ConnectionSlot {
    /// An empty slot and its receiver.
    pub fn open<C: Any>() -> (Self, ConnectionReceiver<C>) {
        let slot = Self {
            checkout: Arc::default(),
            argument_type: TypeId::of::<C>(),
        };
        (slot.clone(), ConnectionReceiver(slot, PhantomData))
    }

    pub(super) fn fill(&self, checkout: Checkout) {
        if let Ok(mut slot) = self.checkout.try_lock() {
            *slot = Some(checkout);
        }
    }

    /// Removes the connection, unless the handler still uses it.
    pub(super) fn take(&self) -> Option<Checkout> {
        self.checkout.try_lock().ok()?.take()
    }
}
