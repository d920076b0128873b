//! The application's closures that see a request or a response.

use std::sync::Arc;

use super::framework::Framework;
use crate::refusal::Refusal;

/// A closure that returns the user, the session or the tenant of a request `R`.
pub(crate) type IdentityHook<R> = Option<Arc<dyn Fn(&R) -> Option<String> + Send + Sync>>;
type FailureHook<P> = Option<Arc<dyn Fn(&P, Option<&[u8]>) -> bool + Send + Sync>>;
type RejectHook<Q, R> = Option<Arc<dyn Fn(&Q, &Refusal) -> R + Send + Sync>>;

/// The closures that identify the sender of a request `R`.
pub(crate) struct IdentityHooks<R> {
    pub user_id: IdentityHook<R>,
    pub session: IdentityHook<R>,
    pub tenant: IdentityHook<R>,
}

/// The closures for the framework `F`.
pub(crate) struct Hooks<F: Framework> {
    pub identity: IdentityHooks<F::Request>,
    pub is_failure: FailureHook<F::Parts>,
    pub on_reject: RejectHook<F::Request, F::Response>,
}

impl<F: Framework> Clone for Hooks<F> {
    fn clone(&self) -> Self {
        Self {
            identity: IdentityHooks {
                user_id: self.identity.user_id.clone(),
                session: self.identity.session.clone(),
                tenant: self.identity.tenant.clone(),
            },
            is_failure: self.is_failure.clone(),
            on_reject: self.on_reject.clone(),
        }
    }
}

impl<F: Framework> Hooks<F> {
    /// No closures.
    pub const NONE: Self = Self {
        identity: IdentityHooks {
            user_id: None,
            session: None,
            tenant: None,
        },
        is_failure: None,
        on_reject: None,
    };

    /// One bit for each closure that is set.
    pub fn get_flags(&self) -> u8 {
        let IdentityHooks {
            user_id,
            session,
            tenant,
        } = &self.identity;
        let identities = [user_id, session, tenant].map(Option::is_some);
        let is_set = identities
            .into_iter()
            .chain([self.is_failure.is_some(), self.on_reject.is_some()]);
        is_set.fold(0, |flags, is_set| flags << 1 | u8::from(is_set))
    }
}

/// Wraps `read`, so that it returns text.
pub(crate) fn create_identity_hook<R, T: ToString>(
    read: impl Fn(&R) -> Option<T> + Send + Sync + 'static,
) -> IdentityHook<R> {
    Some(Arc::new(move |request| {
        read(request).map(|id| id.to_string())
    }))
}
