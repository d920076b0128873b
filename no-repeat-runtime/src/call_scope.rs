//! Tracks which guarded call the current task is inside.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::key::Key;

tokio::task_local! {
    static CURRENT: Option<Arc<CallScope>>;
}

/// The body of one accepted call.
pub(crate) struct CallScope {
    key: Option<Key>,
    has_transaction: bool,
    parent: Option<Arc<CallScope>>,
    /// An inner middleware or attribute has taken over the request, and this call's key is released.
    pub is_delegated: AtomicBool,
    /// A call inside it was refused as already done.
    pub has_inner_done: AtomicBool,
}

impl CallScope {
    /// A scope inside `parent` for a call that holds `key`.
    pub fn new(parent: Option<Arc<Self>>, key: Option<Key>, has_transaction: bool) -> Arc<Self> {
        let (is_delegated, has_inner_done) = Default::default();
        Arc::new(Self {
            key,
            has_transaction,
            parent,
            is_delegated,
            has_inner_done,
        })
    }

    /// The scope of the innermost call that is being polled.
    pub fn get_current() -> Option<Arc<Self>> {
        CURRENT.try_with(Clone::clone).ok().flatten()
    }

    /// Calls `function` inside this scope.
    pub fn run_inside<T>(self: &Arc<Self>, function: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(Some(Arc::clone(self)), function)
    }

    /// Calls `function` outside every scope.
    pub fn run_outside<T>(function: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(None, function)
    }

    /// Whether this call or one around it holds `key`.
    pub fn holds_key(&self, key: &Key) -> bool {
        self.ancestors()
            .any(|scope| scope.key.as_ref() == Some(key) && !scope.is_delegated.load(Relaxed))
    }

    /// Whether this call or one around it has an open `transaction`.
    pub fn is_in_transaction(&self) -> bool {
        self.ancestors().any(|scope| scope.has_transaction)
    }

    fn ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| scope.parent.as_deref())
    }
}
