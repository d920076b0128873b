//! The layer: gives the routes below it their guard and closures, and lets a whole request continue
//! when its client disconnects.

use std::{
    fmt,
    ops::Deref,
    sync::Arc,
    task::{Context, Poll},
};

use axum::response::IntoResponse;
use futures_util::future::BoxFuture;
use http::{Request, StatusCode, request, response};
use tower_layer::Layer;
use tower_service::Service;

use super::translate::{Axum, spawn_detached};
use crate::{
    no_repeat::NoRepeat,
    web::{AppContext, DetachHandle, DetachOnDrop, Hooks, create_identity_hook},
};

/// From [`NoRepeat::layer`]. It does nothing to routes without the attribute.
///
/// Make it the router's last `layer`, so that a handler whose client has disconnected keeps the task-local
/// values of the other layers.
#[derive(Clone)]
#[must_use]
pub struct NoRepeatLayer {
    guard: NoRepeat,
    hooks: Hooks<Axum>,
}

/// The service that [`NoRepeatLayer`] makes.
#[derive(Clone)]
pub struct NoRepeatService<S> {
    inner: S,
    app: Arc<NoRepeatLayer>,
}

/// What the layer leaves in a request.
#[derive(Clone)]
pub(super) struct LayerExtension {
    app: Arc<NoRepeatLayer>,
    pub detach: DetachHandle,
}

impl LayerExtension {
    /// The guard.
    pub fn guard(&self) -> &NoRepeat {
        &self.app.guard
    }

    /// See [`NoRepeatLayer::get_context`].
    pub fn get_context(&self) -> Result<AppContext<'_, Axum>, &'static str> {
        self.app.get_context()
    }
}

/// A [`crate::Refusal`] as [`NoRepeatLayer::on_reject`] gets it, with its status in axum's type.
#[derive(Debug)]
pub struct Refusal(crate::refusal::Refusal);

impl Refusal {
    /// The status of the default response.
    #[must_use]
    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.0.status_code()).unwrap_or(StatusCode::CONFLICT)
    }
}

impl Deref for Refusal {
    type Target = crate::refusal::Refusal;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl NoRepeat {
    /// The layer that gives an axum router's guarded handlers this guard.
    pub fn layer(&self) -> NoRepeatLayer {
        NoRepeatLayer {
            guard: self.clone(),
            hooks: Hooks::NONE,
        }
    }
}

impl NoRepeatLayer {
    /// Says who is signed in, for the `user_id` and `caller` parts. It sees the extensions that
    /// middleware and the handler's extractors have left. `None` or an empty id means nobody.
    ///
    /// Take the id from a verified token or session. Whoever can choose it can block that user,
    /// and in `replay` read their responses.
    pub fn user_id<T: ToString>(
        mut self,
        read: impl Fn(&request::Parts) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.identity.user_id = create_identity_hook(read);
        self
    }

    /// Names the request's session, for the `session` and `caller` parts. The name must exist
    /// before the first submission, or two clicks would each get their own.
    pub fn session<T: ToString>(
        mut self,
        read: impl Fn(&request::Parts) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.identity.session = create_identity_hook(read);
        self
    }

    /// Names the request's tenant, which then is part of every key.
    pub fn tenant<T: ToString>(
        mut self,
        read: impl Fn(&request::Parts) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.identity.tenant = create_identity_hook(read);
        self
    }

    /// Counts more responses as failures. It sees the response, and its body unless that is a stream.
    pub fn is_failure(
        mut self,
        is_failure: impl Fn(&response::Parts, Option<&[u8]>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.hooks.is_failure = Some(Arc::new(is_failure));
        self
    }

    /// Makes the response for every refusal, in place of the problem+json or HTML one.
    pub fn on_reject<R: IntoResponse>(
        mut self,
        respond: impl Fn(&request::Parts, &Refusal) -> R + Send + Sync + 'static,
    ) -> Self {
        self.hooks.on_reject = Some(Arc::new(move |request, refusal| {
            respond(request, &Refusal(refusal.clone())).into_response()
        }));
        self
    }
}

impl NoRepeatLayer {
    /// The guard with the layer's closures. `Err` says where they belong, if one is only on the
    /// builder. Ignoring a `tenant` there would give one tenant the responses of another.
    pub(super) fn get_context(&self) -> Result<AppContext<'_, Axum>, &'static str> {
        let (guard, hooks) = (&self.guard.0, &self.hooks);
        if guard.http.builder_hook_flags & !hooks.get_flags() != 0 {
            return Err(
                "the closures on `NoRepeat::builder` are for actix-web: on axum, give them to the \
                 layer, as in `guard.layer().user_id(|req| …)`",
            );
        }
        Ok(AppContext {
            engine: &guard.engine,
            settings: &guard.http,
            hooks,
        })
    }
}

impl<S> Layer<S> for NoRepeatLayer {
    type Service = NoRepeatService<S>;

    fn layer(&self, inner: S) -> NoRepeatService<S> {
        NoRepeatService {
            inner,
            app: Arc::new(self.clone()),
        }
    }
}

impl<S: Service<Request<B>, Future: Send + 'static>, B> Service<Request<B>> for NoRepeatService<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        wrap_call(&self.app, request, |request, _| self.inner.call(request))
    }
}

/// Gives `request` the guard of `app`, and lets the future from `call` continue after a disconnect.
pub(super) fn wrap_call<B, F: Future + Send + 'static>(
    app: &Arc<NoRepeatLayer>,
    mut request: Request<B>,
    call: impl FnOnce(Request<B>, DetachHandle) -> F,
) -> BoxFuture<'static, F::Output> {
    let outer = request.extensions().get::<LayerExtension>();
    let detach = outer.map_or_else(DetachHandle::default, |it| it.detach.clone());
    let extension = LayerExtension {
        app: Arc::clone(app),
        detach: detach.clone(),
    };
    request.extensions_mut().insert(extension);
    let future = Box::pin(call(request, detach.clone()));
    Box::pin(DetachOnDrop::new(future, detach, spawn_detached))
}

impl fmt::Debug for NoRepeatLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NoRepeatLayer").finish_non_exhaustive()
    }
}
