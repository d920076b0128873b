//! The builder's closures, which take actix-web's types.

use std::sync::Arc;

use actix_web::{HttpRequest, HttpResponse};

use super::translate::Actix;
use crate::{
    builder::Builder,
    web::{Hooks, create_identity_hook},
};

/// The closures that see an actix-web request. On axum they go on the layer.
impl Builder {
    /// Says who is signed in, for the `user_id` and `caller` parts. It runs after the handler's
    /// extractors. `None` or an empty id means nobody.
    ///
    /// Take the id from a verified token or session. Whoever can choose it can block that user,
    /// and in `replay` read their responses.
    pub fn user_id<T: ToString>(
        self,
        read: impl Fn(&HttpRequest) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.with_hooks(|hooks| hooks.identity.user_id = create_identity_hook(read))
    }

    /// Names the request's session, for the `session` and `caller` parts. The name must exist
    /// before the first submission, or two clicks would each get their own.
    pub fn session<T: ToString>(
        self,
        read: impl Fn(&HttpRequest) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.with_hooks(|hooks| hooks.identity.session = create_identity_hook(read))
    }

    /// Names the request's tenant, which then is part of every key. It replaces the host name,
    /// which otherwise tells tenants apart.
    pub fn tenant<T: ToString>(
        self,
        read: impl Fn(&HttpRequest) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.with_hooks(|hooks| hooks.identity.tenant = create_identity_hook(read))
    }

    /// Counts more responses as failures, such as `200 {"code": 500}`. It sees the response, and
    /// its body unless that is a stream. A status from 400 up, or an `Err`, is always a failure.
    pub fn is_failure(
        self,
        is_failure: impl Fn(&HttpResponse<()>, Option<&[u8]>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.with_hooks(|hooks| hooks.is_failure = Some(Arc::new(is_failure)))
    }

    /// Makes the response for every refusal, in place of the problem+json or HTML one.
    pub fn on_reject(
        self,
        respond: impl Fn(&HttpRequest, &crate::refusal::Refusal) -> HttpResponse + Send + Sync + 'static,
    ) -> Self {
        self.with_hooks(|hooks| hooks.on_reject = Some(Arc::new(respond)))
    }

    fn with_hooks(mut self, change: impl FnOnce(&mut Hooks<Actix>)) -> Self {
        let hooks = self
            .hooks
            .get_or_insert_with(|| Box::new(Hooks::<Actix>::NONE));
        if let Some(hooks) = hooks.downcast_mut() {
            change(hooks);
            self.http.builder_hook_flags = hooks.get_flags();
        }
        self
    }
}
